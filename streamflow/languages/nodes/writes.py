"""Lowers writes to the entity: ``data_accumulation``, ``store_as`` and ``record_evidence``."""

from __future__ import annotations

from dataclasses import dataclass

from streamflow.definitions.documents import Map
from streamflow.definitions.fields import Text
from streamflow.expressions.tree import Expr, Literal, Lookup, Select, make_call, rewrite_tree, walk_tree
from streamflow.findings import Location, suggest_name
from streamflow.languages.nodes import syntax
from streamflow.languages.nodes.bindings import TypedExpr
from streamflow.languages.nodes.datatypes import ANY, INTEGER, DataType, make_list_type
from streamflow.languages.nodes.functions import (
    ABSENT,
    FIELDS,
    INPUT,
    build_equals,
    build_size,
    call_native,
    read_optional,
)
from streamflow.languages.nodes.scope import Scope
from streamflow.languages.nodes.sections import Section, Value
from streamflow.program.ops import Assign

_EXPRESSION = "data_accumulation_expression_validation"
_TARGET = "entity_write_target_compliance"
_CONTAINER = "contained_state_operation_compliance"
_OPERATIONS = ("set", "merge", "delete", "append", "update")
_REFERENCES = ("payload.", "entity.", "computed.", "policy.")


@dataclass
class _Write:
    path: list[str]
    value: Expr
    optional: bool = False
    operation: str = ""
    key: Expr | None = None
    index: Expr | None = None


def resolve_target(
    scope: Scope, declaration: Text, *, through_map: bool = False
) -> tuple[list[str], DataType]:
    """Returns the path and the type of the entity field that ``declaration`` names, and checks that it is writable."""
    flow = scope.flow
    path = declaration.value.removeprefix("entity.").split(".")
    declared = flow.fields.get(path[0])
    field_type = declared.type if declared else None
    scope.usage.written.add((flow, path[0]))
    if field_type and through_map:
        field_type = field_type.element
    for name in path[1:]:
        field_type = field_type and field_type.get_member_type(name)
    if field_type is None:
        hint = suggest_name(path[0], flow.fields.keys() - {path[0]}) or "declare it in entities.yaml"
        hint = "use advances_to" if path[0] == "current_state" else hint
        scope.findings.error(
            _TARGET, declaration.location, f'the entity has no field "{".".join(path)}"', hint
        )
    elif declared and "materialize_from" in declared.options:
        message = f'"{path[0]}" is materialized from an accumulator, so handlers cannot write it'
        scope.findings.error(
            "accumulator_entity_projection", declaration.location, message, "write another field"
        )
    return path, field_type or ANY


def store_result(scope: Scope, spec: Section, step: str, result: TypedExpr) -> None:
    """Stores ``result`` at the step's ``store_as``. The result is not checked against the target's type."""
    declaration = (
        spec.read_text("store_as") or spec.read_text("into") or Text(f"computed.{step}", spec.location)
    )
    if declaration.value.startswith("computed."):
        scope.names[declaration.value] = TypedExpr(scope.builder.store_value(step, result.expr), result.type)
    else:
        _lower_write(scope, _Write(resolve_target(scope, declaration)[0], result.expr))


def reset_field(scope: Scope, declaration: Text) -> None:
    path, declared = resolve_target(scope, declaration)
    known = scope.flow.fields.get(path[0])
    _lower_write(
        scope,
        _Write(path, Literal(known.initial if known and len(path) == 1 else declared.get_default_value())),
    )


def record_evidence(scope: Scope, spec: Section, node: Text) -> None:
    """Appends the payload to ``evidence_target``, which need not be a declared field."""
    path = spec.read_string("evidence_target", node.value).removeprefix("entity.").split(".")
    if path[0] in scope.flow.fields:
        location = spec.get_location("evidence_target")
        scope.check_type(
            resolve_target(scope, Text(".".join(path), location))[1],
            make_list_type(ANY),
            _TARGET,
            location,
            "the evidence target",
        )
    scope.builder.add(Assign("$fields", scope.payload.expr, (*map(Literal, path), None)))


