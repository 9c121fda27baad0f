"""Durable runs: strands, activity calls, retries, undos, waits and version pinning."""

import json

import pytest

from streamflow._core.values.values import unpack_value
from streamflow.activity_protocol import ActivityDescriptor, RemoteTopics, Retry
from streamflow.program.ops import (
    Assign,
    Call,
    CallFlow,
    Cancel,
    Emit,
    End,
    Exit,
    Join,
    Jump,
    Label,
    PushUndo,
    Raise,
    Respond,
    Sleep,
    Spawn,
    Step,
    Wait,
)
from streamflow.settings import Limits
from tests.engine.programs import (
    echo_request,
    list_row_prefixes,
    make_driver,
    make_durable_flow,
    make_failure,
    make_success,
    make_version,
    parse_expr,
    summarize_events,
)

UNDO = make_durable_flow("#undo", Call("undo", parse_expr("$input")))
FORK = make_durable_flow(
    "fork",
    Assign("got", parse_expr("[]")),
    *(op for name in "ab" for op in (Assign("mine", parse_expr(f"'{name}'")), Spawn("branch"))),
    Join(),
    End(parse_expr("got")),
    Label("branch"),
    Step("work"),
    Call("work", parse_expr("mine"), "answer"),
    Assign("got", parse_expr("mine + answer"), (None,)),
    Exit(),
    locals=frozenset({"mine", "answer"}),
)


def get_pending_inputs(driver):
    return [unpack_value(request.body) for request in driver.pending]


def collect_row_prefixes(driver):
    driver.restart(checkpoint=True)
    return list_row_prefixes(driver) - {b"m", b"v"}


def test_nonblocking_run_is_not_persisted():
    flow = make_durable_flow(
        "go",
        Call("double", parse_expr("$input.n"), "n"),
        End(parse_expr("n")),
        deadline_ms=parse_expr("1000"),
    )
    driver = make_driver(
        flow,
        call=lambda request: make_success(2 * unpack_value(request.body)),
        manifests=[ActivityDescriptor("double", pure=True)],
    )
    assert summarize_events(driver.send("go", "a", {"n": 4})) == [("go.completed", 8)]
    assert driver.shards[0].dirty_bytes < 1000
    driver._call = None  # A replay must not call the activity.
    driver.restart()


@pytest.mark.parametrize("checkpoint", [False, True])
def test_strand_locals_persist_across_restarts(checkpoint):
    driver = make_driver(FORK)
    driver.send("fork", "k", {})
    keys = [request.idempotency_key for request in driver.pending]
    driver.restart(checkpoint)
    assert [request.idempotency_key for request in driver.pending] == keys
    driver.finish(driver.pending[1], make_success("1"))
    driver.restart(checkpoint)
    assert get_pending_inputs(driver) == ["a"]
    assert summarize_events(driver.finish(driver.pending[0], make_success("2"))) == [
        ("fork.completed", ["b1", "a2"])
    ]
    assert collect_row_prefixes(driver) == set()
    assert driver.shards[0].gauges == {}


def test_retries_back_off_and_reuse_idempotency_key():
    requests = []
    flow = make_durable_flow("go", Step("s"), Call("flaky", parse_expr("1"), retry=Retry(3)))
    driver = make_driver(
        flow, call=lambda request: requests.append((driver.now, request)) or make_failure(status=503)
    )
    start = driver.now
    driver.send("go", "a", {})
    driver.restart(checkpoint=True)
    assert summarize_events(driver.advance("1m")) == [
        ("go.failed", {"code": "503", "message": "no", "step": "s"})
    ]
    assert [(time - start, request.attempt) for time, request in requests] == [(0, 1), (1000, 2), (3000, 3)]
    assert len({request.idempotency_key for _, request in requests}) == 1


def test_undos_run_in_reverse_order_and_late_success_is_dead_lettered():
    inner = make_durable_flow("#inner", PushUndo("#undo", parse_expr("2")))
    operations = (
        PushUndo("#undo", parse_expr("1")),
        CallFlow("#inner", parse_expr("0")),
        Step("slow"),
        Call("slow", parse_expr("0"), timeout_ms=50),
    )
    driver = make_driver(make_durable_flow("saga", *operations), inner, UNDO)
    driver.send("saga", "a", {})
    slow = driver.pending[0]
    driver.advance(50)
    for expected in (2, 1):
        driver.restart(checkpoint=True)
        assert get_pending_inputs(driver) == [expected]
        events = driver.finish(driver.pending[0], make_success())
    assert [(event.type, event.data["code"]) for event in events] == [("saga.failed", "408")]
    driver.finish(slow, make_success("late"))
    assert [letter.reason for letter in driver.dead_letters] == ["late_result"]


