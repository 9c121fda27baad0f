"""Tests the execution of Wiring definitions: step order, compensation, retries and loops."""

import json

import pytest

from streamflow import Retry
from streamflow.activity_protocol import ActivityFailure
from streamflow.program import ops
from tests.graph.helpers import PENDING, FlowTester, build_result, echo_body, respond_in_sequence

SAGA = """
hook: flow
steps:
  shipped: {activity: ship, input: {receipt: charged.receipt, seat: held.seat}}
  charged:
    activity: charge
    input: {amount: req.amount * 2, seat: held.seat}
    startToClose: 30s
    undo: refund
    undoInput: {receipt: charged.receipt, amount: req.amount}
  held: {activity: hold, undo: release}
result: {parcel: shipped.parcel, fixed: [1, true, null, "'text'"]}
editor: {nodes: {held: {x: 1, y: 2}}}
"""
RESPONSES = {
    "hold": {"seat": 4},
    "charge": {"receipt": "r"},
    "ship": {"parcel": "p"},
    "refund": {},
    "release": {},
}


@pytest.fixture
def load_flow(tmp_path):
    def create_tester(text, options=None, files=None, **responses):
        return FlowTester(tmp_path, {"a.wiring.yaml": text, **(files or {})}, responses, options)

    return create_tester


def test_step_order_follows_data_dependencies(load_flow):
    saga = load_flow(SAGA, **RESPONSES)
    assert saga.start_run({"amount": 5}) == ("completed", {"parcel": "p", "fixed": [1, True, None, "text"]})
    assert saga.calls == [
        ("hold", {}),
        ("charge", {"amount": 10, "seat": 4}),
        ("ship", {"receipt": "r", "seat": 4}),
    ]
    assert saga.driver.state("k")["runs"] == []


def test_chain_lowers_to_sequential_calls(load_flow):
    chain = (
        "hook: flow\nsteps: {a: {activity: f}, b: {activity: f, input: a}, c: {activity: f, input: [a, b]}}"
    )
    (flow,) = load_flow(chain, f={}).app.version.program.flows
    assert [type(op) for op in flow.ops] == [ops.Step, ops.Call] * 3 + [ops.End]


def test_failure_undoes_newest_first(load_flow):
    saga = load_flow(SAGA, **RESPONSES | {"ship": ActivityFailure("no courier", 503)})
    assert saga.start_run({"amount": 5}) == (
        "failed",
        {"code": "503", "message": "no courier", "step": "shipped"},
    )
    assert saga.calls[3:] == [("refund", {"receipt": "r", "amount": 5}), ("release", {"seat": 4})]


def test_failed_run_waits_for_steps_in_flight_and_undoes_them(load_flow):
    saga = load_flow(
        """
        hook: flow
        steps:
          a: {activity: do, undo: undo}
          b: {activity: do, undo: undo}
          c: {activity: do, undo: undo}
          d: {activity: do, after: [a]}
        """,
        do=PENDING,
        undo={},
    )
    saga.start_run()
    assert saga.pending_steps == ["a", "b", "c"]
    saga.complete_request("c", "C")
    assert saga.complete_request("b", ActivityFailure("broken")) is None
    assert saga.complete_request("a", "A") == ("failed", {"code": "500", "message": "broken", "step": "b"})
    assert saga.calls[3:] == [("undo", "A"), ("undo", "C")]


def test_late_result_is_dead_lettered_and_failed_undo_needs_attention(load_flow):
    saga = load_flow(
        SAGA,
        {"release": {"retry": Retry(3)}},
        **RESPONSES | {"charge": PENDING, "release": ActivityFailure("down")},
    )
    saga.start_run({"amount": 5})
    (charge,) = saga.driver.pending
    assert saga.advance_time("29s") is None
    kind, error = saga.advance_time("1h")
    assert (kind, error["code"], error["step"]) == ("failed", "408", "charged")
    releases = [request for request in saga.requests if request.activity == "release"]
    assert [request.attempt for request in releases] == [1, 2, 3]
    assert len({request.idempotency_key for request in releases}) == 1

    saga.driver.finish(charge, build_result({"receipt": "late"}))
    (letter,) = saga.driver.dead_letters
    assert "late" in letter.reason and b"late" in letter.value

    saga.driver.restart(checkpoint=True)
    (run,) = saga.driver.state("k")["runs"]
    assert (run["status"], run["attention"][0]["reason"]) == ("attention", "undo_failed")
    saga.responses["release"] = {}
    saga.driver.repair("retry", run["id"])
    assert saga.called_activities.count("release") == 4
    assert saga.driver.state("k")["runs"] == []


def test_undo_input_error_is_raised_only_during_compensation(load_flow):
    text = SAGA.replace("amount: req.amount}", "amount: req.missing}")
    assert load_flow(text, **RESPONSES).start_run({"amount": 5})[0] == "completed"
    saga = load_flow(text, **RESPONSES | {"ship": ActivityFailure("no")})
    saga.start_run({"amount": 5})
    assert saga.called_activities[3:] == ["release"]
    assert "missing" in saga.driver.state("k")["runs"][0]["attention"][0]["detail"]["message"]


