"""Tests of run repairs and dead-letter redrives."""

import json

import pytest

from devkit.polling import wait_until
from streamflow import StreamflowError
from streamflow.audit.letters import Choice
from streamflow.log.embedded import EmbeddedLog
from tests.audit.support import (
    apply_events,
    get_published_events,
    make_event,
    run_until_idle,
    run_worker_in_background,
    send_events,
)
from tests.audit.test_comparison import SHIFT_IDS_EDIT
from tests.cli.processes import parse_json_lines, to_json_lines

FIX_DIVISION_EDIT = ("nodes.yaml", "entity.total / payload.ways", "entity.total")


@pytest.fixture
def unknown_outcome_run(embedded, read_activity_calls):
    """Return the id of a run whose charge call was in flight during a crash."""
    start = to_json_lines(
        make_event("order.placed", "o", {"total": 1}),
        make_event("order.paid", "o"),
        make_event("sale", "s", {"n": 1}),
    )
    assert embedded.run_command("run", "--input", "-", input=start, AUDIT_CRASH="1").returncode == 9
    apply_events(embedded.load_app())
    [run] = embedded.load_app().runs(attention=True)
    assert run["attention"][0]["reason"] == "unknown_outcome"
    return run["id"]


@pytest.mark.parametrize(
    ("arguments", "final_event", "extra_calls"),
    [
        (["retry"], ("sale.completed", {"n": 1}), ["charge 1"]),
        (["resolve", "--result", '{"n": 8}'], ("sale.completed", {"n": 8}), []),
        (
            ["resolve", "--error", "bounced"],
            ("sale.failed", {"code": "500", "message": "bounced", "step": "charged"}),
            ["release 1"],
        ),
    ],
)
def test_unknown_outcome_repair_is_stored_without_worker(
    embedded, unknown_outcome_run, read_activity_calls, arguments, final_event, extra_calls
):
    result = embedded.run_command(f"runs {arguments[0]}", unknown_outcome_run, *arguments[1:], "--wait", "0s")
    assert (result.returncode, "when a worker runs" in result.stderr) == (0, True)
    app = embedded.load_app()
    assert [(item["type"], item["data"]) for item in apply_events(app)] == [final_event]
    assert apply_events(app) == [] and run_until_idle(app).emitted == 0
    assert read_activity_calls() == ["hold 1", "charge 1", *extra_calls]
    assert f"runs {arguments[0]}" in [item.get("type") for item in app.history("s")]
    assert list(app.replay_with(embedded.load_app(embedded.copy_app_with_edits(SHIFT_IDS_EDIT)))) == []


def test_running_worker_applies_cancel_and_retry(environment, read_activity_calls, monkeypatch):
    app = environment.load_app()
    with run_worker_in_background(app) as worker:
        send_events(app, make_event("parcel", "p", {"n": 1}), make_event("review", "r", {"n": 1}))
        wait_until(lambda: worker.summary.emitted == 1 and len(list(app.runs())) == 2)
        runs = {run["flow"]: run for run in parse_json_lines(environment.run_command("runs list").stdout)}
        assert (runs["parcel"]["status"], runs["review"]["status"]) == ("waiting", "attention")
        run = runs["parcel"]["id"]
        with pytest.raises(StreamflowError, match="no call with unknown outcome"):
            app.repair("retry", run)
        monkeypatch.setenv("AUDIT_STUCK", "1")
        assert environment.run_command("runs cancel", run, "--wait", "1m").stderr == f"run {run} cancelled\n"
        [failed_run] = wait_until(lambda: list(app.runs(attention=True, key="p")))
        assert failed_run["attention"][0]["reason"] == "undo_failed"
        monkeypatch.delenv("AUDIT_STUCK")
        assert app.repair("retry", run, wait="1m")
        wait_until(lambda: not list(app.runs(key="p")))
    assert read_activity_calls() == ["hold 1", "release 1", "release 1"]
    assert [data["message"] for _, data in get_published_events(app, "parcel.failed")] == [
        "an operator cancelled the run"
    ]


def test_invalid_repairs_are_rejected_and_not_stored(embedded):
    app = embedded.load_app()
    apply_events(app, make_event("review", "r", {"n": 1}))
    for run, expected_text in [
        ("0-99", "no open run"),
        ("7-1", "not the id of a run"),
        ("r", "not the id of a run"),
    ]:
        with pytest.raises(StreamflowError, match=expected_text):
            app.repair("cancel", run)
    with pytest.raises(StreamflowError, match="invalid result for `runs resolve`"):
        app.repair("resolve", "0-1", "x" * 2_000_000)
    result = embedded.run_command("runs resolve", "0-1", "--result", "{'a': 1}")
    assert (result.returncode, "expected JSON" in result.stderr) == (2, True)
    assert run_until_idle(app).dead_letters == 0
    assert "check: human" in embedded.run_on_terminal("runs list")


