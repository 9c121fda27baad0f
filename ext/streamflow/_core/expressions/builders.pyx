# cython: boundscheck=False, wraparound=False
"""Expression nodes that construct lists and maps, either as values or directly as JSON text."""

from cpython.dict cimport PyDict_Copy
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.ref cimport Py_INCREF

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.cpython_internals cimport set_field
from streamflow._core.expressions.access cimport check_key
from streamflow._core.expressions.evaluator cimport Constant, Frame, Node, consume_fuel
from streamflow._core.values.json_writer cimport raise_size_limit_error, write_json as write_value
from streamflow._core.values.values cimport ABSENT, EvalError, Optional, describe_value, get_type_name

from sys import intern

from streamflow._core.values.json_writer import to_json


cdef inline int close_container(char bracket, Buffer out, Py_ssize_t limit) except -1:
    """Replace the trailing comma in `out`, if any, with `bracket`, and check the size against `limit`."""
    if out.data[out.size - 1] == c",":
        out.size -= 1
    out.write_byte(bracket)
    if out.size > limit:
        raise_size_limit_error(limit)
    return 0


@cython.final
cdef class Unwrap(Node):
    """Evaluates to the value of an optional list item or map entry, or to ABSENT if the optional is empty."""

    cdef Node operand

    def __init__(self, Node operand not None):
        self.operand = operand

    cdef object eval(self, Frame frame):
        value = self.operand.eval(frame)
        if type(value) is not Optional:
            raise EvalError(f'an entry marked "?" needs an optional, not {get_type_name(value)}')
        return (<Optional>value).value


@cython.final
cdef class MakeList(Node):
    cdef readonly tuple items

    def __init__(self, items):
        self.items = tuple([<Node?>item for item in items])

    cdef object eval(self, Frame frame):
        cdef Py_ssize_t i
        cdef list result = PyList_New(len(self.items))
        consume_fuel(frame, len(self.items))
        for i in range(len(self.items)):
            value = (<Node>self.items[i]).eval(frame)
            Py_INCREF(value)
            PyList_SET_ITEM(result, i, value)
        return result

    cdef int write_json(self, Frame frame, Buffer out, Py_ssize_t limit) except -1:
        consume_fuel(frame, len(self.items))
        out.write_byte(c"[")
        for item in self.items:
            (<Node>item).write_json(frame, out, limit)
            out.write_byte(c",")
        return close_container(c"]", out, limit)


@cython.final
cdef class MakeSparseList(Node):
    """Constructs a list, omitting each `Unwrap` item that evaluates to ABSENT."""

    cdef tuple items

    def __init__(self, items):
        self.items = tuple([<Node?>item for item in items])

    cdef object eval(self, Frame frame):
        cdef list result = []
        consume_fuel(frame, len(self.items))
        for item in self.items:
            value = (<Node>item).eval(frame)
            if value is not ABSENT or type(item) is not Unwrap:
                result.append(value)
        return result


@cython.final
cdef class MakeMap(Node):
    cdef tuple entries

    def __init__(self, entries):
        self.entries = tuple([(<Node?>key, <Node?>value) for key, value in entries])

    cdef object eval(self, Frame frame):
        cdef dict result = {}
        cdef tuple entry
        consume_fuel(frame, len(self.entries))
        for entry in self.entries:
            key = (<Node>entry[0]).eval(frame)
            check_key(key)
            value = (<Node>entry[1]).eval(frame)
            if value is ABSENT:
                continue
            if key in result:
                raise EvalError(f"the map key {describe_value(key)} is repeated")
            result[key] = value
        return result


@cython.final
cdef class Member:
    cdef str name
    cdef bytes prefix  # The JSON-encoded name followed by a colon.
    cdef Node value
    cdef bint is_always_present  # `value` never evaluates to ABSENT, so it can write its JSON directly.

    def __init__(self, str name not None, Node value not None):
        self.name = intern(name)
        self.prefix = to_json(name) + b":"
        self.value = value
        self.is_always_present = (
            type(value) is MakeRecord
            or type(value) is MakeList
            or type(value) is Constant and (<Constant>value).value is not ABSENT
        )


@cython.final
cdef class MakeRecord(Node):
    """Constructs a map whose keys are constant strings."""

    cdef tuple members
    cdef dict template  # Contains every key, so filling a copy never resizes the dict.

    def __init__(self, dict fields not None):
        self.members = tuple([Member(name, value) for name, value in fields.items()])
        self.template = {intern(name): None for name in fields}

    cdef object eval(self, Frame frame):
        cdef dict result = PyDict_Copy(self.template)
        consume_fuel(frame, len(self.members))
        for member in self.members:
            value = (<Member>member).value.eval(frame)
            if value is ABSENT:
                del result[(<Member>member).name]
            else:
                set_field(result, (<Member>member).name, value)
        return result

    cdef int write_json(self, Frame frame, Buffer out, Py_ssize_t limit) except -1:
        cdef Member member
        consume_fuel(frame, len(self.members))
        out.write_byte(c"{")
        for untyped_member in self.members:
            member = <Member>untyped_member
            if member.is_always_present:
                out.write(member.prefix, len(member.prefix))
                member.value.write_json(frame, out, limit)
            else:
                value = member.value.eval(frame)
                if value is ABSENT:
                    continue
                out.write(member.prefix, len(member.prefix))
                write_value(value, out, limit)
            out.write_byte(c",")
        return close_container(c"}", out, limit)
