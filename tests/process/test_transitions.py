"""Tests every transition and every alias of every step type."""

from dataclasses import dataclass, field

import pytest

from streamflow.languages.process.step_types import ALIASES, FIELD_ALIASES, TYPES
from tests.process.support import filter_events, get_outcome, load_app

BROKEN = "{{ input.missing }}"
CARD = {"type": "create_record", "model_key": "card", "fields": {"owner": "ann", "balance": 10}}
VOUCHER = {"type": "create_record", "model_key": "voucher", "fields": {"code": "V", "balance": 10}}
REDEEM = {"type": "redeem_voucher", "code": "V"}
HOLD = {"type": "reserve", "account_key": "a", "amount": 10, "limit": 10, "on_failure": "unexpected"}
SENT = {"type": "invoke_command", "command_key": "open", "device": "d", "on_failure": "unexpected"}
ANN = {"model_key": "card", "match": {"owner": "ann"}}
OPEN = {"command_key": "open", "device": "d"}
WAITING = OPEN | {"wait": True, "wait_timeout_seconds": 60}
SLOW = {"steps": [{"id": "slow", "type": "wait_duration", "duration_seconds": 3600}], "timeout_seconds": 60}


def make_report_sender(state):
    def send_report(driver):
        request = filter_events(driver, "command.requested")[0].data
        driver.send("command.state", "k", {"invocation_id": request["invocation_id"], "state": state})

    return send_report


def make_event_sender(event_type):
    return lambda driver: driver.send(event_type, "k", {"n": 1})


def advance_past_one_minute(driver):
    driver.advance("59s")
    assert get_outcome(driver.events, "p") is None
    driver.advance("2s")


@dataclass
class Case:
    type: str
    expected_transition: str
    """The transition that the step takes. If the run ends at the step, "completed" or the error code."""
    fields: dict
    before: list = field(default_factory=list)
    then: object = None
    without: tuple = ()
    """Transitions that the node does not declare."""
    code: str | None = None

    def __str__(self):
        return "-".join([self.type, self.expected_transition, *(f"no_{name}" for name in self.without)])


