"""The systems under test, and the command that starts each system's worker on a job."""

import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from benchmarks import environments, servers
from benchmarks.jobs.base import Job

APPS = Path(__file__).with_name("apps")


@dataclass(frozen=True)
class WorkerEnvironment:
    """The broker, topic names and directory that a worker uses for its input, output and state."""

    job: Job
    bootstrap: str
    name: str
    """The consumer group's name. The output topics are named `<name>.<event type>`."""
    input_prefix: str
    directory: Path
    server: str = ""

    @property
    def data_directory(self) -> Path:
        return self.directory / "data"

    @property
    def peer_arguments(self) -> list[str]:
        return [
            self.job.name,
            self.bootstrap,
            self.name,
            self.input_prefix,
            str(self.data_directory),
            self.server,
        ]


@dataclass(frozen=True)
class System:
    name: str
    command: Callable[[WorkerEnvironment], list[str]]
    server: Callable[[Path], AbstractContextManager[servers.Server]] | None = None
    """Starts the server that stores the system's state, if the state is not in Kafka."""
    has_checkpoints: bool = False
    """Whether the system writes its state periodically and at shutdown, rather than at every commit."""
    copies_input: bool = False
    """Whether the system copies its input to its output instead of running the job."""
    faster_equivalent: str | None = None
    """The name of a system that writes the same changelog in less time."""


def build_streamflow_command(environment: WorkerEnvironment, subcommand: str = "run") -> list[str]:
    """Return the command that runs the job's app from apps/, with this run's name and topics."""
    app = environment.directory / "app"
    if not app.exists():
        shutil.copytree(APPS / environment.job.name, app)
        names = {event_type: environment.input_prefix + event_type for event_type in environment.job.inputs}
        settings = {"name": environment.name, "topics": {"prefix": f"{environment.name}.", "names": names}}
        (app / "streamflow.yaml").write_text(yaml.safe_dump(settings))
    options = ["--kafka", environment.bootstrap, "--data-dir", str(environment.data_directory)]
    return [sys.executable, "-m", "streamflow", subcommand, str(app), *options]


def _build_kafka_streams_command(
    environment: WorkerEnvironment, option: str = "-Dcommit.ms=100", heap_mb: int = 512
) -> list[str]:
    jvm = [f"-Xms{heap_mb}m", f"-Xmx{heap_mb}m", f"-Xmn{heap_mb * 5 // 8}m", "-XX:+UseParallelGC"]
    jvm += ["-XX:+UseTransparentHugePages", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", option]
    # JIT compiler threads must not exit, because their CPU time is subtracted from the measurement.
    jvm += ["-XX:-UseDynamicNumberOfCompilerThreads"]
    classpath = environments.build_kafka_streams_classpath()
    return [environments.find_java_program(), *jvm, "-cp", classpath, "Main", *environment.peer_arguments]


def _create_python_command_builder(
    peer: str | None, module: str, *options: str
) -> Callable[[WorkerEnvironment], list[str]]:
    def build_command(environment: WorkerEnvironment) -> list[str]:
        python = environments.install_python_environment(peer) if peer else sys.executable
        return [python, "-m", f"benchmarks.peers.{module}", *environment.peer_arguments, *options]

    return build_command


SYSTEMS = {
    system.name: system
    for system in [
        System("streamflow", build_streamflow_command, has_checkpoints=True),
        System("kafka-streams", _build_kafka_streams_command, faster_equivalent="kafka-streams-memory"),
        System("kafka-streams-10ms", partial(_build_kafka_streams_command, option="-Dcommit.ms=10")),
        System(
            "kafka-streams-memory",
            partial(_build_kafka_streams_command, option="-Dstores.in.memory=true", heap_mb=2048),
        ),
        System(
            "kafka-streams-cached",
            partial(_build_kafka_streams_command, option="-Dstores.cached=true", heap_mb=2048),
        ),
        System("quix", _create_python_command_builder("quix", "quix_jobs")),
        System("faust", _create_python_command_builder("faust", "faust_ledger")),
        System("copy", _create_python_command_builder(None, "copy_records"), copies_input=True),
        System(
            "temporal", _create_python_command_builder("temporal", "temporal_saga"), servers.start_temporal
        ),
        System(
            "temporal-local",
            _create_python_command_builder("temporal", "temporal_saga", "local"),
            servers.start_temporal,
        ),
        System("dbos", _create_python_command_builder("dbos", "dbos_saga"), servers.start_postgres),
    ]
}
