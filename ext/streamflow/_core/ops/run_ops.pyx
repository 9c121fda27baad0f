"""Operations of durable runs, except `Call`. `streamflow.program.ops` defines their semantics."""

cimport cython

from streamflow._core.base.hashing cimport compute_partition
from streamflow._core.base.records cimport Header, get_value
from streamflow._core.base.spans cimport copy_span, make_empty_span, view_bytes
from streamflow._core.expressions.evaluator cimport Frame, Node, consume_fuel
from streamflow._core.state.timer_targets cimport make_strand_target
from streamflow._core.values.values cimport ABSENT, EvalError, LimitError, describe_value, estimate_packed_size
from streamflow._core.vm.compiled_program cimport CompiledFlow, Op
from streamflow._core.vm.execution_context cimport ExecutionContext, make_return_address
from streamflow._core.vm.flow_errors cimport (
    convert_failure,
    convert_to_millis,
    make_error,
    render_for_program,
    wrap_error,
)
from streamflow._core.vm.runs cimport (
    COMPLETED,
    FAILED,
    NO_CAUSE,
    TIMED_OUT,
    WAIT_CHILDREN,
    WAIT_CONDITION,
    WAIT_EVENTS,
    WAIT_LAST_CHILD,
    WAIT_RESPONSE,
    Activation,
    Run,
    Strand,
)
from streamflow._core.vm.scheduler cimport Scheduler, get_scheduler

from msgspec.json import decode as decode_json

from streamflow.error_messages import ErrorMessage


cdef object evaluate_optional(Node node, Frame frame):
    value = None if node is None else node.eval(frame)
    return None if value is ABSENT else value


cdef dict evaluate_optional_map(Node node, ExecutionContext context, str description):
    value = evaluate_optional(node, context)
    if value is not None and type(value) is not dict:
        raise EvalError(f"{description} must be a map, not {describe_value(value)}")
    if estimate_packed_size(value, context.turn.program.event_bytes) > context.turn.program.event_bytes:
        raise LimitError(
            ErrorMessage(
                "the size of {subject} exceeds limits.event_bytes ({limit:,}): the estimate is at least {size:,} bytes",
                subject=description,
                limit=context.turn.program.event_bytes,
                size=estimate_packed_size(value, context.turn.program.event_bytes),
            )
        )
    return value and {str(name): item for name, item in (<dict>value).items()}


cdef int check_strand_limit(ExecutionContext context, Run run) except -1:
    if len(run.strands) >= context.turn.program.strands:
        raise LimitError(
            ErrorMessage(
                "the number of parallel branches in the run exceeds limits.strands ({limit:,}): it would be {count:,}",
                limit=context.turn.program.strands,
                count=len(run.strands) + 1,
            )
        )
    return consume_fuel(context, 10)


@cython.final
cdef class End(Op):
    cdef Node result
    cdef bint builds_map

    def __init__(self, op, plan):
        self.result = plan.compile_expr(op.result)
        self.builds_map = plan.is_map_constructor(op.result)

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef Scheduler scheduler = get_scheduler(frame)
        cdef Activation activation = scheduler.strand.activation
        cdef Run run = scheduler.run
        cdef bint is_only_emitted = activation.is_root and run.reply_to is None and context.history is None
        if self.builds_map and is_only_emitted and run.flow.completed_route is not None:
            # The result is serialized directly to JSON, without building the map.
            context.emit_event(run.flow.completed_route, context.turn.key, self.result, None, True)
            context.batch.increment_counter(run.flow.success_counter)
            scheduler.terminate_strands(activation, activation)
        else:
            scheduler.complete_activation(activation, evaluate_optional(self.result, frame))
        return None


@cython.final
cdef class Exit(Op):
    def __init__(self, op, plan):
        pass

    cdef Op run(self, Frame frame):
        get_scheduler(frame).exit_strand(get_scheduler(frame).strand)
        return None


@cython.final
cdef class Spawn(Op):
    cdef str label
    cdef Op target

    def __init__(self, op, plan):
        self.label = op.target

    def resolve_labels(self, labels):
        self.target = labels[self.label]

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef Scheduler scheduler = get_scheduler(frame)
        check_strand_limit(context, scheduler.run)
        cdef list values = [frame.slots[slot] for slot in context.turn.flow.local_slots]
        if context.turn.tracks_size:
            context.turn.state_size += 60 + estimate_packed_size(values, context.turn.program.run_bytes)
        cdef Strand child = scheduler.create_strand(scheduler.strand.activation, self.target)
        child.parent = scheduler.strand
        child.locals = values
        child.parent.child_count += 1
        return self.next


