"""Renders diagrams as one Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from streamflow.diagrams import labels
from streamflow.program.model import Diagram

_SHAPES = {
    "start": "([{}])",
    "end": "([{}])",
    "state": "({})",
    "decision": "{{{{{}}}}}",
    "wait": "[/{}/]",
    "loop": "[/{}\\]",
    "fork": "[\\{}/]",
    "subflow": "[[{}]]",
    "events": ">{}]",
}
_MARKUP = re.compile(r"[^\w .,/…-]")


def render_flowchart(diagrams: Sequence[Diagram]) -> str:
    lines = ["flowchart TB"]
    for number, diagram in enumerate(diagrams):
        body = list(_iter_statements(diagram, f"f{number}n"))
        if len(diagrams) > 1:
            body = [
                f"subgraph f{number}[{_quote_lines(labels.split_label(diagram.id))}]",
                *(f"  {statement}" for statement in body),
                "end",
            ]
        lines += [f"  {statement}" for statement in body]
    return "\n".join(lines) + "\n"


def _iter_statements(diagram: Diagram, prefix: str) -> Iterator[str]:
    """Yields the node and edge statements. Node ids are generated, since a step name can be a Mermaid keyword."""
    names = {node.id: f"{prefix}{number}" for number, node in enumerate(diagram.nodes)}
    for node in diagram.nodes:
        lines = labels.split_node_label(node)
        yield names[node.id] + (_SHAPES.get(node.kind, "[{}]") if lines else "(({}))").format(
            _quote_lines(lines)
        )
    for edge in diagram.edges:
        if edge.source in names and edge.target in names:
            arrow = "-->" if edge.kind == "next" else "-.->"
            label = labels.split_label(edge.label or ("" if edge.kind == "next" else edge.kind))
            yield f"{names[edge.source]} {arrow}{f'|{_quote_lines(label)}|' if label else ''} {names[edge.target]}"


def _quote_lines(lines: list[str]) -> str:
    escaped = (_MARKUP.sub(lambda match: f"#{ord(match[0])};", line) for line in lines)
    return f'"{"<br>".join(escaped) or " "}"'
