# cython: boundscheck=False, wraparound=False
"""Expression nodes for equality, ordering and membership. Numbers of different types compare by value."""

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.unicode cimport PyUnicode_Compare

cimport cython

from streamflow._core.base.cpython_internals cimport as_int64
from streamflow._core.expressions.access cimport find_key
from streamflow._core.expressions.evaluator cimport BYTES_PER_FUEL, Constant, Frame, Node, Predicate, consume_fuel
from streamflow._core.values.values cimport (
    ABSENT,
    DEPTH_LIMIT,
    Duration,
    EvalError,
    Optional,
    Timestamp,
    get_type_name,
    raise_depth_limit_error,
)

from sys import intern

from streamflow._core.values.values import describe_number
from streamflow.error_messages import ErrorMessage


cdef dict OUTCOMES = {"<": LESS, "<=": LESS | EQUAL, ">": GREATER, ">=": GREATER | EQUAL}


cdef inline int compare_ints(long long left, long long right) noexcept:
    return LESS if left < right else GREATER if left > right else EQUAL


cdef inline int compare_doubles(double left, double right) noexcept:
    return LESS if left < right else GREATER if left > right else EQUAL if left == right else 0


cdef bint is_number(object value) noexcept:
    return type(value) is float or isinstance(value, int) and type(value) is not bool


cdef int compare_objects(object left, object right) except -1:
    return LESS if left < right else GREATER if left > right else EQUAL


cdef int compare_numbers(object left, object right) except -1:
    cdef long long first, second
    if type(left) is not float and type(right) is not float:
        if as_int64(left, &first) and as_int64(right, &second):
            return compare_ints(first, second)
        return compare_objects(left, right)
    try:
        return compare_doubles(left, right)
    except OverflowError:
        raise EvalError(
            ErrorMessage(
                "an integer does not fit in 64 bits: cannot compare {left} with {right}",
                left=describe_number(left),
                right=describe_number(right),
            )
        ) from None


