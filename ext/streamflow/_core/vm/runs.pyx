# cython: wraparound=False
"""The state of durable runs and pending calls, and their row encodings.

Variables are stored by name and resume points by source step, so that a newer compiler can resume a stored run.
"""

cimport cython

from streamflow._core.state.row_cache cimport Row
from streamflow._core.state.timers cimport decode_timer_handle, encode_timer_handle
from streamflow._core.values.values cimport ABSENT, pack_value, unpack_value
from streamflow._core.vm.compiled_program cimport CompiledFlow
from streamflow._core.vm.execution_context cimport ExecutionContext

import msgspec

from streamflow.errors import CorruptLog
from streamflow.activity_protocol import ActivityRequest


@cython.final
@cython.freelist(16)
cdef class Activation:
    pass


@cython.final
@cython.freelist(16)
@cython.trashcan(True)
cdef class Strand:
    pass


# These functions move values rather than copy them, so that a container keeps a single reference.

cdef int save_locals(Activation activation) except -1:
    cdef Strand strand = activation.loaded_strand
    if strand is not None:
        strand.locals = [activation.slots[slot] for slot in activation.flow.local_slots]
        for slot in activation.flow.local_slots:
            activation.slots[slot] = ABSENT
        activation.loaded_strand = None
    return 0


cdef int save_shared_variables(Run run) except -1:
    cdef Activation activation = run.loaded_activation
    if activation is not None:
        for slot, variable_name in activation.flow.shared_slots:
            run.shared[variable_name] = activation.slots[slot]
            activation.slots[slot] = ABSENT
        run.loaded_activation = None
    return 0


cdef int load_variables(Run run, Strand strand) except -1:
    """Loads the local variables of `strand` and the shared variables of `run` into the activation's slots."""
    cdef Activation activation = strand.activation
    cdef Py_ssize_t i
    if activation.loaded_strand is not strand and activation.flow.local_slots:
        save_locals(activation)
        if strand.locals is not None:
            for i in range(len(strand.locals)):
                activation.slots[activation.flow.local_slots[i]] = strand.locals[i]
        activation.loaded_strand = strand
        strand.locals = None
    if run.loaded_activation is not activation and activation.flow.shared_slots:
        save_shared_variables(run)
        if run.shared is None:
            run.shared = {}
        for slot, variable_name in activation.flow.shared_slots:
            activation.slots[slot] = run.shared.pop(variable_name, ABSENT)
        run.loaded_activation = activation
    return 0


cdef dict map_variables_by_name(CompiledFlow flow, slots, values):
    return {flow.variable_names[slot]: value for slot, value in zip(slots, values) if value is not ABSENT}


@cython.final
cdef class Run(Row):
    cdef int save_variables(self) except -1:
        save_shared_variables(self)
        for strand in self.strands.values():
            save_locals((<Strand>strand).activation)
        return 0

    cdef list build_snapshot(self):
        cdef Strand strand
        cdef Activation activation
        cdef dict activation_indexes = {}
        cdef list activations = [], strands = []
        self.save_variables()
        for strand in self.strands.values():
            activation = strand.activation
            if activation not in activation_indexes:
                activation_indexes[activation] = len(activations)
                activations.append(
                    [
                        activation.flow.id,
                        map_variables_by_name(activation.flow, range(len(activation.slots)), activation.slots),
                        activation.caller and activation.caller.number,
                        activation.depth,
                        activation.undos,
                        activation.error,
                        activation.is_root | activation.is_orphan << 1 | activation.is_error_reported << 2,
                    ]
                )
            strands.append(
                [
                    strand.number,
                    activation_indexes[activation],
                    strand.op and strand.op.resume_point,
                    strand.locals
                    and map_variables_by_name(activation.flow, activation.flow.local_slots, strand.locals),
                    strand.parent and strand.parent.number,
                    strand.wait_state,
                    strand.token,
                    encode_timer_handle(strand.timer),
                    strand.detail,
                    strand.is_counted,
                ]
            )
        return [
            self.number,
            self.key,
            self.program.digest,
            self.flow.id,
            self.started,
            self.event,
            self.trace_headers,
            self.reply_to,
            self.last_strand_number,
            self.shared,
            self.buffered_events,
            self.failed_compensations,
            self.deadline_ms,
            encode_timer_handle(self.timer),
            self.size,
            activations,
            strands,
        ]

    cdef bytes encode_row(self, object owner):
        return pack_value(self.build_snapshot())

    cdef Py_ssize_t estimate_memory(self) noexcept:
        return 1500 + 5 * self.size + 300 * len(self.strands)


