"""A fan-out to child instances and the fan-in of their replies, on the embedded log and on Kafka."""

import json
import os
import random
import subprocess
import sys
import uuid
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient

from devkit.polling import wait_until

QUOTES = Path(__file__).parent / "quotes"
OUTPUTS = ("quote.asked", "supplier/quote.given", "quote.decided", "quote.lapsed")


def build_workload():
    """Returns the request events, the answer events, and the expected outputs by key."""
    rng = random.Random(11)
    requests = []
    answers = []
    expected = defaultdict(list)
    for n in range(60):
        key = f"q-{n}"
        quantity = rng.randrange(1, 9)
        unit_prices = {name: rng.randrange(1, 500) for name in rng.sample("abcdefgh", rng.randrange(1, 8))}
        requests.append(
            ("quote.requested", key, {"ref": f"r{n}", "suppliers": list(unit_prices), "quantity": quantity})
        )
        expected[key] += [("quote.asked", {"supplier": name, "quantity": quantity}) for name in unit_prices]
        if n % 6 == 0:
            # The withdrawal has a different key, so the event crosses shards twice.
            answers.append(("quote.withdrawn", f"desk-{n}", {"ref": f"r{n}"}))
            expected[key].append(("quote.lapsed", {}))
            continue
        for name in rng.sample(list(unit_prices), len(unit_prices)):
            answers.append(("supplier/price.set", key, {"supplier": name, "each": unit_prices[name]}))
            expected[key].append(
                ("supplier/quote.given", {"supplier": name, "price": unit_prices[name] * quantity})
            )
        prices = [price * quantity for price in unit_prices.values()]
        expected[key].append(("quote.decided", {"prices": prices, "best": min(prices)}))
    return requests, answers, expected


def group_by_topic(events):
    """Groups payloads by event type and key, the unit within which Kafka preserves order."""
    groups = defaultdict(list)
    for event_type, key, data in events:
        groups[event_type, key].append(data)
    return groups


def build_command(*arguments):
    return [sys.executable, "-m", "streamflow", "run", str(QUOTES), *map(str, arguments)]


def run_on_embedded_log(directory, events):
    lines = "".join(
        json.dumps({"type": event_type, "key": key, "data": data}) + "\n" for event_type, key, data in events
    )
    process = subprocess.run(
        build_command("--input", "-", "--data-dir", directory),
        input=lines,
        capture_output=True,
        text=True,
        check=True,
    )
    return [
        (event["type"], event["key"], event["data"]) for event in map(json.loads, process.stdout.splitlines())
    ]


@contextmanager
def run_three_workers(kafka, name, directory):
    settings = {"STREAMFLOW_NAME": name, "STREAMFLOW_TOPICS_PREFIX": f"{name}.", "STREAMFLOW_SHARDS": "3"}
    workers = [
        subprocess.Popen(
            build_command("--kafka", kafka, "--data-dir", directory / f"worker-{n}"),
            env=os.environ | settings,
        )
        for n in range(3)
    ]
    admin = AdminClient({"bootstrap.servers": kafka})

    def is_group_balanced():
        assert [worker.poll() for worker in workers] == [None] * 3
        described = admin.describe_consumer_groups([name])[name]
        members = [] if described.exception() else described.result().members
        return [len(member.assignment.topic_partitions) for member in members] == [1, 1, 1]

    try:
        wait_until(is_group_balanced, 90, interval_s=0.1, description="three workers to share the shards")
        yield
        assert is_group_balanced()
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.wait()


def test_three_kafka_workers_match_the_embedded_log(kafka, tmp_path):
    requests, answers, expected = build_workload()
    embedded = run_on_embedded_log(tmp_path / "embedded", requests + answers)
    assert group_by_topic(embedded) == group_by_topic(
        (event_type, key, data) for key in expected for event_type, data in expected[key]
    )

    name = f"quotes-{uuid.uuid4().hex[:8]}"
    consumed = []
    topics = {f"{name}.{event_type.replace('/', '.')}": event_type for event_type in OUTPUTS}
    producer = Producer({"bootstrap.servers": kafka, "partitioner": "murmur2_random"})
    consumer = Consumer(
        {"bootstrap.servers": kafka, "group.id": f"{name}-reader", "auto.offset.reset": "earliest"}
    )

    def produce_and_consume(events, total):
        for event_type, key, data in events:
            producer.produce(f"{name}.{event_type.replace('/', '.')}", json.dumps(data), key)
        assert producer.flush(30) == 0

        def has_consumed_all():
            for record in consumer.consume(1000, 0.1):
                consumed.append((topics[record.topic()], record.key().decode(), json.loads(record.value())))
            return len(consumed) >= total

        wait_until(has_consumed_all, 90, interval_s=0.1, description=f"{total} events")

    with run_three_workers(kafka, name, tmp_path):
        consumer.subscribe(list(topics))
        produce_and_consume(requests, sum(event_type == "quote.asked" for event_type, _, _ in embedded))
        produce_and_consume(answers, len(embedded))
    extra = consumer.consume(1000, 1)
    consumer.close()
    assert (group_by_topic(consumed), extra) == (group_by_topic(embedded), [])
