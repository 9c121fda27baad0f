"""Lowers the streaming and waiting forms of ``accumulate``, with ``compute`` and ``materialize_from``.

Each accumulator, or each window of an accumulator, has a head row with the arrival count and the running
aggregates, and one row per arrival. Arrival rows are scanned only if an expression refers to them.
"""

from __future__ import annotations

from zlib import crc32

from streamflow.definitions.fields import Text
from streamflow.expressions.tree import Expr, ListOf, Literal, Name, Select, make_call, make_record
from streamflow.languages.nodes import lists, policy, rows, syntax, writes
from streamflow.languages.nodes.bindings import TypedExpr
from streamflow.languages.nodes.conditions import LOOP
from streamflow.languages.nodes.datatypes import ANY, INTEGER, NUMERIC, DataType, make_list_type
from streamflow.languages.nodes.functions import (
    EXISTS,
    FIELDS,
    NULL,
    build_equals,
    build_size,
    call_native,
    concat_strings,
    map_items,
    read_field,
    read_optional,
)
from streamflow.languages.nodes.list_functions import format_text
from streamflow.languages.nodes.model import Field, FlowSpec, Handler, Node
from streamflow.languages.nodes.reasons import STALE_ARRIVAL
from streamflow.languages.nodes.scope import Scope
from streamflow.languages.nodes.sections import Section, suggest_options
from streamflow.program.ops import Assign, CancelTimer, Drop, Rollback, StartTimer

_CODE = "accumulator_handler_isolation"
_PROJECTION = "accumulator_entity_projection"
_ZERO = Literal(0)


def get_timeout_id(flow: FlowSpec, handler: Handler) -> str:
    """Returns the id of the accumulator's timeout timer, which is also the id of the flow that the timer starts."""
    return f"{flow.qualify_name(handler.node.id.value)}#{handler.accumulator}:timeout"


def has_timeout(handler: Handler) -> bool:
    spec = handler.spec.read_section("accumulate")
    return "timeout" in spec or "timeout_ms" in spec


def _build_row_prefixes(scope: Scope, node: Node, accumulator: str) -> tuple[Expr, Expr]:
    """Returns the part name of the head row and the part name prefix of the arrival rows."""
    head, arrivals = (
        rows.build_prefix(scope, node.id.value, "accumulated", kind, accumulator) for kind in ("head", "item")
    )
    return head, arrivals


def _lower_key(scope: Scope, spec: Section, key: str) -> Expr | None:
    """Lowers ``key`` (``window`` or ``dedup_by``) from the accumulator, else the handler, else the fan-in pin."""
    pin = scope.flow.get_input_pin(scope.event or "")
    for owner in (spec, scope.handler and scope.handler.spec, pin and pin.resolution):
        if owner and key in owner:
            # Events carry no sender and the engine deduplicates event ids, so these two keys are redundant.
            texts = [text for text in owner.read_texts(key) if text.value not in ("sender", "event.id")]
            parts = tuple(scope.compile_value(text, _CODE).expr for text in texts)
            return (
                scope.builder.store_value(key, parts[0] if len(parts) == 1 else ListOf(parts))
                if parts
                else None
            )
    return None


def _bind_arrivals(scope: Scope, arrivals: Expr, item: DataType, current: Expr | None = None) -> None:
    def load_rows() -> Expr:
        scanned = scope.scan_rows(arrivals, "arrivals")
        return rows.append_row(scanned, current) if current else scanned

    def load_column(name: str) -> Expr:
        return scope.builder.store_once(
            name, lambda: rows.extract_column(scope.builder.store_once("arrivals", load_rows), name)
        )

    scope.names["accumulated"] = scope.names["accumulated.items"] = lambda: TypedExpr(
        load_column("item"), make_list_type(item)
    )
    scope.names["#item"] = TypedExpr(NULL, item)
    scope.names["#ids"] = lambda: TypedExpr(load_column("id"))


