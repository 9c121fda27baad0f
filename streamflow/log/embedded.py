"""A single-shard log in a SQLite file. Other processes can read it and send to it while a worker runs."""

from __future__ import annotations

import fcntl
import os
import secrets
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice, starmap
from pathlib import Path
from typing import IO, Any

from streamflow._core.base.records import Kind, unpack_records
from streamflow._core.input.event_time import TimeExtractor
from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow._core.vm.compiled_program import CompiledProgram
from streamflow.errors import CorruptLog, LogUnavailable, StreamflowError
from streamflow.log.base import (
    Commit,
    CommitResult,
    InputPartition,
    Log,
    Partition,
    RebalanceListener,
    SnapshotBatch,
    StoredEntry,
)
from streamflow.log.spool import split_into_batches, spool_items
from streamflow.program.version import Version
from streamflow.records import DeadLetter, Event, InputEvent, read_wall_clock_ms
from streamflow.settings import Settings
from streamflow.stored_format import check_format_version

FORMAT = 1
LOG_FILE_NAME = "log.sqlite"
INPUT_PARTITION: Partition = ("input", 0)
INBOX_PARTITION: Partition = ("inbox", 0)
REPLY_RETENTION_COMMITS = 1000
EVENTS_PER_ROW = 1000
REPORTED_COMMIT_KEY = "reported"
"""On an edge, the metadata key of the last commit whose reports are in Kafka. Later outputs are never trimmed."""

_SCHEMA = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value)",
    # `stop` is the offset after the row's last event.
    "CREATE TABLE input (stop INTEGER PRIMARY KEY, count INTEGER, records BLOB)",
    "CREATE TABLE inbox (number INTEGER PRIMARY KEY, records BLOB)",
    "CREATE TABLE journal (number INTEGER PRIMARY KEY, time INTEGER, header BLOB, records BLOB)",
    "CREATE TABLE output (number INTEGER PRIMARY KEY, records BLOB)",
    "CREATE TABLE dead_letters (number INTEGER PRIMARY KEY, records BLOB)",
    "CREATE TABLE replies (number INTEGER PRIMARY KEY, records BLOB)",
)


