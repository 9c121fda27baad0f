"""Runs the blocking stages of a commit pipeline on other threads, so that the shard keeps applying input."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from streamflow.log.base import CommitResult
from streamflow.runtime.clock import DISTANT_PAST_MS
from streamflow.runtime.commit_pipeline import CommitPipeline, PendingCommit
from streamflow.runtime.wakeup import BackgroundExecutor


class BackgroundCommitter:
    """Keeps at most one transaction and one state store write in progress.

    ``verify_inputs`` blocks, and runs before each transaction. It raises ``LogUnavailable`` to prevent the commit.
    """

    def __init__(
        self,
        pipeline: CommitPipeline,
        executor: BackgroundExecutor,
        verify_inputs: Callable[[], None],
        read_monotonic_ms: Callable[[], int],
    ) -> None:
        self.pending: PendingCommit | None = None
        """The unacknowledged transaction. It remains set after a failure, when its outcome is unknown."""
        self.last_submitted_ms = DISTANT_PAST_MS
        self.last_acknowledged_ms = DISTANT_PAST_MS
        self._pipeline = pipeline
        self._executor = executor
        self._verify_inputs = verify_inputs
        self._read_monotonic_ms = read_monotonic_ms
        self._transaction_job: Future[CommitResult] | None = None
        self._store_job: Future[None] | None = None

    @property
    def is_writing_transaction(self) -> bool:
        return self._transaction_job is not None

    @property
    def is_storing_checkpoint(self) -> bool:
        return self._store_job is not None

    def submit_commit(self, pending: PendingCommit) -> None:
        self.pending = pending
        self.last_submitted_ms = pending.prepared_at_ms
        self._transaction_job = self._executor.submit_job(partial(self._write_transaction, pending))

    def poll_jobs(self) -> None:
        """Run the stage that follows each completed job. Raises the exception of a job that failed."""
        if self.pending and self._transaction_job and self._transaction_job.done():
            transaction_job = self._transaction_job
            self._transaction_job = None
            self._acknowledge_commit(self.pending, transaction_job.result())
        if self._store_job and self._store_job.done():
            store_job = self._store_job
            self._store_job = None
            store_job.result()
            self._pipeline.complete_checkpoint()

    def wait_for_jobs(self) -> None:
        """Block until no job uses the writer or the state store. The outcomes of the jobs are ignored."""
        for job in (self._transaction_job, self._store_job):
            if job:
                job.exception()

    def _write_transaction(self, pending: PendingCommit) -> CommitResult:
        self._verify_inputs()
        return self._pipeline.write_transaction(pending)

    def _acknowledge_commit(self, pending: PendingCommit, result: CommitResult) -> None:
        self.pending = None
        self.last_acknowledged_ms = self._read_monotonic_ms()
        self._pipeline.acknowledge_commit(pending, result)
        if pending.is_checkpoint:
            self._store_job = self._executor.submit_job(
                partial(self._pipeline.store_checkpoint, pending, result)
            )
