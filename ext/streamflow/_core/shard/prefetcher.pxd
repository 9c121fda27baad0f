from libc.stdint cimport uint64_t

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.records cimport Header
from streamflow._core.base.spans cimport Span
from streamflow._core.state.row_cache cimport MAX_READ_AHEAD
from streamflow._core.vm.execution_context cimport ExecutionContext


cdef struct RecordWindow:
    (const Header*)[MAX_READ_AHEAD] records
    int record_count
    int item_count  # The number of the source's items that the window covers, including those without a record.
    Py_ssize_t end  # The byte offset in the source at which the window ends.


# Fills `window` with up to `max_count` records of `source`, from byte `start`.
ctypedef int (*RecordCollector)(Span source, Py_ssize_t start, int max_count, RecordWindow* window) except -1


@cython.final
cdef class EntityPrefetcher:
    cdef ExecutionContext context
    cdef Buffer key_buffer
    cdef RecordWindow window

    cdef const RecordWindow* prefetch_window(self, Span source, Py_ssize_t start, RecordCollector collect) except NULL
    cdef bint prefetch_cached_entities(self, const RecordWindow* window) except -1
    cdef int read_missing_entities(self, const RecordWindow* window) except -1
    cdef inline Span build_row_key(self, const Header* record) except *
    cdef inline int hash_row_keys(self, const RecordWindow* window, uint64_t* hashes) except -1
    cdef bint needs_store_read(self, const Header* record, uint64_t hash) except -1
