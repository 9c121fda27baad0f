"""The program model: flows, their triggers, and the entity kinds and event types that they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from streamflow.expressions.tree import Expr
from streamflow.findings import Location
from streamflow.program.ops import Op


def is_generated_name(name: str) -> bool:
    """Returns whether a front end generated the flow id, event type or entity kind ``name``."""
    return "#" in name


def is_hidden_name(name: str) -> bool:
    """Returns whether ``name`` belongs to a front end's own bookkeeping, which reports and listings omit."""
    return name.startswith("#")


@dataclass(frozen=True, slots=True)
class EntityKind:
    """The initial contents of an entity.

    An entity in a terminal state has no timers, and is deleted after ``retention.entities``.
    """

    initial_state: str | None = None
    states: tuple[str, ...] = ()
    terminal_states: frozenset[str] = frozenset()
    fields: dict[str, Any] = field(default_factory=dict)
    """Initial field values. An entity that an older version stored gains the fields that it lacks."""


TimerKey = tuple[str, str | None, str]
"""The ``entity``, ``part`` and ``name`` of a ``TimerDefinition``."""


@dataclass(frozen=True, slots=True)
class TimerDefinition:
    """Declares a timer that ``StartTimer`` starts, so that pending instances follow later versions.

    A pending instance keeps its due time, and takes the name, ``event``, ``flow`` and ``period_ms`` of its
    successor in the new version. Without a successor it is removed. ``compiler.timer_migration`` finds successors.
    """

    entity: str
    """The kind of the entities that have the timer."""
    name: str
    event: str | None = None
    flow: str | None = None
    period_ms: int = 0
    """0 for a timer that fires once."""
    part: str | None = None
    """Restricts the definition to the entities with this part name."""
    state: str | None = None
    """The state that the timer is tied to. An upgrade removes the timer from an entity in any other state."""
    id: str | None = None
    """Identifies the timer among those of its ``state``, even if a state rename changes its ``name``."""
    traits: tuple[str | int | None, ...] = ()
    """Identify the timer by similarity if no timer has its ``id``. The most significant comes first."""
    next_state: str | None = None
    """The state to which the timer moves its entity. It is compared like a trait, after state renames."""

    @property
    def key(self) -> TimerKey:
        return self.entity, self.part, self.name


@dataclass(frozen=True, slots=True)
class Flow:
    """A list of operations.

    An *atomic* flow never blocks, and is the only kind of flow that can access entities. If it fails, all its
    effects are rolled back, and its input becomes a dead letter whose reason is the error's code. Any other flow
    creates a durable run, which is persisted only if it blocks. A run that an event started emits
    ``<id>.completed`` or ``<id>.failed``.
    """

    id: str
    """The id of a flow that a front end generates contains ``#``; see ``is_generated_name``."""
    ops: Sequence[Op]
    location: Location | None = None
    atomic: bool = False
    entity: str | None = None
    """The entity kind that an atomic flow selects at its start, as if by ``Use``."""
    part: str = ""
    """The part name of that entity. The part "" is the key's primary entity."""
    locals: frozenset[str] = frozenset()
    """Variables that have a separate value in each strand."""
    shared: frozenset[str] = frozenset()
    """Variables that all activations of a run share."""
    deadline_ms: Expr | None = None
    """Evaluated before the first operation; null means no deadline. When the deadline expires, the run fails with
    code 408 without invoking error handlers."""
    announces: bool = True
    internal: bool = False
    """Marks a helper flow, whose successes are not counted. An id that starts with ``#`` implies this flag."""
    undo_failed_code: str | None = None
    """Replaces the error's code if an undo fails."""

    @property
    def emits_outcome_events(self) -> bool:
        """Whether a run of this flow emits ``<id>.completed`` or ``<id>.failed`` when it ends."""
        return self.announces and not self.atomic and not is_generated_name(self.id)


@dataclass(frozen=True, slots=True)
class Trigger:
    """Starts ``flow`` for each event of a type. Several triggers of one type run in the order they are listed."""

    event: str
    flow: str
    owner: str | None
    """The event's single owner, such as "node billing", for error messages. ``None`` marks a listener."""
    location: Location | None = None
    when: Expr | None = None
    """A condition over ``$input``, ``$key`` and ``$event``. If it is false, the outcome is ``skipped``."""


@dataclass(frozen=True, slots=True)
class EventType:
    """The declaration of an event type. Data that violates it becomes an ``invalid_payload`` dead letter."""

    fields: dict[str, Any] | None = None
    """The permitted fields, each with a type that msgspec can validate, such as ``int | None``. Each type must
    decode to JSON-compatible values: use ``Annotated[str, Meta(...)]``, ``TypedDict``, and ``int | float`` for a
    number. External events are validated when they are read, and the app's events when they are emitted."""
    required: frozenset[str] = frozenset()
    internal: bool = False
    """An internal event is never published to a topic or read from one."""
    raw: bool = False
    """``$input`` is the record's value as bytes, or null for a null value."""
    topic: str | None = None
    """The input topic, if it differs from the type's name. A leading ``^`` marks a regular expression."""
    structs: bool = False
    """Some ``fields`` contain Structs, which only validate. The data is then decoded again as JSON values."""
    generates_key: bool = False
    """A record without a key is assigned a generated one, instead of becoming a dead letter."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """An HTTP route that starts a flow and waits for its response."""

    methods: tuple[str, ...]
    path: str
    """The path template, with ``{name}`` parameters."""
    event: str
    timeout_ms: int = 30_000
    location: Location | None = None


@dataclass(frozen=True, slots=True)
class Diagram:
    """The graph of a flow at the level of its source language."""

    @dataclass(frozen=True, slots=True)
    class Node:
        id: str
        kind: str
        """``start``, ``end``, ``state``, ``task``, ``decision``, ``wait``, ``loop``, ``fork`` or ``subflow``."""
        label: str = ""
        counts: tuple[str, str] | None = None
        """The gauge to display: ``(flow id, step)``, or ``(entity kind, state)`` for a state."""

    @dataclass(frozen=True, slots=True)
    class Edge:
        source: str
        target: str
        label: str = ""
        kind: str = "next"
        """``next``, ``error``, ``timeout`` or ``undo``."""

    id: str
    language: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    description: str = ""
    consumes: tuple[str, ...] = ()
    emits: tuple[str, ...] = ()


@dataclass(slots=True)
class Program:
    flows: list[Flow] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    entities: dict[str, EntityKind] = field(default_factory=dict)
    events: dict[str, EventType] = field(default_factory=dict)
    boot: list[str] = field(default_factory=list)
    """Flows that run once in the life of the app, on the key ``$app``."""
    repeated_boot: list[str] = field(default_factory=list)
    """The flows of ``boot`` that also run each time this version is activated."""
    timers: list[TimerDefinition] = field(default_factory=list)
    activities: list[Callable[..., Any]] = field(default_factory=list)
    """The built-in activities of a language, each defined with ``@activity``."""
    endpoints: list[Endpoint] = field(default_factory=list)
    diagrams: list[Diagram] = field(default_factory=list)

    def merge_program(self, other: Program) -> None:
        for member in fields(Program):
            merged = getattr(self, member.name)
            (merged.update if isinstance(merged, dict) else merged.extend)(getattr(other, member.name))
