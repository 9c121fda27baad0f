"""Tests of `replay --with`, which compares the journal with a new version."""

from random import Random

import pytest

from streamflow.durations import format_time, parse_time
from tests.audit.support import (
    ORDERS,
    AuditEnvironment,
    apply_events,
    get_remote_requests,
    make_event,
    run_until_idle,
)
from tests.cli.processes import parse_json_lines

# This edit adds one timer per order, which shifts all subsequent generated ids.
SHIFT_IDS_EDIT = (
    "nodes.yaml",
    "  timers:\n",
    '  timers:\n    - {id: more, event: order.due, delay: 36501d, start_on: "state:placed", cancel_on: "state:paid"}\n',
)


def list_differences(row, section="outputs"):
    return [(item["side"], item["kind"], item["name"], item["data"]) for item in row[section]]


def compare_by_key(app, new):
    return {row["key"]: row for row in app.replay_with(new)}


def test_comparison_ignores_generated_ids(environment, read_activity_calls):
    app = environment.load_app()
    events = [
        make_event(type, f"o{n}", {"total": n}) for n in range(6) for type in ("order.placed", "order.paid")
    ]
    run_until_idle(app, *events)
    types = ("sale", "quote", "booking", "parcel", "label")
    run_until_idle(app, *(make_event(type, f"{type}{n}", {"n": n}) for n in range(1, 8) for type in types))
    replies = [
        make_event("ship.replies", key, {"id": request["id"], **reply})
        for key, request in get_remote_requests(app).items()
        for reply in ({"heartbeat": True}, {"result": {"code": key}})
        if key[-1] < "6"
    ]
    summary = run_until_idle(app, *replies, *(make_event("booking.paid", f"booking{n}") for n in range(1, 5)))
    assert summary.outcomes["completed"] >= 14
    calls_before = read_activity_calls()
    assert compare_by_key(app, app) == {}
    assert compare_by_key(app, environment.load_app(environment.copy_app_with_edits(SHIFT_IDS_EDIT))) == {}
    changed = compare_by_key(
        app,
        environment.load_app(
            environment.copy_app_with_edits(
                SHIFT_IDS_EDIT, ("parcel.wiring.yaml", "code: shipped", "tag: shipped")
            )
        ),
    )
    assert sorted(changed) == [f"parcel{n}" for n in range(1, 6)]
    assert list_differences(changed["parcel2"]) == [
        ("was", "emit", "parcel.completed", {"code": "parcel2"}),
        ("would_be", "emit", "parcel.completed", {"tag": "parcel2"}),
    ]
    assert read_activity_calls() == calls_before


def test_shorter_deadline_is_reported_by_key_with_exit_code_1(embedded):
    apply_events(
        embedded.load_app(ORDERS), *parse_json_lines((ORDERS / "events.jsonl").read_text()), advance="72h"
    )
    assert embedded.run_command("replay", "--with", ORDERS, path=ORDERS).returncode == 0
    shorter = embedded.copy_app_with_edits(
        ("policy.yaml", "payment_minutes: 15", "payment_minutes: 5"), source=ORDERS
    )
    process = embedded.run_command("replay", "--with", shorter, path=ORDERS)
    _, late = parse_json_lines(process.stdout)
    assert (process.returncode, late["key"]) == (1, "o-19")
    assert list_differences(late, "state")[-2:] == [
        ("was", "state", "state", "delivered"),
        ("would_be", "state", "state", "cancelled"),
    ]
    assert "+ 2026-03-01T09:08:00Z emit order.cancelled" in embedded.run_on_terminal(
        "replay", "--with", shorter, path=ORDERS
    )


