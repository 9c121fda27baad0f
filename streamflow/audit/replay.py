"""Replays the journal and verifies that each entry reproduces its recorded output digest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from streamflow.audit.journal_reader import JournalReader, format_shard_time
from streamflow.runtime import journal
from streamflow.runtime.tuning import tune_interpreter


@dataclass(slots=True)
class ReplayResult:
    """The result of replaying one shard. The field names are the JSON keys of ``streamflow replay``."""

    shard: int
    entries: int = 0
    events: int = 0
    emitted: int = 0
    dead_letters: int = 0
    whole: bool = True
    """False if retention has truncated the journal, in which case ``begins`` is the time of the last checkpoint."""
    begins: str | None = None
    ends: str | None = None
    differing: int = 0
    """The number of entries whose output digest differs from the recorded one."""
    problem: str | None = None
    """A description of the first differing entry."""


def replay_journal(reader: JournalReader) -> Iterator[ReplayResult]:
    for index in reader.shard_indexes:
        with tune_interpreter():
            result = _replay_shard(reader, index)
        yield result


def _replay_shard(reader: JournalReader, index: int) -> ReplayResult:
    with reader.open_earliest_state(index) as state_manager:
        shard = state_manager.shard
        result = ReplayResult(
            index, whole=not state_manager.checkpoint_entry_number, begins=format_shard_time(shard.now)
        )
        for entry, records in reader.iter_entries(state_manager):
            shard.replay_journal(records)
            batch = shard.drain_batch(outputs=False)
            result.entries += 1
            result.events += batch.counts["events",]
            result.emitted += batch.counts["emitted",]
            result.dead_letters += sum(
                count for label, count in batch.counts.items() if label[0] == "dead_letters"
            )
            if batch.digest != entry.digest:
                result.differing += 1
                writer = (
                    "were recorded"
                    if entry.release == journal.RELEASE
                    else f"streamflow {entry.release} recorded"
                )
                entry_description = f"entry {entry.number:,}, which ends at {format_shard_time(shard.now)},"
                result.problem = (
                    result.problem or f"{entry_description} replays to different outputs than {writer}"
                )
            shard.unrecorded_calls.clear()
        result.ends = format_shard_time(shard.now)
        return result
