"""The interfaces of a log, which the Kafka log and the embedded log both implement.

Each kind of caller depends on one interface: ``ClientLog`` to send events and read outputs, ``RecoveryLog`` to
read snapshots and the journal, and ``WorkerLog`` to own shards, read their input and commit.

A method documented as blocking may wait for the network or the disk, and raises ``LogUnavailable`` on a timeout.
A worker calls blocking methods from background threads.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from streamflow.program.version import FORMAT
from streamflow.settings import DAY_MS

if TYPE_CHECKING:
    from streamflow._core.input.partition_buffer import PartitionBuffer
    from streamflow._core.state.write_batch import IndexedWriteBatch
    from streamflow._core.vm.compiled_program import CompiledProgram
    from streamflow.records import DeadLetter, Event, InputEvent
    from streamflow.store import Rows

Partition = tuple[str, int]
"""A topic name and a partition index."""

CHUNK_BYTES = 900_000
"""Approximate size of the chunks into which a long sequence of packed records is split."""
TOMBSTONE_RETENTION_MS = 7 * DAY_MS
"""Retention of tombstones in the snapshots topic. A state store of half this age is rebuilt."""


@dataclass(frozen=True, slots=True)
class InputPartition:
    """A partition that a shard reads input from."""

    topic: str
    partition: int
    topic_id: str = ""
    """An id that changes when the topic is deleted and recreated."""
    rank: int = 0
    """Breaks ties between records with equal times: the lower rank is applied first."""
    keyed: bool = True
    """Whether each record belongs to the shard that owns its key."""

    @property
    def topic_partition(self) -> Partition:
        return self.topic, self.partition


class InputTopic(NamedTuple):
    """An input topic, as the log's metadata described it at some time. See ``InputPartition`` for the fields."""

    name: str
    topic_id: str
    partition_count: int
    keyed: bool = True


@dataclass(slots=True)
class Commit:
    """The writes of one transaction. Every bytes field except ``header`` contains packed records."""

    header: bytes
    journal: bytes
    published: bytes = b""
    dead_letters: bytes = b""
    replies: bytes = b""
    inbox: list[tuple[int, bytes]] = field(default_factory=list)
    """Pairs of a target shard and the records for its inbox."""
    rows: IndexedWriteBatch | None = None
    """The changed state rows, if the commit is a checkpoint."""
    sync: bool = True
    """If false, the commit survives a process crash but may be lost in a power failure."""


@dataclass(frozen=True, slots=True)
class CommitResult:
    """The offsets at which a commit was written."""

    journal_offset: int
    snapshots_end: int = 0
    """End offset of the shard's snapshots partition, if the commit was a checkpoint."""
    unpublished_count: int = 0
    """Number of outputs that became dead letters because their topics could not accept them."""


class SnapshotBatch(NamedTuple):
    """State rows from a snapshots partition. A batch without rows only reports progress."""

    rows: Rows
    next_offset: int
    end_offset: int


class StoredEntry(NamedTuple):
    """A journal entry as the log stores it: an encoded header and packed records."""

    offset: int
    header: bytes
    records: bytes


class PartitionReader(Protocol):
    """A non-blocking reader of one input partition."""

    @property
    def end_offset(self) -> int:
        """The last known end offset of the partition."""

    def fill_buffer(self, buffer: PartitionBuffer, wall_ms: int) -> None:
        """Adds available records to ``buffer`` and advances its fetch offset."""

    def close(self) -> None: ...


class InboxReader(Protocol):
    """A non-blocking reader of one shard's inbox."""

    @property
    def next_offset(self) -> int: ...

    def read_records(self) -> list[tuple[int, bytes]]:
        """Returns a batch of available entries, as pairs of an offset and packed records."""

    def close(self) -> None: ...


class ShardWriter(Protocol):
    """The exclusive writer of a shard. Opening another writer for the shard fences this one."""

    def commit(self, commit: Commit) -> CommitResult:
        """Blocks until committed. After ``LogUnavailable`` the outcome is unknown and the writer is unusable."""

    def trim_log(self, positions: Mapping[Partition, int], journal_offset: int) -> None:
        """Deletes input before ``positions`` and expired journal entries before ``journal_offset``. Blocks."""

    def close(self) -> None:
        """Releases the writer's resources. Blocks."""


class RebalanceListener(Protocol):
    """Receives changes to the set of shards that a worker owns."""

    def assign_shards(self, shards: Collection[int]) -> None: ...

    def release_shards(self, shards: Collection[int], lost: bool) -> None:
        """Returns after ``shards`` have stopped. ``lost`` means that another worker may already own them."""


class _LogCommon(Protocol):
    """The members that more than one of the three interfaces includes."""

    shard_count: int
    crc32: bool
    """Whether keys are partitioned by CRC32 instead of murmur2."""
    identity: str
    """An id that changes when the log is deleted and recreated."""
    has_snapshots: bool
    """Whether the log stores checkpoints. If false, the state store holds the only copy."""
    has_consumer_group: bool
    """Whether several workers can share the shards through a Kafka consumer group."""


class _InboxWriter(Protocol):
    """Inbox access, which clients need for queries and workers need for control records."""

    @abstractmethod
    def send_to_inbox(self, shard: int, records: bytes) -> Future[None]:
        """Appends packed ``records`` to the inbox of ``shard``, outside any transaction."""


