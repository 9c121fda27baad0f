"""Parses a Wiring value, in which every string is a CEL expression."""

from __future__ import annotations

import re

from streamflow.definitions.documents import Map, Seq
from streamflow.expressions import cel
from streamflow.expressions.errors import ExprError
from streamflow.expressions.lenient import allow_mixed_numbers
from streamflow.expressions.tree import Call, Expr, Literal, Name, Select, make_call, rewrite_tree
from streamflow.findings import Findings
from streamflow.languages.wiring.model import STATUS_PREFIX, Position, Value

_INVALID_EXPRESSION = make_call("dyn", Literal(None))
"""The placeholder for an expression that failed to parse. Its dynamic type prevents follow-up type errors."""
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def parse_value(raw: object, position: Position, findings: Findings) -> Value:
    """Parse the document value `raw`. Each invalid expression is reported and replaced by a placeholder."""
    if isinstance(raw, Map):
        fields = {key: parse_value(raw[key], position.locate_value(raw, key), findings) for key in raw}
        return Value(position, fields)
    if isinstance(raw, Seq):
        items = [
            parse_value(item, position.locate_value(raw, index), findings) for index, item in enumerate(raw)
        ]
        return Value(position, items)
    return Value(position, _parse_scalar(raw, position, findings))


def _parse_scalar(raw: object, position: Position, findings: Findings) -> Expr:
    if isinstance(raw, str) and _DATE.fullmatch(raw):
        message = f"the expression {raw} is a subtraction, not a date"
        position.report_finding(
            findings, "CEL_ERROR", message, f"for a string, write \"'{raw}'\"", (0, len(raw))
        )
        return _INVALID_EXPRESSION
    try:
        parsed = cel.parse(str(raw)) if _is_expression_source(raw) else Literal(raw)
    except ExprError as error:
        hint = error.hint or "every string is an expression: write a string literal as \"'text'\""
        position.report_finding(findings, "CEL_ERROR", error.message, hint, error.span)
        return _INVALID_EXPRESSION
    return allow_mixed_numbers(rewrite_tree(parsed, _rewrite_status_reference))


def _is_expression_source(scalar: object) -> bool:
    """Return whether to parse `scalar`. An integer beyond 64 bits is parsed so that the parser reports it."""
    return isinstance(scalar, str) or (isinstance(scalar, int) and scalar.bit_length() > 63)


def _rewrite_status_reference(node: Expr, bound: frozenset[str]) -> Expr | None:
    match node:
        case Select(Name("steps"), name, False) | Call("_[_]", (Name("steps"), Literal(str(name)))):
            return None if "steps" in bound else Name(STATUS_PREFIX + name, span=node.span)
    return None
