"""Alerts. Each change is emitted with the alert's key, which preserves the order of that alert's events."""

from __future__ import annotations

from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.durations import format_time
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.tree import Expr, Literal, Name, make_call, make_record, make_select
from streamflow.program import ops
from streamflow.program.library.builders import (
    FIELDS,
    INPUT,
    KEY,
    NOW,
    build_name_check,
    define_function,
    make_error,
    prepend_prefix,
    select_input,
    validate_name,
)
from streamflow.program.model import EntityKind, Flow, Program

ALERTS = "alert/"
OPENED = "alert.opened"
UPDATED = "alert.updated"
RESOLVED = "alert.resolved"

_ALERT = "#alert"
_OPEN = "#alerts.open"
_RESOLVE = "#alerts.resolve"
_IS_NEW = "#new"
_IS_OPEN = "#open"
_IS_RESOLVED = "#resolved"
"""State names start with "#" because ``renamed_states`` maps an app's state names for every entity kind."""
_REQUEST = Name("#request")


def build_open_ops(key: Expr, message: Expr, severity: Expr) -> list[ops.Op]:
    return [
        ops.Assign(_REQUEST.name, _build_request(key, message, severity, KEY)),
        ops.Ask(_OPEN, _REQUEST, make_select(_REQUEST, "alert_key")),
    ]


def build_resolve_ops(key: Expr) -> list[ops.Op]:
    """Return the operations that resolve the alert ``key``. They have no effect unless the alert is open."""
    name = build_name_check(key, Literal("alert_key"))
    return [ops.Ask(_RESOLVE, make_record({"alert_key": name}), name)]


def build_program() -> Program:
    use = ops.Use(_ALERT, prepend_prefix(ALERTS, select_input("alert_key")), create=False, shard_wide=True)
    is_open = make_call("_==_", Name("$state"), Literal(_IS_OPEN))
    open_ops = [
        use,
        ops.Branch(is_open, "again"),
        ops.Assign("$state", Literal(_IS_OPEN)),
        ops.Assign("$fields", _create_alert(INPUT, NOW)),
        ops.Emit(OPENED, FIELDS),
        ops.End(),
        ops.Label("again"),
        ops.Assign("same", _is_unchanged(FIELDS, INPUT)),
        ops.Assign("$fields", _record_repetition(FIELDS, INPUT)),
        ops.Branch(Name("same"), "done"),
        ops.Emit(UPDATED, FIELDS),
        ops.Label("done"),
    ]
    resolve_ops = [
        use,
        ops.Branch(is_open, "done", when=False),
        ops.Assign("$state", Literal(_IS_RESOLVED)),
        ops.Assign("$fields", _mark_resolved(FIELDS, NOW)),
        ops.Emit(RESOLVED, FIELDS),
        ops.Label("done"),
    ]
    return Program(
        flows=[Flow(_OPEN, open_ops, atomic=True), Flow(_RESOLVE, resolve_ops, atomic=True)],
        entities={_ALERT: EntityKind(_IS_NEW, (_IS_NEW, _IS_OPEN, _IS_RESOLVED), frozenset({_IS_RESOLVED}))},
    )


@define_function("alerts.request")
def _build_request(key: object, message: object, severity: object, source: str) -> dict[str, Any]:
    if type(message) is not str:
        raise make_error(
            "invalid_value",
            ErrorMessage("an alert's message must be a string, not {value}", value=describe_value(message)),
        )
    return {
        "alert_key": validate_name(key, "alert_key"),
        "message": message,
        "severity": validate_name(severity, "severity"),
        "source": source,
    }


@define_function("alerts.opened")
def _create_alert(request: dict[str, Any], now_ms: int) -> dict[str, Any]:
    return request | {"status": "open", "count": 1, "opened_at": format_time(now_ms), "resolved_at": None}


@define_function("alerts.same")
def _is_unchanged(alert: dict[str, Any], request: dict[str, Any]) -> bool:
    return all(alert[name] == request[name] for name in ("message", "severity"))


@define_function("alerts.repeated")
def _record_repetition(alert: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    return alert | request | {"count": alert["count"] + 1}


@define_function("alerts.resolved")
def _mark_resolved(alert: dict[str, Any], now_ms: int) -> dict[str, Any]:
    return alert | {"status": "resolved", "resolved_at": format_time(now_ms)}
