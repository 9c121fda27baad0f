"""Converts record bytes and flow values to JSON types for display."""

from __future__ import annotations

from math import isfinite
from typing import Any

import msgspec

from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import EvalError


def decode_key(key: bytes | None) -> str:
    return (key or b"").decode(errors="backslashreplace")


def decode_value(value: bytes | None) -> Any:
    content = decode_content(value or b"null")
    return content.get("text", content["data"])


def decode_content(value: bytes) -> dict[str, Any]:
    """Return ``value`` under ``data`` if it is valid JSON, and otherwise under ``text``."""
    try:
        return {"data": msgspec.json.decode(value)}
    except (ValueError, RecursionError, msgspec.DecodeError):
        return {"data": None, "text": value.decode(errors="backslashreplace")}


def to_json_compatible(value: object) -> Any:
    """Convert ``value`` to JSON types. A value without a JSON representation, such as NaN, becomes a string."""
    if value is None or type(value) in (str, int, bool) or (type(value) is float and isfinite(value)):
        return value
    try:
        return msgspec.json.decode(to_json(value))
    except EvalError:
        if isinstance(value, dict):
            return {str(name): to_json_compatible(item) for name, item in value.items()}
        return [to_json_compatible(item) for item in value] if isinstance(value, list) else str(value)
