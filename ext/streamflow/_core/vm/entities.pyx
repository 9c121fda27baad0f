# cython: boundscheck=False, wraparound=False
"""Entity rows, and the transaction that applies an atomic flow's changes completely or not at all."""

from cpython.dict cimport PyDict_Copy, PyDict_Next
from cpython.object cimport PyObject

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.cpython_internals cimport get_dict_keys, set_field, set_list_item
from streamflow._core.base.intrinsics cimport prefetch
from streamflow._core.base.spans cimport Span, copy_span, spans_equal, view_bytes
from streamflow._core.state.row_cache cimport Row
from streamflow._core.state.row_keys cimport write_entity_key
from streamflow._core.state.row_schemas cimport RowSchema
from streamflow._core.state.timers cimport Timer
from streamflow._core.values.values cimport (
    ABSENT,
    EvalError,
    LimitError,
    describe_value,
    estimate_packed_size,
    get_type_name,
    pack_value,
    unpack_value,
)
from streamflow._core.vm.assign cimport clear_undo_log, revert_changes
from streamflow._core.vm.compiled_program cimport (
    FIELDS_SLOT,
    GATES_SLOT,
    INPUT_SLOT,
    STATE_SLOT,
    CompiledFlow,
    CompiledProgram,
    EntityKind,
)
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.flow_errors cimport convert_failure

from streamflow._core.vm.counters import COUNTER_LABELS
from streamflow.error_messages import ErrorMessage
from streamflow.errors import CorruptLog

cdef dict NO_GATES = {}
cdef Py_ssize_t UNLIMITED = 1LL << 60
cdef Py_ssize_t HEADER_ITEMS = 6
cdef Py_ssize_t MAX_TIMERS = 10_000


cdef bytes encode_part_name(ExecutionContext context, object part):
    if type(part) is not str:
        raise EvalError(f"the name of an entity must be a string, not {describe_value(part)}")
    if estimate_packed_size(part, 0) > 8 * context.turn.program.key_bytes:
        raise EvalError(
            ErrorMessage(
                "the entity name {name} exceeds {max_bytes:,} bytes, 8 times limits.key_bytes ({limit:,})",
                name=describe_value(part),
                max_bytes=8 * context.turn.program.key_bytes,
                limit=context.turn.program.key_bytes,
            )
        )
    return (<str>part).encode()


cdef inline void prefetch_map(PyObject* map, int stage) noexcept:
    cdef Py_ssize_t position = 0
    cdef PyObject* value
    if stage == 0:
        prefetch(<char*>map - 16)
        prefetch(<char*>map + 32)
    elif stage == 1:
        for position in range(3):
            prefetch(get_dict_keys(map) + 64 * position)
    else:
        while position < 8 and PyDict_Next(<object>map, &position, NULL, &value):
            prefetch(value)


@cython.final
@cython.no_gc
cdef class Entity(Row):
    cdef bytes encode_row(self, object owner):
        """Packs `HEADER_ITEMS` header values, each field's value, and each timer's relative due time and number.

        The row of a provisional entity ends with one more item, True.
        """
        cdef Py_ssize_t index = HEADER_ITEMS, timers = 0 if self.timers is None else len(self.timers)
        cdef list row = [None] * (HEADER_ITEMS + len(self.fields) + 2 * timers)
        row[0] = (<ExecutionContext>owner).schemas.encode_reference(self.kind, self.state, self.fields, self.timers)
        row[1] = self.since
        row[2] = self.expires
        row[3] = self.size
        row[4] = self.version
        row[5] = self.gates
        for value in self.fields.values():
            row[index] = value
            index = index + 1
        if timers:
            for timer in self.timers.values():
                row[index] = (<Timer>timer).due - self.since
                row[index + 1] = (<Timer>timer).number
                index = index + 2
        if self.is_provisional:
            row.append(True)
        return pack_value(row)

    cdef Py_ssize_t estimate_memory(self) noexcept:
        return 520 + 5 * self.size + (0 if self.timers is None else 200 + 120 * len(self.timers))

    cdef void prefetch_contents(self, int stage) noexcept:
        if stage == 0:
            prefetch(<PyObject*>self.row_key)
            prefetch(<char*><PyObject*>self.row_key + 48)
        prefetch_map(<PyObject*>self.fields, stage)
        if self.timers is not None:
            prefetch_map(<PyObject*>self.timers, stage)

    cdef bint can_pack_early(self) noexcept:
        cdef Py_ssize_t position = 0
        cdef PyObject* timer
        while self.timers is not None and PyDict_Next(self.timers, &position, NULL, &timer):
            if (<Timer>timer).is_unsaved:  # The timer wheel refers to this object, so it must stay in memory.
                return False
        return True

    cdef int release_resources(self, object owner) except -1:
        # The upgrade comes first, so that the cancelled timers do not depend on whether a view has read the row.
        upgrade_entity(<ExecutionContext>owner, self)
        cancel_timers(<ExecutionContext>owner, self)
        return (<ExecutionContext>owner).adjust_entity_count(self.kind, self.state, -1)


