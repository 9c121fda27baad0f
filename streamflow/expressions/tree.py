"""The abstract syntax tree to which every language parses its expressions, and functions that traverse it.

Operators are represented as calls with CEL's names: ``_+_``, ``_==_``, ``_&&_``, ``!_``, ``-_``, ``_[_]``,
``_[?_]``, ``@in`` and ``_?_:_``. Evaluating an expression never mutates the values that it reads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Span = tuple[int, int]
"""Start and exclusive end offsets, in code points, within the source text of the expression."""


@dataclass(frozen=True, slots=True)
class Expr:
    span: Span | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Literal(Expr):
    value: Any


@dataclass(frozen=True, slots=True)
class Name(Expr):
    name: str


@dataclass(frozen=True, slots=True)
class Select(Expr):
    """``operand.name``, which fails if the field is missing, or ``operand.?name`` if ``optional`` is set."""

    operand: Expr
    name: str
    optional: bool = False


@dataclass(frozen=True, slots=True)
class Has(Expr):
    operand: Expr
    name: str


@dataclass(frozen=True, slots=True)
class Lookup(Expr):
    """A path of map keys and list indexes. A missing step evaluates to ``default``, or else to ``ABSENT``."""

    operand: Expr
    path: tuple[Expr, ...]
    default: Expr | None = None


@dataclass(frozen=True, slots=True)
class Call(Expr):
    """A call of a function or operator. The receiver of a method call is the first argument."""

    function: str
    args: tuple[Expr, ...] = ()
    method: bool = False


@dataclass(frozen=True, slots=True)
class ListOf(Expr):
    """A list literal. ``optional`` holds the indexes of the items written as ``?item``."""

    items: tuple[Expr, ...]
    optional: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class MapOf(Expr):
    """A map literal. ``optional`` holds the indexes of ``?key: value`` entries. ``ABSENT`` values are omitted."""

    entries: tuple[tuple[Expr, Expr], ...]
    optional: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Let(Expr):
    """Binds ``name`` to ``value`` in ``body``. If ``deferred``, an error is raised only when ``name`` is read."""

    name: str
    value: Expr
    body: Expr
    deferred: bool = False


@dataclass(frozen=True, slots=True)
class Comprehension(Expr):
    """A CEL macro that iterates over a list or map, such as ``all``, ``exists``, ``map`` or ``filter``.

    With two ``variables``, the first is the index or key. ``where`` is the filter of a three-argument ``map``.
    """

    macro: str
    source: Expr
    variables: tuple[str, ...]
    body: Expr
    where: Expr | None = None


def make_call(function: str, *args: Expr) -> Call:
    return Call(function, args)


def make_select(operand: Expr | str, *names: str) -> Expr:
    """Build a chain of field selections: ``make_select("a", "b", "c")`` is ``a.b.c``."""
    expr = Name(operand) if isinstance(operand, str) else operand
    for name in names:
        expr = Select(expr, name)
    return expr


def get_dotted_path(expr: Expr) -> tuple[str, ...] | None:
    """Return the names in a selection chain such as ``a.b.c``, or None if ``expr`` is not such a chain."""
    if isinstance(expr, Select) and not expr.optional and (head := get_dotted_path(expr.operand)):
        return (*head, expr.name)
    return (expr.name,) if isinstance(expr, Name) else None


def make_record(entries: Mapping[str, Expr]) -> MapOf:
    return MapOf(tuple((Literal(name), value) for name, value in entries.items()))


def map_children(expr: Expr, transform: Callable[[Expr, tuple[str, ...]], Expr]) -> Expr:
    """Return ``expr`` with each direct child replaced by ``transform(child, names that expr binds in it)``."""

    def transform_all(children: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(transform(child, ()) for child in children)

    match expr:
        case Select() | Has():
            return replace(expr, operand=transform(expr.operand, ()))
        case Lookup():
            return replace(
                expr,
                operand=transform(expr.operand, ()),
                path=transform_all(expr.path),
                default=expr.default and transform(expr.default, ()),
            )
        case Call():
            return replace(expr, args=transform_all(expr.args))
        case ListOf():
            return replace(expr, items=transform_all(expr.items))
        case MapOf():
            return replace(expr, entries=tuple((transform(k, ()), transform(v, ())) for k, v in expr.entries))
        case Let():
            return replace(expr, value=transform(expr.value, ()), body=transform(expr.body, (expr.name,)))
        case Comprehension():
            return replace(
                expr,
                source=transform(expr.source, ()),
                where=expr.where and transform(expr.where, expr.variables),
                body=transform(expr.body, expr.variables),
            )
    return expr


def walk_tree(expr: Expr, bound: frozenset[str] = frozenset()) -> Iterator[tuple[Expr, frozenset[str]]]:
    """Yield every node in pre-order, with the variable names that enclosing nodes bind."""
    pending = [(expr, bound)]
    while pending:
        node, enclosing_names = pending.pop()
        yield node, enclosing_names
        pending.extend((child, enclosing_names.union(names)) for child, names in reversed(get_children(node)))


def get_children(expr: Expr) -> list[tuple[Expr, tuple[str, ...]]]:
    """Return each direct child of ``expr``, with the variable names that ``expr`` binds in that child."""
    children: list[tuple[Expr, tuple[str, ...]]] = []

    def collect_child(child: Expr, names: tuple[str, ...]) -> Expr:
        children.append((child, names))
        return child

    map_children(expr, collect_child)
    return children


def find_free_names(expr: Expr) -> Iterator[Name]:
    return (node for node, bound in walk_tree(expr) if isinstance(node, Name) and node.name not in bound)


def rewrite_tree(expr: Expr, rule: Callable[[Expr, frozenset[str]], Expr | None]) -> Expr:
    """Replace, top-down, each node for which ``rule(node, bound names)`` returns a replacement."""

    def visit_node(node: Expr, bound: frozenset[str]) -> Expr:
        return rule(node, bound) or map_children(
            node, lambda child, names: visit_node(child, bound.union(names))
        )

    return visit_node(expr, frozenset())


def substitute_names(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """Replace each free variable of ``expr`` that is a key of ``values`` with the mapped expression."""
    return rewrite_tree(
        expr,
        lambda node, bound: (
            values.get(node.name) if isinstance(node, Name) and node.name not in bound else None
        ),
    )
