"""Reads nodes.yaml into nodes, handlers, rules and timers."""

from __future__ import annotations

import json
from dataclasses import replace

from streamflow._core.values.values import describe_value
from streamflow.definitions.documents import Map, Seq, strip_locations
from streamflow.definitions.fields import Text
from streamflow.findings import suggest_name
from streamflow.languages.nodes import policy, syntax
from streamflow.languages.nodes.model import (
    Action,
    Effects,
    EmitSite,
    FanOut,
    Field,
    FlowSpec,
    Guard,
    GuardCheck,
    Handler,
    Node,
    Rule,
    Timer,
)
from streamflow.languages.nodes.sections import INVALID, UNSUPPORTED, Section, Value, suggest_options

_DIALECT = "dialect_compliance"
_TIMERS = "timer_validation"
_REPLACED = {
    "logic": ("DEPRECATED", "use guard, rules and data_accumulation"),
    "condition": ("DEPRECATED", "write guard: {check: …}"),
    "emits": ("RETIRED", "use emit"),
    "branch": ("RETIRED", "use rules"),
    "payload_transform": ("RETIRED", "use emit.fields"),
}
_BOUNDS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


def read_nodes(flow: FlowSpec, file: Section) -> None:
    for name, spec in file.iter_named_sections("the node"):
        spec.check_keys(
            syntax.NODE,
            INVALID,
        )
        if spec.read_string("id", name.value) != name.value:
            message = f'the id "{spec["id"]}" differs from the node\'s key, "{name.value}"'
            spec.report_error(INVALID, "id", message, "remove the id: it is derived from the key")
        spec.read_choice("execution_type", syntax.EXECUTION_TYPES)
        spec.read_text("state_table")
        spec.require_keys("event_handlers")
        node = Node(name, spec, gates=_read_gates(spec))
        node.handlers = [
            _read_handler(node, *entry)
            for entry in spec.read_section("event_handlers").iter_named_sections("the handler of")
        ]
        _read_timers(flow, node)
        _read_node_state(flow, node)
        flow.nodes.append(node)


def _read_gates(node: Section) -> list[str]:
    if isinstance(node["gate_state"], Seq):
        return [gate.value for gate in node.read_texts("gate_state")]
    gates = node.read_section("gate_state")
    if not isinstance(gates["gates"], Map | Seq):
        return list(gates.map)
    if isinstance(gates["gates"], Map):
        return list(gates["gates"])
    return [str(gate.get("name") if isinstance(gate, Map) else gate) for gate in gates["gates"]]


def _read_node_state(flow: FlowSpec, node: Node) -> None:
    """Adds the node's ``state_schema`` fields to the entity, except those that name an accumulator."""
    code = "node_state_schema_typed_counterpart"
    fields = node.spec.read_section("state_schema")
    if isinstance(fields["fields"], Seq):
        listed = [
            (entry.read_text("name"), entry, "type") for entry in fields.read_sections("fields", "a field")
        ]
    else:
        fields = fields.read_section("fields") if isinstance(fields["fields"], Map) else fields
        listed = [(name, fields, name.value) for name in fields.list_keys()]
    for name, owner, key in listed:
        field_type = flow.types.read_field_type(owner, key, code)
        if name is None or name.value in node.accumulators:
            continue
        options = Section(None, name.location, name.value, owner.findings)
        known = flow.fields.setdefault(
            name.value, Field(name, field_type, field_type.get_default_value(), options, True)
        )
        if owner[key] == "jsonb" and known.type.kind != "any":
            message = (
                f'the field "{name.value}" is declared as jsonb, but the entity declares it as {known.type}'
            )
            owner.report_error(code, key, message, "use the entity's type")


def _read_timers(flow: FlowSpec, node: Node) -> None:
    for spec in node.spec.read_sections("timers", "a timer"):
        spec.check_keys(syntax.TIMER)
        spec.require_keys("id", "event", "start_on", code=_TIMERS)
        name = f"{node.id.value}.{spec.read_string('id')}"
        delay = policy.read_delay_ms(flow.policy, spec, "delay", _TIMERS)
        start = _read_timer_trigger(flow, spec, "start_on")
        cancel = _read_timer_trigger(flow, spec, "cancel_on")
        if any(timer.name == name for timer in node.timers):
            spec.report_error(
                _TIMERS, "id", f'node {node.id.value} has two timers with the id "{spec["id"]}"', "rename one"
            )
        if start and start.value == "boot" and cancel:
            message = "cancel_on cannot be combined with start_on: boot, because a boot timer has no entity"
            spec.report_error(
                _TIMERS, "cancel_on", message, "remove cancel_on, or start it on a state or an event"
            )
        if start and start.value == "boot" and flow.is_template:
            spec.report_error(
                _TIMERS,
                "start_on",
                f"start_on cannot be boot: {flow.label} is a template, and has no instance at boot",
                "start it on a state",
            )
        if start and (event := spec.read_text("event")):
            node.timers.append(Timer(name, event, delay, start, cancel, spec.read_bool("recurring")))


