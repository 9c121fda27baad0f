from streamflow._core.base.buffer cimport Buffer


cdef int write_json(object value, Buffer out, Py_ssize_t limit) except -1
cdef int write_text(const char* utf8, Py_ssize_t n, Buffer out) except -1
cdef int write_integer(long long value, Buffer out) except -1
cdef int raise_size_limit_error(Py_ssize_t limit) except -1
