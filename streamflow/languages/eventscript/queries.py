"""JSONPath sources. Leading constant keys compile to a path lookup; the remainder is evaluated as a query."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jsonpath

from streamflow._core.expressions.evaluator import Frame
from streamflow._core.values.values import ABSENT, EvalError, describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.languages.eventscript.builders import register_function
from streamflow.languages.eventscript.mapping_values import consume_traversal_fuel, format_display_text
from streamflow.languages.eventscript.rules import Path, Query, RuleError

_LEADING = re.compile(r"\.([\w-]+)(?=[.\[]|$)|\[([0-9]{1,9})\]|\['([^'\\]*)'\]")
_STRING = re.compile(r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_LENGTH = ".length()"
_COLUMN = re.compile(r"\$\[\*\]((?:\.[\w-]+)*)")
"""Matches ``$[*].key``, the most common query, which is evaluated without the JSONPath library."""


@dataclass(frozen=True, slots=True)
class QueryPlan:
    start: Path
    """The constant path prefix. Empty if the query starts at the root of the dataset."""
    fragments: list[str]
    """The text before, between and after ``parameters``. Empty if ``start`` is the entire query."""
    parameters: list[Path]


def plan_query(query: Query) -> QueryPlan:
    """Split ``query`` into a path prefix and a remainder. Raises ``RuleError`` if it is invalid JSONPath."""
    fragments = [""]
    parameters = []
    for part in query.text.parts:
        if isinstance(part, Path):
            parameters.append(part)
            fragments.append("")
        else:
            fragments[-1] += str(part)
    start: list[str | int] = []
    position = 1
    if "$" not in _STRING.sub("", "".join(fragments)[1:]):
        while (match := _LEADING.match(fragments[0], position)) and not (
            parameters and match.end() == len(fragments[0])
        ):
            start.append(int(match[2]) if match[2] else match[1] or match[3])
            position = match.end()
    fragments[0] = "$" + fragments[0][position:]
    try:
        _compile_query(_substitute_parameters(fragments, ["0"] * len(parameters)).removesuffix(_LENGTH))
    except EvalError as error:
        raise RuleError(str(error)) from None
    return QueryPlan(Path(tuple(start)), [] if fragments == ["$"] else fragments, parameters)


def _substitute_parameters(fragments: list[str], values: list[str]) -> str:
    """Join ``fragments`` with ``values``, escaping each value as a single name, string or number."""
    text = template = fragments[0]
    for value, fragment in zip(values, fragments[1:], strict=True):
        unclosed = re.search(r"['\"]", _STRING.sub("", template))
        if unclosed:
            escaped = json.dumps(value)[1:-1]
            text += escaped if unclosed[0] == '"' else escaped.replace('\\"', '"').replace("'", "\\'")
        elif template.endswith("."):
            text = (text if template.endswith("..") else text[:-1]) + f"[{json.dumps(value)}]"
        else:
            text += value if _NUMBER.fullmatch(value) else json.dumps(value)
        text += fragment
        template += "0" + fragment
    return text


@lru_cache(maxsize=1024)
def _compile_query(text: str) -> tuple[Any, bool]:
    """Return the compiled JSONPath ``text``, and whether it selects at most one value."""
    try:
        query = jsonpath.compile(text)
    except (jsonpath.JSONPathError, re.error) as error:
        raise EvalError(
            ErrorMessage(
                "{query} is not a valid JSONPath: {cause}",
                query=describe_value(text),
                cause=str(error).splitlines()[0],
            )
        ) from None
    return query, isinstance(query, jsonpath.JSONPath) and query.singular_query()


@register_function("query", metered=True)
def _evaluate_query(frame: Frame, value: Any, fragments: list[str], *values: Any) -> Any:
    if not isinstance(value, list | dict):
        return ABSENT
    if not values and isinstance(value, list) and (column := _COLUMN.fullmatch(fragments[0])):
        for key in column[1].split(".")[1:]:
            frame.consume_fuel(len(value))
            value = [item[key] for item in value if type(item) is dict and key in item]
        return value
    consume_traversal_fuel(frame, value)
    text = _substitute_parameters(fragments, [format_display_text(frame, parameter) for parameter in values])
    query, singular = _compile_query(text.removesuffix(_LENGTH))
    matched_values = []
    try:
        for match in query.finditer(value):
            frame.consume_fuel(len(match.parts))
            matched_values.append(match.obj)
    except jsonpath.JSONPathError as error:
        raise EvalError(
            ErrorMessage(
                "the JSONPath {query} failed: {cause}",
                query=describe_value(text),
                cause=str(error).splitlines()[0],
            )
        ) from None
    result = matched_values if not singular else matched_values[0] if matched_values else None
    if text.endswith(_LENGTH):
        return len(result) if isinstance(result, list | dict) else ABSENT
    return ABSENT if result is None else result
