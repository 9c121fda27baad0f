"""A temporary SQLite database for intermediate results that may exceed memory."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from streamflow._core.values.values import pack_value, unpack_value
from streamflow.errors import StreamflowError


@contextmanager
def open_temporary_database() -> Iterator[sqlite3.Connection]:
    """Open a private database, which SQLite spills to a temporary file when it exceeds the page cache."""
    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.execute("PRAGMA cache_size = -32000")
            database.execute("PRAGMA journal_mode = OFF")
            yield database
    except sqlite3.OperationalError as error:
        raise StreamflowError(f"cannot write the temporary database in TMPDIR: {error}") from None


def sort_externally(rows: Iterable[tuple[str, int, object]]) -> Iterator[Any]:
    """Yield the values of ``(text, number, value)`` rows, stably sorted by ``text`` and then ``number``."""
    with open_temporary_database() as database:
        database.execute("CREATE TABLE rows (text, number, value)")
        packed = ((text, number, pack_value(value)) for text, number, value in rows)
        database.executemany("INSERT INTO rows VALUES (?, ?, ?)", packed)
        for (value,) in database.execute("SELECT value FROM rows ORDER BY text, number, rowid"):
            yield unpack_value(value)
