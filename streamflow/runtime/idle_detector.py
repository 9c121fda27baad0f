"""Decides when ``run --until-idle`` may exit."""

from __future__ import annotations

from collections.abc import Mapping

from streamflow.runtime.clock import Instant
from streamflow.runtime.shard_task import ShardTask

HANDOVER_TIMEOUT_MS = 15_000
"""How long the last idle worker waits for the shards of the others, whose final messages it must apply."""


class IdleDetector:
    """A worker is idle once all its shards have caught up with a time after the last commit of any of them."""

    def __init__(self, shard_count: int) -> None:
        self._shard_count = shard_count
        self._quiescent_since: Instant | None = None

    def discard_progress(self) -> None:
        """Start the detection again, because a clock regression has invalidated its reference time."""
        self._quiescent_since = None

    def poll_idle(self, tasks: Mapping[int, ShardTask], now: Instant) -> bool:
        last_active_ms = max((task.last_active_wall_ms for task in tasks.values()), default=0)
        since = self._quiescent_since
        if since is None or last_active_ms >= since.wall_ms:
            if any(task.is_busy for task in tasks.values()):
                return False
            since = Instant(now.wall_ms + 1, now.monotonic_ms + 1)
            self._quiescent_since = since
        # Every shard is polled, without short-circuiting, so that all request their end offsets together.
        idle_flags = [
            task.running is not None and task.running.poll_idle(since.wall_ms, now.wall_ms)
            for task in tasks.values()
        ]
        if not all(idle_flags):
            return False
        # The owner of shard 0 exits last. A worker with no shards may receive some when a rebalance completes.
        expects_shards = (0 in tasks or not tasks) and len(tasks) < self._shard_count
        return not expects_shards or now.monotonic_ms > since.monotonic_ms + HANDOVER_TIMEOUT_MS
