"""The console's queries on the log: a key's recent history, and recent dead letters."""

from __future__ import annotations

from collections import Counter, deque
from typing import Any

from streamflow.audit.history import read_history
from streamflow.audit.journal_reader import JournalReader
from streamflow.audit.letters import Choice, read_dead_letters

MAX_HISTORY_ENTRIES = 500
MAX_DEAD_LETTERS = 200
MAX_TEXT_BYTES = 4000
"""The number of bytes shown of a dead letter's key or value."""
_DEAD_LETTER_FIELDS = ("time", "reason", "message", "type", "topic", "partition", "offset", "redriven")


def read_recent_history(reader: JournalReader, key: str) -> dict[str, Any]:
    """Return the newest history entries of ``key``, oldest first, and whether older entries exist."""
    entries = list(deque(read_history(reader, key), MAX_HISTORY_ENTRIES + 1))
    return {"entries": entries[-MAX_HISTORY_ENTRIES:], "more": len(entries) > MAX_HISTORY_ENTRIES}


def read_recent_dead_letters(reader: JournalReader, reason: str | None) -> dict[str, Any]:
    """Return the newest dead letters that match ``reason``, newest first, and the total count per reason."""
    reasons = Counter[str]()
    rows: list[dict[str, Any]] = []
    for count, letter in enumerate(read_dead_letters(reader, Choice())):
        reader.progress("reading dead letters", count, 0)
        reasons[letter.reason] += 1
        if reason in (None, letter.reason):
            row = {name: getattr(letter, name) for name in _DEAD_LETTER_FIELDS}
            rows.append(
                row | {"key": _decode_truncated(letter.key), "value": _decode_truncated(letter.value)}
            )
            if len(rows) > 2 * MAX_DEAD_LETTERS:
                rows = _select_newest(rows)
    return {"letters": _select_newest(rows)[::-1], "reasons": reasons.most_common()}


def _select_newest(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the newest rows, oldest first. Sorting is needed because partitions are not read in time order.

    The suffix Z is removed so that a timestamp without a fraction sorts before those with one.
    """
    return sorted(rows, key=lambda row: str(row["time"]).removesuffix("Z"))[-MAX_DEAD_LETTERS:]


def _decode_truncated(content: bytes | None) -> str | None:
    if content is None:
        return None
    suffix = f"… ({len(content):,} bytes)" if len(content) > MAX_TEXT_BYTES else ""
    return content[:MAX_TEXT_BYTES].decode(errors="backslashreplace") + suffix
