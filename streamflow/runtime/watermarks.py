"""Preserves event order and timer deadlines between shards that forward records to one another.

A shard that reads a record whose key belongs to another shard forwards it through that shard's inbox. The receiver
merges the records of each origin partition as one more input, in a *remote buffer*. A *watermark* tells the
receiver how far the sender has read each partition, so that an empty remote buffer does not block the merge.
Watermarks are sent only to peers that have requested them. Until the app forwards its first record, the shards
use ``shared_watermarks`` instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from streamflow._core.base.records import Kind, Record, pack_forwarded_header, pack_watermark_request
from streamflow._core.input.partition_buffer import PartitionBuffer, split_records
from streamflow.log.base import CHUNK_BYTES, InputPartition
from streamflow.runtime.journal import Positions
from streamflow.runtime.watermark_records import (
    MAX_WATERMARK,
    MIN_WATERMARK,
    InboxRecord,
    ShardWatermark,
    decode_watermark,
    encode_watermark,
)

REQUEST_RETRY_MS = 1000

PEER_RECORD_KINDS = (Kind.WATERMARK, Kind.WATERMARK_REQUEST, Kind.FORWARDED)


@dataclass(slots=True)
class PeerProgress:
    """How far another shard is known to have read."""

    buffers: dict[str, PartitionBuffer] = field(default_factory=dict)
    """The remote buffer for each partition that the peer reads, by partition name."""
    metadata_time_ms: int = MIN_WATERMARK
    """``buffers`` includes every partition of the peer that existed at this time."""
    outgoing_request_ms: int = MIN_WATERMARK
    """The time for which a watermark was last requested from the peer."""

    @property
    def caught_up_at_ms(self) -> int:
        """The peer has read every record that was written before this time."""
        return min([self.metadata_time_ms, *(buffer.caught_up_at_ms for buffer in self.buffers.values())])

    def has_open_request(self) -> bool:
        return self.caught_up_at_ms < self.outgoing_request_ms

    def needs_request(self, required_ms: int, wall_ms: int) -> bool:
        """Return whether the watermark is below ``required_ms``, and no recent request is open."""
        return self.caught_up_at_ms < required_ms and not (
            wall_ms < self.outgoing_request_ms + REQUEST_RETRY_MS and self.has_open_request()
        )


@dataclass(slots=True)
class _PeerStatus(PeerProgress):
    """The state of the watermark exchange with one other shard."""

    placeholder: PartitionBuffer | None = field(default_factory=lambda: PartitionBuffer(0, remote=True))
    """An empty buffer that blocks the merge until the peer's first watermark lists its partitions."""
    incoming_request_ms: int = 0
    """The latest time for which the peer awaits a watermark from this shard."""
    last_sent_watermark: bytes | None = None

    def list_buffers(self) -> list[PartitionBuffer]:
        buffers = list(self.buffers.values())
        return buffers if self.placeholder is None else [*buffers, self.placeholder]


