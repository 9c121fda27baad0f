"""Tests of templates, buffered events, reconciliation, commands, alerts and device settings."""

import pytest

from streamflow import App
from streamflow.testing.running import run_scenarios
from tests.process.support import CHARGING, filter_events, get_outcome, load_app, make_sequence, run_process

WAIT = {"type": "wait_event", "event_type": "reply"}
COMMAND = {"type": "invoke_command", "command_key": "open", "device": "door-{{ key }}"}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ input.n }}", 2),
        (" {{input.list}} ", [1, "a"]),
        ("{{ input.n * 1.5 }}", 3.0),
        ("{{ input.n }}{{ input.n }}", "22"),
        (
            "{{ key }}: {{ input.list }} {{ true }} {{ null }} {{ now }}",
            'k: [1,"a"] true null 2026-01-01T00:00:00Z',
        ),
        ("{{ {'a': {'b': '}}'}} }}", {"a": {"b": "}}"}}),
        ("{{ '{{' }} input.n }}", "{{ input.n }}"),
        ("{{ input.text }}", "{{ input.n }}"),
        ({"{{ key }}": ["{{ input.n }}", {"fixed": None}]}, {"k": [2, {"fixed": None}]}),
        ("{{ has(variables.x) || error != null }}", False),
    ],
)
def test_template_evaluates_to_expected_value(tmp_path, template, value):
    driver = load_app(
        tmp_path, {"p": make_sequence({"type": "set_variable", "name": "x", "value": template})}
    ).driver()
    assert run_process(driver, "p", n=2, list=[1, "a"], text="{{ input.n }}") == {"x": value}


def test_a_run_without_a_next_node_completes_with_its_variables(tmp_path):
    nodes = [
        {"id": "a", "type": "branch", "condition": "input.stop", "on_true": "stop", "on_false": "b"},
        {"id": "stop", "type": "fail", "reason": "stopped by {{ key }}"},
        {"id": "b", "type": "set_variable", "name": "x", "value": 1},
    ]
    driver = load_app(tmp_path, {"p": nodes}).driver()
    assert run_process(driver, "p", stop=False) == {"x": 1}
    [failed] = driver.send("p", "k", {"stop": True})
    assert failed.data == {"code": "failed", "message": "stopped by k", "step": "stop"}


def test_exponentially_growing_text_fails_only_its_run(tmp_path):
    nodes = make_sequence(
        {"type": "set_variable", "name": "x", "value": "ab"},
        {"type": "set_variable", "name": "x", "value": "{{ variables.x }}{{ variables.x }}"},
        {"type": "branch", "condition": "input.again && variables.x != ''", "on_true": "n1"},
    )
    driver = load_app(tmp_path, {"p": nodes}).driver()
    assert isinstance(run_process(driver, "p", again=True), str)
    assert run_process(driver, "p", again=False) == {"x": "abab"}


def send_early_replies(tmp_path, **settings):
    waits = [WAIT | {"result_var": name} for name in "abc"]
    driver = load_app(
        tmp_path, {"p": make_sequence({"type": "wait", "seconds": 60}, *waits)}, **settings
    ).driver(shards=3)
    driver.send("p", "k", {})
    for number in (1, 2, 3):
        assert driver.send("reply", "k", {"n": number}) == []
    return driver