def _read_timer_trigger(flow: FlowSpec, timer: Section, key: str) -> Text | None:
    trigger = timer.read_text(key)
    if trigger is None or (trigger.value == "boot" and key == "start_on"):
        return trigger
    kind, _, name = (token.strip() for token in trigger.value.partition(":"))
    if kind not in ("state", "event") or not name:
        prefix = "state" if trigger.value in flow.states else "event"
        hint = "boot can only start a timer" if kind == "boot" else f"write {prefix}:{name or kind}"
        timer.report_error(
            _TIMERS, key, f'{key} must be state:<name> or event:<name>, not "{trigger.value}"', hint
        )
    elif kind == "state" and name not in flow.states:
        hint = suggest_name(name, flow.states) or "declare it in schema.yaml"
        timer.report_error(_TIMERS, key, f'{key} names the unknown state "{name}"', hint)
    else:
        return Text(f"{kind}:{name}", trigger.location)
    return None


def _read_handler(node: Node, pattern: Text, spec: Section) -> Handler:
    for key, (code, hint) in _REPLACED.items():
        if key in spec.map:
            spec.findings.error(
                code, spec.map.get_key_location(key), f'{code}: a handler no longer takes "{key}"', hint
            )
    spec.check_keys([*syntax.HANDLER, *(key for key in _REPLACED if key in spec.map)])
    handler = Handler(node, pattern, spec, read_effects(spec), _read_guard(spec))
    if "on_success" in spec:
        handler.on_success = _read_emit(spec.read_section("on_success").check_keys(syntax.ON_SUCCESS), "emit")
    accumulate = spec.read_section("accumulate")
    join = spec.read_section("join")
    handler.waits_for_completion = any(key in accumulate for key in syntax.COMPLETION)
    shared = handler.effects.emit
    for owner, key in ((spec, "rules"), (spec, "on_complete"), (accumulate, "on_complete")):
        handler.rules += _read_rules(handler, owner, key, shared)
    if "on_complete" in join:
        outcome = join.read_section("on_complete").check_keys(syntax.OUTCOME)
        handler.rules.append(Rule("complete", None, read_effects(outcome)))
    if "timeout" in join:
        outcome = join.read_section("timeout").check_keys(syntax.JOIN_TIMEOUT)
        handler.on_timeout = [Rule("timeout", None, read_effects(outcome))]
    for index, branch in enumerate(accumulate.read_sections("on_timeout", "on_timeout")):
        handler.on_timeout.append(_read_rule(branch, f"on_timeout {index + 1}", None))
    _check_combinations(handler)
    return handler


def _check_combinations(handler: Handler) -> None:
    spec = handler.spec
    if "on_complete" in spec and "rules" in spec:
        message = "contracts: handler declares both on_complete and rules"
        spec.report_error(_DIALECT, "rules", message, "keep one list of branches")
    if len(modes := [mode for mode in syntax.ACQUISITIONS if spec[mode]]) > 1:
        spec.report_error(
            _DIALECT, modes[1], f"a handler cannot have both {modes[0]} and {modes[1]}", "keep one"
        )
    pairs = [
        ("action", "rules", _DIALECT, "move the action into the rules that need it"),
        ("accumulate", "create_entity", _DIALECT, "create the entity in an earlier handler"),
        ("accumulate", "join", "accumulator_handler_isolation", "keep one"),
        ("join", "rules", "join_validation", "use the join's own on_complete"),
        ("join", "on_complete", "join_validation", "use the join's own on_complete"),
    ]
    for step in ("emit", "rules", "on_complete", "action", "on_success"):
        pairs.append(
            ("fan_out", step, "fan_out_validation", "a fan_out ends its handler: move it into a rule")
        )
    if not handler.waits_for_completion:
        hint = "give accumulate an expected_from to wait for all arrivals, or use rules"
        pairs.append(("accumulate", "on_complete", "accumulator_handler_isolation", hint))
    for first, second, code, hint in pairs:
        if spec[first] and spec[second]:
            spec.report_error(code, second, f"a handler cannot have both {first} and {second}", hint)
    if shared := handler.effects.emit:
        for site in (site for rule in handler.rules for site in rule.effects.iter_emit_sites()):
            if site.event is not shared.event:
                message = (
                    f'this branch emits "{site.event.value}", but can only add '
                    f'fields to the handler\'s emit, "{shared.event.value}"'
                )
                spec.findings.error(
                    _DIALECT, site.event.location, message, "move the handler's emit to on_success"
                )


