"""Operations that are valid in both atomic and durable flows. `streamflow.program.ops` defines their semantics."""

cimport cython

from streamflow._core.base.buffer cimport Buffer
from streamflow._core.base.hashing cimport compute_partition
from streamflow._core.base.records cimport EVENT, NO_KEY, NO_VALUE, PUBLISH, Header, add_record, view_record
from streamflow._core.base.spans cimport Span, copy_span, make_empty_span, view_bytes
from streamflow._core.expressions.evaluator cimport Frame, Node, consume_fuel
from streamflow._core.values.json_writer cimport write_json
from streamflow._core.values.values cimport ABSENT, EvalError, LimitError, describe_value, estimate_packed_size
from streamflow._core.vm.compiled_program cimport INPUT_SLOT, Op, Route
from streamflow._core.vm.counters cimport register_counter
from streamflow._core.vm.execution_context cimport ExecutionContext
from streamflow._core.vm.flow_errors cimport make_error, make_json_size_error, wrap_error
from streamflow._core.vm.origins cimport encode_origin

import re

from streamflow._core.base.records import pack_headers, pack_record
from streamflow._core.values.json_writer import JsonSizeError
from streamflow.error_messages import ErrorMessage

cdef object match_topic_name = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}").fullmatch


@cython.final
cdef class Step(Op):
    cdef Py_ssize_t counter

    def __init__(self, op, plan):
        self.counter = register_counter(("step", plan.flow.id, op.name))

    cdef Op run(self, Frame frame):
        (<ExecutionContext>frame).batch.increment_counter(self.counter)
        if (<ExecutionContext>frame).is_traced():
            (<ExecutionContext>frame).add_history("step", self.step, {})
        return self.next


@cython.final
cdef class Jump(Op):
    cdef str label

    def __init__(self, op, plan):
        self.label = op.target

    def resolve_labels(self, labels):
        self.next = labels[self.label]


@cython.final
cdef class Branch(Op):
    cdef Node condition
    cdef bint when
    cdef str label
    cdef Op target

    def __init__(self, op, plan):
        self.condition = plan.compile_expr(op.condition)
        self.when = op.when
        self.label = op.target

    def resolve_labels(self, labels):
        self.target = labels[self.label]

    cdef Op run(self, Frame frame):
        return self.target if self.condition.test(frame) == self.when else self.next


@cython.final
cdef class Raise(Op):
    cdef Node error

    def __init__(self, op, plan):
        self.error = plan.compile_expr(op.error)

    cdef Op run(self, Frame frame):
        overrides = self.error.eval(frame)
        if type(overrides) is not dict:
            raise EvalError(f"an error must be a map, not {describe_value(overrides)}")
        cdef Py_ssize_t limit = (<ExecutionContext>frame).turn.program.run_bytes
        if estimate_packed_size(overrides, limit) > limit:
            raise LimitError(
                ErrorMessage(
                    "the error's size exceeds limits.run_bytes ({limit:,}): the estimate is at least {size:,} bytes",
                    limit=limit,
                    size=estimate_packed_size(overrides, limit),
                )
            )
        cdef dict error = make_error(None, "", self.step, 500, "internal")
        error.update({name: value for name, value in (<dict>overrides).items() if value is not None})
        error["code"] = str(error["status"] if error["code"] is None else error["code"])
        error["message"] = convert_to_text(error["message"], frame)
        raise wrap_error(error)


cdef str convert_to_text(object value, Frame frame):
    return value if type(value) is str else encode_payload(value, frame).decode("utf-8", "replace")


cdef bytes encode_payload(object value, Frame frame):
    """Returns bytes unchanged, a string as UTF-8, and any other value as JSON."""
    if type(value) is bytes:
        return value
    if type(value) is str:
        estimate_packed_size(value, 0)
        return (<str>value).encode()
    cdef Buffer out = Buffer.__new__(Buffer)
    try:
        write_json(value, out, (<ExecutionContext>frame).turn.program.event_bytes)
    except JsonSizeError:
        raise make_json_size_error((<ExecutionContext>frame).turn.program) from None
    return out.take_bytes()


