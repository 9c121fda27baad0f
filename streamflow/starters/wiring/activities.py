"""The functions that flows call. `streamflow verify` checks the flows against their annotations."""

from typing import TypedDict

from streamflow import ActivityError, Context, activity


class Line(TypedDict):
    sku: str
    quantity: int


class Amount(TypedDict):
    cents: int


class Payment(TypedDict):
    receipt: str


@activity("stock.Hold")
async def hold_stock(body: Line) -> Amount:
    return {"cents": 1250 * body["quantity"]}


@activity("stock.Release")
async def release_stock(body: Amount, ctx: Context) -> None:
    print(f"released the stock of {ctx.key}")


@activity("payments.Charge")
async def charge_card(body: Amount, ctx: Context) -> Payment:
    if body["cents"] > 50_000:
        raise ActivityError("card declined", status=402, retryable=False)
    # A call may be repeated after a crash, so pass ctx.idempotency_key to the payment service.
    return {"receipt": f"receipt-{ctx.key}"}
