"""The MessagePack arrays in the values of MESSAGE, ANSWER and REPLY records. Their field order is persisted.

To read one, unpack the record's value: ``ReplyPayload(*unpack_value(record.value))``.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class MessagePayload(NamedTuple):
    """The arguments of a flow that ``Send`` or ``Ask`` runs on another key."""

    input: Any
    part: str | None = None
    return_address: list[int] | None = None
    """For ``Ask``: the caller's shard, run number, strand number and token. ``None`` for ``Send``."""


class AnswerPayload(NamedTuple):
    """The outcome of an ``Ask`` on the shard ``shard``."""

    return_address: list[int]
    shard: int
    error: dict[str, Any] | None
    result: Any


class ReplyPayload(NamedTuple):
    """The response to a waiting client."""

    status: int
    headers: dict[str, Any]
    body: Any
    error: dict[str, Any] | None
    """The ``code``, ``message`` and ``step`` of a failure."""
