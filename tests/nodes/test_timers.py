"""Starting, cancelling and firing of node timers and stage timers."""

import pytest


@pytest.fixture
def start_timer(start_driver):
    """Returns a function that starts a driver for a package with one timer, configured by `fields`."""

    def create_driver(fields, **files):
        nodes = f"""
        n:
          timers: [{{id: t, event: tick, {fields}}}]
          event_handlers:
            open: {{advances_to: open, guard: {{check: "!has(payload.bad)"}}}}
            back: {{advances_to: new}}
            close: {{advances_to: done}}
            tick: {{emit: tock}}
        """
        return start_driver(nodes=nodes, **files)

    return create_driver


def get_tick_times(driver):
    return [event.time[11:16] for event in driver.events if event.type == "tick"]


@pytest.mark.parametrize(
    ("delay", "policy"),
    [("1h30m", ""), ("{{policy.m}}m", "m: 90"), ("{{h}}h", "h: 1.5"), ("{{ sla.late }}", "sla: {late: 90m}")],
)
def test_delay_accepts_durations_and_policy_placeholders(start_timer, delay, policy):
    driver = start_timer(f"delay: '{delay}', start_on: 'state:open'", policy=policy)
    driver.send("open", "k", {})
    assert [(e.type, e.key, e.data) for e in driver.advance("7d")] == [("tick", "k", {}), ("tock", "k", {})]
    assert get_tick_times(driver) == ["01:30"]


@pytest.mark.parametrize(("start_on", "fired"), [("state:open", "00:10"), ("event:open", "00:15")])
def test_an_event_restarts_its_timer_but_staying_in_a_state_does_not(start_timer, start_on, fired):
    driver = start_timer(f"delay: 10m, start_on: '{start_on}'")
    driver.send("open", "k", {})
    driver.advance("5m")
    driver.send("open", "k", {})
    driver.advance("1h")
    assert get_tick_times(driver) == [fired]


@pytest.mark.parametrize(
    ("cancel_on", "event", "fired"),
    [
        ("", "back", ["00:10"]),
        ("", "close", []),
        (", cancel_on: 'state:new'", "back", []),
        (", cancel_on: 'event:back'", "back", []),
        (", cancel_on: 'event:unhandled'", "unhandled", []),
    ],
)
def test_timer_is_cancelled_by_cancel_on_or_terminal_state(start_timer, cancel_on, event, fired):
    driver = start_timer(f"delay: 10m, start_on: 'state:open'{cancel_on}")
    driver.send("open", "k", {})
    driver.send(event, "k", {})
    driver.advance("1h")
    assert (get_tick_times(driver), driver.dead_letters) == (fired, [])


@pytest.mark.parametrize("start_on", ["state:new", "state:open", "event:open"])
def test_only_an_accepted_event_starts_a_timer_and_the_initial_state_counts(start_timer, start_on):
    driver = start_timer(f"delay: 10m, start_on: '{start_on}'")
    driver.send("open", "k", {"bad": True})
    driver.advance("1h")
    driver.send("open", "k", {})
    driver.advance("1h")
    assert get_tick_times(driver) == ["01:10"]


def test_a_rejected_event_cancels_nothing(start_timer):
    driver = start_timer("delay: 10m, start_on: 'event:back', cancel_on: 'event:open'")
    driver.send("back", "k", {})
    driver.send("open", "k", {"bad": True})
    driver.advance("1h")
    assert get_tick_times(driver) == ["00:10"]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_recurring_timer_survives_a_restart_and_ends_with_its_entity(start_timer, checkpoint):
    driver = start_timer("delay: 10m, start_on: 'state:open', recurring: true")
    driver.send("open", "k", {})
    driver.advance("15m")
    driver.restart(checkpoint)
    driver.advance("20m")
    driver.send("close", "k", {})
    driver.advance("1h")
    assert get_tick_times(driver) == ["00:10", "00:20", "00:30"]


@pytest.mark.parametrize(("recurring", "fired"), [("false", ["00:10"]), ("true", ["00:10", "00:20"])])
def test_boot_timer_starts_once_across_shards_and_restarts(start_timer, recurring, fired):
    driver = start_timer(f"delay: 10m, start_on: boot, recurring: {recurring}", shards=4)
    driver.advance("5m")
    driver.restart()
    driver.advance("20m")
    assert get_tick_times(driver) == fired
    assert [event.type for event in driver.events].count("tock") == len(fired)


def test_stage_timers_fire_unless_the_stage_is_exited(start_driver):
    driver = start_driver(
        schema="""
        stages:
          waiting:
            initial: true
            timers: [{after: 5m, emit: nudge}, {after: "{{minutes}}m", advances_to: lapsed, emit: gone}]
          active: {}
          lapsed: {terminal: true}
        """,
        policy="minutes: 10",
        nodes="n: {event_handlers: {hello: {}, go: {advances_to: active}}}",
    )
    driver.send("hello", "idle", {})
    driver.send("hello", "busy", {})
    driver.send("go", "busy", {})
    assert [(event.key, event.type) for event in driver.advance("1h")] == [
        ("idle", "nudge"),
        ("idle", "gone"),
    ]
    assert [driver.state(key)["state"] for key in ("idle", "busy")] == ["lapsed", "active"]
