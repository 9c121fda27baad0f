"""Resolves the receivers of each event: a handler in the same flow, and the flows connected to its pins."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from math import inf
from typing import NamedTuple

from streamflow.definitions.fields import Text
from streamflow.expressions.tree import Literal
from streamflow.findings import Findings, suggest_name
from streamflow.languages.nodes import syntax
from streamflow.languages.nodes.model import Effects, EmitSite, FlowSpec, Handler, Pin
from streamflow.languages.nodes.sections import Section, suggest_options
from streamflow.program.model import Program
from streamflow.program.ops import Emit, Wait
from streamflow.settings import Limits

DEAD_LETTER = "platform.dead_letter"
DEFAULT_CHAIN_DEPTH = 50
MAX_CYCLES_REPORTED = 20

_CONNECT = "composition_connect_validation"

FlowEvent = tuple[FlowSpec, str]
"""A flow and an event name that is local to that flow."""


class HandlerRequest(NamedTuple):
    """A handler that must be lowered, and the acquisition mode to lower it with."""

    flow: FlowSpec
    event: str
    mode: str


@dataclass(frozen=True)
class Route:
    """A pin of a flow: one end of a connection."""

    flow: FlowSpec
    pin: Pin


def is_glob(name: str) -> bool:
    return "*" in name or "?" in name


class Routing:
    def __init__(
        self, root: FlowSpec, others: Program, findings: Findings, limits: Limits, *, defers_lookups: bool
    ) -> None:
        self.root = root
        self.limits = limits
        self.defers_lookups = defers_lookups
        """Whether index lookups are deferred until every shard's watermark reaches the event's time."""
        self.flows = list(root.iter_flows())
        self.findings = findings
        self.external_produced_events, self.external_consumed_events = _collect_events(others)
        self._has_external_flows = bool(others.flows)
        self._connected: dict[FlowEvent, list[Route]] = defaultdict(list)
        self.connected_pins: set[Pin] = set()
        """The input pins that another flow sends events to."""
        for flow in self.flows:
            for entry in flow.manifest.read_sections("connect", "a connection"):
                self._connect_pins(flow, entry.check_keys(syntax.CONNECTION))
        self.handlers: dict[FlowEvent, Handler] = {}
        for flow in self.flows:
            self._subscribe_handlers(flow)
        self.replying_flows: set[FlowSpec] = set()
        """The flows that send replies, and therefore need the sender in each message that they receive."""
        for flow in self.flows:
            for site in (site for effects in flow.all_effects for site in effects.iter_emit_sites()):
                routes = self.find_routes(flow, site)
                self.connected_pins.update(route.pin for route in routes)
                if site.to_sender or any(route.pin.mode == "reply" for route in routes):
                    self.replying_flows.add(flow)
        self.external_inputs = self._find_external_inputs()
        """The child-flow handlers that receive events from outside the package, by event type."""
        self._depths = self._compute_chain_depths()
        self.requested_handlers: dict[str, HandlerRequest] = {}
        """The handlers that must be lowered, by the id of the resulting flow."""

    def request_handler_flow(self, flow: FlowSpec, event: str, mode: str = "") -> str:
        """Registers the handler of ``event`` for lowering with the acquisition ``mode``, and returns its flow id."""
        node = self.handlers[flow, event].node.id.value
        name = f"{flow.qualify_name(node)}#{event}{mode and ':'}{mode}"
        self.requested_handlers.setdefault(name, HandlerRequest(flow, event, mode))
        return name

    def find_routes(self, flow: FlowSpec, site: EmitSite) -> list[Route]:
        """Returns the input pins that receive the event of ``site`` and have a handler for it."""
        event = site.event.value
        if not (site.target or site.to_sender or site.broadcast):
            result = self._connected.get((flow, event), [])
        else:
            named = site.target.read_string("flow") if site.target else ""
            result = [
                Route(other, pin)
                for other in self.flows
                if (named in (other.id, other.path) if named else other is not flow)
                and (pin := other.get_input_pin(event))
                and (named or not site.target or other.is_template)
            ]
        return [route for route in result if (route.flow, route.pin.event) in self.handlers]

    def is_connected(self, flow: FlowSpec, event: str) -> bool:
        return (flow, event) in self._connected

    def get_chain_limit(self, flow: FlowSpec, event: str) -> int | None:
        """Returns ``max_chain_depth``, or ``None`` if no event chain through this handler can reach it."""
        limit: int = flow.policy.get("max_chain_depth", DEFAULT_CHAIN_DEPTH)
        return limit if self._has_external_flows or self._depths.get((flow, event), 0) >= limit else None

    def find_template(self, flow: FlowSpec, name: str) -> FlowSpec | None:
        """Returns the template ``name`` among the children of ``flow`` or of its nearest ancestor that has one."""
        owner: FlowSpec | None = flow
        while owner and name not in owner.children:
            owner = owner.parent
        result = owner.children[name] if owner else None
        return result if result and result.is_template else None

    def _connect_pins(self, package: FlowSpec, entry: Section) -> None:
        if not entry.require_keys(*syntax.CONNECTION_ENDPOINTS, code=_CONNECT):
            return
        source = _resolve_endpoint(package, entry, "from")
        target = _resolve_endpoint(package, entry, "to")
        if source and target:
            routes = self._connected[source.flow, source.pin.event]
            if target in routes:
                entry.report_error(
                    _CONNECT,
                    "to",
                    f'duplicate connection from "{entry["from"]}" to "{entry["to"]}"',
                    "remove this entry",
                )
            routes.append(target)
            self.connected_pins.add(target.pin)
            _check_payload_compatibility(source, target, entry)

    def _subscribe_handlers(self, flow: FlowSpec) -> None:
        """Assigns each event of ``flow`` to a handler. An exact name takes precedence over a glob pattern."""
        known = [*flow.events, *flow.emitted_events, *(pin.event for pin in flow.inputs)]
        known += [] if flow.parent else sorted(self.external_produced_events)
        for handler in sorted(flow.handlers, key=lambda entry: is_glob(entry.pattern.value)):
            pattern = handler.pattern.value
            matches = (
                [name for name in known if not is_glob(name) and fnmatchcase(name, pattern)]
                if is_glob(pattern)
                else [pattern]
            )
            if not matches:
                message = f'no event matches "{pattern}"'
                hint = "declare the events in events.yaml"
                self.findings.warning("event_producer_exists", handler.pattern.location, message, hint)
            for event in matches:
                first = self.handlers.setdefault((flow, event), handler)
                if first.node is not handler.node and is_glob(first.pattern.value) == is_glob(pattern):
                    self.findings.error(
                        "single_node_per_event",
                        handler.pattern.location,
                        f'"{event}" has two owners: node {handler.node.id.value}, '
                        f"and node {first.node.id.value} at {first.pattern.location}",
                        "let one of them handle it, and emit a new event for the other",
                    )
        # An event that only starts or cancels a timer needs an empty handler.
        for node in flow.nodes:
            for trigger in (entry for timer in node.timers for entry in (timer.start_on, timer.cancel_on)):
                if trigger and trigger.value.startswith("event:"):
                    event = trigger.value.removeprefix("event:")
                    empty = Section(None, trigger.location, "the timer", self.findings)
                    self.handlers.setdefault(
                        (flow, event), Handler(node, Text(event, trigger.location), empty)
                    )

    def _find_external_inputs(self) -> dict[str, FlowEvent]:
        """Returns the externally produced events of child flows, by qualified and, if unique, unqualified name."""
        result: dict[str, FlowEvent] = {}
        unqualified: dict[str, list[FlowEvent]] = defaultdict(list)
        for flow, event in self.handlers:
            if not flow.parent:
                continue
            name = flow.qualify_name(event)
            sent = name in self.root.emitted_events and not self.is_connected(self.root, name)
            if is_external(flow, event):
                unqualified[event].append((flow, event))
            if is_external(flow, event) or sent or name in self.external_produced_events:
                result[name] = (flow, event)
        taken = {*self.root.events, *self.root.emitted_events, *self.external_consumed_events}
        for event, flow_events in unqualified.items():
            if len(flow_events) == 1 and event not in taken and (self.root, event) not in self.handlers:
                result[event] = flow_events[0]
        return result

    def _find_successors(self, flow: FlowSpec, effects: Effects) -> list[FlowEvent]:
        result: list[FlowEvent] = []
        for site in effects.iter_emit_sites():
            result += [
                (flow, site.event.value),
                *((to.flow, to.pin.event) for to in self.find_routes(flow, site)),
            ]
        template = (
            self.find_template(flow, effects.action.spec.read_string("template")) if effects.action else None
        )
        result += [(template, template.auto_emit.value)] if template and template.auto_emit else []
        return [flow_event for flow_event in result if flow_event in self.handlers]

    def _compute_chain_depths(self) -> dict[FlowEvent, float]:
        """Returns the maximum chain depth at which each handler can run, and reports event cycles."""
        causes: dict[FlowEvent, dict[FlowEvent, None]] = {flow_event: {} for flow_event in self.handlers}
        # An event emitted by a timeout starts at depth 1. The successors of a loop repeat have unbounded depth.
        depths: dict[FlowEvent, float] = {}
        for flow_event, handler in self.handlers.items():
            flow = flow_event[0]
            repeats = "repeat" in handler.spec.read_section("loop")
            for successor in (
                candidate
                for effects in handler.list_immediate_effects()
                for candidate in self._find_successors(flow, effects)
            ):
                if repeats:
                    depths[successor] = inf
                else:
                    causes[successor][flow_event] = None
        for _ in range(MAX_CYCLES_REPORTED):
            try:
                order = list(TopologicalSorter(causes).static_order())
            except CycleError as error:
                cycle = error.args[1]
                self._report_cycle(cycle[:-1])
                del causes[cycle[1]][cycle[0]]
                continue
            for flow_event in order:
                min_depth = inf if flow_event[1] == DEAD_LETTER else depths.get(flow_event, 1)
                depths[flow_event] = max([min_depth, *(depths[cause] + 1 for cause in causes[flow_event])])
            break
        return depths

    def _report_cycle(self, cycle: list[FlowEvent]) -> None:
        start = min(range(len(cycle)), key=lambda index: self.handlers[cycle[index]].pattern.location)
        names = [flow.qualify_name(event) for flow, event in (*cycle[start:], *cycle[: start + 1])]
        message = f"infinite event cycle: {' -> '.join(names)}"
        if len(cycle) == 1:
            message = f'the handler of "{names[0]}" emits its own trigger event'
        hint = "emit another event, or repeat the work with a timer"
        self.findings.error(
            "event_cycle_detection", self.handlers[cycle[start]].pattern.location, message, hint
        )


def is_external(flow: FlowSpec, event: str) -> bool:
    pin = flow.get_input_pin(event)
    declared = flow.events.get(event)
    return bool((pin and "source" in pin.spec) or (declared and declared.has_metadata("source", "producer")))


def _collect_events(program: Program) -> tuple[set[str], set[str]]:
    """Returns the event types that ``program``, the other languages' output, produces and consumes."""
    produced = {name for diagram in program.diagrams for name in diagram.emits}
    consumed = {trigger.event for trigger in program.triggers}
    for flow in program.flows:
        if "#" not in flow.id:
            produced.update((f"{flow.id}.completed", f"{flow.id}.failed"))
        for op in flow.ops:
            if isinstance(op, Wait):
                consumed.update(op.events)
            elif isinstance(op, Emit) and isinstance(op.type, str | Literal):
                produced.add(op.type if isinstance(op.type, str) else op.type.value)
    return produced, consumed


