# Built-in functions of GCC and Clang.

from libc.stdint cimport uint64_t


cdef extern from *:
    void prefetch "__builtin_prefetch" (const void* address) noexcept nogil
    int count_trailing_zeros "__builtin_ctzll" (uint64_t word) noexcept nogil
    uint64_t swap_bytes "__builtin_bswap64" (uint64_t word) noexcept nogil


cdef inline void prefetch_range(const char* start, const char* stop) noexcept nogil:
    while start < stop:
        prefetch(start)
        start += 64