def lower_data_accumulation(scope: Scope, block: Section) -> None:
    """Lowers the ``writes`` of ``block``. Every expression reads the entity as it was before the first write."""
    source = block.read_text("source_event")
    if source and scope.handler and source.value not in (scope.event, scope.handler.pattern.value):
        message = (
            f'source_event must be the handled event, "{scope.handler.pattern.value}", not "{source.value}"'
        )
        scope.findings.error("payload_field_coverage", source.location, message, "remove source_event")
    parsed = (
        _read_write(scope, declaration, location) for declaration, location in block.read_items("writes")
    )
    writes = [write for write in parsed if write]
    changed: set[str] = set()
    for write in writes:
        write.value = _snapshot_value(scope, write.value, changed)
        write.key = write.key and _snapshot_value(scope, write.key, changed)
        write.index = write.index and _snapshot_value(scope, write.index, changed)
        changed.add(write.path[0])
    for write in writes:
        _lower_write(scope, write)


def _snapshot_value(scope: Scope, value: Expr, changed: set[str]) -> Expr:
    """Evaluates ``value`` before any write if it reads a field in ``changed``, and otherwise returns it unchanged."""

    def mask_unchanged_field(node: Expr, _: frozenset[str]) -> Expr | None:
        safe = isinstance(node, Select) and node.operand == FIELDS and node.name not in changed
        return Literal(None) if safe else None

    stale = changed and any(
        node == FIELDS for node, _ in walk_tree(rewrite_tree(value, mask_unchanged_field))
    )
    return scope.builder.store_value("before", value) if stale else value


def _read_write(scope: Scope, declaration: object, location: Location) -> _Write | None:
    if isinstance(declaration, str):
        return _read_payload_copy(scope, Text(declaration, location), Text(declaration, location))
    spec = Section(declaration, location, "a write", scope.findings)
    if "op" in spec:
        return _read_container_write(scope, spec.check_keys(syntax.CONTAINER_WRITE))
    spec.check_keys(syntax.WRITE)
    forms = [form for form in ("source_field", "value", "expression") if form in spec.map]
    name = spec.read_text("target_field") or spec.read_text("target_path") or spec.read_text("source_field")
    if name is None or len(forms) > 1:
        if isinstance(declaration, Map):
            message = (
                "a write requires target_field, and exactly one of source_field, value and expression, "
                f"but has {', '.join(spec.map) or 'no fields'}"
            )
            scope.findings.error(
                _EXPRESSION, location, message, "write {target_field: <field>, expression: <CEL>}"
            )
        return None
    if forms in ([], ["source_field"]):
        return _read_payload_copy(scope, spec.read_text("source_field") or name, name)
    path, declared = resolve_target(scope, name)
    return _Write(path, scope.compile_value(_read_value(spec), _EXPRESSION, declared).expr)


def _read_value(spec: Section) -> Value:
    if "expression" in spec.map:
        return spec.read_value("expression")
    value = spec.read_value("value", bare_is_literal=True)
    if isinstance(spec["value"], str) and spec["value"].startswith(_REFERENCES):
        message = f'value "{spec["value"]}" is written as a literal string, and is not evaluated'
        spec.findings.warning(
            _EXPRESSION, value.location, message, "write `expression:` in place of `value:`"
        )
    return value


def _read_payload_copy(scope: Scope, source: Text, name: Text) -> _Write:
    path, declared = resolve_target(scope, name)
    names = source.value.removeprefix("payload.").split(".")
    source_type: DataType | None = scope.payload.type if scope.event else None
    for member in names:
        source_type = source_type and source_type.get_member_type(member)
    if source_type is None:
        owner = f'the event "{scope.event}"' if scope.event else "a timeout"
        message = f"the handler writes '{source.value}', but {owner} has no such field"
        hint = suggest_name(names[0], scope.payload.type.fields) or "declare it in events.yaml"
        scope.findings.error("payload_field_coverage", source.location, message, hint)
    scope.check_type(source_type or ANY, declared, _EXPRESSION, source.location, f"payload.{source.value}")
    event = scope.flow.events.get(scope.event or "")
    if event and source.value in event.required:
        return _Write(path, Select(INPUT, source.value))
    return _Write(path, read_optional(INPUT, *names), optional=True)


