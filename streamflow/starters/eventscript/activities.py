"""The functions that flows call. `streamflow verify` checks the flows against their annotations."""

from typing import TypedDict

from streamflow import ActivityError, activity

CENTS = {"DE": 450, "PT": 600}


class Destination(TypedDict):
    country: str


class Rate(TypedDict):
    cents: int


@activity("carrier.rate")
async def get_shipping_rate(body: Destination) -> Rate:
    if body["country"] not in CENTS:
        raise ActivityError(f"nothing ships to {body['country']}", status=422)
    return {"cents": CENTS[body["country"]]}
