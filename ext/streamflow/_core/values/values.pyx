"""The runtime value types of expressions, and their MessagePack serialization.

A value is None, a bool, int, float, str, bytes, list or dict, or an instance of a class in this module.
A value is never mutated while more than one reference to it exists.
"""

from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize

cimport cython

from streamflow._core.base.cpython_internals cimport as_int64

import struct

from msgspec import msgpack

from streamflow.error_messages import ErrorMessage

MAX_DEPTH = DEPTH_LIMIT

cdef long long NANOS_PER_SECOND = 1_000_000_000
cdef long long MIN_EPOCH_SECOND = -62_135_596_800  # 0001-01-01T00:00:00Z
cdef long long MAX_EPOCH_SECOND = 253_402_300_799  # 9999-12-31T23:59:59Z


cdef class EvalError(Exception):
    """Evaluating an expression failed. The message is addressed to the author of the flow."""

    def __init__(self, message, *, code=None, status=None):
        super().__init__(message)
        self.code = code
        self.status = status


cdef class LimitError(EvalError):
    """A cost, size or nesting limit was exceeded. Expression operators never catch this error."""


@cython.final
cdef class Absent:
    def __repr__(self):
        return "ABSENT"

    def __reduce__(self):
        return "ABSENT"


ABSENT = Absent()
globals()["ABSENT"] = ABSENT


class UInt(int):
    """CEL's ``uint`` type. As a map key, a UInt is identical to the equal int."""

    __slots__ = ()

    def __new__(cls, value):
        if not 0 <= value <= 0xFFFF_FFFF_FFFF_FFFF:
            raise EvalError(
                ErrorMessage(
                    "unsigned integer overflow: {value} is outside the range 0 to 2^64 - 1",
                    value=describe_number(value),
                )
            )
        return int.__new__(cls, value)

    def __repr__(self):
        return f"UInt({self})"

    def __str__(self):
        return int.__repr__(self)


cdef str format_fraction(long long nanos):
    return f".{nanos:09d}".rstrip("0") if nanos else ""


cdef inline void write_digits(char* end, unsigned int value) noexcept:
    """Write the decimal digits of `value` into the zero-filled field that ends before `end`."""
    while value:
        end -= 1
        end[0] = c"0" + value % 10
        value //= 10


