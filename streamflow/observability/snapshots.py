"""The monitoring data of one worker. It is collected on the worker thread, and read on other threads."""

from __future__ import annotations

import os
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct, field

from streamflow._core.base.records import Kind, unpack_records
from streamflow._core.vm.counters import COUNTER_LABELS
from streamflow.records import CounterLabel
from streamflow.runtime.snapshot import LabeledCounts, RuntimeSnapshot

if TYPE_CHECKING:
    from streamflow.runtime.worker import Worker

BUCKETS_MS = (2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000, 3_600_000)
_MAX_RECORDS_SEARCHED = 16
"""How many records at the start of a commit are searched for an event whose latency can be measured."""


class Histogram(Struct):
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_MS) + 1))
    """The non-cumulative count for each bound in ``BUCKETS_MS``, followed by the count above the last bound."""
    total_ms: int = 0

    def record_duration(self, duration_ms: int) -> None:
        self.counts[bisect_left(BUCKETS_MS, duration_ms)] += 1
        self.total_ms += max(duration_ms, 0)

    def copy(self) -> Histogram:
        return Histogram(list(self.counts), self.total_ms)


class WorkerSnapshot(Struct, frozen=True, kw_only=True):
    """A ``RuntimeSnapshot`` with the measurements of the process that took it."""

    runtime: RuntimeSnapshot
    pid: int
    monotonic_time_s: float
    """When the snapshot was taken. The processes of one machine share the monotonic clock."""
    cpu_s: float
    counts: LabeledCounts
    """``runtime.counts``, with a zero for each counter that has not been incremented yet."""
    commit_durations: Histogram
    event_latencies: Histogram


class WorkerMonitor:
    """Passes each snapshot of ``worker`` to ``publish``. Create it before the worker runs."""

    def __init__(self, worker: Worker, publish: Callable[[WorkerSnapshot], None]) -> None:
        self._publish = publish
        self._read_wall_ms = worker.clock.read_wall_ms
        self._commit_durations = Histogram()
        self._event_latencies = Histogram()
        worker.commit_listeners.append(self._record_commit)
        worker.snapshot_listeners.append(self._publish_snapshot)
        self._publish_snapshot(worker.take_snapshot())

    def _record_commit(self, counts: Mapping[CounterLabel, int], duration_ms: int, journal: bytes) -> None:
        self._commit_durations.record_duration(duration_ms)
        if not counts["events",]:
            return
        for record in unpack_records(journal, _MAX_RECORDS_SEARCHED):
            if record.kind == Kind.EVENT and record.time > 0:
                self._event_latencies.record_duration(self._read_wall_ms() - record.time)
                return

    def _publish_snapshot(self, runtime: RuntimeSnapshot) -> None:
        # Prometheus' rate() ignores the first value of a series, so every known counter starts at zero.
        zero_counts = dict.fromkeys(
            [*COUNTER_LABELS, ("events",), ("emitted",), ("forwarded",), ("replaced_timestamps",)], 0
        )
        snapshot = WorkerSnapshot(
            runtime=runtime,
            pid=os.getpid(),
            monotonic_time_s=time.monotonic(),
            cpu_s=time.process_time(),
            counts=list((zero_counts | dict(runtime.counts)).items()),
            commit_durations=self._commit_durations.copy(),
            event_latencies=self._event_latencies.copy(),
        )
        self._publish(snapshot)
