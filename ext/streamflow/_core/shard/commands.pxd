from streamflow._core.base.records cimport Header
from streamflow._core.vm.execution_context cimport ExecutionContext


cdef int process_command(ExecutionContext context, const Header* record) except -1
