"""The orders job: orders are placed, paid and shipped on three topics. One in twenty expires unpaid.

The input is a backlog with past timestamps, so the payment deadlines expire in event time.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from operator import itemgetter
from random import Random

from benchmarks.jobs.base import (
    CHUNK_EVENTS,
    Chunk,
    ExpectedOutput,
    InputRecord,
    Job,
    Output,
    build_json_template,
    generate_words,
)

PLACED = "order.placed"
PAID = "order.paid"
SHIPPED = "order.shipped"
CONFIRMED = "order.confirmed"
COMPLETED = "order.completed"
EXPIRED = "order.expired"
DEADLINE_MS = 60_000
UNPAID_FRACTION = 0.05

_TEMPLATE_COUNT = 1024
_CARRIERS = ("dhl", "ups", "postnl", "la poste")
_EVENTS_PER_ORDER = 3 - 2 * UNPAID_FRACTION
_MIN_DURATION_MS = 20 * DEADLINE_MS
_ALL_PAID_MS = 2 * DEADLINE_MS
"""Orders placed in this final period are all paid, because Kafka Streams' stream time stops at the last record."""


class Confirmed(Output):
    total: int


class Completed(Output):
    total: int
    carrier: str


class Expired(Output):
    pass


def _build_order_templates(random: Random) -> tuple[bytes, bytes, bytes, str]:
    lines = [
        {"sku": f"sku-{random.randrange(10**5)}", "quantity": n + 1} for n in range(random.randint(1, 4))
    ]
    carrier = random.choice(_CARRIERS)
    placed = {"total": "<%d>", "customer": f"c-{random.randrange(10**7)}", "lines": lines}
    paid = {"amount": "<%d>", "method": random.choice(["card", "transfer", "wallet"])}
    shipped = {"carrier": carrier, "tracking": "%020d"}
    first, second, third = (
        build_json_template(random, {**fields, "note": generate_words(random, 4, 20)})
        for fields in (placed, paid, shipped)
    )
    return first, second, third, carrier


def _generate_chunks(random: Random, events: int) -> Iterator[Chunk]:
    templates = [_build_order_templates(random) for _ in range(_TEMPLATE_COUNT)]
    order_count = int(events / _EVENTS_PER_ORDER)
    duration_ms = max(order_count, _MIN_DURATION_MS)  # The rate is at most 1,000 orders per second.
    start_ms = int(time.time()) * 1000 - duration_ms - 10 * DEADLINE_MS
    # The schedule maps each second to its entries: time offset, key, optional input and optional output.
    schedule: dict[int, list[tuple[int, bytes, tuple[str, bytes] | None, tuple[str, Output] | None]]]
    schedule = defaultdict(list)

    def schedule_order(order: int) -> None:
        key = b"order-%09d" % order
        total = 500 + random.getrandbits(16)
        offset_ms = order * duration_ms // order_count
        placed, paid, shipped, carrier = templates[int(random.random() * _TEMPLATE_COUNT)]
        schedule[offset_ms // 1000].append((offset_ms, key, (PLACED, placed % total), None))
        if random.random() < UNPAID_FRACTION and offset_ms < duration_ms - _ALL_PAID_MS:
            offset_ms += DEADLINE_MS
            schedule[offset_ms // 1000].append((offset_ms, key, None, (EXPIRED, Expired())))
            return
        offset_ms += 1000 + int(random.random() * (DEADLINE_MS - 2000))
        schedule[offset_ms // 1000].append(
            (offset_ms, key, (PAID, paid % total), (CONFIRMED, Confirmed(total)))
        )
        offset_ms += 1000 + int(random.random() * DEADLINE_MS)
        schedule[offset_ms // 1000].append(
            (offset_ms, key, (SHIPPED, shipped % offset_ms), (COMPLETED, Completed(total, carrier)))
        )

    chunk = Chunk()
    scheduled_count = 0
    for second in count():
        while (
            scheduled_count < order_count
            and scheduled_count * duration_ms // order_count < (second + 1) * 1000
        ):
            schedule_order(scheduled_count)
            scheduled_count += 1
        for offset_ms, key, input_event, output_event in sorted(schedule.pop(second, ()), key=itemgetter(0)):
            if input_event:
                chunk.inputs.append(InputRecord(input_event[0], key, input_event[1], start_ms + offset_ms))
            if output_event:
                chunk.outputs[output_event[0]].append(ExpectedOutput(key, output_event[1]))
        if scheduled_count == order_count and not schedule:
            yield chunk
            return
        if len(chunk.inputs) >= CHUNK_EVENTS:
            yield chunk
            chunk = Chunk()


ORDERS = Job(
    "orders",
    (PLACED, PAID, SHIPPED),
    {CONFIRMED: Confirmed, COMPLETED: Completed, EXPIRED: Expired},
    _generate_chunks,
)
