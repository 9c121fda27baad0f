"""Tests of task execution types, exception handlers, sub-flows and external state."""

import pytest

from streamflow import ActivityError, activity
from streamflow._core.values.values import pack_value
from streamflow.activity_protocol import ActivityResult
from tests.eventscript.apps import (
    make_flow,
    make_mapping_flow,
    make_task,
    run_to_failure,
    run_to_outcome,
    run_to_result,
)


@activity("work")
def echo_or_fail(body):
    if "fail" in body:
        raise ActivityError(f"simulated failure: status {body['fail']}", body["fail"])
    return body


def make_tracing_task(name, execution="sink", **fields):
    return make_task(
        name, execution, output=[f"text({name}) -> model.trail[]", *fields.pop("output", ())], **fields
    )


def make_end_task(name="done"):
    return make_task(name, output=["model.trail -> output.body"])


def get_history_steps(driver, kind="call"):
    return [entry["step"] for entry in driver.history if entry["kind"] == kind]


@pytest.mark.parametrize(
    ("decision", "taken"), [(True, "a"), (False, "b"), (3, "c"), ("2", "b"), (0, "a"), (-1, "a"), ("x", "a")]
)
def test_decision_value_selects_next_task(load_app, decision, taken):
    choose = make_task("choose", "decision", output=["input.body.d -> decision"], next=list("abc"))
    app = load_app(
        make_flow(choose, *(make_task(name, output=[f"text({name}) -> output.body"]) for name in "abc"))
    )
    assert run_to_result(app, {"d": decision}) == taken


@pytest.mark.parametrize(("data", "shown"), [({}, "null"), ({"d": 3}, "3")])
def test_missing_or_out_of_range_decision_aborts_flow(load_app, data, shown):
    app = load_app(
        make_flow(
            make_task("choose", "decision", output=["input.body.d -> decision"], next=["a", "a"]),
            make_task("a"),
        )
    )
    assert run_to_failure(app, data) == {
        "code": "500",
        "message": f"Task choose returned invalid decision ({shown})",
        "step": "choose",
    }


def test_response_sets_result_and_flow_continues(load_app):
    answer = make_task(
        "answer", "response", output=["text(now) -> output.body", "int(202) -> output.status"], next=["later"]
    )
    later = make_task("later", process="work", output=["text(late) -> output.body"], delay="500 ms")
    driver = load_app(make_flow(answer, later), activities=[echo_or_fail]).driver()
    reply = driver.call("main", "k", {})
    assert (reply.status, reply.body, driver.events) == (202, "now", [])
    assert [(event.type, event.data) for event in driver.advance("1s")] == [("main.completed", "now")]
    assert get_history_steps(driver) == ["later"]


def test_a_status_of_400_or_more_fails_the_run(load_app):
    app = load_app(
        make_mapping_flow(
            "text(no stock) -> message", output=["result -> output.body", "input.body.s -> output.status"]
        )
    )
    assert run_to_outcome(app, {"s": 399}) == ("completed", {"message": "no stock"})
    assert run_to_failure(app, {"s": 409}) == {"code": "409", "message": "no stock", "step": "map"}


def test_non_blocking_run_is_not_persisted(load_app):
    start = make_task("start", "fork", next=["a", "b"], join="done")
    driver = load_app(
        make_flow(start, make_tracing_task("a"), make_tracing_task("b"), make_end_task())
    ).driver()
    assert driver.send("main", "k", {})[0].data == ["a", "b"]
    assert driver.state("k")["runs"] == []


def test_a_join_counts_replies_and_ignores_the_branches_next(load_app):
    start = make_task("start", "fork", next=["a", "b"], join="b")
    app = load_app(
        make_flow(
            start,
            make_tracing_task("a", "end"),
            make_tracing_task("b", "sequential", next=["done"], delay=10),
            make_end_task(),
        )
    )
    assert run_to_result(app) == ["a", "b", "b"]


def make_dynamic_fork_flow():
    start = make_task(
        "start", "fork", output=["input.body -> model.l"], source="model.l", next=["each"], join="done"
    )
    rules = ["model.l.ITEM.n -> n", "model.l.INDEX -> index"]
    return make_flow(
        start, make_task("each", "sink", "work", rules, ["result -> model.trail[]"]), make_end_task()
    )


def test_dynamic_fork_runs_branches_concurrently(load_app):
    driver = load_app(make_dynamic_fork_flow(), activities=[echo_or_fail]).driver(call=lambda _: None)
    driver.send("main", "k", [{"n": 5}, {"n": 6}, {"n": 7}])
    for request in driver.pending[::-1]:
        events = driver.finish(request, ActivityResult(0, request.body))
    assert events[0].data == [{"n": 7, "index": 2}, {"n": 6, "index": 1}, {"n": 5, "index": 0}]


def test_dynamic_fork_requires_list_and_runs_once_for_empty_list(load_app):
    app = load_app(make_dynamic_fork_flow(), activities=[echo_or_fail])
    assert run_to_result(app, []) == [{"index": 0}]
    assert "model.l is not a list" in run_to_failure(app, {})["message"]


