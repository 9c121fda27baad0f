"""Passes an inner flow the variables that it reads from the enclosing flow.

Only the referenced fields are passed. A stored run holds one copy of the input for each active iteration and
each pending undo, so passing the complete request would make the run's size quadratic in the request's size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields

from streamflow.expressions.tree import Expr, Has, Literal, Lookup, Name, Select, make_record, rewrite_tree
from streamflow.languages.graph.expressions import INPUT
from streamflow.program import ops

FieldPath = tuple[str, ...]


def capture_outer_variables(
    operations: Sequence[ops.Op], is_outer: Callable[[str], bool]
) -> tuple[Expr, tuple[ops.Op, ...]]:
    """Return the input expression of an inner flow, and `operations` preceded by assignments that unpack it."""
    paths: dict[FieldPath, None] = {}

    def collect_path(node: Expr, bound: frozenset[str]) -> Expr | None:
        path = _get_field_path(node)
        if path and path[0] not in bound and is_outer(path[0]):
            paths[path] = None
        return node if path else None

    for op in operations:
        for expr in _iter_expressions(op):
            rewrite_tree(expr, collect_path)
    variables = _group_by_field(list(paths), 0)
    flow_input = make_record(
        {name: _build_projection(variable_paths, 1) for name, variable_paths in variables.items()}
    )
    return flow_input, (
        *(ops.Assign(name, Lookup(INPUT, (Literal(name),))) for name in variables),
        *operations,
    )


def _iter_expressions(op: ops.Op) -> Iterator[Expr]:
    for field in fields(op):
        value = getattr(op, field.name)
        items = value if isinstance(value, tuple) else (value,)
        yield from (item for item in items if isinstance(item, Expr))


def _get_field_path(node: Expr) -> FieldPath | None:
    field_names: list[str] = []
    while not isinstance(node, Name):
        if isinstance(node, Select | Has):
            field_names.append(node.name)
        elif isinstance(node, Lookup) and (node.default is None or isinstance(node.default, Literal)):
            keys = [key.value for key in node.path if isinstance(key, Literal) and isinstance(key.value, str)]
            if len(keys) < len(node.path):
                return None
            field_names += reversed(keys)
        else:
            return None
        node = node.operand
    return (node.name, *reversed(field_names))


def _group_by_field(paths: list[FieldPath], depth: int) -> dict[str, list[FieldPath]]:
    groups: dict[str, list[FieldPath]] = {}
    for path in paths:
        groups.setdefault(path[depth], []).append(path)
    return groups


def _build_projection(paths: list[FieldPath], depth: int) -> Expr:
    """Build a projection onto `paths` of the value at their common prefix of length `depth`."""
    if any(len(path) == depth for path in paths):
        variable, *field_names = paths[0][:depth]
        return Lookup(Name(variable), tuple(map(Literal, field_names))) if field_names else Name(variable)
    return make_record(
        {
            name: _build_projection(field_paths, depth + 1)
            for name, field_paths in _group_by_field(paths, depth).items()
        }
    )
