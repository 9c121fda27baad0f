"""`select_or_create_entity` keeps one entity for each value, whatever the keys and the order of messages."""

import random
from collections import Counter, defaultdict

import pytest

from streamflow import App
from tests.nodes.cluster import Cluster

NODES = """
    n:
      event_handlers:
        hit:
          select_or_create_entity: {by: {ref: payload.ref}}
          guard: {check: "!has(payload.invalid)"}
          data_accumulation: {writes: [{target_field: hits, expression: entity.hits + 1}]}
          emit: {event: counted, fields: {ref: entity.ref, hits: entity.hits}}
        peek:
          select_entity: {by: {ref: payload.ref}}
          emit: {event: seen, fields: {ref: entity.ref, hits: entity.hits}}
        close:
          select_or_create_entity: {by: {ref: payload.ref}}
          advances_to: done
          emit: {event: closed, fields: {ref: entity.ref, hits: entity.hits}}
        place: {data_accumulation: {writes: [ref]}}
        note:
          guard: {check: entity.hits > 0}
          emit: {event: noted, fields: {ref: entity.ref, hits: entity.hits}}
"""


@pytest.fixture
def load_app(write_package):
    def load_with_settings(ref_type="integer", **settings):
        entities = f"e: {{ref: {ref_type}, hits: integer}}"
        return App.load(write_package(nodes=NODES, entities=entities), **settings)

    return load_with_settings


def list_results(events):
    return [(event.key, event.data["hits"]) for event in events]


@pytest.mark.parametrize("shards", [1, 4])
def test_event_whose_key_equals_the_value_finds_the_entity_under_another_key(load_app, shards):
    driver = load_app().driver(shards=shards)
    for key in ("30", "4", "31", "4"):
        driver.send("hit", key, {"ref": 4})
    assert list_results(driver.events) == [("30", hits) for hits in (1, 2, 3, 4)]
    assert (driver.state("4")["state"], driver.state("4")["parts"], driver.dead_letters) == (None, {}, [])


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_results_equal_a_dict_model(load_app, shards, seed):
    driver = load_app().driver(shards=shards)
    rng = random.Random(seed)
    live = {}
    finished = set()
    used_keys = set()
    for step in range(250):
        key, ref = str(rng.randrange(25)), rng.randrange(12)
        event_type = rng.choice(["hit"] * 6 + ["close"])
        if rng.random() < 0.1:
            assert driver.send("hit", key, {"ref": ref, "invalid": True}) == []
        events = driver.send(event_type, key, {"ref": ref})
        if ref not in live and (key, ref) in finished and not events:
            continue
        (event,) = events
        entity_key, hits = live.pop(ref, (None, 0))
        hits += event_type == "hit"
        assert event.data == {"ref": ref, "hits": hits}
        assert event.key == entity_key if entity_key else event.key not in used_keys
        used_keys.add(event.key)
        if event_type == "hit":
            live[ref] = event.key, hits
        else:
            finished.add((event.key, ref))
        if step % 100 == 99:
            driver.restart(checkpoint=step < 100)
    assert driver.dead_letters == []


@pytest.mark.parametrize("kafka", [None, "unused:9092"])
@pytest.mark.parametrize("shards", [1, 4])
def test_concurrent_events_create_one_entity_for_each_value(load_app, shards, kafka):
    version = load_app(kafka=kafka).version
    for seed in range(8):
        cluster = Cluster(version, [2] * shards, seed)
        rng = random.Random(seed)
        expected_counts = Counter()
        for _ in range(80):
            key, data = str(rng.randrange(12)), {"ref": rng.randrange(12)}
            if rng.random() < 0.2:
                data["invalid"] = True
            else:
                expected_counts[data["ref"]] += 1
            cluster.send_event("hit", key, data)
            cluster.advance_time(rng.randrange(2))
            cluster.deliver_messages(rng.randrange(6))
        for _ in range(5):
            cluster.settle_messages()
        results = defaultdict(list)
        for event in cluster.events:
            results[event.data["ref"]].append((event.key, event.data["hits"]))
        assert cluster.dead_letters == []
        assert results == {
            ref: [(results[ref][0][0], hits + 1) for hits in range(count)]
            for ref, count in expected_counts.items()
        }
        assert not any(cluster.get_state(str(key))["parts"] for key in range(12))


def test_entities_that_expire_while_events_are_in_flight_leave_no_duplicate(load_app):
    version = load_app(retention={"entities": "1ms"}).version
    for seed in range(25):
        cluster = Cluster(version, [2] * 4, seed)
        rng = random.Random(seed)
        for _ in range(60):
            cluster.send_event(
                rng.choice(["hit", "hit", "close"]), str(rng.randrange(8)), {"ref": rng.randint(1, 3)}
            )
            cluster.advance_time(2)
            cluster.deliver_messages(rng.randrange(5))
        cluster.settle_messages()
        states = [cluster.get_state(key) for key in {event.key for event in cluster.events}]
        live_refs = [state["fields"]["ref"] for state in states if state["state"] == "new"]
        assert (len(live_refs), cluster.dead_letters) == (len(set(live_refs)), [])


