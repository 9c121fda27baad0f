"""The flows and entity kinds that implement record writes, reads, queries and balance adjustments."""

from __future__ import annotations

from streamflow.expressions.tree import Expr, ListOf, Literal, Name, make_call, make_record, make_select
from streamflow.program import ops
from streamflow.program.library.builders import (
    EXISTS,
    FIELDS,
    INPUT,
    NOW,
    NULL,
    build_raise_op,
    is_null,
    prepend_prefix,
    select_input,
)
from streamflow.program.library.records import functions
from streamflow.program.library.records.functions import RECORDS, Models
from streamflow.program.model import EntityKind, Flow, Program

_ROUNDS_BETWEEN_PAUSES = 10
"""An index build yields to other input after this many batches, to stay within the limits of one input."""
_MAX_ADJUST_ATTEMPTS = 32
"""Bounds the retries of a balance adjustment whose matched fields change between the query and the write."""

_RECORD = "#record"
_MODEL = "#model"
_ENTRY = "#index_entry"
WRITE_FLOW = "#records.write"
READ_FLOW = "#records.read"
QUERY_FLOW = "#records.query"
FIND_FLOW = "#records.find"
ADJUST_FLOW = "#records.adjust"


def build_program(models: Models) -> Program:
    flows = [
        Flow(WRITE_FLOW, _build_write_flow(models), atomic=True),
        Flow(READ_FLOW, _build_read_flow(), atomic=True),
        Flow(QUERY_FLOW, _build_query_flow(), atomic=True),
        Flow(FIND_FLOW, _build_find_flow(), announces=False),
        Flow(ADJUST_FLOW, _build_adjust_flow(), announces=False),
    ]
    kinds = {
        _RECORD: EntityKind(),
        _MODEL: EntityKind(fields={"sequence": 0, "indexes": {}}),
        _ENTRY: EntityKind(),
    }
    return Program(flows=flows, entities=kinds)


def _build_load_ops() -> list[ops.Op]:
    return [
        ops.Use(_RECORD, prepend_prefix(RECORDS, select_input("id")), create=False, shard_wide=True),
        ops.Assign("before", make_call("_?_:_", EXISTS, FIELDS, NULL)),
    ]


def _build_write_flow(models: Models) -> list[ops.Op]:
    """Build the flow that applies a write request and returns the ``answer`` of ``functions.compute_write``."""
    model = Name("model")
    written = Name("written")
    return [
        ops.Assign(model.name, functions.get_model_by_record_id(Literal(models), select_input("id"))),
        ops.Use(_MODEL, prepend_prefix("model/", make_select(model, "name")), shard_wide=True),
        ops.Assign(
            "$fields",
            functions.update_model_state(FIELDS, make_select(model, "indexes"), select_input("action")),
        ),
        ops.Assign("kept", FIELDS),
        *_build_load_ops(),
        ops.Assign(written.name, functions.compute_write(model, Name("kept"), Name("before"), INPUT, NOW)),
        ops.Branch(is_null(written), "stale"),
        ops.Assign("$fields", make_select(written, "record")),
        *_build_entry_loop("old", make_select(written, "old"), ops.Drop()),
        *_build_entry_loop("new", make_select(written, "new")),
        ops.End(make_select(written, "answer")),
        ops.Label("stale"),
    ]


def _build_read_flow() -> list[ops.Op]:
    return [*_build_load_ops(), ops.End(functions.flatten_record(Name("before"), select_input("match")))]


