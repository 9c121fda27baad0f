"""The constructors and accessors of each record kind, checked against the persisted header layout."""

import struct

import pytest

from streamflow._core.base import records
from streamflow._core.base.records import Flag, Kind, unpack_records
from streamflow._core.payloads import AnswerPayload, MessagePayload, ReplyPayload
from streamflow._core.shard.shard import Shard
from streamflow._core.values.values import unpack_value
from streamflow.compiler.planner import ProgramCache
from streamflow.program.ops import Ask, End, StartTimer
from streamflow.store.memory import MemoryStore
from tests.engine.programs import make_atomic_flow, make_durable_flow, make_version, parse_expr

HEADER = struct.Struct("<IBBHqqqiHHII")


def pack_raw(kind, *, type=b"", topic=b"", key=b"", value=b"", time=0, offset=-1, partition=-1, flags=0):
    body = type + topic + key + value
    sizes = (len(type), len(topic), len(key), 0)
    return HEADER.pack(HEADER.size + len(body), kind, flags, 0, 0, time, offset, partition, *sizes) + body


CASES = {
    "event": (
        records.pack_event("t", b"k", None, time_ms=5, topic="in", partition=2, offset=9),
        pack_raw(1, type=b"t", topic=b"in", key=b"k", time=5, offset=9, partition=2, flags=Flag.NO_VALUE),
        {"type": "t", "key": b"k", "value": None, "time": 5, "partition": 2, "offset": 9},
    ),
    "message": (
        records.pack_message("flow", b"k", b"v", time_ms=5),
        pack_raw(2, type=b"flow", topic=b"flow", key=b"k", value=b"v", time=5),
        {"flow_id": "flow"},
    ),
    "result": (records.pack_result(b"v"), pack_raw(4, value=b"v"), {"value": b"v"}),
    "tick": (
        records.pack_tick(timers_until_ms=5, retries_until_ms=9, fired_count=2, skips_missed=True),
        pack_raw(7, time=5, offset=9, partition=2, flags=Flag.SKIP_MISSED),
        {"timers_until_ms": 5, "retries_until_ms": 9, "fired_count": 2, "skips_missed": True},
    ),
    "activation": (
        records.pack_activation("abc", b"v", app_identity=9),
        pack_raw(8, key=b"abc", value=b"v", offset=9),
        {"version_digest": "abc", "app_identity": 9},
    ),
    "run command": (
        records.pack_run_command("retry", 9, client=b"c", result=b"v"),
        pack_raw(9, type=b"retry", key=b"c", value=b"v", offset=9),
        {"command": "retry", "run_number": 9, "client": b"c"},
    ),
    "redrive command": (
        records.pack_redrive_command("0-1", b"v", rejected_at_ms=9, time_ms=5),
        pack_raw(9, type=b"redrive", topic=b"0-1", value=b"v", time=5, offset=9),
        {"command": "redrive", "letter_id": "0-1", "rejected_at_ms": 9},
    ),
    "deploy command": (
        records.pack_deploy_command(9),
        pack_raw(9, type=b"deploy", offset=9),
        {"revision": 9},
    ),
    "rejected": (
        records.pack_rejected("why", "text", b"v", time_ms=5, offset=9),
        pack_raw(10, type=b"why", key=b"text", value=b"v", time=5, offset=9),
        {"reason": "why", "message": "text", "original": b"v"},
    ),
    "notice": (records.pack_notice("text", time_ms=5), pack_raw(11, value=b"text", time=5), {"time": 5}),
    "dead letter": (
        records.pack_dead_letter("why", "text", b"v", time_ms=5),
        pack_raw(21, type=b"why", key=b"text", value=b"v", time=5),
        {"reason": "why", "message": "text", "original": b"v"},
    ),
    "reply": (records.pack_reply(b"c", b"v"), pack_raw(22, key=b"c", value=b"v"), {"client": b"c"}),
    "watermark": (
        records.pack_watermark(2, b"v", is_forwarding=False),
        pack_raw(30, value=b"v", offset=0, partition=2),
        {"sender_shard": 2, "is_forwarding": False},
    ),
    "watermark request": (
        records.pack_watermark_request(2, 5, is_forwarding=True),
        pack_raw(31, time=5, offset=1, partition=2),
        {"sender_shard": 2, "requested_until_ms": 5, "is_forwarding": True},
    ),
    "query": (
        records.pack_query("state", b"c", b"v"),
        pack_raw(32, type=b"state", key=b"c", value=b"v"),
        {"query_name": "state", "client": b"c"},
    ),
    "forwarded header": (
        records.pack_forwarded_header("in", 2, 9),
        pack_raw(33, topic=b"in", offset=9, partition=2),
        {"topic": "in", "partition": 2, "rank": 9},
    ),
}


