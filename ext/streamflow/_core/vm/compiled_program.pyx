# cython: boundscheck=False, wraparound=False
"""The executable form of one app version, populated by `streamflow.compiler.planner`.

These objects are immutable after compilation, so shards and threads share them.
"""

cimport cython

from streamflow._core.base.spans cimport Span, copy_span, spans_equal, view_bytes
from streamflow._core.expressions.evaluator cimport Frame, Node
from streamflow._core.values.values cimport DEPTH_LIMIT, EvalError, estimate_packed_size

import re
import sys
from functools import lru_cache

import msgspec
from msgspec.inspect import DictType, IntType, ListType, StructType, type_info

from streamflow._core.values.projection import build_projection
from streamflow.error_messages import ErrorMessage, get_message


RESERVED_VARIABLES = ("$input", "$state", "$fields", "$gates")

cdef object MISSING_FIELD = re.compile("Object missing required field `(.*?)`")
cdef object UNSET = msgspec.UNSET
cdef object decode_json = msgspec.json.Decoder().decode
cdef object encode_json = msgspec.json.encode
cdef object get_type_info = lru_cache(1024)(type_info)
cdef Py_ssize_t UNLIMITED = 1LL << 60


@cython.trashcan(True)
cdef class Op:
    cdef Op run(self, Frame frame):
        """Executes the operation. Returns the next operation, or None if the strand blocks or ends."""
        return self.next

    def resolve_labels(self, labels):
        """Replaces jump labels with the operations in `labels`."""


@cython.final
cdef class EntityKind:
    def __init__(self, str name, declared):
        self.name = name
        self.initial_state = declared.initial_state
        self.terminal_states = frozenset(declared.terminal_states)
        self.fields = {sys.intern(key): value for key, value in declared.fields.items()}
        self.size = estimate_packed_size(self.fields, UNLIMITED)


cdef int check_nesting(Span text) except -1:
    # msgspec's own nesting limit depends on the caller's stack depth, which differs in a replay.
    cdef Py_ssize_t i
    cdef int depth = 0
    cdef bint quoted = False, escaped = False
    cdef char byte
    for i in range(text.size):
        depth += (text.data[i] | 0x20) == c"{"
    if depth <= DEPTH_LIMIT:
        return 0
    depth = 0
    for i in range(text.size):
        byte = text.data[i]
        if escaped:
            escaped = False
        elif byte == c'"':
            quoted = not quoted
        elif quoted:
            escaped = byte == c"\\"
        else:
            depth += ((byte | 0x20) == c"{") - ((byte | 0x20) == c"}")
            if depth > DEPTH_LIMIT:
                raise EvalError(f"the data is nested more than {DEPTH_LIMIT} levels deep", code="limit")
    return 0


