"""Tests the findings and diagrams of Wiring definitions."""

import textwrap

import pytest

from streamflow import App
from tests.graph.helpers import verify_files

ACTIVITIES = """
import msgspec
from streamflow import activity

class Order(msgspec.Struct):
    amount: int
    note: str = ""
    tags: list[str] = []

class Receipt(msgspec.Struct):
    id: str
    lines: list[int]

@activity("charge")
def charge(body: Order) -> Receipt: ...

@activity("once", idempotent=False)
def once(body): ...

@activity("f")
def f(body): ...
"""
CHARGE = "a: {activity: charge, input: {amount: 1}}"
CUBIC = "req.a.map(x, req.a.map(y, req.a.map(z, req.a.map(w, x + y + z + w))))"


def verify_wiring(directory, text, activities=ACTIVITIES):
    return verify_files(directory, {"a.wiring.yaml": textwrap.dedent(text), "activities.py": activities})


@pytest.mark.parametrize(
    ("steps", "code", "pointer"),
    [
        ("a: {activity: chrage}", "UNKNOWN_ACTIVITY", "a/activity"),
        ("a: {activity: f, undo: g}", "UNKNOWN_ACTIVITY", "a/undo"),
        ("a: {input: 1}", "UNKNOWN_ACTIVITY", "a"),
        ("a: {activity: f, after: [b]}", "UNKNOWN_STEP", "a/after/0"),
        ("a: {activity: f, when: steps.b.skipped}", "UNKNOWN_STEP", "a/when"),
        ("a: {activity: f, input: a}", "CYCLE", "a/input"),
        ("a: {activity: f, input: {x: b}}, b: {activity: f, after: [a]}", "CYCLE", "b/after/0"),
        ("a: {forEach: req.x, steps: {b: {activity: f, input: a}}}", "CYCLE", "a/steps/b/input"),
        ("a: {activity: f, undo: f, undoInput: b}, b: {activity: f}", "UNDO_REFERENCE", "a/undoInput"),
        (
            "a: {forEach: req.x, steps: {c: {activity: f, undo: f, undoInput: b}}}, b: {activity: f}",
            "UNDO_REFERENCE",
            "a/steps/c/undoInput",
        ),
        ("a: {activity: f, input: {x: Hello}}", "CEL_ERROR", "a/input/x"),
        ("a: {activity: f, input: {a/b~: [1, '1 +']}}", "CEL_ERROR", "a/input/a~1b~0/1"),
        ("a: {activity: f, input: event.x}", "CEL_ERROR", "a/input"),
        ("a: {activity: f, input: item}", "CEL_ERROR", "a/input"),
        ("a: {activity: f, input: steps}", "CEL_ERROR", "a/input"),
        ("a: {activity: f, input: now()}", "CEL_ERROR", "a/input"),
        ("a: {activity: f, input: {day: 2026-01-02}}", "CEL_ERROR", "a/input/day"),
        ("a: {activity: f, input: 99999999999999999999}", "CEL_ERROR", "a/input"),
        (CHARGE + ", b: {activity: f, input: a.nope}", "CEL_ERROR", "b/input"),
        (CHARGE + ", b: {activity: f, input: steps.a.failed}", "CEL_ERROR", "b/input"),
        (f"a: {{activity: f, input: '{CUBIC}'}}", "COST", "a/input"),
        ("a: {activity: charge, input: {amount: \"'1'\"}}", "TYPE_MISMATCH", "a/input/amount"),
        ("a: {activity: charge, input: {amount: 1, tags: [req.x, 2]}}", "TYPE_MISMATCH", "a/input/tags/1"),
        ("a: {activity: f, when: 1 + 1}", "TYPE_MISMATCH", "a/when"),
        (CHARGE + ", b: {activity: f, forEach: a.id}", "TYPE_MISMATCH", "b/forEach"),
        (CHARGE + ", b: {activity: f, forEach: a.lines, input: item + 'x'}", "TYPE_MISMATCH", "b/input"),
        ("a: {activity: charge}", "MISSING_FIELD", "a/input"),
        ("a: {activity: charge, input: {amount: 1}, undo: charge}", "MISSING_FIELD", "a/undo"),
        ("a: {activity: charge, input: {amount: 1, nite: req.x}}", "UNKNOWN_FIELD", "a/input/nite"),
        ("a: {activity: f, start_to_close: 1s}", "UNKNOWN_FIELD", "a/start_to_close"),
        ("a: {activity: f, forEach: req.x, concurrency: 101}", "INVALID_OPTION", "a/concurrency"),
        ("a: {activity: f, forEach: req.x, maxItems: 10001}", "INVALID_OPTION", "a/maxItems"),
        ("a: {activity: f, forEach: req.x, onError: skip}", "INVALID_OPTION", "a/onError"),
        ("a: {activity: f, concurrency: 2}", "INVALID_OPTION", "a/concurrency"),
        ("a: {activity: f, startToClose: 30}", "INVALID_OPTION", "a/startToClose"),
        ("a: {activity: f, retry: {attempts: 0}}", "INVALID_OPTION", "a/retry/attempts"),
        ("a: {activity: f, retry: {backoff: 0.5}}", "INVALID_OPTION", "a/retry/backoff"),
        (
            "a: {activity: f, retry: {initialInterval: 2s, maxInterval: 1s}}",
            "INVALID_OPTION",
            "a/retry/maxInterval",
        ),
        ("a: {activity: f, undoInput: 1}", "INVALID_OPTION", "a/undoInput"),
        ("a: {activity: f, forEach: req.x, steps: {}}", "INVALID_OPTION", "a/activity"),
        ("a: {activity: once, retry: {attempts: 2}}", "INVALID_OPTION", "a/activity"),
        ("a: {activity: f, retry: 3}", "INVALID_DEFINITION", "a/retry"),
        ("a-b: {activity: f}", "INVALID_NAME", "a-b"),
        ("req: {activity: f}", "RESERVED_NAME", "req"),
        ("in: {activity: f}", "RESERVED_NAME", "in"),
        ("a: {forEach: req.x, steps: {a: {activity: f}}}", "RESERVED_NAME", "a/steps/a"),
        (
            "a: {forEach: req.x, steps: {b: {activity: f, forEach: req.y}}}",
            "RESERVED_NAME",
            "a/steps/b/forEach",
        ),
    ],
)
def test_invalid_step_reports_exactly_one_finding(tmp_path, steps, code, pointer):
    findings = verify_wiring(tmp_path, f"hook: flow\nsteps: {{{steps}}}")
    assert [(finding.code, finding.anchor["path"]) for finding in findings] == [(code, f"/steps/{pointer}")]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("", "INVALID_DEFINITION"),
        ("[1]", "INVALID_DEFINITION"),
        ("{hook: a, event: b}", "INVALID_DEFINITION"),
        ("{hook: a, steps: [1]}", "INVALID_DEFINITION"),
        ("{hook: a b}", "INVALID_NAME"),
        ("{hook: a, when: 'true'}", "INVALID_OPTION"),
        ("{event: a, when: b.ok, steps: {b: {activity: f}}}", "CEL_ERROR"),
        ("{event: a, result: req}", "CEL_ERROR"),
    ],
)
def test_invalid_top_level_field_reports_its_code(tmp_path, text, code):
    assert {finding.code for finding in verify_wiring(tmp_path, text)} == {code}


