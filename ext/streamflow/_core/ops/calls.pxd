from streamflow._core.base.records cimport Header
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.runs cimport PendingCall, Strand


cdef PendingCall find_pending_call(ExecutionContext context, long long number)
cdef Strand find_waiting_strand(ExecutionContext context, PendingCall pending)
cdef int process_result(ExecutionContext context, object result) except -1
cdef int process_remote_reply(ExecutionContext context, const Header* record) except -1
cdef int expire_remote_call(ExecutionContext context, long long number) except -1
cdef int retry_pending_call(ExecutionContext context, PendingCall pending, Strand strand) except -1