@pytest.mark.parametrize("checkpoint", [False, True])
def test_early_replies_are_buffered_and_applied_in_order(tmp_path, checkpoint):
    driver = send_early_replies(tmp_path)
    driver.restart(checkpoint=checkpoint)
    assert get_outcome(driver.advance("61s"), "p") == {"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3}}
    assert driver.dead_letters == []


def test_early_replies_above_limit_are_dead_lettered(tmp_path):
    driver = send_early_replies(tmp_path, limits={"early_events": 2})
    assert [dead_letter.type for dead_letter in driver.dead_letters] == ["reply"]
    driver.advance("61s")
    assert get_outcome(driver.send("reply", "k", {"n": 4}), "p") == {
        "a": {"n": 1},
        "b": {"n": 2},
        "c": {"n": 4},
    }


def test_reply_without_waiting_run_is_dead_lettered(tmp_path):
    driver = load_app(tmp_path, {"p": make_sequence(WAIT, {"type": "wait", "seconds": 60})}).driver()
    driver.send("reply", "nobody", {})
    driver.send("p", "k", {})
    driver.send("reply", "k", {"n": 1})
    driver.send("reply", "k", {"n": 2})
    assert [dead_letter.key for dead_letter in driver.dead_letters] == [b"nobody", b"k"]
    assert get_outcome(driver.advance("61s"), "p") == {"event_payload": {"n": 1}}


def test_reconciliation_resumes_only_for_its_own_run(tmp_path):
    nodes = [
        {
            "id": "stop",
            "type": "enter_reconciliation",
            "reason": "check {{ key }}",
            "resume_event": "checked",
        },
        {"id": "go", "type": "complete"},
    ]
    driver = load_app(tmp_path, {"p": {"resume_step": "go", "nodes": nodes}}).driver()
    driver.send("p", "k", {})
    driver.send("p", "k", {})
    first, _ = driver.state("k")["runs"]
    assert first["attention"] == [{"reason": "awaiting_reconciliation", "step": "stop", "detail": "check k"}]
    [completed] = driver.send("checked", "k", {"run": first["id"]})
    assert completed.data == {"reconciliation": {"run": first["id"]}}
    assert len(driver.state("k")["runs"]) == 1


def test_reconciliation_without_resume_step_waits_indefinitely(tmp_path):
    driver = load_app(tmp_path, {"p": [{"id": "stop", "type": "enter_reconciliation"}]}).driver()
    assert driver.send("p", "k", {}) + driver.send("p.reconcile", "k", {}) + driver.advance("400d") == []
    [waiting] = driver.state("k")["runs"]
    assert [entry["reason"] for entry in waiting["attention"]] == ["awaiting_reconciliation"]


def make_state_reporter(driver):
    [request] = filter_events(driver, "command.requested")
    identifier = request.data["invocation_id"]
    return lambda state, **more: driver.send(
        "command.state", "k", {"invocation_id": identifier, "state": state} | more
    )


def test_command_request_and_state_reports_follow_protocol(tmp_path):
    node = COMMAND | {"input": {"force": True}, "timeout_seconds": 30, "wait": True, "report_var": "report"}
    driver = load_app(tmp_path, {"p": make_sequence(node)}).driver(shards=3)
    [request] = driver.send("p", "k", {})
    identifier = request.data["invocation_id"]
    assert (request.key, request.data) == (
        "door-k",
        {
            "invocation_id": identifier,
            "command_key": "open",
            "device": "door-k",
            "input": {"force": True},
            "reply_key": "k",
            "expires_at": "2026-01-01T00:00:30Z",
        },
    )
    report = make_state_reporter(driver)
    assert [event for _ in range(300) for event in report("running")] == []
    assert get_outcome(report("succeeded", output={"angle": 90}), "p") == {
        "command_invocation_id": identifier,
        "report": {"state": "succeeded", "output": {"angle": 90}, "message": None},
    }
    assert report("succeeded") == []
    assert driver.dead_letters == []
    driver.advance("8d")
    assert not driver.state("k")["parts"]


def test_superseded_command_state_satisfies_wait(tmp_path):
    nodes = make_sequence(
        COMMAND,
        {"type": "wait", "seconds": 60},
        {"type": "wait_command", "success_states": ["accepted"]},
        {"type": "wait_command"},
    )
    driver = load_app(tmp_path, {"p": nodes}).driver()
    driver.send("p", "k", {})
    report = make_state_reporter(driver)
    report("accepted")
    report("failed", message="motor stalled")
    [failed] = driver.advance("61s")
    assert failed.data == {"code": "command_failed", "message": "motor stalled", "step": "n3"}


def test_long_command_wait_times_out_despite_progress_reports(tmp_path):
    driver = load_app(
        tmp_path, {"p": make_sequence(COMMAND | {"wait": True, "wait_timeout_seconds": 30 * 86400})}
    ).driver()
    driver.send("p", "k", {})
    assert driver.advance("29d") + make_state_reporter(driver)("running") == []
    assert get_outcome(driver.advance("25h"), "p") == "timeout"
    assert driver.dead_letters == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"invocation_id": "x", "state": "ok"}, "invocation_not_found"),
        ({"state": 1}, "invalid_payload"),
        ([], "invalid_payload"),
    ],
)
def test_unmatched_or_invalid_report_is_dead_lettered(tmp_path, data, reason):
    driver = load_app(tmp_path, {"p": make_sequence(COMMAND)}).driver()
    driver.send("command.state", "k", data)
    assert [dead_letter.reason for dead_letter in driver.dead_letters] == [reason]


