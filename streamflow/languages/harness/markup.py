"""An XML parser that records source locations. It rejects a DOCTYPE, so it expands and fetches no entities."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from streamflow.definitions.documents import MAX_DEPTH
from streamflow.encoding import decode_utf8
from streamflow.expressions.tree import Span
from streamflow.findings import Finding, Findings, Location, Severity

_TAG_NAME = re.compile(rb"<[^\s/>]+")
_ATTRIBUTE = re.compile(rb"""(\s+([^\s=]+)\s*=\s*["'])((?<=")[^"]*|(?<=')[^']*).""")


@dataclass(slots=True, eq=False)
class Element:
    namespace: str
    tag: str
    location: Location
    parent: Element | None
    raw_attributes: dict[str, str]
    """The attribute values as they appear in the source."""
    attribute_locations: dict[str, Location]
    values: dict[str, Any] = field(default_factory=dict)
    """The attribute values after parsing by the schema, including defaults."""
    children: list[Element] = field(default_factory=list)
    text: str = ""

    def __getitem__(self, attribute: str) -> Any:
        return self.values.get(attribute)

    def find_child(self, tag: str) -> Element | None:
        return next((child for child in self.children if child.tag == tag), None)

    def find_all(self, *path: str) -> list[Element]:
        matches = [self]
        for tag in path:
            matches = [child for parent in matches for child in parent.children if child.tag == tag]
        return matches

    def iter_descendants(self) -> Iterator[Element]:
        for child in self.children:
            yield child
            yield from child.iter_descendants()

    def get_location(self, attribute: str | None, span: Span | None = None) -> Location:
        location = self.attribute_locations.get(attribute or "", self.location)
        # If the value contains character references, offsets in the value do not match offsets in the file.
        return (
            location.narrow_to_span(span)
            if location.length == len(self.raw_attributes.get(attribute or "", ""))
            else location
        )

    def report_finding(
        self,
        findings: Findings,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        attribute: str | None = None,
        span: Span | None = None,
        severity: Severity = "error",
        blocks_start: bool = True,
    ) -> None:
        identified: Element | None = self
        while identified and "id" not in identified.raw_attributes:
            identified = identified.parent
        anchor = {"element": identified.tag, "id": identified.raw_attributes["id"]} if identified else None
        findings.add(
            Finding(severity, code, self.get_location(attribute, span), message, hint, anchor, blocks_start)
        )


class _RejectedDocumentError(Exception):
    """Raised by an expat handler to stop parsing."""

    def __init__(self, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint


def parse_xml(path: str, content: bytes, findings: Findings) -> Element | None:
    try:
        text = decode_utf8(content)
    except UnicodeDecodeError as error:
        location = Location(path, content.count(b"\n", 0, error.start) + 1)
        offset = len(content) - len(error.object) + error.start
        findings.error(
            "HX-1005",
            location,
            f"the document is not valid UTF-8: {error.reason} at offset {offset}",
            "save the file as UTF-8",
        )
        return None
    reader = _XmlReader(path, text.encode())
    try:
        return reader.read_root()
    except _RejectedDocumentError as rejection:
        findings.error(rejection.code, reader.get_current_location(), rejection.message, rejection.hint)
    except expat.ExpatError as error:
        location = Location(path, error.lineno, error.offset + 1)
        hint = "within a value, write < as &lt; and & as &amp;" if "token" in str(error) else None
        findings.error(
            "HX-1001", location, f"the document is not well-formed XML: {expat.ErrorString(error.code)}", hint
        )
    return None


class _XmlReader:
    def __init__(self, path: str, content: bytes) -> None:
        self._path = path
        self._content = content
        self._open_elements = [Element("", "", Location(path), None, {}, {})]
        self._parser = parser = expat.ParserCreate("utf-8", " ")
        parser.buffer_text = True
        parser.XmlDeclHandler = self._check_xml_declaration
        parser.StartDoctypeDeclHandler = self._reject_doctype
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = lambda name: self._open_elements.pop()
        parser.CharacterDataHandler = self._append_text

    def read_root(self) -> Element:
        self._parser.Parse(self._content, True)
        return self._open_elements[0].children[0]

    def get_current_location(self, length: int = 1) -> Location:
        return Location(
            self._path, self._parser.CurrentLineNumber, self._parser.CurrentColumnNumber + 1, length
        )

    def _check_xml_declaration(self, version: str, encoding: str | None, standalone: int) -> None:
        if encoding and encoding.lower() not in ("utf-8", "utf8"):
            raise _RejectedDocumentError(
                "HX-1005", f'the declared encoding must be UTF-8, not "{encoding}"', "save the file as UTF-8"
            )

    def _reject_doctype(self, *declaration: object) -> None:
        raise _RejectedDocumentError(
            "HX-1001", "a document type declaration is not allowed", "remove <!DOCTYPE ...>"
        )

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open_elements) > MAX_DEPTH:
            raise _RejectedDocumentError(
                "HX-1001",
                f"the element's depth of {len(self._open_elements)} exceeds the nesting limit of {MAX_DEPTH}",
            )
        namespace, _, tag = name.rpartition(" ")
        parent = self._open_elements[-1]
        element = Element(
            namespace,
            tag,
            self.get_current_location(len(tag) + 1),
            parent,
            attributes,
            self._locate_attributes(),
        )
        parent.children.append(element)
        self._open_elements.append(element)

    def _locate_attributes(self) -> dict[str, Location]:
        """Return the location of each attribute value. Expat reports only the tag, which it has validated."""
        line = self._parser.CurrentLineNumber
        column = self._parser.CurrentColumnNumber + 1
        locations = {}
        start = self._parser.CurrentByteIndex
        match = _TAG_NAME.match(self._content, start)
        while match and (match := _ATTRIBUTE.match(self._content, match.end())):
            *lines, last = self._content[start : match.start(3)].decode().split("\n")
            line += len(lines)
            column = (1 if lines else column) + len(last)
            start = match.start(3)
            locations[match[2].decode()] = Location(self._path, line, column, max(1, len(match[3].decode())))
        return locations

    def _append_text(self, text: str) -> None:
        if not text.isspace():
            self._open_elements[-1].text += text
