"""Compiles the expression tree to evaluator nodes, resolving names to slots and folding constants."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from streamflow._core.expressions import access, builders, logic, macros
from streamflow._core.expressions.evaluator import Constant, Failure, Frame, Node, Slot
from streamflow._core.values.values import ABSENT, EvalError
from streamflow.expressions import tree
from streamflow.expressions.library import FUNCTIONS
from streamflow.expressions.tree import Expr

FOLDING_FUEL = 10_000
"""The fuel limit for constant folding. It bounds compile time and program size."""

_NODES_PER_FUEL = 4
_LOOPS: dict[str, type[macros.Loop]] = {
    "all": macros.Quantify,
    "exists": macros.Quantify,
    "exists_one": macros.ExistsOne,
    "existsOne": macros.ExistsOne,
    "map": macros.Collect,
    "transformList": macros.Collect,
    "sortBy": macros.Collect,
    "filter": macros.Filter,
    "transformMap": macros.TransformMap,
    "transformMapEntry": macros.MergeEntries,
    "optMap": macros.MapOptional,
    "optFlatMap": macros.MapOptional,
}


class Slots:
    """Assigns each variable an index in the frame. The names ``#0``, ``#1``, ... are macro variables."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._indices: dict[str, int] = {}
        for name in names:
            self.allocate_slot(name)

    def allocate_slot(self, name: str) -> int:
        if name not in self._indices:
            self._indices[name] = len(self.names)
            self.names.append(name)
        return self._indices[name]

    def __contains__(self, name: str) -> bool:
        return name in self._indices


def compile_expr(expr: Expr, slots: Slots) -> Node:
    """Compile ``expr``. Invalid code, such as an unknown function, compiles to a node that raises EvalError."""
    return _Scope(slots).compile_node(expr)


def evaluate(expr: Expr, variables: Mapping[str, Any] = MappingProxyType({}), host: object = None) -> Any:
    """Compile and evaluate ``expr``. Raises ``EvalError`` if it fails or reads a name not in ``variables``."""
    slots = Slots(variables)
    node = _Scope(slots, closed=True).compile_node(expr)
    return node.evaluate(Frame([variables.get(name, ABSENT) for name in slots.names], host=host))


def compute_iteration_cost(loop: tree.Comprehension) -> int:
    """Return the fuel for one iteration of ``loop``, excluding costs that depend on the data size."""
    parts = filter(None, (loop.body, loop.where))
    return 1 + sum(1 for part in parts for _ in tree.walk_tree(part)) // _NODES_PER_FUEL


def _fold_constant(node: Node, operands: Iterable[Node]) -> Node:
    if all(isinstance(operand, Constant) for operand in operands):
        try:
            return Constant(node.evaluate(Frame([], FOLDING_FUEL)))
        except EvalError:
            pass  # The unfolded node raises the same error at run time, if it is evaluated.
    return node


