# cython: wraparound=False
"""Expression nodes that read map fields and list items. Reading from an optional returns an optional."""

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

cimport cython

from streamflow._core.base.cpython_internals cimport as_int64, get_field
from streamflow._core.expressions.evaluator cimport BYTES_PER_FUEL, Frame, Node, Predicate, Slot, consume_fuel
from streamflow._core.values.values cimport ABSENT, EvalError, Optional, describe_value, get_type_name, new_optional

from sys import intern

from streamflow.error_messages import ErrorMessage


cdef Optional EMPTY_OPTIONAL = new_optional(ABSENT)


cdef inline object find_name(object source, object name):
    cdef PyObject* entry = get_field(source, name)
    return ABSENT if entry == NULL else <object>entry


cdef inline Optional wrap_optional(object value):
    return EMPTY_OPTIONAL if value is ABSENT else new_optional(value)


cdef int check_key(object key) except -1:
    if type(key) is not str and not isinstance(key, int):
        raise EvalError(f"a map key must be a string, int or bool, not {get_type_name(key)}")
    return 0


cdef object find_key(Frame frame, dict source, object key):
    """Return the value of `key` in `source`, or ABSENT. Numerically equal keys are the same key."""
    if type(key) is str:
        consume_fuel(frame, len(<str>key) // BYTES_PER_FUEL)
        return find_name(source, key)
    if type(key) is not float:
        check_key(key)
    entry = find_name(source, key)
    if entry is not ABSENT and (key == 0 or key == 1):
        # A dict treats True as 1 and False as 0, but CEL does not, so compare the stored key's type.
        for stored_key in source:
            consume_fuel(frame, 1)
            if stored_key == key:
                return entry if (type(stored_key) is bool) == (type(key) is bool) else ABSENT
    return entry


cdef object find_item(list source, object index):
    cdef long long position
    if type(index) is not int:
        if type(index) is bool or not (isinstance(index, int) or type(index) is float and index.is_integer()):
            raise EvalError(ErrorMessage("a list index must be an integer, not {value}", value=describe_value(index)))
        index = int(index)
    if as_int64(index, &position) and 0 <= position < len(source):
        return source[position]
    return ABSENT


cdef object find_field(object source, str name):
    if type(source) is Optional:
        source = (<Optional>source).value
    if type(source) is dict:
        return find_name(source, name)
    if source is ABSENT:
        return ABSENT
    raise make_field_access_error(source, name)


cdef object make_field_access_error(object source, str name):
    return EvalError(f"cannot read the field {describe_value(name)} of {get_type_name(source)}")


cdef object make_missing_key_error(object key):
    return EvalError(f"no such key {describe_value(key)}")


cdef inline object read_field(object source, str name):
    cdef PyObject* entry
    if type(source) is dict:
        entry = get_field(source, name)
        if entry != NULL:
            return <object>entry
    return read_field_slow_path(source, name)


cdef object read_field_slow_path(object source, str name):
    if type(source) is Optional:
        return wrap_optional(find_field(source, name))
    raise make_missing_key_error(name) if type(source) is dict else make_field_access_error(source, name)


def make_field_node(Node operand not None, str name not None):
    if type(operand) is Slot:
        return SlotField((<Slot>operand).index, name)
    return Field(operand, name)


@cython.final
cdef class Field(Node):
    cdef readonly Node operand
    cdef readonly str name

    def __init__(self, Node operand not None, str name not None):
        self.operand = operand
        self.name = intern(name)

    cdef object eval(self, Frame frame):
        return read_field(self.operand.eval(frame), self.name)


@cython.final
cdef class SlotField(Node):
    cdef Py_ssize_t index
    cdef readonly str name

    def __init__(self, Py_ssize_t index, str name not None):
        self.index = index
        self.name = intern(name)

    @property
    def operand(self):
        return Slot(self.index)

    cdef object eval(self, Frame frame):
        return read_field(frame.slots[self.index], self.name)


@cython.final
cdef class OptionalField(Node):
    cdef readonly Node operand
    cdef readonly str name

    def __init__(self, Node operand not None, str name not None):
        self.operand = operand
        self.name = intern(name)

    cdef object eval(self, Frame frame):
        return wrap_optional(find_field(self.operand.eval(frame), self.name))


@cython.final
cdef class FieldOr(Node):
    """Evaluates `operand.?name.orValue(default)` without allocating the intermediate optional."""

    cdef Node operand
    cdef str name
    cdef Node default

    def __init__(self, Node operand not None, str name not None, Node default not None):
        self.operand = operand
        self.name = intern(name)
        self.default = default

    cdef object eval(self, Frame frame):
        value = find_field(self.operand.eval(frame), self.name)
        return self.default.eval(frame) if value is ABSENT else value


@cython.final
cdef class HasField(Predicate):
    cdef Node operand
    cdef str name

    def __init__(self, Node operand not None, str name not None):
        self.operand = operand
        self.name = intern(name)

    cdef bint test(self, Frame frame) except -1:
        return find_field(self.operand.eval(frame), self.name) is not ABSENT


@cython.final
cdef class Index(Node):
    cdef Node operand
    cdef Node key
    cdef bint optional

    def __init__(self, Node operand not None, Node key not None, bint optional=False):
        self.operand = operand
        self.key = key
        self.optional = optional

    cdef object eval(self, Frame frame):
        cdef bint optional = self.optional
        source = self.operand.eval(frame)
        key = self.key.eval(frame)
        if type(source) is Optional:
            source = (<Optional>source).value
            optional = True
        if type(source) is dict:
            value = find_key(frame, <dict>source, key)
        elif type(source) is list:
            value = find_item(<list>source, key)
        elif source is ABSENT and optional:
            return EMPTY_OPTIONAL
        else:
            raise EvalError(f"cannot index {get_type_name(source)}")
        if optional:
            return wrap_optional(value)
        if value is not ABSENT:
            return value
        if type(source) is dict:
            raise make_missing_key_error(key)
        raise EvalError(f"index {describe_value(key)} is outside a list of size {len(source)}")


def make_path_node(Node operand not None, path, Node default=None):
    if type(operand) is Slot and all([type(step) is str for step in path]):
        return SlotPathLookup((<Slot>operand).index, path, default)
    return PathLookup(operand, path, default)


@cython.final
cdef class SlotPathLookup(Node):
    """A `PathLookup` specialized for a variable operand and a path of constant string keys."""

    cdef Py_ssize_t index
    cdef tuple path
    cdef Node default

    def __init__(self, Py_ssize_t index, path, Node default):
        self.index = index
        self.path = tuple([intern(step) for step in path])
        self.default = default

    cdef object eval(self, Frame frame):
        cdef PyObject* value = PyList_GET_ITEM(frame.slots, self.index)
        cdef Py_ssize_t i
        for i in range(PyTuple_GET_SIZE(self.path)):
            if value == NULL or type(<object>value) is not dict:
                value = NULL
                break
            value = get_field(<object>value, <object>PyTuple_GET_ITEM(self.path, i))
        if value != NULL and <object>value is not ABSENT:
            return <object>value
        return ABSENT if self.default is None else self.default.eval(frame)


@cython.final
cdef class PathLookup(Node):
    """Resolves a path of map keys and list indexes, each a node or a constant.

    If a step is missing, the result is the value of `default`, or ABSENT if there is no default.
    """

    cdef Node operand
    cdef tuple path
    cdef Node default

    def __init__(self, Node operand not None, path, Node default=None):
        self.operand = operand
        self.path = tuple([intern(step) if type(step) is str else step for step in path])
        self.default = default

    cdef object eval(self, Frame frame):
        value = self.operand.eval(frame)
        for step in self.path:
            if type(step) is not str and isinstance(step, Node):
                step = (<Node>step).eval(frame)
            if type(value) is dict and type(step) is str:
                value = find_name(value, step)
            elif type(value) is dict and isinstance(step, int):
                value = find_key(frame, <dict>value, step)
            elif type(value) is list and type(step) is int:
                value = find_item(<list>value, step)
            else:
                value = ABSENT
                break
        if value is ABSENT and self.default is not None:
            return self.default.eval(frame)
        return value
