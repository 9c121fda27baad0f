"""The functions of CEL's math extension."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from streamflow._core.expressions.builders import MakeList
from streamflow._core.expressions.evaluator import Node
from streamflow._core.expressions.standard import NATIVES
from streamflow._core.values.values import UInt
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.functions import register_function, register_special_form

_ROUNDERS = ("math.ceil", "math.floor", "math.round", "math.trunc")
_TESTS = {"math.isNaN": math.isnan, "math.isInf": math.isinf, "math.isFinite": math.isfinite}
DOUBLE_ONLY_FUNCTIONS = frozenset({*_ROUNDERS, *_TESTS})
"""The functions that accept a double argument but not an int."""

_SAME_TYPE = ["int -> int", "uint -> uint", "double -> double"]
_BITS = 64
_ALL_BITS = (1 << _BITS) - 1


def _build_extremum_node(name: str, *args: Node) -> Node:
    return NATIVES[name].make_call_node(name, args if len(args) <= 2 else [MakeList(args)])


def _compute_sign(value: float) -> float:
    return value if value != value else type(value)((value > 0) - (value < 0))


def _truncate_to_type(prototype: int, bits: int) -> int:
    """Return the low 64 bits of ``bits`` as an int or uint, matching the type of ``prototype``."""
    bits &= _ALL_BITS
    return UInt(bits) if type(prototype) is UInt else bits - (bits >> _BITS - 1 << _BITS)


def _apply_bitwise(operation: Callable[[int, int], int], left: int, right: int) -> int:
    return _truncate_to_type(left, operation(left, right))


def _shift_bits(operation: Callable[[int, int], int], value: int, count: int) -> int:
    if count < 0:
        raise ValueError(ErrorMessage("the shift count must be at least 0, not {count}", count=count))
    return _truncate_to_type(value, operation(value & _ALL_BITS, min(count, _BITS)))


for _name in _ROUNDERS:
    register_function(_name, NATIVES[_name], ["double -> double"])
for _name, _test in _TESTS.items():
    register_function(_name, _test, ["double -> bool"])
for _name in ("math.greatest", "math.least"):
    register_special_form(
        _name,
        partial(_build_extremum_node, _name),
        [f"{kind}, {kind}... -> {kind}" for kind in ("int", "uint", "double", "number")]
        + [f"list({kind}) -> {kind}" for kind in ("int", "uint", "double", "number")],
    )
for _name, _operation in {"And": operator.and_, "Or": operator.or_, "Xor": operator.xor}.items():
    register_function(
        f"math.bit{_name}", partial(_apply_bitwise, _operation), ["int, int -> int", "uint, uint -> uint"]
    )
for _name, _operation in {"Left": operator.lshift, "Right": operator.rshift}.items():
    register_function(
        f"math.bitShift{_name}", partial(_shift_bits, _operation), ["int, int -> int", "uint, int -> uint"]
    )
register_function("math.bitNot", lambda value: _truncate_to_type(value, ~value), _SAME_TYPE[:2])
register_function("math.abs", NATIVES["math.abs"], _SAME_TYPE)
register_function("math.sign", _compute_sign, _SAME_TYPE)
register_function(
    "math.sqrt", lambda value: math.nan if value < 0 else math.sqrt(value), ["number -> double"]
)
register_function("@widen", NATIVES["@widen"], ["number -> double"])