cdef bytes encode_event_type(object name):
    if type(name) is not str or not 0 < len(name) <= 200 or not name.isprintable():
        raise EvalError(f"an event type must be a name of up to 200 characters, not {describe_value(name)}")
    return (<str>name).encode()


@cython.final
cdef class Emit(Op):
    cdef Route route
    cdef Node type
    cdef Node data
    cdef Node key
    cdef bint deliver

    def __init__(self, op, plan):
        if isinstance(op.type, str):
            self.route = plan.get_route(op.type)
        else:
            self.type = plan.compile_expr(op.type)
        self.data = plan.compile_expr(op.data)
        self.key = plan.compile_expr(op.key)
        self.deliver = op.deliver

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef Route route = self.route
        cdef Span key = context.turn.key
        if route is None:
            route = context.latest_program.find_route(encode_event_type(self.type.eval(frame)))
        if self.key is not None:
            encoded_key = context.encode_key(self.key.eval(frame))
            key = view_bytes(encoded_key)
        context.emit_event(route, key, self.data, None, self.deliver)
        return self.next


@cython.final
cdef class Publish(Op):
    cdef Node topic, value, key, headers, partition

    def __init__(self, op, plan):
        self.topic = plan.compile_expr(op.topic)
        self.value = plan.compile_expr(op.value)
        self.key = plan.compile_expr(op.key)
        self.headers = plan.compile_expr(op.headers)
        self.partition = plan.compile_expr(op.partition)

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        topic = self.topic.eval(frame)
        if type(topic) is not str or not match_topic_name(topic):
            raise EvalError(f"{describe_value(topic)} cannot be a topic: use letters, digits, '.', '_' and '-'")
        cdef bytes name = topic.encode(), headers = context.turn.trace_headers
        cdef bytes value = evaluate_optional_bytes(self.value, frame), key = evaluate_optional_bytes(self.key, frame)
        header_map = None if self.headers is None else self.headers.eval(frame)
        if header_map is not None and header_map is not ABSENT:
            if type(header_map) is not dict:
                raise EvalError(f"headers must be a map, not {describe_value(header_map)}")
            estimate_packed_size(header_map, context.turn.program.event_bytes)
            headers += pack_headers([(str(field), encode_payload(item, frame)) for field, item in header_map.items()])
        cdef Py_ssize_t size = len(value or b"") + len(key or b"") + len(headers)
        if size > context.turn.program.event_bytes:
            raise LimitError(
                ErrorMessage(
                    "a record for the topic {topic} exceeds limits.event_bytes ({limit:,}): it has {size:,} bytes",
                    topic=topic,
                    limit=context.turn.program.event_bytes,
                    size=size,
                )
            )
        partition = None if self.partition is None else self.partition.eval(frame)
        if partition is None or partition is ABSENT:
            partition = -1
        elif type(partition) is not int or not 0 <= partition < 1 << 31:
            raise EvalError(
                ErrorMessage(
                    "partition must be an integer from 0 to 2,147,483,647, not {value}", value=describe_value(partition)
                )
            )
        consume_fuel(frame, 10 + (size >> 6))
        cdef Header* record = add_record(
            context.batch.published,
            PUBLISH,
            view_bytes(name),
            make_empty_span(),
            make_empty_span() if key is None else view_bytes(key),
            view_bytes(headers),
            make_empty_span() if value is None else view_bytes(value),
        )
        record.flags = (NO_KEY if key is None else 0) | (NO_VALUE if value is None else 0)
        record.time = context.now
        record.partition = partition
        if context.is_traced():
            context.add_history("emit", self.step, {"topic": topic, "to": key, "data": value})
        return self.next


cdef bytes evaluate_optional_bytes(Node node, Frame frame):
    value = None if node is None else node.eval(frame)
    return None if value is None or value is ABSENT else encode_payload(value, frame)


