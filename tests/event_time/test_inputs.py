"""Tests that an event has the same time on every input path that needs no broker."""

import io
import json
from datetime import UTC, datetime

import pytest
import yaml
from jsonschema import Draft7Validator

from streamflow import StreamflowError, schemas
from streamflow._core.base.records import compute_shard
from streamflow.durations import format_time
from streamflow.runtime.event_lines import read_events
from streamflow.testing.driver import ScriptedDriver
from streamflow.testing.running import run_scenarios
from tests.cli.processes import run_curl, start_server, to_json_lines
from tests.event_time.support import (
    MINUTE_MS,
    START,
    START_MS,
    get_escalations,
    get_seen_times,
    load_tickets,
)

LINES = [
    {"type": "raised", "key": "invalid", "data": {}},
    {"type": "raised", "key": "timely", "data": {"at": START}},
    {"type": "raised", "key": "invalid", "data": {"at": "soon"}, "time": "2025-12-01T00:00:00Z"},
    {"type": "raised", "key": "late", "data": {"at": START_MS + MINUTE_MS}, "time": "2025-12-01T00:00:00Z"},
    {"type": "noted", "key": "no-field", "data": {"at": 7}, "time": START_MS + 2 * MINUTE_MS},
    {"type": "raised", "key": "old", "data": {"at": "1969-12-31T23:59:59Z"}, "headers": {"a": "b"}},
    {"type": "solved", "key": "old", "data": {"audit": {"at": START_MS + 3 * MINUTE_MS}}},
    {"type": "solved", "key": "timely", "data": {"audit": {"at": "2025-06-02T11:00:00+02:00"}}},
    {"type": "solved", "key": "late", "data": {"audit": {"at": "2025-06-02T09:01:00.001Z"}}},
]


def assert_expected_results(events, dead_letters):
    assert get_seen_times(events) == {
        "timely": START_MS,
        "late": START_MS + MINUTE_MS,
        "no-field": START_MS + 2 * MINUTE_MS,
        "old": -1000,
    }
    assert get_escalations(events) == {"late": START_MS + 61 * MINUTE_MS}
    assert [(letter.reason, letter.key) for letter in dead_letters] == [("invalid_time", b"invalid")] * 2


def open_lines():
    return io.BytesIO(to_json_lines(*LINES).encode())


def test_file_run_uses_time_fields_and_redrives_a_rejected_event(tmp_path):
    app = load_tickets(tmp_path)
    summary = app.run_file(open_lines(), io.BytesIO(), advance="1d")
    assert_expected_results(list(app.tail()), app.dead_letters())
    assert summary.replaced_timestamps == 0

    assert app.redrive().sent == 2
    app.run_file(io.BytesIO(), io.BytesIO())
    redriven_times = [event.data["time"] for event in app.tail() if event.key == "invalid"]
    assert redriven_times == [START, "2025-12-01T00:00:00Z"]
    assert [result.problem for result in app.replay()] == [None]


def test_worker_on_the_embedded_log_uses_time_fields(tmp_path):
    app = load_tickets(tmp_path)
    app.send_all(read_events(open_lines(), "lines"))
    assert app.worker().run(until_idle=True).replaced_timestamps == 0
    assert_expected_results(list(app.tail()), app.dead_letters())
    assert [result.problem for result in app.replay()] == [None]


@pytest.mark.parametrize("shard_count", [1, 4])
def test_driver_uses_time_fields(tmp_path, shard_count):
    driver = load_tickets(tmp_path).driver(shards=shard_count, start=START)
    for line in LINES:
        driver.send(**line)
        driver.restart()
    driver.advance("1d")
    assert_expected_results(driver.events, driver.dead_letters)


