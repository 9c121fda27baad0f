"""The run-time implementations of the ``f:`` plugins that are not written in Cython."""

from __future__ import annotations

import base64
import binascii
from functools import partial
from typing import Any

from streamflow._core.expressions.evaluator import Frame
from streamflow._core.values.values import ABSENT, EvalError, describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.languages.eventscript import dates
from streamflow.languages.eventscript.builders import (
    register_function,
)
from streamflow.languages.eventscript.mapping_values import (
    consume_traversal_fuel,
    format_display_text,
    parse_long,
    parse_numeric_value,
)

_VALIDATION_TYPES = ("String", "Integer", "Long", "Float", "Double", "Boolean", "Map", "List")


def _split_clauses(text: object, syntax: str) -> list[str]:
    if not isinstance(text, str) or not text.strip("; "):
        raise EvalError(
            ErrorMessage("Invalid rule {value}. Syntax: {syntax}", value=describe_value(text), syntax=syntax)
        )
    return [clause.strip() for clause in text.split(";") if clause]


@register_function("rule", metered=True)
def _parse_validation_rule(frame: Frame, text: object) -> list[Any]:
    """Parse the rule of ``f:validate`` into the list that ``eventscript.validate`` expects.

    The list is: field name, type, required, evaluate, then the value and text of the minimum and the maximum.
    """
    syntax = "text(name; type), then any of: required; least; greatest; evaluate"
    clauses = _split_clauses(text, syntax)
    if len(clauses) < 2:
        raise EvalError(
            ErrorMessage(
                "Invalid validation rule {value}. Syntax: {syntax}", value=describe_value(text), syntax=syntax
            )
        )
    field, kind, *rest = clauses
    if kind not in _VALIDATION_TYPES:
        raise EvalError(
            f"Validation type '{kind}' is not supported. Use one of {', '.join(_VALIDATION_TYPES)}."
        )
    lowercase_clauses = [clause.lower() for clause in rest]
    bounds = [clause for clause in rest if clause.lower() not in ("required", "evaluate")]
    rule: list[Any] = [field, kind, "required" in lowercase_clauses, lowercase_clauses[-1:] == ["evaluate"]]
    for bound in [*bounds, None, None][:2]:
        if bound is None or kind in ("Boolean", "Map", "List"):
            rule += [None, None]
        elif kind == "String":
            rule += [bound, bound]
        else:
            rule += [
                parse_long(bound) if kind in ("Integer", "Long") else parse_numeric_value(frame, bound),
                bound,
            ]
    return rule


@register_function("b64")
def _convert_base64(value: object) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if not isinstance(value, str):
        return None if value is ABSENT else value
    try:
        return base64.b64decode(value + "=" * (-len(value) % 4), validate=True)
    except (binascii.Error, ValueError):
        raise EvalError(
            ErrorMessage("the argument of f:b64 is invalid base64 text: {value}", value=describe_value(value))
        ) from None


@register_function("isEmpty")
def _is_empty(value: object) -> bool:
    if value is None or value is ABSENT:
        raise EvalError("Input cannot be null to check if value is empty")
    if not isinstance(value, list | dict | str | bytes):
        raise EvalError(
            ErrorMessage(
                "the argument of f:isEmpty must be a list, a map, a string or bytes, not {value}",
                value=describe_value(value),
            )
        )
    return not value


def _get_end_item(value: object, end: str) -> Any:
    if value is None or value is ABSENT:
        raise EvalError(f"Input cannot be null to get {end} item from list")
    if not isinstance(value, list):
        raise EvalError(
            ErrorMessage(
                "Input must be a list to get {end} item, not {value}", end=end, value=describe_value(value)
            )
        )
    if not value:
        raise EvalError(f"Input cannot be empty to get {end} item from list")
    item = value[0 if end == "first" else -1]
    return ABSENT if item is None else item


register_function("getFirst", metered=True)(lambda _, value: _get_end_item(value, "first"))
register_function("getLast", metered=True)(lambda _, value: _get_end_item(value, "last"))


def _find_columns(value: object) -> dict[str, Any]:
    """Return the outermost map in ``value`` whose first container entry is a list, or ``{}`` if none."""
    while isinstance(value, dict):
        inner = next((item for item in value.values() if isinstance(item, list | dict)), None)
        if isinstance(inner, list):
            return value
        value = inner
    return {}


@register_function("listOfMap", metered=True)
def _build_list_of_map(frame: Frame, first: object, *others: object) -> list[Any]:
    consume_traversal_fuel(frame, first)
    rows: list[dict[str, Any]] = []
    for key, column in _find_columns(first).items():
        if isinstance(column, list):
            rows += [{} for _ in range(len(column) - len(rows))]
            for row, item in zip(rows, column, strict=False):
                row[key] = item
    return _update_list_of_map(frame, rows, *others) if others else rows


@register_function("updateListOfMap", metered=True)
def _update_list_of_map(frame: Frame, rows: Any, *others: object) -> list[Any]:
    """Add the columns of ``others`` to ``rows``. Return ``[]`` unless each column has one item per row."""
    columns = [entry for other in others for entry in _find_columns(other).items()]
    if not columns or not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return []
    if not all(isinstance(column, list) and len(column) == len(rows) for _, column in columns):
        return []
    frame.consume_fuel(sum(len(row) + len(columns) for row in rows))
    return [row | {key: column[index] for key, column in columns} for index, row in enumerate(rows)]


@register_function("removeKey", metered=True)
def _remove_key(frame: Frame, value: object, *keys: object) -> Any:
    names = {format_display_text(frame, key) for key in keys}

    def remove_keys(item: object) -> Any:
        frame.consume_fuel(1 + (len(item) if isinstance(item, dict) else 0))
        return {k: v for k, v in item.items() if k not in names} if isinstance(item, dict) else item

    if isinstance(value, list):
        return [remove_keys(item) for item in value]
    return remove_keys(value) if isinstance(value, dict) else ABSENT


def _to_hashable(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_to_hashable, value))
    if isinstance(value, dict):
        return frozenset((key, _to_hashable(item)) for key, item in value.items())
    return type(value), value


@register_function("uniqueSet", metered=True)
def _deduplicate_list(frame: Frame, value: object) -> Any:
    if not isinstance(value, list):
        return ABSENT
    consume_traversal_fuel(frame, value)
    return list({_to_hashable(item): item for item in value}.values())


@register_function("uuid", host=True)
def _generate_uuid(host: Any) -> Any:
    return host.new_uuid()


@register_function("setConfig")
def _is_valid_setting(key: object, value: object) -> bool:
    return isinstance(key, str) and bool(key.strip()) and value is not None and value is not ABSENT


register_function("moment")(dates.convert_timestamp)
register_function("dateTime")(dates.format_timestamp)


def _parse_date(frame: Frame, value: object, rule: object, zone: str, *, with_time: bool) -> int | str:
    pattern, *output_formats = _split_clauses(rule, "text(pattern; iso | local | ms)")
    time_ms = dates.parse_timestamp(format_display_text(frame, value), pattern, zone, with_time=with_time)
    return dates.convert_timestamp(time_ms, output_formats[0] if output_formats else "iso", zone)


register_function("parseDate", metered=True)(partial(_parse_date, with_time=False))
register_function("parseDateTime", metered=True)(partial(_parse_date, with_time=True))
