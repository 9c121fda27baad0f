"""Determines where each node runs: in the main graph, or nested in another node."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from streamflow.findings import Findings
from streamflow.languages.harness.document import Document, Node
from streamflow.languages.harness.markup import Element

MAX_NESTING = 16
MAX_PLACEMENTS = 50_000

Role = Literal["main", "body", "handler", "undo"]


@dataclass(slots=True, eq=False)
class Placement:
    """One occurrence of a node. A node that is the body of two loops has two placements."""

    node: Node
    role: Role
    vertex: str
    """The id of the main-graph node that contains this placement."""
    roles: frozenset[Role]
    """The role of this placement and the roles of all enclosing placements."""
    loop_variables: frozenset[str]
    """The names of the loop variables that are in scope."""
    body: Placement | None = None
    handlers: list[tuple[Element, Placement]] = field(default_factory=list)
    """The error edges and their targets. Inside a loop, they are followed for each failed iteration."""
    undos: list[tuple[Element, Placement]] = field(default_factory=list)


class _PlacementLimitError(Exception):
    """The document exceeds `MAX_NESTING` or `MAX_PLACEMENTS`."""


class Placements:
    def __init__(self, document: Document, findings: Findings) -> None:
        self._document = document
        self._findings = findings
        self._placement_count = 0
        self.is_complete = True
        self.by_node: dict[str, list[Placement]] = {name: [] for name in document.nodes}
        self.bodies = {node.body for node in document.nodes.values() if node.body}
        self.compensators = {edge["to"] for edge in document.edges if edge["type"] == "compensation"}
        nested_nodes = self.bodies | self.compensators
        nested_nodes -= {edge["to"] for edge in document.edges if edge["type"] == "error"}
        self.main: dict[str, Placement] = {}
        for node in document.nodes.values():
            try:
                if node.id not in nested_nodes:
                    self.main[node.id] = self._place_node(node, "main", None, ())
            except _PlacementLimitError as error:
                message = f'the node "{node.id}" exceeds a limit: {error}'
                node.element.report_finding(findings, "HX-1001", message)
                self.is_complete = False
                return

    def _place_node(
        self, node: Node, role: Role, outer: Placement | None, ancestors: tuple[str, ...]
    ) -> Placement:
        self._placement_count += 1
        if len(ancestors) > MAX_NESTING or self._placement_count > MAX_PLACEMENTS:
            raise _PlacementLimitError(
                f"{len(ancestors)} nested loops and handlers (limit {MAX_NESTING}), "
                f"{self._placement_count:,} node uses in total (limit {MAX_PLACEMENTS:,})"
            )
        placement = Placement(node, role, node.id, frozenset({role}), frozenset())
        if outer:
            placement.vertex = outer.vertex
            placement.roles = outer.roles | {role}
            placement.loop_variables = outer.loop_variables
            if role == "body" and outer.node.loop:
                placement.loop_variables |= {outer.node.loop["var"], outer.node.loop["indexVar"]}
        self.by_node[node.id].append(placement)
        ancestors = (*ancestors, node.id)
        nodes = self._document.nodes

        def place_targets(edge_type: str, role: Role) -> list[tuple[Element, Placement]]:
            edges = [edge for edge in node.get_outgoing_edges(edge_type) if edge["to"] not in ancestors]
            return [(edge, self._place_node(nodes[edge["to"]], role, placement, ancestors)) for edge in edges]

        if node.body in ancestors:
            node.element.report_finding(
                self._findings, "HX-3003", f'the loop "{node.id}" is nested in its own body "{node.body}"'
            )
        elif node.body:
            placement.body = self._place_node(nodes[node.body], "body", placement, ancestors)
        if role in ("body", "handler"):
            placement.handlers = place_targets("error", "handler")
        if "undo" not in placement.roles:
            placement.undos = place_targets("compensation", "undo")
        return placement
