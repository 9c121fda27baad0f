"""The timer wheel and the row expiry index of one shard.

Time arrives with the input, never from a clock. Timers with equal due times fire in creation order. Timers started
since the last checkpoint are held in one-second slots, so a timer that is cancelled soon is never sorted or stored.
Older timers are rows ordered by due time, which are read in pages from a cursor.
"""

cimport cython

from streamflow._core.state.write_batch cimport IndexedWriteBatch
from streamflow._core.values.values cimport pack_value, unpack_value

from heapq import heappop, heappush
from itertools import islice
from struct import Struct


cdef enum:
    SLOT_BITS = 10
    PAGE_ROWS = 256
    EXPIRY_SLOT_BITS = 16  # Rows that expire in the same 65-second interval share a timer.
    EXPIRY_GROUP_ROWS = 500

cdef object TIMER_KEY_FORMAT = Struct(">QQ")
cdef long long BIAS = 1LL << 62  # Makes negative timestamps sort correctly as unsigned integers.


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Timer:
    pass


cdef list encode_timer_handle(Timer timer):
    return None if timer is None else [timer.due, timer.number, timer.is_retry]


cdef Timer decode_timer_handle(object stored):
    if stored is None:
        return None
    cdef Timer timer = Timer.__new__(Timer)
    timer.due, timer.number, timer.is_retry = stored
    return timer


@cython.final
cdef class TimerWheel:
    def __init__(self, bytes prefix, store):
        self.prefix = self.cursor = prefix
        self.store = store
        self.page = []
        self.finish_checkpoint()

    cdef bytes build_row_key(self, Timer timer):
        return self.prefix + <bytes>TIMER_KEY_FORMAT.pack(timer.due + BIAS, timer.number)

    cdef Timer start_timer(self, long long due, long long number, object target):
        cdef Timer timer = Timer.__new__(Timer)
        timer.due = due
        timer.number = number
        timer.target = target
        timer.is_unsaved = True
        if self.last_slot is None or due >> SLOT_BITS != self.last_number:
            self.last_number = due >> SLOT_BITS
            self.last_slot = self.slots.get(self.last_number)
            if self.last_slot is None:
                self.last_slot = self.slots[self.last_number] = []
                heappush(self.slot_order, self.last_number)
        self.last_slot.append(timer)
        self.earliest = min(self.earliest, due)
        self.unsaved_count += 1
        return timer

    cdef int cancel_timer(self, Timer timer) except -1:
        """Removes `timer`. Also call it for a timer from `peek_due_timer` when that timer fires."""
        if timer.is_unsaved:
            timer.target = None
        else:
            self.deleted_keys.add(self.build_row_key(timer))
            self.unsaved_count += 1
        return 0

    cdef Timer peek_due_timer(self, long long until):
        """Returns the next timer if it is due by `until`, without removing it."""
        if until < self.earliest:
            return None
        cdef Timer timer = self.peek_unsaved_timer(until), stored = self.peek_stored_timer()
        if timer is None or stored is not None and stored.due <= timer.due:
            timer = stored
        self.earliest = MAX_TIMESTAMP if timer is None else timer.due
        if self.slot_order:
            self.earliest = min(self.earliest, <long long>self.slot_order[0] << SLOT_BITS)
        return timer if timer is not None and timer.due <= until else None

    cdef Timer peek_unsaved_timer(self, long long until):
        cdef Timer timer
        while True:
            while self.due_heap and (<Timer>self.due_heap[0][2]).target is None:
                heappop(self.due_heap)
            if self.due_heap:
                until = min(until, self.due_heap[0][0])
            if not self.slot_order or <long long>self.slot_order[0] > until >> SLOT_BITS:
                return <Timer>self.due_heap[0][2] if self.due_heap else None
            self.last_slot = None
            for timer in <list>self.slots.pop(heappop(self.slot_order)):
                if timer.target is not None:
                    heappush(self.due_heap, (timer.due, timer.number, timer))

    cdef Timer peek_stored_timer(self):
        cdef Timer timer
        while True:
            while self.page:
                row_key, timer = <tuple>self.page[-1]
                if row_key not in self.deleted_keys:
                    if type(timer.target) is bytes:
                        timer.target = unpack_value(timer.target)
                    return timer
                self.page.pop()
            if self.cursor is None:
                return None
            rows = list(islice(self.store.scan(self.cursor, self.prefix + b"\xff"), PAGE_ROWS))
            self.cursor = rows[-1][0] + b"\0" if len(rows) == PAGE_ROWS else None
            for row_key, data in reversed(rows):
                timer = Timer.__new__(Timer)
                timer.due, timer.number = TIMER_KEY_FORMAT.unpack_from(row_key, 1)
                timer.due -= BIAS
                timer.target = data
                self.page.append((row_key, timer))

    def collect_changes(self, IndexedWriteBatch rows not None):
        """Adds started and deleted timers to `rows`. The next call on the wheel must be `finish_checkpoint`."""
        cdef Timer timer
        for timers in [*self.slots.values(), [entry[2] for entry in self.due_heap]]:
            for timer in <list>timers:
                if timer.target is not None:
                    row_key = self.build_row_key(timer)
                    rows.add(row_key, pack_value(timer.target))
                    timer.is_unsaved = False
                    timer.target = None
                    if self.first_new_key is None or row_key < self.first_new_key:
                        self.first_new_key = row_key
        for row_key in self.deleted_keys:
            rows.add(row_key, None)

    def finish_checkpoint(self):
        # Resuming from the cursor avoids scanning the tombstones of timers that have fired.
        starts = [self.cursor, self.first_new_key, self.page[-1][0] if self.page else None]
        self.cursor = min([row_key for row_key in starts if row_key is not None], default=None)
        self.slots = {}
        self.slot_order = []
        self.due_heap = []
        self.page = []
        self.deleted_keys = set()
        self.last_slot = self.first_new_key = None
        self.unsaved_count = 0
        self.earliest = -MAX_TIMESTAMP


@cython.final
cdef class ExpiryIndex:
    """Row keys grouped by expiry time. Lookups ignore expired rows, so the time of deletion is not observable."""

    def __init__(self, bytes prefix, store):
        self.wheel = TimerWheel(prefix, store)
        self.open_groups = {}

    cdef int schedule_expiry(self, long long expires, bytes row_key) except -1:
        cdef long long due = ((expires >> EXPIRY_SLOT_BITS) + 1) << EXPIRY_SLOT_BITS
        cdef list row_keys = self.open_groups.get(due)
        if row_keys is None or len(row_keys) >= EXPIRY_GROUP_ROWS:
            row_keys = self.open_groups[due] = []
            self.group_count += 1
            self.wheel.start_timer(due, self.group_count, row_keys)
        row_keys.append(row_key)
        self.wheel.unsaved_count += 1
        return 0

    cdef list pop_expired_keys(self, long long now):
        """Removes and returns one group of keys whose rows may have expired by `now`, or None if there is none."""
        cdef Timer timer = self.wheel.peek_due_timer(now)
        if timer is None:
            return None
        cdef list row_keys = timer.target
        self.wheel.cancel_timer(timer)
        self.open_groups.pop(timer.due, None)
        return row_keys

    def collect_changes(self, IndexedWriteBatch rows not None):
        self.wheel.collect_changes(rows)

    def finish_checkpoint(self):
        self.wheel.finish_checkpoint()
        self.open_groups = {}
