cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.records cimport Header
from streamflow._core.base.spans cimport Span
from streamflow._core.shard.dispatch cimport Dispatcher
from streamflow._core.shard.prefetcher cimport EntityPrefetcher
from streamflow._core.vm.execution_context cimport ExecutionContext


@cython.final
cdef class Shard:
    cdef ExecutionContext context
    cdef Dispatcher dispatcher
    cdef EntityPrefetcher prefetcher
    cdef object compile
    cdef dict programs
    cdef Buffer delivery_buffer
    cdef long long journalled_wall
    cdef readonly long long event_count  # Events applied since the last `drain_batch`.
    cdef long long replaced_timestamp_count  # Of those, the events that have the flag `TIME_REPLACED`.

    cdef int apply_record(self, const Header* record, long long now) except -1
    cdef Py_ssize_t prefetch_entities(self, Span records, Py_ssize_t start) except -1
    cdef int journal_clock(self) except -1
    cdef int process_input(self, const Header* record) except -1
    cdef int dispatch_record(self, const Header* record) except -1
    cdef int finish_input(self) except -1
    cdef int activate_version(self, const Header* record) except -1
    cdef int fire_timers(self, long long until, long long retries_until, int limit, bint skip_missed) except -1
    cpdef int fire_due_timers(self, long long until, int limit=*, bint skip_missed=*, bint retries=*) except -1
    cpdef bint is_batch_full(self) except -1
