"""Tests of deployments, rollbacks and stranded work."""

import pytest

from devkit.polling import wait_until
from streamflow import StreamflowError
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

ADD_FIELD_EDIT = (
    "nodes.yaml",
    "order.confirmed, fields: {",
    "order.confirmed, fields: {new: {literal: true}, ",
)
ADD_VARIABLE_EDIT = (
    "booking.process.yaml",
    "  - {id: done",
    "  - {id: tag, type: set_variable, name: new, expression: 'true'}\n  - {id: done",
)
RENAME_STATE_EDITS = [
    ("schema.yaml", "placed", "open"),
    ("nodes.yaml", ":placed", ":open"),
    ("nodes.yaml", ": placed", ": open"),
]
RENAME_ACTIVITY_EDITS = [
    ("activities.py", "def draw(", "def draw_anew("),
    ("flows/quote.yml", ": draw", ": draw_anew"),
]


def get_running_shards(worker):
    return sorted(
        index for index, shard in worker.get_status()["shards"].items() if shard["phase"] == "running"
    )


def summarize_versions(app):
    return [(item.version, item.shards, item.entities, item.runs) for item in app.versions()]


def test_rolling_deploy_and_rollback_keep_runs_on_their_versions(kafka, tmp_path):
    environment = AuditEnvironment(tmp_path, kafka)
    fast_heartbeat = {"kafka": {"bootstrap": kafka, "properties": {"heartbeat.interval.ms": "100"}}}
    old, new = (
        environment.load_app(**fast_heartbeat),
        environment.load_app(
            environment.copy_app_with_edits(ADD_FIELD_EDIT, ADD_VARIABLE_EDIT), **fast_heartbeat
        ),
    )
    before, after = old.version.digest, new.version.digest
    with run_worker_in_background(old) as first:
        send_events(
            old,
            *(
                make_event(type, f"k{n}", {"n": n, "total": n})
                for n in range(8)
                for type in ("booking", "order.placed")
            ),
        )
        wait_until(lambda: summarize_versions(old) == [(before, [0, 1], 8, 8)])
        with run_worker_in_background(new) as second:
            wait_until(lambda: len(get_running_shards(first)) == len(get_running_shards(second)) == 1)
            wait_until(
                lambda: (
                    [(item[0], len(item[1]), item[3]) for item in summarize_versions(new)]
                    == [(before, 1, 8), (after, 1, 0)]
                )
            )
            first.stop()
            wait_until(lambda: summarize_versions(new) == [(before, [], 0, 8), (after, [0, 1], 8, 0)])

    # A restarted older worker runs the newer version, and each run finishes on the version that started it.
    run_until_idle(
        old,
        make_event("order.paid", "k0"),
        make_event("booking", "late", {"n": 1}),
        make_event("booking.paid", "late"),
        *(make_event("booking.paid", f"k{n}") for n in range(7)),
    )
    assert summarize_versions(new) == [(before, [], 0, 1), (after, [0, 1], 7, 0)]
    completed = get_published_events(old, "booking.completed")
    assert (len(completed), [key for key, data in completed if "new" in data]) == (8, ["late"])

    run_until_idle(environment.load_app(revision=1, **fast_heartbeat), make_event("order.paid", "k1"))
    run_until_idle(new, make_event("order.paid", "k2"))
    assert summarize_versions(new) == [(after, [], 0, 0), (before, [0, 1], 5, 1)]
    assert [(key, "new" in data) for key, data in get_published_events(old, "order.confirmed")] == [
        ("k0", True),
        ("k1", False),
        ("k2", False),
    ]
    assert [item["version"] for item in old.history("k2") if item["kind"] == "version"] == [after, before]
    assert not any(item.problem for item in old.replay())


def test_older_worker_skips_shard_that_needs_missing_activity(kafka, tmp_path):
    environment = AuditEnvironment(tmp_path, kafka)
    old, new = (
        environment.load_app(),
        environment.load_app(environment.copy_app_with_edits(*RENAME_ACTIVITY_EDITS)),
    )
    run_until_idle(old)
    run_until_idle(new)
    send_events(new, make_event("quote", "q", {"n": 1}))
    with run_worker_in_background(old) as worker:
        wait_until(
            lambda: (
                [
                    "has draw_anew" in (item["trouble"] or "")
                    for item in worker.get_status()["shards"].values()
                ]
                == [True] * 2
            )
        )
    assert run_until_idle(new).outcomes["completed"] == 1


def test_deploy_that_strands_work_is_rejected(environment):
    old = environment.load_app()
    run_until_idle(
        old,
        *(
            make_event(type, f"k{n}", {"n": 1, "total": 1})
            for n in range(3)
            for type in ("order.placed", "parcel")
        ),
    )
    directory = environment.copy_app_with_edits(
        *RENAME_STATE_EDITS,
        ("parcel.wiring.yaml",),
        ("sale.wiring.yaml",),
        ("activities.py", "def release", "def free"),
    )
    checked = environment.run_command("versions", "--check", path=directory)
    assert checked.returncode == 1
    assert checked.stderr.splitlines()[1:] == [
        '  entities in "placed", a state that is gone (map it under renamed_states in streamflow.yaml): 3',
        "  open runs of parcel, which may call release (keep that code for now): 3",
    ]
    if not environment.bootstrap:
        assert (
            environment.run_command("run", "--until-idle", path=directory).stderr
            == f"error: {checked.stderr}"
        )
    else:
        with pytest.raises(StreamflowError, match=r"would strand work on shard \d:\n  entities"):
            run_until_idle(environment.load_app(environment.copy_app_with_edits(*RENAME_STATE_EDITS)))


def test_renamed_states_migrate_forward_and_back(embedded):
    old, directory = embedded.load_app(), embedded.copy_app_with_edits(*RENAME_STATE_EDITS)
    apply_events(old, make_event("order.placed", "k", {"total": 1}, time="2026-03-01T09:00:00Z"))
    assert (
        '"placed", which renamed_states maps to "opn"'
        in embedded.load_app(directory, renamed_states={"placed": "opn"}).stranded()[0]
    )
    new = embedded.load_app(directory, renamed_states={"placed": "open"})
    assert new.stranded() == [] and list(old.replay_with(new)) == []
    apply_events(new, advance="1h")
    assert [(item["key"], item["state"]) for item in new.entities(["open"])] == [("k", "open")]
    with pytest.raises(StreamflowError, match='entities in "open"'):
        apply_events(old)
    back = embedded.load_app(renamed_states={"open": "placed"})
    assert [item["type"] for item in apply_events(back, advance="36500d")] == ["order.due", "order.cancelled"]


def test_embedded_log_activates_loaded_version(embedded):
    old, new = embedded.load_app(), embedded.load_app(embedded.copy_app_with_edits(ADD_FIELD_EDIT))
    tagged = []
    for hour, app in enumerate((old, new, old)):
        [confirmed] = apply_events(
            app, make_event("order.paid", f"k{hour}", time=f"2026-03-01T0{hour}:00:00Z"), advance="1h"
        )
        tagged.append("new" in confirmed["data"])
    assert tagged == [False, True, False]
    listed = [
        (item["version"], item["activated"], item["in_folder"])
        for item in parse_json_lines(embedded.run_command("versions").stdout)
    ]
    assert listed == [
        (new.version.digest, "2026-03-01T01:00:00Z", False),
        (old.version.digest, "2026-03-01T02:00:00Z", True),
    ]
