"""Lowers a handler to one atomic flow.

The steps that follow the rules are duplicated into each branch, so that a branch's overrides are resolved at
compile time and the engine executes straight-line code.
"""

from __future__ import annotations

from dataclasses import replace

from streamflow.definitions.fields import Text
from streamflow.expressions.tree import Expr, Literal, make_call
from streamflow.findings import suggest_name
from streamflow.languages.nodes import (
    accumulators,
    acquisition,
    held_events,
    indexes,
    lifecycle,
    lists,
    loops,
    outputs,
    policy,
    syntax,
    writes,
)
from streamflow.languages.nodes.bindings import TypedExpr
from streamflow.languages.nodes.conditions import get_required_state
from streamflow.languages.nodes.datatypes import INTEGER
from streamflow.languages.nodes.functions import EXISTS, GATES, build_size, call_native
from streamflow.languages.nodes.joins import Join
from streamflow.languages.nodes.model import Effects, EmitSite, FanOut, Guard, Handler, Rule
from streamflow.languages.nodes.scope import Scope
from streamflow.program.ops import Assign, MarkProvisional, Note, Rollback
from streamflow.program.version import FIRST_FORMAT

MAX_FAN_OUT = 1000

_FAN_OUT = "fan_out_validation"
_RESERVED = ("payload", "entity", "_entity", "policy", "event", "computed", "fan_out", "accumulated", "join")


def lower_handler(scope: Scope, handler: Handler, mode: str) -> None:
    builder = scope.builder
    spec = handler.spec
    if indexes.has_creating_index(scope.flow) and not mode:
        held_events.hold_if_blocked(scope, handler)
    indexes.capture_indexed_values(scope)
    if not _is_terminal_excluded_by_guard(scope, handler):
        acquisition.acquire_entity(scope, handler, mode)
    escape = loops.lower_loop_step(scope, handler)
    for query in spec.read_sections("query", "query"):
        lists.lower_query(scope, query)
    _clear_gates(scope, handler)
    if handler.guard:
        _lower_guard(scope, handler, handler.guard, mode)
    _initialize_entity(scope, mode)
    if escape:
        with builder.exit_if(escape.condition):
            lower_effects(scope, escape.effects)
    join = Join(scope.flow, handler) if "join" in spec else None
    if join:
        _exit_unless_complete(scope, join.record_arrival(scope))
        join.close_barrier(scope)
    elif not handler.accumulator:
        accumulators.bind_accumulator(scope, handler)
    elif complete := accumulators.record_arrival(scope, handler):
        _exit_unless_complete(scope, complete)
        accumulators.close_accumulator(scope, handler)
    _lower_computations_and_rules(scope, handler)


def lower_timeout(scope: Scope, handler: Handler) -> None:
    """Lowers the flow that runs when the handler's join or accumulator times out."""
    indexes.capture_indexed_values(scope)
    if "join" in handler.spec:
        join = Join(scope.flow, handler)
        join.load_barrier(scope, timed_out=True)
        join.close_barrier(scope)
    else:
        accumulators.bind_accumulator(scope, handler)
        accumulators.close_accumulator(scope, handler)
        if not handler.on_timeout:
            _lower_computations_and_rules(scope, handler)
            return
        if handler.effects.compute:
            accumulators.lower_compute(scope, handler.effects.compute)
    _lower_rules(scope, handler.on_timeout, None)


def lower_empty_join(scope: Scope, join: Join) -> None:
    """Lowers the flow that runs when ``join`` opens with an empty member list."""
    indexes.capture_indexed_values(scope)
    join.load_barrier(scope, timed_out=False)
    with scope.builder.exit_if(join.build_completion_condition(scope), expected=False):
        scope.builder.set_outcome("waiting")
    join.close_barrier(scope)
    _lower_rules(scope, join.handler.rules, None)


def _is_terminal_excluded_by_guard(scope: Scope, handler: Handler) -> bool:
    """Returns whether the guard's first check requires a non-terminal state.

    If so, the terminal-state test is needed only on the path where that check fails.
    """
    has_preceding_step = any(
        step in handler.spec for step in (*syntax.ACQUISITIONS, "loop", "query", "clear_gates")
    )
    if has_preceding_step or scope.flow.is_template or not (handler.guard and handler.guard.checks):
        return False
    state = get_required_state(handler.guard.checks[0].condition)
    return state in scope.flow.states and state not in scope.flow.terminal_states


