"""Reads a Wiring document into the model. An invalid field is reported and treated as missing."""

from __future__ import annotations

import posixpath
import re

from streamflow.definitions.documents import Map, Seq
from streamflow.findings import Findings, Location
from streamflow.languages.wiring.fields import WiringFields
from streamflow.languages.wiring.model import CallOptions, ForEach, Identifier, Position, Scope, Step, Wiring

DEFAULT_CONCURRENCY = 10
MAX_CONCURRENCY = 100
DEFAULT_MAX_ITEMS = 1000
MAX_ITEMS = 10_000
MAX_ATTEMPTS = 1000
MAX_BACKOFF = 100

DEFINITION_FIELDS = ("hook", "event", "steps", "result", "when", "description", "editor")
OPTION_FIELDS = ("retry", "startToClose", "heartbeat")
RETRY_FIELDS = ("attempts", "initialInterval", "maxInterval", "backoff")
LOOP_FIELDS = ("as", "concurrency", "onError", "maxItems", "steps", "result")
STEP_FIELDS = (
    *("activity", "input", "when", "after", "undo", "undoInput", "forEach", "description"),
    *OPTION_FIELDS,
    *LOOP_FIELDS,
)
ON_ERROR_VALUES = ("fail", "continue")

_EVENT_TYPE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")


def read_defaults(config: Map, findings: Findings) -> CallOptions:
    """Read `wiring.defaults` from `config`, the parsed streamflow.yaml."""
    position = Position("/wiring", config.get_location("wiring"))
    section = WiringFields(config.get("wiring"), position, "wiring", findings).check_keys(("defaults",))
    return _read_options(section.read_map("defaults", OPTION_FIELDS))


def read_wiring(path: str, document: object, findings: Findings) -> Wiring | None:
    """Read one definition. Return None if it is neither a binding nor a rule."""
    fields = WiringFields(document, Position("", Location(path)), "the definition", findings)
    fields.check_keys(DEFINITION_FIELDS)
    is_rule = "event" in fields
    if is_rule == ("hook" in fields):
        message = (
            'the definition requires exactly one of "hook" (for a binding) and "event" (for a rule), '
            f"but has {'both' if is_rule else 'neither'}"
        )
        fields.position.report_finding(findings, "INVALID_DEFINITION", message)
        return None
    trigger_key = "event" if is_rule else "hook"
    trigger = fields.locate_field(trigger_key)
    event = fields.read_string(trigger_key)
    flow_id = posixpath.basename(path).partition(".")[0] if is_rule else event
    for name, position in {flow_id: fields.position, event: trigger}.items():
        if not _EVENT_TYPE.fullmatch(name):
            hint = "use up to 200 letters, digits, dots, dashes and underscores"
            position.report_finding(
                findings, "INVALID_NAME", f'"{name}" is not a valid flow id or event type', hint
            )
    if is_rule and event == f"{flow_id}.completed" and "when" not in fields:
        message = f'the rule {flow_id} is triggered by its own completion event "{event}"'
        trigger.report_finding(findings, "CYCLE", message, 'add a "when" condition that ends the cycle')
    if "when" in fields and not is_rule:
        message = f'"when" is not allowed on the binding "{event}", which always runs'
        fields.report_invalid_value("when", message, "set it on a step or on a rule")
    return Wiring(
        id=flow_id,
        event=event,
        is_rule=is_rule,
        location=trigger.location,
        when=fields.read_value("when") if is_rule else None,
        scope=_read_scope(fields),
        description=fields.read_string("description"),
    )


def _read_scope(fields: WiringFields) -> Scope:
    steps_map = fields.read_map("steps")
    steps = {}
    for name, source in steps_map.map.items():
        position = steps_map.position.locate_key(steps_map.map, name)
        step_fields = WiringFields(source, position, f'the step "{name}"', fields.findings)
        steps[name] = _read_step(name, step_fields.check_keys(STEP_FIELDS))
    return Scope(steps, fields.read_value_or_empty("result"))