cdef CompiledFlow get_stored_flow(Run run, str flow_id):
    if flow_id not in run.program.flows:
        raise CorruptLog(
            f'run {run.number} executes flow "{flow_id}", which version {run.program.digest} does not define'
        )
    return run.program.flows[flow_id]


cdef Activation read_activation(Run run, list stored):
    cdef Activation activation = Activation.__new__(Activation)
    flow, variables, _, activation.depth, activation.undos, activation.error, flags = stored
    activation.flow = get_stored_flow(run, flow)
    activation.slots = [variables.get(variable_name, ABSENT) for variable_name in activation.flow.variable_names]
    activation.is_root = flags & 1
    activation.is_orphan = flags & 2 != 0
    activation.is_error_reported = flags & 4 != 0
    run.orphan_count += activation.is_orphan
    return activation


cdef Strand read_strand(Run run, list stored, list activations):
    cdef Strand strand = Strand.__new__(Strand)
    strand.number, index, resume_point, variables, parent, strand.wait_state, strand.token, timer = stored[:8]
    strand.detail, strand.is_counted = stored[8:]
    strand.timer = decode_timer_handle(timer)
    strand.activation = activations[index]
    strand.activation.strand_count += 1
    cdef CompiledFlow flow = strand.activation.flow
    if resume_point is not None:
        strand.op = flow.resume_points.get(tuple(resume_point))
        if strand.op is None:
            raise CorruptLog(
                f'run {run.number} is blocked at step "{resume_point[0]}", which has no such wait in flow "{flow.id}"'
            )
    if variables:
        strand.locals = [variables.get(flow.variable_names[slot], ABSENT) for slot in flow.local_slots]
    if parent is not None:
        strand.parent = run.strands[parent]
        strand.parent.child_count += 1
    if strand.wait_state == WAIT_CONDITION:
        run.condition_waiters.append(strand)
    return strand


cdef Row decode_run(object owner, bytes row_key, bytes data):
    cdef Run run = Run.__new__(Run)
    cdef list row = unpack_value(data)
    cdef Activation activation
    run.number, run.key, digest, flow, run.started, run.event, run.trace_headers, run.reply_to = row[:8]
    (
        run.last_strand_number,
        run.shared,
        run.buffered_events,
        run.failed_compensations,
        run.deadline_ms,
        timer,
        run.size,
    ) = row[8:15]
    run.program = (<ExecutionContext>owner).load_program(digest)
    run.flow = get_stored_flow(run, flow)
    run.timer = decode_timer_handle(timer)
    run.is_persisted = True
    run.strands = {}
    run.condition_waiters = []
    activations = [read_activation(run, stored) for stored in row[15]]
    for stored in row[16]:
        run.strands[stored[0]] = read_strand(run, stored, activations)
    for activation, stored in zip(activations, row[15]):
        if stored[2] is not None:
            activation.caller = run.strands[stored[2]]
            activation.caller.callee = activation
    return run


cdef object decode_request(object stored):
    return msgspec.convert(stored, ActivityRequest)


@cython.final
cdef class PendingCall(Row):
    cdef bytes encode_row(self, object owner):
        timer = encode_timer_handle(self.timer)
        return pack_value(
            (
                self.request,
                self.run_number,
                self.strand_number,
                self.is_remote,
                self.is_outcome_unknown,
                self.deadline,
                timer,
                self.expires,
            )
        )

    cdef Py_ssize_t estimate_memory(self) noexcept:
        return 800 + len(self.request.body)

    cdef int release_resources(self, object owner) except -1:
        (<ExecutionContext>owner).cancel_timer(self.timer)
        if self.is_outcome_unknown:
            (<ExecutionContext>owner).adjust_gauge(("attention", "unknown_outcome"), -1)
        return 0


cdef Row decode_pending_call(object owner, bytes row_key, bytes data):
    cdef PendingCall pending = PendingCall.__new__(PendingCall)
    cdef list row = unpack_value(data)
    (
        request,
        pending.run_number,
        pending.strand_number,
        pending.is_remote,
        pending.is_outcome_unknown,
        pending.deadline,
        timer,
    ) = row[:7]
    pending.request = decode_request(request)
    pending.timer = decode_timer_handle(timer)
    pending.expires = row[7]
    return pending
