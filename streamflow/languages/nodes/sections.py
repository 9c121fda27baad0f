"""The nodes dialect of ``FieldReader``, which adds expressions, nested sections and the language's finding codes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamflow.definitions.documents import Map, Seq, strip_locations
from streamflow.definitions.fields import FieldReader, FieldValue, Text
from streamflow.findings import Findings, Location, Severity, suggest_name

INVALID = "invalid_field_detection"
UNDEFINED = "contract_loader.undefined_field"
UNSUPPORTED = "unsupported_feature"


@dataclass(frozen=True, slots=True)
class Constant:
    """A literal value and its source location."""

    value: Any
    location: Location


Value = Text | Constant
"""The source text of an expression, or a constant."""


class NamedValue(NamedTuple):
    """One entry of a map from field names to values."""

    name: Text
    value: Value


def suggest_options(name: str, known: Collection[str]) -> str:
    """Returns a hint for ``name``. Unlike ``suggest_name``, it returns one for any size of ``known``."""
    return suggest_name(name, known) or (
        f"expected one of: {', '.join(sorted(known))}" if known else "declare it first"
    )


class Section(FieldReader):
    """One map of a package file. Violations are added to ``findings``."""

    invalid_map_code = INVALID
    invalid_value_code = INVALID
    unknown_key_code = UNDEFINED
    allows_single_item = True

    def __init__(self, source: object, location: Location, subject: str, findings: Findings) -> None:
        super().__init__(source, location, subject, findings.add)
        self.findings = findings

    def find_field(self, key: str) -> FieldValue:
        """Locates a scalar at its value, a map, list or null at its key, and a missing key at the section."""
        if key not in self.map:
            return FieldValue(None, self.location)
        value = self.map[key]
        is_scalar = not isinstance(value, Map | Seq | None)
        return FieldValue(value, self.map.get_location(key) if is_scalar else self.map.get_key_location(key))

    def get_unknown_key_severity(self, key: str, known: Collection[str]) -> Severity | None:
        return None if key == "description" or key.startswith("_") else "error"

    def build_hint(self, name: str, known: Collection[str]) -> str:
        return suggest_options(name, known)

    def normalize_text(self, text: str, location: Location, label: str) -> str | None:
        if not text.strip():
            self.report(
                INVALID, location, f"{label} of {self.subject} must be text, not empty", "write a name"
            )
        return text.strip() or None

    def read_value(self, key: str, *, bare_is_literal: bool = False) -> Value:
        """Reads an expression or a constant. ``{cel: …}``, ``{ref: …}`` and ``{literal: …}`` select the form.

        A bare string is an expression unless ``bare_is_literal`` is set.
        """
        value, location = self.find_field(key)
        if isinstance(value, Map) and len(value) == 1:
            (form,) = value
            if form == "literal":
                return Constant(strip_locations(value[form]), value.get_location(form))
            if form in ("cel", "expression", "ref"):
                return self.read_section(key).read_value(form)
        if isinstance(value, str) and not bare_is_literal:
            return Text(value, location)
        return Constant(strip_locations(value), location)

    def read_values(self, key: str) -> list[NamedValue]:
        section = self.read_section(key)
        return [NamedValue(name, section.read_value(name.value)) for name in section.list_keys()]

    def read_section(self, key: str, subject: str | None = None) -> Section:
        """Returns the nested map at ``key``, or an empty section if ``key`` is missing."""
        return Section(*self.find_field(key), subject or key, self.findings)

    def read_sections(self, key: str, subject: str) -> list[Section]:
        return [Section(*item, subject, self.findings) for item in self.read_items(key)]

    def iter_named_sections(self, subject: str) -> Iterator[tuple[Text, Section]]:
        """Yields each key of this map with its value as a section."""
        for name in self.list_keys():
            yield name, Section(self[name.value], name.location, f'{subject} "{name.value}"', self.findings)
