from cpython.object cimport PyObject

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.records cimport Header
from streamflow._core.base.spans cimport Span, make_empty_span
from streamflow._core.vm.compiled_program cimport CompiledFlow, CompiledProgram


@cython.final
cdef class BatchScope:
    cdef Buffer journal
    cdef Buffer published  # Records for Kafka topics.
    cdef Buffer side_outputs  # Dead letters, replies, and records for other shards.
    cdef list requests  # Activity requests to start after the commit.
    cdef Buffer counts  # A 64-bit counter for each index of `COUNTER_LABELS`.

    cdef int grow_counters(self, Py_ssize_t index) except -1
    cdef dict collect_counts(self)
    cdef int reset(self) except -1

    cdef inline int increment_counter(self, Py_ssize_t index) except -1:
        if index * 8 >= self.counts.size:
            self.grow_counters(index)
        (<long long*>self.counts.data)[index] += 1
        return 0


@cython.final
cdef class InputScope:
    # The record in process, which is the input itself or a local event or message that the input caused
    cdef const Header* record  # NULL in a turn that a timer or an activity result started.
    cdef int depth
    cdef bytes reply_to  # The client that waits for a reply, until it is answered or a run takes it over.

    cdef Buffer local_queue  # Records for this shard, which are processed before the next input.
    cdef list recorded_results  # In a replay, (name, arguments digest, result) from the journal; otherwise None.

    # Totals for the input's limits
    cdef long long delivery_count
    cdef long long fuel_spent
    cdef long long copied_items  # Items of shared containers that were copied before a write.
    cdef long long write_count  # Container writes since the last journalled input or tick.

    cdef inline void begin_input(self) noexcept:
        # Called once for each journal record. All timers of one tick share `write_count`.
        self.write_count = 0
        self.depth = 0

    cdef inline void reset_limits(self) noexcept:
        self.delivery_count = self.fuel_spent = self.copied_items = 0

    cdef inline const Header* detach_record(self) noexcept:
        cdef const Header* record = self.record
        self.record = NULL
        return record

    cdef inline void attach_record(self, const Header* record) noexcept:
        self.record = record

    cdef inline void release_client(self) noexcept:
        self.reply_to = None

    cdef int begin_replay(self) except -1
    cdef int end_replay(self) except -1


@cython.final
cdef class TurnScope:
    cdef CompiledProgram program  # The version whose flows and limits apply.
    cdef CompiledFlow flow
    cdef long long run_number  # 0 in an atomic flow.
    cdef Span key
    cdef str key_text  # `key`, decoded on first use.
    cdef bytes trace_headers  # The packed W3C trace context, which outputs propagate.
    cdef object result
    cdef Py_ssize_t outcome_counter
    cdef bint hit_limit  # The last `execute_strand` failed with a `LimitError`.
    cdef Py_ssize_t state_size  # The estimated packed size of the entity or the run.
    cdef bint tracks_size  # Writes to the run's variables update `state_size`.
    cdef bint entity_written  # The current entity has been modified.
    cdef PyObject* mutable_fields  # The current entity's fields if they may be modified in place, otherwise NULL.
    cdef Buffer undo_log  # The in-place writes to revert on failure; see `assign.pyx`.

    cdef inline void begin(self, CompiledProgram program, Span key) noexcept:
        self.program = program
        self.key = key
        self.key_text = None

    cdef inline void attach_run(
        self, long long run_number, CompiledFlow flow, bytes trace_headers, Py_ssize_t state_size, bint tracks_size
    ) noexcept:
        self.run_number = run_number
        self.flow = flow
        self.trace_headers = trace_headers
        self.state_size = state_size
        self.tracks_size = tracks_size

    cdef inline void release_entity(self) noexcept:
        self.mutable_fields = NULL

    cdef inline void reset(self) noexcept:
        # `program` and `key` remain set, for replies and dead letters that follow the turn.
        self.flow = None
        self.result = None
        self.run_number = 0
        self.tracks_size = False

    cdef inline void clear_key(self) noexcept:
        self.key = make_empty_span()
