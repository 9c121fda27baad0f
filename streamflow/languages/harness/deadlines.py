"""Expressions over optional deadlines in milliseconds. None represents the absence of a deadline."""

from __future__ import annotations

from streamflow.expressions.tree import (
    Expr,
    Literal,
    make_call,
)
from streamflow.languages.graph.expressions import (
    NOW,
)


def build_minimum(left: Expr | None, right: Expr | None) -> Expr | None:
    return make_call("math.least", left, right) if left and right else left or right


def build_remaining_ms(deadline: Expr | None) -> Expr | None:
    return deadline and make_call("math.greatest", Literal(0), make_call("_-_", deadline, NOW))


def has_passed(deadline: Expr | None) -> Expr | None:
    return deadline and make_call("_>=_", NOW, deadline)
