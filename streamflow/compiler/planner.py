"""Compiles a program to its executable form: variable names become slots, and labels become references."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from streamflow._core.ops import basic_ops, calls, entity_ops, run_ops
from streamflow._core.values.values import ABSENT
from streamflow._core.vm import assign
from streamflow._core.vm.compiled_program import (
    RESERVED_VARIABLES,
    CompiledFlow,
    CompiledProgram,
    EntityKind,
    Op,
    Route,
    Trigger,
)
from streamflow._core.vm.counters import register_counter
from streamflow.activity_protocol import ActivityDescriptor
from streamflow.compiler import field_usage, reachability, timer_migration
from streamflow.compiler.version import restore_version
from streamflow.expressions import tree
from streamflow.expressions.compiler import Slots, compile_expr
from streamflow.program import ops
from streamflow.program.model import EventType, Flow, is_generated_name
from streamflow.program.version import Version, compute_digest

_Builders = dict[type[ops.Op], Callable[[Any, "_FlowPlan"], Op]]


def _find_builders(module: Any, *kinds: type[ops.Op]) -> _Builders:
    return {kind: getattr(module, kind.__name__) for kind in kinds}


_COMMON_BUILDERS = _find_builders(assign, ops.Assign) | _find_builders(
    basic_ops,
    *(ops.Step, ops.Jump, ops.Branch, ops.Raise, ops.Emit, ops.Publish),
    *(ops.DeadLetter, ops.Note, ops.Outcome, ops.Send),
)
_ATOMIC_BUILDERS: _Builders = {
    **_COMMON_BUILDERS,
    **_find_builders(entity_ops, ops.Use, ops.Drop, ops.Scan, ops.StartTimer, ops.CancelTimer, ops.Rollback),
    **_find_builders(entity_ops, ops.MarkProvisional, ops.ListFormerStates),
    ops.End: entity_ops.Finish,
}
_RUN_BUILDERS: _Builders = {
    **_COMMON_BUILDERS,
    **_find_builders(calls, ops.Call),
    **_find_builders(run_ops, ops.End, ops.Exit, ops.Spawn, ops.Cancel, ops.Respond, ops.PushUndo),
    **_find_builders(run_ops, ops.Join, ops.Sleep, ops.Wait, ops.CallFlow, ops.Ask),
}
_BUILTIN_VARIABLES = ("key", "event", "depth", "now", "run")


class ProgramCache:
    """Compiles each version once and shares the result between the shards of a process."""

    def __init__(self, *versions: Version) -> None:
        self._versions = {version.digest: version for version in versions}
        self._programs: dict[str, CompiledProgram] = {}

    def add_version(self, version: Version) -> None:
        self._versions[version.digest] = version

    def __call__(self, packed: bytes) -> CompiledProgram:
        digest = compute_digest(packed)
        if digest not in self._programs:
            self._programs[digest] = compile_program(self._versions.get(digest) or restore_version(packed))
        return self._programs[digest]


def compile_program(version: Version) -> CompiledProgram:
    program = version.program
    program_plan = _ProgramPlan(version)
    plans = {flow.id: _FlowPlan(program_plan, flow) for flow in program.flows}
    paths: dict[str, set[field_usage.Path]] = defaultdict(set)
    for trigger in program.triggers:
        flow, route = plans[trigger.flow], program_plan.get_route(trigger.event)
        route.triggers.append(
            Trigger(flow.compiled, flow.compile_expr(trigger.when), trigger.owner is not None)
        )
        route.consumed = True
        route.uses_key_entity |= flow.flow.entity is not None and not flow.flow.part
    for trigger in program.triggers:
        paths[trigger.event] |= plans[trigger.flow].paths
    for descriptor in program_plan.descriptors.values():
        if descriptor.remote:
            route = program_plan.get_route(descriptor.remote.replies)
            route.is_reply_topic = route.consumed = True
    awaitable_events = reachability.compute_awaitable_events(program.flows, program_plan.get_await_bit)
    any_flow_reads_event = any("$event" in flow.slots.names for flow in plans.values())
    for flow in plans.values():
        flow.finish_flow(awaitable_events.get(flow.flow.id), any_flow_reads_event)
        program_plan.compiled.flows[flow.flow.id] = flow.compiled
    for name in (*program.events, *version.bundle.internal):
        program_plan.get_route(name)
    for route in program_plan.compiled.routes.values():
        declared = program.events.get(route.name, EventType())
        route.internal = declared.internal or route.name in version.bundle.internal
        route.raw = declared.raw
        route.generates_key = declared.generates_key
        route.configure_decoder(
            declared.fields,
            declared.required,
            None if declared.structs else field_usage.build_field_projection(paths[route.name]),
        )
    return program_plan.compiled


class _ProgramPlan:
    def __init__(self, version: Version) -> None:
        self.compiled = CompiledProgram(version)
        self.compiled.boot_flows = tuple(version.program.boot)
        self.compiled.repeated_boot_flows = frozenset(version.program.repeated_boot)
        if timer_migration.migrates_timers(version):
            self.compiled.timer_definitions = {timer.key: timer for timer in version.program.timers}
            self.compiled.map_earlier_timers = partial(timer_migration.map_earlier_timers, version)
        for name, kind in version.program.entities.items():
            self.compiled.entity_kinds[name] = EntityKind(name, kind)
        self.descriptors = dict(version.bundle.activities)
        if version.program.activities:
            from streamflow.activities import collect_descriptors

            self.descriptors = collect_descriptors(version.program.activities) | self.descriptors
        self._bit_count = 0

    def get_route(self, name: str) -> Route:
        return self.compiled.routes.setdefault(name.encode(), Route(name))

    def get_await_bit(self, event: str) -> int:
        route = self.get_route(event)
        if not route.await_bit:
            route.await_bit, route.consumed = 1 << self._bit_count, True
            self._bit_count += 1
        return route.await_bit


class _FlowPlan:
    """The compilation state of one flow, which the constructors of the engine's operations query."""

    def __init__(self, program_plan: _ProgramPlan, flow: Flow) -> None:
        self.flow = flow
        self.get_route = program_plan.get_route
        self.slots = Slots()
        self.paths: set[field_usage.Path] = set()
        """The paths of ``$input`` that the flow reads."""
        self.compiled = CompiledFlow(flow.id, flow.atomic)
        self._program_plan = program_plan
        for name in RESERVED_VARIABLES:
            self.slots.allocate_slot(name)
        self.compiled.deadline = self.compile_expr(flow.deadline_ms)
        self._built = [self._build_op(op) for op in (*flow.ops, ops.End())]
        self._link_ops()

    def compile_expr(self, expr: tree.Expr | None) -> Any:
        if expr is None:
            return None
        self.paths.update(field_usage.find_input_paths(expr))
        return compile_expr(expr, self.slots)

    def is_map_constructor(self, expr: tree.Expr | None) -> bool:
        return isinstance(expr, tree.MapOf)

    def resolve_slot(self, name: str | None) -> int:
        if name == "$input":
            self.require_full_input()
        return -1 if name is None else self.slots.allocate_slot(name)

    def require_full_input(self) -> None:
        self.paths.add(())

    def get_entity_kind(self, name: str) -> EntityKind:
        return self._program_plan.compiled.entity_kinds[name]

    def get_descriptor(self, activity: str) -> ActivityDescriptor:
        return self._program_plan.descriptors.get(activity) or ActivityDescriptor(activity)

    def _build_op(self, op: ops.Op) -> Op | None:
        if isinstance(op, ops.Label | ops.Catch):
            return None
        builders = _ATOMIC_BUILDERS if self.flow.atomic else _RUN_BUILDERS
        if type(op) not in builders:
            flow_kind = "atomic" if self.flow.atomic else "durable"
            raise TypeError(
                f'operation {type(op).__name__} is not valid in the {flow_kind} flow "{self.flow.id}"'
            )
        return builders[type(op)](op, self)

    def _link_ops(self) -> None:
        source = (*self.flow.ops, ops.End())
        labels: dict[str, Op] = {}
        following: Any = None
        for op, built in zip(reversed(source), reversed(self._built), strict=True):
            if isinstance(op, ops.Label):
                labels[op.name] = following
            elif built is not None:
                built.next = following
                # A forward jump is elided. A backward jump remains, so that every loop iteration consumes fuel.
                following = labels.get(op.target, built) if isinstance(op, ops.Jump) else built
        self.compiled.first_op, self.compiled.resume_points = following, {}
        waits: Counter[str | None] = Counter()
        for built, (step, handler) in zip(
            self._built, reachability.iterate_step_handlers(source), strict=True
        ):
            if built is None:
                continue
            built.step, built.handler = step, labels[handler] if handler else None
            built.resolve_labels(labels)
            if isinstance(built, run_ops.BlockingOp):
                built.resume_point, built.gauge_label = (
                    (step, waits[step]),
                    ("waits", self.flow.id, step or ""),
                )
                self.compiled.resume_points[built.resume_point] = built
                waits[step] += 1

    def finish_flow(self, awaitable_events: Sequence[int] | None, any_flow_reads_event: bool) -> None:
        flow, compiled = self.flow, self.compiled
        position = {name: slot for slot, name in enumerate(self.slots.names)}
        compiled.variable_names, compiled.empty_slots = list(position), [ABSENT] * len(position)
        compiled.local_slots = tuple(
            slot for name, slot in position.items() if name in flow.locals or name == "$error"
        )
        compiled.shared_slots = tuple((slot, name) for name, slot in position.items() if name in flow.shared)
        for name in (*_BUILTIN_VARIABLES, "error", "part", "exists"):
            setattr(compiled, f"{name}_slot", position.get(f"${name}", -1))
        compiled.reads_builtins = any(f"${name}" in position for name in _BUILTIN_VARIABLES)
        kinds = {type(op) for op in flow.ops}
        compiled.needs_event = "$event" in position or (
            any_flow_reads_event and bool(kinds & {ops.CallFlow, ops.PushUndo})
        )
        compiled.has_scan, compiled.can_wait = ops.Scan in kinds, bool(compiled.resume_points)
        compiled.entity, compiled.part = (
            self.get_entity_kind(flow.entity) if flow.entity else None,
            flow.part.encode(),
        )
        compiled.undo_failed_code = flow.undo_failed_code
        success = "internal" if flow.internal else "success" if flow.atomic else "completed"
        compiled.success_counter = register_counter(("outcome", flow.id, success))
        compiled.failure_counter = register_counter(("outcome", flow.id, "failed"))
        compiled.is_generated = is_generated_name(flow.id)
        if flow.emits_outcome_events:
            compiled.completed_route, compiled.failed_route = (
                self.get_route(f"{flow.id}.completed"),
                self.get_route(f"{flow.id}.failed"),
            )
        for index, built in enumerate(self._built):
            if built is not None:
                built.awaitable_events = awaitable_events[index] if awaitable_events else 0
