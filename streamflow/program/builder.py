"""Builds the operations of one flow from nested blocks. The front ends use it during lowering."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from streamflow.expressions.tree import Expr, Literal, Name
from streamflow.program import ops

_LABEL_FIELDS = ("target", "on_error", "on_timeout")


class OperationBuilder:
    """Accumulates operations, and generates unique label and variable names.

    A flow is laid out as a prologue (`add_outside_steps`), the main sequence (`add`), an `End`, and the
    out-of-line blocks (`add_out_of_line`). Labels and variables are numbered by one counter. Stored runs contain
    the variable names, so a change in the number or order of generated names breaks their resumption.
    """

    def __init__(self) -> None:
        self.locals: set[str] = set()
        """The variables that each strand has its own copy of. Pass them to `Flow.locals`."""
        self._operations: list[ops.Op] = []
        self._prologue: list[ops.Op] = []
        self._out_of_line: list[ops.Op] = []
        self._numbers = count(1)
        self._stored_values: dict[str, Expr] = {}

    def add(self, *operations: ops.Op) -> None:
        self._operations += operations

    def build(self, result: Expr | None = None) -> list[ops.Op]:
        """Return the operations as they were added. The flow's result is `result`, or null."""
        operations = self._operations
        if self._prologue:
            start_label = self.create_label("start")
            operations = [ops.Jump(start_label), *self._prologue, ops.Label(start_label), *operations]
        if result is None and not self._out_of_line:
            return operations
        return [*operations, ops.End(result), *self._out_of_line]

    def build_optimized(self, result: Expr | None = None) -> tuple[ops.Op, ...]:
        """Like `build`, but always with an `End`, and without unused labels, redundant jumps or dead code."""
        operations = self.build(result)
        if result is None and not self._out_of_line:
            operations = [*operations, ops.End()]
        while len(reduced := _remove_dead_operations(operations)) < len(operations):
            operations = reduced
        return tuple(operations)

    # Variables

    def create_variable(self, purpose: str) -> Name:
        """Return a new variable whose name starts with `purpose`."""
        return Name(self._generate_name(purpose))

    def declare_local(self, name: str) -> str:
        """Make the variable `name` local to each strand, and return `name`."""
        self.locals.add(name)
        return name

    def store_value(self, name: str, value: Expr) -> Expr:
        """Evaluate `value` at this point, and return an expression that reads the result."""
        if isinstance(value, Literal) or (isinstance(value, Name) and not value.name.startswith("$")):
            return value
        variable = self.create_variable(name)
        self.add(ops.Assign(variable.name, value))
        return variable

    def store_once(self, name: str, build_value: Callable[[], Expr]) -> Expr:
        """Like `store_value`, but reuse the result if every path to this point has already stored `name`."""
        if name not in self._stored_values:
            self._stored_values[name] = self.store_value(name, build_value())
        return self._stored_values[name]

    # Labels and jumps

    def create_label(self, purpose: str = "label") -> str:
        """Return a new label name. `add_label` sets its position."""
        return self._generate_name(purpose)

    def add_label(self, label: str) -> None:
        self.add(ops.Label(label))

    def jump_if(self, condition: Expr | None, target: str) -> None:
        """Jump to `target` if `condition` is true. A `condition` of None adds nothing."""
        if condition:
            self.add(ops.Branch(condition, target))

    def add_outside_steps(self, *operations: ops.Op) -> str:
        """Add `operations` before the first `Step`, so that their errors name no step. Return their label."""
        label = self.create_label()
        self._prologue += [ops.Label(label), *operations]
        return label

    def spawn_strand(self, target: str, *, shield_from_cancel: bool) -> None:
        """Start a strand at `target`.

        With `shield_from_cancel`, the strand waits for its first turn outside any step, so `Cancel` skips it.
        """
        if shield_from_cancel:
            # The compiler would resolve a `Jump` to its target, which would leave the strand waiting there.
            target = self.add_outside_steps(ops.Branch(Literal(True), target), ops.Exit())
        self.add(ops.Spawn(target))

    # Blocks

    @contextmanager
    def branch_if(self, condition: Expr | None, expected: bool = True) -> Iterator[None]:
        """Run the `with` block only if `condition` equals `expected`. With None, the block always runs."""
        end_label = self.create_label("after")
        if condition and condition != Literal(expected):
            self.add(ops.Branch(condition, end_label, when=not expected))
        with self._scope_stored_values():
            yield
        self.add_label(end_label)

    @contextmanager
    def branch_if_else(self, condition: Expr) -> Iterator[Callable[[], None]]:
        """Yield a function that ends the branch for a true `condition` and begins the branch for a false one."""
        else_label = self.create_label("otherwise")
        end_label = self.create_label("after")
        stored_values = dict(self._stored_values)

        def begin_else() -> None:
            self.add(ops.Jump(end_label), ops.Label(else_label))
            self._stored_values = dict(stored_values)

        self.add(ops.Branch(condition, else_label, when=False))
        with self._scope_stored_values():
            yield begin_else
        self.add_label(end_label)

    @contextmanager
    def exit_if(self, condition: Expr, expected: bool = True) -> Iterator[None]:
        """Run the `with` block and end the flow if `condition` equals `expected`. The common path takes no jump."""
        label = self.create_label("exit")
        self.add(ops.Branch(condition, label, when=expected))
        with self.add_out_of_line():
            self.add_label(label)
            yield
            if not isinstance(self._operations[-1], ops.Raise):
                self.add(ops.End())

    @contextmanager
    def add_handler(self, label: str) -> Iterator[None]:
        """Make the `with` block reachable only through `label`. Execution then continues after the block."""
        end_label = self.create_label("after")
        self.add(ops.Jump(end_label), ops.Label(label))
        with self._scope_stored_values():
            yield
        self.add_label(end_label)

    @contextmanager
    def add_out_of_line(self) -> Iterator[None]:
        """Move the `with` block's operations after the flow's `End`, so that they do not split the current step."""
        outer_operations = self._operations
        self._operations = []
        with self._scope_stored_values():
            yield
        self._out_of_line += self._operations
        self._operations = outer_operations

    @contextmanager
    def _scope_stored_values(self) -> Iterator[None]:
        """Discard the `store_once` entries of a block that does not run on every path."""
        stored_values = dict(self._stored_values)
        yield
        self._stored_values = stored_values

    def _generate_name(self, purpose: str) -> str:
        return f"{purpose}~{next(self._numbers)}"


def _remove_dead_operations(operations: list[ops.Op]) -> list[ops.Op]:
    """Make one pass that removes unused labels, jumps to the next operation, and unreachable operations."""
    used_labels = {getattr(op, field, None) for op in operations for field in _LABEL_FIELDS}
    remaining: list[ops.Op] = []
    is_reachable = True
    for op in operations:
        if isinstance(op, ops.Label):
            if op.name not in used_labels:
                continue
            is_reachable = True
            if remaining[-1:] == [ops.Jump(op.name)]:
                remaining.pop()
        # `Step` and `Catch` apply by position to the operations after them, even if they are unreachable.
        if is_reachable or isinstance(op, ops.Step | ops.Catch):
            remaining.append(op)
            is_reachable &= not isinstance(op, ops.Jump | ops.Exit | ops.Raise | ops.End)
    return remaining
