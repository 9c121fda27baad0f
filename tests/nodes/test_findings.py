"""The findings that `verify` reports for invalid packages."""

import copy
import json
import random
from pathlib import Path

import pytest
import yaml

import streamflow

TEST_DIRECTORY = Path(__file__).parent
EVENTS = "go: {n: integer, s: text, l: [text], swarm: {source: external}}\nout: {n: integer, required: [n]}"
ENTITIES = "e: {n: {type: integer, initial: 0}, l: {type: [text], initial: []}}"
TEMPLATE = {"package": "flows: [{id: w, mode: template}]", "w__schema": "instance: id"}


def make_handler(body, **files):
    return {"nodes": f"n:\n  event_handlers:\n    go: {{{body}}}", **files}


def make_node(body):
    return {"nodes": f"n: {{event_handlers: {{go: {{}}}}, {body}}}"}


def make_timer(body):
    return make_node(f"timers: [{{id: t, event: go, {body}}}]")


def make_write(item):
    return make_handler(f"data_accumulation: {{writes: [{item}]}}")


def make_create_action(body):
    return make_handler(f"action: create_flow_instance, instance_id_from: payload.s, {body}", **TEMPLATE)


def make_child(schema, package="flows: [{id: c}]"):
    return {"package": package, "c__schema": schema, "c__nodes": "c: {event_handlers: {in: {}}}"}


def make_receiver(mode, pin, body=""):
    """Returns the files of a child flow with states, whose input pin is connected to the root's `out`."""
    states = f"mode: {mode}\ninitial_state: a\nstates: [a]"
    return {
        "package": "{flows: [{id: c}], connect: [{from: .out, to: c.in}]}",
        "schema": "pins: {outputs: {events: [out]}}",
        "c__schema": f"{states}\npins: {{inputs: {{events: [{pin}]}}}}",
        "c__entities": "e: {n: {type: integer, initial: 0}}",
        "c__nodes": f"c: {{event_handlers: {{in: {{{body}}}}}}}",
    }


EXTERNAL = "{name: in, source: external}"
SELECT = "select_entity: {by: {n: payload.n}}"

