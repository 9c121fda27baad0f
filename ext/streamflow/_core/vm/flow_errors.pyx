"""Errors as flows and clients see them: the `$error` map and its shorter forms.

The text of every `EvalError`, `$error` map and reply reaches the output digest, so it is fixed for each version
format. A message whose text differs between formats is an `ErrorMessage`, and is rendered before it becomes data.
Only `CorruptLog` errors, and messages that go nowhere but into a dead letter, may change within a format.
"""

from libc.math cimport ceil, fabs

from streamflow._core.values.values cimport EvalError, LimitError, describe_value
from streamflow._core.vm.compiled_program cimport CompiledProgram

from streamflow._core.expressions.evaluator import CostLimitError
from streamflow.error_messages import ErrorMessage, get_message, render_message

cdef Py_ssize_t MAX_SUMMARY_CHARACTERS = 10_000
cdef double MAX_TIME_MS = 253_402_300_799_999


cdef class RaisedError(EvalError):
    """An exception that carries a complete `$error` map."""


cdef RaisedError wrap_error(dict error):
    cdef RaisedError failure = RaisedError(error["message"])
    failure.error = error
    return failure


cdef dict make_error(object code, object message, object step, object status, object error_class):
    return {
        "code": code,
        "message": message,
        "step": step,
        "status": status,
        "class": error_class,
        "retryable": False,
        "data": None,
    }


cdef object make_json_size_error(CompiledProgram program):
    """Returns the error that replaces a `JsonSizeError` whose limit was `limits.event_bytes`."""
    return LimitError(ErrorMessage("the JSON text exceeds limits.event_bytes ({limit:,})", limit=program.event_bytes))


cdef str render_for_program(object message, CompiledProgram program):
    """Returns the text of `message`, a `str` or an `ErrorMessage`, in the format of the version of `program`."""
    return render_message(message, program.version.bundle.format)


cdef str render_failure(EvalError failure, CompiledProgram program):
    message = get_message(failure)
    if isinstance(failure, CostLimitError):  # The evaluator knows only the remaining fuel, not the limit.
        message = ErrorMessage("the expression exceeds limits.cost ({limit:,})", limit=program.cost)
    return render_for_program(message, program)


cdef dict convert_failure(EvalError failure, object step, CompiledProgram program):
    """Returns the `$error` map for the exception `failure`, raised in `step` of a flow of `program`."""
    if type(failure) is RaisedError:
        return (<RaisedError>failure).error
    text = render_failure(failure, program)[:MAX_MESSAGE_CHARACTERS].encode("utf-8", "replace").decode()
    if isinstance(failure, LimitError):
        return make_error(str(failure.code or "limit"), text, step, failure.status or 500, "limit")
    return make_error(str(failure.code or "EXPRESSION"), text, step, failure.status or 400, "expression")


cdef dict make_error_summary(object code, str message, object step):
    """Returns the `error` of a reply, which is also the data of a `<flow id>.failed` event."""
    return {"code": code, "message": message[:MAX_SUMMARY_CHARACTERS], "step": step}


cdef dict make_error_body(object status, str message):
    """Returns the body of an error reply. It is the same for flows of every language."""
    return {"type": "error", "status": status, "message": message}


cdef long long convert_to_millis(object value, str description) except? -1:
    """Rounds `value` up to whole milliseconds. Raises `EvalError`, naming `description`, for any other value."""
    if (type(value) is int or type(value) is float) and fabs(value) <= MAX_TIME_MS:
        return <long long>ceil(value)
    raise EvalError(f"{description} must be a number of milliseconds, not {describe_value(value)}")
