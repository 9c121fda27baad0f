"""Reads an app's committed state without fencing any writer, so that running workers are unaffected."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from streamflow._core.base.records import compute_shard
from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow._core.shard.view_types import EntityView, KeyState
from streamflow.compiler.planner import ProgramCache
from streamflow.log import open_log
from streamflow.log.base import RecoveryLog
from streamflow.program.version import Version
from streamflow.runtime import journal
from streamflow.runtime.recovery import ShardRecovery
from streamflow.runtime.state_manager import (
    ProgressCallback,
    ShardStateManager,
    ignore_progress,
    read_store_metadata,
)
from streamflow.settings import Settings
from streamflow.store import Store
from streamflow.store.rocks import RocksStoreFactory


@contextmanager
def open_temporary_store(settings: Settings, store_count: int = 1) -> Iterator[Store]:
    """Yield an empty store. The RocksDB memory budget is divided by ``store_count``."""
    store_factory = RocksStoreFactory(settings.memory.rocksdb_mb // store_count + 1)
    with (
        TemporaryDirectory(prefix="streamflow-") as directory,
        closing(store_factory.open_store(Path(directory))) as store,
    ):
        yield store


def open_state_manager(
    settings: Settings, version: Version, log: RecoveryLog, index: int, store: Store
) -> ShardStateManager:
    """Return the shard as of the checkpoint in ``store``. The shard can replay, but cannot call activities."""
    return ShardRecovery(
        log, ProgramCache(version), None, (settings.memory.cache_mb << 20) // log.shard_count
    ).open_shard(index, store)


@contextmanager
def read_checkpoint(
    settings: Settings,
    version: Version,
    log: RecoveryLog,
    index: int,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[ShardStateManager]:
    """Yield the shard as of its last checkpoint. On Kafka, the snapshots are restored to a temporary directory.

    The caller may write to the store only if the shard has no checkpoint.
    """
    directory = Path(settings.data_dir) / "shard-0"
    if not log.has_snapshots and (directory / "CURRENT").exists():
        with closing(
            RocksStoreFactory(settings.memory.rocksdb_mb).open_store(directory, read_only=True)
        ) as local_store:
            metadata = read_store_metadata(local_store)
            if metadata and metadata.identity == log.identity and local_store.get(journal.CHECKPOINT_ROW):
                yield open_state_manager(settings, version, log, index, local_store)
                return
    with open_temporary_store(settings, log.shard_count) as store:
        for rows, offset, end in log.read_snapshots(index, 0):
            store.write(rows)
            progress("restoring", offset, end)
        yield open_state_manager(settings, version, log, index, store)


@contextmanager
def read_shard(
    settings: Settings,
    version: Version,
    log: RecoveryLog,
    index: int,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[Shard]:
    with read_checkpoint(settings, version, log, index, progress) as state_manager:
        state_manager.replay_journal(spill=not state_manager.checkpoint_entry_number, progress=progress)
        yield state_manager.shard


def read_state(settings: Settings, version: Version, key: str) -> KeyState:
    with open_log(settings, version) as log:
        index = compute_shard(key.encode(), log.shard_count, log.crc32)
        with read_shard(settings, version, log, index) as shard:
            return views.get_key_state(shard, key)


def scan_shared_entities(
    settings: Settings, version: Version, prefix: str, after: str | None = None
) -> Iterator[EntityView]:
    """Yield the shard-wide entities of all shards, ordered by part."""
    with open_log(settings, version) as log, ExitStack() as stack:
        shards = [
            stack.enter_context(read_shard(settings, version, log, index)) for index in range(log.shard_count)
        ]
        entities_by_shard = [views.list_entities(shard, "", prefix, after) for shard in shards]
        yield from heapq.merge(*entities_by_shard, key=itemgetter("part"))
