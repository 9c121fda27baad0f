"""Findings: the errors, warnings and notes that ``verify`` reports, with their source locations."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True, slots=True, order=True)
class Location:
    file: str
    """The path relative to the app directory, with forward slashes."""
    line: int = 1
    column: int = 1
    length: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def narrow_to_span(self, span: tuple[int, int] | None) -> Location:
        """Returns the location of the character range ``span``, or ``self`` if ``span`` ends beyond ``length``."""
        if span is None or span[1] > self.length:
            return self
        return Location(self.file, self.line, self.column + span[0], max(1, span[1] - span[0]))


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    code: str
    location: Location
    message: str
    hint: str | None = None
    anchor: dict[str, Any] | None = None
    """The location in the language's own notation, such as a JSON Pointer or a node id."""
    blocks_start: bool = True
    """False for an error from which the front end recovers by omitting the invalid definition."""


class Findings:
    """Collects the findings of one compilation."""

    def __init__(self) -> None:
        self._findings: list[Finding] = []

    def add(self, finding: Finding) -> None:
        self._findings.append(finding)

    def error(
        self,
        code: str,
        location: Location,
        message: str,
        hint: str | None = None,
        anchor: dict[str, Any] | None = None,
        *,
        blocks_start: bool = True,
    ) -> None:
        self.add(Finding("error", code, location, message, hint, anchor, blocks_start))

    def warning(
        self,
        code: str,
        location: Location,
        message: str,
        hint: str | None = None,
        anchor: dict[str, Any] | None = None,
    ) -> None:
        self.add(Finding("warning", code, location, message, hint, anchor))

    def info(self, code: str, location: Location, message: str, hint: str | None = None) -> None:
        self.add(Finding("info", code, location, message, hint))

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self if finding.severity == "error"]

    def __iter__(self) -> Iterator[Finding]:
        """Yields the distinct findings in source order. Syntax errors come first, since they cause others."""
        distinct = {(finding.location, finding.code, finding.message): finding for finding in self._findings}
        return iter(
            sorted(distinct.values(), key=lambda finding: (finding.code != "syntax", finding.location))
        )

    def __len__(self) -> int:
        return len(self._findings)


def is_misspelling(name: str, known: Iterable[str]) -> bool:
    """Returns whether ``name`` matches one of ``known`` except for case, a small edit or transposed letters."""
    lowercase = name.lower()
    names = [candidate.lower() for candidate in known]
    return bool(difflib.get_close_matches(lowercase, names, cutoff=0.8)) or sorted(lowercase) in map(
        sorted, names
    )


def suggest_name(name: object, known: Iterable[object]) -> str | None:
    """Returns a hint with the closest match for ``name`` in ``known``, else with all of at most 12 names."""
    names = sorted(str(candidate) for candidate in known)
    normalized = unicodedata.normalize("NFKC", str(name)).lower()
    if matches := difflib.get_close_matches(str(name), names, n=1) or difflib.get_close_matches(
        normalized, names, n=1
    ):
        return f'did you mean "{matches[0]}"?'
    return f"expected one of: {', '.join(names)}" if 0 < len(names) <= 12 else None
