"""Operations that are valid only in atomic flows. `streamflow.program.ops` defines their semantics."""

cimport cython

from streamflow._core.base.spans cimport Span, copy_span, make_empty_span, view_bytes
from streamflow._core.expressions.evaluator cimport Frame, Node, consume_fuel
from streamflow._core.state.timer_targets cimport make_entity_target
from streamflow._core.state.timers cimport Timer
from streamflow._core.values.values cimport (
    ABSENT,
    EvalError,
    LimitError,
    describe_value,
    estimate_packed_size,
    pack_value,
    unpack_value,
)
from streamflow._core.vm.compiled_program cimport GATES_SLOT, EntityKind, Op
from streamflow._core.vm.entities cimport Entity, EntityUpdate, Transaction, encode_part_name, upgrade_entity
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.flow_errors cimport convert_to_millis

from streamflow.error_messages import ErrorMessage


cdef inline Transaction get_transaction(Frame frame):
    return <Transaction>(<ExecutionContext>frame).transaction


cdef bytes build_entity_key(ExecutionContext context, Span key, object part):
    cdef bytes encoded = encode_part_name(context, part)
    return copy_span(get_transaction(context).build_row_key(key, view_bytes(encoded)))


cdef EntityUpdate get_current_update(Frame frame):
    cdef EntityUpdate update = get_transaction(frame).current_update
    if update is None:
        raise EvalError("no entity is in use")
    return update


@cython.final
cdef class Finish(Op):
    """The implementation of `End` for atomic flows."""

    cdef Node result

    def __init__(self, op, plan):
        self.result = plan.compile_expr(op.result)

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        if self.result is not None:
            result = self.result.eval(frame)
            if estimate_packed_size(result, context.turn.program.run_bytes) > context.turn.program.run_bytes - 100:
                raise LimitError(
                    ErrorMessage(
                        "the result's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} "
                        "bytes, including 100 bytes reserved for the reply",
                        limit=context.turn.program.run_bytes,
                        size=estimate_packed_size(result, context.turn.program.run_bytes) + 100,
                    )
                )
            context.turn.result = result
        return None


@cython.final
cdef class Use(Op):
    cdef EntityKind kind
    cdef Node part
    cdef bint create, shard_wide

    def __init__(self, op, plan):
        self.kind = plan.get_entity_kind(op.kind)
        self.part = plan.compile_expr(op.part)
        self.create = op.create
        self.shard_wide = op.shard_wide

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        part = encode_part_name(context, self.part.eval(frame))
        consume_fuel(frame, 10)
        get_transaction(frame).select_entity(
            self.kind, make_empty_span() if self.shard_wide else context.turn.key, part, self.create
        )
        return self.next


@cython.final
cdef class Drop(Op):
    def __init__(self, op, plan):
        pass

    cdef Op run(self, Frame frame):
        get_current_update(frame)
        get_transaction(frame).drop_entity()
        return self.next


@cython.final
cdef class MarkProvisional(Op):
    def __init__(self, op, plan):
        pass

    cdef Op run(self, Frame frame):
        get_current_update(frame).is_provisional = True
        return self.next


@cython.final
cdef class ListFormerStates(Op):
    cdef str state
    cdef int into

    def __init__(self, op, plan):
        self.state = op.state
        self.into = plan.resolve_slot(op.into)

    cdef Op run(self, Frame frame):
        frame.slots[self.into] = (<ExecutionContext>frame).get_former_states(self.state)
        return self.next


