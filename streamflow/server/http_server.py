"""Runs the HTTP server in the worker's process, on a dedicated thread and event loop."""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable
from typing import Self

from aiohttp import web

from streamflow.app import App
from streamflow.errors import StreamflowError
from streamflow.observability.snapshot_store import SnapshotStore
from streamflow.observability.snapshots import WorkerMonitor
from streamflow.runtime.client import Client
from streamflow.runtime.worker import Worker
from streamflow.server import api, decisions, endpoints, guards, listings, monitoring
from streamflow.server.console import routes as console_routes
from streamflow.server.context import ServerContext
from streamflow.server.listener import BACKLOG

ROUTE_FACTORIES = (
    api.create_routes,
    decisions.create_routes,
    listings.create_routes,
    monitoring.create_routes,
    console_routes.create_routes,
    endpoints.create_routes,
)
DRAIN_TIMEOUT_S = 5.0
"""The maximum time that in-flight requests may take after shutdown begins."""


def create_application(context: ServerContext) -> web.Application:
    http = context.app.settings.http
    web_application = web.Application(
        middlewares=[guards.create_middleware(http)], client_max_size=http.body_bytes
    )
    web_application.on_response_prepare.append(_add_common_headers)
    bound_routes: set[tuple[str, str]] = set()
    for create_routes in ROUTE_FACTORIES:
        routes = create_routes(context)
        for route in routes:
            if (route.method, route.path) in bound_routes:
                raise StreamflowError(
                    f"{route.method} {route.path} is bound twice: change the path of the endpoint"
                )
            bound_routes.add((route.method, route.path))
        web_application.add_routes(routes)
    return web_application


async def _add_common_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["Server"] = "streamflow"
    response.headers.setdefault("X-Content-Type-Options", "nosniff")


class BackgroundServer:
    """A context manager that serves an aiohttp application on a background thread."""

    def __init__(self, web_application: web.Application, listener: socket.socket) -> None:
        self._application = web_application
        self._listener = listener
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._on_drained: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._run_event_loop, name="streamflow-http", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.drain_requests(self._on_drained)
        self._thread.join()
        self._loop.close()

    def drain_requests(self, on_drained: Callable[[], None]) -> None:
        """Stop accepting requests, and call ``on_drained`` when in-flight requests finish. Does not block."""
        self._on_drained = on_drained
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._stopping.set)

    def _run_event_loop(self) -> None:
        try:
            self._loop.run_until_complete(self._serve_until_stopped())
        finally:
            self._on_drained()

    async def _serve_until_stopped(self) -> None:
        # aiohttp applies shutdown_timeout twice: before it cancels the handlers, and again afterwards.
        runner = web.AppRunner(
            self._application,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=DRAIN_TIMEOUT_S / 2,
        )
        await runner.setup()
        try:
            await web.SockSite(runner, self._listener, backlog=BACKLOG).start()
            await self._stopping.wait()
        finally:
            await runner.cleanup()


class ApiServer(BackgroundServer):
    """Serves the HTTP API. ``worker`` must be running for requests to complete."""

    def __init__(
        self, app: App, worker: Worker, listener: socket.socket, snapshot_store: SnapshotStore | None = None
    ) -> None:
        if snapshot_store is None:
            snapshot_store = SnapshotStore()
            WorkerMonitor(worker, snapshot_store.publish)
        super().__init__(
            create_application(ServerContext(app, worker, Client(worker.log), snapshot_store)), listener
        )
