"""The JSON Schema of the scenario files that ``streamflow test`` runs."""

from __future__ import annotations

from streamflow.schemas.builders import (
    BOOLEAN,
    DURATION,
    INTEGER,
    MAP,
    NAME,
    NULL,
    TEXT,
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
from streamflow.testing.expectations import LIST_ITEM_FIELDS, REPLY_FIELDS, STATE_FIELDS
from streamflow.testing.scenarios import (
    ANSWER_FIELDS,
    DEFAULT_FIELDS,
    EVENT_FIELDS,
    EXPECT_FIELDS,
    FAILURE_FIELDS,
    FINISH_FIELDS,
    SCENARIO_FIELDS,
    SEED_FIELDS,
    STEP_FIELDS,
)

_KEY = describe_schema("Defaults to the most recently used key.", NAME)
_FAILURE = make_object(assign_schemas(FAILURE_FIELDS, {"status": INTEGER, "retryable": BOOLEAN}))
_RESULT = {"fail": make_union(TEXT, _FAILURE), "status": INTEGER, "headers": MAP}
_ANSWER = make_union(
    make_object(assign_schemas(ANSWER_FIELDS, _RESULT | {"after": DURATION})), make_enum("pending real")
)
_SCRIPTS = describe_schema(
    "Scripted results by activity name. An activity without a script runs its real function.",
    make_map(make_one_or_many(make_ref("answer"))),
)
_EVENT = assign_schemas(
    EVENT_FIELDS,
    {
        "type": TEXT,
        "key": _KEY,
        "raw": describe_schema("The raw payload, instead of data.", NAME),
        "headers": MAP,
    },
)
_TIME = describe_schema(
    "The event's time, as RFC 3339 text or epoch milliseconds. The clock first advances to it.",
    make_union(TEXT, INTEGER),
)
_FINISH = assign_schemas(FINISH_FIELDS, {"activity": TEXT, "key": NAME} | _RESULT)
_SEED = assign_schemas(
    SEED_FIELDS, {"key": _KEY, "kind": TEXT, "part": TEXT, "state": TEXT, "fields": MAP, "gates": MAP}
)
_EXPECT = {
    **{
        name: make_array(
            make_union(describe_schema(f"The item's {keys[0]}."), make_object(make_properties(keys)))
        )
        for name, keys in LIST_ITEM_FIELDS.items()
    },
    "reply": make_union(make_object(make_properties(REPLY_FIELDS)), NULL),
    "state": make_one_or_many(
        make_union(describe_schema("A state name."), make_object(make_properties(STATE_FIELDS)))
    ),
    "outcomes": describe_schema("Outcome counts since the start of the scenario.", MAP),
}
_STEP = {
    "send": describe_schema("Applies an event.", make_object(_EVENT | {"id": NAME, "time": _TIME}, "type")),
    "call": describe_schema("Applies an event, and waits for the reply.", make_object(_EVENT, "type")),
    "advance": describe_schema("Advances the clock.", DURATION),
    "restart": describe_schema("Simulates a crash and a recovery.", {"enum": ["checkpoint", True, None, {}]}),
    "finish": describe_schema("Completes a pending activity call.", make_object(_FINISH, "activity")),
    "seed": describe_schema("Sets an entity's state.", make_object(_SEED)),
    "activities": _SCRIPTS,
    "expect": describe_schema(
        "The expected results since the previous expect.", make_object(assign_schemas(EXPECT_FIELDS, _EXPECT))
    ),
}
_DEFAULTS = assign_schemas(
    DEFAULT_FIELDS,
    {"activities": _SCRIPTS, "start": describe_schema("The initial time of the clock."), "shards": INTEGER},
)
_STEPS = make_array(make_union(make_object(assign_schemas(STEP_FIELDS, _STEP)), make_enum("restart")))
_SCENARIO = assign_schemas(SCENARIO_FIELDS, {"name": NAME, "description": TEXT, "steps": _STEPS} | _DEFAULTS)

MAIN = make_union(
    make_object({"scenarios": make_array(make_ref("scenario"))} | _DEFAULTS, "scenarios"),
    make_ref("scenario"),
    make_array(make_ref("scenario")),
) | {"definitions": {"scenario": make_object(_SCENARIO, "steps"), "answer": _ANSWER}}