def _read_step(name: str, fields: WiringFields) -> Step:
    loop = _read_loop(fields)
    has_body = loop is not None and "steps" in fields
    if has_body:
        _check_step_with_body(fields)
    elif fields["activity"] in (None, ""):
        message = f'{fields.subject} lacks the required field "activity"'
        fields.position.report_finding(fields.findings, "UNKNOWN_ACTIVITY", message)
    if loop and not has_body and "result" in fields:
        hint = "without nested steps, each item's result is the activity's output"
        fields.report_invalid_value("result", f'"result" of {fields.subject} requires "steps"', hint)
    if "undoInput" in fields and "undo" not in fields:
        fields.report_invalid_value("undoInput", f'"undoInput" of {fields.subject} requires "undo"')
    return Step(
        name=name,
        position=fields.position,
        activity=None if has_body else fields.read_identifier("activity"),
        input=fields.read_value_or_empty("input"),
        when=fields.read_value("when"),
        after=_read_after(fields),
        undo=fields.read_identifier("undo"),
        undo_input=fields.read_value("undoInput"),
        options=_read_options(fields),
        loop=loop,
        body=_read_scope(fields) if has_body else None,
        description=fields.read_string("description"),
    )


def _check_step_with_body(fields: WiringFields) -> None:
    for key in ("activity", "input"):
        if key in fields:
            message = f'{fields.subject} cannot have both "{key}" and "steps"'
            fields.report_invalid_value(key, message, "move it into one of the nested steps")
    for key in OPTION_FIELDS:
        if key in fields and "undo" not in fields:
            message = f'"{key}" has no effect, because {fields.subject} calls no activity'
            fields.report_invalid_value(key, message, "set it on the nested steps")


def _read_after(fields: WiringFields) -> list[Identifier]:
    raw = fields["after"] or []
    position = fields.locate_field("after")
    if isinstance(raw, str):
        return [Identifier(raw, position)]
    if isinstance(raw, Seq) and all(isinstance(name, str) for name in raw):
        return [Identifier(name, position.locate_value(raw, index)) for index, name in enumerate(raw)]
    if raw:
        fields.report_invalid_value(
            "after", f'"after" of {fields.subject} must be a list of step names, not {raw}'
        )
    return []


def _read_loop(fields: WiringFields) -> ForEach | None:
    collection = fields.read_value("forEach")
    if collection is None:
        for key in LOOP_FIELDS:
            if key in fields:
                fields.report_invalid_value(key, f'"{key}" of {fields.subject} requires "forEach"')
        return None
    on_error = fields.read_choice("onError", ON_ERROR_VALUES, default="fail")
    return ForEach(
        collection=collection,
        item=fields.read_identifier("as") or Identifier("item", fields.locate_field("forEach")),
        concurrency=fields.read_integer("concurrency", MAX_CONCURRENCY) or DEFAULT_CONCURRENCY,
        max_items=fields.read_integer("maxItems", MAX_ITEMS) or DEFAULT_MAX_ITEMS,
        continue_on_error=on_error == "continue",
    )


def _read_options(fields: WiringFields) -> CallOptions:
    return CallOptions(
        timeout_ms=fields.read_duration_ms("startToClose"),
        heartbeat_ms=fields.read_duration_ms("heartbeat"),
        retry=_read_retry(fields.read_map("retry", RETRY_FIELDS)) if "retry" in fields else None,
    )


def _read_retry(fields: WiringFields) -> dict[str, float]:
    """Return the fields of `Retry` that the `retry` map sets."""
    overrides = {
        "attempts": fields.read_integer("attempts", MAX_ATTEMPTS),
        "initial_ms": fields.read_duration_ms("initialInterval", allow_zero=True),
        "max_ms": fields.read_duration_ms("maxInterval"),
        "multiplier": fields.read_float("backoff", MAX_BACKOFF),
    }
    if overrides["max_ms"] and overrides["max_ms"] < (overrides["initial_ms"] or 0):
        message = f"maxInterval ({fields['maxInterval']}) is shorter than initialInterval ({fields['initialInterval']})"
        fields.report_invalid_value("maxInterval", message)
    return {name: value for name, value in overrides.items() if value is not None}
