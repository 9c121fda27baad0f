"""Lowers a valid document to one flow for its main graph and one flow for each compensation."""

from __future__ import annotations

from functools import cache, partial

from streamflow.expressions.tree import Name, make_record
from streamflow.languages.graph.capture import capture_outer_variables
from streamflow.languages.graph.model import Edge, Vertex, VertexContext
from streamflow.languages.graph.strands import lower_graph
from streamflow.languages.harness.deployment import Deployment
from streamflow.languages.harness.diagram import build_diagram
from streamflow.languages.harness.document import Document
from streamflow.languages.harness.nodes import LoweringContext, NodeLowering, get_sink_variable
from streamflow.languages.harness.placement import Placement
from streamflow.languages.harness.subworkflows import Subworkflows
from streamflow.languages.harness.topology import Topology
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder
from streamflow.program.model import Flow, Program, Trigger


def lower_harness(
    document: Document,
    topology: Topology,
    subworkflows: Subworkflows,
    deployment: Deployment,
    program: Program,
    version_format: int,
) -> None:
    location = document.root.get_location("id")
    bind_node = cache(partial(deployment.bind_node, document))
    undos: dict[str, ops.PushUndo] = {}

    def create_context() -> LoweringContext:
        return LoweringContext(
            OperationBuilder(),
            document,
            topology,
            subworkflows,
            bind_node,
            lower_compensation,
            version_format,
        )

    def lower_compensation(placement: Placement) -> ops.PushUndo:
        name = placement.node.id
        if name not in undos:
            undo_context = create_context()
            undo_context.builder.add(ops.Step(name))
            NodeLowering(undo_context, placement, VertexContext(None)).lower_node()
            flow_input, operations = capture_outer_variables(
                undo_context.builder.build_optimized(), lambda variable: not {"#", "$"} & set(variable)
            )
            undos[name] = ops.PushUndo(f"{document.id}#{name}", flow_input)
            program.flows.append(
                Flow(undos[name].flow, operations, location, locals=frozenset(undo_context.builder.locals))
            )
        return undos[name]

    main_context = create_context()

    def lower_vertex(placement: Placement, vertex_context: VertexContext, *, is_reachable: bool) -> None:
        if is_reachable:
            NodeLowering(main_context, placement, vertex_context).lower_node()

    vertices: list[Vertex] = []
    edges: list[Edge] = []
    for name, placement in topology.placements.main.items():
        incoming, preconditions = topology.build_preconditions(name)
        edges += incoming
        is_race = placement.node.element["joinPolicy"] == "any"
        body = partial(lower_vertex, placement, is_reachable=bool(preconditions))
        vertices.append(
            Vertex(name, body, preconditions, uses_join=placement.body is not None, is_race=is_race)
        )
    lower_graph(main_context.builder, vertices, edges)
    sinks = {
        name: Name(get_sink_variable(name)) for name, node in document.nodes.items() if node.type == "sink"
    }
    operations = main_context.builder.build_optimized(make_record(sinks))
    program.flows.append(
        Flow(
            document.id,
            operations,
            location,
            locals=frozenset(main_context.builder.locals),
            undo_failed_code="HX-4110",
        )
    )
    program.triggers.append(Trigger(document.id, document.id, f"the harness in {document.path}", location))
    program.diagrams.append(build_diagram(document))
