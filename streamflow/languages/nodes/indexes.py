"""The index entries through which a selector finds an entity under another key.

An entry is a row under a key that is a hash of the indexed values. Its field names are entity keys. A field is true
for a non-terminal entity that has the values, and false for a *reservation*: the key on which the entity is to be
created. All events for the values follow the reservation, so concurrent events create one entity.

A key that removes itself from an entry raises a *fence*, and creates no entity with those values until the entry
acknowledges the removal. The acknowledgement follows every event that the entry has already sent to that key, so
none of them can create a second entity after the entry has reserved another key.

Shards of different formats exchange these messages, so the flow ids are fixed, and a request's fields after
``time`` are optional. The fields of a lookup request are:

``payload``, ``type``  the event
``home``               the key to use if the entry is empty
``instead_of``         a key to remove from the entry first, or null
``time``               the sender's clock
``origin``             the event's ``Send.origin``
``fenced``             the key ``instead_of`` waits for an acknowledgement
``notify``             the event's own key waits for the event to be routed; see ``held_events``
"""

from __future__ import annotations

from streamflow.error_messages import ErrorMessage, render_message
from streamflow.expressions.tree import (
    Expr,
    Has,
    ListOf,
    Literal,
    Name,
    Select,
    make_call,
    make_record,
    make_select,
)
from streamflow.languages.nodes import rows
from streamflow.languages.nodes.bindings import TypedExpr
from streamflow.languages.nodes.builder import AtomicFlowBuilder
from streamflow.languages.nodes.deferred_lookups import NOW
from streamflow.languages.nodes.functions import (
    ABSENT,
    EXISTS,
    FIELDS,
    INPUT,
    KEY,
    NULL,
    build_equals,
    build_size,
    call_native,
    concat_strings,
    filter_items,
    map_items,
    read_field,
    read_optional,
)
from streamflow.languages.nodes.model import FlowSpec, Handler
from streamflow.languages.nodes.reasons import TARGET_AMBIGUOUS
from streamflow.languages.nodes.rows import ROW_KIND
from streamflow.languages.nodes.scope import Scope
from streamflow.program.library.builders import get_wall_ms
from streamflow.program.model import Flow
from streamflow.program.ops import Assign, Drop, Send, StartTimer
from streamflow.program.version import FIRST_FORMAT

INDEXED_MODE = "found"
"""The acquisition mode of a handler that receives its event from an index entry."""
HAS_ENTRY = "has_entry"
"""The origin field that says whether the index entry named a key, instead of being empty."""

_UPDATE_FLOW_ID = "nodes#index-update"
_AMBIGUOUS_FLOW_ID = "nodes#index-ambiguous"
_ACKNOWLEDGE_FLOW_ID = "nodes#index-acknowledge"
_FENCE_TIMEOUT_FLOW_ID = "nodes#index-fence-timeout"
_REPLY_TIMEOUT_MS = 300_000
"""How long a key waits for a reply from an index entry. A shard that runs the first format sends none."""


def has_creating_index(flow: FlowSpec) -> bool:
    """Returns whether only the index entries of ``flow`` decide where a selector creates an entity."""
    return flow.format > FIRST_FORMAT and flow.has_entity and any(flow.indexes.values())


def build_index_key(flow: FlowSpec, fields: tuple[str, ...], values: Expr) -> Expr:
    return call_native("index_key", Literal(f"{flow.kind}:{','.join(fields)}"), values)


def get_lookup_flow_id(flow: FlowSpec, event: str) -> str:
    return f"{flow.path}#{event}:find"


def get_notification_flow_id(flow: FlowSpec) -> str:
    """Returns the id of the flow that a lookup request's ``notify`` runs."""
    return f"{flow.path}#held:routed"


def build_reply_timeout(flow_id: str) -> StartTimer:
    """Starts ``flow_id`` after ``_REPLY_TIMEOUT_MS``, counted from the wall clock so that a backlog does not use it."""
    lag_ms = make_call("_-_", get_wall_ms(), NOW)
    return StartTimer("timeout", make_call("_+_", lag_ms, Literal(_REPLY_TIMEOUT_MS)), flow=flow_id)


