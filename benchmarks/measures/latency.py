"""Measures the latency from an entry's scheduled send time until a `read_committed` consumer has its outcome."""

import gc
import time
from contextlib import ExitStack
from statistics import quantiles

import msgspec
from confluent_kafka import KafkaException, TopicPartition

from benchmarks.broker import PARTITIONS, TIMEOUT_S
from benchmarks.dataset import DatasetLoader
from benchmarks.jobs.base import CHUNK_EVENTS
from benchmarks.jobs.ledger import create_ledger_job
from benchmarks.processes import Process
from benchmarks.runs import STALL_TIMEOUT_S, Run
from benchmarks.session import Session
from benchmarks.verification import open_reader

EVENTS_PER_S = 10_000
BACKLOG_FACTOR = 2
"""The worker warms up on a backlog of this multiple of the measured event count."""
LEAD_IN_FRACTION = 0.1
"""After the backlog, this fraction of the event count is sent at the measured rate without being recorded."""
WARM_UP_FRACTION = 0.4
"""Each system first runs this fraction of the event count unrecorded, to warm up the broker."""


class _Outcome(msgspec.Struct, gc=False):
    entry: int


def _produce_at_fixed_rate(run: Run, worker: Process, loader: DatasetLoader, lead_in: int) -> list[float]:
    """Produce the remaining input at `EVENTS_PER_S`. Return the latencies in ms after the first `lead_in` events."""
    first = loader.dataset.events
    inputs = [record for chunk in loader.generate_chunks() for record in chunk.inputs]
    decode = msgspec.json.Decoder(_Outcome).decode
    reader = open_reader(run.broker.address, [], **{"fetch.wait.max.ms": 100})
    partitions = [TopicPartition(topic, p) for topic in run.topics.values() for p in range(PARTITIONS)]
    for partition in partitions:
        partition.offset = reader.get_watermark_offsets(partition, TIMEOUT_S)[1]
    reader.assign(partitions)
    latencies_ms: list[float] = []
    sent = received = 0
    gc.disable()
    try:
        start = time.monotonic()
        while received < len(inputs):
            due = min(int((time.monotonic() - start) * EVENTS_PER_S) + 1, len(inputs))
            for kind, key, value, _ in inputs[sent:due]:
                loader.producer.produce(loader.topics[kind], value, key)
            sent = due
            messages = reader.consume(5000, 0.001)
            now = time.monotonic() - start
            for message in messages:
                if error := message.error():
                    raise KafkaException(error)
                if (index := decode(message.value() or b"").entry - first) >= lead_in:
                    latencies_ms.append((now - index / EVENTS_PER_S) * 1000)
            received += len(messages)
            if now > len(inputs) / EVENTS_PER_S + STALL_TIMEOUT_S:
                raise worker.create_error(
                    f"only {received:,} of {len(inputs):,} outputs were received after {now:.0f} s"
                )
    finally:
        gc.enable()
        reader.close()
    return latencies_ms


def _measure_latencies(session: Session, system: str, fraction: float) -> list[float]:
    job = create_ledger_job()
    events = -(-int(session.events[system] * fraction) // CHUNK_EVENTS) * CHUNK_EVENTS
    lead_in = int(events * LEAD_IN_FRACTION)
    loader = session.create_loader(job, events * BACKLOG_FACTOR + lead_in + events, linger_ms=1)
    with ExitStack() as stack:
        stack.callback(session.delete_input)
        run = stack.enter_context(
            session.create_run(system, job, loader.load_events(events * BACKLOG_FACTOR))
        )
        with run.start_worker() as worker:
            run.wait_for_output(worker)
            latencies_ms = _produce_at_fixed_rate(run, worker, loader, lead_in)
        run.verify_output()
    return latencies_ms


def measure_latency(session: Session) -> None:
    for system in session.get_active_systems():
        with session.catch_failure(system):
            _measure_latencies(session, system, WARM_UP_FRACTION)
    for system in session.iter_system_runs():
        with session.catch_failure(system):
            latencies_ms = _measure_latencies(session, system, 1)
            percentiles = quantiles(latencies_ms, n=100)
            session.record_measurement(
                system, {"p50_ms": percentiles[49], "p99_ms": percentiles[98], "max_ms": max(latencies_ms)}
            )
