"""Builds the overview diagram, which shows the events and calls between an app's flows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from streamflow.program.model import Diagram, Program
from streamflow.program.ops import CallFlow


def build_overview(program: Program) -> Diagram:
    """Returns the overview of ``program``. The id of a flow's node is its index in ``program.diagrams``."""
    listeners: dict[str, list[int]] = defaultdict(list)
    for number, diagram in enumerate(program.diagrams):
        for event in dict.fromkeys(diagram.consumes):
            listeners[event].append(number)
    patterns = [name for name in listeners if "*" in name]
    labels: dict[tuple[int, int], list[str]] = defaultdict(list)
    unconsumed: dict[int, list[str]] = defaultdict(list)
    supplied = set()
    for number, diagram in enumerate(program.diagrams):
        for event in diagram.emits:
            names = [name for name in (event, *patterns) if name in listeners and fnmatchcase(event, name)]
            supplied.update(names)
            for listener in {listener for name in names for listener in listeners[name]}:
                labels[number, listener].append(event)
            if not names:
                unconsumed[number].append(event)
    for pair in dict.fromkeys(_iter_calls(program)):
        labels[pair].append("calls")

    nodes: list[Diagram.Node] = []
    edges = [
        Diagram.Edge(str(source), str(target), "\n".join(names)) for (source, target), names in labels.items()
    ]
    for number, diagram in enumerate(program.diagrams):
        nodes.append(Diagram.Node(str(number), "subflow", f"{diagram.id}\n{diagram.language}"))
        if outside := [event for event in dict.fromkeys(diagram.consumes) if event not in supplied]:
            nodes.append(Diagram.Node(f"{number} in", "events", "\n".join(outside)))
            edges.append(Diagram.Edge(f"{number} in", str(number)))
        if unconsumed[number]:
            nodes.append(Diagram.Node(f"{number} out", "events", "\n".join(unconsumed[number])))
            edges.append(Diagram.Edge(str(number), f"{number} out"))
    return Diagram("events", "", tuple(nodes), tuple(edges), "The events and calls between flows")


def _iter_calls(program: Program) -> Iterator[tuple[int, int]]:
    numbers = {diagram.id: number for number, diagram in enumerate(program.diagrams)}
    for flow in program.flows:
        if (caller := numbers.get(flow.id.partition("#")[0])) is not None and "#http" not in flow.id:
            for op in flow.ops:
                if isinstance(op, CallFlow) and op.flow in numbers:
                    yield caller, numbers[op.flow]
