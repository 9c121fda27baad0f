"""Tests of process diagnostics and their anchors, publish errors and catalog errors."""

import pytest

from streamflow import App, verify
from streamflow.errors import DefinitionError
from tests.process.support import load_app, make_sequence, verify_process, write_app

DONE = {"id": "done", "type": "complete"}
EDGE = {"target_binding_alias": "north"}


def make_node(identifier, kind, **fields):
    return {"id": identifier, "type": kind, **fields}


def make_single_step(kind, **fields):
    return [make_node("a", kind, **fields), DONE]


def make_handled_step(kind, **fields):
    return make_single_step(kind, on_failure="done", **fields)


def make_segment_process(*steps, **fields):
    return {
        "placement": "mixed",
        **EDGE,
        "nodes": make_single_step("edge_segment", steps=list(steps), **fields),
    }


COUNT = make_node("count", "set_variable", name="n", expression="variables.n + 1")
CARD = {"model_key": "card"}

DIAGNOSTICS = [
    ("process.empty", [], None, None),
    ("process.empty", {}, None, None),
    ("process.no_terminal", [make_node("a", "set_variable", name="x", value=1)], None, None),
    (
        "process.unbounded_cycle",
        [make_node("a", "branch", condition="input.x", on_true="a"), DONE],
        "a",
        None,
    ),
    (
        "process.unbounded_cycle",
        make_single_step("invoke_integration", binding_key="crm", on_failure="a"),
        "a",
        None,
    ),
    ("node.unreachable", [DONE, make_node("a", "complete")], "a", None),
    ("node.unreachable", [make_node("g", "goto", target="done"), make_node("a", "fail"), DONE], "a", None),
    ("node.unreachable", make_segment_process(DONE, make_node("b", "fail")), "b", None),
    ("node.unsupported_type", make_single_step("run_script"), "a", None),
    ("node.unsupported_type", [{"id": "a"}, DONE], "a", None),
    (
        "side_effect.failure_path_missing",
        make_single_step("invoke_command", command_key="open", device="d"),
        "a",
        None,
    ),
    ("side_effect.failure_path_missing", make_single_step("call_integration", binding_key="crm"), "a", None),
    (
        "side_effect.failure_path_missing",
        make_single_step("write_setting", device="d", setting_key="s", value=1),
        "a",
        None,
    ),
    ("side_effect.failure_path_missing", make_single_step("reserve", account_key="x", amount=1), "a", None),
    (
        "binding.unknown_integration",
        make_handled_step("invoke_integration", binding_key="erp"),
        "a",
        "binding_key",
    ),
    (
        "binding.unknown_operation",
        make_single_step("invoke_operation", operation_key="reset"),
        "a",
        "operation_key",
    ),
    (
        "binding.unknown_command",
        make_handled_step("invoke_command", command_key="shut", device="d"),
        "a",
        "command_key",
    ),
    ("binding.unknown_model", make_single_step("create_record", model_key="cart"), "a", "model_key"),
    ("binding.unknown_model", make_single_step("find_record", model_key="cart"), "a", "model_key"),
    ("binding.unknown_field", make_single_step("create_record", **CARD, fields={"ownr": "x"}), "a", "fields"),
    ("binding.unknown_field", make_single_step("create_record", **CARD, data={"ownr": "x"}), "a", "data"),
    ("binding.unknown_field", make_single_step("find_record", **CARD, match={"ownr": "x"}), "a", "match"),
    ("binding.unknown_field", make_single_step("find_record", **CARD, order_by="-ownr"), "a", "order_by"),
    (
        "binding.unknown_field",
        make_single_step("consume_record_balance", **CARD, match={}, amount=1, balance_field="credit"),
        "a",
        "balance_field",
    ),
    (
        "binding.unknown_field",
        [make_node("f", "find_record", **CARD), *make_single_step("update_record", fields={"ownr": "x"})],
        "a",
        "fields",
    ),
]


@pytest.mark.parametrize(("code", "process", "node_id", "field"), DIAGNOSTICS)
def test_diagnostic_has_code_and_anchor(tmp_path, code, process, node_id, field):
    [finding] = verify_process(tmp_path, process)
    anchor = {"kind": "process_node" if node_id else "process", "process": "p", "node": node_id}
    assert (finding.severity, finding.code) == ("error", code)
    assert finding.anchor == anchor | ({"field": field} if field else {})
    with pytest.raises(DefinitionError):
        App.load(tmp_path)


