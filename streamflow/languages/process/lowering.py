"""Lowers a graph of process nodes to a list of operations."""

from __future__ import annotations

from collections.abc import Callable

from streamflow.error_messages import get_message, render_message
from streamflow.expressions.tree import Literal
from streamflow.languages.process import effect_steps, flow_steps, record_steps, segments
from streamflow.languages.process.model import Node
from streamflow.languages.process.step import END, Scope, Step, StepConfigError
from streamflow.languages.process.templates import FAILURE, VARIABLES
from streamflow.program import ops
from streamflow.program.library.builders import ERROR, NULL, build_raise_op

_LOWERINGS: dict[str, Callable[[Step], list[ops.Op]]] = {
    "set_variable": flow_steps.lower_set_variable,
    "branch": flow_steps.lower_branch,
    "goto": flow_steps.lower_goto,
    "wait_duration": flow_steps.lower_wait_duration,
    "wait_until": flow_steps.lower_wait_until,
    "wait_event": flow_steps.lower_wait_event,
    "wait_command": effect_steps.lower_wait_command,
    "create_record": record_steps.lower_create_record,
    "find_record": record_steps.lower_find_record,
    "update_record": record_steps.lower_update_record,
    "consume_record_balance": record_steps.lower_record_balance,
    "restore_record_balance": record_steps.lower_record_balance,
    "redeem_voucher": record_steps.lower_redeem_voucher,
    "restore_voucher": record_steps.lower_restore_voucher,
    "invoke_command": effect_steps.lower_invoke_command,
    "invoke_operation": effect_steps.lower_invoke_operation,
    "invoke_integration": effect_steps.lower_invoke_integration,
    "write_setting": effect_steps.lower_write_setting,
    "emit_event": flow_steps.lower_emit_event,
    "reserve": effect_steps.lower_reserve,
    "partial_commit": effect_steps.lower_commit,
    "commit": effect_steps.lower_commit,
    "release": effect_steps.lower_release,
    "open_alert": effect_steps.lower_open_alert,
    "resolve_alert": effect_steps.lower_resolve_alert,
    "complete": flow_steps.lower_complete,
    "fail": flow_steps.lower_fail,
    "enter_reconciliation": flow_steps.lower_enter_reconciliation,
    "edge_segment": segments.lower_edge_segment,
}


def lower_graph(scope: Scope) -> list[ops.Op]:
    body: list[ops.Op] = [ops.Assign(VARIABLES.name, Literal({})), ops.Assign(FAILURE.name, NULL)]
    for node in scope.nodes:
        step = Step(node, scope)
        body += [
            ops.Label(f"node {node.id}"),
            ops.Step(node.id, on_error=step.handler_label),
            *_lower_node(node, step),
            ops.Jump(step.get_target_label("next")),
            ops.Label(step.handler_label),
            ops.Catch(None),
            *step.build_recovery_ops(step.build_error(ERROR), "on_failure"),
        ]
    return [*body, ops.Label(END), ops.End(VARIABLES)]


def _lower_node(node: Node, step: Step) -> list[ops.Op]:
    if node.type not in _LOWERINGS or (node.type == "edge_segment" and node not in step.scope.segment_scopes):
        return []  # The parser has already reported the unsupported type or placement.
    try:
        return _LOWERINGS[node.type](step)
    except StepConfigError as error:
        if not error.code.startswith("binding."):
            findings = step.scope.findings
            findings.error(
                error.code, error.location, str(error), error.hint, node.build_anchor(), blocks_start=False
            )
        message = render_message(get_message(error), step.scope.version_format)
        return [build_raise_op("invalid_step", Literal(message))]
