"""Initializes a shard's input positions, and verifies that no unread input has been lost."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import NamedTuple

from streamflow._core.base.records import pack_notice
from streamflow._core.shard.shard import Shard
from streamflow.errors import StreamflowError
from streamflow.log.base import InputPartition, WorkerLog
from streamflow.runtime.journal import Position, Positions

logger = logging.getLogger("streamflow")


class _InputLoss(NamedTuple):
    description: str
    resume_offset: int


def format_partition_name(partition: InputPartition) -> str:
    """Return the key of ``partition`` in ``Positions`` and in watermarks."""
    return f"{partition.topic}/{partition.partition}"


def add_initial_positions(positions: Positions, start_offsets: Mapping[InputPartition, int]) -> None:
    """Add a position for each partition in ``start_offsets`` that has none.

    A new topic is read from its start offset. A partition added to a known topic must be read from offset 0, so
    that records which retention has already deleted are detected as lost.
    """
    known_topics = {
        (name.rpartition("/")[0], position.identity) for name, position in positions.inputs.items()
    }
    for partition, start_offset in start_offsets.items():
        offset = 0 if (partition.topic, partition.topic_id) in known_topics else start_offset
        positions.inputs.setdefault(format_partition_name(partition), Position(partition.topic_id, offset))


def resolve_input_positions(
    log: WorkerLog,
    shard: Shard,
    positions: Positions,
    partitions: list[InputPartition],
    *,
    skip_lost_input: bool,
) -> None:
    """Update ``positions`` so that it has a readable position for the inbox and each of ``partitions``. Blocks.

    Lost input raises ``StreamflowError``. With ``skip_lost_input``, it is skipped and noted in the journal.
    """
    inbox = InputPartition(*log.get_inbox_partition(shard.index), log.inbox_identity)
    topic_partitions = [partition.topic_partition for partition in (*partitions, inbox)]
    start_offsets = log.fetch_start_offsets(topic_partitions)
    end_offsets = log.fetch_end_offsets(topic_partitions)
    positions.inbox_identity = positions.inbox_identity or inbox.topic_id
    add_initial_positions(
        positions, {partition: start_offsets[partition.topic_partition] for partition in partitions}
    )
    for partition in (*partitions, inbox):
        name = format_partition_name(partition)
        is_inbox = partition is inbox
        position = Position(positions.inbox_identity, positions.inbox) if is_inbox else positions.inputs[name]
        key = partition.topic_partition
        loss = _detect_input_loss(partition, position, start_offsets[key], end_offsets[key])
        if loss is None:
            continue
        if not skip_lost_input:
            raise StreamflowError(
                f"{loss.description}. To continue without the lost input, set kafka.skip_lost_input to true"
            )
        logger.warning("%s; resuming at offset %d", loss.description, loss.resume_offset)
        shard.apply_records(pack_notice(f"{loss.description}; resumed at offset {loss.resume_offset:,}"))
        if is_inbox:
            positions.inbox_identity = inbox.topic_id
            positions.inbox = loss.resume_offset
            positions.messages = loss.resume_offset
        else:
            positions.inputs[name] = Position(partition.topic_id, loss.resume_offset)


def _detect_input_loss(
    partition: InputPartition, position: Position, start_offset: int, end_offset: int
) -> _InputLoss | None:
    subject = f"partition {partition.partition} of {partition.topic}"
    offset = position.applied
    if position.identity != partition.topic_id:
        return _InputLoss(
            f"{subject} was deleted and recreated after offset {offset:,} was reached", start_offset
        )
    if offset < start_offset:
        description = (
            f"offsets {offset:,} to {start_offset - 1:,} of {subject} were deleted before they were read"
        )
        return _InputLoss(description, start_offset)
    if offset > end_offset:
        return _InputLoss(f"{subject} was truncated from offset {offset:,} to {end_offset:,}", end_offset)
    return None