def test_a_failed_undo_needs_attention_until_it_is_retried():
    driver = make_driver(
        make_durable_flow("saga", PushUndo("#undo", parse_expr("1")), Raise(parse_expr("{}"))), UNDO
    )
    driver.send("saga", "a", {})
    driver.finish(driver.pending[0], make_failure())
    driver.restart(checkpoint=True)
    [blocked_run] = driver.state("a")["runs"]
    assert [entry["reason"] for entry in blocked_run["attention"]] == ["undo_failed"]
    driver.repair("retry", blocked_run["id"])
    assert driver.finish(driver.pending[0], make_success()) == []
    assert collect_row_prefixes(driver) == set()


def test_started_undo_continues_after_caller_deadline():
    inner = make_durable_flow("#inner", PushUndo("#undo", parse_expr("2")), Raise(parse_expr("{}")))
    driver = make_driver(
        make_durable_flow(
            "go",
            PushUndo("#undo", parse_expr("1")),
            CallFlow("#inner", parse_expr("0")),
            deadline_ms=parse_expr("10"),
        ),
        inner,
        UNDO,
    )
    driver.send("go", "a", {})
    driver.advance(10)
    driver.restart(checkpoint=True)
    assert get_pending_inputs(driver) == [2]
    driver.finish(driver.pending[0], make_success())
    assert get_pending_inputs(driver) == [1]
    assert driver.finish(driver.pending[0], make_success())[0].data["message"] == "Flow timeout for 10 ms"


@pytest.mark.parametrize("ending", ["late", "resolve", "retry", "cancel"])
def test_interrupted_non_idempotent_call_waits_for_resolution(ending):
    driver = make_driver(
        make_durable_flow(
            "pay", Call("charge", parse_expr("1"), "got", idempotent=False), End(parse_expr("got"))
        )
    )
    driver.send("pay", "a", {})
    [request] = driver.pending
    driver.restart()
    driver.restart(checkpoint=True)
    assert driver.pending == []
    assert driver.state("a")["runs"][0]["attention"][0]["reason"] == "unknown_outcome"
    if ending != "late":
        driver.repair(ending, request.run, make_success(5))
    if ending in ("late", "retry"):
        driver.finish((driver.pending or [request])[0], make_success(5))
    [event] = driver.events
    assert event.data["code"] == "CANCELLED" if ending == "cancel" else event.data == 5
    assert driver.shards[0].gauges == {}


def test_early_events_are_buffered_in_order_up_to_limit():
    waits = [Wait(("reply",), into=name) for name in "abc"]
    driver = make_driver(
        make_durable_flow("go", Call("slow", parse_expr("1")), *waits, End(parse_expr("[a, b, c]"))),
        limits=Limits(early_events=3),
    )
    driver.send("reply", "k", 0)
    driver.send("go", "k", {})
    for number in (1, 2, 3, 4):
        driver.send("reply", "k", number)
    driver.restart(checkpoint=True)
    assert summarize_events(driver.finish(driver.pending[0], make_success())) == [("go.completed", [1, 2, 3])]
    assert [(letter.reason, letter.value) for letter in driver.dead_letters] == [
        ("not_awaited", b"0"),
        ("not_awaited", b"4"),
    ]


def test_event_resumes_matching_waits_and_others_time_out():
    wait = Wait(
        ("reply",), parse_expr("got == $input"), "got", timeout_ms=parse_expr("100"), on_timeout="late"
    )
    driver = make_driver(
        make_durable_flow("go", wait, End(parse_expr("got")), Label("late"), End(parse_expr("'late'")))
    )
    for expected_reply in (1, 2, 1):
        driver.send("go", "k", expected_reply)
    assert [event.data for event in driver.send("reply", "k", 1) + driver.advance(100)] == [1, 1, "late"]


def test_the_first_strand_to_finish_can_cancel_the_others():
    race = make_durable_flow(
        "race",
        *(
            Spawn("quick"),
            Spawn("slow"),
            Wait(condition=parse_expr("winner == 'quick'")),
            Cancel(),
            Join(),
            End(parse_expr("winner")),
        ),
        *(Label("quick"), Sleep(parse_expr("$now + 5")), Assign("winner", parse_expr("'quick'")), Exit()),
        *(Label("slow"), Sleep(parse_expr("$now + 50")), Emit("too.late", parse_expr("{}")), Exit()),
    )
    driver = make_driver(make_durable_flow("race", Assign("winner", parse_expr("''")), *race.ops))
    driver.send("race", "a", {})
    driver.restart(checkpoint=True)
    assert summarize_events(driver.advance("1s")) == [("race.completed", "quick")]


