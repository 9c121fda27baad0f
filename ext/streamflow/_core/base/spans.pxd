# Borrowed byte ranges. A span is valid only while the object that owns its memory is alive and unchanged.

from libc.string cimport memcmp


cdef struct Span:
    const char* data
    Py_ssize_t size


cdef inline Span make_span(const char* data, Py_ssize_t size) noexcept nogil:
    cdef Span result
    result.data = data
    result.size = size
    return result


cdef inline Span make_empty_span() noexcept nogil:
    return make_span(b"", 0)


cdef inline Span view_bytes(bytes data) noexcept:
    return make_span(data, len(data))


cdef inline bytes copy_span(Span source):
    return source.data[:source.size]


cdef inline bint spans_equal(Span left, Span right) noexcept nogil:
    return left.size == right.size and memcmp(left.data, right.data, left.size) == 0
