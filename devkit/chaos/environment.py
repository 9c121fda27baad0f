"""A test environment: one uniquely named app on a Kafka broker, with its worker processes and Kafka clients."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, IsolationLevel, KafkaError, Producer, TopicPartition
from confluent_kafka import admin as kafka_admin
from msgspec.json import decode

from devkit.polling import TIMEOUT_S, wait_until
from streamflow import App
from streamflow.log import open_log
from streamflow.log.kafka.bindings import TopicBindings
from streamflow.log.kafka.kafka_log import KafkaLog
from streamflow.log.kafka.topics import TopicSpec

admin: Any = kafka_admin  # The module's type stubs omit names that it exports.

JAVA_PARTITIONER = "murmur2_random"
CRC32_PARTITIONER = "consistent_random"
INTERNAL_TOPICS = ("app", "inbox", "journal", "snapshots", "dead-letters", "replies")
SHORT_TIMEOUTS = {"session_timeout": "3s", "transaction_timeout": "5s"}


def get_now_ms() -> int:
    return time.time_ns() // 1_000_000


class ConsumedRecord(NamedTuple):
    type: str
    key: str
    data: Any
    partition: int
    time_ms: int


class WorkerProcess(subprocess.Popen[bytes]):
    """A ``streamflow run`` process whose standard error is written to the file ``log``."""

    log: Path

    def read_log(self) -> str:
        return self.log.read_text(errors="replace")

    def list_started_shards(self) -> list[int]:
        """Return the shards that this worker has started, in the order of its log."""
        return [int(shard) for shard in re.findall(r"shard (\d+) is running", self.read_log())]

    def stop(self) -> int:
        self.terminate()
        self.send_signal(signal.SIGCONT)
        return self.wait(TIMEOUT_S)


class TopicReader:
    """A ``read_committed`` consumer of all partitions of ``topics``, from their first offsets."""

    def __init__(self, environment: KafkaTestEnvironment, topics: Iterable[str]) -> None:
        self.records: list[ConsumedRecord] = []
        self._environment = environment
        self._partitions = environment.list_partitions(topics)
        self._end_offsets: dict[tuple[str, int], int] = {}
        consumer_config = {
            "group.id": f"{environment.name}-reader",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
        }
        self._consumer = Consumer(environment.client_config | consumer_config)
        self._consumer.assign(
            [TopicPartition(*partition, OFFSET_BEGINNING) for partition in self._partitions]
        )

    def poll_records(self) -> list[ConsumedRecord]:
        """Return the records that arrived since the previous call."""
        polled = []
        messages: list[Any] = self._consumer.consume(10_000, 0)
        for message in messages:
            if (error := message.error()) is None:
                type = message.topic().removeprefix(self._environment.prefix)
                key = message.key() or b""
                data = message.value() if type in INTERNAL_TOPICS else decode(message.value())
                polled.append(
                    ConsumedRecord(
                        type,
                        key.decode(errors="surrogateescape"),
                        data,
                        message.partition(),
                        message.timestamp()[1],
                    )
                )
            elif error.code() == KafkaError._PARTITION_EOF:
                self._end_offsets[message.topic(), message.partition()] = message.offset()
            else:
                print(f"consumer error on topic {message.topic()}: {error}", file=sys.stderr)
        return polled

    def read_available(self) -> list[ConsumedRecord]:
        while polled := self.poll_records():
            self.records += polled
        return self.records

    def wait_for_records(self, count: int) -> list[ConsumedRecord]:
        wait_until(lambda: len(self.read_available()) >= count)
        return self.records

    def read_to_end(self) -> list[ConsumedRecord]:
        """Return all records up to the current end offsets, waiting for open transactions to finish."""
        end_offsets = self._environment.fetch_end_offsets(self._partitions)

        def has_reached_end() -> bool:
            self.read_available()
            return all(self._end_offsets.get(partition, 0) >= end for partition, end in end_offsets.items())

        wait_until(has_reached_end)
        return self.records

    def close(self) -> None:
        self._consumer.close()


class KafkaTestEnvironment:
    """Runs one app under a unique name and topic prefix. Leaving the context kills its workers."""

    def __init__(
        self, bootstrap: str, directory: Path, app: Path, /, shards: int = 2, **settings: Any
    ) -> None:
        """Load ``app`` and create its topics. ``settings`` has the structure of streamflow.yaml."""
        self.name = f"app-{uuid.uuid4().hex[:10]}"
        self.prefix = f"{self.name}."
        self.directory = directory
        self.effects = directory / "effects"
        self.client_config: dict[str, Any] = {"bootstrap.servers": bootstrap, "log_level": 0}
        self.workers: list[WorkerProcess] = []
        self._path = app
        self._stack = ExitStack()
        self._producers: dict[str, Producer] = {}
        self._settings: dict[str, Any] = settings | {
            "name": self.name,
            "shards": shards,
            "topics": {"prefix": self.prefix},
            "kafka": SHORT_TIMEOUTS | settings.get("kafka", {}) | {"bootstrap": bootstrap},
        }
        directory.mkdir(parents=True, exist_ok=True)
        self.effects.touch()
        self.app = App.load(app, data_dir=str(directory / "commands"), **self._settings)
        self.create_topics()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()
        for worker in self.workers[-8:] if failure else ():
            print(f"--- {worker.log}\n{worker.read_log()[-3000:]}", file=sys.stderr)
        self._stack.close()

    @cached_property
    def admin(self) -> Any:
        return admin.AdminClient(self.client_config)

    def create_topics(self) -> None:
        """Create the topics as the first worker would, so that clients can start before any worker."""

        bindings = TopicBindings(self.app.settings, self.app.version)
        with open_log(self.app.settings, self.app.version) as log:
            assert isinstance(log, KafkaLog)
            topics = map(bindings.get_topic_name, {*bindings.consumed_types, *bindings.emitted_types})
            metadata = log.topics.ensure_topics(
                {topic: TopicSpec(log.shard_count, {"retention.ms": "-1"}) for topic in topics}
            )
            partitions = [
                (name, number) for name, topic in metadata.items() for number in range(topic.partition_count)
            ]
            log.topics.retry_during_failover(lambda: log.fetch_end_offsets(partitions))

    def start_worker(
        self, disk: str = "a", *options: str, through: Sequence[str] = ("streamflow",), **settings: Any
    ) -> WorkerProcess:
        """Start ``streamflow run`` with the data directory ``disk``. ``through`` replaces the main module."""
        variables = {
            **_build_environment_variables("STREAMFLOW", self._settings),
            **_build_environment_variables("STREAMFLOW", settings),
        }
        run = ["run", str(self._path), "--data-dir", str(self.directory / disk), *options]
        log = self.directory / f"worker-{len(self.workers)}.log"
        with log.open("wb") as messages:
            worker = WorkerProcess(
                [sys.executable, "-m", *through, *run],
                stdin=subprocess.DEVNULL,
                stderr=messages,
                cwd=Path(__file__).parents[2],
                env=os.environ | variables | {"CHAOS_EFFECTS": str(self.effects)},
            )
        worker.log = log
        self.workers.append(worker)
        return worker

    def get_producer(self, partitioner: str = JAVA_PARTITIONER, **settings: Any) -> Producer:
        """Return a producer. Without ``settings``, one cached producer per ``partitioner`` is reused."""
        config = self.client_config | {"partitioner": partitioner, "enable.idempotence": True, "linger.ms": 2}
        if settings:
            return Producer(config | settings)
        if partitioner not in self._producers:
            self._producers[partitioner] = Producer(
                config | {"message.timeout.ms": 0, "queue.buffering.max.messages": 0}
            )
        return self._producers[partitioner]

    def send_events(self, events: Iterable[Sequence[Any]], partitioner: str = JAVA_PARTITIONER) -> None:
        """Produce ``events`` and wait for acknowledgement. Each is (type, key, data or bytes[, time_ms])."""
        producer = self.get_producer(partitioner)
        errors = set()
        for type, key, data, *time_ms in events:
            value = data if data is None or isinstance(data, bytes) else json.dumps(data)
            producer.produce(
                self.prefix + type,
                value,
                key,
                timestamp=time_ms[0] if time_ms else 0,
                on_delivery=lambda error, _: errors.add(error),
            )
        if producer.flush(TIMEOUT_S) or errors - {None}:
            raise RuntimeError(f"Kafka did not acknowledge all events within {TIMEOUT_S} s: errors {errors}")

    def open_reader(self, *types: str) -> TopicReader:
        return self._stack.enter_context(closing(TopicReader(self, [self.prefix + type for type in types])))

    def list_partitions(self, topics: Iterable[str]) -> list[tuple[str, int]]:
        described = {topic: self.admin.list_topics(topic, TIMEOUT_S).topics[topic] for topic in topics}
        return [(topic, number) for topic, metadata in described.items() for number in metadata.partitions]

    def fetch_end_offsets(self, partitions: Iterable[tuple[str, int]]) -> dict[tuple[str, int], int]:
        """Return the end offset of each partition, including the records of open transactions."""
        latest = {TopicPartition(*partition): admin.OffsetSpec.latest() for partition in partitions}

        def request_offsets() -> Any:
            futures = self.admin.list_offsets(latest, isolation_level=IsolationLevel.READ_UNCOMMITTED)
            if not any(future.exception() for future in futures.values()):
                return futures
            self.list_partitions({partition.topic for partition in latest})  # Refreshes leader metadata.
            return None

        return {
            (partition.topic, partition.partition): future.result().offset
            for partition, future in wait_until(request_offsets).items()
        }

    def read_effects(self) -> list[list[str]]:
        """Return the activity name, key and idempotency key of each activity call so far."""
        return [line.split() for line in self.effects.read_text().splitlines()]


def _build_environment_variables(prefix: str, settings: dict[str, Any]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for name, value in settings.items():
        variable = f"{prefix}_{name.upper()}"
        variables |= (
            _build_environment_variables(variable, value)
            if isinstance(value, dict)
            else {variable: str(value)}
        )
    return variables
