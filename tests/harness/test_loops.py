"""Tests HarnessXML loops: kinds, concurrency, item failures and timeouts."""

import pytest

from streamflow.activity_protocol import ActivityFailure
from tests.graph.helpers import PENDING, echo_body, respond_in_sequence
from tests.harness.xml_builders import (
    build_data_edge,
    build_edge,
    build_element,
    build_inputs,
    build_loop,
    build_node,
    build_outputs,
    build_sink,
    build_source,
)

BODY = build_node("b", build_inputs(x="${item}", i="${index}"), build_outputs("x"), impl="f")


def build_loop_flow(body=BODY, **attributes):
    repeat = build_loop("l", "b", build_outputs("x", "failed", "iterations"), **attributes)
    out = build_sink(x="${l.x}", failed="${l.failed}", iterations="${l.iterations}")
    return build_source("items"), repeat, body, out, build_edge("src", "l"), build_edge("l", "out")


def build_for_each_flow(**attributes):
    return build_loop_flow(over="${src.items}", **attributes)


def test_for_each_is_sequential_by_default(load_flow):
    flow = load_flow(*build_for_each_flow(), f=PENDING)
    flow.start_run({"items": ["a", "b"]})
    assert flow.calls == [("f", {"x": "a", "i": 0})]


def test_outputs_are_listed_in_input_order(load_flow):
    flow = load_flow(*build_for_each_flow(maxConcurrency=2), f=PENDING)
    flow.start_run({"items": [1, 2, 3]})
    assert len(flow.pending_steps) == 2
    for index, value in ((1, "two"), (1, "three"), (0, "one")):
        flow.complete_request(index, {"x": value})
    assert flow.outcome[1]["out"] == {"x": ["one", "two", "three"], "failed": 0, "iterations": 3}


@pytest.mark.parametrize(
    ("policy", "items", "expected"),
    [
        ("fail", [1, 0, 2], None),
        ("continue", [1, 0, 2], [1, None, 2]),
        ("continue", [0, 0], None),
        ("continue", [], []),
        ("break", [1, 0, 2], [1, None]),
    ],
)
def test_item_failure_policy_determines_loop_results(load_flow, policy, items, expected):
    flow = load_flow(
        *build_for_each_flow(onItemFailure=policy),
        f=lambda body: body if body["x"] else ActivityFailure("zero"),
    )
    _, outcome = flow.start_run({"items": items})
    if expected is None:
        assert (outcome["step"], len(flow.calls)) == ("b", 2)
    else:
        assert outcome["out"]["x"] == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"kind": "times", "count": 3}, [0, 1, 2]),
        ({"kind": "while", "while": "${(b.x ?? 0) < 2}"}, [0, 1, 2]),
        ({"kind": "while", "while": "${index < 10}"}, list(range(10))),
        ({"kind": "while", "while": "${false}"}, []),
        ({"kind": "until", "while": "${b.x == 1}"}, [0, 1]),
        ({"kind": "until", "while": "${true}"}, [0]),
    ],
)
def test_loop_kind_determines_iteration_count(load_flow, attributes, expected):
    assert load_flow(*build_loop_flow(**attributes), f=echo_body).start_run()[1]["out"]["x"] == expected


@pytest.mark.parametrize(
    ("attributes", "calls"), [({"over": "${src.items}"}, 0), ({"kind": "while", "while": "${true}"}, 2)]
)
def test_exceeding_max_iterations_fails(load_flow, attributes, calls):
    flow = load_flow(*build_loop_flow(maxIterations=2, **attributes), f=echo_body)
    assert flow.start_run({"items": [1, 2, 3]})[1]["code"] == "HX-4104"
    assert len(flow.calls) == calls


def test_loop_body_evaluates_its_guard_and_reads_outer_inputs(load_flow):
    body = build_node(
        "b",
        build_inputs("n", x="${item}"),
        build_outputs("x"),
        build_element("guard", when="${item != 2}"),
        impl="f",
    )
    flow = load_flow(
        *build_for_each_flow(body=body),
        build_node("a", build_outputs("n"), impl="g"),
        build_data_edge("a.n", "b.n"),
        f=echo_body,
        g=PENDING,
    )
    flow.start_run({"items": [1, 2, 3]})
    assert flow.complete_request("a", {"n": 9})[1]["out"]["x"] == [1, None, 3]
    assert flow.calls[1:] == [("f", {"n": 9, "x": 1}), ("f", {"n": 9, "x": 3})]


def test_edge_from_a_body_is_followed_once_with_its_last_value(load_flow):
    flow = load_flow(
        *build_for_each_flow(),
        build_node("last", build_inputs("x"), type="sink"),
        build_data_edge("b.x", "last.x"),
        f=echo_body,
    )
    assert flow.start_run({"items": [1, 2]})[1]["last"] == {"x": 2}