def test_sub_flow_continues_after_responding():
    inner = make_durable_flow(
        "#inner", Respond(parse_expr("7")), Sleep(parse_expr("$now + 5")), Emit("after", parse_expr("{}"))
    )
    driver = make_driver(
        make_durable_flow(
            "go",
            CallFlow("#inner", parse_expr("0"), "got"),
            Respond(parse_expr("got"), parse_expr("201")),
            End(),
        ),
        inner,
    )
    reply = driver.call("go", "a", {})
    assert (reply.status, reply.body) == (201, 7)
    driver.restart(checkpoint=True)
    assert summarize_events(driver.advance(5)) == [("after", {})]
    assert collect_row_prefixes(driver) == set()


@pytest.mark.parametrize(
    "body",
    [
        (Jump("again"),),
        (Assign("v", parse_expr("[v, v]")), Call("echo", parse_expr("1")), Jump("again")),
        (Spawn("again"), Jump("again")),
        (CallFlow("go", parse_expr("0")),),
    ],
)
def test_unbounded_loop_fails_its_run_and_runs_undos(body):
    flow = make_durable_flow(
        "go",
        Assign("v", parse_expr("1")),
        PushUndo("#tell", parse_expr("1")),
        Step("s", "again"),
        Label("again"),
        *body,
    )
    tell = make_durable_flow("#tell", Emit("undone", parse_expr("{}")))
    driver = make_driver(
        flow, tell, call=echo_request, limits=Limits(cost=50_000, run_bytes=100_000, strands=100)
    )
    *undone, last = driver.send("go", "a", {})
    assert (undone[0].type, last.type, last.data["code"]) == ("undone", "go.failed", "limit")
    assert collect_row_prefixes(driver) == set()


def test_a_run_finishes_on_the_version_that_started_it():
    driver = make_driver(make_durable_flow("go", Wait(("reply",)), End(parse_expr("'old'"))))
    driver.send("go", "a", {})
    driver.deploy(make_version(make_durable_flow("go", End(parse_expr("'new'")))))
    driver.restart(checkpoint=True)
    assert [event.data for event in driver.send("go", "a", {}) + driver.send("reply", "a", {})] == [
        "new",
        "old",
    ]


def test_remote_activity_uses_request_and_reply_topics():
    manifest = ActivityDescriptor(
        "far", timeout_ms=1000, heartbeat_ms=100, remote=RemoteTopics("asks", "answers")
    )
    driver = make_driver(
        make_durable_flow("go", Call("far", parse_expr("$input"), "got"), End(parse_expr("got"))),
        manifests=[manifest],
        shards=3,
    )
    for key in "ab":
        driver.send("go", key, {"n": 1})
    first, second = (json.loads(record.value) for record in driver.records)
    assert (first["body"], first["reply_to"], driver.records[0].topic) == ({"n": 1}, "answers", "asks")
    driver.advance(90)
    driver.send("answers", "any key", {"id": first["id"], "heartbeat": True})
    assert [(event.key, event.data["code"]) for event in driver.advance(90)] == [("b", "408")]
    assert summarize_events(driver.send("answers", "other", {"id": first["id"], "result": 2})) == [
        ("go.completed", 2)
    ]
    for request_id in (first["id"], second["id"], "?"):
        driver.send("answers", "a", {"id": request_id, "result": None})
    assert [letter.reason for letter in driver.dead_letters] == ["late_result", "invalid_reply"]
    assert '"id" does not have the format of a request id' in driver.dead_letters[1].message


def test_remote_reply_without_result_is_rejected():
    manifest = ActivityDescriptor("far", remote=RemoteTopics("asks", "answers"))
    driver = make_driver(
        make_durable_flow("go", Call("far", parse_expr("$input"), "got"), End(parse_expr("got"))),
        manifests=[manifest],
    )
    driver.send("go", "a", {})
    request_id = json.loads(driver.records[0].value)["id"]
    assert driver.send("answers", "a", {"id": request_id, "errors": ["declined"]}) == []
    assert 'none of "result", "error"' in driver.dead_letters[0].message
    assert summarize_events(driver.send("answers", "a", {"id": request_id, "result": None})) == [
        ("go.completed", None)
    ]


@pytest.mark.parametrize(("needs_attention", "expected_reasons"), [(True, ["human"]), (False, [])])
def test_wait_needs_attention_by_flag_and_not_by_label(needs_attention, expected_reasons):
    wait = Wait(("reply",), label="human", needs_attention=needs_attention)
    driver = make_driver(make_durable_flow("go", wait))
    driver.send("go", "a", {})
    [run] = driver.state("a")["runs"]
    assert [entry["reason"] for entry in run["attention"]] == expected_reasons
