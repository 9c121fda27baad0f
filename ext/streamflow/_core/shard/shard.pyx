"""The deterministic state machine of one shard: records and times in, a batch of journal records and outputs out.

A shard performs no I/O except reads of its store, and never reads a clock. Replaying its journal therefore
reproduces the same rows, outputs and ids.
"""

from libc.stdint cimport uint64_t

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport compute_partition, update_digest
from streamflow._core.base.records cimport (
    ACTIVATE,
    ANSWER,
    CLOCK,
    COMMAND,
    DEAD_LETTER,
    EVENT,
    MESSAGE,
    NOTICE,
    RECORDED,
    REJECTED,
    REPLY,
    RESULT,
    SKIP_MISSED,
    TICK,
    TIME_REPLACED,
    Header,
    add_clock,
    add_result,
    add_tick,
    copy_record,
    get_app_identity,
    get_arguments_digest,
    get_fired_count,
    get_function_name,
    get_reason,
    get_record,
    get_rejection_message,
    get_retries_until,
    get_shard_time,
    get_target_shard,
    get_timers_until,
    get_type,
    get_value,
    get_version_digest,
    get_wall_clock,
    read_record,
    set_fired_count,
    set_shard_time,
)
from streamflow._core.base.spans cimport Span, copy_span, make_span, view_bytes
from streamflow._core.ops.calls cimport process_result
from streamflow._core.shard.commands cimport process_command
from streamflow._core.shard.dispatch cimport Dispatcher
from streamflow._core.shard.prefetcher cimport EntityPrefetcher, RecordWindow
from streamflow._core.state.row_cache cimport RowCache, ValueRow, decode_value_row, make_value_row
from streamflow._core.state.row_keys cimport make_version_key
from streamflow._core.state.row_schemas cimport RowSchemaRegistry
from streamflow._core.state.timers cimport MAX_TIMESTAMP, ExpiryIndex, Timer, TimerWheel
from streamflow._core.state.write_batch cimport IndexedWriteBatch
from streamflow._core.values.values cimport pack_value, unpack_value
from streamflow._core.vm.entities cimport decode_entity
from streamflow._core.vm.execution_context cimport EntityCount, ExecutionContext
from streamflow._core.vm.runs cimport decode_pending_call, decode_run

import msgspec

from streamflow.errors import CorruptLog
from streamflow.stored_format import check_format_version
from streamflow.activity_protocol import ActivityResult

STATE_FORMAT = 1
NOT_STARTED = -(1 << 60)
BOOT_KEY = b"$app"

cdef Py_ssize_t MAX_BATCH_BYTES = 8 << 20
cdef Py_ssize_t TIMER_BYTES = 250
cdef Py_ssize_t PACKED_WEIGHT = 3  # Packed rows are outside the cache budget; this limits them to a quarter of it.
cdef int MAX_EXPIRY_GROUPS = 40


@cython.final
cdef class Batch:
    """The outputs of one commit. All fields except `requests`, `counts` and `digest` hold packed records."""

    cdef readonly bytes journal
    cdef readonly bytes published
    cdef readonly bytes dead_letters
    cdef readonly bytes replies
    cdef readonly dict messages  # By destination shard.
    cdef readonly list requests  # Activity requests to start after the commit.
    cdef readonly dict counts  # By counter label.
    cdef readonly uint64_t digest  # Covers the outputs, not the journal.


cdef inline uint64_t add_to_digest(uint64_t digest, const Header* record) noexcept:
    if record.kind == DEAD_LETTER:  # Only the reason is digested, so the message may change between releases.
        return update_digest(digest, get_reason(record))
    return update_digest(digest + record.time, make_span(get_type(record).data, record.size - sizeof(Header)))


