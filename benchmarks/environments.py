"""Installs and builds the peer systems at pinned versions, in the user's cache directory."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from devkit.cache import get_cached_directory
from devkit.commands import require_program, run_command
from devkit.kafka.server import KAFKA_VERSION

PEERS = Path(__file__).with_name("peers")
TEMPORAL_CLI = "temporalio-cli=1.7.0"


def get_pinned_requirement(peer: str, package: str) -> str:
    """Return the line of the requirements file of `peer` that pins `package`."""
    lines = (PEERS / "requirements" / f"{peer}.txt").read_text().splitlines()
    return next(line for line in lines if line.startswith(f"{package}=="))


@cache
def install_python_environment(peer: str) -> str:
    requirements = PEERS / "requirements" / f"{peer}.txt"

    def install_requirements(directory: Path) -> None:
        run_command(sys.executable, "-m", "venv", directory)
        run_command(
            directory / "bin" / "pip", "install", "--quiet", "--no-deps", "--requirement", requirements
        )

    return str(
        get_cached_directory(peer, sys.version + requirements.read_text(), install_requirements)
        / "bin"
        / "python"
    )


@cache
def find_java_program(program: str = "java") -> str:
    home = os.environ.get("JAVA_HOME")
    return str(Path(home, "bin", program)) if home else require_program(program)


@cache
def build_kafka_streams_classpath() -> str:
    pom = PEERS / "kafka-streams" / "pom.xml"
    sources = sorted(pom.parent.glob("*.java"))

    def fetch_dependencies(directory: Path) -> None:
        options = [f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={directory}"]
        run_command(require_program("mvn"), "-B", "-q", "-f", pom, *options, "dependency:copy-dependencies")

    def compile_sources(directory: Path) -> None:
        run_command(
            find_java_program("javac"),
            "--release",
            "17",
            "-proc:none",
            "-cp",
            jars,
            "-d",
            directory,
            *sources,
        )

    jars = str(
        get_cached_directory("kafka-streams", KAFKA_VERSION + pom.read_text(), fetch_dependencies) / "*"
    )
    classes = get_cached_directory(
        "kafka-streams-jobs", jars + "".join(path.read_text() for path in sources), compile_sources
    )
    return os.pathsep.join([str(classes), jars])


@cache
def install_temporal_cli() -> str:
    def install_package(directory: Path) -> None:
        channel = ["--override-channels", "--channel", "conda-forge"]
        run_command(
            require_program("micromamba"),
            "create",
            "--yes",
            "--prefix",
            directory / "env",
            *channel,
            TEMPORAL_CLI,
        )

    return str(
        get_cached_directory("temporal-cli", TEMPORAL_CLI, install_package) / "env" / "bin" / "temporal"
    )


@cache
def find_postgres_program(program: str) -> str:
    """Return the path of `program`. Debian does not put the server programs on PATH, so fall back to pg_config."""
    return shutil.which(program) or require_program(
        f"{run_command(require_program('pg_config'), '--bindir').strip()}/{program}"
    )
