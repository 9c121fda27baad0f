"""Lowers the list steps (query, filter, group_by, reduce and count) and lookup tables."""

from __future__ import annotations

from typing import Any

from streamflow.definitions.documents import strip_locations
from streamflow.definitions.fields import Text
from streamflow.expressions.tree import Expr, ListOf, Literal, Lookup, Name, make_call, make_record
from streamflow.findings import suggest_name
from streamflow.languages.nodes import syntax, writes
from streamflow.languages.nodes.bindings import Binding, TypedExpr
from streamflow.languages.nodes.datatypes import (
    ANY,
    INTEGER,
    NUMERIC,
    DataType,
    make_list_type,
    make_map_type,
)
from streamflow.languages.nodes.functions import (
    NULL,
    build_size,
    call_native,
    concat_strings,
    filter_items,
    map_items,
    read_optional,
)
from streamflow.languages.nodes.list_functions import format_text
from streamflow.languages.nodes.scope import Scope
from streamflow.languages.nodes.sections import Section, suggest_options

_CODE = "handler_field_compliance"
_OPERATIONS = ("sum", "min", "max", "count", "weighted_average", "pick_or_average")
_ROOTS = ("item", "payload", "entity", "_entity", "policy", "computed", "event")
_ITEM = Name("#item")


def lower_items(scope: Scope, spec: Section, code: str = _CODE) -> TypedExpr:
    key = "source" if "source" in spec else "items_from"
    if key not in spec and "accumulated" in scope.names:
        return scope.compile_value(Text("accumulated", spec.location), code)
    if not spec.require_keys(key, code=code):
        return TypedExpr(NULL)
    items = scope.compile_value(spec.read_value(key), code, make_list_type(ANY))
    return (
        items
        if items.type.kind == "list"
        else TypedExpr(call_native("listed", items.expr), make_list_type(ANY))
    )


def _lower_filter(scope: Scope, items: TypedExpr, spec: Section, key: str, *aliases: str) -> TypedExpr:
    if key not in spec:
        return items
    names: dict[str, Binding] = dict.fromkeys(("item", *aliases), TypedExpr(_ITEM, items.type.element))
    return TypedExpr(
        filter_items(items.expr, _ITEM, scope.create_child(names).compile_condition(spec.read_value(key))),
        items.type,
    )


def _lower_group_keys(scope: Scope, items: TypedExpr, spec: Section, key: str) -> Expr:
    """Returns the group key of each item. A bare path names an optional item field; other text is an expression."""
    path = spec.read_string(key).removeprefix("item.").split(".")
    if path[0] in _ROOTS or not all(name.replace("-", "_").isidentifier() for name in path):
        value = (
            scope.create_child({"item": TypedExpr(_ITEM, items.type.element)})
            .compile_value(spec.read_value(key), _CODE)
            .expr
        )
    else:
        value = read_optional(_ITEM, *path, default=NULL)
        if items.type.element.get_member_type(path[0]) is None:
            spec.report_error(
                _CODE,
                key,
                f'"{key}" names the field "{path[0]}", which the item type lacks',
                suggest_options(path[0], items.type.element.fields),
            )
    return map_items(items.expr, _ITEM, value)


def lower_list_steps(scope: Scope, handler: Section) -> None:
    """Lowers filter, group_by, reduce and count in that order. Each step can read the earlier steps' results."""
    if "filter" in handler:
        spec = handler.read_section("filter").check_keys(syntax.FILTER)
        key = "predicate" if "predicate" in spec else "condition"
        spec.require_keys(key, code=_CODE)
        writes.store_result(scope, spec, "filter", _lower_filter(scope, lower_items(scope, spec), spec, key))
    if "group_by" in handler:
        spec = handler.read_section("group_by").check_keys(syntax.GROUP_BY)
        items = lower_items(scope, spec)
        items = TypedExpr(scope.builder.store_value("items", items.expr), items.type)
        keys = _lower_group_keys(scope, items, spec, "key") if spec.require_keys("key", code=_CODE) else NULL
        writes.store_result(
            scope,
            spec,
            "group_by",
            TypedExpr(call_native("group", items.expr, keys), make_map_type(items.type)),
        )
    if "reduce" in handler:
        spec = handler.read_section("reduce").check_keys(syntax.REDUCE)
        items = lower_items(scope, spec)
        aggregation = read_aggregation(spec)
        check_numeric_fields(spec, aggregation, items.type.element)
        writes.store_result(scope, spec, "reduce", build_reduction(items.expr, aggregation))
    if "count" in handler:
        spec = handler.read_section("count").check_keys(syntax.COUNT)
        counted = _lower_filter(scope, lower_items(scope, spec), spec, "condition")
        writes.store_result(scope, spec, "count", TypedExpr(build_size(counted.expr), INTEGER))


