"""Tests of flow loading and its findings."""

import msgspec
import pytest
import yaml

from streamflow import App, activity, verify
from streamflow.compiler.version import restore_version
from streamflow.errors import DefinitionError
from tests.eventscript.apps import (
    get_findings,
    make_flow,
    make_mapping_flow,
    make_task,
    run_to_failure,
    run_to_result,
    write_app,
)


def get_loaded_flow_ids(app):
    return [loaded_flow.id for loaded_flow in app.version.program.flows if "#" not in loaded_flow.id]


@pytest.mark.parametrize(
    ("invalid_flow", "message"),
    [
        (make_flow(make_task("a", "sink")), 'no task with "execution: end"'),
        (make_flow(make_task("a", "stop")), 'unknown execution type "stop"'),
        (make_flow(make_task("a", description=" ")), 'task "a" has no description'),
        (make_flow(make_task("a", "sequential", next="b"), make_task("b")), "must be a list"),
        (
            make_flow(make_task("a", "fork", next=["b", "b"], join="b", source="model.l"), make_task("b")),
            "one next task",
        ),
        (
            make_flow(make_task("a", "fork", next=["b"], join="b", source="input.l"), make_task("b")),
            "a model variable",
        ),
        (make_flow(make_task("a", delay=30_000)), "(30000 ms) must be less than flow.ttl ("),
        (make_flow(make_task("a", delay="2s")), "milliseconds or a model variable"),
        (make_mapping_flow("input.body -> ext:key"), "needs external.state.machine"),
        (make_mapping_flow("input.body. -> a"), 'ends in "."'),
        (make_mapping_flow("input.body -> model.a:"), 'ends in "."'),
        ("flow:\n  id: main\n  ttl: [\n", "expected"),
    ],
)
def test_invalid_flow_is_skipped_and_its_events_are_dead_lettered(load_app, invalid_flow, message):
    app = load_app(invalid_flow, make_mapping_flow(id="other"))
    assert get_loaded_flow_ids(app) == ["other"] and message in get_findings(app, "error")[0][1]
    driver = app.driver()
    assert driver.send("main", "k", b'{"n": 1}') == []
    (dead_letter,) = driver.dead_letters
    assert (dead_letter.reason, dead_letter.type, dead_letter.value) == (
        "flow_not_loaded",
        "main",
        b'{"n": 1}',
    )
    assert "flows/0.yml" in dead_letter.message


@pytest.mark.parametrize(
    ("side", "rule"),
    [
        *[("input", rule) for rule in ("input.body", "a -> b -> c -> d", "input.a -> b -> c", "result -> a")],
        *[("input", rule) for rule in ("f:nope(int(1)) -> a", "input.a -> f:int(x)", "input.a[x] -> a", 12)],
        *[("input", rule) for rule in ("input.a -> model.ttl.x", "input.a -> model.root", "$.a[?( -> a")],
        *[
            ("output", rule)
            for rule in ("result -> decision", "result -> body", "error.code -> output.status")
        ],
    ],
)
def test_an_invalid_mapping_drops_only_its_task(load_app, side, rule):
    choose = make_task("choose", "decision", output=["input.body.good -> decision"], next=["good", "bad"])
    app = load_app(make_flow(choose, make_task("good"), make_task("bad", **{side: [rule]})))
    assert [code for code, _ in get_findings(app, "error")] == ["invalid_task"]
    assert run_to_result(app, {"good": True}) is None
    assert run_to_failure(app, {"good": False}) == {
        "code": "500",
        "message": "Service bad not defined",
        "step": "bad",
    }


def test_flow_files_load_in_sorted_order_and_duplicate_id_is_skipped(load_app):
    files = {
        "flows.yaml": {"flows": ["b.yml", "a.yaml", "b.yml", "notes.txt"], "location": "classpath:/mine"},
        "more.yaml": {"flows": ["c.yml"]},
        "mine/a.yaml": make_mapping_flow("text(a) -> from"),
        "mine/b.yml": make_mapping_flow("text(b) -> from"),
        "flows/c.yml": make_mapping_flow(id="c"),
        "application.properties": "yaml.flow.automation=classpath:/gone.yaml, classpath:/flows.yaml, more.yaml",
    }
    app = load_app(files=files)
    assert (get_loaded_flow_ids(app), run_to_result(app)) == (["main", "c"], {"from": "a"})
    assert [(finding.code, finding.location.file) for finding in app.findings] == [
        ("missing_list", "application.properties"),
        ("ignored_file", "flows.yaml"),
        ("invalid_flow", "mine/b.yml"),
    ]


