"""Converts JSON Schemas to the static types of the type checker."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import unquote

from streamflow.expressions.types import (
    BOOL,
    DYN,
    INT,
    NULL,
    NUMBER,
    STRING,
    Type,
    join_types,
    make_list_type,
    make_map_type,
    make_nullable,
    make_object_type,
)

_JSON_SCALARS = {"string": STRING, "integer": INT, "number": NUMBER, "boolean": BOOL, "null": NULL}
_JSON_VALUES: dict[type, Type] = {str: STRING, int: INT, float: NUMBER, bool: BOOL, type(None): NULL}
_SCHEMA_DEPTH = 32


def convert_json_schema(schema: object) -> Type:
    """Convert a JSON Schema to a type. Unsupported and recursive subschemas become ``dyn``.

    An object with ``properties`` is closed unless ``additionalProperties`` or ``patternProperties`` allows
    other fields, so that the type checker reports misspelled field names.
    """
    return _SchemaReader(schema).read_schema(schema, 0)


class _SchemaReader:
    def __init__(self, root: object) -> None:
        self.root = root
        self.cache: dict[int, Type] = {}

    def read_schema(self, schema: object, depth: int) -> Type:
        if not isinstance(schema, Mapping) or depth > _SCHEMA_DEPTH:
            return DYN
        if id(schema) not in self.cache:
            self.cache[id(schema)] = DYN
            schema_type = self.convert_schema(schema, depth + 1)
            self.cache[id(schema)] = (
                make_nullable(schema_type) if schema.get("nullable") is True else schema_type
            )
        return self.cache[id(schema)]

    def convert_schema(self, schema: Mapping[str, object], depth: int) -> Type:
        def read_subschemas(keyword: str) -> list[Type]:
            return [self.read_schema(part, depth) for part in _coerce_to_list(schema.get(keyword))]

        kinds = _coerce_to_list(schema.get("type"))
        if not kinds and ("properties" in schema or "items" in schema):
            kinds = ["object" if "properties" in schema else "array"]
        values = [schema["const"]] if "const" in schema else _coerce_to_list(schema.get("enum"))
        declared_types = [self.convert_kind(kind, schema, depth) for kind in kinds]
        parts = [
            join_types(declared_types or [_JSON_VALUES.get(type(value), DYN) for value in values]),
            self.read_schema(self.resolve_reference(schema.get("$ref")), depth),
            join_types(read_subschemas("anyOf") + read_subschemas("oneOf")),
            *read_subschemas("allOf"),
        ]
        objects = [part for part in parts if part.kind == "object"]
        if len(objects) > 1:
            return make_object_type(
                {name: field_type for part in objects for name, field_type in part.fields.items()},
                (name for part in objects for name in part.required),
                DYN if any(part.params for part in objects) else None,
            )
        return next((part for part in objects + parts if part != DYN), DYN)

    def convert_kind(self, kind: object, schema: Mapping[str, object], depth: int) -> Type:
        if kind == "array":
            item = DYN if "prefixItems" in schema else self.read_schema(schema.get("items"), depth)
            return make_list_type(item, _read_size_bound(schema.get("maxItems")))
        if kind != "object":
            return _JSON_SCALARS.get(str(kind), DYN)
        properties = schema.get("properties")
        others = schema.get("additionalProperties")
        required = [name for name in _coerce_to_list(schema.get("required")) if isinstance(name, str)]
        rest = DYN if "patternProperties" in schema else self.read_schema(others, depth)
        if not isinstance(properties, Mapping) or not properties:
            if others is not False and not required:
                return make_map_type(STRING, rest, _read_size_bound(schema.get("maxProperties")))
            properties = {}
        fields = {str(name): self.read_schema(part, depth) for name, part in properties.items()}
        closed = "patternProperties" not in schema and (others is False or (others is None and bool(fields)))
        return make_object_type(dict.fromkeys(required, rest) | fields, required, None if closed else rest)

    def resolve_reference(self, reference: object) -> object:
        if not isinstance(reference, str) or not reference.startswith("#/"):
            return None
        target = self.root
        for step in unquote(reference).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, Mapping) else None
        return target


def _coerce_to_list(value: object) -> list[object]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _read_size_bound(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None
