from libc.stdint cimport int32_t, uint64_t

cimport cython

from streamflow._core.base.intrinsics cimport prefetch
from streamflow._core.base.spans cimport Span, copy_span, make_span


cdef enum:
    INDEX_BATCH_SIZE = 32
    DELETED = -1
    REPLACED = -2  # Superseded by a longer value later in the buffer.


cdef packed struct PackedRow:
    # The key follows this header, and then `value_capacity` bytes for the value.
    int32_t key_size
    int32_t value_capacity
    int32_t value_size  # Or DELETED or REPLACED.


cdef inline Span get_row_key(const PackedRow* row) noexcept nogil:
    return make_span(<const char*>(row + 1), row.key_size)


cdef inline char* get_value_pointer(const PackedRow* row) noexcept nogil:
    return <char*>(row + 1) + row.key_size


cdef inline bytes get_row_value(const PackedRow* row):
    return None if row.value_size == DELETED else copy_span(make_span(get_value_pointer(row), row.value_size))


cdef struct IndexSlot:
    uint64_t hash
    size_t start  # The row's offset in `data`, or 0 for a free slot.


@cython.final
cdef class IndexedWriteBatch:
    cdef char* data
    cdef size_t used, capacity
    cdef IndexSlot* slots  # Open addressing, with a load factor of at most 0.5.
    cdef size_t mask, count
    cdef IndexSlot[INDEX_BATCH_SIZE] unindexed  # Rows at the end of `data` that are not yet in `slots`.
    cdef int unindexed_count
    cdef bytearray sorted_offsets
    cdef bint is_sorted

    cdef inline void prefetch_slot(self, uint64_t hash) noexcept nogil:
        prefetch(self.slots + (hash & self.mask))

    cpdef int add(self, bytes row_key, bytes value) except -1
    cdef void clear(self) noexcept
    cdef const PackedRow* find_row(self, Span row_key, uint64_t hash) noexcept nogil
    cdef bint put_row(self, Span row_key, Span value) noexcept nogil
    cdef void update_index(self) noexcept nogil
    cdef bint grow_index(self) noexcept nogil
    cdef IndexSlot* find_slot(self, Span row_key, uint64_t hash) noexcept nogil
    cdef const PackedRow* get_next_row(self, const PackedRow* row) noexcept nogil
    cdef set collect_keys(self, Span start, Span stop)
    cdef const size_t* get_sorted_offsets(self) except NULL
    cdef size_t find_sorted_index(self, Span row_key) except? 0


cdef uint64_t hash_row_key(Span row_key) noexcept nogil
