"""The parsed form of a Wiring definition, which is either a binding or a rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from streamflow.definitions.documents import Map, Seq
from streamflow.expressions.tree import Expr, ListOf, Span, make_record
from streamflow.findings import Finding, Findings, Location, Severity

STATUS_PREFIX = "steps."
"""The prefix of a step's status variable: `steps.<name>` is a single variable name."""


@dataclass(frozen=True, slots=True)
class Position:
    """The position of a value in a definition, as a JSON Pointer and as a source location."""

    pointer: str
    location: Location

    def locate_value(self, container: Map | Seq, key: Any) -> Position:
        return Position(
            f"{self.pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", container.get_location(key)
        )

    def locate_key(self, container: Map, key: str) -> Position:
        """Return the position of `key` itself, rather than of its value."""
        return Position(self.locate_value(container, key).pointer, container.get_key_location(key))

    def report_finding(
        self,
        findings: Findings,
        code: str,
        message: str,
        hint: str | None = None,
        span: Span | None = None,
        severity: Severity = "error",
    ) -> None:
        anchor: dict[str, Any] = {"path": self.pointer}
        if span:
            anchor["range"] = {"start": span[0], "end": span[1]}
        findings.add(Finding(severity, code, self.location.narrow_to_span(span), message, hint, anchor))


@dataclass(frozen=True, slots=True)
class Value:
    """An expression, or an object or array of them."""

    position: Position
    content: Expr | dict[str, Value] | list[Value]

    @property
    def expr(self) -> Expr:
        if isinstance(self.content, dict):
            return make_record({name: value.expr for name, value in self.content.items()})
        if isinstance(self.content, list):
            return ListOf(tuple(value.expr for value in self.content))
        return self.content

    def iter_leaves(self) -> Iterator[Value]:
        if isinstance(self.content, Expr):
            yield self
        else:
            for value in self.content.values() if isinstance(self.content, dict) else self.content:
                yield from value.iter_leaves()


@dataclass(frozen=True, slots=True)
class Identifier:
    name: str
    position: Position


@dataclass(frozen=True, slots=True)
class CallOptions:
    """The options of an activity call. A None value, or a field missing from `retry`, is inherited."""

    retry: dict[str, float] | None = None
    """Overrides for the fields of `Retry`."""
    timeout_ms: int | None = None
    heartbeat_ms: int | None = None


@dataclass(frozen=True, slots=True)
class ForEach:
    collection: Value
    item: Identifier
    concurrency: int
    max_items: int
    continue_on_error: bool

    @property
    def index_variable(self) -> str:
        return f"{self.item.name}Index"


@dataclass(slots=True)
class Step:
    name: str
    position: Position
    activity: Identifier | None
    input: Value
    when: Value | None
    after: list[Identifier]
    undo: Identifier | None
    undo_input: Value | None
    options: CallOptions
    loop: ForEach | None
    body: Scope | None
    description: str
    dependencies: dict[str, Position] = field(default_factory=dict)
    """The steps in the same scope that this step waits for, each with its first reference. Set after reading."""

    @property
    def collection(self) -> Value | None:
        return self.loop.collection if self.loop else None


@dataclass(frozen=True, slots=True)
class Scope:
    steps: dict[str, Step]
    result: Value


@dataclass(frozen=True, slots=True)
class Wiring:
    id: str
    event: str
    is_rule: bool
    location: Location
    when: Value | None
    scope: Scope
    description: str
