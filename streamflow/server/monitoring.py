"""Metrics and health routes, served on the API port and on the port of ``run --monitor``."""

from __future__ import annotations

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from streamflow.observability.health import build_health_report
from streamflow.observability.metrics import MetricsCollector
from streamflow.observability.snapshot_store import SnapshotStore
from streamflow.server import guards
from streamflow.server.context import ServerContext
from streamflow.server.responses import make_json_response
from streamflow.settings import Settings


def create_routes(context: ServerContext) -> list[web.RouteDef]:
    """Return the routes for the API port. Its health probes omit details, because the port may be public."""
    declared = {endpoint.path for endpoint in context.app.version.program.endpoints}
    return [
        route
        for route in _build_monitoring_routes(
            context.app.settings, context.snapshot_store, include_details=False
        )
        if route.path not in declared
    ]


def create_application(settings: Settings, snapshot_store: SnapshotStore) -> web.Application:
    web_application = web.Application()
    web_application.add_routes(_build_monitoring_routes(settings, snapshot_store, include_details=True))
    return web_application


def _build_monitoring_routes(
    settings: Settings, snapshot_store: SnapshotStore, *, include_details: bool
) -> list[web.RouteDef]:
    async def get_metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get(hdrs.ACCEPT, ""))
        return web.Response(
            body=encode(MetricsCollector(settings, snapshot_store.get_snapshots())),
            headers={hdrs.CONTENT_TYPE: content_type},
        )

    async def get_status(request: web.Request) -> web.Response:
        return make_json_response(build_health_report(settings, snapshot_store.get_snapshots()))

    def make_probe_handler(check_name: str) -> Handler:
        async def handle_probe(request: web.Request) -> web.Response:
            report = build_health_report(settings, snapshot_store.get_snapshots())
            return make_json_response(
                report if include_details else {check_name: report[check_name]},
                200 if report[check_name] else 503,
            )

        return guards.mark_public(handle_probe)

    return [
        web.get("/metrics", get_metrics),
        web.get("/status", get_status),
        web.get("/healthz", make_probe_handler("live")),
        web.get("/readyz", make_probe_handler("ready")),
    ]
