"""Tests of the audit commands on the shared entities of processes, and on invalid arguments."""

import subprocess

import pytest
from confluent_kafka.admin import AdminClient

from streamflow.errors import StreamflowError
from tests.audit.support import apply_events, make_event, run_until_idle
from tests.cli.processes import parse_json_lines
from tests.process.support import load_app, make_sequence

T0 = "2026-03-01T09:00:00Z"


def load_version(tmp_path, name, processes, **settings):
    return load_app(tmp_path / name, processes, data_dir=str(tmp_path / "data"), **settings)


def make_sell_processes(status="active", amount=2, **extra):
    return {
        "sell": make_sequence(
            {"type": "create_record", "model_key": "card", "fields": {"owner": "ann", "status": status}},
            {"type": "reserve", "account_key": "stock", "amount": amount},
        ),
        **extra,
    }


def collect_differences(old, new):
    return {
        row["key"]: [(item["side"], item["name"], item["data"]) for item in row["state"] + row["outputs"]]
        for row in old.replay_with(new)
    }


def test_comparison_detects_changed_records_and_accounts(tmp_path):
    old = load_version(tmp_path, "old", make_sell_processes())
    apply_events(old, make_event("sell", "k", time=T0))
    held = [("was", "fields.held", 2), ("would_be", "fields.held", 3)]
    assert collect_differences(old, load_version(tmp_path, "new", make_sell_processes("blocked", 3))) == {
        "account/stock": held,
        "reservation/stock:<id>": held,
        "record/card:<id>": [("was", "fields.status", "active"), ("would_be", "fields.status", "blocked")],
    }


def test_comparison_ignores_added_index(tmp_path):
    old = load_version(tmp_path, "old", make_sell_processes())
    apply_events(old, make_event("sell", "k", time=T0))
    find = make_sequence({"type": "find_record", "model_key": "card", "match": {"owner": "ann"}})
    assert collect_differences(old, load_version(tmp_path, "new", make_sell_processes(find=find))) == {}


def test_renamed_states_do_not_affect_alerts(tmp_path):
    processes = {
        "raise": make_sequence({"type": "open_alert", "alert_key": "heat"}),
        "clear": make_sequence({"type": "resolve_alert", "alert_key": "heat"}),
    }
    old = load_version(tmp_path, "old", processes)
    apply_events(old, make_event("raise", "k", time=T0))
    assert [item.entities for item in old.versions()] == [0]
    new = load_version(tmp_path, "new", processes, renamed_states={"open": "unpaid"})
    assert new.stranded() == []
    assert [item["type"] for item in apply_events(new, make_event("clear", "k"))] == [
        "alert.resolved",
        "clear.completed",
    ]


def test_history_reports_status_of_failed_call(tmp_path):
    call = {"type": "invoke_integration", "binding_key": "crm", "payload": {"how": "break"}}
    app = load_version(tmp_path, "app", {"p": make_sequence(call)})
    apply_events(app, make_event("p", "k", time=T0))
    assert [item["status"] for item in app.history("k") if item["kind"] == "result"] == [503]
    errors = [(item["step"], item["handled"]) for item in app.history("k") if item["kind"] == "error"]
    assert errors == [("n0", True), ("failed", False)]


def test_run_errors_include_remedy(tmp_path):
    stop = {"id": "stop", "type": "enter_reconciliation", "resume_step": "done"}
    app = load_version(tmp_path, "app", {"refund": make_sequence(stop)})
    apply_events(app, make_event("refund", "k", time=T0))
    [run] = app.runs(flow="refund")
    with pytest.raises(StreamflowError, match='no flow is named "refnd"; did you mean "refund"'):
        list(app.runs(flow="refnd"))
    with pytest.raises(StreamflowError, match=r'send refund\.reconcile on the key "k", or cancel it'):
        app.repair("resolve", run["id"])
    assert list(load_version(tmp_path, "new", make_sell_processes()).runs(flow="refund")) == [run]


def test_query_on_empty_log_warns(environment):
    log_location = environment.settings.get("name") or environment.settings["data_dir"]
    warning, verdict = environment.run_command("versions", "--check").stderr.splitlines()
    assert warning.startswith("no app has run") and log_location in warning
    run_until_idle(environment.load_app(), make_event("order.paid", "k"))
    assert environment.run_command("versions", "--check").stderr.splitlines() == [verdict]


def test_query_on_missing_log_creates_no_files_or_topics(environment):
    for command, *extra in [
        ("history", "k"),
        ("state", "k"),
        ("replay",),
        ("tail", "--no-follow"),
        ("runs list",),
        ("dlq list",),
        ("versions",),
    ]:
        process = environment.run_command(command, *extra)
        assert (process.returncode, process.stderr.count("no app has run")) == (0, 1), command
    assert not list(environment.directory.iterdir())
    if environment.bootstrap:
        topics = AdminClient({"bootstrap.servers": environment.bootstrap}).list_topics(timeout=20).topics
        assert not [name for name in topics if name.startswith(environment.settings["name"])]


def test_tail_waits_for_first_run(environment):
    with environment.start_command(
        "tail", "--new", stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as tail:
        try:
            assert tail.stderr.readline().startswith("no app has run")
            run_until_idle(environment.load_app(), make_event("sale", "s", {"n": 1}))
            assert parse_json_lines(tail.stdout.readline())[0]["type"] == "sale.completed"
        finally:
            tail.terminate()
