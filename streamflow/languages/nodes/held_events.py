"""Keeps a key's events in order while an event that may create its entity visits the index.

If an event's key equals its selected values, the key's later events expect the entity under that key. But only the
index entry knows whether the entity exists under another key. So the key is *blocked* until the entry has routed
the event, and its later events are *held* in a queue of rows under the key. The queue's head row has the counters
``in_flight``, ``released`` and ``last``, and exists only while the key is blocked or the queue is not empty.

An event that visits a creating index itself cannot overtake an earlier one, so it waits only behind held events.
"""

from __future__ import annotations

from streamflow.expressions.tree import Expr, Has, Literal, make_call, make_record
from streamflow.languages.nodes import indexes
from streamflow.languages.nodes.builder import AtomicFlowBuilder
from streamflow.languages.nodes.deferred_lookups import REMOVED_HANDLER_MESSAGE
from streamflow.languages.nodes.functions import (
    ABSENT,
    DEPTH,
    EXISTS,
    FIELDS,
    INPUT,
    NULL,
    ORIGIN,
    build_equals,
    call_native,
    join_terms,
    read_field,
)
from streamflow.languages.nodes.model import FlowSpec, Handler
from streamflow.languages.nodes.routing import Routing
from streamflow.languages.nodes.rows import ROW_KIND, build_increment, read_counter, use_row, visit_row
from streamflow.languages.nodes.scope import Scope
from streamflow.program.model import Flow
from streamflow.program.ops import Assign, DeadLetter, Drop, Jump, Label, Rollback, Send, StartTimer, Use

_RELEASED = "released"
"""The origin field that marks an event as released from the queue."""
_RELEASING = "releasing"
"""The field of the head row that is set while a release is scheduled."""
_MAX_RELEASE_DEPTH = 100
"""Each release sends the next. At this chain depth a timer continues instead, with the limits of a new input."""
_IS_QUEUE_EMPTY = build_equals(read_counter("released"), read_counter("last"))


def _get_head_part(flow: FlowSpec) -> str:
    return f"#held/{flow.kind}"


def _build_entry_part(flow: FlowSpec, number: Expr) -> Expr:
    return call_native("name", Literal(f"{_get_head_part(flow)}/"), number)


def _get_flow_id(flow: FlowSpec, purpose: str) -> str:
    return f"{flow.path}#held:{purpose}"


def _visits_creating_index(flow: FlowSpec, handler: Handler) -> bool:
    return flow.indexes.get(tuple(name.value for name, _ in handler.selector), False)


def hold_if_blocked(scope: Scope, handler: Handler) -> None:
    """Ends the flow and queues its event, if the event would overtake an earlier one of its key."""
    flow = scope.flow
    builder = scope.builder
    head_part = Literal(_get_head_part(flow))
    visits_index = _visits_creating_index(flow, handler)
    has_entity = builder.store_value("has_entity", EXISTS)
    with visit_row(scope, head_part):
        # An event that the entity emitted belongs to the event that caused it, and so precedes the queue.
        is_emitted = make_call("_&&_", has_entity, make_call("_>_", DEPTH, Literal(0)))
        exemptions = [make_call("!_", EXISTS), is_emitted, Has(ORIGIN, _RELEASED)]
        exemptions += [make_call("_&&_", _IS_QUEUE_EMPTY, make_call("!_", has_entity))] * visits_index
        with builder.exit_if(join_terms("_||_", exemptions), expected=False):
            builder.add(Rollback())
            use_row(scope, head_part)
            number = builder.store_value("number", build_increment(read_counter("last")))
            builder.set_field("last", number)
            use_row(scope, _build_entry_part(flow, number))
            entry = {
                "type": Literal(flow.qualify_name(scope.event or "")),
                "payload": INPUT,
                "origin": call_native("merge", ORIGIN, Literal({_RELEASED: True})),
                "visits_index": Literal(visits_index),
            }
            builder.add(Assign("$fields", make_record(entry)))
            builder.set_outcome("internal")


