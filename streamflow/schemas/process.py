"""The JSON Schemas of process files and of the ``catalog`` section of streamflow.yaml."""

from __future__ import annotations

from streamflow.languages.process.catalog import FIELD_OPTIONS, SECTION_FIELDS
from streamflow.languages.process.parser import PLACEMENTS, PROCESS_FIELDS
from streamflow.languages.process.step_types import ALIASES, FIELD_ALIASES, PRESENTATION, TYPES
from streamflow.schemas.builders import (
    ANY,
    BOOLEAN,
    NAME,
    NULL,
    NUMBER,
    TEXT,
    Schema,
    assign_schemas,
    describe_schema,
    make_array,
    make_enum,
    make_map,
    make_object,
    make_properties,
    make_ref,
    make_union,
)

_FIELD_SCHEMAS = {
    "condition": describe_schema("CEL over input and variables.", ANY),
    "expression": describe_schema("CEL over input and variables.", ANY),
    "result_var": describe_schema("The variable that stores the result."),
    "steps": make_array(make_ref("node")),
}


def _build_step_schema(name: str) -> Schema:
    kind = TYPES[name]
    properties = {field: _FIELD_SCHEMAS.get(field, ANY) for field in sorted(kind.fields)}
    properties |= make_properties(kind.transitions, describe_schema("The id of a node.", NAME))
    properties |= {alias: properties[field] for alias, field in FIELD_ALIASES.items() if field in properties}
    spellings = [name, *(alias for alias in ALIASES if ALIASES[alias] == name)]
    return {
        "if": {"properties": {"type": make_enum(spellings)}, "required": ["type"]},
        "then": make_object(make_properties("id type") | properties | make_properties(sorted(PRESENTATION))),
    }


_NODE = {
    "type": "object",
    "properties": {"id": NAME, "type": make_enum([*TYPES, *ALIASES])},
    "required": ["id", "type"],
    "allOf": [_build_step_schema(name) for name in TYPES],
}
_PROCESS = {
    "key": describe_schema("The process's id, and the event type that starts the process."),
    "placement": make_enum(PLACEMENTS),
    "target_binding_alias": describe_schema("The edge to run on."),
    "nodes": describe_schema(
        "A node without a transition continues with the next node.", make_array(make_ref("node"))
    ),
}
MAIN = make_object(assign_schemas([*PROCESS_FIELDS, *sorted(PRESENTATION)], _PROCESS), "key nodes") | {
    "definitions": {"node": _NODE}
}

_FIELD = {"type": TEXT, "required": BOOLEAN, "values": make_array(ANY), "min": NUMBER, "max": NUMBER}
_FIELD_DECLARATION = make_object(assign_schemas(FIELD_OPTIONS, _FIELD) | {"description": TEXT})
_RECORD_TYPE = make_map(make_union(describe_schema("A type name."), _FIELD_DECLARATION, NULL))
_CATALOG_ENTRY = {
    "fields": _RECORD_TYPE,
    "input": _RECORD_TYPE,
    "key": describe_schema("The field that identifies a record."),
    "event": TEXT,
    "activity": TEXT,
    "timeout_seconds": NUMBER,
    "stub": describe_schema("The integration's result in scenarios.", ANY),
}


def _build_catalog_section(keys: tuple[str, ...]) -> Schema:
    """Returns the schema of a list of names, or of a map from names to entries that have ``keys``."""
    entry = make_object({key: _CATALOG_ENTRY.get(key, ANY) for key in keys} | {"description": TEXT})
    return make_union(make_map(make_union(entry, NULL)), make_array(TEXT))


CATALOG = make_object(
    {section: _build_catalog_section(keys) for section, keys in SECTION_FIELDS.items()}
    | {"description": TEXT}
)