def read_aggregation(spec: Section) -> Literal:
    """Reads the aggregation options of ``spec`` into the literal that ``nodes.fold`` takes."""
    spec.require_keys("operation", code=_CODE)
    operation = spec.read_choice("operation", _OPERATIONS, code=_CODE)
    keys = spec.read_section("keys").check_keys(syntax.AGGREGATION_KEYS)
    params = spec.read_section("params")
    field_names = [
        entry.value
        for entry in (
            *keys.read_texts("numeric_keys"),
            *keys.read_texts("score_keys"),
            *params.read_texts("value_field"),
        )
    ]
    by_score = operation in ("weighted_average", "pick_or_average")
    options: dict[str, Any] = {
        "operation": "max" if operation == "pick_or_average" else operation,
        "keys": field_names or (["score", "value"] if by_score else ["value", "score"]),
        "weight": params.read_string("weight_field", "weight"),
    }
    if tiers := [_read_tier(entry) for entry in spec.read_sections("tiers", "a tier")]:
        if operation != "weighted_average":
            spec.report_error(
                _CODE,
                "tiers",
                f'tiers requires the operation weighted_average, not "{operation}"',
                "use weighted_average",
            )
        dimensions = {name: True for names, _ in tiers for name in names}
        options |= {"operation": "tiers", "tiers": tiers, "wanted": dimensions}
        options["dimension"] = keys.read_string("dimension_key", "dimension")
    return Literal(options)


def check_numeric_fields(spec: Section, aggregation: Literal, item: DataType) -> None:
    """Warns if the ``item`` type lacks a field that ``aggregation`` reads, which makes the result always 0."""
    operation = aggregation.value["operation"]
    if item.kind != "object" or operation in ("count", ""):
        return
    if not any(name in item.fields for name in aggregation.value["keys"]):
        missing_field = " or ".join(aggregation.value["keys"])
        hint = "name the field with `keys: {numeric_keys: [<field>]}`"
    elif operation == "weighted_average" and aggregation.value["weight"] not in item.fields:
        missing_field = aggregation.value["weight"]
        hint = "name it with `params: {weight_field: <field>}`, or divide a sum"
    else:
        return
    message = f"the item type has no field {missing_field}, so the result is always 0"
    spec.findings.warning(_CODE, spec.get_location("operation"), message, hint)


def _read_tier(spec: Section) -> list[Any]:
    spec.check_keys(syntax.TIER).require_keys("dimensions", code=_CODE)
    weight = spec.map.get("weight", 1)
    if type(weight) not in (int, float) or weight <= 0:
        spec.report_error(
            _CODE,
            "weight",
            f"the weight of a tier must be a positive number, not {weight!r}",
            "write a number such as 0.5",
        )
        weight = 1
    return [[dimension.value for dimension in spec.read_texts("dimensions")], weight]


def build_reduction(items: Expr, aggregation: Literal) -> TypedExpr:
    return TypedExpr(
        call_native("result", call_native("fold", NULL, items, aggregation), aggregation), NUMERIC
    )


def lower_query(scope: Scope, spec: Section) -> None:
    spec.check_keys(syntax.QUERY)
    flow = scope.flow
    name = spec.read_string("entities")
    templates = [entry for entry in scope.routing.flows if entry.is_template]
    owners = {
        alias: entry for entry in (*templates, flow) for alias in (entry.entity_name, entry.id) if alias
    }
    if name in owners:
        items = _lower_filter(scope, scope.load_entities(owners[name]), spec, "filter", "entity")
    elif name and "." not in name:
        hint = suggest_name(name, owners) or "name a list, such as payload.items"
        spec.report_error(
            _CODE, "entities", f'"{name}" is neither this flow\'s entity type nor a template', hint
        )
        items = TypedExpr(NULL)
    elif "source" in spec or spec.require_keys("entities", code=_CODE):
        source = scope.compile_value(
            spec.read_value("entities" if name else "source"), _CODE, make_list_type(ANY)
        )
        items = _lower_filter(scope, source, spec, "filter")
    else:
        return
    if "group_by" in spec:
        items = TypedExpr(
            call_native("tally", _lower_group_keys(scope, items, spec, "group_by")), make_map_type(INTEGER)
        )
    elif spec.read_bool("count"):
        items = TypedExpr(build_size(items.expr), INTEGER)
    elif fields := spec.read_texts("select"):
        projection = make_record({entry.value: read_optional(_ITEM, entry.value) for entry in fields})
        items = TypedExpr(map_items(items.expr, _ITEM, projection), make_list_type(ANY))
    writes.store_result(scope, spec, "query", items)


def lower_lookup(scope: Scope, spec: Section) -> None:
    spec.check_keys(syntax.LOOKUP).require_keys("on", "entries", "into", code=_CODE)
    spec.read_choice("default", ("fail",), code=_CODE)
    selectors = tuple(scope.compile_value(item, _CODE).expr for item in spec.read_texts("on"))
    table: dict[str, Any] = {}
    for entry in spec.read_sections("entries", "an entry"):
        entry.check_keys(syntax.LOOKUP_ENTRY).require_keys("key", "value", code=_CODE)
        key = [strip_locations(item) for item, _ in entry.read_items("key")]
        if len(key) != len(selectors) or format_text(key) in table:
            message = (
                f"the lookup key {key} has {len(key)} values, but `on` has {len(selectors)}"
                if len(key) != len(selectors)
                else f"duplicate lookup key {key}"
            )
            entry.report_error(_CODE, "key", message, "give one value for each item of `on:`")
        table[format_text(key)] = strip_locations(entry["value"])
    lookup_key = scope.builder.store_value("wanted", call_native("text", ListOf(selectors)))
    scope.builder.raise_unless(
        make_call("@in", lookup_key, Literal(table)),
        "EXPRESSION",
        concat_strings("the lookup has no entry for ", lookup_key),
    )
    writes.store_result(scope, spec, "lookup", TypedExpr(Lookup(Literal(table), (lookup_key,))))
