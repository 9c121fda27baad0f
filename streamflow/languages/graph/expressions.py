"""Expression constants and constructors that graph lowering and the graph front ends share."""

from __future__ import annotations

from streamflow.expressions.tree import Expr, Literal, Name, make_call, make_record
from streamflow.program import ops

ABSENT = make_call("@absent")
TRUE = Literal(True)
ERROR = Name("$error")
INPUT = Name("$input")
NOW = Name("$now")


def is_set(value: Expr) -> Expr:
    return make_call("_!=_", value, ABSENT)


def build_disjunction(*conditions: Expr | None) -> Expr | None:
    """Combine `conditions` with `||`. None represents a condition that is always false."""
    return _build_balanced_tree("_||_", [term for term in conditions if term])


def build_conjunction(*conditions: Expr | None) -> Expr | None:
    """Combine `conditions` with `&&`. None represents a condition that is always true."""
    return _build_balanced_tree("_&&_", [term for term in conditions if term])


def _build_balanced_tree(operator: str, terms: list[Expr]) -> Expr | None:
    while len(terms) > 1:
        pairs = [tuple(terms[index : index + 2]) for index in range(0, len(terms), 2)]
        terms = [make_call(operator, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return terms[0] if terms else None


def build_raise(
    code: str, message: str | Expr, status: int = 400, error_class: str = "invalid_input"
) -> ops.Raise:
    """Build an operation that raises an error. `message` reaches the outputs, so rewording it breaks replay."""
    text = Literal(message) if isinstance(message, str) else message
    error = {"code": Literal(code), "message": text, "status": Literal(status), "class": Literal(error_class)}
    return ops.Raise(make_record(error))
