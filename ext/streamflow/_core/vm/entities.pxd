cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.spans cimport Span
from streamflow._core.state.row_cache cimport Row
from streamflow._core.state.timers cimport Timer
from streamflow._core.vm.compiled_program cimport CompiledFlow, EntityKind
from streamflow._core.vm.execution_context cimport ExecutionContext


@cython.final
cdef class Entity(Row):
    cdef str kind
    cdef object state
    cdef dict fields
    cdef dict gates
    cdef dict timers  # By timer name, or None if there are no timers.
    cdef long long since  # The shard time of the last state transition.
    cdef int size
    cdef int version  # The number of activated versions whose upgrades have been applied.
    cdef bint is_provisional  # See the operation `MarkProvisional`.


@cython.final
cdef class EntityUpdate:
    # The uncommitted state of one entity in the current transaction.
    cdef Entity entity
    cdef EntityKind kind
    cdef object state, fields, gates
    cdef Py_ssize_t size
    cdef list timer_changes  # (name, due time or None to cancel, target)
    cdef bytes original_fields  # Packed fields before the update; set only while tracing.
    cdef bint is_new, create, is_written, is_dropped
    cdef bint is_provisional  # The flow executed `MarkProvisional` on this entity.


@cython.final
cdef class Transaction:
    cdef ExecutionContext context
    cdef list slots
    cdef EntityUpdate current_update
    cdef EntityUpdate first_update  # Reused across flows, because most flows access one entity.
    cdef dict other_updates  # By row key.
    cdef bytes part
    cdef Buffer key_buffer
    # Buffer sizes at the start of the flow, which `roll_back` restores.
    cdef Py_ssize_t published_mark, side_outputs_mark, local_queue_mark, history_mark

    cdef dict run_flow(self, CompiledFlow flow, object input, bytes part, object event)
    cdef int enter_flow(self, CompiledFlow flow, object input, object event) except -1
    cdef int leave_flow(self, CompiledFlow flow) except -1
    cdef Span build_row_key(self, Span key, Span part) except *
    cdef Entity find_entity(self, Span row_key)
    cdef int select_entity(self, EntityKind kind, Span key, bytes part, bint create) except -1
    cdef inline void set_entity_variables(self, object state, object fields, object gates) noexcept
    cdef int save_entity_variables(self) except -1
    cdef int drop_entity(self) except -1
    cdef int validate_update(self, EntityUpdate update) except -1
    cdef int commit_update(self, EntityUpdate update) except -1
    cdef int roll_back(self) except -1
    cdef int clear_updates(self) except -1


cdef bytes encode_part_name(ExecutionContext context, object part)
cdef Row decode_entity(object owner, bytes row_key, bytes data)
cdef int upgrade_entity(ExecutionContext context, Entity entity) except -1
cdef object find_timer_definition(dict definitions, Entity entity, str name)
cdef str find_timer_name(Entity entity, Timer timer, str original_name)