def read_effects(spec: Section, shared: EmitSite | None = None) -> Effects:
    """Reads the effects in ``spec``. ``shared`` is the handler's emit, to which a rule can add fields."""
    effects = Effects(emit=_read_emit(spec, "emit", shared), action=_read_action(spec))
    if isinstance(spec["advances_to"], Seq):
        hint = "name one state, and choose between several with rules"
        spec.report_error(
            "DIALECT-ADV-LIST",
            "advances_to",
            f"advances_to is list, must be string: got a list of {len(spec['advances_to'])} items",
            hint,
        )
    else:
        effects.advances_to = spec.read_text("advances_to")
    if isinstance(spec["sets_gate"], Map):
        effects.sets_gates = spec.read_section("sets_gate").check_keys(syntax.SETS_GATE).read_texts("name")
    else:
        effects.sets_gates = spec.read_texts("sets_gate")
    if "data_accumulation" in spec:
        effects.writes = spec.read_section("data_accumulation").check_keys(syntax.DATA_ACCUMULATION)
    if "compute" in spec:
        effects.compute = spec.read_section("compute")
    if "fan_out" in spec:
        fan_out = spec.read_section("fan_out").check_keys(syntax.FAN_OUT)
        if fan_out.require_keys("items_from", "emit", code="fan_out_validation") and (
            site := _read_emit(fan_out, "emit")
        ):
            effects.fan_out = FanOut(fan_out, _read_emit_target(site, fan_out))
    if "activity" in spec:
        hint = "emit an event that starts a flow of another language, which can call an activity"
        spec.report_error(
            "needs_agents",
            "activity",
            '"activity" calls an agent tool, which streamflow does not support',
            hint,
        )
    return effects


def _read_emit(owner: Section, key: str, shared: EmitSite | None = None) -> EmitSite | None:
    if not isinstance(owner[key], Map):
        event = owner.read_text(key)
        return EmitSite(event) if event else None
    spec = owner.read_section(key).check_keys(syntax.EMIT)
    fields = tuple(spec.read_values("fields"))
    fill_from = spec.read_choice("from", syntax.EMIT_SOURCES)
    if shared and "event" not in spec:
        return replace(shared, fields=shared.fields + fields, fill_from=fill_from or shared.fill_from)
    if spec.require_keys("event") and (event := spec.read_text("event")):
        return _read_emit_target(
            EmitSite(event, fields, fill_from, broadcast=spec.read_bool("broadcast")), spec
        )
    return None


def _read_emit_target(site: EmitSite, spec: Section) -> EmitSite:
    if isinstance(spec["target"], Map):
        target = spec.read_section("target").check_keys(syntax.EMIT_TARGET, "pin_target_resolution")
        return replace(site, target=target)
    to_sender = spec.read_choice("target", syntax.EMIT_TARGET_NAMES, code="pin_target_resolution")
    return replace(site, to_sender=True) if to_sender else site


def _read_action(owner: Section) -> Action | None:
    nested = isinstance(owner["action"], Map)
    spec = owner.read_section("action") if nested else owner
    name = spec.read_text("id" if nested else "action")
    if nested:
        spec.require_keys("id")
        spec.check_keys(syntax.ACTION)
    if name and name.value in ("mailbox_write", "artifact_repo_commit"):
        message = f"the action {name.value} is not supported, because it requires the agent platform"
        spec.findings.error(
            UNSUPPORTED,
            name.location,
            message,
            "emit an event, and let an external service perform the action",
        )
    elif name and name.value not in syntax.ACTION_NAMES:
        message = f'unknown action "{name.value}"'
        spec.findings.error(
            "handler_field_compliance",
            name.location,
            message,
            suggest_options(name.value, syntax.ACTION_NAMES),
        )
    elif name:
        return Action(name, owner if "template" in owner or "evidence_target" in owner else spec)
    return None