# Flows that run on an index entry


def build_lookup_flow(scope: Scope, handler: Handler, event: str) -> Flow:
    """Builds the flow that runs on an index entry and forwards ``event`` to the key of the matching entity.

    Without exactly one match, the event returns to its original key, so that any failure is recorded there.
    """
    flow = scope.flow
    builder = scope.builder
    is_first_format = flow.format == FIRST_FORMAT
    payload = Select(INPUT, "payload")
    home = Select(INPUT, "home")
    event_type = Literal(flow.qualify_name(event))
    key = Name("key")
    with builder.branch_if(build_equals(Select(INPUT, "instead_of"), NULL), expected=False):
        builder.add(Assign("$fields", ABSENT, (Select(INPUT, "instead_of"),)))
    builder.set_outcome("internal")
    candidates = [map_items(FIELDS, key, key), ListOf((home,))]
    live_keys: Expr = FIELDS
    origin_key: Expr = home
    origin = None
    if not is_first_format:
        _acknowledge_removal(builder, Select(INPUT, "instead_of"))
        live_keys = builder.store_value("live", filter_items(FIELDS, key, make_call("_[_]", FIELDS, key)))
        candidates[0] = make_call("_+_", live_keys, candidates[0])
        origin_key = read_optional(INPUT, "origin", "key", default=home)
        has_entry = make_record({HAS_ENTRY: make_call("_>_", build_size(FIELDS), Literal(0))})
        marked = call_native("merge", Select(INPUT, "origin"), has_entry)
        origin = builder.store_value("origin", make_call("_?_:_", Has(INPUT, "origin"), marked, NULL))
    with builder.exit_if(make_call("_>_", build_size(live_keys), Literal(1))):
        builder.add(Send(_AMBIGUOUS_FLOW_ID, payload, origin_key, type=event_type, origin=origin))
        _notify_sender(scope)
    owner = builder.store_value("owner", make_call("_[_]", make_call("_+_", *candidates), Literal(0)))
    handler_id = scope.routing.request_handler_flow(flow, event, INDEXED_MODE)
    builder.add(Send(handler_id, payload, owner, type=event_type, origin=origin))
    _notify_sender(scope)
    if handler.acquisition == "select_or_create_entity" and is_first_format:
        builder.add(Assign("$fields", Literal(True), (owner,)))
    elif handler.acquisition == "select_or_create_entity":
        with builder.branch_if(build_equals(build_size(FIELDS), Literal(0))):
            builder.add(Assign("$fields", Literal(False), (owner,)))
    _drop_if_empty(builder)
    return Flow(get_lookup_flow_id(flow, event), builder.build(), atomic=True, entity=ROW_KIND, part=ROW_KIND)


def _notify_sender(scope: Scope) -> None:
    if has_creating_index(scope.flow):
        key = make_select(INPUT, "origin", "key")
        with scope.builder.branch_if(Has(INPUT, "notify")):
            scope.builder.add(Send(get_notification_flow_id(scope.flow), NULL, key))


def _acknowledge_removal(builder: AtomicFlowBuilder, removed_key: Expr) -> None:
    with builder.branch_if(Has(INPUT, "fenced")):
        builder.add(Send(_ACKNOWLEDGE_FLOW_ID, NULL, removed_key, _build_fence_part(KEY)))


def _drop_if_empty(builder: AtomicFlowBuilder) -> None:
    with builder.branch_if(build_equals(build_size(FIELDS), Literal(0))):
        builder.add(Drop())


