cimport cython

from streamflow._core.base.spans cimport Span
from streamflow._core.expressions.evaluator cimport Frame, Node
from streamflow._core.values.projection cimport Projection


# Every flow stores `RESERVED_VARIABLES` in these slots.
cdef enum:
    INPUT_SLOT = 0
    STATE_SLOT = 1
    FIELDS_SLOT = 2
    GATES_SLOT = 3


cdef class Op:
    cdef public Op next
    cdef public Op handler
    cdef public str step
    cdef public tuple resume_point  # (step, number of preceding blocking operations in that step)
    cdef public tuple gauge_label  # The gauge that counts the strands blocked in this operation.
    cdef public object awaitable_events  # The `Route.await_bit` of each event type that can be awaited later.

    cdef Op run(self, Frame frame)


@cython.final
cdef class EntityKind:
    cdef readonly str name
    cdef readonly object initial_state
    cdef readonly frozenset terminal_states
    cdef readonly dict fields
    cdef Py_ssize_t size


@cython.final
cdef class Route:
    cdef readonly str name
    cdef bytes encoded_name
    cdef public bint internal
    cdef public bint raw
    cdef public bint generates_key  # A record without a key is assigned one that belongs to the current shard.
    cdef public bint is_reply_topic  # Remote activities send their replies as this event type.
    cdef public object await_bit  # 0 unless a flow of this version waits for the event type.
    cdef public list triggers
    cdef public bint consumed
    cdef public bint uses_key_entity  # A triggered flow starts on the key's primary entity.
    cdef bint has_schema
    cdef object struct_type
    cdef object decode_struct
    cdef Projection projection
    cdef tuple read_fields  # The fields that flows read, or None for all fields.
    cdef tuple struct_attributes  # The attribute of `struct_type` that holds each of `read_fields`.

    cdef object decode_payload(self, Span value, bint all_fields)
    cdef object decode_full_payload(self, Span value, bint all_fields)
    cdef int validate_payload(self, Span value) except -1


@cython.final
cdef class CompiledFlow:
    cdef readonly str id
    cdef readonly bint atomic
    cdef public bint is_generated  # A front end generated the flow, so its errors report their own step.
    cdef public Op first_op
    cdef public dict resume_points
    cdef public list variable_names  # Indexed by slot.
    cdef public list empty_slots  # ABSENT for each slot.
    cdef public tuple local_slots
    cdef public tuple shared_slots  # (slot, variable name) pairs.
    cdef public EntityKind entity
    cdef public bytes part
    cdef public bint has_scan
    cdef public bint can_wait
    cdef public Node deadline
    cdef public Route completed_route
    cdef public Route failed_route
    cdef public str undo_failed_code
    cdef public Py_ssize_t success_counter
    cdef public Py_ssize_t failure_counter
    cdef public bint needs_event
    cdef public bint reads_builtins  # The flow reads `$key`, `$event`, `$depth`, `$now` or `$run`.
    # The slot of each built-in variable, or -1 if the flow does not read that variable.
    cdef public int key_slot, event_slot, depth_slot, now_slot, run_slot
    cdef public int error_slot, part_slot, exists_slot


@cython.final
cdef class Trigger:
    cdef CompiledFlow flow
    cdef Node when
    cdef bint owns_reply


@cython.final
cdef class CompiledProgram:
    cdef readonly object version
    cdef readonly str digest
    cdef readonly dict flows
    cdef readonly dict routes
    cdef readonly dict entity_kinds
    cdef public tuple boot_flows
    cdef public frozenset repeated_boot_flows
    # If these two are None, pending timers are unaffected by this version. See `compiler/timer_migration.py`.
    cdef public dict timer_definitions  # By `TimerDefinition.key`.
    cdef public object map_earlier_timers
    cdef list route_cache  # Direct-mapped cache of recently used routes.
    cdef Py_ssize_t event_bytes, key_bytes, entity_bytes, run_bytes, list_padding
    cdef long long cost, chain_depth, deliveries, strands, call_depth, early_events, runs_per_key
    cdef long long entities_ms, event_ids_ms

    cdef Route find_route(self, bytes name)
    cdef Route find_cached_route(self, Span name)