def record_arrival(scope: Scope, handler: Handler) -> Expr | None:
    """Records the arrival. Returns the completion condition for the waiting form, and otherwise ``None``."""
    builder = scope.builder
    spec = handler.spec.read_section("accumulate")
    spec.check_keys(syntax.ACCUMULATE)
    source = scope.compile_value(spec.read_value("from"), _CODE) if "from" in spec else scope.payload
    item = builder.store_value("item", source.expr)
    window = _lower_key(scope, spec, "window")
    identity = _lower_key(scope, spec, "dedup_by")
    if window and has_timeout(handler):
        spec.report_error(_CODE, "window", 'accumulate cannot have both "window" and "timeout"', "use a join")
    if (revision := f"{LOOP}.revision_id") in scope.names and not has_timeout(handler):
        window = ListOf((scope.resolve_name(revision).expr, window or NULL))
    head, arrivals = _build_row_prefixes(scope, handler.node, handler.accumulator or "")
    if window:
        head = call_native("name", head, window)
        arrivals = concat_strings(call_native("name", arrivals, window), "/")
    head = builder.store_value("head", head)
    arrivals = builder.store_value("arrivals", arrivals)
    with rows.restore_entity_after(scope):
        rows.use_row(scope, head)
        count = builder.store_value(
            "count", rows.build_increment(read_optional(FIELDS, "count", default=_ZERO))
        )
        builder.set_field("count", count)
        closed = (
            builder.store_value("closed", read_optional(FIELDS, "closed", default=Literal(False)))
            if handler.waits_for_completion
            else None
        )
        for effects in () if handler.waits_for_completion else handler.list_immediate_effects():
            if effects.compute:
                _update_aggregate(scope, effects.compute, item)
        # Clearing pending_dedup changes "round", so ids from earlier rounds no longer count as duplicates.
        row_prefix = concat_strings(arrivals, read_optional(FIELDS, "round", default=Literal("")), "/")
        row = builder.store_value("row", call_native("name", row_prefix, identity or count))
        rows.use_row(scope, row)
        if identity:
            with builder.exit_if(EXISTS):
                builder.add(Rollback())
                builder.set_outcome("discard")
        if closed:
            builder.raise_if(
                closed, STALE_ARRIVAL, f'the accumulator "{handler.accumulator}" is complete already'
            )
        builder.add(Assign("$fields", make_record({"n": count, "id": identity or NULL, "item": item})))
        current = builder.store_value("current", FIELDS)
    _bind_arrivals(scope, arrivals, source.type, current)
    scope.names |= {
        "accumulated.received_count": TypedExpr(count, INTEGER),
        "#head": TypedExpr(head),
        "#row": TypedExpr(row),
    }
    if not (handler.waits_for_completion or window):
        scope.names["#latest"] = TypedExpr(item, source.type)
    return (
        _build_completion_condition(scope, handler, count, by_id=identity is not None)
        if handler.waits_for_completion
        else None
    )


def _get_aggregate_field(aggregation: Literal) -> str:
    return f"#fold {crc32(format_text(aggregation.value).encode()):08x}"


def _update_aggregate(scope: Scope, spec: Section, item: Expr) -> None:
    aggregation = lists.read_aggregation(spec)
    if (field_name := _get_aggregate_field(aggregation)) not in scope.names:
        state = scope.builder.store_value(
            "fold",
            call_native(
                "fold", read_optional(FIELDS, field_name, default=NULL), ListOf((item,)), aggregation
            ),
        )
        scope.builder.set_field(field_name, state)
        scope.names[field_name] = TypedExpr(call_native("result", state, aggregation), NUMERIC)


def _build_completion_condition(scope: Scope, handler: Handler, count: Expr, *, by_id: bool) -> Expr:
    builder = scope.builder
    spec = handler.spec.read_section("accumulate")
    default = "threshold" if "threshold" in spec else "all"
    mode = spec.read_choice("completion", ("all", "threshold", "timeout"), default, _CODE)
    if has_timeout(handler):
        key, read = (
            ("timeout", policy.read_delay_ms) if "timeout" in spec else ("timeout_ms", policy.read_count)
        )
        name = get_timeout_id(scope.flow, handler)
        delay = read(scope.flow.policy, spec, key, _CODE)
        with builder.branch_if(build_equals(count, Literal(1))):
            builder.add(StartTimer(name, Literal(delay), flow=name))
        if mode != "timeout":
            spec.require_keys("on_timeout", code=_CODE)
    elif mode == "timeout" or "on_timeout" in spec:
        spec.require_keys("timeout", code=_CODE)
    key = "threshold" if mode == "threshold" and "threshold" in spec else "expected_from"
    if mode == "timeout" or not spec.require_keys(key, code=_CODE):
        return Literal(False)
    expected = scope.compile_value(spec.read_value(key), _CODE)
    if expected.type.kind != "list":
        scope.check_type(expected.type, NUMERIC, _CODE, spec.get_location(key), str(spec[key]))
    expected_count = builder.store_value("expected", call_native("how_many", expected.expr))
    # An expected count of zero is the default of an unwritten field, and does not complete the accumulator.
    has_enough = make_call(
        "_&&_", make_call("_>=_", count, expected_count), make_call("_>_", expected_count, _ZERO)
    )
    if not (mode == "all" and by_id and expected.type.element.kind in ("text", "uuid", "enum")):
        return has_enough
    complete = builder.create_variable("complete")
    builder.add(Assign(complete.name, has_enough))
    with builder.branch_if(complete):
        absent = call_native("missing", expected.expr, scope.resolve_name("#ids").expr)
        builder.add(Assign(complete.name, build_equals(build_size(absent), _ZERO)))
    return complete


def close_accumulator(scope: Scope, handler: Handler) -> None:
    with rows.restore_entity_after(scope):
        rows.use_row(scope, scope.resolve_name("#head").expr)
        scope.builder.set_field("closed", Literal(True))
    if has_timeout(handler):
        scope.builder.add(CancelTimer(get_timeout_id(scope.flow, handler)))


