"""The field reader for Event Script's YAML files, whose keys may be dotted and whose text may use ``${...}``."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from streamflow.definitions.documents import DocumentError, Map
from streamflow.definitions.fields import FieldReader, FieldValue, Text, raise_document_error
from streamflow.findings import Findings, Location, Severity, is_misspelling
from streamflow.languages.eventscript.properties import Properties

DURATION_HINT = "write at least one second, as in 30s, 2m, 1h or 1d"
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_duration_ms(text: str) -> int | None:
    """Parse a duration such as ``30s`` into milliseconds. Return ``None`` if invalid or below one second."""
    match = re.fullmatch(r"([0-9]{1,9})(?:\.[0-9]*)?\s*([smhd]?)", text)
    return (int(match[1]) * _SECONDS_PER_UNIT[match[2]] * 1000 or None) if match else None


class Fields(FieldReader):
    """Reads a map with the dotted keys ``known_keys``, and raises ``DocumentError`` for an invalid value.

    The key ``first.task`` matches both ``first.task: a`` and ``first: {task: a}``.
    """

    allows_null_map = False
    converts_scalars = True

    def __init__(
        self,
        source: object,
        location: Location,
        subject: str,
        known_keys: Collection[str],
        properties: Properties,
    ) -> None:
        super().__init__(source, location, subject, raise_document_error)
        self._properties = properties
        self._known_keys = known_keys
        self._parent_keys = {
            key[:index] for key in known_keys for index, char in enumerate(key) if char == "."
        }

    def find_field(self, key: str) -> FieldValue:
        return _find_dotted_field(self.map, key) or FieldValue(None, self.map.location)

    def list_keys(self) -> list[Text]:
        return list(self._iter_dotted_keys(self.map, ""))

    def get_unknown_key_severity(self, key: str, known: Collection[str]) -> Severity:
        """Return ``error`` for a likely misspelling. Any other ``key`` may be meant for another runtime."""
        return "error" if is_misspelling(key, known) else "warning"

    def normalize_text(self, text: str, location: Location, label: str) -> str:
        return self._properties.expand_public_text(text, location).strip()

    def get_text(self, key: str) -> str | None:
        """Return the expanded text of ``key``, or ``None`` if the field is missing or empty."""
        return self.read_string(key) or None

    def require_text(self, key: str) -> str:
        if not (text := self.get_text(key)):
            close_matches = difflib.get_close_matches(key, self.map.keys() - {key}, n=1, cutoff=0.8)
            hint = f'is "{close_matches[0]}" misspelled?' if close_matches else None
            raise DocumentError(self.get_location(key), f"{self.subject} has no {key}", hint)
        return text

    def get_text_list(self, key: str) -> list[str]:
        return [text.value for text in self.read_texts(key)]

    def read_duration_ms(self, key: str, default: str) -> int:
        """Return the duration in the field ``key``, or the duration ``default`` if the field is missing."""
        text = self.get_text(key) or default
        if not (duration_ms := parse_duration_ms(text)):
            raise DocumentError(
                self.get_location(key), f'{key} "{text}" is not a valid duration', DURATION_HINT
            )
        return duration_ms

    def report_invalid_keys(self, findings: Findings) -> None:
        """Add a finding for each unknown key, and for each key that is written both nested and dotted."""
        locations: dict[str, Location] = {}
        for key, location in self.list_keys():
            if key in locations:
                message = f'the key "{key}" is already defined on line {locations[key].line}'
                findings.error("duplicate_key", location, message, "keep one of them")
            locations[key] = location
        for finding in self.iter_unknown_keys(sorted({*self._known_keys, *self._parent_keys})):
            suffix = "; it is ignored" if finding.severity == "warning" else ""
            findings.add(replace(finding, message=finding.message + suffix))

    def _iter_dotted_keys(self, document: Map, prefix: str) -> Iterator[Text]:
        for key, value in document.items():
            if isinstance(value, Map) and prefix + key in self._parent_keys:
                yield from self._iter_dotted_keys(value, f"{prefix}{key}.")
            else:
                yield Text(prefix + key, document.get_key_location(key))


def _find_dotted_field(document: Map, dotted_key: str) -> FieldValue | None:
    if dotted_key in document:
        return FieldValue(document[dotted_key], document.get_location(dotted_key))
    for key, value in document.items():
        is_parent = isinstance(value, Map) and dotted_key.startswith(f"{key}.")
        if is_parent and (field := _find_dotted_field(value, dotted_key[len(key) + 1 :])):
            return field
    return None
