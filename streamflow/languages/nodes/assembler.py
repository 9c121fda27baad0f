"""Assembles a package's flows, triggers, entity kinds and event types into a ``Program``."""

from __future__ import annotations

from dataclasses import replace

from streamflow.expressions.tree import Literal
from streamflow.languages.nodes import (
    accumulators,
    deferred_lookups,
    handlers,
    held_events,
    indexes,
    lifecycle,
    outputs,
    rows,
    timer_definitions,
)
from streamflow.languages.nodes.bindings import FieldUsage, TypedExpr
from streamflow.languages.nodes.functions import INPUT, ORIGIN
from streamflow.languages.nodes.joins import list_joins
from streamflow.languages.nodes.model import EmitSite, Event, FlowSpec, Handler, Pin, Timer
from streamflow.languages.nodes.routing import Route, Routing, is_glob
from streamflow.languages.nodes.scope import Scope
from streamflow.program.model import EntityKind, EventType, Flow, Program, Trigger
from streamflow.program.version import FIRST_FORMAT


class ProgramAssembler:
    def __init__(self, routing: Routing) -> None:
        self._routing = routing
        self._program = Program()
        self.usage = FieldUsage()

    def build_program(self) -> Program:
        routing = self._routing
        program = self._program
        for flow in routing.flows:
            self._declare_types(flow)
            self._add_timeout_flows(flow)
            for timer in flow.timers:
                self._add_timer_flows(flow, timer)
        lookup_flows: list[Flow] = []
        for (flow, event), handler in routing.handlers.items():
            entry = routing.request_handler_flow(flow, event)
            if flow is routing.root:
                self._add_trigger(event, entry, handler)
            if handler.selector and flow.indexes:
                lookup_flows.append(indexes.build_lookup_flow(self._create_scope(flow), handler, event))
        for name, (flow, event) in routing.external_inputs.items():
            self._add_external_input(name, flow, event)
        for flow in filter(indexes.has_creating_index, routing.flows):
            program.flows += held_events.build_release_flows(routing, flow)
        self._add_handler_flows()
        for flow in routing.flows:
            program.timers += timer_definitions.iter_timer_definitions(self._create_scope(flow))
        if any(flow.has_auxiliary_rows for flow in routing.flows):
            program.flows.append(rows.build_sweep_flow())
        if lookup_flows:
            program.flows += [*lookup_flows, *indexes.build_index_flows(routing.root.format)]
            program.flows += (
                deferred_lookups.build_deferral_flows([lookup.id for lookup in lookup_flows])
                if routing.defers_lookups
                else []
            )
        if any(rows.has_row_access(flow) for flow in program.flows):
            program.entities[rows.ROW_KIND] = EntityKind()
        return program

    def _create_scope(
        self, flow: FlowSpec, handler: Handler | None = None, event: str | None = None
    ) -> Scope:
        return Scope(self._routing, self.usage, flow, handler=handler, event=event)

    def _add_flow(self, name: str, scope: Scope, *, on_entity: bool = True) -> None:
        flow = scope.flow
        location = scope.handler.pattern.location if scope.handler else None
        kind = flow.kind if on_entity and flow.has_entity else None
        self._program.flows.append(
            Flow(name, scope.builder.build(), location, True, kind, flow.part if kind else "")
        )

    def _declare_types(self, flow: FlowSpec) -> None:
        initial = {name: field.initial for name, field in flow.fields.items()}
        kind = EntityKind(flow.initial_state, tuple(flow.states), frozenset(flow.terminal_states), initial)
        if flow.has_entity:
            self._program.entities[flow.kind] = kind
        for name, event in flow.events.items():
            if not is_glob(name):
                self._program.events.setdefault(flow.qualify_name(name), _build_event_type(event))
        if flow.auto_emit:
            name = flow.auto_emit.value
            declared = _build_event_type(flow.events[name]) if name in flow.events else EventType()
            self._program.events[f"{flow.path}/*/{name}"] = replace(declared, topic=f"{flow.part}.{name}")

    def _add_trigger(self, name: str, entry: str, handler: Handler) -> None:
        owner = f"node {handler.node.id.value}" if handler in handler.node.handlers else None
        self._program.triggers.append(Trigger(name, entry, owner, handler.pattern.location))

    def _add_external_input(self, name: str, flow: FlowSpec, event: str) -> None:
        handler = self._routing.handlers[flow, event]
        pin = flow.get_input_pin(event)
        if event in flow.events:
            self._program.events.setdefault(name, _build_event_type(flow.events[event]))
        entry = self._routing.request_handler_flow(flow, event)
        if flow.is_template or (pin and "carries" in pin.spec):
            scope = self._create_scope(flow, handler)
            scope.origin = ORIGIN if flow.format > FIRST_FORMAT else None
            entry = f"{name}#inlet"
            route = Route(flow, pin or Pin(event, event, handler.spec.read_section("pin")))
            outputs.send_through_pin(
                scope, route, TypedExpr(INPUT, flow.get_payload_type(event)), "select-or-create"
            )
            scope.builder.set_outcome("internal")
            self._add_flow(entry, scope, on_entity=False)
        self._add_trigger(name, entry, handler)

    def _add_handler_flows(self) -> None:
        """Lowers the requested handlers until none is pending, since lowering a handler can request others."""
        lowered: set[str] = set()
        while pending := [name for name in self._routing.requested_handlers if name not in lowered]:
            for name in pending:
                flow, event, mode = self._routing.requested_handlers[name]
                handler = self._routing.handlers[flow, event]
                scope = self._create_scope(flow, handler, event)
                handlers.lower_handler(scope, handler, mode)
                self._add_flow(name, scope)
            lowered.update(pending)

    def _add_timeout_flows(self, flow: FlowSpec) -> None:
        timed_handlers = {
            accumulators.get_timeout_id(flow, candidate): candidate
            for candidate in flow.handlers
            if accumulators.has_timeout(candidate)
        }
        for join in list_joins(flow):
            join.check_definition()
            timed_handlers[join.timeout_id] = join.handler
            scope = self._create_scope(flow, join.handler)
            handlers.lower_empty_join(scope, join)
            self._add_flow(join.empty_id, scope)
        for name, handler in timed_handlers.items():
            scope = self._create_scope(flow, handler)
            handlers.lower_timeout(scope, handler)
            self._add_flow(name, scope)

    def _add_timer_flows(self, flow: FlowSpec, timer: Timer) -> None:
        at_boot = timer.start_on.value == "boot"
        if at_boot:
            name = f"{flow.path}#boot:{timer.name}"
            started = lifecycle.build_timer_start(self._create_scope(flow), timer)
            if timer.recurring and flow.format > FIRST_FORMAT:
                # Each activation starts the timer if it is not pending, or if the delay has become shorter.
                started = replace(started, keeps_earlier=True)
                self._program.repeated_boot.append(name)
            self._program.flows.append(
                Flow(
                    name,
                    [started],
                    atomic=True,
                    entity=rows.ROW_KIND,
                    part=lifecycle.get_boot_part(flow),
                    internal=True,
                )
            )
            self._program.boot.append(name)
        scope = self._create_scope(flow)
        if not lifecycle.needs_timer_flow(scope, timer):
            return
        if timer.stage:
            indexes.capture_indexed_values(scope)
            handlers.lower_effects(scope, timer.stage)
        elif timer.event:
            if (flow, timer.event.value) in self._routing.handlers:
                outputs.send_to_local_handler(scope, timer.event.value, Literal({}))
            outputs.send_to_other_flows(scope, EmitSite(timer.event), Literal({}))
            scope.builder.set_outcome("internal")
        self._add_flow(lifecycle.get_timer_flow_id(flow, timer), scope, on_entity=not at_boot)


def _build_event_type(event: Event) -> EventType:
    fields = event.payload.fields
    annotations = {
        name: field.to_annotation(required=name in event.required) for name, field in fields.items()
    }
    return EventType(
        annotations, event.required, structs=any(field.contains_objects for field in fields.values())
    )
