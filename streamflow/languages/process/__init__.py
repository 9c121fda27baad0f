"""Process front end: lowers bounded graphs of typed steps that run in the cloud, on an edge, or on both.

Every site parses and checks every process. The cloud's program contains the cloud flows, an edge's program
contains the graphs that are bound to that edge, and the program of an app without Kafka contains both.
"""

from __future__ import annotations

from dataclasses import replace

from streamflow.definitions.documents import Map
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.base import LANGUAGES, CompilationUnit
from streamflow.languages.process import diagram, graph, segments
from streamflow.languages.process.catalog import Catalog
from streamflow.languages.process.lowering import lower_graph
from streamflow.languages.process.model import Node, Process
from streamflow.languages.process.parser import read_process
from streamflow.languages.process.step import Scope, Site
from streamflow.program.edge_events import REPORTS_EVENT_TYPE, get_work_event_type
from streamflow.program.library import accounts, alerts, commands, devices, records
from streamflow.program.model import EventType, Flow, Program, Trigger


def lower(unit: CompilationUnit, findings: Findings) -> Program:
    """Compile the app's process files into the ``Program`` for the current site."""
    sources = unit.sources
    documents = [
        (path, sources.load_document(path, findings)) for path in sources.find_files(*LANGUAGES["process"])
    ]
    parsed = [read_process(path, document, findings) for path, document in documents if document is not None]
    processes = [process for process in parsed if process]
    uses_edges = any(process.placement != "cloud" for process in processes)
    is_colocated = (
        uses_edges and not unit.edge and sources.pin_value("edges_beside", lambda: not unit.on_kafka)
    )
    app = _ProgramBuilder(
        Catalog(unit.config, unit.activities, findings),
        unit.edge,
        findings,
        unit.format,
        is_colocated=is_colocated,
    )
    for process in processes:
        app.add_process(process)
    return app.build_program()


class _ProgramBuilder:
    def __init__(
        self,
        catalog: Catalog,
        edge: str | None,
        findings: Findings,
        version_format: int,
        *,
        is_colocated: bool,
    ) -> None:
        self._catalog = catalog
        self._edge = edge
        self._is_colocated = is_colocated
        self._findings = findings
        self._version_format = version_format
        self._program = Program()
        self._edges: set[str] = set()
        self._edge_flow_ids: list[str] = []
        self._step_types: set[str] = set()

    def add_process(self, process: Process) -> None:
        cloud = Scope(process, process.nodes, "cloud", self._catalog, self._findings, self._version_format)
        served_here = False
        if process.placement == "edge":
            root_segment = Node(process.key, process.key, "edge_segment", Map(process.location), {})
            cloud.nodes = [root_segment]
            served_here = self._add_edge_graph(cloud, root_segment, None)
        for segment in process.segments:
            self._add_edge_graph(cloud, segment, segment)
        flow = Flow(process.key, lower_graph(cloud), process.location)
        graph.check_process(process, cloud.reads, self._findings)
        if not self._edge:
            self._step_types.update(node.type for node in cloud.nodes)
        if served_here or not self._edge:
            self._program.flows.append(segments.build_local_start_flow(process) if self._edge else flow)
            self._program.triggers.append(
                Trigger(process.key, process.key, f"process {process.key}", process.location)
            )
        self._program.diagrams.append(diagram.build_diagram(process, cloud.emits))

    def _add_edge_graph(self, cloud: Scope, node: Node, segment: Node | None) -> bool:
        process = cloud.process
        nodes = segment.steps if segment else process.nodes
        site: Site = "colocated" if self._is_colocated else "edge"
        cloud.segment_scopes[node] = inner = replace(
            cloud, nodes=nodes, site=site, forwarded_events=[], segment_scopes={}
        )
        body = lower_graph(inner)
        edges = segments.resolve_edge_aliases(process, segment, self._catalog, self._findings)
        self._edges.update(edges)
        if not self._is_colocated and self._edge not in edges:
            return False
        name = segments.get_flow_id(process, segment)
        shared = frozenset({segments.DISPATCH.name})
        self._program.flows.append(Flow(name, body, node.location, shared=shared, announces=False))
        self._edge_flow_ids.append(name)
        self._step_types.update(inner_node.type for inner_node in nodes)
        return True

    def build_program(self) -> Program:
        program = self._program
        types = self._step_types
        edges = sorted(self._edges)
        if self._edge and self._edge not in edges:
            message = f'no process or segment is bound to the edge "{self._edge}"'
            self._findings.error("unknown_edge", Location("."), message, suggest_name(self._edge, edges))
        if self._edge_flow_ids:
            program.merge_program(
                segments.build_edge_program(
                    [self._edge] if self._edge else edges, self._edge_flow_ids, self._version_format
                )
            )
        if self._is_colocated:
            program.events |= dict.fromkeys(
                [REPORTS_EVENT_TYPE, *map(get_work_event_type, edges)], EventType(internal=True)
            )
        if "edge_segment" in types:
            program.merge_program(segments.build_cloud_program(self._version_format))
        if any("record" in name or "voucher" in name for name in types):
            program.merge_program(records.build_program(self._catalog.models))
        if types & {"reserve", "partial_commit", "commit", "release"}:
            program.merge_program(accounts.build_program())
        if types & {"invoke_command", "wait_command"}:
            program.merge_program(commands.build_program(self._catalog.commands.values()))
        if types & {"open_alert", "resolve_alert"}:
            program.merge_program(alerts.build_program())
        if "write_setting" in types:
            program.merge_program(devices.build_program())
        return program
