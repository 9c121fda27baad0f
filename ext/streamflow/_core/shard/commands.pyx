"""Operator commands: `cancel`, `retry` and `resolve` for a run, `redrive` for a dead letter, and `deploy`."""

from streamflow._core.base.records cimport (
    EVENT,
    Header,
    copy_record,
    find_header,
    get_client,
    get_command,
    get_headers,
    get_key,
    get_letter_id,
    get_rejection_time,
    get_revision,
    get_run_number,
    get_value,
    read_record,
)
from streamflow._core.base.spans cimport Span, copy_span, make_span, view_bytes
from streamflow._core.ops.calls cimport find_pending_call, retry_pending_call
from streamflow._core.state.row_cache cimport ValueRow, make_value_row
from streamflow._core.state.row_keys cimport make_deployments_key, make_event_id_key, make_redrive_key
from streamflow._core.values.values cimport unpack_value
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.flow_errors cimport make_error, make_error_summary
from streamflow._core.vm.runs cimport COMPLETED, Activation, PendingCall, Run, Strand
from streamflow._core.vm.scheduler cimport Scheduler, get_scheduler

import msgspec

from streamflow.activity_protocol import ActivityResult


cdef int process_command(ExecutionContext context, const Header* record) except -1:
    cdef bytes command = copy_span(get_command(record))
    if command == b"redrive":
        return redrive_dead_letter(context, record)
    if command == b"deploy":
        return record_deployment(context, record)
    return process_run_command(context, record)


cdef int record_deployment(ExecutionContext context, const Header* record) except -1:
    """Appends the version that the preceding ACTIVATE record installed to the deployment history."""
    cdef bytes row_key = make_deployments_key()
    cdef ValueRow deploys = <ValueRow>context.cache.peek_row(row_key)
    entry = [context.latest_program.digest, context.get_wall_time(), get_revision(record)]
    if deploys is None:
        return context.cache.add_row(make_value_row(row_key, [entry], 200))
    deploys.value.append(entry)
    deploys.size += 200
    return context.cache.mark_dirty(deploys)


cdef int redrive_dead_letter(ExecutionContext context, const Header* record) except -1:
    """Queues the dead letter's original record for processing. A repeated command has no effect."""
    cdef bytes letter_id = copy_span(get_letter_id(record))
    cdef const Header* rejected = read_record(get_value(record), 0)
    cdef Span id = find_header(get_headers(rejected), make_span(b"id", 2))
    if context.cache.peek_row(make_redrive_key(letter_id)) is not None:
        return 0
    context.cache.add_row(make_value_row(make_redrive_key(letter_id), None, 0))
    if id.size and rejected.kind == EVENT:  # A message is not deduplicated, even if it carries an event's id.
        # Release the event id if the failed attempt recorded it. If a later event did, the redrive is a duplicate.
        marker = context.cache.get_row(make_event_id_key(get_key(rejected), id), context.now)
        latest_expiry = get_rejection_time(record) + max(context.latest_program.event_ids_ms, 1)
        if marker is not None and marker.expires <= latest_expiry:
            context.cache.delete_row(marker)
    context.turn.key = get_key(rejected)
    if context.is_traced():
        context.add_history("input", None, {"type": "dlq redrive", "data": {"letter": letter_id.decode()}, "depth": 0})
    copy_record(context.input.local_queue, rejected)
    return 0


cdef int process_run_command(ExecutionContext context, const Header* record) except -1:
    """Applies `cancel`, `retry` or `resolve` to a run, and replies to the waiting client if there is one."""
    cdef Scheduler scheduler = get_scheduler(context)
    cdef Run run = scheduler.find_run(get_run_number(record))
    cdef bytes key = b"" if run is None else run.key
    cdef str command, run_id, rejection
    cdef dict data
    command = copy_span(get_command(record)).decode()
    run_id = context.format_run_id(get_run_number(record))
    rejection = f"there is no open run {run_id}"
    if run is not None:
        scheduler.begin_run_turn(run)
        if context.is_traced():
            context.add_history("input", None, {"type": f"runs {command}", "data": None, "depth": 0})
        is_applied = repair_run(context, run, command, copy_span(get_value(record)))
        rejection = None if is_applied else f"run {run_id} has no call of unknown outcome and no failed undo"
        scheduler.run_until_blocked()
    context.select_latest_program()
    if get_client(record).size:
        error = rejection and make_error_summary("refused", rejection, None)
        context.send_reply(copy_span(get_client(record)), 409 if rejection else 200, {}, None, error)
    if rejection:  # The client may have timed out, so the rejection is also recorded as a dead letter.
        data = {"run": run_id}
        if command == "resolve":
            result = msgspec.convert(unpack_value(copy_span(get_value(record))), ActivityResult)
            data |= {"result": unpack_value(result.value), "error": result.failure and result.failure.message}
        context.turn.key = view_bytes(key)
        context.add_dead_letter_event(f"runs {command}", data, "refused_command", rejection)
        context.turn.clear_key()
    return 0


cdef bint repair_run(ExecutionContext context, Run run, str command, bytes value) except -1:
    cdef Scheduler scheduler = get_scheduler(context)
    cdef Strand strand
    cdef PendingCall pending
    cdef Activation activation
    cdef list failed_compensations = run.failed_compensations
    cdef bint is_applied = command == "cancel"
    for strand in list(run.strands.values()):
        pending = find_pending_call(context, strand.token) if strand.token else None
        if pending is None or not pending.is_outcome_unknown:
            continue
        if command == "retry":
            retry_pending_call(context, pending, strand)
        elif command == "resolve":
            context.cache.delete_row(pending)
            scheduler.wake_strand(
                strand, COMPLETED, (pending.request, msgspec.convert(unpack_value(value), ActivityResult))
            )
            return True  # One result resolves exactly one call.
        else:
            # The row is retained until it expires, so that a late success still becomes a dead letter.
            context.adjust_gauge(("attention", "unknown_outcome"), -1)
            pending.is_outcome_unknown = False
            pending.expires = context.now + context.latest_program.event_ids_ms + 1
            context.expiry_index.schedule_expiry(pending.expires, pending.row_key)
            context.cache.mark_dirty(pending)
            if strand.activation.caller is not None and strand.activation.caller.op is None:
                # `fail_run` does not stop undo flows, so this one is failed explicitly.
                scheduler.fail_activation(strand.activation, make_cancellation_error())
        is_applied = True
    if command == "cancel":
        scheduler.fail_run(make_cancellation_error())
    if failed_compensations and (command != "cancel" or not run.strands):
        run.failed_compensations = None
        is_applied = True
        context.adjust_gauge(("attention", "undo_failed"), -1)
        if command == "retry":
            activation = Activation.__new__(Activation)
            activation.flow = run.flow
            activation.slots = run.flow.empty_slots[:]
            activation.is_error_reported = True
            activation.undos = [entry[:3] for entry in failed_compensations]
            activation.error = failed_compensations[0][3]
            scheduler.begin_undos(activation)
    return is_applied


cdef dict make_cancellation_error():
    return make_error("CANCELLED", "an operator cancelled the run", None, 499, "cancelled")
