"""Validated access to the maps of a scenario file. Every violation raises ``DocumentError``."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import EvalError
from streamflow.definitions.documents import DocumentError, strip_locations
from streamflow.definitions.fields import FieldReader, FieldValue, raise_document_error
from streamflow.findings import Location
from streamflow.runtime.event_lines import parse_event_time


class ScenarioFields(FieldReader):
    """Reads the map ``field``, whose keys must be among ``known_keys`` unless that is empty.

    A null value is significant in a scenario, as in ``return: null``, so test for a key with ``in reader.map``.
    """

    allows_null_map = False
    converts_scalars = True

    def __init__(self, field: FieldValue, subject: str, known_keys: Collection[str] = ()) -> None:
        super().__init__(field.value, field.location, subject, raise_document_error)
        if known_keys:
            self.check_keys(known_keys)

    def normalize_text(self, text: str, location: Location, label: str) -> str:
        """Accept the empty string, which is a valid key, header value or raw payload."""
        return text

    def read_map(self, key: str, known_keys: Collection[str] = ()) -> ScenarioFields:
        return ScenarioFields(self.find_field(key), f'"{key}"', known_keys)

    def require_string(self, key: str) -> str:
        self.require_keys(key)
        return self.read_string(key)

    def read_optional_string(self, key: str) -> str | None:
        return self.require_string(key) if key in self.map else None

    def require_items(self, key: str) -> list[FieldValue]:
        if not (items := self.read_items(key)):
            message = f'"{key}" of {self.subject} must be a list with at least one item'
            self.report_invalid_value(key, message, 'begin each item with "- "')
        return items

    def read_integer(self, key: str, default: int, allowed: range) -> int:
        value = self.map.get(key, default)
        if type(value) is not int or value not in allowed:
            message = f'"{key}" must be an integer from {allowed[0]} to {allowed[-1]}, got {value!r}'
            raise DocumentError(self.get_location(key), message)
        return value

    def read_json_value(self, key: str, default: object = None) -> Any:
        value = strip_locations(self.map.get(key, default))
        try:
            to_json(value)
        except EvalError as error:
            raise DocumentError(self.get_location(key), f'"{key}" is invalid: {error}') from None
        return value

    def read_event_time(self, key: str) -> str | int | None:
        """Return the optional field ``key``, which must be valid as the ``time`` of an input line."""
        value: str | int | None = self.map.get(key)
        try:
            parse_event_time(value)
        except ValueError as error:
            raise DocumentError(self.get_location(key), str(error)) from None
        return value

    def read_milliseconds(self, key: str, parse: Callable[[str], int], default: str = "") -> int:
        """Parse the duration or timestamp in the field ``key`` with ``parse``."""
        try:
            return parse(str(self.map.get(key, default)))
        except ValueError as error:
            raise DocumentError(self.get_location(key), f'"{key}" is invalid: {error}') from None