@pytest.mark.parametrize(("packed", "expected_bytes", "expected_fields"), CASES.values(), ids=CASES)
def test_record_kind_has_persisted_layout(packed, expected_bytes, expected_fields):
    assert packed == expected_bytes
    [record] = unpack_records(packed)
    assert {name: getattr(record, name) for name in expected_fields} == expected_fields


def test_accessor_rejects_other_record_kind():
    [record] = unpack_records(records.pack_deploy_command(9))
    with pytest.raises(ValueError, match="fired_count requires a record of kind TICK, not COMMAND"):
        _ = record.fired_count


def start_shard(version, index=0, shards=1):
    shard = Shard(MemoryStore(), ProgramCache(version), index=index, shards=shards)
    shard.wall = 1000
    shard.apply_records(records.pack_activation(version.digest, version.packed, app_identity=7), 1000)
    return shard


def test_accessors_read_the_journal_that_the_engine_writes():
    shard = start_shard(make_version(make_atomic_flow("arm", StartTimer("t", parse_expr("50"), "rang"))))
    shard.apply_records(records.pack_event("arm", b"k", b"{}", time_ms=1200))
    shard.fire_due_timers(1300)
    clock, activation, event, tick = unpack_records(shard.drain_batch().journal)
    assert (clock.wall_clock_ms, activation.app_identity, event.shard_time_ms) == (1000, 7, 1200)
    assert (tick.timers_until_ms, tick.retries_until_ms, tick.fired_count) == (1300, 1300, 1)


def test_payload_types_match_the_arrays_that_the_engine_writes():
    remote_key = next(key for key in "abcdef" if records.compute_shard(key.encode(), 2) == 1)
    ask = Ask("#add", parse_expr("4"), parse_expr(f"'{remote_key}'"), "sum", parse_expr("'p'"))
    version = make_version(
        make_durable_flow("go", ask, End(parse_expr("sum"))),
        make_atomic_flow("#add", End(parse_expr("$input + 1"))),
    )
    caller, callee = (start_shard(version, index, shards=2) for index in range(2))

    caller.apply_records(records.pack_event("go", b"k", b"{}", headers=[("streamflow-reply", "client")]))
    [message] = unpack_records(caller.drain_batch().messages[1])
    request = MessagePayload(*unpack_value(message.value))
    assert (message.flow_id, request.input, request.part) == ("#add", 4, "p")

    callee.apply_records(message.packed)
    [answer] = unpack_records(callee.drain_batch().messages[0])
    assert answer.kind == Kind.ANSWER
    expected_answer = AnswerPayload(request.return_address, shard=1, error=None, result=5)
    assert AnswerPayload(*unpack_value(answer.value)) == expected_answer

    caller.apply_records(answer.packed)
    [reply] = unpack_records(caller.drain_batch().replies)
    assert reply.client == b"client"
    assert ReplyPayload(*unpack_value(reply.value)) == ReplyPayload(
        status=200, headers={}, body=5, error=None
    )
