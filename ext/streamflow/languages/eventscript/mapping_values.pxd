from streamflow._core.expressions.evaluator cimport Frame


cpdef int consume_traversal_fuel(Frame frame, object value) except -1
cpdef str format_text(Frame frame, object value)
cpdef str format_display_text(Frame frame, object value)
cpdef long long parse_long(object value) except? -2
cpdef object parse_numeric_value(Frame frame, object value)
cdef bint parse_boolean(Frame frame, object value) except -1
cdef bint is_same_value(Frame frame, object left, object right) except -1
