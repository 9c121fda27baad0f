"""The watermark of a shard, and the inbox records that carry watermarks and requests for them.

Release 0.1.0 reads the value of the first record of an inbox entry, and ignores its key and any further records.
Everything that it does not know is stored there, so that workers of both releases can share a group.
"""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from streamflow._core.base.records import Record, pack_watermark, pack_watermark_request
from streamflow._core.values.values import pack_value, unpack_value

MAX_WATERMARK = 1 << 62
"""The watermark of an input that will never have another record."""
MIN_WATERMARK = 1 - (1 << 63)
"""The watermark of an input about which nothing is known, as in a new ``PartitionBuffer``."""

_WORKER_REQUEST_KEY = b"worker"

InboxRecord = tuple[int, bytes]
"""A destination shard, and packed records for its inbox."""


class PartitionWatermark(Struct, array_like=True):
    """The progress of a shard in one partition. See ``PartitionBuffer`` for the fields."""

    rank: int
    max_merge_time: int
    caught_up_at_ms: int


class EndOffset(NamedTuple):
    topic_id: str
    offset: int


class ShardWatermark(Struct, frozen=True):
    """The progress of a shard in the partitions from which it may forward records, by partition name."""

    shard_index: int
    partitions: dict[str, PartitionWatermark]
    metadata_time_ms: int
    """``partitions`` includes every partition of the shard that existed at this time."""
    end_offsets: dict[str, EndOffset]
    """The end offset that each partition had at its ``caught_up_at_ms``."""

    @property
    def caught_up_at_ms(self) -> int:
        """The shard has read every record that was written before this time."""
        return min([self.metadata_time_ms, *(each.caught_up_at_ms for each in self.partitions.values())])


def encode_watermark(watermark: ShardWatermark, *, is_forwarding: bool) -> bytes:
    end_offsets = {name: list(end_offset) for name, end_offset in watermark.end_offsets.items()}
    return pack_watermark(
        watermark.shard_index,
        pack_value(watermark.partitions),
        is_forwarding=is_forwarding,
        key=pack_value({"metadata_time_ms": watermark.metadata_time_ms, "end_offsets": end_offsets}),
    )


def decode_watermark(record: Record, wall_ms: int) -> ShardWatermark:
    """Decode ``record``, which is read at ``wall_ms``.

    Release 0.1.0 sends no metadata time, so its list of partitions counts as complete when it is read.
    """
    partitions = {
        name: PartitionWatermark(*fields) for name, fields in unpack_value(record.value or b"").items()
    }
    if not record.key:
        return ShardWatermark(record.sender_shard, partitions, wall_ms + 1, {})
    extension = unpack_value(record.key)
    return ShardWatermark(
        record.sender_shard,
        partitions,
        extension["metadata_time_ms"],
        {name: EndOffset(*fields) for name, fields in extension["end_offsets"].items()},
    )


def encode_worker_request(reply_shard: int, until_ms: int) -> bytes:
    """Return a request for the watermarks of all shards of the receiving worker, in one inbox entry."""
    return pack_watermark_request(reply_shard, until_ms, is_forwarding=False, key=_WORKER_REQUEST_KEY)


def is_worker_request(record: Record) -> bool:
    return record.key == _WORKER_REQUEST_KEY