def test_cases_cover_every_diagnostic_code():
    assert len({code for code, *_ in DIAGNOSTICS}) == 11


@pytest.mark.parametrize(
    ("code", "process", "expected_text"),
    [
        ("publish.missing_id", [{"type": "complete"}, DONE], "node 1 has no id"),
        ("publish.missing_id", ["complete", DONE], "node 1 has no id"),
        ("publish.duplicate_id", [DONE, DONE], "already used"),
        ("publish.unknown_target", make_single_step("goto", target="don"), 'unknown node "don"'),
        ("publish.unknown_target", make_single_step("goto"), "has no target"),
        (
            "publish.unknown_target",
            make_single_step("wait_event", event_type="e", on_timeout="x"),
            "unknown node",
        ),
        (
            "publish.unknown_target",
            make_segment_process(make_node("b", "goto", target="done")),
            "unknown node",
        ),
        (
            "publish.unknown_field",
            make_single_step("wait_event", event_type="e", on_timout="done"),
            "on_timout",
        ),
        ("publish.invalid", make_single_step("wait", seconds=1, duration_seconds=2), "the same field"),
        ("publish.invalid", {"nodes": {"a": DONE}}, "must be a list"),
        ("publish.invalid", {"key": "two expected_text", "nodes": [DONE]}, "needs a key"),
        ("publish.invalid", [make_node(number, "complete") for number in range(2001)], "at most 2,000"),
        ("publish.placement", {"placement": "fog", "nodes": [DONE]}, 'or mixed, not "fog"'),
        ("publish.placement", {"placement": "Edge", "nodes": [DONE]}, "requires target_binding_alias"),
        ("publish.placement", {"placement": "mixed", "nodes": [DONE]}, "requires target_binding_alias"),
        ("publish.placement", make_single_step("edge_segment", steps=[DONE]), "needs placement: mixed"),
        (
            "publish.placement",
            {"placement": "edge", **EDGE, "nodes": make_single_step("release")},
            "cannot run on an edge",
        ),
        ("publish.placement", make_segment_process(), "must be a non-empty list, not an empty list"),
        (
            "publish.placement",
            make_segment_process(make_node("b", "open_alert", alert_key="x")),
            "cannot run on an edge",
        ),
        (
            "publish.placement",
            make_segment_process(make_node("b", "edge_segment", steps=[DONE])),
            "cannot run on an edge",
        ),
        ("publish.placement", make_segment_process(DONE, target_binding_alias="west"), 'unknown edge "west"'),
    ],
)
def test_publish_error_blocks_startup(tmp_path, code, process, expected_text):
    matching = [reported for reported in verify_process(tmp_path, process) if reported.code == code]
    assert len(matching) == 1
    assert expected_text in matching[0].message
    assert matching[0].blocks_start


@pytest.mark.parametrize(
    ("bounded", "nodes"),
    [
        (True, [COUNT, make_node("b", "branch", condition="variables.n < 3", on_true="count"), DONE]),
        (True, [COUNT, make_node("b", "branch", condition="variables['n'] < 3.5", on_true="count"), DONE]),
        (False, [COUNT, make_node("b", "branch", condition="variables.m < 3", on_true="count"), DONE]),
        (True, make_single_step("wait_event", event_type="e", timeout_seconds=60, on_timeout="a")),
        (
            False,
            [
                make_node("w", "wait", seconds=1),
                make_node("b", "branch", condition="input.x", on_true="w"),
                DONE,
            ],
        ),
        (
            True,
            [
                make_node("w", "wait", seconds=1),
                make_node("b", "branch", condition="now < timestamp(input.end)", on_true="w"),
                DONE,
            ],
        ),
        (
            True,
            [make_node("a", "release", on_failure="w"), DONE, make_node("w", "wait", seconds=9, next="a")],
        ),
        (
            True,
            [
                make_node("a", "release", on_failure="r"),
                DONE,
                make_node("r", "enter_reconciliation", resume_step="a"),
            ],
        ),
        (
            False,
            [
                COUNT,
                make_node("inner", "branch", condition="input.x", on_true="inner"),
                make_node("b", "branch", condition="variables.n < 3", on_true="count"),
                DONE,
            ],
        ),
    ],
)
def test_cycle_requires_exit_condition(tmp_path, bounded, nodes):
    assert [reported.code for reported in verify_process(tmp_path, nodes)] == (
        [] if bounded else ["process.unbounded_cycle"]
    )


