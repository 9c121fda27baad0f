"""The JSON Schemas of Event Script's flow files, flows.yaml and rest.yaml."""

from __future__ import annotations

from collections import defaultdict

from streamflow.languages.eventscript.flow_file import EXECUTIONS, FLOW_FIELDS, TASK_FIELDS
from streamflow.languages.eventscript.loading import LIST_FIELDS
from streamflow.languages.eventscript.rest import ADAPTER, ENDPOINT_FIELDS, METHODS, SECTION_FIELDS
from streamflow.schemas.builders import (
    BOOLEAN,
    DURATION,
    MAP,
    NAME,
    NULL,
    TEXT,
    Schema,
    assign_schemas,
    describe_schema,
    make_array,
    make_enum,
    make_object,
    make_one_or_many,
    make_properties,
    make_union,
)


def _nest_dotted_keys(flat: dict[str, Schema]) -> dict[str, Schema]:
    """Converts properties with dotted names, as the readers list them, to nested objects."""
    properties = {}
    children: dict[str, dict[str, Schema]] = defaultdict(dict)
    for key, schema in flat.items():
        parent, dot, child = key.partition(".")
        if dot:
            children[parent][child] = schema
        else:
            properties[key] = schema
    return properties | {parent: make_object(_nest_dotted_keys(inner)) for parent, inner in children.items()}


def _add_dotted_keys(nested: dict[str, Schema]) -> dict[str, Schema]:
    """Adds the dotted form of each nested property, since ``first.task`` can be one key or two nested keys."""
    properties = dict(nested)
    for outer, schema in nested.items():
        inner = _add_dotted_keys(schema.get("properties", {}))
        properties[outer] = schema | {"properties": inner} if inner else schema
        properties |= {f"{outer}.{name}": value for name, value in inner.items()}
    return properties


_RULES = describe_schema("Mappings, each written: source -> target", make_union(make_array(TEXT), NULL))
_TASK = {
    "name": describe_schema("The task's name. Defaults to `process`."),
    "process": describe_schema("An activity, or flow://ID for a sub-flow."),
    "description": TEXT,
    "input": _RULES,
    "output": _RULES,
    "execution": make_enum(EXECUTIONS),
    "next": describe_schema("The tasks that follow. A decision selects one by its index.", make_array(NAME)),
    "exception": describe_schema("The task that handles this task's errors."),
    "delay": describe_schema("The delay before the task in milliseconds, or a model.* variable.", NAME),
    "ttl": describe_schema("The timeout of a sub-flow.", DURATION),
    "join": describe_schema("The task that follows all branches of a fork."),
    "source": describe_schema("A model.* list: the fork has a branch for each item."),
    "pipeline": describe_schema("The tasks of a pipeline, in order.", make_array(TEXT)),
    "loop.statement": describe_schema("for (...) or while (...)"),
    "loop.condition": make_one_or_many(TEXT),
}
_TASK_PROPERTIES = _add_dotted_keys(_nest_dotted_keys(assign_schemas(TASK_FIELDS, _TASK)))
_FLOW = {
    "flow.id": describe_schema("The event type that starts the flow."),
    "flow.description": TEXT,
    "flow.ttl": describe_schema("The timeout of a run.", DURATION),
    "flow.exception": describe_schema("The task that handles errors."),
    "first.task": describe_schema("The first task of a run."),
    "external.state.machine": describe_schema("The route that receives each ext: mapping."),
    "tasks": make_array(make_object(_TASK_PROPERTIES, "description execution")),
}
MAIN = make_object(_add_dotted_keys(_nest_dotted_keys(assign_schemas(FLOW_FIELDS, _FLOW))), "tasks")

_FLOW_LIST = {
    "flows": make_array(TEXT),
    "location": describe_schema("The directory of the flow files. Defaults to classpath:/flows/."),
}
FLOWS = make_object(assign_schemas(LIST_FIELDS, _FLOW_LIST), "flows")

_ENDPOINT = {
    "service": make_one_or_many(TEXT | {"examples": [ADAPTER]}),
    "flow": describe_schema("The id of the flow to start."),
    "url": describe_schema("A path, with {name} parameters."),
    "methods": make_array(make_enum(METHODS)),
    "timeout": DURATION,
    "authentication": make_one_or_many(TEXT),
    "cors": describe_schema("The id of an entry under cors."),
    "headers": describe_schema("The id of an entry under headers."),
    "tracing": BOOLEAN,
}
_SECTIONS = {
    section: make_array(
        make_object({"id": TEXT, **_nest_dotted_keys(make_properties(keys, make_array(TEXT)))}, "id")
    )
    for section, keys in SECTION_FIELDS.items()
}
REST = MAP | {
    "required": ["rest"],
    "properties": {
        "rest": make_array(make_object(assign_schemas(ENDPOINT_FIELDS, _ENDPOINT), "service url methods")),
        **_SECTIONS,
    },
}
