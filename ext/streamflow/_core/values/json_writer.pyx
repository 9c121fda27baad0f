# cython: cdivision=True
"""Serializes values as compact JSON directly into a Buffer."""

from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from libc.math cimport fabs, isfinite, signbit
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.cpython_internals cimport PyUnicode_DATA, PyUnicode_IS_COMPACT_ASCII, as_int64
from streamflow._core.base.intrinsics cimport count_trailing_zeros
from streamflow._core.values.values cimport (
    ABSENT,
    DEPTH_LIMIT,
    Duration,
    EvalError,
    LimitError,
    Optional,
    Timestamp,
    TypeValue,
    describe_value,
    get_type_name,
    get_utf8,
    raise_depth_limit_error,
)

from base64 import b64encode

import msgspec

from streamflow._core.values.values import UInt, describe_number
from streamflow.error_messages import ErrorMessage

cdef object encode = msgspec.json.Encoder().encode
cdef const char* HEX = b"0123456789abcdef"

# Indexed by byte value: the character after the backslash in its escape sequence, or 0 if it needs none.
cdef char[256] ESCAPES
for _byte in range(32):
    ESCAPES[_byte] = c"u"
for _byte, _letter in zip(b'"\\\b\f\n\r\t', b'"\\bfnrt'):
    ESCAPES[_byte] = _letter


def to_json(value, Py_ssize_t limit=64 << 20):
    cdef Buffer out = Buffer.__new__(Buffer)
    write_json(value, out, limit)
    return out.take_bytes()


class JsonSizeError(LimitError):
    """The JSON text exceeds the size limit that the caller passed."""


cdef int raise_size_limit_error(Py_ssize_t limit) except -1:
    raise JsonSizeError(f"the JSON text is larger than the limit of {limit:,} bytes")


cdef int write_json(object value, Buffer out, Py_ssize_t limit) except -1:
    return write_value(value, out, limit, 0)


cdef int write_text(const char* utf8, Py_ssize_t n, Buffer out) except -1:
    cdef char* target = out.reserve(n + 2)
    cdef Py_ssize_t i = 0
    cdef unsigned char byte
    target[0] = c'"'
    while i < n and not ESCAPES[<unsigned char>utf8[i]]:
        target[i + 1] = utf8[i]
        i += 1
    out.size += i + 1
    while i < n:
        byte = utf8[i]
        i += 1
        if not ESCAPES[byte]:
            out.write_byte(byte)
            continue
        out.write_byte(c"\\")
        out.write_byte(ESCAPES[byte])
        if ESCAPES[byte] == c"u":
            out.write(b"00", 2)
            out.write_byte(HEX[byte >> 4])
            out.write_byte(HEX[byte & 15])
    return out.write_byte(c'"')


cdef inline int write_string(str text, Buffer out) except -1:
    cdef Py_ssize_t length
    if PyUnicode_IS_COMPACT_ASCII(text):
        return write_text(<const char*>PyUnicode_DATA(text), len(text), out)
    cdef const char* utf8 = get_utf8(text, &length)
    return write_text(utf8, length, out)


cdef inline uint64_t split_eight_digits(uint64_t number) noexcept:
    """Return the 8 decimal digits of `number`, one per byte, with the leading digit in the lowest byte.

    The digits are computed in parallel within the word, in groups of 4, then 2, then 1.
    """
    cdef uint64_t high = number // 10_000
    number = high | (number - high * 10_000) << 32
    high = number * 10_486 >> 20 & 0x7F0000007FULL
    number = high | (number - high * 100) << 16
    high = number * 103 >> 10 & 0xF000F000F000FULL
    return high | (number - high * 10) << 8


