# cython: wraparound=False
"""Type conversions of Event Script, with Java semantics. ABSENT is treated as null."""

from libc.math cimport fabs, isinf, isnan

from streamflow._core.base.cpython_internals cimport as_int64
from streamflow._core.expressions.evaluator cimport BYTES_PER_FUEL, Frame, consume_fuel, make_native_function
from streamflow._core.values.values cimport ABSENT, EvalError, TypeValue, describe_value, estimate_packed_size

import re
from decimal import Decimal

from streamflow._core.values.json_writer import to_json


cdef object match_integer = re.compile(r"[-+]?0*[0-9]{1,19}").fullmatch
cdef object match_real = re.compile(
    r"\s*([-+]?(?:NaN|Infinity|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?))[fFdD]?\s*"
).fullmatch


cpdef int consume_traversal_fuel(Frame frame, object value) except -1:
    """Charge fuel for a full traversal of `value`, counting a shared container once per reference."""
    cdef Py_ssize_t max_bytes = min(frame.fuel + 1, 1 << 40) * BYTES_PER_FUEL
    return consume_fuel(frame, estimate_packed_size(value, max_bytes) // BYTES_PER_FUEL)


cdef str format_java_double(double value):
    if isnan(value):
        return "NaN"
    if isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if value == 0 or 1e-3 <= fabs(value) < 1e7:
        return repr(value)
    number = Decimal(repr(value))
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return f"{'-' if value < 0 else ''}{digits[0]}.{digits[1:] or '0'}E{number.adjusted()}"


cdef inline int reject_secret(object value) except -1:
    if type(value) is TypeValue:
        raise EvalError(
            f"only an activity can read the {value}: list it under eventscript.public if it is no secret"
        )
    return 0


cdef str format_java_value(object value):
    if type(value) is str:
        return value
    reject_secret(value)
    if value is None or value is ABSENT:
        return "null"
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is float:
        return format_java_double(value)
    if type(value) is bytes:
        return (<bytes>value).decode("utf-8", "replace")
    if type(value) is list:
        return "[" + ", ".join([format_java_value(item) for item in <list>value]) + "]"
    if type(value) is dict:
        return "{" + ", ".join([f"{key}={format_java_value(item)}" for key, item in (<dict>value).items()]) + "}"
    return str(value)


cpdef str format_display_text(Frame frame, object value):
    """Format `value` as Java's `toString` does: a map as `{a=1}` and a list as `[a, b]`."""
    if type(value) is list or type(value) is dict or type(value) is bytes:
        consume_traversal_fuel(frame, value)
    return format_java_value(value)


cpdef str format_text(Frame frame, object value):
    """Format a map as JSON and any other value as `format_display_text` does."""
    if type(value) is dict:
        consume_traversal_fuel(frame, value)
        return to_json(value).decode()
    return format_display_text(frame, value)


cpdef long long parse_long(object value) except? -2:
    """Return `value` truncated to an integer, or -1 if it is not a number in the signed 64-bit range."""
    cdef long long integer
    if type(value) is str:
        value = (<str>value).partition(".")[0]
        value = int(value) if len(value) < 64 and match_integer(value) else None
    elif type(value) is float:
        return <long long><double>value if fabs(<double>value) < 2.0 ** 63 else -1
    if type(value) is not bool and isinstance(value, int) and as_int64(value, &integer):
        return integer
    reject_secret(value)
    return -1


cpdef object parse_numeric_value(Frame frame, object value):
    """Return `value` as a 64-bit integer or a double, parsing it if it is a string."""
    cdef long long integer
    if type(value) is float:
        return value
    if type(value) is not bool and isinstance(value, int):
        return integer if as_int64(value, &integer) else float(value)
    if type(value) is str:
        consume_fuel(frame, len(<str>value) // BYTES_PER_FUEL)
        if len(<str>value) < 64 and match_integer(value.strip()):
            return parse_numeric_value(frame, int(value))
        real = match_real(value)
        if real:
            return float(real[1])
    raise EvalError(f"Cannot convert the object to a number: {describe_operand(value)}")


cdef str describe_operand(object value):
    reject_secret(value)
    return "null" if value is ABSENT else describe_value(value)


cdef bint parse_boolean(Frame frame, object value) except -1:
    if type(value) is bool:
        return value is True
    if type(value) is str:
        return len(<str>value) == 4 and value.lower() == "true"
    raise EvalError(f"Cannot convert input to boolean: {describe_operand(value)}")


cdef bint is_same_value(Frame frame, object left, object right) except -1:
    """Return whether `left` and `right` have the same type and value: 1 equals neither 1.0 nor true."""
    if type(left) is list or type(left) is dict:
        consume_traversal_fuel(frame, left)
    return is_deep_equal(None if left is ABSENT else left, None if right is ABSENT else right)


cdef bint is_deep_equal(object left, object right) except -1:
    if left is right:
        return True
    reject_secret(left)
    reject_secret(right)
    if type(left) is not type(right):
        return False
    if type(left) is list:
        if len(left) != len(right):
            return False
        for left_item, right_item in zip(<list>left, <list>right):
            if not is_deep_equal(left_item, right_item):
                return False
        return True
    if type(left) is dict:
        if len(left) != len(right):
            return False
        for key, left_item in (<dict>left).items():
            if not is_deep_equal(left_item, (<dict>right).get(key, ABSENT)):
                return False
        return True
    return left == right


cdef object convert_to_text(Frame frame, object value):
    return value if type(value) is TypeValue else format_text(frame, value)


cdef object convert_to_binary(Frame frame, object value):
    if type(value) is bytes:
        return value
    cdef str text = format_text(frame, value)
    consume_fuel(frame, len(text) // BYTES_PER_FUEL)
    return text.encode()


cdef object convert_to_long(Frame frame, object value):
    return parse_long(value)


cdef object convert_to_int(Frame frame, object value):
    cdef long long integer = parse_long(value)
    return integer if -2147483648 <= integer <= 2147483647 else -1


cdef object convert_to_double(Frame frame, object value):
    if type(value) is float:
        return value
    if type(value) is str:
        consume_fuel(frame, len(<str>value) // BYTES_PER_FUEL)
        real = match_real(value)
        return float(real[1]) if real else -1.0
    reject_secret(value)
    return float(value) if type(value) is not bool and isinstance(value, int) else -1.0


cdef object convert_to_float(Frame frame, object value):
    """Round `value` to a 32-bit float, and return the shortest decimal that round-trips to that float."""
    cdef float narrow = <double>convert_to_double(frame, value)
    for digits in range(6, 9):
        candidate = float(f"{<double>narrow:.{digits}g}")
        if <float><double>candidate == narrow:
            return candidate
    return float(f"{<double>narrow:.9g}")


cdef object convert_to_boolean(Frame frame, object value):
    return parse_boolean(frame, value)


cdef object get_length(Frame frame, object value):
    if value is None or value is ABSENT:
        return 0
    return len(value if type(value) is list or type(value) is bytes else format_display_text(frame, value))


NATIVES = {
    "text": make_native_function(convert_to_text, NULL, NULL),
    "binary": make_native_function(convert_to_binary, NULL, NULL),
    "int": make_native_function(convert_to_int, NULL, NULL),
    "long": make_native_function(convert_to_long, NULL, NULL),
    "float": make_native_function(convert_to_float, NULL, NULL),
    "double": make_native_function(convert_to_double, NULL, NULL),
    "boolean": make_native_function(convert_to_boolean, NULL, NULL),
    "length": make_native_function(get_length, NULL, NULL),
}
