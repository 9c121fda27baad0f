"""Auxiliary rows: small entities stored under the same key as a handler's entity.

Each arrival has its own row, so the cost of recording one is constant. The part names of an entity's rows begin
with ``#<entity part>#``. The rows are deleted when the entity reaches a terminal state.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from streamflow.expressions.tree import Expr, ListOf, Literal, Select, make_call, make_record
from streamflow.languages.nodes.builder import AtomicFlowBuilder
from streamflow.languages.nodes.functions import (
    FIELDS,
    INPUT,
    build_equals,
    build_size,
    call_native,
    concat_strings,
    read_optional,
)
from streamflow.languages.nodes.list_functions import escape_part_name
from streamflow.languages.nodes.scope import Scope
from streamflow.program.model import Flow
from streamflow.program.ops import Drop, Scan, Send, Use

ROW_KIND = "#row"
_SWEEP_FLOW_ID = "nodes#sweep"
_SWEEP_BATCH_SIZE = 20_000


def has_row_access(flow: Flow) -> bool:
    return flow.entity == ROW_KIND or any(isinstance(op, Use) and op.kind == ROW_KIND for op in flow.ops)


def build_prefix(scope: Scope, *names: str) -> Expr:
    """Returns the part name prefix of the entity's auxiliary rows under the path ``names``."""
    return concat_strings("#", scope.part, "#", "".join(f"{escape_part_name(name)}/" for name in names))


def use_row(scope: Scope, part: Expr, *, create: bool = True) -> None:
    scope.builder.add(Use(ROW_KIND, part, create))


@contextmanager
def restore_entity_after(scope: Scope) -> Iterator[None]:
    """Reselects the handler's entity after a block that selects others. Evaluate user expressions before it."""
    entity_part = scope.part
    yield
    if scope.flow.has_entity:
        scope.builder.add(Use(scope.flow.kind, entity_part))


@contextmanager
def visit_row(scope: Scope, part: Expr) -> Iterator[None]:
    """Selects the row ``part`` for a block, and then the handler's entity. Neither is stored unless it is written."""
    entity_part = scope.part
    use_row(scope, part, create=False)
    yield
    scope.builder.add(Use(scope.flow.kind, entity_part, create=False))


def read_counter(name: str) -> Expr:
    """Returns the field ``name`` of the current row, or 0 if it is not set."""
    return read_optional(FIELDS, name, default=Literal(0))


def append_row(scanned: Expr, fields: Expr) -> Expr:
    """Appends a row with ``fields`` to ``scanned``, since a scan omits the rows that this handler has written."""
    return make_call("_+_", scanned, ListOf((make_record({"fields": fields}),)))


def extract_column(rows: Expr, name: str) -> Expr:
    return call_native("in_order", rows, Literal(name))


def drop_rows(builder: AtomicFlowBuilder, scanned: Expr) -> None:
    with builder.loop_over(scanned) as (row, _):
        builder.add(Use(ROW_KIND, Select(row, "part"), create=False), Drop())


def delete_all_rows(scope: Scope) -> None:
    scope.builder.add(Send(_SWEEP_FLOW_ID, build_prefix(scope)))


def build_sweep_flow() -> Flow:
    builder = AtomicFlowBuilder()
    rows = builder.create_variable("rows")
    builder.add(Scan(INPUT, rows.name, Literal(_SWEEP_BATCH_SIZE)))
    drop_rows(builder, rows)
    with builder.branch_if(build_equals(build_size(rows), Literal(_SWEEP_BATCH_SIZE))):
        builder.add(Send(_SWEEP_FLOW_ID, INPUT))
    builder.set_outcome("internal")
    return Flow(_SWEEP_FLOW_ID, builder.build(), atomic=True)


def build_increment(number: Expr) -> Expr:
    return make_call("_+_", number, Literal(1))