def _read_operand(scope: Scope, spec: Section, key: str, expected_type: DataType) -> Expr | None:
    if key not in spec:
        return None
    is_reference = isinstance(spec[key], str) and spec[key].startswith(_REFERENCES)
    return scope.compile_value(
        spec.read_value(key, bare_is_literal=not is_reference), _CONTAINER, expected_type
    ).expr


def _read_container_write(scope: Scope, spec: Section) -> _Write | None:
    operation = spec.read_choice("op", _OPERATIONS, code=_CONTAINER)
    name = spec.read_text("target") or spec.read_text("target_field")
    required_keys = {"set": ["key"], "merge": ["key"], "delete": ["key"], "update": ["index"]}.get(
        operation, []
    )
    required_keys += ["value"] * (operation != "delete" and "expression" not in spec) + ["target"] * (
        name is None
    )
    if not spec.require_keys(*required_keys, code=_CONTAINER) or name is None or not operation:
        return None
    path, declared = resolve_target(scope, name, through_map="key" in spec)
    root = scope.flow.fields.get(path[0])
    on_list = operation in ("append", "update")
    if root and "key" in spec and root.type.kind not in ("map", "any"):
        spec.report_error(
            _CONTAINER, "key", f'"{path[0]}" is {root.type}, not a map', "declare it as map[text]<type>"
        )
    elif on_list and declared.kind not in ("list", "any"):
        spec.report_error(
            _CONTAINER,
            "op",
            f"{operation} requires a list, but {name.value} has type {declared}",
            "declare it as [<type>]",
        )
    value: Expr = ABSENT
    if operation != "delete":
        value = scope.compile_value(
            _read_value(spec), _CONTAINER, declared.element if on_list else declared
        ).expr
    key = _read_operand(scope, spec, "key", ANY)
    index = _read_operand(scope, spec, "index", INTEGER)
    return _Write(path, value, operation=operation, key=key and call_native("text", key), index=index)


def _lower_write(scope: Scope, write: _Write) -> None:
    builder = scope.builder
    name = write.path[0]
    value = write.value
    steps: list[Expr] = list(map(Literal, write.path))
    declared = scope.flow.fields.get(name)
    before = None
    if declared and declared.options.read_bool("immutable"):
        before = builder.store_value("before", Select(FIELDS, name))
    if write.key:
        key = builder.store_value("key", write.key)
        steps.insert(1, key)
        if write.operation != "set" or len(write.path) > 1:
            builder.raise_unless(
                make_call("@in", key, Select(FIELDS, name)), "EXPRESSION", f'{name} has no key "', key, '"'
            )
    last: list[Expr | None] = []
    if write.operation == "merge":
        value = call_native("merge", Lookup(FIELDS, tuple(steps)), value)
    elif write.operation == "append":
        last = [None]
    elif write.operation == "update" and write.index:
        index = builder.store_value("index", write.index)
        in_bounds = make_call(
            "_&&_",
            make_call("_>=_", index, Literal(0)),
            make_call("_<_", index, build_size(Lookup(FIELDS, tuple(steps)))),
        )
        message = scope.build_message(
            "the index {index} is out of range for {field}, whose size is {size}",
            index=call_native("text", index),
            field=".".join(write.path),
            size=call_native("text", build_size(Lookup(FIELDS, tuple(steps), Literal([])))),
        )
        builder.raise_unless(in_bounds, "EXPRESSION", message)
        last = [index]
    builder.add(Assign("$fields", value, (*steps, *last), "skip" if write.optional else "delete"))
    if declared and before:
        unchanged = make_call(
            "_||_",
            build_equals(before, Literal(declared.initial)),
            build_equals(before, Select(FIELDS, name)),
        )
        message = scope.build_message(
            'the immutable field "{name}" cannot change from {current} to {rejected}',
            name=name,
            current=call_native("describe", before),
            rejected=call_native("describe", Select(FIELDS, name)),
        )
        builder.raise_unless(unchanged, "immutable_field", message)
