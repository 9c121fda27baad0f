"""The table of ``f:`` plugins: the argument count of each, and the expression that it compiles to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from streamflow.expressions.tree import Expr, ListOf, Literal, Name, make_call
from streamflow.languages.eventscript.builders import (
    MISSING,
    NULL,
    build_call,
    build_concat,
)

MAX_ARGUMENTS = 1000
"""The maximum argument count of a variadic plugin."""

ExpressionBuilder = Callable[[str, list[Expr]], Expr]


def _build_direct_call(name: str, args: list[Expr]) -> Expr:
    return build_call(name, *args)


@dataclass(frozen=True, slots=True)
class PluginSpec:
    min_args: int
    max_args: int
    build: ExpressionBuilder = _build_direct_call
    nullable: bool = False
    arity_fallback: Expr | None = None
    """The result for an invalid argument count. If ``None``, the call raises an evaluation error."""
    takes_zone: bool = False
    """Whether the app's time zone is appended as the last argument."""

    def get_arity_error(self, name: str, count: int) -> str | None:
        if self.min_args <= count <= self.max_args:
            return None
        bound = "" if self.min_args == self.max_args else "at least " if count < self.min_args else "at most "
        number = self.min_args if count < self.min_args else self.max_args
        return f"f:{name} takes {bound}{number} argument{'s' * (number != 1)}, not {count}"

    def build_expression(self, name: str, args: list[Expr], zone: Callable[[], str]) -> Expr:
        if arity_error := self.get_arity_error(name, len(args)):
            return self.arity_fallback or make_call("@raise", Literal(arity_error))
        return self.build(name, [*args, Literal(zone())] if self.takes_zone else args)


def _build_conversion(name: str, args: list[Expr]) -> Expr:
    converted = [build_call(name, arg) for arg in args]
    return converted[0] if len(args) == 1 else ListOf(tuple(converted))


def _build_base64(name: str, args: list[Expr]) -> Expr:
    return build_call("defaultValue", _build_conversion(name, args))


def _build_arithmetic(name: str, args: list[Expr]) -> Expr:
    return build_call(name, *args) if len(args) == 2 else build_call(name, ListOf(tuple(args)))


def _build_chain(name: str, args: Sequence[Expr]) -> Expr:
    if len(args) <= 4:
        return reduce(lambda left, right: build_call(name, left, right), args)
    return build_call(
        name, _build_chain(name, args[: len(args) // 2]), _build_chain(name, args[len(args) // 2 :])
    )


def _build_comparison(name: str, args: list[Expr]) -> Expr:
    return _build_chain(
        "and" if name == "eq" else "or", [build_call(name, args[0], other) for other in args[1:]]
    )


def _build_substring(name: str, args: list[Expr]) -> Expr:
    return build_call(name, *args[:3]) if len(args) > 1 else build_call("text", *args)


def _build_now(name: str, args: list[Expr]) -> Expr:
    return build_call("moment", Name("$now"), args[0] if len(args) > 1 else Literal("iso"), args[-1])


def _build_date_time(name: str, args: list[Expr]) -> Expr:
    pattern = build_call("text", args[0]) if len(args) > 1 else NULL
    return build_call(
        name, Name("$now"), pattern, build_call("text", args[1]) if len(args) == 3 else args[-1]
    )


_FALSE = Literal(False)
_EMPTY = Literal([])

PLUGINS: dict[str, PluginSpec] = {
    **dict.fromkeys(
        ("text", "int", "long", "float", "double", "boolean", "binary"),
        PluginSpec(1, MAX_ARGUMENTS, _build_conversion),
    ),
    "b64": PluginSpec(1, MAX_ARGUMENTS, _build_base64, nullable=True),
    **dict.fromkeys(("add", "subtract", "multiply", "div"), PluginSpec(2, MAX_ARGUMENTS, _build_arithmetic)),
    **dict.fromkeys(("mod", "gt", "lt"), PluginSpec(2, 2)),
    "increment": PluginSpec(1, 1, lambda _, args: build_call("add", *args, Literal(1))),
    "decrement": PluginSpec(1, 1, lambda _, args: build_call("subtract", *args, Literal(1))),
    "round": PluginSpec(1, 2),
    **dict.fromkeys(("and", "or"), PluginSpec(2, MAX_ARGUMENTS, _build_chain)),
    **dict.fromkeys(("eq", "ne"), PluginSpec(2, MAX_ARGUMENTS, _build_comparison)),
    **dict.fromkeys(("not", "isNull", "notNull", "length", "isEmpty"), PluginSpec(1, 1)),
    "ternary": PluginSpec(3, 3, nullable=True),
    "concat": PluginSpec(2, MAX_ARGUMENTS, lambda _, args: build_concat(args)),
    "substring": PluginSpec(1, MAX_ARGUMENTS, _build_substring),
    **dict.fromkeys(("startsWith", "endsWith", "includes"), PluginSpec(2, 2, arity_fallback=_FALSE)),
    **dict.fromkeys(("getFirst", "getLast"), PluginSpec(1, 1, nullable=True)),
    "listOfMap": PluginSpec(1, MAX_ARGUMENTS, arity_fallback=_EMPTY),
    "updateListOfMap": PluginSpec(2, MAX_ARGUMENTS, arity_fallback=_EMPTY),
    "removeKey": PluginSpec(2, MAX_ARGUMENTS, nullable=True, arity_fallback=MISSING),
    "uniqueSet": PluginSpec(1, 1, nullable=True, arity_fallback=MISSING),
    "now": PluginSpec(0, MAX_ARGUMENTS, _build_now, takes_zone=True),
    "dateTime": PluginSpec(0, 2, _build_date_time, takes_zone=True),
    **dict.fromkeys(("parseDate", "parseDateTime"), PluginSpec(2, 2, takes_zone=True)),
    "uuid": PluginSpec(0, MAX_ARGUMENTS, lambda name, _: build_call(name)),
    "defaultValue": PluginSpec(
        1,
        MAX_ARGUMENTS,
        lambda name, args: build_call(name, *args[:2]),
        nullable=True,
        arity_fallback=MISSING,
    ),
    "validate": PluginSpec(
        2, 2, lambda name, args: build_call(name, args[0], build_call("rule", args[1])), nullable=True
    ),
    # The setConfig function only validates the key and value. `Mapper` emits the operation that stores them.
    "setConfig": PluginSpec(2, 2, arity_fallback=_FALSE),
}