@cython.final
cdef class DeadLetter(Op):
    cdef str reason
    cdef Node message, type, data, headers

    def __init__(self, op, plan):
        self.reason = op.reason
        self.message = plan.compile_expr(op.message)
        self.type = plan.compile_expr(op.type)
        self.data = plan.compile_expr(op.data)
        self.headers = plan.compile_expr(op.headers)
        if op.data is None and (op.type is not None or not plan.flow.atomic):
            plan.require_full_input()

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        message = convert_to_text(self.message.eval(frame), frame)
        consume_fuel(frame, 50)
        if self.type is None and self.data is None and context.input.record != NULL:
            consume_fuel(frame, context.input.record.size >> 6)
            context.add_dead_letter(view_record(context.input.record), self.reason, message)
        else:
            name = context.turn.flow.id if self.type is None else convert_to_text(self.type.eval(frame), frame)
            data = frame.slots[INPUT_SLOT] if self.data is None else self.data.eval(frame)
            if self.headers is None:
                context.add_dead_letter_event(name, data, self.reason, message)
            else:
                headers = [(header, text.encode()) for header, text in self.headers.eval(frame).items()]
                record = pack_record(EVENT, name, copy_span(context.turn.key), data, headers, context.now)
                context.add_dead_letter(view_bytes(record), self.reason, message)
        return self.next


@cython.final
cdef class Note(Op):
    cdef str kind
    cdef Node data

    def __init__(self, op, plan):
        self.kind = op.kind
        self.data = plan.compile_expr(op.data)

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef long long fuel = frame.fuel
        if context.is_traced():
            try:
                data = self.data.eval(frame)
                if estimate_packed_size(data, context.turn.program.run_bytes) > context.turn.program.run_bytes:
                    data = "(too large to show)"
            except EvalError as failure:
                data = f"({failure})"
            frame.fuel = fuel  # Tracing must not affect execution, so the evaluation is free.
            context.add_history("note", self.step, {"name": self.kind, "data": data})
        return self.next


@cython.final
cdef class Outcome(Op):
    cdef Py_ssize_t counter
    cdef str name

    def __init__(self, op, plan):
        self.counter = register_counter(("outcome", plan.flow.id, op.name))
        self.name = op.name

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        if context.turn.flow.atomic:
            context.turn.outcome_counter = self.counter
        else:
            context.batch.increment_counter(self.counter)
            if context.is_traced():
                context.add_history("outcome", self.step, {"outcome": self.name})
        return self.next


@cython.final
cdef class Send(Op):
    cdef bytes flow
    cdef Node input, key, part, type, origin

    def __init__(self, op, plan):
        self.flow = op.flow.encode()
        self.input = plan.compile_expr(op.input)
        self.key = plan.compile_expr(op.key)
        self.part = plan.compile_expr(op.part)
        self.type = plan.compile_expr(op.type)
        self.origin = plan.compile_expr(op.origin)

    cdef Op run(self, Frame frame):
        cdef ExecutionContext context = <ExecutionContext>frame
        cdef Span key = context.turn.key
        cdef int shard = context.shard
        if self.key is not None:
            encoded_key = context.encode_key(self.key.eval(frame))
            key = view_bytes(encoded_key)
            shard = compute_partition(key, context.shards, context.crc32)
        name = self.flow if self.type is None else encode_event_type(self.type.eval(frame))
        part = None if self.part is None else self.part.eval(frame)
        input = self.input.eval(frame)
        origin = None if self.origin is None else self.origin.eval(frame)
        cdef bytes trace_headers = context.turn.trace_headers
        cdef int depth = context.input.depth
        if origin is not None and origin is not ABSENT:
            # `send_message` gives the message the turn's headers, and a depth one greater than the input's.
            context.turn.trace_headers = encode_origin(origin)
            context.input.depth = origin["depth"] - 1
        try:
            context.send_message(shard, self.flow, name, key, input, part, None)
        finally:
            context.turn.trace_headers = trace_headers
            context.input.depth = depth
        return self.next
