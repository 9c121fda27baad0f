"""Generates order and trip events for the demo app, including failures so that every dashboard panel has data."""

import argparse
import json
import random
import time
import uuid
from collections.abc import Iterator
from itertools import islice

from streamflow import App
from streamflow.log import open_log
from streamflow.records import InputEvent

TICK_S = 0.1
CONCURRENT_SEQUENCES = 200
"""Number of per-key event sequences that are interleaved."""

EventSequence = Iterator[tuple[str, dict[str, object]]]


def generate_order_events(rng: random.Random) -> EventSequence:
    total = rng.randrange(500, 20_000)
    if rng.random() < 0.005:
        yield "order.placed", {"total": "a lot"}
        return
    yield "order.placed", {"customer": f"c-{rng.randrange(1000)}", "total": total}
    if rng.random() < 0.05:
        return  # The payment deadline cancels the unpaid order.
    yield "order.paid", {"amount": total}
    if rng.random() < 0.03:
        yield "order.cancel_requested", {}
        return
    yield "order.shipped", {"carrier": "post"}
    yield "order.delivered", {}


def generate_trip_events(rng: random.Random) -> EventSequence:
    card = "declined" if rng.random() < 0.1 else "visa"
    city = rng.choice(["Lisbon", "Oslo"])
    yield "trip.book", {"city": city, "nights": 2, "travellers": ["a", "b"], "card": card}


def generate_events(rng: random.Random) -> Iterator[InputEvent]:
    sequences: dict[int, tuple[str, EventSequence]] = {}
    while True:
        index = rng.randrange(CONCURRENT_SEQUENCES)
        if index not in sequences:
            sequences[index] = (
                uuid.uuid4().hex[:12],
                (generate_trip_events if rng.random() < 0.2 else generate_order_events)(rng),
            )
        key, sequence = sequences[index]
        if step := next(sequence, None):
            yield InputEvent(step[0], key, json.dumps(step[1]).encode())
        else:
            del sequences[index]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("app")
    parser.add_argument("--rate", type=int, default=500, help="events per second (default: 500)")
    parser.add_argument("--events", type=int, help="stop after this number of events")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    app = App.load(arguments.app)
    stream = islice(generate_events(random.Random(arguments.seed)), arguments.events)
    with open_log(app.settings, app.version) as log:
        due = time.monotonic()
        while sent_count := log.send_events(islice(stream, max(int(arguments.rate * TICK_S), 1))):
            due = max(due + sent_count / arguments.rate, time.monotonic() - 1)
            time.sleep(max(due - time.monotonic(), 0))


if __name__ == "__main__":
    main()
