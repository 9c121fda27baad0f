"""A growable byte buffer for use from Cython."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport Py_XDECREF

cimport cython

from streamflow._core.base.cpython_internals cimport allocate_bytes, get_bytes_data, resize_bytes

cdef Py_ssize_t ZERO_COPY_MIN_BYTES = 256 << 10


@cython.final
cdef class Buffer:
    def __dealloc__(self):
        Py_XDECREF(self.storage)

    def __len__(self):
        return self.size

    cdef int grow(self, Py_ssize_t extra) except -1:
        cdef Py_ssize_t size = self.size
        cdef Py_ssize_t capacity = max(2 * self.capacity, self.size + extra + 64)
        # A failed resize frees the storage, so the buffer must be empty if the allocation raises.
        self.data = NULL
        self.size = self.capacity = 0
        if self.storage == NULL:
            self.storage = allocate_bytes(NULL, capacity)
        else:
            resize_bytes(&self.storage, capacity)
        self.data = get_bytes_data(self.storage)
        self.size = size
        self.capacity = capacity
        return 0

    cdef bytes take_bytes(self):
        """Returns the contents and empties the buffer, which retains a similar capacity."""
        cdef Py_ssize_t size = self.size
        self.size = 0
        if size < ZERO_COPY_MIN_BYTES:
            return PyBytes_FromStringAndSize(self.data, size)
        self.data = NULL
        self.capacity = 0
        resize_bytes(&self.storage, size)
        result = <bytes>self.storage
        Py_XDECREF(self.storage)
        self.storage = NULL
        self.grow(size + size // 2)
        return result