def test_concurrent_inner_loops_have_separate_state(load_flow):
    poll = build_node(
        "poll", build_inputs(job="${job}", n="${(poll.n ?? 0) + 1}"), build_outputs("n", "job"), impl="f"
    )
    inner = build_loop("b", "poll", build_outputs("n"), kind="until", while_="${poll.n == poll.job}")
    outer = build_loop("l", "b", build_outputs("n"), over="${[3, 1, 2]}", var="job", maxConcurrency=3)
    flow = load_flow(outer, inner, poll, build_sink(n="${l.n}"), build_edge("l", "out"), f=echo_body)
    assert flow.start_run() == ("completed", {"out": {"n": [[1, 2, 3], [1], [1, 2]]}})


def test_handler_runs_for_each_failed_iteration(load_flow):
    handler = build_node("h", build_inputs(x="${item}"), impl="g")
    extra = handler, build_sink("told"), build_edge("b", "h", "error"), build_edge("h", "told")
    flow = load_flow(
        *build_for_each_flow(onItemFailure="continue"),
        *extra,
        f=respond_in_sequence(ActivityFailure("a"), {}, ActivityFailure("c"), {}),
        g={},
    )
    assert "told" in flow.start_run({"items": ["a", "b", "c"]})[1]
    assert [body for name, body in flow.calls if name == "g"] == [{"x": "a"}, {"x": "c"}]
    assert "told" not in flow.driver.send("flow", "k", {"items": ["d"]})[0].data


def test_each_completed_iteration_is_compensated_with_its_own_values(load_flow):
    undo = build_node("u", build_inputs(item="${item}", x="${b.x}"), impl="undo", compensates="b")
    flow = load_flow(
        *build_for_each_flow(),
        undo,
        f=respond_in_sequence({"x": "A"}, {"x": "B"}, ActivityFailure("no")),
        undo={},
    )
    flow.start_run({"items": ["a", "b", "c"]})
    assert [body for _, body in flow.calls[3:]] == [{"item": "b", "x": "B"}, {"item": "a", "x": "A"}]


def test_two_loops_share_a_body_through_a_checkpoint(load_flow):
    loops = [build_loop(name, "b", build_outputs("x"), over=f"${{['{name}']}}") for name in "lm"]
    flow = load_flow(
        *loops,
        BODY,
        build_sink(l="${l.x}", m="${m.x}"),
        build_edge("l", "out"),
        build_edge("m", "out"),
        f=PENDING,
    )
    flow.start_run()
    flow.responses["f"] = echo_body
    flow.driver.restart(checkpoint=True)
    assert flow.outcome == ("completed", {"out": {"l": ["l"], "m": ["m"]}})


PAUSE = build_node("b", build_element("wait", duration="PT1M"), type="wait")


def build_loop_with_timeout(duration, count=9, **timeout):
    return build_loop(
        "l", "b", build_element("timeout", duration=duration, **timeout), kind="times", count=count
    )


@pytest.mark.parametrize(
    "body",
    [
        [PAUSE],
        [build_node("b", build_element("wait", event="never"), type="wait")],
        [build_node("b", build_element("timeout", duration="PT1H", onTimeout="skip"), type="human")],
        [build_loop("b", "c", kind="times", count=2, maxConcurrency=2), build_node("c", type="human")],
    ],
)
def test_loop_timeout_cancels_waits_in_its_body(load_flow, body):
    flow = load_flow(build_loop_with_timeout("PT90S"), *body)
    flow.start_run()
    assert flow.advance_time("90s") is None
    message = '"l" did not finish within PT90S'
    assert flow.advance_time("1s") == ("failed", {"code": "HX-4108", "message": message, "step": "l"})
    assert flow.driver.state("k")["runs"] == []


def test_loop_completes_at_its_deadline_or_is_skipped_on_timeout(load_flow):
    for repeat in (
        build_loop_with_timeout("PT2M", count=2),
        build_loop_with_timeout("PT2M", onTimeout="skip"),
    ):
        flow = load_flow(repeat, PAUSE)
        flow.start_run()
        assert flow.advance_time("121s") == ("completed", {})


def test_loop_timeout_waits_for_an_in_flight_activity(load_flow):
    flow = load_flow(build_loop_with_timeout("PT1M"), build_node("b", impl="f"), f=PENDING)
    flow.start_run()
    assert flow.advance_time("1h") is None
    assert flow.complete_request("b", {})[1]["code"] == "HX-4108" and flow.called_activities == ["f"]


def test_two_loops_share_an_inner_loop_at_the_same_time(load_flow):
    outer = [build_loop(name, "inner", build_outputs("x"), over=f"${{[['{name}']]}}") for name in "lm"]
    inner = build_loop("inner", "b", build_outputs("x"), over="${item}")
    flow = load_flow(
        *outer,
        inner,
        BODY,
        build_sink(l="${l.x}", m="${m.x}"),
        build_edge("l", "out"),
        build_edge("m", "out"),
        f=echo_body,
    )
    assert flow.start_run() == ("completed", {"out": {"l": [["l"]], "m": [["m"]]}})
