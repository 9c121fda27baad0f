from libc.stdint cimport uint64_t

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.records cimport Header
from streamflow._core.base.spans cimport Span, spans_equal, view_bytes
from streamflow._core.expressions.evaluator cimport Frame, Node
from streamflow._core.state.row_cache cimport RowCache
from streamflow._core.state.row_schemas cimport RowSchemaRegistry
from streamflow._core.state.timers cimport ExpiryIndex, Timer, TimerWheel
from streamflow._core.vm.compiled_program cimport CompiledFlow, CompiledProgram, Op, Route
from streamflow._core.vm.scopes cimport BatchScope, InputScope, TurnScope


cdef inline list make_return_address(int shard, long long run_number, long long strand_number, long long token):
    # Identifies the strand that waits for the answer to a message. See `MessagePayload.return_address`.
    return [shard, run_number, strand_number, token]


cdef inline int get_caller_shard(list return_address) except -1:
    return return_address[0]


@cython.final
cdef class EntityCount:
    cdef long long count


@cython.final
cdef class ExecutionContext(Frame):
    cdef BatchScope batch
    cdef InputScope input
    cdef TurnScope turn

    # The remaining fields live as long as the shard.

    # Identity
    cdef readonly int shard
    cdef readonly int shards
    cdef bint crc32
    cdef uint64_t identity  # Identifies the app, so that two apps never generate the same id.

    # Clocks and the sequence from which ids derive
    cdef long long now
    cdef long long wall
    cdef long long sequence

    # Versions
    cdef CompiledProgram latest_program
    cdef list versions  # Digests, in activation order.
    cdef object load_program
    cdef set awaited_types  # The event types that a flow of any activated version waits for.
    cdef dict timer_successors  # Caches `get_timer_successors` by version index.
    cdef dict former_states  # Caches `get_former_states` by (version count, state).

    # State
    cdef RowCache cache
    cdef RowSchemaRegistry schemas
    cdef TimerWheel timers
    cdef TimerWheel retries
    cdef ExpiryIndex expiry_index
    cdef dict gauges  # The numbers of runs and waits, by label.
    cdef dict entity_counts  # An `EntityCount` by entity kind, and then by state.

    # Collaborators. The first two are untyped, because their modules depend on this one.
    cdef object transaction
    cdef object scheduler
    cdef object call_activity  # Executes a pure activity.

    # Diagnostics
    cdef list unrecorded_calls
    cdef list history  # None unless tracing is enabled.
    cdef bytes history_key  # If set, only this key is traced.

    cdef inline long long allocate_number(self) noexcept:
        self.sequence += 1
        return self.sequence

    cdef inline bint is_traced(self) noexcept:
        if self.history is None:
            return False
        return self.history_key is None or spans_equal(self.turn.key, view_bytes(self.history_key))

    cdef inline long long get_wall_time(self) noexcept:
        return max(self.wall, self.now)

    cdef inline void begin_record(self, const Header* record, Span key, bytes trace_headers) noexcept:
        self.input.attach_record(record)
        self.input.depth = record.depth
        self.turn.key = key
        self.turn.trace_headers = trace_headers

    cdef inline void begin_internal_record(self) noexcept:
        # For timers and for records other than events, which start without a key.
        self.input.depth = 0
        self.turn.clear_key()

    cdef inline void end_record(self) noexcept:
        self.input.detach_record()
        self.turn.clear_key()

    cdef inline void end_input(self) noexcept:
        self.input.reset_limits()
        self.turn.clear_key()

    cdef inline void select_latest_program(self) noexcept:
        # Applies the latest version's limits to outputs that are produced outside a turn.
        self.turn.program = self.latest_program

    cdef dict get_renamed_states(self, Py_ssize_t version_index)
    cdef dict get_timer_successors(self, Py_ssize_t version_index)
    cdef list get_former_states(self, str state)
    cdef int adjust_gauge(self, tuple label, long long change) except -1
    cdef int adjust_entity_count(self, str kind, object state, long long change) except -1
    cdef int begin_turn(self, CompiledProgram program, Span key) except -1
    cdef int refill_fuel(self) except -1
    cdef int end_turn(self) except -1
    cdef str get_key_text(self)
    cdef str format_run_id(self, long long number)
    cdef str format_unique_id(self, long long number)
    cdef dict build_event_variable(self)
    cdef int set_builtin_variables(self, CompiledFlow flow, object event) except -1
    cdef dict execute_strand(self, Op op)
    cdef int store_variable(self, int slot, object value) except -1
    cdef Timer start_timer(self, long long due, object target, bint is_retry)
    cdef int cancel_timer(self, Timer timer) except -1
    cdef bytes encode_key(self, object key)
    cdef int count_delivery(self) except -1
    cdef Buffer get_message_buffer(self, int shard)
    cdef int emit_event(self, Route route, Span key, Node data, object value, bint deliver) except -1
    cdef int send_message(
        self, int shard, bytes flow_id, bytes type, Span key, object input, object part, list return_address
    ) except -1
    cdef int add_dead_letter(self, Span record, str reason, str message) except -1
    cdef int add_dead_letter_event(self, str type, object data, str reason, str message) except -1
    cdef int send_reply(self, bytes client, object status, object headers, object body, object error) except -1
    cdef int reply_to_sender(self, object status, object body, object error) except -1
    cdef bytes get_recorded_result(self, bytes name, long long digest)
    cdef int record_result(self, bytes name, long long digest, bytes value) except -1
    cdef int add_history(self, str kind, object step, dict details) except -1
