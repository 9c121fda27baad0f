"""Graph diagnostics: unreachable nodes, missing failure paths, missing terminals and unbounded cycles.

A cycle is bounded by a branch that exits it and reads the time or a variable that the cycle writes. A wait
also bounds a cycle, if the cycle has such a branch or an exit that depends on an external result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from streamflow.findings import Findings
from streamflow.languages.process.model import Node, Process
from streamflow.languages.process.step_types import TERMINALS, TYPES

Reads = Mapping[Node, set[str] | None]
"""The variables that each branch reads, or ``None`` if its result can change without a variable changing."""

_SELF_CONTAINED = frozenset({"set_variable", "branch", "goto", "wait_duration", "wait_until", "emit_event"})


def check_process(process: Process, reads: Reads, findings: Findings) -> None:
    reached = _check_graph(process.nodes, reads, findings, has_outer_handler=False)
    if reached and not any(node.type in TERMINALS for node in reached):
        message = f'"{process.key}" never reaches complete, fail or enter_reconciliation'
        findings.error(
            "process.no_terminal", process.location, message, "add a complete node", process.anchor
        )
    for segment in process.segments:
        _check_graph(segment.steps, reads, findings, has_outer_handler="on_failure" in segment.fields)


def _check_graph(
    nodes: list[Node], reads: Reads, findings: Findings, *, has_outer_handler: bool
) -> list[Node]:
    by_id = {node.id: node for node in nodes}
    successors = {node: [by_id[target] for target in node.transitions.values()] for node in nodes}
    visited = set(_traverse_postorder(nodes[:1], successors))
    for node in nodes:
        if node not in visited:
            message = f'"{node.id}" cannot be reached from "{nodes[0].id}"'
            findings.error("node.unreachable", node.location, message, None, node.build_anchor())
        handled = has_outer_handler or "on_failure" in node.fields or "on_timeout" in node.fields
        if node.type in TYPES and node.kind.needs_failure_path and not handled:
            message = f'"{node.id}" has an external side effect but no failure transition'
            hint = "add on_failure or on_timeout"
            findings.error(
                "side_effect.failure_path_missing", node.location, message, hint, node.build_anchor()
            )
    reached = [node for node in nodes if node in visited]
    for cycle in _find_unbounded_cycles(reached, successors, reads):
        names = ", ".join(node.id for node in cycle[:8]) + (", ..." if len(cycle) > 8 else "")
        hint = "count the iterations in a variable, and exit through a branch that reads it"
        message = f"the cycle through {names} has no exit condition"
        findings.error("process.unbounded_cycle", cycle[0].location, message, hint, cycle[0].build_anchor())
    return reached


def _find_unbounded_cycles(
    nodes: list[Node], successors: dict[Node, list[Node]], reads: Reads
) -> Iterator[list[Node]]:
    pending = _find_cycles(nodes, successors)
    while pending:
        cycle = pending.pop()
        members = set(cycle)
        written = {name for node in cycle for name in node.written_variables}
        exits = [node for node in cycle if node.can_finish or not members.issuperset(successors[node])]
        bounds = {
            node
            for node in exits
            if node.type == "branch" and ((names := reads.get(node)) is None or names & written)
        }
        if bounds or any(node.type not in _SELF_CONTAINED for node in exits):
            bounds.update(node for node in cycle if _is_wait_node(node))
        if bounds:
            pending += _find_cycles([node for node in cycle if node not in bounds], successors)
        else:
            yield cycle


def _is_wait_node(node: Node) -> bool:
    return node.type in TYPES and (node.kind.shape == "wait" or node.fields.get("wait") is True)


def _find_cycles(nodes: list[Node], successors: dict[Node, list[Node]]) -> list[list[Node]]:
    """Return the strongly connected components with a cycle, each in source order (Kosaraju's algorithm)."""
    position = {node: index for index, node in enumerate(nodes)}
    forward = {node: [target for target in successors[node] if target in position] for node in nodes}
    backward: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node, targets in forward.items():
        for target in targets:
            backward[target].append(node)
    assigned: set[Node] = set()
    cycles = []
    for root in reversed(_traverse_postorder(nodes, forward)):
        component = _traverse_postorder([root], backward, assigned)
        if len(component) > 1 or (component and root in forward[root]):
            cycles.append(sorted(component, key=position.__getitem__))
    return cycles


def _traverse_postorder(
    roots: list[Node], successors: dict[Node, list[Node]], visited: set[Node] | None = None
) -> list[Node]:
    visited = set() if visited is None else visited
    postorder = []
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, targets = stack[-1]
        target = next((successor for successor in targets if successor not in visited), None)
        if target is not None:
            visited.add(target)
            stack.append((target, iter(successors[target])))
        else:
            stack.pop()
            if node is not None:
                postorder.append(node)
    return postorder
