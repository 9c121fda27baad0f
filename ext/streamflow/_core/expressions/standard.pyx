# cython: boundscheck=False, wraparound=False
"""Native implementations of the most frequently called CEL functions, exported by name in `NATIVES`."""

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.unicode cimport PyUnicode_Tailmatch
from libc cimport math

from streamflow._core.base.cpython_internals cimport as_int64
from streamflow._core.expressions.comparisons cimport GREATER, LESS, compare_values, is_number
from streamflow._core.expressions.evaluator cimport (
    BYTES_PER_FUEL,
    Frame,
    consume_fuel,
    make_native_function,
    make_overload_error,
)
from streamflow._core.values.values cimport (
    ABSENT,
    Duration,
    EvalError,
    Optional,
    Timestamp,
    describe_value,
    get_utf8,
    new_optional,
    new_timestamp,
)

import re

from streamflow._core.values.values import UInt, describe_number
from streamflow.error_messages import ErrorMessage


cdef object match_integer = re.compile(r"([-+]?)0*([0-9]{1,20})").fullmatch
cdef object match_double = re.compile(
    r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII
).fullmatch
cdef double TWO_TO_63 = 9223372036854775808.0


cdef inline int consume_text_fuel(Frame frame, object text) except -1:
    return consume_fuel(frame, len(text) // BYTES_PER_FUEL)


cdef object make_conversion_error(object value, str target):
    return EvalError(f"cannot convert {describe_value(value)} to {target}")


# Conversions

cdef object parse_integer(Frame frame, object value, str target):
    if type(value) is float:
        if not -TWO_TO_63 < PyFloat_AS_DOUBLE(value) < 2 * TWO_TO_63:
            raise make_conversion_error(value, target)
        return int(value)
    if is_number(value):
        return +value
    if type(value) is str:
        consume_text_fuel(frame, value)
        digits = match_integer(value)
        if digits is None:
            raise make_conversion_error(value, target)
        return int(digits[1] + digits[2])
    raise make_overload_error(target, (value,))


cdef object convert_to_int(Frame frame, object value):
    cdef long long number
    if type(value) is Timestamp:
        return (<Timestamp>value).seconds
    if type(value) is bool:
        return +value
    integer = value if type(value) is int else parse_integer(frame, value, "int")
    if not as_int64(integer, &number):
        raise make_conversion_error(value, "int")
    return integer


cdef object convert_to_uint(Frame frame, object value):
    integer = parse_integer(frame, value, "uint")
    if type(value) is float and value < 0:
        raise make_conversion_error(value, "uint")
    return UInt(integer)


cdef object convert_to_double(Frame frame, object value):
    if is_number(value):
        return float(value)
    if type(value) is not str:
        raise make_overload_error("double", (value,))
    consume_text_fuel(frame, value)
    if match_double(value) is None:
        raise make_conversion_error(value, "double")
    return float(value)


cdef object widen_to_double(Frame frame, object value):
    return float(value) if is_number(value) else value


cpdef str format_double(double value):
    """Return the shortest decimal text that round-trips to `value`."""
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return repr(value).removesuffix(".0")


cdef object convert_to_string(Frame frame, object value):
    cdef long long number
    if type(value) is str:
        return value
    if type(value) is int and as_int64(value, &number):
        return f"{number}"
    if type(value) is float:
        return format_double(value)
    if type(value) is bool:
        return "true" if value is True else "false"
    if is_number(value) or type(value) is Timestamp or type(value) is Duration:
        return str(value)
    if type(value) is not bytes:
        raise make_overload_error("string", (value,))
    consume_text_fuel(frame, value)
    try:
        return (<bytes>value).decode("utf-8")
    except UnicodeDecodeError as error:
        raise EvalError(
            ErrorMessage(
                "cannot convert bytes that are not UTF-8 to string: invalid sequence at offset {offset:,}",
                offset=error.start,
            )
        ) from None


cdef bint matches_pattern(const char* text, const char* pattern) noexcept:
    """Return whether `text` starts with `pattern`, in which "0" matches any digit."""
    cdef int i = 0
    while pattern[i]:
        if not (c"0" <= text[i] <= c"9" if pattern[i] == c"0" else text[i] == pattern[i]):
            return False
        i += 1
    return True


cdef inline int parse_two_digits(const char* text) noexcept:
    return (text[0] - c"0") * 10 + text[1] - c"0"


cdef long long count_days_before_month(int year, int month) noexcept:
    """Return the days from the epoch to the first day of `month`, which may be 13.

    The computation starts each year in March, so that a leap day is the last day of its year.
    """
    if month <= 2:
        year -= 1
        month += 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * (month - 3) + 2) // 5 - 719_468


