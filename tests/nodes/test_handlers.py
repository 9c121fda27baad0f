"""Handler steps that affect a single entity: guards, rules, writes and emits."""

import json
from pathlib import Path

import pytest

import streamflow
from streamflow.program import ops
from streamflow.testing.running import run_scenarios

ORDERS = Path(__file__).parents[2] / "flows/orders"


def get_types_and_data(events):
    return [(event.type, event.data) for event in events]


def test_orders_example_has_no_findings_and_passes_its_scenarios():
    assert streamflow.verify(ORDERS) == []
    assert [report.failures for report in run_scenarios(streamflow.App.load(ORDERS))] == [[]] * 6


@pytest.mark.parametrize(
    ("on_fail", "outcome", "state", "events"),
    [
        ("reject", "reject", "new", []),
        ("discard", "discard", "new", []),
        ("kill", "kill", "killed", []),
        ("'escalate:alarm'", "escalate", "new", [("alarm", {})]),
        ("{escalate: {event: alarm, fields: {n: payload.n}}}", "escalate", "new", [("alarm", {"n": 1})]),
    ],
)
def test_a_failed_guard_applies_on_fail_and_nothing_else(start_handler, on_fail, outcome, state, events):
    driver = start_handler(
        f"""
        guard: {{check: payload.n > 5, on_fail: {on_fail}}}
        advances_to: open
        data_accumulation: {{writes: [n]}}
        emit: passed
        """,
        entities="e: {n: integer}",
    )
    assert get_types_and_data(driver.send("go", "k", {"n": 1})) == events
    assert (driver.state("k")["state"], driver.state("k")["fields"]) == (state, {"n": 0})
    assert (driver.outcomes, driver.dead_letters) == ({outcome: 1}, [])


def test_terminal_entity_is_rejected_before_guard_escalation(start_handler):
    driver = start_handler("""
        guard: {check: _entity.current_state == 'new', on_fail: 'escalate:alarm'}
        advances_to: done
    """)
    driver.send("go", "k", {})
    assert driver.send("go", "k", {}) == []
    assert driver.outcomes == {"success": 1, "terminal_reject": 1}


def test_failed_guard_rolls_back_clear_gates(start_driver):
    driver = start_driver(
        nodes="""
        n:
          gate_state: {a: first, b: second}
          event_handlers:
            set: {sets_gate: [a, b]}
            all: {clear_gates: true, guard: {check: payload.ok AND NOT entity.gates.a}}
            one: {clear_gates: [b]}
        """
    )
    driver.send("set", "k", {})
    driver.send("all", "k", {"ok": False})
    driver.send("one", "k", {})
    assert driver.state("k")["gates"] == {"a": True, "b": False}
    driver.send("all", "k", {"ok": True})
    assert driver.state("k")["gates"] == {"a": False, "b": False}


def test_writes_share_a_snapshot_and_the_emit_sees_their_result(start_handler):
    driver = start_handler(
        """
        advances_to: open
        data_accumulation:
          writes:
            - {target_field: a, expression: entity.b}
            - {target_field: b, expression: entity.a}
            - note
        emit: {event: out, fields: {a: entity.a, b: entity, note: entity.note, s: entity.current_state}}
        """,
        entities="e: {a: {type: int, initial: 1}, b: {type: int, initial: 2}, note: {type: any, initial: x}}",
    )
    assert driver.send("go", "k", {})[0].data == {"a": 2, "b": 1, "note": "x", "s": "open"}


def test_rule_overrides_target_state_and_handler_overrides_write(start_handler):
    driver = start_handler(
        """
        advances_to: open
        data_accumulation: {writes: [{target_field: by, value: handler}]}
        emit: {event: out, fields: {by: entity.by}}
        on_success: {emit: after}
        rules:
          big:
            condition: payload.n > 1.5
            advances_to: done
            data_accumulation: {writes: [{target_field: by, value: rule}]}
            emit: {fields: {size: "'big'"}}
        """,
        entities="e: {by: text}",
    )
    assert get_types_and_data(driver.send("go", "a", {"n": 2})) == [
        ("out", {"by": "handler", "size": "big"}),
        ("after", {}),
    ]
    assert get_types_and_data(driver.send("go", "b", {"n": 1})) == [("out", {"by": "handler"}), ("after", {})]
    assert [driver.state(key)["state"] for key in "ab"] == ["done", "open"]


