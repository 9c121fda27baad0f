# cython: boundscheck=False, wraparound=False
"""The `Assign` operation, and the undo log that reverts its in-place writes.

Values are immutable to flows, but a container with a single reference is modified in place, so the cost of an append
does not depend on the list's length. In-place writes to an entity's fields are recorded in the turn's undo log and
reverted if the flow fails.

Whether a container is shared depends on the cache, because a row that is decoded from the store shares nothing.
Copies therefore consume no fuel. They count against `MAX_COPIED_ITEMS`, and the journal records the write at which
that limit was exceeded.
"""

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

cimport cython

from streamflow._core.base.cpython_internals cimport as_int64, get_field, get_refcount, set_field, set_list_item
from streamflow._core.expressions.evaluator cimport Constant, Frame, Node, consume_fuel
from streamflow._core.values.values cimport ABSENT, EvalError, LimitError, describe_value, estimate_packed_size
from streamflow._core.vm.compiled_program cimport FIELDS_SLOT, GATES_SLOT, STATE_SLOT, Op
from streamflow._core.vm.execution_context cimport ExecutionContext

import sys

from streamflow.error_messages import ErrorMessage

cdef long long MAX_COPIED_ITEMS = 100_000_000
cdef bytes COPY_LIMIT_MARKER = b"#copies"


cdef struct UndoEntry:
    PyObject* container  # Borrowed: owned by the entity, or by the `old_value` of a later entry.
    PyObject* key  # None if the write appended to a list.
    PyObject* old_value  # ABSENT for a new map key; the previous length for an append.


