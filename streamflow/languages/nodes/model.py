"""The parsed model of a package: its flows, their nodes, and the nodes' handlers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from streamflow.definitions.fields import Text
from streamflow.findings import Location
from streamflow.languages.nodes import syntax
from streamflow.languages.nodes.datatypes import ANY, DataType, make_map_type
from streamflow.languages.nodes.sections import NamedValue, Section, Value
from streamflow.languages.nodes.type_catalog import TypeCatalog


@dataclass(frozen=True)
class EmitSite:
    event: Text
    fields: tuple[NamedValue, ...] = ()
    fill_from: str = ""
    """``payload`` or ``entity``: the source of the required event fields that ``fields`` omits."""
    target: Section | None = None
    to_sender: bool = False
    broadcast: bool = False


@dataclass(frozen=True)
class FanOut:
    spec: Section
    emit: EmitSite


@dataclass(frozen=True)
class Action:
    name: Text
    spec: Section
    """The section that holds the action's arguments."""


@dataclass
class Effects:
    """The effects of a handler or of one of its branches."""

    advances_to: Text | None = None
    sets_gates: list[Text] = field(default_factory=list)
    writes: Section | None = None
    """The ``data_accumulation`` block."""
    emit: EmitSite | None = None
    fan_out: FanOut | None = None
    action: Action | None = None
    compute: Section | None = None

    def iter_emit_sites(self) -> Iterator[EmitSite]:
        yield from filter(None, (self.emit, self.fan_out and self.fan_out.emit))


@dataclass(frozen=True)
class Rule:
    id: str
    condition: Value | None
    """``None`` for a rule that always matches."""
    effects: Effects


class GuardCheck(NamedTuple):
    id: str
    condition: Value


@dataclass(frozen=True)
class Guard:
    checks: tuple[GuardCheck, ...]
    on_fail: Text
    escalation: EmitSite | None


@dataclass(eq=False)
class Handler:
    node: Node
    pattern: Text
    spec: Section
    """The handler's source section. Steps without an attribute below are read from it during lowering."""
    effects: Effects = field(default_factory=Effects)
    guard: Guard | None = None
    rules: list[Rule] = field(default_factory=list)
    lookups: list[Section] = field(default_factory=list)
    on_success: EmitSite | None = None
    on_timeout: list[Rule] = field(default_factory=list)
    """The rules that run when the handler's join or accumulator times out."""
    waits_for_completion: bool = False
    """Whether the ``accumulate`` step ends the handler until the accumulator is complete."""

    def list_immediate_effects(self) -> list[Effects]:
        """Returns the effects that can run while the event is handled, which excludes timeout rules."""
        escalation = self.guard.escalation if self.guard else None
        extra = [Effects(emit=site) for site in (self.on_success, escalation) if site]
        return [self.effects, *(rule.effects for rule in self.rules), *extra]

    def list_all_effects(self) -> list[Effects]:
        return [*self.list_immediate_effects(), *(rule.effects for rule in self.on_timeout)]

    @cached_property
    def acquisition(self) -> str:
        return next((mode for mode in syntax.ACQUISITIONS if self.spec[mode] not in (None, False)), "")

    @cached_property
    def selector(self) -> list[NamedValue]:
        """The field names and values of the acquisition step's ``by``, sorted by name."""
        if not self.acquisition.startswith("select"):
            return []
        return sorted(
            self.spec.read_section(self.acquisition).read_values("by"), key=lambda pair: pair.name.value
        )

    @cached_property
    def accumulator(self) -> str | None:
        if "accumulate" not in self.spec:
            return None
        return self.spec.read_section("accumulate").read_string("into", self.pattern.value)


@dataclass(frozen=True)
class Timer:
    name: str
    event: Text | None
    delay_ms: int
    start_on: Text
    """``state:<name>``, ``event:<name>`` or ``boot``."""
    cancel_on: Text | None = None
    recurring: bool = False
    stage: Effects | None = None
    """The effects of a stage timer, which is cancelled when the entity leaves the stage."""
    stage_timer_id: str | None = None
    """The ``id`` of a stage timer that has one. The name of any other stage timer contains its index."""


@dataclass(eq=False)
class Node:
    id: Text
    spec: Section
    handlers: list[Handler] = field(default_factory=list)
    gates: list[str] = field(default_factory=list)
    timers: list[Timer] = field(default_factory=list)

    @cached_property
    def accumulators(self) -> list[str]:
        return list(dict.fromkeys(handler.accumulator for handler in self.handlers if handler.accumulator))


@dataclass(frozen=True)
class Event:
    name: Text
    payload: DataType
    required: frozenset[str]
    metadata: Section

    def has_metadata(self, *keys: str) -> bool:
        return any(key in self.metadata for key in keys)


@dataclass(frozen=True)
class Field:
    name: Text
    type: DataType
    initial: Any
    options: Section
    is_node_state: bool = False
    """Whether only a node's ``state_schema`` declares the field."""


@dataclass(frozen=True, eq=False)
class Pin:
    name: str
    event: str
    spec: Section
    mode: str = ""
    """The ``resolution.mode`` of an input pin, which determines the entity that receives the event."""

    @property
    def resolution(self) -> Section:
        return self.spec.read_section("resolution")


