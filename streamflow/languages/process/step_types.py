"""The table of step types, with their fields, transitions and aliases."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class StepType:
    fields: frozenset[str]
    transitions: tuple[str, ...]
    shape: str
    """The kind of diagram node that represents the step."""
    on_edge: bool
    needs_failure_path: bool


def _define_step_type(
    fields: str,
    transitions: str = "next on_failure",
    shape: str = "task",
    *,
    edge: bool = False,
    side_effect: bool = False,
) -> StepType:
    return StepType(frozenset(fields.split()), tuple(transitions.split()), shape, edge, side_effect)


_WAIT_TRANSITIONS = "next on_failure on_timeout"
_COMMAND_WAIT_FIELDS = "success_states failure_states timeout_seconds report_var"
_BALANCE_FIELDS = "model_key match order_by record_id record_var balance_field amount result_var"
_VOUCHER_FIELDS = "model_key code code_field match balance_field amount result_var"
_RESERVATION_FIELDS = "reservation_id reservation_var"

TYPES = {
    "set_variable": _define_step_type("name value expression", edge=True),
    "branch": _define_step_type(
        "condition expression", "on_true on_false next on_failure", "decision", edge=True
    ),
    "goto": _define_step_type("", "target", edge=True),
    "wait_duration": _define_step_type("duration_seconds", shape="wait", edge=True),
    "wait_until": _define_step_type("until", shape="wait", edge=True),
    "wait_event": _define_step_type(
        "event_type result_var timeout_seconds", _WAIT_TRANSITIONS, "wait", edge=True
    ),
    "wait_command": _define_step_type(
        f"invocation_var invocation_id {_COMMAND_WAIT_FIELDS}", _WAIT_TRANSITIONS, "wait", edge=True
    ),
    "create_record": _define_step_type("model_key fields result_var"),
    "find_record": _define_step_type(
        "model_key match order_by limit required expect_one result_var result_ids_var result_fields_var"
    ),
    "update_record": _define_step_type("model_key record_id record_var fields"),
    "consume_record_balance": _define_step_type(_BALANCE_FIELDS),
    "restore_record_balance": _define_step_type(_BALANCE_FIELDS),
    "redeem_voucher": _define_step_type(_VOUCHER_FIELDS),
    "restore_voucher": _define_step_type(f"{_VOUCHER_FIELDS} voucher_var"),
    "invoke_command": _define_step_type(
        f"command_key device input result_var wait wait_timeout_seconds {_COMMAND_WAIT_FIELDS}",
        _WAIT_TRANSITIONS,
        edge=True,
        side_effect=True,
    ),
    "invoke_operation": _define_step_type(
        "operation_key input result_var timeout_seconds", _WAIT_TRANSITIONS
    ),
    "invoke_integration": _define_step_type(
        "binding_key payload result_var timeout_seconds", _WAIT_TRANSITIONS, side_effect=True
    ),
    "write_setting": _define_step_type(
        "device setting_key value reported", _WAIT_TRANSITIONS, side_effect=True
    ),
    "emit_event": _define_step_type("event_type payload key", edge=True),
    "reserve": _define_step_type(
        "account_key amount unit limit result_var", _WAIT_TRANSITIONS, side_effect=True
    ),
    "partial_commit": _define_step_type(f"{_RESERVATION_FIELDS} amount"),
    "commit": _define_step_type(f"{_RESERVATION_FIELDS} amount"),
    "release": _define_step_type(_RESERVATION_FIELDS),
    "open_alert": _define_step_type("alert_key message severity"),
    "resolve_alert": _define_step_type("alert_key"),
    "complete": _define_step_type("", "", "end", edge=True),
    "fail": _define_step_type("reason code", "", "end", edge=True),
    "enter_reconciliation": _define_step_type(
        "reason resume_event result_var", "resume_step", "wait", edge=True
    ),
    "edge_segment": _define_step_type(
        "input steps target_binding_alias timeout_seconds result_var", _WAIT_TRANSITIONS, "subflow"
    ),
}

ALIASES = {
    "set_var": "set_variable",
    "condition": "branch",
    "wait": "wait_duration",
    "set_device_setting": "write_setting",
    "create_alert": "open_alert",
    "close_alert": "resolve_alert",
    "call_integration": "invoke_integration",
    "call_operation": "invoke_operation",
    "publish_event": "emit_event",
}

FIELD_ALIASES = {
    "then": "on_true",
    "else": "on_false",
    "step": "target",
    "seconds": "duration_seconds",
    "datetime": "until",
    "data": "fields",
    "account_id": "account_key",
}

TERMINALS = frozenset({"complete", "fail", "enter_reconciliation"})
PRESENTATION = frozenset({"name", "label", "title", "description", "position"})
"""Documentation and layout fields, which are allowed on every process and node."""

RESULT_VARIABLES = {
    "wait_event": "event_payload",
    "create_record": "record_id",
    "find_record": "record_id",
    "consume_record_balance": "balance",
    "restore_record_balance": "balance",
    "redeem_voucher": "voucher",
    "restore_voucher": "voucher",
    "invoke_command": "command_invocation_id",
    "invoke_operation": "operation_invocation_id",
    "invoke_integration": "integration_response",
    "reserve": "reservation_id",
    "enter_reconciliation": "reconciliation",
    "edge_segment": "edge_result",
}
"""The default value of ``result_var``, by step type."""
