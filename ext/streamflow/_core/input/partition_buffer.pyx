"""The read-ahead buffer of one input partition.

A record's merge time is its event time, capped at its arrival time. A record that is far ahead of both adjacent
records takes their merge time, so a single wrong timestamp does not advance the shard's clock. For the same reason,
a record whose timestamp was replaced takes the merge time of the next record that has one.

Records for other shards are forwarded once their merge time is final. They still count towards `buffered_bytes`,
which prevents a shard from reading far ahead of the others.
"""

from libc.string cimport memmove

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport compute_partition
from streamflow._core.base.records cimport (
    EVENT,
    TIME_REPLACED,
    Header,
    copy_record,
    get_key,
    get_merge_time,
    read_record,
    set_merge_time,
    view_record,
)
from streamflow._core.base.spans cimport Span, copy_span, make_span, view_bytes
from streamflow._core.input.event_time cimport TimeExtractor, TimeField, replace_timestamp
from streamflow._core.input.timestamps cimport is_plausible_timestamp
from streamflow._core.state.timers cimport MAX_TIMESTAMP

CAUGHT_UP_WINDOW_MS = 2500
"""A partition that was caught up within this interval is treated as current with the wall clock."""

cdef long long CAUGHT_UP_WINDOW = CAUGHT_UP_WINDOW_MS
cdef long long CLOCK_SKEW_MS = 1000
cdef long long MAX_REORDERING_MS = 300_000  # Producers with correct clocks can be out of order by this much.
cdef Py_ssize_t MAX_FORWARDED_RECORD_BYTES = 7 << 20  # Larger records exceed the inbox limit and are rejected locally.
cdef TimeExtractor NO_TIME_FIELDS = TimeExtractor({})


