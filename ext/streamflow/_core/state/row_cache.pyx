# cython: wraparound=False
"""A bounded write-back cache of rows. Only checkpoints write to the underlying store.

Flow behaviour does not depend on the cache's contents, so a replay may use any budget.

A dirty row that is unlikely to be reused soon is packed immediately, while it is still in the CPU cache. A packed row
needs about a sixth of the memory, which leaves the budget to frequently used rows.
"""

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free

cimport cython

from streamflow._core.base.intrinsics cimport prefetch
from streamflow._core.base.spans cimport Span, spans_equal, view_bytes
from streamflow._core.state.ordering cimport SortedKeySet
from streamflow._core.state.row_keys cimport is_part_key
from streamflow._core.state.write_batch cimport IndexedWriteBatch, PackedRow, get_row_value, hash_row_key
from streamflow._core.values.values cimport pack_value, unpack_value

from operator import itemgetter

from streamflow._core.state.ordering import merge_sorted_keys

cdef object get_scanned_key = itemgetter(0)
cdef uint64_t EVICTION_STRIDE = 0x9E3779B97F4A7C15ULL


cdef class Row:
    cdef bytes encode_row(self, object owner):
        return b""

    cdef Py_ssize_t estimate_memory(self) noexcept:
        return 200

    cdef void prefetch_contents(self, int stage) noexcept:
        """Prefetches the row's contents. Each `stage` follows one more level of pointers."""

    cdef bint can_pack_early(self) noexcept:
        """Returns whether the row can be evicted in encoded form, and decoded again, before the next checkpoint."""
        return False

    cdef int release_resources(self, object owner) except -1:
        """Releases the row's timers and gauges when the row is deleted."""
        return 0


@cython.final
@cython.no_gc
cdef class ValueRow(Row):
    """A row that holds one serializable value."""

    cdef bytes encode_row(self, object owner):
        return pack_value((self.expires, self.value))

    cdef Py_ssize_t estimate_memory(self) noexcept:
        return 250 + len(self.row_key) + self.size

    cdef bint can_pack_early(self) noexcept:
        return True


cdef ValueRow make_value_row(bytes row_key, object value, Py_ssize_t size):
    cdef ValueRow row = ValueRow.__new__(ValueRow)
    row.row_key = row_key
    row.value = value
    row.size = size
    return row


cdef Row decode_value_row(object owner, bytes row_key, bytes data):
    expires, value = unpack_value(data)
    cdef ValueRow row = make_value_row(row_key, value, 4 * len(data))
    row.expires = expires
    return row


cdef Slot* allocate_slots(uint64_t count) except NULL:
    cdef Slot* slots = <Slot*>calloc(count, sizeof(Slot))
    if slots == NULL:
        raise MemoryError()
    return slots


