"""Topological order, cycle detection and ancestry for a graph given as a map from name to predecessors."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

Predecessors = Mapping[str, Iterable[str]]


def find_cycle(predecessors: Predecessors) -> list[str] | None:
    """Return a cycle in edge order, with its first name repeated at the end, or None if the graph is acyclic."""
    try:
        TopologicalSorter(predecessors).prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def describe_cycle(cycle: list[str]) -> str:
    return " -> ".join(cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-5:]])


class TopologicalOrder:
    """The order of an acyclic graph. Ancestor sets are bit masks, so that queries on large graphs are fast."""

    def __init__(self, predecessors: Predecessors) -> None:
        sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(predecessors, ()))
        for name, sources in predecessors.items():
            sorter.add(name, *sources)
        self.names = list(sorter.static_order())
        self.indexes = {name: index for index, name in enumerate(self.names)}
        self._ancestors: dict[str, int] = {}
        for name in self.names:
            self._ancestors[name] = 0
            for source in predecessors[name]:
                self._ancestors[name] |= self._ancestors[source] | self.get_bit(source)

    def get_bit(self, name: str) -> int:
        return 1 << self.indexes[name]

    def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return bool(self._ancestors[descendant] & self.get_bit(ancestor))

    def remove_ancestors(self, names: Collection[str]) -> list[str]:
        """Return the members of `names` that are not an ancestor of another member."""
        ancestor_mask = 0
        for name in names:
            ancestor_mask |= self._ancestors[name]
        return [name for name in names if not ancestor_mask & self.get_bit(name)]
