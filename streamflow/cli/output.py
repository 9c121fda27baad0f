"""Writes data to standard output and messages to standard error."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from typing import BinaryIO, TextIO, cast

import click
import msgspec

from streamflow.observability import logs

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DATA_STREAM_KEY = "streamflow.data"


def reserve_stdout_for_data() -> None:
    """Redirect ``sys.stdout`` to standard error until the command ends, so that activities cannot corrupt data."""
    context = click.get_current_context()
    if _DATA_STREAM_KEY not in context.meta:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # The locale may be ASCII.
        context.meta[_DATA_STREAM_KEY] = sys.stdout
        context.find_root().with_resource(redirect_stdout(sys.stderr))


def get_text_stream() -> TextIO:
    return cast(TextIO, click.get_current_context().meta.get(_DATA_STREAM_KEY, sys.stdout))


def get_binary_stream() -> BinaryIO:
    return get_text_stream().buffer


def write_json_lines(rows: Iterable[object], *, flush_each: bool = False) -> int:
    """Write each row as one line of JSON, and return the row count."""
    out = get_binary_stream()
    encode = msgspec.json.Encoder().encode
    count = 0
    for count, row in enumerate(rows, 1):  # noqa: B007
        out.write(encode(row) + b"\n")
        if flush_each:
            out.flush()
    out.flush()
    return count


def write_json_object(value: object) -> None:
    """Write ``value`` as JSON: indented on a terminal, and on one line otherwise."""
    from streamflow._core.values.json_writer import to_json

    text = to_json(value)
    get_binary_stream().write((msgspec.json.format(text) if get_text_stream().isatty() else text) + b"\n")
    get_binary_stream().flush()


def write_message(message: str) -> None:
    if not logs.write_json_message(click.unstyle(message)):
        click.echo(message, err=True)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sanitize_text(text: str) -> str:
    """Replace control characters, so that text from files and events cannot inject terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)
