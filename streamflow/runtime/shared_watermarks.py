"""The watermarks that all shards of a worker share while the app has never forwarded a record.

Any shard may read the first record that needs forwarding, so timers and merges wait for the other shards even
then. The watermark of a shard that has never forwarded states that its partitions contain no such record up to
some offsets. That holds for every receiver and in any order of delivery, so a worker keeps one copy for all its
shards. It also holds for as long as the partitions still end at those offsets, which advances the watermark of a
shard without a record from it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from streamflow._core.base.records import Kind, Record, unpack_records
from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow.log.base import InputTopic, Partition
from streamflow.runtime.watermark_records import MIN_WATERMARK, ShardWatermark, decode_watermark
from streamflow.runtime.watermarks import PeerProgress


@dataclass(slots=True)
class SharedProgress(PeerProgress):
    """A worker's cached watermark state for one shard. The buffers are always empty."""

    reported: ShardWatermark | None = None
    """The latest watermark from the shard itself."""
    colocated_shards: Collection[int] = ()
    """The shards that were in the same response, and are therefore presumed to run on the same worker."""


@dataclass(slots=True)
class WorkerRequest:
    """Another worker's open request for the watermarks of this worker's shards."""

    until_ms: int
    received_ms: int
    last_response: bytes = b""


class SharedWatermarks:
    """Stores the watermarks and the open requests. ``WatermarkExchange`` sends the records."""

    def __init__(self, shard_count: int) -> None:
        self._shard_count = shard_count
        self.revision = 0
        """Increases whenever a buffer is added or removed."""
        self.discard_progress()

    def discard_progress(self) -> None:
        """Forget all times, because a clock regression has invalidated them."""
        self.shards = {index: SharedProgress() for index in range(self._shard_count)}
        self.requests: dict[int, WorkerRequest] = {}
        """The open requests, by the shard whose inbox receives the response."""
        self.metadata_time_ms = MIN_WATERMARK
        """The lowest ``metadata_time_ms`` of ``shards``."""
        self.probe_time_ms = MIN_WATERMARK
        """The time of the last call of ``confirm_idle_partitions``."""
        self.revision += 1

    def receive_record(self, header: Record, packed: bytes, wall_ms: int) -> None:
        """Handle the inbox entry ``packed``, which starts with ``header``: watermarks, or a worker's request."""
        if header.kind == Kind.WATERMARK_REQUEST:
            request = self.requests.setdefault(header.sender_shard, WorkerRequest(MIN_WATERMARK, wall_ms))
            request.until_ms = max(request.until_ms, header.requested_until_ms)
            request.last_response = b""
            return
        watermarks = [decode_watermark(record, wall_ms) for record in unpack_records(packed)]
        senders = [watermark.shard_index for watermark in watermarks]
        for watermark in watermarks:
            self.apply_watermark(watermark, wall_ms)
            progress = self.shards[watermark.shard_index]
            for index in progress.colocated_shards:
                if index not in senders:  # The shard has moved, and needs a request of its own.
                    self.shards[index].colocated_shards = ()
                    self.shards[index].outgoing_request_ms = MIN_WATERMARK
            progress.colocated_shards = senders

    def apply_watermark(self, watermark: ShardWatermark, wall_ms: int) -> bool:
        """Record the watermark of a shard that has never forwarded. Return whether it is new."""
        progress = self.shards[watermark.shard_index]
        reported = progress.reported
        if reported is not None and (
            watermark == reported
            # An older watermark may lack a partition that was added since. A future time is from a wrong clock.
            or watermark.metadata_time_ms < reported.metadata_time_ms <= wall_ms + 1
        ):
            return False
        progress.reported = watermark
        metadata_time_ms = max(progress.metadata_time_ms, watermark.metadata_time_ms)
        if progress.buffers.keys() != watermark.partitions.keys():
            progress.buffers = {
                name: progress.buffers.get(name) or PartitionBuffer(0, partition.rank, remote=True)
                for name, partition in watermark.partitions.items()
            }
            metadata_time_ms = watermark.metadata_time_ms  # A later time applied to other partitions.
            self.revision += 1
        for name, partition in watermark.partitions.items():
            buffer = progress.buffers[name]
            buffer.max_merge_time = max(buffer.max_merge_time, partition.max_merge_time)
            buffer.caught_up_at_ms = max(buffer.caught_up_at_ms, partition.caught_up_at_ms)
        if metadata_time_ms != progress.metadata_time_ms:
            progress.metadata_time_ms = metadata_time_ms
            self._update_metadata_time()
        return True

    def confirm_idle_partitions(
        self, time_ms: int, topics: Collection[InputTopic], end_offsets: Mapping[Partition, int]
    ) -> None:
        """Advance to ``time_ms`` each partition that has received no record since its shard's last watermark.

        ``topics`` and ``end_offsets`` were both requested after ``time_ms``.
        """
        self.probe_time_ms = time_ms
        for index, progress in self.shards.items():
            if progress.reported is None:
                continue
            has_all_partitions = True
            for topic in topics:
                for number in range(index, topic.partition_count, self._shard_count) if topic.keyed else ():
                    name = f"{topic.name}/{number}"
                    end_offset = (topic.topic_id, end_offsets.get((topic.name, number)))
                    if (buffer := progress.buffers.get(name)) is None:
                        has_all_partitions = False
                    elif progress.reported.end_offsets.get(name) == end_offset:
                        buffer.caught_up_at_ms = max(buffer.caught_up_at_ms, time_ms)
            if has_all_partitions:
                progress.metadata_time_ms = max(progress.metadata_time_ms, time_ms)
        self._update_metadata_time()

    def _update_metadata_time(self) -> None:
        self.metadata_time_ms = min(progress.metadata_time_ms for progress in self.shards.values())
