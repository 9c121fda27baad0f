"""Readers of input and inbox partitions. A worker's readers share one consumer, with one queue per partition."""

from __future__ import annotations

import os
import time
from collections import deque
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from streamflow._core.base.records import Record, unpack_records
from streamflow._core.input.event_time import TimeExtractor
from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow.log.base import Partition
from streamflow.log.kafka.bindings import InputBinding
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.rdkafka import PartitionQueue
from streamflow.log.kafka.schemas.registry import SchemaPendingError


class SharedConsumer:
    def __init__(self, clients: ClientFactory, partition_count: int, wake_fd: int) -> None:
        """``partition_count`` estimates the assigned partitions, which share ``memory.input_mb``."""
        # Each partition holds its share three times: in the fetch response, the queue and the PartitionBuffer.
        share_kb = min(max((clients.settings.memory.input_mb << 10) // (4 * partition_count), 64), 1024)
        self.clients = clients
        self.buffer_target_bytes = share_kb << 8
        self.wake_fd = wake_fd
        self._metadata_requested_at: dict[str, float] = {}
        self.consumer = clients.create_client(
            Consumer,
            **clients.get_consumer_config(),
            queued_min_messages=10_000_000,
            queued_max_messages_kbytes=share_kb,
            max_partition_fetch_bytes=share_kb << 10,
            fetch_max_bytes=16 << 20,
        )

    def poll_events(self) -> None:
        """Polls the consumer's main queue, which contains only cluster events."""
        self.consumer.poll(0)

    def request_topic_metadata(self, topic: str) -> None:
        """Requests the leaders of ``topic`` now, because librdkafka delays that lookup by up to one second."""
        if time.monotonic() > self._metadata_requested_at.get(topic, -1) + 1:
            with suppress(KafkaException):
                self.consumer.list_topics(topic, 0.05)
            self._metadata_requested_at[topic] = time.monotonic()

    def wake_worker(self, *_: object) -> None:
        """Wakes the worker loop. This method is thread-safe."""
        with suppress(OSError):
            os.write(self.wake_fd, b"1")

    def close(self) -> None:
        self.wake_fd = -1
        self.consumer.close()


class _QueueReader:
    def __init__(self, shared_consumer: SharedConsumer, partition: Partition, offset: int, type: str) -> None:
        self._shared_consumer = shared_consumer
        self._topic_partition = TopicPartition(*partition)
        self._operation = f"to fetch partition {partition[1]} of topic {partition[0]}"
        with shared_consumer.clients.translate_errors(self._operation):
            self._queue = PartitionQueue(
                shared_consumer.consumer,
                *partition,
                offset,
                type,
                shared_consumer.clients.settings.name,
                shared_consumer.wake_fd,
            )
            shared_consumer.consumer.incremental_assign([TopicPartition(*partition, offset)])
        shared_consumer.request_topic_metadata(partition[0])

    @property
    def end_offset(self) -> int:
        return int(
            self._shared_consumer.consumer.get_watermark_offsets(self._topic_partition, cached=True)[1]
        )

    def close(self) -> None:
        self._shared_consumer.consumer.incremental_unassign([self._topic_partition])
        self._queue.close()

    def _read_queue(self) -> list[Record]:
        with self._shared_consumer.clients.translate_errors(self._operation):
            return unpack_records(self._queue.read_records())


class KafkaPartitionReader(_QueueReader):
    def __init__(
        self, shared_consumer: SharedConsumer, partition: Partition, offset: int, binding: InputBinding
    ) -> None:
        super().__init__(shared_consumer, partition, offset, binding.type)
        self._translate = binding.translate
        self._time_extractor = TimeExtractor(binding.time_fields)
        self._untranslated: deque[Record] = deque()

    def fill_buffer(self, buffer: PartitionBuffer, wall_ms: int) -> None:
        buffer.read_ahead_bytes = self._shared_consumer.buffer_target_bytes
        buffer.set_time_extractor(self._time_extractor)
        if self._translate is None:
            with self._shared_consumer.clients.translate_errors(self._operation):
                return self._queue.fill_buffer(buffer, wall_ms)
        pending = self._untranslated
        if not pending:
            pending += self._read_queue()
        while pending:
            record = pending[0]
            try:
                translated = self._translate(record)
            except SchemaPendingError as error:
                # The buffer is not marked as caught up, so later records and timers wait for this record.
                if error.fetch_future:
                    error.fetch_future.add_done_callback(self._shared_consumer.wake_worker)
                break
            buffer.add_kafka_record(record.offset, record.time, translated, wall_ms)
            pending.popleft()
        buffer.flush_deferred_entries(wall_ms, wall_ms)
        buffer.fetch_offset = pending[0].offset if pending else self._queue.fetch_offset


class KafkaInboxReader(_QueueReader):
    def __init__(self, shared_consumer: SharedConsumer, partition: Partition, offset: int) -> None:
        super().__init__(shared_consumer, partition, offset, "")
        self._time_extractor = TimeExtractor(shared_consumer.clients.settings.time.fields)

    @property
    def next_offset(self) -> int:
        return self._queue.fetch_offset

    def read_records(self) -> list[tuple[int, bytes]]:
        assign_event_time = self._time_extractor.assign_event_time
        return [
            (record.offset, assign_event_time(record.value)) for record in self._read_queue() if record.value
        ]
