# cython: wraparound=False
"""Expression nodes for CEL's comprehension macros, which iterate over lists and maps."""

from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject

cimport cython

from streamflow._core.expressions.evaluator cimport FUEL_PER_ERROR, Frame, Node, consume_fuel
from streamflow._core.values.values cimport (
    ABSENT,
    EvalError,
    LimitError,
    Optional,
    describe_value,
    new_optional,
    get_type_name,
)

from streamflow.error_messages import ErrorMessage


cdef struct Cursor:
    Py_ssize_t position
    PyObject* key  # A borrowed reference to the current key of a map, or NULL for a list.


cdef class Loop(Node):
    """Base class of comprehensions. Subclasses implement `run_loop`; each iteration costs `iteration_cost` fuel.

    `slots` holds one slot index, for the item or key, or two: for the index or key, and for the value.
    """

    cdef str macro
    cdef Node source
    cdef Node body
    cdef Node where
    cdef Py_ssize_t first_slot
    cdef Py_ssize_t last_slot
    cdef long long iteration_cost

    def __init__(self, str macro, Node source not None, slots, Node body not None, Node where, iteration_cost):
        self.macro = macro
        self.source = source
        self.first_slot = slots[0]
        self.last_slot = slots[len(slots) - 1]
        self.body = body
        self.where = where
        self.iteration_cost = iteration_cost

    cdef object eval(self, Frame frame):
        source = self.source.eval(frame)
        try:
            return self.run_loop(frame, source)
        finally:
            frame.slots[self.first_slot] = frame.slots[self.last_slot] = ABSENT

    cdef object run_loop(self, Frame frame, object source):
        raise TypeError(f"{type(self).__name__} does not implement Loop.run_loop")

    @cython.final
    cdef bint bind_next_element(self, Frame frame, object source, Cursor* cursor) except -1:
        """Bind the next element of `source` that satisfies `where`. Return False if there is none."""
        cdef PyObject* value
        while True:
            if type(source) is list:
                if cursor.position >= len(<list>source):
                    return False
                if self.first_slot != self.last_slot:
                    frame.slots[self.first_slot] = cursor.position
                frame.slots[self.last_slot] = (<list>source)[cursor.position]
                cursor.position += 1
            elif type(source) is dict:
                if not PyDict_Next(source, &cursor.position, &cursor.key, &value):
                    return False
                frame.slots[self.first_slot] = <object>cursor.key
                if self.first_slot != self.last_slot:
                    frame.slots[self.last_slot] = <object>value
            else:
                raise EvalError(f"{self.macro} needs a list or a map, not {get_type_name(source)}")
            consume_fuel(frame, self.iteration_cost)
            if self.where is None or self.where.test(frame):
                return True


@cython.final
cdef class Quantify(Loop):
    """Evaluates `all` and `exists`. As with `&&` and `||`, a decisive element overrides another's error."""

    cdef object run_loop(self, Frame frame, object source):
        cdef Cursor cursor = Cursor(0, NULL)
        cdef bint decisive = self.macro == "exists"
        failure = None
        while self.bind_next_element(frame, source, &cursor):
            try:
                if self.body.test(frame) == decisive:
                    return decisive
            except LimitError:
                raise
            except EvalError as error:
                consume_fuel(frame, FUEL_PER_ERROR)
                if failure is None:
                    failure = error
        if failure is not None:
            raise failure
        return not decisive


@cython.final
cdef class ExistsOne(Loop):
    cdef object run_loop(self, Frame frame, object source):
        cdef Cursor cursor = Cursor(0, NULL)
        cdef Py_ssize_t count = 0
        while self.bind_next_element(frame, source, &cursor):
            count += self.body.test(frame)
        return count == 1


@cython.final
cdef class Collect(Loop):
    cdef object run_loop(self, Frame frame, object source):
        cdef Cursor cursor = Cursor(0, NULL)
        cdef list result = []
        while self.bind_next_element(frame, source, &cursor):
            result.append(self.body.eval(frame))
        return result


@cython.final
cdef class Filter(Loop):
    cdef object run_loop(self, Frame frame, object source):
        cdef Cursor cursor = Cursor(0, NULL)
        cdef list result = []
        while self.bind_next_element(frame, source, &cursor):
            if self.body.test(frame):
                result.append(frame.slots[self.last_slot])
        return result


@cython.final
cdef class TransformMap(Loop):
    cdef object run_loop(self, Frame frame, object source):
        cdef Cursor cursor = Cursor(0, NULL)
        cdef dict result = {}
        while self.bind_next_element(frame, source, &cursor):
            value = self.body.eval(frame)
            if value is not ABSENT:
                result[cursor.position - 1 if cursor.key == NULL else <object>cursor.key] = value
        return result


@cython.final
cdef class MergeEntries(Loop):
    cdef object run_loop(self, Frame frame, object source):
        cdef Cursor cursor = Cursor(0, NULL)
        cdef dict result = {}
        while self.bind_next_element(frame, source, &cursor):
            entries = self.body.eval(frame)
            if type(entries) is not dict:
                raise EvalError(f"{self.macro} needs a map from each element, not {get_type_name(entries)}")
            consume_fuel(frame, len(<dict>entries))
            for key, value in (<dict>entries).items():
                if key in result:
                    raise EvalError(f"the map key {describe_value(key)} is repeated")
                result[key] = value
        return result


@cython.final
cdef class MapOptional(Loop):
    """Evaluates `optMap` and `optFlatMap`, as a loop with at most one iteration."""

    cdef object run_loop(self, Frame frame, object source):
        if type(source) is not Optional:
            raise EvalError(f"{self.macro} needs an optional, not {get_type_name(source)}")
        if (<Optional>source).value is ABSENT:
            return source
        frame.slots[self.first_slot] = (<Optional>source).value
        value = self.body.eval(frame)
        if self.macro == "optMap":
            return new_optional(value)
        if type(value) is not Optional:
            raise EvalError(
                ErrorMessage(
                    "the body of {macro} must return an optional, not {actual}",
                    macro=self.macro,
                    actual=get_type_name(value),
                )
            )
        return value
