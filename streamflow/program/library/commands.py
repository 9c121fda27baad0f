"""Commands sent to devices, and the states that devices report for them.

An invocation is an entity under the key of the run that created it, and reports arrive on the same key. The
entity records every reported state, so a wait step sees a report that arrived before the step started.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.durations import format_time
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.tree import Expr, Literal, Name, make_call, make_record, make_select
from streamflow.program import ops
from streamflow.program.library.builders import (
    ERROR,
    EXISTS,
    FIELDS,
    INPUT,
    KEY,
    NOW,
    Host,
    OpsWithResult,
    build_raise_op,
    define_function,
    generate_id,
    get_wall_ms,
    is_null,
    make_error,
    prepend_prefix,
    select_input,
    validate_name,
)
from streamflow.program.library.shapes import Shape, validate_against_shape
from streamflow.program.model import EntityKind, EventType, Flow, Program, Trigger
from streamflow.settings import DAY_MS

REQUESTED = "command.requested"
REPORTED = "command.state"
SUCCESS_STATES = ("succeeded", "completed")
FAILURE_STATES = ("failed", "rejected", "expired", "cancelled")

RETENTION_MS = 7 * DAY_MS
"""An invocation is deleted this long after its last report or wait."""
MAX_STATES = 32

_INVOCATION = "#command"
_CHANGED = "#command.changed"
_OPEN = "#commands.open"
_REPORT = "#commands.report"
_POLL = "#commands.look"
_EXPIRE = "#commands.forget"
_AWAIT = "#commands.await"
_REQUEST = Name("#request")
_ANSWER = Name("#answer")


@dataclass(frozen=True, slots=True)
class Command:
    key: str
    input: Shape | None = None
    event: str = REQUESTED
    """The event type that carries the command to the device. It is unused if ``activity`` is set."""
    activity: str | None = None
    timeout_seconds: float | None = None


def build_invoke_ops(command: Command, device: Expr, input: Expr, timeout_ms: Expr) -> OpsWithResult:
    """Return the operations that send ``command``, and an expression for the invocation id."""
    checked = validate_against_shape(Literal(command.input), input, Literal(f"the input of {command.key}"))
    request = _build_invocation(
        generate_id(), Literal(command.key), device, checked, KEY, get_wall_ms(), timeout_ms
    )
    message = make_select(_REQUEST, "message")
    operations = [
        ops.Assign(_REQUEST.name, request),
        ops.Ask(_OPEN, _REQUEST, KEY),
        ops.Send(_get_delivery_flow_id(command.activity), message)
        if command.activity
        else ops.Emit(command.event, message, make_select(message, "device")),
    ]
    return OpsWithResult(operations, make_select(message, "invocation_id"))


def build_wait_ops(invocation: Expr, successes: Expr, failures: Expr, timeout_ms: Expr) -> OpsWithResult:
    """Return the operations that wait for ``invocation``, and an expression for ``{outcome, error, report}``.

    ``outcome`` is "success", "failure" or "timeout".
    """
    condition = _build_wait_condition(invocation, successes, failures, get_wall_ms(), timeout_ms)
    return OpsWithResult([ops.CallFlow(_AWAIT, condition, _ANSWER.name)], _ANSWER)


def build_program(commands: Iterable[Command]) -> Program:
    identifier = select_input("invocation_id")
    verdict = Name("verdict")
    retention_ms = make_call("_+_", make_call("_-_", get_wall_ms(), NOW), Literal(RETENTION_MS))
    restart_expiry_timer = ops.StartTimer("forget", retention_ms, flow=_EXPIRE)
    load_ops = [
        ops.Use(_INVOCATION, prepend_prefix("command/", identifier), create=False),
        ops.Branch(EXISTS, "known"),
        build_raise_op("invocation_not_found", _format_unknown_invocation(identifier, KEY), 404),
        ops.Label("known"),
        restart_expiry_timer,
    ]
    open_ops = [
        ops.Use(_INVOCATION, prepend_prefix("command/", select_input("message", "invocation_id"))),
        ops.Assign("$fields", _create_invocation_state(INPUT)),
        restart_expiry_timer,
    ]
    report_ops = [
        ops.Assign("report", _validate_report(INPUT)),
        *load_ops,
        ops.Branch(make_select(FIELDS, "awaited"), "keep", when=False),
        ops.Emit(_CHANGED, identifier),
        ops.Label("keep"),
        ops.Assign("$fields", _record_report(FIELDS, Name("report"))),
    ]
    poll_ops = [
        *load_ops,
        ops.Assign(verdict.name, _evaluate_wait_condition(FIELDS, INPUT, NOW)),
        ops.Branch(is_null(make_select(verdict, "outcome")), "done", when=False),
        ops.Assign("$fields", Literal(True), (Literal("awaited"),)),
        ops.Label("done"),
        ops.End(verdict),
    ]
    await_ops = [
        ops.Label("look"),
        ops.Step("wait"),
        ops.Ask(_POLL, INPUT, KEY, verdict.name),
        ops.Branch(is_null(make_select(verdict, "outcome")), "done", when=False),
        ops.Wait(
            (_CHANGED,),
            make_call("_==_", Name("changed"), identifier),
            "changed",
            timeout_ms=make_select(verdict, "wait_ms"),
            on_timeout="look",
            label="command",
            detail=identifier,
        ),
        ops.Jump("look"),
        ops.Label("done"),
        ops.End(verdict),
    ]
    activities = sorted({command.activity for command in commands if command.activity})
    return Program(
        flows=[
            Flow(_OPEN, open_ops, atomic=True),
            Flow(_REPORT, report_ops, atomic=True),
            Flow(_POLL, poll_ops, atomic=True),
            Flow(_EXPIRE, [ops.Drop()], atomic=True, entity=_INVOCATION),
            Flow(_AWAIT, await_ops, announces=False),
            *(
                Flow(_get_delivery_flow_id(name), _build_delivery_ops(name), announces=False)
                for name in activities
            ),
        ],
        triggers=[Trigger(REPORTED, _REPORT, None)],
        entities={_INVOCATION: EntityKind()},
        events={_CHANGED: EventType(internal=True)},
    )


def _get_delivery_flow_id(activity: str) -> str:
    return f"#commands.carry {activity}"


def _build_delivery_ops(activity: str) -> list[ops.Op]:
    identifier = select_input("invocation_id")
    failure = {
        "invocation_id": identifier,
        "state": Literal("failed"),
        "message": make_select(ERROR, "message"),
    }
    return [
        ops.Step(activity, on_error="failed"),
        ops.Call(activity, INPUT, "answer"),
        ops.Send(_REPORT, _convert_result_to_report(identifier, Name("answer"))),
        ops.End(),
        ops.Label("failed"),
        ops.Catch(None),
        ops.Send(_REPORT, make_record(failure)),
    ]


@define_function("commands.invocation")
def _build_invocation(
    uuid: str, command: str, device: object, input: object, key: str, now_ms: int, timeout_ms: int | None
) -> dict[str, Any]:
    expires_ms = None if timeout_ms is None else now_ms + timeout_ms
    message = {
        "invocation_id": uuid,
        "command_key": command,
        "device": validate_name(device, "device"),
        "input": input,
        "reply_key": key,
        "expires_at": None if expires_ms is None else format_time(expires_ms),
    }
    return {"message": message, "expires_ms": expires_ms}


@define_function("commands.opened")
def _create_invocation_state(invocation: dict[str, Any]) -> dict[str, Any]:
    identity = {name: invocation["message"][name] for name in ("command_key", "device")}
    return identity | {"expires_ms": invocation["expires_ms"], "reports": [], "awaited": False}


@define_function("commands.unknown")
def _format_unknown_invocation(identifier: str, key: str) -> str:
    return f"the key {describe_value(key)} has no command invocation {describe_value(identifier)}"


@define_function("commands.answered")
def _convert_result_to_report(identifier: str, answer: Any) -> dict[str, Any]:
    """Convert an activity result to a report. A result without ``state`` is the output of a successful command."""
    is_report = type(answer) is dict and "state" in answer
    return (answer if is_report else {"state": "succeeded", "output": answer}) | {"invocation_id": identifier}


@define_function("commands.report")
def _validate_report(data: object) -> dict[str, Any]:
    if type(data) is not dict or any(type(data.get(name)) is not str for name in ("invocation_id", "state")):
        raise make_error(
            "invalid_payload",
            ErrorMessage(
                "a command's report must have the string fields invocation_id and state, not {actual}",
                actual=_describe_report(data),
            ),
        )
    validate_name(data["invocation_id"], "invocation_id")
    return {"state": data["state"], "output": data.get("output"), "message": data.get("message")}


def _describe_report(data: object) -> str:
    if type(data) is not dict:
        return describe_value(data)
    return " and ".join(f"{name} {describe_value(data.get(name))}" for name in ("invocation_id", "state"))


@define_function("commands.reported")
def _record_report(invocation: dict[str, Any], report: dict[str, Any]) -> dict[str, Any]:
    """Store ``report`` as the latest for its state. States stay in the order in which they were first reported."""
    reports = {state_report["state"]: state_report for state_report in (*invocation["reports"], report)}
    if len(reports) > MAX_STATES:
        raise make_error(
            "invalid_payload",
            ErrorMessage(
                "a command has at most {limit} different states: the reported state {state} would make "
                "{count}",
                limit=MAX_STATES,
                state=describe_value(report["state"]),
                count=len(reports),
            ),
        )
    return invocation | {"reports": list(reports.values()), "awaited": False}


@define_function("commands.contract")
def _build_wait_condition(
    invocation: object, successes: object, failures: object, now_ms: int, timeout_ms: int | None
) -> dict[str, Any]:
    successes = _validate_states(successes, "success_states")
    failures = _validate_states(failures, "failure_states")
    return {
        "invocation_id": validate_name(invocation, "the invocation's identifier"),
        "successes": successes or [state for state in SUCCESS_STATES if state not in failures],
        "failures": failures or list(FAILURE_STATES),
        "until_ms": None if timeout_ms is None else now_ms + timeout_ms,
    }


def _validate_states(states: object, subject: str) -> list[str]:
    listed = [] if states is None else states if type(states) is list else [states]
    return [validate_name(state, f"each of {subject}") for state in listed]


@define_function("commands.verdict", host=True)
def _evaluate_wait_condition(
    host: Host, invocation: dict[str, Any], condition: dict[str, Any], now_ms: int
) -> dict[str, Any]:
    subject = f"the command {invocation['command_key']} to {invocation['device']}"
    report = None
    for report in invocation["reports"]:
        if report["state"] in condition["successes"]:
            return {"outcome": "success", "error": None, "report": report}
        if report["state"] in condition["failures"]:
            reported_message = report["message"]
            message = (
                reported_message if type(reported_message) is str else f"{subject} ended as {report['state']}"
            )
            error = {"code": f"command_{report['state']}", "message": message, "status": 502}
            return {"outcome": "failure", "error": error, "report": report}
    deadlines = [
        deadline_ms
        for deadline_ms in (condition["until_ms"], invocation["expires_ms"])
        if deadline_ms is not None
    ]
    # Poll again one day before the invocation expires, which extends its retention while a run waits.
    wait_ms = min([now_ms + RETENTION_MS - DAY_MS, *deadlines]) - now_ms
    if wait_ms > 0:
        return {"outcome": None, "wait_ms": wait_ms}
    message = host.render_message(ErrorMessage("{subject} timed out", subject=subject))
    error = {"code": "timeout", "message": message, "status": 408}
    return {"outcome": "timeout", "error": error, "report": report}
