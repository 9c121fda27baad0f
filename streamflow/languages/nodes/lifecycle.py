"""Lowers entity creation and state transitions, which start and cancel timers and open joins."""

from __future__ import annotations

from dataclasses import replace

from streamflow.definitions.fields import Text
from streamflow.expressions.tree import Call, Expr, Literal, make_call, make_record
from streamflow.findings import suggest_name
from streamflow.languages.nodes import outputs, rows
from streamflow.languages.nodes.datatypes import ANY
from streamflow.languages.nodes.functions import (
    EXISTS,
    FIELDS,
    STATE,
    call_native,
    concat_strings,
    read_optional,
)
from streamflow.languages.nodes.joins import list_joins
from streamflow.languages.nodes.model import Action, EmitSite, FlowSpec, Node, Timer
from streamflow.languages.nodes.reasons import CONFLICTING_DUPLICATE
from streamflow.languages.nodes.scope import Scope
from streamflow.program.ops import Assign, CancelTimer, Emit, Op, StartTimer, Use

_TEMPLATE = "template_instance_validation"
_CONFIG = "config_from_payload_alignment"


def get_timer_flow_id(flow: FlowSpec, timer: Timer) -> str:
    return f"{flow.path}#timer:{timer.name}"


def get_boot_part(flow: FlowSpec) -> str:
    """Returns the part name of the row that holds the boot timers of ``flow``."""
    return f"#boot/{flow.part}"


def needs_timer_flow(scope: Scope, timer: Timer) -> bool:
    """Returns whether ``timer`` needs its own flow because it does more than deliver an event to the same entity."""
    routed = timer.event and scope.routing.find_routes(scope.flow, EmitSite(timer.event))
    return bool(timer.stage or routed or (timer.start_on.value == "boot" and scope.flow.parent))


def build_timer_start(scope: Scope, timer: Timer) -> StartTimer:
    flow = scope.flow
    event = timer.event.value if timer.event else None
    flow_id = None
    if needs_timer_flow(scope, timer):
        flow_id = get_timer_flow_id(flow, timer)
    elif flow.parent and event and (flow, event) in scope.routing.handlers:
        flow_id = scope.routing.request_handler_flow(flow, event)
    return StartTimer(
        timer.name, Literal(timer.delay_ms), event and flow.qualify_name(event), flow_id, timer.recurring
    )


def _build_timer_starts(scope: Scope, trigger: str) -> list[Op]:
    return [build_timer_start(scope, timer) for timer in scope.flow.timers if timer.start_on.value == trigger]


def _build_timer_cancellations(scope: Scope, trigger: str) -> list[Op]:
    timers = scope.flow.timers
    return [
        CancelTimer(timer.name) for timer in timers if timer.cancel_on and timer.cancel_on.value == trigger
    ]


def _build_stage_cancellations(scope: Scope, state: str) -> list[Op]:
    """Cancels the timers of the current stage or, if that is unknown, of every stage other than ``state``."""
    owners = {timer.name: timer.start_on.value.removeprefix("state:") for timer in scope.flow.stage_timers}
    owners |= {join.timeout_id: join.stage for join in list_joins(scope.flow)}
    return [CancelTimer(n) for n, stage in owners.items() if stage != state and scope.state in (None, stage)]


def lower_transition(scope: Scope, target: Text | None) -> Expr | None:
    """Lowers the transition to ``target`` and the event's timer operations, with cancellations before starts.

    If ``target`` has a join, returns the condition that the state was entered, for ``finish_transition``.
    """
    flow = scope.flow
    builder = scope.builder
    trigger = f"event:{scope.event}"
    state = target.value if target else None
    if target and state not in flow.states:
        hint = suggest_name(state, flow.states) or "list it under `states:` in schema.yaml"
        scope.findings.error(
            "state_machine_coherence", target.location, f'{flow.label} has no state "{state}"', hint
        )
    if state in flow.terminal_states:
        builder.add(Assign("$state", Literal(state)))
        return None
    builder.add(*_build_timer_cancellations(scope, trigger))
    entered = None
    if state and state != scope.state:
        entering = Literal(True) if scope.state else make_call("_!=_", STATE, Literal(state))
        if any(join.stage == state for join in list_joins(flow)):
            entered = builder.store_value("entered", entering)
        entry = f"state:{state}"
        if ops := [
            *_build_stage_cancellations(scope, state),
            *_build_timer_cancellations(scope, entry),
            *_build_timer_starts(scope, entry),
        ]:
            with builder.branch_if(entered or entering):
                builder.add(*ops)
        builder.add(Assign("$state", Literal(state)))
    builder.add(*_build_timer_starts(scope, trigger))
    return entered


