"""Registration of the ``eventscript.*`` expression functions, and builders for expressions that call them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from streamflow.expressions.functions import register_function as register_in_table
from streamflow.expressions.tree import Call, Expr, Literal, Lookup, Name, make_call
from streamflow.languages.eventscript import mapping_numbers, mapping_plugins, mapping_values

F = TypeVar("F", bound=Callable[..., Any])

MISSING = make_call("@absent")
NULL = Literal(None)

for _module in (mapping_values, mapping_numbers, mapping_plugins):
    for _name, _native in _module.NATIVES.items():
        register_in_table(f"eventscript.{_name}", _native)


def register_function(name: str, *, host: bool = False, metered: bool = False) -> Callable[[F], F]:
    """Return a decorator that registers a Python function as ``eventscript.<name>``.

    Frequently called functions are implemented in Cython and registered from ``NATIVES`` instead.
    """

    def register_implementation(implementation: F) -> F:
        register_in_table(f"eventscript.{name}", implementation, host=host, metered=metered)
        return implementation

    return register_implementation


def build_call(name: str, *args: Expr) -> Call:
    """Build a call of the expression function ``eventscript.<name>``."""
    return Call(f"eventscript.{name}", args)


def build_lookup(operand: Expr | str, *keys: str, default: Expr | None = None) -> Lookup:
    """Build the lookup ``operand.key1.key2``, which yields ``default`` (or absent) if a key is missing."""
    return Lookup(Name(operand) if isinstance(operand, str) else operand, tuple(map(Literal, keys)), default)


def build_equals(value: Expr, other: object) -> Call:
    return build_call("eq", value, Literal(other))


def build_concat(parts: list[Expr]) -> Expr:
    """Build the concatenation of ``parts``. Long lists are split in half to bound the depth of the tree."""
    if len(parts) <= 3:
        return parts[0] if len(parts) == 1 else build_call("concat", *parts)
    if len(parts) <= 5:
        return build_call("concat", build_concat(parts[:3]), *parts[3:])
    return build_call(
        "concat", build_concat(parts[: len(parts) // 2]), build_concat(parts[len(parts) // 2 :])
    )