def coerce_integral_float(value):
    """Converts an integral float such as 4000.0 to an int. Floats of 2**53 or more may be rounded, and are kept."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2.0 ** 53 else value


cdef object coerce_declared_integers(object value, object declared_type):
    """Converts integral floats to ints wherever `declared_type`, a `msgspec.inspect` type, expects an int."""
    if type(value) is list and isinstance(declared_type, ListType):
        return [coerce_declared_integers(item, declared_type.item_type) for item in value]
    if type(value) is dict and isinstance(declared_type, DictType):
        return {name: coerce_declared_integers(item, declared_type.value_type) for name, item in value.items()}
    if type(value) is dict and isinstance(declared_type, StructType):
        field_types = {field.encode_name: field.type for field in declared_type.fields}
        return {name: coerce_declared_integers(item, field_types.get(name)) for name, item in value.items()}
    return coerce_integral_float(value) if isinstance(declared_type, IntType) else value


cdef bytes coerce_integral_floats(Route route, bytes text, object error):
    """Returns `text` with integral floats in integer fields rewritten. Raises for `error` if nothing changes."""
    if route.has_schema and "got `float`" in str(error):
        try:
            data = decode_json(text)
        except (msgspec.MsgspecError, ValueError) as decode_error:
            raise make_payload_error(route, decode_error) from None
        text = encode_json(coerce_declared_integers(data, get_type_info(route.struct_type)))
        if text != encode_json(data):
            return text
    raise make_payload_error(route, error) from None


cdef object make_payload_error(Route route, object error):
    if isinstance(error, (msgspec.ValidationError, EvalError)):
        cause = get_message(error)
        if not isinstance(cause, ErrorMessage):
            cause = MISSING_FIELD.sub(r"\1 is required", cause)
        return EvalError(
            ErrorMessage("the data of {event} is not valid: {cause}", event=route.name, cause=cause),
            code="invalid_payload",
        )
    return EvalError(f"the data of {route.name} is not JSON: {error}", code="invalid_json")


@cython.final
cdef class Route:
    """An event type, with its triggers and its payload decoder."""

    def __init__(self, str name):
        self.name = name
        self.encoded_name = name.encode()
        self.await_bit = 0
        self.triggers = []

    def configure_decoder(self, dict declared, required, field_projection):
        """Selects the payload decoder.

        `declared` maps each permitted field to its type, or is None for an event without a schema.
        `field_projection` has the fields that flows read, or is None for all fields.
        """
        self.has_schema = declared is not None
        if not self.has_schema:
            if field_projection is not None:
                self.projection = build_projection(field_projection)
                self.read_fields = tuple(field_projection)
            return
        members = {name: sys.intern(f"f{i}") for i, name in enumerate(declared)}
        fields = [
            (members[name], kind) if name in required else (members[name], kind, UNSET)
            for name, kind in declared.items()
        ]
        self.struct_type = msgspec.defstruct(
            "Data",
            fields,
            rename={member: name for name, member in members.items()},
            forbid_unknown_fields=True,
            kw_only=True,
            gc=False,
        )
        self.decode_struct = msgspec.json.Decoder(self.struct_type).decode
        if field_projection is not None:
            self.read_fields = tuple([sys.intern(name) for name in declared if name in field_projection])
            self.struct_attributes = tuple([members[name] for name in self.read_fields])

    cdef object decode_payload(self, Span value, bint all_fields):
        if self.projection is not None and not all_fields:
            try:
                data = self.projection.read_fields(value)
            except (msgspec.MsgspecError, ValueError, EvalError):
                data = None
            if data is not None:
                return data
        return self.decode_full_payload(value, all_fields)

    cdef object decode_full_payload(self, Span value, bint all_fields):
        cdef bytes text = copy_span(value)
        cdef dict data
        cdef Py_ssize_t i
        if value.size > 5 * DEPTH_LIMIT:
            check_nesting(value)
        elif self.has_schema and text == b"null":
            text = b"{}"
        try:
            if all_fields or self.read_fields is None or not self.has_schema:
                document = decode_json(text)
                if not all_fields and self.read_fields is not None and type(document) is dict:
                    document = {name: document[name] for name in self.read_fields if name in document}
                estimate_packed_size(document, UNLIMITED)
                if self.has_schema:
                    self.decode_struct(text)
                return document
            struct_value = self.decode_struct(text)
            data = {}
            for i in range(len(self.read_fields)):
                item = getattr(struct_value, self.struct_attributes[i])
                if item is not UNSET:
                    if type(item) is not str and type(item) is not float:
                        estimate_packed_size(item, UNLIMITED)
                    data[self.read_fields[i]] = item
            return data
        except (msgspec.MsgspecError, ValueError, EvalError) as error:
            text = coerce_integral_floats(self, text, error)
        return self.decode_full_payload(view_bytes(text), all_fields)

    cdef int validate_payload(self, Span value) except -1:
        cdef bytes text = copy_span(value)
        try:
            self.decode_struct(text)
            return 0
        except msgspec.MsgspecError as error:
            text = coerce_integral_floats(self, text, error)
        return self.validate_payload(view_bytes(text))


@cython.final
cdef class CompiledFlow:
    def __init__(self, str id, bint atomic):
        self.id = id
        self.atomic = atomic


@cython.final
cdef class Trigger:
    def __init__(self, CompiledFlow flow not None, Node when, bint owns_reply):
        self.flow = flow
        self.when = when
        self.owns_reply = owns_reply


@cython.final
cdef class CompiledProgram:
    def __init__(self, version):
        self.version = version
        self.digest = version.digest
        self.flows = {}
        self.routes = {}
        self.entity_kinds = {}
        limits = version.bundle.limits
        retention = version.bundle.retention
        self.event_bytes = limits.event_bytes
        self.key_bytes = limits.key_bytes
        self.entity_bytes = limits.entity_bytes
        self.run_bytes = limits.run_bytes
        self.cost = limits.cost
        self.deliveries = limits.deliveries
        self.chain_depth = min(limits.chain_depth, 0xFFFE)
        self.strands = limits.strands
        self.call_depth = limits.call_depth
        self.early_events = limits.early_events
        self.list_padding = limits.list_padding
        self.runs_per_key = limits.runs_per_key
        self.entities_ms = retention.entities_ms
        self.event_ids_ms = retention.event_ids_ms

    cdef Route find_route(self, bytes name):
        """Returns the route of the event type `name`. An unknown type gets a route without triggers."""
        return self.routes.get(name) or Route(name.decode("utf-8", "replace"))

    cdef Route find_cached_route(self, Span name):
        """Equivalent to `find_route`, but avoids allocating and hashing `name` for each event."""
        cdef Py_ssize_t cache_index = name.size
        if name.size:
            cache_index += 3 * <unsigned char>name.data[name.size - 1] + 5 * <unsigned char>name.data[name.size // 2]
        if self.route_cache is None:
            self.route_cache = [None] * 64
        cdef Route route = <Route>self.route_cache[cache_index & 63]
        if route is None or not spans_equal(view_bytes(route.encoded_name), name):
            route = self.route_cache[cache_index & 63] = self.find_route(copy_span(name))
        return route
