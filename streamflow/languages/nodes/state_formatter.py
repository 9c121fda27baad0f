"""Formats a key's state for display, replacing auxiliary rows with summaries of arrivals and loops."""

from __future__ import annotations

from collections import defaultdict
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

_Rows = dict[str, list[dict[str, Any]]]
"""The fields of the rows of one accumulator or join, grouped by row kind."""


def format_state(state: dict[str, Any]) -> dict[str, Any]:
    """Returns ``state`` with each entity's auxiliary rows replaced by ``arrivals`` and ``loops`` entries."""
    parts: dict[str, Any] = {}
    grouped_rows: dict[tuple[str, str], _Rows] = defaultdict(lambda: defaultdict(list))
    summaries: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for part, entity in state["parts"].items():
        owner, _, path = part[1:].partition("#")
        fields = entity["fields"]
        match [unquote(name) for name in path.split("/")] if part.startswith("#") else []:
            case [node, "accumulated", kind, name, *rest]:
                # The part name of an arrival row ends with its round and its id, after any window.
                window = filter(None, rest if kind == "head" else rest[:-2])
                grouped_rows[owner, "/".join([f"{node}.{name}", *window])][kind].append(fields)
            case [node, "join", name, kind, _]:
                grouped_rows[owner, f"{node}.{name}"][kind].append(fields)
            case ["#loop", name, _]:
                loop = {"attempt": "attempt", "max_attempts": "limit", "revision_id": "current"}
                summaries[owner]["loops"][name] = {label: fields.get(field) for label, field in loop.items()}
            case _:
                parts[part] = entity
    for (owner, name), rows in grouped_rows.items():
        summaries[owner]["arrivals"][name] = _summarize_arrivals(rows)
    return {
        **state,
        **summaries[""],
        "parts": {part: {**entity, **summaries[part]} for part, entity in parts.items()},
    }


def _summarize_arrivals(rows: _Rows) -> dict[str, Any]:
    head = next(iter(rows["head"]), {})
    items = sorted(rows["item"], key=itemgetter("n"))
    summary = {
        "open": head.get("open", not head.get("closed")),
        "count": head.get("count", 0),
        "items": [row["item"] for row in items],
    }
    for members_row in rows["members"]:
        arrived = {row["id"] for row in items}
        summary["missing"] = [member for member in members_row["members"] if member not in arrived]
    return summary
