"""Builds the diagram of a Wiring definition."""

from __future__ import annotations

from streamflow.languages.graph.order import TopologicalOrder
from streamflow.languages.wiring.model import Scope, Wiring
from streamflow.program.model import Diagram

_START = "(start)"
_END = "(end)"


def build_diagram(wiring: Wiring) -> Diagram:
    nodes = [Diagram.Node(_START, "start", wiring.event)]
    edges: list[Diagram.Edge] = []

    def add_scope(scope: Scope, flow: str, prefix: str, start: str, label: str) -> list[str]:
        """Add the nodes and edges of `scope`, and return the steps that no other step depends on."""
        order = TopologicalOrder({name: step.dependencies for name, step in scope.steps.items()})
        for name in order.names:
            step = scope.steps[name]
            node = prefix + name
            text = f"{name}: {step.activity.name}" if step.activity else name
            nodes.append(Diagram.Node(node, "loop" if step.loop else "task", text, (flow, name)))
            direct = [prefix + dependency for dependency in order.remove_ancestors(step.dependencies)]
            condition = "when" if step.when else ""
            edges.extend(Diagram.Edge(source, node, condition) for source in direct)
            if not direct:
                edges.append(Diagram.Edge(start, node, label or condition))
            if step.body and step.loop:
                add_scope(step.body, f"{flow}#{name}", f"{node}.", node, f"each {step.loop.item.name}")
            if step.undo:
                nodes.append(Diagram.Node(f"{node} undo", "task", step.undo.name))
                edges.append(Diagram.Edge(node, f"{node} undo", "undo", "undo"))
        return order.remove_ancestors(scope.steps)

    final_steps = add_scope(wiring.scope, wiring.id, "", _START, "")
    nodes.append(Diagram.Node(_END, "end", f"{wiring.id}.completed"))
    edges.extend(Diagram.Edge(source, _END) for source in final_steps or [_START])
    emits = (f"{wiring.id}.completed", f"{wiring.id}.failed")
    return Diagram(
        wiring.id, "wiring", tuple(nodes), tuple(edges), wiring.description, (wiring.event,), emits
    )
