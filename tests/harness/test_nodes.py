"""Tests wait, human, subworkflow and inference nodes, and the context that a node receives."""

import hashlib

import pytest

from streamflow import App, activity
from streamflow.activity_protocol import ActivityFailure
from tests.graph.helpers import PENDING, echo_body, respond_in_sequence, write_files
from tests.harness.xml_builders import (
    build_document,
    build_edge,
    build_element,
    build_inputs,
    build_node,
    build_outputs,
    build_sink,
    build_source,
)


def build_wait(*children, **mode):
    return build_node("w", *children, build_element("wait", **mode), type="wait")


def compute_digest(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def test_wait_for_a_duration_survives_a_crash(load_flow):
    flow = load_flow(build_wait(duration="PT10M"))
    flow.start_run()
    flow.driver.restart(checkpoint=True)
    assert flow.advance_time(599_999) is None
    assert flow.advance_time(1) == ("completed", {})


def test_wait_reads_outputs_from_a_buffered_event(load_flow):
    parts = (
        build_node("a", impl="f"),
        build_wait(build_outputs("by"), event="signed"),
        build_sink(by="${w.by}"),
    )
    flow = load_flow(*parts, build_edge("a", "w"), build_edge("w", "out"), f=PENDING)
    flow.start_run()
    flow.driver.send("signed", "k", {"by": "legal"})
    assert flow.complete_request("a", {}) == ("completed", {"out": {"by": "legal"}})


def test_wait_until_ends_when_another_branch_satisfies_the_condition(load_flow):
    flow = load_flow(
        build_node("a", build_outputs("level"), impl="f"),
        build_wait(until="${a.level > 3}"),
        build_node("z", impl="f"),
        build_edge("w", "z"),
        f=PENDING,
    )
    flow.start_run()
    assert flow.pending_steps == ["a"]
    flow.complete_request("a", {"level": 4})
    assert flow.pending_steps == ["z"]


@pytest.mark.parametrize("mode", [{"duration": "PT2M"}, {"event": "never"}, {"until": "${false}"}])
@pytest.mark.parametrize(("on_timeout", "code"), [("fail", "HX-4108"), ("skip", None)])
def test_timeout_bounds_every_wait(load_flow, mode, on_timeout, code):
    flow = load_flow(build_wait(build_element("timeout", duration="PT1M", onTimeout=on_timeout), **mode))
    flow.start_run()
    assert flow.advance_time("59s") is None
    assert flow.advance_time("1s")[1].get("code") == code


def build_review(id="ask", **attributes):
    return build_node(
        id,
        build_inputs(about="it"),
        build_outputs(ok={"type": "boolean"}),
        type="human",
        idempotent="false",
        **attributes,
    )


def test_human_node_accepts_only_a_valid_decision(load_flow):
    flow = load_flow(
        build_review(impl="notify"),
        build_sink(ok="${ask.ok}"),
        build_edge("ask", "out"),
        notify={"ticket": 1},
    )
    assert flow.start_run() is None
    assert flow.calls == [("notify", {"about": "it"})]
    (attention,) = flow.driver.state("k")["runs"][0]["attention"]
    assert (attention["reason"], attention["detail"]["inputs"]) == ("human", {"about": "it"})
    flow.driver.send("flow.ask.decided", "k", {"ok": "no"})
    assert flow.outcome is None
    flow.driver.send("flow.ask.decided", "k", {"ok": False})
    assert flow.outcome == ("completed", {"out": {"ok": False}})


def test_impl_that_returns_the_decision_ends_the_wait(load_flow):
    flow = load_flow(
        build_review(impl="prompt"), build_sink(ok="${ask.ok}"), build_edge("ask", "out"), prompt={"ok": True}
    )
    assert flow.start_run() == ("completed", {"out": {"ok": True}})


def test_first_decision_cancels_the_other_human_node(load_flow):
    parts = (
        build_review("a", impl="notify"),
        build_review("b", impl="notify"),
        build_node("out", type="sink", joinPolicy="any"),
    )
    flow = load_flow(*parts, build_edge("a", "out"), build_edge("b", "out"), notify={})
    flow.start_run()
    flow.driver.send("flow.b.decided", "k", {"ok": True})
    assert flow.outcome == ("completed", {"out": {}})


CHILD = build_document(
    build_source("n"),
    build_node("a", build_inputs(n="${src.n * 2}"), build_outputs("n"), impl="f"),
    build_node("u", impl="undo", compensates="a"),
    build_sink(doubled="${a.n}"),
    build_edge("src", "a"),
    build_edge("a", "out"),
    id="child",
)


def build_parent_flow(*policies, href="parts/child.hxml", **attributes):
    link = build_element("subworkflow", href=href, **attributes)
    call = build_node(
        "sub", build_inputs(n="4"), build_outputs("doubled"), *policies, link, type="subworkflow"
    )
    return (
        call,
        build_node("out", build_inputs(n="${sub.doubled}"), type="sink", impl="last"),
        build_edge("sub", "out"),
    )


@pytest.fixture
def load_parent_flow(load_flow):
    return lambda *parts, **responses: load_flow(
        *parts, files={"parts/child.hxml": CHILD}, **{"f": echo_body, "undo": {}, "last": {}} | responses
    )


@pytest.mark.parametrize("href", ["parts/child.hxml", "https://example.com/flows/child.hxml?v=1"])
def test_subworkflow_resolves_to_an_app_file_and_emits_no_event(load_parent_flow, href):
    assert load_parent_flow(*build_parent_flow(href=href, digest=compute_digest(CHILD))).start_run() == (
        "completed",
        {"out": {"n": 8}},
    )


def test_subworkflow_with_another_digest_is_not_run(load_parent_flow):
    flow = load_parent_flow(*build_parent_flow(digest=compute_digest(CHILD + " ")))
    assert [finding.code for finding in flow.app.findings] == ["HX-4109"]
    assert (flow.start_run()[1]["code"], flow.calls) == ("HX-4109", [])


def test_subworkflow_is_compensated_with_its_parent(load_parent_flow):
    flow = load_parent_flow(*build_parent_flow(), last=ActivityFailure("no"))
    flow.start_run()
    assert flow.called_activities == ["f", "last", "undo"]


def test_subworkflow_is_retried_and_timed_out(load_parent_flow):
    policies = build_element("retry", maxAttempts=2), build_element("timeout", duration="PT1M")
    flow = load_parent_flow(
        *build_parent_flow(*policies), f=respond_in_sequence(ActivityFailure("no"), PENDING)
    )
    flow.start_run()
    _, error = flow.advance_time("62s")
    assert (error["code"], error["step"], flow.called_activities) == ("HX-4108", "sub", ["f", "f"])


def load_inference_app(tmp_path, seen):
    model = build_element(
        "resource",
        build_element("property", name="model", value="m-1") + build_element("credential", ref="MODEL_KEY"),
        id="llm",
        type="model",
        provider="acme",
    )
    config = build_element("config", build_element("property", name="temperature", value="0.2"))
    inference_node = build_node(
        "a",
        config,
        build_element("resourceRef", ref="llm", role="model"),
        build_element("security", principal="reader"),
        type="inference",
    )

    @activity("acme")
    def call_model(body, ctx):
        seen.append((ctx.config, ctx.resources["llm"]["credential"], ctx.security))
        ctx.reply(headers={"model": "m-1-0301"})

    return App.load(
        write_files(tmp_path, {"a.hxml": build_document(model, inference_node)}), activities=[call_model]
    )


def test_inference_records_its_model_and_never_its_credential(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "a value to keep")
    seen = []
    app = load_inference_app(tmp_path, seen)
    driver = app.driver()
    driver.send("flow", "k", {})
    assert seen == [({"temperature": 0.2}, "a value to keep", {"principal": "reader"})]
    assert [entry["data"] for entry in driver.history if entry.get("name") == "inference"] == [
        {"resource": "llm", "provider": "acme", "model": "m-1"},
        {"answered_by": "m-1-0301"},
    ]
    assert "a value to keep" not in repr((driver.history, app.version.packed))


def test_missing_credential_fails_the_node_before_it_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("MODEL_KEY", raising=False)
    seen = []
    (event,) = load_inference_app(tmp_path, seen).driver().send("flow", "k", {})
    assert (event.data["code"], seen) == ("HX-4102", [])
    assert "MODEL_KEY" in event.data["message"]


@pytest.mark.parametrize(("content", "code"), [("rates", None), ("edited", "HX-4105")])
def test_artifact_in_the_app_is_checked_against_its_digest(load_flow, content, code):
    artifact = build_element(
        "artifact", id="t", type="config", uri="data/rates.csv", digest=compute_digest("rates")
    )
    flow = load_flow(
        artifact,
        build_node("a", build_inputs(at="${artifact('t').uri}"), impl="f"),
        files={"data/rates.csv": content},
        f={},
    )
    assert flow.start_run()[1].get("code") == code
    assert flow.calls == ([] if code else [("f", {"at": "data/rates.csv"})])


@pytest.mark.parametrize(
    ("security", "action", "code"),
    [
        ({"isolation": "container", "principal": "clerk"}, "read", None),
        ({"isolation": "vm"}, "read", "HX-4201"),
        ({"principal": "stranger"}, "read", "HX-4201"),
        ({"principal": "clerk"}, "write", "HX-4202"),
    ],
)
def test_unsupported_security_setting_fails_the_node(load_flow, security, action, code):
    settings = {"streamflow.yaml": "harness: {isolation: [container], principals: {clerk: [read ledger]}}"}
    security_element = build_element(
        "security", build_element("permission", action=action, resource="ledger"), **security
    )
    flow = load_flow(build_node("a", security_element, impl="f"), files=settings, f={})
    assert (flow.start_run()[1].get("code"), len(flow.calls)) == (code, 0 if code else 1)
    assert [finding.code for finding in flow.app.findings] == ([code] if code else [])
