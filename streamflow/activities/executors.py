"""Executors for activities: a thread pool for synchronous functions and one event loop for async functions.

In both executors one worker drains the request queue, so a batch of fast calls costs one thread switch and no
Task or Future per call. Workers are added only while requests are queued and all workers are blocked. Each round
adds ``GROWTH_FACTOR`` times as many as the last, so 1,000 slow calls are running after a few rounds.

``concurrent.futures.ThreadPoolExecutor`` uses several times more CPU per batched call, never stops idle threads,
and joins its threads at exit, so a timed-out attempt that never returns would block shutdown.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any, TypeVar

from streamflow.activity_protocol import ActivityRequest

T = TypeVar("T")

GROWTH_FACTOR = 4
THREAD_IDLE_TIMEOUT_S = 30.0


@cache
def _start_loop(process_id: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="streamflow-async", daemon=True).start()
    return loop


_loop_lock = threading.Lock()


def get_shared_loop() -> asyncio.AbstractEventLoop:
    """Returns the process-wide event loop. Activities cache sessions and pools that are bound to this loop."""
    with _loop_lock:
        return _start_loop(os.getpid())


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, get_shared_loop()).result()


class AsyncExecutor:
    def __init__(self, drain: Callable[[deque[ActivityRequest]], Coroutine[Any, Any, None]]) -> None:
        self.queue: deque[ActivityRequest] = deque()
        self._drain = drain
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_scheduled = False

    def wake_workers(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop = self._loop or get_shared_loop()
            self._loop.call_soon_threadsafe(self._add_workers, self._loop, 1)

    def _add_workers(self, loop: asyncio.AbstractEventLoop, count: int) -> None:
        self._is_scheduled = False  # Cleared before reading the queue, so a later request schedules a wakeup.
        if self.queue:
            for _ in range(min(count, len(self.queue))):
                task = loop.create_task(self._drain(self.queue))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            self._is_scheduled = True
            # The callback runs after the new tasks have finished or suspended.
            loop.call_soon(self._add_workers, loop, count * GROWTH_FACTOR)

    def cancel_task(self, select_task: Callable[[], asyncio.Task[Any] | None]) -> None:
        """Cancels the task that ``select_task`` returns. Both run in one loop callback, to avoid a race."""
        if self._loop:
            self._loop.call_soon_threadsafe(lambda: (task := select_task()) and task.cancel())

    def close(self) -> None:
        self.queue.clear()
        if self._loop:
            self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in self._tasks])


class ThreadExecutor:
    def __init__(self, drain: Callable[[deque[ActivityRequest]], None], max_threads: int) -> None:
        self.queue: deque[ActivityRequest] = deque()
        self._drain = drain
        self._max_threads = max_threads
        self._lock = threading.Lock()
        self._idle_locks: list[threading.Lock] = []
        """The lock that each idle thread blocks on. LIFO wakeup lets the oldest threads time out and exit."""
        self._thread_count = 0
        self._starting_count = 0
        """Number of threads that were activated and have not yet started to drain the queue."""
        self._growth_step = 1
        self._closed = False

    def wake_workers(self) -> None:
        self._growth_step = 1
        if not self._starting_count:
            self._activate_threads(1)

    def add_workers_if_blocked(self) -> None:
        """Activates more threads if requests are still queued, which means that all workers are blocked."""
        if self.queue and not self._starting_count:
            self._growth_step = min(self._growth_step * GROWTH_FACTOR, len(self.queue)) or 1
            self._activate_threads(self._growth_step)

    def _activate_threads(self, count: int) -> None:
        for _ in range(count):
            with self._lock:
                if not self.queue or not (self._idle_locks or self._thread_count < self._max_threads):
                    return
                self._starting_count += 1
                if self._idle_locks:
                    self._idle_locks.pop().release()
                    continue
                self._thread_count += 1
            try:
                threading.Thread(target=self._run_worker, name="streamflow-activity", daemon=True).start()
            except RuntimeError:  # The OS thread limit is reached, so requests wait for the existing threads.
                with self._lock:
                    self._thread_count -= 1
                    self._starting_count -= 1
                return

    def _run_worker(self) -> None:
        idle_lock = threading.Lock()
        idle_lock.acquire()
        while True:
            with self._lock:
                self._starting_count -= 1
            self._drain(self.queue)
            with self._lock:
                if self._closed:
                    return
                self._idle_locks.append(idle_lock)
            if not idle_lock.acquire(timeout=THREAD_IDLE_TIMEOUT_S):
                with self._lock:
                    if idle_lock in self._idle_locks:
                        self._idle_locks.remove(idle_lock)
                        self._thread_count -= 1
                        return
                idle_lock.acquire()  # Another thread released the lock just as the timeout expired.

    def close(self) -> None:
        self.queue.clear()
        with self._lock:
            self._closed = True
            while self._idle_locks:
                self._idle_locks.pop().release()
