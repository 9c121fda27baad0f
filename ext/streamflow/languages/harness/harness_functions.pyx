# cython: boundscheck=False, wraparound=False
"""Operators and functions of HarnessXML expressions. Operands are never coerced to another type.

HarnessXML has a single number type. An integral result is returned as an int, so its JSON has no fraction.
"""

from libc cimport math

from streamflow._core.base.cpython_internals cimport as_int64
from streamflow._core.expressions.comparisons cimport EQUAL, GREATER, LESS, compare_values, is_equal_value, is_number
from streamflow._core.expressions.evaluator cimport BYTES_PER_FUEL, Frame, consume_fuel, make_native_function
from streamflow._core.values.values cimport EvalError, describe_value

from streamflow._core.values.json_writer import to_json
from streamflow.error_messages import ErrorMessage


cdef double MAX_EXACT_INTEGER = 9007199254740992.0  # 2**53: a double represents every integer up to this value.


cdef object make_operand_error(str operation, tuple operands):
    description = " and ".join([describe_value(operand) for operand in operands])
    return EvalError(f"cannot apply {operation} to {description}", code="HX-4106")


cdef inline int require_numbers(str operation, object left, object right) except -1:
    if not (is_number(left) and is_number(right)):
        raise make_operand_error(operation, (left, right))
    return 0


cdef object normalize_number(object result):
    cdef long long integer
    if type(result) is int and as_int64(result, &integer):
        return result
    cdef double value = result
    if not math.isfinite(value):
        raise EvalError(
            ErrorMessage("the result is outside the range of a double: {value}", value=value), code="HX-4106"
        )
    return int(value) if math.fabs(value) <= MAX_EXACT_INTEGER and math.floor(value) == value else value


