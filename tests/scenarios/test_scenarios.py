"""Tests of scenario parsing, execution and failure reports."""

import random
import subprocess
import sys
import textwrap

import pytest

from streamflow import App
from streamflow.testing.expectations import Expectation
from streamflow.testing.running import run_scenarios
from tests.app.samples import CHECKOUT, ORDERS, write_app

SEND = "- send: {type: checkout, key: o1, data: {total: 40}}\n"
PLACE_ORDER = "- send: {type: order.placed, key: 17, data: {total: 40}}\n"


@pytest.fixture
def run_scenario(tmp_path):
    def run_scenario(steps, preamble="", app=CHECKOUT):
        text = f"{preamble}\nsteps:\n" + "".join(textwrap.dedent(item).lstrip("\n") for item in steps)
        [report] = run_scenarios(App.load(write_app(tmp_path, app, {"tests/s.yaml": text.encode()})))
        return report.failures

    return run_scenario


def test_scripted_delays_survive_restart(run_scenario):
    preamble = "activities: {payments.Charge: [{fail: busy}, {return: {id: c}, after: 5s}]}"
    steps = """
        - restart: checkpoint
        - advance: 5999ms
          expect:
            calls: [{attempt: 1, body: {amount: 40}}, {attempt: 2}]
            events: []
            state: {runs: [{flow: checkout}]}
        - advance: 1ms
          expect:
            events: [{type: checkout.completed, key: o1, data: {charge: c}, time: 2026-01-01 00:00:06}]
            calls: []
            state: {runs: 0}
        """
    assert run_scenario([SEND, steps], preamble) == []


def test_unscripted_activity_runs_until_script_replaces_it(run_scenario):
    steps = """
        - expect: {events: [{data: {charge: ch-o1}}]}
        - activities: {payments.Charge: {fail: {message: no, status: 402, retryable: false}}}
        - call: {type: checkout, data: {total: 1}}
          expect:
            reply: {status: 402, error: {code: "402", message: no, more: $absent, step: $any}}
            no_events: [checkout.completed]
        """
    assert run_scenario([SEND, steps]) == []


def test_pending_call_finishes_or_times_out(run_scenario):
    steps = """
        - call: {type: checkout, key: o1, data: {total: 1}}
          expect: {reply: null}
        - restart
        - finish: {activity: payments.Charge, return: {id: c}}
          expect: {reply: {body: {charge: c}}, calls: [payments.Charge]}
        - send: {type: checkout, data: {total: 1}}
        - advance: 1h
          expect: {events: [{type: checkout.failed, data: {code: "408"}}]}
        - finish: {activity: payments.Charge, return: {id: late}}
          expect: {dead_letters: [{key: o1}]}
        """
    assert run_scenario([steps], "activities: {payments.Charge: pending}") == []


def test_remote_activity_can_be_scripted(run_scenario):
    app = {**CHECKOUT, "activities.py": ""}
    app["streamflow.yaml"] = "remote_activities: {payments.Charge: {requests: q, replies: r}}"
    steps = "- finish: {activity: payments.Charge, return: {id: c}}\n  expect: {events: [checkout.completed]}"
    assert run_scenario([SEND, steps], app=app) == []


def test_expectations_match_entities_timers_and_outcomes(run_scenario):
    steps = """
        - expect: {state: {state: placed, fields: {total: 40}, timers: [$any]}}
        - send: {type: order.placed, key: b, data: {total: 0}}
        - send: {type: order.placed, raw: "{"}
          expect: {outcomes: {reject: 1, duplicate: 0}, dead_letters: [{key: b}]}
        - seed: {key: c, state: placed, fields: {total: 3}}
        - send: {type: order.paid}
          expect: {state: paid}
        - advance: 15m
          expect:
            some_events: [{type: order.cancelled, key: 17}]
            state: [{key: 17, state: cancelled}, {key: c, fields: {total: 3}}]
        """
    assert run_scenario([PLACE_ORDER, steps], "shards: 3", ORDERS) == []