def _initialize_entity(scope: Scope, mode: str) -> None:
    """Lowers the actions for an entity's first accepted event: initial timers, joins and the creation event."""
    created_by_pin = mode in acquisition.CREATING_MODES
    if (lifecycle.has_initial_actions(scope) and not scope.flow.is_template) or created_by_pin:
        with scope.builder.branch_if(EXISTS, expected=False):
            lifecycle.start_initial_timers(scope)
            lifecycle.open_initial_joins(scope)
            if created_by_pin:
                lifecycle.emit_creation_event(scope, scope.payload.expr)


def _check_gate(scope: Scope, gate: Text) -> Literal:
    if gate.value not in scope.flow.gates:
        hint = suggest_name(gate.value, scope.flow.gates) or "declare it in the node's gate_state"
        scope.findings.error("gate_schema_validation", gate.location, f'unknown gate "{gate.value}"', hint)
    return Literal(gate.value)


def _clear_gates(scope: Scope, handler: Handler) -> None:
    if not isinstance(handler.spec["clear_gates"], bool):
        for gate in handler.spec.read_texts("clear_gates"):
            scope.builder.add(Assign("$gates", Literal(False), (_check_gate(scope, gate),)))
    elif handler.spec["clear_gates"] and scope.flow.has_entity:
        scope.builder.add(Assign("$gates", call_native("cleared", GATES)))


def _lower_guard(scope: Scope, handler: Handler, guard: Guard, mode: str) -> None:
    flow = scope.flow
    builder = scope.builder
    action = guard.on_fail.value
    # A failed guard rolls back earlier steps, and must not create an entity that has initial actions.
    needs_rollback = any(step in handler.spec for step in ("clear_gates", "query", "loop"))
    needs_rollback = (
        needs_rollback
        or flow.has_acquisition
        or lifecycle.has_initial_actions(scope)
        or mode in acquisition.CREATING_MODES
    )
    if action == "kill" and "killed" not in flow.states:
        hint = 'add "killed" to states and terminal_states'
        scope.findings.warning(
            "state_machine_coherence",
            guard.on_fail.location,
            f'on_fail is "kill", but {flow.label} has no state "killed"',
            hint,
        )
    for index, (name, check) in enumerate(guard.checks):
        with builder.exit_if(scope.compile_condition(check), expected=False):
            if index == 0 and _is_terminal_excluded_by_guard(scope, handler):
                acquisition.reject_terminal_entity(scope)
            builder.add(*([Rollback()] if needs_rollback else []), Note("guard", Literal({"failed": name})))
            builder.set_outcome(action)
            if flow.has_entity and flow.format > FIRST_FORMAT:
                builder.add(MarkProvisional())
            if guard.escalation:
                outputs.lower_emit(scope, guard.escalation)
            elif action == "kill" and "killed" in flow.states:
                lower_effects(replace(scope, event=None), Effects(Text("killed", guard.on_fail.location)))
        scope.state = get_required_state(check) or scope.state


def _exit_unless_complete(scope: Scope, complete: Expr) -> None:
    with scope.builder.exit_if(complete, expected=False):
        lower_effects(scope, Effects())
        scope.builder.set_outcome("waiting")


def _lower_computations_and_rules(scope: Scope, handler: Handler) -> None:
    lists.lower_list_steps(scope, handler.spec)
    if handler.effects.compute:
        accumulators.lower_compute(scope, handler.effects.compute)
    for lookup in handler.lookups:
        lists.lower_lookup(scope, lookup)
    _lower_rules(scope, handler.rules, handler)


def _lower_rules(scope: Scope, rules: list[Rule], handler: Handler | None) -> None:
    """Lowers ``rules`` as first-match branches. If ``handler`` is given, its effects follow each branch's."""
    for index, rule in enumerate(rules):
        if rule.condition is None:
            _lower_rule(scope, rule, handler)
            for unreachable in rules[index + 1 :][:1]:
                message = f'the rule "{unreachable.id}" is unreachable, because "{rule.id}" always matches'
                location = (
                    unreachable.condition.location if unreachable.condition else scope.flow.schema.location
                )
                scope.findings.warning("dialect_compliance", location, message, "put the else branch last")
            return
        with scope.builder.exit_if(scope.compile_condition(rule.condition)):
            _lower_rule(scope.create_child(), rule, handler)
    lower_effects(scope, Effects(), handler)


