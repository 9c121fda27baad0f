cimport cython

from streamflow._core.expressions.evaluator cimport Frame
from streamflow._core.state.row_cache cimport ValueRow
from streamflow._core.vm.compiled_program cimport CompiledFlow, Op, Route
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.runs cimport Activation, Run, Strand


@cython.final
cdef class Scheduler:
    cdef ExecutionContext context
    cdef Run run
    cdef Strand strand
    cdef list ready
    cdef int refill_count

    cdef int start_run(self, CompiledFlow flow, object input, object event, bytes reply_to) except -1
    cdef Run find_run(self, long long number)
    cdef ValueRow find_run_index(self, bytes key)
    cdef int begin_run_turn(self, Run run) except -1
    cdef int run_until_blocked(self) except -1
    cdef int enter_strand(self, Strand strand) except -1
    cdef int advance_strand(self, Strand strand) except -1
    cdef bint poll_conditions(self) except -1
    cdef bint enforce_size_limit(self) except -1
    cdef int persist_run(self) except -1
    cdef int remove_run(self) except -1

    cdef Strand create_strand(self, Activation activation, Op op)
    cdef Activation create_activation(self, CompiledFlow flow, object input, object event, Strand caller)
    cdef Op suspend_strand(self, int wait_state)
    cdef int clear_wait(self, Strand strand) except -1
    cdef int wake_strand(self, Strand strand, int cause, object value) except -1
    cdef int exit_strand(self, Strand strand) except -1
    cdef int cancel_callee(self, Strand strand, Activation undo_owner) except -1
    cdef int terminate_strand(self, Strand strand, Activation undo_owner) except -1
    cdef int terminate_strands(self, Activation activation, Activation undo_owner) except -1

    cdef int respond_to_caller(self, Activation activation, object body, object status, object headers) except -1
    cdef int complete_activation(self, Activation activation, object result) except -1
    cdef int fail_activation(self, Activation activation, dict error) except -1
    cdef int fail_at_limit(self, Activation activation, dict error) except -1
    cdef int fail_run(self, dict error) except -1
    cdef int begin_undos(self, Activation activation) except -1
    cdef int run_next_undo(self, Strand strand) except -1
    cdef int report_failure(self, Activation activation) except -1
    cdef int emit_failure_event(self, Route route, object data) except -1


cdef inline Scheduler get_scheduler(Frame frame):
    return <Scheduler>(<ExecutionContext>frame).scheduler