CASES = [
    Case("set_variable", "next", {"name": "x", "value": 1}),
    Case("set_variable", "next", {"name": "x", "expression": "1 + 1"}),
    Case("set_variable", "on_failure", {"name": "x", "expression": "1 / size(input)"}, code="EXPRESSION"),
    Case("set_variable", "on_failure", {"name": "x", "expression": "1 +"}, code="invalid_step"),
    Case("set_variable", "on_failure", {"value": 1}, code="invalid_step"),
    Case("branch", "on_true", {"condition": "size(input) == 0"}, without=("next",)),
    Case("branch", "on_false", {"expression": "size(input) > 0"}, without=("next",)),
    Case("branch", "next", {"condition": False}, without=("on_false",)),
    Case("branch", "on_failure", {"condition": "input.missing"}, without=("next",), code="EXPRESSION"),
    Case("branch", "on_failure", {"condition": "input"}, without=("next",), code="EXPRESSION"),
    Case("goto", "target", {}),
    Case("wait_duration", "next", {"duration_seconds": 60}, then=advance_past_one_minute),
    Case("wait_duration", "next", {"duration_seconds": "60"}, then=advance_past_one_minute),
    Case("wait_duration", "next", {"duration_seconds": -5}),
    Case("wait_duration", "on_failure", {"duration_seconds": "{{ key }}"}, code="invalid_duration"),
    Case("wait_until", "next", {"until": "2026-01-01T01:01:00+01:00"}, then=advance_past_one_minute),
    Case("wait_until", "next", {"until": "{{ now + duration('1m') }}"}, then=advance_past_one_minute),
    Case("wait_until", "next", {"until": "2020-01-01"}),
    Case("wait_until", "on_failure", {"until": "{{ key }}"}, code="invalid_time"),
    Case("wait_event", "next", {"event_type": "paid"}, then=make_event_sender("paid")),
    Case(
        "wait_event",
        "on_timeout",
        {"event_type": "paid", "timeout_seconds": 60},
        then=advance_past_one_minute,
        code="timeout",
    ),
    Case(
        "wait_event",
        "on_failure",
        {"event_type": "paid", "timeout_seconds": 60},
        [],
        advance_past_one_minute,
        ("on_timeout",),
    ),
    Case(
        "wait_event",
        "next",
        {"event_type": "e", "timeout_seconds": 60},
        [],
        advance_past_one_minute,
        ("on_timeout", "on_failure"),
    ),
    Case("wait_event", "on_failure", {"event_type": "paid", "timeout_seconds": BROKEN}, code="EXPRESSION"),
    Case("wait_command", "next", {}, [SENT], make_report_sender("succeeded")),
    Case("wait_command", "next", {"success_states": ["accepted"]}, [SENT], make_report_sender("accepted")),
    Case(
        "wait_command",
        "on_failure",
        {"failure_states": ["odd"]},
        [SENT],
        make_report_sender("odd"),
        code="command_odd",
    ),
    Case(
        "wait_command",
        "on_timeout",
        {},
        [SENT],
        make_report_sender("failed"),
        ("on_failure",),
        "command_failed",
    ),
    Case(
        "wait_command",
        "command_failed",
        {},
        [SENT],
        make_report_sender("failed"),
        ("on_failure", "on_timeout"),
    ),
    Case(
        "wait_command", "on_timeout", {"timeout_seconds": 60}, [SENT], advance_past_one_minute, code="timeout"
    ),
    Case(
        "wait_command",
        "on_failure",
        {"timeout_seconds": 60},
        [SENT],
        advance_past_one_minute,
        ("on_timeout",),
        "timeout",
    ),
    Case(
        "wait_command",
        "timeout",
        {"timeout_seconds": 60},
        [SENT],
        advance_past_one_minute,
        ("on_timeout", "on_failure"),
    ),
    Case("wait_command", "on_failure", {"invocation_id": "none"}, code="invocation_not_found"),
    Case("create_record", "next", {"model_key": "card", "fields": {"owner": "ann"}}),
    Case("create_record", "on_failure", {"model_key": "card", "fields": {"owner": 1}}, code="invalid_field"),
    Case("create_record", "on_failure", {"model_key": "{{ key }}"}, code="unknown_model"),
    Case("create_record", "on_failure", VOUCHER, [VOUCHER], code="record_exists"),
    Case("find_record", "next", ANN),
    Case("find_record", "next", ANN | {"required": True, "expect_one": True}, [CARD]),
    Case("find_record", "on_failure", ANN | {"required": True}, code="record_not_found"),
    Case("find_record", "on_failure", ANN | {"expect_one": True}, [CARD, CARD], code="record_ambiguous"),
    Case("update_record", "next", {"fields": {"status": "blocked"}}, [CARD]),
    Case("update_record", "on_failure", {"fields": {"status": "lost"}}, [CARD], code="invalid_field"),
    Case("update_record", "on_failure", {"record_id": "card:1", "fields": {}}, code="record_not_found"),
    Case("consume_record_balance", "next", ANN | {"amount": 10}, [CARD]),
    Case("consume_record_balance", "on_failure", ANN | {"amount": 11}, [CARD], code="insufficient_balance"),
    Case("restore_record_balance", "next", ANN | {"amount": 990}, [CARD]),
    Case("restore_record_balance", "on_failure", ANN | {"amount": 991}, [CARD], code="balance_above_max"),
    Case("redeem_voucher", "next", {"code": "V"}, [VOUCHER]),
    Case("redeem_voucher", "on_failure", {"code": "V"}, [VOUCHER, REDEEM], code="insufficient_balance"),
    Case("restore_voucher", "next", {}, [VOUCHER, REDEEM]),
    Case("restore_voucher", "on_failure", {"code": "W", "amount": 1}, [VOUCHER], code="record_not_found"),
    Case("invoke_command", "next", OPEN),
    Case("invoke_command", "next", WAITING, then=make_report_sender("succeeded")),
    Case("invoke_command", "next", WAITING | {"command_key": "local"}),
    Case("invoke_command", "on_failure", OPEN | {"input": {"force": 1}}, code="invalid_field"),
    Case("invoke_command", "on_failure", OPEN | {"command_key": "{{ key }}"}, code="unknown_command"),
    *(
        Case("invoke_command", "on_failure", WAITING, then=make_report_sender(state), code=f"command_{state}")
        for state in ("failed", "rejected", "expired", "cancelled")
    ),
    Case("invoke_command", "on_timeout", WAITING, then=advance_past_one_minute, code="timeout"),
    Case(
        "invoke_command",
        "on_timeout",
        OPEN | {"wait": True, "timeout_seconds": 60},
        then=advance_past_one_minute,
    ),
    Case("invoke_command", "on_failure", WAITING, [], advance_past_one_minute, ("on_timeout",), "timeout"),
    Case("invoke_operation", "next", {"operation_key": "restart"}),
    Case(
        "invoke_operation", "on_failure", {"operation_key": "restart", "input": {"how": "break"}}, code="503"
    ),
    Case(
        "invoke_operation", "on_timeout", {"operation_key": "restart", "input": {"how": "hang"}}, code="408"
    ),
    Case("invoke_integration", "next", {"binding_key": "crm"}),
    Case("invoke_integration", "next", {"binding_key": "{{ 'c' + 'rm' }}"}),
    Case("invoke_integration", "on_failure", {"binding_key": "crm", "payload": {"how": "break"}}, code="503"),
    Case(
        "invoke_integration", "on_failure", {"binding_key": "crm", "payload": {"how": "refuse"}}, code="422"
    ),
    Case("invoke_integration", "on_timeout", {"binding_key": "crm", "payload": {"how": "hang"}}, code="408"),
    Case("write_setting", "next", {"device": "d", "setting_key": "s", "value": None}),
    Case("write_setting", "on_failure", {"device": "", "setting_key": "s", "value": 1}, code="invalid_name"),
    Case("emit_event", "next", {"event_type": "told", "payload": {"a": 1}}),
    Case("emit_event", "on_failure", {"event_type": "told {{ key }}"}, code="invalid_event"),
    Case("emit_event", "on_failure", {"event_type": "told", "payload": "{{ key }}"}, code="invalid_event"),
    Case("reserve", "next", {"account_key": "a", "amount": 10, "limit": 10}),
    Case("reserve", "on_failure", {"account_key": "a", "amount": 1}, [HOLD], code="insufficient_funds"),
    Case("partial_commit", "next", {"amount": 10}, [HOLD]),
    Case("partial_commit", "on_failure", {"amount": 11}, [HOLD], code="exceeds_hold"),
    Case("commit", "next", {}, [HOLD]),
    Case("commit", "on_failure", {"amount": 11}, [HOLD], code="exceeds_hold"),
    Case("commit", "on_failure", {}, code="reservation_not_found"),
    Case("release", "next", {}, [HOLD]),
    Case("release", "on_failure", {}, [HOLD, {"type": "commit"}], code="reservation_not_found"),
    Case("open_alert", "next", {"alert_key": "hot", "message": "too hot", "severity": "critical"}),
    Case("open_alert", "on_failure", {"alert_key": BROKEN}, code="EXPRESSION"),
    Case("resolve_alert", "next", {"alert_key": "hot"}),
    Case("resolve_alert", "on_failure", {"alert_key": "{{ input }}"}, code="invalid_name"),
    Case("complete", "completed", {}),
    Case("fail", "failed", {"reason": "no"}),
    Case("enter_reconciliation", "resume_step", {}, then=make_event_sender("p.reconcile")),
    Case("edge_segment", "next", {"steps": [{"id": "inner", "type": "complete"}]}),
    Case("edge_segment", "on_failure", {"steps": [{"id": "inner", "type": "fail", "code": "X"}]}, code="X"),
    Case("edge_segment", "on_timeout", SLOW, then=advance_past_one_minute, code="timeout"),
    Case("edge_segment", "on_failure", SLOW, [], advance_past_one_minute, ("on_timeout",), "timeout"),
]
NEVER_WAIT = {("write_setting", "on_timeout"), ("reserve", "on_timeout")}
"""Transitions that the language accepts as a failure path, although these steps cannot time out."""


