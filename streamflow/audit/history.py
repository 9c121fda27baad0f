"""Reconstructs the history of one key by replaying its shard's journal."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, cast

from streamflow._core.base.records import Kind, unpack_records
from streamflow._core.payloads import MessagePayload
from streamflow._core.shard import views
from streamflow._core.values.values import unpack_value
from streamflow.activity_protocol import ActivityFailure
from streamflow.audit.journal_reader import JournalReader, format_shard_time
from streamflow.audit.json_values import decode_content, to_json_compatible
from streamflow.audit.results import HistoryEntry
from streamflow.records import REPLY_HEADER
from streamflow.runtime.state_manager import ShardStateManager

RawEntry = dict[str, Any]
"""A history entry as the engine writes it, with times in milliseconds and values of any flow type."""


def read_history(reader: JournalReader, key: str) -> Iterator[HistoryEntry]:
    """Yield the JSON-compatible history entries of ``key``, oldest first.

    Every entry has ``time``, ``kind``, ``key``, ``run``, ``flow`` and ``step``.
    """
    with reader.open_earliest_state(reader.get_shard_index(key.encode())) as state_manager:
        if state_manager.checkpoint_entry_number:
            yield from _read_inputs_before_checkpoint(reader, state_manager, key)
        shard = state_manager.shard
        has_entries = False
        raw_entries: list[RawEntry] = []
        shard.history = raw_entries
        shard.history_key = key.encode()
        for entry, records in reader.iter_entries(state_manager):
            version_count = len(shard.versions)
            shard.replay_journal(records)
            state_manager.verify_digest(entry, shard.drain_batch(outputs=False))
            # A version activation is always the first record of its journal entry.
            if has_entries and len(shard.versions) > version_count:
                digest, time_ms, _ = views.list_deployments(shard)[-1]
                yield _format_entry(_make_entry("version", time_ms, key, version=digest))
            for raw_entry, next_entry in zip_longest(raw_entries, raw_entries[1:]):
                if raw_entry["key"] == key and not (next_entry and _is_reraised(raw_entry, next_entry)):
                    has_entries = True
                    yield _format_entry(raw_entry)
            raw_entries.clear()


def _is_reraised(raw_entry: RawEntry, next_entry: RawEntry) -> bool:
    """Return whether a step caught the error only to re-raise it. The history reports such an error once."""
    return (
        raw_entry["kind"] == next_entry["kind"] == "error"
        and raw_entry["handled"]
        and all(raw_entry[name] == next_entry[name] for name in ("key", "run", "flow", "step"))
        and raw_entry["error"]["message"] == next_entry["error"]["message"]
    )


def _read_inputs_before_checkpoint(
    reader: JournalReader, state_manager: ShardStateManager, key: str
) -> Iterator[HistoryEntry]:
    has_start_entry = False
    for records in reader.iter_records_before_checkpoint(state_manager):
        if not has_start_entry and (
            times := [now for _, now, _ in views.split_journal(records) if format_shard_time(now)]
        ):
            has_start_entry = True
            message = "retention has deleted the journal entries before this time"
            yield _format_entry(_make_entry("begins", times[0], key, message=message))
        for record in unpack_records(views.filter_records_by_key(records, key.encode())):
            if record.kind == Kind.EVENT:
                headers = {name: (value or b"").decode(errors="replace") for name, value in record.headers}
                content = {"value": record.value or b"", "headers": headers}
            elif record.kind == Kind.MESSAGE:
                content = {"data": MessagePayload(*unpack_value(record.value or b"")).input}
            else:
                continue
            raw_entry = _make_entry(
                "input", record.shard_time_ms, key, type=record.type, depth=record.depth, **content
            )
            yield _format_entry(raw_entry)
    message = "only inputs are available before this checkpoint, because retention has truncated the journal"
    state = to_json_compatible(views.get_key_state(state_manager.shard, key))
    yield _format_entry(_make_entry("checkpoint", state_manager.shard.now, key, message=message, state=state))


def _make_entry(kind: str, time_ms: int, key: str, **details: object) -> RawEntry:
    return {
        "time": time_ms,
        "kind": kind,
        "key": key,
        "run": None,
        "flow": None,
        "step": None,
    } | details


def _format_entry(raw_entry: RawEntry) -> HistoryEntry:
    row: RawEntry = {"time": None} | raw_entry
    for name in ("time", "due", "until"):
        if row.get(name) is not None:
            row[name] = format_shard_time(row[name])
    if row["kind"] == "input" and "value" in row:
        row |= decode_content(row.pop("value"))
        row["headers"].pop(REPLY_HEADER, None)
    if row["kind"] == "result" and row.get("failure"):
        row["status"] = row["failure"].get("status", ActivityFailure("").status)
    return cast(HistoryEntry, {name: to_json_compatible(value) for name, value in row.items()})
