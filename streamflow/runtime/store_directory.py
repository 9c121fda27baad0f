"""Gives each worker that shares a data directory its own subdirectory for state stores."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from streamflow.errors import StreamflowError


@contextmanager
def lock_store_directory(data_dir: Path) -> Iterator[Path]:
    """Lock and yield the first ``store-N`` directory in ``data_dir`` that no other worker has locked."""
    for number in count():
        directory = data_dir / f"store-{number}"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock_file = (directory / "lock").open("wb")
        except OSError as error:
            raise StreamflowError(f"cannot use {data_dir} for data (data_dir): {error.strerror}") from None
        with lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield directory
            return