cdef Timestamp parse_timestamp(const char* text, Py_ssize_t length):
    """Parse the NUL-terminated RFC 3339 `text`. Return None if it is malformed."""
    if not (matches_pattern(text, b"0000-00-00") and text[10] in b"Tt" and matches_pattern(text + 11, b"00:00:00")):
        return None
    cdef int year = parse_two_digits(text) * 100 + parse_two_digits(text + 2)
    cdef int month = parse_two_digits(text + 5)
    cdef int day = parse_two_digits(text + 8)
    cdef int hour = parse_two_digits(text + 11)
    cdef int minute = parse_two_digits(text + 14)
    cdef int second = parse_two_digits(text + 17)
    cdef long long days = count_days_before_month(year, month) + day - 1
    if not 1 <= month <= 12 or day == 0 or days >= count_days_before_month(year, month + 1):
        return None
    if hour > 23 or minute > 59 or second > 59:
        return None
    cdef Py_ssize_t index = 19
    cdef long long nanos = 0
    cdef long long digit_weight = 100_000_000
    cdef long long offset = 0
    if matches_pattern(text + index, b".0"):
        index += 1
        while matches_pattern(text + index, b"0"):
            nanos += (text[index] - c"0") * digit_weight
            digit_weight //= 10
            index += 1
    if text[index] in b"+-" and length == index + 6 and matches_pattern(text + index + 1, b"00:00"):
        if parse_two_digits(text + index + 1) > 23 or parse_two_digits(text + index + 4) > 59:
            return None
        offset = parse_two_digits(text + index + 1) * 60 + parse_two_digits(text + index + 4)
        offset *= 1 if text[index] == c"+" else -1
    elif text[index] not in b"Zz" or length != index + 1:
        return None
    return new_timestamp(days * 86_400 + hour * 3600 + (minute - offset) * 60 + second, nanos)


cdef object convert_to_timestamp(Frame frame, object value):
    cdef Py_ssize_t length
    cdef const char* text
    if type(value) is Timestamp:
        return value
    if type(value) is int:
        return Timestamp(value)
    if type(value) is not str:
        raise make_overload_error("timestamp", (value,))
    consume_text_fuel(frame, value)
    text = get_utf8(<str>value, &length)
    timestamp = parse_timestamp(text, length)
    if timestamp is None:
        raise make_conversion_error(value, "timestamp: write it as in 2026-03-01T09:00:00Z")
    return timestamp


cdef object get_size(Frame frame, object value):
    if type(value) is list or type(value) is str or type(value) is dict or type(value) is bytes:
        return len(value)
    raise make_overload_error("size", (value,))


# Strings

cdef inline int require_strings(str name, object text, object part) except -1:
    if type(text) is not str or type(part) is not str:
        raise make_overload_error(name, (text, part))
    return 0


cdef object starts_with(Frame frame, object text, object part):
    require_strings("startsWith", text, part)
    consume_text_fuel(frame, part)
    return PyUnicode_Tailmatch(text, part, 0, len(<str>text), -1) == 1


cdef object ends_with(Frame frame, object text, object part):
    require_strings("endsWith", text, part)
    consume_text_fuel(frame, part)
    return PyUnicode_Tailmatch(text, part, 0, len(<str>text), 1) == 1


cdef object contains_substring(Frame frame, object text, object part):
    require_strings("contains", text, part)
    consume_text_fuel(frame, text)
    return part in <str>text


cdef bytes encode_string(Frame frame, str name, object text):
    """Return `text` as UTF-8 bytes, whose `lower` and `upper` methods change only ASCII letters."""
    if type(text) is not str:
        raise make_overload_error(name, (text,))
    consume_text_fuel(frame, text)
    return (<str>text).encode("utf-8")


cdef object convert_to_lower_ascii(Frame frame, object text):
    return (<bytes>encode_string(frame, "lowerAscii", text).lower()).decode("utf-8")


cdef object convert_to_upper_ascii(Frame frame, object text):
    return (<bytes>encode_string(frame, "upperAscii", text).upper()).decode("utf-8")