@cython.final
cdef class Scan(Op):
    cdef Node prefix, limit, after
    cdef int into
    cdef bint reverse, shard_wide

    def __init__(self, op, plan):
        self.prefix = plan.compile_expr(op.prefix)
        self.limit = plan.compile_expr(op.limit)
        self.after = plan.compile_expr(op.after)
        self.into = plan.resolve_slot(op.into)
        self.reverse = op.reverse
        self.shard_wide = op.shard_wide

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef Span key = make_empty_span() if self.shard_wide else context.turn.key
        cdef bytes start = build_entity_key(context, key, self.prefix.eval(frame))
        cdef bytes stop = start + b"\xff"
        cdef Entity entity
        cdef list matches = []
        limit = self.limit.eval(frame)
        if type(limit) is not int or limit < 0:
            raise EvalError(
                ErrorMessage("limit must be a non-negative integer, not {value}", value=describe_value(limit))
            )
        after = None if self.after is None else self.after.eval(frame)
        if after is not None and after is not ABSENT:
            if self.reverse:
                stop = min(stop, build_entity_key(context, key, after))
            else:
                start = max(start, build_entity_key(context, key, after) + b"\0")
        for row_key in context.cache.scan_keys(start, stop, self.reverse) if limit and start < stop else ():
            entity = <Entity>context.cache.peek_row(row_key)
            if entity is None or entity.is_provisional:
                continue
            if 0 < entity.expires <= context.now or len(row_key) == key.size + 2:
                continue
            upgrade_entity(context, entity)
            consume_fuel(frame, 10)
            matches.append({"part": row_key[key.size + 2:].decode(), "state": entity.state, "fields": entity.fields})
            if len(matches) == limit:
                break
        frame.slots[self.into] = matches
        return self.next


cdef inline int add_timer_change(EntityUpdate update, tuple change) except -1:
    if update.timer_changes is None:
        update.timer_changes = [change]
    else:
        update.timer_changes.append(change)
    return 0


@cython.final
cdef class StartTimer(Op):
    cdef str name, event, flow
    cdef Node delay
    cdef bint recurring, keeps_earlier

    def __init__(self, op, plan):
        self.name = op.name
        self.event = op.event
        self.flow = op.flow
        self.delay = plan.compile_expr(op.delay_ms)
        self.recurring = op.recurring
        self.keeps_earlier = op.keeps_earlier
        if op.event is not None:
            plan.get_route(op.event)

    cdef Op run(self, Frame frame):
        cdef EntityUpdate update = get_current_update(frame)
        # The minimum delay is 1 ms, so that a timer that restarts itself cannot fire indefinitely at one instant.
        cdef long long delay = max(convert_to_millis(self.delay.eval(frame), "a timer's delay"), 1)
        cdef long long due = (<ExecutionContext>frame).now + delay
        cdef Timer pending
        if self.keeps_earlier and update.entity.timers is not None:
            pending = update.entity.timers.get(self.name)
            if pending is not None and pending.due <= due:
                return self.next
        target = make_entity_target(update.entity.row_key, self.name, self.event, self.flow, delay * self.recurring)
        add_timer_change(update, (self.name, due, target))
        return self.next


@cython.final
cdef class CancelTimer(Op):
    cdef tuple change

    def __init__(self, op, plan):
        self.change = (op.name, None, None)

    cdef Op run(self, Frame frame):
        cdef EntityUpdate update = get_current_update(frame)
        if update.timer_changes is not None or update.entity.timers is not None and not update.is_dropped:
            add_timer_change(update, self.change)
        return self.next


@cython.final
cdef class Rollback(Op):
    def __init__(self, op, plan):
        pass

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef Transaction transaction = get_transaction(frame)
        cdef Py_ssize_t slot, limit = context.turn.program.run_bytes
        if context.turn.undo_log.size:
            # Copy the variables' containers, which the rollback could otherwise modify in place.
            for slot in range(GATES_SLOT + 1, len(context.turn.flow.empty_slots)):
                value = frame.slots[slot]
                if type(value) in (dict, list) and estimate_packed_size(value, limit) <= limit:
                    frame.slots[slot] = unpack_value(pack_value(value))
        transaction.roll_back()
        if context.turn.flow.entity is not None:
            transaction.select_entity(context.turn.flow.entity, context.turn.key, transaction.part, False)
        return self.next