def _build_query_flow() -> list[ops.Op]:
    """Build the flow that returns a shard's first matching entries, or null while it builds the index."""
    cursor = Name("cursor")
    results = Name("found")
    return [
        ops.Use(_MODEL, prepend_prefix("model/", select_input("model")), shard_wide=True),
        ops.Assign("$fields", functions.update_model_state(FIELDS, ListOf((select_input("index"),)), NULL)),
        ops.Assign(cursor.name, make_call("_[_]", make_select(FIELDS, "indexes"), select_input("index"))),
        ops.Branch(is_null(cursor), "built"),
        ops.Scan(
            functions.build_record_prefix(select_input("model")),
            results.name,
            Literal(functions.INDEX_BUILD_BATCH_SIZE),
            cursor,
            shard_wide=True,
        ),
        ops.Assign(
            "$fields", functions.get_next_cursor(results), (Literal("indexes"), select_input("index"))
        ),
        ops.Assign("entries", functions.build_entry_names(select_input("index"), results)),
        *_build_entry_loop("build", Name("entries")),
        ops.End(),
        ops.Label("built"),
        ops.Scan(select_input("prefix"), results.name, select_input("fetch"), shard_wide=True),
        ops.End(functions.get_part_names(results)),
    ]


def _build_entry_loop(label: str, entries: Expr, *then: ops.Op) -> list[ops.Op]:
    position = Name("position")
    return [
        ops.Assign(position.name, Literal(0)),
        ops.Label(label),
        ops.Branch(make_call("_<_", position, make_call("size", entries)), f"{label} done", when=False),
        ops.Use(_ENTRY, make_call("_[_]", entries, position), shard_wide=True),
        *then,
        _build_increment(position),
        ops.Jump(label),
        ops.Label(f"{label} done"),
    ]


def _build_increment(counter: Name) -> ops.Op:
    return ops.Assign(counter.name, make_call("_+_", counter, Literal(1)))


def _build_find_flow() -> list[ops.Op]:
    rounds = Name("rounds")
    results = Name("found")
    return [
        ops.Step("find"),
        ops.Branch(is_null(select_input("id")), "by index"),
        ops.Ask(READ_FLOW, INPUT, select_input("id"), results.name),
        ops.End(make_call("_?_:_", is_null(results), Literal([]), ListOf((select_input("id"),)))),
        ops.Label("by index"),
        ops.Assign(rounds.name, Literal(0)),
        ops.Label("ask"),
        ops.Ask(QUERY_FLOW, functions.build_shard_query(INPUT), None, results.name),
        ops.Branch(make_call("@in", NULL, results), "building"),
        ops.End(functions.merge_shard_results(results, select_input("fetch"))),
        ops.Label("building"),
        _build_increment(rounds),
        ops.Branch(make_call("_<_", rounds, Literal(_ROUNDS_BETWEEN_PAUSES)), "ask"),
        ops.Sleep(make_call("_+_", NOW, Literal(1))),
        ops.Jump("by index"),
    ]


def _build_adjust_flow() -> list[ops.Op]:
    attempts = Name("attempts")
    identifier = Name("id")
    search = Name("search")
    results = Name("found")
    request = {name: select_input(name) for name in ("action", "field", "amount")}
    write = make_record(request | {"id": identifier, "match": select_input("query", "match")})
    return [
        ops.Step("adjust"),
        ops.Assign(attempts.name, Literal(0)),
        ops.Assign(identifier.name, select_input("query", "id")),
        ops.Branch(is_null(identifier), "search"),
        ops.Ask(WRITE_FLOW, write, identifier, "answer"),
        ops.End(functions.require_adjustment(Name("answer"), identifier)),
        ops.Label("search"),
        ops.Assign(
            search.name,
            functions.apply_limit(
                select_input("query"), Literal(1), Literal(True), select_input("query", "unordered")
            ),
        ),
        ops.CallFlow(FIND_FLOW, search, results.name),
        ops.Assign(
            identifier.name, make_call("_[_]", functions.check_result_count(results, search), Literal(0))
        ),
        ops.Ask(WRITE_FLOW, write, identifier, "answer"),
        ops.Branch(is_null(Name("answer")), "stale"),
        ops.End(Name("answer")),
        ops.Label("stale"),
        _build_increment(attempts),
        ops.Branch(make_call("_<_", attempts, Literal(_MAX_ADJUST_ATTEMPTS)), "search"),
        build_raise_op(
            "record_contended",
            Literal(f"the matching record changed {_MAX_ADJUST_ATTEMPTS} times in a row"),
            409,
        ),
    ]
