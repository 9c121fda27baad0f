# cython: wraparound=False
"""Applies a shard's input partitions in merge-time order, interleaved with its timers.

An empty partition blocks the others until it is known to have no earlier record: either it has delivered a later
record, or it was caught up after the blocked record arrived. A timer waits in the same way for every partition, for
the inbox and for the `timer_barriers`.
"""

cimport cython

from streamflow._core.base.records cimport TIME_REPLACED, Header, read_record
from streamflow._core.base.spans cimport Span, make_span, view_bytes
from streamflow._core.input.partition_buffer cimport Entry, PartitionBuffer
from streamflow._core.shard.prefetcher cimport RecordWindow
from streamflow._core.shard.shard cimport Shard
from streamflow._core.state.timers cimport MAX_TIMESTAMP

from streamflow._core.input.partition_buffer import CAUGHT_UP_WINDOW_MS


cpdef enum MergeStatus:
    IDLE = 0  # All buffered input has been applied.
    MORE = 1  # The input budget is exhausted, or a partition buffer should be refilled.
    WAITING_FOR_WATERMARK = 2  # A partition may still deliver an earlier record.
    FULL = 3  # The batch has reached its size limit or `max_requests`.


@cython.final
cdef class PartitionMerger:
    cdef Shard shard
    cdef public list partitions
    cdef public list timer_barriers  # Empty remote buffers, whose watermarks delay timers but no records.
    cdef public long long inbox_caught_up_at_ms
    # No empty partition blocks an entry that is below `safe_merge_time` and arrived by `safe_arrival_time`.
    cdef long long safe_merge_time
    cdef long long safe_arrival_time

    def __init__(self, Shard shard not None):
        self.shard = shard
        self.partitions = []
        self.timer_barriers = []
        self.inbox_caught_up_at_ms = -MAX_TIMESTAMP

    def apply_inputs(self, long long wall_ms, Py_ssize_t budget, Py_ssize_t max_requests):
        """Applies up to `budget` inputs, while fewer than `max_requests` activity requests await the commit."""
        cdef Shard shard = self.shard
        cdef PartitionBuffer partition, other
        cdef Entry* entry
        cdef Entry* candidate
        cdef const Header* record
        cdef Py_ssize_t start
        cdef int fired
        # Most remote buffers are always empty, and no buffer gains an entry during this call.
        cdef list candidates = [item for item in self.partitions if (<PartitionBuffer?>item).peek_entry() != NULL]
        self.safe_merge_time = -MAX_TIMESTAMP
        if max_requests > len(shard.context.batch.requests):
            # Retries depend only on the wall clock, so they fire regardless of watermarks.
            budget -= shard.fire_due_timers(-MAX_TIMESTAMP, min(budget, max_requests))
        while budget > 0:
            if len(shard.context.batch.requests) >= max_requests or shard.is_batch_full():
                return FULL
            partition = None
            entry = NULL
            for other in candidates:
                candidate = other.peek_entry()
                if candidate != NULL and (entry == NULL or candidate.merge_time < entry.merge_time):
                    partition = other
                    entry = candidate
            if entry == NULL:
                return self.advance_idle_time(wall_ms, min(budget, max_requests))
            if entry.merge_time >= self.safe_merge_time or entry.received_at_ms > self.safe_arrival_time:
                if not self.can_apply_entry(partition, entry):
                    fired = shard.fire_due_timers(
                        self.compute_watermark(entry.merge_time, confirmed=True) - 1, min(budget, max_requests)
                    )
                    return MORE if fired else WAITING_FOR_WATERMARK
            if shard.context.timers.earliest < entry.merge_time:
                fired = shard.fire_due_timers(
                    self.compute_watermark(entry.merge_time, confirmed=True) - 1, min(budget, max_requests)
                )
                budget -= fired
                if fired:
                    continue
                if (
                    shard.context.timers.peek_due_timer(self.compute_watermark(entry.merge_time, confirmed=False) - 1)
                    is not None
                ):
                    return WAITING_FOR_WATERMARK
            if partition.prefetched_count == 0:
                partition.prefetched_count += self.prefetch_entities(partition)
            partition.prefetched_count -= 1
            start = sizeof(Entry)
            while start < entry.size:
                record = <Header*>(<char*>entry + start)
                if record.time > wall_ms or record.flags & TIME_REPLACED:
                    shard.apply_record(record, entry.merge_time)
                else:  # The merge time may precede the timestamp, but deadlines must count from the timestamp.
                    shard.apply_record(record, max(entry.merge_time, record.time))
                start += record.size
            partition.pop_entry()
            if partition.peek_entry() == NULL:
                self.safe_merge_time = -MAX_TIMESTAMP
            budget -= 1
        return MORE

    def apply_sent_event(self, bytes packed not None, long long wall_ms):
        """Applies one event that a client sent to the inbox. Its time advances the clock to `wall_ms` at most."""
        cdef const Header* record = read_record(view_bytes(packed), 0)
        self.shard.apply_record(record, min(record.time, wall_ms))

    cdef int prefetch_entities(self, PartitionBuffer partition) except -1:
        """Prefetches the entities of the leading entries of `partition`. Returns the number of entries covered."""
        cdef Span entries = make_span(partition.entries.data, partition.sequenced_end)
        return self.shard.prefetcher.prefetch_window(entries, partition.head, collect_entries).item_count

    cdef bint can_apply_entry(self, PartitionBuffer partition, Entry* entry) except -1:
        cdef PartitionBuffer other
        self.safe_merge_time = self.safe_arrival_time = MAX_TIMESTAMP
        for other in self.partitions:
            if other.peek_entry() != NULL:
                continue
            if other.caught_up_at_ms >= entry.received_at_ms and other.sequenced_end == other.entries.size:
                self.safe_arrival_time = min(self.safe_arrival_time, other.caught_up_at_ms)
            elif (
                other.max_merge_time > entry.merge_time
                or other.max_merge_time == entry.merge_time
                and (other.remote or other.rank >= partition.rank)
            ):
                self.safe_merge_time = min(self.safe_merge_time, other.max_merge_time)
            else:
                self.safe_merge_time = -MAX_TIMESTAMP
                return False
        return True

    cdef long long compute_watermark(self, long long time, bint confirmed) noexcept:
        """Returns a lower bound, at most `time`, on the merge time of buffered and, if `confirmed`, unread input."""
        cdef PartitionBuffer partition
        for item in self.partitions:
            partition = <PartitionBuffer>item
            time = min(time, partition.get_min_merge_time())
            if confirmed and partition.remote:
                time = min(time, max(partition.caught_up_at_ms, partition.max_merge_time))
            elif confirmed and partition.buffered_bytes < partition.read_ahead_bytes:
                time = min(time, partition.caught_up_at_ms)
        if confirmed:
            for item in self.timer_barriers:
                partition = <PartitionBuffer>item
                time = min(time, max(partition.caught_up_at_ms, partition.max_merge_time))
        return max(min(time, self.inbox_caught_up_at_ms) if confirmed else time, 1 - MAX_TIMESTAMP)

    cdef object advance_idle_time(self, long long wall_ms, int budget):
        cdef Shard shard = self.shard
        cdef PartitionBuffer partition
        cdef long long caught_up_at_ms = self.inbox_caught_up_at_ms
        for partition in self.partitions:
            if partition.sequenced_end < partition.entries.size:
                return WAITING_FOR_WATERMARK
            if not partition.remote:
                caught_up_at_ms = min(caught_up_at_ms, partition.caught_up_at_ms)
            elif partition.caught_up_at_ms < max(partition.received_at_ms, 1 - MAX_TIMESTAMP):
                # The forwarding shard may still be working through a backlog.
                caught_up_at_ms = -MAX_TIMESTAMP
        if shard.fire_due_timers(self.compute_watermark(wall_ms, confirmed=True) - 1, budget):
            return MORE
        if shard.context.timers.peek_due_timer(wall_ms - 1) is not None:
            return WAITING_FOR_WATERMARK
        if caught_up_at_ms >= wall_ms - <long long>CAUGHT_UP_WINDOW_MS:
            shard.advance_clock(wall_ms)
        return IDLE


cdef int collect_entries(Span entries, Py_ssize_t start, int max_count, RecordWindow* window) except -1:
    """A `RecordCollector` for a partition buffer: collects the first record of each entry that has one."""
    cdef const Entry* entry
    window.record_count = window.item_count = 0
    while start < entries.size and window.record_count < max_count:
        entry = <const Entry*>(entries.data + start)
        if entry.size > sizeof(Entry):
            window.records[window.record_count] = <const Header*>(entry + 1)
            window.record_count += 1
        start += entry.size
        window.item_count += 1
    window.end = start
    return 0
