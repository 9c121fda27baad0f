"""The `meta` variable of a rule, which holds the CloudEvents attributes of the triggering event."""

from __future__ import annotations

from typing import Any

from streamflow.durations import format_time
from streamflow.expressions import types
from streamflow.expressions.functions import register_function
from streamflow.expressions.tree import Name, make_call

_HEADER_PREFIXES = ("ce_", "ce-")
_REQUIRED_ATTRIBUTES = ("specversion", "id", "source", "type", "subject", "time", "datacontenttype")

META = make_call("wiring.meta", Name("$event"), Name("$key"))
META_TYPE = types.make_object_type(
    dict.fromkeys(_REQUIRED_ATTRIBUTES, types.STRING), _REQUIRED_ATTRIBUTES, rest=types.STRING
)


def _get_cloudevent_attributes(event: dict[str, Any], key: str) -> dict[str, Any]:
    attributes = {
        "specversion": "1.0",
        "id": event.get("id") or f"{event.get('partition') or 0}-{event.get('offset') or 0}",
        "source": f"/{event.get('topic') or event['type']}",
        "type": event["type"],
        "subject": key,
        "time": format_time(event["time"]),
        "datacontenttype": "application/json",
    }
    for name, value in (event.get("headers") or {}).items():
        if name.lower().startswith(_HEADER_PREFIXES) and isinstance(value, str):
            attributes[name[3:].lower()] = value
    return attributes


register_function("wiring.meta", _get_cloudevent_attributes)
