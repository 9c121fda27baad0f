"""Converts worker snapshots to Prometheus metrics. Label values come from definitions, never from keys or data.

Every series has a ``worker`` label, so that the restart of one process resets only its own counters.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import ProcessCollector
from prometheus_client.core import Metric

from streamflow.observability import health
from streamflow.observability.snapshots import BUCKETS_MS, Histogram, WorkerSnapshot
from streamflow.records import is_internal_outcome
from streamflow.runtime.snapshot import LabeledCounts, ShardSnapshot
from streamflow.settings import Settings

PREFIX = "streamflow_"
PHASES = ("recovering", "restoring", "replaying", "running", "stalled")

FAMILIES: dict[str, tuple[str, tuple[str, ...], str]] = {
    "events": ("counter", (), "Input records applied and committed, dead letters among them."),
    "emitted": ("counter", (), "Records published."),
    "outcomes": ("counter", ("flow", "outcome"), "Handlers and runs that have ended."),
    "steps": ("counter", ("flow", "step"), "Steps begun, in languages that count them."),
    "timers_fired": ("counter", (), "Timers fired."),
    "forwarded": ("counter", (), "Records forwarded to the shard that owns their key."),
    "replaced_timestamps": ("counter", (), "Events with an absent or implausible record timestamp."),
    "dead_letters": ("counter", ("reason",), "Records that could not be applied or published."),
    "activity_results": ("counter", ("activity", "result"), "Attempts at activities that have ended."),
    "activities_in_flight": ("gauge", ("activity",), "Attempts running in this worker."),
    "commit_seconds": ("histogram", (), "How long a commit takes."),
    "event_latency_seconds": ("histogram", (), "From record time to commit, for each commit's first event."),
    "entities": ("gauge", ("kind", "state"), "Entities stored."),
    "runs": ("gauge", ("flow",), "Runs that have not ended."),
    "waits": ("gauge", ("flow", "step"), "Strands waiting for an event, a time or a person."),
    "needs_attention": ("gauge", ("reason",), "Runs that are blocked until an operator repairs them."),
    "lag_records": ("gauge", ("shard",), "Input offsets not yet applied."),
    "timer_overdue_seconds": ("gauge", ("shard",), "How late the oldest due timer is."),
    "held_back_seconds": ("gauge", ("shard",), "How long the shard has waited for a watermark."),
    "held_back_by_seconds": (
        "gauge",
        ("shard", "holder_shard", "holder_partition"),
        "How long the shard has waited for a watermark, by the shard and partition that hold it back.",
    ),
    "shard_phase": ("gauge", ("shard", "phase"), "1 for the phase that the shard is in."),
    "shard_version": ("gauge", ("shard", "version"), "1 for the version that the shard runs."),
    "restore_progress_ratio": ("gauge", ("shard",), "The share of its snapshots that the shard has read."),
    "recoveries": ("counter", ("shard",), "Recoveries from the log after a failure."),
    "cache_bytes": ("gauge", ("shard",), "Memory held by cached rows."),
    "cache_misses": ("counter", ("shard",), "Row reads that missed the cache."),
    "disk_bytes": ("gauge", ("shard",), "The size of the state store's tables."),
    "shards": ("gauge", (), "How many shards the app has."),
    "worker_info": ("gauge", ("version",), "1 for the version that the worker loaded."),
    "worker_ready": ("gauge", (), "1 while all the worker's shards are running."),
    "worker_quiet_seconds": ("gauge", (), "How long the worker loop has been blocked."),
    "worker_cpu_seconds": ("counter", (), "Processor time used."),
    "worker_memory_bytes": ("gauge", (), "Resident memory, on Linux."),
    "registry_unavailable": ("gauge", (), "1 while input waits for the schema registry."),
}
_COUNTER_FAMILIES = {
    **{name: name for name in ("events", "emitted", "forwarded", "replaced_timestamps", "dead_letters")},
    "outcome": "outcomes",
    "step": "steps",
    "timers": "timers_fired",
    "activity": "activity_results",
}
_GAUGE_FAMILIES = {"entities": "entities", "runs": "runs", "waits": "waits", "attention": "needs_attention"}
_ATTENTION_REASONS = ("unknown_outcome", "undo_failed")

Samples = Iterator[tuple[str, tuple[object, ...], float | Histogram]]
"""Tuples of a metric family name, its label values, and a number or a histogram."""


class MetricsCollector:
    def __init__(self, settings: Settings, snapshots: Mapping[int, WorkerSnapshot | None]) -> None:
        self._settings = settings
        self._snapshots = snapshots

    def collect(self) -> Iterator[Metric]:
        metrics = {name: Metric(PREFIX + name, text, kind) for name, (kind, _, text) in FAMILIES.items()}
        for number, snapshot in self._snapshots.items():
            for name, values, value in self._collect_worker_samples(snapshot):
                kind, names, _ = FAMILIES[name]
                labels = {"app": self._settings.name, "worker": str(number)}
                labels |= zip(names, map(str, values), strict=True)
                if isinstance(value, Histogram):
                    _add_histogram(metrics[name], labels, value)
                else:
                    metrics[name].add_sample(PREFIX + name + "_total" * (kind == "counter"), labels, value)
        yield from metrics.values()

    def _collect_worker_samples(self, snapshot: WorkerSnapshot | None) -> Samples:
        yield "worker_ready", (), int(health.build_worker_health(self._settings, snapshot)["ready"])
        if snapshot is None:
            return
        runtime = snapshot.runtime
        yield "shards", (), runtime.shard_count
        yield "worker_info", (runtime.version,), 1
        yield "worker_quiet_seconds", (), round(health.get_loop_delay_s(snapshot), 3)
        yield "worker_cpu_seconds", (), snapshot.cpu_s
        yield from (("worker_memory_bytes", (), size) for size in _read_resident_bytes(snapshot.pid))
        yield "registry_unavailable", (), int(runtime.input_blocked_reason is not None)
        yield "commit_seconds", (), snapshot.commit_durations
        yield "event_latency_seconds", (), snapshot.event_latencies
        yield from (
            ("activities_in_flight", (name,), count) for name, count in runtime.in_flight_calls.items()
        )
        yield from _aggregate_counts(
            _COUNTER_FAMILIES, [item for item in snapshot.counts if not is_internal_outcome(item[0])]
        )
        gauges: LabeledCounts = [(("attention", reason), 0) for reason in _ATTENTION_REASONS]
        for shard in runtime.shards:
            gauges += shard.running.gauges if shard.running else []
            yield from self._collect_shard_samples(shard)
        yield from _aggregate_counts(_GAUGE_FAMILIES, gauges)

    def _collect_shard_samples(self, shard: ShardSnapshot) -> Samples:
        shard_label = (shard.index,)
        phase = health.get_reported_phase(self._settings, shard)
        running = shard.running
        yield from (
            ("shard_phase", (*shard_label, candidate), int(candidate == phase)) for candidate in PHASES
        )
        yield "recoveries", shard_label, shard.recovery_count
        completed_count, total_count = shard.progress
        ratio = completed_count / max(total_count, 1) if phase == "restoring" else int(phase != "recovering")
        yield "restore_progress_ratio", shard_label, ratio
        if running:
            yield "shard_version", (*shard_label, running.version), 1
            yield "lag_records", shard_label, running.lag
            yield "timer_overdue_seconds", shard_label, running.timer_overdue_ms / 1000
            yield "held_back_seconds", shard_label, running.watermark_wait_ms / 1000
            if holder := running.watermark_holder:
                yield "held_back_by_seconds", (*shard_label, *holder), running.watermark_wait_ms / 1000
            yield "cache_bytes", shard_label, running.cache_bytes
            yield "cache_misses", shard_label, running.cache_miss_count
            yield "disk_bytes", shard_label, running.disk_bytes


def _aggregate_counts(families: Mapping[str, str], counts: LabeledCounts) -> Samples:
    """Sum the counts that differ only in label parts which their family omits, such as a run's version."""
    totals: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for (kind, *label), count in counts:
        name = families[kind]
        totals[name][tuple(part or "" for part in label[: len(FAMILIES[name][1])])] += count
    for name, series in totals.items():
        yield from ((name, label, count) for label, count in series.items())


def _add_histogram(metric: Metric, labels: dict[str, str], histogram: Histogram) -> None:
    bounds = [*(str(bound / 1000) for bound in BUCKETS_MS), "+Inf"]
    for bound, count in zip(bounds, accumulate(histogram.counts), strict=True):
        metric.add_sample(f"{metric.name}_bucket", labels | {"le": bound}, count)
    metric.add_sample(f"{metric.name}_count", labels, sum(histogram.counts))
    metric.add_sample(f"{metric.name}_sum", labels, histogram.total_ms / 1000)


def _read_resident_bytes(pid: int) -> list[float]:
    metrics = ProcessCollector(pid=lambda: pid, registry=None).collect()
    return [metric.samples[0].value for metric in metrics if metric.name == "process_resident_memory_bytes"]
