"""Parses YAML and JSON into maps and lists that record the source location of each entry.

Scalars follow YAML 1.2, so ``on``, ``no`` and ``2026-03-01`` are strings. Map keys are always strings.
"""

from __future__ import annotations

import json
import re
from string import whitespace
from typing import Any, NamedTuple

import yaml

from streamflow._core.values.values import describe_value
from streamflow.encoding import decode_utf8
from streamflow.findings import Findings, Location

MAX_DEPTH = 64
MAX_VALUES = 1_000_000
"""The limit on a document's values, counted with aliases expanded because later stages expand them."""
CHARACTERS_PER_VALUE = 32
"""A string counts as one additional value towards ``MAX_VALUES`` per this many characters."""

_KEYWORD_VALUES = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,19})")
_DECIMAL = re.compile(r"[-+]?((\.[0-9]+|[0-9]+\.[0-9]*)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_ESCAPE = re.compile(rb"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_KEY_DESCRIPTIONS: dict[type, str] = {yaml.MappingStartEvent: "a map", yaml.SequenceStartEvent: "a list"}


class EntryLocations(NamedTuple):
    """The source locations of one map entry."""

    key: Location
    value: Location


class Map(dict[str, Any]):
    """A parsed map. ``entry_locations`` holds the locations of each entry's key and value."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.entry_locations: dict[str, EntryLocations] = {}

    def get_location(self, key: str) -> Location:
        """Returns the location of the value of ``key``, or of the map if ``key`` is missing."""
        return self.entry_locations[key].value if key in self.entry_locations else self.location

    def get_key_location(self, key: str) -> Location:
        return self.entry_locations[key].key if key in self.entry_locations else self.location


class Seq(list[Any]):
    """A parsed list. ``item_locations`` holds the location of each item."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.item_locations: list[Location] = []

    def get_location(self, index: int) -> Location:
        return self.item_locations[index]


class DocumentError(Exception):
    """An error at a source location that stops the reading of a document, or of one entry."""

    def __init__(self, location: Location, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.location = location
        self.message = message
        self.hint = hint


def strip_locations(value: Any) -> Any:
    """Returns ``value`` with each ``Map`` and ``Seq`` converted to a ``dict`` or ``list``, as ``Literal`` needs."""
    if isinstance(value, dict):
        return {key: strip_locations(item) for key, item in value.items()}
    return [strip_locations(item) for item in value] if isinstance(value, list) else value


def load_document(file: str, content: bytes, findings: Findings, *, blocks_start: bool = True) -> Any:
    """Parses ``content`` into ``Map``, ``Seq`` and scalar values.

    An empty file is an empty map. A syntax error is added to ``findings``, and the result is ``None``.
    """
    try:
        return _DocumentParser(file, content, findings, blocks_start).parse_document()
    except DocumentError as error:
        findings.error("syntax", error.location, error.message, error.hint, blocks_start=blocks_start)
        return None


class _Anchor(NamedTuple):
    """An anchored value, with the totals that each alias of it adds towards the limits."""

    value: Any
    value_count: int
    depth: int


class _DocumentParser:
    """Builds a document from the YAML parser's events, and enforces ``MAX_DEPTH`` and ``MAX_VALUES``."""

    def __init__(self, file: str, content: bytes, findings: Findings, blocks_start: bool) -> None:
        self._file = file
        self._content = content
        self._findings = findings
        self._blocks_start = blocks_start
        self._events = yaml.parse(_join_surrogate_escapes(content), Loader=yaml.CSafeLoader)
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = 0
        self._max_depth = 0

    def parse_document(self) -> Any:
        value = None
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    parsed = self._parse_value(event, 0)
                    if value is not None and parsed is not None:
                        raise DocumentError(
                            self._get_location(event),
                            "the file has a second document, but only one is allowed",
                            "remove the --- line",
                        )
                    value = parsed if value is None else value
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            location = Location(self._file, mark.line + 1, mark.column + 1) if mark else Location(self._file)
            hint = _build_syntax_hint(self._content, location.line)
            raise DocumentError(
                location, " ".join(filter(None, (error.problem, error.context))), hint
            ) from None
        except yaml.reader.ReaderError as error:
            message = f"{error.reason}, at byte {error.position}"
            location = Location(self._file, self._content.count(b"\n", 0, error.position) + 1)
            raise DocumentError(location, message, "save the file as UTF-8") from None
        return Map(Location(self._file)) if value is None else value

    def _get_location(self, event: Any) -> Location:
        start = event.start_mark
        end = event.end_mark
        quote = getattr(event, "style", None) in ("'", '"')
        length = end.column - start.column - 2 * quote if end.line == start.line else 1
        return Location(self._file, start.line + 1, start.column + 1 + quote, max(1, length))

    def _check_limits(self, event: Any, value_count: int, depth: int) -> None:
        self._value_count += value_count
        self._max_depth = max(self._max_depth, depth)
        if depth > MAX_DEPTH:
            raise DocumentError(
                self._get_location(event),
                f"the document is nested more than {MAX_DEPTH} deep: this value is at depth {depth}",
            )
        if self._value_count > MAX_VALUES:
            raise DocumentError(
                self._get_location(event),
                f"the document has at least {self._value_count:,} values, counting aliases in full, "
                f"which exceeds the limit of {MAX_VALUES:,} values",
            )

    def _parse_value(self, event: Any, depth: int) -> Any:
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"no anchor &{event.anchor} ends before the alias *{event.anchor}"
                raise DocumentError(self._get_location(event), message, "quote text that begins with *")
            value, size, height = self._anchors[event.anchor]
            self._check_limits(event, size, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise DocumentError(
                self._get_location(event),
                f"the YAML tag {event.tag} is not supported",
                "quote text that begins with !",
            )
        previous_count = self._value_count
        previous_depth = self._max_depth
        self._max_depth = 0
        self._check_limits(event, 1 + len(getattr(event, "value", "")) // CHARACTERS_PER_VALUE, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _parse_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Seq(self._get_location(event))
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.item_locations.append(self._get_location(item))
                value.append(self._parse_value(item, depth + 1))
        else:
            value = self._parse_map(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value, self._value_count - previous_count, self._max_depth - depth
            )
        self._max_depth = max(self._max_depth, previous_depth)
        return value

    def _parse_map(self, start: Any, depth: int) -> Map:
        mapping = Map(self._get_location(start))
        merged: list[Any] = []
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise DocumentError(
                    self._get_location(key),
                    f"a map key must be text, not {_KEY_DESCRIPTIONS.get(type(key), 'an alias')}",
                    "quote text that begins with {",
                )
            if not key.style and key.value[:1].isspace():
                message = "the indentation contains a no-break space (U+00A0)"
                raise DocumentError(self._get_location(key), message, "indent with plain spaces")
            item = next(self._events)
            value = self._parse_value(item, depth + 1)
            if key.value == "<<" and not key.style:
                merged += value if isinstance(value, Seq) else [value]
            elif key.value in mapping:
                first = mapping.get_key_location(key.value).line
                message = f'"{key.value}" is a duplicate key, first defined on line {first}'
                self._findings.error(
                    "duplicate_key",
                    self._get_location(key),
                    message,
                    "keep one",
                    blocks_start=self._blocks_start,
                )
            else:
                mapping[key.value] = value
                mapping.entry_locations[key.value] = EntryLocations(
                    self._get_location(key), self._get_location(item)
                )
        for source in merged:
            if not isinstance(source, Map):
                raise DocumentError(
                    mapping.location,
                    f"the value of the merge key << must be a map or a list of maps, "
                    f"not {describe_value(strip_locations(source))}",
                )
            for name in source.keys() - mapping.keys():
                mapping.entry_locations[name] = source.entry_locations[name]
            mapping.update({name: value for name, value in source.items() if name not in mapping})
        return mapping


def _decode_or_empty(content: bytes) -> str:
    """Returns ``content`` as text, or "" if it is not UTF-8. The YAML parser reads UTF-16 and rejects the rest."""
    try:
        return decode_utf8(content)
    except UnicodeDecodeError:
        return ""


def _build_syntax_hint(content: bytes, line: int) -> str:
    """Returns a hint for a syntax error at ``line``.

    The YAML parser reports the invalid line or the next one, so both are searched for common causes.
    """
    nearby_lines = _decode_or_empty(content).splitlines()[max(0, line - 2) : line]
    if any(text.startswith("```") for text in nearby_lines):
        return "remove the ``` lines of Markdown"
    if any(text.lstrip(whitespace).startswith("//") for text in nearby_lines):
        return "remove the // comment: JSON has no comments, and a YAML comment begins with #"
    if any("\N{NO-BREAK SPACE}" in text for text in nearby_lines):
        return "this line or the previous one contains a no-break space: replace it with an ASCII space"
    if any(text.lstrip(" ").startswith("\t") for text in nearby_lines):
        return "indent with spaces, not tabs"
    return "indent with spaces, and quote text that holds ': ' or begins with a symbol"


def _join_surrogate_escapes(content: bytes) -> bytes:
    """Rewrites the surrogate pairs of a JSON document, which YAML rejects, as 32-bit escapes."""
    if not _decode_or_empty(content).lstrip(whitespace).startswith(("{", "[")):
        return content
    return _ESCAPE.sub(
        lambda match: rb"\U%08x" % ord(json.loads(b'"%b"' % match[1])) if match[1] else match[0], content
    )


def _parse_scalar(text: str) -> Any:
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) else text
