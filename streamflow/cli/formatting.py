"""Text formatting that the audit commands share: tables, abbreviated values and ages."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import TypeVar

import click
import msgspec

from streamflow.cli import output
from streamflow.durations import parse_time

T = TypeVar("T")

MAX_VALUE_CHARACTERS = 200
"""The maximum length of one value in text output."""
_DURATION_UNITS = ((86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"))


def use_text_output(as_json: bool) -> bool:
    return not as_json and output.get_text_stream().isatty()


def write_json_rows(rows: Iterable[object]) -> int:
    from streamflow.audit.json_values import to_json_compatible

    return output.write_json_lines(
        map(to_json_compatible, rows), flush_each=output.get_text_stream().isatty()
    )


def write_text(line: str) -> None:
    click.echo(line, file=output.get_text_stream())


def write_table(
    rows: Iterable[T], titles: Sequence[str], format_cells: Callable[[T], Sequence[object]]
) -> int:
    """Write a table whose column widths fit the first 200 rows, and return the row count."""
    lines = ([to_single_line(str(cell)) for cell in format_cells(row)] for row in rows)
    leading_rows = list(islice(lines, 200))
    widths = [max(map(len, column)) for column in zip(titles, *leading_rows, strict=True)]
    count = 0
    for count, line in enumerate(chain([titles], leading_rows, lines) if leading_rows else ()):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        write_text(text if count else click.style(text, bold=True))
    return count


def to_single_line(text: str) -> str:
    return output.sanitize_text(text).replace("\n", " ").replace("\t", " ")


def abbreviate_value(value: object) -> str:
    from streamflow.audit.json_values import to_json_compatible

    text = msgspec.json.format(msgspec.json.encode(to_json_compatible(value)), indent=0).decode()
    return to_single_line(
        text if len(text) <= MAX_VALUE_CHARACTERS else text[: MAX_VALUE_CHARACTERS - 3] + "..."
    )


def format_age(since: str, at_ms: int | None = None) -> str:
    """Format the time from ``since`` to ``at_ms`` (default: now) in its two largest units."""
    remaining_ms = max((time.time_ns() // 1_000_000 if at_ms is None else at_ms) - parse_time(since), 0)
    terms: list[str] = []
    for unit_ms, unit in _DURATION_UNITS:
        count, remaining_ms = divmod(remaining_ms, unit_ms)
        if count or terms or unit == "s":
            terms.append(f"{count}{unit}")
    return " ".join(terms[:2])
