"""Checks the setting ``time.fields`` against the event types of the compiled program."""

from __future__ import annotations

from pathlib import Path

from streamflow.config.settings_loader import find_setting_locations
from streamflow.findings import Findings, suggest_name
from streamflow.program import ops
from streamflow.program.model import EventType, Program, is_generated_name
from streamflow.settings import Settings

_PAYLOAD_PREFIXES = ("payload", "data", "value")
"""The names of an event's data in expressions, input lines and selectors, with which a path may wrongly begin."""


def check_time_fields(directory: Path, settings: Settings, program: Program, findings: Findings) -> None:
    """Report each entry that names an event type which the app does not read, or a field which it cannot have."""
    # The program lacks flows if a definition did not compile, and on an edge.
    if not settings.time.fields or settings.edge or any(error.blocks_start for error in findings.errors):
        return
    consumed_types = _list_consumed_types(program)
    input_types = {
        name
        for name in consumed_types - set(settings.topics.internal)
        if not program.events.get(name, EventType()).internal
    }
    for event_type, path in settings.time.fields.items():
        declared_fields = program.events.get(event_type, EventType()).fields
        name, _, nested_path = path.partition(".")
        if event_type not in input_types:
            location = find_setting_locations(directory, ("time", "fields", event_type)).key
            if event_type in consumed_types:
                message = f'time.fields names the internal event type "{event_type}"'
                hint: str | None = "remove the entry: an event that the app emits has the time of its cause"
            else:
                message = f'time.fields names the event type "{event_type}", which no flow consumes'
                hint = suggest_name(event_type, [name for name in input_types if not is_generated_name(name)])
            findings.error("setting", location, message, hint or "name an event type that the app reads")
        elif declared_fields is not None and name not in declared_fields:
            location = find_setting_locations(directory, ("time", "fields", event_type)).value
            if name in _PAYLOAD_PREFIXES and nested_path:
                hint = f'the path begins inside the data: write "{nested_path}"'
            else:
                hint = suggest_name(name, declared_fields) or "add the field to the event's declaration"
            message = f'time.fields.{event_type} is "{path}", but {event_type} declares no field "{name}"'
            findings.error("setting", location, message, hint)


def _list_consumed_types(program: Program) -> set[str]:
    waits = (op for flow in program.flows for op in flow.ops if isinstance(op, ops.Wait))
    return {trigger.event for trigger in program.triggers}.union(*(wait.events for wait in waits))