cdef int revert_changes(ExecutionContext context) except -1:
    cdef UndoEntry* changes = <UndoEntry*>context.turn.undo_log.data
    cdef Py_ssize_t i
    for i in reversed(range(context.turn.undo_log.size // sizeof(UndoEntry))):
        container = <object>changes[i].container
        key = <object>changes[i].key
        old_value = <object>changes[i].old_value
        if key is None:
            del container[<Py_ssize_t>old_value:]
        elif old_value is ABSENT and type(container) is dict:
            del container[key]
        else:
            container[key] = old_value
    clear_undo_log(context)
    return 0


cdef void clear_undo_log(ExecutionContext context) noexcept:
    cdef UndoEntry* changes = <UndoEntry*>context.turn.undo_log.data
    cdef Py_ssize_t i
    for i in range(context.turn.undo_log.size // sizeof(UndoEntry)):
        Py_XDECREF(changes[i].key)
        Py_XDECREF(changes[i].old_value)
    context.turn.undo_log.size = 0


cdef inline int log_change(ExecutionContext context, PyObject* container, object key, object old_value) except -1:
    (<UndoEntry*>context.turn.undo_log.reserve(sizeof(UndoEntry)))[0] = UndoEntry(
        container, <PyObject*>key, <PyObject*>old_value
    )
    context.turn.undo_log.size += sizeof(UndoEntry)
    Py_INCREF(key)
    Py_INCREF(old_value)
    return 0


cdef inline PyObject* get_item(PyObject* container, object key) except? NULL:
    cdef long long index
    if type(key) is str:
        return get_field(<object>container, key)
    if key is not None and as_int64(key, &index) and index < len(<list>container):
        return PyList_GET_ITEM(<object>container, index)
    return NULL


cdef inline bint is_container_for(PyObject* container, object key) noexcept:
    return container != NULL and type(<object>container) is (dict if type(key) is str else list)


@cython.final
cdef class Assign(Op):
    cdef int slot
    cdef Node value
    cdef tuple path
    cdef tuple constant_keys  # The evaluated `path` if every element is constant, otherwise None.
    cdef bint skip_absent
    cdef bint writes_entity

    def __init__(self, op, plan):
        self.slot = plan.resolve_slot(op.variable)
        self.value = plan.compile_expr(op.value)
        self.path = tuple([plan.compile_expr(part) for part in op.path])
        self.skip_absent = op.absent == "skip"
        self.writes_entity = plan.flow.atomic and self.slot in (STATE_SLOT, FIELDS_SLOT, GATES_SLOT)
        if all([type(part) is Constant and type(part.value) is str for part in self.path if part]):
            self.constant_keys = tuple([part and sys.intern(part.value) for part in self.path])

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        value = self.value.eval(frame)
        if value is ABSENT and self.skip_absent:
            return self.next
        cdef tuple keys = self.constant_keys if self.constant_keys is not None else self.evaluate_path(frame)
        cdef bint is_measured = self.writes_entity or context.turn.tracks_size
        if not keys:
            if is_measured:
                update_size_estimate(context, value, frame.slots[self.slot], self.writes_entity)
            set_list_item(frame.slots, self.slot, value)
        elif value is not ABSENT or self.has_path(frame, keys):
            self.write_path(context, keys, value, is_measured)
        context.turn.entity_written |= self.writes_entity
        return self.next

    cdef tuple evaluate_path(self, Frame frame):
        cdef list keys = []
        for part in self.path:
            key = None if part is None else (<Node>part).eval(frame)
            if part is not None and type(key) is not str and (type(key) is not int or not 0 <= key < 1 << 62):
                raise EvalError(f"cannot write at {describe_value(key)}: expected a name, or an index from 0")
            keys.append(key)
        return tuple(keys)

    cdef bint has_path(self, Frame frame, tuple keys) except -1:
        cdef PyObject* item = PyList_GET_ITEM(frame.slots, self.slot)
        for key in keys:
            if not is_container_for(item, key):
                return False
            item = get_item(item, key)
        return item != NULL

    cdef int write_path(self, ExecutionContext context, tuple keys, object value, bint is_measured) except -1:
        cdef PyObject* container = PyList_GET_ITEM(context.slots, self.slot)
        cdef PyObject* item
        cdef Py_ssize_t i, last = len(keys) - 1
        context.input.write_count += 1
        if context.input.recorded_results and context.input.recorded_results[0][:2] == (
            COPY_LIMIT_MARKER,
            context.input.write_count,
        ):
            del context.input.recorded_results[0]
            raise make_copy_limit_error()
        # Reverting a deletion would move its key to the end of the map, so a deletion operates on a copy.
        cdef bint is_logged = self.writes_entity and container == context.turn.mutable_fields and value is not ABSENT
        if not is_container_for(container, keys[0]) or get_refcount(container) > 1 + is_logged:
            context.slots[self.slot] = copy_container(context, container, keys[0])
            container = PyList_GET_ITEM(context.slots, self.slot)
            is_logged = False
        for i in range(last):
            item = get_item(container, keys[i])
            if not is_container_for(item, keys[i + 1]) or get_refcount(item) > 1:
                copy = copy_container(context, item, keys[i + 1])
                store_item(context, container, keys[i], item, copy, is_logged, is_measured)
                item = <PyObject*>copy
                is_logged = False
            container = item
        item = get_item(container, keys[last])
        if is_measured:
            update_size_estimate(context, value, ABSENT if item == NULL else <object>item, self.writes_entity)
        if value is ABSENT and type(keys[last]) is str:
            del (<dict>container)[keys[last]]
            return 0
        return store_item(
            context, container, keys[last], item, None if value is ABSENT else value, is_logged, is_measured
        )


cdef inline int update_size_estimate(
    ExecutionContext context, object new_value, object old_value, bint is_entity
) except -1:
    """Updates the turn's `state_size` estimate. The size is recomputed before a state is rejected as too large."""
    if type(new_value) is type(old_value) and (type(new_value) is int or type(new_value) is float):
        return 0
    cdef Py_ssize_t limit = context.turn.program.entity_bytes if is_entity else context.turn.program.run_bytes
    cdef Py_ssize_t size = estimate_packed_size(new_value, limit)
    if size > limit:
        raise make_size_limit_error("entity" if is_entity else "run", size, limit)
    context.turn.state_size += size if old_value is ABSENT else size - estimate_packed_size(old_value, limit)
    return consume_fuel(context, size >> 6)


cdef object make_size_limit_error(str scope, Py_ssize_t size, Py_ssize_t limit):
    return LimitError(
        ErrorMessage(
            "the {scope}'s size would exceed limits.{scope}_bytes ({limit:,}): the estimate is at least {size:,} bytes",
            scope=scope,
            limit=limit,
            size=size,
        )
    )


cdef object make_copy_limit_error():
    return LimitError(f"one input caused more than {MAX_COPIED_ITEMS:,} items of lists and maps to be copied")


cdef object copy_container(ExecutionContext context, PyObject* container, object key):
    """Returns an unshared copy of `container`, or a new container if `container` cannot be indexed by `key`."""
    if not is_container_for(container, key):
        return {} if type(key) is str else []
    context.input.copied_items += len(<object>container)
    if context.input.copied_items > MAX_COPIED_ITEMS and len(<object>container) > 64:
        if context.input.recorded_results is None:
            context.record_result(COPY_LIMIT_MARKER, context.input.write_count, b"")
        # A replay with different definitions has no recorded marker, so a higher limit bounds it.
        if context.input.recorded_results is None or context.input.copied_items > 10 * MAX_COPIED_ITEMS:
            raise make_copy_limit_error()
    return (<dict>container).copy() if type(key) is str else list(<list>container)


cdef int store_item(
    ExecutionContext context,
    PyObject* container,
    object key,
    PyObject* old_value,
    object value,
    bint is_logged,
    bint is_measured,
) except -1:
    cdef Py_ssize_t length, padding
    if old_value != NULL or type(key) is str:
        if old_value == NULL and is_measured:
            context.turn.state_size += estimate_packed_size(key, 0) + 2
        if is_logged:
            log_change(context, container, key, ABSENT if old_value == NULL else <object>old_value)
        if type(key) is str:
            set_field(<object>container, key, value)
        else:
            (<list>container)[<Py_ssize_t>key] = value
        return 0
    length = len(<list>container)
    padding = 0 if key is None else <Py_ssize_t>key - length
    if padding > context.turn.program.list_padding:
        raise EvalError(
            ErrorMessage(
                "index {index} is past the end of its list by more than limits.list_padding ({limit:,})",
                index=key,
                limit=context.turn.program.list_padding,
            )
        )
    if is_logged:
        log_change(context, container, None, length)
    if padding:
        consume_fuel(context, padding)
        (<list>container).extend([None] * padding)
        context.turn.state_size += padding
    (<list>container).append(value)
    return 0
