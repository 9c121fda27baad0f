"""Keeps a shard's engine, state store and journal position consistent with one another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from streamflow._core.shard.shard import Batch, Shard
from streamflow._core.state.write_batch import IndexedWriteBatch
from streamflow.errors import CorruptLog
from streamflow.log.base import Commit, RecoveryLog
from streamflow.records import read_wall_clock_ms
from streamflow.runtime import journal
from streamflow.runtime.journal import (
    CHECKPOINT_ROW,
    STORE_METADATA_ROW,
    Checkpoint,
    Entry,
    Positions,
    StoreMetadata,
)
from streamflow.store import WRITE_CHUNK_ROWS, Store
from streamflow.store.overlay import OverlayStore

ProgressCallback = Callable[[str, int, int], None]
"""Receives a phase, the completed count and the total count (0 if unknown). It may raise to abort the operation."""


def ignore_progress(phase: str, completed_count: int, total_count: int) -> None:
    """The default ``ProgressCallback``."""


@dataclass(slots=True)
class ShardStateManager:
    """A shard with its state store. The store holds the last checkpoint, and the engine all later changes."""

    log: RecoveryLog
    store: Store
    overlay: OverlayStore
    """The view through which the engine reads ``store``. It includes a checkpoint that is still being written."""
    shard: Shard
    last_entry: Checkpoint
    """The last journal entry that was replayed or prepared for commit."""
    checkpoint_entry_number: int
    """The number of the last journal entry whose changes are in ``store``."""
    pending_checkpoint: Checkpoint = field(default_factory=Checkpoint)
    """The entry number and journal offset of the most recently prepared checkpoint."""

    def replay_journal(self, *, spill: bool = False, progress: ProgressCallback = ignore_progress) -> None:
        """Apply and verify all entries after ``last_entry``. With ``spill``, call ``spill_rows`` after each."""
        for entry, records in self.read_entries():
            self.shard.replay_journal(records)
            self.verify_digest(entry, self.shard.drain_batch(outputs=False))
            if spill:
                self.spill_rows()
            progress("replaying", entry.number - self.checkpoint_entry_number, 0)

    def read_entries(self) -> Iterator[tuple[Entry, bytes]]:
        """Yield each entry after ``last_entry`` with its records, and advance ``last_entry`` to it."""
        for offset, header, records in self.log.read_journal(self.shard.index, self.last_entry.offset):
            entry = journal.decode_stored(header, Entry)
            expected_number = self.last_entry.number + 1
            if entry.number < expected_number:
                continue
            if entry.number > expected_number:
                raise CorruptLog(
                    f"shard {self.shard.index}: the journal lacks entries {expected_number:,} to "
                    f"{entry.number - 1:,}, and no checkpoint covers them"
                )
            self._advance_to_entry(entry, offset)
            yield entry, records

    def verify_digest(self, entry: Entry, batch: Batch) -> None:
        """Raise ``CorruptLog`` if ``batch``, the result of replaying ``entry``, has a different output digest."""
        if batch.digest != entry.digest:
            raise CorruptLog(
                f"shard {self.shard.index}: entry {entry.number:,} of the journal replays to other outputs than "
                f"streamflow {entry.release} recorded (digest {batch.digest:#x}, expected {entry.digest:#x})"
            )

    def spill_rows(self) -> None:
        """If the cache is full, write the changed rows to ``store`` without adding them to the snapshots."""
        if self.shard.needs_checkpoint:
            self.store.write(self._collect_changed_rows())
            self.shard.finish_checkpoint()

    def prepare_commit(
        self, batch: Batch, positions: Positions, writer_id: str, *, checkpoint: bool
    ) -> Commit:
        """Return ``batch`` as the next journal entry.

        After a ``checkpoint``, ``write_checkpoint`` and ``complete_checkpoint`` must precede the next checkpoint.
        """
        entry = Entry(
            format=journal.FORMAT,
            release=journal.RELEASE,
            writer=writer_id,
            number=self.last_entry.number + 1,
            digest=batch.digest,
            positions=positions,
        )
        self._advance_to_entry(entry, self.last_entry.offset)
        commit = Commit(
            journal.encode_stored(entry), batch.journal, batch.published, batch.dead_letters, batch.replies
        )
        if checkpoint:
            commit.rows = self._collect_changed_rows()
            self.overlay.rows = commit.rows
            self.shard.finish_checkpoint()
            self.pending_checkpoint = Checkpoint(number=entry.number, offset=self.last_entry.offset)
        return commit

    def write_checkpoint(self, rows: IndexedWriteBatch, snapshots_end: int) -> None:
        """Write the ``rows`` of a committed checkpoint to ``store``. Blocks."""
        metadata_rows = [build_metadata_row(self.log.identity, snapshots_end)]
        if not self.log.has_snapshots or len(rows) <= WRITE_CHUNK_ROWS:
            self.store.write(chain(rows, metadata_rows))
            return
        # Chunked writes are not atomic. After a crash, the restore from the snapshots completes them.
        record_partial_write(self.store, snapshots_end)
        for chunk in rows.iterate_chunks(WRITE_CHUNK_ROWS):
            self.store.write(chunk)
        self.store.write(metadata_rows)

    def complete_checkpoint(self) -> None:
        """Drop the overlay's rows, which ``write_checkpoint`` has written to ``store``."""
        self.overlay.rows = IndexedWriteBatch()
        self.checkpoint_entry_number = self.pending_checkpoint.number

    def _advance_to_entry(self, entry: Entry, offset: int) -> None:
        self.last_entry = Checkpoint(
            identity=self.log.identity,
            number=entry.number,
            offset=offset,
            positions=entry.positions,
            writer=entry.writer,
        )

    def _collect_changed_rows(self) -> IndexedWriteBatch:
        rows = self.shard.begin_checkpoint()
        rows.add(CHECKPOINT_ROW, journal.encode_stored(self.last_entry))
        return rows


def read_store_metadata(store: Store) -> StoreMetadata | None:
    row = store.get(STORE_METADATA_ROW)
    return None if row is None else journal.decode_stored(row, StoreMetadata)


def build_metadata_row(log_identity: str, snapshots_offset: int) -> tuple[bytes, bytes]:
    metadata = StoreMetadata(journal.FORMAT, log_identity, snapshots_offset, read_wall_clock_ms())
    return STORE_METADATA_ROW, journal.encode_stored(metadata)


def record_partial_write(store: Store, snapshots_offset: int) -> None:
    """Record in ``store`` that it is about to receive rows from the snapshots up to ``snapshots_offset``."""
    metadata = journal.decode_stored(store.get(STORE_METADATA_ROW) or b"", StoreMetadata)
    store.write([(STORE_METADATA_ROW, journal.encode_stored(replace(metadata, reach=snapshots_offset)))])