def test_call_without_recorded_result_is_reported_and_not_executed(embedded, read_activity_calls):
    app = embedded.load_app()
    apply_events(
        app,
        make_event("sale", "s", {"n": 1}),
        make_event("quote", "q", {"n": 1}),
        make_event("order.paid", "o"),
    )
    calls_before = read_activity_calls()
    edits = [
        ("sale.wiring.yaml", "n: held.n", "n: held.n + 1"),
        ("flows/quote.yml", "input.body.n ->", "int(9) ->"),
    ]
    differences = compare_by_key(app, embedded.load_app(embedded.copy_app_with_edits(*edits)))
    assert sorted(differences) == ["q", "s"]
    assert list_differences(differences["s"], "unanswered") == [
        ("would_be", "unanswered", "charge", {"attempt": 1, "input": {"n": 2}})
    ]
    assert ("was", "emit", "sale.completed", {"n": 1}) in list_differences(differences["s"])
    assert list_differences(differences["q"], "unanswered") == [("would_be", "unanswered", "draw", None)]
    assert read_activity_calls() == calls_before


def test_reordered_calls_match_recorded_results(embedded):
    first = ("sale.wiring.yaml", "input: {n: held.n}", "input: {n: req.n}\n    after: [held]")
    app = embedded.load_app(embedded.copy_app_with_edits(first))
    apply_events(app, make_event("sale", "s", {"n": 1}))
    swapped = [
        ("sale.wiring.yaml", "n: held.n", "n: req.n"),
        ("sale.wiring.yaml", "undo: release", "after: [charged]"),
    ]
    assert compare_by_key(app, embedded.load_app(embedded.copy_app_with_edits(*swapped))) == {}


def test_external_uuid_is_not_masked(embedded):
    def load_version(name):
        return embedded.load_app(
            embedded.copy_app_with_edits(
                (
                    "nodes.yaml",
                    "{event: order.confirmed, fields: {total: entity.total}}",
                    f"{{event: order.confirmed, fields: {{by: payload.{name}}}}}",
                )
            )
        )

    ids = {"a": "1b4e28ba-2fa1-41d2-883f-0016d3cca427", "b": "6fa459ea-ee8a-4ca4-894e-db77e160355e"}
    apply_events(load_version("a"), make_event("order.paid", "k", ids))
    assert [
        item[3] for item in list_differences(compare_by_key(load_version("a"), load_version("b"))["k"])
    ] == [
        {"by": ids["a"]},
        {"by": ids["b"]},
    ]


def test_differences_per_key_are_limited(embedded):
    app = embedded.load_app()
    apply_events(app, *(make_event("order.placed", "k", {"total": n}) for n in range(30)))
    new = embedded.load_app(embedded.copy_app_with_edits(("nodes.yaml", "order.accepted", "order.taken")))
    [row] = app.replay_with(new)
    assert (len(row["outputs"]), row["omitted"], row["state"]) == (20, 40, [])


@pytest.mark.parametrize("seed", range(3))
def test_comparison_matches_actual_run_of_new_version(tmp_path, seed):
    random, now, events = Random(seed), parse_time("2026-03-01"), []
    for _ in range(300):
        now += random.choice([0, 0, 1, 1, 2]) * 60_000
        type = random.choice(["order.placed", "order.paid", "order.shipped", "order.cancel_requested"])
        data = {
            "order.placed": {"customer": "c", "total": 5},
            "order.paid": {"amount": 5},
            "order.shipped": {"carrier": "post"},
        }
        events.append(make_event(type, f"o{random.randrange(40)}", data.get(type), time=format_time(now)))
    old, new = AuditEnvironment(tmp_path / "old"), AuditEnvironment(tmp_path / "new")
    directory = new.copy_app_with_edits(
        ("policy.yaml", "payment_minutes: 15", f"payment_minutes: {(7, 14, 40)[seed]}"), source=ORDERS
    )
    apps = old.load_app(ORDERS), new.load_app(directory)
    outputs = [apply_events(app, *events, advance="72h") for app in apps]

    def get_outputs_and_state(side, key):
        return [item for item in outputs[side] if item["key"] == key], apps[side].state(key)

    differing = {
        key
        for key in {item["key"] for item in events}
        if get_outputs_and_state(0, key) != get_outputs_and_state(1, key)
    }
    assert 0 < len(differing) < 40
    assert set(compare_by_key(*apps)) == differing
    assert compare_by_key(apps[0], apps[0]) == {}
