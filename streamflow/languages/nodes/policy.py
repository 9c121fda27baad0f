"""Reads values from policy.yaml. They cannot change within a version, so they are compiled as constants."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from streamflow.durations import parse_duration
from streamflow.findings import suggest_name
from streamflow.languages.nodes.sections import Section

MISSING = object()
PLACEHOLDER = re.compile(r"\{\{\s*(?:policy\.)?([A-Za-z_][\w.]*)\s*\}\}")


def get_value(policy: Mapping[str, Any], path: Sequence[str]) -> Any:
    value: Any = policy
    for name in path:
        if not isinstance(value, dict) or name not in value:
            return MISSING
        value = value[name]
    return value


def expand_placeholders(policy: Mapping[str, Any], text: str, *, escape: bool = False) -> str:
    """Replaces each ``{{key}}`` and ``{{policy.key}}`` in ``text``. Raises ``KeyError`` for an undefined key.

    With ``escape``, ``text`` is a CEL string literal, and quotes, backslashes and newlines in values are escaped.
    """

    def format_value(placeholder: re.Match[str]) -> str:
        value = get_value(policy, placeholder[1].split("."))
        if value is MISSING:
            raise KeyError(placeholder[1])
        formatted = str(value).lower() if isinstance(value, bool) else str(value)
        return (
            re.sub(r"""['"\\\n\r]""", lambda match: f"\\x{ord(match[0]):02x}", formatted)
            if escape
            else formatted
        )

    return PLACEHOLDER.sub(format_value, text)


def _read_expanded(policy: Mapping[str, Any], spec: Section, key: str, code: str) -> str | None:
    if not spec.require_keys(key, code=code):
        return None
    try:
        text = str(spec[key])
        return expand_placeholders(policy, "{{" + text + "}}" if text.startswith("policy.") else text)
    except KeyError as error:
        name = error.args[0]
        spec.report_error(
            code,
            key,
            f'"{key}" refers to the undefined policy key "{name}"',
            suggest_name(name, policy) or "add it to policy.yaml",
        )
        return None


def read_delay_ms(policy: Mapping[str, Any], spec: Section, key: str, code: str) -> int:
    """Returns the positive duration at ``key``. Reports an invalid value under ``code`` and returns 1."""
    text = _read_expanded(policy, spec, key, code)
    try:
        delay_ms = 1 if text is None else parse_duration(text)
    except ValueError as error:
        spec.report_error(code, key, str(error), 'a value from policy.yaml is written "{{policy.hours}}h"')
        return 1
    if delay_ms == 0:
        spec.report_error(
            code, key, f'"{key}" must be a positive duration, not "{text}"', "the shortest is 1ms"
        )
    return delay_ms or 1


def read_count(policy: Mapping[str, Any], spec: Section, key: str, code: str) -> int:
    """Returns the positive integer at ``key``. Reports an invalid value under ``code`` and returns 1."""
    text = _read_expanded(policy, spec, key, code)
    if text is not None and not re.fullmatch(r"[1-9][0-9]{0,11}", text):
        spec.report_error(
            code, key, f'"{key}" must be a positive integer, not {text}', "write an integer of 1 to 12 digits"
        )
        return 1
    return int(text or 1)
