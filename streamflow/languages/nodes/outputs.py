"""Lowers ``emit``: builds the payload, publishes the event, and sends it to the flows that receive it."""

from __future__ import annotations

from collections.abc import Collection

from streamflow.definitions.fields import Text
from streamflow.expressions.tree import (
    Call,
    Expr,
    Has,
    Literal,
    Name,
    Select,
    make_call,
    make_record,
    make_select,
)
from streamflow.findings import suggest_name
from streamflow.languages.nodes import rows, syntax
from streamflow.languages.nodes.bindings import TypedExpr
from streamflow.languages.nodes.datatypes import ANY, DataType
from streamflow.languages.nodes.functions import (
    DEPTH,
    EXISTS,
    INPUT,
    KEY,
    PART,
    build_equals,
    build_size,
    call_native,
    filter_items,
    join_terms,
    read_field,
    read_optional,
)
from streamflow.languages.nodes.model import EmitSite, FlowSpec, Pin
from streamflow.languages.nodes.reasons import TARGET_AMBIGUOUS, TARGET_UNREACHABLE
from streamflow.languages.nodes.routing import DEAD_LETTER, Route
from streamflow.languages.nodes.scope import SENDER, Scope
from streamflow.languages.nodes.sections import NamedValue, Section, suggest_options
from streamflow.program.ops import DeadLetter, Drop, Emit, Send

_FIELDS = "emit_field_expression_validation"
_COMPLETENESS = "semantic_drift_payload_completeness"
_TARGET = "pin_target_resolution"
_CHAIN_DEPTH_EXCEEDED = "platform.chain_depth_exceeded"
_GENERATED_SOURCES = ("generated.uuid", "event.id")


def lower_emit(scope: Scope, site: EmitSite) -> None:
    data = _build_payload(scope, site)
    limit = scope.routing.get_chain_limit(scope.flow, scope.event) if scope.event else None
    if limit is None:
        _publish_event(scope, site, data)
        return
    too_deep = make_call("_>=_", DEPTH, Literal(limit))
    with scope.builder.branch_if_else(too_deep) as otherwise:
        _dead_letter_event(scope, site, data, limit)
        otherwise()
        _publish_event(scope, site, data)


def _build_payload(scope: Scope, site: EmitSite) -> Expr:
    flow = scope.flow
    event = site.event.value
    declared = flow.get_payload_type(event)
    required = sorted(flow.events[event].required) if event in flow.events else []
    sources: dict[str, Collection[str]] = {"payload": scope.payload.type.fields, "entity": flow.fields}
    assignments = {name.value: (name, value) for name, value in site.fields}
    for name in required if site.fill_from else ():
        assignments.setdefault(
            name, (Text(name, site.event.location), Text(f"{site.fill_from}.{name}", site.event.location))
        )
    fields: dict[str, Expr] = {}
    for name, (key, value) in assignments.items():
        field_type = declared.get_member_type(name)
        if field_type is None:
            hint = suggest_name(name, declared.fields) or "declare it in events.yaml"
            scope.findings.error(
                _COMPLETENESS, key.location, f'the event "{event}" has no field "{name}"', hint
            )
        if isinstance(value, Text) and name in sources.get(value.value, ()):
            value = Text(f"{value.value}.{name}", value.location)
        fields[name] = scope.compile_value(value, _FIELDS, field_type or ANY).expr
    for name in required:
        if name not in fields:
            message = f'the event "{event}" requires "{name}", which this emit does not set'
            scope.findings.error(_COMPLETENESS, site.event.location, message, "add it under `fields:`")
    return make_record(fields) if fields else Literal({})


def _publish_event(scope: Scope, site: EmitSite, data: Expr) -> None:
    routing = scope.routing
    flow = scope.flow
    event = site.event.value
    name = flow.qualify_name(event)
    # The engine delivers the root flow's events. It delivers a child flow's events only to other languages.
    sends_locally = bool(flow.parent) and (flow, event) in routing.handlers
    crosses_flows = bool(routing.find_routes(flow, site) or site.target or site.to_sender)
    if sends_locally or crosses_flows:
        data = scope.builder.store_value("data", data)
    scope.builder.add(
        Emit(name, data, deliver=not (name in routing.external_inputs and (sends_locally or crosses_flows)))
    )
    if sends_locally:
        send_to_local_handler(scope, event, data)
    send_to_other_flows(scope, site, data)


