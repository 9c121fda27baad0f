"""Pending timers follow the newest version."""

import pytest

from streamflow._core.shard import views
from streamflow.runtime.driver import Driver

REMINDER = "{after: 5m, emit: reminder}"
EXPIRY = "{after: 15m, emit: expired, advances_to: cancelled}"
FORMATS = pytest.mark.parametrize("first_format", [1, 2])


def create_driver(version, **options):
    return Driver(version, lambda request: None, **options)


def list_firings(events):
    """Returns the type and the minute of each event."""
    return [(event.type, 60 * int(event.time[11:13]) + int(event.time[14:16])) for event in events]


def list_timer_names(driver, key):
    return [timer["name"] for timer in driver.state(key)["timers"]]


def make_order_files(stage="waiting", timers=(REMINDER, EXPIRY)):
    return {
        "schema": f"""
        stages:
          new: {{initial: true}}
          {stage}: {{timers: [{", ".join(timers)}]}}
          paid: {{}}
          cancelled: {{terminal: true}}
        """,
        "nodes": f"n: {{event_handlers: {{place: {{advances_to: {stage}}}, pay: {{advances_to: paid}}}}}}",
    }


def make_timer_files(start_on, timer="event: tick, delay: 30m, recurring: true"):
    timers = f"{{id: t, start_on: '{start_on}', {timer}}}" if timer else ""
    return {"nodes": f"n: {{timers: [{timers}], event_handlers: {{go: {{}}, close: {{advances_to: done}}}}}}"}


def make_join_files(stage, options=""):
    return {
        "schema": f"{{initial_state: new, states: [new, {stage}, decided, lapsed]}}",
        "entities": "e: {members: {type: [text], initial: [a, b]}}",
        "nodes": f"""
        n:
          event_handlers:
            ask: {{advances_to: {stage}}}
            withdraw: {{advances_to: new}}
            quote:
              join:
                {options}
                stage: {stage}
                members: {{from: entity.members, by: payload.member}}
                output: payload.price
                on_complete: {{advances_to: decided, emit: {{event: chosen, fields: {{prices: join.results}}}}}}
                timeout: {{after: 10m, advances_to: lapsed, emit: {{event: late, fields: {{ids: join.missing}}}}}}
        """,
    }


@FORMATS
@pytest.mark.parametrize("checkpoint", [False, True])
def test_timers_of_a_renamed_stage_fire_unless_the_stage_is_exited(compile_version, first_format, checkpoint):
    driver = create_driver(compile_version(first_format, **make_order_files()))
    for key in ("paid", "unpaid"):
        driver.send("place", key, {})
    driver.advance("2m")
    driver.restart(checkpoint)
    driver.deploy(compile_version(renamed_states={"waiting": "open"}, **make_order_files("open")))
    driver.deploy(compile_version(**make_order_files("open")))
    assert list_timer_names(driver, "paid") == ["open:1", "open:2"]
    driver.send("pay", "paid", {})
    assert list_timer_names(driver, "paid") == []
    assert list_firings(driver.advance("1h")) == [("reminder", 5), ("expired", 15)]
    assert [driver.state(key)["state"] for key in ("paid", "unpaid")] == ["paid", "cancelled"]


def test_format_upgrade_repairs_the_timers_of_a_stage_renamed_under_format_1(compile_version):
    driver = create_driver(compile_version(1, **make_order_files()))
    for key in ("paid", "unpaid", "reentered"):
        driver.send("place", key, {})
    driver.advance("2m")
    driver.deploy(compile_version(1, {"waiting": "open"}, **make_order_files("open")))
    for event_type, key in (("pay", "paid"), ("pay", "reentered"), ("place", "reentered")):
        driver.send(event_type, key, {})
    assert list_timer_names(driver, "paid") == ["waiting:1", "waiting:2"]
    driver.deploy(compile_version(2, {"waiting": "open"}, **make_order_files("open")))
    assert list_timer_names(driver, "paid") == []
    events = driver.advance("1h")
    assert [event.key for event in events] == ["unpaid", "reentered"] * 2
    assert list_firings(events) == [("reminder", 5), ("reminder", 7), ("expired", 15), ("expired", 17)]


def test_format_upgrade_does_not_rename_states_again(compile_version):
    driver = create_driver(compile_version(1, **make_order_files()))
    driver.send("place", "k", {})
    for version_format in (1, 2):
        renames = {"waiting": "open", "open": "paid"}
        driver.deploy(compile_version(version_format, renames, **make_order_files("open")))
    assert (driver.state("k")["state"], list_timer_names(driver, "k")) == ("open", ["open:1", "open:2"])
    assert driver.shards[0].gauges == {("entities", "root", "open"): 1}


