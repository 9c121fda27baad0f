"""Parses event files in the JSON Lines format."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec

from streamflow._core.input.json_lines import decode_simple_line
from streamflow._core.input.timestamps import MAX_TIME_MS, MIN_TIME_MS, parse_timestamp
from streamflow._core.values.values import describe_value
from streamflow.encoding import decode_utf8
from streamflow.errors import StreamflowError
from streamflow.findings import suggest_name
from streamflow.records import InputEvent

MAX_LINE_BYTES = 16 << 20
CHUNK_BYTES = 1 << 20
_FIELDS = ("type", "key", "data", "time", "id", "headers")
_decode_line = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def read_events(source: BinaryIO, name: str) -> Iterator[InputEvent]:
    """Yield the events in ``source``. Raises ``StreamflowError`` at the first invalid line."""
    line_number = 0
    for chunk in read_chunks(source, name):
        for line in chunk.removesuffix(b"\n").split(b"\n"):
            line_number += 1
            try:
                event = parse_line(line)
            except ValueError as error:
                raise StreamflowError(f"{name}:{line_number}: {error}") from None
            if event:
                yield event


def read_chunks(source: BinaryIO, name: str) -> Iterator[bytes]:
    """Yield chunks of complete lines, without waiting for more data than ``source`` has available."""
    read = getattr(source, "read1", source.read)
    partial_line = bytearray()
    is_first_block = True
    while block := read(CHUNK_BYTES):
        if is_first_block:
            _check_file_format(block, name)
        is_first_block = False
        end = block.rfind(b"\n") + 1
        if end:
            yield bytes(partial_line) + block[:end]
            partial_line.clear()
        partial_line += block[end:]
        if len(partial_line) > MAX_LINE_BYTES:
            raise StreamflowError(
                f"{name}: a line is longer than {MAX_LINE_BYTES >> 20} MiB: it has at least {len(partial_line):,} bytes"
            )
    if partial_line:
        yield bytes(partial_line)


def _check_file_format(first_chunk: bytes, name: str) -> None:
    """Reject a file whose format would make every line invalid, with one error instead of many dead letters."""
    encoding = json.detect_encoding(first_chunk)
    if not encoding.startswith("utf-8"):
        raise StreamflowError(f"{name} is encoded as {encoding.upper()}: save it as UTF-8")
    # Invalid bytes are reported later, for the line that contains them.
    first_line = first_chunk[:4096].decode(encoding, errors="replace").lstrip().partition("\n")[0].strip()
    if first_line.startswith("[") or first_line == "{":
        raise StreamflowError(
            f"{name} must have one complete JSON object on each line, with no enclosing array"
        )
    if "}\r{" in first_line:
        raise StreamflowError(f"{name} ends its lines with CR alone: save it with LF or CRLF")


def parse_line(line: bytes) -> InputEvent | None:
    """Parse one line, or return ``None`` if it is blank. Raises ``ValueError`` for an invalid line."""
    try:
        text = decode_utf8(line).strip().rstrip("\x1a")
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start + 1} is not UTF-8: save the file as UTF-8") from None
    if not text:
        return None
    try:
        decoded = decode_simple_line(text.encode())
    except (ValueError, msgspec.DecodeError, RecursionError):
        return _parse_line_fully(text)
    if not decoded.type or decoded.key == "":
        return _parse_line_fully(text)
    return InputEvent(
        decoded.type, str(decoded.key), bytes(decoded.data), parse_event_time(decoded.time), decoded.id
    )


def _parse_line_fully(text: str) -> InputEvent:
    try:
        raw = _decode_line(text)
        fields: dict[str, Any] = {
            name: msgspec.json.decode(value) for name, value in raw.items() if name != "data"
        }
        duplicate_field = _find_duplicate_field(text, raw)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"not a JSON object: {error}") from None
    for name in raw.keys() - set(_FIELDS):
        raise ValueError(f'an event has no field "{name[:60]}"; {suggest_name(name[:60], _FIELDS)}')
    if duplicate_field:
        raise ValueError(f'"{duplicate_field}" is given more than once: keep one')
    headers = fields.get("headers")
    if headers is not None and not (
        isinstance(headers, dict) and all(isinstance(value, str) for value in headers.values())
    ):
        raise ValueError(f'"headers" must map names to strings, {_describe_invalid_headers(headers)}')
    return InputEvent(
        _read_string_field(fields, "type"),
        _read_string_field(fields, "key"),
        bytes(raw.get("data", b"{}")),
        parse_event_time(fields.get("time")),
        None if fields.get("id") is None else _read_string_field(fields, "id"),
        headers,
    )


def _describe_invalid_headers(headers: object) -> str:
    """Describe only the first invalid header, because the others may hold credentials."""
    if not isinstance(headers, dict):
        return f"got a value of type {type(headers).__name__}"
    name = next(name for name, value in headers.items() if not isinstance(value, str))
    return f"but {name[:60]!r} has a value of type {type(headers[name]).__name__}"


def _find_duplicate_field(text: str, raw: dict[str, msgspec.Raw]) -> str | None:
    """Return a field that occurs twice in ``text``. ``raw`` omits duplicates, so it then has fewer quotes."""
    if text.count('"') == sum(2 + bytes(value).count(b'"') for value in raw.values()):
        return None
    names = Counter(name for name, _ in json.loads(text, object_pairs_hook=list, parse_int=str))
    return next((name for name, count in names.items() if count > 1), None)


def _read_string_field(fields: dict[str, Any], field: str) -> str:
    value = fields.get(field)
    if type(value) is int:
        return str(value)
    if not isinstance(value, str) or not value:
        raise ValueError(
            f'"{field}" is missing'
            if value is None
            else f'"{field}" must be a string, and not empty, got {describe_value(value)}'
        )
    return value


def parse_event_time(value: Any) -> int | None:
    """Convert the ``time`` of an event line to epoch milliseconds. Raises ``ValueError``."""
    if value is None or isinstance(value, str):
        return None if value is None else parse_timestamp(value)
    if type(value) is not int or not MIN_TIME_MS <= value <= MAX_TIME_MS:
        raise ValueError(
            '"time" must be as in 2026-03-01T09:00:00Z, or milliseconds since 1970, '
            f"got {describe_value(value)}"
        )
    return value
