# cython: boundscheck=False, wraparound=False
"""Loads the entities of upcoming events before the shard applies them. It has no effect that a flow can observe."""

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.intrinsics cimport prefetch, prefetch_range
from streamflow._core.base.records cimport EVENT, Header, get_key, get_type
from streamflow._core.base.spans cimport Span, copy_span, make_empty_span
from streamflow._core.state.row_cache cimport MAX_READ_AHEAD, PREFETCH_STAGES, Row, RowCache, prefetch_row
from streamflow._core.state.row_keys cimport write_entity_key
from streamflow._core.state.write_batch cimport hash_row_key
from streamflow._core.vm.execution_context cimport ExecutionContext


cdef enum:
    WINDOW_RECORDS = 32
    MIN_WINDOW_RECORDS = 4
    MIN_BATCHED_READS = 2
    MAX_PREFETCHED_INPUT_BYTES = 16_384


@cython.final
cdef class EntityPrefetcher:
    def __init__(self, ExecutionContext context):
        self.context = context
        self.key_buffer = Buffer()

    cdef const RecordWindow* prefetch_window(self, Span source, Py_ssize_t start, RecordCollector collect) except NULL:
        """Prefetches for the records of `source` from byte `start`. The result is valid until the next call."""
        cdef RecordWindow read_ahead
        collect(source, start, WINDOW_RECORDS, &self.window)
        if self.prefetch_cached_entities(&self.window):
            collect(source, start, self.context.cache.read_ahead_count, &read_ahead)
            self.read_missing_entities(&read_ahead)
        cdef Py_ssize_t end = self.window.end
        cdef Py_ssize_t next_window_bytes = min(end - start, <Py_ssize_t>MAX_PREFETCHED_INPUT_BYTES)
        prefetch_range(source.data + end, source.data + min(end + next_window_bytes, source.size))
        return &self.window

    cdef bint prefetch_cached_entities(self, const RecordWindow* window) except -1:
        """Prefetches cached entities into the CPU cache. Returns True if a batched store read is worthwhile.

        Reaching an entity's fields takes five dependent memory accesses, which is slower than a typical flow. Each
        level of pointers is therefore prefetched for all entities before the next level.
        """
        cdef RowCache cache = self.context.cache
        cdef uint64_t[WINDOW_RECORDS] hashes
        cdef (PyObject*)[WINDOW_RECORDS] rows
        cdef uint64_t slot_index
        cdef int i, stage, cached_count = 0, missing_count = 0
        if window.record_count < MIN_WINDOW_RECORDS or self.context.latest_program is None:
            return False
        if window.records[0].kind != EVENT:
            return False
        if not self.context.latest_program.find_cached_route(get_type(window.records[0])).uses_key_entity:
            return False
        self.hash_row_keys(window, hashes)
        for i in range(window.record_count):
            slot_index = hashes[i] & cache.mask
            while cache.slots[slot_index].row != NULL and cache.slots[slot_index].hash != hashes[i]:
                slot_index = (slot_index + 1) & cache.mask
            if cache.slots[slot_index].row != NULL:
                rows[cached_count] = cache.slots[slot_index].row
                prefetch_row(rows[cached_count])
                cached_count += 1
            elif missing_count < MIN_BATCHED_READS:
                missing_count += self.needs_store_read(window.records[i], hashes[i])
        for stage in range(PREFETCH_STAGES):
            for i in range(cached_count):
                (<Row>rows[i]).prefetch_contents(stage)
        return missing_count >= MIN_BATCHED_READS

    cdef int read_missing_entities(self, const RecordWindow* window) except -1:
        """Reads the uncached entities of `window` from the store in one batch."""
        cdef uint64_t[MAX_READ_AHEAD] hashes
        cdef list row_keys = []
        cdef int i
        self.hash_row_keys(window, hashes)
        for i in range(window.record_count):
            self.context.cache.packed_rows.prefetch_slot(hashes[i])
        for i in range(window.record_count):
            if self.needs_store_read(window.records[i], hashes[i]):
                row_keys.append(copy_span(self.build_row_key(window.records[i])))
        return self.context.cache.read_ahead(row_keys)

    cdef inline Span build_row_key(self, const Header* record) except *:
        return write_entity_key(self.key_buffer, get_key(record), make_empty_span())

    cdef inline int hash_row_keys(self, const RecordWindow* window, uint64_t* hashes) except -1:
        cdef int i
        for i in range(window.record_count):
            hashes[i] = hash_row_key(self.build_row_key(window.records[i]))
            prefetch(self.context.cache.slots + (hashes[i] & self.context.cache.mask))
        return 0

    cdef bint needs_store_read(self, const Header* record, uint64_t hash) except -1:
        if record.kind != EVENT or record.key_size > self.context.latest_program.key_bytes:
            return False
        return self.context.cache.needs_store_read(self.build_row_key(record), hash)
