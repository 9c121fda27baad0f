"""The field reader that the front ends and the scenario loader use to validate a YAML map.

``FieldReader`` checks keys and converts values, and reports each violation as a ``Finding``. A language
subclasses it to set its finding codes and to override the rules in which its syntax differs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

from streamflow.definitions.documents import DocumentError, Map, Seq
from streamflow.findings import Finding, Location, Severity, suggest_name

Reporter = Callable[[Finding], None]
"""Receives each violation: ``Findings.add`` to collect it, or ``raise_document_error`` to stop reading."""


class FieldValue(NamedTuple):
    """A document value and its source location."""

    value: Any
    location: Location


class Text(NamedTuple):
    """A string and its source location."""

    value: str
    location: Location


def raise_document_error(finding: Finding) -> NoReturn:
    """Raises ``finding`` as a ``DocumentError``. The code that catches the error assigns the finding code."""
    raise DocumentError(finding.location, finding.message, finding.hint)


def describe_type(value: object) -> str:
    """Returns the YAML type of ``value`` as a phrase for a message."""
    descriptions = {Map: "a map", Seq: "a list", str: "text", bool: "a boolean", type(None): "empty"}
    return descriptions.get(type(value), "a number")


class FieldReader:
    """Validated access to the fields of one map. A field whose value is null counts as missing.

    ``subject`` names the map in messages. If ``source`` is not a map, the reader reports that and behaves as an
    empty map. After reporting an invalid value, a ``read_*`` method returns its result for a missing field.
    """

    invalid_map_code: ClassVar[str] = "invalid_field"
    invalid_value_code: ClassVar[str] = "invalid_field"
    unknown_key_code: ClassVar[str] = "unknown_field"
    allows_null_map: ClassVar[bool] = True
    """Whether a null ``source`` is an empty map rather than a violation."""
    allows_single_item: ClassVar[bool] = False
    """Whether a value that is not a list is accepted as a list of one item."""
    converts_scalars: ClassVar[bool] = False
    """Whether a number or a boolean is accepted as text."""

    def __init__(self, source: object, location: Location, subject: str, reporter: Reporter) -> None:
        self.map = source if isinstance(source, Map) else Map(location)
        self.location = location
        self.subject = subject
        self._reporter = reporter
        if not isinstance(source, Map) and not (source is None and self.allows_null_map):
            message = f"{subject} must be a map of fields, not {describe_type(source)}"
            self.report(self.invalid_map_code, location, message, "write indented `name: value` lines")

    def __contains__(self, key: str) -> bool:
        return self[key] is not None

    def __getitem__(self, key: str) -> Any:
        return self.find_field(key).value

    # Rules that a language may override.

    def find_field(self, key: str) -> FieldValue:
        """Returns the value of ``key`` and its location; for a missing key, ``None`` and the map's location."""
        return FieldValue(self.map.get(key), self.map.get_location(key))

    def list_keys(self) -> list[Text]:
        """Returns the keys of the map with their locations, in source order."""
        return [Text(key, self.map.get_key_location(key)) for key in self.map]

    def get_anchor(self, key: str | None) -> dict[str, Any] | None:
        """Returns ``Finding.anchor`` for a finding about ``key``, or about the whole map if ``key`` is ``None``."""
        return None

    def get_unknown_key_severity(self, key: str, known: Collection[str]) -> Severity | None:
        """Returns the severity of the finding for a ``key`` that is not in ``known``, or ``None`` to accept it."""
        return "error"

    def build_hint(self, name: str, known: Collection[str]) -> str | None:
        """Returns the hint for a ``name`` that is not in ``known``."""
        return suggest_name(name, known)

    def normalize_text(self, text: str, location: Location, label: str) -> str | None:
        """Returns the value of a text field, or ``None`` to treat it as missing. ``label`` names the field."""
        return text or None

    # Reporting.

    def get_location(self, key: str) -> Location:
        return self.find_field(key).location

    def report(
        self, code: str, location: Location, message: str, hint: str | None = None, *, key: str | None = None
    ) -> None:
        """Reports an error at ``location``, with the anchor of ``key``."""
        self._reporter(Finding("error", code, location, message, hint, self.get_anchor(key)))

    def report_error(self, code: str, key: str, message: str, hint: str | None = None) -> None:
        """Reports an error at the field ``key``."""
        self.report(code, self.get_location(key), message, hint, key=key)

    def report_invalid_value(self, key: str, message: str, hint: str | None = None) -> None:
        """Reports an error with ``invalid_value_code`` at the field ``key``."""
        self.report_error(self.invalid_value_code, key, message, hint)

    # Keys.

    def iter_unknown_keys(self, known: Collection[str], code: str | None = None) -> Iterator[Finding]:
        """Yields a finding for each key that is not in ``known``, without reporting it."""
        for key, location in self.list_keys():
            if key not in known and (severity := self.get_unknown_key_severity(key, known)):
                message = f'{self.subject} has no field "{key}"'
                hint = self.build_hint(key, known)
                yield Finding(
                    severity, code or self.unknown_key_code, location, message, hint, self.get_anchor(key)
                )

    def check_keys(self, known: Collection[str], code: str | None = None) -> Self:
        """Reports each key that is not in ``known``, and returns the reader."""
        for finding in self.iter_unknown_keys(known, code):
            self._reporter(finding)
        return self

    def require_keys(self, *keys: str, code: str | None = None) -> bool:
        """Reports each of ``keys`` that is missing, and returns whether all are present."""
        missing = [key for key in keys if key not in self]
        for key in missing:
            message = f'{self.subject} lacks the required field "{key}"'
            self.report_error(code or self.invalid_value_code, key, message, f"add `{key}:` with a value")
        return not missing

    # Values.

    def read_text(self, key: str) -> Text | None:
        value, location = self.find_field(key)
        return None if value is None else self._convert_to_text(key, f'"{key}"', value, location)

    def read_string(self, key: str, default: str = "") -> str:
        text = self.read_text(key)
        return text.value if text else default

    def read_items(self, key: str) -> list[FieldValue]:
        """Returns the items of a list field. A missing field is an empty list."""
        field = self.find_field(key)
        if isinstance(field.value, Seq):
            return list(map(FieldValue, field.value, field.value.item_locations))
        if field.value is None:
            return []
        if self.allows_single_item:
            return [field]
        message = f'"{key}" of {self.subject} must be a list, not {describe_type(field.value)}'
        self.report_invalid_value(key, message, 'begin each item with "- "')
        return []

    def read_texts(self, key: str) -> list[Text]:
        """Returns the text items of a list field. Invalid items are reported and omitted."""
        texts = (self._convert_to_text(key, f'an item of "{key}"', *item) for item in self.read_items(key))
        return [text for text in texts if text]

    def read_bool(self, key: str) -> bool:
        value = self[key]
        if not isinstance(value, bool | None):
            message = f'"{key}" must be true or false, not {describe_type(value)}'
            self.report_invalid_value(key, message, "write true or false, without quotes")
        return value is True

    def read_choice(
        self, key: str, options: Collection[str], default: str = "", code: str | None = None
    ) -> str:
        """Returns the value of ``key`` if it is one of ``options``, and otherwise ``default``."""
        value = self.read_string(key, default)
        if value == default or value in options:
            return value
        message = f'invalid value "{value}" for "{key}"'
        self.report_error(code or self.invalid_value_code, key, message, self.build_hint(value, options))
        return default

    def _convert_to_text(self, key: str, label: str, value: object, location: Location) -> Text | None:
        if self.converts_scalars and isinstance(value, int | float):
            value = str(value).lower() if isinstance(value, bool) else str(value)
        if isinstance(value, str):
            text = self.normalize_text(value, location, label)
            return None if text is None else Text(text, location)
        message = f"{label} of {self.subject} must be a string, not {describe_type(value)}"
        hint = "put the value in quotes" if isinstance(value, int | float) else "write a name"
        self.report(self.invalid_value_code, location, message, hint, key=key)
        return None