@pytest.mark.parametrize(
    ("data", "error_code"),
    [({"jam": True}, "command_failed"), ({"answer": {"state": "rejected"}}, "command_rejected"), ({}, None)],
)
def test_activity_can_execute_command(tmp_path, data, error_code):
    node = COMMAND | {"command_key": "local", "input": "{{ input }}", "wait": True, "report_var": "report"}
    driver = load_app(tmp_path, {"p": make_sequence(node)}).driver()
    result = run_process(driver, "p", **data)
    assert result == error_code if error_code else result["report"]["output"] == {"position": "open"}
    assert filter_events(driver, "command.requested") == []


def test_an_operation_stores_its_invocation_and_an_integration_its_response(tmp_path):
    nodes = make_sequence(
        {"type": "invoke_operation", "operation_key": "restart"},
        {"type": "invoke_integration", "binding_key": "crm", "payload": {"who": "{{ key }}"}},
    )
    app, requests = load_app(tmp_path, {"p": nodes}), []
    driver = app.driver(
        call=lambda request: requests.append(request) or app.activities.call_activity(request)
    )
    assert run_process(driver, "p") == {
        "operation_invocation_id": requests[0].headers["invocation_id"],
        "integration_response": {"echo": {"who": "k"}},
    }


def test_alert_is_shared_across_keys(tmp_path):
    processes = {
        "raise": make_sequence(
            {"type": "open_alert", "alert_key": "hot", "message": "{{ input.t }} degrees"}
        ),
        "clear": make_sequence({"type": "resolve_alert", "alert_key": "hot"}),
    }
    driver = load_app(tmp_path, processes).driver(shards=3)
    for process, key, degrees in [
        ("clear", "a", 0),
        ("raise", "a", 70),
        ("raise", "b", 70),
        ("raise", "c", 80),
        ("clear", "d", 0),
        ("clear", "e", 0),
        ("raise", "f", 90),
    ]:
        assert run_process(driver, process, key, t=degrees) == {}
    alert_events = [
        (e.type, e.key, e.data["message"], e.data["count"]) for e in driver.events if "alert" in e.type
    ]
    assert alert_events == [
        ("alert.opened", "hot", "70 degrees", 1),
        ("alert.updated", "hot", "80 degrees", 3),
        ("alert.resolved", "hot", "80 degrees", 3),
        ("alert.opened", "hot", "90 degrees", 1),
    ]


def test_a_setting_is_published_on_its_device(tmp_path):
    node = {"type": "write_setting", "device": "d1", "setting_key": "amps", "value": 16, "reported": True}
    driver = load_app(tmp_path, {"p": make_sequence(node)}).driver(shards=3)
    run_process(driver, "p")
    [written] = filter_events(driver, "setting.written")
    assert (written.key, written.data) == (
        "d1",
        {"device": "d1", "setting_key": "amps", "value": 16, "side": "reported"},
    )


def test_charging_example_has_no_findings_and_passes_scenarios():
    app = App.load(CHARGING)
    assert app.findings == []
    assert [report.failures for report in run_scenarios(app)] == [[]] * 5
