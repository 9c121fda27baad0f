"""The JSON Schemas of the files of a nodes package, built from the readers' key tables."""

from __future__ import annotations

from collections.abc import Iterable

from streamflow.languages.nodes import syntax
from streamflow.schemas.builders import (
    ANY,
    BOOLEAN,
    DURATION,
    MAP,
    NULL,
    TEXT,
    Schema,
    assign_schemas,
    describe_schema,
    make_array,
    make_enum,
    make_map,
    make_object,
    make_one_or_many,
    make_properties,
    make_ref,
    make_union,
)

_OR_NULL = {"type": ["object", "null"]}
_UNDERSCORE_KEYS = {"patternProperties": {"^_": ANY}}


def _make_section(section_keys: Iterable[str], /, **schemas: Schema) -> Schema:
    """Returns the schema of a section, which can be null and can have a description and keys that begin with ``_``.

    A trailing underscore in a name in ``schemas`` escapes a Python keyword.
    """
    supported = [key for key in section_keys if key not in syntax.UNSUPPORTED]
    unescaped = {name.removesuffix("_"): schema for name, schema in schemas.items()}
    return make_object(assign_schemas(["description", *supported], unescaped)) | _OR_NULL | _UNDERSCORE_KEYS


def _make_optional_map(value: Schema) -> Schema:
    return make_map(value) | _OR_NULL


_CEL = describe_schema("CEL over payload, entity, _entity and policy.", ANY)
_TEXTS = make_union(make_array(TEXT), TEXT, NULL)
_STATE = describe_schema("The state to move to.", {"type": ["string", "null"]})
_DELAY = describe_schema("A duration, which may hold {{policy.name}}.", DURATION)
_TARGET = make_union(make_enum(syntax.EMIT_TARGET_NAMES), _make_section(syntax.EMIT_TARGET))
_EMIT = make_union(
    describe_schema("An event type."),
    _make_section(
        syntax.EMIT,
        event=TEXT,
        fields=describe_schema(
            "CEL for each field. Write a string constant as {literal: text}.", _make_optional_map(ANY)
        ),
        from_=describe_schema(
            "The source of the required event fields that `fields` omits.", make_enum(syntax.EMIT_SOURCES)
        ),
        target=_TARGET,
        broadcast=BOOLEAN,
    ),
)
_WRITES = _make_section(
    syntax.DATA_ACCUMULATION,
    writes=describe_schema(
        "A payload field's name, or {target_field, and source_field, expression or value}.",
        make_one_or_many(ANY),
    ),
)
_ACTION_NAME = make_enum(syntax.ACTION_NAMES)
_OUTCOME = {"advances_to": _STATE, "data_accumulation": make_ref("writes"), "emit": make_ref("emit")}
_EFFECTS = _OUTCOME | {
    "sets_gate": make_union(_TEXTS, _make_section(syntax.SETS_GATE, name=_TEXTS)),
    "fan_out": describe_schema(
        "Emits one event for each item of a list.",
        _make_section(syntax.FAN_OUT, emit=make_ref("emit"), target=_TARGET),
    ),
    "compute": _make_section(syntax.COMPUTE),
    "action": make_union(_ACTION_NAME, _make_section(syntax.ACTION, id=_ACTION_NAME)),
}
_RULE = _make_section(
    syntax.RULE + syntax.LOOKUP_RULE,
    condition=_CEL,
    when=_CEL,
    case=_make_section(syntax.CASE),
    range=_make_section(syntax.RANGE),
    lookup=_make_section(syntax.LOOKUP),
    **_EFFECTS,
)
_ON_FAIL = make_union(
    make_enum(syntax.ON_FAIL_ACTIONS),
    TEXT | {"pattern": "^escalate *:"},
    _make_section(syntax.ON_FAIL, escalate=make_ref("emit")),
)
_GUARD = _make_section(
    syntax.GUARD,
    check=_CEL,
    checks=make_one_or_many(_make_section(syntax.GUARD_CHECK, check=_CEL)),
    on_fail=_ON_FAIL,
)
_SELECTOR = _make_section(syntax.SELECTOR, by=describe_schema("CEL for each field to match.", MAP))
_HANDLER = _make_section(
    syntax.HANDLER,
    guard=describe_schema("Conditions that must be true for the handler to run.", _GUARD),
    rules=describe_schema(
        "The first rule whose condition is true is applied.",
        make_union(make_array(make_ref("rule")), _make_optional_map(make_ref("rule"))),
    ),
    on_complete=make_array(make_ref("rule")),
    on_success=_make_section(syntax.ON_SUCCESS, emit=make_ref("emit")),
    create_entity=BOOLEAN,
    select_entity=_SELECTOR,
    select_or_create_entity=_SELECTOR,
    accumulate=_make_section(
        syntax.ACCUMULATE, on_complete=make_one_or_many(ANY), on_timeout=make_one_or_many(make_ref("rule"))
    ),
    join=_make_section(
        syntax.JOIN,
        members=_make_section(syntax.JOIN_KEY),
        window=_make_section(syntax.JOIN_KEY),
        on_complete=_make_section(syntax.OUTCOME, **_OUTCOME),
        timeout=_make_section(syntax.JOIN_TIMEOUT, after=_DELAY, **_OUTCOME),
    ),
    query=make_one_or_many(_make_section(syntax.QUERY)),
    filter=_make_section(syntax.FILTER),
    group_by=_make_section(syntax.GROUP_BY),
    reduce=_make_section(syntax.REDUCE),
    count=_make_section(syntax.COUNT),
    clear=_make_section(syntax.CLEAR, targets=_TEXTS),
    loop=_make_section(syntax.LOOP_STEP),
    **_EFFECTS,
)
_TIMER = _make_section(
    syntax.TIMER,
    event=describe_schema("The event type that the timer emits."),
    delay=_DELAY,
    start_on=describe_schema("state:NAME, event:TYPE or boot"),
    cancel_on=describe_schema("state:NAME or event:TYPE"),
    recurring=BOOLEAN,
)
_NODE = _make_section(
    syntax.NODE,
    event_handlers=describe_schema("The node's handlers, by event type.", _make_optional_map(_HANDLER)),
    timers=make_one_or_many(_TIMER),
    execution_type=make_enum(syntax.EXECUTION_TYPES),
    subscribes_to=_TEXTS,
    produces=_TEXTS,
)
MAIN = _make_optional_map(_NODE) | {"definitions": {"emit": _EMIT, "writes": _WRITES, "rule": _RULE}}

