"""A schema-valid HarnessXML document, with its nodes, resources and artifacts indexed by id."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from streamflow.findings import Findings
from streamflow.languages.harness.markup import Element

_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_TYPES_WITH_IMPL = ("task", "transform", "source", "sink", "human")
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("string", "date", "dateTime"), (str,)),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "array": (list,),
    "map": (dict,),
}


def matches_port_type(value: object, port_type: str | None) -> bool:
    """Return whether `value` has the type `port_type`. A type other than the core types accepts any value."""
    python_types = _PYTHON_TYPES.get((port_type or "").partition("<")[0].strip())
    return python_types is None or type(value) in python_types


def parse_port_value(text: str, port_type: str | None = None) -> Any:
    """Convert `text` to a value of `port_type`. Raise `ValueError` if the conversion is impossible."""
    if port_type is None:
        return msgspec.json.decode(text) if _SCALAR.fullmatch(text) else text
    if port_type != "json" and matches_port_type(text, port_type):
        return text
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        value = text
    if not matches_port_type(value, port_type) or (
        isinstance(value, int | float) and not math.isfinite(value)
    ):
        raise ValueError(f'the value "{text}" is not of type {port_type}')
    return value


def read_properties(parent: Element | None) -> dict[str, Any]:
    return (
        {child["name"]: parse_port_value(child["value"]) for child in parent.find_all("property")}
        if parent
        else {}
    )


def describe_declaration(element: Element) -> dict[str, Any]:
    """Return a resource's or artifact's properties and attributes, as expressions and activities receive them."""
    return read_properties(element) | element.values


def _index_elements(elements: Iterable[Element], key: str, findings: Findings) -> dict[str, Element]:
    elements_by_key: dict[str, Element] = {}
    for element in elements:
        if element[key] and (first := elements_by_key.setdefault(element[key], element)) is not element:
            message = f'the {element.tag} "{element[key]}" is already declared on line {first.location.line}'
            element.report_finding(findings, "HX-1101", message, attribute=key)
    return elements_by_key


class Node:
    def __init__(self, element: Element, findings: Findings) -> None:
        self.element = element
        self.id: str = element["id"]
        self.type: str = element["type"]
        self.inputs = _index_elements(element.find_all("inputs", "input"), "name", findings)
        self.outputs = _index_elements(element.find_all("outputs", "output"), "name", findings)
        _index_elements(element.find_all("config", "property"), "name", findings)
        self.config = read_properties(element.find_child("config"))
        self.loop = element.find_child("loop")
        self.routes = [case for cases in element.find_all("cases") for case in cases.children]
        self.incoming: list[Element] = []
        self.outgoing: list[Element] = []
        self.data_edges: dict[str, Element] = {}
        """The incoming data edge of each input port that has one."""
        references = element.find_all("artifactRef")
        self.artifacts_read = dict.fromkeys(
            reference["ref"] for reference in references if reference["direction"] != "out"
        )

    @property
    def body(self) -> str | None:
        return str(self.loop.children[0]["ref"]) if self.loop else None

    @property
    def calls_activity(self) -> bool:
        """Whether executing the node calls an activity."""
        return self.type == "inference" or (bool(self.element["impl"]) and self.type in _TYPES_WITH_IMPL)

    @property
    def is_idempotent(self) -> bool:
        return bool(self.element["idempotent"]) or self.type == "transform"

    def is_input_required(self, port: str) -> bool:
        return bool(self.inputs[port]["required"]) and "default" not in self.inputs[port].raw_attributes

    def get_outgoing_edges(self, edge_type: str) -> list[Element]:
        return [edge for edge in self.outgoing if edge["type"] == edge_type]


class Document:
    def __init__(self, root: Element, findings: Findings) -> None:
        self.root = root
        self.id: str = root["id"]
        self.path = root.location.file
        nodes = _index_elements(root.find_all("nodes", "node"), "id", findings)
        self.nodes = {name: Node(element, findings) for name, element in nodes.items()}
        self.resources = _index_elements(root.find_all("resources", "resource"), "id", findings)
        self.artifacts = _index_elements(root.find_all("artifacts", "artifact"), "id", findings)
        self.edges = root.find_all("edges", "edge")
        _index_elements(self.edges, "id", findings)
        self.edges = [edge for edge in self.edges if {edge["from"], edge["to"]} <= self.nodes.keys()]
        self.edges += self._build_implied_compensation_edges()
        for edge in self.edges:
            self.nodes[edge["from"]].outgoing.append(edge)
            self.nodes[edge["to"]].incoming.append(edge)
            if edge["type"] == "data":
                self.nodes[edge["to"]].data_edges.setdefault(edge["toPort"], edge)

    def get_security_settings(self, node: Node) -> dict[str, Any]:
        """Return the document's security settings, overridden by those of `node`."""
        settings: dict[str, Any] = {}
        for security in (*self.root.find_all("security"), *node.element.find_all("security")):
            settings |= security.values
            if permissions := security.find_all("permission"):
                settings["permissions"] = [permission.values for permission in permissions]
        return settings

    def _build_implied_compensation_edges(self) -> list[Element]:
        """Build an edge for each `compensates` attribute that has none, so that its node is not a start node."""
        edge_targets = {edge["to"] for edge in self.edges if edge["type"] == "compensation"}
        implied = []
        for node in self.nodes.values():
            if node.element["compensates"] in self.nodes and node.id not in edge_targets:
                edge = Element("", "edge", node.element.get_location("compensates"), node.element, {}, {})
                edge.values = {"from": node.element["compensates"], "to": node.id, "type": "compensation"}
                implied.append(edge)
        return implied
