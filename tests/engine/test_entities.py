"""Atomic flows: entity transactions, deduplication, limits, scans and timers."""

import random

import pytest

from streamflow._core.shard import views
from streamflow.program.model import EntityKind, EventType
from streamflow.program.ops import (
    Ask,
    Assign,
    Branch,
    CancelTimer,
    Drop,
    Emit,
    End,
    Label,
    Outcome,
    Raise,
    Rollback,
    Scan,
    Send,
    StartTimer,
    Use,
)
from streamflow.settings import Limits, Retention
from tests.engine.programs import (
    list_row_prefixes,
    make_atomic_flow,
    make_driver,
    make_durable_flow,
    make_version,
    parse_expr,
    summarize_events,
)

COUNT = Assign("$fields", parse_expr("$fields.count + 1"), (parse_expr("'count'"),))
APPEND = Assign("$fields", parse_expr("$input.item"), (parse_expr("'items'"), None))
ADD = make_atomic_flow("add", COUNT, APPEND, Emit("added", parse_expr("{'count': $fields.count}")))


def test_entities_are_isolated_by_key():
    driver = make_driver(ADD, shards=3)
    for key in "aab":
        driver.send("add", key, {"item": key})
    assert [(event.key, event.data["count"]) for event in driver.events] == [("a", 1), ("a", 2), ("b", 1)]
    assert driver.state("a")["fields"] == {"count": 2, "items": ["a", "a"]}
    assert driver.state("c")["state"] is None


def test_failed_atomic_flow_rolls_back_all_effects():
    nested = Assign(
        "$fields", parse_expr("1"), (parse_expr("'items'"), parse_expr("0"), parse_expr("'deep'"))
    )
    effects = (
        Emit("added", parse_expr("{}")),
        StartTimer("t", parse_expr("5"), "rang"),
        Assign("$state", parse_expr("'moved'")),
    )
    driver = make_driver(
        ADD, make_atomic_flow("break", COUNT, APPEND, nested, *effects, Raise(parse_expr("{'code': 'NO'}")))
    )
    driver.send("add", "a", {"item": {"kept": True}})
    before = driver.state("a")
    assert driver.send("break", "a", {"item": 2}) + driver.send("break", "b", {"item": 2}) == []
    assert driver.state("a") == before
    assert driver.state("b")["state"] is None
    assert [(letter.reason, letter.value) for letter in driver.dead_letters] == [("NO", b'{"item":2}')] * 2
    assert driver.advance("1s") == []


def test_variable_value_is_unchanged_by_rollback():
    operations = (
        APPEND,
        Assign("held", parse_expr("$fields.items")),
        APPEND,
        Rollback(),
        Outcome("rejected"),
    )
    driver = make_driver(
        ADD, make_atomic_flow("peek", *operations, Emit("saw", parse_expr("[held, $fields.items]")))
    )
    driver.send("add", "a", {"item": 1})
    assert summarize_events(driver.send("peek", "a", {"item": 2})) == [("saw", [[1, 2], [1]])]
    assert driver.outcomes == {"success": 1, "rejected": 1}


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("", b"{}", "missing_key"),
        ("k" * 2000, b"{}", "invalid_key"),
        ("a", b'{"item": ', "invalid_json"),
        ("a", b'{"item": "\xff"}', "invalid_json"),
        ("a", b'{"item": 123456789012345678901234567890}', "invalid_payload"),
        ("a", b'{"other": ' + b"[" * 5000 + b"]" * 5000 + b"}", "limit"),
        ("a", b"[]", "EXPRESSION"),
    ],
)
def test_invalid_event_is_dead_lettered_with_original_bytes(key, value, reason):
    driver = make_driver(ADD)
    assert driver.send("add", key, value) == []
    assert [(letter.reason, letter.value) for letter in driver.dead_letters] == [(reason, value)]


def test_declared_fields_are_validated_on_input_and_emit():
    events = {"add": EventType({"item": int}, frozenset({"item"})), "added": EventType({"count": str})}
    driver = make_driver(ADD, events=events)
    for data in ({}, {"item": "one"}, {"item": 1, "more": 2}, {"item": 1}):
        assert driver.send("add", "a", data) == []
    assert [letter.reason for letter in driver.dead_letters] == ["invalid_payload"] * 4
    assert "added" in driver.dead_letters[3].message


def test_event_id_is_deduplicated_for_24_hours():
    driver = make_driver(ADD)
    assert len(driver.send("add", "a", {"item": 1}, id="x")) == 1
    driver.restart(checkpoint=True)
    assert driver.send("add", "a", {"item": 1}, id="x") == []
    assert len(driver.send("add", "b", {"item": 1}, id="x")) == 1
    driver.advance("24h")
    assert len(driver.send("add", "a", {"item": 1}, id="x")) == 1
    assert driver.outcomes["duplicate"] == 1


def test_entity_size_limit_fails_only_the_exceeding_event():
    driver = make_driver(ADD, limits=Limits(entity_bytes=1000))
    for _ in range(12):
        driver.send("add", "big", {"item": "x" * 100})
    assert driver.state("big")["fields"]["count"] == 9
    assert [letter.reason for letter in driver.dead_letters] == ["limit"] * 3
    assert len(driver.send("add", "other", {"item": 1})) == 1


def test_terminal_entities_and_expired_ids_are_deleted():
    driver = make_driver(
        make_atomic_flow("finish", Assign("$state", parse_expr("'done'"))),
        retention=Retention(entities_ms=60_000),
    )
    for number in range(1200):
        driver.send("finish", str(number), {}, id="once")
    driver.restart(checkpoint=True)
    driver.advance("25h")
    assert driver.shards[0].gauges == {}
    driver.restart(checkpoint=True)
    assert list_row_prefixes(driver) == {b"m", b"v"}


