"""The syntax tree of mapping rules.

A rule is parsed once, with each ``{model.x}`` as an interpolation node. Run-time data can therefore supply a
string, a key or an index, but can never add an argument or a path segment.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, NamedTuple

from streamflow.findings import Location

RESERVED = ("cid", "instance", "flow", "ttl", "trace", "none", "run")
SHARED = ("parent", "root")

Side = Literal["input", "output"]
"""The task field that contains a rule."""


class RuleError(Exception):
    """An invalid rule, which drops its task. With ``fails_flow``, the entire flow is skipped instead."""

    def __init__(self, message: str, hint: str | None = None, *, fails_flow: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.fails_flow = fails_flow


@dataclass(frozen=True, slots=True)
class StaticValue:
    """A compile-time value, which contains placeholders for the environment variables in ``secrets``."""

    value: Any
    secrets: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Text:
    parts: tuple[str | Path | StaticValue, ...]

    @property
    def literal(self) -> str | None:
        return "".join(map(str, self.parts)) if all(isinstance(part, str) for part in self.parts) else None


@dataclass(frozen=True, slots=True)
class Index:
    text: Text


@dataclass(frozen=True, slots=True)
class Path:
    segments: tuple[Segment, ...]


Segment = str | int | None | Text | Index
"""A path segment: a key, an index, ``None`` for ``[]``, an interpolated key or an interpolated index."""


@dataclass(frozen=True, slots=True)
class Constant:
    kind: str
    text: Text


@dataclass(frozen=True, slots=True)
class MapLiteral:
    entries: tuple[tuple[Text, Text], ...]


@dataclass(frozen=True, slots=True)
class Property:
    key: Text
    loaded: StaticValue | None
    """The property's value, or ``None`` if ``key`` is interpolated at run time."""


@dataclass(frozen=True, slots=True)
class File:
    in_app: bool
    mode: str
    path: Text


@dataclass(frozen=True, slots=True)
class Query:
    text: Text


@dataclass(frozen=True, slots=True)
class Plugin:
    name: str
    args: tuple[Source, ...]


@dataclass(frozen=True, slots=True)
class External:
    key: Text


Source = Path | Constant | MapLiteral | Property | File | Query | Plugin
Target = Path | File | External
NULL_PATH = Path(("model", "none"))


@dataclass(frozen=True, slots=True)
class Rule:
    source: Source
    target: Target
    target_text: str


class LocatedRule(NamedTuple):
    rule: Rule
    location: Location


def iter_nodes(node: object) -> Iterator[object]:
    """Yield ``node`` and every syntax node below it, depth first. Tuples are flattened."""
    if isinstance(node, tuple):
        for item in node:
            yield from iter_nodes(item)
    elif is_dataclass(node):
        yield node
        for member in () if isinstance(node, StaticValue) else fields(node):
            yield from iter_nodes(getattr(node, member.name))
