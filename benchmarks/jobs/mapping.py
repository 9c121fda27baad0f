"""The mapping job: transform and price a quote request, and route large quotes to review with a discount."""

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
    shuffle_fields,
)

QUOTE = "quote"
QUOTED = "quote.completed"
REVIEW_THRESHOLD = 50_000

_TEMPLATE_COUNT = 4096
_FIRST_NAMES = ("Ana", "Björn", "Chidi", "Dmitri", "Eleni", "Farah", "Giovanni", "Hye-jin")
_LAST_NAMES = ("Silva", "Lindqvist", "Okafor", "O'Neill", "Papadopoulou", "Haddad", "Rossi", "Müller")
_TAGS = ("spring", "newsletter", "partner", "returning", "trade-fair")


class Customer(Output):
    name: str
    country: str


class Quoted(Output):
    number: int
    customer: Customer
    subtotal: int
    discount: int
    total: int
    lane: str
    campaign: str


def _build_quote_template(random: Random) -> tuple[bytes, Customer, str]:
    first = random.choice(_FIRST_NAMES)
    last = random.choice(_LAST_NAMES)
    country = random.choice(["DE", "FR", "NL"])
    tags = random.sample(_TAGS, random.randint(1, 3))
    order = {"number": "<%(number)d>", "quantity": "<%(quantity)d>", "price": "<%(price)d>"}
    fields = {
        "order": shuffle_fields(random, order),
        "customer": shuffle_fields(random, {"first": first, "last": last, "country": country}),
        "tags": tags,
        "note": generate_words(random, 0, 12),
    }
    return build_json_template(random, fields), Customer(f"{first} {last}", country), tags[0]


def _generate_chunks(random: Random, events: int) -> Iterator[Chunk]:
    templates = [_build_quote_template(random) for _ in range(_TEMPLATE_COUNT)]
    for first in range(0, events, CHUNK_EVENTS):
        chunk = Chunk()
        for number in range(first, first + CHUNK_EVENTS):
            bits = random.getrandbits(60)
            quote_template, customer, campaign = templates[bits % _TEMPLATE_COUNT]
            key = b"quote-%09d" % number
            quantity = 1 + bits % 19
            price = 100 + bits % 9001
            value = quote_template % {b"number": number, b"quantity": quantity, b"price": price}
            chunk.inputs.append(InputRecord(QUOTE, key, value, NOW))
            subtotal = quantity * price
            discount, lane = (subtotal // 10, "review") if subtotal > REVIEW_THRESHOLD else (0, "automatic")
            quoted = Quoted(number, customer, subtotal, discount, subtotal - discount, lane, campaign)
            chunk.outputs[QUOTED].append(ExpectedOutput(key, quoted))
        yield chunk


MAPPING = Job("mapping", (QUOTE,), {QUOTED: Quoted}, _generate_chunks)
