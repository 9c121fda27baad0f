"""Adapter flows: single-task flows through which a binding or an external state machine calls a function."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from streamflow.definitions.documents import Map
from streamflow.findings import Location
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.fields import Fields
from streamflow.languages.eventscript.flow_file import FLOW_SCHEME, FlowFile, Task
from streamflow.languages.eventscript.rule_parser import parse_path
from streamflow.languages.eventscript.rules import LocatedRule, Rule
from streamflow.languages.eventscript.tasks import compile_flow

InputFormat = Literal["message", "request"]
"""What an adapter passes to its function: the body and headers, or a description of the HTTP request."""

_TTL_MS = 30_000
_OUTPUT_MAPPINGS = {"result": "output.body", "status": "output.status", "header": "output.header"}
_INPUT_MAPPINGS = {
    "message": {"input.body": "*", "input.header": "header"},
    "request": {
        "input.method": "method",
        "input.uri": "url",
        "input.ip": "ip",
        "input.header": "headers",
        "input.cookie": "cookies",
        "input.session": "session",
        "input.path_parameter": "parameters.path",
        "input.query": "parameters.query",
        "input.body": "body",
    },
}


def get_adapter_id(route: str, input_format: InputFormat) -> str:
    """Return the id of the flow that calls ``route`` with ``input_format``."""
    return route.removeprefix(FLOW_SCHEME) if route.startswith(FLOW_SCHEME) else f"{route}#{input_format}"


def _build_rules(targets_by_source: dict[str, str], location: Location) -> list[LocatedRule]:
    return [
        LocatedRule(Rule(parse_path(source), parse_path(target), target), location)
        for source, target in targets_by_source.items()
    ]


def _build_adapter_flow(
    route: str, input_format: InputFormat, location: Location, environment: Environment
) -> FlowFile:
    fields = Fields(Map(location), location, route, (), environment.properties)
    task = Task(route, route, "end", fields, {})
    task.rules["input"] = _build_rules(_INPUT_MAPPINGS[input_format], location)
    task.rules["output"] = _build_rules(_OUTPUT_MAPPINGS, location)
    return FlowFile(get_adapter_id(route, input_format), fields, route, _TTL_MS, route, tasks={route: task})


def add_adapter(route: str, input_format: InputFormat, location: Location, environment: Environment) -> str:
    """Register the adapter flow for ``route`` and return its id. A ``flow://`` route needs no adapter."""
    flow_id = get_adapter_id(route, input_format)
    if not route.startswith(FLOW_SCHEME) and flow_id not in environment.helper_flows:
        flow = compile_flow(_build_adapter_flow(route, input_format, location, environment), environment, {})
        environment.helper_flows[flow_id] = replace(flow, announces=False)
    return flow_id