_FLOW_MODE = make_enum(syntax.FLOW_MODES)
_INPUT_PIN = _make_section(
    syntax.INPUT_PIN,
    source=make_enum(syntax.PIN_SOURCES),
    resolution=_make_section(syntax.RESOLUTION, mode=make_enum(syntax.RESOLUTION_MODES)),
)
_STAGE_TIMER = _make_section(syntax.STAGE_TIMER, after=_DELAY, emit=_EMIT, advances_to=_STATE)
_STAGE = _make_section(syntax.STAGE, initial=BOOLEAN, terminal=BOOLEAN, timers=make_one_or_many(_STAGE_TIMER))
_LOOP = _make_section(syntax.LOOP, escape=_make_section(syntax.LOOP_ESCAPE, advances_to=_STATE, emit=_EMIT))
SCHEMA = _make_section(
    syntax.SCHEMA,
    mode=_FLOW_MODE,
    initial_state=_STATE | {"description": "The state of a new entity."},
    states=_TEXTS,
    terminal_states=describe_schema(
        "An entity in a terminal state has no timers and rejects events.", _TEXTS
    ),
    stages=describe_schema(
        "An alternative to `states`, with timers for each stage.", _make_optional_map(_STAGE)
    ),
    loops=_make_optional_map(_LOOP),
    pins=_make_section(
        syntax.PINS,
        inputs=_make_section(syntax.INPUTS, events=make_one_or_many(make_union(TEXT, _INPUT_PIN))),
        outputs=_make_section(
            syntax.OUTPUTS, events=make_one_or_many(make_union(TEXT, _make_section(syntax.OUTPUT_PIN)))
        ),
    ),
    auto_emit_on_create=_make_section(syntax.AUTO_EMIT, event=TEXT),
)

_TYPE = TEXT | {"examples": ["text", "integer", "numeric", "boolean", "timestamp", "uuid"]}
_FIELD = make_union(
    _TYPE,
    make_array(TEXT),
    _make_section(syntax.FIELD, type=make_one_or_many(_TYPE), immutable=BOOLEAN, indexed=BOOLEAN),
)
_FIELDS = _make_optional_map(_FIELD) | _UNDERSCORE_KEYS
_EVENT_OPTIONS = assign_schemas(
    syntax.EVENT_OPTIONS, {"required": _TEXTS, "swarm": _make_section(syntax.EVENT_METADATA)}
)
EVENTS = _make_optional_map(_FIELDS | {"properties": _EVENT_OPTIONS})
ENTITIES = _make_optional_map(_FIELDS) | {"maxProperties": 1}
TYPES = _make_section(syntax.TYPES, **make_properties(syntax.TYPES, _make_optional_map(ANY)))
POLICY = describe_schema("Constants, which expressions read as policy.NAME.", _make_optional_map(ANY))
PACKAGE = _make_section(
    syntax.PACKAGE,
    flows=describe_schema(
        "The child flows, from flows/.", make_one_or_many(_make_section(syntax.CHILD_FLOW, mode=_FLOW_MODE))
    ),
    connect=describe_schema(
        "Connections from an output pin to an input pin.",
        make_one_or_many(MAP | {"properties": make_properties(syntax.CONNECTION_ENDPOINTS, TEXT)}),
    ),
)
