"""The routes that an app's definition files declare."""

from __future__ import annotations

from aiohttp import web
from aiohttp.typedefs import Handler

from streamflow.program.model import Endpoint
from streamflow.server import calls, guards
from streamflow.server.context import ServerContext

TIMEOUT_GRACE_MS = 2000
"""Added to an endpoint's timeout. A flow's deadline often equals that timeout, and the flow's own timeout error is
more informative than the server's."""


def create_routes(context: ServerContext) -> list[web.RouteDef]:
    # A literal path segment takes precedence over a parameter, regardless of declaration order.
    endpoints = sorted(
        context.app.version.program.endpoints,
        key=lambda endpoint: ["{" in part for part in endpoint.path.split("/")],
    )
    cors_paths = {endpoint.path for endpoint in endpoints if "OPTIONS" in endpoint.methods}
    return [
        web.route(
            method, endpoint.path, _make_endpoint_handler(context, endpoint, endpoint.path in cors_paths)
        )
        for endpoint in endpoints
        for method in endpoint.methods
    ]


def _make_endpoint_handler(context: ServerContext, endpoint: Endpoint, has_cors: bool) -> Handler:
    async def handle_request(request: web.Request) -> web.Response:
        return await calls.call_flow(
            context, request, endpoint.event, timeout_ms=endpoint.timeout_ms + TIMEOUT_GRACE_MS
        )

    return guards.allow_cross_origin(handle_request) if has_cors else handle_request
