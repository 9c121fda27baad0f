"""An in-memory state store, for tests and scenarios."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from sortedcontainers import SortedDict


class MemoryStore:
    def __init__(self) -> None:
        self.rows: SortedDict[bytes, bytes] = SortedDict()

    def get(self, row_key: bytes) -> bytes | None:
        return self.rows.get(row_key)

    def get_many(self, row_keys: list[bytes]) -> list[bytes | None]:
        return [self.get(row_key) for row_key in row_keys]

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Iterator[tuple[bytes, bytes]]:
        return (
            (row_key, self.rows[row_key]) for row_key in self.rows.irange(start, stop, (True, False), reverse)
        )

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        for row_key, value in rows:
            if value is None:
                self.rows.pop(row_key, None)
            else:
                self.rows[row_key] = value

    def close(self) -> None:
        """Keep the rows, so that the store can be reopened like one on disk."""


class MemoryStoreFactory:
    """Keeps one store for each directory. Nothing is written to disk."""

    def __init__(self) -> None:
        self.stores: dict[Path, MemoryStore] = {}

    def open_store(self, directory: Path, *, write_ahead: bool = False) -> MemoryStore:
        return self.stores.setdefault(directory, MemoryStore())

    def delete_store(self, directory: Path) -> None:
        self.stores.pop(directory, None)
