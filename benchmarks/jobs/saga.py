"""The saga job: reserve, charge and ship. Shipping fails for one order in twenty, which is then compensated."""

from collections.abc import Iterator
from random import Random

from benchmarks.jobs.base import (
    CHUNK_EVENTS,
    NOW,
    Chunk,
    ExpectedOutput,
    InputRecord,
    Job,
    Output,
    build_json_template,
    generate_words,
)

CHECKOUT = "shop.Checkout"
COMPLETED = "shop.Checkout.completed"
FAILED = "shop.Checkout.failed"
NO_CARRIER_FRACTION = 0.05

_TEMPLATE_COUNT = 1024


class Completed(Output):
    payment: str
    tracking: str


class Failed(Output):
    code: str
    message: str
    step: str


def _build_checkout_template(random: Random) -> bytes:
    fields = {
        "order": "<%(order)d>",
        "amount": "<%(amount)d>",
        "country": "%(country)s",
        "sku": "sku-%(sku)d",
        "note": generate_words(random, 10, 30),
    }
    return build_json_template(random, fields)


def _generate_chunks(random: Random, events: int) -> Iterator[Chunk]:
    templates = [_build_checkout_template(random) for _ in range(_TEMPLATE_COUNT)]
    for first in range(0, events, CHUNK_EVENTS):
        chunk = Chunk()
        for order in range(first, min(first + CHUNK_EVENTS, events)):
            key = b"order-%09d" % order
            amount = 500 + random.getrandbits(16)
            sku = random.getrandbits(14)
            country = "AQ" if random.random() < NO_CARRIER_FRACTION else random.choice(["DE", "FR", "NL"])
            fields = {b"order": order, b"amount": amount, b"country": country.encode(), b"sku": sku}
            chunk.inputs.append(InputRecord(CHECKOUT, key, random.choice(templates) % fields, NOW))
            reservation = f"R{order}/sku-{sku}"
            payment = f"P{order}/{amount}"
            if country == "AQ":
                chunk.outputs[FAILED].append(
                    ExpectedOutput(key, Failed("409", "no carrier serves AQ", "shipment"))
                )
                chunk.effects += [f"refund {payment}", f"release {reservation}"]
            else:
                chunk.outputs[COMPLETED].append(
                    ExpectedOutput(key, Completed(payment, f"{country}/{reservation}"))
                )
        yield chunk


SAGA = Job("saga", (CHECKOUT,), {COMPLETED: Completed, FAILED: Failed}, _generate_chunks)