cdef int compare_values(Frame frame, object left, object right) except -1:
    if is_number(left) and is_number(right):
        return compare_numbers(left, right)
    if type(left) is type(right):
        if type(left) is str:
            consume_fuel(frame, len(<str>left) // BYTES_PER_FUEL)
            return compare_ints(PyUnicode_Compare(left, right), 0)
        if type(left) is Timestamp:
            if (<Timestamp>left).seconds != (<Timestamp>right).seconds:
                return compare_ints((<Timestamp>left).seconds, (<Timestamp>right).seconds)
            return compare_ints((<Timestamp>left).nanos, (<Timestamp>right).nanos)
        if type(left) is Duration:
            return compare_ints((<Duration>left).nanos, (<Duration>right).nanos)
        if type(left) is bytes:
            consume_fuel(frame, len(<bytes>left) // BYTES_PER_FUEL)
            return compare_objects(left, right)
        if type(left) is bool:
            return compare_objects(left, right)
    raise EvalError(f"cannot compare {get_type_name(left)} with {get_type_name(right)}")


cdef bint is_equal_value(Frame frame, object left, object right, int depth) except -1:
    if type(left) is str:
        if type(right) is not str or len(<str>left) != len(<str>right):
            return False
        consume_fuel(frame, len(<str>left) // BYTES_PER_FUEL)
        return <str>left == <str>right
    if is_number(left):
        return is_number(right) and compare_numbers(left, right) == EQUAL
    if type(left) is not type(right):
        return False
    if type(left) is list or type(left) is dict or type(left) is Optional:
        if depth >= DEPTH_LIMIT:
            raise_depth_limit_error()
        return has_equal_contents(frame, left, right, depth + 1)
    if type(left) is bytes:
        return compare_values(frame, left, right) == EQUAL
    return left is right or left == right


cdef bint has_equal_contents(Frame frame, object left, object right, int depth) except -1:
    cdef Py_ssize_t i
    if type(left) is Optional:
        return is_equal_value(frame, (<Optional>left).value, (<Optional>right).value, depth)
    if len(left) != len(right):
        return False
    if type(left) is list:
        for i in range(len(<list>left)):
            consume_fuel(frame, 1)
            if not is_equal_value(frame, (<list>left)[i], (<list>right)[i], depth):
                return False
        return True
    for key, value in (<dict>left).items():
        consume_fuel(frame, 1)
        if not is_equal_value(frame, value, find_key(frame, <dict>right, key), depth):
            return False
    return True


def are_equal(Frame frame not None, left, right):
    return is_equal_value(frame, left, right, 0)


cdef bint is_short_string_constant(Node node) except -1:
    # Comparing with a string of fewer than 256 characters is not charged fuel.
    return type(node) is Constant and type(node.value) is str and len(node.value) < 256


def make_equality_node(Node left not None, Node right not None, bint expect_equal):
    """Return the node for `==`, or for `!=` if `expect_equal` is false."""
    if type(left) is Constant:
        left, right = right, left
    if is_short_string_constant(right):
        return EqualsString(left, (<Constant>right).value, expect_equal)
    if type(right) is Constant:
        value = (<Constant>right).value
        if value is None or value is ABSENT or type(value) is bool:
            return Is(left, value, expect_equal)
    return Equals(left, right, expect_equal)


def make_ordering_node(Node left not None, Node right not None, str operator not None):
    cdef long long bound
    if type(right) is Constant:
        value = (<Constant>right).value
        if type(value) is float or type(value) is int and as_int64(value, &bound):
            return Threshold(left, value, OUTCOMES[operator])
    return Ordered(left, right, OUTCOMES[operator])


def make_membership_node(Node item not None, Node source not None):
    if type(source) is Constant:
        values = (<Constant>source).value
        if type(values) is list and all([type(value) is str for value in values]):
            return InStringSet(item, frozenset(values))
    return In(item, source)


@cython.final
cdef class Equals(Predicate):
    cdef Node left
    cdef Node right
    cdef bint expect_equal

    def __init__(self, Node left, Node right, bint expect_equal):
        self.left = left
        self.right = right
        self.expect_equal = expect_equal

    cdef bint test(self, Frame frame) except -1:
        return is_equal_value(frame, self.left.eval(frame), self.right.eval(frame), 0) == self.expect_equal


@cython.final
cdef class EqualsString(Predicate):
    cdef Node operand
    cdef str text
    cdef bint expect_equal

    def __init__(self, Node operand, str text, bint expect_equal):
        self.operand = operand
        self.text = intern(text)
        self.expect_equal = expect_equal

    cdef bint test(self, Frame frame) except -1:
        value = self.operand.eval(frame)
        if value is self.text or type(value) is str and <str>value == self.text:
            return self.expect_equal
        return not self.expect_equal


@cython.final
cdef class Is(Predicate):
    cdef Node operand
    cdef object singleton
    cdef bint expect_equal

    def __init__(self, Node operand, singleton, bint expect_equal):
        self.operand = operand
        self.singleton = singleton
        self.expect_equal = expect_equal

    cdef bint test(self, Frame frame) except -1:
        return (self.operand.eval(frame) is self.singleton) == self.expect_equal


@cython.final
cdef class Ordered(Predicate):
    cdef Node left
    cdef Node right
    cdef int outcomes

    def __init__(self, Node left, Node right, int outcomes):
        self.left = left
        self.right = right
        self.outcomes = outcomes

    cdef bint test(self, Frame frame) except -1:
        left = self.left.eval(frame)
        right = self.right.eval(frame)
        if type(left) is float and type(right) is float:
            return compare_doubles(PyFloat_AS_DOUBLE(left), PyFloat_AS_DOUBLE(right)) & self.outcomes != 0
        return compare_values(frame, left, right) & self.outcomes != 0


@cython.final
cdef class Threshold(Predicate):
    """Compares `operand` with the numeric constant `bound`."""

    cdef Node operand
    cdef object bound
    cdef long long as_int
    cdef double as_double
    cdef bint is_integer
    cdef int outcomes

    def __init__(self, Node operand, bound, int outcomes):
        self.operand = operand
        self.bound = bound
        self.is_integer = type(bound) is int
        self.as_int = bound if self.is_integer else 0
        self.as_double = bound
        self.outcomes = outcomes

    cdef bint test(self, Frame frame) except -1:
        cdef long long number
        cdef int outcome
        value = self.operand.eval(frame)
        if type(value) is int and as_int64(value, &number):
            outcome = compare_ints(number, self.as_int) if self.is_integer else compare_doubles(number, self.as_double)
        elif type(value) is float:
            outcome = compare_doubles(PyFloat_AS_DOUBLE(value), self.as_double)
        else:
            outcome = compare_values(frame, value, self.bound)
        return outcome & self.outcomes != 0


@cython.final
cdef class In(Predicate):
    cdef Node item
    cdef Node source

    def __init__(self, Node item, Node source):
        self.item = item
        self.source = source

    cdef bint test(self, Frame frame) except -1:
        item = self.item.eval(frame)
        source = self.source.eval(frame)
        if type(source) is dict:
            return find_key(frame, <dict>source, item) is not ABSENT
        if type(source) is not list:
            raise EvalError(f'"in" needs a list or a map on its right, not {get_type_name(source)}')
        for candidate in <list>source:
            consume_fuel(frame, 1)
            if is_equal_value(frame, item, candidate, 0):
                return True
        return False


@cython.final
cdef class InStringSet(Predicate):
    cdef Node item
    cdef frozenset texts

    def __init__(self, Node item, frozenset texts):
        self.item = item
        self.texts = texts

    cdef bint test(self, Frame frame) except -1:
        item = self.item.eval(frame)
        return type(item) is str and item in self.texts
