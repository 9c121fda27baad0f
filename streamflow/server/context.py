"""The context that route handlers receive: the app, its worker, and a client of that worker."""

from __future__ import annotations

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from streamflow.server.responses import HttpError

if TYPE_CHECKING:
    from streamflow.app import App
    from streamflow.observability.snapshot_store import SnapshotStore
    from streamflow.runtime.client import Client
    from streamflow.runtime.worker import Worker

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ServerContext:
    app: App
    worker: Worker
    client: Client
    snapshot_store: SnapshotStore

    async def await_result(self, future: Future[T], timeout_hint: str, timeout_ms: int | None = None) -> T:
        """Await a future of ``client``. On timeout, raise a 504 error whose message ends with ``timeout_hint``."""
        timeout_ms = timeout_ms or self.app.settings.http.timeout_ms
        try:
            async with asyncio.timeout(timeout_ms / 1000):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            raise HttpError(
                504, "timeout", f"no answer within {timeout_ms / 1000:g} s; {timeout_hint}"
            ) from None