def test_a_failed_branch_discards_its_join(load_app):
    start = make_task("start", "fork", next=["bad", "good"], join="done")
    bad = make_task("bad", "sink", "work", ["int(503) -> fail"], exception="handler")
    handler = make_task(
        "handler",
        input=["error.task -> task", "error.code -> code"],
        output=["result -> output.body"],
        delay=50,
    )
    app = load_app(
        make_flow(start, bad, make_tracing_task("good"), make_end_task(), handler), activities=[echo_or_fail]
    )
    assert run_to_result(app) == {"task": "bad", "code": 503}


def test_branch_handler_can_retry_fork(load_app):
    start = make_tracing_task("start", "fork", next=["bad", "slow"], join="done")
    bad = make_task(
        "bad", "sink", "work", ["input.body.fail -> model.fail", "model.fixed -> *"], exception="fix"
    )
    first = make_task("first", "sequential", output=["input.body -> model.fixed"], next=["start"])
    fix = make_task("fix", "sequential", output=["map(ok=1) -> model.fixed"], next=["start"])
    app = load_app(
        make_flow(first, start, bad, make_tracing_task("slow", delay=50), fix, make_end_task()),
        activities=[echo_or_fail],
    )
    assert run_to_result(app, {"fail": 500}) == ["start", "start", "slow", "slow"]


def test_parallel_branches_are_called_before_a_built_in_end(load_app):
    start = make_task("start", "parallel", next=["done", "audit"])
    driver = load_app(
        make_flow(start, make_end_task(), make_task("audit", "sink", "work")), activities=[echo_or_fail]
    ).driver()
    assert [event.type for event in driver.send("main", "k", {})] == ["main.completed"]
    assert (get_history_steps(driver), driver.dead_letters) == (["audit"], [])


def test_a_parallel_sub_flow_outlives_the_end_task(load_app):
    start = make_task("start", "parallel", next=["audit", "sleeper", "done"])
    audit = make_task("audit", "sequential", "flow://audit", next=["sleeper"])
    done = make_task("done", output=["text(ok) -> output.body"])
    child = make_flow(
        make_task("one", "sequential", "work", next=["two"], delay=10),
        make_task("two", process="work"),
        id="audit",
    )
    app = load_app(
        make_flow(start, audit, make_task("sleeper", "sink", "work", delay=5000), done),
        child,
        activities=[echo_or_fail],
    )
    driver = app.driver()
    assert driver.call("main", "k", {}).body == "ok"
    assert [event.data for event in driver.advance(20)] == ["ok"]
    assert get_history_steps(driver) == ["one", "two"]


def test_flow_with_only_sink_branches_fails_immediately(load_app):
    app = load_app(
        make_flow(
            make_task("start", "parallel", next=["a", "b"]),
            make_tracing_task("a"),
            make_tracing_task("b"),
            make_end_task(),
        )
    )
    assert app.driver().send("main", "k", {})[0].data["code"] == "408"


@pytest.mark.parametrize(
    ("loop", "flag_after", "trail"),
    [
        ({}, None, "abc"),
        ({"statement": "for (model.n = 2; model.n >= 1; --model.n)"}, None, "abcabc"),
        ({"statement": "for(model.n<1;model.n++)"}, None, "abcabc"),
        ({"statement": "for (model.n = 0; 0 > model.n; model.n++)"}, None, ""),
        ({"statement": "while (model.unset)"}, None, ""),
        (
            {"statement": "for (model.n = 0; model.n < 2; model.n++)", "condition": "if (model.f) break"},
            "b",
            "ab",
        ),
        (
            {"statement": "for (model.n = 0; model.n < 2; model.n++)", "condition": "if (model.f) break"},
            "c",
            "abca",
        ),
        (
            {
                "statement": "for (model.n = 0; model.n < 3; model.n++)",
                "condition": ["if (model.f) continue"],
            },
            "c",
            "abcaabc",
        ),
    ],
)
def test_pipeline_loop_runs_steps_in_expected_order(load_app, loop, flag_after, trail):
    start = make_task("start", "pipeline", pipeline=list("abc"), loop=loop, next=["done"])
    members = [
        make_tracing_task(name, output=["boolean(true) -> model.f"] * (name == flag_after)) for name in "abc"
    ]
    assert "".join(run_to_result(load_app(make_flow(start, *members, make_end_task()))) or "") == trail


def test_infinite_loop_fails_only_its_run(load_app):
    rules = ["input.body.spin -> model.on"]
    start = make_task(
        "start",
        "pipeline",
        output=rules,
        pipeline=["a"],
        loop={"statement": "while (model.on)"},
        next=["done"],
    )
    driver = load_app(
        make_flow(start, make_task("a", "sink"), make_end_task(), exception="done"), limits={"cost": 50_000}
    ).driver()
    events = driver.send("main", "k", {"spin": True}) + driver.send("main", "k", {"spin": False})
    assert [event.type for event in events] == ["main.failed", "main.completed"]


