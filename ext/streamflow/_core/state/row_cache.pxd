from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

cimport cython

from streamflow._core.base.intrinsics cimport prefetch
from streamflow._core.base.spans cimport Span
from streamflow._core.state.ordering cimport SortedKeySet
from streamflow._core.state.write_batch cimport IndexedWriteBatch


cdef inline void prefetch_row(PyObject* row) noexcept nogil:
    prefetch(row)
    prefetch(<char*>row + 64)
    prefetch(<char*>row + 112)


cdef enum:
    PREFETCH_STAGES = 3
    MAX_READ_AHEAD = 256


cdef class Row:
    cdef bytes row_key
    cdef int cost  # The memory charged to the cache for this row, in bytes.
    cdef long long expires  # The shard time from which the row counts as deleted, or 0 for never.
    cdef int dirty_position  # The 1-based index in `RowCache.dirty_rows`, or 0 if the row is clean.
    cdef char is_stored  # The store or `RowCache.packed_rows` has a row with this key.
    cdef char is_deleted
    cdef char is_referenced  # The reference bit of the clock eviction algorithm.

    cdef bytes encode_row(self, object owner)
    cdef Py_ssize_t estimate_memory(self) noexcept
    cdef void prefetch_contents(self, int stage) noexcept
    cdef bint can_pack_early(self) noexcept
    cdef int release_resources(self, object owner) except -1


cdef struct Slot:
    uint64_t hash
    PyObject* row  # An owned reference, or NULL for a free slot.


ctypedef Row (*Decoder)(object owner, bytes name, bytes data)


@cython.final
cdef class RowCache:
    cdef readonly object store
    cdef object read_stored
    cdef object owner
    cdef Decoder[128] decoders  # Indexed by the first byte of the row key.
    cdef Slot* slots  # Open addressing, at most half full. Unlike a dict's table, it can be prefetched.
    cdef uint64_t mask
    cdef uint64_t clock_hand
    cdef Py_ssize_t count
    cdef int read_ahead_count  # Rows per batched store read; grows while the rows are small.
    cdef list dirty_rows
    cdef list eviction_candidates  # Rows to pack at the next eviction, if they are dirty by then.
    cdef IndexedWriteBatch packed_rows  # Evicted dirty rows. A row that is also in `slots` is newer there.
    cdef IndexedWriteBatch read_ahead_rows  # Results of recent batched store reads, including misses.
    cdef SortedKeySet dirty_part_keys  # Keys of the part rows in `dirty_rows`; built by the first scan.
    cdef readonly Py_ssize_t cost
    cdef readonly Py_ssize_t dirty_cost
    cdef readonly long long misses
    cdef public Py_ssize_t budget

    cdef Slot* find_slot(self, Span row_key, uint64_t hash) noexcept
    cdef int insert_row(self, Row row) except -1
    cdef void remove_slot(self, Slot* slot) noexcept
    cdef Row get_cached_row(self, Span row_key)
    cdef bint needs_store_read(self, Span row_key, uint64_t hash) noexcept
    cdef int read_ahead(self, list row_keys) except -1
    cdef Row peek_row(self, bytes row_key)
    cdef Row get_row(self, bytes row_key, long long now)
    cdef int add_row(self, Row row) except -1
    cdef int mark_dirty(self, Row row) except -1
    cdef int delete_row(self, Row row) except -1
    cdef int drop_dirty_row(self, Row row) except -1
    cdef int evict_rows(self) except -1


@cython.final
cdef class ValueRow(Row):
    cdef object value
    cdef Py_ssize_t size


cdef ValueRow make_value_row(bytes row_key, object value, Py_ssize_t size)
cdef Row decode_value_row(object owner, bytes row_key, bytes data)
