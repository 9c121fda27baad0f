"""The JSON Schema of wiring bindings and rules."""

from __future__ import annotations

from streamflow.languages.wiring.reader import (
    DEFINITION_FIELDS,
    MAX_ATTEMPTS,
    MAX_BACKOFF,
    MAX_CONCURRENCY,
    MAX_ITEMS,
    ON_ERROR_VALUES,
    OPTION_FIELDS,
    RETRY_FIELDS,
    STEP_FIELDS,
)
from streamflow.schemas.builders import (
    ANY,
    DURATION,
    TEXT,
    Schema,
    assign_schemas,
    describe_schema,
    make_enum,
    make_map,
    make_object,
    make_one_or_many,
    make_ref,
)


def _make_bounded_number(maximum: int) -> Schema:
    return {"type": ["number", "string"], "minimum": 1, "maximum": maximum}


_RETRY = {
    "attempts": describe_schema(
        "The maximum number of attempts, including the first.", _make_bounded_number(MAX_ATTEMPTS)
    ),
    "initialInterval": describe_schema("The delay before the second attempt.", DURATION),
    "maxInterval": describe_schema("The maximum delay between attempts.", DURATION),
    "backoff": describe_schema(
        "The multiplier of the delay after each attempt.", _make_bounded_number(MAX_BACKOFF)
    ),
}
_OPTIONS = {
    "retry": make_object(assign_schemas(RETRY_FIELDS, _RETRY)),
    "startToClose": describe_schema("The timeout of one attempt.", DURATION),
    "heartbeat": describe_schema("The maximum interval between an attempt's heartbeats.", DURATION),
}
OPTIONS = assign_schemas(OPTION_FIELDS, _OPTIONS)
_SCOPE = {
    "description": TEXT,
    "when": describe_schema(
        "A CEL condition. If it is false, the step or rule is skipped.", {"type": ["string", "boolean"]}
    ),
    "steps": describe_schema(
        "The steps by name. A step starts when the steps that it reads have finished.",
        make_map(make_ref("step")),
    ),
    "result": describe_schema("CEL, or a map or list of CEL.", ANY),
}
_STEP = {
    "activity": describe_schema("The name of the activity to call."),
    "input": describe_schema("CEL, or a map or list of CEL. A string needs inner quotes: \"'text'\".", ANY),
    "after": describe_schema("Steps to wait for without reading them.", make_one_or_many(TEXT)),
    "undo": describe_schema("The activity that compensates this step if the run fails."),
    "undoInput": describe_schema("The input of `undo`. Defaults to this step's output.", ANY),
    "forEach": describe_schema("CEL for a list. The step runs for each item.", ANY),
    "as": describe_schema("The name of the item variable."),
    "concurrency": describe_schema(
        "The maximum number of concurrent items.", _make_bounded_number(MAX_CONCURRENCY)
    ),
    "maxItems": describe_schema(
        "The maximum list length. A longer list fails the step.", _make_bounded_number(MAX_ITEMS)
    ),
    "onError": describe_schema("Whether a failed item fails the loop.", make_enum(ON_ERROR_VALUES)),
}
_TRIGGERS = {
    "hook": describe_schema("Makes this a binding: the flow's id, and the event type that starts it."),
    "event": describe_schema("Makes this a rule: the event type that it listens to."),
}

MAIN = make_object(assign_schemas(DEFINITION_FIELDS, _TRIGGERS | _SCOPE)) | {
    "oneOf": [{"required": [name]} for name in _TRIGGERS],
    "definitions": {"step": make_object(assign_schemas(STEP_FIELDS, _STEP | OPTIONS | _SCOPE))},
}