# Each case is the finding code, the source text at the finding's location, and the package files.
ERRORS = [
    ("invalid_field_detection", "other", make_node("id: other")),
    ("invalid_field_detection", "agent", make_node("execution_type: agent")),
    ("invalid_field_detection", "timer", make_node("timer: []")),
    ("invalid_field_detection", "n", {"nodes": "n: {description: idle}"}),
    ("invalid_field_detection", "txet", {"entities": "e: {a: {type: txet, initial: x}}"}),
    ("invalid_field_detection", "x", {"entities": "e: {a: {type: integer, initial: x}}"}),
    ("invalid_field_detection", "A", {"types": "types: {A: {inner: [A]}}"}),
    ("invalid_field_detection", "../..", {"package": "flows: [{id: up, flow: ../..}]"}),
    ("contract_loader.undefined_field", "advance_to", make_handler("advance_to: open")),
    ("DEPRECATED", "logic", make_handler("logic: x")),
    ("RETIRED", "emits", make_handler("emits: out")),
    ("single_node_per_event", "go", {"nodes": "a: {event_handlers: {go: }}\nb: {event_handlers: {go: }}"}),
    ("legacy_qualified_subscription", "c/go", {"nodes": "n: {event_handlers: {c/go: {}}}"}),
    ("legacy_qualified_subscription", "c/*/go", make_node("subscribes_to: [c/*/go]")),
    ("timer_validation", "open", make_timer("delay: 1s, start_on: open")),
    ("timer_validation", "state:opne", make_timer("delay: 1s, start_on: 'state:opne'")),
    ("timer_validation", "boot", make_timer("delay: 1s, start_on: 'state:open', cancel_on: boot")),
    ("timer_validation", "event:go", make_timer("delay: 1s, start_on: boot, cancel_on: 'event:go'")),
    ("timer_validation", "15", make_timer("delay: 15, start_on: boot")),
    ("timer_validation", "0s", make_timer("delay: 0s, start_on: boot")),
    ("timer_validation", "{{policy.x}}h", make_timer("delay: '{{policy.x}}h', start_on: boot")),
    ("timer_validation", "t", make_node("timers: [&t {id: t, event: go, delay: 1s, start_on: boot}, *t]")),
    ("state_machine_coherence", "opne", make_handler("advances_to: opne")),
    ("state_machine_coherence", "b", {"schema": "{initial_state: b, states: [a]}"}),
    ("state_machine_coherence", "stages", {"schema": "stages: {a: , b: }"}),
    ("condition_expression_validation", "payload.n", make_handler("guard: {check: payload.n}")),
    ("condition_expression_validation", "s", make_handler("guard: {check: s == 'x'}")),
    ("condition_expression_validation", "skip", make_handler("guard: {check: true, on_fail: skip}")),
    ("condition_payload_alignment", "payload.m", make_handler("guard: {check: 1 < 2 && payload.m > 1}")),
    ("expression_field_reference_validation", "entity.m", make_handler("guard: {check: entity.m > 1}")),
    ("gate_schema_validation", "g", make_handler("sets_gate: g")),
    ("entity_write_target_compliance", "m", make_write("{target_field: m, value: 1}")),
    ("data_accumulation_expression_validation", "s", make_write("{source_field: s, target_field: n}")),
    ("contained_state_operation_compliance", "append", make_write("{op: append, target: n, value: 1}")),
    ("entity_write_target_compliance", "n", make_handler("action: record_evidence, evidence_target: n")),
    ("entity_writer_coverage", "idle", {"entities": "e: {idle: text}"}),
    ("primary_entity_validation", "second", {"entities": "{first: {}, second: {}}"}),
    ("node_state_schema_typed_counterpart", "Nope", make_node("state_schema: {fields: {x: Nope}}")),
    (
        "emit_field_expression_validation",
        "payload.s",
        make_handler("emit: {event: out, fields: {n: payload.s}}"),
    ),
    ("semantic_drift_payload_completeness", "out", make_handler("emit: out")),
    ("semantic_drift_payload_completeness", "m", make_handler("emit: {event: out, fields: {n: 1, m: 1}}")),
    ("platform_namespace_violation", "platform.x", make_handler("emit: platform.x")),
    ("dialect_compliance", "b", make_handler("emit: a, rules: [{emit: b}]")),
    (
        "fan_out_validation",
        "1001",
        make_handler("fan_out: {items_from: payload.l, max_items: 1001, emit: a}"),
    ),
    ("fan_out_validation", "payload.s", make_handler("fan_out: {items_from: payload.s, emit: a}")),
    ("handler_field_compliance", "avg", make_handler("reduce: {items_from: payload.l, operation: avg}")),
    (
        "accumulator_handler_isolation",
        "on_complete",
        make_handler("accumulate: {into: a}, on_complete: [{}]"),
    ),
    ("accumulator_entity_projection", "n.a", {"entities": "e: {x: {type: array, materialize_from: n.a}}"}),
    ("join_validation", "done", make_handler("join: {stage: done}")),
    ("loop_validation", "x", make_handler("loop: {start: x, from: new}")),
    ("select_entity_validation", "m", make_handler("select_entity: {by: {m: payload.n}}")),
    ("template_instance_validation", "v", make_create_action("template: v")),
    (
        "config_from_payload_alignment",
        "payload.m",
        make_create_action("template: w, config_from: {id: payload.m}"),
    ),
    ("missing_flow", "gone", {"package": "flows: [{id: c, flow: gone}]"}),
    ("input_pin_wiring", "in", make_child("pins: {inputs: {events: [in]}}")),
    (
        "composition_connect_validation",
        "c.on",
        make_child("", "{flows: [{id: c}], connect: [{from: c.on, to: .go}]}"),
    ),
    (
        "output_pin_key_carries_validation",
        "m",
        {"schema": "pins: {outputs: {events: [{name: out, key: m}]}}"},
    ),
    ("missing_external_select_entity", "in", make_receiver("singleton", EXTERNAL)),
    ("flow_boundary_create_entity_validation", "in", make_receiver("singleton", "in")),
    ("needs_agents", "writer", {"agents": "writer: {model: large}"}),
    ("needs_agents", "search", {"tools": "search: {}"}),
    ("needs_agents", "required_agents", {"schema": "required_agents: [{role: writer}]"}),
    ("unsupported_feature", "mailbox_write", make_handler("action: mailbox_write")),
]
WARNINGS = [
    ("timer_validation", "event:og", make_timer("delay: 1s, start_on: 'event:og'")),
    ("timer_validation", "x", make_node("timers: [{id: t, event: x, delay: 1s, start_on: boot}]")),
    ("state_machine_coherence", "'opne'", make_handler("guard: {check: _entity.current_state == 'opne'}")),
    (
        "state_machine_coherence",
        "'opne'",
        make_handler("guard: {check: \"entity.current_state in ['new', 'opne']\"}"),
    ),
    ("phantom_produces", "out", make_node("produces: [out]")),
    ("event_producer_exists", "og", {"nodes": "n: {event_handlers: {og: {}}}"}),
    ("semantic_drift_dead_event_schema", "out", {}),
    ("policy_conflict_detection", "a", {**make_child(""), "policy": "a: 1", "c__policy": "a: 2"}),
    (
        "data_accumulation_expression_validation",
        "payload.s",
        make_write("{op: append, target: l, value: payload.s}"),
    ),
    ("unlisted_flow", "c", {"c__nodes": "c: {event_handlers: {}}"}),
    ("redundant_in_topology_select_entity", "select_entity", make_receiver("static", "in", SELECT)),
    ("handler_field_compliance", "sum", make_handler("accumulate: {into: a}, compute: {operation: sum}")),
    (
        "handler_field_compliance",
        "weighted_average",
        make_handler(
            "accumulate: {into: a}, compute: {operation: weighted_average, keys: {score_keys: [n]}}"
        ),
    ),
]
INFOS = [
    ("singleton_scope", "in", make_receiver("singleton", EXTERNAL, SELECT)),
    (
        "query_scope",
        "query_entities(n == 1).count",
        make_handler("guard: {check: query_entities(n == 1).count > 0}"),
    ),
    ("cross_surface_named_type_use", "go", {"types": "types: {T: {n: integer, s: text, l: [text]}}"}),
]
CASES = [
    (severity, *case)
    for severity, cases in (("error", ERRORS), ("warning", WARNINGS), ("info", INFOS))
    for case in cases
]


