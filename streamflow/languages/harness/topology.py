"""The main graph of a document: the links between its nodes, and each node's start preconditions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from streamflow.expressions.tree import Expr, Literal, Name, make_call
from streamflow.findings import Findings
from streamflow.languages.graph.expressions import is_set
from streamflow.languages.graph.model import Edge, Precondition, Requirement
from streamflow.languages.graph.order import TopologicalOrder, describe_cycle, find_cycle
from streamflow.languages.harness.document import Document, Node
from streamflow.languages.harness.expressions import build_condition
from streamflow.languages.harness.markup import Element
from streamflow.languages.harness.placement import Placement, Placements


def get_route_variable(decision: str) -> str:
    return f"{decision}#to"


def get_handler_marker(handler: str) -> str:
    return f"{handler}#ran"


def get_edge_marker(edge: Element) -> str | None:
    """Return the variable that is set when the conditional data edge `edge` is satisfied, or None."""
    return f"{edge['to']}?{edge['toPort']}" if edge["type"] == "data" and edge["condition"] else None


@dataclass(frozen=True, slots=True, eq=False)
class Link:
    """An edge or a decision case, connecting the main-graph nodes that contain its source and target."""

    element: Element
    kind: str
    """The edge's type, or `route` for a decision case."""
    source: Placement
    target: Placement

    def to_edge(self) -> Edge:
        element = self.element
        source = self.source
        conditions: list[Expr] = []
        if "handler" in source.roles:
            conditions.append(is_set(Name(get_handler_marker(source.node.id))))
        if self.kind == "route":
            conditions.append(
                make_call("_==_", Name(get_route_variable(source.node.id)), Literal(element["to"]))
            )
        if element["condition"]:
            conditions.append(build_condition(element["condition"]))
        conjunction: Expr | None = None
        for term in reversed(conditions):
            conjunction = make_call("_?_:_", term, conjunction, Literal(False)) if conjunction else term
        ends = (source.vertex, self.target.vertex)
        if self.kind == "error":
            return Edge(*ends, "failure", conjunction)
        on_end = self.kind == "dependency" or "handler" in source.roles
        return Edge(*ends, "end" if on_end else "success", conjunction, get_edge_marker(element))