def _resolve_endpoint(package: FlowSpec, entry: Section, key: str) -> Route | None:
    name, dot, pin_name = entry.read_string(key).partition(".")
    flow = package.children.get(name) if name else package
    if not dot or flow is None:
        hint = (
            suggest_options(name, package.children)
            if dot
            else "write <flow>.<pin>, or .<pin> for this flow's own"
        )
        entry.report_error(_CONNECT, key, f'"{entry[key]}" does not name a flow of this package', hint)
        return None
    side, pins = ("output", flow.outputs) if key == "from" else ("input", flow.inputs)
    for pin in pins:
        if pin.name == pin_name:
            return Route(flow, pin)
    hint = (
        suggest_name(pin_name, [pin.name for pin in pins])
        or "declare it under pins in that flow's schema.yaml"
    )
    entry.report_error(_CONNECT, key, f'{flow.label} has no {side} pin "{pin_name}"', hint)
    return None


def _check_payload_compatibility(source: Route, target: Route, entry: Section) -> None:
    sent = source.flow.events.get(source.pin.event)
    received = target.flow.events.get(target.pin.event)
    if not (sent and received):
        return
    available = {*sent.payload.fields, *target.pin.spec.read_section("carries").map}
    for name, received_type in received.payload.fields.items():
        kinds = {received_type.kind, sent.payload.fields.get(name, received_type).kind}
        compatible = (
            "any" in kinds
            or kinds <= {"integer", "numeric"}
            or kinds <= {"text", "enum", "uuid", "timestamp"}
        )
        if name in received.required and name not in available:
            message = f'"{received.name.value}" requires "{name}", which "{sent.name.value}" lacks'
            entry.report_error(_CONNECT, "to", message, "add the field to the event that is sent")
        elif len(kinds) > 1 and not compatible:
            message = f'"{name}" is sent as {sent.payload.fields[name]} and received as {received_type}'
            entry.report_error(_CONNECT, "to", message, "give it one type in both events.yaml files")