def test_keys_may_be_nested_or_dotted(load_app):
    document = {"flow.id": "main", "flow.description": "d", "flow.ttl": "${ttl:2m}", "first": {"task": "a"}}
    app = load_app(document | {"tasks": [make_task("a", output=["model.ttl -> output.body"])]})
    assert run_to_result(app) == 120_000


def test_verify_reports_location_and_suggestion(tmp_path):
    write_app(
        tmp_path, [make_flow(make_task("start", "sequential", next=["chrage"], nxet=1), make_task("charge"))]
    )
    lines = (tmp_path / "flows/0.yml").read_text().splitlines()
    unknown, extra = verify(tmp_path)
    assert lines[unknown.location.line - 1][unknown.location.column - 1 :] == "chrage"
    assert (unknown.severity, unknown.code, unknown.hint) == (
        "error",
        "unknown_task",
        'did you mean "charge"?',
    )
    assert (extra.severity, extra.hint) == ("error", 'did you mean "next"?')


def test_unknown_key_is_warning_and_duplicate_key_is_error(tmp_path):
    write_app(tmp_path, [make_flow(make_task("start", colour="red")) | {"first": {"task": "start"}}])
    codes = {(finding.severity, finding.code) for finding in verify(tmp_path)}
    assert codes == {("warning", "unknown_field"), ("error", "duplicate_key")}


class Charge(msgspec.Struct):
    amount: int
    card: str


class Receipt(msgspec.Struct):
    number: str


def test_rules_are_checked_against_annotations(load_app):
    @activity("charge")
    def charge_card(body: Charge) -> Receipt:
        return Receipt("r")

    good = make_task(
        "a", "sequential", "charge", ["input.body -> *"], ["result.number -> model.n"], next=["b"]
    )
    bad = make_task(
        "b", "sequential", "charge", ["text(1) -> amount"], ["result.numbr -> model.n"], next=["c"]
    )
    app = load_app(make_flow(good, bad, make_task("c", process="chrage")), activities=[charge_card])
    assert [code for code, _ in get_findings(app, "error")] == [
        *("activity_input", "activity_input", "activity_output", "unknown_activity")
    ]


def test_invalid_option_blocks_startup(load_app):
    with pytest.raises(DefinitionError, match="hosts"):
        load_app(make_mapping_flow(), hosts="one.example")


@pytest.mark.parametrize("change", [lambda text: "\ufeff" + text, lambda text: text.replace("\n", "\r\n")])
def test_flow_file_accepts_bom_and_crlf(load_app, change):
    assert run_to_result(
        load_app(change(yaml.safe_dump(make_mapping_flow("text(é) -> a"), allow_unicode=True)))
    ) == {"a": "é"}


def test_stored_version_compiles_identically_without_app_directory(load_app, monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    files = {"application.yml": {"tax": {"rate": 20}, "unused": "not stored"}, "note.txt": "hi"}
    rules = [
        "text(${REGION}) -> a",
        "map(tax) -> b",
        "classpath(text:/note.txt) -> c",
        "f:now(text(local)) -> d",
    ]
    app = load_app(make_mapping_flow(*rules), files=files)
    monkeypatch.delenv("REGION")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert restore_version(app.version.packed).program.flows == app.version.program.flows
    assert b"not stored" not in app.version.packed
    assert App.load(app.directory).version.digest != app.version.digest


def test_diagram_has_fork_and_error_edges(load_app):
    start = make_task("start", "fork", next=["a"], join="done", source="model.l")
    (diagram,) = load_app(
        make_flow(start, make_task("a", "sink", exception="done"), make_task("done"))
    ).version.program.diagrams
    assert [(edge.source, edge.target, edge.kind) for edge in diagram.edges] == [
        *[("#start", "start", "next"), ("start", "a", "next"), ("a", "done", "next")],
        *[("a", "done", "error"), ("done", "#end", "next")],
    ]
