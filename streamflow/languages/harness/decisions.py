"""Decisions for human nodes. A decision is an event whose data supplies the node's output ports."""

from __future__ import annotations

from typing import Any, TypedDict

from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import get_type_name
from streamflow.errors import StreamflowError
from streamflow.expressions.functions import register_function
from streamflow.findings import suggest_name
from streamflow.languages.harness.document import Node, matches_port_type
from streamflow.records import InputEvent


class DecisionPort(TypedDict):
    type: str | None
    required: bool


DecisionPorts = dict[str, DecisionPort]


class DecisionNotPendingError(StreamflowError):
    """No run on the key is waiting for a decision at the requested node."""


class InvalidDecisionError(StreamflowError):
    """The decision's data does not match the node's output ports."""


def get_decision_event_type(harness: str, node: str) -> str:
    return f"{harness}.{node}.decided"


def get_decision_ports(node: Node) -> DecisionPorts:
    """Return the output ports that a decision supplies. Ports with a `value` are computed, and are excluded."""
    return {
        name: {"type": port["type"], "required": port["required"] and not port["default"]}
        for name, port in node.outputs.items()
        if not port["value"]
    }


def find_decision_error(decision: object, ports: DecisionPorts) -> str | None:
    """Return the reason why `decision` does not match `ports`, or None if it is valid."""
    if not isinstance(decision, dict):
        return f"the decision must be a JSON object, not {get_type_name(decision)}"
    for name, port in ports.items():
        if decision.get(name) is None:
            if port["required"]:
                return f'the decision is missing the required output "{name}"'
        elif not matches_port_type(decision[name], port["type"]):
            return f'the output "{name}" must be of type {port["type"]}, not {get_type_name(decision[name])}'
    return None


def find_pending_decision(state: dict[str, Any], node: str) -> dict[str, Any]:
    """Return the detail of the wait in a key's `state` at `node`, given as `<node>` or `<harness>.<node>`."""
    waits = (wait for run in state["runs"] for wait in run["waits"] if wait.get("label") == "human")
    pending_decisions = {
        wait["detail"]["event"].removesuffix(".decided"): wait["detail"] for wait in waits if wait["detail"]
    }
    matches = [
        name
        for name, pending_decision in pending_decisions.items()
        if node in (name, pending_decision["node"])
    ]
    if len(matches) > 1:
        raise DecisionNotPendingError(f'the node "{node}" is ambiguous: specify one of {", ".join(matches)}')
    if not matches:
        hint = f"; decisions are pending at {', '.join(pending_decisions)}" if pending_decisions else ""
        raise DecisionNotPendingError(
            f'the key "{state["key"]}" has no pending decision at the node "{node}"{hint}'
        )
    return dict(pending_decisions[matches[0]])


def build_decision_event(
    pending_decision: dict[str, Any], key: str, decision: object, event_id: str | None = None
) -> InputEvent:
    ports = pending_decision["outputs"]
    for name in decision if isinstance(decision, dict) else ():
        if name not in ports:
            parts = (f'"{pending_decision["node"]}" has no output "{name}"', suggest_name(name, ports))
            raise InvalidDecisionError("; ".join(filter(None, parts)))
    if problem := find_decision_error(decision, ports):
        raise InvalidDecisionError(problem)
    return InputEvent(pending_decision["event"], key, to_json(decision), None, event_id, None)


def _is_valid_decision(decision: object, ports: DecisionPorts) -> bool:
    return find_decision_error(decision, ports) is None


def _is_decision_reply(reply: object, ports: DecisionPorts) -> bool:
    """Return whether `reply`, the result of a human node's activity, contains a valid decision."""
    return (
        isinstance(reply, dict)
        and _is_valid_decision(reply, ports)
        and any(reply.get(name) is not None for name in ports)
    )


register_function("harness.decides", _is_valid_decision)
register_function("harness.answers", _is_decision_reply)
