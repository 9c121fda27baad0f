"""Immutable descriptions of a worker and its shards, from which metrics and health reports are derived."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

from streamflow.records import CounterLabel

LabeledCounts = list[tuple[CounterLabel, int]]


class RecoveryProgress(NamedTuple):
    completed_count: int = 0
    total_count: int = 0
    """Zero if the total is unknown."""


class WatermarkHolder(NamedTuple):
    """The input that holds a watermark back."""

    shard: int
    """The shard that reads the input. It may be the waiting shard itself."""
    partition: str
    """``topic/number``. It is empty if the shard has not confirmed which partitions it reads."""


class RunningShardSnapshot(Struct, frozen=True, kw_only=True):
    """The values that exist only while a shard is running."""

    version: str
    lag: int
    """The number of input offsets that are not yet applied."""
    timer_overdue_ms: int
    watermark_wait_ms: int
    """How long the shard has waited, up to the age of the lowest watermark that it waits for."""
    watermark_holder: WatermarkHolder | None
    """The holder of that watermark, unless the wait is as short as in normal operation."""
    log_wait_ms: int
    """How long the shard has waited for end offsets or for a commit, whichever is longer."""
    gauges: LabeledCounts
    cache_bytes: int
    cache_miss_count: int
    disk_bytes: int


class ShardSnapshot(Struct, frozen=True, kw_only=True):
    index: int
    phase: str
    """See ``ShardState.phase``."""
    progress: RecoveryProgress
    recovery_reason: str | None
    recovery_count: int
    running: RunningShardSnapshot | None


class RuntimeSnapshot(Struct, frozen=True, kw_only=True):
    """The state of a worker between two steps."""

    version: str
    shard_count: int
    """The number of shards of the app, including those of other workers."""
    has_joined: bool
    is_stopping: bool
    connection_error: str | None
    """Why the worker cannot reach the log, or is not a member of its group."""
    input_blocked_reason: str | None
    pending_upgrade: str | None = None
    """Why the app has not reached the format of the worker's version."""
    counts: LabeledCounts
    in_flight_calls: dict[str, int]
    """The number of calls in flight, by activity name."""
    shards: list[ShardSnapshot]