def run_case(directory, case, type_name=None, rename=None, shards=1):
    """Run `case` in a process where each transition leads to a node that records the transition's name."""
    declared = [name for name in TYPES[case.type].transitions if name not in case.without]
    node = case.fields | {"id": "subject", "type": type_name or case.type} | {name: name for name in declared}
    nodes = [{"id": f"before{number}"} | setup_node for number, setup_node in enumerate(case.before)]
    nodes.append({(rename or {}).get(name, name): value for name, value in node.items()})
    for name in declared + (
        ["unexpected"] if any("on_failure" in setup_node for setup_node in case.before) else []
    ):
        marker = {"took": name, "error": "{{ error }}"}
        nodes.append({"id": name, "type": "set_variable", "name": "end", "value": marker, "next": "done"})
    if declared:
        nodes.append({"id": "done", "type": "complete"})
    process = {"placement": "mixed", "target_binding_alias": "north", "nodes": nodes}
    driver = load_app(directory, {"p": process}).driver(shards=shards)
    driver.send("p", "k", {})
    if case.then:
        assert get_outcome(driver.events, "p") is None
        driver.restart()
        case.then(driver)
    assert driver.dead_letters == []
    assert driver.state("k")["runs"] == [] or case.type == "edge_segment"
    return driver


def assert_transition(driver, case):
    result = get_outcome(driver.events, "p")
    if case.expected_transition not in TYPES[case.type].transitions:
        assert result == ({} if case.expected_transition == "completed" else case.expected_transition)
        return
    assert result["end"]["took"] == case.expected_transition
    error = result["end"]["error"]
    assert (error is None) == (case.expected_transition not in ("on_failure", "on_timeout"))
    if case.code:
        assert error["code"] == case.code
        assert error["step"] == ("inner" if case.code == "X" else "subject")


