cimport cython


cdef extern from "limits.h":
    const long long MAX_TIMESTAMP "LLONG_MAX"


@cython.final
cdef class Timer:
    cdef long long due
    cdef long long number  # Orders timers with equal due times.
    cdef object target  # See `timer_targets.pxd`. None after cancellation, and in a handle decoded from a row.
    cdef bint is_unsaved  # Started since the last checkpoint.
    cdef bint is_retry  # Belongs to the wheel that follows the wall clock.


cdef list encode_timer_handle(Timer timer)
cdef Timer decode_timer_handle(object stored)


@cython.final
cdef class TimerWheel:
    cdef readonly long long earliest  # A lower bound on the next due time.
    cdef readonly Py_ssize_t unsaved_count  # Timers started or deleted since the last checkpoint.
    cdef bytes prefix
    cdef object store
    cdef dict slots
    cdef list slot_order
    cdef list last_slot
    cdef long long last_number
    cdef list due_heap
    cdef list page
    cdef bytes cursor  # The start key of the next page, or None if the store has no more timers.
    cdef bytes first_new_key
    cdef set deleted_keys

    cdef Timer start_timer(self, long long due, long long number, object target)
    cdef int cancel_timer(self, Timer timer) except -1
    cdef Timer peek_due_timer(self, long long until)
    cdef Timer peek_stored_timer(self)
    cdef Timer peek_unsaved_timer(self, long long until)
    cdef bytes build_row_key(self, Timer timer)


@cython.final
cdef class ExpiryIndex:
    cdef readonly TimerWheel wheel
    cdef public long long group_count
    cdef dict open_groups

    cdef int schedule_expiry(self, long long expires, bytes row_key) except -1
    cdef list pop_expired_keys(self, long long now)
