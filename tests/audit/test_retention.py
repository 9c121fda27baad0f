"""Tests of recovery and audit after retention has truncated the journal."""

import shutil

import pytest

from devkit.polling import wait_until
from streamflow import StreamflowError
from streamflow.audit.journal_reader import open_journal_reader
from streamflow.errors import CorruptLog
from tests.audit.support import (
    AuditEnvironment,
    apply_events,
    get_published_events,
    make_event,
    run_until_idle,
    run_worker_in_background,
    send_events,
)
from tests.cli.processes import parse_json_lines

SHORT_RETENTION = {"retention": {"journal": "1ms"}, "checkpoint": "10ms"}


def is_journal_truncated(app):
    with (
        open_journal_reader(app.settings, app.version) as reader,
        reader.open_earliest_state(reader.get_shard_index(b"k")) as state_manager,
    ):
        return state_manager.checkpoint_entry_number > 0


def test_recovery_and_audit_work_after_journal_truncation(environment):
    app = environment.load_app(**SHORT_RETENTION)
    with run_worker_in_background(app) as worker:
        send_events(app, make_event("order.placed", "k", {"total": 6}), make_event("booking", "k", {"n": 1}))
        for count in range(1, 5):
            wait_until(lambda count=count: worker.summary.emitted == count)
            send_events(app, make_event("order.split", "k", {"ways": 1}))
        wait_until(lambda: worker.summary.emitted == 5)
    assert is_journal_truncated(app)
    if environment.bootstrap:
        shutil.rmtree(environment.directory / "data")

    # Disable truncation and checkpoints, so that the journal has entries to replay after the last checkpoint.
    app = environment.load_app(checkpoint="1h")
    with run_worker_in_background(app) as worker:
        send_events(app, make_event("order.split", "k", {"ways": 1}), make_event("booking.paid", "k"))
        wait_until(lambda: worker.summary.emitted == 2)
        assert app.state("k")["fields"]["share"] == 30
        entries = list(app.history("k"))
        kinds = [item["kind"] for item in entries]
        checkpoint_index = kinds.index("checkpoint")
        assert kinds[0] == "begins" and set(kinds[1:checkpoint_index]) <= {"input"}
        assert entries[checkpoint_index]["state"]["fields"]["share"] == 24
        assert [
            item["fields"]
            for item in entries[checkpoint_index:]
            if item["kind"] == "change" and not item["part"]
        ] == [{"share": 30}]
        assert app.state("k", at=entries[-1]["time"])["fields"]["share"] == 30
        with pytest.raises(StreamflowError, match=f"available only from {entries[checkpoint_index]['time']}"):
            app.state("k", at="2020-01-01")
        process = environment.run_command("replay")
        assert (process.returncode, sum(item["emitted"] for item in parse_json_lines(process.stdout))) == (
            0,
            2,
        )
        assert f"begins at its checkpoint of {entries[checkpoint_index]['time']}" in process.stderr
        doubled = environment.load_app(
            environment.copy_app_with_edits(("nodes.yaml", "entity.share + ", "2 * entity.share + "))
        )
        [row] = app.replay_with(doubled)
        assert [item["data"] for item in row["state"]] == [30, 54]
    assert len(get_published_events(app, "booking.completed")) == 1


def test_history_lists_retained_inputs(embedded):
    app = embedded.load_app(retention={"journal": "1ms"})
    for total in range(3):
        apply_events(
            app,
            make_event("order.placed", "k", {"total": total}),
            make_event("order.placed", "other", {"total": 9}),
        )
    entries = [(item["kind"], item.get("data")) for item in app.history("k")]
    assert entries == [("begins", None), ("input", {"total": 2}), ("checkpoint", None)]


def test_truncated_embedded_log_requires_state_store(tmp_path):
    app = AuditEnvironment(tmp_path).load_app(retention={"journal": "1ms"})
    for total in range(3):
        apply_events(app, make_event("order.placed", "k", {"total": total}))
    shutil.rmtree(tmp_path / "data" / "shard-0")
    for action in (lambda: run_until_idle(app), app.replay):
        with pytest.raises(CorruptLog, match="no checkpoint covers them"):
            action()
