from libc.stdint cimport int64_t, uint32_t

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.spans cimport Span
from streamflow._core.input.event_time cimport TimeExtractor
from streamflow._core.input.timestamps cimport is_plausible_timestamp


cdef struct Entry:
    # The header of one partition offset. Its packed records follow it, unless they have been forwarded.
    uint32_t size  # Includes the records.
    uint32_t original_size  # The size before forwarding.
    int64_t merge_time  # Determines the entry's order in the merge.
    int64_t received_at_ms
    int64_t offset
    int64_t inbox_offset  # For a remote partition, the inbox offset that delivered the entry.


cdef struct MinimumEntry:
    int64_t time
    int64_t offset


@cython.final
cdef class PartitionBuffer:
    cdef readonly int rank  # Breaks ties between partitions with equal merge times.
    cdef readonly bint remote
    cdef public long long fetch_offset  # The next offset to read.
    cdef public long long forwarded_offset  # Records for other shards below this offset have been forwarded.
    cdef public long long caught_up_at_ms  # Every record that the partition held at this time has been read.
    cdef public long long max_merge_time
    cdef readonly long long received_at_ms  # The arrival time of the last entry.
    cdef readonly Py_ssize_t buffered_bytes
    cdef public Py_ssize_t read_ahead_bytes  # The target for `buffered_bytes`.
    cdef readonly long long outgoing_count  # Records forwarded since the last `take_outgoing`.
    cdef int shard, shards
    cdef bint crc32
    cdef Buffer entries
    cdef Py_ssize_t head
    cdef Py_ssize_t sequenced_end  # The end of the entries with a final merge time. At most one entry follows.
    cdef int prefetched_count  # The number of leading entries whose entities have been prefetched.
    cdef Buffer minimums  # A monotonic queue of `MinimumEntry`, for the minimum buffered merge time.
    cdef Py_ssize_t minimums_head
    cdef dict outgoing
    cdef public object clock  # Called only for a record whose timestamp is later than the caller's `wall_ms`.
    cdef TimeExtractor time_extractor
    cdef Buffer timed_records  # The records of the entry that `add_input` is building.
    cdef list deferred_entries  # (offset, records) of the entries that wait for a later timestamp, or None.

    cdef inline Entry* peek_entry(self) noexcept:
        return <Entry*>(self.entries.data + self.head) if self.head < self.sequenced_end else NULL

    cdef inline bint can_use_timestamp(self, long long timestamp) noexcept:
        # Whether a Kafka record may go straight to `open_entry`, instead of through `add_input`.
        return (
            is_plausible_timestamp(timestamp) and not self.time_extractor.has_fields and self.deferred_entries is None
        )

    cdef int add_input(self, long long offset, Span records, long long wall_ms, bint checks_timestamps) except -1
    cdef long long get_last_time(self) noexcept
    cpdef int flush_deferred_entries(self, long long time, long long wall_ms) except -1
    cdef int open_entry(self, long long offset, long long time, long long wall_ms) except -1
    cdef int close_entry(self) except -1
    cdef int sequence_last_entry(self, long long next_time) except -1
    cdef int pop_entry(self) except -1
    cdef long long get_min_merge_time(self) noexcept
    cpdef int finish_read(self, long long wall_ms) except -1
