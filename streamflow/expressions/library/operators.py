"""Registers CEL's operators, and selects a specialized evaluator node where the operands allow one."""

from __future__ import annotations

from functools import partial
from typing import NoReturn

from streamflow._core.expressions.access import Index
from streamflow._core.expressions.arithmetic import Append, Arithmetic, Concat, Negate
from streamflow._core.expressions.builders import MakeList
from streamflow._core.expressions.comparisons import (
    make_equality_node,
    make_membership_node,
    make_ordering_node,
)
from streamflow._core.expressions.evaluator import Constant, Node
from streamflow._core.expressions.logic import Conditional, Junction, Not, OrElse
from streamflow._core.values.values import ABSENT, EvalError
from streamflow.expressions.functions import register_function, register_special_form

LENIENT_OPERATORS = {
    "_+_": "@add",
    "_-_": "@subtract",
    "_*_": "@multiply",
    "_/_": "@divide",
    "_%_": "@modulo",
}
"""Maps each arithmetic operator to its variant that accepts mixed int and double operands."""

_INTEGER_SIGNATURES = ["int, int -> int", "uint, uint -> uint"]
_NON_NUMERIC_SIGNATURES = {
    "+": [
        "string, string -> string",
        "bytes, bytes -> bytes",
        "list(T), list(T) -> list(T)",
        "timestamp, duration -> timestamp",
        "duration, timestamp -> timestamp",
        "duration, duration -> duration",
    ],
    "-": [
        "timestamp, timestamp -> duration",
        "timestamp, duration -> timestamp",
        "duration, duration -> duration",
    ],
}
_MIXED_SIGNATURES = [
    "double, number -> double",
    "number, double -> double",
    "int, uint -> int",
    "uint, int -> int",
]
_ORDERED = ("number", "string", "bytes", "bool", "timestamp", "duration")


def _get_constant_string(node: Node) -> str | None:
    return node.value if isinstance(node, Constant) and type(node.value) is str else None


def _flatten_sum(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Arithmetic) and node.symbol == "+":
        return _flatten_sum(node.left) + _flatten_sum(node.right)
    return node.terms if isinstance(node, Concat) else (node,)


def _build_arithmetic(symbol: str, lenient: bool, left: Node, right: Node) -> Node:
    if symbol == "+" and isinstance(right, MakeList) and len(right.items) == 1:
        return Append(left, right.items[0])
    node = Arithmetic(left, right, symbol, lenient)
    terms = _flatten_sum(node)
    if len(terms) > 2 and any(_get_constant_string(term) is not None for term in terms):
        return Concat(terms)
    return node


def _build_junction(decisive: bool, *operands: Node) -> Node:
    terms: list[Node] = []
    for operand in operands:
        terms += (
            operand.terms if isinstance(operand, Junction) and operand.decisive == decisive else [operand]
        )
    return Junction(terms, decisive)


def _build_conditional(condition: Node, then: Node, otherwise: Node) -> Node:
    if isinstance(condition, Constant) and type(condition.value) is bool:
        return then if condition.value else otherwise
    return Conditional(condition, then, otherwise)


def _raise_error(message: object, code: object = None, status: object = None) -> NoReturn:
    raise EvalError(message, code=code, status=status)


for _name, _lenient_name in LENIENT_OPERATORS.items():
    _symbol = _name[1]
    _shared = _INTEGER_SIGNATURES + _NON_NUMERIC_SIGNATURES.get(_symbol, [])
    _doubles = [] if _symbol == "%" else ["double, double -> double"]
    register_special_form(_name, partial(_build_arithmetic, _symbol, False), _shared + _doubles)
    register_special_form(
        _lenient_name, partial(_build_arithmetic, _symbol, True), _shared + _MIXED_SIGNATURES
    )
for _symbol in ("<", "<=", ">", ">="):
    register_special_form(
        f"_{_symbol}_",
        partial(make_ordering_node, operator=_symbol),
        [f"{kind}, {kind} -> bool" for kind in _ORDERED],
    )

register_special_form("-_", Negate, ["int -> int", "double -> double", "duration -> duration"])
register_special_form("_==_", partial(make_equality_node, expect_equal=True), ["dyn, dyn -> bool"])
register_special_form("_!=_", partial(make_equality_node, expect_equal=False), ["dyn, dyn -> bool"])
register_special_form("@in", make_membership_node, ["dyn, list -> bool", "dyn, map -> bool"])
register_special_form("!_", Not, ["bool -> bool"])
register_special_form("_&&_", partial(_build_junction, False), ["bool... -> bool"])
register_special_form("_||_", partial(_build_junction, True), ["bool... -> bool"])
register_special_form("_?_:_", _build_conditional, ["bool, T, T -> T"])
register_special_form("_[_]", Index, ["list(T), number -> T", "map(K, V), dyn -> V"])
register_special_form(
    "_[?_]",
    partial(Index, optional=True),
    ["list(T), number -> optional(T)", "map(K, V), dyn -> optional(V)"],
)
register_special_form("@absent", lambda: Constant(ABSENT), ["-> dyn"])
register_special_form("@or_else", OrElse, ["T, T -> T"])
register_function("@raise", _raise_error, ["dyn -> dyn", "dyn, dyn -> dyn", "dyn, dyn, dyn -> dyn"])
