"""One connection between an edge's embedded log and Kafka. A link is discarded after any failure.

Every transaction writes an ``EdgeProgress`` record with the consumed work offsets and the last reported commit.
Work offsets are committed first, which fails if another process has fenced this edge. The work is then stored in
the embedded log atomically with its offsets, so a crash or disconnection neither repeats nor loses work.

Progress has a dedicated topic because group offsets expire while an edge is offline, and because librdkafka's
``send_offsets_to_transaction`` can block indefinitely when the connection drops.
"""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from itertools import chain

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from streamflow._core.base.records import Kind, pack_event, unpack_records
from streamflow.errors import CorruptLog, LogUnavailable, StreamflowError
from streamflow.log.embedded import REPORTED_COMMIT_KEY, EmbeddedLog
from streamflow.log.kafka import reading
from streamflow.log.kafka.bindings import TopicBindings
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.topics import TopicAdmin, TopicSpec
from streamflow.program.edge_events import REPORTS_EVENT_TYPE, get_work_event_type
from streamflow.program.version import Version
from streamflow.records import read_wall_clock_ms
from streamflow.settings import Settings

logger = logging.getLogger("streamflow")

MAX_WORK_BATCH_RECORDS = 2000
MAX_REPORT_BATCH_BYTES = 1 << 20
"""The limit is small so that a slow connection completes a transaction within its timeout."""
TOPIC_CHECK_INTERVAL_S = 15.0
"""Interval at which an idle link checks that Kafka responds and that the work topic is unchanged."""
FORMAT = 1

_DEFAULT_PARTITION_COUNT = 4
_PROGRESS_TOPIC_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(4 << 20)}


class EdgeProgress(msgspec.Struct):
    log: str
    """The identity of the edge's embedded log."""
    reported: int
    """The number of the last commit whose reports were published."""
    topic: str
    """The topic id of the work topic."""
    offsets: dict[int, int]
    """The next offset of each partition of the work topic."""
    format: int = FORMAT