@pytest.mark.parametrize(("enabled", "expected"), [(True, [False, {"n": 1}, 1]), (False, [True, {}, 0])])
def test_when_skips_a_step(load_flow, enabled, expected):
    saga = load_flow(
        """
        hook: flow
        steps:
          a: {activity: f, when: req.enabled, input: {n: 1}}
          b: {activity: f, input: [steps.a.skipped, a, "a.?n.orValue(0)"]}
        result: b
        """,
        f=echo_body,
    )
    assert saga.start_run({"enabled": enabled}) == ("completed", expected)


def test_skipped_step_is_not_undone_and_an_expression_error_names_its_step(load_flow):
    saga = load_flow(
        "hook: flow\nsteps: {a: {activity: f, when: false, undo: g}, b: {activity: f, input: a.n}}",
        f={},
        g={},
    )
    kind, error = saga.start_run()
    assert (kind, error["code"], error["step"], saga.calls) == ("failed", "EXPRESSION", "b", [])


def test_retry_backs_off_up_to_the_cap(load_flow):
    retry = "{attempts: 4, initialInterval: 500ms, backoff: 3, maxInterval: 2s}"
    saga = load_flow(f"hook: flow\nsteps: {{a: {{activity: f, retry: {retry}}}}}", f=ActivityFailure("busy"))
    saga.start_run()
    counts = []
    for wait_ms in (499, 1, 1499, 1, 1999, 1):
        saga.advance_time(wait_ms)
        counts.append(len(saga.calls))
    assert counts == [1, 2, 2, 3, 3, 4]
    assert saga.outcome[0] == "failed"


def test_options_come_from_the_step_then_the_activity_then_the_defaults(load_flow):
    saga = load_flow(
        """
        hook: flow
        steps:
          own: {activity: tuned, startToClose: 1m30s, retry: {attempts: 2}}
          inherited: {activity: tuned}
          plain: {activity: plain}
        """,
        {"tuned": {"retry": Retry(5, initial_ms=7), "timeout": "9s"}},
        {"streamflow.yaml": "wiring: {defaults: {startToClose: 20s, heartbeat: 4s}}"},
        tuned={},
        plain={},
    )
    calls = [op for op in saga.app.version.program.flows[0].ops if isinstance(op, ops.Call)]
    assert [(call.retry, call.timeout_ms, call.heartbeat_ms) for call in calls] == [
        (Retry(2, initial_ms=7), 90_000, 4000),
        (Retry(5, initial_ms=7), 9000, 4000),
        (None, 20_000, 4000),
    ]


def test_step_fails_at_its_heartbeat_timeout(load_flow):
    saga = load_flow("hook: flow\nsteps: {a: {activity: f, heartbeat: 5s, startToClose: 1h}}", f=PENDING)
    saga.start_run()
    assert saga.advance_time("5s")[1]["code"] == "408"


def test_rule_receives_cloudevents_attributes_in_meta(tmp_path):
    rule = {
        "event": "order.placed",
        "when": "event.total > 10 && meta.type == 'order.placed'",
        "steps": {"sent": {"activity": "f", "input": "meta"}},
    }
    files = {"big.v2.wiring.json": json.dumps(rule, indent="\t"), "any.wiring.yaml": "event: order.placed"}
    rules = FlowTester(tmp_path, files, {"f": {}})
    assert [event.type for event in rules.driver.send("order.placed", "k", {"total": 1})] == ["any.completed"]
    events = rules.driver.send(
        "order.placed", "k", {"total": 10.5}, "e-1", {"ce_source": "/shop", "ce_tier": "gold"}
    )
    assert sorted(event.type for event in events) == ["any.completed", "big.completed"]
    assert rules.calls[0][1] == {
        "specversion": "1.0",
        "id": "e-1",
        "source": "/shop",
        "type": "order.placed",
        "subject": "k",
        "time": "2026-01-01T00:00:00Z",
        "datacontenttype": "application/json",
        "tier": "gold",
    }


def test_binding_returns_its_result_to_the_caller(load_flow):
    saga = load_flow(SAGA, **RESPONSES)
    assert saga.driver.call("flow", "k", {"amount": 1}).body["parcel"] == "p"


def build_loop_definition(options="", body="activity: f, input: item", result="out"):
    return f"hook: flow\nsteps:\n  out: {{forEach: req.items, {body}, {options}}}\nresult: {result}"


def test_loop_keeps_input_order_within_its_concurrency(load_flow):
    saga = load_flow(build_loop_definition("concurrency: 2, when: itemIndex != 1"), f=PENDING)
    saga.start_run({"items": ["a", "b", "c", "d"]})
    assert [body for _, body in saga.calls] == ["a", "c"]
    saga.complete_request(1, "C")
    saga.complete_request(1, "D")
    assert saga.complete_request(0, "A") == ("completed", ["A", None, "C", "D"])


def test_loop_concurrency_defaults_to_ten(load_flow):
    saga = load_flow(build_loop_definition(), f=PENDING)
    saga.start_run({"items": list(range(30))})
    assert len(saga.pending_steps) == 10