def test_http_uses_time_fields_and_rejects_invalid_timestamps(tmp_path):
    app = load_tickets(tmp_path)
    with start_server(tmp_path / "log", app.directory) as server:

        def post_json(path, body):
            return run_curl(server.url + path, "-H", "Content-Type: application/json", "-d", json.dumps(body))

        assert post_json("/v1/events", LINES[1])[0] == 202
        assert post_json("/v1/flows/raised?key=called", {"at": START_MS + 1})[0] == 200
        for path, body in (("/v1/events", LINES[0]), ("/v1/flows/raised", {"at": "soon"})):
            status, error = post_json(path, body)
            assert (status, error["code"]) == (400, "invalid_time")
    assert get_seen_times(app.tail()) == {"timely": START_MS, "called": START_MS + 1}


@pytest.mark.parametrize("shard_count", [1, 3])
def test_send_with_time_matches_a_file_run(tmp_path, shard_count):
    app = load_tickets(tmp_path, time_fields={})
    lines = [
        {"type": "raised", "key": "a", "data": {}, "time": START},
        {"type": "raised", "key": "b", "data": {}, "time": START_MS + MINUTE_MS},
        {"type": "raised", "key": "c", "data": {}, "time": START_MS - MINUTE_MS},
        {"type": "solved", "key": "a", "data": {}, "time": START_MS + 60 * MINUTE_MS},
        {"type": "solved", "key": "b", "data": {}, "time": START_MS + 61 * MINUTE_MS + 1},
        {"type": "noted", "key": "d", "data": {}},
    ]
    app.run_file(io.BytesIO(to_json_lines(*lines).encode()), io.BytesIO())
    driver = ScriptedDriver(app, shard_count)
    returned_events = [event for line in lines for event in driver.send(**line)]

    def describe_events(events):
        return sorted((event.time, event.key, event.type, str(event.data)) for event in events)

    assert describe_events(returned_events) == describe_events(driver.events) == describe_events(app.tail())
    assert get_escalations(driver.events).keys() == {"b", "c"}


def test_send_keeps_an_explicit_start_and_validates_time(tmp_path):
    driver = load_tickets(tmp_path, time_fields={}).driver(start="2026-01-01T00:00:00Z")
    [event] = driver.send("noted", "k", {}, time=datetime(2025, 6, 2, 8, tzinfo=UTC))
    assert (event.data["time"], event.time) == (START, "2026-01-01T00:00:00Z")
    for invalid_time in ("soon", START_MS // 1000):
        with pytest.raises(StreamflowError, match="2026-03-01T09:00:00Z"):
            driver.send("noted", "k", {}, time=invalid_time)


def test_scenario_with_times_runs_on_several_shards_through_restarts(tmp_path):
    assert len({compute_shard(key, 4) for key in (b"t1", b"t2", b"t3")}) > 1
    scenario = f"""
        shards: 4
        steps:
          - send: {{type: raised, key: t1, time: {START}}}
          - send: {{type: raised, key: t2, time: {START_MS + MINUTE_MS}}}
          - restart
          - send: {{type: raised, key: t3, time: 2025-06-02 08:02:00}}
            expect:
              events: [{{key: t1, time: {START}}}, {{key: t2}}, {{key: t3, time: 2025-06-02T08:02:00Z}}]
          - restart: checkpoint
          - send: {{type: solved, key: t2, data: {{audit: {{at: 2025-06-02T09:01:00Z}}}}}}
            expect:
              events: [expired, {{type: escalated, key: t1, time: 2025-06-02T09:00:00Z}}]
          - restart
          - advance: 1d
            expect:
              events: [expired, {{type: escalated, key: t3, time: {format_time(START_MS + 62 * MINUTE_MS)}}}]
              state: [{{key: t2, state: solved}}, {{key: t3, state: new}}]
        """
    invalid_scenario = "steps: [{send: {type: noted, key: k, time: 1748851200}}]"
    files = {"tests/a.yaml": scenario, "tests/b.yaml": invalid_scenario}
    valid_report, invalid_report = run_scenarios(load_tickets(tmp_path, {"solved": "audit.at"}, files))
    assert valid_report.failures == []
    assert "milliseconds since 1970" in invalid_report.failures[0].message
    Draft7Validator(schemas.build_schema("scenarios")).validate(yaml.safe_load(invalid_scenario))
    Draft7Validator(schemas.build_schema("settings")).validate({"time": {"fields": {"solved": "audit.at"}}})
