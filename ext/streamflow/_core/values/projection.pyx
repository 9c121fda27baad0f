# cython: boundscheck=False, cdivision=True
"""A JSON scanner that decodes only the fields that flows read, and skips the rest without allocating.

The scanner accepts a common subset of valid JSON. For any other input it returns None, and the caller falls
back to msgspec, which decodes the input or reports the error. Each `skip_*` function returns a pointer to
the first byte after the skipped text, or NULL to request the fallback.
"""

from cpython.dict cimport PyDict_Copy
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.cpython_internals cimport PyUnicode_DATA, PyUnicode_New, get_refcount, set_field
from streamflow._core.base.intrinsics cimport count_trailing_zeros
from streamflow._core.base.spans cimport Span
from streamflow._core.values.values cimport ABSENT, estimate_packed_size

import sys

import msgspec


cdef struct Field:
    const char* name
    Py_ssize_t size
    PyObject* key
    PyObject* inner  # The Projection of the nested fields, or None to decode the complete value.
    int next  # The 1-based index of the next field in the same hash bucket, or 0.


cdef enum:
    MAX_SCAN_DEPTH = 32

cdef object decode = msgspec.json.Decoder().decode
cdef double[16] POWERS = [1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15]


cdef inline const char* skip_whitespace(const char* cursor, const char* end) noexcept:
    while cursor < end and cursor[0] <= c" " and cursor[0] in b" \n\r\t":
        cursor += 1
    return cursor if cursor < end else NULL


cdef inline const char* skip_unescaped_chars(const char* cursor, const char* end) noexcept:
    """Advance to the first quote, backslash or control character, testing 8 bytes at a time."""
    cdef uint64_t word, quotes, slashes, matches, ones = 0x0101010101010101ULL
    while cursor + 8 <= end:
        memcpy(&word, cursor, 8)
        quotes = word ^ ones * 0x22
        slashes = word ^ ones * 0x5C
        matches = ((quotes - ones) | (slashes - ones) | (word - ones * 0x20)) & ~word & ones * 0x80
        if matches:
            return cursor + (count_trailing_zeros(matches) >> 3)
        cursor += 8
    while cursor < end and cursor[0] != c'"' and cursor[0] != c"\\" and <unsigned char>cursor[0] >= 0x20:
        cursor += 1
    return cursor if cursor < end else NULL


cdef inline const char* skip_string(const char* cursor, const char* end) noexcept:
    """Skip a string. `cursor` points to the byte after its opening quote."""
    cdef int i
    while (cursor := skip_unescaped_chars(cursor, end)) != NULL:
        if cursor[0] == c'"':
            return cursor + 1
        if cursor[0] != c"\\" or cursor + 2 > end:
            return NULL
        if cursor[1] in b'"\\/bfnrt':
            cursor += 2
            continue
        # Surrogate escapes (\uD...) are left to msgspec, which checks that they are paired.
        if cursor[1] != c"u" or cursor + 6 > end or cursor[2] | 0x20 == c"d":
            return NULL
        for i in range(2, 6):
            if cursor[i] not in b"0123456789abcdefABCDEF":
                return NULL
        cursor += 6
    return NULL


cdef inline const char* skip_digits(const char* cursor, const char* end, uint64_t* number) noexcept:
    cdef const char* start = cursor
    while cursor < end and c"0" <= cursor[0] <= c"9":
        number[0] = 10 * number[0] + (cursor[0] - c"0")
        cursor += 1
    return cursor if start < cursor < end else NULL


cdef inline const char* skip_number(
    const char* cursor, const char* end, uint64_t* digits, int* fraction_digits
) noexcept:
    """Skip a number. Set `fraction_digits` to the digit count after the point, or -1 if it has an exponent."""
    cdef const char* start = cursor + (cursor[0] == c"-")
    cdef uint64_t exponent = 0
    digits[0] = 0
    fraction_digits[0] = 0
    cursor = skip_digits(start, end, digits)
    if cursor == NULL or start[0] == c"0" and cursor > start + 1:
        return NULL
    if cursor[0] == c".":
        start = cursor + 1
        if (cursor := skip_digits(start, end, digits)) == NULL:
            return NULL
        fraction_digits[0] = min(cursor - start, 1000)
    if cursor[0] | 0x20 == c"e":
        fraction_digits[0] = -1
        return skip_digits(cursor + 1 + (cursor + 1 < end and cursor[1] in b"+-"), end, &exponent)
    return cursor


cdef inline const char* skip_keyword(const char* cursor, const char* end, const char* word, int size) noexcept:
    return cursor + size if cursor + size <= end and memcmp(cursor, word, size) == 0 else NULL


cdef inline const char* skip_colon(const char* cursor, const char* end) noexcept:
    cursor = NULL if cursor == NULL else skip_whitespace(cursor, end)
    return skip_whitespace(cursor + 1, end) if cursor != NULL and cursor[0] == c":" else NULL


