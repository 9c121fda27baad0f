"""Outputs, stored rows and query results are independent of the cache budget."""

from random import Random

import pytest

from streamflow._core.shard import views
from streamflow.program.ops import Assign, CancelTimer, Drop, Emit, Jump, Label, StartTimer
from streamflow.records import InputEvent
from streamflow.settings import Limits, Retention
from tests.engine.programs import make_atomic_flow, make_driver, make_durable_flow, parse_expr

COUNT = (
    Assign("$fields", parse_expr("$fields.count + 1"), (parse_expr("'count'"),)),
    Emit("counted", parse_expr("$fields")),
)
FLOWS = (
    make_atomic_flow("count", *COUNT),
    make_atomic_flow("arm", *COUNT, StartTimer("t", parse_expr("3000"), "rang")),
    make_atomic_flow("disarm", *COUNT, CancelTimer("t")),
    make_atomic_flow("finish", *COUNT, Assign("$state", parse_expr("'done'"))),
    make_atomic_flow("drop", Drop()),
)
SET = make_atomic_flow("set", Assign("$fields", parse_expr("{$input.name: 1, 'a': 2}")))


def write_checkpoint(driver):
    driver.stores[0].write(driver.shards[0].begin_checkpoint())
    driver.shards[0].finish_checkpoint()


def run_random_workload(seed, cache_bytes):
    random, observations = Random(seed), []
    driver = make_driver(
        *FLOWS, cache_bytes=cache_bytes, retention=Retention(entities_ms=9000, event_ids_ms=5000)
    )
    [shard] = driver.shards
    for _ in range(60):
        events = [
            InputEvent(
                flow.id, str(random.randrange(200)), b"{}", None, random.choice([None, None, "a", "b"])
            )
            for flow in random.choices(FLOWS, [10, 3, 3, 1, 1], k=80)
        ]
        # Replaying the events as a journal exercises the batched read-ahead path.
        shard.advance_clock(driver.now)
        shard.replay_journal(b"".join(event.to_packed_record(driver.now) for event in events))
        observations += [shard.drain_batch().published, driver.advance(random.choice([1, 700, 4000]))]
        if random.random() < 0.2:
            observations += [list(views.list_entities(shard)), shard.gauges]
        if random.random() < 0.2:
            write_checkpoint(driver)
    driver.advance("1h")
    driver.restart(checkpoint=True)
    return observations, list(driver.stores[0].rows), list(views.list_entities(driver.shards[0]))


@pytest.mark.parametrize("seed", range(4))
def test_outputs_and_rows_are_independent_of_cache_size(seed):
    expected = run_random_workload(seed, 64 << 20)
    assert all(b"count" in published for published in expected[0] if isinstance(published, bytes))
    for cache_bytes in (0, 20_000, 80_000):
        assert run_random_workload(seed, cache_bytes) == expected


def test_single_access_rows_do_not_evict_hot_rows():
    driver = make_driver(*FLOWS, cache_bytes=100_000)
    for number in range(2000):
        driver.send("count", f"rare {number}", {})
    driver.restart(checkpoint=True)
    for _ in range(2):
        for number in range(200):
            driver.send("count", f"rare {number}", {})
        write_checkpoint(driver)
    for _ in range(3):
        driver.send("count", "busy", {})
    write_checkpoint(driver)
    table = driver.shards[0].cache
    before = table.misses
    for number in range(200, 2000):
        driver.send("count", f"rare {number}", {})
    assert table.dirty_cost < 10_000
    assert driver.send("count", "busy", {})[0].data["count"] == 4
    assert table.misses - before == 1800


def test_entities_round_trip_when_schema_registry_is_full():
    driver = make_driver(SET)
    names = [1, True, "x" * 3000, *(f"{number:0500}" for number in range(100))]
    names = [(name, "a") for name in names for _ in range(10)]
    for number, (name, _) in enumerate(names):
        driver.send("set", str(number), {"name": name})
    driver.restart(checkpoint=True)
    assert repr([tuple(driver.state(str(number))["fields"]) for number in range(len(names))]) == repr(names)
    assert 20_000 < len(driver.stores[0].rows[b"m"]) < 40_000


def test_rare_schemas_are_not_registered():
    driver = make_driver(SET)
    for number in range(3000):
        driver.send("set", str(number), {"name": f"private {number}"})
    for number in range(20):
        driver.send("set", f"common {number}", {"name": "shared"})
    driver.restart(checkpoint=True)
    assert b"private" not in driver.stores[0].rows[b"m"]
    assert b"shared" not in driver.stores[0].rows[b"ecommon 19\xff"]


@pytest.mark.parametrize("read_back", [False, True])
def test_write_fuel_is_independent_of_list_sharing(read_back):
    items, other = parse_expr("'items'"), parse_expr("'other'")
    fill = make_atomic_flow(
        "fill",
        Assign("$fields", parse_expr("$input.items"), (items,)),
        Assign("$fields", parse_expr("$input.items"), (other,)),
    )
    append = make_atomic_flow(
        "append", Assign("$fields", parse_expr("1"), (items, None)), Emit("done", parse_expr("{}"))
    )
    driver = make_driver(fill, append, limits=Limits(cost=3200))
    driver.send("fill", "k", {"items": [0] * 30_000})
    driver.restart(checkpoint=read_back)
    assert [event.type for event in driver.send("append", "k", {})] == ["done"]


def test_copy_limit_fails_at_same_write_in_replay():
    spin = make_durable_flow(
        "spin",
        Label("again"),
        Assign("own", parse_expr("$input.items")),
        Assign("own", parse_expr("1"), (parse_expr("0"),)),
        Emit("copied", parse_expr("{}")),
        Jump("again"),
    )
    driver = make_driver(spin)
    events = driver.send("spin", "k", {"items": [0] * 200_000})
    assert [event.type for event in events] == ["copied"] * 500 + ["spin.failed"]
    assert "to be copied" in events[-1].data["message"]
    driver.restart()  # Recovery verifies the output digests.
