"""Tests of the history, state and replay queries."""

import json
import sqlite3
from contextlib import closing

import pytest

from devkit.polling import wait_until
from streamflow import StreamflowError
from streamflow.cli import options
from tests.audit.support import (
    ORDERS,
    AuditEnvironment,
    apply_events,
    make_event,
    run_until_idle,
    run_worker_in_background,
    send_events,
)
from tests.cli.processes import parse_json_lines


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    environment = AuditEnvironment(tmp_path_factory.mktemp("orders"))
    apply_events(
        environment.load_app(ORDERS), *parse_json_lines((ORDERS / "events.jsonl").read_text()), advance="72h"
    )
    return environment


def test_history_lists_inputs_changes_and_outputs_in_order(orders):
    entries = parse_json_lines(orders.run_command("history", "o-18", path=ORDERS).stdout)
    assert {entry["key"] for entry in entries} == {"o-18"}
    assert entries[0]["data"] == {"customer": "c-377", "total": 12950}
    changes = [(item["time"][11:16], item["state"]) for item in entries if item["kind"] == "change"]
    assert changes == [(time, "awaiting_payment") for time in ("09:01", "09:07", "09:13")] + [
        ("09:16", "cancelled")
    ]
    app = orders.load_app(ORDERS)
    emitted = [(item["type"], item["data"], item["time"]) for item in entries if item["kind"] == "emit"]
    assert emitted == [(item.type, item.data, item.time) for item in app.tail() if item.key == "o-18"]
    assert list(app.history("o-18", last=3)) == entries[-3:]


def test_terminal_output_uses_text_and_tables(orders):
    output = orders.run_on_terminal("history", "o-19", path=ORDERS)
    assert '2026-03-01T09:04:00Z\n  input         order.paid {"amount": 790}\n' in output
    assert "awaiting_payment -> paid, paid = 7900" in output
    table = [
        line.split() for line in orders.run_on_terminal("state", "--limit", "2", path=ORDERS).splitlines()
    ]
    assert [(row[0], row[3]) for row in table] == [
        ("STATE", "FIELDS"),
        ("cancelled", "o-18"),
        ("delivered", "o-17"),
    ]


def test_history_formats_every_language_without_calling_activities(embedded, read_activity_calls):
    from streamflow.cli.history import format_entry_line

    app = embedded.load_app()
    types = ("sale", "quote", "booking", "review", "parcel", "order.split", "\x1b[2J\n")
    apply_events(app, *(make_event(type, "k", {"n": 35}) for type in types), advance="1s")
    calls_before = read_activity_calls()
    history_lines = [format_entry_line(entry) for entry in json.loads(json.dumps(list(app.history("k"))))]
    assert read_activity_calls() == calls_before
    for expected_text in (
        'hold failed: "busy"',
        "attempt 2",
        "sale failed: declined",
        "for booking.paid",
        "no_handler",
    ):
        assert any(expected_text in line for line in history_lines), expected_text
    assert not any("\x1b[2J" in line or "\n" in line for line in history_lines)


@pytest.mark.parametrize(
    ("time", "state", "reminders"),
    [
        ("2026-03-01T09:00:59Z", None, None),
        ("2026-03-01T09:01:00Z", "awaiting_payment", 0),
        ("2026-03-01 10:12:59+01:00", "awaiting_payment", 1),
        ("2026-03-01T09:15:59.999Z", "awaiting_payment", 2),
        ("2026-03-01T09:16:00Z", "cancelled", 2),
        ("2999-01-01", "cancelled", 2),
    ],
)
def test_state_returns_snapshot_at_requested_time(orders, time, state, reminders):
    key_state = orders.load_app(ORDERS).state("o-18", at=time)
    assert (key_state["state"], key_state["fields"].get("reminders")) == (state, reminders)


def test_entities_are_filtered_by_state_and_age(orders):
    app, query_time = orders.load_app(ORDERS), "2026-03-01T09:12:00Z"

    def list_keys(**filters):
        return [(item["state"], item["key"]) for item in app.entities(**filters)]

    assert list_keys(at=query_time) == [("awaiting_payment", "o-18"), ("paid", "o-17"), ("paid", "o-19")]
    assert list_keys(at=query_time, states=["paid"], older_than="5m") == [("paid", "o-17")]
    assert list_keys(states=["shipped"]) == []
    with pytest.raises(StreamflowError, match='did you mean "delivered"'):
        list_keys(states=["deliverd"])


def test_invalid_state_arguments_report_usage_error(orders):
    for arguments, expected_text in [
        (["k", "--at", "noon"], "is not a time"),
        (["k", "--state", "paid"], "omit KEY"),
    ]:
        process = orders.run_command("state", *arguments, path=ORDERS)
        assert (process.returncode, expected_text in process.stderr) == (2, True)
    assert abs(options.parse_time_option("2h ago") - options.parse_time_option("120m")) < 60_000


def test_audit_reads_do_not_fence_running_worker(environment):
    app, progress_updates = environment.load_app(checkpoint="20ms"), []
    with run_worker_in_background(app) as worker:
        for total in (1, 2):
            send_events(app, *(make_event("order.placed", f"k{n}", {"total": total}) for n in range(50)))
            wait_until(lambda total=total: worker.summary.emitted == 50 * total)
            inputs = [item["data"] for item in app.history("k7") if item["kind"] == "input"]
            assert inputs == [{"total": n + 1} for n in range(total)]
        first = next(app.history("k7"))["time"]
        assert app.state("k7", at=first)["fields"]["total"] == 1
        assert [item["fields"]["total"] for item in app.entities(["placed"])] == [2] * 50
        replayed = app.replay(lambda *progress: progress_updates.append(progress))
        assert (sum(item.emitted for item in replayed), any(item.problem for item in replayed)) == (
            100,
            False,
        )
        assert [task.recovery_count for task in worker.tasks.values()] == [0] * len(replayed)
    assert (
        progress_updates[-1][0].startswith("replaying")
        and 0 < progress_updates[-1][1] <= progress_updates[-1][2]
    )


def test_replay_succeeds_with_small_cache(embedded):
    app = embedded.load_app(memory={"cache_mb": 1})
    apply_events(app, *(make_event("order.placed", f"k{n % 3000}", {"total": n}) for n in range(9000)))
    [replayed] = app.replay()
    assert (replayed.events, replayed.emitted, replayed.problem) == (9000, 9000, None)
    assert list(app.replay_with(app)) == []


def test_replay_detects_modified_journal(embedded):
    run_until_idle(embedded.load_app(), make_event("order.placed", "k", {"total": 4711}))
    assert embedded.run_command("replay").returncode == 0
    with closing(sqlite3.connect(embedded.directory / "data" / "log.sqlite")) as log, log:
        for number, records in log.execute("SELECT number, records FROM journal").fetchall():
            changed = records.replace(b'"total": 4711', b'"total": 4712')
            log.execute("UPDATE journal SET records = ? WHERE number = ?", (changed, number))
    process = embedded.run_command("replay")
    assert (process.returncode, parse_json_lines(process.stdout)[0]["differing"]) == (1, 1)
    assert "replays to different outputs" in process.stderr
