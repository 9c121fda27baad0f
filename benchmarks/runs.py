"""One run of a system on a dataset: its topics and directory, progress sampling, and output verification."""

import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.apps.saga.shop import EFFECTS_FILE
from benchmarks.broker import Broker
from benchmarks.dataset import Dataset
from benchmarks.jobs.base import Job
from benchmarks.processes import Process, Usage, read_usage
from benchmarks.systems import System, WorkerEnvironment
from benchmarks.verification import OutputMismatchError, RecordChecksum, checksum_topic, compare_checksums

COPY = "copy"
POLL_S = 0.02
SLOW_POLL_S = 0.25
"""Polling offsets costs broker CPU time, so the short interval is used only when a sample is almost due."""
STALL_TIMEOUT_S = 60
SETTLE_S = 0.5
"""Offsets include transaction markers, so the output is complete only once they are unchanged for this time."""


class Sample(NamedTuple):
    time_s: float
    events: float
    worker: Usage
    server: Usage


@dataclass
class Run:
    broker: Broker
    system: System
    dataset: Dataset
    environment: WorkerEnvironment
    server_pid: int
    wrapper: Sequence[str]

    @property
    def topics(self) -> dict[str, str]:
        event_types = [COPY] if self.system.copies_input else self.environment.job.outputs
        return {event_type: f"{self.environment.name}.{event_type}" for event_type in event_types}

    @property
    def effects_path(self) -> Path:
        return self.environment.directory / "effects"

    def start_worker(self, command: Sequence[str] | None = None, log: str = "worker.log") -> Process:
        self.environment.data_directory.mkdir(exist_ok=True)
        return Process(
            command or self.system.command(self.environment),
            self.environment.directory / log,
            wrapper=self.wrapper,
            env={EFFECTS_FILE: str(self.effects_path)},
        )

    def count_committed_offsets(self) -> int:
        return self.broker.count_committed_offsets(self.topics.values())

    def take_sample(self, worker: Process, events: float) -> Sample:
        return Sample(time.monotonic(), events, worker.read_usage(), read_usage(self.server_pid))

    def wait_for_output(self, worker: Process, sample_points: Sequence[float] = ()) -> list[Sample]:
        """Wait for all output. Return samples at the start, the first commit after each point, and the last commit."""
        samples = [self.take_sample(worker, 0)]
        remaining_points = list(sample_points)
        outputs = self.dataset.events if self.system.copies_input else self.dataset.output_count
        seen = 0
        last_progress_s = time.monotonic()
        last = None
        poll_interval_s = POLL_S
        while last is None or time.monotonic() - last_progress_s < SETTLE_S:
            time.sleep(poll_interval_s)
            worker.require_running()
            if (committed := self.count_committed_offsets()) > seen:
                seen = committed
                last_progress_s = time.monotonic()
                events = seen if self.system.copies_input else self.dataset.estimate_event_count(seen)
                if seen >= outputs:
                    last = self.take_sample(worker, self.dataset.events)
                elif remaining_points and events >= remaining_points[0]:
                    samples.append(self.take_sample(worker, events))
                    remaining_points = [point for point in remaining_points if point > events]
                remaining_events = (remaining_points[0] if remaining_points else self.dataset.events) - events
                remaining_s = (last_progress_s - samples[0].time_s) * remaining_events / max(events, 1)
                poll_interval_s = min(max(remaining_s / 50, POLL_S), SLOW_POLL_S)
            elif time.monotonic() - last_progress_s > STALL_TIMEOUT_S:
                raise worker.create_error(f"the worker stalled at about {seen:,} of {outputs:,} outputs")
        return [*samples, last]

    def verify_output(self) -> None:
        output_types = self.environment.job.outputs
        actual = {
            event_type: checksum_topic(self.broker.address, topic, output_types.get(event_type))
            for event_type, topic in self.topics.items()
        }
        compare_checksums(
            actual, {COPY: self.dataset.records} if self.system.copies_input else self.dataset.answer
        )
        # Effects are at least once, so duplicate lines are ignored.
        lines = set(self.effects_path.read_bytes().splitlines()) if self.effects_path.exists() else set()
        effects = RecordChecksum()
        effects.add_bytes([b""] * len(lines), lines)
        if effects != self.dataset.effects:
            raise OutputMismatchError(
                f"the {effects.count:,} recorded undos differ from the {self.dataset.effects.count:,} expected undos"
            )


@contextmanager
def create_run(
    broker: Broker, system: System, job: Job, dataset: Dataset, wrapper: Sequence[str] = ()
) -> Iterator[Run]:
    name = f"run-{uuid.uuid4().hex[:8]}"
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-")))
        address, pid = stack.enter_context(system.server(directory)) if system.server else ("", broker.pid)
        run = Run(
            broker,
            system,
            dataset,
            WorkerEnvironment(job, broker.address, name, dataset.prefix, directory, address),
            pid,
            wrapper,
        )
        stack.callback(broker.delete_topics, name)
        broker.create_topics(run.topics.values())
        yield run
