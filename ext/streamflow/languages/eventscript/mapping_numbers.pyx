# cython: cdivision=True, wraparound=False
"""Arithmetic plugins of Event Script, with Java semantics.

Integers wrap at 64 bits and integer division truncates. If any operand is a double, all are converted to
doubles. Each operator accepts two numbers or one list of numbers.
"""

from libc.math cimport copysign, fabs, floor, fmod, isfinite, pow

from streamflow._core.base.cpython_internals cimport as_int64
from streamflow._core.expressions.evaluator cimport Frame, make_native_function
from streamflow._core.values.values cimport EvalError
from streamflow.languages.eventscript.mapping_values cimport parse_numeric_value

import decimal


cdef enum Operator:
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    MODULO

cdef struct Number:
    bint is_integer
    long long integer
    double real

# No double's repr has more decimal places than this, and the context's precision covers any rounded double.
cdef long long MAX_DECIMAL_PLACES = 340
cdef object DECIMAL_CONTEXT = decimal.Context(prec=700, rounding=decimal.ROUND_HALF_UP)


cdef inline int read_number(Frame frame, object value, Number* number) except -1:
    if type(value) is float:
        number.is_integer = False
        number.real = <double>value
    elif type(value) is int and as_int64(value, &number.integer):
        number.is_integer = True
        number.real = number.integer
    else:
        parse_number(frame, value, number)
    return 0


cdef int parse_number(Frame frame, object value, Number* number) except -1:
    return read_number(frame, parse_numeric_value(frame, value), number)


cdef inline object apply_operator(Frame frame, Operator operator, object left, object right):
    cdef Number a, b
    read_number(frame, left, &a)
    read_number(frame, right, &b)
    if operator >= DIVIDE and b.real == 0:
        raise EvalError("Dividing the input would cause Division By Zero")
    if not (a.is_integer and b.is_integer):
        if operator == ADD:
            return a.real + b.real
        if operator == SUBTRACT:
            return a.real - b.real
        if operator == MULTIPLY:
            return a.real * b.real
        return a.real / b.real if operator == DIVIDE else fmod(a.real, b.real)
    cdef unsigned long long x = a.integer, y = b.integer
    if operator == ADD:
        return <long long>(x + y)
    if operator == SUBTRACT:
        return <long long>(x - y)
    if operator == MULTIPLY:
        return <long long>(x * y)
    if b.integer == -1:  # Dividing the minimum 64-bit integer by -1 raises a hardware exception.
        return <long long>(0 - x) if operator == DIVIDE else 0
    return a.integer // b.integer if operator == DIVIDE else a.integer % b.integer


cdef object fold_operands(Frame frame, Operator operator, list values):
    cdef list numbers = [parse_numeric_value(frame, value) for value in values]
    total = numbers[0]
    for number in numbers:
        if type(number) is float:
            total = float(total)
    for number in numbers[1:]:
        total = apply_operator(frame, operator, total, number)
    return total


cdef object add_pair(Frame frame, object left, object right):
    return apply_operator(frame, ADD, left, right)


cdef object add_list(Frame frame, object values):
    return fold_operands(frame, ADD, values)


cdef object subtract_pair(Frame frame, object left, object right):
    return apply_operator(frame, SUBTRACT, left, right)


cdef object subtract_list(Frame frame, object values):
    return fold_operands(frame, SUBTRACT, values)


cdef object multiply_pair(Frame frame, object left, object right):
    return apply_operator(frame, MULTIPLY, left, right)


cdef object multiply_list(Frame frame, object values):
    return fold_operands(frame, MULTIPLY, values)


cdef object divide_pair(Frame frame, object left, object right):
    return apply_operator(frame, DIVIDE, left, right)


cdef object divide_list(Frame frame, object values):
    return fold_operands(frame, DIVIDE, values)


cdef object compute_modulo(Frame frame, object left, object right):
    return apply_operator(frame, MODULO, left, right)


cdef object is_greater(Frame frame, object left, object right):
    cdef Number a, b
    read_number(frame, left, &a)
    read_number(frame, right, &b)
    return a.integer > b.integer if a.is_integer and b.is_integer else a.real > b.real


cdef object is_less(Frame frame, object left, object right):
    return is_greater(frame, right, left)


cdef object round_to_integer(Frame frame, object value):
    return round_to_digits(frame, value, 0)


cdef object round_to_digits(Frame frame, object value, object digits):
    """Round the decimal representation of `value` half away from zero: 1.005 to 2 digits is 1.01."""
    cdef Number number, decimal_places
    cdef double scale, scaled
    read_number(frame, digits, &decimal_places)
    if not decimal_places.is_integer or decimal_places.integer < 0:
        raise EvalError("Decimal places for round must be a whole number >= 0")
    read_number(frame, value, &number)
    if number.is_integer:
        return number.integer
    if not isfinite(number.real):
        raise EvalError("Cannot round a number that is not finite")
    if decimal_places.integer <= 15:
        scale = pow(10, decimal_places.real)
        scaled = fabs(number.real) * scale
        # Unless `scaled` is close to a tie, the multiplication's rounding error cannot change the result.
        if scaled < 1e11 and fabs(scaled - floor(scaled) - 0.5) > 1e-4:
            return copysign(floor(scaled + 0.5) / scale, number.real) + 0.0
    unit = decimal.Decimal(1).scaleb(-min(decimal_places.integer, MAX_DECIMAL_PLACES))
    return float(DECIMAL_CONTEXT.quantize(decimal.Decimal(repr(number.real)), unit)) + 0.0


NATIVES = {
    "add": make_native_function(add_list, add_pair, NULL),
    "subtract": make_native_function(subtract_list, subtract_pair, NULL),
    "multiply": make_native_function(multiply_list, multiply_pair, NULL),
    "div": make_native_function(divide_list, divide_pair, NULL),
    "mod": make_native_function(NULL, compute_modulo, NULL),
    "gt": make_native_function(NULL, is_greater, NULL),
    "lt": make_native_function(NULL, is_less, NULL),
    "round": make_native_function(round_to_integer, round_to_digits, NULL),
}
