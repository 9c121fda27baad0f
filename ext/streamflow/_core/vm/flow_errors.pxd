from streamflow._core.values.values cimport EvalError
from streamflow._core.vm.compiled_program cimport CompiledProgram


cdef enum:
    MAX_MESSAGE_CHARACTERS = 2000


cdef class RaisedError(EvalError):
    cdef dict error


cdef RaisedError wrap_error(dict error)
cdef dict make_error(object code, object message, object step, object status, object error_class)
cdef object make_json_size_error(CompiledProgram program)
cdef str render_for_program(object message, CompiledProgram program)
cdef str render_failure(EvalError failure, CompiledProgram program)
cdef dict convert_failure(EvalError failure, object step, CompiledProgram program)
cdef dict make_error_summary(object code, str message, object step)
cdef dict make_error_body(object status, str message)
cdef long long convert_to_millis(object value, str description) except? -1