@cython.final
cdef class Cancel(Op):
    cdef object steps

    def __init__(self, op, plan):
        self.steps = op.steps

    cdef Op run(self, Frame frame):
        cdef Scheduler scheduler = get_scheduler(frame)
        cdef Strand strand, current = scheduler.strand
        consume_fuel(frame, len(scheduler.run.strands) >> 4)
        for strand in list(scheduler.run.strands.values()):
            if strand is current or strand.is_terminated or strand.activation is not current.activation:
                continue
            if strand.wait_state not in (WAIT_CHILDREN, WAIT_LAST_CHILD) and (
                self.steps is None or strand.op.step in self.steps
            ):
                scheduler.exit_strand(strand)
        return self.next


@cython.final
cdef class Respond(Op):
    cdef Node body, status, headers

    def __init__(self, op, plan):
        self.body = plan.compile_expr(op.body)
        self.status = plan.compile_expr(op.status)
        self.headers = plan.compile_expr(op.headers)

    cdef Op run(self, Frame frame):
        cdef Scheduler scheduler = get_scheduler(frame)
        cdef Activation activation = scheduler.strand.activation
        cdef Run run = scheduler.run
        if run.reply_to is None if activation.is_root else activation.caller is None or activation.caller.op is None:
            return self.next
        body = evaluate_optional(self.body, frame)
        status = evaluate_optional(self.status, frame) or 200
        headers = evaluate_optional_map(self.headers, <ExecutionContext>frame, "headers") or {}
        if type(status) is not int:
            raise EvalError(ErrorMessage("status must be an integer, not {value}", value=describe_value(status)))
        if activation.is_root:
            (<ExecutionContext>frame).send_reply(run.reply_to, status, headers, body, None)
            run.reply_to = None
        else:
            if activation.flow.deadline is not None and not run.deadline and run.timer is None:
                duration = evaluate_optional(activation.flow.deadline, frame) or 0
                run.deadline_ms = max(run.deadline_ms, convert_to_millis(duration, "a deadline"))
            activation.is_error_reported = status >= 400
            scheduler.respond_to_caller(activation, body, status, headers)
        return self.next


@cython.final
cdef class PushUndo(Op):
    cdef str flow
    cdef Node input

    def __init__(self, op, plan):
        self.flow = op.flow
        self.input = plan.compile_expr(op.input)

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef Activation activation = get_scheduler(frame).strand.activation
        cdef Py_ssize_t limit = context.turn.program.run_bytes
        if self.flow not in context.turn.program.flows:
            raise EvalError(f"there is no flow {self.flow}", status=500)
        undo = [context.allocate_number(), self.flow, evaluate_optional(self.input, frame)]
        cdef Py_ssize_t size = estimate_packed_size(undo, limit)
        context.turn.state_size += size
        if context.turn.state_size > limit:
            context.turn.state_size = size + estimate_packed_size(get_scheduler(frame).run.build_snapshot(), limit)
            get_scheduler(frame).enter_strand(get_scheduler(frame).strand)
        if size <= limit:
            if activation.undos is None:
                activation.undos = []
            activation.undos.append(undo)  # The effect has occurred, so it is undone even if the run is too large.
        if context.turn.state_size > limit:
            raise LimitError(
                ErrorMessage(
                    "the run's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes",
                    limit=limit,
                    size=context.turn.state_size,
                )
            )
        return self.next


cdef class BlockingOp(Op):
    """Base class of operations that can block. The operation is executed again when its strand resumes."""

    cdef Op run(self, Frame frame):
        cdef Strand strand = get_scheduler(frame).strand
        cdef int cause = strand.cause
        strand.op = self
        if cause == NO_CAUSE:
            return self.begin_wait(<ExecutionContext>frame, strand)
        value = strand.value
        strand.cause = NO_CAUSE
        strand.value = None
        if cause == FAILED:
            strand.detail = None
            raise wrap_error(value if value["step"] is not None else value | {"step": self.step})
        return self.resume_wait(<ExecutionContext>frame, strand, cause, value)

    cdef Op begin_wait(self, ExecutionContext context, Strand strand):
        return self.next

    cdef Op resume_wait(self, ExecutionContext context, Strand strand, int cause, object value):
        return self.next

    cdef int start_wait_timer(self, ExecutionContext context, Strand strand, long long due, bint retry) except -1:
        strand.timer = context.start_timer(due, make_strand_target(context.turn.run_number, strand.number), retry)
        return 0