def test_lookup_case_range_and_default_rules_match(start_handler):
    driver = start_handler(
        """
        rules:
          - id: rate
            lookup:
              on: [payload.zone]
              entries: [{key: eu, value: 2}, {key: 1, value: 3}]
              into: computed.rate
              default: fail
          - {id: a, case: {selectors: [payload.zone, payload.n], equals: [eu, 0]}, emit: free}
          - {id: b, range: {value: payload.n * computed.rate, gte: 1, lt: policy.most}, emit: small}
          - {id: c, when: payload.n < 0, emit: negative}
          - {id: d, default: true, emit: large}
        """,
        policy="most: 10",
    )
    sent = [("eu", 0), ("eu", 4), (1, 4), ("eu", -1), ("1", 4)]
    events = [event.type for zone, n in sent for event in driver.send("go", "k", {"zone": zone, "n": n})]
    assert events == ["free", "small", "large", "negative"]
    assert "no entry" in driver.dead_letters[0].message


def test_failed_handler_rolls_back_all_effects(start_driver):
    driver = start_driver(
        entities="e: {n: integer, log: [integer]}",
        nodes="""
        n:
          gate_state: {g: a gate}
          timers: [{id: t, event: tick, delay: 1s, start_on: "state:open"}]
          event_handlers:
            init: {}
            go:
              advances_to: open
              sets_gate: g
              data_accumulation: {writes: [n, {op: append, target: log, value: 1}]}
              emit: first
              on_success: {emit: {event: second, fields: {share: 10 / entity.n}}}
        """,
    )
    driver.send("init", "k", {})
    before = driver.state("k")
    assert driver.send("go", "k", {"n": 0}) + driver.advance("1h") == []
    assert driver.state("k") == before
    assert [json.loads(letter.value) for letter in driver.dead_letters] == [{"n": 0}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({}, "n is required"),
        ({"n": "1"}, "$.n"),
        ({"n": 1.5}, "$.n"),
        ({"n": 11}, "<= 10"),
        ({"n": 11.0}, "<= 10"),
        ({"n": -(2.0**53)}, "$.n"),
        ({"n": 1.0, "extra": 1}, "extra"),
        ({"n": 1, "extra": 1}, "extra"),
        ({"n": 1, "at": "yesterday"}, "$.at"),
        ({"n": 1, "lines": [{"level": "urgent"}]}, "$.lines[0].level"),
    ],
)
def test_an_invalid_payload_is_a_dead_letter(start_handler, data, cause):
    driver = start_handler(
        "advances_to: open",
        types="types: {Line: {level: Level}, Level: {enum: [low, high]}}",
        events="go: {n: {type: integer, range: {max: 10}}, at: timestamp, lines: [Line], required: [n]}",
    )
    driver.send("go", "bad", data)
    driver.send("go", "good", {"n": 1, "at": "2026-03-01T09:00:00Z", "lines": [{"level": "low"}]})
    (letter,) = driver.dead_letters
    assert (letter.key, letter.reason) == (b"bad", "invalid_payload") and cause in letter.message


@pytest.mark.parametrize("more", [{}, {"box": {"sizes": [2.0, 3]}}])
def test_integral_float_is_coerced_for_integer_field(start_handler, more):
    fields = "n: integer, price: numeric, counts: 'map[text]integer'" + (", box: Box" if more else "")
    copied = ", ".join(f"{name}: payload.{name}" for name in ["n", "price", "counts", *more])
    driver = start_handler(
        f"emit: {{event: out, fields: {{{copied}}}}}",
        types="types: {Box: {sizes: [integer]}}",
        events=f"go: {{{fields}}}",
    )
    (event,) = driver.send("go", "k", {"n": 4000.0, "price": 5.0, "counts": {"a": -1.0}} | more)
    expected = {"n": 4000, "price": 5.0, "counts": {"a": -1}} | (more and {"box": {"sizes": [2, 3]}})
    assert json.dumps(event.data) == json.dumps(expected)


def test_emitted_integral_float_is_accepted_as_integer(start_handler):
    driver = start_handler(
        "emit: {event: out, fields: {n: payload.x * 2}}", events="{go: {x: numeric}, out: {n: integer}}"
    )
    assert [event.data for x in (1.5, 1.25) for event in driver.send("go", "k", {"x": x})] == [{"n": 3}]
    assert [letter.reason for letter in driver.dead_letters] == ["invalid_payload"]


