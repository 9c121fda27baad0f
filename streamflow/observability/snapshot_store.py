"""Holds the latest snapshot of each worker of one ``run`` command.

With ``--workers N``, each worker writes a file in a shared directory, so that any process can report on all workers.
"""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec

from streamflow.observability.snapshots import WorkerSnapshot

logger = logging.getLogger("streamflow")

_decode_snapshot = msgspec.msgpack.Decoder(WorkerSnapshot).decode


class SnapshotStore:
    """Holds the snapshot of the only worker, in that worker's process."""

    _latest_snapshot: WorkerSnapshot | None = None

    def publish(self, snapshot: WorkerSnapshot) -> None:
        self._latest_snapshot = snapshot

    def get_snapshots(self) -> dict[int, WorkerSnapshot | None]:
        """Return the snapshots by worker number. A worker that is starting has ``None``."""
        return {1: self._latest_snapshot}


class SharedSnapshotStore(SnapshotStore):
    def __init__(self, directory: Path, worker_number: int = 0) -> None:
        """``worker_number`` identifies the worker whose snapshots this process publishes."""
        self.directory = directory
        self._worker_number = worker_number
        self._executor = ThreadPoolExecutor(1, "streamflow-board")
        self._pending_write: Future[None] | None = None

    def publish(self, snapshot: WorkerSnapshot) -> None:
        if self._pending_write is None or self._pending_write.done():
            self._pending_write = self._executor.submit(self._write_snapshot, snapshot)

    def get_snapshots(self) -> dict[int, WorkerSnapshot | None]:
        return dict(
            sorted((int(file.stem), _read_snapshot(file)) for file in self.directory.glob("*.reading"))
        )

    def _write_snapshot(self, snapshot: WorkerSnapshot) -> None:
        temporary_file = self.directory / f"{self._worker_number}.draft"
        try:
            temporary_file.write_bytes(msgspec.msgpack.encode(snapshot))
            temporary_file.replace(temporary_file.with_suffix(".reading"))
        except OSError as error:
            logger.warning("cannot write the metrics snapshot to %s: %s", self.directory, error.strerror)


@contextmanager
def create_shared_snapshot_store(worker_count: int) -> Iterator[SharedSnapshotStore]:
    with tempfile.TemporaryDirectory(prefix="streamflow-", ignore_cleanup_errors=True) as directory:
        for worker_number in range(1, worker_count + 1):
            Path(directory, f"{worker_number}.reading").touch()
        yield SharedSnapshotStore(Path(directory))


def _read_snapshot(file: Path) -> WorkerSnapshot | None:
    try:
        snapshot = _decode_snapshot(file.read_bytes())
        os.kill(snapshot.pid, 0)  # Raises if the worker has exited, which makes its snapshot obsolete.
    except (OSError, msgspec.DecodeError):
        return None
    return snapshot
