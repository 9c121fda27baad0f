"""A simulated 11 kW charger, and a receipt service.

A charger whose name ends in "-jammed" rejects the start command, and one that ends in "-mute" has no meter reading.
"""

from typing import Any

from streamflow import ActivityError, Context, activity

POWER_KW = 11


@activity("charger.start")
def start_charger(command: dict[str, Any]) -> dict[str, Any]:
    if command["device"].endswith("-jammed"):
        return {"state": "rejected", "message": "the plug did not lock"}
    return {"state": "succeeded"}


@activity("charger.stop")
def stop_charger(command: dict[str, Any]) -> dict[str, Any]:
    if command["device"].endswith("-mute"):
        raise ActivityError("the meter does not answer")
    session = command["input"]
    return {"kwh": min(session["max_kwh"], round(POWER_KW * session["seconds"] / 3600, 2))}


@activity("receipts.send")
def send_receipt(receipt: dict[str, Any], ctx: Context) -> dict[str, Any]:
    return {"receipt": f"R-{ctx.idempotency_key[-8:]}"}