def finish_transition(scope: Scope, target: Text | None, entered: Expr | None) -> None:
    """Deletes a terminal entity's rows or opens the joins of ``target``. Both must follow the handler's writes."""
    if target and target.value in scope.flow.terminal_states and scope.flow.has_auxiliary_rows:
        rows.delete_all_rows(scope)
    elif target and entered:
        with scope.builder.branch_if(entered):
            _open_joins(scope, target.value)


def _open_joins(scope: Scope, state: str | None) -> None:
    for join in list_joins(scope.flow):
        if join.stage == state:
            join.open_barrier(scope)


def has_initial_actions(scope: Scope) -> bool:
    flow = scope.flow
    return bool(_build_timer_starts(scope, f"state:{flow.initial_state}")) or has_initial_join(flow)


def has_initial_join(flow: FlowSpec) -> bool:
    return any(join.stage == flow.initial_state for join in list_joins(flow))


def start_initial_timers(scope: Scope) -> None:
    """Starts the timers of the initial state, which a new entity is considered to enter."""
    scope.builder.add(*_build_timer_starts(scope, f"state:{scope.flow.initial_state}"))


def open_initial_joins(scope: Scope) -> None:
    _open_joins(scope, scope.flow.initial_state)


def emit_creation_event(scope: Scope, config: Expr) -> None:
    """Emits the ``auto_emit_on_create`` event, with its fields taken from the instance's ``config``."""
    flow = scope.flow
    if flow.auto_emit is None:
        return
    event = flow.auto_emit.value
    declared = flow.get_payload_type(event)
    projection = make_record({name: read_optional(config, name) for name in declared.fields})
    data = scope.builder.store_value("data", projection if declared.kind == "object" else config)
    name = concat_strings(
        flow.path, Call("substring", (scope.part, Literal(len(flow.part))), method=True), f"/{event}"
    )
    scope.builder.add(Emit(name, data, deliver=False))
    if (flow, event) in scope.routing.handlers:
        outputs.send_to_local_handler(scope, event, data)
    outputs.send_to_other_flows(scope, EmitSite(flow.auto_emit), data)


def create_instance(scope: Scope, action: Action, node: Node) -> None:
    builder = scope.builder
    spec = action.spec
    if "permissions" in node.spec and action.name.value not in [
        entry.value for entry in node.spec.read_texts("permissions")
    ]:
        message = f"node {node.id.value} lacks the permission create_flow_instance"
        scope.findings.error(
            "node_permission_validation", action.name.location, message, "add it to `permissions:`"
        )
    if not spec.require_keys("template", "instance_id_from", code=_TEMPLATE):
        return
    template = scope.routing.find_template(scope.flow, spec.read_string("template"))
    if template is None:
        hint = suggest_name(
            spec["template"], [entry.id for entry in scope.routing.flows if entry.is_template]
        )
        hint = hint or "list it in package.yaml, with `mode: template`"
        spec.report_error(_TEMPLATE, "template", f'unknown template "{spec["template"]}"', hint)
        return
    instance_id = builder.store_value(
        "id", scope.compile_value(spec.read_value("instance_id_from"), _CONFIG).expr
    )
    values = {template.instance_field: instance_id} if template.instance_field else {}
    for name, value in spec.read_values("config_from"):
        values[name.value] = scope.compile_value(
            value, _CONFIG, template.entity_type.get_member_type(name.value) or ANY
        ).expr
    creation_event = template.events.get(template.auto_emit.value) if template.auto_emit else None
    for missing in sorted(creation_event.required - values.keys()) if creation_event else ():
        message = (
            f'the auto_emit_on_create event requires the field "{missing}", which config_from does not set'
        )
        spec.report_error(_CONFIG, "config_from", message, "add it to config_from")
    scope.usage.written.update((template, name) for name in values)
    config = builder.store_value("config", make_record(values))
    part = builder.store_value("part", outputs.build_instance_part(template, instance_id))
    with rows.restore_entity_after(scope):
        builder.add(Use(template.kind, part))
        builder.raise_if(EXISTS, CONFLICTING_DUPLICATE, 'the flow instance "', part, '" already exists')
        builder.add(Assign("$fields", call_native("merge", FIELDS, config)))
        inner = replace(scope, flow=template, handler=None, event=None, names={}, instance=part)
        start_initial_timers(inner)
        open_initial_joins(inner)
        emit_creation_event(inner, config)
