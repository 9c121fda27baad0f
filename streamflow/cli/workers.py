"""Starts the workers of ``streamflow run``, with their HTTP servers, tracing and signal handling.

The server and observability modules are imported on demand, because loading them delays the start of a worker.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from streamflow.app import App
from streamflow.cli import options, output
from streamflow.cli.supervisor import SupervisorConnection, supervise_workers
from streamflow.errors import StreamflowError
from streamflow.runtime.tuning import tune_process

if TYPE_CHECKING:
    from streamflow.observability.snapshot_store import SnapshotStore
    from streamflow.records import Summary
    from streamflow.runtime.worker import Worker


def run_workers(
    app: App, worker_count: int, *, http_address: str | None, monitor_address: str | None, until_idle: bool
) -> Summary:
    """Run one worker in this process, or supervise ``worker_count`` worker processes, until they stop."""
    from streamflow.observability.snapshot_store import SnapshotStore, create_shared_snapshot_store

    with ExitStack() as stack:
        listener = stack.enter_context(_open_api_listener(app, http_address)) if http_address else None
        is_monitored = bool(http_address or monitor_address)
        shared_store = None
        if is_monitored and worker_count > 1:
            shared_store = stack.enter_context(create_shared_snapshot_store(worker_count))
        snapshot_store = shared_store or SnapshotStore()
        if monitor_address:
            _start_monitor_server(stack, app, monitor_address, snapshot_store)
        if worker_count > 1:
            snapshot_directory = shared_store.directory if shared_store else None
            return supervise_workers(app, worker_count, listener, snapshot_directory, until_idle=until_idle)
        return _run_worker(app, listener, snapshot_store if is_monitored else None, until_idle=until_idle)


def run_supervised_worker(
    app: App, connection: SupervisorConnection, snapshot_slot: tuple[Path, int] | None, *, until_idle: bool
) -> None:
    """Run a worker of ``run --workers``. ``snapshot_slot`` is the shared directory and the worker's number."""
    from streamflow.observability.snapshot_store import SharedSnapshotStore

    snapshot_store = SharedSnapshotStore(*snapshot_slot) if snapshot_slot else None
    summary = _run_worker(app, connection.listener, snapshot_store, connection, until_idle=until_idle)
    connection.send_summary(summary)


def _run_worker(
    app: App,
    listener: socket.socket | None,
    snapshot_store: SnapshotStore | None,
    connection: SupervisorConnection | None = None,
    *,
    until_idle: bool,
) -> Summary:
    from streamflow.observability.snapshots import WorkerMonitor

    is_stopping = False

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal is_stopping
        if is_stopping:
            # This exit is equivalent to a crash: uncommitted input is processed again after a restart.
            os._exit(128 + signal_number)
        is_stopping = True
        request_stop()

    with ExitStack() as stack:
        worker = _create_traced_worker(stack, app) if app.settings.monitor.tracing else app.worker()
        request_stop: Callable[[], None] = worker.stop
        if snapshot_store:
            WorkerMonitor(worker, snapshot_store.publish)
        if listener:
            from streamflow.server.http_server import ApiServer

            server = stack.enter_context(ApiServer(app, worker, listener, snapshot_store))
            request_stop = partial(server.drain_requests, on_drained=worker.stop)
        stack.enter_context(options.handle_stop_signals(handle_signal))
        if connection:
            connection.call_on_shutdown(request_stop)
        tune_process()
        return worker.run(until_idle=until_idle)


def _open_api_listener(app: App, address: str) -> socket.socket:
    from streamflow.server.listener import format_listener_url, open_listener

    listener = open_listener(address, app.settings.http)
    output.write_message(f"listening on {format_listener_url(listener)}")
    return listener


def _start_monitor_server(stack: ExitStack, app: App, address: str, snapshot_store: SnapshotStore) -> None:
    from streamflow.server import monitoring
    from streamflow.server.http_server import BackgroundServer
    from streamflow.server.listener import format_listener_url, open_listener

    listener = stack.enter_context(open_listener(address, app.settings.http, needs_token=False))
    stack.enter_context(
        BackgroundServer(monitoring.create_application(app.settings, snapshot_store), listener)
    )
    output.write_message(f"metrics and health at {format_listener_url(listener)}")


def _create_traced_worker(stack: ExitStack, app: App) -> Worker:
    try:
        from streamflow.observability import tracing
    except ImportError as error:
        raise StreamflowError(
            f"monitor.tracing requires the extra streamflow[tracing] ({error.name} is not installed)"
        ) from None
    stack.enter_context(tracing.enable_tracing(app))
    worker = app.worker()
    tracing.trace_events(worker)
    return worker
