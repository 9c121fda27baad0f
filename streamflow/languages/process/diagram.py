"""Builds the ``Diagram`` of a process. The steps of each edge segment are included inline."""

from __future__ import annotations

from streamflow.languages.process.model import Node, Process
from streamflow.languages.process.segments import get_flow_id
from streamflow.languages.process.step_types import TYPES
from streamflow.program.model import Diagram

_START = "#start"
_EDGES = {
    "on_true": ("true", "next"),
    "on_false": ("false", "next"),
    "on_failure": ("failure", "error"),
    "on_timeout": ("timeout", "timeout"),
    "resume_step": ("resume", "next"),
}


def build_diagram(process: Process, emits: list[str]) -> Diagram:
    nodes = [Diagram.Node(_START, "start", process.key)]
    edges = list[Diagram.Edge]()
    awaited_events = []

    def add_graph(graph: list[Node], flow: str, entry: str, prefix: str) -> None:
        edges.extend(
            Diagram.Edge(entry, prefix + first.id, "on the edge" if prefix else "") for first in graph[:1]
        )
        for node in graph:
            name = prefix + node.id
            shape = node.kind.shape if node.type in TYPES else "task"
            label = str(node.fields.get("label") or f"{node.id}: {node.type}")
            nodes.append(Diagram.Node(name, shape, label, (flow, node.id)))
            diverges = {"on_failure", "on_timeout"} & node.transitions.keys()
            for transition, target in node.transitions.items():
                label, kind = _EDGES.get(transition, ("success" if diverges else "", "next"))
                edges.append(Diagram.Edge(name, prefix + target, label, kind))
            if node.type == "wait_event":
                awaited_events.append(str(node.fields.get("event_type")))
            add_graph(node.steps, get_flow_id(process, node), name, f"{name}/")

    add_graph(
        process.nodes, get_flow_id(process, None) if process.placement == "edge" else process.key, _START, ""
    )
    return Diagram(
        process.key,
        "process",
        tuple(nodes),
        tuple(edges),
        str(process.document.get("description") or ""),
        tuple(dict.fromkeys([process.key, *awaited_events])),
        tuple(dict.fromkeys([*emits, f"{process.key}.completed", f"{process.key}.failed"])),
    )
