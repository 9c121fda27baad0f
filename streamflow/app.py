"""``App``, the Python API: runs a compiled app, sends it events, and queries or repairs its state.

The runtime and audit modules are imported on demand, so that loading an app does not import Kafka or RocksDB.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from streamflow._core.shard.view_types import EntityView, KeyState, RunView
from streamflow.activities.registry import ActivityRegistry
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.audit.results import HistoryEntry, KeyDifferences, RepairAction
from streamflow.config.app_loader import ActivityFunction, StrPath, load_app
from streamflow.durations import parse_duration, parse_time
from streamflow.errors import StreamflowError
from streamflow.findings import Finding
from streamflow.program.version import Version
from streamflow.settings import Settings

if TYPE_CHECKING:
    from streamflow.audit.journal_reader import JournalReader
    from streamflow.audit.letters import Choice, RedriveResult
    from streamflow.audit.replay import ReplayResult
    from streamflow.audit.versions import DeployedVersion
    from streamflow.log.base import Log
    from streamflow.records import DeadLetter, Event, InputEvent, Summary
    from streamflow.runtime.driver import Driver
    from streamflow.runtime.state_manager import ProgressCallback
    from streamflow.runtime.worker import Worker


@dataclass(frozen=True)
class App:
    """A compiled app. Create it with ``App.load``.

    A parameter of type ``str | int`` takes a duration or timestamp as text, or a number of milliseconds.
    """

    directory: Path
    settings: Settings
    version: Version
    activities: ActivityRegistry
    findings: list[Finding]
    """The warnings and errors that do not prevent the app from starting."""

    @classmethod
    def load(cls, path: StrPath, activities: Iterable[ActivityFunction] = (), **settings: object) -> App:
        """Compile the app in the directory ``path``. Raise ``DefinitionError`` with all findings if it cannot start.

        ``activities`` are added to those in the directory, and replace any of the same name. ``settings`` use the
        names of streamflow.yaml and override that file and the environment: ``kafka="localhost:9092"``.
        """
        compiled = load_app(path, activities, settings)
        return App(
            compiled.directory, compiled.settings, compiled.version, compiled.activities, compiled.findings
        )

    def driver(
        self,
        shards: int = 1,
        start: str | None = None,
        call: Callable[[ActivityRequest], ActivityResult | None] | None = None,
    ) -> Driver:
        """Create an in-memory driver on virtual time. If set, ``call`` replaces the app's activities."""
        from streamflow.runtime.driver import Driver

        call = call or self.activities.call_activity
        return Driver(self.version, call, shards=shards, start=start, time_fields=self.settings.time.fields)

    def run_file(
        self, source: BinaryIO, out: BinaryIO, advance: str | int = 0, name: str = "input"
    ) -> Summary:
        """Process the JSON lines of ``source`` on event time, and write the resulting events to ``out``."""
        from streamflow.runtime.file_run import run_file

        advance_ms = parse_duration(advance) if isinstance(advance, str) else advance
        return run_file(self.settings, self.version, self.activities, source, name, out, advance_ms)

    def worker(self) -> Worker:
        """Create a worker. ``run()`` returns after ``stop()``; ``run(until_idle=True)`` when it has caught up."""
        from streamflow.runtime.worker import Worker

        if self.settings.edge and self.settings.kafka.bootstrap:
            from streamflow.edge.worker import EdgeWorker

            return EdgeWorker(self.settings, self.version, self.activities)
        return Worker(self.settings, self.version, self.activities)

    def send(self, type: str, key: str, data: object, id: str | None = None) -> None:
        """Write one event to the log, and return when it is durable."""
        from streamflow.records import InputEvent

        self.send_all([InputEvent(type, key, msgspec.json.encode(data), id=id)])

    def send_all(self, events: Iterable[InputEvent]) -> int:
        """Write ``events`` to the log, and return their count when they are durable."""
        with self._open_log() as log:
            return log.send_events(events)

    def tail(self, follow: bool = False, from_start: bool = True) -> Iterator[Event]:
        """Yield the events that the app has published. With ``follow``, keep waiting for new ones."""
        from streamflow.audit.journal_reader import tail_events

        return tail_events(self.settings, self.version, follow=follow, from_start=from_start)

    def dead_letters(self, choice: Choice | None = None) -> Iterator[DeadLetter]:
        """Yield the dead letters that match the filter ``choice``."""
        from streamflow.audit.letters import Choice, read_dead_letters

        with self._open_journal_reader() as reader:
            yield from read_dead_letters(reader, choice or Choice())

    def redrive(
        self, choice: Choice | None = None, dry_run: bool = False, progress: ProgressCallback | None = None
    ) -> RedriveResult:
        """Resubmit the dead letters that match ``choice``. A worker applies each of them at most once."""
        from streamflow.audit.letters import Choice, redrive_dead_letters

        with self._open_journal_reader(progress) as reader:
            return redrive_dead_letters(reader, choice or Choice(), dry_run=dry_run)

    def state(
        self, key: str, at: str | int | None = None, progress: ProgressCallback | None = None
    ) -> KeyState:
        """Return the state of ``key`` at the last commit, or at the time ``at``."""
        from streamflow.audit.states import read_state

        with self._open_journal_reader(progress) as reader:
            return read_state(reader, key, _to_milliseconds(at, parse_time))

    def entities(
        self,
        states: Collection[str] = (),
        older_than: str | int | None = None,
        at: str | int | None = None,
        progress: ProgressCallback | None = None,
    ) -> Iterator[EntityView]:
        """Yield the matching entities, sorted by state and then by the time at which they entered it."""
        from streamflow.audit.states import list_entities

        with self._open_journal_reader(progress) as reader:
            yield from list_entities(
                reader, states, _to_milliseconds(older_than, parse_duration), _to_milliseconds(at, parse_time)
            )

    def history(
        self, key: str, last: int | None = None, progress: ProgressCallback | None = None
    ) -> Iterator[HistoryEntry]:
        """Yield the inputs, decisions, changes and outputs of ``key``, oldest first; only the ``last`` if set."""
        from streamflow.audit.history import read_history

        with self._open_journal_reader(progress) as reader:
            yield from read_history(reader, key) if last is None else deque(read_history(reader, key), last)

    def replay(self, progress: ProgressCallback | None = None) -> list[ReplayResult]:
        """Replay each shard's journal. ``problem`` is set for a shard whose outputs differ from the recorded ones."""
        from streamflow.audit.replay import replay_journal

        with self._open_journal_reader(progress) as reader:
            return list(replay_journal(reader))

    def replay_with(self, new: App, progress: ProgressCallback | None = None) -> Iterator[KeyDifferences]:
        """Yield the differences for each key whose outputs or state would have differed under the app ``new``."""
        from streamflow.audit.comparison import compare_versions

        with self._open_journal_reader(progress) as reader:
            yield from compare_versions(reader, new.version)

    def runs(
        self,
        attention: bool = False,
        flow: str | None = None,
        key: str | None = None,
        older_than: str | int | None = None,
        progress: ProgressCallback | None = None,
    ) -> Iterator[RunView]:
        """Yield the open runs that match the filters, oldest first."""
        from streamflow.audit.states import list_runs

        with self._open_journal_reader(progress) as reader:
            yield from list_runs(
                reader,
                needs_attention=attention,
                flow=flow,
                key=key,
                older_than_ms=_to_milliseconds(older_than, parse_duration),
            )

    def repair(
        self,
        action: RepairAction,
        run: str,
        result: object = None,
        error: str | None = None,
        wait: str | int = "5s",
        progress: ProgressCallback | None = None,
    ) -> bool:
        """Store the repair of ``run``, and return whether a worker applied it within the timeout ``wait``."""
        from streamflow.audit.repair import build_resolution, repair_run

        resolution = build_resolution(result, error, self.settings.limits.event_bytes)
        with self._open_journal_reader(progress) as reader:
            return repair_run(reader, action, run, resolution, _to_milliseconds(wait, parse_duration) or 0)

    def versions(self, progress: ProgressCallback | None = None) -> list[DeployedVersion]:
        """Return the deployed versions, oldest first, with the entities and runs on each."""
        from streamflow.audit.versions import list_versions

        with self._open_journal_reader(progress) as reader:
            return list_versions(reader)

    def stranded(self, progress: ProgressCallback | None = None) -> list[str]:
        """Describe each group of entities or open runs that would make a worker reject this version."""
        from streamflow.audit.versions import find_stranded_work

        with self._open_journal_reader(progress) as reader:
            return find_stranded_work(reader)

    def _open_journal_reader(
        self, progress: ProgressCallback | None = None
    ) -> AbstractContextManager[JournalReader]:
        from streamflow.audit.journal_reader import open_journal_reader

        return open_journal_reader(self.settings, self.version, progress)

    def _open_log(self) -> Log:
        from streamflow.log import open_log

        return open_log(self.settings, self.version)


def _to_milliseconds(value: str | int | None, parse: Callable[[str], int]) -> int | None:
    try:
        return parse(value) if isinstance(value, str) else value
    except ValueError as error:
        raise StreamflowError(str(error)) from None
