"""Decides when the shards of one process take periodic checkpoints."""

from __future__ import annotations

from dataclasses import dataclass

MAX_REPLAY_MS = 4000
"""The most processing time, summed over all shards, that a recovery should have to repeat."""


@dataclass(slots=True)
class _ShardSchedule:
    last_checkpoint_ms: int
    estimated_replay_ms: int
    """The processing time spent since the last checkpoint."""


class CheckpointScheduler:
    """Schedules a checkpoint every ``interval_ms``, or earlier to bound replay time. All times are monotonic."""

    def __init__(self, interval_ms: int, shard_count: int) -> None:
        self._interval_ms = interval_ms
        self._shard_count = shard_count
        self._schedules: dict[int, _ShardSchedule] = {}

    def add_shard(self, index: int, monotonic_ms: int, replay_duration_ms: int = 0) -> None:
        """Start the schedule of a shard whose recovery spent ``replay_duration_ms`` on the journal."""
        stagger_ms = self._interval_ms * index // self._shard_count  # Spreads checkpoints over the interval.
        self._schedules[index] = _ShardSchedule(monotonic_ms - stagger_ms, replay_duration_ms)

    def remove_shard(self, index: int) -> None:
        del self._schedules[index]

    def record_processing_time(self, index: int, duration_ms: int) -> None:
        self._schedules[index].estimated_replay_ms += duration_ms

    def record_checkpoint(self, index: int, monotonic_ms: int) -> None:
        self._schedules[index] = _ShardSchedule(monotonic_ms, estimated_replay_ms=0)

    def is_checkpoint_due(self, index: int, monotonic_ms: int) -> bool:
        """Return whether the interval has elapsed, or the shard has the largest share of an excessive replay."""
        schedule = self._schedules[index]
        if monotonic_ms >= schedule.last_checkpoint_ms + self._interval_ms:
            return True
        if schedule.estimated_replay_ms * len(self._schedules) < MAX_REPLAY_MS:
            return False
        estimates = [other.estimated_replay_ms for other in self._schedules.values()]
        return sum(estimates) >= MAX_REPLAY_MS and schedule.estimated_replay_ms == max(estimates)
