"""Simulated services: a hotel, an airline, a card processor and a mail server."""

from msgspec import Struct

from streamflow import ActivityError, Context, activity

NIGHTLY_RATES = {"Lisbon": 90, "Oslo": 160}
FARE = 120


class Stay(Struct):
    city: str
    nights: int


class Seat(Struct):
    city: str
    traveller: str


class Hold(Struct):
    reference: str
    price: int


class Charge(Struct):
    card: str
    amounts: list[int]


class Payment(Struct):
    receipt: str
    total: int


class Refund(Struct):
    receipt: str


class Mail(Struct):
    to: str
    text: str


@activity("hotels.Hold")
def hold_room(body: Stay, ctx: Context) -> Hold:
    if body.city not in NIGHTLY_RATES:
        raise ActivityError(f"no hotel in {body.city}", status=404, retryable=False)
    return Hold(f"room-{ctx.key}", NIGHTLY_RATES[body.city] * body.nights)


@activity("flights.Hold")
def hold_seat(body: Seat, ctx: Context) -> Hold:
    return Hold(f"seat-{ctx.key}-{body.traveller}", FARE)


@activity("hotels.Release", retry=5)
@activity("flights.Release", retry=5)
def release_hold(body: Hold) -> dict:
    return {"released": body.reference}


@activity("payments.Charge", idempotent=False)
def charge_card(body: Charge, ctx: Context) -> Payment:
    if body.card == "declined":
        raise ActivityError("card declined", status=402, retryable=False)
    return Payment(f"receipt-{ctx.key}", sum(body.amounts))


@activity("payments.Refund", retry=5)
def refund_payment(body: Refund) -> dict:
    return {"refunded": body.receipt}


@activity("mail.Send")
def send_mail(body: Mail) -> dict:
    return {"queued": body.to}