def _dead_letter_event(scope: Scope, site: EmitSite, data: Expr, limit: int) -> None:
    """Dead-letters an event that exceeds the chain depth ``limit``. The handler's other effects still commit."""
    builder = scope.builder
    name = Literal(scope.flow.qualify_name(site.event.value))
    message = scope.build_message(
        'emitting "{event}" would exceed max_chain_depth ({limit})', event=name.value, limit=str(limit)
    )
    data = builder.store_value("data", data)
    builder.add(DeadLetter(_CHAIN_DEPTH_EXCEEDED, message, name, data))
    if scope.event == DEAD_LETTER:
        return
    report = {
        "original_event": name,
        "original_payload": data,
        "entity_id": KEY,
        "failure": make_record({"class": Literal(_CHAIN_DEPTH_EXCEEDED), "message": message}),
        "chain_depth": rows.build_increment(DEPTH),
        "handler_node": Literal(scope.handler.node.id.value if scope.handler else None),
    }
    builder.add(Emit(DEAD_LETTER, make_record(report)))


def send_to_local_handler(scope: Scope, event: str, data: Expr) -> None:
    """Sends ``event`` to its handler in the same flow, on the same entity."""
    flow = scope.flow
    if flow in scope.routing.replying_flows and scope.event is not None:
        data = call_native("merge", data, make_record({SENDER: read_optional(INPUT, SENDER)}))
    part = (scope.instance or PART) if flow.is_template else None
    scope.builder.add(
        Send(
            scope.routing.request_handler_flow(flow, event),
            data,
            part=part,
            type=Literal(flow.qualify_name(event)),
        )
    )


def send_to_other_flows(scope: Scope, site: EmitSite, data: Expr) -> None:
    """Sends the event of ``site`` to each other flow that it is routed to."""
    routes = scope.routing.find_routes(scope.flow, site)
    payload = TypedExpr(data, scope.flow.get_payload_type(site.event.value))
    if (site.target or site.to_sender) and (not routes or (site.target and len(routes) > 1)):
        finding_code = "cross_flow_pin_ambiguity_validation" if routes else _TARGET
        message = (
            f"the emit target must match one flow with an input pin "
            f'for "{site.event.value}", but matches {len(routes)}'
        )
        scope.findings.error(
            finding_code, site.event.location, message, "name one with target.flow, or use connect"
        )
    _store_requester(scope, site, data)
    for route in routes:
        if site.to_sender or route.pin.mode == "reply":
            _send_reply(scope, route, data)
        elif route.flow.is_template and (site.target or site.broadcast):
            _send_to_target(scope, route, data, site.target)
        else:
            send_through_pin(scope, route, payload)


def _send_to_route(scope: Scope, route: Route, data: Expr, part: Expr | None, mode: str = "") -> None:
    flow = route.flow
    event = route.pin.event
    if flow in scope.routing.replying_flows and scope.flow is not flow:
        data = call_native("merge", data, make_record({SENDER: scope.part}))
    entry = scope.routing.request_handler_flow(flow, event, mode)
    scope.builder.add(
        Send(
            entry,
            data,
            part=part if flow.is_template else None,
            type=Literal(flow.qualify_name(event)),
            origin=scope.origin,
        )
    )


def send_through_pin(scope: Scope, route: Route, payload: TypedExpr, default_mode: str = "select") -> None:
    """Adds the pin's ``carries`` fields to ``payload``, and sends it to the instance that the payload identifies."""
    flow = route.flow
    pin = route.pin
    data = payload.expr
    carried = _build_carried_fields(scope, pin, payload)
    if carried:
        data = scope.builder.store_value("data", call_native("merge", data, make_record(carried)))
    if not flow.is_template:
        _send_to_route(scope, route, data, None)
        return
    key = flow.instance_field
    if key not in carried and payload.type.get_member_type(key) is None:
        if scope.flow is flow and not pin.mode:
            _send_to_live_instances(scope, route, data, [], only_one=True)
            return
        message = (
            f'the pin "{pin.name}" cannot resolve a template instance, '
            f'because it does not carry the instance field "{key}"'
        )
        pin.spec.report_error(
            _TARGET, "name", message, f"add `carries: {{{key}: {{from: payload.<field>}}}}`"
        )
    mode = pin.mode or default_mode
    _send_to_route(
        scope, route, data, build_instance_part(flow, Select(data, key)), "" if mode == "select" else mode
    )


def build_instance_part(template: FlowSpec, instance_id: Expr) -> Expr:
    return call_native("name", Literal(f"{template.part}/"), instance_id)


