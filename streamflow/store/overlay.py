"""A read view that lets a shard continue while its checkpoint is being written to the state store."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import merge
from operator import itemgetter

from streamflow._core.state.write_batch import IndexedWriteBatch
from streamflow.store import Store


class OverlayStore:
    """Reads ``rows`` in preference to the store. Another thread may write ``rows`` to the store concurrently."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.rows = IndexedWriteBatch()
        """The rows of the pending checkpoint. Replace them only after they have been written to the store."""

    def get(self, row_key: bytes) -> bytes | None:
        return self.rows.get(row_key, None) if row_key in self.rows else self._store.get(row_key)

    def get_many(self, row_keys: list[bytes]) -> list[bytes | None]:
        stored_values = self._store.get_many(row_keys)
        return list(map(self.rows.get, row_keys, stored_values)) if self.rows else stored_values

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Iterator[tuple[bytes, bytes]]:
        stored = self._store.scan(start, stop, reverse)
        rows = self.rows
        if not rows:
            return stored
        return merge(
            (
                (row_key, value)
                for row_key, value in rows.scan_range(start, stop, reverse)
                if value is not None
            ),
            (row for row in stored if row[0] not in rows),
            key=itemgetter(0),
            reverse=reverse,
        )