@cython.final
cdef class Shard:
    def __init__(self, store, compile, call=None, int index=0, int shards=1, bint crc32=False, cache_bytes=64 << 20):
        """`compile` converts a packed bundle to a `CompiledProgram`, and `call` executes a pure activity."""
        cdef ExecutionContext context = ExecutionContext()
        self.context = context
        self.compile = compile
        self.programs = {}
        self.delivery_buffer = Buffer()
        context.shard = index
        context.shards = shards
        context.crc32 = crc32
        context.call_activity = call
        context.load_program = self.load_program
        context.cache = RowCache(store, context, cache_bytes)
        context.schemas = RowSchemaRegistry(())
        context.cache.decoders[c"e"] = decode_entity
        context.cache.decoders[c"r"] = decode_run
        context.cache.decoders[c"c"] = decode_pending_call
        context.cache.decoders[c"k"] = decode_value_row
        context.cache.decoders[c"d"] = context.cache.decoders[c"v"] = decode_value_row
        context.timers = TimerWheel(b"t", store)
        context.retries = TimerWheel(b"w", store)
        context.expiry_index = ExpiryIndex(b"s", store)
        context.now = context.wall = self.journalled_wall = NOT_STARTED
        self.dispatcher = Dispatcher(context)
        self.prefetcher = EntityPrefetcher(context)
        if (stored := store.get(b"m")) is None:
            return
        metadata = unpack_value(stored)
        check_format_version(f"the state of shard {index}", metadata["format"], STATE_FORMAT)
        context.identity = metadata["identity"]
        context.sequence = metadata["sequence"]
        context.now = metadata["now"]
        context.wall = self.journalled_wall = metadata["wall"]
        context.versions = metadata["versions"]
        context.expiry_index.group_count = metadata["sweeps"]
        context.awaited_types = set(metadata["awaited"])
        context.schemas = RowSchemaRegistry(metadata["shapes"])
        for label, count in metadata["live"]:
            if label[0] == "entities":
                context.adjust_entity_count(label[1], label[2], count)
            else:
                context.adjust_gauge(tuple(label), count)
        if context.versions:
            context.latest_program = self.load_program(context.versions[-1])

    def load_program(self, str digest):
        if digest not in self.programs:
            if (row := self.context.cache.peek_row(make_version_key(digest.encode()))) is None:
                raise CorruptLog(f"the state of shard {self.context.shard} has no bundle row for version {digest}")
            self.programs[digest] = self.compile((<ValueRow?>row).value)
        return self.programs[digest]

    @property
    def index(self):
        return self.context.shard

    @property
    def now(self):
        return self.context.now

    @property
    def program(self):
        """The compiled program of the latest version, or None before the first activation."""
        return self.context.latest_program

    @property
    def versions(self):
        return list(self.context.versions)

    @property
    def awaited_types(self):
        """The event types that a run of any activated version can wait for."""
        return {name.decode() for name in self.context.awaited_types}

    @property
    def gauges(self):
        """The current numbers of entities, runs and waits, by gauge label."""
        return self.context.gauges | {
            ("entities", kind, state): (<EntityCount>entity_count).count
            for kind, states in self.context.entity_counts.items()
            for state, entity_count in states.items()
            if (<EntityCount>entity_count).count
        }

    @property
    def cache(self):
        return self.context.cache

    @property
    def unrecorded_calls(self):
        """(key, function name) for each call during a replay that had no recorded result."""
        return self.context.unrecorded_calls

    @property
    def history(self):
        """A list to which the shard appends a trace entry for each decision, or None to disable tracing."""
        return self.context.history

    @history.setter
    def history(self, list entries):
        self.context.history = entries

    @property
    def history_key(self):
        """The only key that is traced, or None to trace all keys."""
        return self.context.history_key

    @history_key.setter
    def history_key(self, bytes key):
        self.context.history_key = key

    @property
    def wall(self):
        """The wall clock for deadlines and retries. A new value is journalled before the next record."""
        return self.context.wall

    @wall.setter
    def wall(self, long long time_ms):
        self.context.wall = max(self.context.wall, time_ms)

    @property
    def next_timer(self):
        """A lower bound on the next timer's due time, or None if there are no timers."""
        return None if self.context.timers.earliest == MAX_TIMESTAMP else self.context.timers.earliest

    @property
    def next_retry(self):
        return None if self.context.retries.earliest == MAX_TIMESTAMP else self.context.retries.earliest

    @property
    def has_batch(self):
        return self.context.batch.journal.size > 0

    @property
    def pending_request_count(self):
        return len(self.context.batch.requests)

    @property
    def dirty_bytes(self):
        """An estimate of the memory that a checkpoint would release."""
        cdef ExecutionContext context = self.context
        timers = (
            context.timers.unsaved_count + context.retries.unsaved_count + context.expiry_index.wheel.unsaved_count // 4
        )
        return context.cache.dirty_cost + PACKED_WEIGHT * context.cache.packed_rows.size + TIMER_BYTES * timers

    @property
    def needs_checkpoint(self):
        """Whether dirty rows exceed three quarters of the cache budget."""
        return self.dirty_bytes > self.context.cache.budget * 3 // 4

    cpdef bint is_batch_full(self) except -1:
        """Returns whether the batch exceeds `MAX_BATCH_BYTES` and must be drained before more input is applied."""
        cdef ExecutionContext context = self.context
        return (
            context.batch.journal.size + context.batch.published.size + context.batch.side_outputs.size
            > MAX_BATCH_BYTES
        )

    # Input

    cdef int apply_record(self, const Header* record, long long now) except -1:
        cdef ExecutionContext context = self.context
        if context.wall != self.journalled_wall:
            self.journal_clock()
        context.now = max(context.now, now)
        set_shard_time(copy_record(context.batch.journal, record), context.now)
        return self.process_input(record)

    def apply_records(self, bytes records not None, long long now=-MAX_TIMESTAMP):
        """Applies packed `records` without firing timers. The clock advances to `now` or the record's timestamp."""
        cdef Py_ssize_t start = 0
        cdef const Header* record
        while start < len(records):
            record = read_record(view_bytes(records), start)
            self.apply_record(record, max(now, record.time) if record.time else now)
            start += record.size

    def apply_results(self, list results not None):
        cdef ExecutionContext context = self.context
        cdef bytes packed
        for result in results:
            if context.wall != self.journalled_wall:
                self.journal_clock()
            packed = pack_value(result)
            add_result(context.batch.journal, view_bytes(packed), context.now)
            # A result that could change in a round trip is decoded from `packed`, as it will be in a replay.
            is_canonical = result.failure is None and result.headers is None and result.late is None
            context.input.begin_input()
            process_result(context, result if is_canonical else decode_result(packed))
            self.finish_input()

    cdef Py_ssize_t prefetch_entities(self, Span records, Py_ssize_t start) except -1:
        """Prefetches the entities of the packed `records` from byte `start`. Returns the end of the covered range."""
        return self.prefetcher.prefetch_window(records, start, collect_records).end

    cdef int journal_clock(self) except -1:
        self.journalled_wall = self.context.wall
        add_clock(self.context.batch.journal, self.context.wall, self.context.now)
        return 0

    cdef int process_input(self, const Header* record) except -1:
        self.event_count += record.kind == EVENT or record.kind == REJECTED
        if record.flags & TIME_REPLACED and record.kind == EVENT and record.depth == 0:
            self.replaced_timestamp_count += 1
        self.context.input.begin_input()
        self.dispatch_record(record)
        return self.finish_input()

    cdef int dispatch_record(self, const Header* record) except -1:
        cdef ExecutionContext context = self.context
        if record.kind == EVENT:
            return self.dispatcher.process_event(record)
        context.begin_internal_record()
        if record.kind == MESSAGE:
            self.dispatcher.process_message(record)
        elif record.kind == ANSWER:
            self.dispatcher.process_answer(record)
        elif record.kind == RESULT:
            process_result(context, decode_result(copy_span(get_value(record))))
        elif record.kind == COMMAND:
            process_command(context, record)
        elif record.kind == ACTIVATE:
            self.activate_version(record)
        elif record.kind == REJECTED:
            reason = copy_span(get_reason(record)).decode()
            message = copy_span(get_rejection_message(record)).decode()
            context.add_dead_letter(get_value(record), reason, message)
        elif record.kind != NOTICE:
            raise CorruptLog(f"a journal record has kind {record.kind}, which needs a newer release of streamflow")
        return 0

    cdef int finish_input(self) except -1:
        """Processes the local events and messages that the input caused, in FIFO order, and ends the input."""
        cdef ExecutionContext context = self.context
        cdef Py_ssize_t start
        while context.input.local_queue.size:
            context.input.local_queue, self.delivery_buffer = self.delivery_buffer, context.input.local_queue
            start = 0
            while start < self.delivery_buffer.size:
                self.dispatch_record(get_record(self.delivery_buffer, start))
                start += get_record(self.delivery_buffer, start).size
            self.delivery_buffer.size = 0
        context.end_input()
        if context.cache.eviction_candidates or context.cache.cost > context.cache.budget:
            context.cache.evict_rows()
        return 0

    cdef int activate_version(self, const Header* record) except -1:
        cdef ExecutionContext context = self.context
        cdef bytes encoded_digest = copy_span(get_version_digest(record))
        cdef bytes row_key = make_version_key(encoded_digest)
        cdef bytes bundle = copy_span(get_value(record))
        cdef str digest = encoded_digest.decode()
        if not context.versions:
            context.identity = get_app_identity(record)
        elif context.versions[-1] == digest:
            return 0
        if context.cache.peek_row(row_key) is None:
            context.cache.add_row(make_value_row(row_key, bundle, len(bundle)))
        booted = [flow for earlier in context.versions for flow in self.load_program(earlier).boot_flows]
        context.versions.append(digest)
        context.latest_program = self.load_program(digest)
        context.select_latest_program()
        context.awaited_types |= {type for type, route in context.latest_program.routes.items() if route.await_bit}
        renamed = context.get_renamed_states(len(context.versions) - 1)
        for label, count in self.gauges.items():
            if label[0] == "entities" and label[2] in renamed:
                context.adjust_entity_count(label[1], label[2], -count)
                context.adjust_entity_count(label[1], renamed[label[2]], count)
        if compute_partition(view_bytes(BOOT_KEY), context.shards, context.crc32) == context.shard:
            # Boot flows run at the wall time, even if the shard's clock is still behind in a backlog.
            now = context.now
            context.now = context.get_wall_time()
            context.turn.trace_headers = b""
            skipped = set(booted) - context.latest_program.repeated_boot_flows
            for flow in [flow.encode() for flow in context.latest_program.boot_flows if flow not in skipped]:
                context.send_message(context.shard, flow, flow, view_bytes(BOOT_KEY), {}, None, None)
            self.finish_input()
            context.now = now
        return 0

    # Timers and expiry

    cpdef int fire_due_timers(
        self, long long until, int limit=1000, bint skip_missed=True, bint retries=True
    ) except -1:
        """Fires up to `limit` timers due by `until` and retries due by `wall`. Returns the number fired."""
        cdef ExecutionContext context = self.context
        cdef long long retries_until = max(context.wall, until) if retries else until
        if context.timers.peek_due_timer(until) is None and context.retries.peek_due_timer(retries_until) is None:
            return 0
        if context.wall != self.journalled_wall:
            self.journal_clock()
        cdef Py_ssize_t start = context.batch.journal.size
        add_tick(context.batch.journal, until, retries_until, skip_missed, context.now)
        cdef int fired = self.fire_timers(until, retries_until, limit, skip_missed)
        set_fired_count(get_record(context.batch.journal, start), fired)
        return fired

    cdef int fire_timers(self, long long until, long long retries_until, int limit, bint skip_missed) except -1:
        cdef ExecutionContext context = self.context
        cdef Timer timer, retry
        cdef int fired = 0
        context.input.begin_input()
        while fired < limit and not (fired and context.input.recorded_results is None and self.is_batch_full()):
            timer = context.timers.peek_due_timer(until)
            retry = context.retries.peek_due_timer(retries_until)
            if retry is not None and (timer is None or (retry.due, retry.number) < (timer.due, timer.number)):
                timer = retry
                retry.is_retry = True
            if timer is None:
                break
            context.now = max(context.now, min(timer.due, until))
            context.begin_internal_record()
            self.dispatcher.fire_timer(timer, until if skip_missed else -MAX_TIMESTAMP)
            self.finish_input()
            fired += 1
        return fired

    def advance_clock(self, long long now):
        """Advances the shard time to `now`. Call it only after `fire_due_timers` has found no more due timers."""
        self.context.now = max(self.context.now, now)

    def delete_expired_rows(self):
        """Deletes a bounded number of expired rows. Returns True if more may remain."""
        cdef ExecutionContext context = self.context
        cdef list row_keys
        for _ in range(MAX_EXPIRY_GROUPS):
            row_keys = context.expiry_index.pop_expired_keys(context.now)
            if row_keys is None:
                return False
            for row_key in row_keys:
                context.cache.get_row(row_key, context.now)
            context.cache.evict_rows()
        return True

    # Replay

    def replay_journal(self, bytes journal not None, long long until=MAX_TIMESTAMP):
        """Replays one batch's `journal` up to the shard time `until`. Returns False if records remain unapplied."""
        cdef ExecutionContext context = self.context
        cdef Py_ssize_t start = 0, prefetched_end = 0
        cdef const Header* record
        cdef const Header* recorded
        context.input.begin_replay()
        try:
            while start < len(journal):
                if start >= prefetched_end:
                    prefetched_end = self.prefetch_entities(view_bytes(journal), start)
                record = read_record(view_bytes(journal), start)
                start += record.size
                if get_shard_time(record) > until:
                    return False
                if context.latest_program is None and record.kind != CLOCK and record.kind != ACTIVATE:
                    raise CorruptLog(
                        f"the journal of shard {context.shard} has a record of kind {record.kind} "
                        "before its first version activation"
                    )
                if context.input.recorded_results:
                    context.input.recorded_results.clear()
                while start < len(journal) and (recorded := read_record(view_bytes(journal), start)).kind == RECORDED:
                    name = copy_span(get_function_name(recorded))
                    context.input.recorded_results.append(
                        (name, get_arguments_digest(recorded), copy_span(get_value(recorded)))
                    )
                    start += recorded.size
                context.now = max(context.now, get_shard_time(record))
                if record.kind == CLOCK:
                    context.wall = self.journalled_wall = get_wall_clock(record)
                elif record.kind != TICK:
                    self.process_input(record)
                elif not replay_tick(self, record, until):
                    return False
            return True
        finally:
            context.input.end_replay()

    # Batches and checkpoints

    def drain_batch(self, bint outputs=True):
        """Returns and resets the current batch. With `outputs=False`, published records affect only the digest."""
        cdef ExecutionContext context = self.context
        cdef Batch batch = Batch.__new__(Batch)
        cdef Buffer dead_letters = Buffer(), replies = Buffer()
        cdef const Header* record
        cdef Py_ssize_t start = 0, published_count = 0
        cdef dict messages = {}, counts = {}
        while start < context.batch.published.size:
            record = get_record(context.batch.published, start)
            batch.digest = add_to_digest(batch.digest, record)
            start += record.size
            published_count += 1
        start = 0
        while start < context.batch.side_outputs.size:
            record = get_record(context.batch.side_outputs, start)
            batch.digest = add_to_digest(batch.digest, record)
            start += record.size
            if record.kind == DEAD_LETTER:
                copy_record(dead_letters, record)
                label = ("dead_letters", copy_span(get_type(record)).decode())
                counts[label] = counts.get(label, 0) + 1
            elif record.kind == REPLY:
                copy_record(replies, record)
            else:
                target_shard = get_target_shard(record)
                copy_record(messages.get(target_shard) or messages.setdefault(target_shard, Buffer()), record)
        counts |= context.batch.collect_counts()
        if self.replaced_timestamp_count:
            counts["replaced_timestamps",] = self.replaced_timestamp_count
        batch.counts = counts | {("events",): self.event_count, ("emitted",): published_count}
        batch.journal = context.batch.journal.take_bytes()
        batch.published = context.batch.published.take_bytes() if outputs else b""
        batch.dead_letters = dead_letters.take_bytes()
        batch.replies = replies.take_bytes()
        batch.messages = {shard: (<Buffer>buffer).take_bytes() for shard, buffer in messages.items()}
        batch.requests = context.batch.requests
        context.batch.reset()
        self.event_count = self.replaced_timestamp_count = 0
        return batch

    def begin_checkpoint(self):
        """Returns every row changed since the last checkpoint. Apply no input until `finish_checkpoint`."""
        cdef ExecutionContext context = self.context
        # Encoding rows can register schemas, so it must precede the metadata row.
        cdef IndexedWriteBatch rows = context.cache.collect_changes()
        metadata = {
            "format": STATE_FORMAT,
            "identity": context.identity,
            "sequence": context.sequence,
            "now": context.now,
            "wall": self.journalled_wall,
            "versions": context.versions,
            "awaited": sorted(context.awaited_types),
            "shapes": context.schemas.descriptions,
            "sweeps": context.expiry_index.group_count,
            "live": sorted(self.gauges.items(), key=repr),
        }
        rows.add(b"m", pack_value(metadata))
        for component in (context.timers, context.retries, context.expiry_index):
            component.collect_changes(rows)
        return rows

    def finish_checkpoint(self):
        """Marks all rows clean. The store must already contain the rows that `begin_checkpoint` returned."""
        cdef ExecutionContext context = self.context
        for component in (context.cache, context.schemas, context.timers, context.retries, context.expiry_index):
            component.finish_checkpoint()


cdef bint replay_tick(Shard shard, const Header* tick, long long until) except -1:
    """Fires the timers that `tick` recorded. Returns False if some of them are due after `until`."""
    cdef long long timers_until = get_timers_until(tick)
    cdef long long retries_until = get_retries_until(tick)
    cdef int fired_count = get_fired_count(tick)
    cdef bint skip_missed = tick.flags & SKIP_MISSED
    if timers_until <= until:
        shard.fire_timers(timers_until, retries_until, fired_count, skip_missed)
        return True
    return shard.fire_timers(until, min(retries_until, until), fired_count, skip_missed) >= fired_count


cdef int collect_records(Span records, Py_ssize_t start, int max_count, RecordWindow* window) except -1:
    """A `RecordCollector` for consecutive packed records."""
    cdef int count = 0
    while start < records.size and count < max_count:
        window.records[count] = read_record(records, start)
        start += window.records[count].size
        count += 1
    window.record_count = window.item_count = count
    window.end = start
    return 0


cdef object decode_result(bytes packed):
    return msgspec.convert(unpack_value(packed), ActivityResult)
