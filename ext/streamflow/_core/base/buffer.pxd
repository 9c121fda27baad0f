from cpython.object cimport PyObject
from libc.string cimport memcpy

cimport cython


@cython.final
cdef class Buffer:
    cdef PyObject* storage  # The bytes object that owns `data`, so `take_bytes` can return it without a copy.
    cdef char* data
    cdef Py_ssize_t size
    cdef Py_ssize_t capacity

    cdef int grow(self, Py_ssize_t extra) except -1
    cdef bytes take_bytes(self)

    cdef inline char* reserve(self, Py_ssize_t extra) except NULL:
        # Returns space for `extra` bytes, valid until the next write. The caller increments `size`.
        if self.size + extra >= self.capacity:
            self.grow(extra)
        return self.data + self.size

    cdef inline int write(self, const char* source, Py_ssize_t length) except -1:
        memcpy(self.reserve(length), source, length)
        self.size += length
        return 0

    cdef inline int write_byte(self, char byte) except -1:
        self.reserve(1)[0] = byte
        self.size += 1
        return 0
