"""Activity calls: dispatching requests, retrying them, and applying results to the calling run."""

from libc.math cimport pow

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport update_digest
from streamflow._core.base.records cimport (
    PUBLISH,
    Header,
    add_record,
    copy_record,
    decode_header_map,
    get_value,
    set_target_shard,
    view_record,
)
from streamflow._core.base.spans cimport copy_span, make_empty_span, make_span, view_bytes
from streamflow._core.expressions.evaluator cimport Node, consume_fuel
from streamflow._core.ops.run_ops cimport BlockingOp, evaluate_optional_map
from streamflow._core.state.row_keys cimport make_call_key
from streamflow._core.state.timer_targets cimport make_call_target
from streamflow._core.values.json_writer cimport write_json
from streamflow._core.values.values cimport (
    ABSENT,
    EvalError,
    LimitError,
    estimate_packed_size,
    pack_value,
    unpack_value,
)
from streamflow._core.vm.compiled_program cimport Op
from streamflow._core.vm.counters cimport register_counter
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.flow_errors cimport make_error, make_json_size_error, render_for_program, wrap_error
from streamflow._core.vm.runs cimport COMPLETED, TIMED_OUT, WAIT_RESPONSE, PendingCall, Run, Strand, decode_request
from streamflow._core.vm.scheduler cimport Scheduler, get_scheduler

import msgspec

from streamflow._core.values.json_writer import JsonSizeError
from streamflow.activity_protocol import (
    ActivityRequest,
    ActivityResult,
    RemoteReply,
    make_timeout_message,
    make_timeout_result,
)
from streamflow.error_messages import ErrorMessage

cdef object replace = msgspec.structs.replace
cdef object decode_reply = msgspec.json.Decoder(RemoteReply).decode


