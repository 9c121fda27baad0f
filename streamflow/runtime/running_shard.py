"""A recovered shard on a worker: applies input, answers queries and decides when to commit.

Everything that is valid only until the next failure belongs to ``RunningShard``. Its ``ShardTask`` handles a
failure by dropping the whole object and recovering a new one from the log.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from streamflow._core.input.partition_merger import MergeStatus
from streamflow.activity_protocol import ActivityResult
from streamflow.log.base import CommitResult, InputPartition, WorkerLog
from streamflow.records import CounterLabel
from streamflow.runtime.activity_dispatcher import ActivityDispatcher, ShardActivities
from streamflow.runtime.background_committer import BackgroundCommitter
from streamflow.runtime.checkpoint_scheduler import CheckpointScheduler
from streamflow.runtime.clock import Clock, Instant
from streamflow.runtime.commit_pipeline import CommitPipeline, PendingCommit
from streamflow.runtime.commit_policy import INPUT_LINGER_MS, CommitAction, CommitPolicy
from streamflow.runtime.open_requests import resolve_open_requests
from streamflow.runtime.partition_discovery import PartitionDiscovery
from streamflow.runtime.queries import answer_query
from streamflow.runtime.shard_input import ShardInput
from streamflow.runtime.shard_loader import RecoveredShard
from streamflow.runtime.shared_watermarks import SharedWatermarks
from streamflow.runtime.snapshot import RunningShardSnapshot
from streamflow.runtime.wakeup import BackgroundExecutor
from streamflow.store.rocks import RocksStore

MAX_INPUTS_PER_STEP = 2000
"""Bounds the time for which one shard delays the other shards of its worker."""
IDLE_RETRY_HORIZON_MS = 10_000
"""A shard with an activity retry due within this time is not idle."""
MIN_REPORTED_WAIT_MS = 2000
"""A shorter wait for a watermark is normal, and its holder is not reported."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ShardServices:
    """The collaborators that all shards of a worker share."""

    log: WorkerLog
    clock: Clock
    executor: BackgroundExecutor
    dispatcher: ActivityDispatcher
    checkpoint_scheduler: CheckpointScheduler
    commit_policy: CommitPolicy
    worker_counts: Mapping[CounterLabel, int]
    """The worker's committed counters, which the ``pulse`` query returns."""
    shared_watermarks: SharedWatermarks
    send_control_record: Callable[[int, bytes], None]
    """Writes a watermark or a watermark request to the inbox of a shard."""


class UncommittedWork(NamedTuple):
    """What outlives a ``RunningShard``, because a recovery from the log cannot reproduce it."""

    applied_results: list[ActivityResult]
    """Activity results that were applied, but are in no transaction."""
    in_doubt_commit: PendingCommit | None


