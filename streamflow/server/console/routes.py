"""Serves the console's assets and its private API under /console/api/, which may change between releases."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from itertools import chain
from operator import itemgetter
from pathlib import Path
from xml.etree.ElementTree import Element

import msgspec
from aiohttp import web

from streamflow.audit.journal_reader import JournalReader
from streamflow.audit.repair import build_resolution
from streamflow.diagrams import svg
from streamflow.diagrams.overview import build_overview
from streamflow.languages.base import format_state
from streamflow.log import is_kafka_log
from streamflow.server.console import log_queries
from streamflow.server.console.statistics import ShardReport, StatisticsAggregator
from streamflow.server.context import ServerContext
from streamflow.server.responses import HttpError, make_json_response

ROOT_PATH = "/console/"
MAX_LISTED_RUNS = 200
STATISTICS_CACHE_S = 1.0
"""The minimum interval between shard queries, regardless of the number of open pages."""
STATISTICS_TIMEOUT_MS = 5000
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_ASSET_DIRECTORY = Path(__file__).parent / "assets"
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_REASONS_BY_LIST = {
    "decisions": ["human"],
    "attention": ["unknown_outcome", "undo_failed", "awaiting_reconciliation"],
}
_REBALANCE_HINT = "a shard may be moving between workers"

JsonHandler = Callable[[web.Request], Awaitable[object]]
ResponseHandler = Callable[[web.Request], Awaitable[web.Response]]


def create_routes(context: ServerContext) -> list[web.RouteDef]:
    console = _ConsoleApi(context)
    handlers: dict[str, JsonHandler] = {
        "app": console.get_app,
        "picture": console.get_diagram,
        "pulse": console.get_statistics,
        "state": console.get_state,
        "history": console.get_history,
        "{list:decisions|attention}": console.list_runs,
        "dead-letters": console.list_dead_letters,
    }
    declared = {endpoint.path for endpoint in context.app.version.program.endpoints}
    return [
        *(
            web.get(path, _redirect_to_console)
            for path in ("/", ROOT_PATH.rstrip("/"))
            if path not in declared
        ),
        web.get(ROOT_PATH, _make_asset_handler(_ASSET_DIRECTORY / "index.html")),
        *(
            web.get(ROOT_PATH + file.name, _make_asset_handler(file))
            for file in _ASSET_DIRECTORY.iterdir()
            if file.suffix in _CONTENT_TYPES
        ),
        *(
            web.get(f"{ROOT_PATH}api/{path}", _make_json_handler(handler))
            for path, handler in handlers.items()
        ),
        web.post(
            ROOT_PATH + "api/runs/{run}/{action:cancel|retry|resolve}", _make_json_handler(console.repair_run)
        ),
    ]


async def _redirect_to_console(request: web.Request) -> web.Response:
    """Redirect with a relative URL, which remains valid behind a reverse proxy's path prefix."""
    return web.Response(status=302, headers={"Location": ROOT_PATH.lstrip("/")})


def _make_asset_handler(file: Path) -> ResponseHandler:
    async def serve_asset(request: web.Request) -> web.Response:
        return web.Response(
            body=file.read_bytes(),
            content_type=_CONTENT_TYPES[file.suffix],
            charset="utf-8",
            headers=RESPONSE_HEADERS,
        )

    return serve_asset


def _make_json_handler(handler: JsonHandler) -> ResponseHandler:
    async def serve_json(request: web.Request) -> web.Response:
        return make_json_response(await handler(request), headers=RESPONSE_HEADERS)

    return serve_json