class WatermarkTracker:
    """One shard's side of the watermark exchange. It creates control records, and the caller delivers them."""

    def __init__(
        self, shard_index: int, shard_count: int, positions: Positions, read_wall_ms: Callable[[], int]
    ) -> None:
        self.is_forwarding = positions.forwarding
        """Whether any shard of the app is known to forward records. It never becomes false again."""
        self.have_buffers_changed = True
        """Set when the result of ``get_remote_buffers`` may have changed. The caller resets it."""
        self._shard_index = shard_index
        self._shard_count = shard_count
        self._read_wall_ms = read_wall_ms
        self._recovered_offsets = positions.remote
        self._peers = {index: _PeerStatus() for index in range(shard_count) if index != shard_index}
        self._waiting_peers: dict[int, _PeerStatus] = {}
        """The subset of ``_peers`` with an open request, so that a step need not visit every peer."""
        self.metadata_time_ms = MIN_WATERMARK if self._peers else MAX_WATERMARK
        """The lowest ``metadata_time_ms`` of the peers."""

    @property
    def peers(self) -> Mapping[int, PeerProgress]:
        return self._peers

    @property
    def latest_incoming_request_ms(self) -> int:
        """The latest time for which any peer awaits a watermark, or ``MIN_WATERMARK``."""
        if not self._waiting_peers:
            return MIN_WATERMARK
        return max(peer.incoming_request_ms for peer in self._waiting_peers.values())

    def get_remote_buffers(self) -> list[PartitionBuffer]:
        if not self.is_forwarding:
            return []
        return [buffer for peer in self._peers.values() for buffer in peer.list_buffers()]

    def build_remote_positions(self) -> dict[str, int]:
        """Return the value of ``Positions.remote``."""
        return self._recovered_offsets | {
            name: buffer.position
            for peer in self._peers.values()
            for name, buffer in peer.buffers.items()
            if buffer.position
        }

    # Receiving

    def receive_record(self, header: Record, inbox_offset: int, packed: bytes, wall_ms: int) -> None:
        """Handle the inbox record ``packed``, whose first record ``header`` is one of ``PEER_RECORD_KINDS``."""
        if header.kind == Kind.FORWARDED:
            self._enable_forwarding()
            peer = self._peers[header.partition % self._shard_count]
            buffer = self._ensure_buffer(peer, f"{header.topic}/{header.partition}", header.rank)
            buffer.add_forwarded(inbox_offset, packed, len(header.packed), wall_ms)
            return
        if header.is_forwarding:
            self._enable_forwarding()
        peer = self._peers[header.sender_shard]
        if header.kind == Kind.WATERMARK_REQUEST:
            peer.incoming_request_ms = max(peer.incoming_request_ms, header.requested_until_ms)
            peer.last_sent_watermark = None
            self._waiting_peers[header.sender_shard] = peer
        else:
            self._apply_watermark(peer, decode_watermark(header, wall_ms))

    def _apply_watermark(self, peer: _PeerStatus, shard_watermark: ShardWatermark) -> None:
        watermarks = shard_watermark.partitions
        if peer.placeholder is not None:
            peer.placeholder = None
            self.have_buffers_changed = True
        for name, watermark in watermarks.items():
            buffer = self._ensure_buffer(peer, name, watermark.rank)
            buffer.max_merge_time = max(buffer.max_merge_time, watermark.max_merge_time)
            if buffer.caught_up_at_ms == MAX_WATERMARK or buffer.caught_up_at_ms < watermark.caught_up_at_ms:
                buffer.caught_up_at_ms = watermark.caught_up_at_ms
        for name, buffer in peer.buffers.items():
            if name not in watermarks:  # The version that the peer runs does not read this partition.
                buffer.caught_up_at_ms = MAX_WATERMARK
        peer.metadata_time_ms = shard_watermark.metadata_time_ms
        self.metadata_time_ms = min(other.metadata_time_ms for other in self._peers.values())

    def _ensure_buffer(self, peer: _PeerStatus, name: str, rank: int) -> PartitionBuffer:
        if name not in peer.buffers:
            buffer = PartitionBuffer(self._recovered_offsets.get(name, 0), rank, remote=True)
            buffer.clock = self._read_wall_ms
            peer.buffers[name] = buffer
            self.have_buffers_changed = True
        return peer.buffers[name]

    def _enable_forwarding(self) -> None:
        if not self.is_forwarding:
            self.is_forwarding = True
            self.have_buffers_changed = True

    # Sending

    def create_requests(self, required_ms: int, wall_ms: int) -> Iterator[InboxRecord]:
        """Yield a request for each peer whose watermark is below ``required_ms`` and has no recent open request."""
        if not self.is_forwarding:
            return
        for index, peer in self._peers.items():
            if peer.needs_request(required_ms, wall_ms):
                peer.outgoing_request_ms = wall_ms + 1
                yield index, self._pack_request(peer.outgoing_request_ms)

    def create_watermarks(self, build_watermark: Callable[[], ShardWatermark]) -> Iterator[InboxRecord]:
        """Yield this shard's watermark for each waiting peer that has not received it yet.

        Each watermark must reach its inbox after all records forwarded so far.
        """
        if not self._waiting_peers:
            return
        watermark = build_watermark()
        caught_up_at_ms = watermark.caught_up_at_ms
        record = encode_watermark(watermark, is_forwarding=self.is_forwarding)
        for index, peer in list(self._waiting_peers.items()):
            if peer.last_sent_watermark != record:
                peer.last_sent_watermark = record
                yield index, record
            if caught_up_at_ms >= peer.incoming_request_ms:
                peer.incoming_request_ms = 0
                del self._waiting_peers[index]

    def drain_forwarded_records(
        self, partition: InputPartition, buffer: PartitionBuffer
    ) -> Iterator[InboxRecord]:
        """Yield the records in ``buffer`` that belong to other shards. The first call also notifies every peer."""
        if not self.is_forwarding:
            self._enable_forwarding()
            yield from ((index, self._pack_request(0)) for index in self._peers)
        header = pack_forwarded_header(partition.topic, partition.partition, partition.rank)
        for index, records in buffer.take_outgoing().items():
            yield from ((index, header + chunk) for chunk in split_records(records, CHUNK_BYTES))

    def _pack_request(self, time_ms: int) -> bytes:
        return pack_watermark_request(self._shard_index, time_ms, is_forwarding=self.is_forwarding)
