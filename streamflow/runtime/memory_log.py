"""A journal in memory, on which the test driver runs the production recovery and commit code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from streamflow.log.base import Commit, CommitResult, Partition, RecoveryLog, SnapshotBatch, StoredEntry


class MemoryJournal:
    """The journal of one shard, and its ``ShardWriter``. Outputs are not stored."""

    def __init__(self) -> None:
        self.entries: list[StoredEntry] = []
        self._next_offset = 0

    def commit(self, commit: Commit) -> CommitResult:
        offset = self._next_offset
        self._next_offset += 1
        self.entries.append(StoredEntry(offset, commit.header, commit.journal))
        return CommitResult(offset)

    def trim_log(self, positions: Mapping[Partition, int], journal_offset: int) -> None:
        self.entries = [entry for entry in self.entries if entry.offset >= journal_offset]

    def close(self) -> None:
        """Keep the entries, so that the shard can be recovered from them."""


class MemoryLog(RecoveryLog):
    """The part of a log that recovery reads. As on the embedded log, the state store is the only checkpoint."""

    identity = "memory"
    crc32 = False
    has_snapshots = False
    has_consumer_group = False

    def __init__(self, shard_count: int) -> None:
        self.shard_count = shard_count
        self.journals = [MemoryJournal() for _ in range(shard_count)]

    def read_snapshots(self, shard: int, offset: int) -> Iterator[SnapshotBatch]:
        return iter(())

    def read_journal(self, shard: int, offset: int) -> Iterator[StoredEntry]:
        return (entry for entry in self.journals[shard].entries if entry.offset >= offset)
