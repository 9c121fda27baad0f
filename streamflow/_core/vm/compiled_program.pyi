from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, final

from typing_extensions import disjoint_base

from streamflow._core.expressions.evaluator import Node
from streamflow.program import model
from streamflow.program.version import Version

RESERVED_VARIABLES: tuple[str, ...]

@disjoint_base
class Op:
    next: Op | None
    handler: Op | None
    step: str | None
    resume_point: tuple[str | None, int]
    gauge_label: tuple[str, ...]
    awaitable_events: int
    def __init__(self, op: Any, plan: Any) -> None: ...
    def resolve_labels(self, labels: Mapping[str, Op]) -> None: ...

@final
class EntityKind:
    def __init__(self, name: str, declared: model.EntityKind) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def initial_state(self) -> str | None: ...
    @property
    def terminal_states(self) -> frozenset[str]: ...
    @property
    def fields(self) -> dict[str, Any]: ...

@final
class Route:
    @property
    def name(self) -> str: ...
    internal: bool
    raw: bool
    generates_key: bool
    is_reply_topic: bool
    await_bit: int
    triggers: list[Trigger]
    consumed: bool
    uses_key_entity: bool
    def __init__(self, name: str) -> None: ...
    def configure_decoder(
        self,
        declared: dict[str, Any] | None,
        required: Collection[str],
        field_projection: dict[str, Any] | None,
    ) -> None: ...

@final
class CompiledFlow:
    @property
    def id(self) -> str: ...
    @property
    def atomic(self) -> bool: ...
    is_generated: bool
    first_op: Op
    resume_points: dict[tuple[str | None, int], Op]
    variable_names: list[str]
    empty_slots: list[Any]
    local_slots: tuple[int, ...]
    shared_slots: tuple[tuple[int, str], ...]
    entity: EntityKind | None
    part: bytes
    has_scan: bool
    can_wait: bool
    deadline: Node | None
    completed_route: Route | None
    failed_route: Route | None
    undo_failed_code: str | None
    success_counter: int
    failure_counter: int
    needs_event: bool
    reads_builtins: bool
    key_slot: int
    event_slot: int
    depth_slot: int
    now_slot: int
    run_slot: int
    error_slot: int
    part_slot: int
    exists_slot: int
    def __init__(self, id: str, atomic: bool) -> None: ...

@final
class Trigger:
    def __init__(self, flow: CompiledFlow, when: Node | None, owns_reply: bool) -> None: ...

@final
class CompiledProgram:
    @property
    def version(self) -> Version: ...
    @property
    def digest(self) -> str: ...
    @property
    def flows(self) -> dict[str, CompiledFlow]: ...
    @property
    def routes(self) -> dict[bytes, Route]: ...
    @property
    def entity_kinds(self) -> dict[str, EntityKind]: ...
    boot_flows: tuple[str, ...]
    repeated_boot_flows: frozenset[str]
    timer_definitions: dict[model.TimerKey, model.TimerDefinition] | None
    map_earlier_timers: (
        Callable[[Iterable[CompiledProgram]], dict[model.TimerKey, model.TimerDefinition | None]] | None
    )
    def __init__(self, version: Version) -> None: ...

def coerce_integral_float(value: Any) -> Any: ...
