from streamflow._core.expressions.evaluator cimport Frame


cdef object find_key(Frame frame, dict source, object key)
cdef int check_key(object key) except -1
