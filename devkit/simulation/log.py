"""One process's connection to the simulated cluster, with delayed reads, partial reads and injected failures."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from devkit.simulation.cluster import SimulatedPartition
from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow._core.vm.compiled_program import CompiledProgram
from streamflow.errors import LogUnavailable
from streamflow.log.base import (
    Commit,
    CommitResult,
    InputPartition,
    InputTopic,
    Partition,
    SnapshotBatch,
    StoredEntry,
)
from streamflow.log.errors import ShardRevoked
from streamflow.program.version import FORMAT

if TYPE_CHECKING:
    from devkit.simulation.process import SimulatedProcess


class SimulatedLog:
    """The log methods that ``Worker.run_step`` uses. The simulator acts as the group coordinator and the clients."""

    app_format = FORMAT
    inbox_identity = ""
    input_blocked_reason = None
    crc32 = False
    identity = "simulated/log"
    has_snapshots = True
    has_consumer_group = True
    poll_interval_ms = 50
    min_commit_interval_ms = 4

    def __init__(self, process: SimulatedProcess) -> None:
        self.process = process
        self.simulator = process.simulator
        self.cluster = process.simulator.cluster
        self.shard_count = self.cluster.shard_count
        self._input_topics: dict[int, list[InputTopic]] = {}

    def send_to_inbox(self, shard: int, records: bytes) -> Future[None]:
        self.process.pending_inbox_writes.append((shard, records))
        return self.process.inbox_write_future

    def read_snapshots(self, shard: int, offset: int) -> Iterator[SnapshotBatch]:
        partition = self.cluster.topic_partitions["snapshots", shard]
        end = partition.last_stable_offset
        while offset < end:
            self.process.check_fault_point("restore")
            stop = min(offset + self.simulator.random.randint(5, 200), end)
            yield SnapshotBatch([row for _, row in partition.read_records(offset, stop)], stop, end)
            offset = stop

    def read_journal(self, shard: int, offset: int) -> Iterator[StoredEntry]:
        partition = self.cluster.topic_partitions["journal", shard]
        self.process.check_fault_point("replay")
        return (
            StoredEntry(entry_offset, header, records)
            for entry_offset, (header, records) in partition.read_records(
                max(offset, partition.start_offset), partition.last_stable_offset
            )
        )

    def open_shard_writer(self, shard: int) -> SimulatedShardWriter:
        self.process.check_fault_point("fencing")
        if (
            shard not in self.process.newly_assigned_shards
            and self.simulator.owners[shard] is not self.process
        ):
            raise ShardRevoked(f"the group has not assigned shard {shard} to this worker")
        self.process.newly_assigned_shards.discard(shard)
        return SimulatedShardWriter(self, shard)

    def resolve_input_partitions(
        self, shard: int, program: CompiledProgram, awaited: Collection[str]
    ) -> list[InputPartition]:
        self._input_topics[shard] = [
            InputTopic(topic, "topic-id", count) for topic, count in self.cluster.partition_counts.items()
        ]
        return [
            InputPartition(topic, number, "topic-id", rank)
            for rank, (topic, count) in enumerate(self.cluster.partition_counts.items())
            for number in range(shard, count, self.shard_count)
        ]

    def get_input_topics(self, shard: int) -> list[InputTopic]:
        return self._input_topics.get(shard, [])

    def refresh_input_topics(self, topics: Collection[InputTopic]) -> list[InputTopic]:
        return [topic._replace(partition_count=self.cluster.partition_counts[topic.name]) for topic in topics]

    def verify_topic_ids(self, partitions: Collection[InputPartition]) -> None:
        """Do nothing, because simulated topics are never recreated."""

    def get_inbox_partition(self, shard: int) -> Partition:
        return "inbox", shard

    def fetch_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {
            topic_partition: self.cluster.topic_partitions[topic_partition].start_offset
            for topic_partition in partitions
        }

    def fetch_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        self.process.check_fault_point("end offsets")
        return {
            topic_partition: len(self.cluster.topic_partitions[topic_partition].records)
            for topic_partition in partitions
        }

    def open_partition_reader(self, partition: InputPartition, offset: int) -> SimulatedPartitionReader:
        return SimulatedPartitionReader(
            self.process, self.cluster.topic_partitions[partition.topic_partition], offset
        )

    def open_inbox_reader(self, shard: int, offset: int) -> SimulatedPartitionReader:
        return SimulatedPartitionReader(self.process, self.cluster.topic_partitions["inbox", shard], offset)

    def store_group_offsets(self, positions: Mapping[Partition, int]) -> None:
        """Do nothing, because the simulation has no lag monitoring."""

    def close(self) -> None:
        """Do nothing, because the simulated log holds no resources."""


class SimulatedShardWriter:
    def __init__(self, log: SimulatedLog, shard: int) -> None:
        self._process = log.process
        self._cluster = log.cluster
        self._shard = shard
        self._epoch = self._cluster.fence_writer(shard)

    @property
    def is_fenced(self) -> bool:
        return self._cluster.epochs[self._shard] != self._epoch

    def commit(self, commit: Commit) -> CommitResult:
        process = self._process
        cluster = self._cluster
        process.check_fault_point("before commit")
        if self.is_fenced:
            process.simulator.faults["fenced"] += 1
            raise LogUnavailable(f"the writer of shard {self._shard} (epoch {self._epoch}) is fenced")
        cluster.resolve_open_transaction(self._shard)
        transaction = cluster.begin_transaction(self._shard, commit, process.simulator.now)
        process.check_fault_point("during commit")
        transaction.is_commit_decided = True
        process.check_fault_point("in doubt")
        cluster.end_transaction(transaction, committed=True)
        process.check_fault_point("after commit")
        return CommitResult(
            transaction.written_offsets[0][1], transaction.written_offsets[-1][1] + 1 if commit.rows else 0
        )

    def trim_log(self, positions: Mapping[Partition, int], journal_offset: int) -> None:
        self._process.check_fault_point("after store write")
        trimmed = {("inbox", self._shard): positions["inbox", self._shard]}
        if self._process.simulator.plan.trims_journal:
            trimmed["journal", self._shard] = journal_offset
        for topic_partition, offset in trimmed.items():
            partition = self._cluster.topic_partitions[topic_partition]
            partition.start_offset = max(partition.start_offset, offset)

    def close(self) -> None:
        """Leave any open transaction open, as a Kafka producer does."""


class SimulatedPartitionReader:
    """Returns a few records per read, and randomly stalls for up to six seconds."""

    def __init__(self, process: SimulatedProcess, partition: SimulatedPartition, offset: int) -> None:
        self.next_offset = offset
        self._process = process
        self._simulator = process.simulator
        self._partition = partition
        self._stalled_until_ms = 0

    @property
    def end_offset(self) -> int:
        return len(self._partition.records)

    def fill_buffer(self, buffer: PartitionBuffer, wall_ms: int) -> None:
        self._simulator.inject_scheduling_delay()
        if self.next_offset < len(self._partition.records):
            buffer.read_ahead_bytes = self._simulator.plan.read_ahead_bytes
            for offset, (time_ms, packed) in self.read_records(self._simulator.plan.max_fetch_records):
                buffer.add_entry(offset, time_ms, packed, wall_ms)
            buffer.fetch_offset = self.next_offset

    def read_records(self, max_count: int = 100) -> list[tuple[int, Any]]:
        simulator = self._simulator
        start = self.next_offset
        if start == len(self._partition.records) or simulator.now < self._stalled_until_ms:
            return []
        if simulator.should_inject_fault(simulator.plan.stall_probability):
            simulator.faults["stalled fetch"] += 1
            self._stalled_until_ms = simulator.now + simulator.random.choice((100, 1000, 6000))
            return []
        self.next_offset = max(start, min(start + max_count, self._partition.last_stable_offset))
        return list(self._partition.read_records(start, self.next_offset))

    def close(self) -> None:
        """Do nothing, because the reader holds no resources."""
