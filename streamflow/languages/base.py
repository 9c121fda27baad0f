"""The table of language front ends, and the input that each front end receives.

A front end is the package `streamflow.languages.<name>`, which defines `lower(unit, findings) -> Program`.
Front ends are imported by name, so an app loads only the languages that it uses.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamflow.activity_protocol import ActivityDescriptor
from streamflow.definitions import documents
from streamflow.definitions.sources import Sources
from streamflow.program.model import Program
from streamflow.program.version import FORMAT
from streamflow.settings import Limits

LANGUAGES = {
    "wiring": ("*.wiring.yaml", "*.wiring.yml", "*.wiring.json"),
    "harness": ("*.hxml",),
    "process": ("*.process.yaml", "*.process.yml", "*.process.json"),
    "eventscript": ("flows.yaml", "rest.yaml"),
    "nodes": ("nodes.yaml", "schema.yaml", "package.yaml"),
}
"""The file name patterns that identify each language, in the order in which the languages are lowered."""

CONFIG_SECTIONS = ("catalog", "eventscript", "harness", "wiring")
"""The sections of streamflow.yaml that front ends read. They are stored with each version."""

STATE_FORMATTERS = ("streamflow.languages.nodes.state_formatter",)
"""The modules whose `format_state(state)` converts a language's internal rows for display."""


@dataclass(frozen=True, slots=True)
class CompilationUnit:
    """The input of a front end.

    Replay compiles a stored version again, so lowering must depend only on these fields, and never on the
    iteration order of a set.
    """

    sources: Sources
    activities: Mapping[str, ActivityDescriptor]
    config: documents.Map
    """The parsed streamflow.yaml. A stored version has only the `CONFIG_SECTIONS`."""
    preceding_program: Program
    """The merged output of the front ends that precede this one in `LANGUAGES`."""
    limits: Limits
    edge: str | None = None
    """The name of the edge that runs this version, if any. An edge runs only the process language."""
    on_kafka: bool = False
    """Whether the app uses Kafka. The flag is not stored with the version, so pin values that depend on it."""
    format: int = FORMAT
    """The format of the version. A change to lowering needs a new format, and leaves the earlier ones unchanged.

    A format upgrade recompiles a stored bundle, so every format must read the same files and pin the same values.
    """


def format_state(state: dict[str, Any]) -> dict[str, Any]:
    """Apply every formatter in `STATE_FORMATTERS` to a key's `state`.

    All formatters apply, whichever languages the current version uses, because an earlier version may have
    written the rows.
    """
    for module_name in STATE_FORMATTERS:
        state = importlib.import_module(module_name).format_state(state)
    return state
