"""Compiles the HTTP endpoints of rest.yaml to triggers and flows."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from streamflow.definitions.documents import DocumentError
from streamflow.expressions.tree import Expr, Literal, Name, make_record
from streamflow.findings import Location, suggest_name
from streamflow.languages.eventscript.adapters import add_adapter
from streamflow.languages.eventscript.builders import NULL, build_call, build_equals, build_lookup
from streamflow.languages.eventscript.checks import check_route
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.fields import Fields
from streamflow.languages.eventscript.flow_file import FLOW_SCHEME
from streamflow.languages.eventscript.inputs import EndpointSettings, HeaderTransform
from streamflow.languages.eventscript.loading import load_listed_documents
from streamflow.program.model import Endpoint, EventType, Flow, Program, Trigger
from streamflow.program.ops import Branch, CallFlow, Catch, End, Label, Op, Respond, Step

ADAPTER = "http.flow.adapter"
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
ENDPOINT_FIELDS = (
    "service",
    "flow",
    "url",
    "methods",
    "timeout",
    "authentication",
    "cors",
    "headers",
    "tracing",
)
SECTION_FIELDS = {
    "cors": ("options", "headers"),
    "headers": tuple(
        f"{side}.{action}" for side in ("request", "response") for action in ("add", "drop", "keep")
    ),
}


class _Preflight(NamedTuple):
    """The response to a CORS preflight request for ``path``."""

    path: str
    headers: dict[str, str]
    location: Location


@dataclass(slots=True)
class Routes:
    program: Program = field(default_factory=Program)
    """The endpoints, and the triggers and flows that serve them."""
    endpoints_by_flow: dict[str, dict[str, EndpointSettings]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """The TTL and header transforms of each endpoint, by flow id and then by event type."""
    bound_routes: dict[tuple[str, str], Location] = field(default_factory=dict)
    preflights: dict[str, _Preflight] = field(default_factory=dict)
    """The CORS preflight responses. Like ``bound_routes``, keyed by the path without parameter names."""


def read_routes(environment: Environment, local_flow_ids: set[str]) -> Routes:
    routes = Routes()
    known_keys = ("rest", *SECTION_FIELDS)
    for document in load_listed_documents(
        environment, "yaml.rest.automation", "classpath:/rest.yaml", known_keys
    ):
        document.report_invalid_keys(environment.findings)
        try:
            if "rest" not in document:
                message = f'{document.subject} has no "rest" list'
                raise DocumentError(document.get_location("rest"), message)
            entries = document.read_items("rest")
        except DocumentError as error:
            _report_invalid_endpoint(environment, error)
            continue
        for entry, location in entries:
            try:
                fields = Fields(entry, location, "the endpoint", ENDPOINT_FIELDS, environment.properties)
                _add_endpoint(fields, document, routes, environment, local_flow_ids)
            except DocumentError as error:
                _report_invalid_endpoint(environment, error)
    for path_pattern, preflight in routes.preflights.items():
        if ("OPTIONS", path_pattern) not in routes.bound_routes:
            _add_preflight(routes.program, preflight)
    return routes


def _report_invalid_endpoint(environment: Environment, error: DocumentError) -> None:
    message = f"{error.message}; the endpoint is not served"
    environment.report_recoverable_error("invalid_endpoint", error.location, message, error.hint)


def _read_function_name(fields: Fields, name: str) -> str | None:
    names = fields.get_text_list(name) if isinstance(fields[name], list) else [fields.get_text(name)]
    if len(names) != 1:
        raise DocumentError(fields.get_location(name), f"{name} must name one function, not {len(names)}")
    return names[0]


def _read_url_path(fields: Fields) -> str:
    url = fields.require_text("url").partition("?")[0]
    numbers = count(1)
    path = re.sub(r"(?<=/)\*(?=/|$)", lambda _: f"{{wildcard{next(numbers)}}}", url)
    names = re.findall(r"\{(\w+)\}", path)
    if not re.fullmatch(r"(/([^/{}*\s]*|\{[A-Za-z_]\w*\}))+", path, re.A) or len(set(names)) < len(names):
        message = f'url "{url}" is not a valid path template'
        raise DocumentError(fields.get_location("url"), message, "write it as in /api/orders/{id}")
    return path


def _find_section(fields: Fields, document: Fields, name: str, environment: Environment) -> Fields | None:
    """Return the entry of the section ``name`` (``cors`` or ``headers``) that the endpoint references."""
    if not (entry_id := fields.get_text(name)):
        return None
    entries = [
        Fields(entry, location, f"an entry of {name}", ("id", *SECTION_FIELDS[name]), environment.properties)
        for entry, location in document.read_items(name)
    ]
    by_id = {entry.require_text("id"): entry for entry in entries}
    if entry_id not in by_id:
        raise DocumentError(
            fields.get_location(name), f'{name} has no entry "{entry_id}"', suggest_name(entry_id, by_id)
        )
    by_id[entry_id].report_invalid_keys(environment.findings)
    return by_id[entry_id]


def _parse_header_lines(section: Fields | None, name: str) -> dict[str, str]:
    lines = (line.partition(":") for line in (section.get_text_list(name) if section else ()))
    return {header.strip().lower(): value.strip() for header, _, value in lines}


def _read_header_transform(section: Fields | None, side: str) -> HeaderTransform:
    if section is None:
        return {"add": {}}
    return {
        "keep": [name.lower() for name in section.get_text_list(f"{side}.keep")],
        "drop": [name.lower() for name in section.get_text_list(f"{side}.drop")],
        "add": _parse_header_lines(section, f"{side}.add"),
    }


def _build_endpoint_settings(
    timeout_ms: int, cors: Fields | None, headers: Fields | None
) -> EndpointSettings:
    settings: EndpointSettings = {"ttl": timeout_ms, "request": _read_header_transform(headers, "request")}
    if cors or headers:
        settings["response"] = _read_header_transform(headers, "response")
        settings["response"]["add"] |= _parse_header_lines(cors, "headers")
    return settings


def _read_methods(fields: Fields) -> tuple[str, ...]:
    methods = tuple(dict.fromkeys(method.upper() for method in fields.get_text_list("methods")))
    if not methods or not set(methods) <= set(METHODS):
        message = f"methods must be one or more of {', '.join(METHODS)}, not [{', '.join(methods)}]"
        raise DocumentError(fields.get_location("methods"), message)
    return methods


def _add_endpoint(
    fields: Fields, document: Fields, routes: Routes, environment: Environment, local_flow_ids: set[str]
) -> None:
    fields.report_invalid_keys(environment.findings)
    path = _read_url_path(fields)
    location = fields.get_location("url")
    methods = _read_methods(fields)
    timeout_ms = fields.read_duration_ms("timeout", "30s")
    path_pattern = re.sub(r"\{\w+\}", "{}", path)
    for method in methods:
        if first := routes.bound_routes.get((method, path_pattern)):
            raise DocumentError(location, f"{method} {path} is already bound at {first}")
    service = _read_function_name(fields, "service") or fields.require_text("service")
    authenticator = _read_function_name(fields, "authentication")
    target = FLOW_SCHEME + fields.require_text("flow") if service == ADAPTER else service
    target_exists = check_route(
        target, fields.get_location("flow" if service == ADAPTER else "service"), environment
    )
    if authenticator:
        check_route(authenticator, fields.get_location("authentication"), environment)
    cors, headers = (_find_section(fields, document, name, environment) for name in ("cors", "headers"))
    endpoint_settings = _build_endpoint_settings(timeout_ms, cors, headers)

    flow_id = target.removeprefix(FLOW_SCHEME)
    program = routes.program
    is_local_flow = service == ADAPTER and flow_id in local_flow_ids
    if is_local_flow and not authenticator and flow_id not in routes.endpoints_by_flow[flow_id]:
        event = flow_id
    else:
        event = f"{flow_id}#http{len(program.endpoints) + 1}"
        program.events[event] = EventType(internal=True)
        triggered_flow_id = flow_id if is_local_flow and not authenticator else event
        program.triggers.append(Trigger(event, triggered_flow_id, f"the endpoint {path}", location))
        if triggered_flow_id == event:
            ops = [
                Step(path),
                *(_build_authentication_ops(authenticator, location, environment) if authenticator else ()),
            ]
            if target_exists or service != ADAPTER:
                ops += _build_forwarding_ops(
                    add_adapter(target, "request", location, environment), endpoint_settings
                )
            else:
                ops += [Respond(_build_error_body(500, f"Flow {flow_id} not found"), Literal(500)), End()]
            program.flows.append(Flow(event, ops, location, deadline_ms=Literal(timeout_ms), announces=False))
    if is_local_flow:
        routes.endpoints_by_flow[flow_id][event] = endpoint_settings
    program.endpoints.append(Endpoint(methods, path, event, timeout_ms, location))
    routes.bound_routes |= {(method, path_pattern): location for method in methods}
    if cors:
        routes.preflights.setdefault(
            path_pattern, _Preflight(path, _parse_header_lines(cors, "options"), location)
        )


def _build_error_body(status: int, message: str) -> Expr:
    return Literal({"type": "error", "status": status, "message": message})


def _build_authentication_ops(authenticator: str, location: Location, environment: Environment) -> list[Op]:
    authenticator_flow_id = add_adapter(authenticator, "request", location, environment)
    return [
        CallFlow(
            authenticator_flow_id, Name("$input"), "accepted", "session", build_lookup("$event", "headers")
        ),
        Branch(build_equals(Name("accepted"), True), "accepted"),
        Respond(_build_error_body(401, "Unauthorized"), Literal(401)),
        End(),
        Label("accepted"),
    ]


def _build_forwarding_ops(flow_id: str, endpoint_settings: EndpointSettings) -> list[Op]:
    headers = build_call(
        "with_session", build_lookup("$event", "headers"), build_lookup("session", "headers")
    )

    def build_response_headers(mapped: Expr) -> Expr:
        return build_call("response_headers", build_call("headers", mapped), Literal(endpoint_settings))

    return [
        Catch("failed"),
        CallFlow(flow_id, Name("$input"), "result", "reply", headers),
        Catch(None),
        Respond(
            Name("result"),
            build_lookup("reply", "status"),
            build_response_headers(build_lookup("reply", "headers")),
        ),
        End(),
        Label("failed"),
        Respond(
            build_call("failure_body", Name("$error")),
            build_lookup("$error", "status"),
            build_response_headers(make_record({})),
        ),
    ]


def _add_preflight(program: Program, preflight: _Preflight) -> None:
    path, headers, location = preflight
    event = f"preflight#http{len(program.endpoints) + 1}"
    program.events[event] = EventType(internal=True)
    program.flows.append(
        Flow(event, [Respond(NULL, Literal(200), Literal(headers))], location, announces=False)
    )
    program.triggers.append(Trigger(event, event, f"the endpoint {path}", location))
    program.endpoints.append(Endpoint(("OPTIONS",), path, event, location=location))
