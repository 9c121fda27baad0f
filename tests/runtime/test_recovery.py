"""Tests of recovery from a state store whose checkpoint write was interrupted."""

from pathlib import Path

import pytest

from devkit.simulation.process import SimulatedStoreFactory
from streamflow._core.state.write_batch import IndexedWriteBatch
from streamflow.runtime.recovery import ShardRecovery
from streamflow.store import WRITE_CHUNK_ROWS

ROW_KEYS = [b"x%05d" % number for number in range(2 * WRITE_CHUNK_ROWS)]


class SnapshotLog:
    """A log with one shard, snapshots and an empty journal."""

    shard_count = 1
    crc32 = False
    identity = "journal/snapshots"
    has_snapshots = True

    def __init__(self):
        self.rows = [(row_key, b"old") for row_key in ROW_KEYS]

    def read_snapshots(self, shard, offset):
        yield self.rows[offset:], len(self.rows), len(self.rows)

    def read_journal(self, shard, offset):
        return ()


@pytest.mark.parametrize("expected", [b"new", b"old"], ids=["snapshots retained", "snapshots truncated"])
def test_partially_written_checkpoint_is_never_served(expected):
    log, store_factory = SnapshotLog(), SimulatedStoreFactory()
    recovery = ShardRecovery(log, None, None, 1 << 20)
    state_manager = recovery.recover_shard(0, store_factory, Path())
    changed = IndexedWriteBatch()
    for row_key in ROW_KEYS:
        changed.add(row_key, b"new")
    state_manager.write_checkpoint(changed, len(log.rows) + len(changed))
    state_manager.store.roll_back_writes(2)
    assert set(state_manager.store.get_many(ROW_KEYS)) == {b"old", b"new"}

    log.rows += changed if expected == b"new" else []
    assert set(recovery.recover_shard(0, store_factory, Path()).store.get_many(ROW_KEYS)) == {expected}