def block_key(scope: Scope) -> None:
    """Holds the key's later events until the index entry has answered a lookup request that has ``notify``."""
    flow = scope.flow
    with visit_row(scope, Literal(_get_head_part(flow))):
        scope.builder.set_field("in_flight", build_increment(read_counter("in_flight")))
        scope.builder.add(indexes.build_reply_timeout(_get_flow_id(flow, "timeout")))


def unblock_key(scope: Scope) -> None:
    """Counts one event of the key as routed."""
    scope.builder.add(Send(indexes.get_notification_flow_id(scope.flow), NULL))


def build_release_flows(routing: Routing, flow: FlowSpec) -> list[Flow]:
    """Builds the flows that count a routed event, end the wait for an index entry, and release a held event."""
    release_id = _get_flow_id(flow, "release")
    on_routed = AtomicFlowBuilder()
    on_timeout = AtomicFlowBuilder()
    remaining = make_call("_-_", read_counter("in_flight"), Literal(1))
    on_routed.set_field("in_flight", make_call("math.greatest", remaining, Literal(0)))
    # A second sequence of releases could release an event before the preceding one has blocked the key.
    with on_routed.branch_if(Has(FIELDS, _RELEASING), expected=False):
        on_routed.add(Send(release_id, NULL))
        on_routed.set_field(_RELEASING, Literal(True))
    on_timeout.set_field("in_flight", Literal(0))
    on_timeout.add(Send(release_id, NULL))
    builders = {
        indexes.get_notification_flow_id(flow): on_routed,
        _get_flow_id(flow, "timeout"): on_timeout,
        release_id: _build_release(routing, flow, release_id),
    }
    return [
        Flow(flow_id, builder.build(), atomic=True, entity=ROW_KIND, part=_get_head_part(flow), internal=True)
        for flow_id, builder in builders.items()
    ]


def _build_release(routing: Routing, flow: FlowSpec, release_id: str) -> AtomicFlowBuilder:
    """Sends the oldest held event to its handler, and then repeats, because that handler may block the key again."""
    builder = AtomicFlowBuilder()
    max_depth = min(_MAX_RELEASE_DEPTH, routing.limits.chain_depth - 1)
    is_blocked = builder.store_value("blocked", make_call("_>_", read_counter("in_flight"), Literal(0)))
    builder.set_field(_RELEASING, ABSENT)
    with builder.exit_if(_IS_QUEUE_EMPTY), builder.branch_if(is_blocked, expected=False):
        builder.add(Drop())
    with builder.exit_if(make_call("_>_", DEPTH, Literal(max_depth))):
        builder.add(StartTimer("release", Literal(1), flow=release_id))
        builder.set_field(_RELEASING, Literal(True))
    number = builder.store_value("number", build_increment(read_counter("released")))
    builder.add(Use(flow.kind, Literal(flow.part), create=False))
    has_entity = builder.store_value("has_entity", EXISTS)
    builder.add(Use(ROW_KIND, _build_entry_part(flow, number), create=False))
    may_pass = make_call("_&&_", read_field("visits_index"), make_call("!_", has_entity))
    with builder.branch_if(make_call("_||_", make_call("!_", is_blocked), may_pass)):
        _send_to_handler(builder, routing, flow)
        builder.add(Drop(), Use(ROW_KIND, Literal(_get_head_part(flow))), Send(release_id, NULL))
        builder.set_field("released", number)
        builder.set_field(_RELEASING, Literal(True))
    return builder


def _send_to_handler(builder: AtomicFlowBuilder, routing: Routing, flow: FlowSpec) -> None:
    event_type, payload, origin = map(read_field, ("type", "payload", "origin"))
    sent_label = builder.create_label("sent")
    for handler_flow, event in routing.handlers:
        if handler_flow is flow:
            with builder.branch_if(build_equals(event_type, Literal(flow.qualify_name(event)))):
                handler_id = routing.request_handler_flow(flow, event)
                builder.add(Send(handler_id, payload, type=event_type, origin=origin), Jump(sent_label))
    builder.add(DeadLetter("no_handler", REMOVED_HANDLER_MESSAGE, event_type, payload), Label(sent_label))
