"""Builds the ``Diagram`` of an Event Script flow, with one node per task."""

from __future__ import annotations

from streamflow.languages.eventscript.checks import iter_task_references
from streamflow.languages.eventscript.flow_file import RETRY, FlowFile, Task
from streamflow.program.model import Diagram

START = "#start"
END = "#end"
_NODE_KINDS = {"decision": "decision", "parallel": "fork", "fork": "fork", "pipeline": "loop"}


def _build_edges(flow: FlowFile, task: Task) -> list[Diagram.Edge]:
    name = task.name
    edges = [Diagram.Edge(name, END)] if task.execution == "end" else []
    if task.execution == "decision":
        for index in range(len(task.next)):
            options = task.get_alternatives(index)
            retried = [
                other.name
                for other in flow.tasks.values()
                if flow.get_handler_name(other) == name and RETRY in options
            ]
            edges += [Diagram.Edge(name, target, "retry") for target in retried]
            edges += [
                Diagram.Edge(name, target, str(index + 1)) for target in options if target not in retried
            ]
    elif task.join:
        label = f"each of {task.fields.get_text('source')}" if task.source else ""
        for branch in task.next:
            edges += [Diagram.Edge(name, branch, label), Diagram.Edge(branch, task.join, "join")]
    else:
        steps = enumerate(task.pipeline, 1)
        edges += [Diagram.Edge(name, step, f"step {number}") for number, step in steps]
        edges += [
            Diagram.Edge(name, target)
            for field_name, target, _ in iter_task_references(task)
            if field_name == "next"
        ]
    if handler := flow.get_handler_name(task):
        edges.append(Diagram.Edge(name, handler, kind="error"))
    return edges


def build_diagram(flow: FlowFile) -> Diagram:
    nodes = [Diagram.Node(START, "start", flow.id), Diagram.Node(END, "end")]
    edges = [Diagram.Edge(START, flow.first_task)]
    for task in flow.tasks.values():
        kind = _NODE_KINDS.get(task.execution, "subflow" if task.sub_flow else "task")
        nodes.append(Diagram.Node(task.name, kind, task.name, (flow.id, task.name)))
        edges += _build_edges(flow, task)
    node_ids = {node.id for node in nodes}
    valid_edges = tuple(edge for edge in edges if edge.source in node_ids and edge.target in node_ids)
    emits = (f"{flow.id}.completed", f"{flow.id}.failed")
    return Diagram(flow.id, "eventscript", tuple(nodes), valid_edges, flow.description, (flow.id,), emits)
