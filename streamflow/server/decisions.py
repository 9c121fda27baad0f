"""The route that submits the decision for a HarnessXML human node."""

from __future__ import annotations

import msgspec
from aiohttp import web

from streamflow._core.values.values import EvalError
from streamflow.encoding import decode_utf8
from streamflow.languages.harness.decisions import (
    DecisionNotPendingError,
    InvalidDecisionError,
    build_decision_event,
    find_pending_decision,
)
from streamflow.server import calls
from streamflow.server.context import ServerContext
from streamflow.server.responses import HttpError, make_json_response


def create_routes(context: ServerContext) -> list[web.RouteDef]:
    async def submit_decision(request: web.Request) -> web.Response:
        key = request.match_info["key"]
        node = request.match_info["node"]
        body = await request.read()
        state = await context.await_result(context.client.get_state(key), "the decision was not stored")
        try:
            decision = msgspec.json.decode(decode_utf8(body).strip() or "{}")
            event = build_decision_event(
                find_pending_decision(state, node),
                key,
                decision,
                calls.get_header_text(request, calls.ID_HEADER),
            )
        except DecisionNotPendingError as error:
            raise HttpError(409, "not_waiting", str(error)) from None
        except (InvalidDecisionError, ValueError, EvalError, RecursionError) as error:
            raise HttpError(400, "invalid_decision", str(error)) from None
        calls.check_event_size(event, context)
        await context.await_result(context.client.send_events([event]), "the decision may still be stored")
        return make_json_response({"accepted": 1, "type": event.type}, 202)

    return [web.post("/v1/decisions/{node}/{key:.+}", submit_decision)]
