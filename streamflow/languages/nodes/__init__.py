"""The nodes front end: packages of system nodes, whose event handlers move an entity through its states.

The stages are reading (``package_reader``, ``node_reader``), event routing (``routing``), lowering each handler
to an atomic flow (``handlers``, ``assembler``), and whole-flow checks (``checks``).
"""

from __future__ import annotations

from streamflow.findings import Findings
from streamflow.languages.base import CompilationUnit
from streamflow.languages.nodes.assembler import ProgramAssembler
from streamflow.languages.nodes.checks import FlowChecker, check_data_pins
from streamflow.languages.nodes.diagram import build_diagram
from streamflow.languages.nodes.package_reader import PackageReader, PackageSyntaxError
from streamflow.languages.nodes.repeated_types import check_repeated_types
from streamflow.languages.nodes.routing import Routing
from streamflow.program.model import Program


def lower(unit: CompilationUnit, findings: Findings) -> Program:
    try:
        root = PackageReader(unit.sources, findings, unit.format).read_package()
    except PackageSyntaxError:
        return Program()
    indexed = any(flow.indexes for flow in root.iter_flows())
    defers_lookups = indexed and unit.sources.pin_value("nodes.holds", lambda: unit.on_kafka)
    routing = Routing(root, unit.preceding_program, findings, unit.limits, defers_lookups=defers_lookups)
    assembler = ProgramAssembler(routing)
    program = assembler.build_program()
    for flow in routing.flows:
        FlowChecker(routing, assembler.usage, flow).check_flow()
    check_data_pins(routing)
    check_repeated_types(routing)
    program.diagrams = [build_diagram(flow) for flow in routing.flows if flow.nodes]
    return program