cdef Row decode_entity(object owner, bytes row_key, bytes data):
    cdef Entity entity = Entity.__new__(Entity)
    cdef list row = unpack_value(data)
    cdef RowSchema schema = (
        (<ExecutionContext>owner).schemas.resolve_reference(row[0]) if len(row) >= HEADER_ITEMS else None
    )
    cdef Py_ssize_t index = HEADER_ITEMS
    cdef Timer timer
    cdef Py_ssize_t item_count = 0 if schema is None else HEADER_ITEMS + len(schema.fields) + 2 * len(schema.timers)
    entity.is_provisional = len(row) == item_count + 1 and row[item_count] is True
    if schema is None or len(row) != item_count + entity.is_provisional:
        raise CorruptLog(f"entity row {row_key!r} has {len(row)} items, which does not match its row schema")
    entity.kind = schema.kind
    entity.state = schema.state
    entity.fields = PyDict_Copy(schema.empty_fields)
    entity.since = row[1]
    entity.expires = row[2]
    entity.size = row[3]
    entity.version = row[4]
    entity.gates = row[5] or NO_GATES
    for field in schema.fields:
        set_field(entity.fields, field, row[index])
        index += 1
    if schema.timers:
        entity.timers = {}
        for timer_name in schema.timers:
            entity.timers[timer_name] = timer = Timer.__new__(Timer)
            timer.due = entity.since + <long long>row[index]
            timer.number = row[index + 1]
            index = index + 2
    return entity


cdef int upgrade_entity(ExecutionContext context, Entity entity) except -1:
    """Applies each newer version's state renames, new fields and timer changes in order.

    Views call this function too, so it modifies only `entity`, and the result is independent of when the row is read.
    """
    cdef CompiledProgram program
    cdef EntityKind kind
    while entity.version < len(context.versions):
        program = context.load_program(context.versions[entity.version])
        entity.state = context.get_renamed_states(entity.version).get(entity.state, entity.state)
        kind = program.entity_kinds.get(entity.kind)
        if kind is not None and not kind.fields.keys() <= entity.fields.keys():
            entity.fields = kind.fields | entity.fields
            entity.size = estimate_packed_size([entity.fields, entity.gates], UNLIMITED)
        if entity.timers is not None and program.timer_definitions is not None:
            migrate_timers(entity, context.get_timer_successors(entity.version))
        entity.version += 1
    return 0


cdef int migrate_timers(Entity entity, dict successors) except -1:
    """Renames each timer of `entity` to its entry in `successors`, and removes those that must no longer fire.

    A removed timer stays in the timer wheel until it is due, and is then ignored; see `find_timer_name`.
    """
    cdef dict timers = {}
    cdef Timer timer
    for name, timer in entity.timers.items():
        successor = find_timer_definition(successors, entity, name)
        if successor is not ABSENT:
            if successor is None or successor.state is not None and successor.state != entity.state:
                continue
            name = successor.name
        # Two timers have the same successor if a stage was re-entered under a new name. The later start applies.
        if name not in timers or (<Timer>timers[name]).number < timer.number:
            timers[name] = timer
    entity.timers = timers or None
    return 0


cdef object find_timer_definition(dict definitions, Entity entity, str name):
    """Returns the value for the timer `name` of `entity` in `definitions`, a map by `TimerKey`, or else ABSENT."""
    definition = definitions.get((entity.kind, None, name), ABSENT)
    if definition is ABSENT:
        return definitions.get((entity.kind, get_part_name(entity), name), ABSENT)
    return definition