# Numbers

cdef inline double require_double(str name, object value) except? -1:
    if type(value) is not float:
        raise make_overload_error(name, (value,))
    return PyFloat_AS_DOUBLE(value)


cdef object round_up(Frame frame, object value):
    return math.ceil(require_double("math.ceil", value))


cdef object round_down(Frame frame, object value):
    return math.floor(require_double("math.floor", value))


cdef object round_to_nearest(Frame frame, object value):
    return math.round(require_double("math.round", value))


cdef object round_toward_zero(Frame frame, object value):
    return math.trunc(require_double("math.trunc", value))


cdef object compute_absolute_value(Frame frame, object value):
    cdef long long number
    if not is_number(value):
        raise make_overload_error("math.abs", (value,))
    if type(value) is UInt:
        return value
    value = abs(value)
    if type(value) is int and not as_int64(value, &number):
        raise EvalError(
            ErrorMessage(
                "integer overflow: the result of math.abs, {value}, does not fit in 64 bits",
                value=describe_number(value),
            )
        )
    return value


cdef object select_extreme(Frame frame, str name, int preferred_order, object extreme, object other):
    if not is_number(extreme) or not is_number(other):
        raise make_overload_error(name, (extreme, other))
    return other if compare_values(frame, other, extreme) == preferred_order else extreme


cdef object find_extreme(Frame frame, str name, int preferred_order, object values):
    if is_number(values):
        return values
    if type(values) is not list:
        raise make_overload_error(name, (values,))
    if not values:
        raise EvalError(f"{name}: the list is empty")
    consume_fuel(frame, len(<list>values))
    extreme = (<list>values)[0]
    for value in <list>values:
        extreme = select_extreme(frame, name, preferred_order, extreme, value)
    return extreme


cdef object find_maximum(Frame frame, object values):
    return find_extreme(frame, "math.greatest", GREATER, values)


cdef object select_maximum(Frame frame, object first, object second):
    return select_extreme(frame, "math.greatest", GREATER, first, second)


cdef object find_minimum(Frame frame, object values):
    return find_extreme(frame, "math.least", LESS, values)


cdef object select_minimum(Frame frame, object first, object second):
    return select_extreme(frame, "math.least", LESS, first, second)


# Optionals

cdef object wrap_optional(Frame frame, object value):
    return new_optional(value)


cdef object has_value(Frame frame, object optional):
    if type(optional) is not Optional:
        raise make_overload_error("hasValue", (optional,))
    return (<Optional>optional).value is not ABSENT


cdef object unwrap_optional(Frame frame, object optional):
    if type(optional) is not Optional:
        raise make_overload_error("value", (optional,))
    if (<Optional>optional).value is ABSENT:
        raise EvalError("the optional has no value")
    return (<Optional>optional).value


NATIVES = {
    "int": make_native_function(convert_to_int, NULL, NULL),
    "uint": make_native_function(convert_to_uint, NULL, NULL),
    "double": make_native_function(convert_to_double, NULL, NULL),
    "@widen": make_native_function(widen_to_double, NULL, NULL),
    "string": make_native_function(convert_to_string, NULL, NULL),
    "timestamp": make_native_function(convert_to_timestamp, NULL, NULL),
    "size": make_native_function(get_size, NULL, NULL),
    "startsWith": make_native_function(NULL, starts_with, NULL),
    "endsWith": make_native_function(NULL, ends_with, NULL),
    "contains": make_native_function(NULL, contains_substring, NULL),
    "lowerAscii": make_native_function(convert_to_lower_ascii, NULL, NULL),
    "upperAscii": make_native_function(convert_to_upper_ascii, NULL, NULL),
    "math.ceil": make_native_function(round_up, NULL, NULL),
    "math.floor": make_native_function(round_down, NULL, NULL),
    "math.round": make_native_function(round_to_nearest, NULL, NULL),
    "math.trunc": make_native_function(round_toward_zero, NULL, NULL),
    "math.abs": make_native_function(compute_absolute_value, NULL, NULL),
    "math.greatest": make_native_function(find_maximum, select_maximum, NULL),
    "math.least": make_native_function(find_minimum, select_minimum, NULL),
    "optional.of": make_native_function(wrap_optional, NULL, NULL),
    "hasValue": make_native_function(has_value, NULL, NULL),
    "value": make_native_function(unwrap_optional, NULL, NULL),
}
