"""Sanitizes, truncates and measures labels for the Mermaid and SVG renderers."""

from __future__ import annotations

import unicodedata

from streamflow.program.model import Diagram

MAX_LINES = 14
MAX_CHARACTERS = 44


def sanitize_text(text: str) -> str:
    """Collapses whitespace in ``text`` and replaces non-printable characters, which XML and terminals mishandle."""
    return "".join(character if character.isprintable() else "\ufffd" for character in " ".join(text.split()))


def split_label(label: str) -> list[str]:
    lines = [line for line in map(sanitize_text, label.split("\n")) if line]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 1 :] = [f"and {len(lines) - MAX_LINES + 1} more"]
    return [line if len(line) <= MAX_CHARACTERS else f"{line[: MAX_CHARACTERS - 1]}…" for line in lines]


def split_node_label(node: Diagram.Node) -> list[str]:
    """Splits a label such as ``charge: payments.Charge`` into a name line and a detail line."""
    return split_label(node.label if node.kind == "events" else node.label.replace(": ", "\n", 1))


def estimate_width(text: str, size: float) -> float:
    """Returns a slight overestimate of the width of ``text`` in a sans-serif font of ``size``."""
    return size * sum(map(_get_em_width, text))


def _get_em_width(character: str) -> float:
    if character in "ijlt.,:;'!| fr()[]":
        return 0.38
    if character in "mwMW@%…" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.74 if character.isupper() else 0.62
