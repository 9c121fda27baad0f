"""A simulated worker process. Its background jobs and activities progress only when the simulator runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from devkit.simulation.log import SimulatedLog
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.errors import LogUnavailable
from streamflow.runtime.clock import Clock
from streamflow.runtime.worker import Worker
from streamflow.store import Store
from streamflow.store.memory import MemoryStore

if TYPE_CHECKING:
    from devkit.simulation.simulator import Simulator


class Crash(BaseException):
    """Terminates a simulated process at the point where it is raised."""


class DeferredFuture:
    """The subset of ``Future`` that a worker uses. Waiting for the result runs the job."""

    __slots__ = ("_error", "_value", "_work")

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work: Callable[[], Any] | None = work
        self._error: Exception | None = None
        self._value = None

    def done(self) -> bool:
        return self._work is None

    def add_done_callback(self, _: object) -> None:
        """Ignore the callback, because the simulator steps workers without waiting for wakeups."""

    def exception(self) -> Exception | None:
        if work := self._work:
            self._work = None
            try:
                self._value = work()
            except Exception as error:
                self._error = error
        return self._error

    def result(self) -> Any:
        if error := self.exception():
            raise error
        return self._value


class DeferredExecutor(Executor):
    def __init__(self) -> None:
        self.futures: list[DeferredFuture] = []

    def submit(self, fn: Any, /, *_: Any, **__: Any) -> Future[Any]:
        self.futures.append(DeferredFuture(fn))
        return cast("Future[Any]", self.futures[-1])


class UnsyncedStore(MemoryStore):
    """Models RocksDB without a write-ahead log: a crash may undo any number of the writes since it was opened."""

    def __init__(self) -> None:
        super().__init__()
        self.undo_log: list[list[tuple[bytes, bytes | None]]] = []

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        if rows := list(rows):
            self.undo_log.append([(row_key, self.get(row_key)) for row_key, _ in rows])
            super().write(rows)

    def roll_back_writes(self, write_count: int) -> None:
        for _ in range(write_count):
            super().write(self.undo_log.pop())
        self.close()

    def close(self) -> None:
        self.undo_log = []


class SimulatedStoreFactory:
    def __init__(self) -> None:
        self.stores: dict[Path, UnsyncedStore] = {}

    def open_store(self, directory: Path, *, write_ahead: bool = False) -> Store:
        return self.stores.setdefault(directory, UnsyncedStore())

    def delete_store(self, directory: Path) -> None:
        self.stores.pop(directory, None)


class SimulatedProcess:
    inbox_write_future: Future[None] = Future()

    def __init__(self, simulator: Simulator, store_factory: SimulatedStoreFactory) -> None:
        self.simulator = simulator
        self.store_factory = store_factory
        self.paused_until_ms = simulator.now
        self.last_heartbeat_ms = simulator.now
        self.newly_assigned_shards: set[int] = set()
        """The shards that were assigned to the process, and for which it has not opened a writer yet."""
        self.is_expelled = False
        self.is_leaving = False
        self.pending_inbox_writes: list[tuple[int, bytes]] = []
        self._requests: list[ActivityRequest] = []
        self._replies: list[tuple[int, ActivityRequest, ActivityResult]] = []
        self._executor = DeferredExecutor()
        started_ms = simulator.now
        self.worker = Worker(
            simulator.settings,
            simulator.app.version,
            cast(Any, self),
            log=cast(Any, SimulatedLog(self)),
            store_factory=store_factory,
            programs=simulator.programs,
            executor=self._executor,
            # The two clocks have different origins, so that code which confuses them fails.
            clock=Clock(lambda: simulator.now, lambda: simulator.now - started_ms),
        )

    @property
    def has_work(self) -> bool:
        return bool(
            self._requests
            or self._replies
            or self.pending_inbox_writes
            or self.worker.dispatcher.in_flight_count
        )

    def check_fault_point(self, fault_point: str) -> None:
        simulator = self.simulator
        if simulator.should_inject_fault(simulator.plan.fault_points.get(fault_point, 0)):
            crash = fault_point == "after store write" or simulator.random.random() < 0.4
            simulator.faults[f"{'crash' if crash else 'error'}: {fault_point}"] += 1
            raise Crash if crash else LogUnavailable(f"injected failure at fault point {fault_point!r}")

    def run_iteration(self) -> bool:
        """Step the worker, and complete a random subset of its pending work. Return whether to iterate again."""
        simulator = self.simulator
        jobs = self._executor.futures
        has_more_work = self.worker.run_step()
        draw_random = simulator.random.random
        probability = simulator.completion_probability
        if jobs:
            self._executor.futures = []
            for job in jobs:
                if draw_random() < probability:
                    job.exception()
                    has_more_work = True
                else:
                    self._executor.futures.append(job)
        while self.pending_inbox_writes and draw_random() < probability:
            shard, records = self.pending_inbox_writes.pop(0)
            simulator.cluster.topic_partitions["inbox", shard].records.append(records)
        while self._requests and draw_random() < probability:
            request = self._requests.pop(int(draw_random() * len(self._requests)))
            due_ms = simulator.now + simulator.random.choice((0, 0, 0, 100, 2000))
            self._replies.append((due_ms, request, simulator.execute_activity(request)))
        for reply in [reply for reply in self._replies if reply[0] <= simulator.now]:
            self._replies.remove(reply)
            self._deliver(*reply[1:])
            has_more_work = True
        return has_more_work

    def terminate(self) -> None:
        """Drop all pending work, and roll back a random number of unsynced store writes."""
        self.pending_inbox_writes = []
        self._replies = []
        self.worker.close()
        for store in self.store_factory.stores.values():
            store.roll_back_writes(self.simulator.random.randint(0, len(store.undo_log)))

    # The methods of ActivityRegistry and ActivityRunner that the worker calls

    def call_activity(self, request: ActivityRequest) -> ActivityResult:
        return self.simulator.app.activities.call_activity(request)

    def create_runner(
        self, deliver: Callable[[ActivityRequest, ActivityResult], None], concurrency: int
    ) -> SimulatedProcess:
        self._deliver = deliver
        return self

    def start_requests(self, requests: list[ActivityRequest]) -> None:
        self._requests += requests

    def close(self, timeout_s: float) -> None:
        self._requests = []