@pytest.mark.parametrize(("delay", "waits"), [(700, True), ("700", True), (None, False), (30_000, False)])
def test_delay_is_read_from_model_variable(load_app, delay, waits):
    driver = load_app(make_flow(make_task("a", input=["input.body.d -> model.d"], delay="model.d"))).driver()
    assert bool(driver.send("main", "k", {"d": delay}) + driver.advance(699)) != waits
    driver.advance(2)
    assert [event.type for event in driver.events] == ["main.completed"]


def test_ttl_expiry_bypasses_exception_handlers(load_app):
    app = load_app(
        make_flow(make_task("a", process="work"), make_end_task(), ttl=5, exception="done"),
        activities=[echo_or_fail],
    )
    driver = app.driver(call=lambda _: None)
    assert driver.send("main", "k", {}) + driver.advance(4999) == []
    assert driver.advance(2)[0].data == {"code": "408", "message": "Flow timeout for 5000 ms", "step": "a"}


def test_an_unhandled_failure_keeps_its_status_message_and_task(load_app):
    app = load_app(
        make_flow(make_task("a", process="work", input=["int(402) -> fail"])), activities=[echo_or_fail]
    )
    assert run_to_failure(app) == {"code": "402", "message": "simulated failure: status 402", "step": "a"}
    assert app.driver().call("main", "k", {}).body == {
        "type": "error",
        "status": 402,
        "message": "simulated failure: status 402",
    }


def test_task_handler_failure_propagates_to_flow_handler(load_app):
    first = make_task("a", process="work", input=["int(402) -> fail"], exception="own")
    task_handler = make_task("own", process="work", input=["f:add(error.code, int(1)) -> fail"])
    rules = ["error.code -> status", "error.message -> message"]
    last = make_task(
        "last", process="simple.exception.handler", input=rules, output=["result -> output.body"]
    )
    app = load_app(make_flow(first, task_handler, last, exception="last"), activities=[echo_or_fail])
    assert run_to_result(app) == {"type": "error", "status": 403, "message": "simulated failure: status 403"}


def test_resilience_handler_retries_failed_task_after_delay(load_app):
    handler = make_task(
        "handler",
        "decision",
        "resilience.handler",
        ["error.code -> status", "model.n -> attempt", "int(3) -> max_attempts", "int(400) -> delay"],
        ["result.attempt -> model.n", "result.decision -> decision"],
        next=["@retry", "done"],
    )
    tasks = [
        make_task("a", "sequential", "work", next=["b"]),
        make_task("b", process="work", input=["int(500) -> fail"]),
    ]
    driver = load_app(
        make_flow(*tasks, handler, make_end_task(), exception="handler"), activities=[echo_or_fail]
    ).driver()
    start_ms = driver.now
    driver.send("main", "k", {})
    driver.advance("10s")
    calls = [(entry["step"], entry["time"] - start_ms) for entry in driver.history if entry["kind"] == "call"]
    assert calls == [("a", 0), ("b", 0), ("b", 0), ("b", 400), ("b", 800)]


def test_sub_flows_share_the_parent_area_and_the_correlation_id(load_app):
    call = make_task(
        "a",
        process="flow://child",
        input=["int(1) -> model.parent.n", "int(9) -> model.own", "text(h) -> header.h"],
        output=["result -> output.body", "model.root.n -> output.body.n", "model.cid -> output.body.mine"],
    )
    child = make_mapping_flow(
        "f:increment(model.parent.n) -> model.root.n",
        "model.own -> own",
        "model.cid -> cid",
        "input.header -> header",
        output=["result -> output.body", "header -> output.body.headers"],
        id="child",
    )
    driver = load_app(make_flow(call), child).driver()
    (event,) = driver.send("main", "k", {}, headers={"cid": "c"})
    assert event.data == {"cid": "c", "headers": {"h": "h"}, "n": 2, "mine": "c"}


def test_a_sub_flows_mapping_error_reaches_the_parents_handler(load_app):
    handler = make_task(
        "handler", input=["error.task -> task", "error.message -> message"], output=["result -> output.body"]
    )
    child = make_mapping_flow("f:validate(input.body.n, text(n; Integer; required)) -> n", id="child")
    app = load_app(make_flow(make_task("a", process="flow://child"), handler, exception="handler"), child)
    assert run_to_result(app) == {"task": "a", "message": "n is required."}


def test_unbounded_sub_flow_recursion_fails(load_app):
    assert run_to_failure(load_app(make_flow(make_task("a", process="flow://main"))))["step"] == "a"


def test_external_state_is_sent_in_order_without_waiting(load_app):
    rules = ["input.body.n -> ext:n", "model.none -> ext:n"]
    app = load_app(make_mapping_flow(*rules, **{"external.state.machine": "work"}), activities=[echo_or_fail])
    driver = app.driver(call=lambda _: None)
    assert [event.type for event in driver.send("main", "k", {"n": 1})] == ["main.completed"]
    (put,) = driver.pending
    assert (put.headers["type"], put.headers["key"], put.body) == ("put", "n", pack_value({"data": 1}))
    driver.finish(put, ActivityResult(0, status=500))
    assert [request.headers["type"] for request in driver.pending] == ["remove"]
    assert [dead_letter.reason for dead_letter in driver.dead_letters] == ["external_state_failed"]
