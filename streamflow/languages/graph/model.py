"""The dependency graph that a front end passes to `lower_graph`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from streamflow.expressions.tree import Expr


@dataclass(frozen=True, slots=True, eq=False)
class Edge:
    """A dependency of `target` on `source`.

    An edge is *resolved* once its source has ended or is known never to run. It is *satisfied* if the source
    ended with the outcome `on` and `condition` is true. A failure is handled if it satisfies an edge with
    `on="failure"`; any other failure fails the flow.
    """

    source: str
    target: str
    on: Literal["success", "failure", "end"] = "success"
    condition: Expr | None = None
    marker_variable: str | None = None
    """The variable that is set when the edge is satisfied."""


@dataclass(frozen=True, slots=True, eq=False)
class Requirement:
    """A requirement is met when `count` of its `edges` are satisfied or, without `count`, when all are resolved."""

    edges: tuple[Edge, ...]
    count: int | None = None


Precondition = tuple[Requirement, ...]
"""A conjunction of requirements."""


@dataclass(slots=True)
class VertexContext:
    """The labels and conditions that the graph lowering shares with the body of one vertex."""

    on_error: str | None
    is_stopped: Expr | None = None
    """True once another vertex has failed the flow or this vertex has lost a race. No new work may start."""
    exit_label: str | None = None
    """The jump target when `is_stopped` is true."""
    cancellable_variable: str | None = None
    """The variable that the body sets to allow cancellation while the vertex waits."""
    is_racing: bool = False
    cancellable_steps: list[str] = field(default_factory=list)
    """The steps to cancel. The body adds its inner steps, and its own if it sets `cancellable_variable`."""


@dataclass(frozen=True, slots=True)
class Vertex:
    """A step that runs at most once, as soon as any of its `preconditions` is met."""

    id: str
    body: Callable[[VertexContext], None]
    """Adds the operations that follow the vertex's `Step`. The vertex succeeds if execution reaches their end."""
    preconditions: tuple[Precondition, ...]
    uses_join: bool = False
    """Whether the body uses `Join`, which requires a strand without other children."""
    is_race: bool = False
    """Whether starting this vertex cancels the unfinished vertices that lead only to it."""


def require_all(edges: tuple[Edge, ...]) -> tuple[Precondition, ...]:
    return ((Requirement(edges),),)
