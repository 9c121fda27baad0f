"""Runs a case through one interface in subprocesses, measures its cost, and verifies its output counts."""

import asyncio
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import aiohttp
import psutil
from confluent_kafka import Producer

from benchmarks.broker import PARTITIONS, TIMEOUT_S, Broker, start_broker
from benchmarks.dataset import MURMUR2
from benchmarks.processes import Process, read_peak_rss_mb
from benchmarks.timings.cases import Case
from benchmarks.verification import OutputMismatchError

RUN_TIMEOUT_S = 300
_SUMMARY = re.compile(r"([\d,]+) emitted, ([\d,]+) dead letters?(?:\noutcomes: (.*))?")


class Cost(NamedTuple):
    events: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    start_up_s: float = 0
    """The CPU time of the same command with one unit of input."""

    @property
    def cpu_us_per_event(self) -> float:
        return max(self.cpu_s - self.start_up_s, 0) / self.events * 1e6


@dataclass(frozen=True)
class AppWorkspace:
    """A temporary copy of an app, with its own log, data directory and input file."""

    directory: Path
    kafka: str

    @property
    def app(self) -> Path:
        return self.directory / "app"

    @property
    def data(self) -> Path:
        return self.directory / "data"

    @property
    def input(self) -> Path:
        return self.directory / "input.jsonl"

    @property
    def log(self) -> Path:
        return self.directory / "output"

    @property
    def options(self) -> list[str]:
        return ["--data-dir", str(self.data), "--kafka", self.kafka]

    def start_command(self, *arguments: object, module: str = "streamflow") -> Process:
        self.log.unlink(missing_ok=True)
        return Process([sys.executable, "-m", module, *map(str, arguments)], self.log)

    def time_command(
        self, *arguments: object, module: str = "streamflow", events: int = 1, children: int = 0
    ) -> Cost:
        started = time.monotonic()
        with self.start_command(*arguments, module=module) as process:
            peaks: dict[int, float] = {}
            pids = [process.pid]

            def sample_memory() -> None:
                if len(pids) <= children:
                    pids[1:] = [child.pid for child in psutil.Process(process.pid).children()]
                peaks.update({pid: peak for pid in pids if (peak := read_peak_rss_mb(pid))})

            process.wait_for_exit(RUN_TIMEOUT_S, sample_memory)
            return Cost(events, time.monotonic() - started, process.read_usage().cpu_s, sum(peaks.values()))

    def write_input(self, case: Case, units: int) -> int:
        """Write `units` units of the case's input to the input file, and return the line count."""
        with self.input.open("w", encoding="utf-8") as file:
            return sum(file.write(line.to_json_line()) > 0 for line in case.lines(units))

    def read_summary_counts(self) -> dict[str, int]:
        """Return the counts in the final summary that `streamflow run` printed."""
        with self.log.open("rb") as log:
            log.seek(max(self.log.stat().st_size - 2000, 0))
            match = _SUMMARY.search(log.read().decode(errors="replace"))
        if not match:
            raise OutputMismatchError(f"{self.log} does not end with the summary of streamflow run")
        counts = [("emitted", match[1]), ("dead", match[2]), *re.findall(r"(\w+) ([\d,]+)", match[3] or "")]
        return {name: int(count.replace(",", "")) for name, count in counts}


