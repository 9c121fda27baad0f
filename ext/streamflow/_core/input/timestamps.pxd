cdef extern from *:
    # A smaller timestamp (before 1973-03-03) is absent or in seconds, and a larger one is after the year 9999.
    const long long MIN_PLAUSIBLE_MS "100000000000LL"
    const long long MAX_PLAUSIBLE_MS "253402300799999LL"


cdef inline bint is_plausible_timestamp(long long time_ms) noexcept:
    return MIN_PLAUSIBLE_MS <= time_ms <= MAX_PLAUSIBLE_MS


cpdef long long parse_timestamp(str text) except? -1