@cython.final
cdef class RowCache:
    def __init__(self, store, owner, Py_ssize_t budget):
        self.store = store
        self.read_stored = store.get
        self.owner = owner
        self.budget = budget
        self.dirty_rows = []
        self.eviction_candidates = []
        self.read_ahead_count = 32
        self.packed_rows = IndexedWriteBatch()
        self.read_ahead_rows = IndexedWriteBatch()
        self.slots = allocate_slots(64)
        self.mask = 63

    def __dealloc__(self):
        cdef uint64_t i
        for i in range(self.mask + 1 if self.slots else 0):
            Py_XDECREF(self.slots[i].row)
        free(self.slots)

    cdef Slot* find_slot(self, Span row_key, uint64_t hash) noexcept:
        """Returns the slot that holds `row_key`, or the free slot where it would be inserted."""
        cdef uint64_t i = hash & self.mask
        while self.slots[i].row != NULL:
            if self.slots[i].hash == hash and spans_equal(view_bytes((<Row>self.slots[i].row).row_key), row_key):
                break
            i = (i + 1) & self.mask
        return self.slots + i

    cdef int insert_row(self, Row row) except -1:
        """Inserts `row`, replacing a cached row with the same key, which must be a deleted one."""
        cdef Slot* old_slots = self.slots
        cdef uint64_t i, j, hash = hash_row_key(view_bytes(row.row_key))
        if 2 * self.count > <Py_ssize_t>self.mask:
            self.slots = allocate_slots(2 * self.mask + 2)
            self.mask = 2 * self.mask + 1
            for i in range(self.mask // 2 + 1):
                if old_slots[i].row != NULL:
                    j = old_slots[i].hash & self.mask
                    while self.slots[j].row != NULL:
                        j = (j + 1) & self.mask
                    self.slots[j] = old_slots[i]
            free(old_slots)
        cdef Slot* slot = self.find_slot(view_bytes(row.row_key), hash)
        if slot.row == NULL:
            self.count += 1
        else:
            row.is_stored = True
            row.dirty_position = (<Row>slot.row).dirty_position
            row.cost = (<Row>slot.row).cost
            self.dirty_rows[row.dirty_position - 1] = row
            Py_XDECREF(slot.row)
        Py_INCREF(row)
        slot[0] = Slot(hash, <PyObject*>row)
        return 0

    cdef void remove_slot(self, Slot* slot) noexcept:
        cdef PyObject* row = slot.row
        cdef uint64_t gap = slot - self.slots, i = gap
        while True:
            i = (i + 1) & self.mask
            if self.slots[i].row == NULL:
                break
            # Backward-shift deletion: move the row if the gap lies on its probe sequence.
            if (i - self.slots[i].hash) & self.mask >= (i - gap) & self.mask:
                self.slots[gap] = self.slots[i]
                gap = i
        self.slots[gap].row = NULL
        self.count -= 1
        self.cost -= (<Row>row).cost
        Py_XDECREF(row)

    cdef Row get_cached_row(self, Span row_key):
        """Returns the row if it is in `slots`, even if it is deleted or expired."""
        cdef PyObject* row = self.find_slot(row_key, hash_row_key(row_key)).row
        if row == NULL:
            return None
        (<Row>row).is_referenced = True
        return <Row>row

    cdef bint needs_store_read(self, Span row_key, uint64_t hash) noexcept:
        """Returns whether looking up `row_key` requires a read from the store."""
        return (
            self.find_slot(row_key, hash).row == NULL
            and self.read_ahead_rows.find_row(row_key, hash) == NULL
            and self.packed_rows.find_row(row_key, hash) == NULL
        )

    cdef int read_ahead(self, list row_keys) except -1:
        """Reads the uncached `row_keys` from the store in one batch, into `read_ahead_rows`."""
        if self.read_ahead_rows.count > 1000 or self.read_ahead_rows.size > self.budget // 16:
            self.read_ahead_rows.clear()
        self.misses += len(row_keys)
        cdef Py_ssize_t initial_bytes = self.read_ahead_rows.used
        for row_key, data in zip(row_keys, self.store.get_many(row_keys)):
            if data is None or <Py_ssize_t>self.read_ahead_rows.used - initial_bytes < self.budget // 8:
                self.read_ahead_rows.add(row_key, data)
        are_rows_small = <Py_ssize_t>self.read_ahead_rows.used - initial_bytes < self.budget // 256
        self.read_ahead_count = min(2 * self.read_ahead_count, MAX_READ_AHEAD) if are_rows_small else 32
        return 0

    cdef Row peek_row(self, bytes row_key):
        """Returns the row even if it has expired, or None if it does not exist."""
        cdef Row row = self.get_cached_row(view_bytes(row_key))
        if row is not None:
            return None if row.is_deleted else row
        cdef uint64_t hash = hash_row_key(view_bytes(row_key))
        cdef const PackedRow* packed_row = self.packed_rows.find_row(view_bytes(row_key), hash)
        cdef bint was_packed = packed_row != NULL
        if not was_packed:
            packed_row = self.read_ahead_rows.find_row(view_bytes(row_key), hash)
        self.misses += packed_row == NULL
        data = self.read_stored(row_key) if packed_row == NULL else get_row_value(packed_row)
        if data is None:
            return None
        row = self.decoders[row_key[0]](self.owner, row_key, data)
        row.row_key = row_key
        row.is_stored = True
        row.cost = row.estimate_memory()
        self.cost += row.cost
        self.insert_row(row)
        if not was_packed and self.cost > self.budget:
            self.eviction_candidates.append(row)
        return row

    cdef Row get_row(self, bytes row_key, long long now):
        cdef Row row = self.peek_row(row_key)
        if row is not None and row.expires and row.expires <= now:
            self.delete_row(row)
            return None
        return row

    cdef int add_row(self, Row row) except -1:
        """Adds a row whose key is newly generated or has just been looked up without a match."""
        self.insert_row(row)
        return self.mark_dirty(row)

    cdef int mark_dirty(self, Row row) except -1:
        cdef Py_ssize_t cost = row.estimate_memory()
        if not row.dirty_position:
            self.dirty_rows.append(row)
            row.dirty_position = len(self.dirty_rows)
            self.dirty_cost += row.cost
            if self.dirty_part_keys is not None and is_part_key(row.row_key):
                self.dirty_part_keys.add(row.row_key)
        self.cost += cost - row.cost
        self.dirty_cost += cost - row.cost
        row.cost = cost
        return 0

    cdef int delete_row(self, Row row) except -1:
        row.release_resources(self.owner)
        row.is_deleted = True
        self.mark_dirty(row)
        return 0 if row.is_stored else self.drop_dirty_row(row)

    cdef int drop_dirty_row(self, Row row) except -1:
        """Removes a dirty row from the cache, which excludes the row object from the next checkpoint."""
        cdef Row last = <Row>self.dirty_rows.pop()
        if last is not row:
            self.dirty_rows[row.dirty_position - 1] = last
            last.dirty_position = row.dirty_position
        row.dirty_position = 0
        self.dirty_cost -= row.cost
        if self.dirty_part_keys is not None and is_part_key(row.row_key):
            self.dirty_part_keys.discard(row.row_key)
        self.remove_slot(self.find_slot(view_bytes(row.row_key), hash_row_key(view_bytes(row.row_key))))
        return 0

    cdef int evict_rows(self) except -1:
        """Packs the eviction candidates and evicts clean rows with the clock algorithm. Call it between inputs."""
        cdef Slot* slot
        cdef PyObject* upcoming
        cdef Row row
        cdef int stage
        while self.eviction_candidates:
            row = <Row>self.eviction_candidates.pop()
            if row.dirty_position and not row.is_deleted and not is_part_key(row.row_key) and row.can_pack_early():
                self.packed_rows.add(row.row_key, row.encode_row(self.owner))
                self.drop_dirty_row(row)
        while self.cost > max(self.budget, self.dirty_cost + self.budget // 4):
            # The hand moves in strides, because sequential eviction would cluster the remaining rows.
            self.clock_hand += EVICTION_STRIDE
            slot = self.slots + (self.clock_hand & self.mask)
            prefetch(self.slots + ((self.clock_hand + 40 * EVICTION_STRIDE) & self.mask))
            prefetch_row(self.slots[(self.clock_hand + 32 * EVICTION_STRIDE) & self.mask].row)
            for stage in range(PREFETCH_STAGES):
                upcoming = self.slots[
                    (self.clock_hand + 8 * (PREFETCH_STAGES - stage) * EVICTION_STRIDE) & self.mask
                ].row
                if upcoming != NULL and not (<Row>upcoming).dirty_position and not (<Row>upcoming).is_referenced:
                    (<Row>upcoming).prefetch_contents(stage)
            if slot.row == NULL or (<Row>slot.row).dirty_position:
                continue
            if (<Row>slot.row).is_referenced:
                (<Row>slot.row).is_referenced = False
            else:
                self.remove_slot(slot)
        return 0

    def scan_keys(self, bytes start, bytes stop, bint reverse=False):
        """Yields the row keys in [start, stop) in order. The result can include keys of deleted rows."""
        cdef Row row
        if start[:1] == b"e" and b"\xff" in start:  # A scan of one key's entities, as in the `Scan` operation.
            if self.dirty_part_keys is None:
                self.dirty_part_keys = SortedKeySet(
                    [row.row_key for row in self.dirty_rows if is_part_key(row.row_key)]
                )
            dirty_keys = self.dirty_part_keys.scan_range(start, stop, reverse)
            if not is_part_key(start):
                dirty_keys = merge_sorted_keys(iter([start]), dirty_keys, reverse)
        else:
            row_keys = self.packed_rows.collect_keys(view_bytes(start), view_bytes(stop))
            row_keys.update([row.row_key for row in self.dirty_rows if start <= row.row_key < stop])
            dirty_keys = iter(sorted(row_keys, reverse=reverse))
        return merge_sorted_keys(map(get_scanned_key, self.store.scan(start, stop, reverse)), dirty_keys, reverse)

    def collect_changes(self):
        """Returns the encoded rows that have changed since the last checkpoint."""
        cdef Row row
        cdef Py_ssize_t i, last = len(self.dirty_rows) - 1
        cdef int stage
        for i in range(last + 1):
            prefetch_row(PyList_GET_ITEM(self.dirty_rows, min(i + 16, last)))
            for stage in range(PREFETCH_STAGES):
                (<Row>PyList_GET_ITEM(self.dirty_rows, min(i + 4 * (PREFETCH_STAGES - stage), last))).prefetch_contents(
                    stage
                )
            row = <Row>self.dirty_rows[i]
            self.packed_rows.add(row.row_key, None if row.is_deleted else row.encode_row(self.owner))
        return self.packed_rows

    def finish_checkpoint(self):
        """Marks all rows clean. The store must hold the result of `collect_changes`, with no change since."""
        cdef Row row
        for row in self.dirty_rows:
            row.dirty_position = 0
            row.is_stored = True
            row.is_referenced = False
            if row.is_deleted:
                self.remove_slot(self.find_slot(view_bytes(row.row_key), hash_row_key(view_bytes(row.row_key))))
        self.dirty_rows = []
        self.dirty_part_keys = None
        self.dirty_cost = 0
        self.packed_rows = IndexedWriteBatch()
        self.read_ahead_rows.clear()
        self.evict_rows()