@pytest.mark.parametrize(
    ("severity", "code", "marked", "files"), CASES, ids=[f"{c[1]}-{c[2]}" for c in CASES]
)
def test_finding_location_marks_the_invalid_text(write_package, severity, code, marked, files):
    directory = write_package(**{"events": EVENTS, "entities": ENTITIES, **make_handler(""), **files})
    findings = streamflow.verify(directory)

    def read_source_text(location):
        line = (directory / location.file).read_text().splitlines()[location.line - 1]
        return line[location.column - 1 :][: location.length]

    matching = [
        finding
        for finding in findings
        if finding.code == code and read_source_text(finding.location) == marked
    ]
    assert [(finding.severity, bool(finding.hint)) for finding in matching[:1]] == [(severity, True)], (
        findings
    )
    assert any(finding.severity == "error" for finding in findings) == (severity == "error")


def test_load_fails_and_reports_all_errors(write_package):
    directory = write_package(
        events=EVENTS,
        nodes="""
        n:
          event_handlers:
            go:
              guard: {check: payload.m > 1 && entity.x}
              advances_to: opne
              emti: out
        """,
    )
    with pytest.raises(streamflow.DefinitionError) as raised:
        streamflow.App.load(directory)
    errors = [
        (str(finding.location), finding.hint)
        for finding in raised.value.findings
        if finding.severity == "error"
    ]
    assert errors == [
        ("nodes.yaml:4:22", "expected one of: l, n, s"),
        ("nodes.yaml:4:39", "declare it in entities.yaml"),
        ("nodes.yaml:5:20", 'did you mean "open"?'),
        ("nodes.yaml:6:7", 'did you mean "emit"?'),
    ]


def test_create_flow_instance_requires_permission(write_package):
    files = make_create_action("template: w")
    directory = write_package(**{**files, "nodes": files["nodes"] + "\n  permissions: []"})
    assert [finding.code for finding in streamflow.verify(directory)] == ["node_permission_validation"]


def test_prompts_directory_is_rejected(write_package):
    directory = write_package(package="name: p")
    (directory / "prompts").mkdir()
    (directory / "prompts/writer.md").write_text("Write.")
    assert [(finding.code, finding.location.file) for finding in streamflow.verify(directory)] == [
        ("needs_agents", "prompts/writer.md")
    ]


def iter_entries(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iter_entries(value[key])


@pytest.mark.parametrize(
    "source", [TEST_DIRECTORY / "quotes", TEST_DIRECTORY.parents[1] / "flows/orders"], ids=lambda p: p.name
)
def test_mutated_package_loads_or_raises_definition_error(tmp_path, source):
    paths = [
        path.relative_to(source) for path in sorted(source.rglob("*.yaml")) if path.parent.name != "tests"
    ]
    clean = {path: yaml.safe_load((source / path).read_text()) for path in paths}
    rng = random.Random(3)
    rejected_count = 0
    for _ in range(60):
        files = copy.deepcopy(clean)
        owner, key = rng.choice([location for file in files.values() for location in iter_entries(file)])
        owner[key] = rng.choice([None, "", "x", 0, -1.5, True, [], [[]], ["x"], {}, {"x": None}, [{"x": 1}]])
        for path, content in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(json.dumps(content))
        try:
            streamflow.App.load(tmp_path).driver()
        except streamflow.DefinitionError:
            rejected_count += 1
    assert 30 < rejected_count < 60
