cimport cython


cdef enum:
    DEPTH_LIMIT = 100


cdef object ABSENT


cdef class EvalError(Exception):
    cdef public object code
    cdef public object status


cdef class LimitError(EvalError):
    pass


@cython.final
cdef class Timestamp:
    cdef readonly long long seconds  # Seconds since the Unix epoch, rounded down.
    cdef readonly int nanos  # The fraction of a second, from 0 to 999,999,999.


@cython.final
cdef class Duration:
    cdef readonly long long nanos


@cython.final
cdef class Optional:
    cdef readonly object value  # ABSENT represents optional.none().


@cython.final
cdef class TypeValue:
    cdef readonly str name


cdef Timestamp new_timestamp(long long seconds, long long nanos)
cdef Duration new_duration(long long nanos)
cdef Optional new_optional(object value)
cdef const char* get_utf8(str text, Py_ssize_t* length) except NULL

cpdef int raise_depth_limit_error() except -1
cpdef str get_type_name(object value)
cpdef str describe_value(object value)
cpdef bytes pack_value(object value)
cpdef object unpack_value(object data)
cpdef Py_ssize_t estimate_packed_size(object value, Py_ssize_t limit) except -1