def test_range_counts_code_points_and_its_end_is_exclusive(tmp_path):
    (finding,) = verify_wiring(tmp_path, "hook: flow\nresult: \"'é😀' + nope\"")
    assert finding.anchor == {"path": "/result", "range": {"start": 7, "end": 11}}
    assert (finding.location.line, finding.location.column, finding.location.length) == (2, 17, 4)


def test_removing_an_activity_output_field_invalidates_the_definition(tmp_path):
    text = f"hook: flow\nsteps: {{{CHARGE}}}\nresult: a.lines"
    assert verify_wiring(tmp_path / "before", text) == []
    (finding,) = verify_wiring(tmp_path / "after", text, ACTIVITIES.replace("    lines: list[int]\n", ""))
    assert "lines" in finding.message


def test_protobuf_json_spellings_are_accepted(tmp_path):
    step = '{"activity": "f", "forEach": "req.x", "maxItems": "5", "undo": null, "startToClose": "1.5s"}'
    assert verify_wiring(tmp_path, f'{{"hook": "flow", "steps": {{"a": {step}}}}}') == []


def test_diagram_shows_direct_dependencies_and_undos(tmp_path):
    steps = "a: {activity: f, undo: once}, b: {activity: f, input: a}, c: {activity: f, input: [a, b]}"
    verify_wiring(tmp_path, f"hook: flow\nsteps: {{{steps}}}")
    (diagram,) = App.load(tmp_path).version.program.diagrams
    assert [(edge.source, edge.target) for edge in diagram.edges] == [
        ("(start)", "a"),
        ("a", "a undo"),
        ("a", "b"),
        ("b", "c"),
        ("c", "(end)"),
    ]


def test_expression_cost_is_checked_against_the_app_limit(tmp_path):
    text = "hook: flow\nsteps: {a: {activity: f, input: 'req.a.map(x, req.a.map(y, x + y))'}}"
    assert not verify_wiring(tmp_path, text)
    (tmp_path / "streamflow.yaml").write_text("limits: {cost: 1000}")
    [finding] = verify_wiring(tmp_path, text)
    assert finding.code == "COST" and "limits.cost is 1,000" in finding.message


def test_rule_on_its_own_completion_needs_a_condition(tmp_path):
    text = "event: a.completed\nsteps: {s: {activity: f}}"
    assert [(finding.code, finding.anchor) for finding in verify_wiring(tmp_path, text)] == [
        ("CYCLE", {"path": "/event"})
    ]
    assert not verify_wiring(tmp_path, text + "\nwhen: event.more")


def test_unconditional_rule_cycle_reports_a_warning(tmp_path):
    steps = "\nsteps: {s: {activity: f}}"
    (tmp_path / "b.wiring.yaml").write_text("event: a.completed" + steps)
    [finding] = verify_wiring(tmp_path, "event: b.completed" + steps)
    assert (finding.severity, finding.code, finding.anchor) == ("warning", "CYCLE", {"path": "/event"})
    assert "a -> b -> a" in finding.message
    assert not verify_wiring(tmp_path, "event: b.completed\nwhen: event.more" + steps)
    assert not verify_wiring(tmp_path, "event: b.failed" + steps)