@cython.final
cdef class Call(BlockingOp):
    cdef str activity
    cdef bytes encoded_name
    cdef Node input, headers, context
    cdef int into, reply
    cdef object retry, remote, timeout_ms, heartbeat_ms
    cdef bint idempotent, pure, detached, flag_late
    cdef Py_ssize_t success_counter, failure_counter

    def __init__(self, op, plan):
        descriptor = plan.get_descriptor(op.activity)
        self.activity = op.activity
        self.encoded_name = op.activity.encode()
        self.input = plan.compile_expr(op.input)
        self.headers = plan.compile_expr(op.headers)
        self.context = plan.compile_expr(op.context)
        self.into = plan.resolve_slot(op.into)
        self.reply = plan.resolve_slot(op.reply)
        self.idempotent = descriptor.idempotent if op.idempotent is None else op.idempotent
        self.retry = (op.retry or descriptor.retry) if self.idempotent else None
        self.timeout_ms = descriptor.timeout_ms if op.timeout_ms is None else op.timeout_ms
        self.heartbeat_ms = descriptor.heartbeat_ms if op.heartbeat_ms is None else op.heartbeat_ms
        self.remote = descriptor.remote
        self.pure = descriptor.pure and self.idempotent
        self.detached = op.detached
        self.flag_late = op.late == "flag"
        self.success_counter = register_counter(("activity", op.activity, "succeeded"))
        self.failure_counter = register_counter(("activity", op.activity, "failed"))

    cdef Op begin_wait(self, ExecutionContext context, Strand strand):
        cdef Py_ssize_t limit = context.turn.program.run_bytes
        cdef long long number = context.allocate_number()
        input = self.input.eval(context)
        if estimate_packed_size(input, limit) > limit:
            raise LimitError(
                ErrorMessage(
                    "the input of {activity} exceeds limits.run_bytes ({limit:,}): its estimated size is at least "
                    "{size:,} bytes",
                    activity=self.activity,
                    limit=limit,
                    size=estimate_packed_size(input, limit),
                )
            )
        cdef bytes body = pack_value(None if input is ABSENT else input)
        consume_fuel(context, 50 + (len(body) >> 6))
        request = ActivityRequest(
            number,
            self.activity,
            body,
            context.get_key_text(),
            context.format_run_id(context.turn.run_number),
            self.step or "",
            1,
            context.format_unique_id(number),
            self.idempotent,
            None if self.headers is None else evaluate_optional_map(self.headers, context, "headers"),
            None if self.context is None else evaluate_optional_map(self.context, context, "a call's context"),
            self.timeout_ms,
            self.heartbeat_ms,
            self.flag_late,
            decode_header_map(view_bytes(context.turn.trace_headers)) if context.turn.trace_headers else None,
        )
        return self.start_attempt(context, strand, request)

    cdef Op start_attempt(self, ExecutionContext context, Strand strand, object request):
        if context.is_traced():
            details = {"activity": self.activity, "attempt": request.attempt, "input": unpack_value(request.body)}
            context.add_history("call", self.step, details)
        if self.pure and not self.detached:
            return self.resume_wait(context, strand, COMPLETED, (request, self.call_inline(context, request)))
        if self.detached:
            context.count_delivery()
        dispatch_request(context, request, self.remote, None if self.detached else strand)
        return self.next if self.detached else get_scheduler(context).suspend_strand(WAIT_RESPONSE)

    cdef object call_inline(self, ExecutionContext context, object request):
        cdef long long digest = update_digest(0, view_bytes(request.body))
        cdef bytes packed_result = context.get_recorded_result(self.encoded_name, digest)
        if packed_result is None:
            result = context.call_activity(request)
            context.record_result(self.encoded_name, digest, pack_value(result))
            if result.failure is None and result.headers is None:
                return result
            packed_result = pack_value(result)  # Round-trip the result so that it equals the one that a replay decodes.
        return msgspec.convert(unpack_value(packed_result), ActivityResult)

    cdef Op resume_wait(self, ExecutionContext context, Strand strand, int cause, object value):
        if cause == TIMED_OUT:
            request = decode_request(strand.detail)
            strand.detail = None
            return self.start_attempt(context, strand, make_retry_request(context, request))
        request, result = <tuple>value
        failure = result.failure
        context.batch.increment_counter(self.success_counter if failure is None else self.failure_counter)
        if context.is_traced():
            details = {"activity": self.activity, "attempt": request.attempt, "status": result.status}
            details |= {"value": unpack_value(result.value)} if failure is None else {"failure": failure}
            context.add_history("result", self.step, details)
        if failure is None:
            context.store_variable(self.into, unpack_value(result.value))
            if self.reply >= 0:
                reply = {"status": result.status, "headers": result.headers or {}, "attempt": request.attempt}
                context.store_variable(self.reply, reply)
            return self.next
        if not self.can_retry(request, failure):
            code = failure.code or str(failure.status)
            error = make_error(code, failure.message, self.step, failure.status, failure.error_class)
            raise wrap_error(error | {"retryable": failure.retryable, "data": failure.data})
        cdef long long due = context.get_wall_time() + self.compute_backoff_ms(context, request)
        strand.detail = list(msgspec.structs.astuple(request))
        context.turn.state_size += len(request.body) + 200
        self.start_wait_timer(context, strand, due, True)
        if context.is_traced():
            context.add_history("retry", self.step, {"attempt": request.attempt + 1, "due": due})
        return get_scheduler(context).suspend_strand(WAIT_RESPONSE)

    cdef bint can_retry(self, object request, object failure) except -1:
        retry = self.retry
        if retry is None or request.attempt >= retry.attempts or not failure.retryable:
            return False
        if failure.error_class == "timeout" and not retry.on_timeout:
            return False
        return retry.only is None or failure.error_class in retry.only

    cdef long long compute_backoff_ms(self, ExecutionContext context, object request) except -1:
        retry = self.retry
        cdef double previous_attempts = request.attempt - 1
        cdef double exponential_ms = (
            retry.initial_ms * pow(retry.multiplier, previous_attempts) if retry.initial_ms else 0
        )
        cdef long long delay = <long long>min(exponential_ms + retry.step_ms * previous_attempts, <double>retry.max_ms)
        cdef unsigned long long[3] seed = [context.identity, context.shard, request.id]
        if retry.jitter and delay > 1:
            delay -= update_digest(0, make_span(<char*>seed, 24)) % (delay // 2 + 1)
        return max(delay, 0)


cdef object make_retry_request(ExecutionContext context, object request):
    return replace(request, id=context.allocate_number(), attempt=request.attempt + 1)


cdef int dispatch_request(ExecutionContext context, object request, object remote, Strand strand) except -1:
    cdef PendingCall pending = PendingCall.__new__(PendingCall)
    pending.row_key = make_call_key(request.id)
    pending.request = request
    pending.is_remote = remote is not None
    if remote is None:
        context.batch.requests.append(request)
    else:
        publish_request(context, request, remote)
        pending.deadline = context.get_wall_time() + request.timeout_ms if request.timeout_ms else 0
        schedule_call_timeout(context, pending)
    if strand is not None:
        pending.run_number = context.turn.run_number
        pending.strand_number = strand.number
        strand.token = request.id
    return context.cache.add_row(pending)


cdef int publish_request(ExecutionContext context, object request, object remote) except -1:
    cdef Buffer out = Buffer.__new__(Buffer)
    cdef bytes topic = remote.requests.encode()
    envelope = {
        "id": context.format_unique_id(request.id),
        "activity": request.activity,
        "key": request.key,
        "attempt": request.attempt,
        "idempotency_key": request.idempotency_key,
        "headers": request.headers or {},
        "context": request.context or {},
        "reply_to": remote.replies,
        "body": unpack_value(request.body),
    }
    try:
        write_json(envelope, out, context.turn.program.event_bytes)
    except JsonSizeError:
        raise make_json_size_error(context.turn.program) from None
    cdef Header* record = add_record(
        context.batch.published,
        PUBLISH,
        view_bytes(topic),
        make_empty_span(),
        context.turn.key,
        view_bytes(context.turn.trace_headers),
        make_span(out.data, out.size),
    )
    record.time = context.now
    return 0


cdef int schedule_call_timeout(ExecutionContext context, PendingCall pending) except -1:
    """Sets the timer of a remote call to the earlier of its deadline and its heartbeat timeout."""
    cdef long long due = pending.deadline
    if pending.request.heartbeat_ms:
        due = min(due or 1 << 62, context.get_wall_time() + pending.request.heartbeat_ms)
    context.cancel_timer(pending.timer)
    pending.timer = context.start_timer(due, make_call_target(pending.request.id), is_retry=False) if due else None
    return 0


cdef PendingCall find_pending_call(ExecutionContext context, long long number):
    return <PendingCall>context.cache.get_row(make_call_key(number), context.now)


cdef Strand find_waiting_strand(ExecutionContext context, PendingCall pending):
    """Returns the strand that is waiting for `pending`, or None if it has stopped waiting."""
    cdef Run run = get_scheduler(context).find_run(pending.run_number) if pending.run_number else None
    cdef Strand strand = None if run is None else run.strands.get(pending.strand_number)
    return strand if strand is not None and strand.token == pending.request.id else None


cdef int reject_result(ExecutionContext context, object request, object result, str reason, str message) except -1:
    cdef bytes key = request.key.encode()
    context.begin_turn(context.latest_program, view_bytes(key))
    data = {"run": request.run, "step": request.step, "idempotency_key": request.idempotency_key}
    data |= {"input": unpack_value(request.body), "result": unpack_value(result.value)}
    message = f"{request.activity} {message} (step {request.step} of run {request.run})"
    context.add_dead_letter_event(request.activity, data, reason, message)
    context.turn.clear_key()
    return context.end_turn()


cdef int resume_caller(ExecutionContext context, PendingCall pending, Strand strand, object result) except -1:
    cdef Scheduler scheduler = get_scheduler(context)
    scheduler.begin_run_turn(scheduler.find_run(pending.run_number))
    scheduler.wake_strand(strand, COMPLETED, (pending.request, result))
    return scheduler.run_until_blocked()


cdef int process_result(ExecutionContext context, object result) except -1:
    cdef PendingCall pending = find_pending_call(context, result.id)
    cdef Strand strand = None if pending is None else find_waiting_strand(context, pending)
    if strand is not None and result.unknown:
        if not pending.is_outcome_unknown:
            pending.is_outcome_unknown = True
            context.adjust_gauge(("attention", "unknown_outcome"), 1)
        return context.cache.mark_dirty(pending)
    if pending is not None:
        context.cache.delete_row(pending)
    if strand is not None:
        return resume_caller(context, pending, strand, result)
    request = result.late if pending is None else pending.request
    if request is None:
        return 0
    if result.unknown:
        if request.flag_late:
            message = "was in flight during a crash, and no strand is waiting for its result"
            reject_result(context, request, result, "unknown_outcome", message)
    elif pending is not None and not pending.run_number:
        if result.failure is not None:
            reject_result(context, request, result, "activity_failed", f"failed: {result.failure.message}")
    elif result.failure is None and request.flag_late:
        message = "succeeded after its step had timed out or been cancelled"
        reject_result(context, request, result, "late_result", message)
    return 0


cdef int expire_remote_call(ExecutionContext context, long long number) except -1:
    cdef PendingCall pending = find_pending_call(context, number)
    cdef Strand strand = find_waiting_strand(context, pending)
    request = pending.request
    if pending.timer.due != pending.deadline:
        message = f"{request.activity} sent no heartbeat within {request.heartbeat_ms} ms"
    else:
        # Without a waiting strand, the message reaches only a dead letter.
        program = context.latest_program
        if strand is not None:
            program = get_scheduler(context).find_run(pending.run_number).program
        message = render_for_program(make_timeout_message(request), program)
    result = make_timeout_result(request, message)
    pending.timer = None
    if not pending.run_number:
        return process_result(context, result)
    # The row is retained until it expires, to distinguish a late success from a duplicate reply.
    pending.expires = context.now + context.latest_program.event_ids_ms + 1
    context.expiry_index.schedule_expiry(pending.expires, pending.row_key)
    context.cache.mark_dirty(pending)
    return 0 if strand is None else resume_caller(context, pending, strand, result)


cdef int retry_pending_call(ExecutionContext context, PendingCall pending, Strand strand) except -1:
    """Dispatches a new attempt of `pending` for an operator's `retry` command. Requires an open turn of its run."""
    context.cache.delete_row(pending)
    return dispatch_request(context, make_retry_request(context, pending.request), None, strand)


cdef int process_remote_reply(ExecutionContext context, const Header* record) except -1:
    cdef PendingCall pending
    try:
        reply = decode_reply(copy_span(get_value(record)))
        identity, shard, number = reply.id.split("-")
        identity = int(identity, 16)
        shard = int(shard)
        number = int(number)
        estimate_packed_size([reply.result, reply.error and reply.error.data, reply.headers], 1 << 60)
        if number >> 62:
            raise ValueError(f'"id" is {reply.id!r}, whose request number is out of range')
    except (msgspec.MsgspecError, ValueError, EvalError, RecursionError) as error:
        return context.add_dead_letter(view_record(record), "invalid_reply", f"invalid activity reply: {error}")
    if identity != context.identity or shard >= context.shards:
        return 0  # The reply is addressed to another app that shares the topic.
    if shard != context.shard:
        set_target_shard(copy_record(context.batch.side_outputs, record), shard)
        return 0
    pending = find_pending_call(context, number)
    if pending is None or not pending.is_remote:
        return 0
    if not reply.heartbeat:
        return process_result(
            context, ActivityResult(number, pack_value(reply.result), reply.error, reply.status, reply.headers)
        )
    if not pending.expires:
        schedule_call_timeout(context, pending)
        context.cache.mark_dirty(pending)
    return 0
