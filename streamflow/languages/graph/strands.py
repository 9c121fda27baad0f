"""Lowers a dependency graph to strands and joins.

An edge carries two notifications. Its *signal* counts the edge as satisfied in the requirements of its target.
Its *turn* reports that the source is resolved. The turn is passed on whether the source succeeded, failed, was
cancelled or was never reached, so a join never waits for a branch that was not taken.

An unhandled failure halts its stage: no further vertex starts, cancellable vertices are cancelled, and the
others run to completion. The error is raised only afterwards, so every completed effect has pushed its undo.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from streamflow.expressions.tree import Expr, Literal, Name, make_call
from streamflow.languages.graph.expressions import (
    ABSENT,
    ERROR,
    TRUE,
    build_conjunction,
    build_disjunction,
    is_set,
)
from streamflow.languages.graph.model import Edge, Requirement, Vertex, VertexContext
from streamflow.languages.graph.plan import GraphPlan
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder

_FAILURE = "#failure"
_HALTED = is_set(Name(_FAILURE))


def lower_graph(
    builder: OperationBuilder, vertices: Sequence[Vertex], edges: Iterable[Edge], on_error: str | None = None
) -> None:
    """Add operations to `builder` that run an acyclic graph and continue once every vertex is resolved."""
    _GraphLowering(builder, GraphPlan(vertices, edges)).lower_stages(on_error)


def _read_counter(variable: str) -> Expr:
    return make_call("@or_else", Name(variable), Literal(0))


def _increment_counter(variable: str) -> ops.Assign:
    return ops.Assign(variable, make_call("_+_", _read_counter(variable), Literal(1)))


def _has_reached(variable: str, count: int) -> Expr:
    return make_call("_>=_", _read_counter(variable), Literal(count))


class _GraphLowering:
    def __init__(self, builder: OperationBuilder, plan: GraphPlan) -> None:
        self._builder = builder
        self._plan = plan
        self._contexts: dict[str, VertexContext] = {}
        self._entry_labels = {name: builder.create_label() for name in plan.vertices}
        self._turn_counts: dict[str, int] = {}
        self._halt_label: str | None = None
        self._counters: dict[Requirement, str] = {}
        self._on_satisfied: dict[Edge, list[str]] = {}
        self._on_resolved: dict[Edge, list[str]] = {}
        for name, preconditions in plan.preconditions.items():
            for number, requirement in enumerate(
                dict.fromkeys(requirement for precondition in preconditions for requirement in precondition)
            ):
                self._counters[requirement] = f"{name}#need{number}"
                counters_by_edge = self._on_resolved if requirement.count is None else self._on_satisfied
                for edge in requirement.edges:
                    counters_by_edge.setdefault(edge, []).append(self._counters[requirement])

    def lower_stages(self, on_error: str | None) -> None:
        for stage in self._plan.stages:
            if len(stage) == 1:
                self._halt_label = on_error
                exit_label = self._builder.create_label()
                self._exit_unless_ready(stage[0], exit_label)
                self._lower_vertex(stage[0], VertexContext(None), exit_label)
            else:
                self._lower_concurrent_stage(stage, on_error)

    def _lower_concurrent_stage(self, stage: list[str], on_error: str | None) -> None:
        builder = self._builder
        plan = self._plan
        self._halt_label = builder.create_label()
        end_label = builder.create_label()
        for name in stage:
            stage_predecessor_count = sum(
                plan.stage_indexes[source] == plan.stage_indexes[name] for source in plan.predecessors[name]
            )
            # Edges from earlier stages can make an eager vertex ready when its stage starts.
            starts_with_stage = stage_predecessor_count == 0 or (
                name in plan.eager_vertices and stage_predecessor_count < len(plan.predecessors[name])
            )
            self._turn_counts[name] = stage_predecessor_count + starts_with_stage
            if starts_with_stage:
                self._spawn_strand(self._entry_labels[name])
        raise_label = builder.add_outside_steps(ops.Catch(on_error), ops.Raise(Name(_FAILURE)))
        builder.add(ops.Join(), ops.Branch(_HALTED, end_label, when=False), ops.Jump(raise_label))
        for name in stage:
            self._lower_strand(name)
        builder.add_label(self._halt_label)
        with builder.branch_if(_HALTED, expected=False):
            builder.add(ops.Assign(_FAILURE, ERROR))
            for name in stage:
                self._cancel_vertex(name, pass_turn=False)
        builder.add(ops.Exit(), ops.Label(end_label), ops.Catch(on_error))

    def _lower_strand(self, name: str) -> None:
        builder = self._builder
        plan = self._plan
        exit_label = builder.create_label()
        has_lost_race = build_disjunction(
            *(is_set(Name(f"{race}#started")) for race in plan.races_by_loser.get(name, ()))
        )
        builder.add_label(self._entry_labels[name])
        if name in plan.eager_vertices:
            self._lower_eager_start(name, exit_label)
        else:
            self._exit_unless_ready(name, exit_label)
        if plan.vertices[name].uses_join:
            strand_label = builder.create_label()
            self._spawn_strand(strand_label)
            builder.add(ops.Exit(), ops.Label(strand_label))
        with builder.branch_if(_HALTED):
            builder.add(ops.Exit())
        builder.jump_if(has_lost_race, exit_label)
        context = VertexContext(
            on_error=self._halt_label,
            is_stopped=build_disjunction(_HALTED, has_lost_race),
            exit_label=exit_label,
            cancellable_variable=f"{name}#cancellable",
            is_racing=has_lost_race is not None,
        )
        self._lower_vertex(name, context, exit_label, has_lost_race)
        self._pass_turns(plan.get_stage_successors(name))

    def _build_ready_condition(self, name: str) -> Expr | None:
        def is_met(requirement: Requirement) -> Expr:
            return _has_reached(self._counters[requirement], requirement.count or len(requirement.edges))

        preconditions = [
            build_conjunction(*map(is_met, precondition)) for precondition in self._plan.preconditions[name]
        ]
        return None if None in preconditions else build_disjunction(*preconditions) or Literal(False)

    def _exit_unless_ready(self, name: str, exit_label: str) -> None:
        if ready := self._build_ready_condition(name):
            self._builder.add(ops.Branch(ready, exit_label, when=False))

    def _lower_eager_start(self, name: str, exit_label: str) -> None:
        builder = self._builder
        started = f"{name}#started"
        turns = f"{name}#turns"
        with builder.branch_if(is_set(Name(started))):
            builder.add(ops.Exit())
        with builder.branch_if(self._build_ready_condition(name) or TRUE, expected=False):
            builder.add(
                _increment_counter(turns),
                ops.Branch(_has_reached(turns, self._turn_counts[name]), exit_label),
                ops.Exit(),
            )
        builder.add(ops.Assign(started, TRUE))
        for loser in self._plan.losers_by_race.get(name, ()):
            self._cancel_vertex(loser, pass_turn=True)

    def _lower_vertex(
        self, name: str, context: VertexContext, exit_label: str, has_lost_race: Expr | None = None
    ) -> None:
        builder = self._builder
        edges = self._plan.outgoing[name]
        has_error_handler = name in self._plan.with_error_handler
        error_label = builder.create_label() if has_error_handler or has_lost_race else None
        context.on_error = error_label or self._halt_label
        self._contexts[name] = context
        builder.add(ops.Step(name, context.on_error))
        self._plan.vertices[name].body(context)
        if error_label:
            builder.add(ops.Catch(self._halt_label))
        self._signal_edges([edge for edge in edges if edge.on != "failure"])
        if error_label:
            with builder.add_handler(error_label):
                builder.jump_if(has_lost_race, exit_label)
                is_handled = build_disjunction(
                    *(edge.condition or TRUE for edge in edges if edge.on == "failure")
                )
                if is_handled != TRUE:
                    with builder.branch_if(is_handled, expected=False):
                        builder.add(ops.Jump(self._halt_label) if self._halt_label else ops.Raise(ERROR))
                self._signal_edges([edge for edge in edges if edge.on != "success"])
        builder.add_label(exit_label)
        if context.cancellable_variable and name in context.cancellable_steps:
            builder.add(ops.Assign(context.cancellable_variable, ABSENT))
        builder.add(
            *(_increment_counter(counter) for edge in edges for counter in self._on_resolved.get(edge, ()))
        )

    def _signal_edges(self, edges: list[Edge]) -> None:
        for edge in edges:
            with self._builder.branch_if(edge.condition):
                self._builder.add(*map(_increment_counter, self._on_satisfied.get(edge, ())))
                if edge.marker_variable:
                    self._builder.add(ops.Assign(edge.marker_variable, TRUE))

    def _pass_turns(self, successors: list[str]) -> None:
        """Continue the current strand at the first of `successors`, and spawn a strand for each of the others."""
        builder = self._builder
        for name in [*successors[1:], *successors[:1]]:
            last_turn = None
            if name not in self._plan.eager_vertices and self._turn_counts[name] > 1:
                builder.add(_increment_counter(f"{name}#turns"))
                last_turn = _has_reached(f"{name}#turns", self._turn_counts[name])
            with builder.branch_if(last_turn):
                if name == successors[0]:
                    builder.add(ops.Jump(self._entry_labels[name]))
                else:
                    self._spawn_strand(self._entry_labels[name])
        builder.add(ops.Exit())

    def _cancel_vertex(self, name: str, *, pass_turn: bool) -> None:
        builder = self._builder
        context = self._contexts[name]
        if inner_steps := frozenset(context.cancellable_steps) - {name}:
            builder.add(ops.Cancel(inner_steps))
        if context.cancellable_variable and context.exit_label and name in context.cancellable_steps:
            with builder.branch_if(is_set(Name(context.cancellable_variable))):
                builder.add(ops.Assign(context.cancellable_variable, ABSENT), ops.Cancel(frozenset({name})))
                if pass_turn:
                    self._spawn_strand(context.exit_label)

    def _spawn_strand(self, target: str) -> None:
        self._builder.spawn_strand(target, shield_from_cancel=bool(self._plan.losers_by_race))