@pytest.mark.parametrize("ref", ["", "x" * 1020, "x" * 2000], ids=["empty", "long", "too long"])
def test_value_that_is_not_a_usable_key_still_gets_an_entity(load_app, ref):
    driver = load_app("text").driver(shards=2)
    for key in ("k", ref[:1024] or "other"):
        driver.send("place", key, {"ref": f"unrelated {key}"})
    results = list_results(event for _ in range(2) for event in driver.send("hit", "k", {"ref": ref}))
    assert results == [(results[0][0], 1), (results[0][0], 2)]
    assert results[0][0].startswith("~")


def test_rejected_event_does_not_make_a_later_entity_ambiguous(load_app):
    driver = load_app().driver(shards=3)
    driver.send("hit", "a", {"ref": 5, "invalid": True})
    driver.send("place", "b", {"ref": 5})
    assert list_results(driver.send("hit", "c", {"ref": 5})) == [("b", 1)]


def test_finished_entity_ignores_only_the_events_of_its_own_key(load_app):
    driver = load_app().driver(shards=3)
    driver.send("close", "5", {"ref": 5})
    assert driver.send("hit", "5", {"ref": 5}) == []
    assert driver.outcomes["terminal_reject"] == 1
    assert list_results(driver.send("hit", "6", {"ref": 5}) + driver.send("hit", "5", {"ref": 5})) == [
        ("6", 1),
        ("6", 2),
    ]


def test_select_entity_follows_a_concurrent_creation_to_a_free_key(load_app):
    version = load_app().version
    for seed in range(10):
        cluster = Cluster(version, [2] * 4, seed)
        cluster.send_event("place", "5", {"ref": 9})
        cluster.send_event("hit", "5", {"ref": 5})
        cluster.send_event("peek", "5", {"ref": 5})
        cluster.settle_messages()
        assert [(event.type, event.data["hits"]) for event in cluster.events] == [("counted", 1), ("seen", 1)]


@pytest.mark.parametrize("kafka", [None, "unused:9092"])
@pytest.mark.parametrize("shards", [1, 4])
def test_later_events_do_not_overtake_a_creation_under_the_selected_value(load_app, shards, kafka):
    cluster = Cluster(load_app(kafka=kafka).version, [2] * shards)
    repeat_counts = {"1": 120, "2": 2, "3": 2, "4": 2}
    for key, repeat_count in repeat_counts.items():
        cluster.send_event("hit", key, {"ref": int(key), "invalid": True})
        cluster.send_event("note", key, {})
        for event_type in ["hit", "note"] * repeat_count:
            cluster.send_event(event_type, key, {"ref": int(key)})
    for _ in range(3):
        cluster.settle_messages()
    for key, repeat_count in repeat_counts.items():
        assert [(event.type, event.data["hits"]) for event in cluster.events if event.key == key] == [
            (event_type, hits + 1) for hits in range(repeat_count) for event_type in ("counted", "noted")
        ]
        assert cluster.get_state(key)["parts"] == {}


def test_entities_of_format_1_are_found_during_and_after_an_upgrade(load_app):
    cluster = Cluster(load_app().version, [1] * 4)
    refs = range(1, 13)
    for ref in refs:
        cluster.send_event("hit", f"first-{ref}" if ref % 3 else str(ref), {"ref": ref})
    for shard in cluster.shards:
        cluster.settle_messages()
        for ref in refs:
            cluster.send_event("hit", f"later-{ref}", {"ref": ref})
        cluster.activate_format(shard)
    for ref in refs:
        cluster.send_event("hit", str(ref), {"ref": ref})
    cluster.settle_messages()
    for ref in refs:
        events = [event for event in cluster.events if event.data["ref"] == ref]
        assert list_results(events) == [
            (f"first-{ref}" if ref % 3 else str(ref), hits) for hits in range(1, 7)
        ]
    assert cluster.dead_letters == []


def test_held_events_are_released_if_the_index_entry_has_format_1(load_app):
    cluster = Cluster(load_app().version, [2, 1, 1])
    keys = [key for key in map(str, range(1, 40)) if cluster.find_shard(key).index == 0]
    for number, key in enumerate(keys):
        cluster.send_event("hit", key, {"ref": int(key)} | ({"invalid": True} if number % 2 else {}))
        cluster.send_event("note", key, {})
        cluster.send_event("hit", key, {"ref": int(key)})
    cluster.settle_messages()
    assert {event.key for event in cluster.events if event.type == "noted"} == set(keys[::2])
    cluster.advance_time(300_000)
    cluster.settle_messages()
    assert [cluster.get_state(key)["fields"]["hits"] for key in keys] == [
        2 - number % 2 for number in range(len(keys))
    ]
    assert not any(cluster.get_state(key)["parts"] for key in keys)
