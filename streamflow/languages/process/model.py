"""The parsed form of a process. Aliases of step types and fields are replaced by their canonical names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from streamflow.definitions.documents import Map
from streamflow.findings import Location
from streamflow.languages.process.step_types import RESULT_VARIABLES, TYPES, StepType

_VARIABLE_FIELDS = ("result_ids_var", "result_fields_var", "report_var")


@dataclass(eq=False, slots=True)
class Node:
    process: str
    id: str
    type: str
    fields: Map
    source_names: dict[str, str]
    """Maps each canonical field name to the name used in the source file."""
    transitions: dict[str, str] = field(default_factory=dict)
    """Target node ids by field name. ``next`` defaults to the following node; the last node has none."""
    steps: list[Node] = field(default_factory=list)
    """The nodes of an edge segment's graph. Empty for other step types."""

    @property
    def kind(self) -> StepType:
        return TYPES[self.type]

    @property
    def location(self) -> Location:
        return self.fields.get_location("id")

    @property
    def can_finish(self) -> bool:
        """Whether the run can complete at this node because the node has no ``next`` transition."""
        if self.type == "branch" and {"on_true", "on_false"} <= self.transitions.keys():
            return False
        return self.type in TYPES and "next" in self.kind.transitions and "next" not in self.transitions

    @property
    def result_variable(self) -> Any:
        return self.fields.get(
            "name" if self.type == "set_variable" else "result_var"
        ) or RESULT_VARIABLES.get(self.type)

    @property
    def written_variables(self) -> set[str]:
        names = [self.result_variable, *(self.fields.get(name) for name in _VARIABLE_FIELDS)]
        return {name for name in names if isinstance(name, str)}

    def build_anchor(self, field: str | None = None) -> dict[str, Any]:
        anchor = {"kind": "process_node", "process": self.process, "node": self.id}
        return anchor if field is None else anchor | {"field": self.source_names.get(field, field)}


@dataclass(slots=True)
class Process:
    key: str
    placement: str
    document: Map
    nodes: list[Node] = field(default_factory=list)

    @property
    def location(self) -> Location:
        return self.document.get_location("key")

    @property
    def anchor(self) -> dict[str, Any]:
        return {"kind": "process", "process": self.key, "node": None}

    @property
    def segments(self) -> list[Node]:
        return [node for node in self.nodes if node.type == "edge_segment"]
