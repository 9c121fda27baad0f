"""The routes that every app has: send events, call a flow, and read a key's state."""

from __future__ import annotations

import dataclasses
import io

import msgspec
from aiohttp import web

from streamflow.encoding import decode_utf8
from streamflow.errors import StreamflowError
from streamflow.findings import suggest_name
from streamflow.languages.base import format_state
from streamflow.records import InputEvent
from streamflow.runtime.event_lines import read_events
from streamflow.server import calls
from streamflow.server.context import ServerContext
from streamflow.server.responses import HttpError, make_json_response

_split_json = msgspec.json.Decoder(list[msgspec.Raw]).decode


def create_routes(context: ServerContext) -> list[web.RouteDef]:
    program = context.app.version.program
    internal_types = {name for name, event in program.events.items() if event.internal}
    internal_types.update(context.app.settings.topics.internal)
    callable_types = {trigger.event for trigger in program.triggers} - internal_types

    async def send_events(request: web.Request) -> web.Response:
        events = _parse_events(await request.read())
        trace = calls.get_trace_headers(request)
        request_id = calls.get_header_text(request, calls.ID_HEADER)
        for index, event in enumerate(events):
            _validate_event(event, internal_types)
            if request_id and not event.id:
                event = dataclasses.replace(event, id=f"{request_id}/{index}" if index else request_id)
            if trace:
                event = dataclasses.replace(event, headers={**trace, **(event.headers or {})})
            calls.check_event_size(event, context)
            calls.check_event_time(event, context)
            events[index] = event
        await context.await_result(context.client.send_events(events), "the events may still be stored")
        return make_json_response({"accepted": len(events)}, 202)

    async def call_flow(request: web.Request) -> web.Response:
        name = request.match_info["flow"]
        if name not in callable_types:
            parts = (f'no flow is started by "{name}"', suggest_name(name, callable_types))
            raise HttpError(404, "unknown_flow", "; ".join(filter(None, parts)))
        return await calls.call_flow(context, request, name, request.query.get("key"))

    async def get_state(request: web.Request) -> web.Response:
        future = context.client.get_state(request.match_info["key"])
        key_state = await context.await_result(future, "the key's shard may be moving between workers")
        return make_json_response(format_state(key_state))

    return [
        web.post("/v1/events", send_events),
        web.post("/v1/flows/{flow:.+}", call_flow),
        web.get("/v1/state/{key:.+}", get_state),
    ]


def _parse_events(body: bytes) -> list[InputEvent]:
    """Parse a request body that contains one event, a JSON array of events, or JSON lines."""
    try:
        text = decode_utf8(body)
        documents = _split_json(text if text.lstrip().startswith("[") else f"[{text}]")
        body = b"\n".join(bytes(document).translate(None, b"\r\n") for document in documents)
    except (UnicodeDecodeError, msgspec.DecodeError, RecursionError):
        pass  # The body is JSON lines or malformed. The line reader reports the position of an error.
    try:
        events = list(read_events(io.BytesIO(body), "body"))
    except StreamflowError as error:
        raise HttpError(400, "invalid_event", str(error)) from None
    if not events:
        raise HttpError(
            400,
            "invalid_event",
            'the request body must contain an event: {"type": ..., "key": ..., "data": ...}',
        )
    return events


def _validate_event(event: InputEvent, internal_types: set[str]) -> None:
    if event.type in internal_types:
        raise HttpError(
            403, "internal_event", f"the event type {event.type} is internal: only the app may emit it"
        )
    headers = event.headers or {}
    if reserved_headers := [name for name in headers if name.lower().startswith("streamflow-")]:
        raise HttpError(
            400,
            "invalid_event",
            f"the event header {reserved_headers[0]} uses the reserved prefix streamflow-",
        )
