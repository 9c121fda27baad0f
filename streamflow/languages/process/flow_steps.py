"""Lowers the control-flow steps: variables, branches, waits, events and terminal steps."""

from __future__ import annotations

from streamflow._core.values.values import describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.tree import (
    Call,
    Expr,
    Has,
    Literal,
    Name,
    Select,
    find_free_names,
    make_call,
    make_record,
    walk_tree,
)
from streamflow.languages.process import segments, times
from streamflow.languages.process.parser import NAME, NAME_HINT
from streamflow.languages.process.step import Step, StepConfigError
from streamflow.languages.process.templates import FAILURE, VARIABLES, join_as_text
from streamflow.program import ops
from streamflow.program.library.builders import NOW, RUN, build_name_check, define_function, make_error

_DATA = Name("#data")


def lower_set_variable(step: Step) -> list[ops.Op]:
    step.select_field("name")
    computed = step.select_field("value", "expression") == "expression"
    return step.store_result(
        step.get_expression("expression") if computed else step.get_value("value"), "name"
    )


def lower_branch(step: Step) -> list[ops.Op]:
    condition = step.get_expression(str(step.select_field("condition", "expression")))
    step.scope.reads[step.node] = _find_read_variables(condition)
    return [
        ops.Branch(condition, step.get_target_label("on_true")),
        ops.Jump(step.get_target_label("on_false")),
    ]


def lower_goto(step: Step) -> list[ops.Op]:
    return [ops.Jump(step.get_target_label("target"))]


def lower_wait_duration(step: Step) -> list[ops.Op]:
    return [
        ops.Sleep(
            make_call(
                "_+_",
                NOW,
                times.build_duration_ms(step.require_number("duration_seconds", times.convert_to_ms)),
            )
        )
    ]


def lower_wait_until(step: Step) -> list[ops.Op]:
    return [ops.Sleep(times.build_time_ms(step.require_valid_value("until", times.parse_time_ms)))]


def lower_wait_event(step: Step) -> list[ops.Op]:
    event = _get_event_type(step, "event_type")
    expired = step.create_label()
    wait = ops.Wait((event,), into=_DATA.name, timeout_ms=step.get_timeout_ms(), on_timeout=expired)
    return [
        *segments.build_wait_ops(step, wait),
        *step.store_result(_DATA),
        ops.Jump(step.get_target_label("next")),
        ops.Label(expired),
        *(
            step.build_recovery_ops(
                step.build_timeout_error(
                    ErrorMessage("timed out waiting for the event {event}", event=event)
                ),
                "on_timeout",
                "on_failure",
            )
            if {"on_timeout", "on_failure"} & step.node.transitions.keys()
            else ()
        ),
    ]


def lower_emit_event(step: Step) -> list[ops.Op]:
    event_expr = step.require_value("event_type")
    event: str | Expr
    if isinstance(event_expr, Literal):
        event = _get_event_type(step, "event_type")
        step.scope.emits.append(event)
    else:
        event = _validate_event_type(event_expr)
    key = build_name_check(step.get_value("key"), Literal("key")) if "key" in step else None
    return [
        ops.Assign(_DATA.name, _validate_payload(step.get_value("payload", {}))),
        *segments.build_emit_ops(step, ops.Emit(event, _DATA, key)),
    ]


def lower_complete(step: Step) -> list[ops.Op]:
    return [ops.End(VARIABLES)]


def lower_fail(step: Step) -> list[ops.Op]:
    reason = step.get_value("reason", f'the process failed at "{step.node.id}"')
    error = {
        "code": join_as_text(step.get_value("code", "failed")),
        "message": join_as_text(reason),
        "status": Literal(400),
    }
    return [ops.Raise(make_record(error))]


def lower_enter_reconciliation(step: Step) -> list[ops.Op]:
    detail = Name("#reason")
    reason = ops.Assign(detail.name, join_as_text(step.get_value("reason", "reconciliation is required")))
    entry_ops = [reason, *segments.build_status_report_ops(step, segments.PAUSED, detail)]
    if "resume_step" not in step.node.transitions:
        return [
            *entry_ops,
            ops.Wait(condition=Literal(False), label=segments.PAUSED, detail=detail, needs_attention=True),
        ]
    event = _get_event_type(step, "resume_event", f"{step.scope.process.key}.reconcile")
    wait = ops.Wait(
        (event,),
        _is_for_run(_DATA, RUN),
        _DATA.name,
        label=segments.PAUSED,
        detail=detail,
        needs_attention=True,
    )
    return [
        *entry_ops,
        *segments.build_wait_ops(step, wait),
        *segments.build_status_report_ops(step, segments.RUNNING, detail),
        *step.store_result(_DATA),
        ops.Jump(step.get_target_label("resume_step")),
    ]


def _get_event_type(step: Step, name: str, default: str | None = None) -> str:
    event = step.get_static_name(name, default)
    if not NAME.fullmatch(event):
        raise StepConfigError(
            step.fields.get_location(name), f'"{event}" cannot be the type of an event', NAME_HINT
        )
    return event


def _find_read_variables(condition: Expr) -> set[str] | None:
    """Return the variables that ``condition`` reads, or ``None`` if it reads the time, ``error`` or all."""
    free = [name.name for name in find_free_names(condition)]
    read = []
    for node, _ in walk_tree(condition):
        match node:
            case Select(operand=operand, name=name) | Has(operand=operand, name=name) if operand == VARIABLES:
                read.append(name)
            case Call(args=(operand, Literal(value=str(name)))) if operand == VARIABLES:
                read.append(name)
    if NOW.name in free or FAILURE.name in free or len(read) < free.count(VARIABLES.name):
        return None
    return set(read)


@define_function("process.event_type")
def _validate_event_type(event: object) -> str:
    if not isinstance(event, str) or not NAME.fullmatch(event):
        raise make_error(
            "invalid_event",
            ErrorMessage(
                "event_type must be a name, not {value}: {hint}", value=describe_value(event), hint=NAME_HINT
            ),
        )
    return event


@define_function("process.payload")
def _validate_payload(payload: object) -> object:
    if not isinstance(payload, dict):
        raise make_error(
            "invalid_event",
            ErrorMessage("payload must be an object, not {value}", value=describe_value(payload)),
        )
    return payload


@define_function("process.is_for")
def _is_for_run(data: object, run: str) -> bool:
    """Return whether the event ``data`` targets ``run``. Without a ``run`` field it targets every run."""
    return not isinstance(data, dict) or data.get("run", run) == run
