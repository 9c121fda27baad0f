"""Expression functions that build a flow's ``input``: request or record metadata, and correlation ids."""

from __future__ import annotations

import re
from http.cookies import CookieError, SimpleCookie
from typing import Any, NotRequired, TypedDict

import msgspec

from streamflow._core.values.values import ABSENT
from streamflow.languages.eventscript.builders import register_function

HTTP_HEADER = "streamflow-http"
MAX_TTL_MS = 86_400_000
"""The upper bound on the TTL that a caller can request with the ``x-ttl`` header."""

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


class HeaderTransform(TypedDict):
    """The changes that rest.yaml applies to request or response headers. All names are lowercase."""

    keep: NotRequired[list[str]]
    """If not empty, the only headers that are retained; ``drop`` is then ignored."""
    drop: NotRequired[list[str]]
    add: dict[str, str]


class EndpointSettings(TypedDict, total=False):
    """The settings of a rest.yaml endpoint that its flow needs at run time. Empty for other triggers."""

    ttl: int
    request: HeaderTransform
    response: HeaderTransform


_NO_TRANSFORM: HeaderTransform = {"add": {}}


class _HttpMetadata(msgspec.Struct):
    method: str = "GET"
    path: str = "/"
    params: dict[str, Any] = {}
    query: dict[str, Any] = {}
    headers: dict[str, str] = {}
    ip: str | None = None
    session: dict[str, Any] = {}


_decode_http = msgspec.json.Decoder(_HttpMetadata).decode


def _decode_headers(event: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in (event.get("headers") or {}).items()
        if value is not None
    }


def _parse_http_metadata(event: dict[str, Any]) -> _HttpMetadata | None:
    if not (encoded := (event.get("headers") or {}).get(HTTP_HEADER)):
        return None
    request = _decode_http(encoded)
    request.headers = {name.lower(): value for name, value in request.headers.items()}
    return request


def _parse_cookies(header: str) -> dict[str, str]:
    try:
        return {name: morsel.value for name, morsel in SimpleCookie(header).items()}
    except CookieError:
        return {}


def _transform_headers(headers: dict[str, Any], transform: HeaderTransform) -> dict[str, Any]:
    keep = transform.get("keep")
    drop = transform.get("drop", ())
    added = transform["add"]
    retained = {
        name: value
        for name, value in headers.items()
        if (name.lower() in keep if keep else name.lower() not in drop) and name.lower() not in added
    }
    return {**retained, **added}


@register_function("endpoint")
def _get_endpoint(event: dict[str, Any], endpoints: dict[str, EndpointSettings]) -> EndpointSettings:
    """Return the settings of the rest.yaml endpoint that produced ``event``, or ``{}`` for other events."""
    endpoint: EndpointSettings = endpoints.get(event["type"], {})
    return endpoint if HTTP_HEADER in (event.get("headers") or ()) else {}


@register_function("ttl")
def _get_ttl_ms(event: dict[str, Any], endpoints: dict[str, EndpointSettings], default_ms: int) -> int:
    if not (endpoint := _get_endpoint(event, endpoints)) or not (request := _parse_http_metadata(event)):
        return default_ms
    if re.fullmatch(r"[0-9]{1,10}", requested_ttl := request.headers.get("x-ttl", "")):
        return min(max(1000, -(-int(requested_ttl) // 1000) * 1000), MAX_TTL_MS)
    return int(endpoint["ttl"])


@register_function("request")
def _build_request_input(
    event: dict[str, Any], key: str, flow: str, endpoint: EndpointSettings
) -> dict[str, Any]:
    """Build every field of ``input`` except ``body`` and ``ttl``."""
    if not (request := _parse_http_metadata(event)):
        source_position = {
            name: event[name] for name in ("topic", "partition", "offset") if event.get(name) is not None
        }
        return {
            "header": _decode_headers(event),
            "metadata": {**source_position, "timestamp": event["time"], "key": key},
        }
    return {
        "header": {
            **_transform_headers(request.headers, endpoint.get("request", _NO_TRANSFORM)),
            "x-flow-id": flow,
        },
        "cookie": _parse_cookies(request.headers.get("cookie", "")),
        "path_parameter": request.params,
        "query": request.query,
        "method": request.method,
        "uri": request.path,
        "ip": request.ip,
        "session": request.session,
    }


@register_function("dataset")
def _build_full_input(request: dict[str, Any], body: Any, ttl_ms: int) -> dict[str, Any]:
    return {**request, "body": body, "ttl": ttl_ms}


@register_function("response_headers")
def _build_response_headers(headers: Any, endpoint: EndpointSettings) -> dict[str, Any]:
    return _transform_headers({} if headers is ABSENT else headers, endpoint.get("response", _NO_TRANSFORM))


@register_function("origin", host=True)
def _build_origin(host: Any, inherited: Any, event: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """Return a run's correlation id, trace id and trace path. ``names`` maps each id to its header name."""
    if inherited is not ABSENT:
        return dict(inherited)
    request = _parse_http_metadata(event)
    headers = request.headers if request else {name.lower(): v for name, v in _decode_headers(event).items()}
    parent = _TRACEPARENT.fullmatch(str(headers.get(names["traceparent"], "")))
    parent = _TRACEPARENT.fullmatch(str(headers.get("traceparent", ""))) or parent
    correlation_id = (
        headers.get(names["http"]) if request else headers.get(names["kafka"]) or headers.get(names["http"])
    )
    generated_id = host.new_uuid().replace("-", "")
    return {
        "cid": correlation_id or generated_id,
        "trace": parent[1] if parent else headers.get(names["trace"]) or generated_id,
        "path": f"{request.method} {request.path}" if request else f"EVENT {event['type']}",
    }


@register_function("instance", host=True)
def _generate_instance_id(host: Any) -> str:
    return str(host.new_uuid()).replace("-", "")


@register_function("with_session")
def _add_session(headers: Any, session: Any) -> Any:
    """Return ``headers`` with ``session`` added to the HTTP metadata, for use as ``input.session``."""
    if not isinstance(session, dict) or not (request := _parse_http_metadata({"headers": headers})):
        return headers
    request.session = session
    return {**headers, HTTP_HEADER: msgspec.json.encode(request).decode()}
