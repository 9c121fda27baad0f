"""Builds the state diagram of a flow: its states, and the events that cause transitions between them."""

from __future__ import annotations

from collections.abc import Iterator

from streamflow.languages.nodes.conditions import get_allowed_states
from streamflow.languages.nodes.model import FlowSpec, Handler
from streamflow.program.model import Diagram

ANY_STATE = "*"


def _get_source_states(flow: FlowSpec, handler: Handler) -> list[str]:
    """Returns the states that the handler's guard, join or loop step requires, or ``[ANY_STATE]``."""
    allowed = [get_allowed_states(check) for _, check in handler.guard.checks] if handler.guard else []
    allowed += [
        [handler.spec.read_section("join").read_string("stage")],
        [handler.spec.read_section("loop").read_string("from")],
    ]
    return next((states for states in allowed if states and flow.states.keys() >= set(states)), [ANY_STATE])


def iter_transitions(flow: FlowSpec) -> Iterator[Diagram.Edge]:
    fired = {timer.event.value for timer in flow.timers if timer.event}
    for handler in flow.handlers:
        event = handler.pattern.value
        kind = "timeout" if event in fired else "next"
        moves = [(handler.effects, event, kind)]
        for rules, rule_kind in ((handler.rules, kind), (handler.on_timeout, "timeout")):
            moves += [(rule.effects, f"{event} ({rule.id})", rule_kind) for rule in rules]
        for source in _get_source_states(flow, handler):
            for effects, label, move_kind in moves:
                if effects.advances_to:
                    yield Diagram.Edge(source, effects.advances_to.value, label, move_kind)
        if handler.guard and handler.guard.on_fail.value == "kill" and "killed" in flow.states:
            yield Diagram.Edge(ANY_STATE, "killed", event, "error")
    for timer in flow.stage_timers:
        if timer.stage and timer.stage.advances_to:
            stage = timer.start_on.value.removeprefix("state:")
            yield Diagram.Edge(stage, timer.stage.advances_to.value, timer.name, "timeout")
    for name, loop in flow.loops.items():
        if loop.escape.advances_to:
            yield Diagram.Edge(ANY_STATE, loop.escape.advances_to.value, f"{name} spent", "error")


def build_diagram(flow: FlowSpec) -> Diagram:
    edges = list(dict.fromkeys(iter_transitions(flow)))
    nodes = [
        Diagram.Node(state, "end" if state in flow.terminal_states else "state", state, (flow.kind, state))
        for state in flow.states
    ]
    if any(edge.source == ANY_STATE for edge in edges):
        nodes.append(Diagram.Node(ANY_STATE, "state", "any live state"))
    if flow.initial_state:
        nodes.insert(0, Diagram.Node("#start", "start"))
        edges.insert(0, Diagram.Edge("#start", flow.initial_state))
    else:
        nodes += [Diagram.Node(node.id.value, "task", node.id.value) for node in flow.nodes]
    return Diagram(
        flow.path
        or flow.manifest.read_string("name")
        or flow.schema.read_string("name")
        or flow.entity_name
        or "nodes",
        "nodes",
        tuple(nodes),
        tuple(edges),
        flow.manifest.read_string("description") or flow.schema.read_string("description"),
        tuple(flow.qualify_name(handler.pattern.value) for handler in flow.handlers),
        tuple(sorted(flow.qualify_name(event) for event in flow.emitted_events)),
    )