cdef object add_values(Frame frame, object left, object right):
    if type(left) is str and type(right) is str:
        consume_fuel(frame, (len(left) + len(right)) // BYTES_PER_FUEL)
        return left + right
    require_numbers("+", left, right)
    return normalize_number(left + right)


cdef object subtract_numbers(Frame frame, object left, object right):
    require_numbers("-", left, right)
    return normalize_number(left - right)


cdef object multiply_numbers(Frame frame, object left, object right):
    require_numbers("*", left, right)
    return normalize_number(left * right)


cdef object divide_numbers(Frame frame, object left, object right):
    require_numbers("/", left, right)
    if not right:
        raise make_operand_error("/", (left, right))
    if type(left) is int and type(right) is int and not left % right:
        return normalize_number(left // right)
    return normalize_number(left / right)


cdef object compute_remainder(Frame frame, object left, object right):
    require_numbers("%", left, right)
    if not right:
        raise make_operand_error("%", (left, right))
    magnitude = abs(left) % abs(right)
    return normalize_number(-magnitude if left < 0 else magnitude)


cdef inline bint compare_operands(Frame frame, str operation, object left, object right, int accepted) except -1:
    if type(left) is not str or type(right) is not str:
        require_numbers(operation, left, right)
    return (compare_values(frame, left, right) & accepted) != 0


cdef object is_less(Frame frame, object left, object right):
    return compare_operands(frame, "<", left, right, LESS)


cdef object is_less_or_equal(Frame frame, object left, object right):
    return compare_operands(frame, "<=", left, right, LESS | EQUAL)


cdef object is_greater(Frame frame, object left, object right):
    return compare_operands(frame, ">", left, right, GREATER)


cdef object is_greater_or_equal(Frame frame, object left, object right):
    return compare_operands(frame, ">=", left, right, GREATER | EQUAL)


cdef object select_minimum(Frame frame, object left, object right):
    require_numbers("min", left, right)
    return right if right < left else left


cdef object select_maximum(Frame frame, object left, object right):
    require_numbers("max", left, right)
    return right if right > left else left


cdef object compute_absolute_value(Frame frame, object value):
    if not is_number(value):
        raise make_operand_error("abs", (value,))
    return normalize_number(abs(value))


cdef object round_number(Frame frame, object value):
    if not is_number(value):
        raise make_operand_error("round", (value,))
    return normalize_number(math.round(value)) if type(value) is float else value


cdef object contains_item(Frame frame, object container, object part):
    if type(container) is list:
        consume_fuel(frame, len(<list>container))
        for item in <list>container:
            if is_equal_value(frame, item, part, 0):
                return True
        return False
    if type(part) is not str or type(container) is not str and type(container) is not dict:
        raise make_operand_error("contains or in", (container, part))
    if type(container) is str:
        consume_fuel(frame, len(container) // BYTES_PER_FUEL)
    return part in container


cdef object is_in_container(Frame frame, object part, object container):
    return contains_item(frame, container, part)


cdef object has_key(Frame frame, object container, object key):
    if type(container) is not dict or type(key) is not str:
        raise make_operand_error("has", (container, key))
    return key in <dict>container


cdef Py_ssize_t get_size(str operation, object value) except -1:
    if type(value) not in (str, list, dict, bytes):
        raise make_operand_error(operation, (value,))
    return len(value)


cdef object get_length(Frame frame, object value):
    return get_size("len", value)


cdef object is_empty(Frame frame, object value):
    return get_size("empty", value) == 0


cdef str require_string(Frame frame, str operation, object value):
    if type(value) is not str:
        raise make_operand_error(operation, (value,))
    consume_fuel(frame, len(value) // BYTES_PER_FUEL)
    return value


cdef object convert_to_lowercase(Frame frame, object value):
    return require_string(frame, "lower", value).lower()


cdef object convert_to_uppercase(Frame frame, object value):
    return require_string(frame, "upper", value).upper()


cdef object interpolate_parts(Frame frame, object parts):
    cdef list texts = []
    for part in <list>parts:
        if part is None:
            raise EvalError(
                ErrorMessage("cannot interpolate null into a string: add a default value with ??"), code="HX-4106"
            )
        texts.append(require_string(frame, "text", part if type(part) is str else to_json(part).decode()))
    return "".join(texts)


cdef object require_boolean(Frame frame, object value):
    if type(value) is not bool:
        raise make_operand_error("and, or or not", (value,))
    return value


cdef object require_condition(Frame frame, object value):
    if type(value) is not bool:
        raise EvalError(f"a condition must be true or false, not {describe_value(value)}", code="HX-4107")
    return value


cdef object require_non_null(Frame frame, object value, object message):
    if value is None:
        raise EvalError(message, code="HX-4101")
    return value


FUNCTIONS = {
    "+": make_native_function(NULL, add_values, NULL),
    "-": make_native_function(NULL, subtract_numbers, NULL),
    "*": make_native_function(NULL, multiply_numbers, NULL),
    "/": make_native_function(NULL, divide_numbers, NULL),
    "%": make_native_function(NULL, compute_remainder, NULL),
    "<": make_native_function(NULL, is_less, NULL),
    "<=": make_native_function(NULL, is_less_or_equal, NULL),
    ">": make_native_function(NULL, is_greater, NULL),
    ">=": make_native_function(NULL, is_greater_or_equal, NULL),
    "in": make_native_function(NULL, is_in_container, NULL),
    "min": make_native_function(NULL, select_minimum, NULL),
    "max": make_native_function(NULL, select_maximum, NULL),
    "abs": make_native_function(compute_absolute_value, NULL, NULL),
    "round": make_native_function(round_number, NULL, NULL),
    "contains": make_native_function(NULL, contains_item, NULL),
    "has": make_native_function(NULL, has_key, NULL),
    "len": make_native_function(get_length, NULL, NULL),
    "empty": make_native_function(is_empty, NULL, NULL),
    "lower": make_native_function(convert_to_lowercase, NULL, NULL),
    "upper": make_native_function(convert_to_uppercase, NULL, NULL),
    "interpolate": make_native_function(interpolate_parts, NULL, NULL),
    "boolean": make_native_function(require_boolean, NULL, NULL),
    "condition": make_native_function(require_condition, NULL, NULL),
    "required": make_native_function(NULL, require_non_null, NULL),
}