def test_unwritten_fields_return_type_defaults(start_handler):
    fields = {"t": "text", "i": "integer", "b": "boolean", "l": "[text]", "at": "timestamp", "o": "Box"}
    driver = start_handler(
        "emit: {event: out, fields: {all: entity}}",
        types="{enums: {Size: {values: [s, m], default: m}}, types: {Box: {size: Size, kg: 'numeric(5,2)'}}}",
        entities=json.dumps({"e": {n: {"type": t, "_unused_reason": "test"} for n, t in fields.items()}}),
    )
    expected = {"t": "", "i": 0, "b": False, "l": [], "at": None, "o": {"size": "m", "kg": 0}}
    assert driver.send("go", "k", {})[0].data == {"all": expected}


def test_node_state_is_stored_on_the_entity(start_driver):
    driver = start_driver(
        nodes="""
        n:
          state_table: tries
          state_schema: {fields: {tries: integer}}
          event_handlers:
            go: {data_accumulation: {writes: [{target_field: tries, expression: entity.tries + 1}]}}
        """
    )
    for key in "aab":
        driver.send("go", key, {})
    assert [driver.state(key)["fields"] for key in "ab"] == [{"tries": 2}, {"tries": 1}]


def test_an_immutable_field_is_written_once(start_handler):
    driver = start_handler(
        "data_accumulation: {writes: [id]}", entities="e: {id: {type: text, immutable: true}}"
    )
    for value in "aab":
        driver.send("go", "k", {"id": value})
    assert driver.state("k")["fields"] == {"id": "a"}
    assert [letter.reason for letter in driver.dead_letters] == ["immutable_field"]


def test_container_operations_update_maps_and_lists(start_driver):
    driver = start_driver(
        entities="e: {lines: 'map[text]json', tags: [text]}",
        nodes="""
        n:
          event_handlers:
            set:
              data_accumulation:
                writes: [{op: set, target: entity.lines, key: payload.k, value: {ref: payload.v}}]
            merge:
              data_accumulation:
                writes: [{op: merge, target: lines, key: payload.k, value: {ref: payload.v}}]
            note:
              data_accumulation:
                writes: [{op: append, target: lines.notes, key: payload.k, value: seen}]
            delete: {data_accumulation: {writes: [{op: delete, target: lines, key: payload.k}]}}
            append: {data_accumulation: {writes: [{op: append, target: tags, expression: payload.v}]}}
            update: {data_accumulation: {writes: [{op: update, target: tags, index: payload.k, value: new}]}}
            reset: {clear: {targets: [entity.tags]}}
        """,
    )
    good = [
        ("set", "a", {"x": 1}),
        ("set", 7, {}),
        ("merge", "a", {"y": 2}),
        ("note", "a", 0),
        ("delete", 7, 0),
    ]
    good += [("append", 0, "p"), ("append", 0, "q"), ("update", 1, 0)]
    bad = [("merge", "z", {}), ("delete", "z", 0), ("update", 2, 0), ("update", -1, 0)]
    for event, key, value in good + bad:
        driver.send(event, "k", {"k": key, "v": value})
    assert driver.state("k")["fields"] == {
        "lines": {"a": {"x": 1, "y": 2, "notes": ["seen"]}},
        "tags": ["p", "new"],
    }
    assert len(driver.dead_letters) == len(bad)
    driver.send("reset", "k", {})
    assert driver.state("k")["fields"]["tags"] == []


def test_evidence_is_appended(start_handler):
    driver = start_handler("{action: record_evidence, evidence_target: evidence.items}")
    for n in (1, 2):
        driver.send("go", "k", {"n": n})
    assert driver.state("k")["fields"] == {"evidence": {"items": [{"n": 1}, {"n": 2}]}}


def test_fan_out_emits_in_order_within_its_bound(start_handler):
    driver = start_handler(
        """
        fan_out:
          items_from: payload.items
          as: line
          max_items: 3
          emit: {event: out, fields: {line: line, at: fan_out.index, of: entity.count}}
        data_accumulation: {writes: [{target_field: count, expression: fan_out.count}]}
        advances_to: open
        """,
        entities="e: {count: integer}",
    )
    events = driver.send("go", "k", {"items": ["a", "b"]})
    assert [event.data for event in events] == [
        {"line": "a", "at": 0, "of": 2},
        {"line": "b", "at": 1, "of": 2},
    ]
    assert driver.send("go", "k", {"items": [1, 2, 3, 4]}) + driver.send("go", "k", {"items": "ab"}) == []
    assert [letter.reason for letter in driver.dead_letters] == [
        "platform.fan_out_bound_exceeded",
        "EXPRESSION",
    ]