cdef str find_timer_name(Entity entity, Timer timer, str original_name):
    """Returns the name under which `entity` now holds `timer`, or None if an upgrade has removed the timer."""
    if entity is None or entity.timers is None:
        return None
    cdef Timer handle = entity.timers.get(original_name)
    if handle is not None and handle.number == timer.number:
        return original_name
    for name, handle in entity.timers.items():
        if handle.number == timer.number:
            return name
    return None


cdef int cancel_timers(ExecutionContext context, Entity entity) except -1:
    if entity.timers is not None:
        for timer in entity.timers.values():
            context.cancel_timer(<Timer>timer)
        entity.timers = None
    return 0


@cython.final
cdef class EntityUpdate:
    pass


@cython.final
cdef class Transaction:
    def __init__(self, ExecutionContext context):
        self.context = context
        self.slots = []
        self.key_buffer = Buffer()
        self.first_update = EntityUpdate.__new__(EntityUpdate)

    cdef int enter_flow(self, CompiledFlow flow, object input, object event) except -1:
        """Initializes the variables for an atomic flow or a trigger condition."""
        if len(self.slots) < len(flow.empty_slots):
            self.slots = list(flow.empty_slots)
        self.context.slots = self.slots
        self.context.turn.flow = flow
        set_list_item(self.slots, INPUT_SLOT, input)
        if flow.reads_builtins:
            self.context.set_builtin_variables(flow, event)
        return 0

    cdef int leave_flow(self, CompiledFlow flow) except -1:
        cdef Py_ssize_t slot
        for slot in range(len(flow.empty_slots)):
            set_list_item(self.slots, slot, ABSENT)
        return 0

    cdef dict run_flow(self, CompiledFlow flow, object input, bytes part, object event):
        """Executes an atomic flow in the current turn. Returns its error, or None on success."""
        cdef ExecutionContext context = self.context
        self.published_mark = context.batch.published.size
        self.side_outputs_mark = context.batch.side_outputs.size
        self.local_queue_mark = context.input.local_queue.size
        if context.is_traced():
            self.history_mark = len(context.history)
        self.part = flow.part if part is None else part
        self.enter_flow(flow, input, event)
        context.turn.outcome_counter = flow.success_counter
        if flow.entity is not None:
            self.select_entity(flow.entity, context.turn.key, self.part, True)
        cdef dict error = context.execute_strand(flow.first_op)
        if error is None and self.current_update is not None:
            self.save_entity_variables()
            try:
                self.validate_update(self.first_update)
                if self.other_updates is not None:
                    for update in self.other_updates.values():
                        self.validate_update(<EntityUpdate>update)
            except EvalError as failure:
                error = convert_failure(failure, None, context.turn.program)
        if error is not None:
            # The error is copied, because it may refer to containers that are about to be reverted.
            error = unpack_value(pack_value(error))
            self.roll_back()
            context.turn.outcome_counter = flow.failure_counter
        elif self.current_update is not None:
            self.commit_update(self.first_update)
            if self.other_updates is not None:
                for update in self.other_updates.values():
                    self.commit_update(<EntityUpdate>update)
            self.clear_updates()
        self.leave_flow(flow)
        context.batch.increment_counter(context.turn.outcome_counter)
        if context.is_traced():
            context.add_history("outcome", None, {"outcome": COUNTER_LABELS[context.turn.outcome_counter][2]})
        return error

    cdef Span build_row_key(self, Span key, Span part) except *:
        """Returns the entity's row key, valid until the next call. `row_keys.pxd` documents the format."""
        return write_entity_key(self.key_buffer, key, part)

    cdef Entity find_entity(self, Span row_key):
        cdef ExecutionContext context = self.context
        cdef Entity entity = <Entity>context.cache.get_cached_row(row_key)
        if entity is None or entity.is_deleted or entity.expires:
            entity = <Entity>context.cache.get_row(copy_span(row_key), context.now)
        if entity is not None and entity.version < len(context.versions):
            upgrade_entity(context, entity)
        return entity

    cdef int select_entity(self, EntityKind kind, Span key, bytes part, bint create) except -1:
        cdef ExecutionContext context = self.context
        cdef CompiledFlow flow = context.turn.flow
        cdef Span row_key = self.build_row_key(key, view_bytes(part))
        cdef EntityUpdate update = self.first_update
        cdef Entity entity
        if self.current_update is not None:
            self.save_entity_variables()
            if not spans_equal(view_bytes(update.entity.row_key), row_key):
                if self.other_updates is None:
                    self.other_updates = {}
                row_key_bytes = copy_span(row_key)
                update = self.other_updates.get(row_key_bytes)
                if update is None:
                    update = self.other_updates[row_key_bytes] = EntityUpdate.__new__(EntityUpdate)
        entity = update.entity
        if entity is None:
            entity = self.find_entity(row_key)
            update.is_new = entity is None
            if entity is None:
                entity = Entity.__new__(Entity)
                entity.row_key = copy_span(row_key)
                entity.kind = kind.name
                entity.version = len(context.versions)
                entity.state = kind.initial_state
                entity.fields = kind.fields
                entity.gates = NO_GATES
                entity.size = kind.size
            update.entity = entity
            update.kind = kind
            update.create = create
            update.is_written = False
            update.is_dropped = False
            update.is_provisional = False
            if entity.is_provisional:  # An earlier version may have created it, with other initial contents.
                self.set_entity_variables(kind.initial_state, kind.fields, NO_GATES)
                context.turn.state_size = kind.size
            else:
                self.set_entity_variables(entity.state, entity.fields, entity.gates)
                context.turn.state_size = entity.size
            if context.is_traced():
                update.original_fields = pack_value(entity.fields)
        else:
            update.create |= create
            self.set_entity_variables(update.state, update.fields, update.gates)
            update.state = update.fields = update.gates = None
            context.turn.state_size = update.size
        self.current_update = update
        context.turn.entity_written = update.is_written
        context.turn.mutable_fields = NULL if flow.has_scan else <PyObject*>entity.fields
        if flow.part_slot >= 0:
            self.slots[flow.part_slot] = part.decode()
        if flow.exists_slot >= 0:
            self.slots[flow.exists_slot] = not (update.is_new or update.is_dropped or entity.is_provisional)
        return 0

    cdef inline void set_entity_variables(self, object state, object fields, object gates) noexcept:
        set_list_item(self.slots, STATE_SLOT, state)
        set_list_item(self.slots, FIELDS_SLOT, fields)
        set_list_item(self.slots, GATES_SLOT, gates)

    cdef int save_entity_variables(self) except -1:
        cdef EntityUpdate update = self.current_update
        update.state = self.slots[STATE_SLOT]
        update.gates = self.slots[GATES_SLOT]
        update.fields = self.slots[FIELDS_SLOT]
        update.size = self.context.turn.state_size
        update.is_written = self.context.turn.entity_written
        return 0

    cdef int drop_entity(self) except -1:
        cdef EntityUpdate update = self.current_update
        update.is_dropped = True
        update.create = False
        self.context.turn.entity_written = False
        update.timer_changes = None
        self.set_entity_variables(update.kind.initial_state, update.kind.fields, NO_GATES)
        self.context.turn.state_size = update.kind.size
        if self.context.turn.flow.exists_slot >= 0:
            self.slots[self.context.turn.flow.exists_slot] = False
        return 0

    cdef int validate_update(self, EntityUpdate update) except -1:
        cdef Py_ssize_t limit = self.context.turn.program.entity_bytes
        if type(update.fields) is not dict or type(update.gates) is not dict:
            raise EvalError(
                ErrorMessage(
                    "an entity's fields and gates must be maps, not {fields} and {gates}",
                    fields=get_type_name(update.fields),
                    gates=get_type_name(update.gates),
                )
            )
        if type(update.state) is not str and update.state is not None:
            raise EvalError(f"a state must be a string, not {describe_value(update.state)}")
        if update.size > limit and update.is_written:
            update.size = estimate_packed_size([update.state, update.fields, update.gates], limit)
            if update.size > limit:
                raise LimitError(
                    ErrorMessage(
                        "the entity's size would exceed limits.entity_bytes ({limit:,}): the estimate is at least "
                        "{size:,} bytes",
                        limit=limit,
                        size=update.size,
                    )
                )
        if (
            update.timer_changes is not None
            and len(update.timer_changes) + len(update.entity.timers or ()) > MAX_TIMERS
        ):
            raise LimitError(
                ErrorMessage(
                    "an entity would have more than {limit:,} timers: it has {count:,}, and the flow changes "
                    "{change_count:,}",
                    limit=MAX_TIMERS,
                    count=len(update.entity.timers or ()),
                    change_count=len(update.timer_changes),
                )
            )
        return 0

    cdef int commit_update(self, EntityUpdate update) except -1:
        cdef ExecutionContext context = self.context
        cdef Entity entity = update.entity
        cdef bint is_modified = update.is_written or update.timer_changes is not None
        cdef bint needs_creation = (
            update.is_new or update.is_dropped or entity.is_provisional and not update.is_provisional
        )
        if not is_modified and not (update.create and needs_creation):
            if update.is_dropped and not update.is_new:
                context.cache.delete_row(entity)
                if context.is_traced():
                    context.add_history("change", None, {"part": get_part_name(entity), "dropped": True})
            return 0
        if context.is_traced():
            record_change_history(context, update)
        if update.is_dropped:
            cancel_timers(context, entity)
        if needs_creation or entity.is_provisional or update.state is not entity.state and update.state != entity.state:
            entity.is_provisional = update.is_provisional and not is_modified
            apply_state_change(context, update)
        entity.fields = <dict>update.fields
        entity.gates = <dict>update.gates
        entity.size = max(update.size, 0)
        if entity.expires:
            cancel_timers(context, entity)
        elif update.timer_changes is not None:
            apply_timer_changes(context, entity, update.timer_changes)
        return context.cache.add_row(entity) if update.is_new else context.cache.mark_dirty(entity)

    cdef int roll_back(self) except -1:
        cdef ExecutionContext context = self.context
        revert_changes(context)
        context.batch.published.size = self.published_mark
        context.batch.side_outputs.size = self.side_outputs_mark
        context.input.local_queue.size = self.local_queue_mark
        if context.is_traced():
            reverted_kinds = ("emit", "dead_letter")
            recent = context.history[self.history_mark:]
            context.history[self.history_mark:] = [entry for entry in recent if entry["kind"] not in reverted_kinds]
        return self.clear_updates()

    cdef int clear_updates(self) except -1:
        cdef EntityUpdate first = self.first_update
        first.entity = first.state = first.fields = first.gates = first.timer_changes = None
        self.current_update = self.other_updates = None
        self.context.turn.release_entity()
        clear_undo_log(self.context)
        return 0