@cython.final
cdef class PartitionBuffer:
    def __init__(self, long long offset, int rank=0, int shard=0, int shards=1, bint crc32=False, bint remote=False):
        """A `remote` buffer holds records forwarded by another shard. With `shards=1` nothing is forwarded."""
        self.fetch_offset = offset
        self.rank = rank
        self.remote = remote
        self.shard = shard
        self.shards = shards
        self.crc32 = crc32
        self.caught_up_at_ms = self.max_merge_time = self.received_at_ms = -MAX_TIMESTAMP
        self.entries = Buffer()
        self.minimums = Buffer()
        self.outgoing = {}
        self.read_ahead_bytes = 256 << 10
        self.time_extractor = NO_TIME_FIELDS
        self.timed_records = Buffer()

    def set_time_extractor(self, TimeExtractor time_extractor not None):
        """Sets the time fields of the event types that the partition carries."""
        self.time_extractor = time_extractor

    @property
    def is_empty(self):
        return self.head == self.entries.size

    @property
    def position(self):
        """The first offset that has not been applied to the shard."""
        return self.fetch_offset if self.head == self.entries.size else (<Entry*>(self.entries.data + self.head)).offset

    @property
    def inbox_offset(self):
        return None if self.head == self.entries.size else (<Entry*>(self.entries.data + self.head)).inbox_offset

    cdef int add_input(self, long long offset, Span records, long long wall_ms, bint checks_timestamps) except -1:
        """Appends one entry with the packed `records` of `offset`, and assigns the time of each event.

        With `checks_timestamps`, an implausible timestamp is replaced, and the caller must end its read with
        `flush_deferred_entries`.
        """
        cdef Buffer out = self.timed_records
        cdef Header* record
        cdef TimeField field
        cdef list rejections = None
        cdef long long time = -MAX_TIMESTAMP
        cdef bint is_replaced = False
        cdef Py_ssize_t start = 0
        out.size = 0
        out.reserve(records.size)
        while start < records.size:
            record = copy_record(out, read_record(records, start))
            record.offset = offset
            start += record.size
            rejection = None
            if record.kind != EVENT:
                rejection = copy_span(view_record(record))
            elif (field := self.time_extractor.find_field(record)) is not None:
                rejection = field.assign_time(record)
            elif checks_timestamps and not is_plausible_timestamp(record.time):
                replace_timestamp(record, wall_ms)
            if rejection is not None:
                out.size -= record.size
                rejections = [*(rejections or ()), rejection]
            elif record.flags & TIME_REPLACED:
                is_replaced = True
            else:
                time = max(time, record.time)
        # Rejections come last, because the first record determines the entry's shard. They advance no clock.
        for rejection in rejections or ():
            copy_record(out, read_record(view_bytes(rejection), 0)).time = 0
        if time == -MAX_TIMESTAMP:
            if is_replaced or self.deferred_entries is not None:
                self.deferred_entries = self.deferred_entries or []
                self.deferred_entries.append((offset, copy_span(make_span(out.data, out.size))))
                return 0
            time = self.get_last_time()
        self.flush_deferred_entries(time, wall_ms)
        self.open_entry(offset, time, wall_ms)
        self.entries.write(out.data, out.size)
        return self.close_entry()

    cdef long long get_last_time(self) noexcept:
        """Returns a time for an entry without events that neither reorders the partition nor advances its time."""
        if self.sequenced_end < self.entries.size:
            return (<Entry*>(self.entries.data + self.sequenced_end)).merge_time
        return 0 if self.max_merge_time == -MAX_TIMESTAMP else self.max_merge_time

    cpdef int flush_deferred_entries(self, long long time, long long wall_ms) except -1:
        """Appends the entries whose timestamps were replaced, with the merge time `time`."""
        if self.deferred_entries is not None:
            for offset, records in self.deferred_entries:
                self.add_entry(offset, time, records, wall_ms)
            self.deferred_entries = None
        return 0

    cdef int open_entry(self, long long offset, long long time, long long wall_ms) except -1:
        """Starts an entry. The caller appends its records to `entries` and then calls `close_entry`."""
        wall_ms = max(wall_ms, self.received_at_ms - 1)
        if time > wall_ms and self.clock is not None:  # The caller's clock reading may be stale.
            wall_ms = max(wall_ms, <long long>self.clock())
        time = min(time, wall_ms)
        if self.sequenced_end < self.entries.size:
            self.sequence_last_entry(time)
        (<Entry*>self.entries.reserve(sizeof(Entry)))[0] = Entry(0, 0, time, wall_ms + 1, offset, -1)
        self.entries.size += sizeof(Entry)
        self.fetch_offset = offset + 1
        self.received_at_ms = wall_ms + 1
        return 0

    cdef int close_entry(self) except -1:
        cdef Entry* entry = <Entry*>(self.entries.data + self.sequenced_end)
        entry.size = entry.original_size = self.entries.size - self.sequenced_end
        return 0

    cdef int sequence_last_entry(self, long long next_time) except -1:
        cdef Entry* entry = <Entry*>(self.entries.data + self.sequenced_end)
        cdef Header* record = <Header*>(entry + 1)
        cdef int owner = self.shard
        if next_time < entry.merge_time and not self.remote:
            # Either timestamp may be wrong. Earlier records decide, unless this one is later than its arrival.
            if (
                has_future_timestamp(entry)
                or entry.size > sizeof(Entry) and record.flags & TIME_REPLACED
                or -MAX_TIMESTAMP < self.max_merge_time <= next_time < entry.merge_time - MAX_REORDERING_MS
            ):
                entry.merge_time = min(entry.merge_time, max(next_time, self.max_merge_time))
        self.max_merge_time = max(self.max_merge_time, entry.merge_time)
        if (
            self.shards > 1
            and sizeof(Entry) < entry.size < MAX_FORWARDED_RECORD_BYTES
            and record.kind == EVENT
            and record.key_size
        ):
            owner = compute_partition(get_key(record), self.shards, self.crc32)
        if owner != self.shard:
            if entry.offset >= self.forwarded_offset:
                set_merge_time(record, entry.merge_time)
                if owner not in self.outgoing:
                    self.outgoing[owner] = Buffer()
                (<Buffer>self.outgoing[owner]).write(<char*>record, entry.size - sizeof(Entry))
                self.outgoing_count += 1
                self.forwarded_offset = entry.offset + 1
            entry.size = sizeof(Entry)
        self.sequenced_end = self.entries.size = self.sequenced_end + entry.size
        self.buffered_bytes += entry.original_size
        while (
            self.minimums.size > self.minimums_head
            and (<MinimumEntry*>(self.minimums.data + self.minimums.size))[-1].time >= entry.merge_time
        ):
            self.minimums.size -= sizeof(MinimumEntry)
        (<MinimumEntry*>self.minimums.reserve(sizeof(MinimumEntry)))[0] = MinimumEntry(entry.merge_time, entry.offset)
        self.minimums.size += sizeof(MinimumEntry)
        return 0

    cpdef int finish_read(self, long long wall_ms) except -1:
        """Sequences the last entry after a read. In a backlog, an entry that jumps ahead waits for its successor."""
        cdef Entry* entry = <Entry*>(self.entries.data + self.sequenced_end)
        if self.sequenced_end < self.entries.size and (
            self.remote or self.caught_up_at_ms >= get_required_catch_up_time(self, entry, wall_ms)
        ):
            self.sequence_last_entry(MAX_TIMESTAMP)
        return 0

    def mark_caught_up(self, long long time, long long wall_ms):
        """Sets `caught_up_at_ms` to `time`, unless the last entry still needs a successor to be sequenced."""
        cdef Entry* entry = <Entry*>(self.entries.data + self.sequenced_end)
        if self.sequenced_end == self.entries.size or time >= get_required_catch_up_time(self, entry, wall_ms):
            self.caught_up_at_ms = time

    cdef int pop_entry(self) except -1:
        cdef Entry* entry = self.peek_entry()
        if (<MinimumEntry*>(self.minimums.data + self.minimums_head)).offset <= entry.offset:
            self.minimums_head += sizeof(MinimumEntry)
        self.buffered_bytes -= entry.original_size
        self.head += entry.size
        if self.head == self.entries.size:
            self.head = self.sequenced_end = self.entries.size = self.minimums_head = self.minimums.size = 0
        elif self.head > 4 * (self.entries.size - self.head) + (64 << 10):
            self.sequenced_end -= self.head
            self.head = remove_prefix(self.entries, self.head)
            self.minimums_head = remove_prefix(self.minimums, self.minimums_head)
        return 0

    cdef long long get_min_merge_time(self) noexcept:
        """Returns the minimum merge time of the sequenced entries, or `MAX_TIMESTAMP` if there are none."""
        return (
            (<MinimumEntry*>(self.minimums.data + self.minimums_head)).time
            if self.head < self.sequenced_end
            else MAX_TIMESTAMP
        )

    def add_entry(self, long long offset, long long time, bytes records not None, long long wall_ms):
        """Appends one entry with the packed `records` that were decoded from `offset`."""
        self.open_entry(offset, time, wall_ms)
        self.entries.write(records, len(records))
        self.close_entry()

    def add_kafka_record(self, long long offset, long long timestamp, bytes records not None, long long wall_ms):
        """Appends one entry with the packed `records` that were translated from a Kafka record. See `add_input`."""
        if self.can_use_timestamp(timestamp):
            self.add_entry(offset, timestamp, records, wall_ms)
        else:
            self.add_input(offset, view_bytes(records), wall_ms, checks_timestamps=True)

    def add_records(self, long long offset, bytes records not None, long long wall_ms):
        """Appends one entry for each packed record, with consecutive offsets starting at `offset`."""
        cdef Py_ssize_t start = 0
        cdef const Header* record
        while start < len(records):
            record = read_record(view_bytes(records), start)
            if offset >= self.fetch_offset and self.time_extractor.has_fields:
                self.add_input(offset, view_record(record), wall_ms, checks_timestamps=False)
            elif offset >= self.fetch_offset:
                self.open_entry(offset, record.time, wall_ms)
                copy_record(self.entries, record).offset = offset
                self.close_entry()
            start += record.size
            offset += 1

    def add_forwarded(self, long long inbox_offset, bytes records not None, Py_ssize_t start, long long wall_ms):
        """Appends the records that another shard forwarded, from byte `start`. Known offsets are skipped."""
        cdef const Header* record
        cdef long long offset = -1
        while start < len(records):
            record = read_record(view_bytes(records), start)
            start += record.size
            if record.offset >= self.fetch_offset:
                offset = record.offset
                self.open_entry(offset, get_merge_time(record), wall_ms)
                (<Entry*>(self.entries.data + self.sequenced_end)).inbox_offset = inbox_offset
            if record.offset == offset:
                copy_record(self.entries, record)
                self.close_entry()
        self.finish_read(wall_ms)

    @property
    def has_outgoing(self):
        return self.outgoing_count > 0

    def take_outgoing(self):
        """Removes and returns the packed records for other shards, keyed by destination shard."""
        records_by_shard = {shard: (<Buffer>buffer).take_bytes() for shard, buffer in self.outgoing.items()}
        self.outgoing = {}
        self.outgoing_count = 0
        return records_by_shard


