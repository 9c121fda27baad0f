"""Fuzz targets for the Cython code that parses bytes: JSON lines, projections and corrupted packed records."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import cache
from random import Random

import msgspec

from devkit.chaos import APP_DIRECTORY
from devkit.fuzz import mutation
from devkit.fuzz.apps import FLOWS
from devkit.fuzz.parsers import InputReporter
from streamflow import App
from streamflow._core.base.records import Kind, pack_activation, pack_record, unpack_records
from streamflow._core.input.json_lines import UNTIMED, LineReader, format_lines
from streamflow._core.input.partition_buffer import PartitionBuffer, split_records
from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow._core.values.projection import Projection
from streamflow._core.values.values import EvalError, pack_value
from streamflow.activity_protocol import ActivityResult
from streamflow.compiler.planner import ProgramCache
from streamflow.errors import CorruptLog
from streamflow.records import InputEvent, pack_result
from streamflow.runtime.event_lines import parse_line
from streamflow.store.memory import MemoryStore

NOW_MS = 1_800_000_000_000
LINES = (
    *(FLOWS / "orders" / "events.jsonl").read_text().splitlines()[:3],
    '{"type": "t", "key": 7, "data": [1, "\\u00e9"], "id": "i", "headers": {"a": "b"}, "time": 1800000000000}',
    '{"time":"2026-03-01T09:00:59.250Z","type":"t","key":"\\ud83d\\ude00","data":null}',
)


def fuzz_lines(random: Random, report_input: InputReporter) -> None:
    """Check that the native and Python line parsers agree, and that a formatted line can be parsed again."""
    line = mutation.mutate_text(random, LINES).encode()
    line = (mutation.mutate_bytes(random, line) if random.random() < 0.3 else line).replace(b"\n", b" ")
    report_input(line)
    packed_line = LineReader(lambda *_: b"").pack_lines(line)
    for record in unpack_records(packed_line):
        # The engine rejects a record with an empty type or key, or with invalid UTF-8.
        if record.type and record.key and line.decode(errors="ignore").encode() == line:
            event = parse_line(line)
            assert (
                event and unpack_records(event.to_packed_record(UNTIMED, offset=1))[0].packed == record.packed
            )
    with suppress(ValueError):
        event = parse_line(line)
    if packed_line and record.time != UNTIMED:
        with suppress(UnicodeDecodeError):  # The engine rejects data with invalid UTF-8.
            assert json.loads(format_lines(packed_line).decode(), parse_int=str)["key"].encode() == record.key


def fuzz_projections(random: Random, report_input: InputReporter) -> None:
    """Check that a projection decodes the same values as msgspec, unless it requests the fallback."""
    text = json.dumps(
        {name: mutation.generate_value(random, 3) for name in ("a", "b", "id")},
        ensure_ascii=random.random() < 0.5,
    )
    data = mutation.mutate_text(random, [text]).encode() if random.random() < 0.6 else text.encode()
    data = mutation.mutate_bytes(random, data) if random.random() < 0.3 else data
    report_input(data := data[: random.randint(0, len(data))] if random.random() < 0.2 else data)
    try:
        projected = Projection({"a": None, "b": {"a": None, "é": None}}).extract_fields(data)
    except (msgspec.MsgspecError, ValueError, EvalError):
        return
    if projected is not None:
        # Neither decoder validates the UTF-8 encoding of the fields that it skips.
        decoded = msgspec.json.decode(data.decode(errors="replace"), type=dict[str, msgspec.Raw])
        assert projected.keys() == decoded.keys() & {"a", "b"}
        assert "a" not in projected or repr(projected["a"]) == repr(msgspec.json.decode(decoded["a"]))


@cache
def _record_journal() -> tuple[ProgramCache, bytes, bytes]:
    """Run one event of each flow. Return the programs, the activation's journal and the remaining journal."""
    app = App.load(APP_DIRECTORY)
    programs = ProgramCache(app.version)
    shard = Shard(MemoryStore(), programs, app.activities.call_activity)
    shard.wall = NOW_MS
    shard.apply_records(pack_activation(app.version.digest, app.version.packed, app_identity=1), NOW_MS)
    activation_journal = shard.drain_batch().journal
    for type in ("tally.left", "order.placed", "sale", "booking", "quote", "review"):
        shard.apply_records(
            InputEvent(type, type, b'{"n":1}', None, "id", {"traceparent": "00"}).to_packed_record(NOW_MS)
        )
    batch = shard.drain_batch()
    shard.apply_records(
        b"".join(pack_result(ActivityResult(request.id, pack_value({"n": 1}))) for request in batch.requests)
    )
    shard.fire_due_timers(NOW_MS + 60_000)
    return programs, activation_journal, batch.journal + shard.drain_batch().journal


def fuzz_packed_records(random: Random, report_input: InputReporter) -> None:
    event = pack_record(Kind.EVENT, "type", b"key", b"{}", [("a", b"b"), ("c", None)], NOW_MS, "topic", 0, 5)
    report_input(data := mutation.mutate_bytes(random, event * 3))
    with suppress(CorruptLog):
        records = unpack_records(data)
        assert b"".join(record.packed for record in records) == data == b"".join(split_records(data, 100))
    with suppress(CorruptLog):
        PartitionBuffer(0, shards=3).add_records(0, data, NOW_MS)
    with suppress(CorruptLog):
        PartitionBuffer(0, remote=True).add_forwarded(0, data, 0, NOW_MS)


def fuzz_journals(random: Random, report_input: InputReporter) -> None:
    """Replay a corrupted journal. Any exception is acceptable, but a crash is not."""
    programs, activation_journal, remaining_journal = _record_journal()
    report_input(corrupted := mutation.mutate_bytes(random, remaining_journal))
    shard = Shard(MemoryStore(), programs, None)
    with suppress(Exception):
        shard.replay_journal(activation_journal + corrupted if random.random() < 0.95 else corrupted)
        shard.drain_batch()
        list(views.list_runs(shard))
        shard.begin_checkpoint()
