"""Tests HarnessXML edges, joins, decisions, retries, failures and compensation."""

from itertools import pairwise

import pytest

from streamflow.activity_protocol import ActivityFailure
from streamflow.program import ops
from tests.graph.helpers import PENDING, build_result, echo_body, respond_in_sequence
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


def build_task(id, *children, **attributes):
    return build_node(id, *children, impl="f", **attributes)


def get_executed_steps(tester):
    return [entry["step"] for entry in tester.filter_history("step")]


def build_decision(*cases, otherwise=None):
    case_elements = "".join(build_element("case", when=when, to=to) for when, to in cases)
    return build_node(
        "pick",
        build_element(
            "cases", case_elements + (build_element("otherwise", to=otherwise) if otherwise else "")
        ),
        type="decision",
    )


def test_ports_carry_values_from_the_source_to_the_sinks(load_flow):
    fixed = {"ratio": {"type": "number", "value": "0.5"}, "code": {"type": "string", "value": "7"}}
    absent = {"tier": {"default": "basic"}, "note": {"required": "false"}}
    flow = load_flow(
        build_source("n", "note"),
        build_task(
            "a",
            build_inputs("n", text="n is ${src.n}", **fixed, **absent),
            build_outputs("n", extra={"default": "[1]", "type": "json"}),
        ),
        build_node("out", build_inputs("n", extra="${a.extra}"), type="sink"),
        build_data_edge("src.n", "a.n"),
        build_data_edge("src.note", "a.note"),
        build_data_edge("a.n", "out.n"),
        f=echo_body,
    )
    assert flow.start_run({"n": 3, "ignored": 1}) == ("completed", {"out": {"n": 3, "extra": [1]}})
    assert flow.calls == [("f", {"n": 3, "text": "n is 3", "ratio": 0.5, "code": "7", "tier": "basic"})]


def test_chain_lowers_to_sequential_calls(load_flow):
    (flow,) = load_flow(
        build_task("a"), build_task("b"), build_edge("a", "b"), f={}
    ).app.version.program.flows
    assert [type(op) for op in flow.ops] == [ops.Step, ops.Call] * 2 + [ops.End]


def test_transform_without_impl_computes_its_outputs(load_flow):
    config = build_element("config", build_element("property", name="rate", value="0.25"))
    tax = build_node(
        "a",
        build_inputs(net="${src.n}"),
        build_outputs(gross="${net * (1 + config.rate)}"),
        config,
        type="transform",
    )
    flow = load_flow(
        build_source("n"), tax, build_sink(gross="${a.gross}"), build_edge("src", "a"), build_edge("a", "out")
    )
    assert flow.start_run({"n": 8}) == ("completed", {"out": {"gross": 10}})


@pytest.mark.parametrize(("port", "expected"), [({}, "HX-4101"), ({"default": "0"}, None)])
def test_skipped_node_satisfies_control_edges_without_outputs(load_flow, port, expected):
    skipped = build_task("a", build_outputs("x"), build_element("guard", when="${false}"))
    flow = load_flow(skipped, build_task("b", build_inputs(x=port)), build_data_edge("a.x", "b.x"), f={})
    assert flow.start_run()[1].get("code") == expected
    assert flow.calls == ([] if expected else [("f", {"x": 0})])


ROUTES = [("${src.n > 10}", "big"), ("${src.n > 1}", "small")]


@pytest.mark.parametrize(("n", "taken"), [(11, ["big", "big2"]), (2, ["small"]), (0, ["none"])])
def test_decision_selects_first_true_case_and_join_ignores_other_branches(load_flow, n, taken):
    flow = load_flow(
        build_source("n"),
        build_decision(*ROUTES, otherwise="none"),
        *map(build_task, ("big", "big2", "small", "none")),
        build_sink(),
        *(
            build_edge(*ends.split())
            for ends in ("src pick", "pick big", "big big2", "big2 out", "small out", "none out")
        ),
        f={},
    )
    assert flow.start_run({"n": n}) == ("completed", {"out": {}})
    assert get_executed_steps(flow) == ["src", "pick", *taken, "out"]


