# cython: cdivision=True
"""The output digest and Kafka's key partitioners. Their results are persisted, so the algorithms must not change."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from streamflow._core.base.spans cimport Span


cdef inline uint64_t mix_word(uint64_t state, uint64_t word) noexcept nogil:
    state = (state ^ word) * 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 29)


cdef uint64_t update_digest(uint64_t state, Span data) noexcept nogil:
    """Returns the running digest `state` extended by `data`. The digest is not cryptographic."""
    cdef uint64_t word
    cdef Py_ssize_t i = 0
    while i + 8 <= data.size:
        memcpy(&word, data.data + i, 8)
        state = mix_word(state, word)
        i += 8
    word = data.size
    while i < data.size:
        word = word << 8 | <unsigned char>data.data[i]
        i += 1
    return mix_word(state + 1, word)


cdef uint32_t hash_murmur2(Span key) noexcept nogil:
    cdef uint32_t factor = 0x5BD1E995U, state = 0x9747B28CU ^ <uint32_t>key.size, word
    cdef Py_ssize_t i = 0
    while i + 4 <= key.size:
        memcpy(&word, key.data + i, 4)
        word *= factor
        state = state * factor ^ (word ^ word >> 24) * factor
        i += 4
    if i < key.size:
        word = 0
        while i < key.size:
            word |= <uint32_t><unsigned char>key.data[i] << 8 * (i & 3)
            i += 1
        state = (state ^ word) * factor
    state = (state ^ state >> 13) * factor
    return (state ^ state >> 15) & 0x7FFFFFFFU


cdef uint32_t[256] CRC_TABLE


cdef void fill_crc_table() noexcept:
    cdef uint32_t byte, value
    for byte in range(256):
        value = byte
        for _ in range(8):
            value = value >> 1 ^ (0xEDB88320U if value & 1 else 0)
        CRC_TABLE[byte] = value


fill_crc_table()


cdef int compute_partition(Span key, int partitions, bint crc32) noexcept nogil:
    """Returns the partition of `key` under Java's murmur2 partitioner, or under librdkafka's if `crc32` is set."""
    cdef uint32_t state = 0xFFFFFFFFU
    cdef Py_ssize_t i
    if partitions == 1:
        return 0
    if not crc32:
        return hash_murmur2(key) % <uint32_t>partitions
    for i in range(key.size):
        state = CRC_TABLE[(state ^ <unsigned char>key.data[i]) & 0xFF] ^ state >> 8
    return <uint32_t>~state % <uint32_t>partitions
