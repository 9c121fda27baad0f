"""Converts an HTTP request to the event that starts a flow, and the flow's reply to an HTTP response."""

from __future__ import annotations

import codecs
import re
import uuid
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import msgspec
from aiohttp import hdrs, web

from streamflow._core.base.records import Kind, unpack_records
from streamflow._core.input.event_time import TimeExtractor
from streamflow._core.values.json_writer import to_json
from streamflow.records import InputEvent, Reply
from streamflow.server.context import ServerContext
from streamflow.server.responses import HttpError
from streamflow.settings import Http

if TYPE_CHECKING:
    from multidict import MultiMapping

KEY_HEADER = "Streamflow-Key"
ID_HEADER = "Idempotency-Key"
REQUEST_HEADER = "streamflow-http"
TRACE_HEADERS = ("traceparent", "tracestate")

_CREDENTIAL_NAME = re.compile(
    r"authorization|cookie|api[-_]?key|secret|passw|jwt|^(id[-_]?)?token$"
    r"|(^x-|access|api|auth|bearer|csrf|xsrf|private|refresh|session).*token"
)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING_HEADERS = frozenset(
    {"connection", "content-length", "keep-alive", "trailer", "transfer-encoding", "upgrade"}
)
_KEY_NAMESPACE = uuid.UUID("6f1c6a0e-5b0b-4f55-9d0c-3c1f4b7a9e21")
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


async def call_flow(
    context: ServerContext,
    request: web.Request,
    type: str,
    key: str | None = None,
    timeout_ms: int | None = None,
) -> web.Response:
    settings = context.app.settings
    event_id = get_header_text(request, ID_HEADER)
    # Event ids are deduplicated per key, so a repeated request must produce the same generated key.
    key = key or get_header_text(request, KEY_HEADER)
    key = key or str(uuid.uuid5(_KEY_NAMESPACE, f"{type} {event_id}") if event_id else uuid.uuid4())
    declared = context.app.version.program.events.get(type)
    data = await request.read() if declared and declared.raw else await _read_body_as_json(request)
    event = InputEvent(
        type,
        key,
        data,
        None,
        event_id,
        get_trace_headers(request) | _describe_request(request, settings.http),
    )
    check_event_size(event, context)
    check_event_time(event, context)
    key_headers = {KEY_HEADER: _CONTROL_CHARACTERS.sub(" ", key)}
    try:
        reply = await context.await_result(
            context.client.call_flow(event), "the flow may still be running", timeout_ms
        )
    except HttpError as error:
        error.headers = key_headers
        raise
    return _build_response(reply, key_headers)


def check_event_size(event: InputEvent, context: ServerContext) -> None:
    limits = context.app.settings.limits
    if len(event.value) > limits.event_bytes:
        raise HttpError(
            413,
            "too_large",
            f"the event data has {len(event.value):,} bytes and exceeds limits.event_bytes ({limits.event_bytes:,})",
        )
    if (size := max(len(event.key.encode()), len((event.id or "").encode()))) > limits.key_bytes:
        raise HttpError(
            400,
            "invalid_key",
            f"the event key or id exceeds limits.key_bytes ({limits.key_bytes:,}): it has {size:,} bytes",
        )


def check_event_time(event: InputEvent, context: ServerContext) -> None:
    """Refuse an event that its time field would make a dead letter, which sends no reply."""
    if path := context.app.settings.time.fields.get(event.type):
        packed = TimeExtractor({event.type: path}).assign_event_time(event.to_packed_record(now_ms=0))
        [record] = unpack_records(packed)
        if record.kind == Kind.REJECTED:
            raise HttpError(400, record.reason, record.message)


def get_trace_headers(request: web.Request) -> dict[str, str]:
    return {name: text for name in TRACE_HEADERS if (text := get_header_text(request, name))}


def get_header_text(request: web.Request, name: str) -> str | None:
    text = request.headers.get(name)
    if text and text != _replace_invalid_utf8(text):
        raise HttpError(400, "invalid_header", f"the header {name} is not UTF-8 text")
    return text or None


def _replace_invalid_utf8(text: str) -> str:
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")


async def _read_body_as_json(request: web.Request) -> bytes:
    """Return the request body as JSON: JSON unchanged, text as a string, and a form as an object."""
    body = (await request.read()).removeprefix(codecs.BOM_UTF8)
    content_type = request.content_type
    if not body.strip():
        return b"{}"
    try:
        if content_type.startswith("text/"):
            return to_json(body.decode(request.charset or "utf-8"))
        # `curl -d` sends the form content type by default, even for JSON, so the body must also look like a form.
        if content_type == "application/x-www-form-urlencoded" and re.match(rb'[^\s{\["=&]+=', body):
            return to_json(_group_by_name(parse_qsl(body.decode(), keep_blank_values=True, errors="strict")))
        body.decode()
        _check_json(body)
    except (ValueError, LookupError, RecursionError) as error:
        raise HttpError(
            400, "invalid_body", f"the request body is not JSON, text or a form: {error}"
        ) from None
    return body


def _group_by_name(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Group values by name. A name that occurs several times maps to a list."""
    lists: dict[str, list[str]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in lists.items()}


def _describe_request(request: web.Request, http: Http) -> dict[str, str]:
    headers = _group_by_name(
        (name.lower(), value) for name, value in _filter_credentials(request.headers, http)
    )
    description = {
        "method": request.method,
        "path": _replace_invalid_utf8(request.path),
        "params": {name: _replace_invalid_utf8(value) for name, value in request.match_info.items()},
        "query": _group_by_name(_filter_credentials(request.query, http)),
        "headers": {
            name: values if isinstance(values, str) else ", ".join(values) for name, values in headers.items()
        },
        "ip": request.remote,
    }
    return {REQUEST_HEADER: to_json(description).decode()}


def _filter_credentials(parameters: MultiMapping[str], http: Http) -> Iterable[tuple[str, str]]:
    """Yield the ``parameters`` that are not credentials, because the entire event is stored in the journal."""
    allowed_names = {name.lower() for name in http.pass_headers} - (
        {"authorization"} if http.token else set()
    )
    for name, value in parameters.items():
        lower = name.lower()
        if (lower in allowed_names or not _CREDENTIAL_NAME.search(lower)) and http.token not in value.split():
            yield _replace_invalid_utf8(name), _replace_invalid_utf8(value)


def _build_response(reply: Reply, key_headers: dict[str, str]) -> web.Response:
    response = web.Response(status=reply.status if 200 <= reply.status <= 599 else 500, headers=key_headers)
    for name, header_values in (reply.headers or {}).items():
        if isinstance(name, str) and _HEADER_NAME.fullmatch(name) and name.lower() not in _FRAMING_HEADERS:
            for value in header_values if isinstance(header_values, list) else [header_values]:
                text = value if isinstance(value, str) else to_json(value).decode()
                response.headers.add(name, _CONTROL_CHARACTERS.sub(" ", text))
    body = reply.body
    if reply.error and isinstance(body, dict):
        body = body | {"code": reply.error.get("code"), "step": reply.error.get("step")}
    declared_type = response.headers.get(hdrs.CONTENT_TYPE)
    if body is None:
        return response
    if isinstance(body, bytes):
        default_type = "application/octet-stream"
        response.body = body
    elif isinstance(body, str) and declared_type and "json" not in declared_type:
        default_type = declared_type
        response.body = body.encode()
    else:
        default_type = "application/json"
        response.body = to_json(body) + b"\n"
    response.headers[hdrs.CONTENT_TYPE] = declared_type or default_type
    return response
