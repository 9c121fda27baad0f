"""Measures throughput: the worker drains a backlog, and its CPU time is sampled at commits."""

from collections.abc import Sequence
from itertools import pairwise

from benchmarks.broker import log_progress
from benchmarks.dataset import MURMUR2
from benchmarks.jobs import ledger
from benchmarks.jobs.base import Job
from benchmarks.report import Measurement
from benchmarks.runs import Run, Sample
from benchmarks.session import Session

WARM_UP_FRACTION = 0.1
JVM_WARM_UP_FRACTION = 0.4
WIDE_SPAN_EVENTS = 2_000_000
"""Three spans of this size cover a complete RocksDB compaction cycle."""
_CLOCK_TICK_S = 0.01


def compute_rates(first: Sample, last: Sample) -> Measurement:
    events = last.events - first.events
    span_s = last.time_s - first.time_s
    cpu_s = max(last.worker.cpu_s - first.worker.cpu_s, _CLOCK_TICK_S)
    return {
        "events_per_cpu_s": events / cpu_s,
        "events_per_total_cpu_s": events / (cpu_s + last.server.cpu_s - first.server.cpu_s),
        "events_per_s": events / span_s,
        "server_bytes_per_event": (last.server.written_bytes - first.server.written_bytes) / events,
        "local_bytes_per_event": (last.worker.written_bytes - first.worker.written_bytes) / events,
        "span_s": span_s,
        "span_events": events,
    }


def drain_backlog(run: Run, sample_points: Sequence[float]) -> list[Measurement]:
    """Return one measurement per span between `sample_points`. The last span extends to the end of the input."""
    with run.start_worker() as worker:
        samples = run.wait_for_output(worker, sample_points)
        peak_rss_mb = worker.read_peak_rss_mb()
        if run.system.has_checkpoints:
            # Stopping writes the final checkpoint, whose cost is part of the measurement.
            worker.stop()
            samples[-1] = run.take_sample(worker, run.dataset.events)._replace(time_s=samples[-1].time_s)
    run.verify_output()
    if len(samples) > 2:
        del samples[0]
    elif sample_points:
        log_progress(
            f"{run.system.name} made no commit between the warm-up and the end, so its startup is included"
        )
    return [{**compute_rates(first, last), "peak_rss_mb": peak_rss_mb} for first, last in pairwise(samples)]


def measure_after_warm_up(run: Run) -> Measurement:
    fraction = JVM_WARM_UP_FRACTION if run.system.name.startswith("kafka-streams") else WARM_UP_FRACTION
    return drain_backlog(run, [fraction * run.dataset.events])[0]


def measure_throughput(session: Session, job: Job, partitioner: str = MURMUR2, sagas: bool = False) -> None:
    for system in session.iter_system_runs():
        dataset = session.load_dataset(job, session.events[system], partitioner)
        with session.catch_failure(system), session.create_run(system, job, dataset) as run:
            # Forwarding can run far ahead of the output, so excluding a warm-up would hide part of its cost.
            forwards = system == "streamflow" and partitioner != MURMUR2
            reading = drain_backlog(run, [])[0] if forwards else measure_after_warm_up(run)
            headline = {"runs_per_cpu_s": reading["events_per_total_cpu_s"]} if sagas else {}
            session.record_measurement(system, {**headline, **reading})


def measure_wide_state(session: Session) -> None:
    """Measure consecutive spans of one run, because the warm-up, which opens every account, is slow."""
    keys = max(session.events.values())
    span = min(keys, WIDE_SPAN_EVENTS)
    job = ledger.create_wide_job(keys)
    dataset = session.create_loader(job, keys + session.runs * span).load_events()
    for system in session.get_active_systems():
        with session.catch_failure(system), session.create_run(system, job, dataset) as run:
            for reading in drain_backlog(run, [keys + index * span for index in range(session.runs)]):
                session.record_measurement(system, reading)