def test_stored_repair_of_ended_run_becomes_dead_letter(environment):
    app = environment.load_app()
    run_until_idle(app, make_event("review", "r", {"n": 1}))
    [run] = app.runs()
    assert not any(app.repair("cancel", run["id"], wait=0) for _ in range(2))
    assert run_until_idle(app).dead_letters == 1
    [letter] = parse_json_lines(environment.run_command("dlq list").stdout)
    assert (letter["reason"], letter["type"]) == ("refused_command", "runs cancel")
    assert letter["message"] == f"there is no open run {run['id']}"
    assert app.redrive().left == {"the record is a failure report, not an input": 1}
    assert not any(item.problem for item in app.replay())


def test_second_stored_resolution_becomes_dead_letter(embedded, unknown_outcome_run):
    app = embedded.load_app()
    assert not any(app.repair("resolve", unknown_outcome_run, {"n": n}, wait=0) for n in (8, 9))
    assert [item["data"] for item in apply_events(app)] == [{"n": 8}]
    [letter] = app.dead_letters()
    assert json.loads(letter.value) == {"run": unknown_outcome_run, "result": {"n": 9}, "error": None}


def test_stored_redrive_without_handler_becomes_new_dead_letter(embedded):
    app = embedded.load_app()
    apply_events(app, make_event("order.split", "k", {"ways": 0}))
    assert app.redrive().sent == 1
    apply_events(
        embedded.load_app(embedded.copy_app_with_edits(("nodes.yaml", "order.split", "order.divided")))
    )
    assert [letter.reason for letter in app.dead_letters()][1:] == ["no_handler"]


def test_dead_letter_is_redriven_at_most_once(environment):
    app = environment.load_app()
    run_until_idle(app, *(make_event("order.placed", key, {"total": 6}) for key in "abc"))
    run_until_idle(
        app,
        *(make_event("order.split", key, {"ways": 0}, id="e1") for key in "abc"),
        make_event("unheard.of", "a"),
    )
    fixed_app = environment.load_app(environment.copy_app_with_edits(FIX_DIVISION_EDIT))
    assert fixed_app.redrive(dry_run=True).sent == 3
    assert (
        "redrove 1 dead letter"
        in environment.run_command("dlq redrive", "--key", "a", "--type", "order.split").stderr
    )
    listed = {
        (item["type"], item["key"]): item["redriven"]
        for item in parse_json_lines(environment.run_command("dlq list").stdout)
    }
    assert [name for name, redriven in listed.items() if redriven] == [("order.split", "a")]
    with run_worker_in_background(fixed_app) as worker:
        wait_until(lambda: worker.summary.emitted == 1)
        result = fixed_app.redrive()
        assert (result.sent, result.already, result.left) == (
            2,
            1,
            {"no flow consumes the event type unheard.of": 1},
        )
        wait_until(lambda: worker.summary.emitted == 3)
        assert fixed_app.redrive().sent == 0
    assert get_published_events(app, "order.shared") == [(key, {"share": 6}) for key in "abc"]
    assert [item["type"] for item in app.history("b") if item["kind"] == "input"][-2:] == [
        "dlq redrive",
        "order.split",
    ]
    assert not any(item.problem for item in app.replay())
    assert all(row["state"] == [] for row in app.replay_with(fixed_app))


def test_interrupted_redrive_produces_no_duplicates(embedded, monkeypatch):
    apply_events(
        embedded.load_app(),
        make_event("order.placed", "k", {"total": 6}),
        make_event("order.split", "k", {"ways": 0}),
    )
    fixed_app = embedded.load_app(embedded.copy_app_with_edits(FIX_DIVISION_EDIT))
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedLog, "mark_redriven", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fixed_app.redrive()
    assert [item["data"] for item in apply_events(fixed_app)] == [{"share": 6}]
    assert fixed_app.redrive().sent == 1
    assert apply_events(fixed_app) == []


def test_failed_redrive_creates_new_dead_letter(embedded):
    app = embedded.load_app()
    apply_events(app, make_event("order.split", "k", {"ways": 0}, time="2026-03-01T09:00:00Z"))
    assert app.redrive(Choice(since_ms=1 << 42)).sent == 0
    with pytest.raises(StreamflowError, match="no dead letter has the id 17"):
        app.redrive(Choice(ids=["17"]))
    assert app.redrive(Choice(ids=[next(app.dead_letters()).id])).sent == 1
    apply_events(app)
    first, second = app.dead_letters()
    assert (first.redriven, second.redriven, second.time) == (True, False, "2026-03-01T09:00:00Z")


def test_redrive_of_resent_event_is_deduplicated(embedded):
    app = embedded.load_app()
    paid = make_event("booking.paid", "k", id="p1")
    apply_events(
        app,
        paid | {"time": "2026-03-01T09:00:00Z"},
        make_event("booking", "k", {"n": 1}, time="2026-03-01T09:01:00Z"),
        paid,
    )
    assert app.redrive().sent == 1
    apply_events(app)
    assert [item.get("outcome") for item in app.history("k", last=1)] == ["duplicate"]
