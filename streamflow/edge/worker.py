"""A worker on the embedded log, with a background thread that receives work and publishes reports."""

from __future__ import annotations

import logging
import threading
from contextlib import closing
from typing import Any

from streamflow.edge.link import EdgeLink
from streamflow.errors import LogUnavailable
from streamflow.log.embedded import EmbeddedLog
from streamflow.records import Summary
from streamflow.runtime.worker import Worker

logger = logging.getLogger("streamflow")

POLL_TIMEOUT_S = 0.02
RECONNECT_DELAY_S = 1.0


class EdgeWorker(Worker):
    """A worker whose engine starts and runs independently of the link to Kafka."""

    _link_state = "connecting"
    _link_failure: Exception | None = None

    def run(self, until_idle: bool = False) -> Summary:
        """Runs the worker. ``until_idle`` fetches, processes and reports the available work, and requires Kafka."""
        # Locking the log first prevents a second worker on this directory from consuming work.
        self.log.open_shard_writer(0)
        # The link needs a separate connection, because it sends reports after the worker closes its log.
        with EmbeddedLog(self.settings, self.version) as log:
            return self._run_until_idle(log) if until_idle else self._run_with_link_thread(log)

    def get_status(self) -> dict[str, Any]:
        return super().get_status() | {"edge": {"alias": self.settings.edge, "link": self._link_state}}

    def _run_until_idle(self, log: EmbeddedLog) -> Summary:
        with closing(EdgeLink(self.settings, self.version, log)) as link:
            try:
                link.open(take_over=True)
                while not link.is_caught_up:
                    link.receive_work(POLL_TIMEOUT_S)
                    link.verify_work_topic()
            except BaseException:
                self.close()
                raise
            summary = super().run(until_idle=True)
            while link.send_reports():
                pass
            return summary

    def _run_with_link_thread(self, log: EmbeddedLog) -> Summary:
        stopped = threading.Event()
        link_thread = threading.Thread(
            target=self._maintain_link, args=(log, stopped), name="streamflow-edge"
        )
        link_thread.start()
        try:
            summary = super().run()
        finally:
            stopped.set()
            link_thread.join()
        if self._link_failure:
            raise self._link_failure
        return summary

    def _maintain_link(self, log: EmbeddedLog, stopped: threading.Event) -> None:
        take_over = True
        while not stopped.is_set():
            try:
                with closing(EdgeLink(self.settings, self.version, log)) as link:
                    link.open(take_over)
                    take_over = False
                    self._set_link_state("up", "the link is up")
                    while not stopped.is_set():
                        link.receive_work(0 if link.send_reports() else POLL_TIMEOUT_S)
                        link.verify_work_topic()
                    while link.send_reports():
                        pass
            except LogUnavailable as error:
                self._set_link_state("down", f"the link is down, and local processing continues: {error}")
                stopped.wait(RECONNECT_DELAY_S)
            except Exception as error:
                self._link_failure = error
                self.stop()
                return

    def _set_link_state(self, state: str, message: str) -> None:
        if state != self._link_state:
            self._link_state = state
            logger.log(
                logging.INFO if state == "up" else logging.WARNING, "edge %s: %s", self.settings.edge, message
            )
