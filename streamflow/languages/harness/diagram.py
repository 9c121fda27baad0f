"""Builds the diagram of a HarnessXML document."""

from __future__ import annotations

from streamflow.languages.harness.decisions import get_decision_event_type
from streamflow.languages.harness.document import Document
from streamflow.languages.harness.markup import Element
from streamflow.program.model import Diagram

_NODE_KINDS = {
    "source": "start",
    "sink": "end",
    "decision": "decision",
    "loop": "loop",
    "parallel": "fork",
    "barrier": "fork",
    "subworkflow": "subflow",
    "wait": "wait",
    "human": "wait",
}
_EDGE_KINDS = {"error": "error", "compensation": "undo"}


def build_diagram(document: Document) -> Diagram:
    nodes: list[Diagram.Node] = []
    labels: dict[tuple[str, str, str], list[str]] = {}
    consumes = [document.id]
    for name, node in document.nodes.items():
        kind = _NODE_KINDS.get(node.type, "task")
        nodes.append(Diagram.Node(name, kind, node.element["name"] or name, (document.id, name)))
        for case in node.routes:
            labels.setdefault((name, case["to"], "next"), []).append(
                _get_expression_source(case, "when") or "otherwise"
            )
        if node.loop and node.body:
            labels.setdefault((name, node.body, "next"), []).append(node.loop["kind"])
        consumes += [wait["event"] for wait in node.element.find_all("wait") if wait["event"]]
        if node.type == "human":
            consumes.append(get_decision_event_type(document.id, name))
    for edge in document.edges:
        label = _get_expression_source(edge, "condition") or {
            "data": edge["fromPort"],
            "dependency": "after",
        }.get(edge["type"])
        labels.setdefault((edge["from"], edge["to"], _EDGE_KINDS.get(edge["type"], "next")), []).append(
            label or ""
        )
    edges = tuple(
        Diagram.Edge(source, target, ", ".join(filter(None, texts)), kind)
        for (source, target, kind), texts in labels.items()
    )
    emits = (f"{document.id}.completed", f"{document.id}.failed")
    name = document.root["name"] or ""
    return Diagram(document.id, "harness", tuple(nodes), edges, name, tuple(dict.fromkeys(consumes)), emits)


def _get_expression_source(element: Element, attribute: str) -> str:
    return element.raw_attributes.get(attribute, "").strip().removeprefix("${").removesuffix("}")
