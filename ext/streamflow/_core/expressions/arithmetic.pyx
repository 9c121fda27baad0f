# cython: boundscheck=False, wraparound=False, cdivision=True
"""Expression nodes for the operators `+ - * / %`. Integer overflow raises EvalError.

CEL rejects an int operand combined with a double. A node with `lenient` set converts both to doubles.
"""

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_Concat, PyUnicode_Join
from libc.limits cimport LLONG_MIN
from libc.math cimport fmod

cimport cython

from streamflow._core.base.cpython_internals cimport as_int64
from streamflow._core.expressions.comparisons cimport is_number
from streamflow._core.expressions.evaluator cimport BYTES_PER_FUEL, Frame, Node, consume_fuel
from streamflow._core.values.values cimport Duration, EvalError, Timestamp, get_type_name, new_duration, new_timestamp

from streamflow._core.values.values import UInt, describe_number
from streamflow.error_messages import ErrorMessage


cdef extern from *:
    bint add_overflows "__builtin_add_overflow" (long long left, long long right, long long* out)
    bint subtract_overflows "__builtin_sub_overflow" (long long left, long long right, long long* out)
    bint multiply_overflows "__builtin_mul_overflow" (long long left, long long right, long long* out)


cdef inline bint apply_int_operator(char operator, long long left, long long right, long long* out) noexcept:
    """Store the result in `out`. Return False on overflow or division by zero."""
    if operator == c"+":
        return not add_overflows(left, right, out)
    if operator == c"-":
        return not subtract_overflows(left, right, out)
    if operator == c"*":
        return not multiply_overflows(left, right, out)
    if right == 0 or right == -1 and left == LLONG_MIN:
        return False
    out[0] = left // right if operator == c"/" else left % right
    return True


cdef inline double apply_double_operator(char operator, double left, double right) noexcept:
    if operator == c"+":
        return left + right
    if operator == c"-":
        return left - right
    if operator == c"*":
        return left * right
    return left / right if operator == c"/" else fmod(left, right)