@dataclass(frozen=True, slots=True)
class _Scope:
    slots: Slots
    closed: bool = False
    bound: Mapping[str, Node] = field(default_factory=dict)
    depth: int = 0
    """The number of macro slots that the enclosing scopes use."""

    def compile_node(self, expr: Expr) -> Node:
        match expr:
            case tree.Literal():
                return Constant(expr.value)
            case tree.Name():
                return self.compile_name(expr.name)
            case tree.Select():
                return self.compile_select(expr)
            case tree.Has():
                operand = self.compile_node(expr.operand)
                return _fold_constant(access.HasField(operand, expr.name), [operand])
            case tree.Lookup():
                return self.compile_lookup(expr)
            case tree.Call():
                return self.compile_call(expr)
            case tree.ListOf():
                return self.compile_list(expr)
            case tree.MapOf():
                return self.compile_map(expr)
            case tree.Let():
                return self.compile_let(expr)
            case tree.Comprehension():
                return self.compile_comprehension(expr)
        raise TypeError(f"{expr!r} is not an expression")

    def compile_name(self, name: str) -> Node:
        if name in self.bound:
            return self.bound[name]
        if self.closed and name not in self.slots:
            return Failure(f'unknown name "{name}"')
        return Slot(self.slots.allocate_slot(name))

    def compile_select(self, expr: tree.Select) -> Node:
        # A CEL variable name may contain dots, and the longest matching name takes precedence.
        path = tree.get_dotted_path(expr) if self.closed else None
        if path and path[0] not in self.bound and ".".join(path) in self.slots:
            return self.compile_name(".".join(path))
        operand = self.compile_node(expr.operand)
        return _fold_constant(
            (access.OptionalField if expr.optional else access.make_field_node)(operand, expr.name), [operand]
        )

    def compile_lookup(self, expr: tree.Lookup) -> Node:
        operand, *path = map(self.compile_node, (expr.operand, *expr.path))
        default = [self.compile_node(expr.default)] if expr.default else []
        if not path and not default:
            return operand
        steps = [step.value if isinstance(step, Constant) else step for step in path]
        return _fold_constant(access.make_path_node(operand, steps, *default), [operand, *path, *default])

    def compile_call(self, expr: tree.Call) -> Node:
        function = FUNCTIONS.get(expr.function)
        if function is None:
            return Failure(f'unknown function "{expr.function}"')
        if arity_error := function.check_argument_count(len(expr.args)):
            return Failure(arity_error)
        args = [self.compile_node(arg) for arg in expr.args]
        node = function.build(*args)
        return _fold_constant(node, args) if function.pure else node

    def compile_elements(
        self, items: Iterable[Expr], optional: frozenset[int]
    ) -> tuple[list[Node], list[Node]]:
        """Return the nodes of ``items``, and a copy in which each ``optional`` index is an ``Unwrap`` node."""
        nodes = [self.compile_node(item) for item in items]
        return nodes, [
            builders.Unwrap(node) if index in optional else node for index, node in enumerate(nodes)
        ]

    def compile_list(self, expr: tree.ListOf) -> Node:
        operands, items = self.compile_elements(expr.items, expr.optional)
        return _fold_constant(
            (builders.MakeSparseList if expr.optional else builders.MakeList)(items), operands
        )

    def compile_map(self, expr: tree.MapOf) -> Node:
        keys = [self.compile_node(key) for key, _ in expr.entries]
        operands, values = self.compile_elements((value for _, value in expr.entries), expr.optional)
        entries = list(zip(keys, values, strict=True))
        fields = {
            key.value: value
            for key, value in entries
            if isinstance(key, Constant) and _is_json_key(key.value)
        }
        node = builders.MakeRecord(fields) if len(fields) == len(entries) else builders.MakeMap(entries)
        return _fold_constant(node, keys + operands)

    def allocate_macro_slots(self, count: int) -> list[int]:
        return [self.slots.allocate_slot(f"#{self.depth + offset}") for offset in range(count)]

    def bind_names(self, names: Sequence[str], readers: Iterable[Node]) -> _Scope:
        bound = {**self.bound, **dict(zip(names, readers, strict=True))}
        return _Scope(self.slots, self.closed, bound, self.depth + len(names))

    def compile_let(self, expr: tree.Let) -> Node:
        value = self.compile_node(expr.value)
        if isinstance(value, Constant | Slot):
            return self.bind_names([expr.name], [value]).compile_node(expr.body)
        [slot] = self.allocate_macro_slots(1)
        body = self.bind_names(
            [expr.name], [logic.Reraise(slot) if expr.deferred else Slot(slot)]
        ).compile_node(expr.body)
        return logic.Bind(slot, value, body, expr.deferred)

    def compile_comprehension(self, expr: tree.Comprehension) -> Node:
        source = self.compile_node(expr.source)
        if expr.macro != "sortBy":
            return self.compile_loop(source, expr)
        [slot] = self.allocate_macro_slots(1)
        keys = self.bind_names(["#items"], [Slot(slot)]).compile_loop(Slot(slot), expr)
        return logic.Bind(slot, source, FUNCTIONS["@sort_by"].build(Slot(slot), keys), deferred=False)

    def compile_loop(self, source: Node, expr: tree.Comprehension) -> Node:
        slots = self.allocate_macro_slots(len(expr.variables))
        inner = self.bind_names(expr.variables, map(Slot, slots))
        body = inner.compile_node(expr.body)
        where = inner.compile_node(expr.where) if expr.where else None
        return _LOOPS[expr.macro](expr.macro, source, slots, body, where, compute_iteration_cost(expr))


def _is_json_key(key: object) -> bool:
    """Return whether ``key`` is a string that JSON can encode, that is, one without lone surrogates."""
    return type(key) is str and (key.isascii() or not any("\ud800" <= char <= "\udfff" for char in key))
