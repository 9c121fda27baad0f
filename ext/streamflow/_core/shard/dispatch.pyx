# cython: wraparound=False
"""Routes events, messages and timers to flows and waiting runs. Undeliverable input becomes a dead letter.

The messages passed to `reject_input` reach replies, and so the output digest. See `flow_errors.pyx` before rewording.
"""

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport compute_partition
from streamflow._core.base.records cimport (
    EVENT,
    NO_KEY,
    NO_VALUE,
    SELF_EMITTED,
    Header,
    add_answer,
    add_header,
    add_record,
    decode_header_map,
    find_header,
    get_headers,
    get_key,
    get_message_flow,
    get_type,
    get_value,
    view_record,
)
from streamflow._core.base.spans cimport Span, copy_span, make_empty_span, make_span, view_bytes
from streamflow._core.ops.calls cimport expire_remote_call, process_remote_reply
from streamflow._core.ops.run_ops cimport Wait
from streamflow._core.state.row_cache cimport ValueRow, make_value_row
from streamflow._core.state.row_keys cimport make_event_id_key
from streamflow._core.state.timer_targets cimport (
    CALL_TIMER,
    DEADLINE_TIMER,
    ENTITY_TIMER,
    get_target_kind,
    get_target_request,
    get_target_run,
    get_target_strand,
    make_entity_target,
)
from streamflow._core.state.timers cimport Timer
from streamflow._core.values.values cimport ABSENT, EvalError, describe_value, pack_value, unpack_value
from streamflow._core.vm.compiled_program cimport CompiledFlow, CompiledProgram, Route, Trigger
from streamflow._core.vm.counters cimport register_counter
from streamflow._core.vm.entities cimport Entity, Transaction, encode_part_name, find_timer_definition, find_timer_name
from streamflow._core.vm.execution_context cimport ExecutionContext, get_caller_shard
from streamflow._core.vm.flow_errors cimport (
    convert_failure,
    make_error,
    make_error_body,
    make_error_summary,
    render_failure,
    render_for_program,
)
from streamflow._core.vm.runs cimport COMPLETED, FAILED, TIMED_OUT, WAIT_EVENTS, Run, Strand
from streamflow._core.vm.scheduler cimport Scheduler

from streamflow._core.vm.counters import COUNTER_LABELS
from streamflow.error_messages import ErrorMessage, get_message

cdef Py_ssize_t DUPLICATE_COUNTER = register_counter(("outcome", "", "duplicate"))
cdef Py_ssize_t SKIPPED_COUNTER = register_counter(("outcome", "", "skipped"))
cdef Py_ssize_t TIMER_COUNTER = register_counter(("timers",))
cdef Py_ssize_t MAX_HEADERS_BYTES = 1 << 20
cdef Span ID = make_span(b"id", 2), REPLY_TO = make_span(b"streamflow-reply", 16)
cdef Span TRACEPARENT = make_span(b"traceparent", 11), TRACESTATE = make_span(b"tracestate", 10)


cdef bint is_valid_utf8(Span key) except -1:
    cdef Py_ssize_t i
    cdef char bits = 0
    for i in range(key.size):
        bits |= key.data[i]
    if bits & 0x80:
        try:
            key.data[:key.size].decode()
        except UnicodeDecodeError:
            return False
    return True


cdef bytes extract_trace_headers(Span headers):
    cdef Span parent = find_header(headers, TRACEPARENT), state = find_header(headers, TRACESTATE)
    if not 0 < parent.size <= 128:
        return b""
    cdef Buffer out = Buffer.__new__(Buffer)
    add_header(out, TRACEPARENT, parent)
    if 0 < state.size <= 512:
        add_header(out, TRACESTATE, state)
    return out.take_bytes()


cdef dict make_timeout_error(long long duration_ms):
    return make_error("408", f"Flow timeout for {duration_ms} ms", None, 408, "timeout")