class EmbeddedLog(Log):
    shard_count = 1
    crc32 = False
    has_snapshots = False
    has_consumer_group = False
    poll_interval_ms = 20

    def __init__(self, settings: Settings, version: Version) -> None:
        self._settings = settings
        self._endpoint_types = {endpoint.event for endpoint in version.program.endpoints}
        self._path = Path(settings.data_dir) / LOG_FILE_NAME
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._writer = ThreadPoolExecutor(1, "streamflow-send")
        self._queued: deque[tuple[Future[None], Collection[InputEvent], bytes]] = deque()
        """Queued input events and inbox records. One transaction writes all queued entries."""
        self._lock_file: IO[bytes] | None = None
        self._wake_fd: int | None = None
        self._replies_available = threading.Event()
        self._reply_thread: threading.Thread | None = None
        self._closed = False
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StreamflowError(
                f"cannot create data directory {self._path.parent}: {error.strerror}"
            ) from None
        if not self._query_value("PRAGMA user_version"):
            self._create_schema()
        check_format_version(str(self._path), self._query_value("PRAGMA user_version"), FORMAT)
        self.identity = self.get_metadata("identity")

    def close(self) -> None:
        self._closed = True
        self._replies_available.set()
        self._writer.shutdown()
        if self._reply_thread:
            self._reply_thread.join()
        self.leave_group()
        for connection in self._connections:
            connection.close()

    def get_metadata(self, name: str) -> Any:
        """Returns the value that ``append_input`` or ``set_metadata`` stored under ``name``, or ``None``."""
        return self._query_value("SELECT value FROM facts WHERE name = ?", name)

    def set_metadata(self, metadata: Mapping[str, object], sync: bool = True) -> None:
        with self._begin_transaction(sync) as database:
            database.executemany("REPLACE INTO facts VALUES (?, ?)", metadata.items())

    # ClientLog

    def send_events(self, events: Iterable[InputEvent]) -> int:
        return self.append_input(self._pack_events(events), {})

    def append_input(self, records: Iterable[bytes], metadata: Mapping[str, object]) -> int:
        """Appends packed event ``records`` and stores ``metadata`` in one transaction. Returns the record count."""
        with spool_items(_group_into_rows(records)) as rows, self._begin_transaction() as database:
            total = self._insert_input_rows(database, rows)
            database.executemany("REPLACE INTO facts VALUES (?, ?)", metadata.items())
        self._wake_worker()
        return total

    def submit_events(self, events: Collection[InputEvent]) -> Future[None]:
        return self._enqueue_write(events, b"")

    def send_to_inbox(self, shard: int, records: bytes) -> Future[None]:
        return self._enqueue_write((), records)

    def subscribe_to_replies(self, on_replies: Callable[[bytes], None]) -> None:
        def forward_replies(after: int) -> None:
            while not self._closed:
                self._replies_available.wait(self.poll_interval_ms / 1000)
                self._replies_available.clear()
                for number, records in self._iterate_rows("replies", after):
                    after = number
                    on_replies(records)

        self._reply_thread = threading.Thread(
            target=forward_replies, args=[self._get_last_number("replies")], daemon=True
        )
        self._reply_thread.start()

    @property
    def last_output_number(self) -> int:
        return self._get_last_number("output")

    def read_packed_outputs(self, after: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yields the number and packed outputs of each commit whose number is greater than ``after``."""
        return self._iterate_rows("output", after)

    def read_outputs(self, follow: bool = False, from_start: bool = True) -> Iterator[Event]:
        after = 0 if from_start else self.last_output_number
        while True:
            for number, records in self.read_packed_outputs(after):
                after = number
                yield from (
                    Event.from_record(record)
                    for record in unpack_records(records)
                    if record.kind == Kind.EVENT
                )
            if not follow:
                return
            time.sleep(self.poll_interval_ms / 1000)

    def read_dead_letters(self) -> Iterator[DeadLetter]:
        for number, records in self._iterate_rows("dead_letters", 0):
            for index, dead_letter in enumerate(unpack_records(records)):
                yield DeadLetter.from_record(dead_letter, f"{number}-{index}")

    def read_redriven_ids(self) -> set[str]:
        with self._use_connection() as database:
            return {id for (id,) in database.execute("SELECT value FROM facts WHERE name GLOB 'redriven *'")}

    def mark_redriven(self, ids: Collection[str]) -> None:
        self.set_metadata({f"redriven {id}": id for id in ids})

    # RecoveryLog

    def read_snapshots(self, shard: int, offset: int) -> Iterator[SnapshotBatch]:
        return iter(())

    def read_journal(self, shard: int, offset: int) -> Iterator[StoredEntry]:
        return starmap(StoredEntry, self._iterate_rows("journal", offset - 1, "header, records"))

    def fetch_journal_end(self, shard: int) -> int:
        return self._get_last_number("journal")

    # WorkerLog

    def join_group(self, listener: RebalanceListener, wake_fd: int) -> None:
        self._wake_fd = wake_fd
        self._acquire_file_lock()
        listener.assign_shards([0])

    def poll_group(self) -> None:
        """Does nothing, because the single shard is never reassigned."""

    def leave_group(self) -> None:
        self._wake_fd = None
        if self._lock_file:
            self._lock_file.close()
            self._lock_file = None

    def open_shard_writer(self, shard: int) -> EmbeddedShardWriter:
        self._acquire_file_lock()
        return EmbeddedShardWriter(self)

    def resolve_input_partitions(
        self, shard: int, program: CompiledProgram, awaited: Collection[str]
    ) -> list[InputPartition]:
        return [InputPartition(*INPUT_PARTITION)]

    def get_inbox_partition(self, shard: int) -> Partition:
        return INBOX_PARTITION

    def fetch_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return dict.fromkeys(partitions, 0)

    def fetch_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {partition: self._get_end_offset(partition) for partition in partitions}

    def open_partition_reader(self, partition: InputPartition, offset: int) -> _EmbeddedPartitionReader:
        return _EmbeddedPartitionReader(self)

    def open_inbox_reader(self, shard: int, offset: int) -> _EmbeddedInboxReader:
        return _EmbeddedInboxReader(self, offset)

    def store_group_offsets(self, positions: Mapping[Partition, int]) -> None:
        """Does nothing, because the embedded log has no consumer group."""

    # SQLite

    def _create_schema(self) -> None:
        self._query_value("PRAGMA page_size = 65536")
        self._query_value("PRAGMA journal_mode = WAL")
        with self._begin_transaction() as database:
            if not self._query_value("PRAGMA user_version"):
                for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT}"):
                    database.execute(statement)
                database.execute("INSERT INTO facts VALUES ('identity', ?)", [secrets.token_hex(8)])

    def _acquire_file_lock(self) -> None:
        if self._lock_file is None:
            lock = (self._path.parent / "lock").open("wb")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                raise StreamflowError(
                    f"data directory {self._path.parent} is locked by another worker: "
                    "stop that worker, or send it events with `streamflow send`"
                ) from None
            self._lock_file = lock

    @contextmanager
    def _use_connection(self) -> Iterator[sqlite3.Connection]:
        try:
            if not hasattr(self._local, "connection"):
                connection = sqlite3.connect(self._path, 60, isolation_level=None, check_same_thread=False)
                self._connections.append(connection)
                self._local.connection = connection
            yield self._local.connection
        except sqlite3.OperationalError as error:
            raise LogUnavailable(f"{self._path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise CorruptLog(f"{self._path}: {error}") from None

    @contextmanager
    def _begin_transaction(self, sync: bool = True) -> Iterator[sqlite3.Connection]:
        with self._use_connection() as database:
            if getattr(self._local, "sync", None) != sync:
                database.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._local.sync = sync
            database.execute("BEGIN IMMEDIATE")
            with database:
                yield database

    def _query_row(self, query: str, *values: object) -> Any:
        with self._use_connection() as database:
            return next(iter(database.execute(query, values).fetchall()), None)

    def _query_value(self, query: str, *values: object) -> Any:
        return (self._query_row(query, *values) or [None])[0]

    def _iterate_rows(self, table: str, after: int, columns: str = "records") -> Iterator[Any]:
        """Yields rows up to the current end. One query per row avoids holding a read transaction open."""
        last = self._get_last_number(table)
        query = f"SELECT number, {columns} FROM {table} WHERE number > ? ORDER BY number LIMIT 1"
        while after < last and (row := self._query_row(query, after)):
            after = row[0]
            yield row

    def _get_last_number(self, table: str) -> int:
        return int(self._query_value(f"SELECT max(number) FROM {table}") or 0)

    def _get_end_offset(self, partition: Partition) -> int:
        if partition == INPUT_PARTITION:
            return int(self._query_value("SELECT max(stop) FROM input") or 0)
        return last + 1 if (last := self._get_last_number("inbox")) else 0

    def _pack_events(self, events: Iterable[InputEvent]) -> Iterator[bytes]:
        now = read_wall_clock_ms()
        return (event.to_packed_record(now, event.type in self._endpoint_types) for event in events)

    def _insert_input_rows(self, database: sqlite3.Connection, rows: Iterable[tuple[int, bytes]]) -> int:
        start = stop = self._get_end_offset(INPUT_PARTITION)
        for count, records in rows:
            stop += count
            database.execute("INSERT INTO input VALUES (?, ?, ?)", (stop, count, records))
        return stop - start

    def _enqueue_write(self, events: Collection[InputEvent], inbox_records: bytes) -> Future[None]:
        future: Future[None] = Future()
        self._queued.append((future, events, inbox_records))
        self._writer.submit(self._flush_queued_writes)
        return future

    def _flush_queued_writes(self) -> None:
        futures = []
        records = list[bytes]()
        inbox_rows = []
        for _ in range(len(self._queued)):
            future, events, inbox_records = self._queued.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    records += list(self._pack_events(events))
                except Exception as error:  # An encoding error fails only this sender's future.
                    future.set_exception(error)
                    continue
                futures.append(future)
                inbox_rows += [[inbox_records]] if inbox_records else []
        if not futures:
            return
        try:
            with self._begin_transaction() as database:
                self._insert_input_rows(database, _group_into_rows(records))
                database.executemany("INSERT INTO inbox (records) VALUES (?)", inbox_rows)
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            self._wake_worker()
            for future in futures:
                future.set_result(None)

    def _wake_worker(self) -> None:
        if (wake_fd := self._wake_fd) is not None:
            with suppress(BlockingIOError):
                os.write(wake_fd, b"1")


def _group_into_rows(records: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    return ((len(row), b"".join(row)) for row in split_into_batches(records, len, EVENTS_PER_ROW))


class EmbeddedShardWriter:
    def __init__(self, log: EmbeddedLog) -> None:
        self._log = log

    def commit(self, commit: Commit) -> CommitResult:
        outputs = {"output": commit.published, "dead_letters": commit.dead_letters, "replies": commit.replies}
        # A checkpoint is always synced, so the state store is never ahead of the journal after a power failure.
        with self._log._begin_transaction(commit.sync or commit.rows is not None) as database:
            entry = (read_wall_clock_ms(), commit.header, commit.journal)
            number = database.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?)", entry).lastrowid or 0
            for table, records in outputs.items():
                if records:
                    database.execute(f"INSERT INTO {table} VALUES (?, ?)", (number, records))
            if commit.replies:
                database.execute("DELETE FROM replies WHERE number < ?", [number - REPLY_RETENTION_COMMITS])
        if commit.replies:
            self._log._replies_available.set()
        return CommitResult(number)

    def trim_log(self, positions: Mapping[Partition, int], journal_offset: int) -> None:
        retention_ms = self._log._settings.retention.journal_ms
        with self._log._begin_transaction(sync=False) as database:
            # The last row of each table is retained, because it determines the end offset.
            database.execute("DELETE FROM input WHERE stop < ?", [positions.get(INPUT_PARTITION, 0)])
            database.execute("DELETE FROM inbox WHERE number < ?", [positions[INBOX_PARTITION] - 1])
            if retention_ms is not None:
                query = "SELECT number FROM journal WHERE time >= ? OR number >= ? ORDER BY number LIMIT 1"
                first = self._log._query_value(query, read_wall_clock_ms() - retention_ms, journal_offset)
                if self._log._settings.edge and first is not None:
                    first = min(first, self._log.get_metadata(REPORTED_COMMIT_KEY) or 0)
                for table in ("journal", "output"):
                    database.execute(f"DELETE FROM {table} WHERE number < ?", [first])

    def close(self) -> None:
        """Does nothing, because the log owns the file lock."""


class _EmbeddedPartitionReader:
    def __init__(self, log: EmbeddedLog) -> None:
        self._log = log
        self._time_extractor = TimeExtractor(log._settings.time.fields)

    @property
    def end_offset(self) -> int:
        return self._log._get_end_offset(INPUT_PARTITION)

    def fill_buffer(self, buffer: PartitionBuffer, wall_ms: int) -> None:
        buffer.set_time_extractor(self._time_extractor)
        query = "SELECT stop - count, records FROM input WHERE stop > ? ORDER BY stop LIMIT 1"
        while buffer.buffered_bytes < 2 * buffer.read_ahead_bytes and (
            row := self._log._query_row(query, buffer.fetch_offset)
        ):
            buffer.add_records(row[0], row[1], wall_ms)

    def close(self) -> None:
        """Does nothing, because the reader owns no resources."""


class _EmbeddedInboxReader:
    def __init__(self, log: EmbeddedLog, offset: int) -> None:
        self._log = log
        self.next_offset = offset

    def read_records(self) -> list[tuple[int, bytes]]:
        rows = list(islice(self._log._iterate_rows("inbox", self.next_offset - 1), 100))
        self.next_offset = rows[-1][0] + 1 if rows else self.next_offset
        return rows

    def close(self) -> None:
        """Does nothing, because the reader owns no resources."""
