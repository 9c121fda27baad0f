"""The non-transactional producer, for events from clients and control records to shards."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TypedDict

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streamflow.errors import StreamflowError
from streamflow.log.kafka.clients import ClientFactory

LOG_CLOSED_MESSAGE = "the log has been closed"
_REJECTION_CODES = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
)
_PRODUCER_FAILURE_CODES = (KafkaError._FATAL, KafkaError._MSG_TIMED_OUT)


class ProducerRecord(TypedDict, total=False):
    """Keyword arguments of ``Producer.produce``."""

    topic: str
    partition: int
    key: str | bytes | None
    value: str | bytes | None
    headers: list[tuple[str, str | bytes | None]] | None
    timestamp: int


class RecordSender:
    """An idempotent producer, with a thread that polls for its delivery reports."""

    def __init__(self, clients: ClientFactory, *, crc32: bool) -> None:
        self._clients = clients
        self._producer = clients.create_client(
            Producer,
            **clients.get_producer_config(crc32=crc32),
            linger_ms=1,
            batch_size=500_000,
            message_timeout_ms=3 * clients.settings.kafka.transaction_timeout_ms,
        )
        self.has_failed = False
        """Whether the producer has had a fatal error or a delivery timeout, and must be replaced."""
        self._lock = threading.Lock()
        self._closing = self._closed = False
        self._work_available = threading.Event()
        self._thread = threading.Thread(target=self._poll_producer, name="streamflow-sender", daemon=True)
        self._thread.start()

    def send_records(self, records: Collection[ProducerRecord]) -> Future[None]:
        """Produces ``records``. The future completes when all are acknowledged, or when the first one fails."""
        future: Future[None] = Future()
        remaining_count = len(records)

        def handle_delivery(error: KafkaError | None, message: Message | None = None) -> None:
            nonlocal remaining_count
            remaining_count -= 1
            self.has_failed |= bool(error and (error.fatal() or error.code() in _PRODUCER_FAILURE_CODES))
            with suppress(InvalidStateError):
                if error and error.code() in _REJECTION_CODES:
                    future.set_exception(StreamflowError(f"Kafka rejected a record: {error.str()}"))
                elif error:
                    future.set_exception(self._clients.make_unavailable_error("to write a record", error))
                elif remaining_count <= 0:
                    future.set_result(None)

        try:
            with self._lock:
                if self._closing:
                    raise StreamflowError(LOG_CLOSED_MESSAGE)
                for record in records:
                    self._producer.produce(**record, on_delivery=handle_delivery)
        except KafkaException as error:
            handle_delivery(error.args[0])
        except BufferError:
            handle_delivery(KafkaError(KafkaError._QUEUE_FULL))
        if not records:
            handle_delivery(None)
        self._work_available.set()
        return future

    def close(self) -> None:
        """Flushes the producer, and fails the futures of records that are undelivered at the timeout."""
        with self._lock:
            self._closing = True
        deadline = time.monotonic() + self._clients.timeout_s
        while len(self._producer) and time.monotonic() < deadline:
            time.sleep(0.005)
        self._closed = True
        self._work_available.set()
        self._thread.join()
        if len(self._producer):
            with suppress(KafkaException):
                self._producer.purge()
                self._producer.poll(0)

    def _poll_producer(self) -> None:
        # librdkafka requests a producer id every 500 ms or on a metadata response, so this reduces the delay.
        with suppress(KafkaException):
            for _ in range(2):
                self._producer.list_topics(f"{self._clients.settings.name}.app", 0.25)
        while not self._closed:
            self._work_available.clear()
            if len(self._producer):
                with suppress(KafkaException):
                    self._producer.poll(0.05)
            elif not self._closed:
                self._work_available.wait(1)
