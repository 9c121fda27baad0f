"""An entity that has never accepted an event is deleted after `retention.entities`."""

import pytest

from streamflow._core.shard import views
from streamflow.runtime.driver import Driver


def make_nodes(on_fail="reject", effects=""):
    return f"n: {{event_handlers: {{go: {{guard: {{check: payload.ok, on_fail: '{on_fail}'}}, {effects}}}}}}}"


def list_states(driver):
    """Returns the state of each listed entity, after checking that the gauges agree."""
    (shard,) = driver.shards
    states = [entity["state"] for entity in views.list_entities(shard)]
    assert shard.gauges == {("entities", "root", state): states.count(state) for state in states}
    return states


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("on_fail", ["reject", "discard", "escalate:refused"])
def test_entity_without_an_accepted_event_expires(start_driver, on_fail, checkpoint):
    driver = start_driver(nodes=make_nodes(on_fail))
    driver.send("go", "k", {"ok": False})
    driver.restart(checkpoint)
    driver.advance("29d")
    driver.send("go", "k", {"ok": False})
    assert list_states(driver) == ["new"]
    driver.advance("2d")
    assert list_states(driver) == []


@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("results", [(False, True), (True, False), (False, True, False)])
@pytest.mark.parametrize(("effects", "state"), [("", "new"), ("advances_to: open", "open")])
def test_accepted_event_makes_the_entity_permanent(start_driver, effects, state, results, checkpoint):
    driver = start_driver(nodes=make_nodes(effects=effects))
    for is_accepted in results:
        driver.send("go", "k", {"ok": is_accepted})
        driver.restart(checkpoint)
    driver.advance("90d")
    assert list_states(driver) == [state]


def test_failed_handler_leaves_the_entity_provisional(start_driver):
    driver = start_driver(nodes=make_nodes())
    driver.send("go", "k", {"ok": False})
    driver.send("go", "k", {})
    driver.advance("31d")
    assert (len(driver.dead_letters), list_states(driver)) == (1, [])


def test_killed_entity_is_retained_from_its_transition(start_driver):
    driver = start_driver(nodes=make_nodes("kill"))
    driver.send("go", "k", {"ok": False})
    driver.advance("29d")
    assert list_states(driver) == ["killed"]


def test_first_accepted_event_enters_the_initial_state_of_the_newest_version(compile_version):
    driver = Driver(compile_version(nodes=make_nodes()), lambda request: None)
    driver.send("go", "k", {"ok": False})
    schema = "stages: {new: {}, open: {initial: true, timers: [{after: 40d, emit: idle}]}}"
    driver.deploy(compile_version(schema=schema, nodes=make_nodes(effects="create_entity: true")))
    driver.send("go", "k", {"ok": True})
    assert [event.type for event in driver.advance("90d")] == ["idle"]
    assert list_states(driver) == ["open"]


def test_format_1_keeps_the_entity(compile_version):
    driver = Driver(compile_version(1, nodes=make_nodes()), lambda request: None)
    driver.send("go", "k", {"ok": False})
    driver.advance("90d")
    assert list_states(driver) == ["new"]
