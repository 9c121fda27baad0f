"""Static checks of a whole flow. Checks of a single expression or step run when that step is lowered."""

from __future__ import annotations

from fnmatch import fnmatchcase

from streamflow.findings import Location, suggest_name
from streamflow.languages.nodes import loops
from streamflow.languages.nodes.bindings import FieldUsage
from streamflow.languages.nodes.diagram import iter_transitions
from streamflow.languages.nodes.model import FlowSpec, Node, Pin
from streamflow.languages.nodes.routing import Routing, is_external, is_glob
from streamflow.languages.nodes.sections import suggest_options

_PLATFORM_EVENTS = ("platform.", "mailbox.")


class FlowChecker:
    def __init__(self, routing: Routing, usage: FieldUsage, flow: FlowSpec) -> None:
        self._routing = routing
        self._usage = usage
        self._flow = flow
        self._error = routing.findings.error
        self._warn = routing.findings.warning
        self._exported = {pin.event for pin in flow.outputs}
        self._patterns = [pin.event for pin in flow.inputs if is_glob(pin.event)]

    def check_flow(self) -> None:
        flow = self._flow
        for node in flow.nodes:
            self._check_subscriptions(node)
            self._check_produces(node)
            self._check_timers(node)
        for pin in flow.inputs:
            self._check_input_pin(pin)
            self._check_acquisition(pin)
        self._check_output_pins()
        self._check_reserved_names()
        self._check_accumulators()
        self._check_field_coverage()
        self._check_template()
        loops.check_loops(flow)
        # Producer and consumer checks need event declarations, which are optional.
        if flow.events:
            self._check_producers_and_consumers()
        if flow.parent or "stages" in flow.schema:
            self._check_reachability()

    def _is_received(self, event: str) -> bool:
        flow = self._flow
        routing = self._routing
        return (flow, event) in routing.handlers or flow.qualify_name(
            event
        ) in routing.external_consumed_events

    def _has_source(self, event: str) -> bool:
        """Returns whether ``event`` has a known producer. An unconnected input pin does not count as one."""
        flow = self._flow
        routing = self._routing
        pin = self._flow.get_input_pin(event)
        return (
            is_external(flow, event)
            or event in flow.emitted_events
            or event.startswith(_PLATFORM_EVENTS)
            or pin in routing.connected_pins
            or flow.qualify_name(event) in routing.external_inputs
            or flow.qualify_name(event) in routing.external_produced_events
            or (event in flow.events and flow.events[event].has_metadata("status"))
        )

    def _can_arrive(self, event: str) -> bool:
        if self._has_source(event) or self._flow.get_input_pin(event):
            return True
        return any(fnmatchcase(event, pattern) for pattern in self._patterns)

    def _is_consumed(self, event: str) -> bool:
        flow = self._flow
        routing = self._routing
        return (
            self._is_received(event)
            or event in self._exported
            or flow.qualify_name(event) in routing.external_inputs
            or (event in flow.events and flow.events[event].has_metadata("consumer", "status"))
        )

    def _check_subscriptions(self, node: Node) -> None:
        patterns = [handler.pattern for handler in node.handlers]
        listed = node.spec.read_texts("subscribes_to")
        exact = {pattern.value for pattern in patterns}
        for name in (*patterns, *listed):
            if "/" in name.value:
                message = (
                    f'"{name.value}" is a qualified event name, but a '
                    "node cannot subscribe across a flow boundary"
                )
                hint = "handle the unqualified event, and connect the two flows' pins under `connect:` in package.yaml"
                self._error("legacy_qualified_subscription", name.location, message, hint)
            elif name.value not in exact and not any(
                fnmatchcase(name.value, p.value) or fnmatchcase(p.value, name.value) for p in patterns
            ):
                message = f'node {node.id.value} has no handler for "{name.value}"'
                hint = "subscriptions are derived from event_handlers: add a handler, or remove this"
                self._warn("event_runtime_wiring_validation", name.location, message, hint)

    def _check_produces(self, node: Node) -> None:
        if "produces" not in node.spec:
            return
        listed = {name.value: name.location for name in node.spec.read_texts("produces")}
        sites = [
            site
            for handler in node.handlers
            for effects in handler.list_all_effects()
            for site in effects.iter_emit_sites()
        ]
        for event in (site.event for site in sites):
            if event.value not in listed:
                message = (
                    f'node {node.id.value} emits "{event.value}", which is missing from its "produces" list'
                )
                self._warn(
                    "produces_drift", event.location, message, "add it, or remove the list: it is derived"
                )
        emitted = {site.event.value for site in sites} | {
            timer.event.value for timer in node.timers if timer.event
        }
        for name, location in listed.items():
            if name not in emitted:
                message = f'node {node.id.value} lists "{name}" under "produces" but never emits it'
                self._warn("phantom_produces", location, message, suggest_name(name, emitted) or "remove it")

    def _check_timers(self, node: Node) -> None:
        flow = self._flow
        code = "timer_validation"
        known = {*flow.events, *flow.emitted_events, *(handler.pattern.value for handler in flow.handlers)}
        for timer in node.timers:
            for trigger in filter(None, (timer.start_on, timer.cancel_on)):
                kind, _, name = trigger.value.partition(":")
                if kind == "event" and name not in known and not self._can_arrive(name):
                    self._warn(
                        code,
                        trigger.location,
                        f'the timer "{timer.name}" refers to the unknown event "{name}"',
                        suggest_options(name, known),
                    )
                elif trigger is timer.start_on and name in flow.terminal_states and kind == "state":
                    message = f'the state "{name}" is terminal, so the timer "{timer.name}" never starts'
                    self._warn(code, trigger.location, message, "start it in an earlier state")
            if timer.event and not self._is_consumed(event := timer.event.value):
                message = f'no handler subscribes to "{event}", which the timer "{timer.name}" emits'
                self._warn(code, timer.event.location, message, "add a handler, or list it as an output pin")
            if timer.event and (declared := flow.events.get(timer.event.value)) and declared.required:
                message = f'a timer has no payload, but "{timer.event.value}" has required fields'
                self._error(
                    code,
                    timer.event.location,
                    message,
                    "remove the required fields, and read the entity in the handler",
                )

    def _check_pin_event_declared(self, pin: Pin) -> None:
        known = self._flow.events
        if (
            known
            and pin.event not in known
            and not is_glob(pin.event)
            and not pin.event.startswith(_PLATFORM_EVENTS)
        ):
            message = f'the pin "{pin.name}" names "{pin.event}", which events.yaml does not declare'
            self._warn(
                "transition_reference_validation",
                pin.spec.get_location("event"),
                message,
                suggest_options(pin.event, known),
            )

    def _check_input_pin(self, pin: Pin) -> None:
        flow = self._flow
        spec = pin.spec
        resolution = pin.resolution
        self._check_pin_event_declared(pin)
        if flow.parent and not is_glob(pin.event) and not self._has_source(pin.event):
            hint = f"connect an output to {flow.id}.{pin.name} in package.yaml, or give it `source: external`"
            spec.report_error(
                "input_pin_wiring",
                "name",
                f'the input pin "{pin.name}" has no connection or external source',
                hint,
            )
        if not (self._is_received(pin.event) or is_glob(pin.event)):
            report = self._error if pin in self._routing.connected_pins else self._warn
            message = f'no node of {flow.label} handles "{pin.event}"'
            hint = "add a handler, or remove the pin"
            report("event_runtime_wiring_validation", spec.get_location("event"), message, hint)
        if pin.mode in ("create", "select", "select-or-create") and not flow.is_template:
            message = f"{flow.label} is {flow.mode}, so it has no instances to {pin.mode}"
            resolution.report_error("template_instance_validation", "mode", message, "make it a template")
        if pin.mode == "fan-in" and flow.is_template:
            hint = "aggregate the replies in a singleton or a static flow"
            resolution.report_error(
                "singleton_coordinator_validation",
                "mode",
                f'{flow.label} is a template, so its pin "{pin.name}" cannot have the mode fan-in',
                hint,
            )
        if pin.mode == "fan-in" and (handler := self._routing.handlers.get((flow, pin.event))):
            aggregation = resolution.read_choice("aggregation", ("stream", "barrier"), "stream")
            step = "join" if aggregation == "barrier" else "accumulate"
            if step not in handler.spec:
                message = f'a fan-in {aggregation} needs `{step}:` in the handler of "{pin.event}"'
                resolution.report_error(
                    "singleton_coordinator_validation", "mode", message, f"add the {step}"
                )
        if pin.mode == "reply" and resolution.require_keys("replies_to", code="pin_target_resolution"):
            resolution.read_choice(
                "replies_to", [output.name for output in flow.outputs], code="pin_target_resolution"
            )

    def _check_acquisition(self, pin: Pin) -> None:
        """Checks the acquisition step of the handler of ``pin``, in a child flow that has states."""
        flow = self._flow
        handler = self._routing.handlers.get((self._flow, pin.event))
        if not (handler and flow.parent and flow.states):
            return
        external = is_external(flow, pin.event)
        step = handler.acquisition
        if step.startswith("select") and pin in self._routing.connected_pins and not external:
            message = (
                f'"{pin.event}" is produced only within this package, so '
                f"its entity is already resolved and {step} is redundant"
            )
            hint = (
                f"remove {step}; for several entities, make the flow a template and give the pin a resolution"
            )
            self._warn("redundant_in_topology_select_entity", handler.spec.get_location(step), message, hint)
        if flow.schema["mode"] == "singleton" and not (step or pin.mode):
            code = "missing_external_select_entity" if external else "flow_boundary_create_entity_validation"
            message = f'the handler of "{pin.event}" has no acquisition step, which a singleton flow requires'
            hint = "add create_entity, select_entity or select_or_create_entity, or make the flow static"
            self._error(code, handler.pattern.location, message, hint)
        elif flow.mode == "singleton" and external:
            message = f'"{pin.event}" is routed by its key, so each key has a separate singleton entity'
            hint = "for one entity in the whole app, send all of the flow's events with the same key"
            self._routing.findings.info("singleton_scope", handler.pattern.location, message, hint)

    def _check_output_pins(self) -> None:
        flow = self._flow
        for pin in flow.outputs:
            self._check_pin_event_declared(pin)
            for name in (*pin.spec.read_texts("key"), *pin.spec.read_texts("carries")):
                if flow.get_payload_type(pin.event).get_member_type(name.value) is None:
                    message = f'the event "{pin.event}" has no field "{name.value}"'
                    hint = suggest_options(name.value, flow.get_payload_type(pin.event).fields)
                    self._error("output_pin_key_carries_validation", name.location, message, hint)

    def _check_reserved_names(self) -> None:
        flow = self._flow
        for name, location in (
            *flow.emitted_events.items(),
            *((name, event.name.location) for name, event in flow.events.items()),
        ):
            if name.startswith("platform."):
                message = f'"{name}" begins with "platform.", which is reserved'
                self._error("platform_namespace_violation", location, message, "rename the event")

    def _check_producers_and_consumers(self) -> None:
        flow = self._flow
        addressed = {
            site.event.value
            for effects in flow.all_effects
            for site in effects.iter_emit_sites()
            if self._routing.find_routes(flow, site)
        }
        fired = {timer.event.value for timer in flow.timers if timer.event}
        for event, location in flow.emitted_events.items():
            if event not in flow.events:
                message = f'"{event}" is emitted, but events.yaml does not declare it'
                self._warn(
                    "event_chain_integrity",
                    location,
                    message,
                    suggest_name(event, flow.events) or "declare it",
                )
            if not (self._is_consumed(event) or event in addressed or event in fired):
                hint = "handle it, list it as an output pin, or mark it `swarm: {consumer: external}`"
                self._warn("event_consumer_exists", location, f'the event "{event}" has no consumer', hint)
        for handler in flow.handlers:
            event = handler.pattern.value
            if not (is_glob(event) or "/" in event or self._can_arrive(event)):
                hint = "emit it, list it as an input pin, or mark it `swarm: {source: external}`"
                hint = hint if event in flow.events else suggest_name(event, flow.events) or hint
                self._warn(
                    "event_producer_exists",
                    handler.pattern.location,
                    f'the event "{event}" has no producer',
                    hint,
                )
        for event, declared in flow.events.items():
            if not (self._can_arrive(event) or self._is_consumed(event) or is_glob(event)):
                message = f'the event "{event}" is declared but has no producer or consumer'
                self._warn(
                    "semantic_drift_dead_event_schema", declared.name.location, message, "use it or remove it"
                )

    def _check_accumulators(self) -> None:
        flow = self._flow
        sources = []
        for (owner, event), handler in self._routing.handlers.items():
            if owner is flow and handler.accumulator:
                sources.append(f"{handler.node.id.value}.{handler.accumulator}")
                if event in flow.events and not self._has_source(event):
                    message = f'"{event}" is accumulated, but has no accepted producer/source path'
                    hint = "emit it, connect it, or mark it `swarm: {source: external}` in events.yaml"
                    handler.spec.report_error("accumulator_input_producer_path", "accumulate", message, hint)
        for field in flow.fields.values():
            field.options.read_choice("materialize_from", sources, code="accumulator_entity_projection")
            if "materialize_from" in field.options and field.type.kind != "list":
                message = (
                    f'the field "{field.name.value}" has materialize_from, '
                    f"so its type must be a list, not {field.type}"
                )
                field.options.report_error(
                    "accumulator_entity_projection", "type", message, "declare it as [<type>]"
                )

    def _check_field_coverage(self) -> None:
        flow = self._flow
        for name, field in flow.fields.items():
            if field.is_node_state or name == flow.instance_field or "_unused_reason" in field.options:
                continue
            is_initialized = any(key in field.options.map for key in ("initial", "materialize_from"))
            if not is_initialized and (flow, name) not in self._usage.written:
                hint = "write it in a handler, or give it `initial:` or `_unused_reason:`"
                self._error(
                    "entity_writer_coverage",
                    field.name.location,
                    f'no handler writes the field "{name}"',
                    hint,
                )
            elif (flow, name) not in self._usage.read and "_unused_reader_reason" not in field.options:
                self._routing.findings.info(
                    "entity_reader_coverage", field.name.location, f'no handler reads the field "{name}"'
                )

    def _check_template(self) -> None:
        flow = self._flow
        code = "template_instance_validation"
        if flow.is_template and flow.instance_field:
            flow.schema.read_choice("instance", flow.fields or [flow.instance_field], code=code)
        elif flow.is_template and any(pin.mode or "source" in pin.spec for pin in flow.inputs):
            flow.schema.require_keys("instance", code=code)
        for key in () if flow.is_template else ("instance", "auto_emit_on_create"):
            if key in flow.schema:
                flow.schema.report_error(
                    code,
                    key,
                    f'"{key}" requires a template, but {flow.label} is {flow.mode}',
                    "list it with `mode: template`",
                )

    def _check_reachability(self) -> None:
        """Reports each state without an incoming transition. A handler can run in any non-terminal state."""
        flow = self._flow
        reached = {flow.initial_state, *(edge.target for edge in iter_transitions(flow))}
        for state, location in flow.states.items():
            if state not in reached:
                message = f"{flow.label} declares state {state} but no transition path leads to it"
                self._warn(
                    "semantic_drift_unreachable_state", location, message, "advance to it, or remove it"
                )


def check_data_pins(routing: Routing) -> None:
    writers: dict[str, tuple[FlowSpec, Location]] = {}
    for flow in routing.flows:
        for name in flow.schema.read_section("pins").read_section("outputs").read_texts("writes"):
            first, location = writers.setdefault(name.value, (flow, name.location))
            if first is not flow:
                message = f'{first.label} also writes the data pin "{name.value}", at {location}'
                routing.findings.error(
                    "write_pin_ownership_validation", name.location, message, "give it one writer"
                )
