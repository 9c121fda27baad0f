"""Records of declared models: creation, queries, updates and bounded balance adjustments.

A record is owned by the key that equals its id, ``<model>:<name>``. Its index entries are on the same shard
and are updated in the same atomic flow, so an index is never stale. A query is sent to every shard and the
results are merged. For a write that follows a query, the owning shard checks the match again.

Each shard stores the list of its indexes. A write maintains all of them, whichever version created them, and
the first query that needs a new index builds it from the existing records.
"""

from __future__ import annotations

from streamflow.expressions.tree import Expr, Literal, Name, make_record, make_select
from streamflow.program import ops
from streamflow.program.library.builders import (
    NULL,
    OpsWithResult,
    generate_id,
)
from streamflow.program.library.records import functions
from streamflow.program.library.records.flows import (
    ADJUST_FLOW,
    FIND_FLOW,
    READ_FLOW,
    WRITE_FLOW,
    build_program,
)
from streamflow.program.library.records.functions import (
    RECORDS,
    Models,
    format_record,
    is_unique_match,
    parse_order_terms,
)

__all__ = [
    "RECORDS",
    "Models",
    "build_adjust_ops",
    "build_create_ops",
    "build_find_ops",
    "build_id_query",
    "build_program",
    "build_query",
    "build_read_ops",
    "build_update_ops",
    "format_record",
    "is_unique_match",
    "parse_order_terms",
]

_REQUEST = Name("#request")
_ANSWER = Name("#answer")


def build_create_ops(models: Models, model: Expr, fields: Expr) -> OpsWithResult:
    """Return the operations that create a record, and an expression for its id."""
    request = functions.build_create_request(Literal(models), model, fields, generate_id())
    return OpsWithResult(_build_write_request_ops(request), make_select(_REQUEST, "id"))


def build_update_ops(identifier: Expr, fields: Expr) -> list[ops.Op]:
    return _build_write_request_ops(
        make_record(
            {"action": Literal("update"), "id": functions.validate_record_id(identifier), "fields": fields}
        )
    )


def build_query(models: Models, model: Expr, match: Expr, order_by: Expr) -> Expr:
    return functions.plan_query(Literal(models), model, match, order_by)


def build_id_query(identifier: Expr) -> Expr:
    return make_record({"id": functions.validate_record_id(identifier), "match": Literal({})})


def build_find_ops(query: Expr, limit: Expr, required: Expr, expect_one: Expr) -> OpsWithResult:
    """Return the operations that run ``query``, and an expression for the list of matching record ids.

    If ``limit`` is null, the operations fail when more than ``MAX_RESULTS`` records match.
    """
    operations = [
        ops.Assign(_REQUEST.name, functions.apply_limit(query, limit, required, expect_one)),
        ops.CallFlow(FIND_FLOW, _REQUEST, _ANSWER.name),
        ops.Assign(_ANSWER.name, functions.check_result_count(_ANSWER, _REQUEST)),
    ]
    return OpsWithResult(operations, _ANSWER)


def build_read_ops(identifier: Expr) -> OpsWithResult:
    """Return the operations that read a record, and an expression for its declared and built-in fields."""
    return OpsWithResult([ops.Ask(READ_FLOW, build_id_query(identifier), identifier, _ANSWER.name)], _ANSWER)


def build_adjust_ops(query: Expr, field: Expr, amount: Expr | None, *, consume: bool) -> OpsWithResult:
    """Return the operations that adjust a balance, and an expression for ``{record_id, amount, balance}``.

    With ``consume``, they subtract ``amount``, or the entire balance if it is None. Otherwise they add it.
    """
    request = {
        "query": query,
        "field": field,
        "amount": NULL if amount is None else functions.validate_adjustment_amount(amount),
        "action": Literal("consume" if consume else "restore"),
    }
    return OpsWithResult([ops.CallFlow(ADJUST_FLOW, make_record(request), _ANSWER.name)], _ANSWER)


def _build_write_request_ops(request: Expr) -> list[ops.Op]:
    return [ops.Assign(_REQUEST.name, request), ops.Ask(WRITE_FLOW, _REQUEST, make_select(_REQUEST, "id"))]