class ClientLog(_LogCommon, _InboxWriter, Protocol):
    """Sends events and reads outputs, replies and dead letters, from any process."""

    @abstractmethod
    def send_events(self, events: Iterable[InputEvent]) -> int:
        """Blocks until ``events`` are durable and returns their count. Sends none if iterating them fails."""

    @abstractmethod
    def submit_events(self, events: Collection[InputEvent]) -> Future[None]:
        """Returns a future that completes when ``events`` are durable."""

    @abstractmethod
    def subscribe_to_replies(self, on_replies: Callable[[bytes], None]) -> None:
        """Blocks until subscribed. A thread then passes each commit's replies to ``on_replies``."""

    @abstractmethod
    def read_outputs(self, follow: bool = False, from_start: bool = True) -> Iterator[Event]:
        """Yields the events that the app has published. With ``follow``, waits for new events."""

    @abstractmethod
    def read_dead_letters(self) -> Iterator[DeadLetter]:
        """Yields the retained dead letters. Blocks."""

    @abstractmethod
    def read_redriven_ids(self) -> set[str]:
        """Returns the dead letter ids that were passed to ``mark_redriven``. Blocks."""

    @abstractmethod
    def mark_redriven(self, ids: Collection[str]) -> None:
        """Records that the dead letters with ``ids`` were redriven. Blocks until the record is durable."""


class RecoveryLog(_LogCommon, Protocol):
    """Read-only access to snapshots and the journal, for recovery and audit."""

    @abstractmethod
    def read_snapshots(self, shard: int, offset: int) -> Iterator[SnapshotBatch]:
        """Yields the state rows from ``offset`` to the last checkpoint. Blocks."""

    @abstractmethod
    def read_journal(self, shard: int, offset: int) -> Iterator[StoredEntry]:
        """Yields the entries from ``offset``, or from the oldest retained entry, to the end. Blocks."""

    def fetch_journal_end(self, shard: int) -> int:
        """Returns the journal's end offset for progress reporting, or 0 if it is unknown. Blocks."""
        return 0


class WorkerLog(RecoveryLog, _InboxWriter, Protocol):
    """Shard ownership, input and commits. A worker also recovers its shards, so this includes ``RecoveryLog``."""

    inbox_identity: str = ""
    """An id that changes when the inbox topic is deleted and recreated."""
    min_commit_interval_ms: int = 0
    """Minimum delay between a commit and a following small commit."""
    poll_interval_ms: int
    """Interval at which to poll for input whose arrival does not wake the worker."""

    @property
    def input_blocked_reason(self) -> str | None:
        """The reason that fetched input cannot be decoded yet, or ``None``."""
        return None

    @property
    def app_format(self) -> int:
        """The highest format that every worker of the app is known to support. It never decreases."""
        return FORMAT

    def negotiate_format(self, supported_format: int) -> list[str]:
        """Raises ``app_format`` to the highest format that all group members support. Blocks.

        Returns the names of the members that lack ``supported_format``. The worker must have joined the group.
        """
        return []

    @abstractmethod
    def join_group(self, listener: RebalanceListener, wake_fd: int) -> None:
        """Requests shards for ``listener``. Afterwards, a byte is written to ``wake_fd`` when input arrives."""

    @abstractmethod
    def poll_group(self) -> None:
        """Reports assignment changes to the listener."""

    @abstractmethod
    def leave_group(self) -> None:
        """Releases all shards."""

    @abstractmethod
    def open_shard_writer(self, shard: int) -> ShardWriter:
        """Fences the previous writer of ``shard`` and resolves its open transaction. Blocks."""

    @abstractmethod
    def resolve_input_partitions(
        self, shard: int, program: CompiledProgram, awaited: Collection[str]
    ) -> list[InputPartition]:
        """Returns the inputs of ``shard`` for ``program`` and the types ``awaited`` by older runs. Blocks."""

    def get_input_topics(self, shard: int) -> list[InputTopic]:
        """Returns the topics of the last ``resolve_input_partitions``, even those with no partition for ``shard``.

        The list is empty if the log's partitions cannot change.
        """
        return []

    def refresh_input_topics(self, topics: Collection[InputTopic]) -> list[InputTopic]:
        """Describes ``topics`` from metadata that is requested now, and omits those that do not exist. Blocks."""
        return list(topics)

    def verify_topic_ids(self, partitions: Collection[InputPartition]) -> None:
        """Raises ``TopicRecreated`` if a topic of ``partitions`` was deleted or recreated. Blocks."""
        return

    @abstractmethod
    def get_inbox_partition(self, shard: int) -> Partition: ...

    @abstractmethod
    def fetch_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Returns the oldest retained offset of each partition. Blocks."""

    @abstractmethod
    def fetch_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Returns the end offset of each partition, including open transactions. Blocks."""

    @abstractmethod
    def open_partition_reader(self, partition: InputPartition, offset: int) -> PartitionReader: ...

    @abstractmethod
    def open_inbox_reader(self, shard: int, offset: int) -> InboxReader: ...

    @abstractmethod
    def store_group_offsets(self, positions: Mapping[Partition, int]) -> None:
        """Publishes committed ``positions`` as consumer group offsets, for lag monitoring only."""

    @abstractmethod
    def close(self) -> None: ...


class Log(ClientLog, WorkerLog):
    """An open log, which implements all three interfaces and closes itself as a context manager."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
