"""Parses a process file, and reports invalid node ids, transition targets, step types and placement."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.definitions.documents import Map, Seq, strip_locations
from streamflow.definitions.fields import FieldReader
from streamflow.findings import Findings, Location, Severity, is_misspelling, suggest_name
from streamflow.languages.process.model import Node, Process
from streamflow.languages.process.step_types import ALIASES, FIELD_ALIASES, PRESENTATION, TYPES

MAX_NODES = 2000
"""The maximum node count of one graph. Cycle detection is quadratic in the node count."""
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,199}")
"""Matches names that are valid as part of a Kafka topic name."""
NAME_HINT = "use letters, digits, dots, dashes and underscores"

PLACEMENTS = ("cloud", "edge", "mixed")
PROCESS_FIELDS = ("key", "placement", "nodes", "target_binding_alias", "resume_step", "version")
_TRANSITIONS = frozenset(name for kind in TYPES.values() for name in kind.transitions)


def read_process(path: str, document: object, findings: Findings) -> Process | None:
    if not isinstance(document, Map):
        findings.error(
            "publish.invalid",
            Location(path),
            f"{path} must be a map with key and nodes, not {describe_value(strip_locations(document))}",
        )
        return None
    key = document.get("key")
    if not isinstance(key, str) or not NAME.fullmatch(key):
        message = f"a process needs a key that is a valid event type, not {key!r}"
        findings.error("publish.invalid", document.get_location("key"), message, NAME_HINT)
        return None
    process = Process(key, str(document.get("placement") or "cloud").lower(), document)
    _KeyChecker(document, "a process", process.anchor, findings).check_keys(PROCESS_FIELDS)
    if process.placement not in PLACEMENTS:
        message = f'placement must be cloud, edge or mixed, not "{document["placement"]}"'
        hint = suggest_name(process.placement, PLACEMENTS)
        findings.error("publish.placement", document.get_location("placement"), message, hint, process.anchor)
        return None
    nodes = document.get("nodes")
    if nodes is None or nodes == []:
        findings.error(
            "process.empty", document.get_key_location("nodes"), f'"{key}" has no nodes', None, process.anchor
        )
    elif not isinstance(nodes, Seq):
        findings.error(
            "publish.invalid",
            document.get_location("nodes"),
            f"nodes must be a list, not {describe_value(strip_locations(nodes))}",
            None,
            process.anchor,
        )
    else:
        process.nodes = _GraphReader(process, findings, nested=False).read_nodes(nodes)
        _check_binding(process, findings)
    return process


class _KeyChecker(FieldReader):
    """Reports the unknown keys of a process or a node, with ``anchor`` on each finding."""

    unknown_key_code = "publish.unknown_field"

    def __init__(self, fields: Map, subject: str, anchor: dict[str, Any], findings: Findings) -> None:
        super().__init__(fields, fields.location, subject, findings.add)
        self._anchor = anchor

    def get_anchor(self, key: str | None) -> dict[str, Any]:
        return self._anchor

    def get_unknown_key_severity(self, key: str, known: Collection[str]) -> Severity | None:
        """Return ``error`` for a likely mistake. Any other ``key`` may belong to an editor."""
        if key in PRESENTATION:
            return None
        return "error" if _is_likely_mistake(key, known) else "warning"

    def build_hint(self, name: str, known: Collection[str]) -> str | None:
        return suggest_name(name, {*known, *PRESENTATION} if _is_likely_mistake(name, known) else known)


def _is_likely_mistake(key: str, known: Collection[str]) -> bool:
    """Return whether the unknown ``key`` is a transition of another step type, or a misspelled field."""
    return key in _TRANSITIONS or is_misspelling(key, {*known, *PRESENTATION})


def _check_binding(process: Process, findings: Findings) -> None:
    bound_by_segments = process.segments and all(
        segment.fields.get("target_binding_alias") for segment in process.segments
    )
    if process.placement != "cloud" and not (
        process.document.get("target_binding_alias") or bound_by_segments
    ):
        findings.error(
            "publish.placement",
            process.document.get_location("placement"),
            f"placement: {process.placement} requires target_binding_alias",
            "add target_binding_alias: the name given to streamflow run --edge",
            process.anchor,
        )


def _to_node_id(value: object) -> str | None:
    return str(value) if type(value) in (str, int) and value != "" else None


class _GraphReader:
    def __init__(self, process: Process, findings: Findings, *, nested: bool) -> None:
        self._process = process
        self._findings = findings
        self._nested = nested

    def read_nodes(self, source: Seq) -> list[Node]:
        if len(source) > MAX_NODES:
            message = f"a graph has at most {MAX_NODES:,} nodes, and this one has {len(source):,}"
            self._findings.error("publish.invalid", source.location, message, None, self._process.anchor)
            return []
        nodes: dict[str, Node] = {}
        for index, fields in enumerate(source):
            identifier = _to_node_id(fields.get("id")) if isinstance(fields, Map) else None
            if identifier is None:
                message = f"node {index + 1} has no id"
                hint = "write each node as a map with id and type"
                self._findings.error(
                    "publish.missing_id", source.get_location(index), message, hint, self._process.anchor
                )
            elif first := nodes.get(identifier):
                message = f'the id "{identifier}" is already used on line {first.location.line}'
                self._findings.error(
                    "publish.duplicate_id", fields.get_location("id"), message, None, first.build_anchor()
                )
            else:
                nodes[identifier] = self._read_node(identifier, fields)
        for node, next_id in zip(nodes.values(), [*list(nodes)[1:], None], strict=False):
            self._resolve_transitions(node, next_id, nodes)
        return list(nodes.values())

    def _read_node(self, identifier: str, source: Map) -> Node:
        name = str(source.get("type") or "")
        node = Node(self._process.key, identifier, ALIASES.get(name, name), Map(source.location), {})
        kind = TYPES.get(node.type)
        known = {"id", "type", *kind.fields, *kind.transitions} if kind else set()
        for key, value in source.items():
            canonical = FIELD_ALIASES[key] if FIELD_ALIASES.get(key) in known else key
            if canonical in node.fields:
                message = f'"{key}" and "{node.source_names[canonical]}" are aliases of the same field'
                self._findings.error(
                    "publish.invalid", source.get_key_location(key), message, "keep one", node.build_anchor()
                )
            elif value is not None or key == "value":
                node.fields[canonical] = value
                node.fields.entry_locations[canonical] = source.entry_locations[key]
                node.source_names[canonical] = key
        if kind is None:
            message = f'unknown step type "{name}"' if name else f'the node "{identifier}" has no type'
            hint = suggest_name(name, TYPES) if name else 'add "type:", or check the spelling of that key'
            self._findings.error(
                "node.unsupported_type", source.get_location("type"), message, hint, node.build_anchor()
            )
            return node
        _KeyChecker(node.fields, node.type, node.build_anchor(), self._findings).check_keys(known)
        self._check_placement(node)
        return node

    def _check_placement(self, node: Node) -> None:
        steps = node.fields.get("steps")
        problem = None
        location = node.fields.get_location("type")
        if self._nested or self._process.placement == "edge":
            if not node.kind.on_edge:
                problem = f"{node.type} cannot run on an edge"
        elif node.type == "edge_segment":
            if self._process.placement != "mixed":
                problem = f"an edge_segment needs placement: mixed, not {self._process.placement}"
            elif not isinstance(steps, Seq) or not steps:
                actual = "an empty list" if steps == [] else describe_value(strip_locations(steps))
                problem = f'steps of the edge_segment "{node.id}" must be a non-empty list, not {actual}'
                location = node.fields.get_location("steps")
            else:
                node.steps = _GraphReader(self._process, self._findings, nested=True).read_nodes(steps)
        if problem:
            self._findings.error("publish.placement", location, problem, None, node.build_anchor())

    def _resolve_transitions(self, node: Node, next_id: str | None, nodes: dict[str, Node]) -> None:
        known = node.type in TYPES
        for name in node.kind.transitions if known else ("next", "on_failure", "on_timeout"):
            parent = node.fields
            if name == "resume_step" and name not in parent and not self._nested:
                parent = self._process.document
            if parent.get(name) is None:
                if name == "target":
                    message = f'goto "{node.id}" has no target'
                    self._findings.error(
                        "publish.unknown_target", node.location, message, None, node.build_anchor()
                    )
            elif (target := _to_node_id(parent[name])) in nodes:
                node.transitions[name] = str(target)
            else:
                message = f'{name} of "{node.id}" references the unknown node "{parent[name]}"'
                hint = suggest_name(parent[name], nodes)
                self._findings.error(
                    "publish.unknown_target",
                    parent.get_location(name),
                    message,
                    hint,
                    node.build_anchor(name),
                )
        if {"on_true", "on_false"} <= node.transitions.keys():
            node.transitions.pop("next", None)
        elif next_id is not None and (not known or "next" in node.kind.transitions):
            node.transitions.setdefault("next", next_id)
