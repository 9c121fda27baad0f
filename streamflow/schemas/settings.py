"""The JSON Schema of streamflow.yaml, derived from the settings classes and their field docstrings."""

from __future__ import annotations

import ast
import inspect
from itertools import pairwise

from msgspec import inspect as shapes

from streamflow.languages.eventscript.options import Options
from streamflow.languages.harness.deployment import HarnessOptions
from streamflow.schemas import process, wiring
from streamflow.schemas.builders import (
    ANY,
    BOOLEAN,
    DURATION,
    INTEGER,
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
    make_union,
)
from streamflow.settings import Settings

_VARIABLE = describe_schema("From the environment: ${NAME} or ${NAME:-default}", TEXT | {"pattern": r"\$\{"})


def _read_field_docstrings(struct: type) -> dict[str, str]:
    [definition] = ast.parse(inspect.getsource(struct)).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = " ".join(text.replace("``", "`").split())
    return docstrings


def _build_struct_schema(type_info: shapes.StructType) -> Schema:
    descriptions = _read_field_docstrings(type_info.cls)
    properties = {}
    for field in type_info.fields:
        schema = _build_type_schema(field.type)
        if isinstance(field.default, str | int | float):
            schema = schema | {"default": field.default}
        forms = {field.name: schema}
        if field.name.endswith("_ms"):
            forms = {field.name.removesuffix("_ms"): DURATION, field.name: schema | {"doNotSuggest": True}}
        for name, form in forms.items():
            properties[name] = (
                describe_schema(descriptions[field.name], form) if field.name in descriptions else form
            )
    return make_object(properties)


def _build_type_schema(type_info: shapes.Type) -> Schema:
    match type_info:
        case shapes.StructType():
            return _build_struct_schema(type_info)
        case shapes.UnionType():
            return make_union(*map(_build_type_schema, type_info.types))
        case shapes.DictType():
            return make_map(_build_type_schema(type_info.value_type))
        case shapes.CollectionType():
            return make_union(make_array(_build_type_schema(type_info.item_type)), TEXT)
        case shapes.LiteralType():
            uppercase = make_enum(str(value).upper() for value in type_info.values) | {"doNotSuggest": True}
            return make_union(make_enum(map(str, type_info.values)), uppercase, _VARIABLE)
        case shapes.StrType():
            return {"type": ["string", "number", "boolean"]}
        case shapes.BoolType():
            return make_union(BOOLEAN, _VARIABLE)
        case shapes.IntType():
            return make_union(INTEGER, _VARIABLE)
        case shapes.FloatType():
            return make_union(NUMBER, _VARIABLE)
        case shapes.NoneType():
            return NULL
        case _:
            return ANY


def _build_settings_schema() -> Schema:
    properties = _build_type_schema(shapes.type_info(Settings))["properties"]
    kafka = properties["kafka"]["properties"]
    kafka["bootstrap"] = describe_schema(
        kafka["bootstrap"]["description"], make_union(TEXT, make_array(TEXT))
    )
    harness = {
        "principals": describe_schema(
            "The permissions of each principal. Null grants all permissions.",
            make_map(make_union(make_array(TEXT), NULL)),
        ),
        "isolation": describe_schema(
            "The kinds of isolation that this deployment provides.", make_array(TEXT)
        ),
    }
    sections = {
        "kafka": make_union(properties["kafka"], describe_schema("HOST:PORT")),
        "revision": describe_schema(
            properties["revision"]["description"], make_union(INTEGER, make_enum("now"), _VARIABLE)
        ),
        "catalog": describe_schema(
            "The models, commands, operations, integrations and edges that processes refer to.",
            process.CATALOG,
        ),
        "wiring": make_object(
            {"defaults": describe_schema("The default options of every step.", make_object(wiring.OPTIONS))}
        ),
        "eventscript": _build_type_schema(shapes.type_info(Options)),
        "harness": make_object(assign_schemas(HarnessOptions.__struct_fields__, harness)),
    }
    return make_object(properties | sections) | {"type": ["object", "null"]}


MAIN = _build_settings_schema()
