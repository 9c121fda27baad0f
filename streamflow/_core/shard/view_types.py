"""The types of the dictionaries that ``views`` returns. Their keys are JSON keys of the commands and the HTTP API.

``Any`` marks a value that a flow defines.
"""

from typing import Any, Literal, NotRequired, TypedDict


class TimerView(TypedDict):
    name: str
    due: str


class EntityState(TypedDict):
    state: str | None
    fields: dict[str, Any]
    gates: dict[str, Any]
    timers: list[TimerView]


class EntityView(EntityState):
    """An item of ``App.entities``."""

    key: str
    part: str
    """The name of the entity within its key; empty for the key's primary entity."""
    kind: str
    since: str
    """The time at which the entity entered ``state``."""


# The functional syntax is required because the key "for" is a Python keyword.
WaitView = TypedDict(
    "WaitView",
    {
        "flow": str,
        "step": str | None,
        "for": str,
        "until": NotRequired[str],
        "events": NotRequired[list[str]],
        "label": NotRequired[str | None],
        "detail": NotRequired[Any],
        "activity": NotRequired[str],
        "attempt": NotRequired[int],
    },
)


class AttentionItem(TypedDict):
    """A condition of a run that requires an operator or a human decision."""

    reason: str
    step: str | None
    detail: Any


class RunView(TypedDict):
    """An item of ``App.runs``."""

    id: str
    key: str
    flow: str
    version: str
    started: str
    status: Literal["waiting", "attention"]
    waits: list[WaitView]
    attention: list[AttentionItem]
    early: list[str]
    """The types of the events that are buffered because the run is not yet waiting for them."""


class KeyState(EntityState):
    """The result of ``App.state``: the key's primary entity, its other entities and its open runs."""

    key: str
    runs: list[RunView]
    parts: dict[str, EntityState]
    arrivals: NotRequired[dict[str, Any]]
    loops: NotRequired[dict[str, Any]]
