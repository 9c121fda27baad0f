"""The state of one workload's measurement: the broker, loaded datasets, options and recorded results."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

import msgspec
from confluent_kafka import KafkaException

from benchmarks import jobs
from benchmarks.broker import Broker, log_progress
from benchmarks.dataset import MURMUR2, Dataset, DatasetLoader
from benchmarks.jobs.base import Job
from benchmarks.report import Measurement, format_number
from benchmarks.runs import Run, create_run
from benchmarks.systems import SYSTEMS
from benchmarks.verification import OutputMismatchError
from devkit.commands import ToolUnavailableError


@dataclass
class Session:
    broker: Broker
    workload: str
    events: Mapping[str, int]
    """The input event count of each system to measure."""
    seed: int = 1
    runs: int = 3
    wrapper: Sequence[str] = ()
    keep_directory: Path | None = None
    measurements: dict[str, list[Measurement]] = field(default_factory=lambda: defaultdict(list))
    failures: dict[str, str] = field(default_factory=dict)
    _datasets: dict[str, Dataset] = field(default_factory=dict)
    _temporary_prefixes: list[str] = field(default_factory=list)

    def get_active_systems(self) -> list[str]:
        return [system for system in self.events if system not in self.failures]

    def iter_system_runs(self) -> Iterator[str]:
        """Yield each active system in round-robin order, `runs` times."""
        for _ in range(self.runs):
            yield from self.get_active_systems()

    @contextmanager
    def catch_failure(self, system: str) -> Iterator[None]:
        """Record a failure of `system`: discard its measurements and skip its remaining runs."""
        try:
            yield
        except (
            RuntimeError,
            TimeoutError,
            KafkaException,
            OutputMismatchError,
            ToolUnavailableError,
        ) as error:
            self.failures[system] = str(error)
            self.measurements.pop(system, None)
            log_progress(f"{self.workload}, {system}: FAILED: {error}")

    def record_measurement(self, system: str, measurement: Measurement) -> None:
        self.measurements[system].append(measurement)
        log_progress(
            f"{self.workload}, {system}: "
            + "  ".join(f"{metric}={format_number(value)}" for metric, value in measurement.items())
        )

    def create_run(self, system: str, job: Job, dataset: Dataset) -> AbstractContextManager[Run]:
        wrapper = self.wrapper if system == "streamflow" else ()
        return create_run(self.broker, SYSTEMS[system], job, dataset, wrapper)

    def create_loader(self, job: Job, events: int, linger_ms: int = 50) -> DatasetLoader:
        """Return a loader for input that grows during the measurement. `--keep` does not preserve this input."""
        loader = DatasetLoader(self.broker, job, self.seed, events, linger_ms=linger_ms)
        self._temporary_prefixes.append(loader.dataset.prefix)
        return loader

    def load_dataset(self, job: Job, events: int, partitioner: str = MURMUR2) -> Dataset:
        """Return the dataset for these arguments. It is loaded once and shared by all systems and runs."""
        generators = b"".join(path.read_bytes() for path in sorted(Path(jobs.__file__).parent.glob("*.py")))
        name = f"{job.name}-{events}-{self.seed}-{partitioner}-{crc32(generators):08x}"
        metadata_path = self.keep_directory / f"{name}.json" if self.keep_directory else None
        if metadata_path and metadata_path.exists():
            return msgspec.json.decode(metadata_path.read_bytes(), type=Dataset)
        if name not in self._datasets:
            started = time.monotonic()
            dataset = self._datasets[name] = DatasetLoader(
                self.broker, job, self.seed, events, partitioner
            ).load_events()
            log_progress(
                f"{self.workload}: loaded {dataset.events:,} events in {time.monotonic() - started:.0f} s"
            )
            if metadata_path:
                metadata_path.write_bytes(msgspec.json.encode(dataset))
            else:
                self._temporary_prefixes.append(dataset.prefix)
        return self._datasets[name]

    def delete_input(self) -> None:
        while self._temporary_prefixes:
            self.broker.delete_topics(self._temporary_prefixes.pop())