@cython.final
cdef class Dispatcher:
    def __init__(self, ExecutionContext context):
        self.context = context
        context.transaction = self.transaction = Transaction(context)
        context.scheduler = self.scheduler = Scheduler(context)

    cdef int begin_record(self, const Header* record, Span key) except -1:
        cdef bytes trace_headers = extract_trace_headers(get_headers(record)) if record.headers_size else b""
        self.event = None
        self.context.begin_record(record, key, trace_headers)
        return 0

    cdef int reject_input(self, str reason, object message, object status) except -1:
        """Adds a dead letter, and answers a waiting client. `message` is a `str` or an `ErrorMessage`."""
        cdef ExecutionContext context = self.context
        message = render_for_program(message, context.latest_program)
        context.add_dead_letter(view_record(context.input.record), reason, message)
        if context.input.reply_to is not None:
            error = make_error_summary(reason, message, None)
            context.reply_to_sender(status, make_error_body(status, error["message"]), error)
        return 0

    # Events

    cdef int process_event(self, const Header* record) except -1:
        cdef ExecutionContext context = self.context
        cdef Route route = context.latest_program.find_cached_route(get_type(record))
        cdef Span key = get_key(record), client
        self.begin_record(record, key)
        if route.is_reply_topic:
            context.input.detach_record()
            return process_remote_reply(context, record)
        if record.headers_size:
            client = find_header(get_headers(record), REPLY_TO)
            context.input.reply_to = copy_span(client) if 0 < client.size <= 200 else None
        if route.generates_key and key.size == 0:
            self.generate_key()
            key = context.turn.key
        if context.is_traced():
            details = {"type": route.name, "value": copy_span(get_value(record)), "depth": record.depth}
            context.add_history("input", None, details | {"headers": decode_header_map(get_headers(record))})
        if key.size == 0:
            problem = "no key" if record.flags & NO_KEY else "an empty key"
            self.reject_input("missing_key", f"the record has {problem}, so it belongs to no entity", 400)
        elif key.size > context.latest_program.key_bytes:
            message = ErrorMessage(
                "the key has {size:,} bytes, which exceeds limits.key_bytes ({limit:,})",
                size=key.size,
                limit=context.latest_program.key_bytes,
            )
            self.reject_input("invalid_key", message, 400)
        elif not is_valid_utf8(key):
            self.reject_input(
                "invalid_key",
                ErrorMessage("the key is not UTF-8 text: it starts with {prefix!r}", prefix=copy_span(key)[:60]),
                400,
            )
        else:
            self.deliver_event(record, route, key)
            if route.projection is not None and route.projection.holds_containers:
                route.projection.release_containers()
        if context.input.reply_to is not None:
            context.reply_to_sender(202, None, None)
        context.end_record()
        return 0

    cdef int generate_key(self) except -1:
        """Sets the turn's key to the next UUID that belongs to this shard."""
        cdef ExecutionContext context = self.context
        while True:
            self.generated_key = context.new_uuid().encode()
            context.turn.key = view_bytes(self.generated_key)
            if compute_partition(context.turn.key, context.shards, context.crc32) == context.shard:
                return 0

    cdef int deliver_event(self, const Header* record, Route route, Span key) except -1:
        cdef ExecutionContext context = self.context
        cdef Span value = get_value(record), id = make_empty_span()
        cdef bytes trace_headers = context.turn.trace_headers
        cdef bint is_consumed = False
        cdef list buffering_runs = None
        cdef ValueRow index
        cdef Run run
        if route.internal and not record.flags & SELF_EMITTED:
            return self.reject_input("internal_event", f"{route.name} is internal: only the app may emit it", 403)
        cdef bint awaited = route.encoded_name in context.awaited_types if context.awaited_types else False
        if not route.consumed and not awaited:
            return self.reject_input(
                "no_handler", ErrorMessage("no flow of this app handles the event type {event}", event=route.name), 404
            )
        if value.size > context.latest_program.event_bytes:
            message = ErrorMessage(
                "the data has {size:,} bytes, which exceeds limits.event_bytes ({limit:,})",
                size=value.size,
                limit=context.latest_program.event_bytes,
            )
            return self.reject_input("limit", message, 413)
        if record.headers_size > MAX_HEADERS_BYTES:
            return self.reject_input(
                "limit",
                ErrorMessage(
                    "the headers are larger than {limit:,} bytes: they have {size:,} bytes",
                    limit=MAX_HEADERS_BYTES,
                    size=record.headers_size,
                ),
                413,
            )
        if record.flags & NO_VALUE and not route.raw:
            return self.reject_input("missing_value", "the record has no value; write {} for no data", 400)
        try:
            if route.raw:
                data = None if record.flags & NO_VALUE else copy_span(value)
            else:
                data = route.decode_payload(value, awaited)
        except EvalError as failure:
            return self.reject_input(failure.code, get_message(failure), 400)
        if record.headers_size:
            id = find_header(get_headers(record), ID)
            if id.size > context.latest_program.key_bytes:
                message = ErrorMessage(
                    "the event id has {size:,} bytes, which exceeds limits.key_bytes ({limit:,})",
                    size=id.size,
                    limit=context.latest_program.key_bytes,
                )
                return self.reject_input("invalid_id", message, 400)
            if id.size and self.deduplicate_event(key, id):
                return 0
        if awaited and (index := self.scheduler.find_run_index(copy_span(key))) is not None:
            buffering_runs = []
            for number in list(index.value):
                is_consumed |= self.offer_event(self.scheduler.find_run(number), route, data, buffering_runs)
        for trigger in route.triggers:
            context.turn.trace_headers = trace_headers
            is_consumed = True
            if (<Trigger>trigger).when is None or self.evaluate_trigger(<Trigger>trigger, data, key):
                self.run_flow((<Trigger>trigger).flow, data, key, None, (<Trigger>trigger).owns_reply)
        if record.flags & SELF_EMITTED and not route.internal:  # The event was published, so it is not lost.
            is_consumed = True
        for run in buffering_runs or ():
            run.buffered_events = [
                *(run.buffered_events or ()),
                [route.name, copy_span(view_record(record)), is_consumed],
            ]
            run.size += record.size
            context.cache.mark_dirty(run)
        if not is_consumed and not buffering_runs:
            context.turn.key = key
            message = ErrorMessage(
                "no run of this key accepts {event} with this data, or can buffer it within "
                "limits.early_events ({max_events:,}) and limits.run_bytes ({max_bytes:,})",
                event=route.name,
                max_events=context.latest_program.early_events,
                max_bytes=context.latest_program.run_bytes,
            )
            self.reject_input("not_awaited", message, 409)
            if id.size:  # Release the event id, so that the producer can send the event again.
                context.cache.delete_row(context.cache.peek_row(make_event_id_key(key, id)))
        return 0

    cdef bint deduplicate_event(self, Span key, Span id) except -1:
        """Records the event id. Returns True, and answers a waiting client, if the id is a duplicate."""
        cdef ExecutionContext context = self.context
        cdef bytes row_key = make_event_id_key(key, id)
        cdef ValueRow marker
        if context.cache.get_row(row_key, context.now) is None:
            marker = make_value_row(row_key, None, 0)
            marker.expires = context.now + max(context.latest_program.event_ids_ms, 1)
            context.expiry_index.schedule_expiry(marker.expires, row_key)
            context.cache.add_row(marker)
            context.cache.eviction_candidates.append(marker)
            return False
        context.batch.increment_counter(DUPLICATE_COUNTER)
        if context.is_traced():
            context.add_history("outcome", None, {"outcome": "duplicate"})
        if context.input.reply_to is not None:
            event_id = describe_value(copy_span(id).decode("utf-8", "replace"))
            message = ErrorMessage(
                "duplicate event id {event_id}: the key has already processed an event with this id", event_id=event_id
            )
            error = make_error_summary("duplicate", render_for_program(message, context.latest_program), None)
            context.reply_to_sender(409, {"type": "error", "status": 409} | error, error)
        return True

    cdef bint offer_event(self, Run run, Route route, object data, list buffering_runs) except -1:
        """Returns True if the event resumed `run`. Appends `run` to `buffering_runs` if it may wait for it later."""
        cdef ExecutionContext context = self.context
        cdef Scheduler scheduler = self.scheduler
        cdef Route run_route = run.program.routes.get(route.encoded_name)
        cdef Strand strand
        cdef const Header* record
        cdef list waiting = []
        cdef bint may_wait_later = False, woken = False
        if run_route is None or not run_route.await_bit:
            return False
        for strand in run.strands.values():
            if strand.op is not None:
                may_wait_later = may_wait_later or strand.op.awaitable_events & run_route.await_bit
                if strand.wait_state == WAIT_EVENTS and route.name in (<Wait>strand.op).events:
                    waiting.append(strand)
        if waiting:
            scheduler.begin_run_turn(run)
            for strand in waiting:
                scheduler.enter_strand(strand)
                if (<Wait>strand.op).accept_event(context, route.name, data):
                    scheduler.wake_strand(strand, COMPLETED, None)
                    woken = True
            record = context.input.detach_record()  # The resumed run must not see this event as its own input.
            scheduler.run_until_blocked()
            context.input.attach_record(record)
        if may_wait_later and not woken and len(run.buffered_events or ()) < run.program.early_events:
            if run.size + context.input.record.size <= run.program.run_bytes:
                buffering_runs.append(run)
        return woken

    cdef object get_event_variable(self, CompiledFlow compiled_flow):
        if compiled_flow.needs_event and self.event is None:
            self.event = self.context.build_event_variable()
        return self.event if compiled_flow.needs_event else None

    cdef bint evaluate_trigger(self, Trigger trigger, object data, Span key) except -1:
        cdef ExecutionContext context = self.context
        context.begin_turn(context.latest_program, key)
        self.transaction.enter_flow(trigger.flow, data, self.get_event_variable(trigger.flow))
        try:
            if trigger.when.test(context):
                return True
            context.batch.increment_counter(SKIPPED_COUNTER)
            if context.is_traced():
                context.add_history("outcome", None, {"outcome": "skipped"})
        except EvalError as failure:
            message = f"{trigger.flow.id}: {render_failure(failure, context.latest_program)}"
            self.reject_input(convert_failure(failure, None, context.latest_program)["code"], message, 400)
        finally:
            self.transaction.leave_flow(trigger.flow)
            context.end_turn()
        return False

    cdef int run_flow(self, CompiledFlow compiled_flow, object data, Span key, bytes part, bint owns_reply) except -1:
        cdef ExecutionContext context = self.context
        cdef ValueRow index
        cdef bytes client = context.input.reply_to if owns_reply else None
        if not compiled_flow.atomic:
            context.turn.key = key
            if compiled_flow.can_wait and (index := self.scheduler.find_run_index(copy_span(key))) is not None:
                if len(index.value) >= context.latest_program.runs_per_key:
                    message = ErrorMessage(
                        "the key has {count:,} open runs, and limits.runs_per_key is {limit:,}",
                        count=len(index.value),
                        limit=context.latest_program.runs_per_key,
                    )
                    return self.reject_input("limit", message, 429)
            if client is not None:
                context.input.release_client()
            self.scheduler.start_run(compiled_flow, data, self.get_event_variable(compiled_flow), client)
            context.turn.key = key
            return 0
        context.begin_turn(context.latest_program, key)
        cdef dict error = self.transaction.run_flow(compiled_flow, data, part, self.get_event_variable(compiled_flow))
        if error is not None:
            location = compiled_flow.id if error["step"] is None else f"{compiled_flow.id}, at {error['step']}"
            self.reject_input(error["code"], f"{error['message']} (in {location})", error["status"])
        elif client is not None:
            body = (
                {"outcome": COUNTER_LABELS[context.turn.outcome_counter][2]}
                if context.turn.result is None
                else context.turn.result
            )
            context.send_reply(client, 200, {}, body, None)
            context.input.release_client()
        return context.end_turn()

    # Messages between keys

    cdef int process_message(self, const Header* record) except -1:
        cdef ExecutionContext context = self.context
        cdef Span key = get_key(record)
        cdef str flow_id = copy_span(get_message_flow(record)).decode()
        cdef CompiledFlow compiled_flow = find_flow(context, flow_id)
        cdef bytes name = None
        cdef dict error = None
        self.begin_record(record, key)
        input, part, address = unpack_value(copy_span(get_value(record)))
        if context.is_traced():
            details = {"type": copy_span(get_type(record)).decode(), "data": input, "depth": record.depth}
            context.add_history("input", None, details)
        context.select_latest_program()
        try:
            if compiled_flow is None or address is not None and not compiled_flow.atomic:
                raise EvalError(f"there is no flow {flow_id}", code="no_handler", status=500)
            name = None if part is None or part is ABSENT else encode_part_name(context, part)
        except EvalError as failure:
            error = convert_failure(failure, None, context.latest_program)
        if address is not None:
            context.begin_turn(context.latest_program, key)
            error = error or self.transaction.run_flow(
                compiled_flow, input, name, self.get_event_variable(compiled_flow)
            )
            answer = pack_value([address, context.shard, error, context.turn.result])
            caller_shard = get_caller_shard(address)
            buffer = context.get_message_buffer(caller_shard)
            add_answer(buffer, view_bytes(answer), caller_shard, context.now, record.depth - 1)
            context.end_turn()
        elif error is not None:
            self.reject_input(error["code"], error["message"], 500)
        else:
            self.run_flow(compiled_flow, input, key, name, False)
        context.end_record()
        return 0

    cdef int process_answer(self, const Header* record) except -1:
        cdef Scheduler scheduler = self.scheduler
        (_, number, strand_number, token), shard, error, result = unpack_value(copy_span(get_value(record)))
        cdef Run run = scheduler.find_run(number)
        cdef Strand strand = None if run is None else run.strands.get(strand_number)
        if strand is None or strand.token != token:
            return 0
        self.context.input.depth = record.depth
        scheduler.begin_run_turn(run)
        if error is not None:
            scheduler.wake_strand(strand, FAILED, error | {"step": None})
        elif strand.detail is None:
            scheduler.wake_strand(strand, COMPLETED, result)
        else:
            strand.detail[shard] = result
            self.context.turn.state_size += record.size
            if not any([shard_result is ABSENT for shard_result in strand.detail]):
                scheduler.wake_strand(strand, COMPLETED, strand.detail)
        return scheduler.run_until_blocked()

    # Timers

    cdef int fire_timer(self, Timer timer, long long skip_until) except -1:
        cdef Scheduler scheduler = self.scheduler
        cdef Strand strand
        target = timer.target
        self.context.cancel_timer(timer)
        cdef int kind = get_target_kind(target)
        if kind == ENTITY_TIMER:
            return self.fire_entity_timer(timer, target, skip_until)
        self.context.batch.increment_counter(TIMER_COUNTER)
        if kind == CALL_TIMER:
            return expire_remote_call(self.context, get_target_request(target))
        cdef Run run = scheduler.find_run(get_target_run(target))
        scheduler.begin_run_turn(run)
        if kind == DEADLINE_TIMER:
            run.timer = None
            scheduler.fail_run(make_timeout_error(run.deadline_ms))
        else:
            strand = run.strands[get_target_strand(target)]
            strand.timer = None
            if strand.callee is None:
                scheduler.wake_strand(strand, TIMED_OUT, None)
            else:
                scheduler.fail_activation(strand.callee, make_timeout_error(strand.detail))
        return scheduler.run_until_blocked()

    cdef int fire_entity_timer(self, Timer timer, object target, long long skip_until) except -1:
        cdef ExecutionContext context = self.context
        cdef bytes row_key
        cdef long long period
        _, row_key, name, event, flow_id, period = target
        cdef Entity entity = self.transaction.find_entity(view_bytes(row_key))
        name = find_timer_name(entity, timer, name)
        if name is None:
            return 0
        context.batch.increment_counter(TIMER_COUNTER)
        if context.latest_program.timer_definitions is not None:
            definition = find_timer_definition(context.latest_program.timer_definitions, entity, name)
            if definition is not ABSENT:
                event = definition.event
                flow_id = definition.flow
                period = definition.period_ms
        cdef long long due = timer.due + period
        cdef Buffer record_buffer = Buffer.__new__(Buffer)
        cdef Route route
        if period:
            if due <= skip_until:
                due += ((skip_until - due) // period + 1) * period
            target = make_entity_target(row_key, name, event, flow_id, period)
            entity.timers[name] = context.start_timer(due, target, is_retry=False)
        else:
            del entity.timers[name]
            entity.timers = entity.timers or None
        context.cache.mark_dirty(entity)
        key, _, part = row_key[1:].partition(b"\xff")
        cdef bytes type = (event or name).encode()
        cdef Header* record = add_record(
            record_buffer,
            EVENT,
            view_bytes(type),
            make_empty_span(),
            view_bytes(key),
            make_empty_span(),
            make_span(b"{}", 2),
        )
        record.time = context.now
        record.flags = SELF_EMITTED
        self.begin_record(record, view_bytes(key))
        cdef CompiledFlow compiled_flow = None if flow_id is None else find_flow(context, flow_id)
        if context.is_traced():
            context.add_history("timer", None, {"name": name, "action": "fired", "due": timer.due})
        if event is not None:
            route = context.latest_program.find_route(type)
            context.begin_turn(context.latest_program, view_bytes(key))
            context.input.depth = -1  # The emitted event has depth 0, because it starts a new chain.
            try:
                context.emit_event(route, context.turn.key, None, {}, compiled_flow is None)
            except EvalError as failure:
                message = render_failure(failure, context.latest_program)
                self.reject_input(convert_failure(failure, None, context.latest_program)["code"], message, 500)
            context.input.depth = 0
            context.end_turn()
        if compiled_flow is not None:
            self.run_flow(compiled_flow, {}, view_bytes(key), part, False)
        context.end_record()
        return 0


cdef CompiledFlow find_flow(ExecutionContext context, str flow_id):
    """Returns the flow from the newest version that defines `flow_id`, because runs on older versions may call it."""
    cdef CompiledFlow compiled_flow = context.latest_program.flows.get(flow_id)
    cdef Py_ssize_t version_index = len(context.versions) - 1
    while compiled_flow is None and version_index > 0:
        version_index -= 1
        compiled_flow = (<CompiledProgram>context.load_program(context.versions[version_index])).flows.get(flow_id)
    return compiled_flow
