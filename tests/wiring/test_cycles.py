"""Tests a worker that runs Wiring rules which trigger each other."""

from devkit.polling import wait_until
from streamflow import App
from tests.audit.support import (
    get_published_events,
    make_event,
    run_until_idle,
    run_worker_in_background,
    send_events,
)
from tests.graph.helpers import declare_activity, write_files

STEPS = "\nsteps: {s: {activity: f}}"


def test_rule_cycle_does_not_block_other_keys_and_ends_after_deployment(tmp_path):
    def load_app(**triggers):
        write_files(tmp_path, {f"{name}.wiring.yaml": text + STEPS for name, text in triggers.items()})
        return App.load(tmp_path, [declare_activity("f")], limits={"chain_depth": 5})

    app = load_app(a="event: b.completed", b="event: a.completed", c="hook: other")
    with run_worker_in_background(app) as worker:
        send_events(app, make_event("b.completed", "ring"))
        wait_until(lambda: worker.summary.emitted > 20)
        send_events(app, make_event("other", "k"))
        wait_until(lambda: get_published_events(app, "other.completed"))
    fixed_app = load_app(a="event: b.completed\nwhen: has(event.more)")
    assert run_until_idle(fixed_app).dead_letters == 0
    assert not list(fixed_app.runs())
