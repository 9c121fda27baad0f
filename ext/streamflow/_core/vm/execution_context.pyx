"""The context of operations: the shard's clocks, id sequence, state and outputs, and the interpreter loop.

The context is also the host object of expression functions. All of its state is determined by the journal.
"""

from libc.stdint cimport uint64_t

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport compute_partition, update_digest
from streamflow._core.base.records cimport (
    EVENT,
    SELF_EMITTED,
    Header,
    add_dead_letter_record,
    add_message,
    add_record,
    add_recorded_result,
    add_reply,
    copy_record,
    get_record,
    get_topic,
    get_type,
    get_value,
    set_target_shard,
)
from streamflow._core.base.spans cimport Span, copy_span, make_empty_span, make_span, view_bytes
from streamflow._core.expressions.evaluator cimport Frame, Node, consume_fuel
from streamflow._core.state.timers cimport Timer
from streamflow._core.values.json_writer cimport write_json
from streamflow._core.values.values cimport (
    EvalError,
    LimitError,
    describe_value,
    estimate_packed_size,
    pack_value,
    unpack_value,
)
from streamflow._core.vm.compiled_program cimport CompiledFlow, CompiledProgram, Op, Route
from streamflow._core.vm.flow_errors cimport MAX_MESSAGE_CHARACTERS, convert_failure, render_failure, render_for_program
from streamflow._core.vm.origins cimport decode_origin
from streamflow._core.vm.scopes cimport BatchScope, InputScope, TurnScope

import msgspec

from streamflow.error_messages import ErrorMessage


cdef str derive_uuid(uint64_t identity, uint64_t shard, uint64_t number):
    cdef uint64_t[4] seed = [identity, shard, number, 0]
    cdef uint64_t high = update_digest(1, make_span(<char*>seed, 32))
    cdef uint64_t low = update_digest(high, make_span(<char*>seed, 32))
    text = f"{high & ~0xF000ULL | 0x4000:016x}{low >> 2 | 1ULL << 63:016x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


@cython.final
cdef class EntityCount:
    pass


