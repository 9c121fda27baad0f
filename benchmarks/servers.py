"""Starts the workflow engines' servers on loopback. Like the Kafka broker, they do not fsync."""

import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import environments
from benchmarks.processes import Process
from devkit.ports import HOST, find_free_port

START_TIMEOUT_S = 60


class Server(NamedTuple):
    address: str
    pid: int


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def start_temporal(directory: Path) -> Iterator[Server]:
    port = find_free_port()
    command = [
        environments.install_temporal_cli(),
        "server",
        "start-dev",
        "--headless",
        "--log-level",
        "error",
    ]
    command += ["--ip", HOST, "--port", str(port)]
    for setting in [
        "frontend.enableServerVersionCheck=false",
        "system.enableActivityEagerExecution=true",
        "system.enableEagerWorkflowStart=true",
        "matching.numTaskqueueReadPartitions=1",
        "matching.numTaskqueueWritePartitions=1",
        "frontend.rps=100000",
        "frontend.namespaceRPS=100000",
    ]:
        command += ["--dynamic-config-value", setting]
    with Process(command, directory / "temporal.log") as server:
        server.wait_until(lambda: _is_listening(port), START_TIMEOUT_S, "Temporal server")
        yield Server(f"{HOST}:{port}", server.pid)


@contextmanager
def start_postgres(directory: Path) -> Iterator[Server]:
    port = find_free_port()
    log = directory / "postgres.log"
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="postgres-") as data:
        if user:
            shutil.chown(data, user)
        create = [
            environments.find_postgres_program("initdb"),
            "-D",
            data,
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
        ]
        with Process([*create, "--no-sync", "--no-locale"], log, user=user) as initdb:
            initdb.wait_for_exit(START_TIMEOUT_S)
        command = [
            environments.find_postgres_program("postgres"),
            "-D",
            data,
            "-h",
            HOST,
            "-p",
            str(port),
            "-k",
            data,
        ]
        for setting in ["fsync=off", "synchronous_commit=off", "shared_buffers=512MB"]:
            command += ["-c", setting]
        with Process(command, log, user=user) as server:
            server.wait_until(lambda: b"ready to accept" in log.read_bytes(), START_TIMEOUT_S, "PostgreSQL")
            try:
                yield Server(f"postgresql://postgres@{HOST}:{port}/dbos", server.pid)
            finally:
                server.stop(signal.SIGQUIT)  # Backends leave the process group, so the server must stop them.
