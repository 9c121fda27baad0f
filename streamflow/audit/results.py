"""The types of the dictionaries that the audit queries return. Their keys are the JSON keys of the commands.

``Any`` marks a value that a flow defines.
"""

from typing import Any, Literal, TypedDict

RepairAction = Literal["cancel", "retry", "resolve"]


class _CommonHistoryFields(TypedDict):
    time: str | None
    kind: str
    key: str
    run: str | None
    flow: str | None
    step: str | None


# The keys that depend on ``kind``. The functional syntax is required because "from" is a Python keyword.
_OptionalHistoryFields = TypedDict(
    "_OptionalHistoryFields",
    {
        "action": str,
        "activity": str,
        "attempt": int,
        "data": Any,
        "depth": int,
        "dropped": bool,
        "due": str | None,
        "error": dict[str, Any],
        "events": list[str],
        "failure": dict[str, Any] | None,
        "fields": dict[str, Any],
        "from": str | None,
        "gates": dict[str, Any],
        "handled": bool,
        "headers": dict[str, str],
        "input": Any,
        "label": str | None,
        "message": str,
        "name": str,
        "outcome": str,
        "part": str,
        "reason": str,
        "removed": list[str],
        "result": Any,
        "state": Any,
        "status": int,
        "text": str,
        "to": str | None,
        "topic": str,
        "type": str,
        "undo": str,
        "until": str | None,
        "value": Any,
        "version": str,
    },
    total=False,
)


class HistoryEntry(_CommonHistoryFields, _OptionalHistoryFields):
    """An item of ``App.history``. docs/audit.md lists the optional keys of each ``kind``."""


class Difference(TypedDict):
    """An observation that occurs ``count`` times more often on ``side`` than on the other side."""

    side: Literal["was", "would_be"]
    kind: str
    name: str
    time: str | None
    data: Any
    count: int


class KeyDifferences(TypedDict):
    """An item of ``App.replay_with``."""

    key: str
    outputs: list[Difference]
    state: list[Difference]
    unanswered: list[Difference]
    omitted: int
    """The number of differences that exceeded the length limit of the lists."""
