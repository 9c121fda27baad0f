# cython: boundscheck=False, wraparound=False
"""The cooperative scheduler of durable runs: strand execution, failure propagation and undos.

A turn executes one run until all its strands are blocked. A run is persisted only if it is still blocked at the end
of its first turn.
"""

cimport cython

from streamflow._core.base.cpython_internals cimport set_list_item
from streamflow._core.base.spans cimport copy_span, view_bytes
from streamflow._core.state.row_cache cimport ValueRow, make_value_row
from streamflow._core.state.row_keys cimport make_run_index_key, make_run_key
from streamflow._core.state.timer_targets cimport make_deadline_target
from streamflow._core.values.values cimport ABSENT, EvalError, estimate_packed_size
from streamflow._core.vm.compiled_program cimport INPUT_SLOT, CompiledFlow, Op, Route
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.flow_errors cimport (
    convert_failure,
    convert_to_millis,
    make_error,
    make_error_body,
    make_error_summary,
    render_failure,
    render_for_program,
)
from streamflow._core.vm.runs cimport (
    COMPLETED,
    FAILED,
    NO_CAUSE,
    WAIT_CHILDREN,
    WAIT_CONDITION,
    WAIT_LAST_CHILD,
    WAIT_NONE,
    WAIT_OTHER_UNDOS,
    WAIT_UNDO,
    Activation,
    Run,
    Strand,
    load_variables,
)

from operator import itemgetter

from streamflow.error_messages import ErrorMessage

cdef object get_undo_number = itemgetter(0)
cdef int MAX_FUEL_REFILLS = 16  # Per turn. A refill lets undos run after the fuel is exhausted.


cdef inline bint is_undo(Activation activation) noexcept:
    return activation.caller is not None and activation.caller.op is None


cdef int transfer_undos(Activation activation, Activation undo_owner) except -1:
    if activation.undos and undo_owner is not activation:
        if undo_owner.undos is None:
            undo_owner.undos = []
        undo_owner.undos += activation.undos
        activation.undos = None
    return 0


cdef int start_subflow_deadline(ExecutionContext context, Run run) except -1:
    """Starts the deadline of sub-flows that have responded and outlive a root activation without a deadline."""
    if run.deadline_ms and run.strands and not run.deadline and run.timer is None:
        run.deadline = context.get_wall_time() + run.deadline_ms
        if run.is_persisted:
            run.timer = context.start_timer(run.deadline, make_deadline_target(run.number), is_retry=False)
    return 0