def _read_guard(handler: Section) -> Guard | None:
    if isinstance(handler["guard"], str):
        hint = "write it as guard: {check: <condition>}"
        handler.report_error(
            "DIALECT-GUARD",
            "guard",
            f"guard is string, must be a map with check or checks: got {describe_value(handler['guard'])}",
            hint,
        )
        return None
    if "guard" not in handler:
        return None
    spec = handler.read_section("guard").check_keys(syntax.GUARD)
    parts = [entry.check_keys(syntax.GUARD_CHECK) for entry in spec.read_sections("checks", "a check")]
    parts = [spec, *parts] if "check" in spec or not parts else parts
    checks = tuple(
        GuardCheck(part.read_string("id", str(part["check"])), part.read_value("check"))
        for part in parts
        if part.require_keys("check")
    )
    location = spec.get_location("on_fail")
    if isinstance(spec["on_fail"], Map):
        on_fail = spec.read_section("on_fail").check_keys(syntax.ON_FAIL)
        on_fail.require_keys("escalate")
        return Guard(checks, Text("escalate", location), _read_emit(on_fail, "escalate"))
    on_fail_text = spec.read_string("on_fail", "reject")
    action, _, event = (entry.strip() for entry in on_fail_text.partition(":"))
    if action == "escalate" and event:
        return Guard(checks, Text(action, location), EmitSite(Text(event, location)))
    if on_fail_text not in syntax.ON_FAIL_ACTIONS:
        known = (*syntax.ON_FAIL_ACTIONS, "escalate:<event>")
        message = f'invalid value "{on_fail_text}" for "on_fail"'
        spec.report_error(
            "condition_expression_validation", "on_fail", message, suggest_options(on_fail_text, known)
        )
    return Guard(checks, Text(on_fail_text, location), None)


def _read_rules(handler: Handler, owner: Section, key: str, shared: EmitSite | None) -> list[Rule]:
    if isinstance(owner[key], Map) and key == "rules":
        rows = [(name.value, row) for name, row in owner.read_section(key).iter_named_sections("the rule")]
    elif isinstance(owner[key], Map) and owner is handler.spec:
        hint = "begin each branch with a dash"
        owner.report_error("DIALECT-OC-ORDER", key, "on_complete is dict, must be ordered list", hint)
        return []
    else:
        rows = [(f"{key} {index + 1}", row) for index, row in enumerate(owner.read_sections(key, "a branch"))]
    handler.lookups += [
        row.check_keys(syntax.LOOKUP_RULE).read_section("lookup") for _, row in rows if "lookup" in row
    ]
    return [_read_rule(row, name, shared) for name, row in rows if "lookup" not in row]


def _read_rule(spec: Section, name: str, shared: EmitSite | None) -> Rule:
    spec.check_keys(syntax.RULE)
    for key in syntax.UNSUPPORTED_RULE_TYPES:
        if key in spec:
            spec.report_error(
                UNSUPPORTED,
                key,
                f"rules of type {key} are not supported",
                "write the logic as a CEL condition",
            )
    forms = [key for key in syntax.RULE_CONDITIONS if key in spec]
    if len(forms) > 1:
        spec.report_error(
            _DIALECT, forms[1], f"a rule cannot have both {forms[0]} and {forms[1]}", "keep one"
        )
    return Rule(
        spec.read_string("id", name),
        _read_condition(spec, forms[0]) if forms else None,
        read_effects(spec, shared),
    )


def _read_condition(rule: Section, form: str) -> Value | None:
    if form in ("condition", "when"):
        return None if str(rule[form]).strip().lower() == "else" else rule.read_value(form)
    spec = rule.read_section(form)
    if form == "case":
        spec.check_keys(syntax.CASE).require_keys("equals")
        selectors = spec.read_texts("selector") + spec.read_texts("selectors")
        expected = spec.read_items("equals")
        if len(selectors) != len(expected):
            message = f"case has {len(selectors)} selectors, but equals has {len(expected)} values"
            spec.report_error(_DIALECT, "equals", message, "give one value for each selector")
        pairs = zip(selectors, expected, strict=False)
        terms = [
            f"({selector.value}) == {json.dumps(strip_locations(value), ensure_ascii=False)}"
            for selector, (value, _) in pairs
        ]
    else:
        spec.check_keys(syntax.RANGE).require_keys("value")
        terms = [f"({spec['value']}) {sign} ({spec[key]})" for key, sign in _BOUNDS.items() if key in spec]
        if not terms:
            spec.report_error(
                _DIALECT,
                "value",
                f"the range of {describe_value(strip_locations(spec['value']))} requires at least one bound",
                "add gt, gte, lt or lte",
            )
    return Text(" && ".join(terms) or "false", replace(spec.location, length=1))
