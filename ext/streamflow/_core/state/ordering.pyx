# cython: boundscheck=False
"""Sorting, range scans and merging of row keys in byte order."""

from cpython.list cimport PyList_GET_ITEM
from libc.stdlib cimport qsort
from libc.string cimport memcpy

cimport cython

from streamflow._core.base.intrinsics cimport swap_bytes
from streamflow._core.base.spans cimport Span, view_bytes

cdef Py_ssize_t BLOCK_SIZE = 128


cdef SortEntry make_sort_entry(Span key, size_t row_offset) noexcept nogil:
    cdef SortEntry entry
    entry.prefix[0] = 0
    entry.prefix[1] = 0
    entry.key = key
    entry.row_offset = row_offset
    memcpy(entry.prefix, key.data, min(key.size, 16))
    entry.prefix[0] = swap_bytes(entry.prefix[0])
    entry.prefix[1] = swap_bytes(entry.prefix[1])
    return entry


cdef int compare_entries(const void* first, const void* second) noexcept nogil:
    cdef const SortEntry* left = <const SortEntry*>first
    cdef const SortEntry* right = <const SortEntry*>second
    cdef int word = left.prefix[0] == right.prefix[0]
    if left.prefix[word] != right.prefix[word]:
        return 1 if left.prefix[word] > right.prefix[word] else -1
    return compare_keys(left.key, right.key)


cdef void sort_entries(SortEntry* entries, size_t count) noexcept nogil:
    qsort(entries, count, sizeof(SortEntry), compare_entries)


cdef Py_ssize_t bisect_keys(list keys, bytes key) noexcept:
    """Returns the number of elements of the sorted list `keys` that are less than `key`."""
    cdef Py_ssize_t low = 0, high = len(keys), middle
    while low < high:
        middle = (low + high) >> 1
        if compare_keys(view_bytes(<bytes>PyList_GET_ITEM(keys, middle)), view_bytes(key)) < 0:
            low = middle + 1
        else:
            high = middle
    return low


@cython.final
cdef class SortedKeySet:
    """A sorted set of row keys, stored in blocks of fewer than `2 * BLOCK_SIZE` keys."""

    def __init__(self, keys):
        cdef list sorted_keys = sorted(keys)
        self.blocks = [sorted_keys[start:start + BLOCK_SIZE] for start in range(0, len(sorted_keys), BLOCK_SIZE)]
        self.last_keys = [block[-1] for block in self.blocks]

    cpdef int add(self, bytes key) except -1:
        if not self.blocks:
            self.blocks = [[key]]
            self.last_keys = [key]
        cdef Py_ssize_t index = min(bisect_keys(self.last_keys, key), len(self.last_keys) - 1)
        cdef list block = <list>self.blocks[index]
        cdef Py_ssize_t position = bisect_keys(block, key)
        if position == len(block):
            self.last_keys[index] = key
        elif <bytes>block[position] == key:
            return 0
        block.insert(position, key)
        if len(block) == 2 * BLOCK_SIZE:
            self.blocks.insert(index, block[:BLOCK_SIZE])
            self.last_keys.insert(index, block[BLOCK_SIZE - 1])
            del block[:BLOCK_SIZE]
        return 0

    cpdef int discard(self, bytes key) except -1:
        cdef Py_ssize_t index = bisect_keys(self.last_keys, key)
        if index == len(self.last_keys):
            return 0
        cdef list block = <list>self.blocks[index]
        cdef Py_ssize_t position = bisect_keys(block, key)
        if <bytes>block[position] == key:
            del block[position]
        if block:
            self.last_keys[index] = block[-1]
        else:
            del self.blocks[index], self.last_keys[index]
        return 0

    def scan_range(self, bytes start not None, bytes stop not None, bint reverse):
        """Yields the keys in [start, stop). Keys may be discarded during the iteration."""
        cdef list block, matches
        cdef Py_ssize_t index
        while self.blocks:
            index = min(bisect_keys(self.last_keys, stop if reverse else start), len(self.last_keys) - 1)
            if reverse and index and <bytes>self.blocks[index][0] >= stop:
                index -= 1
            block = <list>self.blocks[index]
            matches = block[bisect_keys(block, start):bisect_keys(block, stop)]
            if not matches:
                return
            if reverse:
                stop = matches[0]
                matches.reverse()
            else:
                start = <bytes>matches[-1] + b"\0"
            yield from matches


def merge_sorted_keys(first, second, bint reverse):
    """Merges two sorted key iterators, yielding each key once."""
    cdef bytes left = next(first, None), right = next(second, None)
    cdef int order
    while left is not None or right is not None:
        if left is None or right is None:
            order = 1 if left is None else -1
        else:
            order = (
                compare_keys(view_bytes(right), view_bytes(left))
                if reverse
                else compare_keys(view_bytes(left), view_bytes(right))
            )
        yield left if order <= 0 else right
        if order <= 0:
            left = next(first, None)
        if order >= 0:
            right = next(second, None)
