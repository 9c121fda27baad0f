"""The blocking part of a worker's recovery of a shard: from fencing the previous owner to a runnable shard."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from streamflow.log.base import InputPartition, ShardWriter, WorkerLog
from streamflow.program.version import Version
from streamflow.runtime.input_positions import resolve_input_positions
from streamflow.runtime.open_requests import list_open_request_ids
from streamflow.runtime.recovery import ShardRecovery, StoreFactory
from streamflow.runtime.state_manager import ProgressCallback, ShardStateManager
from streamflow.runtime.upgrades import activate_version
from streamflow.settings import Settings


@dataclass(frozen=True, slots=True)
class RecoveredShard:
    """A shard at the end of its journal, with the exclusive right to append to that journal."""

    writer: ShardWriter
    state_manager: ShardStateManager
    partitions: list[InputPartition]
    open_request_ids: set[int]
    """The activity requests that were committed before the recovery and have no result."""
    app_format: int
    """The app's format when the shard's version was chosen."""

    def close(self) -> None:
        """Close the writer and the state store. Blocks."""
        self.writer.close()
        self.state_manager.store.close()


@dataclass(frozen=True, slots=True)
class ShardLoader:
    settings: Settings
    version: Version
    log: WorkerLog
    recovery: ShardRecovery
    store_factory: StoreFactory
    read_wall_ms: Callable[[], int]
    resolve_app_format: Callable[[], int]

    def load_shard(self, index: int, directory: Path, report_progress: ProgressCallback) -> RecoveredShard:
        """Recover the shard into the state store in ``directory``. Blocks, and leaves nothing open on failure."""
        with ExitStack() as on_failure:
            # Fencing comes first, so that the previous owner cannot extend the journal while it is read.
            writer = self.log.open_shard_writer(index)
            on_failure.callback(writer.close)
            state_manager = self.recovery.recover_shard(index, self.store_factory, directory, report_progress)
            on_failure.callback(state_manager.store.close)
            shard = state_manager.shard
            app_format = self.resolve_app_format()
            shard.wall = self.read_wall_ms()
            # Activation may create requests. Those start after their commit, and must not count as interrupted.
            open_request_ids = list_open_request_ids(shard)
            activate_version(state_manager, self.version, self.settings.revision, app_format=app_format)
            partitions = self.log.resolve_input_partitions(index, shard.program, shard.awaited_types)
            resolve_input_positions(
                self.log,
                shard,
                state_manager.last_entry.positions,
                partitions,
                skip_lost_input=self.settings.kafka.skip_lost_input,
            )
            on_failure.pop_all()
        return RecoveredShard(writer, state_manager, partitions, open_request_ids, app_format)
