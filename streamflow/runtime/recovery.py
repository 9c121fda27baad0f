"""Recovers a shard: restores its state store to the last checkpoint, and replays the journal that follows.

A first start, a rebalance and a failed commit all use this one path.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from streamflow._core.shard.shard import Shard
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.compiler.planner import ProgramCache
from streamflow.errors import CorruptLog, StreamflowError
from streamflow.log.base import TOMBSTONE_RETENTION_MS, RecoveryLog
from streamflow.records import read_wall_clock_ms
from streamflow.runtime.journal import (
    CHECKPOINT_ROW,
    Checkpoint,
    StoreMetadata,
    decode_stored,
    get_journal_id,
)
from streamflow.runtime.state_manager import (
    ProgressCallback,
    ShardStateManager,
    build_metadata_row,
    ignore_progress,
    read_store_metadata,
    record_partial_write,
)
from streamflow.store import Store
from streamflow.store.overlay import OverlayStore

logger = logging.getLogger("streamflow")

LONG_RESTORE_ROWS = 50_000
"""Recoveries that restore more rows than this run one at a time, so that the first shard is ready sooner."""


class StoreFactory(Protocol):
    def open_store(self, directory: Path, *, write_ahead: bool = False) -> Store: ...

    def delete_store(self, directory: Path) -> None: ...


@dataclass(frozen=True, slots=True)
class ShardRecovery:
    log: RecoveryLog
    programs: ProgramCache
    call_pure_activity: Callable[[ActivityRequest], ActivityResult] | None
    """``None`` for shards that only replay."""
    cache_bytes: int
    _long_restore_lock: threading.Lock = field(default_factory=threading.Lock)

    def recover_shard(
        self,
        index: int,
        store_factory: StoreFactory,
        directory: Path,
        progress: ProgressCallback = ignore_progress,
    ) -> ShardStateManager:
        """Return the shard as of the end of its journal. Blocks.

        A store in ``directory`` that is missing, stale, ahead of the log or from another log is rebuilt. A caller
        that will commit must fence the previous writer first.
        """
        store = self._open_store(store_factory, directory)
        with ExitStack() as held_locks, ExitStack() as on_failure:
            on_failure.callback(store.close)
            metadata = read_store_metadata(store)
            is_restored = (
                metadata is not None
                and self._is_store_reusable(metadata)
                and self._restore_store(index, store, metadata.offset, metadata.reach, progress, held_locks)
            )
            if not is_restored:
                on_failure.close()
                store_factory.delete_store(directory)
                store = store_factory.open_store(directory, write_ahead=not self.log.has_snapshots)
                on_failure.callback(store.close)
                store.write([build_metadata_row(self.log.identity, 0)])
                self._restore_store(index, store, 0, 0, progress, held_locks)
            state_manager = self.open_shard(index, store)
            state_manager.replay_journal(spill=not self.log.has_snapshots, progress=progress)
            on_failure.pop_all()
        return state_manager

    def open_shard(self, index: int, store: Store) -> ShardStateManager:
        """Return the shard as of the checkpoint in ``store``, or before its first entry if ``store`` is empty."""
        row = store.get(CHECKPOINT_ROW)
        checkpoint = decode_stored(row, Checkpoint) if row else Checkpoint()
        if checkpoint.number and get_journal_id(checkpoint.identity) != get_journal_id(self.log.identity):
            raise CorruptLog(
                f"shard {index}: the snapshots belong to a journal that has been deleted "
                f"(id {get_journal_id(checkpoint.identity)}); delete the snapshots topic too"
            )
        overlay = OverlayStore(store)
        shard = Shard(
            overlay,
            self.programs,
            self.call_pure_activity,
            index,
            self.log.shard_count,
            self.log.crc32,
            self.cache_bytes,
        )
        return ShardStateManager(self.log, store, overlay, shard, checkpoint, checkpoint.number)

    def _open_store(self, store_factory: StoreFactory, directory: Path) -> Store:
        """Without snapshots the store holds the only checkpoint, so it is durable and is never discarded here."""
        if not self.log.has_snapshots:
            return store_factory.open_store(directory, write_ahead=True)
        try:
            return store_factory.open_store(directory)
        except StreamflowError as error:
            logger.warning("%s; rebuilding it from the snapshots", error)
        store_factory.delete_store(directory)
        return store_factory.open_store(directory)

    def _is_store_reusable(self, metadata: StoreMetadata) -> bool:
        # Compaction may have removed tombstones that an old store has not read.
        oldest_write_ms = read_wall_clock_ms() - TOMBSTONE_RETENTION_MS // 2
        is_stale = self.log.has_snapshots and metadata.written_ms < oldest_write_ms
        return metadata.identity == self.log.identity and not is_stale

    def _restore_store(
        self,
        index: int,
        store: Store,
        start_offset: int,
        partial_write_offset: int,
        progress: ProgressCallback,
        held_locks: ExitStack,
    ) -> bool:
        """Copy the snapshots from ``start_offset`` into ``store``.

        Return ``False`` if the store is ahead of the snapshots, which happens when brokers lose their latest writes.
        The store's offset is updated last, so that an interrupted restore is repeated.
        """
        offset = start_offset
        holds_lock = False
        for rows, offset, end_offset in self.log.read_snapshots(index, start_offset):
            if end_offset < max(start_offset, partial_write_offset):
                return False
            total_count = end_offset - start_offset
            if total_count > LONG_RESTORE_ROWS and not holds_lock:
                while not self._long_restore_lock.acquire(timeout=0.1):
                    progress("restoring", 0, total_count)
                held_locks.callback(self._long_restore_lock.release)
                holds_lock = True
            if rows:
                if end_offset > partial_write_offset:
                    partial_write_offset = end_offset
                    record_partial_write(store, partial_write_offset)
                store.write(rows)
            progress("restoring", offset - start_offset, total_count)
        store.write([build_metadata_row(self.log.identity, offset)])
        return True
