from libc.stdint cimport uint64_t

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.spans cimport Span


cdef enum:
    BUCKET_COUNT = 64
    MAX_FIELDS = 63  # Per object, because each field has one bit in a 64-bit mask.


@cython.final
cdef class Projection:
    cdef Buffer fields
    cdef list owned_objects  # Keeps alive the objects that `fields` points to.
    cdef dict template, reusable_map
    cdef int[BUCKET_COUNT] bucket_heads  # The 1-based index of the first field in each hash chain, or 0.
    cdef bint holds_containers

    cdef dict acquire_map(self)
    cdef int release_containers(self) except -1
    cdef int remove_missing_fields(self, dict result, uint64_t seen) except -1
    cdef dict read_fields(self, Span text)
    cdef const char* read_object(self, const char* cursor, const char* end, dict result, int depth) except? NULL
