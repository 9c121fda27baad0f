cimport cython


@cython.final
cdef class RowSchema:
    cdef object number
    cdef str kind
    cdef object state
    cdef tuple fields, timers  # Field names and timer names.
    cdef dict empty_fields  # Has every field name, so a copy is filled without resizing.


@cython.final
cdef class RowSchemaRegistry:
    cdef list descriptions  # Packed schemas, indexed by schema number.
    cdef list by_number
    cdef dict by_description
    cdef dict candidate_counts  # Rows encoded since the last checkpoint, for each unregistered description.
    cdef Py_ssize_t size
    cdef RowSchema last_used

    cdef object encode_reference(self, str kind, object state, dict fields, dict timers)
    cdef RowSchema resolve_reference(self, object stored)
    cdef RowSchema register_schema(self, bytes description)