cdef const char* skip_value(const char* cursor, const char* end, int depth) noexcept:
    cdef uint64_t digits
    cdef int fraction_digits
    cdef char first = cursor[0]
    cdef char closing = first + 2  # In ASCII, "]" is "[" + 2 and "}" is "{" + 2.
    if first == c'"':
        return skip_string(cursor + 1, end)
    if first == c"t":
        return skip_keyword(cursor, end, b"true", 4)
    if first == c"f":
        return skip_keyword(cursor, end, b"false", 5)
    if first == c"n":
        return skip_keyword(cursor, end, b"null", 4)
    if first != c"{" and first != c"[":
        return skip_number(cursor, end, &digits, &fraction_digits)
    if depth >= MAX_SCAN_DEPTH or (cursor := skip_whitespace(cursor + 1, end)) == NULL:
        return NULL
    if cursor[0] == closing:
        return cursor + 1
    while True:
        if first == c"{":
            cursor = skip_colon(skip_string(cursor + 1, end), end) if cursor[0] == c'"' else NULL
        if cursor == NULL or (cursor := skip_value(cursor, end, depth + 1)) == NULL:
            return NULL
        if (cursor := skip_whitespace(cursor, end)) == NULL:
            return NULL
        if cursor[0] == closing:
            return cursor + 1
        if cursor[0] != c"," or (cursor := skip_whitespace(cursor + 1, end)) == NULL:
            return NULL


cdef object read_value(const char** cursor_pointer, const char* end, int depth):
    """Decode one value and advance `cursor_pointer[0]` past it, or set it to NULL to request the fallback."""
    cdef const char* cursor = cursor_pointer[0]
    cdef const char* stop
    cdef uint64_t digits
    cdef int fraction_digits
    if cursor[0] == c'"':
        stop = skip_unescaped_chars(cursor + 1, end)
        if stop != NULL and stop[0] == c'"':
            cursor_pointer[0] = stop + 1
            return decode_string(cursor + 1, stop - cursor - 1)
    elif cursor[0] == c"-" or c"0" <= cursor[0] <= c"9":
        cursor_pointer[0] = stop = skip_number(cursor, end, &digits, &fraction_digits)
        if stop != NULL and fraction_digits == 0 and stop - cursor <= 18:
            return -<long long>digits if cursor[0] == c"-" else <long long>digits
        if stop != NULL and fraction_digits > 0 and stop - cursor <= 16:
            # Both operands are exact doubles, so the quotient is correctly rounded.
            return <double>digits / (-POWERS[fraction_digits] if cursor[0] == c"-" else POWERS[fraction_digits])
    elif cursor[0] == c"[" and (items := read_short_list(cursor_pointer, end)) is not None:
        return items
    cursor_pointer[0] = stop = skip_value(cursor, end, depth)
    if stop == NULL or cursor[0] in b"tfn":
        return None if cursor[0] == c"n" else cursor[0] == c"t"
    value = decode(cursor[:stop - cursor])
    estimate_packed_size(value, 1LL << 60)
    return value


cdef list read_short_list(const char** cursor_pointer, const char* end):
    """Decode a non-empty list of at most 16 scalars. Return None for any other list."""
    cdef const char* cursor = cursor_pointer[0]
    cdef list items = []
    while len(items) < 16 and (cursor := skip_whitespace(cursor + 1, end)) != NULL and cursor[0] not in b"[]{":
        items.append(read_value(&cursor, end, 0))
        if cursor == NULL or (cursor := skip_whitespace(cursor, end)) == NULL or cursor[0] not in b",]":
            break
        if cursor[0] == c"]":
            cursor_pointer[0] = cursor + 1
            return items
    return None


cdef inline str decode_string(const char* utf8, Py_ssize_t size):
    cdef Py_ssize_t i
    cdef char bits = 0
    if not 1 < size < 24:
        return PyUnicode_DecodeUTF8(utf8, size, NULL)
    for i in range(size):
        bits |= utf8[i]
    if bits & 0x80:
        return PyUnicode_DecodeUTF8(utf8, size, NULL)
    text = PyUnicode_New(size, 127)
    memcpy(PyUnicode_DATA(text), utf8, size)
    return <str>text


cdef inline int hash_field_name(const char* name, Py_ssize_t size) noexcept:
    return (size + 3 * name[0] + 7 * name[size - 1]) & (BUCKET_COUNT - 1) if size else 0


cdef inline bint has_name(const Field* field, const char* name, Py_ssize_t size) noexcept:
    cdef uint32_t[4] words
    if field.size != size:
        return False
    if not 4 <= size <= 8:
        return memcmp(field.name, name, size) == 0
    memcpy(words, field.name, 4)
    memcpy(words + 1, field.name + size - 4, 4)
    memcpy(words + 2, name, 4)
    memcpy(words + 3, name + size - 4, 4)
    return words[0] ^ words[2] | words[1] ^ words[3] == 0


cdef inline bint can_reuse_map(Projection projection) except -1:
    """Return whether `reusable_map` exists, has no other reference, and still has every requested key."""
    return (
        projection.reusable_map is not None
        and get_refcount(<PyObject*>projection.reusable_map) == 1
        and len(projection.reusable_map) >= len(projection.template)
    )