@pytest.mark.parametrize(("n", "code"), [(0, "HX-4103"), ("5", "HX-4106"), (None, "HX-4106")])
def test_decision_without_a_matching_case_fails(load_flow, n, code):
    flow = load_flow(
        build_source("n"),
        build_decision(*ROUTES),
        build_node("big"),
        build_node("small"),
        build_edge("src", "pick"),
    )
    _, error = flow.start_run({"n": n})
    assert (error["code"], error["step"]) == (code, "pick")


def test_non_boolean_edge_condition_fails_the_run_despite_error_edges(load_flow):
    flow = load_flow(
        build_source("ok"),
        build_sink(),
        build_task("h"),
        build_edge("src", "out", condition="${src.ok}"),
        build_edge("src", "h", "error"),
        f={},
    )
    assert flow.start_run({"ok": "yes"})[1]["code"] == "HX-4107"
    assert flow.calls == []


def test_data_edge_does_not_start_a_node_with_unsatisfied_control_edges(load_flow):
    flow = load_flow(
        build_source("ok", "n"),
        build_task("pay", build_inputs("n")),
        build_sink(),
        build_edge("src", "pay", condition="${src.ok}"),
        build_data_edge("src.n", "pay.n"),
        build_edge("pay", "out"),
        f={},
    )
    assert (flow.start_run({"ok": False, "n": 1}), flow.calls) == (("completed", {}), [])


def test_data_edge_whose_condition_is_false_binds_nothing(load_flow):
    flow = load_flow(
        build_source("n"),
        build_task("a", build_inputs(n={"default": "0"})),
        build_edge("src", "a"),
        build_data_edge("src.n", "a.n", condition="${src.n > 5}"),
        f={},
    )
    flow.start_run({"n": 1})
    assert flow.calls == [("f", {"n": 0})]


def build_fan_out(join, **options):
    branches = [build_task(name, **options.get(name, {})) for name in "abc"]
    ends = [item for name in "abc" for item in (build_edge("fan", name), build_edge(name, "join"))]
    return (
        build_node("fan", type="parallel"),
        *branches,
        build_node("join", type="barrier", **join),
        build_task("z"),
        *ends,
        build_edge("join", "z"),
    )


def test_join_all_waits_for_every_branch(load_flow):
    flow = load_flow(*build_fan_out({}), f=PENDING)
    flow.start_run()
    for name in "cab":
        assert "z" not in flow.pending_steps
        flow.complete_request(name, {})
    assert flow.pending_steps == ["z"]


def test_quorum_join_starts_once_and_remaining_branches_complete(load_flow):
    flow = load_flow(*build_fan_out({"joinPolicy": "quorum", "quorum": 2}), f=PENDING)
    flow.start_run()
    flow.complete_request("c", {})
    assert flow.pending_steps == ["a", "b"]
    flow.complete_request("a", {})
    assert flow.complete_request("z", {}) is None
    assert flow.complete_request("b", {}) == ("completed", {})
    assert get_executed_steps(flow).count("z") == 1


def test_join_any_cancels_only_idempotent_branches(load_flow):
    flow = load_flow(*build_fan_out({"joinPolicy": "any"}, c={"idempotent": "false"}), f=PENDING)
    flow.start_run()
    flow.complete_request("b", {})
    assert [entry["step"] for entry in flow.filter_history("cancel")] == ["a"]
    assert flow.complete_request("z", {}) is None
    assert flow.complete_request("c", ActivityFailure("discarded")) == ("completed", {})
    flow.complete_request("a", {})
    assert flow.driver.dead_letters == []


def test_join_any_does_not_cancel_a_branch_with_other_successors(load_flow):
    flow = load_flow(*build_fan_out({"joinPolicy": "any"}), build_sink(), build_edge("a", "out"), f=PENDING)
    flow.start_run()
    for name in "bz":
        flow.complete_request(name, {})
    assert flow.complete_request("a", {}) == ("completed", {"out": {}})