class TimingRunner:
    def __init__(self, stack: ExitStack, scale: float) -> None:
        self.scale = scale
        self._stack = stack
        self._unit_results: dict[tuple[str, str], tuple[Cost, dict[str, int]]] = {}

    @cached_property
    def broker(self) -> Broker:
        return self._stack.enter_context(start_broker())

    def scale_count(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    @contextmanager
    def create_workspace(
        self, case: Case, kafka: bool = False, shards: int = PARTITIONS
    ) -> Iterator[AppWorkspace]:
        with TemporaryDirectory(prefix="timing-") as directory:
            workspace = AppWorkspace(
                Path(directory) / uuid.uuid4().hex[:8], self.broker.address if kafka else ""
            )
            workspace.directory.mkdir()
            case.write_app(workspace.app)
            if kafka:
                name = f"t{workspace.directory.name}"
                with (workspace.app / "streamflow.yaml").open("a") as settings:
                    settings.write(f"name: {name}\nshards: {shards}\ntopics: {{prefix: {name}.}}\n")
            yield workspace

    def time_file_run(self, case: Case, units: int, *options: str) -> Cost:
        def run_units(count: int) -> tuple[Cost, dict[str, int]]:
            with self.create_workspace(case) as workspace:
                events = workspace.write_input(case, count)
                arguments = ["run", workspace.app, "--input", workspace.input, *options, *workspace.options]
                return workspace.time_command(*arguments, events=events), workspace.read_summary_counts()

        return self._run_and_verify(("file", case.name), run_units, self.scale_count(units))

    def time_kafka_run(self, case: Case, units: int, shards: int = PARTITIONS, workers: int = 1) -> Cost:
        """Time a worker that starts on a backlog of `units` and exits when it is idle."""

        def run_units(count: int) -> tuple[Cost, dict[str, int]]:
            layout = (shards, workers) if count > 1 else (PARTITIONS, 1)
            with self.create_workspace(case, True, layout[0]) as workspace:
                events = self._produce_input(f"t{workspace.directory.name}.", case, count, layout[0])
                arguments = ["run", workspace.app, "--until-idle", "--workers", layout[1], *workspace.options]
                children = layout[1] if layout[1] > 1 else 0
                return workspace.time_command(
                    *arguments, events=events, children=children
                ), workspace.read_summary_counts()

        return self._run_and_verify(("kafka", case.name), run_units, self.scale_count(units))

    def _run_and_verify(
        self, key: tuple[str, str], run: Callable[[int], tuple[Cost, dict[str, int]]], units: int
    ) -> Cost:
        if key not in self._unit_results:
            self._unit_results[key] = run(1)
        unit, unit_counts = self._unit_results[key]
        cost, counts = run(units)
        if counts != {name: count * units for name, count in unit_counts.items()}:
            raise OutputMismatchError(
                f"{key[1]}: one unit produced {unit_counts}, but {units:,} units produced {counts}"
            )
        return cost._replace(start_up_s=unit.cpu_s)

    def _produce_input(self, prefix: str, case: Case, units: int, partitions: int) -> int:
        self.broker.create_topics({prefix + line.type for line in case.lines(1)}, partitions)
        settings = {"partitioner": MURMUR2, "linger.ms": 20, "enable.idempotence": True, "log_level": 3}
        producer = Producer({"bootstrap.servers": self.broker.address, **settings})
        events = 0
        for line in case.lines(units):
            producer.produce(prefix + line.type, line.data, line.key, timestamp=line.time_ms or 0)
            if (events := events + 1) % 50_000 == 0:
                producer.flush(TIMEOUT_S)
        producer.flush(TIMEOUT_S)
        return events

    @contextmanager
    def start_server(self, case: Case, kafka: bool = False) -> Iterator["Server"]:
        with (
            self.create_workspace(case, kafka) as workspace,
            workspace.start_command("run", workspace.app, "--http", 0, *workspace.options) as run,
        ):
            run.wait_until(
                lambda: "\n" in workspace.log.read_text().partition("listening on ")[2], 30, "address"
            )
            yield Server(run, workspace.log.read_text().partition("listening on ")[2].split()[0])


class Server(NamedTuple):
    process: Process
    url: str

    def time_requests(self, requests: Sequence[tuple[str, str | None]], connections: int) -> Cost:
        """Time `requests`, each a path and an optional POST body. The first is also sent once as a warm-up."""

        async def send_requests(
            session: aiohttp.ClientSession, remaining: Iterator[tuple[str, str | None]]
        ) -> None:
            for path, body in remaining:
                async with session.request("POST" if body else "GET", self.url + path, data=body) as response:
                    text = await response.text()
                    if response.status not in (200, 202):
                        raise OutputMismatchError(f"{path} returned HTTP {response.status}: {text[:200]}")

        async def measure_cost() -> Cost:
            async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
                await send_requests(session, iter(requests[:1]))
                remaining = iter(requests)
                started = time.monotonic()
                cpu_s = self.process.read_usage().cpu_s
                await asyncio.gather(*(send_requests(session, remaining) for _ in range(connections)))
                wall_s = time.monotonic() - started
                cpu_s = self.process.read_usage().cpu_s - cpu_s
                return Cost(len(requests), wall_s, cpu_s, self.process.read_peak_rss_mb())

        return asyncio.run(measure_cost())
