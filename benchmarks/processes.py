"""Starts workers and servers, and reads their resource usage. Reading the usage requires Linux."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from devkit.polling import wait_until

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
STOP_TIMEOUT_S = 120
_BLOCK_BYTES = 512
_POLL_INTERVAL_S = 0.01


class Usage(NamedTuple):
    cpu_s: float
    written_bytes: int


def _list_process_tree(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def read_usage(pid: int) -> Usage:
    """Return the usage of all threads of the process `pid` and its descendants, including exited ones."""
    cpu_s = 0.0
    written = 0
    for process in _list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
            written += process.io_counters().write_bytes
    return Usage(cpu_s, written)


def read_peak_rss_mb(pid: int) -> float:
    """Return the peak RSS of `pid`, or 0 if it has exited. `getrusage` is unsuitable: it inherits the parent's peak."""
    with suppress(OSError):
        return sum(map(int, re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))) / 1024
    return 0


def _read_jit_cpu_s(pid: int) -> float:
    """Return the CPU time of a JVM's JIT compiler threads, which are idle in a long-running worker."""
    seconds = 0.0
    for thread in psutil.Process(pid).threads():
        with suppress(OSError):
            if "CompilerThre" in Path(f"/proc/{pid}/task/{thread.id}/comm").read_text():
                seconds += thread.user_time + thread.system_time
    return seconds


class Process:
    """A command that runs in its own process group. Leaving the `with` block kills the group."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        *,
        wrapper: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> None:
        self.log = log
        self._command = list(command)
        self._final_usage: Usage | None = None
        # An inherited STREAMFLOW_* variable would override streamflow's default settings.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("STREAMFLOW_")}
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [*wrapper, *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**inherited, "PYTHONPATH": str(REPOSITORY_ROOT), **(env or {})},
                user=user,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def is_running(self) -> bool:
        if self._final_usage is None:
            pid, status, resource_usage = os.wait4(self.pid, os.WNOHANG)
            if pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self._final_usage = Usage(
                    resource_usage.ru_utime + resource_usage.ru_stime,
                    resource_usage.ru_oublock * _BLOCK_BYTES,
                )
        return self._final_usage is None

    def read_usage(self) -> Usage:
        if self._final_usage:
            return self._final_usage
        cpu_s, written = read_usage(self.pid)
        return Usage(cpu_s - _read_jit_cpu_s(self.pid), written)

    def read_peak_rss_mb(self) -> float:
        return sum(read_peak_rss_mb(process.pid) for process in _list_process_tree(self.pid))

    def create_error(self, message: str) -> RuntimeError:
        return RuntimeError(f"{message}\n{self._read_log_tail()}")

    def _read_log_tail(self) -> str:
        return f"The end of {self.log.name}:\n{self.log.read_text(errors='replace')[-3000:]}"

    def require_running(self) -> None:
        if not self.is_running:
            raise self.create_error(f"the process exited with {self._process.returncode}")

    def wait_until(self, condition: Callable[[], object], timeout_s: float, description: str) -> None:
        """Wait for `condition`. Raise `RuntimeError` if the process exits first, or `TimeoutError`."""
        wait_until(
            condition,
            timeout_s,
            description=description,
            interval_s=_POLL_INTERVAL_S,
            check_alive=self.require_running,
            get_details=self._read_log_tail,
        )

    def wait_for_exit(self, timeout_s: float, on_poll: Callable[[], None] | None = None) -> None:
        """Wait for the process to exit. Raise `RuntimeError` on a nonzero exit code, or `TimeoutError`."""
        wait_until(
            lambda: not self.is_running,
            timeout_s,
            description=f"the process {self.pid} to exit",
            interval_s=_POLL_INTERVAL_S,
            check_alive=on_poll,
            get_details=self._read_log_tail,
        )
        if self._process.returncode:
            self.require_running()

    def stop(self, stop_signal: signal.Signals = signal.SIGTERM) -> None:
        """Send `stop_signal` to the command rather than its wrapper, so that the wrapper can write its report."""
        self.require_running()
        tree = _list_process_tree(self.pid)
        matches = (process for process in tree if process.cmdline()[1:] == self._command[1:])
        next(matches, tree[0]).send_signal(stop_signal)
        self.wait_for_exit(STOP_TIMEOUT_S)

    def kill(self) -> None:
        if self.is_running:
            os.killpg(self.pid, signal.SIGKILL)
        wait_until(
            lambda: not self.is_running,
            STOP_TIMEOUT_S,
            description=f"the killed process {self.pid} to exit",
            interval_s=_POLL_INTERVAL_S,
        )