class Topology:
    def __init__(self, document: Document, placements: Placements, findings: Findings) -> None:
        self._document = document
        self.placements = placements
        self._findings = findings
        self._ignored_edges: set[Element] = set()
        self.incoming: dict[str, list[Link]] = {name: [] for name in placements.main}
        for node in document.nodes.values():
            for link in self._iter_links_from(node):
                self.incoming[link.target.vertex].append(link)
        self._check_quorums()
        self.start_nodes = self._find_start_nodes()
        self.order = self._sort_vertices()
        """The order of the main graph, or None if the graph has a cycle."""
        for name in self.start_nodes:
            self.incoming[name] = []
        if self.order:
            self._check_reachability(self.order)

    def build_preconditions(self, name: str) -> tuple[list[Edge], tuple[Precondition, ...]]:
        """Return the incoming edges of the main-graph node `name`, and the preconditions for starting it."""
        edges = {link: link.to_edge() for link in self.incoming[name]}
        node = self._document.nodes[name]

        def select_edges(*kinds: str) -> tuple[Edge, ...]:
            return tuple(edge for link, edge in edges.items() if link.kind in kinds)

        required: dict[Element, tuple[Edge, ...]] = {}
        optional: list[Edge] = []
        for link, edge in edges.items():
            if link.kind == "data" and link.target.node.is_input_required(link.element["toPort"]):
                required[link.element] = (*required.get(link.element, ()), edge)
            elif link.kind == "data":
                optional.append(edge)

        preconditions: list[Precondition] = [()] if name in self.start_nodes else []
        forward = select_edges("control", "route", "data", "dependency")
        control = select_edges("control", "route")
        policy = node.element["joinPolicy"]
        if control or (forward and not self._is_error_handler(node)):
            requirements = [Requirement(forward, node.element["quorum"] if policy == "quorum" else 1)]
            if policy == "all":
                requirements = [Requirement(forward)] + ([] if control or required else requirements)
            if control:
                # A node with control edges never starts through required data or dependency edges alone.
                requirements.append(
                    Requirement(
                        select_edges("route") or (*control, *(optional if policy != "all" else ())), 1
                    )
                )
            preconditions.append((*requirements, *(Requirement(copies, 1) for copies in required.values())))
        if failures := select_edges("error"):
            input_edges = select_edges("data", "dependency")
            preconditions.append(
                (Requirement(failures, 1), *([Requirement(input_edges)] if input_edges else []))
            )
        return list(edges.values()), tuple(preconditions)

    def _is_error_handler(self, node: Node) -> bool:
        return any(edge["type"] == "error" and edge not in self._ignored_edges for edge in node.incoming)

    def _iter_links_from(self, node: Node) -> Iterator[Link]:
        routes = {case["to"]: case for case in node.routes}
        routes |= {edge["to"]: edge for edge in node.get_outgoing_edges("control") if edge["to"] in routes}
        other_edges = [
            edge
            for edge in node.outgoing
            if edge["type"] != "compensation" and routes.get(edge["to"]) is not edge
        ]
        sources = [
            placement for placement in self.placements.by_node[node.id] if "undo" not in placement.roles
        ]
        for element in (*routes.values(), *other_edges):
            kind = "route" if routes.get(element["to"]) is element else element["type"]
            for target in self._resolve_targets(node, element, kind):
                if kind == "error":
                    yield from (
                        Link(element, kind, source, target) for source in sources if source.role == "main"
                    )
                elif target.role == "main" or all(source.vertex != target.vertex for source in sources):
                    # An edge from a loop's body to the loop only marks the end of an iteration, and is skipped.
                    inside = [
                        source
                        for source in sources
                        if source.role != "main" and source.vertex == target.vertex
                    ]
                    yield from (
                        Link(element, kind, source, target) for source in sources if source not in inside
                    )

    def _resolve_targets(self, source: Node, element: Element, kind: str) -> list[Placement]:
        name = element["to"]
        placements = self.placements
        if kind != "error" and name in placements.compensators:
            message = f'the node "{name}" is a compensation, so it cannot be the target of a {kind} edge'
            element.report_finding(
                self._findings, "HX-2005", message, 'read values with value="${...}"', attribute="to"
            )
            return []
        if kind not in ("error", "data") and name in placements.bodies:
            if source.body != name:
                message = f'the node "{name}" is a loop body, so it cannot be the target of a {kind} edge'
                element.report_finding(
                    self._findings, "HX-3004", message, "target the loop node instead", attribute="to"
                )
            return []
        roles = {"main", "body"} if kind == "data" else {"main"}
        return [placement for placement in placements.by_node[name] if placement.roles <= roles]

    def _check_quorums(self) -> None:
        for name, links in self.incoming.items():
            element = self._document.nodes[name].element
            count = len({link.element for link in links if link.kind != "error"})
            if element["joinPolicy"] == "quorum" and (element["quorum"] or 0) > count:
                message = (
                    f'the node "{name}" has quorum="{element["quorum"]}" but only {count} incoming edge(s)'
                )
                element.report_finding(self._findings, "HX-2402", message, attribute="quorum")

    def _find_start_nodes(self) -> dict[str, None]:
        root = self._document.root
        nodes = self._document.nodes
        if entry := root["entry"]:
            if entry in self.placements.bodies or entry in self.placements.compensators:
                code = "HX-3004" if entry in self.placements.bodies else "HX-2005"
                root.report_finding(
                    self._findings,
                    code,
                    f'entry="{entry}" names a node that runs only inside another node',
                    attribute="entry",
                )
                return {}
            return {entry: None}
        starts = [
            name
            for name, links in self.incoming.items()
            if not links and not self._is_error_handler(nodes[name])
        ]
        if not starts:
            root.report_finding(
                self._findings,
                "HX-3001",
                "the document has no start node: every node has an incoming edge",
                "set the entry attribute",
            )
        return dict.fromkeys(starts)

    def _get_predecessors(self, *, include_error_edges: bool) -> dict[str, list[str]]:
        return {
            name: [link.source.vertex for link in links if include_error_edges or link.kind != "error"]
            for name, links in self.incoming.items()
        }

    def _sort_vertices(self) -> TopologicalOrder | None:
        if cycle := find_cycle(self._get_predecessors(include_error_edges=False)):
            link = next(link for link in self.incoming[cycle[1]] if link.source.vertex == cycle[0])
            message = f"the edges form a cycle: {describe_cycle(cycle)}"
            link.element.report_finding(self._findings, "HX-3003", message, "to repeat work, use a loop node")
            return None
        forward = TopologicalOrder(self._get_predecessors(include_error_edges=False))
        for name, links in self.incoming.items():
            self._ignore_error_links(
                [
                    link
                    for link in links
                    if name in self.start_nodes or forward.is_ancestor(name, link.source.vertex)
                ]
            )
        while cycle := find_cycle(self._get_predecessors(include_error_edges=True)):
            links = [
                link
                for source, target in pairwise(cycle)
                for link in self.incoming[target]
                if link.source.vertex == source
            ]
            self._ignore_error_links(links)
        return TopologicalOrder(self._get_predecessors(include_error_edges=True))

    def _ignore_error_links(self, links: list[Link]) -> None:
        """Ignore the error edges in `links`. Each closes a cycle, so following it would run its target twice."""
        for link in links:
            if link.kind == "error":
                self.incoming[link.target.vertex].remove(link)
                self._ignored_edges.add(link.element)
                message = (
                    f'the error edge to "{link.target.node.id}" is never followed, because it closes a cycle'
                )
                hint = "a node runs at most once; to repeat it, use <retry> or a loop"
                link.element.report_finding(self._findings, "HX-3003", message, hint, severity="warning")

    def _check_reachability(self, order: TopologicalOrder) -> None:
        reached = set(self.start_nodes)
        for name in order.names:
            if any(link.source.vertex in reached for link in self.incoming[name]):
                reached.add(name)
        for name, node in self._document.nodes.items():
            if all(placement.vertex not in reached for placement in self.placements.by_node[name]):
                node.element.report_finding(
                    self._findings,
                    "HX-3005",
                    f'the node "{name}" is unreachable from the start nodes',
                    severity="warning",
                )
