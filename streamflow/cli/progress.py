"""Reports the progress of long-running commands on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from streamflow.cli import output

if TYPE_CHECKING:
    from rich.progress import Progress as Bar


T = TypeVar("T")


class ProgressReporter:
    """Reports progress after an initial delay: as a bar on a terminal, and as periodic messages otherwise."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._bar: Bar | None = None
        self._next_update_s = time.monotonic() + (0.5 if self._is_terminal else 5)

    def __call__(self, phase: str, completed: int, total: int) -> None:
        if time.monotonic() < self._next_update_s:
            return
        self._next_update_s = time.monotonic() + (0.1 if self._is_terminal else 5)
        if not self._is_terminal:
            return output.write_message(
                f"{phase}: {min(completed / total, 1):.0%}" if total > 0 else f"{phase}: {completed:,}"
            )
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress as Bar

            self._bar = Bar(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._bar.add_task(phase, total=None)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0], description=phase, completed=completed, total=total or None, refresh=True
        )

    def clear_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def clear_before_rows(self, rows: Iterable[T]) -> Iterator[T]:
        """Yield ``rows``, clearing the progress bar before each one so that the caller can print it."""
        for row in rows:
            self.clear_bar()
            yield row


@contextmanager
def open_progress_reporter() -> Iterator[ProgressReporter]:
    reporter = ProgressReporter()
    try:
        yield reporter
    finally:
        reporter.clear_bar()
