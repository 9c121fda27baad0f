"""Lowers ``loops``: bounded repetition of stages, where each attempt has a revision id that its events carry."""

from __future__ import annotations

from typing import NamedTuple

from streamflow.definitions.fields import Text
from streamflow.expressions.tree import Expr, Literal, make_call, make_record
from streamflow.findings import suggest_name
from streamflow.languages.nodes import policy, rows, syntax
from streamflow.languages.nodes.bindings import TypedExpr
from streamflow.languages.nodes.conditions import LOOP
from streamflow.languages.nodes.datatypes import INTEGER, TEXT
from streamflow.languages.nodes.functions import (
    FIELDS,
    STATE,
    build_equals,
    call_native,
    read_field,
    read_optional,
)
from streamflow.languages.nodes.model import Effects, FlowSpec, Handler, Loop
from streamflow.languages.nodes.reasons import EARLY_ARRIVAL, STALE_ARRIVAL, UNEXPECTED_ARRIVAL
from streamflow.languages.nodes.scope import Scope
from streamflow.languages.nodes.sections import suggest_options
from streamflow.program.ops import Assign
from streamflow.program.version import FIRST_FORMAT

_CODE = "loop_validation"


class LoopEscape(NamedTuple):
    """The effects that replace a handler's own when its loop has no attempt left."""

    condition: Expr
    effects: Effects


def _read_operation(flow: FlowSpec, handler: Handler) -> tuple[str, str] | None:
    """Returns the operation and the loop name of the handler's ``loop`` step, or ``None`` if absent or invalid."""
    if "loop" not in handler.spec:
        return None
    spec = handler.spec.read_section("loop").check_keys(syntax.LOOP_STEP)
    named = [operation for operation in syntax.LOOP_OPERATIONS if operation in spec]
    spec.require_keys("from", code=_CODE)
    spec.read_choice("from", flow.states, code=_CODE)
    if len(named) != 1:
        spec.report_error(
            _CODE,
            "from",
            f"a loop step must have exactly one operation, not {len(named)}",
            suggest_options("", syntax.LOOP_OPERATIONS),
        )
    elif (name := spec.read_string(named[0])) not in flow.loops:
        hint = suggest_name(name, flow.loops) or "declare it under `loops:` in schema.yaml"
        spec.report_error(_CODE, named[0], f'unknown loop "{name}"', hint)
    else:
        return named[0], name
    return None


def check_loops(flow: FlowSpec) -> None:
    used = {_read_operation(flow, handler) for handler in flow.handlers}
    for name, loop in flow.loops.items():
        loop.spec.read_section("escape").require_keys("advances_to", code=_CODE)
        for operation in ("start", "repeat", "close"):
            if (operation, name) not in used:
                hint = f"give a handler `loop: {{{operation}: {name}, from: <state>}}`"
                loop.spec.findings.error(
                    _CODE,
                    loop.spec.location,
                    f'the loop "{name}" has no handler with the operation "{operation}"',
                    hint,
                )


def lower_loop_step(scope: Scope, handler: Handler) -> LoopEscape | None:
    """Lowers the handler's ``loop`` step. For ``repeat``, returns the exhaustion condition and the escape effects."""
    loop_operation = _read_operation(scope.flow, handler)
    if loop_operation is None:
        return None
    (operation, name) = loop_operation
    builder = scope.builder
    loop = scope.flow.loops[name]
    source = handler.spec.read_section("loop").read_string("from")
    # Later formats store the state instead of the comparison, because their error message includes it.
    entity_state: Expr = STATE
    in_stage: Expr
    if scope.flow.format > FIRST_FORMAT:
        entity_state = builder.store_value("entity_state", STATE)
        in_stage = build_equals(entity_state, Literal(source))
    else:
        in_stage = builder.store_value("in_stage", build_equals(STATE, Literal(source)))
    revision = _read_revision(scope, loop) if operation != "start" else None
    exhausted = None
    with rows.restore_entity_after(scope):
        rows.use_row(scope, rows.build_prefix(scope, "#loop", name))
        issued = read_optional(FIELDS, "issued", default=Literal([]))
        if revision:
            revision_field = loop.spec.read_string("revision_field")
            current = read_optional(FIELDS, "current", default=Literal(""))
            with builder.exit_if(build_equals(revision, current), expected=False):
                builder.raise_if(
                    make_call("@in", revision, issued),
                    STALE_ARRIVAL,
                    scope.build_message(
                        'payload.{field} is the stale revision {revision}: the current revision of the loop "{name}" '
                        "is {current}",
                        field=revision_field,
                        revision=call_native("describe", revision),
                        name=name,
                        current=call_native(
                            "describe", read_optional(FIELDS, "current", default=Literal(None))
                        ),
                    ),
                )
                builder.raise_error(
                    UNEXPECTED_ARRIVAL,
                    scope.build_message(
                        'payload.{field} is {revision}, which is not a revision that the loop "{name}" has issued',
                        field=revision_field,
                        revision=call_native("describe", revision),
                        name=name,
                    ),
                )
        builder.raise_unless(
            in_stage,
            EARLY_ARRIVAL,
            scope.build_message(
                'the loop "{name}" accepts this event only in the state "{state}", but the state is {actual}',
                name=name,
                state=source,
                actual=call_native("describe", entity_state),
            ),
        )
        if operation == "start":
            limit = policy.read_count(scope.flow.policy, loop.spec, "max_attempts", _CODE)
            builder.add(
                Assign(
                    "$fields",
                    make_record({"attempt": Literal(0), "limit": Literal(limit), "issued": Literal([])}),
                )
            )
            _start_next_attempt(scope)
        elif operation == "repeat":
            exhausted = builder.store_value(
                "spent", make_call("_>=_", read_field("attempt"), read_field("limit"))
            )
            with builder.branch_if(exhausted, expected=False):
                _start_next_attempt(scope)
        for member, field, kind in (
            ("revision_id", "current", TEXT),
            ("attempt", "attempt", INTEGER),
            ("max_attempts", "limit", INTEGER),
        ):
            scope.names[f"{LOOP}.{member}"] = TypedExpr(builder.store_value(member, read_field(field)), kind)
        if exhausted or operation == "close":
            with builder.branch_if(exhausted or Literal(True)):
                builder.set_field("current", Literal(None))
    return LoopEscape(exhausted, loop.escape) if exhausted else None


def _read_revision(scope: Scope, loop: Loop) -> Expr:
    reference = Text(
        f"payload.{loop.spec.read_string('revision_field')}", loop.spec.get_location("revision_field")
    )
    return scope.builder.store_value("revision", scope.compile_value(reference, _CODE, TEXT).expr)


def _start_next_attempt(scope: Scope) -> None:
    builder = scope.builder
    builder.set_field("attempt", rows.build_increment(read_field("attempt")))
    builder.set_field("current", call_native("uuid"))
    builder.add(Assign("$fields", read_field("current"), (Literal("issued"), None)))