@FORMATS
@pytest.mark.parametrize(
    ("timers", "expected"),
    [
        ([EXPIRY, REMINDER], [("reminder", 5), ("expired", 15)]),
        (["{after: 1m, emit: welcome}", REMINDER, EXPIRY], [("reminder", 5), ("expired", 15)]),
        ([EXPIRY], [("expired", 15)]),
        ([REMINDER], [("reminder", 5)]),
        ([], []),
        (["{after: 1h, emit: expired, advances_to: cancelled}"], [("expired", 15)]),
        ([EXPIRY, "{after: 5m, emit: nudge}"], [("nudge", 5), ("expired", 15)]),
        (["{after: 1h, emit: closed, advances_to: cancelled}"], [("closed", 15)]),
        (["{after: 1h, emit: unrelated}"], []),
        (["{after: 30d, emit: reminder, advances_to: paid}"], []),
        (["{id: r, after: 5m, emit: reminder}"], [("reminder", 5)]),
    ],
)
def test_stage_timers_without_ids_are_matched_by_similarity(compile_version, first_format, timers, expected):
    driver = create_driver(compile_version(first_format, **make_order_files()))
    for key in ("paid", "unpaid"):
        driver.send("place", key, {})
    driver.deploy(compile_version(**make_order_files(timers=timers)))
    driver.send("pay", "paid", {})
    assert len(list_timer_names(driver, "unpaid")) == len(expected)
    assert list_firings(driver.advance("2h")) == expected
    assert driver.summary.counts["timers",] == len(expected)


@FORMATS
def test_open_join_times_out_after_its_node_is_renamed(compile_version, first_format):
    files = make_join_files("asking")
    driver = create_driver(compile_version(first_format, **files))
    driver.send("ask", "k", {})
    driver.deploy(compile_version(**files | {"nodes": files["nodes"].replace(" n:", " renamed:")}))
    assert list_firings(driver.advance("1h")) == [("late", 10)]
    assert driver.state("k")["state"] == "lapsed"


def test_stage_timer_ids_take_precedence_over_similarity(compile_version):
    old_timers = ["{id: a, after: 5m, emit: first}", "{id: b, after: 9m, emit: second}"]
    new_timers = ["{id: c, after: 9m, emit: second}", "{id: a, after: 1h, emit: third}"]
    driver = create_driver(compile_version(**make_order_files(timers=old_timers)))
    driver.send("place", "k", {})
    driver.deploy(compile_version(renamed_states={"waiting": "open"}, **make_order_files("open", new_timers)))
    assert list_firings(driver.advance("2h")) == [("third", 5), ("second", 9)]


@FORMATS
@pytest.mark.parametrize("start_on", ["boot", "event:go"])
@pytest.mark.parametrize(
    ("old_timer", "new_timer", "expected"),
    [
        ("recurring: true", "", []),
        ("recurring: false", "", []),
        ("recurring: true", "event: tock, delay: 30m, recurring: true", [("tock", 30), ("tock", 60)]),
        ("recurring: true", "event: tick, delay: 35m, recurring: true", [("tick", 30), ("tick", 65)]),
        ("recurring: true", "event: tick, delay: 30m", [("tick", 30)]),
        ("recurring: false", "event: tick, delay: 30m, recurring: true", [("tick", 30), ("tick", 60)]),
        ("recurring: false", "event: tock, delay: 1m", [("tock", 30)]),
    ],
)
def test_node_timer_follows_its_definition(
    compile_version, first_format, start_on, old_timer, new_timer, expected
):
    old_files = make_timer_files(start_on, f"event: tick, delay: 30m, {old_timer}")
    driver = create_driver(compile_version(first_format, **old_files))
    driver.send("go", "k", {})
    driver.advance("10m")
    driver.deploy(compile_version(**make_timer_files(start_on, new_timer)))
    assert any(entity["timers"] for entity in views.list_entities(driver.shards[0])) == bool(expected)
    assert list_firings(driver.advance("1h")) == expected


@pytest.mark.parametrize(("start_on", "minutes"), [("boot", [20, 30, 40]), ("event:go", [30, 40])])
def test_shorter_recurring_delay_takes_effect(compile_version, start_on, minutes):
    driver = create_driver(compile_version(1, **make_timer_files(start_on)), shards=3)
    driver.send("go", "k", {})
    driver.advance("10m")
    driver.deploy(compile_version(**make_timer_files(start_on, "event: tick, delay: 10m, recurring: true")))
    assert list_firings(driver.advance("35m")) == [("tick", minute) for minute in minutes]


@pytest.mark.parametrize(("start_on", "expected"), [("boot", [("tick", 40)]), ("event:go", [])])
def test_rollback_of_a_removal_restarts_only_a_boot_timer(compile_version, start_on, expected):
    with_timer = compile_version(**make_timer_files(start_on))
    driver = create_driver(with_timer)
    driver.send("go", "k", {})
    driver.deploy(compile_version(**make_timer_files(start_on, "")))
    driver.advance("10m")
    driver.deploy(with_timer)
    assert list_firings(driver.advance("50m")) == expected


