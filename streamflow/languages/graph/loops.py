"""Lowering of bounded loops: one strand schedules the iterations, and each iteration is a child strand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter

from streamflow._core.values.values import EvalError, get_type_name
from streamflow.expressions.functions import register_function
from streamflow.expressions.tree import Expr, Literal, Lookup, Name, make_call, make_record, make_select
from streamflow.languages.graph.expressions import (
    ABSENT,
    ERROR,
    build_disjunction,
    build_raise,
    is_set,
)
from streamflow.languages.graph.model import VertexContext
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder


def _get_loop_items(collection: object, code: str) -> list[object]:
    if isinstance(collection, list):
        return collection
    if isinstance(collection, dict):
        return [{"key": key, "value": collection[key]} for key in sorted(collection)]
    raise EvalError(f"a loop needs a list or a map, not {get_type_name(collection)}", code=code)


register_function("graph.items", _get_loop_items)
register_function("graph.by_index", lambda errors: sorted(errors, key=itemgetter("index")))


@dataclass(frozen=True, slots=True)
class SharedVariable:
    """A value shared by a loop and its iterations. `instance_path` separates the instances of a nested loop."""

    variable: str
    instance_path: tuple[Expr, ...]

    @property
    def value(self) -> Expr:
        return Lookup(Name(self.variable), self.instance_path) if self.instance_path else Name(self.variable)

    def build_assignment(self, value: Expr, *path: Expr | None) -> ops.Assign:
        return ops.Assign(self.variable, value, (*self.instance_path, *path))


class LoopBuilder:
    """Builds the operations of one loop.

    Call `load_items` if the loop iterates over a collection, then `schedule_iterations`, `define_iteration` and
    `finish_loop`, in that order.
    """

    def __init__(
        self,
        builder: OperationBuilder,
        name: str,
        context: VertexContext,
        *,
        continue_on_error: bool,
        outer_loop: LoopBuilder | None = None,
    ) -> None:
        self._builder = builder
        self._name = name
        self._context = context
        self._instance_path: tuple[Expr, ...] = (
            (*outer_loop._instance_path, make_call("string", outer_loop.index)) if outer_loop else ()
        )
        self._index_variable = builder.declare_local(f"{name}#index")
        self.index: Expr = Name(self._index_variable)
        """The iteration's index in an iteration, and the number of started iterations in the loop's strand."""
        self._items = self.create_shared_variable("items")
        self.results = self.create_shared_variable("results")
        self.first_error = self.create_shared_variable("error")
        self._errors = self.create_shared_variable("errors")
        self.item = make_call("_[_]", self._items.value, self.index)
        self.has_more_items = make_call("_<_", self.index, make_call("size", self._items.value))
        self.failure_count = make_call("size", self._errors.value)
        self.errors = make_call("graph.by_index", self._errors.value)
        self.is_stopped = build_disjunction(
            context.is_stopped, None if continue_on_error else is_set(self.first_error.value)
        )
        self.start_label = builder.create_label()
        self.error_label = builder.create_label()
        self.done_label = builder.create_label()
        """The jump target that ends an iteration without storing a result."""

    def create_shared_variable(self, purpose: str) -> SharedVariable:
        return SharedVariable(f"{self._name}#{purpose}", self._instance_path)

    def load_items(
        self, collection: Expr, limit: int, limit_name: str, *, type_error_code: str, limit_error_code: str
    ) -> None:
        """Store the items of `collection`. The flow fails if it is not a list or map, or exceeds `limit`."""
        size = make_call("size", self._items.value)
        self._builder.add(
            self._items.build_assignment(make_call("graph.items", collection, Literal(type_error_code)))
        )
        with self._builder.branch_if(make_call("_>_", size, Literal(limit))):
            message_suffix = Literal(f" items are more than the {limit} that {limit_name} allows")
            self._builder.add(
                build_raise(limit_error_code, make_call("_+_", make_call("string", size), message_suffix))
            )

    @contextmanager
    def schedule_iterations(self, concurrency: int) -> Iterator[str]:
        """Yield the loop's exit label. The `with` block adds the test that precedes each iteration."""
        builder = self._builder
        repeat_label = builder.create_label()
        exit_label = builder.create_label()
        builder.add(self.results.build_assignment(Literal([])), self._errors.build_assignment(Literal([])))
        builder.add(
            self.first_error.build_assignment(ABSENT),
            ops.Assign(self._index_variable, Literal(0)),
            ops.Label(repeat_label),
        )
        builder.jump_if(self.is_stopped, exit_label)
        yield exit_label
        builder.add(self.results.build_assignment(Literal(None), None))
        builder.spawn_strand(self.start_label, shield_from_cancel=self._context.is_stopped is not None)
        builder.add(
            ops.Assign(self._index_variable, make_call("_+_", self.index, Literal(1))),
            ops.Join(concurrency - 1),
            ops.Jump(repeat_label),
            ops.Label(exit_label),
            ops.Join(),
        )

    @contextmanager
    def define_iteration(self, first_operation: ops.Step | ops.Catch) -> Iterator[None]:
        """Define one iteration. The `with` block adds its operations and calls `store_result`."""
        self._builder.add(ops.Label(self.start_label))
        self._builder.jump_if(self.is_stopped, self.done_label)
        self._builder.add(first_operation)
        yield
        self._builder.add(ops.Label(self.done_label), ops.Exit())

    def store_result(self, result: Expr) -> None:
        self._builder.add(self.results.build_assignment(result, self.index))

    def record_failure(self) -> None:
        """Append the current error to the loop's errors. Call this in the handler at `error_label`."""
        with self._builder.branch_if(is_set(self.first_error.value), expected=False):
            self._builder.add(self.first_error.build_assignment(ERROR))
        entry = make_record({"index": self.index, "message": make_select(ERROR, "message")})
        self._builder.add(self._errors.build_assignment(entry, None))

    def finish_loop(self, raise_condition: Expr | None) -> None:
        """Release the items, and raise the first error if an iteration failed and `raise_condition` is true."""
        self._builder.add(self._items.build_assignment(ABSENT))
        if self._context.exit_label:
            self._builder.jump_if(self._context.is_stopped, self._context.exit_label)
        if raise_condition:
            with self._builder.branch_if(make_call("_&&_", is_set(self.first_error.value), raise_condition)):
                self._builder.add(ops.Raise(self.first_error.value))

    def release_results(self) -> None:
        self._builder.add(self.results.build_assignment(ABSENT), self._errors.build_assignment(ABSENT))
