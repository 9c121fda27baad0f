"""Connects a workflow engine to Kafka: consumes the saga's requests and publishes its outcomes.

The engines do not support Kafka transactions, so delivery is at least once, with the key as the workflow id.
"""

import json
from collections.abc import Iterator
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer

from benchmarks.apps.saga.shop import Json, NoCarrierError
from benchmarks.peers import arguments

CHECKOUT = "shop.Checkout"

_producer = Producer(
    {"bootstrap.servers": arguments.BOOTSTRAP, "linger.ms": 20, "delivery.report.only.error": True}
)


def consume_requests() -> Iterator[tuple[str, Any]]:
    group = {"group.id": arguments.NAME, "auto.offset.reset": "earliest"}
    consumer = Consumer({"bootstrap.servers": arguments.BOOTSTRAP, **group})
    consumer.subscribe([arguments.INPUT_PREFIX + CHECKOUT])
    while True:
        for message in consumer.consume(100, 0.1):
            if message.error():
                raise KafkaException(message.error())
            yield (message.key() or b"").decode(), json.loads(message.value() or b"")


def build_failure(message: str) -> Json:
    return {"code": str(NoCarrierError.status), "message": message, "step": "shipment"}


def publish_outcome(key: str, outcome: Json) -> None:
    kind = "failed" if "code" in outcome else "completed"
    _producer.produce(f"{arguments.OUTPUT_PREFIX}{CHECKOUT}.{kind}", json.dumps(outcome), key)
