"""Read-only access to an app's log, its current shard states, and the earliest replayable state of each shard."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Protocol

from msgspec.structs import replace

from streamflow._core.base.records import compute_shard
from streamflow._core.shard.shard import NOT_STARTED, Shard
from streamflow.durations import format_time
from streamflow.log import is_kafka_log, open_existing_log
from streamflow.log.base import ClientLog, RecoveryLog
from streamflow.log.embedded import EmbeddedLog
from streamflow.program.version import Version
from streamflow.records import Event
from streamflow.runtime import inspection, journal
from streamflow.runtime.journal import Entry
from streamflow.runtime.state_manager import ProgressCallback, ShardStateManager
from streamflow.settings import Settings

logger = logging.getLogger("streamflow")

_MAX_FORMATTABLE_TIME_MS = 253_402_300_799_999
_POLL_INTERVAL_S = 1


def ignore_progress(phase: str, completed: int, total: int) -> None:
    """A progress callback that discards its updates."""


def format_shard_time(time_ms: int) -> str | None:
    """Format a shard's clock as RFC 3339. Return ``None`` if the shard has not received any input."""
    return None if time_ms <= NOT_STARTED else format_time(min(time_ms, _MAX_FORMATTABLE_TIME_MS))


def format_truncation_warning(index: int, time: str | None) -> str:
    checkpoint = f"its checkpoint of {time}" if time else "its last checkpoint"
    return f"shard {index}: retention has truncated the journal, so the replay begins at {checkpoint}"


class AuditLog(ClientLog, RecoveryLog, Protocol):
    """The log operations that the audit modules may use. They exclude claiming a shard and joining the group."""


@dataclass(frozen=True, slots=True)
class JournalReader:
    """Opens private copies of an app's shards and iterates over their journals."""

    settings: Settings
    version: Version
    log: AuditLog
    progress: ProgressCallback = ignore_progress

    @property
    def shard_indexes(self) -> range:
        return range(self.log.shard_count)

    def get_shard_index(self, key: bytes) -> int:
        return compute_shard(key, self.log.shard_count, self.log.crc32)

    @contextmanager
    def open_current_shard(self, index: int) -> Iterator[Shard]:
        with inspection.read_shard(
            self.settings, self.version, self.log, index, self._make_shard_progress(index)
        ) as shard:
            yield shard

    @contextmanager
    def open_earliest_state(self, index: int) -> Iterator[ShardStateManager]:
        """Open the earliest state from which shard ``index`` can be replayed.

        The state is empty if the journal is complete, and the last checkpoint if retention has truncated it.
        """
        shard_arguments = (self.settings, self.version, self.log, index)
        with ExitStack() as stack:
            if self._is_journal_complete(index):
                state_manager = inspection.open_state_manager(
                    *shard_arguments, stack.enter_context(inspection.open_temporary_store(self.settings))
                )
            else:
                state_manager = stack.enter_context(
                    inspection.read_checkpoint(*shard_arguments, self._make_shard_progress(index))
                )
            # Shards are opened one at a time, so this shard may use the entire cache budget.
            state_manager.shard.cache.budget = self.settings.memory.cache_mb << 20
            yield state_manager

    def iter_entries(self, state_manager: ShardStateManager) -> Iterator[tuple[Entry, bytes]]:
        """Yield the journal entries for the caller to apply, spilling rows to disk between entries."""
        report_progress = self._make_shard_progress(state_manager.shard.index)
        start = state_manager.last_entry.offset
        end = self.log.fetch_journal_end(state_manager.shard.index)
        for entry in state_manager.read_entries():
            yield entry
            # The changes since a checkpoint fitted in a worker's memory, so they need no spilling.
            if not state_manager.checkpoint_entry_number:
                state_manager.spill_rows()
            report_progress("replaying", state_manager.last_entry.offset - start, end - start)

    def iter_records_before_checkpoint(self, state_manager: ShardStateManager) -> Iterator[bytes]:
        """Yield the retained records that precede the checkpoint. They can be read but not replayed."""
        report_progress = self._make_shard_progress(state_manager.shard.index)
        start = None
        for offset, header, records in self.log.read_journal(state_manager.shard.index, 0):
            if journal.decode_stored(header, Entry).number > state_manager.checkpoint_entry_number:
                return
            yield records
            start = offset if start is None else start
            report_progress("reading", offset - start, state_manager.last_entry.offset - start)

    def _is_journal_complete(self, index: int) -> bool:
        for _, header, _ in self.log.read_journal(index, 0):
            return journal.decode_stored(header, Entry).number == 1
        return False

    def _make_shard_progress(self, index: int) -> ProgressCallback:
        shard_label = f" shard {index + 1} of {self.log.shard_count}" if self.log.shard_count > 1 else ""
        return lambda phase, completed, total: self.progress(phase + shard_label, completed, total)


@contextmanager
def open_journal_reader(
    settings: Settings, version: Version, progress: ProgressCallback | None = None
) -> Iterator[JournalReader]:
    """Open the app's log for reading, without creating files or topics.

    An empty temporary log replaces a missing one. A warning is logged if the journal is empty, because a query
    against the wrong data directory or cluster would otherwise return a plausible empty result.
    """
    with ExitStack() as stack:
        if (existing_log := open_existing_log(settings, version)) is not None:
            log = stack.enter_context(existing_log)
        else:
            directory = stack.enter_context(TemporaryDirectory(prefix="streamflow-"))
            log = stack.enter_context(EmbeddedLog(replace(settings, data_dir=directory), version))
        if not _has_journal_entries(log):
            location_hint = (
                f'under the name "{settings.name}" on {settings.kafka.bootstrap}: check `name` in streamflow.yaml'
                if is_kafka_log(settings)
                else f"in {settings.data_dir}: check --data-dir and --kafka"
            )
            logger.warning("no app has run %s", location_hint)
        yield JournalReader(settings, version, log, progress or ignore_progress)


def tail_events(settings: Settings, version: Version, *, follow: bool, from_start: bool) -> Iterator[Event]:
    """Yield the published events. With ``follow``, wait for an app that has not run and yield all its events."""
    with open_journal_reader(settings, version) as reader:
        if not follow or _has_journal_entries(reader.log):
            yield from reader.log.read_outputs(follow, from_start)
            return
    while (log := open_existing_log(settings, version)) is None:
        time.sleep(_POLL_INTERVAL_S)
    with log:
        while not _has_journal_entries(log):
            time.sleep(_POLL_INTERVAL_S)
        yield from log.read_outputs(follow)


def _has_journal_entries(log: RecoveryLog) -> bool:
    return any(log.fetch_journal_end(index) for index in range(log.shard_count))
