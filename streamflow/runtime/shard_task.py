"""The state machine of one shard that is assigned to a worker. ``shard_state`` has the diagram.

``run_step`` never blocks. Recovery and release run as background jobs, at most one at a time for each shard.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from enum import Enum, auto
from functools import partial

from streamflow.errors import LogUnavailable
from streamflow.log.base import CommitResult
from streamflow.log.errors import ShardRevoked
from streamflow.records import CounterLabel
from streamflow.runtime.clock import DISTANT_PAST_MS, Instant
from streamflow.runtime.commit_pipeline import PendingCommit
from streamflow.runtime.running_shard import RunningShard, ShardServices
from streamflow.runtime.shard_loader import RecoveredShard
from streamflow.runtime.shard_state import ShardState, check_transition
from streamflow.runtime.snapshot import RecoveryProgress, ShardSnapshot
from streamflow.runtime.state_manager import ProgressCallback

logger = logging.getLogger("streamflow")

RECOVERY_BACKOFF_MS = (0, 200, 1000, 3000)
"""The delay before a recovery, by the number of consecutive failures. The last value repeats."""

CommitListener = Callable[[Mapping[CounterLabel, int], int, bytes], None]
"""Receives the counter increments of a commit, its duration in milliseconds, and its journal records."""


class CloseMode(Enum):
    CLEAN = auto()
    """The worker still owns the shard, and commits a final checkpoint."""
    DIRTY = auto()
    """The worker has lost the shard or has failed, and starts no further commit."""


class ShardTask:
    """Recovers a shard, runs it, and recovers it again after each failure, until it is closed.

    The task holds only what must survive a failure. ``load_shard`` blocks, and performs one recovery.
    ``on_running`` is called after each recovery, and ``on_committed`` exactly once for each successful commit.
    """

    def __init__(
        self,
        index: int,
        services: ShardServices,
        *,
        load_shard: Callable[[ProgressCallback], RecoveredShard],
        on_running: Callable[[], None],
        on_committed: CommitListener,
    ) -> None:
        self.index = index
        self.state = ShardState.RECOVERING
        self.running: RunningShard | None = None
        """Set in the states RUNNING and SUSPENDING."""
        self.progress = RecoveryProgress()
        self.recovery_reason: str | None = None
        """The failure that caused the current recovery."""
        self.recovery_count = 0
        self.last_active_wall_ms = services.clock.read_wall_ms()
        """The time of the last commit that journaled or forwarded a record."""
        self.activities = services.dispatcher.register_shard(index, self._count_uncommitted_requests)
        self._services = services
        self._load_shard = load_shard
        self._on_running = on_running
        self._on_committed = on_committed
        self._state_entered_ms = services.clock.read_monotonic_ms()
        self._close_mode: CloseMode | None = None
        self._is_draining = False
        self._recovered_app_format = 0
        self._recovery_job: Future[RecoveredShard] | None = None
        self._release_job: Future[None] | None = None
        self._in_doubt_commit: PendingCommit | None = None
        self._consecutive_failure_count = 0
        self._recovery_due_ms = DISTANT_PAST_MS

    @property
    def is_busy(self) -> bool:
        return self.running.is_busy if self.running else bool(self._recovery_job or self._release_job)

    def get_wait_ms(self, now: Instant) -> int | None:
        """Return the time until the next step is due, or ``None`` if only a wakeup can create work."""
        if self.running:
            return self.running.get_wait_ms(now)
        return None if self.is_busy else self._recovery_due_ms - now.monotonic_ms

    def take_snapshot(self, now: Instant) -> ShardSnapshot:
        return ShardSnapshot(
            index=self.index,
            phase=self.state.phase,
            progress=self.progress,
            recovery_reason=self.recovery_reason,
            recovery_count=self.recovery_count,
            running=self.running.take_snapshot(now) if self.running else None,
        )

    # Requests from the worker

    def start_draining(self) -> None:
        """Stop applying events and timers. Activity results and messages are still applied."""
        self._is_draining = True

    def close_clean(self) -> None:
        """Request a final checkpoint and then the state CLOSED. An earlier ``close_dirty`` takes precedence."""
        self._close_mode = self._close_mode or CloseMode.CLEAN

    def close_dirty(self) -> None:
        """Request the state CLOSED without another commit."""
        self._close_mode = CloseMode.DIRTY

    def handle_clock_regression(self, reason: str, now: Instant) -> None:
        """Recover a running shard, because its watermarks and arrival times now lie in the future."""
        self.last_active_wall_ms = now.wall_ms
        self._recovery_due_ms = DISTANT_PAST_MS
        if self.running:
            self._handle_failure(reason, now)

    def run_step(self, now: Instant) -> bool:
        """Do the work that is possible without blocking. Return whether more work is ready immediately."""
        try:
            if self._recovery_job and self._recovery_job.done():
                self._complete_recovery(self._recovery_job)
            if self._release_job and self._release_job.done():
                self._complete_release(self._release_job)
            if self.running:
                return self._step_running_shard(self.running, now)
            if self.is_busy or self.state is ShardState.CLOSED:
                return False
            if self._close_mode:
                self._complete_close()
            elif now.monotonic_ms >= self._recovery_due_ms:
                self._start_recovery()
        except LogUnavailable as error:
            self._handle_failure(str(error), now)
        return False

    def _transition_to(self, target: ShardState) -> None:
        if target is not self.state:
            check_transition(self.index, self.state, target)
            self._state_entered_ms = self._services.clock.read_monotonic_ms()
            self.state = target

    # RECOVERING, RESTORING and REPLAYING

    def _start_recovery(self) -> None:
        job = partial(self._load_shard, self._report_recovery_progress)
        self._recovery_job = self._services.executor.submit_job(job)

    def _report_recovery_progress(self, phase: str, completed_count: int, total_count: int) -> None:
        """Called on the thread of the recovery job. The worker thread makes no transition while that job runs."""
        if self._close_mode:
            raise ShardRevoked(f"shard {self.index} was revoked from this worker during its recovery")
        self._transition_to(ShardState(phase))
        self.progress = RecoveryProgress(completed_count, total_count)

    def _complete_recovery(self, job: Future[RecoveredShard]) -> None:
        self._recovery_job = None
        try:
            recovered = job.result()
        except BaseException:
            self._transition_to(ShardState.RECOVERING)
            raise
        replay_duration_ms = 0
        if self.state is ShardState.REPLAYING:
            replay_duration_ms = self._services.clock.read_monotonic_ms() - self._state_entered_ms
        self._transition_to(ShardState.RUNNING)
        try:
            self._resolve_in_doubt_commit(recovered)
            self.running = RunningShard(
                recovered, self._services, self.activities, self._handle_acknowledgement, replay_duration_ms
            )
        except BaseException:
            self._start_release(recovered.close)
            raise
        self.recovery_reason = None
        self._recovered_app_format = recovered.app_format
        self._on_running()
        entry_number = recovered.state_manager.last_entry.number
        logger.info("shard %d is running, from entry %d", self.index, entry_number)

    def _resolve_in_doubt_commit(self, recovered: RecoveredShard) -> None:
        """Use the recovered journal to determine the outcome of the commit that failed."""
        pending = self._in_doubt_commit
        self._in_doubt_commit = None
        if pending is None:
            return
        if pending.is_last_entry(recovered.state_manager.last_entry):
            self._complete_commit(pending)
        else:
            self.activities.pending_results[:0] = pending.applied_results

    # RUNNING and SUSPENDING

    def _step_running_shard(self, running: RunningShard, now: Instant) -> bool:
        running.poll_commits(now)
        if running.is_lingering:
            return False
        # After a format upgrade, the next recovery activates the shard's version in the new format.
        has_new_format = self._services.log.app_format > self._recovered_app_format
        if self._close_mode or running.has_new_version or has_new_format:
            self._suspend_shard(running, now)
            return False
        return running.process_input(now, is_draining=self._is_draining)

    def _suspend_shard(self, running: RunningShard, now: Instant) -> None:
        self._transition_to(ShardState.SUSPENDING)
        if running.is_committing:
            return
        if self._close_mode is not CloseMode.DIRTY and running.has_changed_since_checkpoint():
            running.submit_commit(now, checkpoint=True)
        else:
            self._schedule_recovery(now)
            self._discard_running_shard(running)

    def _count_uncommitted_requests(self) -> int:
        return self.running.count_uncommitted_requests() if self.running else 0

    def _handle_acknowledgement(self, pending: PendingCommit, result: CommitResult) -> None:
        self._consecutive_failure_count = 0
        self._complete_commit(pending, result.unpublished_count)

    def _complete_commit(self, pending: PendingCommit, unpublished_count: int = 0) -> None:
        """Report a transaction that is known to have committed, and start its activities."""
        now = self._services.clock.read_instant()
        if pending.commit.journal or pending.forwarded_record_count:
            self.last_active_wall_ms = now.wall_ms
        duration_ms = now.monotonic_ms - pending.prepared_at_ms
        self._on_committed(pending.compute_counts(unpublished_count), duration_ms, pending.commit.journal)
        self._services.dispatcher.start_requests(self.index, pending.batch.requests)

    # Failure, RELEASING and CLOSED

    def _handle_failure(self, reason: str, now: Instant) -> None:
        if not self._close_mode:
            logger.warning("shard %d: %s; recovering", self.index, reason)
            self.recovery_count += 1
            self._consecutive_failure_count += 1
        self.recovery_reason = reason
        self._schedule_recovery(now)
        if self.running:
            self._discard_running_shard(self.running)

    def _schedule_recovery(self, now: Instant) -> None:
        backoff_index = min(max(self._consecutive_failure_count - 1, 0), len(RECOVERY_BACKOFF_MS) - 1)
        self._recovery_due_ms = now.monotonic_ms + RECOVERY_BACKOFF_MS[backoff_index]

    def _discard_running_shard(self, running: RunningShard) -> None:
        self.running = None
        applied_results, self._in_doubt_commit = running.stop_processing()
        self.activities.pending_results[:0] = applied_results
        self._start_release(running.close)

    def _start_release(self, close_resources: Callable[[], None]) -> None:
        self._transition_to(ShardState.RELEASING)
        self._release_job = self._services.executor.submit_job(close_resources)

    def _complete_release(self, job: Future[None]) -> None:
        self._release_job = None
        if not self._close_mode:
            self._transition_to(ShardState.RECOVERING)
        job.result()

    def _complete_close(self) -> None:
        """Forward every activity result that is not known to be committed to the next owner of the shard."""
        if self._in_doubt_commit:
            self.activities.pending_results[:0] = self._in_doubt_commit.applied_results
            self._in_doubt_commit = None
        self._services.dispatcher.unregister_shard(self.index)
        self._transition_to(ShardState.CLOSED)
