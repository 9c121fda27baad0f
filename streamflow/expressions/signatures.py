"""Parses function signatures such as ``string, int -> string`` and ``list(T), T... -> T``.

A capital letter is a type variable, and ``...`` marks the last parameter as variadic.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from streamflow._core.values.values import Duration, Optional, Timestamp, TypeValue, UInt
from streamflow.expressions.types import DYN, Type

KINDS: dict[type, str] = {
    type(None): "null",
    bool: "bool",
    int: "int",
    UInt: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    Timestamp: "timestamp",
    Duration: "duration",
    Optional: "optional",
    TypeValue: "type",
}
_CLASSES = {kind: frozenset({cls}) for cls, kind in KINDS.items()} | {"number": frozenset({int, UInt, float})}
_PARAM_COUNTS = {"list": 1, "optional": 1, "map": 2}


class Overload(NamedTuple):
    """A signature expanded for one argument count, so that it has one parameter type per argument."""

    params: tuple[Type, ...]
    result: Type


@dataclass(frozen=True, slots=True)
class Signature:
    params: tuple[Type, ...]
    result: Type
    variadic: bool

    def get_parameter_types(self, count: int) -> tuple[Type, ...] | None:
        """Return the parameter types for ``count`` arguments, or None if that count is not accepted."""
        if self.variadic and count >= len(self.params) - 1:
            return self.params[:-1] + self.params[-1:] * (count - len(self.params) + 1)
        return self.params if count == len(self.params) else None

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.params))}{'...' if self.variadic else ''})"


def get_accepted_classes(param: Type) -> frozenset[type] | None:
    """Return the Python classes that ``param`` accepts, or None if it accepts any class."""
    return _CLASSES.get(param.kind)


def is_type_variable(param: Type) -> bool:
    return len(param.kind) == 1


@cache
def parse_signature(text: str) -> Signature:
    params, arrow, result = text.partition("->")
    results = _parse_types(result)
    if not arrow or len(results) != 1:
        raise ValueError(f'invalid signature "{text}": expected a form such as "string, int -> string"')
    return Signature(_parse_types(params), results[0], "..." in params)


def _parse_types(text: str) -> tuple[Type, ...]:
    levels: list[list[Type]] = [[]]
    for token in re.findall(r"\w+|[()]", text):
        if token == "(":
            levels.append([])
        elif token == ")":
            params = tuple(levels.pop())
            levels[-1][-1] = Type(levels[-1][-1].kind, params)
        elif token in _CLASSES or token == "dyn" or re.fullmatch("[A-Z]", token):
            levels[-1].append(Type(token, (DYN,) * _PARAM_COUNTS.get(token, 0)))
        else:
            raise ValueError(f'unknown type "{token}" in the signature part "{text}"')
    return tuple(levels[0])
