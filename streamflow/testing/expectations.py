"""Compares a scenario's expected values with the actual values, and formats the differences."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from streamflow.findings import Location, suggest_name

_EVENT_FIELDS = ("type", "key", "data", "time")
# The fields of each list expectation's items. An item that is written as a string sets the first field.
LIST_ITEM_FIELDS = {
    "events": _EVENT_FIELDS,
    "some_events": _EVENT_FIELDS,
    "no_events": _EVENT_FIELDS,
    "calls": ("activity", "key", "step", "attempt", "body", "headers", "idempotency_key"),
    "dead_letters": ("reason", "message", "type", "key"),
    "records": ("topic", "key", "value", "headers"),
}
REPLY_FIELDS = ("status", "headers", "body", "error")
STATE_FIELDS = ("key", "state", "fields", "gates", "timers", "runs", "parts", "arrivals", "loops")
ANY = "$any"
ABSENT = "$absent"
MAX_LINES = 40
MAX_LINE_CHARS = 240


@dataclass(frozen=True, slots=True)
class Expectation:
    name: str
    expected: Any
    location: Location

    def describe_mismatch(self, actual: Any) -> list[str]:
        """Return lines that describe how ``actual`` differs from the expected value, or none if it matches."""
        if self.name == "some_events":
            lines = [f"- {format_value(item)}" for item in _find_unmatched(self.expected, actual)]
            lines += [f"  {format_value(item)}" for item in actual] if lines else []
        elif self.name == "no_events":
            lines = [
                f"+ {format_value(item)}"
                for item in actual
                if any(is_match(pattern, item) for pattern in self.expected)
            ]
        elif self.name in LIST_ITEM_FIELDS:
            lines = (
                []
                if is_match(self.expected, actual)
                else list(_diff_lists(self.expected, actual, LIST_ITEM_FIELDS[self.name][0]))
            )
        else:
            lines = list(iter_differences(self.expected, actual, ""))
        return (
            lines
            if len(lines) <= MAX_LINES
            else [*lines[:MAX_LINES], f"... and {len(lines) - MAX_LINES} more"]
        )


def is_match(expected: Any, actual: Any) -> bool:
    return next(iter_differences(expected, actual, ""), None) is None


def iter_differences(expected: Any, actual: Any, path: str) -> Iterator[str]:
    if isinstance(expected, dict) and expected and isinstance(actual, dict):
        for name, item in expected.items():
            member_path = f"{path}.{name}" if path else name
            if name in actual:
                yield from iter_differences(item, actual[name], member_path)
            elif item != ABSENT:
                hint = suggest_name(name, actual.keys() - expected.keys())
                yield f"{member_path}: expected {format_value(item)}, found no such key" + (
                    f" ({hint})" if hint else ""
                )
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from iter_differences(item, actual_item, f"{path}[{index}]")
    elif expected != ANY and (expected != actual or isinstance(expected, bool) != isinstance(actual, bool)):
        yield f"{path}{path and ': '}expected {format_value(expected)}, found {format_value(actual)}"


def format_value(value: Any) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return text if len(text) <= MAX_LINE_CHARS else f"{text[:MAX_LINE_CHARS]}..."


def _diff_lists(expected: list[dict[str, Any]], actual: list[dict[str, Any]], label: str) -> Iterator[str]:
    """Yield a diff in which ``-`` marks a missing item, ``+`` an unexpected item and ``~`` a mismatched item."""
    expected_labels, actual_labels = (
        [str(element.get(label)) for element in side] for side in (expected, actual)
    )
    for tag, start, end, other_start, other_end in difflib.SequenceMatcher(
        None, expected_labels, actual_labels, autojunk=False
    ).get_opcodes():
        missing = expected[start:end]
        unexpected = actual[other_start:other_end]
        if tag == "equal" or (
            len(missing) == len(unexpected) and not any(label in element for element in missing)
        ):
            for item, actual_item in zip(missing, unexpected, strict=True):
                lines = list(iter_differences(item, actual_item, ""))
                yield f"{'~' if lines else ' '} {actual_item[label]}"
                yield from (f"    {line}" for line in lines)
        else:
            yield from (f"- {format_value(element)}" for element in missing)
            yield from (f"+ {format_value(element)}" for element in unexpected)


def _find_unmatched(expected: list[Any], actual: list[Any]) -> list[Any]:
    """Return the expected items that a maximum bipartite matching with the actual items leaves unmatched."""
    expected_index_by_actual: dict[int, int] = {}

    def find_augmenting_path(expected_index: int, visited: set[int]) -> bool:
        candidates = [
            actual_index
            for actual_index, element in enumerate(actual)
            if actual_index not in visited and is_match(expected[expected_index], element)
        ]
        visited.update(candidates)
        for actual_index in sorted(candidates, key=expected_index_by_actual.__contains__):
            if actual_index not in expected_index_by_actual or find_augmenting_path(
                expected_index_by_actual[actual_index], visited
            ):
                expected_index_by_actual[actual_index] = expected_index
                return True
        return False

    return [
        element
        for expected_index, element in enumerate(expected)
        if not find_augmenting_path(expected_index, set())
    ]
