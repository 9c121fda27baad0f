from libc.stdint cimport uint64_t

from streamflow._core.base.spans cimport Span


cdef uint64_t update_digest(uint64_t state, Span data) noexcept nogil
cdef int compute_partition(Span key, int partitions, bint crc32) noexcept nogil