class RunningShard:
    """Runs on the worker thread, and never blocks except in ``close``.

    Any method may raise ``LogUnavailable``, after which only ``stop_processing`` and ``close`` may be called.
    ``on_committed`` is called for each acknowledged commit.
    """

    def __init__(
        self,
        recovered: RecoveredShard,
        services: ShardServices,
        activities: ShardActivities,
        on_committed: Callable[[PendingCommit, CommitResult], None],
        replay_duration_ms: int,
    ) -> None:
        clock = services.clock
        now = clock.read_instant()
        self.shard = recovered.state_manager.shard
        self.input = ShardInput(
            services.log,
            self.shard,
            recovered.state_manager.last_entry.positions,
            recovered.partitions,
            services.shared_watermarks,
            clock.read_wall_ms,
        )
        self._recovered = recovered
        self._services = services
        self._activities = activities
        self._on_committed = on_committed
        self._program = self.shard.program
        self._started_wall_ms = now.wall_ms
        self._pipeline = CommitPipeline(recovered.state_manager, recovered.writer, self._handle_commit)
        self._committer = BackgroundCommitter(
            self._pipeline, services.executor, self._verify_topic_ids, clock.read_monotonic_ms
        )
        self._discovery = PartitionDiscovery(
            recovered.partitions,
            self._resolve_partitions,
            services.log.fetch_start_offsets,
            services.executor,
            now.monotonic_ms,
        )
        # The requests that this worker has no call and no result for were started by a previous owner.
        self._inherited_request_ids = (
            recovered.open_request_ids
            - services.dispatcher.get_in_flight_ids(self.shard.index)
            - {result.id for result in activities.pending_results}
        )
        self._applied_results: list[ActivityResult] = []
        self._query_replies: list[bytes] = []
        self._merge_status = MergeStatus.IDLE
        self._has_expired_rows = False
        self._linger_until_ms: int | None = None
        self._last_known_timer_ms: int | None = None
        self._last_unblocked_wall_ms = now.wall_ms
        services.checkpoint_scheduler.add_shard(self.shard.index, now.monotonic_ms, replay_duration_ms)

    @property
    def is_committing(self) -> bool:
        return self._committer.is_writing_transaction or self._committer.is_storing_checkpoint

    @property
    def is_lingering(self) -> bool:
        """Whether input should stay unread for now. See ``CommitPolicy.should_linger``."""
        return self._linger_until_ms is not None

    @property
    def is_busy(self) -> bool:
        return self.is_committing or self._merge_status == MergeStatus.MORE or self._has_expired_rows

    @property
    def has_new_version(self) -> bool:
        """Whether another version has been activated, which may read other topics."""
        return self.shard.program is not self._program

    def count_uncommitted_requests(self) -> int:
        pending = self._committer.pending
        return self.shard.pending_request_count + (len(pending.batch.requests) if pending else 0)

    def has_changed_since_checkpoint(self) -> bool:
        state_manager = self._recovered.state_manager
        return (
            self.input.build_positions().inputs != state_manager.last_entry.positions.inputs
            or self.shard.has_batch
            or self.shard.dirty_bytes > 0
            or state_manager.last_entry.number > state_manager.checkpoint_entry_number
        )

    def poll_idle(self, since_wall_ms: int, wall_ms: int) -> bool:
        """Return whether all input written before ``since_wall_ms`` is committed, and no work is outstanding."""
        if self.is_busy or self._activities.pending_results or self._inherited_request_ids:
            return False
        next_retry_ms = self.shard.next_retry
        return (
            self.input.poll_caught_up(since_wall_ms)
            and self._merge_status == MergeStatus.IDLE
            and not self.shard.has_batch
            and (next_retry_ms is None or next_retry_ms > wall_ms + IDLE_RETRY_HORIZON_MS)
        )

    def get_wait_ms(self, now: Instant) -> int | None:
        """Return the time until the next step is due, or ``None`` if only a wakeup can create work."""
        if self._linger_until_ms is not None:
            return self._linger_until_ms - now.monotonic_ms
        is_full = self._merge_status == MergeStatus.FULL
        if is_full and self._committer.pending:
            return None
        delays_ms = []
        if not is_full and (retry_ms := self.shard.next_retry) is not None:
            delays_ms.append(retry_ms - now.wall_ms)
        if self._merge_status == MergeStatus.IDLE and (timer_ms := self.shard.next_timer) is not None:
            delays_ms.append(timer_ms + 1 - now.wall_ms)
        if not self._committer.is_writing_transaction and self._has_data_to_commit():
            delays_ms.append(self._compute_commit_time_ms() - now.monotonic_ms)
        return min(delays_ms, default=None)

    def take_snapshot(self, now: Instant) -> RunningShardSnapshot:
        shard = self.shard
        store = self._recovered.state_manager.store
        timer_ms = shard.next_timer
        if timer_ms is None or timer_ms >= 0:  # The value is negative while unknown, just after a checkpoint.
            self._last_known_timer_ms = timer_ms
        timer_ms = self._last_known_timer_ms
        watermark_wait_ms = 0
        holder = None
        if lowest := self.input.find_lowest_watermark():
            # Watermarks are sent only on request, so an old one does not imply a long wait.
            watermark_ms, holder = lowest
            watermark_wait_ms = now.wall_ms - max(watermark_ms, self._last_unblocked_wall_ms)
        else:
            self._last_unblocked_wall_ms = now.wall_ms
        log_wait_ms = now.wall_ms - max(self.input.end_offsets_time_ms, self._started_wall_ms)
        if self._committer.pending:
            log_wait_ms = max(log_wait_ms, now.monotonic_ms - self._committer.pending.prepared_at_ms)
        return RunningShardSnapshot(
            version=shard.versions[-1],
            lag=self.input.lag,
            timer_overdue_ms=0 if timer_ms is None else max(now.wall_ms - timer_ms, 0),
            watermark_wait_ms=max(watermark_wait_ms, 0),
            watermark_holder=holder if watermark_wait_ms >= MIN_REPORTED_WAIT_MS else None,
            log_wait_ms=max(log_wait_ms, 0),
            gauges=list(shard.gauges.items()),
            cache_bytes=shard.cache.cost,
            cache_miss_count=shard.cache.misses,
            disk_bytes=store.disk_bytes if isinstance(store, RocksStore) else 0,
        )

    # Processing

    def poll_commits(self, now: Instant) -> None:
        """Advance the commits in progress, and end a linger period that has elapsed."""
        self._committer.poll_jobs()
        if self._linger_until_ms is not None and now.monotonic_ms >= self._linger_until_ms:
            self._linger_until_ms = None

    def process_input(self, now: Instant, *, is_draining: bool) -> bool:
        """Apply one bounded portion of input, and commit if that is due. Return whether more work is ready.

        With ``is_draining``, activity results and messages are applied, but no events and no timers.
        """
        shard = self.shard
        shard.wall = now.wall_ms
        is_cache_full = shard.needs_checkpoint
        previous_event_count = shard.event_count
        if is_cache_full or shard.is_batch_full():
            self._merge_status = MergeStatus.FULL
        else:
            self._apply_input(now, is_draining=is_draining)
            self._exchange_watermarks(now)
            self._answer_queries(now)
            self._resolve_inherited_requests()
            is_urgent = self.input.has_missing_partitions
            if added_partitions := self._discovery.poll_added_partitions(
                now.monotonic_ms, is_urgent=is_urgent
            ):
                self.input.add_partitions(added_partitions)
        self._has_expired_rows = is_cache_full or shard.delete_expired_rows()
        has_more_work = (
            (self._has_expired_rows and not is_cache_full)
            or shard.event_count > previous_event_count
            or self._merge_status == MergeStatus.MORE
        )
        if not self._committer.is_writing_transaction:
            self._commit_if_due(now, is_cache_full=is_cache_full)
        return has_more_work

    def _apply_input(self, now: Instant, *, is_draining: bool) -> None:
        shard = self.shard
        services = self._services
        started_ms = services.clock.read_monotonic_ms()
        if results := self._activities.pending_results:
            shard.apply_results(results)
            self._applied_results += results
            results.clear()
        self.input.read_input(now.wall_ms)
        max_requests = 0
        if not is_draining:
            max_requests = services.dispatcher.get_capacity(shard.index) + shard.pending_request_count
        self._merge_status = self.input.apply_input(now.wall_ms, MAX_INPUTS_PER_STEP, max_requests)
        duration_ms = services.clock.read_monotonic_ms() - started_ms
        services.checkpoint_scheduler.record_processing_time(shard.index, duration_ms)

    def _exchange_watermarks(self, now: Instant) -> None:
        watermarks = self.input.watermarks
        records = list(watermarks.create_requests(self.input.required_watermark_ms, now.wall_ms))
        # A watermark must not reach an inbox before the forwarded records that it covers.
        pending = self._committer.pending
        if not self.input.has_records_to_forward and not (pending and pending.forwarded_record_count):
            records += watermarks.create_watermarks(self.input.build_watermark)
        for destination, record in records:
            self._services.send_control_record(destination, record)

    def _answer_queries(self, now: Instant) -> None:
        while query := self.input.pop_ready_query(now.wall_ms):
            reply = answer_query(self.shard, query, self.input.lag, self._services.worker_counts)
            self._query_replies.append(reply)

    def _resolve_inherited_requests(self) -> None:
        """Resolve the previous owner's requests, once any results that it left in the inbox have been read."""
        if self._inherited_request_ids and self.input.inbox_caught_up_at_ms >= self._started_wall_ms:
            resolution = resolve_open_requests(self.shard, self._inherited_request_ids)
            self._inherited_request_ids = set()
            self._activities.pending_results += resolution.unknown_results
            self._services.dispatcher.start_requests(self.shard.index, resolution.requests_to_restart)

    def _resolve_partitions(self) -> list[InputPartition]:
        return self._services.log.resolve_input_partitions(
            self.shard.index, self._program, self.shard.awaited_types
        )

    # Committing

    def submit_commit(self, now: Instant, *, checkpoint: bool) -> None:
        """Prepare a commit of everything applied so far, and start writing it in the background."""
        forwarded = self.input.drain_forwarded_records()
        positions = self.input.build_positions()
        pending = self._pipeline.prepare_commit(
            positions,
            self.input.get_consumed_offsets(positions),
            checkpoint=checkpoint,
            prepared_at_ms=now.monotonic_ms,
            query_replies=b"".join(self._query_replies),
            forwarded_records=forwarded.inbox_records,
            forwarded_record_count=forwarded.event_count,
            applied_results=self._applied_results,
        )
        self._applied_results = []
        self._query_replies = []
        if checkpoint:
            self._services.checkpoint_scheduler.record_checkpoint(self.shard.index, now.monotonic_ms)
        if self._services.commit_policy.should_linger(
            self._merge_status,
            has_single_input=self.input.has_single_input,
            journal_bytes=len(pending.commit.journal),
        ):
            self._linger_until_ms = now.monotonic_ms + INPUT_LINGER_MS
        self._committer.submit_commit(pending)

    def _commit_if_due(self, now: Instant, *, is_cache_full: bool) -> None:
        scheduler = self._services.checkpoint_scheduler
        is_checkpoint_due = scheduler.is_checkpoint_due(self.shard.index, now.monotonic_ms)
        action = self._services.commit_policy.choose_action(
            is_commit_due=self._has_data_to_commit() and now.monotonic_ms >= self._compute_commit_time_ms(),
            is_checkpoint_due=is_checkpoint_due,
            has_state_changes=is_checkpoint_due and self.has_changed_since_checkpoint(),
            is_cache_full=is_cache_full,
            is_storing_checkpoint=self._committer.is_storing_checkpoint,
        )
        if action is CommitAction.WAIT:
            return
        if action is CommitAction.SKIP_CHECKPOINT:
            scheduler.record_checkpoint(self.shard.index, now.monotonic_ms)
        else:
            self.submit_commit(now, checkpoint=action is CommitAction.CHECKPOINT)

    def _has_data_to_commit(self) -> bool:
        return self.shard.has_batch or bool(self._query_replies) or self.input.has_records_to_forward

    def _compute_commit_time_ms(self) -> int:
        return self._services.commit_policy.compute_commit_time_ms(
            self._merge_status,
            last_submitted_ms=self._committer.last_submitted_ms,
            last_acknowledged_ms=self._committer.last_acknowledged_ms,
            expects_results=self._activities.in_flight_count > 0 and not self.shard.is_batch_full(),
            has_backlog=self.input.has_backlog,
            has_records_to_forward=self.input.has_records_to_forward,
        )

    def _verify_topic_ids(self) -> None:
        self._services.log.verify_topic_ids(self._discovery.partitions)

    def _handle_commit(self, pending: PendingCommit, result: CommitResult) -> None:
        if self._linger_until_ms is not None:
            min_interval_ms = self._services.commit_policy.min_interval_ms
            self._linger_until_ms = self._committer.last_acknowledged_ms + min_interval_ms
        self._services.log.store_group_offsets(pending.consumed_offsets)
        self._on_committed(pending, result)

    # Closing

    def stop_processing(self) -> UncommittedWork:
        """Close the readers, and return the work that must be carried over. ``close`` must follow."""
        self._services.checkpoint_scheduler.remove_shard(self.shard.index)
        self.input.close()
        return UncommittedWork(self._applied_results, self._committer.pending)

    def close(self) -> None:
        """Wait for the background jobs, and then close the writer and the state store. Blocks."""
        self._committer.wait_for_jobs()
        self._recovered.close()