def bind_accumulator(scope: Scope, handler: Handler) -> None:
    """Binds ``accumulated`` without recording an arrival, to the handler's accumulator or the node's only one."""
    names = handler.node.accumulators
    name = handler.accumulator or (names[0] if len(names) == 1 else None)
    if name:
        head, arrivals = _build_row_prefixes(scope, handler.node, name)
        _bind_arrivals(scope, arrivals, ANY)
        scope.names["#head"] = TypedExpr(head)


def lower_compute(scope: Scope, spec: Section) -> None:
    aggregation = lists.read_aggregation(spec.check_keys(syntax.COMPUTE))
    if "#item" in scope.names:
        lists.check_numeric_fields(spec, aggregation, scope.resolve_name("#item").type)
    if _get_aggregate_field(aggregation) in scope.names:
        result = scope.resolve_name(_get_aggregate_field(aggregation))
    elif "accumulated" in scope.names:
        result = lists.build_reduction(scope.resolve_name("accumulated").expr, aggregation)
    else:
        spec.report_error(
            _CODE,
            "operation",
            "compute requires exactly one accumulator in the handler or its node",
            "add accumulate, or use reduce",
        )
        result = TypedExpr(NULL)
    writes.store_result(scope, spec, "compute", result)


def update_materialized_fields(scope: Scope, handler: Handler) -> None:
    """Updates the entity fields whose ``materialize_from`` names the accumulator of ``handler``."""
    source = f"{handler.node.id.value}.{handler.accumulator}"
    for name, field in scope.flow.fields.items():
        if field.options.read_string("materialize_from") != source:
            continue
        if "#latest" not in scope.names:
            items = scope.resolve_name("accumulated")
            item = Name("#item")
            scope.builder.set_field(
                name,
                map_items(items.expr, item, _project_item(scope, field, TypedExpr(item, items.type.element))),
            )
            continue
        with scope.builder.branch_if(
            build_equals(scope.resolve_name("accumulated.received_count").expr, Literal(1))
        ):
            scope.builder.set_field(name, Literal([]))
        value = _project_item(scope, field, scope.resolve_name("#latest"))
        scope.builder.add(Assign("$fields", value, (Literal(name), None)))


def _project_item(scope: Scope, field: Field, item: TypedExpr) -> Expr:
    item_type = field.type.element
    if "project" not in field.options:
        if item_type.kind != "object":
            return item.expr
        for name in item_type.fields:
            if item.type.get_member_type(name) is None:
                message = f'the accumulated items have no field "{name}", which "{field.name.value}" requires'
                field.options.report_error(
                    _PROJECTION, "materialize_from", message, "map the fields with `project:`"
                )
        return make_record({name: read_optional(item.expr, name) for name in item_type.fields})
    inner = scope.create_child({"source": item})
    projections = {name.value: value for name, value in field.options.read_values("project")}
    for name in sorted(projections.keys() ^ item_type.fields.keys()) if item_type.kind == "object" else ():
        message = (
            f'project must list exactly the fields of the item type, but "{name}" is in only one of them'
        )
        field.options.report_error(
            _PROJECTION, "project", message, suggest_options(name, item_type.fields.keys() - {name})
        )
    return make_record(
        {
            n: inner.compile_value(value, _PROJECTION, item_type.get_member_type(n) or ANY).expr
            for n, value in projections.items()
        }
    )


def clear_accumulators(scope: Scope, handler: Handler, target: Text) -> None:
    """Deletes the node's arrivals if ``target`` is ``accumulator_state``, else only resets their deduplication."""
    builder = scope.builder
    node = handler.node
    owners = [candidate for candidate in node.handlers if candidate.accumulator]
    if not owners:
        return
    # A scan omits the rows that this handler has written, so they are listed explicitly.
    new_rows = [
        scope.resolve_name(name).expr
        for name in ("#head", "#row")
        if handler.accumulator and name in scope.names
    ]
    drops_rows = target.value == "accumulator_state"
    row_prefix = rows.build_prefix(scope, node.id.value, "accumulated", *(() if drops_rows else ("head",)))
    scanned = map_items(scope.scan_rows(row_prefix, "arrivals"), Name("r"), Select(Name("r"), "part"))
    with (
        rows.restore_entity_after(scope),
        builder.loop_over(
            make_call("_+_", scanned, ListOf(tuple(new_rows if drops_rows else new_rows[:1])))
        ) as (part, _),
    ):
        rows.use_row(scope, part, create=False)
        if drops_rows:
            builder.add(Drop())
        else:
            with builder.branch_if(make_call("@in", Literal("count"), FIELDS)):
                builder.set_field("round", call_native("text", read_field("count")))
    for owner in owners if drops_rows else ():
        if has_timeout(owner):
            builder.add(CancelTimer(get_timeout_id(scope.flow, owner)))
