"""The log on a Kafka cluster: connects the admin client, consumers and producers behind the ``Log`` interfaces."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, cast

from confluent_kafka import Message

from streamflow._core.base.records import compute_shard, pack_event, unpack_records
from streamflow._core.input.event_time import EXPLICIT_TIME_HEADER
from streamflow._core.input.timestamps import MIN_TIME_MS
from streamflow._core.vm.compiled_program import CompiledProgram
from streamflow.errors import CorruptLog, LogUnavailable, StreamflowError
from streamflow.log.base import (
    InputPartition,
    InputTopic,
    Log,
    Partition,
    RebalanceListener,
    SnapshotBatch,
    StoredEntry,
)
from streamflow.log.errors import TopicRecreated
from streamflow.log.kafka import dead_letters, reading
from streamflow.log.kafka.bindings import InputBinding, TopicBindings
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.event_topics import EventTopics
from streamflow.log.kafka.format_negotiation import FormatNegotiator
from streamflow.log.kafka.group import GroupMember
from streamflow.log.kafka.internal_topics import InternalTopics
from streamflow.log.kafka.output_router import OutputRouter
from streamflow.log.kafka.partition_readers import KafkaInboxReader, KafkaPartitionReader, SharedConsumer
from streamflow.log.kafka.sender import LOG_CLOSED_MESSAGE, ProducerRecord, RecordSender
from streamflow.log.kafka.shard_writer import KafkaShardWriter
from streamflow.log.kafka.topics import TopicAdmin, TopicInfo
from streamflow.log.spool import split_into_batches, spool_items
from streamflow.program.version import Version
from streamflow.records import DeadLetter, Event, Headers, InputEvent, read_wall_clock_ms
from streamflow.settings import Settings

logger = logging.getLogger("streamflow")

TOPIC_ID_MAX_AGE_S = 0.5
"""Maximum age of the cached topic ids that a commit uses to detect a recreated input topic."""
_TOPIC_ID_RETRY_DELAY_S = 5
_MAX_SEND_BATCH_EVENTS = 2000
_MAX_IN_FLIGHT_BATCHES = 8


class _Consumers(NamedTuple):
    """The two consumers of a worker that has joined the group."""

    group: GroupMember
    input: SharedConsumer


class KafkaLog(Log):
    has_snapshots = True
    has_consumer_group = True
    poll_interval_ms = 50
    # The broker delays a transaction by 20 ms if the previous one is still being completed.
    min_commit_interval_ms = 4

    def __init__(self, settings: Settings, version: Version, admin: TopicAdmin | None = None) -> None:
        """Creates missing internal topics. ``admin`` is an existing client for ``settings`` to reuse."""
        self.topics = admin or TopicAdmin(ClientFactory(settings))
        self.clients = self.topics.clients
        self._internal = self.topics.retry_during_failover(
            lambda: InternalTopics(self.clients, self.topics, version.bundle.format)
        )
        self.internal_topics = self._internal.names
        self._negotiator = FormatNegotiator(self.topics, self.internal_topics["app"], self._internal.metadata)
        self.shard_count = self._internal.shard_count
        self.crc32 = self._internal.crc32
        self.identity = self._internal.identity
        self.inbox_identity = self._internal.inbox_identity
        self._endpoint_types = {endpoint.event for endpoint in version.program.endpoints}
        self._bindings = TopicBindings(settings, version)
        self._bindings_by_digest = {version.digest: self._bindings}
        self._input_bindings: dict[Partition, InputBinding] = {}
        self._input_topics: dict[int, list[InputTopic]] = {}
        self._event_topics = EventTopics(self.topics, self.internal_topics.values(), self.shard_count)
        self._router = OutputRouter(self.topics, self._event_topics, self._bindings)
        self._sender_lock = threading.Lock()
        self._sender: RecordSender | None = None
        self._topic_id_lock = threading.Lock()
        self._topic_id_failed_at = -math.inf
        self._consumers: _Consumers | None = None
        self._reply_thread: threading.Thread | None = None
        self._is_closed = False

    def close(self) -> None:
        with self._sender_lock:
            self._is_closed = True
        if self._sender:
            self._sender.close()
        self.leave_group()
        if self._reply_thread:
            self._reply_thread.join()
        self._bindings.registry.close()

    # ClientLog

    def send_events(self, events: Iterable[InputEvent]) -> int:
        sent_count = 0
        in_flight: deque[Future[None]] = deque()
        batches = split_into_batches(events, lambda event: len(event.value), _MAX_SEND_BATCH_EVENTS)
        with spool_items(map(self._encode_events, batches)) as encoded_batches:
            for records in encoded_batches:
                sent_count += len(records)
                in_flight.append(self._send_records(records))
                if len(in_flight) > _MAX_IN_FLIGHT_BATCHES:
                    in_flight.popleft().result()
        for future in in_flight:
            future.result()
        return sent_count

    def submit_events(self, events: Collection[InputEvent]) -> Future[None]:
        return self._send_records(self._encode_events(events))

    def send_to_inbox(self, shard: int, records: bytes) -> Future[None]:
        return self._send_records([self._make_inbox_record(shard, records)])

    def subscribe_to_replies(self, on_replies: Callable[[bytes], None]) -> None:
        starts = self.fetch_end_offsets([(self.internal_topics["replies"], 0)])
        self._reply_thread = threading.Thread(
            target=self._forward_replies, args=[starts, on_replies], daemon=True
        )
        self._reply_thread.start()

    def read_outputs(self, follow: bool = False, from_start: bool = True) -> Iterator[Event]:
        bindings = self._bindings
        topics = {bindings.get_topic_name(event_type) for event_type in bindings.emitted_types}
        descriptions = self.topics.describe_topics(topics)
        if follow and (missing := topics - descriptions.keys()):
            logger.warning("not following %s, which no worker has created yet", ", ".join(sorted(missing)))
        partitions = _list_partitions(descriptions)
        starts = self.fetch_start_offsets(partitions)
        ends = self.fetch_end_offsets(partitions)
        for batch in reading.read_batches(
            self.clients, starts if from_start else ends, None if follow else ends
        ):
            for message in sorted(batch, key=lambda message: message.timestamp()[1]):
                headers = cast(Headers, message.headers() or [])
                packed = pack_event(
                    "", message.key(), message.value(), headers=headers, time_ms=message.timestamp()[1]
                )
                [record] = unpack_records(packed)
                if event := bindings.decode_output(message.topic() or "", record):
                    yield event

    def read_dead_letters(self) -> Iterator[DeadLetter]:
        partitions = _list_partitions(self.topics.describe_topics([self.internal_topics["dead-letters"]]))
        return dead_letters.decode_dead_letters(self._read_messages(partitions))

    def read_redriven_ids(self) -> set[str]:
        return dead_letters.decode_redriven_ids(self._read_messages([(self.internal_topics["app"], 0)]))

    def mark_redriven(self, ids: Collection[str]) -> None:
        record = dead_letters.encode_redriven_ids(ids)
        record["topic"] = self.internal_topics["app"]
        self._send_records([record]).result()

    def _encode_events(self, events: Collection[InputEvent]) -> list[ProducerRecord]:
        event_types = {event.type for event in events}
        routes = {event_type: self._bindings.resolve_input_topic(event_type) for event_type in event_types}
        if missing := {route.topic for route in routes.values() if route} - self._event_topics.known_names:
            self._event_topics.ensure_topics(inputs=missing)
        records: list[ProducerRecord] = []
        for event in events:
            if route := routes[event.type]:
                has_headers = event.id or event.headers or route.headers
                record: ProducerRecord = {
                    "topic": route.topic,
                    "key": event.key,
                    "value": event.value,
                    "headers": [*event.encode_headers(), *route.headers] if has_headers else None,
                }
                if event.time_ms is not None:
                    record["timestamp"] = max(event.time_ms, 1)
                    if (
                        event.time_ms < MIN_TIME_MS
                    ):  # Without the header, a worker would replace the timestamp.
                        record["headers"] = [
                            *(record["headers"] or ()),
                            (EXPLICIT_TIME_HEADER, str(event.time_ms)),
                        ]
                records.append(record)
            else:
                # No input topic carries this type, so the key's shard receives the event in its inbox.
                shard = compute_shard(event.key.encode(), self.shard_count, self.crc32)
                now_ms = read_wall_clock_ms()
                # A worker of release 0.1.0 would advance its shard's clock to a future time.
                time_ms = None if event.time_ms is None else min(event.time_ms, now_ms)
                packed = replace(event, time_ms=time_ms).to_packed_record(
                    now_ms, internal=event.type in self._endpoint_types
                )
                records.append(self._make_inbox_record(shard, packed))
        return records

    def _make_inbox_record(self, shard: int, records: bytes) -> ProducerRecord:
        return {"topic": self.internal_topics["inbox"], "partition": shard, "value": records}

    def _send_records(self, records: list[ProducerRecord]) -> Future[None]:
        with self._sender_lock:
            if self._is_closed:
                raise StreamflowError(LOG_CLOSED_MESSAGE)
            if self._sender and self._sender.has_failed:
                threading.Thread(target=self._sender.close, daemon=True).start()
                self._sender = None
            self._sender = self._sender or RecordSender(self.clients, crc32=self.crc32)
            return self._sender.send_records(records)

    def _forward_replies(self, starts: dict[Partition, int], on_replies: Callable[[bytes], None]) -> None:
        while not self._is_closed:
            try:
                batches = reading.read_batches(
                    self.clients, starts, None, max_count=100, is_stopped=lambda: self._is_closed
                )
                for message in chain.from_iterable(batches):
                    starts = {reading.get_message_partition(message): (message.offset() or 0) + 1}
                    on_replies(message.value() or b"")
            except LogUnavailable as error:
                logger.warning("%s", error)
                time.sleep(0.5)
                with suppress(LogUnavailable):
                    starts = self.fetch_end_offsets(starts)

    def _read_messages(self, partitions: Collection[Partition]) -> Iterator[Message]:
        """Returns the committed messages of ``partitions``, up to their current end offsets."""
        starts = self.fetch_start_offsets(partitions)
        ends = self.fetch_end_offsets(partitions)
        return chain.from_iterable(reading.read_batches(self.clients, starts, ends))

    # RecoveryLog

    def read_snapshots(self, shard: int, offset: int) -> Iterator[SnapshotBatch]:
        partition = (self.internal_topics["snapshots"], shard)
        start = max(offset, self.fetch_start_offsets([partition])[partition])
        end = self.fetch_end_offsets([partition])[partition]
        yield SnapshotBatch([], offset, end)
        if start < end:
            max_bytes = (self.clients.settings.memory.cache_mb << 20) // 2
            for rows, next_offset in reading.read_latest_rows(self.clients, partition, start, end, max_bytes):
                yield SnapshotBatch(rows, next_offset, max(end, next_offset))

    def read_journal(self, shard: int, offset: int) -> Iterator[StoredEntry]:
        topic = self.internal_topics["journal"]
        partition = (topic, shard)
        starts = {partition: max(offset, self.fetch_start_offsets([partition])[partition])}
        batches = reading.read_batches(self.clients, starts, self.fetch_end_offsets([partition]), max_count=8)
        header = None
        remaining_bytes = 0
        chunks: list[bytes] = []
        for message in chain.from_iterable(batches):
            value = message.value() or b""
            if entry_size := message.key():
                if header is not None:
                    raise CorruptLog(
                        f"{topic}: the entry at offset {offset:,} of partition {shard} is truncated"
                    )
                header = value
                remaining_bytes = int(entry_size)
                chunks = []
                offset = message.offset() or 0
            elif header is not None:  # A chunk without a header belongs to a partially trimmed entry.
                chunks.append(value)
                remaining_bytes -= len(value)
            if header is not None and remaining_bytes <= 0:
                yield StoredEntry(offset, header, b"".join(chunks))
                header = None

    def fetch_journal_end(self, shard: int) -> int:
        partition = (self.internal_topics["journal"], shard)
        return self.fetch_end_offsets([partition])[partition]

    # WorkerLog

    @property
    def input_blocked_reason(self) -> str | None:
        return self._bindings.registry.connection_error

    @property
    def app_format(self) -> int:
        return self._negotiator.app_format

    def negotiate_format(self, supported_format: int) -> list[str]:
        assert self._consumers
        return self._negotiator.negotiate_format(self._consumers.group.member_id, supported_format)

    def join_group(self, listener: RebalanceListener, wake_fd: int) -> None:
        bindings = self._bindings
        retry = self.topics.retry_during_failover
        inputs = retry(lambda: bindings.resolve_inputs((), self._event_topics.list_matching_topics))
        outputs = {*map(bindings.get_topic_name, bindings.emitted_types), *bindings.request_topics}
        descriptions = retry(lambda: self._event_topics.ensure_topics(inputs=inputs, outputs=outputs))
        retry(lambda: self.topics.fetch_configs(outputs))
        partition_count = self.shard_count + sum(descriptions[topic].partition_count for topic in inputs)
        input_consumer = SharedConsumer(self.clients, partition_count, wake_fd)
        group = GroupMember(self.clients, self.internal_topics["inbox"], listener)
        self._consumers = _Consumers(group, input_consumer)

    def poll_group(self) -> None:
        if consumers := self._consumers:
            consumers.group.poll_group()
            consumers.input.poll_events()

    def leave_group(self) -> None:
        if consumers := self._consumers:
            # Closing a consumer blocks for a minute if a broker is unreachable. Waiting is optional, because
            # the session timeout also removes this member from the group.
            closers = (consumers.group.leave_group, consumers.input.close)
            threads = [threading.Thread(target=close, daemon=True) for close in closers]
            deadline = time.monotonic() + self.clients.timeout_s
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(deadline - time.monotonic())
            self._consumers = None

    def open_shard_writer(self, shard: int) -> KafkaShardWriter:
        self._internal.check_identity(max_age_s=0)
        if self._consumers:
            self._consumers.group.confirm_ownership(shard)
        return KafkaShardWriter(
            shard, self.clients, self.topics, self._router, self.internal_topics, crc32=self.crc32
        )

    def resolve_input_partitions(
        self, shard: int, program: CompiledProgram, awaited: Collection[str]
    ) -> list[InputPartition]:
        self._internal.check_identity()
        if program.digest not in self._bindings_by_digest:
            self._bindings_by_digest[program.digest] = TopicBindings(
                self.clients.settings, program.version, self._bindings.registry
            )
        bindings = self._bindings_by_digest[program.digest]
        self._router.set_bindings(shard, bindings)
        inputs = bindings.resolve_inputs(awaited, self._event_topics.list_matching_topics)
        descriptions = self._event_topics.ensure_topics(inputs=inputs)
        partitions = []
        for rank, (topic, binding) in enumerate(inputs.items()):
            description = descriptions[topic]
            for index in range(shard, description.partition_count, self.shard_count):
                self._input_bindings[topic, index] = binding
                partitions.append(InputPartition(topic, index, description.topic_id, rank, binding.keyed))
        self._input_topics[shard] = [
            InputTopic(
                topic, descriptions[topic].topic_id, descriptions[topic].partition_count, binding.keyed
            )
            for topic, binding in inputs.items()
        ]
        return partitions

    def get_input_topics(self, shard: int) -> list[InputTopic]:
        return self._input_topics[shard]

    def refresh_input_topics(self, topics: Collection[InputTopic]) -> list[InputTopic]:
        descriptions = self.topics.describe_topics({topic.name for topic in topics}, max_age_s=0)
        return [
            topic._replace(topic_id=description.topic_id, partition_count=description.partition_count)
            for topic in topics
            if (description := descriptions.get(topic.name))
        ]

    def verify_topic_ids(self, partitions: Collection[InputPartition]) -> None:
        # A consumer that misses a topic's deletion continues in the recreated topic from its old offset.
        with self._topic_id_lock:
            if time.monotonic() < self._topic_id_failed_at + _TOPIC_ID_RETRY_DELAY_S:
                return
            topics = {partition.topic for partition in partitions}
            try:
                descriptions = self.topics.describe_topics(topics, TOPIC_ID_MAX_AGE_S, timeout_s=1)
            except LogUnavailable:  # One slow broker must not stop the shards that do not depend on it.
                self._topic_id_failed_at = time.monotonic()
                return
        for partition in partitions:
            description = descriptions.get(partition.topic)
            if description is None or description.topic_id != partition.topic_id:
                raise TopicRecreated(
                    f"input topic {partition.topic} (topic id {partition.topic_id}) was deleted or recreated"
                )

    def get_inbox_partition(self, shard: int) -> Partition:
        return self.internal_topics["inbox"], shard

    def fetch_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self.topics.fetch_start_offsets(partitions)

    def fetch_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self.topics.fetch_end_offsets(partitions)

    def open_partition_reader(self, partition: InputPartition, offset: int) -> KafkaPartitionReader:
        assert self._consumers
        binding = self._input_bindings[partition.topic_partition]
        return KafkaPartitionReader(self._consumers.input, partition.topic_partition, offset, binding)

    def open_inbox_reader(self, shard: int, offset: int) -> KafkaInboxReader:
        assert self._consumers
        return KafkaInboxReader(self._consumers.input, self.get_inbox_partition(shard), offset)

    def store_group_offsets(self, positions: Mapping[Partition, int]) -> None:
        if self._consumers:
            self._consumers.group.store_offsets(positions)


def _list_partitions(topics: Mapping[str, TopicInfo]) -> list[Partition]:
    return [(name, index) for name, topic in topics.items() for index in range(topic.partition_count)]