def test_event_chain_stops_at_depth_limit():
    driver = make_driver(
        make_atomic_flow("again", Emit("again", parse_expr("{}"))), limits=Limits(chain_depth=20)
    )
    assert len(driver.send("again", "a", {})) == 20
    assert [letter.reason for letter in driver.dead_letters] == ["limit"]


def test_parts_are_scanned_in_order_across_checkpoints():
    put = make_atomic_flow("put", Use("thing", parse_expr("$input.name")), COUNT)
    drop = make_atomic_flow("drop", Use("thing", parse_expr("$input.name")), Drop())
    scan = Scan(parse_expr("'p'"), "found", parse_expr("2"), parse_expr("$input.after"))
    driver = make_driver(
        put, drop, make_atomic_flow("list", scan, Emit("found", parse_expr("found.map(each, each.part)")))
    )
    for name in ("p3", "p1", "q"):
        driver.send("put", "a", {"name": name})
    driver.restart(checkpoint=True)
    driver.send("put", "a", {"name": "p2"})
    driver.send("put", "a", {"name": "p4"})
    driver.send("drop", "a", {"name": "p3"})
    assert [driver.send("list", "a", {"after": after})[0].data for after in (None, "p2")] == [
        ["p1", "p2"],
        ["p4"],
    ]


def test_messages_are_delivered_across_shards():
    tell = make_atomic_flow("tell", Send("#count", parse_expr("null"), parse_expr("$input.to")))
    ask = make_durable_flow(
        "ask",
        Ask("#count", parse_expr("null"), parse_expr("$input.to"), "n"),
        Ask("#count", parse_expr("null"), None, "all"),
        End(parse_expr("[n, all]")),
    )
    driver = make_driver(
        tell, ask, make_atomic_flow("#count", COUNT, End(parse_expr("$fields.count"))), shards=3
    )
    for key in "abcdef":
        driver.send("tell", key, {"to": "z"})
    assert summarize_events(driver.send("ask", "a", {"to": "z"})) == [("ask.completed", [7, [1, 1, 1]])]


def test_entity_is_upgraded_to_latest_version():
    driver = make_driver(ADD)
    driver.send("add", "a", {"item": 1})
    driver.restart(checkpoint=True)
    driver.deploy(
        make_version(ADD, renamed={"new": "fresh"}, kind=EntityKind("fresh", fields={"count": 0, "rank": 7}))
    )
    assert driver.state("a")["state"] == "fresh"
    assert driver.state("a")["fields"] == {"count": 1, "items": [1], "rank": 7}
    assert driver.shards[0].gauges == {("entities", "thing", "fresh"): 1}


@pytest.mark.parametrize("seed", range(8))
def test_timers_match_reference_model_across_restarts(seed):
    generator = random.Random(seed)
    arm = make_atomic_flow(
        "arm",
        Branch(parse_expr("$input.delay == 0"), "cancel"),
        StartTimer("t", parse_expr("$input.delay"), "rang"),
        End(),
        Label("cancel"),
        CancelTimer("t"),
    )
    driver = make_driver(arm, cache_bytes=generator.choice([5000, 1 << 20]))
    armed = {}
    for _ in range(1500):
        action = generator.random()
        if action < 0.9:
            key, delay = (
                str(generator.randrange(700)),
                generator.choice([0, 1, 900, 1024, 5000, 60_000, 60_000]),
            )
            driver.send("arm", key, {"delay": delay})
            armed.pop(key, None)
            if delay:
                armed[key] = driver.now + delay
        elif action < 0.99:
            fired = [event.key for event in driver.advance(generator.choice([1, 100, 1500]))]
            assert fired == sorted((key for key in armed if armed[key] <= driver.now), key=armed.get)
            armed = {key: due for key, due in armed.items() if due > driver.now}
        else:
            driver.restart(checkpoint=generator.random() < 0.6)
    assert sum(len(entity["timers"]) for entity in views.list_entities(driver.shards[0])) == len(armed)
    assert [event.key for event in driver.advance("1h")] == sorted(armed, key=armed.get)


def test_recurring_timer_skips_missed_periods_and_preserves_phase():
    driver = make_driver(
        make_atomic_flow("arm", StartTimer("t", parse_expr("60000"), "rang", recurring=True))
    )
    driver.send("arm", "a", {})
    assert driver.shards[0].fire_due_timers(driver.now + 3_630_000) == 1
    assert driver.state("a")["timers"] == [{"name": "t", "due": "2026-01-01T01:01:00Z"}]


def test_a_terminal_state_cancels_timers():
    driver = make_driver(
        make_atomic_flow("arm", StartTimer("t", parse_expr("5"), "rang")),
        make_atomic_flow("finish", Assign("$state", parse_expr("'done'"))),
    )
    driver.send("arm", "a", {})
    driver.send("finish", "a", {})
    assert driver.advance("1s") == []


@pytest.mark.parametrize(("generates_key", "expected_reasons"), [(True, []), (False, ["missing_key"])])
def test_keyless_event_is_accepted_only_if_its_type_generates_keys(generates_key, expected_reasons):
    driver = make_driver(ADD, events={"add": EventType(generates_key=generates_key)}, shards=3)
    events = driver.send("add", "", {"item": 1})
    assert [letter.reason for letter in driver.dead_letters] == expected_reasons
    assert [len(event.key) for event in events] == ([36] if generates_key else [])
