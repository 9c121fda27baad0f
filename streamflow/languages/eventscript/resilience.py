"""The built-in routes ``resilience.handler`` and ``simple.exception.handler``, as pure functions."""

from __future__ import annotations

import re
from typing import Any

from streamflow.languages.eventscript.builders import register_function
from streamflow.languages.eventscript.mapping_values import parse_long

RETRY = 1
ABORT = 2
ALTERNATIVE = 3
MIN_DELAY_MS = 10

_CODES = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")


def _build_unavailable_result(seconds: int, until_ms: int) -> dict[str, Any]:
    message = (
        f"Service temporarily not available - please try again in {seconds} second{'s' * (seconds != 1)}"
    )
    return {"result": {"decision": ABORT, "status": 503, "message": message, "backoff": until_ms}, "delay": 0}


def _is_status_listed(status: int, codes: object) -> bool:
    ranges = (sorted((int(first), int(last or first))) for first, last in _CODES.findall(str(codes)))
    return any(low <= status <= high for low, high in ranges)


@register_function("resilience")
def _decide_retry(body: object, now_ms: int) -> dict[str, Any]:
    """Return the ``result`` of ``resilience.handler`` for ``body``, and the ``delay`` before it in ms."""
    arguments = body if isinstance(body, dict) else {}

    def get_number(name: str, minimum: int) -> int:
        return max(minimum, parse_long(arguments.get(name)))

    cumulative = get_number("cumulative", 0)
    status = get_number("status", 200)
    if "backoff" in arguments:
        if now_ms < (until_ms := get_number("backoff", 0)):
            return _build_unavailable_result(max(1, (until_ms - now_ms) // 1000), until_ms)
        cumulative = 0
    if status == 200:
        return {"result": {"decision": RETRY, "cumulative": cumulative}, "delay": 0}
    if "backoff_trigger" in arguments and "backoff_seconds" in arguments:
        cumulative += 1
        if cumulative > get_number("backoff_trigger", 1):
            seconds = min(get_number("backoff_seconds", 1), 1 << 31)
            return _build_unavailable_result(seconds, now_ms + seconds * 1000)
    attempt = min(get_number("attempt", 0), 1 << 31) + 1
    result: dict[str, Any] = {"attempt": attempt, "cumulative": cumulative}
    if attempt > get_number("max_attempts", 1):
        result |= {
            "decision": ABORT,
            "status": status,
            "message": arguments.get("message", "Runtime exception"),
        }
        return {"result": result, "delay": 0}
    result["decision"] = ALTERNATIVE if _is_status_listed(status, arguments.get("alternative", "")) else RETRY
    return {"result": result, "delay": 0 if attempt == 1 else min(get_number("delay", MIN_DELAY_MS), 1 << 40)}


@register_function("exception_report")
def _build_exception_report(body: object) -> dict[str, Any]:
    if isinstance(body, dict) and "status" in body and "message" in body:
        return {"type": "error", "status": body["status"], "message": body["message"]}
    return {}
