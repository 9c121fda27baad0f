"""A tree rewrite that allows mixed int and double operands, since JSON does not distinguish 2 from 2.0."""

from __future__ import annotations

from dataclasses import replace

from streamflow.expressions.library.numbers import DOUBLE_ONLY_FUNCTIONS
from streamflow.expressions.library.operators import LENIENT_OPERATORS
from streamflow.expressions.tree import Call, Expr, map_children


def allow_mixed_numbers(expr: Expr) -> Expr:
    """Return ``expr`` rewritten to convert an int to a double wherever CEL would require a double.

    An operation on two ints still returns an int, so ``7 / 2`` is 3.
    """
    expr = map_children(expr, lambda child, _: allow_mixed_numbers(child))
    if isinstance(expr, Call) and expr.function in LENIENT_OPERATORS:
        return replace(expr, function=LENIENT_OPERATORS[expr.function])
    if isinstance(expr, Call) and expr.function in DOUBLE_ONLY_FUNCTIONS:
        return replace(expr, args=tuple(Call("@widen", (arg,), span=arg.span) for arg in expr.args))
    return expr
