"""How the worker thread sleeps, and how other threads wake it."""

from __future__ import annotations

import os
import selectors
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class WakeupPipe:
    """A self-pipe. Writing a byte to ``write_fd`` ends the current or the next ``wait_for_wakeup``."""

    def __init__(self) -> None:
        self._read_fd, self.write_fd = os.pipe()
        os.set_blocking(self._read_fd, False)
        os.set_blocking(self.write_fd, False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._read_fd, selectors.EVENT_READ)
        self._is_signaled = False

    def send_wakeup(self) -> None:
        """Wake the worker thread. Safe to call from any thread and from a signal handler."""
        if not self._is_signaled:
            self._is_signaled = True
            with suppress(BlockingIOError):
                os.write(self.write_fd, b"1")

    def wait_for_wakeup(self, timeout_ms: int) -> None:
        if self._selector.select(timeout_ms / 1000):
            os.read(self._read_fd, 1 << 16)
        self._is_signaled = False

    def close(self) -> None:
        self._is_signaled = True  # Later calls of send_wakeup must not write to a closed descriptor.
        self._selector.close()
        os.close(self._read_fd)
        os.close(self.write_fd)


class BackgroundExecutor:
    """Runs blocking jobs outside the worker thread, and wakes that thread when a job completes."""

    def __init__(self, executor: Executor, send_wakeup: Callable[[], None]) -> None:
        self._executor = executor
        self._send_wakeup = send_wakeup

    def submit_job(self, job: Callable[[], T]) -> Future[T]:
        future = self._executor.submit(job)
        future.add_done_callback(lambda _: self._send_wakeup())
        return future

    def close(self) -> None:
        """Block until all submitted jobs have completed."""
        self._executor.shutdown()
