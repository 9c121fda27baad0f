cimport cython

from streamflow._core.state.row_cache cimport Row
from streamflow._core.state.timers cimport Timer
from streamflow._core.vm.compiled_program cimport CompiledFlow, CompiledProgram, Op


# Values of `Strand.wait_state`. They are persisted and must not change.
cdef enum:
    WAIT_NONE = 0  # Running or ready.
    WAIT_CHILDREN = 1  # `Strand.detail` is the number of children that may remain alive.
    WAIT_CONDITION = 2
    WAIT_EVENTS = 3
    WAIT_RESPONSE = 4  # Waiting for a timer, an activity, a sub-flow or another key.
    WAIT_UNDO = 5  # Running its activation's undos; `Strand.op` is None.
    WAIT_OTHER_UNDOS = 6  # Like WAIT_UNDO, but blocked until a cancelled sub-flow completes its undos.
    WAIT_LAST_CHILD = 7  # Exited, but some children are still alive.

# Values of `Strand.cause`: the reason why a blocked strand resumes.
cdef enum:
    NO_CAUSE = 0
    COMPLETED = 1
    FAILED = 2
    TIMED_OUT = 3


cdef class Strand


@cython.final
cdef class Activation:
    cdef CompiledFlow flow
    cdef list slots
    cdef Strand caller  # None for the root activation, and after the activation has responded.
    cdef Strand loaded_strand  # The strand whose local variables are in `slots`.
    cdef Py_ssize_t strand_count
    cdef int depth
    cdef list undos  # [number, flow, input]
    cdef dict error  # Set while the activation runs its undos.
    cdef bint is_root
    cdef bint is_orphan  # The caller was cancelled while this activation was running its undos.
    cdef bint is_error_reported


@cython.final
cdef class Strand:
    cdef long long number
    cdef Activation activation
    cdef Op op  # The next operation, or the one in which the strand is blocked.
    cdef list locals
    cdef Strand parent
    cdef Py_ssize_t child_count
    cdef Activation callee
    cdef int wait_state
    cdef long long token  # The id of the activity request or `Ask` message that the strand is waiting for.
    cdef Timer timer
    cdef object detail
    cdef bint is_counted  # Included in the gauge `op.gauge_label`.
    cdef bint is_terminated
    cdef int cause
    cdef object value


@cython.final
cdef class Run(Row):
    cdef long long number
    cdef bytes key
    cdef CompiledProgram program
    cdef CompiledFlow flow
    cdef long long started
    cdef object event
    cdef bytes trace_headers
    cdef bytes reply_to
    cdef dict strands  # By strand number, in creation order.
    cdef long long last_strand_number
    cdef list condition_waiters  # Strands in the state WAIT_CONDITION.
    cdef dict shared
    cdef Activation loaded_activation  # The activation whose slots hold the shared variables.
    cdef list buffered_events  # [event type, packed record, whether another consumer handled it]
    cdef list failed_compensations  # [number, flow id, input, error]
    cdef int orphan_count
    cdef long long deadline_ms
    cdef long long deadline
    cdef Timer timer
    cdef Py_ssize_t size
    cdef bint is_persisted  # The run has blocked at least once, so it has a row.

    cdef int save_variables(self) except -1
    cdef list build_snapshot(self)


@cython.final
cdef class PendingCall(Row):
    # An activity request without a result. A remote call's row is retained after its timeout, until it expires.
    cdef object request
    cdef long long run_number  # 0 for a detached call.
    cdef long long strand_number
    cdef bint is_remote
    cdef bint is_outcome_unknown
    cdef long long deadline  # For a remote call; 0 if it has no timeout.
    cdef Timer timer


cdef int load_variables(Run run, Strand strand) except -1
cdef Row decode_run(object owner, bytes row_key, bytes data)
cdef Row decode_pending_call(object owner, bytes row_key, bytes data)
cdef object decode_request(object stored)
