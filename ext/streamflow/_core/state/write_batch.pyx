"""A packed write batch that holds the latest value of each row key, for checkpoints and restores.

Insertion and sorting can run without the GIL, so a restore does not stall the worker's other shards. Threads may
share a batch once no more rows are added.
"""

from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memmove, memset

cimport cython

from streamflow._core.base.intrinsics cimport prefetch_range
from streamflow._core.base.spans cimport Span, copy_span, make_span, spans_equal, view_bytes
from streamflow._core.state.ordering cimport SortEntry, compare_keys, make_sort_entry, sort_entries

from itertools import islice
from os import urandom


cdef extern from *:
    """
    static inline uint64_t sf_fold(uint64_t left, uint64_t right) {
        __uint128_t product = (__uint128_t)left * right;
        return (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    """
    uint64_t multiply_fold "sf_fold" (uint64_t left, uint64_t right) noexcept nogil


# The hash is seeded randomly, so that producers cannot choose colliding keys.
cdef uint64_t SEED = int.from_bytes(urandom(8)), FACTOR = int.from_bytes(urandom(8)) | 1


cdef uint64_t hash_row_key(Span row_key) noexcept nogil:
    cdef uint64_t state = SEED + row_key.size, word = 0
    cdef Py_ssize_t i = 0
    if row_key.size < 8:
        for i in range(row_key.size):
            word = word << 8 | <unsigned char>row_key.data[i]
    else:
        while i + 8 < row_key.size:
            memcpy(&word, row_key.data + i, 8)
            state = multiply_fold(state ^ word, FACTOR)
            i = i + 8
        memcpy(&word, row_key.data + row_key.size - 8, 8)
    return multiply_fold(multiply_fold(state ^ word, FACTOR), 0x9E3779B97F4A7C15ULL)


