"""Reads the input partitions and the inbox of one shard, and tracks up to which time each is fully read."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from streamflow._core.base.records import Kind, Record, unpack_records
from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow._core.input.partition_merger import MergeStatus, PartitionMerger
from streamflow._core.shard.shard import Shard
from streamflow.log.base import InputPartition, InputTopic, Partition, PartitionReader, WorkerLog
from streamflow.runtime.input_positions import add_initial_positions, format_partition_name
from streamflow.runtime.journal import Position, Positions
from streamflow.runtime.peer_barrier import PeerBarrier
from streamflow.runtime.shared_watermarks import SharedWatermarks
from streamflow.runtime.snapshot import WatermarkHolder
from streamflow.runtime.watermark_records import (
    MIN_WATERMARK,
    EndOffset,
    InboxRecord,
    PartitionWatermark,
    ShardWatermark,
    is_worker_request,
)
from streamflow.runtime.watermarks import PEER_RECORD_KINDS, WatermarkTracker

MAX_END_OFFSETS_AGE_MS = 1000
"""An idle shard checks its end offsets this often, so that its event time can follow the wall clock."""
BACKLOG_THRESHOLD_RECORDS = 500
MAX_FORWARDED_BYTES = 2 << 20
"""The size of a remote buffer above which a busy shard stops reading its inbox."""
QUERY_WAIT_MS = 1000
"""The longest time that a query waits for the events that were sent before it."""


class ForwardedRecords(NamedTuple):
    inbox_records: list[InboxRecord]
    event_count: int


class _PendingQuery(NamedTuple):
    received_ms: int
    record: Record


class _EndOffsetSample(NamedTuple):
    time_ms: int
    """A time before the end offset was requested."""
    end_offset: int


@dataclass(slots=True)
class _EndOffsetSamples:
    """The oldest and the newest end offset of a partition that its reader has not reached yet."""

    samples: list[_EndOffsetSample] = field(default_factory=list)

    def add_sample(self, time_ms: int, end_offset: int) -> None:
        self.samples[1:] = [_EndOffsetSample(time_ms, end_offset)]

    def pop_reached_sample(self, fetch_offset: int) -> _EndOffsetSample | None:
        """Remove the samples that ``fetch_offset`` has reached, and return the latest one."""
        sample = None
        while self.samples and self.samples[0].end_offset <= fetch_offset:
            sample = self.samples.pop(0)
        return sample


class ShardInput:
    """Feeds ``shard`` from the log, starting at ``positions``. Never blocks. All times are wall-clock times."""

    def __init__(
        self,
        log: WorkerLog,
        shard: Shard,
        positions: Positions,
        partitions: list[InputPartition],
        shared_watermarks: SharedWatermarks,
        read_wall_ms: Callable[[], int],
    ) -> None:
        wall_ms = read_wall_ms()
        self.shard_index = shard.index
        self.required_watermark_ms = wall_ms
        """The shard waits for confirmation that it has read all input written before this time."""
        self.end_offsets_time_ms = 0
        """The time at which the latest known end offsets were requested."""
        self.metadata_time_ms = MIN_WATERMARK
        """The shard reads every one of its partitions that existed at this time."""
        self.has_missing_partitions = False
        """Whether the latest metadata lists a partition that must still be passed to ``add_partitions``."""
        self.buffers: dict[InputPartition, PartitionBuffer] = {}
        self.watermarks = WatermarkTracker(shard.index, log.shard_count, positions, read_wall_ms)
        self._shared_watermarks = shared_watermarks
        self._required_timer_watermark_ms = MIN_WATERMARK
        self._reached_end_offsets: dict[str, EndOffset] = {}
        self._is_blocked = False
        self._log = log
        self._shard = shard
        self._positions = positions
        self._read_wall_ms = read_wall_ms
        self._readers: dict[InputPartition, PartitionReader] = {}
        self._inbox_partition = log.get_inbox_partition(shard.index)
        self._inbox_reader = log.open_inbox_reader(shard.index, positions.inbox)
        self._end_offsets: dict[Partition, _EndOffsetSamples] = {self._inbox_partition: _EndOffsetSamples()}
        self._merger = PartitionMerger(shard)
        self._barrier = PeerBarrier(shard, self._merger, self.watermarks, shared_watermarks, wall_ms)
        self._barrier.set_topics(self.topics)
        self._queries: deque[_PendingQuery] = deque()
        self._can_apply_backpressure = False
        for partition in partitions:
            self._open_partition(partition)

    def add_partitions(self, start_offsets: Mapping[InputPartition, int]) -> None:
        """Start reading partitions that were discovered after the recovery."""
        add_initial_positions(self._positions, start_offsets)
        for partition in start_offsets:
            self._open_partition(partition)
        self.has_missing_partitions = False
        self._barrier.set_topics(self.topics)
        self._require_watermark(self._read_wall_ms())

    def close(self) -> None:
        self._inbox_reader.close()
        for reader in self._readers.values():
            reader.close()

    def _open_partition(self, partition: InputPartition) -> None:
        position = self._positions.inputs[format_partition_name(partition)]
        shard_count = self._log.shard_count if partition.keyed else 1
        buffer = PartitionBuffer(
            position.applied, partition.rank, self._shard.index, shard_count, self._log.crc32
        )
        buffer.forwarded_offset = position.forwarded
        buffer.clock = self._read_wall_ms
        self._readers[partition] = self._log.open_partition_reader(partition, position.applied)
        self.buffers[partition] = buffer
        self._end_offsets[partition.topic_partition] = _EndOffsetSamples()
        self.watermarks.have_buffers_changed = True

    # Reading and applying

    @property
    def has_single_input(self) -> bool:
        """Whether a record can be applied as soon as it is read, without waiting for another partition."""
        return len(self._merger.partitions) <= 1 and not self._barrier.blocks_records

    def read_input(self, wall_ms: int) -> None:
        """Refill the partition buffers, and apply the messages that have arrived in the inbox."""
        # Backpressure: while the inbox is unread, this shard answers no watermark requests, which pauses the
        # forwarding shards. A shard that itself waits for watermarks must keep reading.
        is_inbox_paused = self._can_apply_backpressure and any(
            buffer.buffered_bytes > MAX_FORWARDED_BYTES for buffer in self._merger.partitions if buffer.remote
        )
        if not is_inbox_paused:
            for offset, packed in self._inbox_reader.read_records():
                self._handle_inbox_record(offset, packed, wall_ms)
        inbox_samples = self._end_offsets[self._inbox_partition]
        if sample := inbox_samples.pop_reached_sample(self._inbox_reader.next_offset):
            self._merger.inbox_caught_up_at_ms = sample.time_ms
        for partition, buffer in self.buffers.items():
            if buffer.buffered_bytes < buffer.read_ahead_bytes:
                self._readers[partition].fill_buffer(buffer, wall_ms)
            samples = self._end_offsets[partition.topic_partition]
            if sample := samples.pop_reached_sample(buffer.fetch_offset):
                buffer.mark_caught_up(sample.time_ms, wall_ms)
                if partition.keyed and buffer.caught_up_at_ms == sample.time_ms:
                    end_offset = EndOffset(partition.topic_id, sample.end_offset)
                    self._reached_end_offsets[format_partition_name(partition)] = end_offset
            buffer.finish_read(wall_ms)

    def apply_input(self, wall_ms: int, max_inputs: int, max_requests: int) -> MergeStatus:
        """Apply up to ``max_inputs`` events and timers, while the batch has fewer than ``max_requests`` requests."""
        # In a backlog, waiting for metadata from after each record's arrival would stall every refill.
        accepts_timestamps = not self._barrier.has_several_inputs or self.has_backlog
        self._barrier.update_merger(
            self.buffers.values(), self.metadata_time_ms, accepts_timestamps=accepts_timestamps
        )
        status = self._merger.apply_inputs(wall_ms, max_inputs, max_requests)
        self._can_apply_backpressure = self.watermarks.is_forwarding and status in (
            MergeStatus.MORE,
            MergeStatus.FULL,
        )
        buffers = self._merger.partitions
        self._is_blocked = status == MergeStatus.WAITING_FOR_WATERMARK
        # With several buffers, the watermark is requested before the merge blocks, so that a backlog keeps moving.
        if buffers and (self._is_blocked or len(buffers) > 1):
            self._require_watermark(max(buffer.received_at_ms for buffer in buffers))
        if self._is_blocked and (timer_ms := self._shard.next_timer) is not None and timer_ms < wall_ms:
            self._require_watermark(timer_ms + 1)
            self._required_timer_watermark_ms = timer_ms + 1
        elif status == MergeStatus.IDLE:
            self._required_timer_watermark_ms = MIN_WATERMARK
        return status

    def pop_ready_query(self, wall_ms: int) -> Record | None:
        """Remove and return the oldest query if the input before it is applied, or ``QUERY_WAIT_MS`` has passed."""
        if not self._queries:
            return None
        received_ms = self._queries[0].received_ms
        if self.poll_caught_up(received_ms) or wall_ms > received_ms + QUERY_WAIT_MS:
            return self._queries.popleft().record
        return None

    def _handle_inbox_record(self, offset: int, packed: bytes, wall_ms: int) -> None:
        [header] = unpack_records(packed, max_count=1)
        if self._is_shared_watermark_record(header):
            self._shared_watermarks.receive_record(header, packed, wall_ms)
        elif header.kind in PEER_RECORD_KINDS:
            self.watermarks.receive_record(header, offset, packed, wall_ms)
        elif offset < self._positions.messages:  # The record was applied before the recovery.
            return
        elif header.kind == Kind.QUERY:
            self._queries.append(_PendingQuery(wall_ms + 1, header))
        elif header.kind == Kind.EVENT and header.depth == 0:  # An emitted event has a greater depth.
            self._merger.apply_sent_event(packed, wall_ms)
        else:
            self._shard.apply_records(packed)

    # Watermarks

    @property
    def has_never_forwarded(self) -> bool:
        """Whether the shard's watermark is valid for every receiver. See ``shared_watermarks``."""
        return not (self.watermarks.is_forwarding or self.has_records_to_forward)

    @property
    def required_peer_watermark_ms(self) -> int:
        """The shard waits until the other shards' watermarks and the partition metadata reach this time."""
        return (
            self.required_watermark_ms if self._barrier.blocks_records else self._required_timer_watermark_ms
        )

    def build_watermark(self) -> ShardWatermark:
        partitions = {
            format_partition_name(partition): PartitionWatermark(
                buffer.rank, buffer.max_merge_time, buffer.caught_up_at_ms
            )
            for partition, buffer in self.buffers.items()
            if partition.keyed
        }
        end_offsets = {} if self.watermarks.is_forwarding else dict(self._reached_end_offsets)
        return ShardWatermark(self.shard_index, partitions, self.metadata_time_ms, end_offsets)

    def find_lowest_watermark(self) -> tuple[int, WatermarkHolder] | None:
        """Return the lowest of the watermarks that the shard waits for, and its holder."""
        sources = [(self.shard_index, "", self.metadata_time_ms)]
        for index, peer in self._barrier.iterate_peers():
            sources.append((index, "", peer.metadata_time_ms))
            sources += ((index, name, _get_watermark(buffer)) for name, buffer in peer.buffers.items())
        sources = [source for source in sources if source[2] < self.required_peer_watermark_ms]
        if self._is_blocked:
            sources += (
                (self.shard_index, format_partition_name(partition), _get_watermark(buffer))
                for partition, buffer in self.buffers.items()
                if buffer.is_empty and _get_watermark(buffer) < self.required_watermark_ms
            )
            if self.inbox_caught_up_at_ms < self._required_timer_watermark_ms:
                inbox_name = "{}/{}".format(*self._inbox_partition)
                sources.append((self.shard_index, inbox_name, self.inbox_caught_up_at_ms))
        return min(
            ((time_ms, WatermarkHolder(index, name)) for index, name, time_ms in sources), default=None
        )

    def _is_shared_watermark_record(self, header: Record) -> bool:
        if header.kind == Kind.WATERMARK_REQUEST:
            # A shard that forwards responds individually, which tells the sender about the forwarding.
            return is_worker_request(header) and not self.watermarks.is_forwarding
        return header.kind == Kind.WATERMARK and not header.is_forwarding

    # End offsets and metadata

    @property
    def topics(self) -> list[InputTopic]:
        return self._log.get_input_topics(self.shard_index)

    @property
    def partitions(self) -> list[Partition]:
        """All partitions that the shard reads, including its inbox."""
        return list(self._end_offsets)

    @property
    def inbox_caught_up_at_ms(self) -> int:
        return self._merger.inbox_caught_up_at_ms

    @property
    def end_offsets_due_ms(self) -> int:
        """The time at which the end offsets should next be requested."""
        due_ms = self.end_offsets_time_ms + MAX_END_OFFSETS_AGE_MS
        for required_ms in (self.required_watermark_ms, self.watermarks.latest_incoming_request_ms):
            if self.end_offsets_time_ms < required_ms < due_ms:
                due_ms = required_ms
        return due_ms

    @property
    def has_backlog(self) -> bool:
        for partition, reader in self._readers.items():
            if reader.end_offset - self.buffers[partition].fetch_offset > BACKLOG_THRESHOLD_RECORDS:
                return True
        return False

    @property
    def lag(self) -> int:
        """The number of unapplied offsets. The samples count because a paused reader has a stale end offset."""
        total = 0
        for partition, buffer in self.buffers.items():
            sampled = [sample.end_offset for sample in self._end_offsets[partition.topic_partition].samples]
            total += max(self._readers[partition].end_offset, buffer.fetch_offset, *sampled) - buffer.position
        return total

    def record_end_offsets(self, time_ms: int, end_offsets: Mapping[Partition, int]) -> None:
        """Record that all input written before ``time_ms`` lies below ``end_offsets``."""
        self.end_offsets_time_ms = time_ms
        for partition, samples in self._end_offsets.items():
            if partition in end_offsets:
                samples.add_sample(time_ms, end_offsets[partition])

    def record_metadata(self, time_ms: int, topics: Collection[InputTopic]) -> None:
        """Compare the shard's partitions with ``topics``, whose metadata was requested after ``time_ms``."""
        names = {topic.name for topic in self.topics}
        self.has_missing_partitions = any(
            (topic.name, number) not in self._end_offsets
            for topic in topics
            if topic.name in names
            for number in range(self.shard_index, topic.partition_count, self._log.shard_count)
        )
        if not self.has_missing_partitions:
            self.metadata_time_ms = time_ms

    def poll_caught_up(self, time_ms: int) -> bool:
        """Return whether all input written before ``time_ms`` is applied, and request the confirmation if needed."""
        self._require_watermark(time_ms)
        return self.inbox_caught_up_at_ms >= time_ms and all(
            buffer.is_empty and buffer.caught_up_at_ms >= time_ms for buffer in self._merger.partitions
        )

    def _require_watermark(self, time_ms: int) -> None:
        self.required_watermark_ms = max(self.required_watermark_ms, time_ms)

    # Committing

    @property
    def has_records_to_forward(self) -> bool:
        return any(buffer.outgoing_count for buffer in self.buffers.values())

    def drain_forwarded_records(self) -> ForwardedRecords:
        """Return the records for other shards. They must be committed together with ``build_positions()``."""
        inbox_records: list[InboxRecord] = []
        event_count = 0
        for partition, buffer in self.buffers.items():
            if buffer.outgoing_count:
                event_count += buffer.outgoing_count
                inbox_records += self.watermarks.drain_forwarded_records(partition, buffer)
        if event_count:
            inbox_records += self.watermarks.create_watermarks(self.build_watermark)
        return ForwardedRecords(inbox_records, event_count)

    def build_positions(self) -> Positions:
        inputs = {
            format_partition_name(partition): Position(
                partition.topic_id, buffer.position, buffer.forwarded_offset
            )
            for partition, buffer in self.buffers.items()
        }
        inbox_offset = self._inbox_reader.next_offset
        unapplied_offsets = [
            buffer.inbox_offset
            for buffer in self.watermarks.get_remote_buffers()
            if buffer.inbox_offset is not None
        ]
        return msgspec.structs.replace(
            self._positions,
            inputs=self._positions.inputs | inputs,
            remote=self.watermarks.build_remote_positions(),
            inbox=min([inbox_offset, *unapplied_offsets]),
            messages=max(inbox_offset, self._positions.messages),
            forwarding=self.watermarks.is_forwarding,
        )

    def get_consumed_offsets(self, positions: Positions) -> dict[Partition, int]:
        """Return the offset in ``positions`` of each partition that the shard reads, including its inbox."""
        offsets = {
            partition.topic_partition: positions.inputs[format_partition_name(partition)].applied
            for partition in self.buffers
        }
        return offsets | {self._inbox_partition: positions.inbox}


def _get_watermark(buffer: PartitionBuffer) -> int:
    return max(buffer.caught_up_at_ms, buffer.max_merge_time)