cdef int write_digits(uint64_t number, Buffer out) except -1:
    cdef uint64_t digits = split_eight_digits(number % 100_000_000)
    cdef int zeros = 0
    if number >= 100_000_000:
        write_digits(number // 100_000_000, out)
    else:
        zeros = count_trailing_zeros(digits | 1ULL << 56) >> 3
    digits = (digits | 0x3030303030303030ULL) >> 8 * zeros
    memcpy(out.reserve(8), &digits, 8)
    out.size += 8 - zeros
    return 0


cdef int write_integer(long long value, Buffer out) except -1:
    out.reserve(1)[0] = c"-"
    out.size += value < 0
    return write_digits(-<uint64_t>value if value < 0 else <uint64_t>value, out)


cdef int write_double(object boxed, Buffer out) except -1:
    cdef double value = boxed
    cdef double magnitude = fabs(value)
    cdef long long millionths
    cdef int fraction
    if magnitude < 1e9:
        # The text has at most 15 digits, so if it round-trips to `value` it is the shortest representation.
        millionths = <long long>(magnitude * 1e6 + 0.5)
        if millionths / 1e6 == magnitude:
            if signbit(value):
                out.write_byte(c"-")
            write_integer(millionths // 1_000_000, out)
            out.write_byte(c".")
            fraction = millionths % 1_000_000
            while True:
                out.write_byte(c"0" + fraction // 100_000)
                fraction = fraction % 100_000 * 10
                if fraction == 0:
                    return 0
    if not isfinite(value):
        raise EvalError(ErrorMessage("NaN and Infinity cannot be written as JSON: the value is {value}", value=value))
    return write_bytes(encode(boxed), out)


cdef inline int write_bytes(bytes data, Buffer out) except -1:
    return out.write(data, len(data))


cdef int write_value(object value, Buffer out, Py_ssize_t limit, int depth) except -1:
    cdef long long number
    if type(value) is str:
        write_string(<str>value, out)
    elif type(value) is int and as_int64(value, &number):
        write_integer(number, out)
    elif type(value) is float:
        write_double(value, out)
    elif value is True:
        out.write(b"true", 4)
    elif value is False:
        out.write(b"false", 5)
    elif value is None or value is ABSENT:
        out.write(b"null", 4)
    else:
        write_non_scalar(value, out, limit, depth)
    if out.size > limit:
        raise_size_limit_error(limit)
    return 0


cdef int write_non_scalar(object value, Buffer out, Py_ssize_t limit, int depth) except -1:
    cdef bint first = True
    if type(value) is dict:
        return write_map(<dict>value, out, limit, increment_depth(depth))
    if type(value) is list or type(value) is tuple:
        depth = increment_depth(depth)
        out.write_byte(c"[")
        for item in value:
            if not first:
                out.write_byte(c",")
            first = False
            write_value(item, out, limit, depth)
        return out.write_byte(c"]")
    if type(value) is Timestamp or type(value) is Duration or type(value) is TypeValue:
        return write_string(str(value), out)
    if type(value) is Optional:
        return write_value((<Optional>value).value, out, limit, increment_depth(depth))
    if type(value) is bytes:
        return write_string(b64encode(value).decode(), out)
    if type(value) is int or type(value) is UInt:
        if not 0 <= value <= 0xFFFF_FFFF_FFFF_FFFF:
            raise EvalError(ErrorMessage("an integer does not fit in 64 bits: {value}", value=describe_number(value)))
        return write_bytes(str(value).encode(), out)
    raise EvalError(f"{get_type_name(value)} cannot be written as JSON")


cdef inline int increment_depth(int depth) except -1:
    if depth >= DEPTH_LIMIT:
        raise_depth_limit_error()
    return depth + 1


cdef int write_map(dict value, Buffer out, Py_ssize_t limit, int depth) except -1:
    cdef Py_ssize_t position = 0
    cdef PyObject* key
    cdef PyObject* item
    cdef bint first = True
    out.write_byte(c"{")
    while PyDict_Next(value, &position, &key, &item):
        if not first:
            out.write_byte(c",")
        first = False
        write_string(<str>key if type(<object>key) is str else format_map_key(<object>key, value), out)
        out.write_byte(c":")
        write_value(<object>item, out, limit, depth)
    return out.write_byte(c"}")


cdef str format_map_key(object key, dict owner):
    if not isinstance(key, int):
        raise EvalError(f"a map key must be a string, int or bool, not {get_type_name(key)}")
    cdef str text = describe_value(key)
    if text in owner:
        raise EvalError(f'the map keys {text} and "{text}" are the same key in JSON')
    return text