def build_index_flows(version_format: int) -> list[Flow]:
    """Builds the flows that update an index entry, reject an ambiguous lookup, and lower a fence."""
    update = AtomicFlowBuilder()
    reject = AtomicFlowBuilder()
    update.add(Assign("$fields", read_optional(INPUT, "live"), (Select(INPUT, "key"),)))
    if version_format > FIRST_FORMAT:
        _acknowledge_removal(update, Select(INPUT, "key"))
    _drop_if_empty(update)
    update.set_outcome("internal")
    message = ErrorMessage("the event's selector matches more than one entity")
    reject.raise_error(TARGET_AMBIGUOUS, render_message(message, version_format))
    return [
        Flow(_UPDATE_FLOW_ID, update.build(), atomic=True, entity=ROW_KIND, part=ROW_KIND),
        Flow(_AMBIGUOUS_FLOW_ID, reject.build(), atomic=True),
        *(_build_fence_flows() if version_format > FIRST_FORMAT else ()),
    ]


# Fences


def _build_fence_part(index_key: Expr) -> Expr:
    return concat_strings("#fence/", index_key)


def _build_fence_flows() -> list[Flow]:
    acknowledge = AtomicFlowBuilder()
    acknowledge.set_field("removals", make_call("_-_", rows.read_counter("removals"), Literal(1)))
    with acknowledge.branch_if(make_call("_<=_", read_field("removals"), Literal(0))):
        acknowledge.add(Drop())
    return [
        Flow(_ACKNOWLEDGE_FLOW_ID, acknowledge.build(), atomic=True, entity=ROW_KIND, internal=True),
        Flow(_FENCE_TIMEOUT_FLOW_ID, [Drop()], atomic=True, entity=ROW_KIND, internal=True),
    ]


def load_fence(scope: Scope, index_key: Expr) -> Expr:
    """Returns whether the current key waits for the entry ``index_key`` to acknowledge a removal."""
    with rows.visit_row(scope, _build_fence_part(index_key)):
        return scope.builder.store_value("fenced", EXISTS)


def raise_fence(scope: Scope, fields: tuple[str, ...], index_key: Expr) -> dict[str, Expr]:
    """Raises the fence if the index of ``fields`` creates entities. Returns the fields that the removal must have."""
    if not (has_creating_index(scope.flow) and scope.flow.indexes[fields]):
        return {}
    with rows.visit_row(scope, _build_fence_part(index_key)):
        scope.builder.set_field("removals", rows.build_increment(rows.read_counter("removals")))
        scope.builder.add(build_reply_timeout(_FENCE_TIMEOUT_FLOW_ID))
    return {"fenced": Literal(True)}


# Updates that an entity sends


def remove_entry(scope: Scope, fields: tuple[str, ...], index_key: Expr) -> None:
    """Removes the current key from the entry ``index_key``."""
    request = {"key": KEY, **raise_fence(scope, fields, index_key)}
    scope.builder.add(Send(_UPDATE_FLOW_ID, make_record(request), index_key))


def _read_fields(fields: tuple[str, ...]) -> Expr:
    return ListOf(tuple(map(read_field, fields)))


def capture_indexed_values(scope: Scope) -> None:
    """Stores the indexed fields' values. Every flow that can change an indexed entity must call this first."""
    for fields in scope.flow.indexes:
        scope.names[f"#indexed {fields}"] = TypedExpr(
            scope.builder.store_value("indexed", _read_fields(fields))
        )


def update_indexes(scope: Scope, *, terminal: bool) -> None:
    """Sends index updates for changed fields. Terminal entities and initial field values are not indexed."""
    flow = scope.flow
    builder = scope.builder
    for fields in flow.indexes:
        initial_values = Literal([flow.fields[name].initial for name in fields if name in flow.fields])
        old = scope.resolve_name(f"#indexed {fields}").expr
        new = initial_values if terminal else _read_fields(fields)
        with builder.branch_if(build_equals(old, new), expected=False):
            with builder.branch_if(build_equals(old, initial_values), expected=False):
                remove_entry(scope, fields, build_index_key(flow, fields, old))
            with builder.branch_if(build_equals(new, initial_values), expected=False):
                request = make_record({"key": KEY, "live": Literal(True)})
                builder.add(Send(_UPDATE_FLOW_ID, request, build_index_key(flow, fields, new)))
