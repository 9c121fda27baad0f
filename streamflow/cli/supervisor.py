"""Supervises the worker processes of ``run --workers N``: restarts them on failure, and stops them on exit.

Each worker has a socket pair with the supervisor. End-of-file on that socket signals the worker to shut down,
whether the supervisor closed it or was killed, and the worker replies with its counters. All workers accept
connections on the supervisor's HTTP socket.
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

import msgspec

from streamflow.app import App
from streamflow.cli import options, output
from streamflow.errors import StreamflowError
from streamflow.records import Summary

NO_LISTENER = -1
POLL_INTERVAL_S = 0.05
STARTUP_PERIOD_S = 30.0
"""A nonzero exit within this period after a worker's first start is fatal, because a restart would fail too."""
MAX_BACKOFF_S = 30.0


class SupervisorConnection:
    """The worker's end of the socket pair, with the inherited HTTP listener."""

    def __init__(self, descriptor: int, listener: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self.listener = None if listener == NO_LISTENER else socket.socket(fileno=listener)
        for inherited in filter(None, (self._socket, self.listener)):
            inherited.set_inheritable(False)

    def __enter__(self) -> SupervisorConnection:
        return self

    def __exit__(self, *error: object) -> None:
        self._socket.close()

    def call_on_shutdown(self, stop: Callable[[], None]) -> None:
        def wait_for_shutdown() -> None:
            with suppress(OSError):
                self._socket.recv(1)
            stop()

        threading.Thread(target=wait_for_shutdown, name="streamflow-parent", daemon=True).start()

    def send_summary(self, summary: Summary) -> None:
        with suppress(OSError):
            self._socket.sendall(msgspec.json.encode(list(summary.counts.items())))


class _WorkerProcess:
    def __init__(
        self,
        app: App,
        number: int,
        listener: socket.socket | None,
        snapshot_directory: Path | None,
        *,
        until_idle: bool,
    ) -> None:
        settings = app.settings
        self.number = number
        self.failure_count = 0
        self.start_at: float | None = 0.0
        """The monotonic time of the next start; ``None`` while the process runs and after it has finished."""
        self.process: subprocess.Popen[bytes] | None = None
        self._listener = listener.fileno() if listener else NO_LISTENER
        self._command = [sys.executable, "-P", "-m", "streamflow", "run", str(app.directory)]
        self._command += ["--kafka", settings.kafka.bootstrap or ""]
        self._command += ["--data-dir", settings.data_dir]
        self._command += ["--until-idle"] * until_idle
        self._command += (
            ["--snapshot-slot", str(snapshot_directory), str(number)] if snapshot_directory else []
        )
        # Pass the resolved revision, so that a restarted worker does not evaluate "now" again.
        self._environment = {**os.environ, "STREAMFLOW_REVISION": str(settings.revision)}
        if settings.kafka.instance_id:
            self._environment["STREAMFLOW_KAFKA_INSTANCE_ID"] = f"{settings.kafka.instance_id}-{number}"

    def start(self) -> None:
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            inherited_descriptors = (child_socket.fileno(), self._listener)
            self.process = subprocess.Popen(
                [*self._command, "--supervised", *map(str, inherited_descriptors)],
                stdin=subprocess.DEVNULL,
                env=self._environment,
                pass_fds=[descriptor for descriptor in inherited_descriptors if descriptor != NO_LISTENER],
                process_group=0,  # Only the supervisor receives Ctrl-C, so each worker is told to stop once.
            )
        self._socket.setblocking(False)
        self._summary_bytes = b""
        self.started_at = time.monotonic()
        self.start_at = None

    def request_shutdown(self) -> None:
        self.start_at = None
        if self.process:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def poll_exit_code(self, summary: Summary) -> int | None:
        """If the process has just exited, add its counters to ``summary`` and return its exit code."""
        if not self.process:
            return None
        exit_code = self.process.poll()
        with suppress(OSError):
            while chunk := self._socket.recv(1 << 16):
                self._summary_bytes += chunk
        if exit_code is not None:
            self.process = None
            self._socket.close()
            if exit_code == 0 and self._summary_bytes:
                summary.counts.update(
                    {tuple(label): count for label, count in msgspec.json.decode(self._summary_bytes)}
                )
        return exit_code


def supervise_workers(
    app: App,
    worker_count: int,
    listener: socket.socket | None,
    snapshot_directory: Path | None,
    *,
    until_idle: bool,
) -> Summary:
    """Run ``worker_count`` workers until they stop. The summary omits the counters of killed workers."""
    children = [
        _WorkerProcess(app, number, listener, snapshot_directory, until_idle=until_idle)
        for number in range(1, worker_count + 1)
    ]
    summary = Summary()
    signals: list[int] = []
    fatal_error = None

    def handle_signal(number: int, frame: FrameType | None) -> None:
        signals.append(number)
        if len(signals) > 1:
            for child in children:
                if child.process:
                    child.process.kill()
            os._exit(128 + number)

    with options.handle_stop_signals(handle_signal):
        while any(child.process or child.start_at is not None for child in children):
            for child in children:
                if signals or fatal_error:
                    child.request_shutdown()
                elif child.start_at is not None and child.start_at <= time.monotonic():
                    child.start()
                exit_code = child.poll_exit_code(summary)
                if (
                    exit_code is None
                    or (exit_code == 0 and until_idle)
                    or (exit_code <= 0 and signals)
                    or fatal_error
                ):
                    continue
                is_past_startup = time.monotonic() - child.started_at > STARTUP_PERIOD_S
                exit_description = (
                    f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
                )
                if exit_code > 0 and (signals or until_idle or not (is_past_startup or child.failure_count)):
                    fatal_error = f"worker {child.number} {exit_description}"
                    continue
                child.failure_count = 1 if is_past_startup else child.failure_count + 1
                delay_s = min(MAX_BACKOFF_S, 0.25 * 2 ** min(child.failure_count, 10))
                child.start_at = time.monotonic() + delay_s
                output.write_message(
                    f"worker {child.number} {exit_description}; restarting it in {delay_s:g} s"
                )
            time.sleep(POLL_INTERVAL_S)
    if fatal_error:
        raise StreamflowError(fatal_error)
    return summary
