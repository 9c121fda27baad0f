"""The parts of `ExecutionContext` that are shorter-lived than the shard: one class for each lifetime.

A batch contains many inputs, and an input causes many turns. Each scope object is allocated once and then reset.
"""

from libc.string cimport memset

cimport cython

from streamflow._core.base.buffer cimport Buffer

from streamflow._core.vm.counters import COUNTER_LABELS


@cython.final
cdef class BatchScope:
    """The journal records and outputs that have accumulated since the last `Shard.drain_batch`."""

    def __cinit__(self):
        self.journal = Buffer()
        self.published = Buffer()
        self.side_outputs = Buffer()
        self.counts = Buffer()
        self.requests = []

    cdef int grow_counters(self, Py_ssize_t index) except -1:
        cdef Py_ssize_t extra = 8 * (index + 1) - self.counts.size
        memset(self.counts.reserve(extra), 0, extra)
        self.counts.size += extra
        return 0

    cdef dict collect_counts(self):
        """Returns the non-zero counters by label."""
        cdef long long* values = <long long*>self.counts.data
        cdef Py_ssize_t index
        return {COUNTER_LABELS[index]: values[index] for index in range(self.counts.size // 8) if values[index]}

    cdef int reset(self) except -1:
        self.journal.size = self.published.size = self.side_outputs.size = self.counts.size = 0
        self.requests = []
        return 0


@cython.final
cdef class InputScope:
    """The state of one input or timer, including the local events and messages that it causes."""

    def __cinit__(self):
        self.local_queue = Buffer()

    cdef int begin_replay(self) except -1:
        self.recorded_results = []
        return 0

    cdef int end_replay(self) except -1:
        self.recorded_results = None
        return 0


@cython.final
cdef class TurnScope:
    """The state of one turn: the execution of one atomic flow, or of one run until it blocks."""

    def __cinit__(self):
        self.trace_headers = b""
        self.undo_log = Buffer()
