"""Registers the functions that lowered handlers call, and provides constructors for common expressions."""

from __future__ import annotations

import hashlib
from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.durations import format_time
from streamflow.expressions.functions import register_function
from streamflow.expressions.tree import Call, Comprehension, Expr, Literal, Lookup, Name, Select, make_call
from streamflow.languages.nodes.list_functions import FUNCTIONS, format_text

INPUT = Name("$input")
KEY = Name("$key")
PART = Name("$part")
EXISTS = Name("$exists")
STATE = Name("$state")
FIELDS = Name("$fields")
GATES = Name("$gates")
DEPTH = Name("$depth")
NULL = Literal(None)
ABSENT = make_call("@absent")
ORIGIN = make_call("nodes.origin")
"""The current event's original key, time, depth and headers; see ``ops.Send``."""


def _compute_index_key(index: str, values: list[Any]) -> str:
    """Returns the key of an index entry. ``values`` are hashed because the length of a key is limited."""
    return "$index/" + hashlib.sha256(format_text([index, *values]).encode()).hexdigest()[:32]


for _name, _native in FUNCTIONS.items():
    register_function(f"nodes.{_name}", _native)
register_function("nodes.uuid", lambda host: host.new_uuid(), host=True)
register_function("nodes.origin", lambda host: host.get_origin(), host=True)
register_function("nodes.time", format_time)
register_function("nodes.describe", describe_value)
register_function("nodes.index_key", _compute_index_key)


def call_native(name: str, *args: Expr) -> Call:
    return make_call(f"nodes.{name}", *args)


def build_equals(left: Expr, right: Expr) -> Call:
    return make_call("_==_", left, right)


def build_size(value: Expr) -> Call:
    return make_call("size", value)


def read_field(name: str) -> Select:
    """Returns the expression that reads the field ``name`` of the current entity."""
    return Select(FIELDS, name)


def read_optional(operand: Expr, *path: str, default: Expr | None = None) -> Lookup:
    return Lookup(operand, tuple(map(Literal, path)), default)


def concat_strings(*fragments: str | Expr) -> Expr:
    """Returns the concatenation of ``fragments``, with adjacent literals folded at compile time."""
    merged: list[Expr] = []
    for fragment in (Literal(operand) if isinstance(operand, str) else operand for operand in fragments):
        if merged and isinstance(last := merged[-1], Literal) and isinstance(fragment, Literal):
            merged[-1] = Literal(last.value + fragment.value)
        else:
            merged.append(fragment)
    return join_terms("_+_", merged)


def join_terms(operator: str, terms: list[Expr]) -> Expr:
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return make_call(operator, join_terms(operator, terms[:middle]), join_terms(operator, terms[middle:]))


def filter_items(items: Expr, item: Name, test: Expr) -> Expr:
    return Comprehension("filter", items, (item.name,), test)


def map_items(items: Expr, item: Name, value: Expr) -> Expr:
    return Comprehension("map", items, (item.name,), value)
