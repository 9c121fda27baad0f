cimport cython

from streamflow._core.expressions.evaluator cimport Node
from streamflow._core.vm.compiled_program cimport Op
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.runs cimport Strand


cdef class BlockingOp(Op):
    cdef Op begin_wait(self, ExecutionContext context, Strand strand)
    cdef Op resume_wait(self, ExecutionContext context, Strand strand, int cause, object value)
    cdef int start_wait_timer(self, ExecutionContext context, Strand strand, long long due, bint retry) except -1


@cython.final
cdef class Wait(BlockingOp):
    cdef readonly frozenset events
    cdef readonly str label
    cdef readonly bint needs_attention
    cdef Node condition, timeout, detail
    cdef int into, type_into
    cdef str timeout_label
    cdef Op on_timeout

    cdef bint accept_event(self, ExecutionContext context, str type, object data) except -1


cdef dict evaluate_optional_map(Node node, ExecutionContext context, str description)
