"""Tests of time fields and implausible timestamps on a real broker."""

import json

from confluent_kafka import Producer

from devkit.polling import TIMEOUT_S
from streamflow._core.base.records import compute_shard
from streamflow.cli.run import format_summary
from streamflow.records import InputEvent, read_wall_clock_ms
from tests.event_time.support import MINUTE_MS, START, START_MS, get_escalations, get_seen_times, load_tickets
from tests.operations.support import create_topics, make_unique_name, start_worker

KEYS = [f"t{index}" for index in range(6)]


def produce_to_partition_zero(kafka, topic, records):
    """Produces (key, data, timestamp) tuples in one batch. The timestamp 0 means the current time."""
    create_topics(kafka, topic)
    producer = Producer({"bootstrap.servers": kafka, "linger.ms": 1000})
    producer.list_topics(topic, TIMEOUT_S)
    for key, data, timestamp in records:
        producer.produce(topic, json.dumps(data), key, partition=0, timestamp=timestamp)
    assert producer.flush(TIMEOUT_S) == 0


def test_time_fields_apply_to_plain_bound_forwarded_and_inbox_records(kafka, tmp_path):
    assert {compute_shard(key.encode(), 2) for key in KEYS} == {0, 1}
    name = make_unique_name("time")
    binding = {"events": ["solved"], "type": "value.kind", "data": "value.body", "other_types": "skip"}
    app = load_tickets(
        tmp_path,
        {"raised": "at", "solved": "audit.at", "noted": "at"},
        name=name,
        kafka=kafka,
        topics={"bindings": {"NAME.desk": binding, "NAME.notes": {"events": ["noted"]}}},
    )
    raised_times = {key: START_MS + index for index, key in enumerate(KEYS)}
    raised = [(key, {"at": time_ms}, -1) for key, time_ms in raised_times.items()]
    produce_to_partition_zero(kafka, f"{name}.raised", [("invalid", {}, 0), ("invalid", {}, 0), *raised])
    solved = [
        (key, {"kind": "solved", "body": {"audit": {"at": START_MS + minutes * MINUTE_MS}}}, 0)
        for key, minutes in zip(KEYS, (10, 20, 30, 70, 80, 90), strict=True)
    ]
    untimed = [("skipped", {"kind": "other"}, 0), ("untyped", {}, 0)]
    produce_to_partition_zero(kafka, f"{name}.desk", [solved[0], *untimed, *solved[1:]])

    summary = app.worker().run(until_idle=True)
    assert summary.counts["forwarded",] > 0 and summary.replaced_timestamps == 0
    assert get_escalations(app.tail()) == {key: raised_times[key] + 60 * MINUTE_MS for key in KEYS[3:]}

    future_ms = read_wall_clock_ms() + 600 * MINUTE_MS
    app.send_all(
        InputEvent("noted", key, json.dumps({"at": value}).encode())
        for key, value in (("past", START), ("future", future_ms), ("invalid", "soon"))
    )
    app.worker().run(until_idle=True)
    assert get_seen_times(app.tail()) == raised_times | {"past": START_MS, "future": future_ms}
    assert app.state("future", at=read_wall_clock_ms())["state"] == "new"
    assert sorted(letter.reason for letter in app.dead_letters()) == [*["invalid_time"] * 3, "unknown_type"]
    assert [result.problem for result in app.replay()] == [None, None]


def test_implausible_timestamps_are_replaced_and_counted(kafka, tmp_path):
    name = make_unique_name("time")
    topics = {"bindings": {"NAME.notes": {"events": ["noted"]}}}
    app = load_tickets(tmp_path, {}, name=name, kafka=kafka, topics=topics)
    started_ms = read_wall_clock_ms()
    timestamps = dict(zip(KEYS, (-1, 1, started_ms // 1000, -1, 1, started_ms // 1000), strict=True))
    # The records before `backlog` must not advance the clock past its deadline's start.
    raised = [("leading", {}, -1), ("leading", {}, -1), ("backlog", {}, START_MS)]
    raised += [(key, {}, timestamp) for key, timestamp in timestamps.items()]
    produce_to_partition_zero(kafka, f"{name}.raised", raised)
    produce_to_partition_zero(kafka, f"{name}.notes", [("bound", {}, started_ms // 1000)])

    summary = app.worker().run(until_idle=True)
    assert summary.replaced_timestamps == 9
    assert "replaced timestamps: 9 " in format_summary(summary, 1)
    seen_times = get_seen_times(app.tail())
    assert seen_times.pop("backlog") == START_MS
    assert seen_times.keys() == {*KEYS, "leading", "bound"}
    assert all(started_ms <= time_ms <= read_wall_clock_ms() for time_ms in seen_times.values())
    assert get_escalations(app.tail()) == dict.fromkeys(["leading", "backlog"], START_MS + 60 * MINUTE_MS)

    explicit_times = {"epoch": 0, "before-epoch": -1, "seventies": 86_400_000}
    app.send_all(InputEvent("raised", key, b"{}", time_ms) for key, time_ms in explicit_times.items())
    app.send_all([InputEvent("noted", "inbox", b"{}", 1000)])
    producer = Producer({"bootstrap.servers": kafka})
    producer.produce(f"{name}.raised", "{}", "live", timestamp=-1)
    assert producer.flush(TIMEOUT_S) == 0
    with start_worker(app.directory) as worker:
        worker.wait_until(lambda: worker.sum_metric("events_total") == 5)
        assert worker.sum_metric("replaced_timestamps_total") == 1
        worker.stop()
    assert get_seen_times(app.tail()).items() >= (explicit_times | {"inbox": 1000}).items()
    assert [result.problem for result in app.replay()] == [None, None]