cdef inline bint has_future_timestamp(const Entry* entry) noexcept:
    """Returns whether the record's timestamp exceeds its arrival time by more than `CLOCK_SKEW_MS`."""
    return entry.size > sizeof(Entry) and (<const Header*>(entry + 1)).time > entry.received_at_ms + CLOCK_SKEW_MS


cdef inline long long get_required_catch_up_time(
    PartitionBuffer partition, const Entry* entry, long long wall_ms
) noexcept:
    """Returns the minimum `caught_up_at_ms` at which `entry` can be sequenced without a successor."""
    if has_future_timestamp(entry):
        return entry.received_at_ms
    return (
        -MAX_TIMESTAMP if entry.merge_time - CLOCK_SKEW_MS <= partition.max_merge_time else wall_ms - CAUGHT_UP_WINDOW
    )


cdef Py_ssize_t remove_prefix(Buffer buffer, Py_ssize_t size) noexcept:
    buffer.size -= size
    memmove(buffer.data, buffer.data + size, buffer.size)
    return 0


def split_records(bytes records not None, Py_ssize_t size):
    """Splits `records` into chunks of about `size` bytes. Records with the same offset stay in one chunk."""
    cdef Py_ssize_t start = 0, end = 0
    cdef long long offset = -1
    cdef const Header* record
    cdef list chunks = []
    while end < len(records):
        record = read_record(view_bytes(records), end)
        if end > start and end + record.size - start > size and (offset < 0 or record.offset != offset):
            chunks.append(records[start:end])
            start = end
        end = end + record.size
        offset = record.offset
    return [*chunks, records[start:]]
