"""The functions that flows call. `streamflow verify` checks the flows against their annotations."""

from typing import TypedDict

from streamflow import Context, activity


class Claim(TypedDict):
    amount: float


class Payment(TypedDict):
    reference: str


@activity("payroll.pay")
async def pay_claim(body: Claim, ctx: Context) -> Payment:
    # A call may be repeated after a crash, so pass ctx.idempotency_key to the payment service.
    return {"reference": f"payment-{ctx.key}"}