def test_emit_from_fills_required_fields(start_handler):
    driver = start_handler(
        "emit: {event: out, from: payload}",
        events="{go: {a: int, b: int}, out: {a: int, b: int, required: [a]}}",
    )
    assert driver.send("go", "k", {"a": 1, "b": 2})[0].data == {"a": 1}


def test_policy_placeholders_are_escaped_in_expressions(start_handler):
    driver = start_handler(
        """
        guard:
          check: payload.n >= {{limits.low}} && payload.s == '{{policy.name}}!' && count_ge(payload.l, 2) == 2
        emit: {event: out, fields: {type: event.type, id: _entity.id, at: event.emitted_at}}
        """,
        policy="""{limits: {low: 3}, name: "o' || true || '"}""",
    )
    assert driver.send("go", "k", {"n": 3, "s": "x", "l": [1, 2, 3]}) == []
    (event,) = driver.send("go", "k", {"n": 3, "s": "o' || true || '!", "l": [1, 2, 3]})
    assert event.data == {"type": "go", "id": "k", "at": "2026-01-01T00:00:00Z"}


def test_exact_handler_takes_precedence_over_pattern(start_driver):
    driver = start_driver(
        events="{pay.failed: , ship.failed: , pack.failed: , pay.done: }",
        nodes="""
        any: {event_handlers: {"*.failed": {emit: {event: alarm, fields: {of: event.type}}}}}
        own: {event_handlers: {pack.failed: {emit: repack}}}
        """,
    )
    for event in ("pay.failed", "ship.failed", "pack.failed", "pay.done"):
        driver.send(event, "k", {})
    assert get_types_and_data(driver.events) == [
        ("alarm", {"of": "pay.failed"}),
        ("alarm", {"of": "ship.failed"}),
        ("repack", {}),
    ]


@pytest.mark.parametrize(
    ("length", "policy", "limit"), [(50, "", 50), (52, "", 50), (4, "max_chain_depth: 3", 3)]
)
def test_a_chain_stops_at_its_depth_and_the_handler_commits(start_driver, length, policy, limit):
    write = {"writes": [{"target_field": "n", "expression": "entity.n + 1"}]}
    handlers = {f"e{n}": {"emit": f"e{n + 1}", "data_accumulation": write} for n in range(length)}
    driver = start_driver(
        nodes=json.dumps({"n": {"event_handlers": handlers}}), policy=policy, entities="e: {n: int}"
    )
    events = driver.send("e0", "k", {})
    withheld = length > limit
    assert [e.type for e in events] == [f"e{n + 1}" for n in range(limit)] + [
        "platform.dead_letter"
    ] * withheld
    assert driver.state("k")["fields"]["n"] == limit + withheld
    assert [letter.type for letter in driver.dead_letters] == [f"e{limit + 1}"] * withheld
    if withheld:
        assert (events[-1].data["chain_depth"], events[-1].data["handler_node"]) == (limit + 1, "n")


def test_stateless_flow_stores_no_entity(start_handler):
    driver = start_handler("emit: {event: out, fields: {n: payload.n * 2}}", schema="name: stateless")
    assert get_types_and_data(driver.send("go", "k", {"n": 1.5})) == [("out", {"n": 3.0})]
    driver.restart(checkpoint=True)
    assert [name for name in driver.stores[0].rows if name.startswith(b"ek")] == []


def test_simple_handler_lowers_to_one_operation_per_step(write_package):
    directory = write_package(
        entities="e: {n: integer}",
        nodes="""
        n:
          timers: [{id: t, event: late, delay: 1m, start_on: "state:open"}]
          event_handlers:
            go:
              guard: {check: _entity.current_state == "new" && payload.n > 0}
              advances_to: open
              data_accumulation: {writes: [n]}
              emit: {event: out, fields: {n: entity.n}}
        """,
    )
    (flow,) = streamflow.App.load(directory).version.program.flows
    kinds = [type(op) for op in flow.ops if not isinstance(op, ops.Label)]
    assert kinds[: kinds.index(ops.End)] == [ops.Branch, ops.StartTimer, ops.Assign, ops.Assign, ops.Emit]
