"""Entity creation, and selection through indexes."""

import random
import uuid
from collections import Counter, defaultdict

import pytest
from msgspec.json import encode

from streamflow import App
from streamflow.records import InputEvent

FIELDS = "e: {ref: text, hits: integer}"
HIT = """
              data_accumulation: {writes: [{target_field: hits, expression: entity.hits + 1}]}
              emit: {event: counted, fields: {ref: entity.ref, hits: entity.hits}}
"""


@pytest.fixture(params=[1, 4])
def orders_driver(start_driver, request):
    nodes = f"""
        n:
          event_handlers:
            place: {{create_entity: true, data_accumulation: {{writes: [ref]}}}}
            rename: {{data_accumulation: {{writes: [ref]}}}}
            close: {{select_entity: {{by: {{ref: payload.ref}}}}, advances_to: done}}
            hit:
              select_entity: {{by: {{ref: payload.ref}}}}{HIT}
    """
    return start_driver(shards=request.param, nodes=nodes, entities=FIELDS)


def send_hit(driver, key, ref):
    """Sends a `hit` event, and returns the key of the entity that handled it or the dead letter's reason."""
    events = driver.send("hit", key, {"ref": ref})
    if events:
        return events[0].key
    letter = driver.dead_letters[-1]
    assert (letter.type, letter.key) == ("hit", key.encode())
    return letter.reason


def test_an_entity_is_created_once(orders_driver):
    orders_driver.send("place", "k", {"ref": "A"})
    orders_driver.send("place", "k", {"ref": "B"})
    assert orders_driver.state("k")["fields"]["ref"] == "A"
    assert [letter.reason for letter in orders_driver.dead_letters] == ["platform.conflicting_duplicate"]


def test_select_finds_the_entity_from_any_key_and_creates_nothing(orders_driver):
    orders_driver.send("place", "k1", {"ref": "A"})
    orders_driver.send("place", "k2", {"ref": "B"})
    orders_driver.restart(checkpoint=True)
    assert [send_hit(orders_driver, key, "A") for key in ("k1", "k2", "other")] == ["k1"] * 3
    assert (
        send_hit(orders_driver, "other", "C")
        == send_hit(orders_driver, "k1", "C")
        == "platform.target_unreachable"
    )
    assert orders_driver.state("other")["state"] is None


def test_index_is_updated_by_writes_and_terminal_states(orders_driver):
    for key in ("k1", "k2"):
        orders_driver.send("place", key, {"ref": "A"})
    assert send_hit(orders_driver, "other", "A") == "platform.target_ambiguous"
    orders_driver.send("rename", "k1", {"ref": "B"})
    assert [send_hit(orders_driver, "other", ref) for ref in "AB"] == ["k2", "k1"]
    orders_driver.send("close", "other", {"ref": "A"})
    assert orders_driver.state("k2")["state"] == "done"
    assert send_hit(orders_driver, "other", "A") == "platform.target_unreachable"


@pytest.mark.parametrize("shards", [1, 4])
def test_select_or_create_keeps_one_entity_for_each_value(start_driver, shards):
    nodes = f"""
        n:
          event_handlers:
            hit:
              select_or_create_entity: {{by: {{ref: payload.ref}}}}{HIT}
    """
    driver = start_driver(shards=shards, nodes=nodes, entities=FIELDS)
    rng = random.Random(1)
    counts = Counter()
    entity_keys = {}
    assert [send_hit(driver, "k0", "A"), send_hit(driver, "k0", "B"), send_hit(driver, "C", "C")] == [
        "k0",
        "B",
        "C",
    ]
    counts.update("ABC")
    for _ in range(200):
        ref = rng.choice("ABCDEFGHIJ")
        counts[ref] += 1
        (event,) = driver.send("hit", f"k{rng.randrange(5)}", {"ref": ref})
        assert (event.data, event.key) == (
            {"ref": ref, "hits": counts[ref]},
            entity_keys.setdefault(ref, event.key),
        )


def test_a_constant_selects_one_entity_for_the_whole_app(start_driver):
    nodes = f"""
        n:
          event_handlers:
            hit:
              select_or_create_entity: {{by: {{ref: "'all'"}}}}{HIT}
    """
    driver = start_driver(shards=4, nodes=nodes, entities=FIELDS)
    events = [event for n in range(9) for event in driver.send("hit", f"k{n}", {}) + driver.advance("1s")]
    assert [(event.key, event.data["hits"]) for event in events] == [("k0", n) for n in range(1, 10)]
    assert (driver.state("k0")["runs"], driver.dead_letters) == ([], [])


def test_kafka_app_defers_lookup_until_all_shard_watermarks_pass(write_package):
    nodes = f"""
        n:
          event_handlers:
            hit:
              select_or_create_entity: {{by: {{ref: payload.ref}}}}{HIT}
    """
    driver = App.load(write_package(nodes=nodes, entities=FIELDS), kafka="unused:9092").driver(shards=3)
    assert [driver.send("hit", key, {"ref": "A"}) for key in ("k1", "k2")] == [[], []]
    driver.restart(checkpoint=True)
    assert [(event.key, event.data["hits"]) for event in driver.advance("1s")] == [("k1", 1), ("k1", 2)]


def test_index_lookup_preserves_event_order_in_a_backlog(kafka, write_package, tmp_path):
    nodes = """
        n:
          event_handlers:
            place: {data_accumulation: {writes: [ref]}}
            approve: {advances_to: open}
            hit:
              select_entity: {by: {ref: payload.ref}}
              guard: {check: _entity.current_state == "open"}
              emit: {event: counted, fields: {n: payload.n}}
    """
    name = f"select-{uuid.uuid4().hex[:8]}"
    keys = [f"k{n}" for n in range(400)]
    settings = {"name": name, "shards": 3, "kafka": kafka, "topics": {"prefix": f"{name}."}}
    app = App.load(
        write_package(nodes=nodes, entities="e: {ref: text}"), data_dir=tmp_path / ".data", **settings
    )
    for event_type in ("place", "approve"):
        app.send_all(InputEvent(event_type, key, encode({"ref": key})) for key in keys)
    app.send_all(
        InputEvent("hit", f"bank-{key}", encode({"ref": key, "n": n})) for n in range(3) for key in keys
    )

    summary = app.worker().run(until_idle=True)

    seen = defaultdict(list)
    for event in app.tail(follow=False):
        seen[event.key].append(event.data["n"])
    assert (summary.dead_letters, summary.outcomes["reject"]) == (0, 0)
    assert seen == {key: [0, 1, 2] for key in keys}
