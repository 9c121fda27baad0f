"""Finds the fields of ``$input`` that a flow reads, so that the engine decodes only those fields."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from streamflow.expressions import tree

Path = tuple[str, ...]
"""The field names that lead to a value that is read completely. The empty path is the entire input."""


def find_input_paths(expr: tree.Expr) -> Iterator[Path]:
    pending = [expr]
    while pending:
        node = pending.pop()
        other_operands: list[tree.Expr] = []
        if (resolved := _resolve_path(node, other_operands)) is None:
            pending += [child for child, _ in tree.get_children(node)]
        else:
            pending += other_operands
            yield resolved[0]


def build_field_projection(paths: Iterable[Path]) -> dict[str, Any] | None:
    """Returns a tree of the fields in ``paths``. ``None`` marks a value that is read completely."""
    groups: dict[str, list[Path]] = {}
    for path in sorted(paths):
        if not path:
            return None
        groups.setdefault(path[0], []).append(path[1:])
    return {name: build_field_projection(rest) for name, rest in groups.items()}


def _resolve_path(node: tree.Expr, other_operands: list[tree.Expr]) -> tuple[Path, bool] | None:
    """Returns the input path that ``node`` reads and whether ``node`` evaluates to exactly that value.

    Operands that are not part of the path are appended to ``other_operands``.
    """
    keys: tuple[tree.Expr, ...]
    match node:
        case tree.Name("$input"):
            return (), True
        case tree.Select(operand, name) | tree.Has(operand, name):
            keys, is_exact = (tree.Literal(name),), isinstance(node, tree.Select) and not node.optional
        case tree.Lookup(operand, keys, default):
            is_exact = default is None
            other_operands += [] if default is None else [default]
        case tree.Call("_[_]" | "_[?_]", (operand, key)):
            keys, is_exact = (key,), node.function == "_[_]"
        case _:
            return None
    if (resolved := _resolve_path(operand, other_operands)) is None:
        return None
    other_operands += keys
    names = [key.value if isinstance(key, tree.Literal) else None for key in keys] if resolved[1] else []
    fields: Any = tuple(takewhile(lambda name: isinstance(name, str) and name, names))
    return resolved[0] + fields, is_exact and resolved[1] and len(fields) == len(keys)
