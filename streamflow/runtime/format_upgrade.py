"""Repeats the negotiation of the app's format until the app has reached the format of the worker's version."""

from __future__ import annotations

import logging
import threading
from concurrent.futures import Future

from streamflow.errors import StreamflowError
from streamflow.log.base import WorkerLog
from streamflow.runtime.clock import Instant
from streamflow.runtime.wakeup import BackgroundExecutor

logger = logging.getLogger("streamflow")

NEGOTIATION_INTERVAL_MS = 1000


class FormatUpgrade:
    """Does no I/O if the app already has ``target_format``, as a new app does."""

    def __init__(self, log: WorkerLog, target_format: int, executor: BackgroundExecutor) -> None:
        self.pending_reason: str | None = None
        """Why the app has not reached ``target_format``, according to the last negotiation."""
        self._log = log
        self._target_format = target_format
        self._executor = executor
        self._first_negotiation_lock = threading.Lock()
        self._has_negotiated = False
        self._job: Future[None] | None = None
        self._next_negotiation_ms = 0

    @property
    def is_pending(self) -> bool:
        return self._log.app_format < self._target_format

    def resolve_app_format(self) -> int:
        """Return the app's format. Blocks during the first negotiation, so that shards skip an obsolete format."""
        with self._first_negotiation_lock:
            if self.is_pending and not self._has_negotiated:
                self._negotiate_format()
                self._has_negotiated = True
        return self._log.app_format

    def negotiate_if_due(self, now: Instant) -> None:
        """Start a negotiation in the background. Call it on the worker thread, while the worker is in the group."""
        if self._job and self._job.done():
            job, self._job = self._job, None
            job.result()
            self._next_negotiation_ms = now.monotonic_ms + NEGOTIATION_INTERVAL_MS
        if self.is_pending and not self._job and now.monotonic_ms >= self._next_negotiation_ms:
            self._job = self._executor.submit_job(self._run_negotiation_job)

    def _run_negotiation_job(self) -> None:
        if self._has_negotiated:
            self._negotiate_format()
        else:
            self.resolve_app_format()

    def _negotiate_format(self) -> None:
        try:
            older_members = self._log.negotiate_format(self._target_format)
            level, cause = logging.INFO, f"these group members do not support it: {', '.join(older_members)}"
        except StreamflowError as error:
            level, cause = logging.WARNING, str(error)
        if not self.is_pending:
            self.pending_reason = None
            logger.info("the app is upgraded to format %d", self._log.app_format)
            return
        reason = (
            f"the upgrade from format {self._log.app_format} to {self._target_format} is pending: {cause}"
        )
        if reason != self.pending_reason:
            self.pending_reason = reason
            logger.log(level, "%s", reason)
