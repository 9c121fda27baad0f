"""The operation builder of the nodes front end."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from streamflow.expressions.tree import Expr, Literal, make_call, make_record
from streamflow.languages.nodes.functions import build_size, concat_strings
from streamflow.program.builder import OperationBuilder
from streamflow.program.ops import Assign, Jump, Label, Outcome, Raise


class AtomicFlowBuilder(OperationBuilder):
    """Adds the entity writes, outcomes, failures and list iteration that lowered handlers need."""

    def set_field(self, field: str, value: Expr) -> None:
        """Assigns ``value`` to ``field`` of the current entity."""
        self.add(Assign("$fields", value, (Literal(field),)))

    def set_outcome(self, name: str) -> None:
        self.add(Outcome(name))

    def raise_error(self, code: str, *message: str | Expr) -> None:
        self.add(
            Raise(
                make_record(
                    {"code": Literal(code), "message": concat_strings(*message), "status": Literal(400)}
                )
            )
        )

    def raise_if(self, condition: Expr, code: str, *message: str | Expr) -> None:
        with self.exit_if(condition):
            self.raise_error(code, *message)

    def raise_unless(self, condition: Expr, code: str, *message: str | Expr) -> None:
        with self.exit_if(condition, expected=False):
            self.raise_error(code, *message)

    @contextmanager
    def loop_over(self, items: Expr) -> Iterator[tuple[Expr, Expr]]:
        """Repeats the ``with`` block for each of ``items``. Yields the expressions for the item and its index."""
        items = self.store_value("items", items)
        index = self.create_variable("index")
        top = self.create_label("top")
        self.add(Assign(index.name, Literal(0)), Label(top))
        with self.branch_if(make_call("_<_", index, build_size(items))):
            yield make_call("_[_]", items, index), index
            self.add(Assign(index.name, make_call("_+_", index, Literal(1))), Jump(top))