@cython.final
cdef class IndexedWriteBatch:
    def __cinit__(self):
        self.used = 1

    def __dealloc__(self):
        free(self.data)
        free(self.slots)

    def __len__(self):
        self.update_index()
        return self.count

    def __contains__(self, bytes row_key not None):
        return self.find_row(view_bytes(row_key), hash_row_key(view_bytes(row_key))) != NULL

    def __iter__(self):
        """Yields (row key, value) in key order. The value of a deleted row is None."""
        return self.iterate_rows(range(len(self)))

    @property
    def size(self):
        """The memory used by the rows and the index, in bytes."""
        return self.used - 1 + self.mask * sizeof(IndexSlot)

    cpdef int add(self, bytes row_key, bytes value) except -1:
        if not self.put_row(view_bytes(row_key), make_span(NULL, 0) if value is None else view_bytes(value)):
            raise MemoryError()
        return 0

    cdef void clear(self) noexcept:
        self.used = 1
        self.count = 0
        self.unindexed_count = 0
        self.is_sorted = False
        if self.slots:
            memset(self.slots, 0, (self.mask + 1) * sizeof(IndexSlot))

    def get(self, bytes row_key not None, default):
        cdef const PackedRow* row = self.find_row(view_bytes(row_key), hash_row_key(view_bytes(row_key)))
        return default if row == NULL else get_row_value(row)

    cdef const PackedRow* find_row(self, Span row_key, uint64_t hash) noexcept nogil:
        if self.unindexed_count:
            self.update_index()
        cdef size_t start = self.find_slot(row_key, hash).start if self.count else 0
        return <PackedRow*>(self.data + start) if start else NULL

    cdef bint put_row(self, Span row_key, Span value) noexcept nogil:
        """Stores `value`, or a deletion if `value.data` is NULL. Returns False if allocation fails."""
        cdef Py_ssize_t value_capacity = value.size + value.size // 8 + 4
        cdef size_t end = self.used + sizeof(PackedRow) + row_key.size + value_capacity
        cdef char* larger
        if 2 * (self.count + INDEX_BATCH_SIZE) > self.mask and not self.grow_index():
            return False
        if end > self.capacity:
            if (larger := <char*>realloc(self.data, 2 * end)) == NULL:
                return False
            self.data = larger
            self.capacity = 2 * end
        cdef PackedRow* row = <PackedRow*>(self.data + self.used)
        row[0] = PackedRow(row_key.size, value_capacity, value.size if value.data else DELETED)
        memcpy(row + 1, row_key.data, row_key.size)
        if value.data:
            memcpy(get_value_pointer(row), value.data, value.size)
        self.unindexed[self.unindexed_count] = IndexSlot(hash_row_key(row_key), self.used)
        self.prefetch_slot(self.unindexed[self.unindexed_count].hash)
        self.used = end
        self.unindexed_count = self.unindexed_count + 1
        self.is_sorted = False
        if self.unindexed_count == INDEX_BATCH_SIZE:
            self.update_index()
        return True

    cdef void update_index(self) noexcept nogil:
        """Indexes the `unindexed` rows as a group, so that their cache misses overlap, and compacts overwrites."""
        cdef IndexSlot* slot
        cdef PackedRow* row
        cdef PackedRow* old
        cdef size_t size
        cdef int i
        for i in range(self.unindexed_count):
            old = <PackedRow*>(self.data + self.slots[self.unindexed[i].hash & self.mask].start)
            prefetch_range(<char*>old, <char*>old + 128)
        if self.unindexed_count:
            self.used = self.unindexed[0].start
        for i in range(self.unindexed_count):
            row = <PackedRow*>(self.data + self.unindexed[i].start)
            slot = self.find_slot(get_row_key(row), self.unindexed[i].hash)
            old = <PackedRow*>(self.data + slot.start)
            if slot.start and old.value_capacity >= row.value_size:
                old.value_size = row.value_size
                memcpy(get_value_pointer(old), get_value_pointer(row), max(row.value_size, 0))
            else:
                if slot.start:
                    old.value_size = REPLACED
                self.count += slot.start == 0
                slot[0] = IndexSlot(self.unindexed[i].hash, self.used)
                size = sizeof(PackedRow) + row.key_size + row.value_capacity
                memmove(self.data + self.used, row, size)
                self.used += size
        self.unindexed_count = 0

    cdef bint grow_index(self) noexcept nogil:
        cdef IndexSlot* old = self.slots
        cdef size_t i, j, mask = max(2 * self.mask + 1, 8 * INDEX_BATCH_SIZE - 1)
        cdef IndexSlot* slots = <IndexSlot*>calloc(mask + 1, sizeof(IndexSlot))
        if slots == NULL:
            return False
        for i in range(self.mask + 1 if old else 0):
            if old[i].start:
                j = old[i].hash & mask
                while slots[j].start:
                    j = (j + 1) & mask
                slots[j] = old[i]
        free(old)
        self.slots = slots
        self.mask = mask
        return True

    cdef IndexSlot* find_slot(self, Span row_key, uint64_t hash) noexcept nogil:
        cdef size_t i = hash & self.mask
        while self.slots[i].start:
            if self.slots[i].hash == hash and spans_equal(
                get_row_key(<PackedRow*>(self.data + self.slots[i].start)), row_key
            ):
                break
            i = (i + 1) & self.mask
        return self.slots + i

    cdef const PackedRow* get_next_row(self, const PackedRow* row) noexcept nogil:
        """Returns the row stored after `row`, the first for NULL, or NULL at the end. Call `update_index` first."""
        cdef const char* cursor = self.data + 1 if row == NULL else get_value_pointer(row) + row.value_capacity
        while self.data and cursor < self.data + self.used:
            row = <const PackedRow*>cursor
            if row.value_size != REPLACED:
                return row
            cursor = get_value_pointer(row) + row.value_capacity
        return NULL

    cdef set collect_keys(self, Span start, Span stop):
        """Returns the keys in [start, stop) without sorting the batch, for use while rows are still being added."""
        cdef const PackedRow* row = NULL
        cdef set row_keys = set()
        for _ in range(len(self)):
            row = self.get_next_row(row)
            if compare_keys(get_row_key(row), start) >= 0 and compare_keys(get_row_key(row), stop) < 0:
                row_keys.add(copy_span(get_row_key(row)))
        return row_keys

    cdef const size_t* get_sorted_offsets(self) except NULL:
        """Returns each row's offset in `data`, in key order."""
        if self.is_sorted:
            return <size_t*><char*>self.sorted_offsets
        cdef size_t i, count = len(self)
        cdef bytearray sort_buffer = bytearray(count * sizeof(SortEntry)), order = bytearray(count * sizeof(size_t))
        cdef SortEntry* rows = <SortEntry*><char*>sort_buffer
        cdef const PackedRow* row = NULL
        for i in range(count):
            row = self.get_next_row(row)
            rows[i] = make_sort_entry(get_row_key(row), <char*>row - self.data)
        if count > 500:
            with nogil:
                sort_entries(rows, count)
        else:  # Reacquiring the GIL could take longer than the sort.
            sort_entries(rows, count)
        for i in range(count):
            (<size_t*><char*>order)[i] = rows[i].row_offset
        self.sorted_offsets = order
        self.is_sorted = True
        return <size_t*><char*>order

    cdef size_t find_sorted_index(self, Span row_key) except? 0:
        """Returns the number of rows whose key is less than `row_key`."""
        cdef const size_t* starts = self.get_sorted_offsets()
        cdef size_t low = 0, high = self.count, middle
        while low < high:
            middle = (low + high) >> 1
            if compare_keys(get_row_key(<PackedRow*>(self.data + starts[middle])), row_key) < 0:
                low = middle + 1
            else:
                high = middle
        return low

    def iterate_rows(self, indexes):
        cdef const size_t* starts
        cdef const PackedRow* row
        cdef size_t index
        for index in indexes:
            starts = self.get_sorted_offsets()
            row = <PackedRow*>(self.data + starts[min(index + 8, self.count - 1)])
            prefetch_range(<char*>row, <char*>row + 128)
            row = <PackedRow*>(self.data + starts[index])
            yield copy_span(get_row_key(row)), get_row_value(row)

    def scan_range(self, bytes start not None, bytes stop not None, bint reverse):
        """Yields (row key, value) for the keys in [start, stop)."""
        indexes = range(self.find_sorted_index(view_bytes(start)), self.find_sorted_index(view_bytes(stop)))
        return self.iterate_rows(reversed(indexes) if reverse else indexes)

    def iterate_chunks(self, size_t max_rows):
        """Yields the rows in key order, as lists of at most `max_rows`."""
        rows = iter(self)
        while chunk := list(islice(rows, max_rows)):
            yield chunk