cdef void write_date(char* text, int since_epoch) noexcept:
    # Years start in March, so a leap day is last. A century has 146,097 quarter days and a year has 1,461.
    cdef int quarters = 4 * (since_epoch + 719_468) + 3
    cdef int in_century = quarters % 146_097 | 3
    cdef int year = quarters // 146_097 * 100 + in_century // 1461
    cdef int fifths = in_century % 1461 // 4 * 5 + 2  # In fifths of a day: five months have 153 days.
    cdef int month = fifths // 153 + 3
    write_digits(text + 4, year + (month > 12))
    write_digits(text + 7, month - 12 if month > 12 else month)
    write_digits(text + 10, fifths % 153 // 5 + 1)


@cython.final
cdef class Timestamp:
    def __init__(self, seconds, nanos=0):
        carry, nanos = divmod(nanos, NANOS_PER_SECOND)
        if not MIN_EPOCH_SECOND <= seconds + carry <= MAX_EPOCH_SECOND:
            raise EvalError(
                ErrorMessage(
                    "timestamp is outside the years 1 to 9999: its Unix time in seconds is {seconds}",
                    seconds=describe_number(seconds + carry),
                )
            )
        self.seconds = seconds + carry
        self.nanos = nanos

    @staticmethod
    def from_millis(long long millis):
        return new_timestamp(millis // 1000, millis % 1000 * 1_000_000)

    @property
    def millis(self):
        return self.seconds * 1000 + self.nanos // 1_000_000

    def __eq__(self, other):
        return (
            type(other) is Timestamp
            and self.seconds == (<Timestamp>other).seconds
            and self.nanos == (<Timestamp>other).nanos
        )

    def __hash__(self):
        return hash((self.seconds, self.nanos))

    def __reduce__(self):
        return Timestamp, (self.seconds, self.nanos)

    def __str__(self):
        cdef char[32] text = b"0000-00-00T00:00:00.000000000Z\0\0"
        cdef int length = 29
        cdef int second = self.seconds % 86_400
        write_date(text, self.seconds // 86_400)
        write_digits(&text[13], second // 3600)
        write_digits(&text[16], second // 60 % 60)
        write_digits(&text[19], second % 60)
        write_digits(&text[29], self.nanos)
        while length > 20 and text[length - 1] == c"0":
            length -= 1
        if length == 20:
            length -= 1
        text[length] = c"Z"
        return text[:length + 1].decode("ascii")

    def __repr__(self):
        return f'timestamp("{self}")'


cdef Timestamp new_timestamp(long long seconds, long long nanos):
    seconds += nanos // NANOS_PER_SECOND
    if not MIN_EPOCH_SECOND <= seconds <= MAX_EPOCH_SECOND:
        raise EvalError(
            ErrorMessage(
                "timestamp is outside the years 1 to 9999: its Unix time in seconds is {seconds}", seconds=seconds
            )
        )
    cdef Timestamp timestamp = Timestamp.__new__(Timestamp)
    timestamp.seconds = seconds
    timestamp.nanos = nanos % NANOS_PER_SECOND
    return timestamp


@cython.final
cdef class Duration:
    def __init__(self, nanos):
        if not as_int64(int(nanos), &self.nanos):
            raise EvalError(
                ErrorMessage(
                    "duration is longer than 292 years: its length in nanoseconds is {nanos}",
                    nanos=describe_number(nanos),
                )
            )

    def __eq__(self, other):
        return type(other) is Duration and self.nanos == (<Duration>other).nanos

    def __hash__(self):
        return hash(self.nanos)

    def __reduce__(self):
        return Duration, (self.nanos,)

    def __str__(self):
        seconds, nanos = divmod(abs(<object>self.nanos), <object>NANOS_PER_SECOND)
        return f"{'-' if self.nanos < 0 else ''}{seconds}{format_fraction(nanos)}s"

    def __repr__(self):
        return f'duration("{self}")'


cdef Duration new_duration(long long nanos):
    cdef Duration duration = Duration.__new__(Duration)
    duration.nanos = nanos
    return duration


@cython.final
@cython.trashcan(True)
cdef class Optional:
    def __init__(self, value=ABSENT):
        self.value = value

    def __eq__(self, other):
        return type(other) is Optional and self.value == (<Optional>other).value

    def __hash__(self):
        return hash(self.value)

    def __reduce__(self):
        return Optional, (self.value,)

    def __repr__(self):
        return "optional.none()" if self.value is ABSENT else f"optional.of({self.value!r})"


cdef Optional new_optional(object value):
    cdef Optional optional = Optional.__new__(Optional)
    optional.value = value
    return optional


@cython.final
cdef class TypeValue:
    def __init__(self, str name not None):
        self.name = name

    def __eq__(self, other):
        return type(other) is TypeValue and self.name == (<TypeValue>other).name

    def __hash__(self):
        return hash(self.name)

    def __reduce__(self):
        return TypeValue, (self.name,)

    def __repr__(self):
        return self.name


TYPE_NAMES = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Timestamp: "google.protobuf.Timestamp",
    Duration: "google.protobuf.Duration",
    Optional: "optional_type",
    TypeValue: "type",
}

cdef dict SHORT_NAMES = TYPE_NAMES | {
    type(None): "null",
    Timestamp: "timestamp",
    Duration: "duration",
    Optional: "optional",
    Absent: "an unset value",
}


cpdef str get_type_name(object value):
    """Return the name of the type of `value`, for error messages."""
    return SHORT_NAMES.get(type(value)) or f"a Python {type(value).__name__}"


cpdef str describe_value(object value):
    """Return a description of `value` for error messages. Strings are truncated to 60 characters."""
    if type(value) is str:
        return f'"{value}"' if len(value) <= 60 else f'"{value[:60]}..."'
    if type(value) is bool:
        return "true" if value else "false"
    if isinstance(value, (int, float)):
        return str(value)
    return get_type_name(value)


def describe_number(value):
    """Return `value` as text for error messages. An integer of more than 128 bits is described by its size."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length():,} bits"
    return str(value)


cdef const char* get_utf8(str text, Py_ssize_t* length) except NULL:
    try:
        return PyUnicode_AsUTF8AndSize(text, length)
    except UnicodeEncodeError as error:
        raise EvalError(
            ErrorMessage(
                "a string contains an unpaired surrogate, so it is not valid Unicode: U+{code_point:04X} at index "
                "{index:,}",
                code_point=ord(text[error.start]),
                index=error.start,
            )
        ) from None


cpdef int raise_depth_limit_error() except -1:
    raise LimitError(f"a value is nested more than {MAX_DEPTH} levels deep")


# MessagePack extension type codes. They are part of the stored format and must not be renumbered.
cdef enum:
    EXT_ABSENT = 0
    EXT_UINT = 1
    EXT_TIMESTAMP = 2
    EXT_DURATION = 3
    EXT_OPTIONAL = 4
    EXT_TYPE = 5

cdef object UINT_LAYOUT = struct.Struct(">Q")
cdef object TIMESTAMP_LAYOUT = struct.Struct(">qI")
cdef object DURATION_LAYOUT = struct.Struct(">q")
cdef object Ext = msgpack.Ext
cdef object PACKED_ABSENT = Ext(EXT_ABSENT, b"")


def _encode_extension(value):
    if value is ABSENT:
        return PACKED_ABSENT
    if type(value) is Timestamp:
        return Ext(EXT_TIMESTAMP, TIMESTAMP_LAYOUT.pack(value.seconds, value.nanos))
    if type(value) is Duration:
        return Ext(EXT_DURATION, DURATION_LAYOUT.pack(value.nanos))
    if type(value) is UInt:
        return Ext(EXT_UINT, UINT_LAYOUT.pack(value))
    if type(value) is Optional:
        return Ext(EXT_OPTIONAL, pack_value(value.value))
    if type(value) is TypeValue:
        return Ext(EXT_TYPE, value.name.encode())
    raise EvalError(f"{get_type_name(value)} cannot be stored")


def _decode_extension(int code, data):
    if code == EXT_ABSENT:
        return ABSENT
    if code == EXT_TIMESTAMP:
        return Timestamp(*TIMESTAMP_LAYOUT.unpack(data))
    if code == EXT_DURATION:
        return Duration(*DURATION_LAYOUT.unpack(data))
    if code == EXT_UINT:
        return UInt(*UINT_LAYOUT.unpack(data))
    if code == EXT_OPTIONAL:
        return new_optional(unpack_value(data))
    if code == EXT_TYPE:
        return TypeValue(str(data, "utf-8"))
    raise ValueError(
        f"stored value has unknown MessagePack extension type {code}: a newer version of streamflow wrote it"
    )


cdef object encode = msgpack.Encoder(enc_hook=_encode_extension).encode
cdef object decode = msgpack.Decoder(ext_hook=_decode_extension).decode


cpdef bytes pack_value(object value):
    """Serialize `value` as MessagePack. `estimate_packed_size` must have validated it."""
    return encode(value)


cpdef object unpack_value(object data):
    return decode(data)


cpdef Py_ssize_t estimate_packed_size(object value, Py_ssize_t limit) except -1:
    """Return an upper bound of the packed size of `value`, and raise EvalError if it cannot be stored.

    The traversal stops as soon as the size exceeds `limit`; the result is then some number above `limit`.
    """
    return estimate_size_at_depth(value, limit, 0)


cdef Py_ssize_t estimate_size_at_depth(object value, Py_ssize_t limit, int depth) except -1:
    cdef Py_ssize_t total = 5
    cdef Py_ssize_t position = 0
    cdef long long number
    cdef PyObject* key
    cdef PyObject* item
    if type(value) is str:
        get_utf8(<str>value, &total)
        return total + (1 if total < 32 else 5)
    if type(value) is int:
        if as_int64(value, &number):
            return 3 if -32768 <= number < 65536 else 9
        if not 0 <= value <= 0xFFFF_FFFF_FFFF_FFFF:
            raise EvalError(ErrorMessage("an integer does not fit in 64 bits: {value}", value=describe_number(value)))
        return 9
    if type(value) is float:
        return 9
    if value is None or type(value) is bool:
        return 1
    if type(value) is dict:
        if depth >= DEPTH_LIMIT:
            raise_depth_limit_error()
        while total <= limit and PyDict_Next(value, &position, &key, &item):
            if type(<object>key) is not str and not isinstance(<object>key, int):
                raise EvalError(f"a map key must be a string, int or bool, not {get_type_name(<object>key)}")
            total += (
                estimate_size_at_depth(<object>key, limit, depth)
                + estimate_size_at_depth(<object>item, limit - total, depth + 1)
            )
        return total
    if type(value) is list or type(value) is tuple:
        if depth >= DEPTH_LIMIT:
            raise_depth_limit_error()
        for element in value:
            total += estimate_size_at_depth(element, limit - total, depth + 1)
            if total > limit:
                break
        return total
    if type(value) is bytes:
        return 5 + len(<bytes>value)
    if value is ABSENT or type(value) is Timestamp or type(value) is Duration or type(value) is UInt:
        return 15
    if type(value) is Optional:
        if depth >= DEPTH_LIMIT:
            raise_depth_limit_error()
        return 6 + estimate_size_at_depth((<Optional>value).value, limit, depth + 1)
    if type(value) is TypeValue:
        return 6 + estimate_size_at_depth((<TypeValue>value).name, limit, depth)
    raise EvalError(f"{get_type_name(value)} cannot be stored")