@dataclass(frozen=True)
class Loop:
    spec: Section
    escape: Effects


@dataclass(eq=False)
class FlowSpec:
    id: str
    parent: FlowSpec | None
    mode: str
    manifest: Section
    schema: Section
    types: TypeCatalog
    policy: dict[str, Any]
    format: int
    """The version format, which selects the lowering rules."""
    entity_name: str = ""
    initial_state: str | None = None
    states: dict[str, Location] = field(default_factory=dict)
    terminal_states: list[str] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    events: dict[str, Event] = field(default_factory=dict)
    inputs: list[Pin] = field(default_factory=list)
    outputs: list[Pin] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    stage_timers: list[Timer] = field(default_factory=list)
    loops: dict[str, Loop] = field(default_factory=dict)
    auto_emit: Text | None = None
    children: dict[str, FlowSpec] = field(default_factory=dict)

    @cached_property
    def path(self) -> str:
        """The flow ids from the root to this flow, joined by slashes. The root's path is empty."""
        return self.parent.qualify_name(self.id) if self.parent else ""

    @property
    def kind(self) -> str:
        return f"root/{self.path}" if self.parent else "root"

    @property
    def part(self) -> str:
        """The part name of the flow's entity under a key. A template's instances are named ``<part>/<id>``."""
        return self.path.replace("/", ".")

    @property
    def label(self) -> str:
        return f'flow "{self.path}"' if self.parent else "the root flow"

    @property
    def is_template(self) -> bool:
        return self.mode == "template"

    @cached_property
    def instance_field(self) -> str:
        return self.schema.read_string("instance")

    @cached_property
    def handlers(self) -> list[Handler]:
        return [handler for node in self.nodes for handler in node.handlers]

    @cached_property
    def join_handlers(self) -> list[Handler]:
        return [handler for handler in self.handlers if "join" in handler.spec]

    @cached_property
    def timers(self) -> list[Timer]:
        return [*(timer for node in self.nodes for timer in node.timers), *self.stage_timers]

    @cached_property
    def gates(self) -> list[str]:
        return [gate for node in self.nodes for gate in node.gates]

    @cached_property
    def entity_type(self) -> DataType:
        return DataType(
            "object", fields={name: entity_field.type for name, entity_field in self.fields.items()}
        )

    @cached_property
    def all_effects(self) -> list[Effects]:
        result = [effects for handler in self.handlers for effects in handler.list_all_effects()]
        result += [timer.stage for timer in self.stage_timers if timer.stage]
        return result + [loop.escape for loop in self.loops.values()]

    @cached_property
    def emitted_events(self) -> dict[str, Location]:
        """The events that the flow emits, each with the location of its first emit site."""
        names = [site.event for effects in self.all_effects for site in effects.iter_emit_sites()]
        names += filter(None, (*(timer.event for timer in self.timers), self.auto_emit))
        return {name.value: name.location for name in reversed(names)}

    @cached_property
    def has_auxiliary_rows(self) -> bool:
        """Whether the flow stores rows for loops, joins or accumulators in addition to its entity."""
        return bool(self.loops or self.join_handlers) or any(handler.accumulator for handler in self.handlers)

    @cached_property
    def has_entity(self) -> bool:
        """Whether the flow needs an entity row. A stateless flow stores nothing."""
        has_actions = any(effects.action for effects in self.all_effects)
        has_state = self.states or self.fields or self.gates or self.timers or self.has_auxiliary_rows
        return bool(has_state or has_actions or self.is_template or self.has_acquisition)

    @cached_property
    def has_acquisition(self) -> bool:
        return any(handler.acquisition for handler in self.handlers)

    @cached_property
    def indexes(self) -> dict[tuple[str, ...], bool]:
        """Maps each indexed tuple of field names to whether a lookup without a match creates an entity."""
        result: dict[tuple[str, ...], bool] = {}
        for handler in self.handlers if self.mode == "static" else ():
            if fields := tuple(name.value for name, _ in handler.selector):
                result[fields] = result.get(fields) or handler.acquisition == "select_or_create_entity"
        return result

    def qualify_name(self, name: str) -> str:
        """Returns ``name`` prefixed with this flow's path, as it appears outside the flow."""
        return f"{self.path}/{name}" if self.path and "/" not in name else name

    def get_payload_type(self, event: str) -> DataType:
        return self.events[event].payload if event in self.events else make_map_type(ANY)

    def get_input_pin(self, event: str) -> Pin | None:
        return self._inputs_by_event.get(event)

    @cached_property
    def _inputs_by_event(self) -> dict[str, Pin]:
        return {pin.event: pin for pin in reversed(self.inputs)}

    @cached_property
    def correlated_replies(self) -> dict[str, list[Pin]]:
        """Maps each request event to the input pins that match its reply by ``correlation_key``."""
        events = {pin.name: pin.event for pin in self.outputs}
        result = defaultdict(list)
        for pin in self.inputs:
            if "correlation_key" in pin.resolution and pin.resolution.read_string("replies_to") in events:
                result[events[pin.resolution.read_string("replies_to")]].append(pin)
        return result

    def iter_flows(self) -> Iterator[FlowSpec]:
        yield self
        for child in self.children.values():
            yield from child.iter_flows()