def _lower_rule(scope: Scope, rule: Rule, handler: Handler | None) -> None:
    scope.builder.add(Note("rule", Literal({"matched": rule.id})))
    if rule.effects.compute:
        accumulators.lower_compute(scope, rule.effects.compute)
    lower_effects(scope, rule.effects, handler)


def lower_effects(scope: Scope, branch: Effects, handler: Handler | None = None) -> None:
    """Lowers the steps from ``advances_to`` onwards, first for ``branch`` and then for ``handler``."""
    builder = scope.builder
    common = handler.effects if handler else Effects()
    fan_out = branch.fan_out or common.fan_out
    items = _lower_fan_out_items(scope, fan_out) if fan_out else None
    target = branch.advances_to or common.advances_to
    entered = lifecycle.lower_transition(scope, target)
    for effects in (branch, common):
        for gate in effects.sets_gates:
            builder.add(Assign("$gates", Literal(True), (_check_gate(scope, gate),)))
        if effects.writes:
            writes.lower_data_accumulation(scope, effects.writes)
    if handler and handler.accumulator:
        accumulators.update_materialized_fields(scope, handler)
    lifecycle.finish_transition(scope, target, entered)
    if fan_out and items:
        _lower_fan_out(scope, fan_out, items)
    sites: tuple[EmitSite | None, ...] = (branch.emit or common.emit, handler.on_success if handler else None)
    for site in filter(None, sites):
        outputs.lower_emit(scope, site)
    action = branch.action or common.action
    if action and scope.handler and action.name.value == "record_evidence":
        writes.record_evidence(scope, action.spec, scope.handler.node.id)
    elif action and scope.handler:
        lifecycle.create_instance(scope, action, scope.handler.node)
    for cleared in (
        handler.spec.read_section("clear").check_keys(syntax.CLEAR).read_texts("targets") if handler else ()
    ):
        if handler and cleared.value in ("accumulator_state", "pending_dedup"):
            accumulators.clear_accumulators(scope, handler, cleared)
        else:
            writes.reset_field(scope, cleared)
    indexes.update_indexes(scope, terminal=target is not None and target.value in scope.flow.terminal_states)


def _lower_fan_out_items(scope: Scope, fan_out: FanOut) -> TypedExpr:
    spec = fan_out.spec
    builder = scope.builder
    source = lists.lower_items(scope, spec, _FAN_OUT)
    items = builder.store_value("items", source.expr)
    limit = (
        policy.read_count(scope.flow.policy, spec, "max_items", _FAN_OUT)
        if "max_items" in spec
        else MAX_FAN_OUT
    )
    if limit > MAX_FAN_OUT:
        spec.report_error(
            _FAN_OUT,
            "max_items",
            f"max_items must be at most {MAX_FAN_OUT:,}, not {limit:,}",
            "send smaller batches",
        )
    too_many = make_call("_>_", build_size(items), Literal(limit))
    count = call_native("text", build_size(items))
    builder.raise_if(
        too_many,
        "platform.fan_out_bound_exceeded",
        scope.build_message(
            "fan_out has {count} items, which exceeds max_items ({limit})", count=count, limit=str(limit)
        ),
    )
    scope.names["fan_out.count"] = TypedExpr(build_size(items), INTEGER)
    return TypedExpr(items, source.type)


def _lower_fan_out(scope: Scope, fan_out: FanOut, items: TypedExpr) -> None:
    spec = fan_out.spec
    alias = fan_out.spec.read_string("as", "item")
    if alias in _RESERVED or not alias.isidentifier():
        spec.report_error(
            _FAN_OUT,
            "as",
            f'"as" must be an identifier that is not reserved, not "{alias}"',
            "use a name such as line",
        )
    with scope.builder.loop_over(items.expr) as (element, index):
        item = TypedExpr(scope.builder.store_value(alias, element), items.type.element)
        inner = scope.create_child(
            {alias: item, "fan_out.item": item, "fan_out.index": TypedExpr(index, INTEGER)}
        )
        if "identity" in spec:
            inner.compile_value(spec.read_value("identity"), _FAN_OUT)
        outputs.lower_emit(inner, fan_out.emit)