def _build_carried_fields(scope: Scope, pin: Pin, payload: TypedExpr) -> dict[str, Expr]:
    carried: dict[str, Expr] = {}
    for name, spec in pin.spec.read_section("carries").iter_named_sections("the carried field"):
        source = spec.check_keys(syntax.CARRIED_FIELD).read_string("from", f"payload.{name.value}")
        root, *path = source.split(".")
        source_type: DataType | None = payload.type
        for member in path:
            source_type = source_type and source_type.get_member_type(member)
        if source in _GENERATED_SOURCES:
            carried[name.value] = call_native("uuid")
        elif root != "payload" or not path or source_type is None:
            hint = suggest_options(
                source, [*(f"payload.{member}" for member in payload.type.fields), *_GENERATED_SOURCES]
            )
            spec.report_error(
                _TARGET,
                "from",
                f'the carried field "{name.value}" reads {source}, which the event lacks',
                hint,
            )
        elif path != [name.value]:
            carried[name.value] = (
                read_optional(payload.expr, *path)
                if spec.read_bool("optional")
                else make_select(payload.expr, *path)
            )
    return carried


def _send_to_target(scope: Scope, route: Route, data: Expr, target: Section | None) -> None:
    if target is None:
        _send_to_live_instances(scope, route, data, [], only_one=False)
    elif "instance_id" in target:
        instance_id = scope.compile_value(target.read_value("instance_id"), _TARGET).expr
        _send_to_route(scope, route, data, build_instance_part(route.flow, instance_id))
    else:
        _send_to_live_instances(
            scope, route, data, target.read_values("match"), only_one=not target.read_bool("allow_fanout")
        )


def _send_to_live_instances(
    scope: Scope, route: Route, data: Expr, criteria: list[NamedValue], *, only_one: bool
) -> None:
    """Sends ``data`` to the non-terminal instances under the key whose fields equal ``criteria``."""
    flow = route.flow
    builder = scope.builder
    row = Name("#row")
    tests: list[Expr] = [
        make_call("!_", make_call("@in", Select(row, "current_state"), Literal(flow.terminal_states)))
    ]
    for name, value in criteria:
        if name.value not in flow.fields:
            message = f'{flow.label} has no field "{name.value}"'
            scope.findings.error(_TARGET, name.location, message, suggest_options(name.value, flow.fields))
        tests.append(
            build_equals(
                Select(row, name.value),
                builder.store_value("match", scope.compile_value(value, _TARGET).expr),
            )
        )
    targets = builder.store_value(
        "targets", filter_items(scope.load_entities(flow).expr, row, join_terms("_&&_", tests))
    )
    if only_one:
        builder.raise_if(
            build_equals(build_size(targets), Literal(0)),
            TARGET_UNREACHABLE,
            scope.build_message(
                "the emit target must match exactly one instance of {flow}, but matches 0", flow=flow.label
            ),
        )
        builder.raise_unless(
            build_equals(build_size(targets), Literal(1)),
            TARGET_AMBIGUOUS,
            scope.build_message(
                "the emit target must match exactly one instance of {flow}, but matches {count}",
                flow=flow.label,
                count=call_native("text", build_size(targets)),
            ),
        )
    with builder.loop_over(targets) as (instance, _):
        _send_to_route(scope, route, data, Select(instance, "flow_instance"))


def _build_request_part(route: Route, data: Expr) -> Expr:
    correlation = Select(data, route.pin.resolution.read_string("correlation_key").removeprefix("payload."))
    return call_native("name", Literal(f"#reply/{route.flow.part}/{route.pin.name}/"), correlation)


def _store_requester(scope: Scope, site: EmitSite, data: Expr) -> None:
    """Stores the requester's part under the correlation key, since any later event can produce the reply."""
    for pin in scope.flow.correlated_replies.get(site.event.value, ()):
        with rows.restore_entity_after(scope):
            rows.use_row(scope, _build_request_part(Route(scope.flow, pin), data))
            scope.builder.set_field("sender", scope.part)


def _send_reply(scope: Scope, route: Route, data: Expr) -> None:
    builder = scope.builder
    flow = route.flow
    message = f'no request is waiting for the reply "{route.pin.event}"'
    if "correlation_key" in route.pin.resolution:
        with rows.restore_entity_after(scope):
            rows.use_row(scope, _build_request_part(route, data), create=False)
            builder.raise_unless(EXISTS, TARGET_UNREACHABLE, message)
            sender = builder.store_value("sender", read_field("sender"))
            builder.add(Drop())
    else:
        builder.raise_unless(Has(INPUT, SENDER), TARGET_UNREACHABLE, message)
        sender = Select(INPUT, SENDER)
    is_instance = Call("startsWith", (sender, Literal(f"{flow.part}/")), method=True)
    with builder.branch_if(is_instance if flow.is_template else build_equals(sender, Literal(flow.part))):
        _send_to_route(scope, route, data, sender)