@cython.final
cdef class ExecutionContext(Frame):
    def __init__(self):
        self.host = self
        self.batch = BatchScope()
        self.input = InputScope()
        self.turn = TurnScope()
        self.versions = []
        self.awaited_types = set()
        self.timer_successors = {}
        self.former_states = {}
        self.gauges = {}
        self.entity_counts = {}
        self.unrecorded_calls = []

    # The host interface of expression functions

    @property
    def now_ms(self):
        return self.now

    @property
    def wall_ms(self):
        """The journalled wall clock, which is ahead of `now_ms` while the shard processes a backlog."""
        return self.get_wall_time()

    def new_uuid(self):
        return derive_uuid(self.identity, self.shard, self.allocate_number())

    def get_origin(self):
        """Returns the origin of the current event or message. `origins.pyx` describes the map."""
        return decode_origin(self.input.record, self.get_key_text())

    def render_message(self, message):
        """Returns the text of `message` in the format of the running version, for a function that returns it."""
        return render_for_program(message, self.turn.program)

    def recorded(self, str name, function, *args):
        """Calls `function` and journals its result or error. A replay uses the journalled outcome instead."""
        if estimate_packed_size(args, self.turn.program.run_bytes) > self.turn.program.run_bytes:
            raise LimitError(
                ErrorMessage(
                    "{name}: its arguments exceed limits.run_bytes ({limit:,}): their estimated size is at least "
                    "{size:,} bytes",
                    name=name,
                    limit=self.turn.program.run_bytes,
                    size=estimate_packed_size(args, self.turn.program.run_bytes),
                )
            )
        cdef bytes label = name.encode(), arguments = pack_value(args)
        cdef long long digest = update_digest(0, view_bytes(arguments))
        cdef bytes packed_result = self.get_recorded_result(label, digest)
        if packed_result is None:
            try:
                value = function(*args)
                if estimate_packed_size(value, self.turn.program.run_bytes) > self.turn.program.run_bytes:
                    raise EvalError(
                        ErrorMessage(
                            "{name}: its result exceeds limits.run_bytes ({limit:,}): its estimated size is at least "
                            "{size:,} bytes",
                            name=name,
                            limit=self.turn.program.run_bytes,
                            size=estimate_packed_size(value, self.turn.program.run_bytes),
                        )
                    )
                packed_result = pack_value((None, value))
            except EvalError as failure:
                packed_result = pack_value((render_failure(failure, self.turn.program), (failure.code, failure.status)))
            except Exception as failure:
                packed_result = pack_value((f"{name}: {failure}", (None, None)))
            self.record_result(label, digest, packed_result)
        message, value = unpack_value(packed_result)
        if message is not None:
            raise EvalError(message, code=value[0], status=value[1])
        return value

    cdef bytes get_recorded_result(self, bytes name, long long digest):
        """Removes and returns the journalled result for `name` and the arguments `digest`; None outside a replay."""
        if self.input.recorded_results is None:
            return None
        for index, recorded in enumerate(self.input.recorded_results):
            if recorded[0] == name and recorded[1] == digest:
                return self.input.recorded_results.pop(index)[2]
        self.unrecorded_calls.append((self.get_key_text(), name.decode()))
        raise LimitError(
            ErrorMessage("the journal has no recorded result for this call of {name}", name=name.decode()),
            code="unanswered",
        )

    cdef int record_result(self, bytes name, long long digest, bytes value) except -1:
        add_recorded_result(self.batch.journal, view_bytes(name), digest, view_bytes(value))
        return 0

    # Earlier versions

    cdef dict get_renamed_states(self, Py_ssize_t version_index):
        """Returns the state renames that the activation of the version at `version_index` applied."""
        version = self.load_program(self.versions[version_index]).version
        if version_index == 0 or not version.bundle.renamed_states:
            return version.bundle.renamed_states
        return version.get_renamed_states(self.load_program(self.versions[version_index - 1]).version)

    cdef dict get_timer_successors(self, Py_ssize_t version_index):
        """Maps the key of each earlier timer to its definition in the version at `version_index`, or to None."""
        cdef CompiledProgram program
        if version_index not in self.timer_successors:
            program = self.load_program(self.versions[version_index])
            earlier_programs = map(self.load_program, reversed(self.versions[:version_index]))
            self.timer_successors[version_index] = program.map_earlier_timers(earlier_programs)
        return self.timer_successors[version_index]

    cdef list get_former_states(self, str state):
        """Returns the names that the activated versions renamed to `state`, directly or not, newest first."""
        cdef list names
        cache_key = (len(self.versions), state)
        if cache_key not in self.former_states:
            names = [state]
            for version_index in reversed(range(len(self.versions))):
                renamed_states = self.get_renamed_states(version_index)
                names += [old for old, new in renamed_states.items() if new in names and old not in names]
            self.former_states[cache_key] = names[1:]
        return self.former_states[cache_key]

    # Gauges and history

    cdef int adjust_gauge(self, tuple label, long long change) except -1:
        change += <long long>self.gauges.get(label, 0)
        if change:
            self.gauges[label] = change
        else:
            self.gauges.pop(label, None)
        return 0

    cdef int adjust_entity_count(self, str kind, object state, long long change) except -1:
        cdef dict states = self.entity_counts.get(kind) or self.entity_counts.setdefault(kind, {})
        cdef EntityCount entity_count = <EntityCount>states.get(state)
        if entity_count is None:
            entity_count = states[state] = EntityCount()
        entity_count.count += change
        if entity_count.count == 0 and len(states) > 1000:
            del states[state]
        return 0

    cdef int add_history(self, str kind, object step, dict details) except -1:
        entry = {
            "kind": kind,
            "time": self.now,
            "key": copy_span(self.turn.key).decode("utf-8", "replace"),
            "run": self.format_run_id(self.turn.run_number) if self.turn.run_number else None,
            "flow": None if self.turn.flow is None else self.turn.flow.id,
            "step": step,
        }
        # `details` is copied, because a shared container could be modified later or would force a copy on write.
        self.history.append(entry | unpack_value(pack_value(details)))
        return 0

    # Turns

    cdef int begin_turn(self, CompiledProgram program, Span key) except -1:
        # Each turn has its own fuel, so an endless loop fails only its own flow. Once an input has consumed ten
        # times `limits.cost`, its further turns get a much smaller amount.
        self.fuel = program.cost if self.input.fuel_spent < 10 * program.cost else program.cost // 500
        self.input.fuel_spent += self.fuel
        self.turn.begin(program, key)
        return 0

    cdef int refill_fuel(self) except -1:
        """Gives the current turn the fuel of a new turn, so that undos can run after the fuel is exhausted."""
        self.input.fuel_spent -= max(self.fuel, 0)
        return self.begin_turn(self.turn.program, self.turn.key)

    cdef int end_turn(self) except -1:
        self.input.fuel_spent -= max(self.fuel, 0)
        self.turn.reset()
        return 0

    cdef str get_key_text(self):
        if self.turn.key_text is None:
            self.turn.key_text = self.turn.key.data[:self.turn.key.size].decode()
        return self.turn.key_text

    cdef str format_run_id(self, long long number):
        return f"{self.shard}-{number}"

    cdef str format_unique_id(self, long long number):
        return f"{self.identity:x}-{self.shard}-{number}"

    cdef dict build_event_variable(self):
        cdef const Header* record = self.input.record
        cdef dict origin = decode_origin(record, None)
        cdef dict headers = origin["headers"]
        cdef bint is_external = record.kind == EVENT and record.partition >= 0
        name = copy_span(get_type(record)).decode()
        return {
            "id": headers.get("id") or self.new_uuid(),
            "type": name,
            "time": origin["time"],
            "headers": headers,
            "topic": copy_span(get_topic(record)).decode() or name if is_external else None,
            "partition": record.partition if is_external else None,
            "offset": record.offset if is_external else None,
        }

    cdef int set_builtin_variables(self, CompiledFlow flow, object event) except -1:
        if flow.key_slot >= 0:
            self.slots[flow.key_slot] = self.get_key_text()
        if flow.event_slot >= 0:
            self.slots[flow.event_slot] = event
        if flow.depth_slot >= 0:
            self.slots[flow.depth_slot] = self.input.depth
        if flow.now_slot >= 0:
            self.slots[flow.now_slot] = self.now
        if flow.run_slot >= 0:
            self.slots[flow.run_slot] = self.format_run_id(self.turn.run_number or self.allocate_number())
        return 0

    cdef dict execute_strand(self, Op op):
        """Executes operations from `op` until the strand stops. Returns the unhandled error, or None."""
        cdef dict error
        while True:
            try:
                while op is not None:
                    self.fuel -= 1
                    if self.fuel < 0:
                        raise LimitError(
                            ErrorMessage(
                                "the flow exceeds limits.cost ({limit:,}) in one turn", limit=self.turn.program.cost
                            )
                        )
                    op = op.run(self)
                return None
            except EvalError as failure:
                error = convert_failure(failure, op.step, self.turn.program)
                self.turn.hit_limit = isinstance(failure, LimitError)
            if self.is_traced():
                self.add_history(
                    "error", op.step, {"error": error, "handled": not self.turn.hit_limit and bool(op.handler)}
                )
            if self.turn.hit_limit or op.handler is None:
                return error
            self.fuel -= 20
            self.turn.state_size += 200 + len(error["message"]) if self.turn.tracks_size else 0
            if self.turn.flow.error_slot >= 0:
                self.slots[self.turn.flow.error_slot] = error
            op = op.handler

    cdef int store_variable(self, int slot, object value) except -1:
        """Sets the run variable in `slot` to `value`. A negative `slot` discards the value."""
        cdef Py_ssize_t size
        if slot >= 0:
            if self.turn.tracks_size:
                size = estimate_packed_size(value, self.turn.program.run_bytes)
                self.turn.state_size += size
                consume_fuel(self, size >> 6)
            self.slots[slot] = value
        return 0

    cdef Timer start_timer(self, long long due, object target, bint is_retry):
        cdef Timer timer = (self.retries if is_retry else self.timers).start_timer(due, self.allocate_number(), target)
        timer.is_retry = is_retry
        return timer

    cdef int cancel_timer(self, Timer timer) except -1:
        if timer is not None:
            (self.retries if timer.is_retry else self.timers).cancel_timer(timer)
        return 0

    # Outputs

    cdef bytes encode_key(self, object key):
        if type(key) is int:
            key = str(key)
        if type(key) is not str or not key:
            raise EvalError(f"a key must be a string that is not empty, not {describe_value(key)}")
        estimate_packed_size(key, 0)
        cdef bytes encoded = (<str>key).encode()
        if len(encoded) > self.turn.program.key_bytes:
            raise EvalError(
                ErrorMessage(
                    "the key {key} exceeds limits.key_bytes ({limit:,}): it has {size:,} bytes",
                    key=describe_value(key),
                    limit=self.turn.program.key_bytes,
                    size=len(encoded),
                )
            )
        return encoded

    cdef int count_delivery(self) except -1:
        """Counts one event or message. Exceeding a limit fails the sender, so that no queued record is dropped."""
        self.input.delivery_count += 1
        if self.input.delivery_count > self.turn.program.deliveries:
            raise LimitError(
                ErrorMessage(
                    "the events and messages that one input caused exceed limits.deliveries ({limit:,}): their count "
                    "is {count:,}",
                    limit=self.turn.program.deliveries,
                    count=self.input.delivery_count,
                )
            )
        if self.input.depth >= self.turn.program.chain_depth:
            raise LimitError(
                ErrorMessage(
                    "the length of an event chain exceeds limits.chain_depth ({limit:,}): it would be {depth:,}",
                    limit=self.turn.program.chain_depth,
                    depth=self.input.depth + 1,
                )
            )
        if self.input.fuel_spent > 12 * self.turn.program.cost:
            raise LimitError(
                ErrorMessage(
                    "the cost of one input exceeds {total:,}, 10 times limits.cost ({limit:,})",
                    total=10 * self.turn.program.cost,
                    limit=self.turn.program.cost,
                )
            )
        return 0

    cdef Buffer get_message_buffer(self, int shard):
        return self.input.local_queue if shard == self.shard else self.batch.side_outputs

    cdef int emit_event(self, Route route, Span key, Node data, object value, bint deliver) except -1:
        cdef Buffer out = self.batch.published
        cdef Py_ssize_t start = out.size, limit = self.turn.program.event_bytes
        cdef Header* record
        cdef int shard
        if self.turn.program is not self.latest_program:
            route = self.latest_program.routes.get(route.encoded_name, route)
        cdef bint consumed = route.consumed or self.awaited_types and route.encoded_name in self.awaited_types
        deliver = deliver and consumed
        if deliver:
            self.count_delivery()
        add_record(
            out,
            EVENT,
            view_bytes(route.encoded_name),
            make_empty_span(),
            key,
            view_bytes(self.turn.trace_headers),
            make_empty_span(),
        )
        try:
            if data is None:
                write_json(value, out, out.size + limit)
            else:
                data.write_json(self, out, out.size + limit)
            record = get_record(out, start)
            record.size = out.size - start
            consume_fuel(self, record.size >> 6)
            if route.has_schema:
                route.validate_payload(get_value(record))
        except EvalError as failure:
            is_too_large = out.size - start > limit
            out.size = start
            if is_too_large:
                raise LimitError(
                    ErrorMessage(
                        "the data of {event} exceeds limits.event_bytes ({limit:,})", event=route.name, limit=limit
                    )
                ) from None
            raise failure
        record.time = self.now
        record.flags = SELF_EMITTED if consumed else 0
        if self.is_traced():
            content = msgspec.json.decode(copy_span(get_value(record)))
            self.add_history("emit", None, {"type": route.name, "to": copy_span(key).decode(), "data": content})
        if deliver:
            shard = compute_partition(key, self.shards, self.crc32)
            record = copy_record(self.get_message_buffer(shard), record)
            set_target_shard(record, shard)
            record.depth = self.input.depth + 1
        if route.internal:
            out.size = start
        return 0

    cdef int send_message(
        self, int shard, bytes flow_id, bytes type, Span key, object input, object part, list return_address
    ) except -1:
        cdef Py_ssize_t limit = self.turn.program.run_bytes
        cdef list content = [input, part, return_address]  # A `MessagePayload`.
        self.count_delivery()
        if estimate_packed_size(content, limit) > limit:
            raise LimitError(
                ErrorMessage(
                    "the message's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes",
                    limit=limit,
                    size=estimate_packed_size(content, limit),
                )
            )
        cdef bytes value = pack_value(content)
        consume_fuel(self, len(value) >> 6)
        add_message(
            self.get_message_buffer(shard),
            type=view_bytes(type),
            flow_id=view_bytes(flow_id),
            key=key,
            headers=view_bytes(self.turn.trace_headers),
            payload=view_bytes(value),
            target_shard=shard,
            time=self.now,
            depth=self.input.depth + 1,
        )
        return 0

    cdef int add_dead_letter(self, Span record, str reason, str message) except -1:
        cdef bytes encoded_reason = reason[:200].encode()
        cdef bytes text = message[:MAX_MESSAGE_CHARACTERS].encode("utf-8", "replace")
        add_dead_letter_record(self.batch.side_outputs, view_bytes(encoded_reason), view_bytes(text), record, self.now)
        if self.is_traced():
            self.add_history("dead_letter", None, {"reason": reason, "message": text.decode()})
        return 0

    cdef int add_dead_letter_event(self, str type, object data, str reason, str message) except -1:
        """Adds a dead letter for an event that has no packed record, built from `type` and `data`."""
        cdef Buffer out = Buffer.__new__(Buffer)
        cdef bytes name = type[:1000].encode("utf-8", "replace")
        add_record(
            out, EVENT, view_bytes(name), make_empty_span(), self.turn.key, make_empty_span(), make_empty_span()
        ).time = self.now
        cdef Py_ssize_t start = out.size
        try:
            write_json(data, out, 2 * self.turn.program.run_bytes)
        except EvalError as failure:
            out.size = start
            message = f"{message} (the event's data could not be serialized: {failure})"
        get_record(out, 0).size = out.size
        self.fuel -= out.size >> 6
        return self.add_dead_letter(make_span(out.data, out.size), reason, message)

    cdef int send_reply(self, bytes client, object status, object headers, object body, object error) except -1:
        cdef Py_ssize_t limit = self.turn.program.run_bytes
        cdef list content = [status, headers, body, error]  # A `ReplyPayload`.
        if estimate_packed_size(content, limit) > limit:
            raise LimitError(
                ErrorMessage(
                    "the response's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes",
                    limit=limit,
                    size=estimate_packed_size(content, limit),
                )
            )
        cdef bytes value = pack_value(content)
        add_reply(self.batch.side_outputs, view_bytes(client), view_bytes(value))
        return 0

    cdef int reply_to_sender(self, object status, object body, object error) except -1:
        """Answers the client that waits for the current event, outside any flow."""
        self.select_latest_program()
        self.send_reply(self.input.reply_to, status, {}, body, error)
        self.input.release_client()
        return 0
