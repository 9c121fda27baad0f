"""Formats findings: as JSON objects, and as text with a source excerpt."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

from streamflow.cli.output import format_count, sanitize_text
from streamflow.findings import Finding

MAX_SOURCE_COLUMNS = 160
_SEVERITY_COLORS = {"error": "red", "warning": "yellow", "info": "cyan"}


def format_severity_counts(counts: Counter[str]) -> str:
    return f"{format_count(counts['error'], 'error')}, {format_count(counts['warning'], 'warning')}"


def serialize_finding(finding: Finding) -> dict[str, object]:
    location = finding.location
    return {
        "severity": finding.severity,
        "code": finding.code,
        "file": location.file,
        "line": location.line,
        "column": location.column,
        "length": location.length,
        "message": finding.message,
        "hint": finding.hint,
        "anchor": finding.anchor,
    }


def render_findings(findings: Iterable[Finding], directory: Path) -> str:
    """Format each finding with its source line, a caret marker, and a path relative to the working directory."""
    lines_by_file: dict[str, list[str]] = {}
    blocks = []
    for finding in findings:
        location = finding.location
        file = directory / location.file
        if location.file not in lines_by_file:
            lines_by_file[location.file] = []
            with suppress(OSError):
                text = file.read_text("utf-8-sig", errors="replace")
                lines_by_file[location.file] = text.split("\n")
        lines = lines_by_file[location.file]
        position = (
            f"{_shorten_path(file)}:{location.line}:{location.column}"
            if lines
            else _shorten_path(file)
            if file.exists()
            else location.file
        )
        first_line, *continuation_lines = sanitize_text(finding.message).split("\n")
        severity = click.style(f"{finding.severity}:", fg=_SEVERITY_COLORS[finding.severity], bold=True)
        block = [
            f"{click.style(sanitize_text(position) + ':', bold=True)} {severity} {first_line} [{finding.code}]"
        ]
        if 0 < location.line <= len(lines) and not _may_contain_secret(
            location.file, lines[location.line - 1]
        ):
            block += _format_excerpt(lines[location.line - 1], location.column - 1, location.length)
        block += [f"  {line}" for line in continuation_lines]
        if finding.hint:
            block.append(f"{click.style('hint:', fg='cyan')} {sanitize_text(finding.hint)}")
        blocks.append("\n".join(block))
    return "\n\n".join(blocks)


def _shorten_path(path: Path) -> str:
    absolute = os.path.abspath(path)
    relative = os.path.relpath(absolute)
    return absolute if relative.startswith("..") else relative


def _may_contain_secret(file: str, line: str) -> bool:
    return file.startswith("streamflow.") and bool(
        re.search(r"pass|secret|tok|pem|jaas|auth", line, re.IGNORECASE)
    )


def _format_excerpt(line: str, start: int, length: int) -> list[str]:
    if not line.strip():
        return []
    if len(line) > MAX_SOURCE_COLUMNS:
        skipped = max(0, start - MAX_SOURCE_COLUMNS // 2)
        line = line[skipped : skipped + MAX_SOURCE_COLUMNS]
        start -= skipped
    line = sanitize_text(line.replace("\t", " "))
    carets = "^" * max(1, _measure_display_width(line[start : start + length]))
    return [line, " " * _measure_display_width(line[:start]) + click.style(carets, fg="green", bold=True)]


def _measure_display_width(text: str) -> int:
    """Return the number of terminal columns that ``text`` occupies."""
    return sum(
        0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
    )
