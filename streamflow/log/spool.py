"""Batching, and spooling of a stream to a temporary file so that it is fully read before any item is used."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import TypeVar

T = TypeVar("T")

MAX_BATCH_BYTES = 1 << 20


def split_into_batches(items: Iterable[T], get_size: Callable[[T], int], max_count: int) -> Iterator[list[T]]:
    """Yields lists of up to ``max_count`` items. A list ends early when it reaches ``MAX_BATCH_BYTES``."""
    batch = list[T]()
    size = 0
    for item in items:
        batch.append(item)
        size += get_size(item)
        if size >= MAX_BATCH_BYTES or len(batch) >= max_count:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


@contextmanager
def spool_items(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Consumes ``items`` and yields an iterator over them. Each item is pickled, so pass large batches."""
    count = 0
    with SpooledTemporaryFile(16 << 20) as file:
        for item in items:
            pickle.dump(item, file)
            count += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(count))
