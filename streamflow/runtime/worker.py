"""The event loop of one member of a consumer group: steps the assigned shards and runs their activities."""

from __future__ import annotations

import logging
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamflow.compiler.planner import ProgramCache
from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.log import open_log
from streamflow.log.base import Log
from streamflow.program.version import Version
from streamflow.records import CounterLabel, Summary
from streamflow.runtime.activity_dispatcher import ActivityDispatcher
from streamflow.runtime.checkpoint_scheduler import CheckpointScheduler
from streamflow.runtime.clock import DISTANT_PAST_MS, SYSTEM_CLOCK, Clock, Instant
from streamflow.runtime.commit_policy import CommitPolicy
from streamflow.runtime.end_offset_poller import EndOffsetPoller
from streamflow.runtime.format_upgrade import FormatUpgrade
from streamflow.runtime.idle_detector import IdleDetector
from streamflow.runtime.recovery import ShardRecovery, StoreFactory
from streamflow.runtime.running_shard import ShardServices
from streamflow.runtime.shard_input import ShardInput
from streamflow.runtime.shard_loader import ShardLoader
from streamflow.runtime.shard_state import ShardState
from streamflow.runtime.shard_task import CommitListener, ShardTask
from streamflow.runtime.shared_watermarks import SharedWatermarks
from streamflow.runtime.snapshot import RuntimeSnapshot
from streamflow.runtime.store_directory import lock_store_directory
from streamflow.runtime.tuning import raise_descriptor_limit, tune_interpreter
from streamflow.runtime.wakeup import BackgroundExecutor, WakeupPipe
from streamflow.runtime.watermark_exchange import WatermarkExchange
from streamflow.settings import Settings
from streamflow.store.rocks import RocksStoreFactory

if TYPE_CHECKING:
    from streamflow.activities.registry import ActivityRegistry

logger = logging.getLogger("streamflow")

GROUP_POLL_INTERVAL_MS = 20
SNAPSHOT_INTERVAL_MS = 1000
MAX_CLOCK_REGRESSION_MS = 1000
"""A larger backward step of the wall clock makes the shards recover. After a smaller one, they only wait."""
DRAIN_TIMEOUT_MS = 10_000
"""How long a stopping worker waits for its activities."""