def test_join_any_stops_an_unfinished_loop(load_flow):
    parts = (
        build_loop("l", "b", kind="times", count=5),
        build_task("b"),
        build_task("a"),
        build_node("out", type="sink", joinPolicy="any"),
    )
    flow = load_flow(*parts, build_edge("l", "out"), build_edge("a", "out"), f=PENDING)
    flow.start_run()
    assert flow.complete_request("a", {}) == ("completed", {"out": {}})
    assert len(flow.calls) == 2


def test_failure_satisfies_all_error_and_dependency_edges(load_flow):
    flow = load_flow(
        build_node("a", impl="broken"),
        *map(build_task, ("next", "h1", "h2", "after")),
        build_edge("a", "next"),
        build_edge("a", "h1", "error"),
        build_edge("a", "h2", "error"),
        build_edge("a", "after", "dependency"),
        f={},
        broken=ActivityFailure("no"),
    )
    assert flow.start_run() == ("completed", {})
    assert sorted(get_executed_steps(flow)) == ["a", "after", "h1", "h2"]


def test_handler_with_a_data_edge_runs_only_on_failure(load_flow):
    flow = load_flow(
        build_source("n"),
        build_task("a"),
        build_task("h", build_inputs("n")),
        build_edge("src", "a"),
        build_data_edge("src.n", "h.n"),
        build_edge("a", "h", "error"),
        f={},
    )
    flow.start_run({"n": 1})
    assert get_executed_steps(flow) == ["src", "a"]


@pytest.mark.parametrize(
    "unfollowed", [build_edge("b", "a", "error"), build_edge("b", "h", "error", condition="${false}")]
)
def test_unsatisfied_error_edge_does_not_handle_the_failure(load_flow, unfollowed):
    parts = (
        build_node("s"),
        build_task("a"),
        build_node("b", impl="broken"),
        build_node("h"),
        build_edge("s", "a"),
        build_edge("a", "b"),
    )
    assert load_flow(*parts, unfollowed, f={}, broken=ActivityFailure("no")).start_run()[1]["step"] == "b"


def build_undoable_task(name):
    undo = build_node(f"un{name}", build_inputs(of=f"${{{name}.id}}"), impl="undo", compensates=name)
    return build_task(name, build_outputs("id")), undo, build_edge(name, f"un{name}", "compensation")


def test_failure_cancels_waits_and_compensates_in_reverse_completion_order(load_flow):
    waiting = build_node("w", build_element("wait", duration="P1D"), type="wait")
    flow = load_flow(
        *build_undoable_task("a"),
        *build_undoable_task("b"),
        build_task("c"),
        build_task("d"),
        waiting,
        f=PENDING,
        undo={},
    )
    flow.start_run()
    flow.complete_request("b", {"id": "B"})
    assert flow.complete_request("c", ActivityFailure("no", 503)) is None
    assert flow.complete_request("a", {"id": "A"}) == (
        "failed",
        {"code": "503", "message": "no", "step": "c"},
    )
    assert flow.calls[4:] == [("undo", {"of": "A"}), ("undo", {"of": "B"})]


def test_failed_compensation_runs_remaining_compensations_and_needs_attention(load_flow):
    unresponsive = build_task("c", build_element("timeout", duration="PT1M"))
    parts = (
        *build_undoable_task("a"),
        *build_undoable_task("b"),
        unresponsive,
        build_edge("a", "b"),
        build_edge("b", "c"),
    )
    flow = load_flow(
        *parts,
        f=respond_in_sequence({"id": "A"}, {"id": "B"}, PENDING),
        undo=respond_in_sequence(ActivityFailure("stuck"), {}),
    )
    flow.start_run()
    (request,) = flow.driver.pending
    assert flow.advance_time("1m")[1]["code"] == "HX-4110"
    flow.driver.finish(request, build_result({}))
    assert flow.calls[3:] == [("undo", {"of": "B"}), ("undo", {"of": "A"})]
    assert len(flow.driver.dead_letters) == 1
    assert flow.driver.state("k")["runs"][0]["attention"][0]["step"] == "unb"


