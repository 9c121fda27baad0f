"""A model of a Kafka cluster: partitions, and transactions whose records have offsets before they are readable."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from streamflow.errors import LogUnavailable
from streamflow.log.base import Commit, Partition


@dataclass(slots=True)
class Transaction:
    shard: int
    commit: Commit
    started_ms: int
    written_offsets: list[tuple[SimulatedPartition, int]] = field(default_factory=list)
    is_commit_decided: bool = False
    """Whether the coordinator has accepted the commit. Its markers may still be unwritten."""


class SimulatedPartition:
    """The records of one partition. ``None`` represents a marker, an aborted record or a compacted record."""

    def __init__(self) -> None:
        self.records: list[Any] = []
        self.start_offset = 0
        self.uncommitted_offsets: set[int] = set()

    @property
    def last_stable_offset(self) -> int:
        return min(self.uncommitted_offsets) if self.uncommitted_offsets else len(self.records)

    def read_records(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        if start < self.start_offset:
            raise LogUnavailable(f"offset {start} is below the start offset {self.start_offset}")
        return (
            (offset, record) for offset in range(start, stop) if (record := self.records[offset]) is not None
        )


class Cluster:
    def __init__(
        self, shard_count: int, partition_counts: dict[str, int], on_commit: Callable[[Commit], None]
    ) -> None:
        self.shard_count = shard_count
        self.partition_counts = partition_counts
        counts = partition_counts | dict.fromkeys(("inbox", "journal", "snapshots"), shard_count)
        self.topic_partitions: dict[Partition, SimulatedPartition] = {
            (topic, number): SimulatedPartition()
            for topic, count in counts.items()
            for number in range(count)
        }
        self.epochs = [0] * shard_count
        self.open_transactions: dict[int, Transaction] = {}
        self._on_commit = on_commit

    def add_partitions(self, topic: str, added_count: int) -> None:
        for _ in range(added_count):
            self.topic_partitions[topic, self.partition_counts[topic]] = SimulatedPartition()
            self.partition_counts[topic] += 1

    def fence_writer(self, shard: int) -> int:
        self.epochs[shard] += 1
        self.resolve_open_transaction(shard)
        return self.epochs[shard]

    def resolve_open_transaction(self, shard: int) -> None:
        if transaction := self.open_transactions.get(shard):
            self.end_transaction(transaction, transaction.is_commit_decided)

    def begin_transaction(self, shard: int, commit: Commit, now_ms: int) -> Transaction:
        self.open_transactions[shard] = transaction = Transaction(shard, commit, now_ms)
        writes: list[tuple[Partition, Any]] = [(("journal", shard), (commit.header, commit.journal))]
        writes += [(("inbox", other), records) for other, records in commit.inbox]
        writes += [(("snapshots", shard), row) for row in commit.rows or ()]
        for topic_partition, record in writes:
            partition = self.topic_partitions[topic_partition]
            transaction.written_offsets.append((partition, len(partition.records)))
            partition.uncommitted_offsets.add(len(partition.records))
            partition.records.append(record)
        return transaction

    def end_transaction(self, transaction: Transaction, committed: bool) -> None:
        del self.open_transactions[transaction.shard]
        for partition, offset in transaction.written_offsets:
            partition.uncommitted_offsets.remove(offset)
            if not committed:
                partition.records[offset] = None
        for partition in dict.fromkeys(partition for partition, _ in transaction.written_offsets):
            partition.records.append(None)
        if committed:
            self._on_commit(transaction.commit)

    def compact_snapshots(self, shard: int) -> None:
        partition = self.topic_partitions["snapshots", shard]
        latest: dict[bytes, int] = {}
        for offset, (row_key, _) in list(partition.read_records(0, partition.last_stable_offset)):
            if row_key in latest:
                partition.records[latest[row_key]] = None
            latest[row_key] = offset
