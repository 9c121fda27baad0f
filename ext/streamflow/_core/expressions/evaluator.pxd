cimport cython

from streamflow._core.base.buffer cimport Buffer


cdef enum:
    # One unit of fuel is charged per container element, or per this many bytes of text.
    BYTES_PER_FUEL = 16
    # The fuel charged for raising an EvalError and catching it within an expression.
    FUEL_PER_ERROR = 20


cdef class Frame:
    cdef list slots  # Variable values by slot index. An unset variable holds ABSENT.
    cdef long long fuel  # The remaining budget for operations whose cost depends on the data size.
    cdef object host  # The execution context, passed to functions registered with host=True.


cdef int raise_cost_limit_error() except -1
cpdef object make_overload_error(str name, object values)


cdef inline int consume_fuel(Frame frame, long long fuel) except -1:
    frame.fuel -= fuel
    if frame.fuel < 0:
        raise_cost_limit_error()
    return 0


cdef class Node:
    cdef object eval(self, Frame frame)
    cdef bint test(self, Frame frame) except -1
    cdef int write_json(self, Frame frame, Buffer out, Py_ssize_t limit) except -1


cdef class Predicate(Node):
    # Subclasses implement only `test`; `eval` delegates to it.
    pass


@cython.final
cdef class Constant(Node):
    cdef readonly object value
    cdef bytes json


@cython.final
cdef class Slot(Node):
    cdef readonly Py_ssize_t index


ctypedef object (*Unary)(Frame, object)
ctypedef object (*Binary)(Frame, object, object)
ctypedef object (*Ternary)(Frame, object, object, object)


@cython.final
cdef class NativeFunction:
    # C function pointers by argument count. The pointer for an unsupported count is NULL.
    cdef Unary unary
    cdef Binary binary
    cdef Ternary ternary


cdef NativeFunction make_native_function(Unary unary, Binary binary, Ternary ternary)