@pytest.mark.parametrize(
    ("backoff", "seconds"),
    [("none", [0, 0, 0]), ("fixed", [2, 2, 2]), ("linear", [6, 12, 15]), ("exponential", [2, 6, 15])],
)
@pytest.mark.parametrize("kind", ["task", "human"])
def test_retry_delays_follow_the_backoff_policy(load_flow, backoff, seconds, kind):
    retry = build_element(
        "retry",
        maxAttempts=4,
        backoff=backoff,
        initialDelay="PT2S",
        multiplier=3,
        maxDelay="PT15S",
        jitter="false",
    )
    times = []
    flow = load_flow(
        build_task("a", retry, type=kind),
        f=lambda body: times.append(flow.driver.now) or ActivityFailure("no"),
    )
    flow.start_run()
    assert flow.advance_time("1h")[0] == "failed"
    assert [(later - earlier) // 1000 for earlier, later in pairwise(times)] == seconds


@pytest.mark.parametrize("kind", ["task", "human"])
def test_retry_on_filters_classes_and_jitter_survives_replay(load_flow, kind):
    retry = build_element("retry", maxAttempts=9, retryOn="transient rate_limit")
    responses = respond_in_sequence(
        *(ActivityFailure(item, error_class=item) for item in ("transient", "rate_limit", "not_found"))
    )
    flow = load_flow(build_task("a", retry, type=kind), f=responses)
    flow.start_run()
    flow.driver.restart()
    assert flow.advance_time("3s")[1]["message"] == "not_found"


@pytest.mark.parametrize(
    ("on_timeout", "only", "attempts", "code"),
    [
        ("fail", "timeout", 2, "HX-4108"),
        ("fail", "transient", 1, "HX-4108"),
        ("retry", "transient", 2, "HX-4108"),
        ("skip", "timeout", 1, None),
    ],
)
def test_timeout_bounds_each_attempt(load_flow, on_timeout, only, attempts, code):
    policies = (
        build_element("retry", maxAttempts=2, retryOn=only),
        build_element("timeout", duration="PT5S", onTimeout=on_timeout),
    )
    flow = load_flow(build_task("a", *policies), build_sink(), build_edge("a", "out"), f=PENDING)
    flow.start_run()
    assert flow.advance_time("1m")[1].get("code") == code
    assert len(flow.calls) == attempts


def test_non_idempotent_node_is_not_repeated_after_a_crash(load_flow):
    flow = load_flow(build_task("a", idempotent="false"), f=PENDING)
    flow.start_run()
    flow.driver.restart()
    assert len(flow.calls) == 1
    assert flow.driver.state("k")["runs"][0]["attention"][0]["reason"] == "unknown_outcome"


def test_source_output_of_the_wrong_type_fails_the_run(load_flow):
    flow = load_flow(
        build_node("src", build_outputs(ok={"type": "boolean"}), type="source"),
        build_node("pay", impl="pay"),
        build_edge("src", "pay", condition="${src.ok != false}"),
        pay={},
    )
    message = 'the output "ok" of "src" must be of the type boolean, not string'
    assert flow.start_run({"ok": "false"}) == (
        "failed",
        {"code": "HX-4106", "message": message, "step": "src"},
    )
    assert flow.called_activities == []


@pytest.mark.parametrize(("n", "calls"), [(4000.0, "[('pay', {'n': 4000})]"), (0.5, "[]")])
def test_integer_port_accepts_an_integral_double(load_flow, n, calls):
    port = {"type": "integer"}
    pay = build_node("pay", build_inputs(n=port), impl="pay")
    flow = load_flow(
        build_node("src", build_outputs(n=port), type="source"),
        pay,
        build_data_edge("src.n", "pay.n"),
        pay={},
    )
    flow.start_run({"n": n})
    assert repr(flow.calls) == calls


def test_activity_output_of_the_wrong_type_fails_and_is_compensated(load_flow):
    charge = build_node("charge", build_outputs(amount={"type": "number"}), impl="charge")
    flow = load_flow(
        charge, build_node("refund", impl="refund", compensates="charge"), charge={"amount": "4"}, refund={}
    )
    assert flow.start_run()[1]["code"] == "HX-4106" and flow.called_activities == ["charge", "refund"]
