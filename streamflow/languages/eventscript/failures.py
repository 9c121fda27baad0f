"""Conversions between the engine's ``$error`` and Event Script's ``{type, status, message}`` errors."""

from __future__ import annotations

from typing import Any

from streamflow._core.expressions.evaluator import Frame
from streamflow._core.values.values import ABSENT
from streamflow.expressions.tree import Expr, Literal, make_record
from streamflow.languages.eventscript.builders import register_function
from streamflow.languages.eventscript.mapping_values import format_text

MAX_MESSAGE_CHARS = 4000


def build_error(status: int, message: Expr | str, step: str) -> Expr:
    text = Literal(message) if isinstance(message, str) else message
    return make_record(
        {"status": Literal(status), "code": Literal(str(status)), "message": text, "step": Literal(step)}
    )


def _is_standard_error_body(body: Any, status: int) -> bool:
    return (
        isinstance(body, dict)
        and body.get("type") == "error"
        and body.get("status") == status
        and "message" in body
    )


def _get_message(error: dict[str, Any]) -> Any:
    """Return the message of ``error``. For a reply with status 400 or above, the message is the body."""
    return error.get("data") if error.get("class") == "reply" else error["message"]


@register_function("caught")
def _build_handler_error(error: dict[str, Any], task: str) -> dict[str, Any]:
    """Build the value that an exception handler reads as ``error.*``."""
    message = _get_message(error)
    status = error["status"]
    caught = {"task": task, "code": status, "message": message}
    if _is_standard_error_body(message, status) and message.keys() <= {"type", "status", "message", "stack"}:
        return caught | {name: message[name] for name in ("message", "stack") if name in message}
    return caught


@register_function("refusal")
def _build_error_response(error: dict[str, Any]) -> Any:
    """Build the response body that the caller of an aborted flow receives."""
    message = _get_message(error)
    status = error["status"]
    return (
        message
        if _is_standard_error_body(message, status)
        else {"type": "error", "status": status, "message": message}
    )


@register_function("failure_body")
def _get_failure_body(error: dict[str, Any]) -> Any:
    """Return the reply body of ``error``, or the standard error body if ``error`` is not a reply."""
    return error.get("data") if error.get("class") == "reply" else _build_error_response(error)


@register_function("aborted")
def _normalize_error_code(error: dict[str, Any]) -> dict[str, Any]:
    """Replace the code ``EXPRESSION`` with the status, because Event Script error codes are statuses."""
    return {**error, "code": str(error["status"])} if error.get("code") == "EXPRESSION" else error


@register_function("failed_reply", metered=True)
def _build_reply_error(frame: Frame, status: int, body: Any, step: str) -> dict[str, Any]:
    body = None if body is ABSENT else body
    message = body.get("message", body) if isinstance(body, dict) else body
    text = (
        f"status {status}"
        if message is None
        else format_text(frame, _to_displayable(message))[:MAX_MESSAGE_CHARS]
    )
    return {
        "status": status,
        "code": str(status),
        "message": text,
        "step": step,
        "class": "reply",
        "data": body,
    }


def _to_displayable(message: Any) -> Any:
    return message if isinstance(message, str | dict | list | bytes) else str(message)
