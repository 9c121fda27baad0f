"""Makes a shard's merge wait for input that the shard does not read itself.

An earlier record may be in a partition that another shard reads, or in one that was just added. Timers always wait
for both. Records wait if the app has several inputs or forwards records, and while an app with timers catches up
after a start.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter

from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow._core.input.partition_merger import PartitionMerger
from streamflow._core.shard.shard import Shard
from streamflow.log.base import InputTopic
from streamflow.program import ops
from streamflow.runtime.shared_watermarks import SharedWatermarks
from streamflow.runtime.watermark_records import MIN_WATERMARK
from streamflow.runtime.watermarks import PeerProgress, WatermarkTracker


class PeerBarrier:
    """Takes the peers' watermarks from ``shared`` until the app forwards records, and then from ``tracker``."""

    def __init__(
        self,
        shard: Shard,
        merger: PartitionMerger,
        tracker: WatermarkTracker,
        shared: SharedWatermarks,
        started_wall_ms: int,
    ) -> None:
        self.has_several_inputs = False
        """Whether a key's records may come from several topics, or be of several types."""
        self._shard = shard
        self._merger = merger
        self._tracker = tracker
        self._shared = shared
        self._shared_revision = shared.revision
        self._catch_up_time_ms = started_wall_ms if tracker.peers and _has_timers(shard) else None
        """Records wait until all peers have read up to this time, because their backlog may need forwarding."""
        self._unknown_partitions = PartitionBuffer(0, remote=True)
        """An empty buffer that stands for the partitions that this shard or a peer has not discovered yet."""

    @property
    def blocks_records(self) -> bool:
        return self.has_several_inputs or self._tracker.is_forwarding or self._catch_up_time_ms is not None

    def set_topics(self, topics: Collection[InputTopic]) -> None:
        topic_count = sum(topic.keyed for topic in topics)
        type_count = sum(
            route.consumed and not route.internal for route in self._shard.program.routes.values()
        )
        self.has_several_inputs = topic_count > 1 or (topic_count == 1 and type_count > 1)
        self._tracker.have_buffers_changed = True

    def iterate_peers(self) -> Iterator[tuple[int, PeerProgress]]:
        peers = self._tracker.peers if self._tracker.is_forwarding else self._shared.shards
        return ((index, peer) for index, peer in peers.items() if index != self._shard.index)

    def update_merger(
        self, local_buffers: Iterable[PartitionBuffer], metadata_time_ms: int, *, accepts_timestamps: bool
    ) -> None:
        """Pass the shard's own buffers and metadata time to the merger, with those of the peers.

        A record waits for metadata from after its arrival. With ``accepts_timestamps``, metadata from after its
        timestamp suffices, and an earlier record in a newer partition counts as late.
        """
        tracker = self._tracker
        catch_up_time_ms = self._catch_up_time_ms
        if catch_up_time_ms is not None and (
            tracker.is_forwarding
            or all(peer.caught_up_at_ms >= catch_up_time_ms for _, peer in self.iterate_peers())
        ):
            self._catch_up_time_ms = None
            tracker.have_buffers_changed = True
        if tracker.have_buffers_changed or self._shared_revision != self._shared.revision:
            tracker.have_buffers_changed = False
            self._shared_revision = self._shared.revision
            self._replace_buffers([*local_buffers, *tracker.get_remote_buffers()])
        peer_time_ms = tracker.metadata_time_ms if tracker.is_forwarding else self._shared.metadata_time_ms
        time_ms = min(metadata_time_ms, peer_time_ms)
        self._unknown_partitions.caught_up_at_ms = time_ms
        self._unknown_partitions.max_merge_time = time_ms if accepts_timestamps else MIN_WATERMARK

    def _replace_buffers(self, buffers: list[PartitionBuffer]) -> None:
        barriers = [self._unknown_partitions]
        if not self._tracker.is_forwarding:
            barriers += (buffer for _, peer in self.iterate_peers() for buffer in peer.buffers.values())
        if self.has_several_inputs or self._catch_up_time_ms is not None:
            buffers += barriers
            barriers = []
        self._merger.partitions = sorted(buffers, key=attrgetter("rank"))
        self._merger.timer_barriers = barriers


def _has_timers(shard: Shard) -> bool:
    return any(
        isinstance(op, ops.StartTimer | ops.Wait)
        for flow in shard.program.version.program.flows
        for op in flow.ops
    )