@pytest.mark.parametrize(
    ("expect", "line"),
    [
        ("events: []", '+ {"type": "checkout.completed", "key": "o1", "data": {"charge": "ch-o1"}'),
        ("events: [checkout.completed, more]", '- {"type": "more"}'),
        ("events: [{data: {charge: x}}]", 'data.charge: expected "x", found "ch-o1"'),
        ("events: [{data: {chrage: x}}]", 'found no such key (did you mean "charge"?)'),
        ("events: [{data: {}}]", 'data: expected {}, found {"charge": "ch-o1"}'),
        ("events: [{data: {charge: $absent}}]", 'expected "$absent"'),
        ("some_events: [checkout.completed, checkout.completed]", '- {"type": "checkout.completed"}'),
        ("no_events: [{key: o1}]", '+ {"type": "checkout.completed"'),
        ("calls: [{attempt: true}]", "attempt: expected true, found 1"),
        ("dead_letters: [no_handler]", '- {"reason": "no_handler"}'),
        ("records: [audit]", '- {"topic": "audit"}'),
        ("reply: {status: 200}", "found null"),
        ("state: paid", 'state: expected "paid", found null'),
        ("outcomes: {reject: 1}", "reject: expected 1, found 0"),
    ],
)
def test_failed_expectation_reports_difference(run_scenario, expect, line):
    [failure] = run_scenario([SEND, f"- expect:\n    {expect}"])
    assert (failure.code, failure.location.line) == ("expectation", 5)
    assert line in failure.message


def test_unexpected_dead_letter_fails_scenario(run_scenario):
    [failure] = run_scenario([SEND, "- expect: {events: [checkout.completed]}\n- send: {type: chekout}"])
    assert "no_handler" in failure.message


@pytest.mark.parametrize(
    ("step", "expected_text"),
    [
        ("- advnce: 1s", 'did you mean "advance"?'),
        ("- advance: 5", "a number and a unit"),
        ("- {advance: 1s, restart: }", "one action"),
        ("- send: {key: a}", 'required field "type"'),
        ("- send: checkout", "must be a map"),
        ("- send: {type: a, data: 99999999999999999999}", "64 bits"),
        ("- expect: {event: []}", 'did you mean "events"?'),
        ("- expect: {events: [{tpye: a}]}", 'did you mean "type"?'),
        ("- expect: {state: {key: a}}", "needs a field other than"),
        ("- activities: {payments.Chrage: real}", 'did you mean "payments.Charge"?'),
        ("- activities: {payments.Charge: {id: 1}}", '"return: VALUE"'),
        ("- activities: {payments.Charge: {return: 1, fail: x}}", "either"),
        ("- finish: {activity: payments.Charge, return: 1}", "is unanswered"),
        ("- seed: {kind: order}", "unknown entity kind"),
    ],
)
def test_invalid_step_reports_source_location(run_scenario, step, expected_text):
    [failure] = run_scenario([SEND, f"{step}\n- expect: {{events: []}}"])
    assert (failure.code, failure.location.line) == ("scenario", 4)
    assert expected_text in f"{failure.message} {failure.hint}"


def test_scenario_without_expectation_is_rejected(run_scenario):
    assert [item.message for item in run_scenario([SEND])] == ["the scenario has no expectations"]


def test_scenarios_share_defaults_but_no_state(tmp_path):
    steps = "steps: [{send: {type: checkout, key: a, id: e1, data: {total: 1}}, expect: {events: [%s]}}]"
    text = f"""
        start: 2030-01-01
        activities: {{payments.Charge: {{return: {{id: shared}}}}}}
        scenarios:
          - name: one
            {steps % "{data: {charge: shared}, time: 2030-01-01}"}
          - name: two
            activities: {{payments.Charge: real}}
            {steps % "{data: {charge: ch-a}}"}
        """
    app = App.load(write_app(tmp_path, CHECKOUT, {"tests/s.yml": text}))
    assert [(item.name, item.failures) for item in run_scenarios(app)] == [("one", []), ("two", [])]
    assert [item.name for item in run_scenarios(app, select="TWO")] == ["two"]


def test_some_events_finds_matching_when_one_exists():
    rng = random.Random(6)
    for _ in range(300):
        actual = [{"a": rng.randrange(2), "b": rng.randrange(2), "c": 0} for _ in range(6)]
        expected = [
            {name: item[name] for name in rng.sample("abc", rng.randint(1, 2))}
            for item in rng.sample(actual, 5)
        ]
        assert Expectation("some_events", expected, None).describe_mismatch(actual) == []


def test_pytest_fixture_loads_enclosing_app(tmp_path):
    test = """
        from streamflow import ActivityError

        def test_declined(streamflow_driver):
            driver = streamflow_driver()
            driver.script("payments.Charge", ActivityError("no", retryable=False), lambda b: {"id": b})
            assert driver.send("checkout", "a", {"total": 1})[0].type == "checkout.failed"
            assert driver.call("checkout", "a", {"total": 2}).body == {"charge": {"amount": 2}}
        """
    write_app(tmp_path, CHECKOUT, {"tests/test_shop.py": test})
    command = [sys.executable, "-m", "pytest", "-p", "streamflow.testing.plugin"]
    assert "1 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