cdef int apply_state_change(ExecutionContext context, EntityUpdate update) except -1:
    cdef Entity entity = update.entity
    if not update.is_new:
        context.adjust_entity_count(entity.kind, entity.state, -1)
    entity.state = update.state
    entity.since = context.now
    entity.expires = 0
    context.adjust_entity_count(entity.kind, entity.state, 1)
    if entity.is_provisional or entity.state in update.kind.terminal_states:
        entity.expires = context.now + max(context.latest_program.entities_ms, 1)
        context.expiry_index.schedule_expiry(entity.expires, entity.row_key)
        context.cache.eviction_candidates.append(entity)
    return 0


cdef int apply_timer_changes(ExecutionContext context, Entity entity, list changes) except -1:
    cdef dict timers = entity.timers or {}
    for name, due, target in changes:
        old_timer = timers.pop(name, None)
        context.cancel_timer(<Timer>old_timer)
        if due is not None:
            timers[name] = context.start_timer(due, target, False)
        if context.is_traced() and (due is not None or old_timer is not None):
            action = "cancelled" if due is None else "started"
            context.add_history("timer", None, {"name": name, "action": action, "due": due})
    entity.timers = timers or None
    return 0


cdef str get_part_name(Entity entity):
    return entity.row_key.partition(b"\xff")[2].decode()


cdef int record_change_history(ExecutionContext context, EntityUpdate update) except -1:
    cdef Entity entity = update.entity
    original = unpack_value(update.original_fields)
    change = {
        "fields": {name: value for name, value in update.fields.items() if original.get(name, ABSENT) != value},
        "removed": [name for name in original if name not in update.fields],
        "gates": {name: value for name, value in update.gates.items() if entity.gates.get(name) != value},
    }
    if update.is_new or update.state != entity.state or any(change.values()):
        transition = {
            "part": get_part_name(entity),
            "from": None if update.is_new else entity.state,
            "state": update.state,
        }
        context.add_history("change", None, transition | change)
    return 0
