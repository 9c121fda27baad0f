"""Simulated services: a price list, a warehouse and a card processor."""

from msgspec import Struct

from streamflow import ActivityError, Context, activity

RETURN_FEES = {"sofa": 4000}


class Product(Struct):
    sku: str


class Amount(Struct):
    cents: int


class Payment(Struct):
    receipt: str


@activity("fees.lookup", pure=True)
def get_return_fee(body: Product) -> Amount:
    return Amount(RETURN_FEES.get(body.sku, 0))


@activity("stock.Add")
def add_to_stock(body: Product) -> Product:
    return body


@activity("stock.Remove")
def remove_from_stock(body: Product) -> Product:
    return body


@activity("payments.Refund")
def refund_payment(body: Amount, ctx: Context) -> Payment:
    if body.cents <= 0:
        raise ActivityError("the fee leaves nothing to refund", status=422, retryable=False)
    return Payment(f"refund-{ctx.key}")