@cython.final
cdef class Join(BlockingOp):
    cdef Py_ssize_t at_most

    def __init__(self, op, plan):
        self.at_most = op.at_most

    cdef Op begin_wait(self, ExecutionContext context, Strand strand):
        if strand.child_count <= self.at_most:
            return self.next
        strand.detail = self.at_most
        return get_scheduler(context).suspend_strand(WAIT_CHILDREN)


@cython.final
cdef class Sleep(BlockingOp):
    cdef Node until
    cdef bint wall_clock

    def __init__(self, op, plan):
        self.until = plan.compile_expr(op.until_ms)
        self.wall_clock = op.wall_clock

    cdef Op begin_wait(self, ExecutionContext context, Strand strand):
        cdef long long until = convert_to_millis(self.until.eval(context), "a time")
        if until <= (context.get_wall_time() if self.wall_clock else context.now):
            return self.next
        self.start_wait_timer(context, strand, until, retry=self.wall_clock)
        if context.is_traced():
            context.add_history("wait", self.step, {"until": until})
        return get_scheduler(context).suspend_strand(WAIT_RESPONSE)


@cython.final
cdef class Wait(BlockingOp):
    def __init__(self, op, plan):
        self.events = frozenset(op.events)
        self.label = op.label
        self.needs_attention = op.needs_attention
        self.condition = plan.compile_expr(op.condition)
        self.timeout = plan.compile_expr(op.timeout_ms)
        self.detail = plan.compile_expr(op.detail)
        self.timeout_label = op.on_timeout
        self.into = plan.resolve_slot(op.into)
        self.type_into = plan.resolve_slot(op.type_into)

    def resolve_labels(self, labels):
        self.on_timeout = labels[self.timeout_label] if self.timeout_label else None

    cdef bint accept_event(self, ExecutionContext context, str type, object data) except -1:
        """Returns whether the current strand accepts the event. An error in the condition rejects the event."""
        cdef list slots = context.slots
        previous = (
            slots[self.into] if self.into >= 0 else None,
            slots[self.type_into] if self.type_into >= 0 else None,
        )
        if self.into >= 0:
            slots[self.into] = data
        if self.type_into >= 0:
            slots[self.type_into] = type
        try:
            if self.condition is None or self.condition.test(context):
                context.turn.state_size += (
                    estimate_packed_size(data, context.turn.program.run_bytes) if self.into >= 0 else 0
                )
                return True
        except EvalError:
            pass
        if self.into >= 0:
            slots[self.into] = previous[0]
        if self.type_into >= 0:
            slots[self.type_into] = previous[1]
        return False

    cdef Op begin_wait(self, ExecutionContext context, Strand strand):
        cdef Scheduler scheduler = get_scheduler(context)
        cdef Run run = scheduler.run
        cdef bytes record
        cdef long long due
        if strand.wait_state == WAIT_CONDITION:  # `poll_conditions` is re-evaluating the condition.
            try:
                if self.condition.test(context):
                    scheduler.wake_strand(strand, COMPLETED, None)
            except EvalError as failure:
                scheduler.wake_strand(strand, FAILED, convert_failure(failure, self.step, context.turn.program))
            return None
        if not self.events and self.condition is not None and self.condition.test(context):
            return self.next
        for index, (name, record, _) in enumerate(run.buffered_events or ()):
            if name in self.events:
                if self.accept_event(context, name, decode_json(copy_span(get_value(<const Header*><char*>record)))):
                    del run.buffered_events[index]
                    return self.next
        timeout = evaluate_optional(self.timeout, context)
        detail = evaluate_optional(self.detail, context)
        context.turn.state_size += estimate_packed_size(detail, context.turn.program.run_bytes)
        if timeout is not None:
            due = context.now + max(convert_to_millis(timeout, "a timeout"), 1)
            self.start_wait_timer(context, strand, due, retry=False)
        strand.detail = detail
        if context.is_traced():
            until = strand.timer and strand.timer.due
            context.add_history("wait", self.step, {"events": sorted(self.events), "label": self.label, "until": until})
        if self.events or self.condition is None:
            return scheduler.suspend_strand(WAIT_EVENTS)
        run.condition_waiters = [*[watcher for watcher in run.condition_waiters or () if watcher is not strand], strand]
        return scheduler.suspend_strand(WAIT_CONDITION)

    cdef Op resume_wait(self, ExecutionContext context, Strand strand, int cause, object value):
        strand.detail = None
        if cause != TIMED_OUT:
            return self.next
        if self.on_timeout is None:
            awaited = " or ".join(sorted(self.events)) or "a condition"
            message = render_for_program(
                ErrorMessage("timed out waiting for {awaited}", awaited=awaited), context.turn.program
            )
            raise wrap_error(make_error("408", message, self.step, 408, "timeout"))
        return self.on_timeout


