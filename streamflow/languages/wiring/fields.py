"""The field reader for the maps of a Wiring definition."""

from __future__ import annotations

import re
from collections.abc import Collection

from streamflow.definitions.fields import FieldReader
from streamflow.durations import parse_duration
from streamflow.findings import Findings
from streamflow.languages.wiring.expressions import parse_value
from streamflow.languages.wiring.model import Identifier, Position, Value

_DIGITS = re.compile(r"[0-9]{1,18}")


class WiringFields(FieldReader):
    """Reads one map, and anchors each finding with a JSON Pointer.

    As in protobuf JSON, a null field counts as missing, and an integer may be written as a string.
    """

    invalid_map_code = "INVALID_DEFINITION"
    invalid_value_code = "INVALID_OPTION"
    unknown_key_code = "UNKNOWN_FIELD"

    def __init__(self, source: object, position: Position, subject: str, findings: Findings) -> None:
        self.position = position
        self.findings = findings
        super().__init__(source, position.location, subject, findings.add)

    def get_anchor(self, key: str | None) -> dict[str, str]:
        return {"path": (self.position if key is None else self.locate_field(key)).pointer}

    def locate_field(self, key: str) -> Position:
        return self.position.locate_value(self.map, key)

    def read_map(self, key: str, known: Collection[str] | None = None) -> WiringFields:
        """Return a reader for the map at `key`. Unless `known` is None, report the keys that are not in it."""
        fields = WiringFields(self[key], self.locate_field(key), key, self.findings)
        return fields if known is None else fields.check_keys(known)

    def read_identifier(self, key: str) -> Identifier | None:
        name = self.read_string(key)
        return Identifier(name, self.locate_field(key)) if name else None

    def read_integer(self, key: str, maximum: int) -> int | None:
        number = self._read_bounded_number(key, maximum, is_integer=True)
        return None if number is None else int(number)

    def read_float(self, key: str, maximum: int) -> float | None:
        return self._read_bounded_number(key, maximum, is_integer=False)

    def read_duration_ms(self, key: str, *, allow_zero: bool = False) -> int | None:
        if key not in self:
            return None
        try:
            duration_ms = parse_duration(str(self[key]))
        except ValueError as error:
            self.report_invalid_value(key, f"{key}: {error}")
            return None
        if duration_ms < (0 if allow_zero else 1):
            self.report_invalid_value(key, f"{key} must be a positive duration, not {self[key]}")
            return None
        return duration_ms

    def read_value(self, key: str) -> Value | None:
        return parse_value(self[key], self.locate_field(key), self.findings) if key in self else None

    def read_value_or_empty(self, key: str) -> Value:
        return self.read_value(key) or Value(self.locate_field(key), {})

    def _read_bounded_number(self, key: str, maximum: int, *, is_integer: bool) -> float | None:
        raw = self[key]
        if raw is None:
            return None
        if isinstance(raw, str) and _DIGITS.fullmatch(raw):
            raw = int(raw)
        if type(raw) in (int, float) and 1 <= raw <= maximum and not (is_integer and raw % 1):
            return float(raw)
        expected = "an integer" if is_integer else "a number"
        self.report_invalid_value(key, f"{key} must be {expected} from 1 to {maximum}, not {raw}")
        return None
