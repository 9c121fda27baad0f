"""The stages of a commit, shared by the worker, the file run and the test driver.

1. ``prepare_commit`` drains the engine's batch and assigns the next journal entry number.
2. ``write_transaction`` writes the journal entry, outputs, dead letters, replies, inbox records and checkpoint
   rows to the log in one transaction.
3. ``acknowledge_commit`` records the entry's offset and notifies the listener. The batch's activities may start
   only from this stage on.

A checkpoint has two more stages:

4. ``store_checkpoint`` writes the rows to the state store and trims the log. The store is therefore never ahead
   of the log.
5. ``complete_checkpoint`` drops the in-memory copy of the rows.

Stages 2 and 4 block, and do not access the engine. A worker runs them on other threads (see
``background_committer``). If any stage fails, the pipeline and its shard must be discarded and recovered.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from streamflow._core.input.partition_buffer import split_records
from streamflow._core.shard.shard import Batch
from streamflow.activity_protocol import ActivityResult
from streamflow.log.base import CHUNK_BYTES, Commit, CommitResult, Partition, ShardWriter
from streamflow.records import CounterLabel
from streamflow.runtime.journal import Checkpoint, Positions
from streamflow.runtime.state_manager import ShardStateManager


@dataclass(slots=True)
class PendingCommit:
    """A transaction that has been prepared and is not yet acknowledged.

    If writing it fails, its outcome is unknown until ``is_last_entry`` is checked after the recovery.
    """

    batch: Batch
    commit: Commit
    writer_id: str
    entry_number: int
    prepared_at_ms: int
    """The monotonic time from which the duration of the commit is measured."""
    consumed_offsets: Mapping[Partition, int]
    """The first unapplied offset of each partition that the shard reads."""
    forwarded_record_count: int
    applied_results: Sequence[ActivityResult]
    """The activity results in the batch. They must be applied again if the transaction is aborted."""

    @property
    def is_checkpoint(self) -> bool:
        return self.commit.rows is not None

    def is_last_entry(self, last_entry: Checkpoint) -> bool:
        """Return whether ``last_entry`` of a recovered shard is this transaction, which has then committed."""
        return (last_entry.writer, last_entry.number) == (self.writer_id, self.entry_number)

    def compute_counts(self, unpublished_count: int = 0) -> dict[CounterLabel, int]:
        """Return the counter increments. ``unpublished_count`` outputs were rejected by their topics."""
        counts = self.batch.counts | {("forwarded",): self.forwarded_record_count}
        if unpublished_count:
            counts["emitted",] -= unpublished_count
            counts["dead_letters", "not_published"] = unpublished_count
        return counts


class CommitPipeline:
    """Commits the batches of one shard through one writer. ``on_committed`` is called in stage 3."""

    def __init__(
        self,
        state_manager: ShardStateManager,
        writer: ShardWriter,
        on_committed: Callable[[PendingCommit, CommitResult], None],
    ) -> None:
        self._state_manager = state_manager
        self._writer = writer
        self._on_committed = on_committed
        self._writer_id = secrets.token_hex(4)

    def prepare_commit(
        self,
        positions: Positions,
        consumed_offsets: Mapping[Partition, int],
        *,
        checkpoint: bool,
        prepared_at_ms: int = 0,
        query_replies: bytes = b"",
        forwarded_records: Sequence[tuple[int, bytes]] = (),
        forwarded_record_count: int = 0,
        applied_results: Sequence[ActivityResult] = (),
    ) -> PendingCommit:
        """Stage 1. ``forwarded_records`` holds pairs of a destination shard and packed records."""
        batch = self._state_manager.shard.drain_batch()
        commit = self._state_manager.prepare_commit(batch, positions, self._writer_id, checkpoint=checkpoint)
        commit.replies += query_replies
        commit.inbox = list(forwarded_records)
        for destination, messages in batch.messages.items():
            commit.inbox += [(destination, chunk) for chunk in split_records(messages, CHUNK_BYTES)]
        return PendingCommit(
            batch=batch,
            commit=commit,
            writer_id=self._writer_id,
            entry_number=self._state_manager.last_entry.number,
            prepared_at_ms=prepared_at_ms,
            consumed_offsets=consumed_offsets,
            forwarded_record_count=forwarded_record_count,
            applied_results=applied_results,
        )

    def write_transaction(self, pending: PendingCommit) -> CommitResult:
        """Stage 2. Blocks. After ``LogUnavailable``, the outcome of the transaction is unknown."""
        return self._writer.commit(pending.commit)

    def acknowledge_commit(self, pending: PendingCommit, result: CommitResult) -> None:
        """Stage 3."""
        self._state_manager.last_entry.offset = result.journal_offset
        self._on_committed(pending, result)

    def store_checkpoint(self, pending: PendingCommit, result: CommitResult) -> None:
        """Stage 4. Blocks. Later commits may proceed meanwhile, but no other checkpoint."""
        assert pending.commit.rows is not None
        self._state_manager.write_checkpoint(pending.commit.rows, result.snapshots_end)
        self._writer.trim_log(pending.consumed_offsets, self._state_manager.pending_checkpoint.offset)

    def complete_checkpoint(self) -> None:
        """Stage 5."""
        self._state_manager.complete_checkpoint()

    def run_remaining_stages(self, pending: PendingCommit) -> None:
        """Run stages 2 to 5 on the calling thread."""
        result = self.write_transaction(pending)
        self.acknowledge_commit(pending, result)
        if pending.is_checkpoint:
            self.store_checkpoint(pending, result)
            self.complete_checkpoint()
