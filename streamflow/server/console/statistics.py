"""Aggregates the counters and gauges that the shards report into the statistics that the console shows."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple, TypedDict

from streamflow.compiler.reachability import iterate_step_handlers
from streamflow.program.model import Diagram, Program
from streamflow.program.ops import Wait

Counts = Counter[tuple[str, ...]]
"""Metric values by label. The first element of a label is the name of the metric."""


class ShardReport(TypedDict):
    """A shard's reply to the statistics query. Metric values are encoded as pairs of label and value."""

    shard: int
    worker: str
    lag: int
    live: list[tuple[list[str], int]]
    """The gauges of the shard."""
    counts: list[tuple[list[str], int]]
    """The counters of the worker, which all of its shards report."""


class _DiagramScope(NamedTuple):
    """A diagram, with the entity kinds and flows whose metrics it displays."""

    diagram: Diagram
    entity_kinds: set[str]
    flow_ids: set[str]


class StatisticsAggregator:
    """Maps the metric labels of one program to its diagrams."""

    def __init__(self, program: Program) -> None:
        self._scopes = [_find_diagram_scope(program, diagram) for diagram in program.diagrams]
        self._attention_reasons: dict[tuple[str, str, str], str] = {
            ("waits", flow.id, step or ""): op.label
            for flow in program.flows
            for op, (step, _) in zip(flow.ops, iterate_step_handlers(flow.ops), strict=True)
            if isinstance(op, Wait) and op.label and op.needs_attention
        }

    def aggregate_reports(self, reports: list[ShardReport], flow_index: int | None) -> dict[str, object]:
        """Return the app's statistics, including the per-node counts of diagram ``flow_index`` if it is set."""
        gauges: Counts = Counter()
        counters_by_worker: dict[str, Counts] = {}
        for report in reports:
            gauges.update(_parse_counts(report["live"]))
            # All shards of a worker report the same counters, so take their maximum rather than their sum.
            worker_counters = counters_by_worker.setdefault(report["worker"], Counter())
            worker_counters |= _parse_counts(report["counts"])
        counters: Counts = sum(counters_by_worker.values(), Counter())
        waits_by_reason = Counter[str]()
        for label, reason in self._attention_reasons.items():
            waits_by_reason[reason] += gauges[label]
        runs_by_flow = _group_counts(gauges, "runs")
        return {
            "events": {worker: counts["events",] for worker, counts in counters_by_worker.items()},
            "shards": [
                {"shard": report["shard"], "worker": report["worker"], "lag": report["lag"]}
                for report in reports
            ],
            "runs": runs_by_flow.total(),
            "emitted": counters["emitted",],
            "decisions": waits_by_reason.pop("human", 0),
            "attention": waits_by_reason.total() + _group_counts(gauges, "attention").total(),
            "dead_letters": _group_counts(counters, "dead_letters").total(),
            "open": [
                runs_by_flow[scope.diagram.id] + _count_open_entities(scope.diagram, gauges)
                for scope in self._scopes
            ],
            "flow": None
            if flow_index is None
            else _aggregate_flow(self._scopes[flow_index], gauges, counters),
        }


def _find_diagram_scope(program: Program, diagram: Diagram) -> _DiagramScope:
    entity_kinds: set[str] = set()
    if diagram.language == "nodes":
        entity_kinds = {node.counts[0] for node in diagram.nodes if node.counts} & program.entities.keys()
    flow_ids = {diagram.id, *(flow.id for flow in program.flows if flow.entity in entity_kinds)}
    return _DiagramScope(diagram, entity_kinds, flow_ids)


def _count_open_entities(diagram: Diagram, gauges: Counts) -> int:
    return sum(
        gauges["entities", *node.counts] for node in diagram.nodes if node.counts and node.kind == "state"
    )


def _aggregate_flow(scope: _DiagramScope, gauges: Counts, counters: Counts) -> dict[str, object]:
    """Return the outcome counts and, for each node, its current occupancy and its execution count."""
    gauge_name = "entities" if scope.entity_kinds else "waits"
    node_counts = [
        None if node.counts is None else (gauges[gauge_name, *node.counts], counters["step", *node.counts])
        for node in scope.diagram.nodes
    ]
    outcomes = Counter[str]()
    for label, count in counters.items():
        match label:
            case ("outcome", flow_id, outcome, *_) if flow_id in scope.flow_ids and outcome != "internal":
                outcomes[outcome] += count
    return {"nodes": node_counts, "outcomes": outcomes.most_common()}


def _parse_counts(pairs: list[tuple[list[str], int]]) -> Counts:
    return Counter({tuple(label): count for label, count in pairs})


def _group_counts(counts: Counts, metric_name: str) -> Counter[str]:
    """Sum the values of the metric ``metric_name`` by the second element of their labels."""
    grouped = Counter[str]()
    for label, count in counts.items():
        if label[0] == metric_name:
            grouped[label[1]] += count
    return grouped
