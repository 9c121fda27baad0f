"""Parses the CEL dialect of handlers, and extracts the entity states that a condition tests."""

from __future__ import annotations

from collections.abc import Iterator

from streamflow.definitions.fields import Text
from streamflow.expressions import cel
from streamflow.expressions.errors import ExprError
from streamflow.expressions.tree import (
    Call,
    Expr,
    ListOf,
    Literal,
    Name,
    Select,
    Span,
    get_dotted_path,
    walk_tree,
)
from streamflow.languages.nodes.sections import Value

LOOP = "_loop"
"""The internal name of ``loop``, which is a reserved word in CEL."""

_ALIASES = {"AND": "&&", "OR": "||", "NOT": "!", "TRUE": "true", "FALSE": "false", "loop": LOOP}


def parse_expression(text: str) -> Expr:
    """Parses CEL with the dialect's keyword aliases. Raises ``ExprError``."""
    return cel.parse(text, _ALIASES)


def get_required_state(check: Value) -> str | None:
    """Returns the state that ``check`` requires, if ``get_allowed_states`` finds exactly one."""
    states = get_allowed_states(check)
    return states[0] if len(states) == 1 else None


def get_allowed_states(check: Value) -> list[str]:
    """Returns the states that a top-level ``==`` or ``in`` test of ``current_state`` in ``check`` allows."""
    try:
        terms = [parse_expression(check.value)] if isinstance(check, Text) else []
    except ExprError:
        return []
    while terms:
        match terms.pop():
            case Call("_&&_", operands):
                terms += operands
            case Call("_==_", (Select(Name("entity" | "_entity"), "current_state"), Literal(str(state)))):
                return [state]
            case Call("@in", (Select(Name("entity" | "_entity"), "current_state"), ListOf(items))):
                states = [
                    item.value for item in items if isinstance(item, Literal) and type(item.value) is str
                ]
                if len(states) == len(items):
                    return states
    return []


def iter_compared_states(parsed: Expr) -> Iterator[tuple[str, Span | None]]:
    """Yields each string literal that ``parsed`` compares with the entity's ``current_state``, and its span."""
    for node, _ in walk_tree(parsed):
        if isinstance(node, Call) and node.function in ("_==_", "_!=_", "@in"):
            for state, other in (node.args, node.args[::-1]):
                if get_dotted_path(state) in (("entity", "current_state"), ("_entity", "current_state")):
                    for operand in other.items if isinstance(other, ListOf) else (other,):
                        if isinstance(operand, Literal) and isinstance(operand.value, str):
                            yield operand.value, operand.span
