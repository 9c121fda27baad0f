# cython: wraparound=False
"""Base classes of compiled expressions: a tree of nodes that is evaluated against a frame of variables.

Nodes are immutable and hold no state between evaluations. The other node classes are in `access`,
`arithmetic`, `builders`, `comparisons`, `logic` and `macros`.

The message of an EvalError is written to outputs and state, so its text is fixed for each version format.
"""

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.cpython_internals cimport PyObject_Vectorcall, PySequence_Fast_ITEMS
from streamflow._core.values.json_writer cimport raise_size_limit_error, write_json as write_value
from streamflow._core.values.values cimport EvalError, LimitError, get_type_name

from streamflow.error_messages import ErrorMessage, get_message


COST_LIMIT = 1_000_000

cdef Py_ssize_t FUEL_PER_CALL = 4  # Charged for each call of a Python function.
cdef tuple ARGUMENT_ERRORS = (TypeError, ValueError, ArithmeticError, LookupError)


cdef class Frame:
    def __init__(self, list slots not None, long long fuel=COST_LIMIT, host=None):
        self.slots = slots
        self.fuel = fuel
        self.host = host

    def consume_fuel(self, fuel):
        """Charge `fuel` units. Call this before allocating the elements that it accounts for."""
        consume_fuel(self, min(max(fuel, 0), 1 << 60))

    def consume_text_fuel(self, length):
        """Charge the fuel for `length` characters. Call this before allocating the string."""
        self.consume_fuel(length // BYTES_PER_FUEL)


class CostLimitError(LimitError):
    """The frame's fuel is exhausted."""


cdef int raise_cost_limit_error() except -1:
    raise CostLimitError("the expression exceeds its cost limit")


cdef class Node:
    cdef object eval(self, Frame frame):
        raise TypeError(f"{type(self).__name__} does not implement Node.eval")

    cdef bint test(self, Frame frame) except -1:
        value = self.eval(frame)
        if value is True:
            return True
        if value is False:
            return False
        raise EvalError(f"expected true or false, got {get_type_name(value)}")

    cdef int write_json(self, Frame frame, Buffer out, Py_ssize_t limit) except -1:
        return write_value(self.eval(frame), out, limit)

    def evaluate(self, Frame frame not None):
        return self.eval(frame)

    def to_json(self, Frame frame not None, Py_ssize_t limit):
        cdef Buffer out = Buffer.__new__(Buffer)
        self.write_json(frame, out, limit)
        return out.take_bytes()


cdef class Predicate(Node):
    cdef object eval(self, Frame frame):
        return self.test(frame)


@cython.final
cdef class Constant(Node):
    def __init__(self, value):
        self.value = value

    cdef object eval(self, Frame frame):
        return self.value

    cdef int write_json(self, Frame frame, Buffer out, Py_ssize_t limit) except -1:
        cdef Py_ssize_t start = out.size
        if self.json is None:
            write_value(self.value, out, limit)
            self.json = out.data[start:out.size]
            return 0
        out.write(self.json, len(self.json))
        if out.size > limit:
            raise_size_limit_error(limit)
        return 0


@cython.final
cdef class Slot(Node):
    def __init__(self, Py_ssize_t index):
        self.index = index

    cdef object eval(self, Frame frame):
        return frame.slots[self.index]


@cython.final
cdef class Failure(Node):
    """Raises EvalError with `message` when evaluated. Replaces invalid code, such as an unknown function."""

    cdef str message

    def __init__(self, str message):
        self.message = message

    cdef object eval(self, Frame frame):
        raise EvalError(self.message)


cpdef object make_overload_error(str name, object values):
    """Return the EvalError for calling the function `name` with `values` of unsupported types."""
    return EvalError(f"{name} does not take ({', '.join([get_type_name(value) for value in values])})")


cdef object make_function_error(str name, object error):
    return EvalError(ErrorMessage("{name}: {cause}", name=name, cause=get_message(error)))


cdef inline Py_ssize_t get_fuel_cost(object value) except -1:
    if type(value) is str or type(value) is bytes:
        return len(value) // BYTES_PER_FUEL
    if type(value) is list or type(value) is dict:
        return len(value)
    return 0


@cython.final
cdef class Apply(Node):
    """Calls a Python callable and charges fuel for the sizes of its arguments and result.

    Each item of `overloads` holds, for each argument, the set of accepted classes, or None for any class.
    """

    cdef str name
    cdef object function
    cdef tuple args
    cdef bint host
    cdef bint metered
    cdef tuple overloads

    def __init__(self, str name, function, args, bint host, bint metered, tuple overloads=None):
        self.name = name
        self.function = function
        self.args = tuple([<Node?>arg for arg in args])
        self.host = host
        self.metered = metered
        self.overloads = overloads

    cdef int check_argument_types(self, list values, Py_ssize_t first) except -1:
        cdef Py_ssize_t i
        cdef tuple overload
        for overload in self.overloads:
            for i in range(len(overload)):
                if overload[i] is not None and type(values[first + i]) not in <frozenset>overload[i]:
                    break
            else:
                return 0
        raise make_overload_error(self.name, values[first:])

    cdef object eval(self, Frame frame):
        cdef list values = []
        cdef Py_ssize_t fuel = FUEL_PER_CALL
        if self.host:
            values.append(frame.host)
        if self.metered:
            values.append(frame)
        for arg in self.args:
            value = (<Node>arg).eval(frame)
            fuel += get_fuel_cost(value)
            values.append(value)
        if self.overloads is not None:
            self.check_argument_types(values, self.host + self.metered)
        consume_fuel(frame, fuel)
        try:
            value = PyObject_Vectorcall(self.function, PySequence_Fast_ITEMS(values), len(values), NULL)
        except ARGUMENT_ERRORS as error:
            raise make_function_error(self.name, error) from error
        except RecursionError:
            raise LimitError(
                ErrorMessage("{name}: the nesting depth of a value exceeds the recursion limit", name=self.name)
            ) from None
        if not self.metered:
            consume_fuel(frame, get_fuel_cost(value))
        return value


@cython.final
cdef class NativeFunction:
    def make_call_node(self, str name, args):
        cdef Py_ssize_t count = len(args)
        if count == 1 and self.unary or count == 2 and self.binary or count == 3 and self.ternary:
            return ApplyNative(name, self, *args)
        return Failure(f"{name} does not take {count} argument{'' if count == 1 else 's'}")


cdef NativeFunction make_native_function(Unary unary, Binary binary, Ternary ternary):
    cdef NativeFunction function = NativeFunction.__new__(NativeFunction)
    function.unary = unary
    function.binary = binary
    function.ternary = ternary
    return function


@cython.final
cdef class ApplyNative(Node):
    cdef str name
    cdef NativeFunction function
    cdef Node first
    cdef Node second
    cdef Node third

    def __init__(self, str name, NativeFunction function, Node first, Node second=None, Node third=None):
        self.name = name
        self.function = function
        self.first = first
        self.second = second
        self.third = third

    cdef object eval(self, Frame frame):
        first = self.first.eval(frame)
        try:
            if self.second is None:
                return self.function.unary(frame, first)
            if self.third is None:
                return self.function.binary(frame, first, self.second.eval(frame))
            return self.function.ternary(frame, first, self.second.eval(frame), self.third.eval(frame))
        except ARGUMENT_ERRORS as error:
            raise make_function_error(self.name, error) from error
