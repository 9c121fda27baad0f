"""The saga's activities. None is declared pure, so each starts only after its call has been committed."""

import shop

from streamflow import ActivityError, activity


@activity("shop.Reserve")
async def reserve_stock(body: shop.Json) -> shop.Json:
    return shop.reserve_stock(body)


@activity("shop.Charge")
async def charge_payment(body: shop.Json) -> shop.Json:
    return shop.charge_payment(body)


@activity("shop.Ship")
async def ship_order(body: shop.Json) -> shop.Json:
    try:
        return shop.ship_order(body)
    except shop.NoCarrierError as error:
        raise ActivityError(str(error), status=error.status, retryable=False) from None


@activity("shop.Refund")
async def refund_payment(body: shop.Json) -> shop.Json:
    return shop.record_undo("refund", body)


@activity("shop.Release")
async def release_stock(body: shop.Json) -> shop.Json:
    return shop.record_undo("release", body)
