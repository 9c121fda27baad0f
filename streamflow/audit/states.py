"""Queries for entities and open runs, at the last commit or at an earlier time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, TypeVar, cast

from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow._core.shard.view_types import EntityView, KeyState, RunView
from streamflow.audit.journal_reader import JournalReader, format_shard_time
from streamflow.audit.temporary_database import sort_externally
from streamflow.durations import parse_time
from streamflow.errors import StreamflowError
from streamflow.findings import suggest_name
from streamflow.languages.base import format_state
from streamflow.program.model import Program, is_generated_name, is_hidden_name
from streamflow.records import read_wall_clock_ms

T = TypeVar("T")


@contextmanager
def open_shard_at(reader: JournalReader, index: int, at_ms: int | None) -> Iterator[Shard]:
    """Open shard ``index`` with all inputs up to and including ``at_ms`` applied, or at its last commit."""
    if at_ms is None:
        with reader.open_current_shard(index) as shard:
            yield shard
        return
    with reader.open_earliest_state(index) as state_manager:
        if state_manager.checkpoint_entry_number and at_ms < state_manager.shard.now:
            raise StreamflowError(
                f"state is available only from {format_shard_time(state_manager.shard.now)}, the last checkpoint, "
                "because retention has truncated the journal; `streamflow history` shows the retained inputs"
            )
        for entry, records in reader.iter_entries(state_manager):
            steps = views.split_journal(records)
            started_steps = [step for _, _, step in steps[: bisect_right(steps, at_ms, key=itemgetter(1))]]
            # Only the last step that started by at_ms can have fired timers that were due after at_ms.
            state_manager.shard.replay_journal(b"".join(started_steps[:-1]))
            is_fully_applied = state_manager.shard.replay_journal(b"".join(started_steps[-1:]), at_ms)
            if len(started_steps) < len(steps):
                state_manager.shard.advance_clock(at_ms)
                break
            batch = state_manager.shard.drain_batch(outputs=False)
            if is_fully_applied:
                state_manager.verify_digest(entry, batch)
        yield state_manager.shard


def read_state(reader: JournalReader, key: str, at_ms: int | None) -> KeyState:
    with open_shard_at(reader, reader.get_shard_index(key.encode()), at_ms) as shard:
        return cast(KeyState, format_state(dict(views.get_key_state(shard, key))))


def list_entities(
    reader: JournalReader, states: Collection[str], older_than_ms: int | None, at_ms: int | None
) -> Iterator[EntityView]:
    """Return the entities, sorted by state and then by the time at which they entered it."""
    now_ms = read_wall_clock_ms() if at_ms is None else at_ms

    def iter_sortable_entities() -> Iterator[tuple[str, int, object]]:
        known_states = _collect_state_names(reader.version.program)
        for index in reader.shard_indexes:
            with open_shard_at(reader, index, at_ms) as shard:
                live_states = [label[2] for label in shard.gauges if label[0] == "entities"]
                known_states.update(filter(None, live_states))
                if states and not set(states) & set(live_states):
                    continue
                for entity in track_progress(reader, views.list_entities(shard), shard, "entities"):
                    if (states and entity["state"] not in states) or not is_user_entity(entity):
                        continue
                    since_ms = parse_time(entity["since"])
                    if older_than_ms is None or since_ms <= now_ms - older_than_ms:
                        yield entity["state"] or "", since_ms, entity
        known_states = {name for name in known_states if not is_hidden_name(name)}
        for name in sorted(set(states) - known_states):
            hint = (
                suggest_name(name, known_states)
                or f"the states are: {', '.join(sorted(known_states)) or 'none'}"
            )
            raise StreamflowError(f'no state is named "{name}"; {hint}')

    return sort_externally(iter_sortable_entities())


def list_runs(
    reader: JournalReader,
    *,
    needs_attention: bool,
    flow: str | None,
    key: str | None,
    older_than_ms: int | None,
) -> Iterator[RunView]:
    """Return the open runs that match the filters, oldest first."""
    now_ms = read_wall_clock_ms()

    def iter_sortable_runs() -> Iterator[tuple[str, int, object]]:
        known_flows = {compiled_flow.id for compiled_flow in reader.version.program.flows}
        for index in reader.shard_indexes if key is None else [reader.get_shard_index(key.encode())]:
            with reader.open_current_shard(index) as shard:
                known_flows.update(label[1] for label in shard.gauges if label[0] == "runs")
                open_runs = views.list_runs(shard) if key is None else views.get_key_state(shard, key)["runs"]
                for run in track_progress(reader, iter(open_runs), shard, "runs"):
                    started_ms = parse_time(run["started"])
                    is_old_enough = older_than_ms is None or started_ms <= now_ms - older_than_ms
                    if (
                        is_old_enough
                        and flow in (None, run["flow"])
                        and (run["attention"] or not needs_attention)
                    ):
                        yield "", started_ms, run
        if flow is not None and flow not in known_flows:
            hint = suggest_name(flow, (name for name in known_flows if not is_generated_name(name)))
            raise StreamflowError("; ".join(filter(None, (f'no flow is named "{flow}"', hint))))

    return sort_externally(iter_sortable_runs())


def is_user_entity(entity: Mapping[str, Any]) -> bool:
    """Return false for a language's internal rows and for shared entities, which have dedicated listings."""
    return bool(entity["key"]) and not is_hidden_name(entity["part"]) and not is_hidden_name(entity["kind"])


def _collect_state_names(program: Program) -> set[str]:
    return {
        name
        for kind in program.entities.values()
        for name in (kind.initial_state, *kind.states, *kind.terminal_states)
        if name
    }


def track_progress(reader: JournalReader, rows: Iterator[T], shard: Shard, row_kind: str) -> Iterator[T]:
    """Yield ``rows``, and report their progress relative to the shard's gauge ``row_kind``."""
    total = sum(count for label, count in shard.gauges.items() if label[0] == row_kind)
    for row_index, row in enumerate(rows):
        if not row_index % 4096:
            reader.progress(f"reading {row_kind}", row_index, total)
        yield row
