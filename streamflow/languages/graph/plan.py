"""Static analysis of a graph, which removes run-time checks from the lowered flow."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce

from streamflow.languages.graph.model import Edge, Precondition, Requirement, Vertex
from streamflow.languages.graph.order import TopologicalOrder


class GraphPlan:
    """The stages, races and remaining run-time preconditions of an acyclic graph."""

    def __init__(self, vertices: Sequence[Vertex], edges: Iterable[Edge]) -> None:
        self.vertices = {vertex.id: vertex for vertex in vertices}
        self.outgoing: dict[str, list[Edge]] = {name: [] for name in self.vertices}
        self.predecessors: dict[str, dict[str, None]] = {name: {} for name in self.vertices}
        self.with_error_handler: set[str] = set()
        for edge in edges:
            self.outgoing[edge.source].append(edge)
            self.predecessors[edge.target][edge.source] = None
            if edge.on == "failure":
                self.with_error_handler.add(edge.source)
        self._order = TopologicalOrder(self.predecessors)

        self.eager_vertices = {vertex.id for vertex in vertices if not self._is_waiting_for_all(vertex)}
        """The vertices that may start while one of their predecessors is unresolved."""
        self._resolved_masks: dict[str, int] = {}
        for name in self._order.names:
            self._resolved_masks[name] = self._compute_resolved_mask(self.vertices[name])

        self.stages = self._split_into_stages()
        """Each stage starts when the previous stage has ended. A stage with one vertex needs no extra strand."""
        self.stage_indexes = {
            name: stage_index for stage_index, stage in enumerate(self.stages) for name in stage
        }

        self.losers_by_race = {
            vertex.id: self._find_race_losers(vertex.id) for vertex in vertices if vertex.is_race
        }
        self.races_by_loser: dict[str, list[str]] = {}
        for race, losers in self.losers_by_race.items():
            for loser in losers:
                self.races_by_loser.setdefault(loser, []).append(race)

        self._always_run: set[str] = set()
        self.preconditions: dict[str, tuple[Precondition, ...]] = {}
        """Each vertex's preconditions, without the requirements that are always met when they are checked."""
        for name in self._order.names:
            self._simplify_preconditions(self.vertices[name])

    def get_stage_successors(self, name: str) -> list[str]:
        """Return the successors of the vertex `name` that are in the same stage."""
        targets = dict.fromkeys(edge.target for edge in self.outgoing[name])
        return [target for target in targets if self.stage_indexes[target] == self.stage_indexes[name]]

    def _is_waiting_for_all(self, vertex: Vertex) -> bool:
        predecessor_count = len(self.predecessors[vertex.id])
        return predecessor_count == 0 or all(
            predecessor_count == 1
            or any(
                requirement.count is None and len(_get_sources(requirement)) == predecessor_count
                for requirement in precondition
            )
            for precondition in vertex.preconditions
        )

    def _compute_resolved_mask(self, vertex: Vertex) -> int:
        def get_source_masks(sources: Iterable[str]) -> list[int]:
            return [self._resolved_masks[source] | self._order.get_bit(source) for source in sources]

        def get_requirement_mask(requirement: Requirement) -> int:
            masks = get_source_masks(_get_sources(requirement)) or [0]
            return reduce(operator.or_ if requirement.count is None else operator.and_, masks)

        if vertex.id not in self.eager_vertices:
            return reduce(operator.or_, get_source_masks(self.predecessors[vertex.id]), 0)
        return reduce(
            operator.and_,
            (
                reduce(operator.or_, map(get_requirement_mask, precondition), 0)
                for precondition in vertex.preconditions
            ),
        )

    def _split_into_stages(self) -> list[list[str]]:
        """Split the topological order at each index where all later vertices wait for all earlier vertices."""
        names = self._order.names
        stages: list[list[str]] = []
        common_mask = -1
        end = len(names)
        for index in reversed(range(len(names))):
            common_mask &= self._resolved_masks[names[index]]
            earlier_mask = (1 << index) - 1
            if common_mask & earlier_mask == earlier_mask:
                stages.append(names[index:end])
                end = index
        return stages[::-1]

    def _find_race_losers(self, race: str) -> list[str]:
        """Return the vertices that may be unfinished when `race` starts and whose success leads only to it."""
        losers: list[str] = []
        other_targets: dict[str, set[str]] = {}
        pending = [race]
        while pending:
            name = pending.pop()
            for source in self.predecessors[name]:
                if (
                    self._resolved_masks[race] & self._order.get_bit(source)
                    or self.stage_indexes[source] < self.stage_indexes[race]
                ):
                    continue
                if source not in other_targets:
                    other_targets[source] = {
                        edge.target for edge in self.outgoing[source] if edge.on != "failure"
                    }
                    other_targets[source] = other_targets[source] or {
                        edge.target for edge in self.outgoing[source]
                    }
                if name in other_targets[source]:
                    other_targets[source].remove(name)
                    if not other_targets[source]:
                        losers.append(source)
                        pending.append(source)
        return losers

    def _simplify_preconditions(self, vertex: Vertex) -> None:
        def is_always_satisfied(edge: Edge) -> bool:
            has_expected_outcome = edge.on == "end" or edge.source not in self.with_error_handler
            return has_expected_outcome and edge.source in self._always_run and edge.condition is None

        def get_runtime_requirements(precondition: Precondition) -> Precondition:
            return tuple(
                requirement
                for requirement in precondition
                if requirement.count and sum(map(is_always_satisfied, requirement.edges)) < requirement.count
            )

        preconditions = tuple(map(get_runtime_requirements, vertex.preconditions))
        if () in preconditions and vertex.id not in self.races_by_loser:
            self._always_run.add(vertex.id)
        self.preconditions[vertex.id] = (
            vertex.preconditions if vertex.id in self.eager_vertices else preconditions
        )


def _get_sources(requirement: Requirement) -> set[str]:
    return {edge.source for edge in requirement.edges}
