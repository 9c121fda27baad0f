"""Loads the flow lists and the flow files that they name. Invalid flows are reported and skipped."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from streamflow._core.values.values import describe_value
from streamflow.definitions.documents import DocumentError, Map, strip_locations
from streamflow.findings import Location
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.fields import Fields
from streamflow.languages.eventscript.flow_file import (
    FLOW_FIELDS,
    FlowFile,
    check_field_names,
    read_flow,
)
from streamflow.languages.eventscript.properties import (
    FILES,
)
from streamflow.languages.eventscript.rule_loading import load_rules

DEFAULT_LIST = "classpath:/flows.yaml"
LIST_FIELDS = ("flows", "location")


@dataclass(slots=True)
class LoadedFlows:
    flows: dict[str, FlowFile] = field(default_factory=dict)
    skipped: dict[str, Location] = field(default_factory=dict)
    """The location of the error for each flow id that failed to load."""


def to_app_path(location: str) -> str:
    """Convert ``location`` to a path relative to the app directory, which ``classpath:/`` denotes."""
    return posixpath.normpath(location.removeprefix("classpath:").lstrip("/"))


def load_listed_documents(
    environment: Environment, key: str, default: str | None, known_keys: Collection[str]
) -> list[Fields]:
    """Load the YAML files that the property ``key`` lists, or ``default``. Unreadable files are skipped."""
    documents = []
    configured_paths = environment.properties.get_text_list(key)
    for location in configured_paths or filter(None, [default]):
        path = to_app_path(location)
        if environment.sources.read_file(path) is None:
            if configured_paths:
                message = f"{key} names {location}, which is not a file of the app"
                environment.findings.warning("missing_list", Location(FILES[0]), message)
        elif (
            document := environment.sources.load_document(path, environment.findings, blocks_start=False)
        ) is not None:
            if isinstance(document, Map):
                documents.append(
                    Fields(document, document.location, path, known_keys, environment.properties)
                )
            else:
                environment.report_recoverable_error(
                    "invalid_list",
                    Location(path),
                    f"{path} must be a map of fields, not {describe_value(strip_locations(document))}",
                )
    return documents


def load_flows(environment: Environment) -> LoadedFlows:
    loaded = LoadedFlows()
    for listing in load_listed_documents(environment, "yaml.flow.automation", DEFAULT_LIST, LIST_FIELDS):
        try:
            paths = _read_flow_paths(listing, environment)
        except DocumentError as error:
            environment.report_recoverable_error("invalid_list", error.location, error.message, error.hint)
            continue
        for path, location in paths:
            _load_flow(path, location, environment, loaded)
    for flow_id in loaded.flows:
        loaded.skipped.pop(flow_id, None)
    return loaded


def _read_flow_paths(listing: Fields, environment: Environment) -> list[tuple[str, Location]]:
    listing.report_invalid_keys(environment.findings)
    directory = listing.get_text("location") or "classpath:/flows/"
    if "flows" not in listing:
        message = f'{listing.subject} has no "flows" key'
        raise DocumentError(listing.get_location("flows"), message, "list the flow files under flows")
    names = {}
    for name, location in listing.read_texts("flows"):
        if name.endswith((".yml", ".yaml")):
            names[name] = location
        else:
            environment.findings.warning("ignored_file", location, f'"{name}" does not end in .yml or .yaml')
    return [(to_app_path(f"{directory}/{name}"), names[name]) for name in sorted(names)]


def _load_flow(path: str, entry_location: Location, environment: Environment, loaded: LoadedFlows) -> None:
    flow_id = None
    try:
        if (content := environment.sources.read_file(path)) is None:
            raise DocumentError(entry_location, f"{path} is not a file of the app")
        document = environment.sources.load_document(path, environment.findings, blocks_start=False)
        if document is None:
            if flow_id := _find_flow_id(content):
                loaded.skipped.setdefault(flow_id, Location(path))
            return
        fields = Fields(document, Location(path), "the flow", FLOW_FIELDS, environment.properties)
        flow_id = fields.get_text("flow.id")
        if flow_id in loaded.flows:
            first = loaded.flows[flow_id].fields.get_location("flow.id")
            message = f'the flow id "{flow_id}" is already defined at {first}'
            raise DocumentError(fields.get_location("flow.id"), message)
        check_field_names(fields, environment.properties, environment.findings)
        flow = read_flow(
            fields, environment.properties, partial(environment.report_recoverable_error, "invalid_field")
        )
        load_rules(flow, environment)
        loaded.flows[flow.id] = flow
    except DocumentError as error:
        environment.report_recoverable_error(
            "invalid_flow", error.location, f"{error.message}; the flow is skipped", error.hint
        )
        if flow_id:
            loaded.skipped.setdefault(flow_id, error.location)


def _find_flow_id(content: bytes) -> str | None:
    """Search ``content``, which is not valid YAML, for the flow's id."""
    match = re.search(r"^(?:[ \t]+|flow\.)id:[ \t]*['\"]?([\w.-]+)", content.decode(errors="replace"), re.M)
    return match[1] if match else None
