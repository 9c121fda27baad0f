from libc.stdint cimport uint64_t
from libc.string cimport memcmp

cimport cython

from streamflow._core.base.spans cimport Span


cdef struct SortEntry:
    uint64_t[2] prefix  # The first 16 bytes of `key` as big-endian integers, which decide most comparisons.
    Span key
    size_t row_offset  # Opaque to the sort.


cdef inline int compare_keys(Span left, Span right) noexcept nogil:
    return memcmp(left.data, right.data, min(left.size, right.size)) or left.size - right.size


cdef SortEntry make_sort_entry(Span key, size_t row_offset) noexcept nogil
cdef void sort_entries(SortEntry* entries, size_t count) noexcept nogil


@cython.final
cdef class SortedKeySet:
    cdef list blocks  # Non-empty sorted lists of keys.
    cdef list last_keys  # The last key of each block.

    cpdef int add(self, bytes key) except -1
    cpdef int discard(self, bytes key) except -1
