"""Kafka clients that produce the chaos app's inputs, consume its outputs, and report both to the model."""

from __future__ import annotations

import heapq
from functools import partial
from random import Random

from confluent_kafka import KafkaError, Message

from devkit.chaos.environment import (
    CRC32_PARTITIONER,
    JAVA_PARTITIONER,
    ConsumedRecord,
    KafkaTestEnvironment,
    get_now_ms,
)
from devkit.chaos.load import Input, LoadGenerator, build_payment
from devkit.chaos.model import OUTPUTS, Model

WEIGHTS = {"tally": 990, "order": 4, "sale": 2, "booking": 1, "quote": 1, "review": 1, "broken": 0.1}
KEY_COUNT = 5000


class TrafficClients:
    def __init__(self, environment: KafkaTestEnvironment, seed: int) -> None:
        self.model = Model()
        self._environment = environment
        self._random = Random(seed)
        self._load = LoadGenerator(self._random, WEIGHTS, KEY_COUNT, both_topics=False)
        self._producers = (
            environment.get_producer(JAVA_PARTITIONER),
            environment.get_producer(CRC32_PARTITIONER),
        )
        self._reader = environment.open_reader(*OUTPUTS, "dead-letters")
        self._payments: list[tuple[int, Input]] = []

    @property
    def is_sending(self) -> bool:
        return bool(self._payments or sum(map(len, self._producers)))

    def send_inputs(self, count: int) -> None:
        time_ms = get_now_ms()
        for input in self._load.generate_inputs(count):
            self._produce_input(input, time_ms)
        while self._payments and self._payments[0][0] <= time_ms:
            self._produce_input(heapq.heappop(self._payments)[1], time_ms)
        for producer in self._producers:
            producer.poll(0)

    def flush_producers(self) -> None:
        for producer in self._producers:
            producer.flush()

    def read_outputs(self) -> int:
        """Pass the available outputs to the model, and return the total output count."""
        while records := self._reader.poll_records():
            self._record_outputs(records)
        return self.model.output_count

    def read_remaining_outputs(self) -> None:
        self._record_outputs(self._reader.read_to_end())
        for activity, key, idempotency_key in self._environment.read_effects():
            self.model.record_effect(activity, key, idempotency_key)

    def _produce_input(self, input: Input, time_ms: int) -> None:
        """Produce ``input``. Payments and a tenth of the keys use CRC32, so that workers must forward them."""
        foreign = input.type == "order.paid" or input.key.endswith("0")
        report = (
            partial(self._handle_delivery_report, input, time_ms) if input.type.startswith("order") else None
        )
        self.model.record_input(input, time_ms)
        self._producers[foreign].produce(
            self._environment.prefix + input.type,
            input.value,
            input.key,
            timestamp=time_ms,
            on_delivery=report,
        )

    def _handle_delivery_report(
        self, input: Input, time_ms: int, error: KafkaError | None, _: Message
    ) -> None:
        if error:
            self.model.problems.append(f"Kafka rejected {input}: {error.str()}")
        elif input.type == "order.paid":
            self.model.record_payment(input.key, get_now_ms())
        elif self._random.random() < 0.8:
            heapq.heappush(self._payments, (time_ms + self._random.randrange(1, 5000), build_payment(input)))

    def _record_outputs(self, records: list[ConsumedRecord]) -> None:
        for type, key, data, _, time_ms in records:
            if type == "dead-letters":
                self.model.record_dead_letter(key, data)
            else:
                self.model.record_output(type, key, data, time_ms)
