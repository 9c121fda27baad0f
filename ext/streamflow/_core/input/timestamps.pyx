# cython: cdivision=True
"""Parses the timestamps of input events, and defines the range of plausible epoch milliseconds."""

from streamflow._core.values.values cimport get_utf8

import re

from streamflow.durations import parse_time

MIN_TIME_MS = MIN_PLAUSIBLE_MS
MAX_TIME_MS = MAX_PLAUSIBLE_MS

cdef enum:
    NOT_DIGITS = 10_000  # Out of range for every field of a timestamp.
    DAYS_BEFORE_EPOCH = 719_162  # From 0001-01-01 to 1970-01-01.

cdef int[13] DAYS_BEFORE_MONTH = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365]
# Java's ZonedDateTime appends the zone id to the offset, which alone determines the instant.
cdef object ZONE_ID_SUFFIX = re.compile(r"(Z|[+-][0-9]{2}:[0-9]{2})\[[^\]]+\]$")


cpdef long long parse_timestamp(str text) except? -1:
    """Returns the epoch milliseconds of an RFC 3339 or ISO 8601 timestamp. Raises `ValueError`."""
    cdef Py_ssize_t size
    cdef const char* utf8 = get_utf8(text, &size)
    cdef long long time_ms
    if parse_rfc3339(utf8, utf8 + size, &time_ms):
        return time_ms
    return parse_time(ZONE_ID_SUFFIX.sub(r"\1", text))


cdef inline int parse_digits(const char* text, int count) noexcept:
    cdef int i, value = 0
    for i in range(count):
        if not c"0" <= text[i] <= c"9":
            return NOT_DIGITS
        value = 10 * value + text[i] - c"0"
    return value


cdef bint parse_rfc3339(const char* text, const char* end, long long* time_ms) noexcept:
    """The fast path, for RFC 3339 with an optional offset. Returns False for any other text."""
    cdef long long day_count
    cdef int offset_minutes, millis = 0, scale = 100
    cdef const char* cursor = text + 19
    if end - text < 19 or text[10] not in b"Tt " or text[13] != c":" or text[16] != c":":
        return False
    cdef int hour = parse_digits(text + 11, 2), minute = parse_digits(text + 14, 2), second = parse_digits(text + 17, 2)
    if hour > 23 or minute > 59 or second > 60 or not parse_date(text, &day_count):
        return False
    if end - cursor > 1 and cursor[0] == c"." and c"0" <= cursor[1] <= c"9":
        cursor += 1
        while cursor < end and c"0" <= cursor[0] <= c"9":
            millis += scale * (cursor[0] - c"0")
            scale //= 10
            cursor += 1
    if not parse_offset(cursor, end, &offset_minutes):
        return False
    if second == 60:  # Epoch time has no leap seconds.
        second = 59
        millis = 999
    time_ms[0] = (((day_count * 24 + hour) * 60 + minute - offset_minutes) * 60 + second) * 1000 + millis
    return True


cdef inline bint parse_date(const char* text, long long* day_count) noexcept:
    """Converts YYYY-MM-DD to days since the epoch. Declines the years 1 and 9999, which an offset can overflow."""
    cdef int year = parse_digits(text, 4), month = parse_digits(text + 5, 2), day = parse_digits(text + 8, 2)
    if text[4] != c"-" or text[7] != c"-" or not (1 < year < 9999 and 1 <= month <= 12):
        return False
    cdef bint is_leap_year = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    cdef int month_start = DAYS_BEFORE_MONTH[month - 1] + (is_leap_year and month > 2)
    cdef int month_end = DAYS_BEFORE_MONTH[month] + (is_leap_year and month >= 2)
    cdef int full_years = year - 1
    cdef int leap_day_count = full_years // 4 - full_years // 100 + full_years // 400
    day_count[0] = 365 * full_years + leap_day_count + month_start + day - 1 - DAYS_BEFORE_EPOCH
    return 1 <= day <= month_end - month_start


cdef inline bint parse_offset(const char* text, const char* end, int* offset_minutes) noexcept:
    """Parses Z, +HH:MM or -HH:MM. Empty text means UTC."""
    offset_minutes[0] = 0
    if text == end or end - text == 1 and text[0] in b"Zz":
        return True
    if end - text != 6 or text[0] not in b"+-" or text[3] != c":":
        return False
    cdef int hours = parse_digits(text + 1, 2), minutes = parse_digits(text + 4, 2)
    offset_minutes[0] = (60 * hours + minutes) * (-1 if text[0] == c"-" else 1)
    return hours <= 23 and minutes <= 59