class _ConsoleApi:
    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._client = context.client
        self._program = context.app.version.program
        self._shards = range(context.worker.log.shard_count)
        self._get_aggregator = cache(lambda: StatisticsAggregator(self._program))
        self._get_cached_diagram = cache(self._render_diagram)
        self._shard_reports: list[ShardReport] = []
        self._reports_fetched_s = -STATISTICS_CACHE_S
        self._reports_lock = asyncio.Lock()
        self._log_executor = ThreadPoolExecutor(2, "streamflow-console")

    async def get_app(self, request: web.Request) -> object:
        app = self._context.app
        return {
            "name": app.settings.name,
            "version": app.version.digest,
            "log": "Kafka" if is_kafka_log(app.settings) else "embedded log",
            "flows": [
                {"id": diagram.id, "language": diagram.language, "description": diagram.description}
                for diagram in self._program.diagrams
            ],
        }

    async def get_diagram(self, request: web.Request) -> object:
        return await asyncio.to_thread(self._get_cached_diagram, self._find_flow_index(request))

    def _render_diagram(self, flow: int | None) -> object:
        diagram = build_overview(self._program) if flow is None else self._program.diagrams[flow]
        nodes = [{"id": node.id, "kind": node.kind, "label": node.label} for node in diagram.nodes]
        return {"drawing": _serialize_element(svg.render_diagram(diagram)), "nodes": nodes}

    def _find_flow_index(self, request: web.Request) -> int | None:
        if (name := request.query.get("flow")) is None:
            return None
        for index, diagram in enumerate(self._program.diagrams):
            if diagram.id == name:
                return index
        raise HttpError(404, "unknown_flow", f'the app has no flow "{name}"')

    async def get_statistics(self, request: web.Request) -> object:
        flow = self._find_flow_index(request)
        async with self._reports_lock:
            if time.monotonic() >= self._reports_fetched_s + STATISTICS_CACHE_S:
                future = self._client.query_shards(self._shards, "pulse", [], list)
                self._shard_reports = await self._context.await_result(
                    future, _REBALANCE_HINT, STATISTICS_TIMEOUT_MS
                )
                self._reports_fetched_s = time.monotonic()
        age_ms = round((time.monotonic() - self._reports_fetched_s) * 1000)
        return self._get_aggregator().aggregate_reports(self._shard_reports, flow) | {"age_ms": age_ms}

    async def get_state(self, request: web.Request) -> object:
        return format_state(
            await self._context.await_result(
                self._client.get_state(_get_key_parameter(request)), _REBALANCE_HINT
            )
        )

    async def get_history(self, request: web.Request) -> object:
        key = _get_key_parameter(request)
        return await self._read_log(
            lambda reader: log_queries.read_recent_history(reader, key), "streamflow history"
        )

    async def list_runs(self, request: web.Request) -> object:
        reasons = _REASONS_BY_LIST[request.match_info["list"]]
        future = self._client.query_shards(self._shards, "needing", [reasons, MAX_LISTED_RUNS + 1], list)
        runs = sorted(
            chain(*await self._context.await_result(future, _REBALANCE_HINT)), key=itemgetter("started")
        )
        for run in runs:
            run["attention"] = [item for item in run["attention"] if item["reason"] in reasons]
        return {"runs": runs[:MAX_LISTED_RUNS], "more": len(runs) > MAX_LISTED_RUNS}

    async def repair_run(self, request: web.Request) -> object:
        action = request.match_info["action"]
        result = None
        if action == "resolve":
            try:
                value = msgspec.json.decode((await request.read()).strip() or b"null")
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise HttpError(400, "invalid_result", f"the result must be JSON: {error}") from None
            result = build_resolution(value, None, self._context.app.settings.limits.run_bytes)
        future = self._client.repair_run(action, request.match_info["run"], result)
        reply = await self._context.await_result(future, "the repair may still take effect")
        if reply.error:
            raise HttpError(reply.status, reply.error["code"], reply.error["message"])
        self._reports_fetched_s = -STATISTICS_CACHE_S
        return {}

    async def list_dead_letters(self, request: web.Request) -> object:
        reason = request.query.get("reason")
        return await self._read_log(
            lambda reader: log_queries.read_recent_dead_letters(reader, reason), "streamflow dlq list"
        )

    async def _read_log(self, read: Callable[[JournalReader], object], command: str) -> object:
        """Run ``read`` in a thread, and cancel it when the request ends, since it competes with the worker for CPU."""
        app = self._context.app

        def raise_if_cancelled(phase: str, completed: int, total: int) -> None:
            if cancelled.is_set():
                raise CancelledError

        cancelled = threading.Event()
        job = self._log_executor.submit(
            read, JournalReader(app.settings, app.version, self._context.worker.log, raise_if_cancelled)
        )
        try:
            return await self._context.await_result(
                job, f"reading the log exceeded http.timeout: use `{command}`"
            )
        finally:
            cancelled.set()


def _get_key_parameter(request: web.Request) -> str:
    if not (key := request.query.get("key")):
        raise HttpError(400, "invalid_key", 'the query parameter "key" is required')
    return key


def _serialize_element(element: Element) -> list[object]:
    """Convert ``element`` to ``[tag, attributes, *children]``, so that the page never parses markup."""
    return [
        element.tag,
        element.attrib,
        *([element.text] if element.text else map(_serialize_element, element)),
    ]