def build_projection(dict requested_fields):
    """Return the Projection of `requested_fields`, or None if it is None or has more than MAX_FIELDS names."""
    return None if requested_fields is None or len(requested_fields) > MAX_FIELDS else Projection(requested_fields)


@cython.final
cdef class Projection:
    def __init__(self, dict requested_fields not None):
        """`requested_fields` maps a name to None, for its complete value, or to a like map of nested fields."""
        cdef bytes encoded
        cdef int bucket
        assert len(requested_fields) <= MAX_FIELDS
        self.fields = Buffer()
        self.owned_objects = []
        for name, inner in requested_fields.items():
            encoded = name.encode()
            key = sys.intern(name)
            inner = build_projection(inner)
            self.owned_objects.append((encoded, key, inner))
            bucket = hash_field_name(encoded, len(encoded))
            (<Field*>self.fields.reserve(sizeof(Field)))[0] = Field(
                encoded, len(encoded), <PyObject*>key, <PyObject*>inner, self.bucket_heads[bucket]
            )
            self.fields.size += sizeof(Field)
            self.bucket_heads[bucket] = len(self.owned_objects)
        self.template = dict.fromkeys([key for _, key, _ in self.owned_objects], ABSENT)

    cdef dict acquire_map(self):
        """Return a map with every requested key. The previous map is reused if it has no other reference."""
        if not can_reuse_map(self):
            self.reusable_map = PyDict_Copy(self.template)
        return self.reusable_map

    cdef int release_containers(self) except -1:
        """Drop the references to the last decoded containers, so that a flow can update them in place."""
        cdef Field* fields = <Field*>self.fields.data
        cdef Py_ssize_t i
        if not can_reuse_map(self):
            self.reusable_map = None
        for i in range(len(self.owned_objects)):
            if self.reusable_map is not None:
                set_field(self.reusable_map, <object>fields[i].key, None)
            if <object>fields[i].inner is not None and (<Projection>fields[i].inner).holds_containers:
                (<Projection>fields[i].inner).release_containers()
        self.holds_containers = False
        return 0

    cdef int remove_missing_fields(self, dict result, uint64_t seen) except -1:
        cdef Field* fields = <Field*>self.fields.data
        cdef Py_ssize_t i
        for i in range(len(self.owned_objects)):
            if not seen >> i & 1:
                del result[<object>fields[i].key]
        return 0

    cdef dict read_fields(self, Span text):
        """Return the requested fields, or None to request the fallback. Decoding a field's value may raise."""
        cdef const char* end = text.data + text.size
        cdef const char* cursor = skip_whitespace(text.data, end)
        cdef dict result = self.acquire_map()
        if cursor == NULL or cursor[0] != c"{" or (cursor := self.read_object(cursor, end, result, 1)) == NULL:
            return None
        return result if skip_whitespace(cursor, end) == NULL else None

    cdef const char* read_object(self, const char* cursor, const char* end, dict result, int depth) except? NULL:
        cdef Field* fields = <Field*>self.fields.data - 1
        cdef const char* name
        cdef uint64_t seen = 0
        cdef Projection inner
        cdef int index
        if depth >= MAX_SCAN_DEPTH or (cursor := skip_whitespace(cursor + 1, end)) == NULL:
            return NULL
        if cursor[0] == c"}":
            result.clear()
            return cursor + 1
        while cursor[0] == c'"':
            name = cursor + 1
            if (cursor := skip_unescaped_chars(name, end)) == NULL or cursor[0] != c'"':
                return NULL
            index = self.bucket_heads[hash_field_name(name, cursor - name)]
            while index and not has_name(fields + index, name, cursor - name):
                index = fields[index].next
            if (cursor := skip_colon(cursor + 1, end)) == NULL:
                return NULL
            if index == 0:
                cursor = skip_string(cursor + 1, end) if cursor[0] == c'"' else skip_value(cursor, end, depth)
            else:
                seen |= 1ULL << index - 1
                if cursor[0] == c"{" and <object>fields[index].inner is not None:
                    inner = <Projection>fields[index].inner
                    set_field(result, <object>fields[index].key, None)
                    nested_result = inner.acquire_map()
                    set_field(result, <object>fields[index].key, nested_result)
                    cursor = inner.read_object(cursor, end, nested_result, depth + 1)
                    nested_result = None  # An extra reference would prevent the reuse of this map.
                    self.holds_containers |= inner.holds_containers
                else:
                    self.holds_containers |= cursor[0] | 0x20 == c"{"
                    set_field(result, <object>fields[index].key, read_value(&cursor, end, depth))
            if cursor == NULL or (cursor := skip_whitespace(cursor, end)) == NULL:
                return NULL
            if cursor[0] == c"}":
                if seen + 1 != 1ULL << len(self.owned_objects):
                    self.remove_missing_fields(result, seen)
                return cursor + 1
            if cursor[0] != c"," or (cursor := skip_whitespace(cursor + 1, end)) == NULL:
                return NULL
        return NULL

    def extract_fields(self, bytes text not None):
        if self.holds_containers:
            self.release_containers()
        return self.read_fields(Span(text, len(text)))
