from streamflow._core.expressions.evaluator cimport Frame


cdef enum:
    # Comparison outcomes are bit flags, so an operator is a mask of outcomes. Comparing with NaN returns 0.
    LESS = 1
    EQUAL = 2
    GREATER = 4


cdef bint is_number(object value) noexcept
cdef bint is_equal_value(Frame frame, object left, object right, int depth) except -1
cdef int compare_values(Frame frame, object left, object right) except -1