class Worker:
    """Runs all its shards on the thread that calls ``run``. Blocking I/O and activities use other threads.

    The keyword arguments replace the environment for a simulation, which calls ``run_step`` instead of ``run``.
    """

    def __init__(
        self,
        settings: Settings,
        version: Version,
        activities: ActivityRegistry,
        *,
        log: Log | None = None,
        store_factory: StoreFactory | None = None,
        programs: ProgramCache | None = None,
        executor: Executor | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        raise_descriptor_limit()
        self.settings = settings
        self.version = version
        self.clock = clock
        self.log = log or open_log(settings, version)
        self.tasks: dict[int, ShardTask] = {}
        self.summary = Summary()
        self.commit_listeners: list[CommitListener] = []
        self.snapshot_listeners: list[Callable[[RuntimeSnapshot], None]] = []
        """Each listener is called on the worker thread, every ``SNAPSHOT_INTERVAL_MS``."""

        shard_count = self.log.shard_count
        self._wakeup = WakeupPipe()
        self._executor = BackgroundExecutor(
            executor or ThreadPoolExecutor(4 * shard_count + 2, "streamflow"), self._wakeup.send_wakeup
        )
        self.dispatcher = ActivityDispatcher(
            activities, settings.activity_concurrency, self.log.send_to_inbox, self._wakeup.send_wakeup
        )
        self._shared_watermarks = SharedWatermarks(shard_count)
        self._watermark_exchange = WatermarkExchange(
            self._shared_watermarks, self._list_inputs, self._send_control_record
        )
        self._end_offset_poller = EndOffsetPoller(
            self.log, self._shared_watermarks, self._list_inputs, self._executor
        )
        self._idle_detector = IdleDetector(shard_count)
        recovery = ShardRecovery(
            self.log,
            programs or ProgramCache(version),
            activities.call_activity,
            self._compute_cache_budget(shard_count),
        )
        store_factory = store_factory or RocksStoreFactory(settings.memory.rocksdb_mb, shard_count)
        self._format_upgrade = FormatUpgrade(self.log, version.bundle.format, self._executor)
        self._loader = ShardLoader(
            settings,
            version,
            self.log,
            recovery,
            store_factory,
            clock.read_wall_ms,
            self._format_upgrade.resolve_app_format,
        )
        self._services = ShardServices(
            log=self.log,
            clock=clock,
            executor=self._executor,
            dispatcher=self.dispatcher,
            checkpoint_scheduler=CheckpointScheduler(settings.checkpoint_ms, shard_count),
            commit_policy=CommitPolicy(settings.commit_ms, self.log.min_commit_interval_ms),
            worker_counts=self.summary.counts,
            shared_watermarks=self._shared_watermarks,
            send_control_record=self._send_control_record,
        )

        self._store_directory = Path(settings.data_dir)
        self._now = clock.read_instant()
        self._group_polled_ms = DISTANT_PAST_MS
        self._snapshot_taken_ms = DISTANT_PAST_MS
        self._has_joined = False
        self._is_stopping = False
        self._connection_error: str | None = None
        self._fatal_error: StreamflowError | None = None

    def run(self, until_idle: bool = False) -> Summary:
        """Run until ``stop`` is called or, with ``until_idle``, until all input is processed. Call it once."""
        with ExitStack() as stack:
            stack.callback(self.close)
            stack.enter_context(tune_interpreter())
            if self.log.has_consumer_group:
                self._store_directory = stack.enter_context(lock_store_directory(self._store_directory))
            self.log.join_group(self, self._wakeup.write_fd)
            try:
                while not self._is_stopping and not (until_idle and self._poll_idle()):
                    self._poll_group()
                    if not self.run_step():
                        self._wait_for_work()
                self._drain_activities()
            finally:
                self._is_stopping = True
                self.release_shards(list(self.tasks), lost=sys.exception() is not None)
        if self._fatal_error:
            raise self._fatal_error
        return self.summary

    def stop(self) -> None:
        """Make ``run`` return after a clean shutdown. Safe to call from any thread and from a signal handler."""
        self._is_stopping = True
        self._wakeup.send_wakeup()

    def close(self) -> None:
        self.dispatcher.close()
        self._executor.close()
        self.log.close()
        self._wakeup.close()

    def get_status(self) -> dict[str, Any]:
        """Return the JSON document of the ``/status`` route. Safe to call from any thread."""
        shards = {
            index: {
                "phase": task.state.phase,
                "progress": list(task.progress),
                "trouble": task.recovery_reason,
            }
            for index, task in list(self.tasks.items())
        }
        are_all_running = all(shard["phase"] == ShardState.RUNNING.phase for shard in shards.values())
        return {
            "name": self.settings.name,
            "version": self.version.digest,
            "ready": self._has_joined
            and are_all_running
            and not (self._is_stopping or self._connection_error),
            "trouble": self._connection_error,
            "pending_upgrade": self._format_upgrade.pending_reason,
            "stopping": self._is_stopping,
            "quiet_ms": self.clock.read_monotonic_ms() - self._now.monotonic_ms,
            "activities": self.dispatcher.in_flight_count,
            "shards": shards,
        }

    def take_snapshot(self) -> RuntimeSnapshot:
        """Describe the worker for monitoring. Call it on the worker thread, or before ``run``."""
        now = self.clock.read_instant()
        in_flight_calls = Counter(request.activity for request in self.dispatcher.get_in_flight_requests())
        return RuntimeSnapshot(
            version=self.version.digest,
            shard_count=self.log.shard_count,
            has_joined=self._has_joined,
            is_stopping=self._is_stopping,
            connection_error=self._connection_error,
            input_blocked_reason=self.log.input_blocked_reason,
            pending_upgrade=self._format_upgrade.pending_reason,
            counts=list(self.summary.counts.items()),
            in_flight_calls={**dict.fromkeys(self.version.bundle.activities, 0), **in_flight_calls},
            shards=[self.tasks[index].take_snapshot(now) for index in sorted(self.tasks)],
        )

    # RebalanceListener

    def assign_shards(self, shards: Collection[int]) -> None:
        self._has_joined = True
        self._connection_error = None
        for index in shards:
            if index not in self.tasks and not self._is_stopping:
                self.tasks[index] = ShardTask(
                    index,
                    self._services,
                    load_shard=partial(
                        self._loader.load_shard, index, self._store_directory / f"shard-{index}"
                    ),
                    on_running=self._distribute_cache_budget,
                    on_committed=self._report_commit,
                )

    def release_shards(self, shards: Collection[int], lost: bool) -> None:
        """Close ``shards``, and keep stepping all tasks until they are closed. ``lost`` makes the close dirty."""
        if lost and not self._is_stopping:
            self._has_joined = False
            self._connection_error = "this worker lost its consumer group membership and its shard assignment"
            logger.warning("%s", self._connection_error)
        for index in self.tasks.keys() & set(shards):
            if lost:
                self.tasks[index].close_dirty()
            else:
                self.tasks[index].close_clean()
        while not self.tasks.keys().isdisjoint(shards):
            if not self.run_step():
                self._wait_for_work(max_wait_ms=5)

    # The event loop

    def run_step(self) -> bool:
        """Step each shard once. Return whether more work is ready immediately."""
        now = self._read_clock()
        self.dispatcher.collect_results()
        self._collect_end_offsets(now)
        has_more_work = False
        for task in list(self.tasks.values()):
            has_more_work |= self._step_task(task)
        now = self._read_clock()
        has_more_work |= self._watermark_exchange.exchange_watermarks(now.wall_ms)
        self._end_offset_poller.send_request_if_due(now)
        if self.snapshot_listeners and now.monotonic_ms >= self._snapshot_taken_ms + SNAPSHOT_INTERVAL_MS:
            self._snapshot_taken_ms = now.monotonic_ms
            snapshot = self.take_snapshot()
            for listener in self.snapshot_listeners:
                listener(snapshot)
        return has_more_work

    def _step_task(self, task: ShardTask) -> bool:
        now = self._read_clock()
        try:
            has_more_work = task.run_step(now)
        except StreamflowError as error:  # The task handles every error that a recovery can resolve.
            self._fatal_error = self._fatal_error or error
            self._is_stopping = True
            task.close_dirty()
            return False
        if task.state is ShardState.CLOSED:
            del self.tasks[task.index]
            self._clear_connection_error()
            self._distribute_cache_budget()
        return has_more_work

    def _read_clock(self) -> Instant:
        """Return the current time, after handling any regression of the wall clock."""
        now = self.clock.read_instant()
        regression_ms = self._now.wall_ms - now.wall_ms
        self._now = now
        if regression_ms > MAX_CLOCK_REGRESSION_MS:
            self._end_offset_poller.discard_request()
            self._idle_detector.discard_progress()
            self._shared_watermarks.discard_progress()
            for task in self.tasks.values():
                task.handle_clock_regression(f"the wall clock moved back by {regression_ms:,} ms", now)
        return now

    def _poll_group(self) -> None:
        if self._now.monotonic_ms >= self._group_polled_ms + GROUP_POLL_INTERVAL_MS:
            self._group_polled_ms = self._now.monotonic_ms
            self.log.poll_group()
            if self._has_joined:
                self._format_upgrade.negotiate_if_due(self._now)

    def _poll_idle(self) -> bool:
        are_shards_idle = self._idle_detector.poll_idle(self.tasks, self._now)
        return are_shards_idle and self._has_joined and not self.dispatcher.in_flight_count

    def _wait_for_work(self, max_wait_ms: int = 1000) -> None:
        now = self.clock.read_instant()
        delays_ms = [task.get_wait_ms(now) for task in self.tasks.values()]
        delays_ms += (self._end_offset_poller.get_wait_ms(now), self.log.poll_interval_ms, max_wait_ms)
        self._wakeup.wait_for_wakeup(max(min(delay for delay in delays_ms if delay is not None), 1))

    def _drain_activities(self) -> None:
        """Stop applying events, and wait up to ``DRAIN_TIMEOUT_MS`` for the outstanding activity calls."""
        deadline_ms = self.clock.read_monotonic_ms() + DRAIN_TIMEOUT_MS
        for task in self.tasks.values():
            task.start_draining()
        while (
            not self._fatal_error
            and self.clock.read_monotonic_ms() < deadline_ms
            and self.dispatcher.has_outstanding_requests()
        ):
            if not self.run_step():
                self._wait_for_work(max_wait_ms=20)

    def _list_inputs(self) -> list[ShardInput]:
        return [task.running.input for task in self.tasks.values() if task.running]

    def _collect_end_offsets(self, now: Instant) -> None:
        try:
            if self._end_offset_poller.collect_response(now):
                self._clear_connection_error()
        except LogUnavailable as error:
            if str(error) != self._connection_error:
                logger.warning("%s", error)
            if self.tasks:
                self._connection_error = str(error)

    def _clear_connection_error(self) -> None:
        """Clear the error unless it reports lost group membership, which only a new assignment resolves."""
        if self._has_joined:
            self._connection_error = None

    # Callbacks of the shards

    def _distribute_cache_budget(self) -> None:
        budget_bytes = self._compute_cache_budget(len(self.tasks))
        for task in self.tasks.values():
            if task.running:
                task.running.shard.cache.budget = budget_bytes

    def _compute_cache_budget(self, shard_count: int) -> int:
        return (self.settings.memory.cache_mb << 20) // max(shard_count, 1)

    def _send_control_record(self, destination: int, record: bytes) -> None:
        delivery = self.log.send_to_inbox(destination, record)
        delivery.add_done_callback(partial(_log_delivery_failure, destination))

    def _report_commit(self, counts: Mapping[CounterLabel, int], duration_ms: int, journal: bytes) -> None:
        self.summary.counts.update(counts)
        for listener in self.commit_listeners:
            listener(counts, duration_ms, journal)


def _log_delivery_failure(destination: int, delivery: Future[None]) -> None:
    if error := delivery.exception():
        logger.warning(
            "cannot send a watermark record to shard %d; it will be repeated: %s", destination, error
        )
