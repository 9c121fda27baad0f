cimport cython

from streamflow._core.base.records cimport Header
from streamflow._core.base.spans cimport Span
from streamflow._core.values.projection cimport Projection


@cython.final
cdef class TimeField:
    cdef bytes event_type
    cdef str path
    cdef list names
    cdef Projection projection

    cdef bytes assign_time(self, Header* record)
    cdef object read_value(self, Span data)


@cython.final
cdef class TimeExtractor:
    cdef list fields
    cdef readonly bint has_fields

    cdef TimeField find_field(self, const Header* record)


cdef int replace_timestamp(Header* record, long long arrival_ms) except -1
