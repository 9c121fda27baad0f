from streamflow._core.vm.execution_context cimport ExecutionContext


cdef int revert_changes(ExecutionContext context) except -1
cdef void clear_undo_log(ExecutionContext context) noexcept