@cython.final
cdef class Scheduler:
    def __init__(self, ExecutionContext context):
        self.context = context
        self.ready = []

    # Turns

    cdef int start_run(self, CompiledFlow flow, object input, object event, bytes reply_to) except -1:
        cdef ExecutionContext context = self.context
        cdef Run run = Run.__new__(Run)
        run.number = context.allocate_number()
        run.key = copy_span(context.turn.key)
        run.started = context.now
        run.program = context.latest_program
        run.flow = flow
        run.event = event
        run.trace_headers = context.turn.trace_headers
        run.reply_to = reply_to
        run.strands = {}
        self.begin_run_turn(run)
        cdef Activation root = self.create_activation(flow, input, event, None)
        root.is_root = True
        if flow.deadline is not None:
            self.enter_strand(<Strand>self.ready[0])
            try:
                duration = flow.deadline.eval(context)
                if duration is not None and duration is not ABSENT:
                    run.deadline_ms = convert_to_millis(duration, "a deadline")
                    run.deadline = context.get_wall_time() + run.deadline_ms
            except EvalError as failure:
                self.fail_activation(root, convert_failure(failure, None, context.turn.program))
        return self.run_until_blocked()

    cdef Run find_run(self, long long number):
        return <Run>self.context.cache.peek_row(make_run_key(number))

    cdef ValueRow find_run_index(self, bytes key):
        """Returns the row whose value is a dict keyed by the numbers of the open runs of `key`, or None."""
        return <ValueRow>self.context.cache.peek_row(make_run_index_key(key))

    cdef int begin_run_turn(self, Run run) except -1:
        """Begins a turn of `run`, which `run_until_blocked` ends."""
        cdef ExecutionContext context = self.context
        self.run = run
        self.refill_count = 0
        context.begin_turn(run.program, view_bytes(run.key))
        context.turn.attach_run(run.number, run.flow, run.trace_headers, run.size, run.is_persisted)
        return 0

    cdef int run_until_blocked(self) except -1:
        cdef Py_ssize_t index
        cdef Strand strand
        while True:
            index = 0
            while index < len(self.ready):
                strand = <Strand>self.ready[index]
                index += 1
                if not strand.is_terminated and strand.wait_state != WAIT_LAST_CHILD:
                    self.advance_strand(strand)
            del self.ready[:]
            if not self.run.strands or not (
                self.run.condition_waiters and self.poll_conditions() or self.enforce_size_limit()
            ):
                break
        if self.run.strands or self.run.failed_compensations:
            self.persist_run()
        else:
            self.remove_run()
        self.run = self.strand = self.context.slots = None
        return self.context.end_turn()

    cdef int enter_strand(self, Strand strand) except -1:
        cdef ExecutionContext context = self.context
        cdef CompiledFlow flow = strand.activation.flow
        load_variables(self.run, strand)
        self.strand = strand
        context.slots = strand.activation.slots
        context.turn.flow = flow
        if flow.now_slot >= 0:
            context.slots[flow.now_slot] = context.now
        return 0

    cdef int advance_strand(self, Strand strand) except -1:
        if strand.op is None:
            return self.run_next_undo(strand)
        strand.wait_state = WAIT_NONE
        self.enter_strand(strand)
        cdef dict error = self.context.execute_strand(strand.op)
        if error is None:
            return 0
        if self.context.turn.hit_limit:
            return self.fail_at_limit(strand.activation, error)
        return self.fail_activation(strand.activation, error)

    cdef bint poll_conditions(self) except -1:
        """Re-evaluates the conditions of blocked strands, in strand order. Returns True once a strand resumes."""
        cdef Strand strand
        cdef list waiters = [strand for strand in self.run.condition_waiters if strand.wait_state == WAIT_CONDITION]
        self.run.condition_waiters = sorted(waiters, key=get_strand_number)
        for strand in self.run.condition_waiters:
            self.enter_strand(strand)
            strand.op.run(self.context)
            if self.ready:
                return True
        return False

    cdef bint enforce_size_limit(self) except -1:
        """Fails the run if it exceeds `limits.run_bytes`. Returns True if that made a strand ready."""
        cdef ExecutionContext context = self.context
        cdef Py_ssize_t limit = context.turn.program.run_bytes
        if self.run.is_persisted and context.turn.state_size <= limit or self.refill_count >= MAX_FUEL_REFILLS:
            return False
        try:
            context.turn.state_size = estimate_packed_size(self.run.build_snapshot(), limit)
            if context.turn.state_size <= limit:
                return False
            message = ErrorMessage(
                "the run's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes",
                limit=limit,
                size=context.turn.state_size,
            )
            error = make_error("limit", render_for_program(message, context.turn.program), None, 500, "limit")
        except EvalError as failure:
            error = convert_failure(failure, None, context.turn.program)
        for strand in list(self.run.strands.values()):
            if not (<Strand>strand).is_terminated and (<Strand>strand).op is not None:
                self.fail_at_limit((<Strand>strand).activation, error)
        self.run.shared = self.run.loaded_activation = self.run.event = None
        return len(self.ready) > 0

    cdef int persist_run(self) except -1:
        cdef ExecutionContext context = self.context
        cdef Run run = self.run
        run.size = max(context.turn.state_size, 0)
        if run.is_persisted:
            return context.cache.mark_dirty(run)
        run.is_persisted = True
        run.row_key = make_run_key(run.number)
        if run.deadline:
            run.timer = context.start_timer(run.deadline, make_deadline_target(run.number), is_retry=False)
        context.adjust_gauge(("runs", run.flow.id, run.program.digest), 1)
        context.cache.add_row(run)
        cdef ValueRow index = self.find_run_index(run.key)
        if index is None:
            return context.cache.add_row(make_value_row(make_run_index_key(run.key), {run.number: None}, 300))
        index.value[run.number] = None
        index.size += 70
        return context.cache.mark_dirty(index)

    cdef int remove_run(self) except -1:
        cdef ExecutionContext context = self.context
        cdef Run run = self.run
        for name, record, is_consumed in run.buffered_events or ():
            if not is_consumed:
                message = f"run {context.format_run_id(run.number)} of {run.flow.id} ended without waiting for {name}"
                context.add_dead_letter(view_bytes(record), "not_awaited", message)
        run.loaded_activation = run.condition_waiters = None
        if not run.is_persisted:
            return 0
        context.cancel_timer(run.timer)
        context.adjust_gauge(("runs", run.flow.id, run.program.digest), -1)
        context.cache.delete_row(run)
        cdef ValueRow index = self.find_run_index(run.key)
        del index.value[run.number]
        index.size = max(index.size - 70, 300)
        return context.cache.mark_dirty(index) if index.value else context.cache.delete_row(index)

    # Strands

    cdef Strand create_strand(self, Activation activation, Op op):
        cdef Strand strand = Strand.__new__(Strand)
        self.run.last_strand_number += 1
        strand.number = self.run.last_strand_number
        strand.activation = activation
        strand.op = op
        activation.strand_count += 1
        self.run.strands[strand.number] = strand
        self.ready.append(strand)
        return strand

    cdef Activation create_activation(self, CompiledFlow flow, object input, object event, Strand caller):
        cdef ExecutionContext context = self.context
        cdef Activation activation = Activation.__new__(Activation)
        cdef list slots = context.slots
        if caller is not None and caller.op is not None:
            context.turn.state_size += 100 + (
                estimate_packed_size(input, context.turn.program.run_bytes) if context.turn.tracks_size else 0
            )
        activation.flow = flow
        activation.caller = caller
        context.slots = activation.slots = flow.empty_slots[:]
        if caller is not None:
            caller.callee = activation
            activation.depth = caller.activation.depth + 1
        set_list_item(activation.slots, INPUT_SLOT, input)
        if flow.reads_builtins:
            context.set_builtin_variables(flow, event)
        context.slots = slots
        self.create_strand(activation, flow.first_op)
        return activation

    cdef Op suspend_strand(self, int wait_state):
        """Blocks the current strand in its operation `op`. Returns None, which stops `execute_strand`."""
        cdef Strand strand = self.strand
        strand.wait_state = wait_state
        if wait_state != WAIT_CHILDREN and not strand.is_counted:
            strand.is_counted = True
            self.context.adjust_gauge(strand.op.gauge_label, 1)
        return None

    cdef int clear_wait(self, Strand strand) except -1:
        if strand.timer is not None:
            self.context.cancel_timer(strand.timer)
            strand.timer = None
        if strand.is_counted:
            self.context.adjust_gauge(strand.op.gauge_label, -1)
            strand.is_counted = False
        strand.token = 0
        if strand.wait_state != WAIT_CHILDREN:  # `Cancel` skips a joining strand until that strand has run again.
            strand.wait_state = WAIT_NONE
        return 0

    cdef int wake_strand(self, Strand strand, int cause, object value) except -1:
        """Makes `strand` ready. Its blocking operation is executed again and receives `cause` and `value`."""
        self.clear_wait(strand)
        strand.cause = cause
        strand.value = value
        self.ready.append(strand)
        return 0

    cdef int exit_strand(self, Strand strand) except -1:
        cdef Activation activation = strand.activation
        cdef Strand parent
        if strand.child_count:
            self.clear_wait(strand)
            self.cancel_callee(strand, activation)
            strand.wait_state = WAIT_LAST_CHILD
            strand.op = None
            strand.detail = None
            return 0
        while activation.strand_count > 1:
            parent = strand.parent
            self.terminate_strand(strand, activation)
            if parent.wait_state == WAIT_CHILDREN and parent.cause == NO_CAUSE and parent.child_count <= parent.detail:
                self.wake_strand(parent, COMPLETED, None)
            if parent.wait_state != WAIT_LAST_CHILD or parent.child_count:
                return 0
            strand = parent
        return self.complete_activation(activation, None)

    cdef int cancel_callee(self, Strand strand, Activation undo_owner) except -1:
        cdef Activation callee = strand.callee
        if callee is None:
            return 0
        strand.callee = callee.caller = None
        if callee.error is not None:
            callee.is_orphan = callee.is_error_reported = True  # Undos that have started run to completion.
            self.run.orphan_count += 1
            return 0
        self.terminate_strands(callee, undo_owner)
        return transfer_undos(callee, undo_owner)

    cdef int terminate_strand(self, Strand strand, Activation undo_owner) except -1:
        if self.context.is_traced() and strand is not self.strand and strand.op is not None:
            self.context.add_history("cancel", strand.op.step, {"flow": strand.activation.flow.id})
        self.clear_wait(strand)
        if strand.callee is not None:
            self.cancel_callee(strand, undo_owner)
        del self.run.strands[strand.number]
        strand.is_terminated = True
        strand.wait_state = WAIT_NONE
        strand.activation.strand_count -= 1
        if strand.parent is not None:
            strand.parent.child_count -= 1
        if strand.activation.loaded_strand is strand:
            strand.activation.loaded_strand = None
            for slot in strand.activation.flow.local_slots:
                strand.activation.slots[slot] = ABSENT
        return 0

    cdef int terminate_strands(self, Activation activation, Activation undo_owner) except -1:
        cdef Strand strand = self.strand
        if strand is not None and strand.activation is activation and not strand.is_terminated:
            self.terminate_strand(strand, undo_owner)
        if activation.strand_count:
            for strand in [strand for strand in self.run.strands.values() if strand.activation is activation]:
                self.terminate_strand(strand, undo_owner)
        return 0

    # Completion and failure

    cdef int respond_to_caller(self, Activation activation, object body, object status, object headers) except -1:
        cdef Strand caller = activation.caller
        caller.callee = activation.caller = None
        if caller.op is not None:
            transfer_undos(activation, caller.activation)
        return self.wake_strand(caller, COMPLETED, (body, status, headers))

    cdef int complete_activation(self, Activation activation, object result) except -1:
        cdef ExecutionContext context = self.context
        cdef Run run = self.run
        if activation.is_root:
            # The outputs are written first, because a result that cannot be serialized fails the run.
            if run.reply_to is not None:
                context.send_reply(run.reply_to, 200, {}, result, None)
                run.reply_to = None
            if run.flow.completed_route is not None:
                context.emit_event(run.flow.completed_route, context.turn.key, None, result, True)
            context.batch.increment_counter(run.flow.success_counter)
            if context.is_traced():
                context.add_history("end", None, {"outcome": "completed", "result": result})
        self.terminate_strands(activation, activation)
        if activation.caller is not None:
            self.respond_to_caller(activation, result, 200, None)
        return start_subflow_deadline(context, run) if activation.is_root else 0

    cdef int fail_activation(self, Activation activation, dict error) except -1:
        if activation.error is not None:
            return 0
        self.terminate_strands(activation, activation)
        activation.error = error
        if self.run.loaded_activation is activation:
            self.run.save_variables()
        activation.slots = activation.flow.empty_slots[:]
        if activation.undos or self.run.orphan_count:
            return self.begin_undos(activation)
        return self.report_failure(activation)

    cdef int fail_at_limit(self, Activation activation, dict error) except -1:
        """Fails the whole run, or the enclosing undo flow, without invoking error handlers."""
        if self.refill_count < MAX_FUEL_REFILLS:
            self.refill_count += 1
            self.context.refill_fuel()
        while activation.caller is not None and not is_undo(activation):
            activation = activation.caller.activation
        return self.fail_activation(activation, error)

    cdef int fail_run(self, dict error) except -1:
        """Fails every top-level activation with `error`, for a deadline or an operator's `cancel` command."""
        cdef Strand strand
        for strand in list(self.run.strands.values()):
            if not strand.is_terminated and strand.activation.caller is None and strand.activation.error is None:
                self.fail_activation(
                    strand.activation, error | {"step": find_waiting_step(self.run, strand.activation)}
                )
        return 0

    cdef int begin_undos(self, Activation activation) except -1:
        if activation.undos:
            activation.undos.sort(key=get_undo_number)
        self.create_strand(activation, None)
        return 0

    cdef int run_next_undo(self, Strand strand) except -1:
        cdef ExecutionContext context = self.context
        cdef Activation activation = strand.activation, outermost = activation
        cdef Run run = self.run
        self.strand = strand
        context.turn.flow = activation.flow
        if strand.cause == FAILED:
            if not run.failed_compensations:
                run.failed_compensations = []
                context.adjust_gauge(("attention", "undo_failed"), 1)
            run.failed_compensations.append([*strand.detail, strand.value])
            if activation.flow.undo_failed_code is not None:
                activation.error = activation.error | {"code": activation.flow.undo_failed_code}
        strand.cause = NO_CAUSE
        strand.value = None
        strand.detail = None
        while outermost.caller is not None:
            outermost = outermost.caller.activation
        if run.orphan_count and not outermost.is_orphan:
            strand.wait_state = WAIT_OTHER_UNDOS
            return 0
        if not activation.undos:
            self.terminate_strand(strand, activation)
            return self.report_failure(activation)
        strand.wait_state = WAIT_UNDO
        strand.detail = activation.undos.pop()
        _, flow_id, input = strand.detail
        if context.is_traced():
            context.add_history("undo", None, {"undo": flow_id, "input": input})
        context.fuel += 100  # Starting an undo flow must not exhaust the fuel by itself.
        self.create_activation(<CompiledFlow>run.program.flows[flow_id], input, run.event, strand)
        return 0

    cdef int report_failure(self, Activation activation) except -1:
        """Propagates the error of a failed activation whose undos have completed."""
        cdef ExecutionContext context = self.context
        cdef Run run = self.run
        cdef dict error = activation.error
        cdef Strand strand = activation.caller
        if strand is not None:
            strand.callee = activation.caller = None
            if strand.op is not None and not activation.flow.is_generated:
                error = error | {"step": strand.op.step}
            return self.wake_strand(strand, FAILED, error)
        if activation.is_orphan:
            run.orphan_count -= 1
            for strand in run.strands.values():
                if strand.wait_state == WAIT_OTHER_UNDOS and not run.orphan_count:
                    self.wake_strand(strand, COMPLETED, None)
        summary = make_error_summary(error["code"], error["message"], error["step"])
        if not activation.is_root:
            if not activation.is_error_reported:
                message = f"{activation.flow.id} failed after it had responded: {error['message']}"
                context.add_dead_letter_event(activation.flow.id, summary, "failed_after_response", message)
            return 0
        if run.reply_to is not None:
            body = make_error_body(error["status"], summary["message"])
            context.send_reply(run.reply_to, error["status"], {}, body, summary)
            run.reply_to = None
        start_subflow_deadline(context, run)
        context.batch.increment_counter(run.flow.failure_counter)
        if run.flow.failed_route is not None:
            self.emit_failure_event(run.flow.failed_route, summary)
        else:
            context.add_dead_letter_event(run.flow.id, summary, error["code"], error["message"])
        if context.is_traced():
            context.add_history("end", error["step"], {"flow": run.flow.id, "outcome": "failed", "error": summary})
        return 0

    cdef int emit_failure_event(self, Route route, object data) except -1:
        cdef ExecutionContext context = self.context
        context.fuel = max(context.fuel, 0) + 1000
        try:
            context.emit_event(route, context.turn.key, None, data, True)
        except EvalError as failure:
            context.add_dead_letter_event(route.name, data, "limit", render_failure(failure, context.turn.program))
        return 0


def get_strand_number(Strand strand):
    return strand.number


cdef object find_waiting_step(Run run, Activation activation):
    cdef Strand strand
    for strand in run.strands.values():
        if strand.activation is activation and strand.is_counted:
            return strand.op.step
    return None
