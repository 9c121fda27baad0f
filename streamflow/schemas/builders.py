"""Constants and constructors for JSON Schema fragments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

Schema = dict[str, Any]

ANY: Schema = {}
TEXT: Schema = {"type": "string"}
BOOLEAN: Schema = {"type": "boolean"}
INTEGER: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
NULL: Schema = {"type": "null"}
MAP: Schema = {"type": "object"}
NAME: Schema = {"type": ["string", "integer"]}
DURATION: Schema = {"type": ["string", "number"], "examples": ["30s", "15m", "48h"]}


def describe_schema(description: str, schema: Schema = TEXT) -> Schema:
    # Draft 7 ignores the siblings of "$ref", so a reference is wrapped in "allOf".
    return {"description": description, **({"allOf": [schema]} if "$ref" in schema else schema)}


def make_object(properties: Mapping[str, Schema], required: str = "") -> Schema:
    """Returns the schema of an object that has only ``properties``. ``required`` is a space-separated list."""
    required_entry = {"required": required.split()} if required else {}
    return {"type": "object", "properties": dict(properties), **required_entry, "additionalProperties": False}


def make_properties(names: str | Iterable[str], schema: Schema = ANY) -> dict[str, Schema]:
    return dict.fromkeys(names.split() if isinstance(names, str) else names, schema)


def assign_schemas(keys: Iterable[str], schemas: Mapping[str, Schema]) -> dict[str, Schema]:
    """Returns a property for each of a reader's ``keys``, with its schema from ``schemas`` or else ``ANY``.

    Raises ``ValueError`` if ``schemas`` describes a key that the reader does not accept.
    """
    properties = {key: schemas.get(key, ANY) for key in keys}
    if unknown := schemas.keys() - properties.keys():
        raise ValueError(f"schemas has entries for {sorted(unknown)}, but keys is {list(properties)}")
    return properties


def make_enum(values: str | Iterable[str]) -> Schema:
    return {"enum": list(make_properties(values))}


def make_union(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def make_array(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def make_one_or_many(item: Schema) -> Schema:
    """Returns the schema that accepts a list of ``item`` or a single ``item``."""
    return make_union(make_array(item), item)


def make_map(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def make_ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
