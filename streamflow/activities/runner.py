"""Executes committed activity requests outside the engine's thread and delivers their results.

Every request produces one result: the activity's outcome or a timeout. A timed-out attempt is not interrupted,
because its side effect may be incomplete. It stops counting towards the concurrency limit, and a later success
is delivered as a second result with ``late`` set.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from time import monotonic, sleep
from typing import Any

from streamflow.activities.context import Context
from streamflow.activities.executors import AsyncExecutor, ThreadExecutor
from streamflow.activities.invocation import ActivityInvoker
from streamflow.activity_protocol import ActivityRequest, ActivityResult, find_timeout_result

GROWTH_INTERVAL_S = 0.001
"""Time that a queued request waits behind blocked threads before more threads are activated."""
DEADLINE_CHECK_INTERVAL_S = 0.02
"""Interval between checks of attempt and heartbeat timeouts."""


class ActivityRunner:
    """Runs up to ``concurrency`` requests at a time, and passes each result to ``deliver`` on any thread.

    ``reject_unknown`` returns the result of a request whose activity is not in ``invokers``.
    """

    def __init__(
        self,
        invokers: Mapping[str, ActivityInvoker],
        reject_unknown: Callable[[ActivityRequest], ActivityResult],
        deliver: Callable[[ActivityRequest, ActivityResult], None],
        concurrency: int,
    ) -> None:
        self._invokers = invokers
        self._reject_unknown = reject_unknown
        self._deliver = deliver
        self._concurrency = concurrency
        self._lock = threading.RLock()
        self._pending_ids: set[int] = set()
        """The ``id()`` of each request without a result. ``ActivityRequest.id`` is unique only per shard."""
        self._backlog: deque[ActivityRequest] = deque()
        """Pending requests that exceed the concurrency limit."""
        self._timed_attempts: dict[Context, asyncio.Task[Any] | bool] = {}
        """Attempts with a timeout, mapped to their task or ``True``. The thread that pops one delivers its result."""
        self._timed_out_tasks: dict[Context, asyncio.Task[Any]] = {}
        """Async attempts that are still running after their timeout, oldest first."""
        self._async_executor = AsyncExecutor(self._drain_queue_async)
        # Half of the threads are reserved for timed-out attempts that keep running.
        self._thread_executor = ThreadExecutor(self._drain_queue, max_threads=2 * concurrency)
        self._work_available = threading.Event()
        self._closed = False
        threading.Thread(target=self._run_supervisor, name="streamflow-deadlines", daemon=True).start()

    @property
    def in_flight_count(self) -> int:
        """Number of running or queued requests whose ``deliver`` call has not returned."""
        return len(self._pending_ids)

    def start_requests(self, requests: list[ActivityRequest]) -> None:
        with self._lock:
            self._pending_ids.update(map(id, requests))
            self._backlog.extend(requests)
            self._admit_backlog()

    def close(self, timeout_s: float) -> None:
        """Waits up to ``timeout_s`` for in-flight requests, then stops starting requests and delivering results."""
        deadline = monotonic() + timeout_s
        while self._pending_ids and monotonic() < deadline:
            sleep(GROWTH_INTERVAL_S)
        with self._lock:
            self._closed = True
            self._deliver = lambda request, result: None
            self._backlog.clear()
            self._thread_executor.close()
            self._async_executor.close()
        self._work_available.set()

    def _admit_backlog(self) -> bool:
        """Moves backlog requests to the executors, up to the concurrency limit. Returns whether any moved."""
        with self._lock:
            backlog = self._backlog
            async_queue = self._async_executor.queue
            thread_queue = self._thread_executor.queue
            capacity = min(len(backlog), self._concurrency - len(self._pending_ids) + len(backlog))
            if capacity <= 0 or self._closed:
                return False
            for _ in range(capacity):
                request = backlog.popleft()
                invoker = self._invokers.get(request.activity)
                (async_queue if invoker and invoker.is_async else thread_queue).append(request)
            if async_queue:
                self._async_executor.wake_workers()
            if thread_queue:
                self._thread_executor.wake_workers()
            self._work_available.set()
            return True

    def _iterate_requests(self, queue: deque[ActivityRequest]) -> Iterator[ActivityRequest]:
        while queue or (self._backlog and self._admit_backlog()):
            try:
                request = queue.popleft()
            except IndexError:
                continue
            yield request

    def _drain_queue(self, queue: deque[ActivityRequest]) -> None:
        for request in self._iterate_requests(queue):
            if (invoker := self._invokers.get(request.activity)) is None:
                self._finish_attempt(request, None, self._reject_unknown(request))
                continue
            context = self._begin_attempt(request, invoker, True)
            try:
                result = invoker.invoke_sync(request, context)
            except BaseException as error:
                result = invoker.make_failure_result(request, error)
            self._finish_attempt(request, context, result)

    async def _drain_queue_async(self, queue: deque[ActivityRequest]) -> None:
        task = asyncio.current_task()
        assert task
        for request in self._iterate_requests(queue):
            invoker = self._invokers[request.activity]
            context = self._begin_attempt(request, invoker, task)
            try:
                result = await invoker.invoke_async(request, context)
            except GeneratorExit:
                raise
            except BaseException as error:
                result = invoker.make_failure_result(request, error)
            self._finish_attempt(request, context, result)
            if task.cancelling():  # A pending cancellation must not affect the next request on this task.
                self._async_executor.wake_workers()
                return

    def _begin_attempt(
        self, request: ActivityRequest, invoker: ActivityInvoker, task: asyncio.Task[Any] | bool
    ) -> Context | None:
        if not (request.timeout_ms or request.heartbeat_ms):
            return Context(request) if invoker.takes_context else None
        context = Context(request)
        context.started_at = monotonic()
        self._timed_attempts[context] = task
        return context

    def _finish_attempt(
        self, request: ActivityRequest, context: Context | None, result: ActivityResult
    ) -> None:
        if context is None or not context.started_at or self._timed_attempts.pop(context, False):
            self._deliver(request, result)
            self._pending_ids.discard(id(request))
            return
        with self._lock:  # The supervisor holds the lock until it has delivered the timeout result.
            self._timed_out_tasks.pop(context, None)
            if result.failure is None:
                result.late = request
                self._deliver(request, result)

    def _run_supervisor(self) -> None:
        checked_at = 0.0
        while not self._closed:
            self._work_available.clear()
            if self._thread_executor.queue:
                sleep(GROWTH_INTERVAL_S)
                self._thread_executor.add_workers_if_blocked()
            else:
                self._work_available.wait(DEADLINE_CHECK_INTERVAL_S if self._pending_ids else None)
            if (now := monotonic()) - checked_at >= DEADLINE_CHECK_INTERVAL_S:
                checked_at = now
                self._check_deadlines(now)
                self._admit_backlog()

    def _check_deadlines(self, now: float) -> None:
        for context in list(self._timed_attempts):
            elapsed_ms = (now - context.started_at) * 1000
            heartbeat_age_ms = (now - (context.last_heartbeat_at or context.started_at)) * 1000
            if timeout := find_timeout_result(context.request, elapsed_ms, heartbeat_age_ms):
                self._time_out_attempt(context, timeout)

    def _time_out_attempt(self, context: Context, timeout: ActivityResult) -> None:
        with self._lock:
            task = self._timed_attempts.pop(context, False)
            if not task:
                return
            context.timed_out = True
            self._deliver(context.request, timeout)
            self._pending_ids.discard(id(context.request))
            if isinstance(task, asyncio.Task):
                self._timed_out_tasks[context] = task
                if len(self._timed_out_tasks) > self._concurrency:
                    self._async_executor.cancel_task(self._pop_oldest_timed_out_task)

    def _pop_oldest_timed_out_task(self) -> asyncio.Task[Any] | None:
        """Removes and returns the oldest timed-out task above the concurrency limit, to bound memory use."""
        with self._lock:
            if len(self._timed_out_tasks) <= self._concurrency:
                return None
            return self._timed_out_tasks.pop(next(iter(self._timed_out_tasks)))
