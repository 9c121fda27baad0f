"""Drafts: compile-time representations of maps with constant keys.

A task builds its function's body and its output one rule at a time. While all keys are constants, rules are
applied to a ``Draft`` at compile time. The map is then allocated once at run time, or never if ``no.op`` only
passes it through.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from streamflow.expressions.tree import Call, Expr, Literal, Lookup, MapOf, Name, make_record
from streamflow.languages.eventscript.builders import MISSING, build_call

PresencePredicate = Callable[[Expr], bool]
"""Returns whether an expression is guaranteed not to evaluate to absent."""


@dataclass(frozen=True, slots=True)
class Draft:
    entries: dict[str, Value] = field(default_factory=dict)
    """Values by key. Every expression satisfies ``is_deferrable``."""
    exists: bool = False
    """Whether the map exists even if empty. If false, the map is absent unless an entry is present."""


Value = Draft | Expr


def is_deferrable(expr: Expr) -> bool:
    """Return whether ``expr`` cannot fail and is cheap, so that it may be evaluated late or repeatedly."""
    match expr:
        case Literal() | Name():
            return True
        case Lookup(operand, path, default):
            return (
                is_deferrable(operand) and all(isinstance(step, Literal) for step in path) and default is None
            )
        case Call("eventscript.defaultValue", args):
            return all(map(is_deferrable, args))
    return expr == MISSING


def to_expression(value: Value) -> Expr:
    """Convert ``value`` to an expression that builds it at run time."""
    if not isinstance(value, Draft):
        return value
    entries = {key: to_expression(item) for key, item in value.entries.items()}
    map_expr = make_record({key: item for key, item in entries.items() if item != MISSING})
    if value.exists:
        return map_expr
    return build_call("unless_empty", map_expr) if map_expr.entries else MISSING


def read_path(value: Value, steps: Sequence[Expr]) -> Value:
    """Return the value at the path ``steps`` in ``value``. Constant keys are resolved at compile time."""
    steps = list(steps)
    while steps and isinstance(value, Draft) and isinstance(steps[0], Literal):
        value = value.entries.get(steps[0].value, MISSING)
        del steps[0]
    if not steps or value == MISSING:
        return value
    match to_expression(value):
        case Lookup(operand, path, None):
            return Lookup(operand, (*path, *steps))
        case Call("eventscript.defaultValue", (first, MapOf(()))):
            return read_path(first, steps)
        case operand:
            return Lookup(operand, tuple(steps))


def write_path(
    target: Value, steps: Sequence[Expr | None], value: Value, is_present: PresencePredicate
) -> Draft | None:
    """Return ``target`` with ``value`` written at ``steps``, or ``None`` if that needs run-time data."""
    step, *rest = steps
    if not (isinstance(target, Draft) and isinstance(step, Literal) and isinstance(step.value, str)):
        return None
    is_value_present = value.exists if isinstance(value, Draft) else is_present(value)
    item: Value | None = value
    if rest:
        item = write_path(target.entries.get(step.value, Draft()), rest, value, is_present)
    elif step.value in target.entries and not is_value_present:
        return None
    return (
        None
        if item is None
        else Draft({**target.entries, step.value: item}, target.exists or is_value_present)
    )


def map_leaves(value: Value, transform: Callable[[Expr], Expr]) -> Value:
    if isinstance(value, Draft):
        return replace(
            value, entries={key: map_leaves(item, transform) for key, item in value.entries.items()}
        )
    return transform(value)
