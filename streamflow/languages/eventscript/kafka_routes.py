"""Parses the ``flow`` or ``flows`` field of a Kafka binding into routes with match conditions."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import re2  # type: ignore[import-untyped]

from streamflow.definitions.documents import DocumentError
from streamflow.expressions.tree import Expr, Literal, Lookup, Name
from streamflow.findings import Location
from streamflow.languages.eventscript.builders import (
    build_call,
    build_equals,
    register_function,
)
from streamflow.languages.eventscript.fields import Fields
from streamflow.languages.eventscript.flow_file import (
    FLOW_SCHEME,
)
from streamflow.languages.eventscript.rule_parser import parse_path
from streamflow.languages.eventscript.rules import RuleError

_SELECTOR = re.compile(r"input\.(?:header\.([^(]+)|body([.\[][^(]+))\((.*\S.*)\)", re.S)


class Route(NamedTuple):
    condition: Expr | None
    """The test on the variables ``body`` and ``headers``, or ``None`` for the default route."""
    target: str
    """``flow://id`` or ``task://route``."""
    location: Location


def parse_routes(fields: Fields) -> list[Route]:
    """Return the routes of the binding ``fields`` in evaluation order, with the default route last."""
    if "flow" in fields:
        return [Route(None, FLOW_SCHEME + fields.require_text("flow"), fields.get_location("flow"))]
    routes = []
    for text, location in fields.read_texts("flows"):
        selector, _, target = (part.strip() for part in text.rpartition("->"))
        if not re.fullmatch(r"(flow|task)://\S+", target):
            raise DocumentError(location, f'the route "{text}" must end in -> flow://id or -> task://route')
        condition = None if selector == "default" else _parse_condition(selector, location)
        routes.append(Route(condition, target, location))
    if (default_count := sum(route.condition is None for route in routes)) != 1:
        message = f"flows must have one 'default -> ...' route, not {default_count}"
        raise DocumentError(fields.get_location("flows"), message)
    return sorted(routes, key=lambda route: route.condition is None)


def _parse_condition(selector: str, location: Location) -> Expr:
    if not (match := _SELECTOR.fullmatch(selector)):
        hint = "write input.header.name(value), input.body.path(value) or default"
        raise DocumentError(location, f'"{selector}" is not a valid route selector', hint)
    header = match[1]
    path = match[2]
    matcher = match[3].strip()
    try:
        segments = () if header else parse_path(f"body{path.strip()}").segments[1:]
    except RuleError as error:
        raise DocumentError(location, error.message, error.hint) from None
    if not all(isinstance(segment, str | int) for segment in segments):
        raise DocumentError(location, f'the path in "{selector}" may contain only constant keys and indices')
    value: Expr = Lookup(Name("body"), tuple(map(Literal, segments)))
    if header:
        value = build_call("header_named", Name("headers"), Literal(header.strip().lower()))
    if matcher.startswith("regex:"):
        return build_call(
            "fits", value, Literal(validate_pattern(matcher.removeprefix("regex:").strip(), location))
        )
    if "*" in matcher:
        return build_call("fits", value, Literal("(?s)" + ".*".join(map(re2.escape, matcher.split("*")))))
    return build_equals(value, matcher)


@register_function("header_named")
def _get_header(headers: dict[str, Any], name: str) -> Any:
    return next((value for key, value in headers.items() if key.lower() == name), None)


@lru_cache(maxsize=1024)
def _compile_matcher(pattern: str) -> Callable[[str], object]:
    options = re2.Options()
    options.log_errors = False
    matcher: Callable[[str], object] = re2.compile(pattern, options).fullmatch
    return matcher


@register_function("fits")
def matches_pattern(value: object, pattern: str) -> bool:
    return isinstance(value, str) and bool(_compile_matcher(pattern)(value))


def validate_pattern(pattern: str, location: Location) -> str:
    try:
        _compile_matcher(pattern)
    except re2.error:
        raise DocumentError(location, f'"{pattern}" is not a regular expression that RE2 accepts') from None
    return pattern