def test_a_long_chain_is_walked_without_recursion(tmp_path):
    nodes = [make_node(f"n{number}", "goto", target=f"n{(number + 1) % 2000}") for number in range(2000)]
    assert {reported.code for reported in verify_process(tmp_path, nodes)} == {
        "process.no_terminal",
        "process.unbounded_cycle",
    }


@pytest.mark.parametrize(
    ("source_line", "column", "expected_text"),
    [
        ("value: 'sum {{ input.a + total }}'", 30, "variables.total"),
        ("value: 'sum {{ input.a'", 17, "has no matching }}"),
        ("expression: '{{ input.a }} > 1'", 18, "is a CEL expression"),
    ],
)
def test_invalid_expression_reports_column_and_does_not_block_startup(
    tmp_path, source_line, column, expected_text
):
    text = f"key: p\nnodes:\n  - id: a\n    type: set_var\n    name: x\n    {source_line}\n"
    text += "  - {id: b, type: complete}\n"
    (tmp_path / "p.process.yaml").write_text(text)
    [finding] = App.load(tmp_path).findings
    assert (finding.severity, finding.location.line, finding.location.column) == ("error", 6, column)
    assert expected_text in finding.message


def test_editor_specific_field_is_warning(tmp_path):
    [finding] = verify_process(tmp_path, [DONE | {"position": {"x": 1}, "label": "Done", "colour": "red"}])
    assert (finding.severity, finding.code) == ("warning", "publish.unknown_field")


def test_two_processes_cannot_share_a_key(tmp_path):
    write_app(tmp_path, {"p": [DONE], "q": {"key": "p", "nodes": [DONE]}})
    assert "duplicate_flow" in {reported.code for reported in verify(tmp_path)}


@pytest.mark.parametrize(
    ("catalog", "expected_text"),
    [
        ({"modles": {}}, 'no field "modles"'),
        ({"models": 3}, "must be a map"),
        ({"models": {"a:b": {}}}, "not a valid name"),
        ({"models": {"m": {"fields": {"a": "strng"}}}}, "unknown type"),
        ({"models": {"m": {"fields": {"a,b": "string"}}}}, "not a valid field name"),
        ({"models": {"m": {"fields": {"a": {"type": "string", "min": 1}}}}}, "numeric field"),
        ({"models": {"m": {"fields": {"a": {"type": "integer", "default": "x"}}}}}, "must be an integer"),
        ({"models": {"m": {"key": "b", "fields": {"a": "string"}}}}, "key must name"),
        ({"commands": {"c": {"timeout_seconds": "soon"}}}, "above 0"),
        ({"commands": {"c": {"event": "e", "activity": "device"}}}, "both event and activity"),
        ({"integrations": ["erp"]}, 'needs the activity "erp"'),
    ],
)
def test_invalid_catalog_entry_is_reported(tmp_path, catalog, expected_text):
    [finding] = verify_process(tmp_path, [DONE], catalog)
    assert (finding.severity, finding.location.file) == ("error", "streamflow.yaml")
    assert expected_text in finding.message


def test_the_diagram_shows_transitions_and_segments(tmp_path):
    process = make_segment_process(make_node("w", "wait_event", event_type="plugged"), on_failure="done")
    [diagram] = load_app(tmp_path, {"p": process}).version.program.diagrams
    assert [(edge.source, edge.target, edge.label) for edge in diagram.edges] == [
        ("#start", "a", ""),
        ("a", "done", "failure"),
        ("a", "done", "success"),
        ("a", "a/w", "on the edge"),
    ]
    assert diagram.consumes == ("p", "plugged")


def test_valid_process_has_no_findings(tmp_path):
    assert (
        verify_process(
            tmp_path, make_sequence({"type": "reserve", "account_id": 7, "amount": "{{ input.n }}"})
        )
        == []
    )