def test_loop_iterates_map_entries_in_key_order(load_flow):
    saga = load_flow(
        build_loop_definition("as: pair", "activity: f, input: [pair.key, pair.value, pairIndex]"),
        f=echo_body,
    )
    assert saga.start_run({"items": {"b": 2, "a": 1}}) == ("completed", [["a", 1, 0], ["b", 2, 1]])


@pytest.mark.parametrize(
    ("items", "code"), [([1, 2, 3], "MAX_ITEMS"), (7, "EXPRESSION"), (None, "EXPRESSION")]
)
def test_invalid_collection_fails_before_any_iteration(load_flow, items, code):
    saga = load_flow(build_loop_definition("maxItems: 2"), f=echo_body)
    assert saga.start_run({"items": items})[1]["code"] == code
    assert saga.calls == []


def test_empty_loop_returns_an_empty_list(load_flow):
    assert load_flow(build_loop_definition(), f=echo_body).start_run({"items": []}) == ("completed", [])


def test_continue_collects_errors_by_index(load_flow):
    saga = load_flow(
        build_loop_definition("onError: continue", result="[out, steps.out.failed, steps.out.errors]"),
        f=PENDING,
    )
    saga.start_run({"items": [0, 1, 2]})
    saga.complete_request(2, ActivityFailure("two"))
    saga.complete_request(1, "ok")
    errors = [{"index": 0, "message": "zero"}, {"index": 2, "message": "two"}]
    assert saga.complete_request(0, ActivityFailure("zero")) == ("completed", [[None, "ok", None], 2, errors])


def test_fail_stops_scheduling_then_undoes_each_completed_item(load_flow):
    saga = load_flow(
        build_loop_definition("concurrency: 3, undo: g, undoInput: [item, out]"), f=PENDING, g={}
    )
    saga.start_run({"items": list("abcdef")})
    saga.complete_request(1, "B")
    assert saga.complete_request(1, ActivityFailure("c failed")) is None
    saga.complete_request(1, "D")
    assert saga.complete_request(0, "A") == ("failed", {"code": "500", "message": "c failed", "step": "out"})
    assert saga.calls[4:] == [("g", ["a", "A"]), ("g", ["d", "D"]), ("g", ["b", "B"])]


NESTED = """
hook: flow
steps:
  rate: {activity: f, input: {factor: 10}}
  rows:
    forEach: req.rows
    as: row
    onError: continue
    concurrency: 1
    steps:
      opened: {activity: f, input: row.id, undo: g}
      cells:
        forEach: row.cells
        activity: f
        input: item * rate.factor + rowIndex + req.?extra.orValue(0)
        after: [opened]
    result: {id: opened, cells: cells}
  last: {activity: last, after: rows}
result: rows
"""
ROWS = {"rows": [{"id": "x", "cells": [1, 2]}, {"id": "y"}, {"id": "z", "cells": [3]}]}


def test_failed_loop_body_runs_its_own_undos(load_flow):
    saga = load_flow(NESTED, f=echo_body, g={}, last={})
    assert saga.start_run(ROWS) == (
        "completed",
        [{"id": "x", "cells": [10, 20]}, None, {"id": "z", "cells": [32]}],
    )
    assert [body for name, body in saga.calls if name == "g"] == ["y"]


def test_undos_of_completed_loop_bodies_transfer_to_the_run(load_flow):
    saga = load_flow(NESTED, f=echo_body, g={}, last=ActivityFailure("no"))
    assert saga.start_run(ROWS)[1]["step"] == "last"
    assert [body for name, body in saga.calls if name == "g"] == ["y", "z", "x"]


def test_loop_with_max_items_completes_within_default_limits(load_flow):
    body = "steps: {one: {activity: f, input: item.n + req.base, undo: g}}, result: one"
    saga = load_flow(build_loop_definition("concurrency: 100, maxItems: 10000", body), f=echo_body, g={})
    items = [{"n": n, "padding": "x" * 40} for n in range(10_000)]
    assert saga.start_run({"items": items, "base": 1}) == ("completed", list(range(1, 10_001)))


def test_retry_stops_at_an_error_that_is_not_retryable(load_flow):
    responses = respond_in_sequence(
        ActivityFailure("busy"), ActivityFailure("declined", 402, retryable=False)
    )
    saga = load_flow("hook: flow\nsteps: {a: {activity: f, retry: {attempts: 9}}}", f=responses)
    saga.start_run()
    assert saga.advance_time("1h")[1]["code"] == "402"


def test_errors_after_concurrent_steps_still_fail_the_run(load_flow):
    steps = (
        "a: {activity: f}, b: {activity: f}, c: {activity: g, after: [a, b]}, d: {activity: f, after: [a, b]}"
    )
    text = f"hook: flow\nsteps: {{{steps}}}\nresult: req.missing"
    assert load_flow(text, f={}, g=ActivityFailure("no")).start_run()[1]["step"] == "c"
    assert load_flow(text, f={}, g={}).start_run()[1]["step"] == "result"