cdef object apply_uint_operator(char operator, object left, object right):
    if operator == c"+":
        return UInt(left + right)
    if operator == c"-":
        return UInt(left - right)
    if operator == c"*":
        return UInt(left * right)
    return UInt(left // right if operator == c"/" else left % right)


cdef object apply_time_operator(char operator, object left, object right):
    """Add or subtract timestamps and durations. Return None if `operator` does not accept the operand types."""
    cdef long long nanos, sign = 1 if operator == c"+" else -1
    if type(left) is Duration and type(right) is Duration:
        if not apply_int_operator(operator, (<Duration>left).nanos, (<Duration>right).nanos, &nanos):
            raise EvalError(
                ErrorMessage(
                    "duration is longer than 292 years: {left} {operator} {right}",
                    left=str(left),
                    operator=chr(operator),
                    right=str(right),
                )
            )
        return new_duration(nanos)
    if type(left) is Duration and operator == c"+":
        left, right = right, left
    if type(left) is not Timestamp:
        return None
    cdef Timestamp start = <Timestamp>left
    if type(right) is Duration:
        nanos = (<Duration>right).nanos
        return new_timestamp(
            start.seconds + sign * (nanos // 1_000_000_000), start.nanos + sign * (nanos % 1_000_000_000)
        )
    if type(right) is not Timestamp or operator == c"+":
        return None
    cdef long long seconds = start.seconds - (<Timestamp>right).seconds
    cdef long long nanos_difference = start.nanos - (<Timestamp>right).nanos
    if not multiply_overflows(seconds, 1_000_000_000, &nanos) and not add_overflows(nanos, nanos_difference, &nanos):
        return new_duration(nanos)
    return Duration(<object>seconds * 1_000_000_000 + nanos_difference)


cdef inline object apply_operator(Frame frame, char operator, bint lenient, object left, object right):
    cdef long long first, second, result
    if type(left) is int and type(right) is int:
        if as_int64(left, &first) and as_int64(right, &second) and apply_int_operator(operator, first, second, &result):
            return result
    elif type(left) is float and (lenient or operator != c"%"):
        if type(right) is float:
            return apply_double_operator(operator, PyFloat_AS_DOUBLE(left), PyFloat_AS_DOUBLE(right))
        if lenient and type(right) is int and as_int64(right, &second):
            return apply_double_operator(operator, PyFloat_AS_DOUBLE(left), second)
    elif lenient and type(left) is int and type(right) is float and as_int64(left, &first):
        return apply_double_operator(operator, first, PyFloat_AS_DOUBLE(right))
    return apply_operator_slow_path(frame, operator, lenient, left, right)


cdef object apply_operator_slow_path(Frame frame, char operator, bint lenient, object left, object right):
    if operator == c"+" and type(left) is type(right):
        if type(left) is str:
            consume_fuel(frame, (len(<str>left) + len(<str>right)) // BYTES_PER_FUEL)
            return PyUnicode_Concat(left, right)
        if type(left) is list or type(left) is bytes:
            consume_fuel(frame, (len(left) + len(right)) // (1 if type(left) is list else BYTES_PER_FUEL))
            return left + right
    if is_number(left) and is_number(right):
        return apply_numeric_slow_path(frame, operator, lenient, left, right)
    if operator == c"+" or operator == c"-":
        result = apply_time_operator(operator, left, right)
        if result is not None:
            return result
    raise make_operand_error(operator, left, right, "")


cdef object apply_numeric_slow_path(Frame frame, char operator, bint lenient, object left, object right):
    if type(left) is not type(right):
        if not lenient:
            raise make_operand_error(operator, left, right, "; convert one with double() or int()")
        if type(left) is UInt or type(right) is UInt:
            return apply_operator(frame, operator, lenient, +left, +right)
    elif type(left) is float:
        raise make_operand_error(operator, left, right, "")
    elif right == 0 and (operator == c"/" or operator == c"%"):
        raise EvalError(
            ErrorMessage(
                "division by zero: {left} {operator} {right}",
                left=describe_number(left),
                operator=chr(operator),
                right=describe_number(right),
            )
        )
    elif type(left) is UInt:
        return apply_uint_operator(operator, left, right)
    raise EvalError(
        ErrorMessage(
            "integer overflow: {left} {operator} {right} does not fit in 64 bits",
            left=describe_number(left),
            operator=chr(operator),
            right=describe_number(right),
        )
    )


cdef object make_operand_error(char operator, object left, object right, str hint):
    return EvalError(f"cannot apply {operator:c} to {get_type_name(left)} and {get_type_name(right)}{hint}")


@cython.final
cdef class Arithmetic(Node):
    cdef readonly Node left
    cdef readonly Node right
    cdef readonly str symbol
    cdef readonly bint lenient
    cdef char operator

    def __init__(self, Node left not None, Node right not None, str symbol not None, bint lenient):
        self.left = left
        self.right = right
        self.symbol = symbol
        self.lenient = lenient
        self.operator = ord(symbol)

    cdef object eval(self, Frame frame):
        return apply_operator(frame, self.operator, self.lenient, self.left.eval(frame), self.right.eval(frame))


@cython.final
cdef class Concat(Node):
    """Concatenates `terms` with one allocation. At least one term is a constant string."""

    cdef readonly tuple terms

    def __init__(self, terms):
        self.terms = tuple([<Node?>term for term in terms])

    cdef object eval(self, Frame frame):
        cdef Py_ssize_t i, length = 0
        cdef tuple texts = PyTuple_New(len(self.terms))
        for i in range(len(self.terms)):
            text = (<Node>self.terms[i]).eval(frame)
            if type(text) is not str:
                raise make_operand_error(c"+", "", text, "") if i else make_operand_error(c"+", text, "", "")
            length += len(<str>text)
            Py_INCREF(text)
            PyTuple_SET_ITEM(texts, i, text)
        consume_fuel(frame, length // BYTES_PER_FUEL)
        return PyUnicode_Join("", texts)


@cython.final
cdef class Append(Node):
    """Evaluates `source + [item]` without allocating the one-item list."""

    cdef Node source
    cdef Node item

    def __init__(self, Node source not None, Node item not None):
        self.source = source
        self.item = item

    cdef object eval(self, Frame frame):
        source = self.source.eval(frame)
        last = self.item.eval(frame)
        if type(source) is not list:
            raise make_operand_error(c"+", source, [], "")
        cdef Py_ssize_t i, length = len(<list>source)
        consume_fuel(frame, length + 1)
        cdef list result = PyList_New(length + 1)
        for i in range(length + 1):
            item = (<list>source)[i] if i < length else last
            Py_INCREF(item)
            PyList_SET_ITEM(result, i, item)
        return result


@cython.final
cdef class Negate(Node):
    cdef Node operand

    def __init__(self, Node operand not None):
        self.operand = operand

    cdef object eval(self, Frame frame):
        value = self.operand.eval(frame)
        if type(value) is float:
            return -PyFloat_AS_DOUBLE(value)
        if type(value) is int:
            return apply_operator(frame, c"-", False, 0, value)
        if type(value) is Duration:
            return apply_time_operator(c"-", new_duration(0), value)
        raise EvalError(f"cannot negate {get_type_name(value)}")
