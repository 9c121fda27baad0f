"""Simulated catalog and exchange rate services, backed by lookup tables."""

from typing import TypedDict

from streamflow import ActivityError, activity

CENTS = {"lamp": 4500, "bulb": 300, "shade": 1250}
RATES = {"USD": 1.08, "GBP": 0.85}


class Product(TypedDict):
    sku: str


class Price(TypedDict):
    cents: int


class Currency(TypedDict):
    currency: str


class Rate(TypedDict):
    rate: float


@activity("catalog.price", pure=True)
def get_price(body: Product) -> Price:
    if body["sku"] not in CENTS:
        raise ActivityError(f"there is no product {body['sku']}", status=404)
    return {"cents": CENTS[body["sku"]]}


@activity("rates.lookup")
async def get_exchange_rate(body: Currency) -> Rate:
    if body["currency"] not in RATES:
        raise ActivityError(f"there is no rate for {body['currency']}", status=422)
    return {"rate": RATES[body["currency"]]}
