cimport cython

from streamflow._core.base.records cimport Header
from streamflow._core.base.spans cimport Span
from streamflow._core.state.timers cimport Timer
from streamflow._core.vm.compiled_program cimport CompiledFlow, Route, Trigger
from streamflow._core.vm.entities cimport Transaction
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.runs cimport Run
from streamflow._core.vm.scheduler cimport Scheduler


@cython.final
cdef class Dispatcher:
    cdef ExecutionContext context
    cdef Transaction transaction
    cdef Scheduler scheduler
    cdef object event  # The value of `$event` for the current record, built on first use.
    cdef bytes generated_key  # Owns the memory of the turn's key if the current record has none.

    cdef int process_event(self, const Header* record) except -1
    cdef int process_message(self, const Header* record) except -1
    cdef int process_answer(self, const Header* record) except -1
    cdef int fire_timer(self, Timer timer, long long skip_until) except -1

    cdef int begin_record(self, const Header* record, Span key) except -1
    cdef int reject_input(self, str reason, object message, object status) except -1
    cdef int deliver_event(self, const Header* record, Route route, Span key) except -1
    cdef bint deduplicate_event(self, Span key, Span id) except -1
    cdef bint offer_event(self, Run run, Route route, object data, list buffering_runs) except -1
    cdef bint evaluate_trigger(self, Trigger trigger, object data, Span key) except -1
    cdef int run_flow(self, CompiledFlow compiled_flow, object data, Span key, bytes part, bint owns_reply) except -1
    cdef object get_event_variable(self, CompiledFlow compiled_flow)
    cdef int fire_entity_timer(self, Timer timer, object target, long long skip_until) except -1
    cdef int generate_key(self) except -1