@cython.final
cdef class CallFlow(BlockingOp):
    cdef str flow
    cdef Node input, headers, timeout
    cdef int into, reply

    def __init__(self, op, plan):
        self.flow = op.flow
        self.input = plan.compile_expr(op.input)
        self.headers = plan.compile_expr(op.headers)
        self.timeout = plan.compile_expr(op.timeout_ms)
        self.into = plan.resolve_slot(op.into)
        self.reply = plan.resolve_slot(op.reply)

    cdef Op begin_wait(self, ExecutionContext context, Strand strand):
        cdef Scheduler scheduler = get_scheduler(context)
        cdef CompiledFlow callee = context.turn.program.flows.get(self.flow)
        if callee is None or callee.atomic:
            raise EvalError(f"there is no flow {self.flow}", code="500", status=500)
        if strand.activation.depth >= context.turn.program.call_depth:
            raise LimitError(
                ErrorMessage(
                    "the depth of nested sub-flow calls exceeds limits.call_depth ({limit:,}): the call of {flow} has"
                    " depth {depth:,}",
                    limit=context.turn.program.call_depth,
                    flow=self.flow,
                    depth=strand.activation.depth + 1,
                )
            )
        check_strand_limit(context, scheduler.run)
        event = scheduler.run.event
        input = evaluate_optional(self.input, context)
        timeout = evaluate_optional(self.timeout, context)
        if context.turn.flow.event_slot >= 0:
            event = context.slots[context.turn.flow.event_slot]
        if self.headers is not None and callee.needs_event:
            event = (event or {}) | {"headers": evaluate_optional_map(self.headers, context, "headers") or {}}
        strand.detail = None if timeout is None else convert_to_millis(timeout, "a timeout")
        scheduler.create_activation(callee, input, event, strand)
        if timeout is not None:
            self.start_wait_timer(context, strand, context.get_wall_time() + <long long>strand.detail, retry=False)
        return scheduler.suspend_strand(WAIT_RESPONSE)

    cdef Op resume_wait(self, ExecutionContext context, Strand strand, int cause, object value):
        body, status, headers = <tuple>value
        if status >= 400:
            message = body.get("message") if type(body) is dict else body
            if type(message) is not str:
                message = f"{self.flow} answered with status {status}"
            raise wrap_error(make_error(str(status), message, self.step, status, "reply") | {"data": body})
        context.store_variable(self.into, body)
        if self.reply >= 0:
            context.store_variable(self.reply, {"status": status, "headers": headers or {}, "attempt": 1})
        return self.next


@cython.final
cdef class Ask(BlockingOp):
    cdef bytes flow
    cdef Node input, key, part
    cdef int into

    def __init__(self, op, plan):
        self.flow = op.flow.encode()
        self.input = plan.compile_expr(op.input)
        self.key = plan.compile_expr(op.key)
        self.part = plan.compile_expr(op.part)
        self.into = plan.resolve_slot(op.into)

    cdef Op begin_wait(self, ExecutionContext context, Strand strand):
        cdef long long token = context.allocate_number()
        cdef int shard
        address = make_return_address(context.shard, context.turn.run_number, strand.number, token)
        input = self.input.eval(context)
        part = evaluate_optional(self.part, context)
        if self.key is None:
            for shard in range(context.shards):
                context.send_message(shard, self.flow, self.flow, make_empty_span(), input, part, address)
            strand.detail = [ABSENT] * context.shards
        else:
            key = context.encode_key(self.key.eval(context))
            shard = compute_partition(view_bytes(key), context.shards, context.crc32)
            context.send_message(shard, self.flow, self.flow, view_bytes(key), input, part, address)
            strand.detail = None
        strand.token = token
        return get_scheduler(context).suspend_strand(WAIT_RESPONSE)

    cdef Op resume_wait(self, ExecutionContext context, Strand strand, int cause, object value):
        strand.detail = None
        context.store_variable(self.into, value)
        return self.next