def make_deadline_files(node, timer_ids):
    timers = ", ".join(
        f"{{id: {timer_id}, start_on: 'event:go', event: tick, delay: 30m}}" for timer_id in timer_ids
    )
    return {"nodes": f"{node}: {{timers: [{timers}], event_handlers: {{go: {{}}}}}}"}


@FORMATS
@pytest.mark.parametrize(
    ("old_ids", "node", "new_ids"), [(["t"], "renamed", ["t"]), (["t"], "n", ["u"]), (["t", "u"], "n", ["u"])]
)
def test_renamed_timer_keeps_its_deadline_and_removed_twin_does_not(
    compile_version, first_format, old_ids, node, new_ids
):
    driver = create_driver(compile_version(first_format, **make_deadline_files("n", old_ids)))
    driver.send("go", "k", {})
    driver.advance("10m")
    driver.deploy(compile_version(**make_deadline_files(node, new_ids)))
    assert list_firings(driver.advance("1h")) == [("tick", 30)]


def test_boot_timers_of_different_flows_may_share_a_name(compile_version):
    files = {"package": "flows: [{id: child}]", "child__schema": "name: child"}
    timer_nodes = make_timer_files("boot")["nodes"].replace(", close: {advances_to: done}", "")
    driver = create_driver(compile_version(nodes=timer_nodes, child__nodes=timer_nodes, **files))
    driver.deploy(compile_version(**make_timer_files("boot", "")))
    assert list_firings(driver.advance("30m")) == [("child/tick", 30)]


def test_format_1_keeps_the_definition_that_started_a_timer(compile_version):
    driver = create_driver(compile_version(1, **make_timer_files("event:go")))
    driver.send("go", "k", {})
    driver.deploy(compile_version(1, **make_timer_files("event:go", "")))
    assert list_firings(driver.advance("1h")) == [("tick", 30), ("tick", 60)]
    driver.deploy(compile_version(2, **make_timer_files("event:go", "")))
    assert driver.advance("1h") == []


@FORMATS
@pytest.mark.parametrize(("old_id", "new_id"), [("", ""), ("id: j", "id: j"), ("", "id: asking")])
def test_open_join_survives_the_rename_of_its_stage(compile_version, first_format, old_id, new_id):
    driver = create_driver(compile_version(first_format, **make_join_files("asking", old_id)))
    for key in ("complete", "incomplete", "withdrawn"):
        driver.send("ask", key, {})
        driver.send("quote", key, {"member": "a", "price": 1})
    driver.deploy(compile_version(renamed_states={"asking": "open"}, **make_join_files("open", new_id)))
    driver.deploy(compile_version(**make_join_files("open", new_id)))
    driver.send("quote", "complete", {"member": "b", "price": 2})
    driver.send("withdraw", "withdrawn", {})
    assert [list_timer_names(driver, key) for key in ("complete", "withdrawn")] == [[], []]
    driver.advance("1h")
    for key in ("withdrawn", "later"):
        driver.send("ask", key, {})
        driver.send("quote", key, {"member": "b", "price": 3})
    driver.advance("1h")
    assert [(event.key, event.data) for event in driver.events] == [
        ("complete", {"prices": [1, 2]}),
        ("incomplete", {"ids": ["b"]}),
        ("withdrawn", {"ids": ["a"]}),
        ("later", {"ids": ["a"]}),
    ]
    assert driver.dead_letters == []


@pytest.mark.parametrize(("has_timeout", "expected"), [(True, [("late", 10)]), (False, [])])
def test_accumulator_timeout_fires_only_if_it_is_still_defined(compile_version, has_timeout, expected):
    nodes = "n: {event_handlers: {go: {accumulate: {into: votes, expected_from: 2%s}}}}"
    timeout = ", timeout: 10m, on_timeout: {emit: %s}"
    driver = create_driver(compile_version(1, nodes=nodes % (timeout % "overdue")))
    driver.send("go", "k", {})
    driver.deploy(compile_version(nodes=nodes % (timeout % "late" if has_timeout else "")))
    assert list_firings(driver.advance("1h")) == expected


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("cache_bytes", [1, 64 << 20])
def test_recovery_is_independent_of_views_and_the_cache(compile_version, checkpoint, cache_bytes):
    driver = create_driver(compile_version(1, **make_order_files()), cache_bytes=cache_bytes)
    keys = [f"k{index}" for index in range(12)]
    for key in keys:
        driver.send("place", key, {})
    driver.restart(checkpoint)
    driver.deploy(compile_version(renamed_states={"waiting": "open"}, **make_order_files("open", [EXPIRY])))
    for key in keys[::2]:
        driver.state(key)
    for key in keys[::3]:
        driver.send("pay", key, {})
    assert [event.key for event in driver.advance("1h")] == [key for key in keys if key not in keys[::3]]
    expected = list(views.list_entities(driver.shards[0])), views.get_id_sequence(driver.shards[0])
    driver.restart()
    assert (list(views.list_entities(driver.shards[0])), views.get_id_sequence(driver.shards[0])) == expected
    assert driver.advance("1h") == []
