"""The interface of a state store: an ordered key-value store that holds a shard's last checkpoint."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol

Rows = list[tuple[bytes, bytes | None]]
"""Pairs of a row key and a value. A value of ``None`` deletes the row."""
WRITE_CHUNK_ROWS = 1000
"""The number of rows per write. A write holds the interpreter lock, and so blocks all other threads."""


class ReadableStore(Protocol):
    def get(self, row_key: bytes, /) -> bytes | None: ...

    def get_many(self, row_keys: list[bytes], /) -> list[bytes | None]: ...

    def scan(self, start: bytes, stop: bytes, reverse: bool = False, /) -> Iterator[tuple[bytes, bytes]]:
        """Yield the rows with keys from ``start`` (inclusive) to ``stop`` (exclusive)."""


class Store(ReadableStore, Protocol):
    def write(self, rows: Iterable[tuple[bytes, bytes | None]], /) -> None:
        """Write ``rows`` atomically. Rows that are sorted by key are written fastest."""

    def close(self) -> None: ...
