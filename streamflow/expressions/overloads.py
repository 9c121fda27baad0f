"""Overload resolution: matches static argument types against the signatures of a function."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum

from streamflow.expressions.signatures import Overload, is_type_variable
from streamflow.expressions.types import NUMERIC, Type, convert_to_map_type, join_types


class _Match(IntEnum):
    NEVER = 0
    MAYBE = 1
    ALWAYS = 2


_Bindings = dict[str, list[Type]]


def resolve_result_type(overloads: Iterable[Overload], args: Sequence[Type]) -> Type | None:
    """Return the join of the result types of all overloads that may match ``args``, or None if none can."""
    results = []
    for params, result in overloads:
        bindings: _Bindings = {}
        quality = _match_arguments(args, params, bindings)
        if quality:
            results.append(_substitute_bindings(result, bindings))
        if quality is _Match.ALWAYS:
            break
    return join_types(results) if results else None


def can_be_equal(first: Type, second: Type) -> bool:
    kinds = {convert_to_map_type(first).kind, convert_to_map_type(second).kind}
    return len(kinds) == 1 or kinds <= NUMERIC or not kinds.isdisjoint(("dyn", "null"))


def _match_arguments(args: Sequence[Type], params: Sequence[Type], bindings: _Bindings) -> _Match:
    qualities = [_match_argument(arg, param, bindings) for arg, param in zip(args, params, strict=True)]
    return min(qualities, default=_Match.ALWAYS)


def _match_argument(arg: Type, param: Type, bindings: _Bindings) -> _Match:
    if is_type_variable(param):
        bindings.setdefault(param.kind, []).append(arg)
        return _Match.ALWAYS
    if param.kind == "dyn" or (param.kind == "number" and arg.kind in NUMERIC):
        return _Match.ALWAYS
    if arg.kind == "dyn":
        _match_arguments([arg] * len(param.params), param.params, bindings)
        return _Match.MAYBE
    if arg.kind == "number" and param.kind in ("int", "double"):
        return _Match.MAYBE
    arg = convert_to_map_type(arg)
    return _match_arguments(arg.params, param.params, bindings) if arg.kind == param.kind else _Match.NEVER


def _substitute_bindings(result: Type, bindings: _Bindings) -> Type:
    if is_type_variable(result):
        return join_types(bindings.get(result.kind, ()))
    return Type(result.kind, tuple(_substitute_bindings(param, bindings) for param in result.params))