def test_cases_cover_every_type_and_transition():
    expected = {(name, transition) for name, kind in TYPES.items() for transition in kind.transitions}
    assert expected - {(case.type, case.expected_transition) for case in CASES} == NEVER_WAIT
    assert {case.type for case in CASES} == set(TYPES)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_step_takes_expected_transition(tmp_path, case):
    assert_transition(run_case(tmp_path, case, shards=3), case)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.expected_transition == "on_failure" and case.code and not case.then],
    ids=str,
)
def test_a_failure_without_on_failure_fails_the_run_at_that_step(tmp_path, case):
    # A side-effect step requires on_failure or on_timeout, and on_timeout does not handle other errors.
    without = (*case.without, "on_failure")
    driver = run_case(tmp_path, Case(case.type, case.code, case.fields, case.before, without=without))
    [failed] = filter_events(driver, "p.failed")
    assert set(failed.data) == {"code", "message", "step"}
    assert (failed.data["code"], failed.data["step"]) == (
        case.code,
        "inner" if case.code == "X" else "subject",
    )


def test_type_aliases_match_specification():
    assert " ".join(f"{alias}={name}" for alias, name in ALIASES.items()) == (
        "set_var=set_variable condition=branch wait=wait_duration set_device_setting=write_setting "
        "create_alert=open_alert close_alert=resolve_alert call_integration=invoke_integration "
        "call_operation=invoke_operation publish_event=emit_event"
    )


@pytest.mark.parametrize(
    ("alias", "case"),
    [(alias, case) for alias, name in ALIASES.items() for case in CASES if case.type == name],
    ids=str,
)
def test_type_alias_behaves_like_canonical_type(tmp_path, alias, case):
    assert_transition(run_case(tmp_path, case, type_name=alias), case)


@pytest.mark.parametrize(("alias", "name"), FIELD_ALIASES.items())
def test_field_alias_behaves_like_canonical_field(tmp_path, alias, name):
    case = next(case for case in CASES if name == case.expected_transition or name in case.fields)
    assert_transition(run_case(tmp_path, case, rename={name: alias}), case)