class EdgeLink:
    def __init__(self, settings: Settings, version: Version, log: EmbeddedLog) -> None:
        self._settings = settings
        self._log = log
        self._clients = ClientFactory(settings)
        self._progress_topic = f"{settings.name}.edge-mark.{settings.edge}"
        self._work_type = get_work_event_type(str(settings.edge))
        bindings = TopicBindings(settings, version)
        self._work_topic = bindings.get_topic_name(self._work_type)
        self._reports_topic = bindings.get_topic_name(REPORTS_EVENT_TYPE)
        self._consumer: Consumer | None = None
        self._producer: Producer | None = None
        self._offsets: dict[int, int] = {}
        self._lagging_partitions: set[int] = set()
        self._reported_commit = int(log.get_metadata(REPORTED_COMMIT_KEY) or 0)
        self._checked_at = time.monotonic()

    def open(self, take_over: bool) -> None:
        """Connects to Kafka. With ``take_over``, this process replaces another one that has the same alias."""
        clients = self._clients
        count = self._settings.shards or _DEFAULT_PARTITION_COUNT
        self._topics = TopicAdmin(clients)
        topic_specs = {
            self._work_topic: TopicSpec(count, {}),
            self._reports_topic: TopicSpec(count, {"retention.ms": "-1"}),
            self._progress_topic: TopicSpec(1, _PROGRESS_TOPIC_CONFIG),
        }
        self._work_topic_info = self._topics.ensure_topics(topic_specs)[self._work_topic]
        self._producer = clients.create_client(
            Producer,
            **clients.get_producer_config(crc32=self._settings.partitioner == "crc32"),
            transactional_id=self._progress_topic,
            transaction_timeout_ms=self._settings.kafka.transaction_timeout_ms,
            batch_size=500_000,
        )
        with clients.translate_errors("to initialize the edge's transactions"):
            self._producer.init_transactions(clients.timeout_s)
            self._restore_progress(self._read_last_progress(), take_over)
            self._log.set_metadata(self._build_offsets_metadata())
            self._commit_transaction([])
            self._consumer = clients.create_client(
                Consumer, **{**clients.get_consumer_config(), "fetch_wait_max_ms": 500}
            )
            self._consumer.assign(
                [
                    TopicPartition(self._work_topic, *topic_partition)
                    for topic_partition in self._offsets.items()
                ]
            )
        self._lagging_partitions = set(self._offsets)

    def close(self) -> None:
        with suppress(KafkaException):
            if self._producer is not None:
                self._producer.purge(blocking=False)
        with suppress(KafkaException):
            if self._consumer is not None:
                self._consumer.close()
        self._producer = self._consumer = None

    @property
    def is_caught_up(self) -> bool:
        return not self._lagging_partitions

    def receive_work(self, timeout_s: float) -> None:
        """Waits up to ``timeout_s`` for work, and appends one batch to the embedded log."""
        assert self._consumer is not None
        with self._clients.translate_errors("to fetch work"):
            first = self._consumer.poll(timeout_s)
            events = []
            previous = dict(self._offsets)
            for message in (
                () if first is None else [first, *self._consumer.consume(MAX_WORK_BATCH_RECORDS - 1, 0)]
            ):
                partition = message.partition() or 0
                offset = message.offset() or 0
                if (error := message.error()) is None:
                    # The key is stored undecoded. The engine rejects a key that is not UTF-8, as on Kafka input.
                    key = message.key() or b""
                    value = message.value() or b""
                    events.append(pack_event(self._work_type, key, value, time_ms=read_wall_clock_ms()))
                    self._offsets[partition] = offset + 1
                elif error.code() == KafkaError._PARTITION_EOF:
                    self._offsets[partition] = offset
                    self._lagging_partitions.discard(partition)
                else:
                    raise KafkaException(error)
            if events:
                self._commit_transaction([])
                self._log.append_input(events, self._build_offsets_metadata())
            elif self._offsets != previous:
                self._log.set_metadata(self._build_offsets_metadata(), sync=False)

    def send_reports(self) -> bool:
        """Publishes one batch of reports. Returns true if more reports may remain."""
        reports = []
        size = 0
        previous = self._reported_commit
        for number, packed in self._log.read_packed_outputs(previous):
            self._reported_commit = number
            for record in unpack_records(packed):
                if record.kind == Kind.EVENT and record.type == REPORTS_EVENT_TYPE:
                    reports.append((record.value, record.key))
                    size += len(record.value or b"")
            if size > MAX_REPORT_BATCH_BYTES:
                break
        if reports:
            with self._clients.translate_errors("to commit reports"):
                self._commit_transaction(reports)
        if self._reported_commit != previous:
            self._log.set_metadata({REPORTED_COMMIT_KEY: self._reported_commit}, sync=False)
        return self._reported_commit != previous

    def verify_work_topic(self) -> None:
        if time.monotonic() > self._checked_at + TOPIC_CHECK_INTERVAL_S:
            self._checked_at = time.monotonic()
            topic_info = self._topics.describe_topics([self._work_topic]).get(self._work_topic)
            if topic_info != self._work_topic_info:
                raise LogUnavailable(
                    f"the id or partition count of topic {self._work_topic} has changed: "
                    f"expected {self._work_topic_info}, got {topic_info or 'no topic'}"
                )

    def _read_last_progress(self) -> EdgeProgress | None:
        """Reads backwards from the end offset, skipping transaction markers and aborted records."""
        topic_partition = (self._progress_topic, 0)
        first = self._topics.fetch_start_offsets([topic_partition])[topic_partition]
        end = self._topics.fetch_end_offsets([topic_partition])[topic_partition]
        start = end
        span = 64
        while start > first:
            start = max(first, end - span)
            span = span * 16
            batches = reading.read_batches(self._clients, {topic_partition: start}, {topic_partition: end})
            if messages := list(chain.from_iterable(batches)):
                with suppress(msgspec.MsgspecError):
                    progress = msgspec.json.decode(messages[-1].value() or b"", type=EdgeProgress)
                    if progress.format == FORMAT:
                        return progress
                raise CorruptLog(
                    f"the last record of topic {self._progress_topic} is not a progress record of format {FORMAT}"
                )
        return None

    def _restore_progress(self, progress: EdgeProgress | None, take_over: bool) -> None:
        stored_offsets = msgspec.json.decode(
            self._log.get_metadata(self._offsets_key) or "{}", type=dict[int, int]
        )
        if progress and progress.log == self._log.identity:
            self._reported_commit = max(self._reported_commit, progress.reported)
        elif progress and not take_over:
            raise StreamflowError(
                f'another process with a different data directory has taken over the edge "{self._settings.edge}"'
            )
        elif progress and progress.topic == self._work_topic_info.topic_id:
            stored_offsets = progress.offsets  # Work that the previous process consumed must not run again.
        partitions = [(self._work_topic, number) for number in range(self._work_topic_info.partition_count)]
        for (topic, number), start in self._topics.fetch_start_offsets(partitions).items():
            if (offset := stored_offsets.get(number, start)) < start:
                message = "retention deleted offsets %d to %d of %s partition %d before this edge read them"
                logger.warning(message, offset, start - 1, topic, number)
            self._offsets[number] = max(offset, start)

    @property
    def _offsets_key(self) -> str:
        return f"work {self._work_topic_info.topic_id}"

    def _build_offsets_metadata(self) -> dict[str, bytes]:
        return {self._offsets_key: msgspec.json.encode(self._offsets)}

    def _commit_transaction(self, reports: list[tuple[bytes | None, bytes | None]]) -> None:
        progress = EdgeProgress(
            self._log.identity, self._reported_commit, self._work_topic_info.topic_id, self._offsets
        )
        assert self._producer is not None
        self._producer.begin_transaction()
        for value, key in reports:
            self._producer.produce(self._reports_topic, value, key)
        self._producer.produce(self._progress_topic, msgspec.json.encode(progress), "mark", 0)
        self._producer.commit_transaction(self._clients.timeout_s)
