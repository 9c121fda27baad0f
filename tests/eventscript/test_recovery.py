"""Crash recovery at every suspension point of a flow with a fork, a sub-flow and a retry."""

from collections import Counter
from itertools import count

import pytest

from streamflow import App, activity
from streamflow._core.values.values import pack_value, unpack_value
from streamflow.activity_protocol import ActivityFailure, ActivityResult
from tests.eventscript.apps import make_flow, make_task, write_app

ORDER = make_flow(
    make_task("open", "fork", "lookup", ["input.body -> *"], ["result.lines -> model.lines", "f:uuid() -> model.id"],
         source="model.lines", next=["line"], join="pay"),
    make_task("line", "sink", "flow://line", ["model.lines.ITEM -> sku"], ["result -> model.priced[]"]),
    make_task("pay", "sequential", "charge", ["model.parent.total -> amount", "model.tries -> tries"],
         ["result.amount -> model.paid"], next=["close"], exception="again"),
    make_task("again", "decision", "resilience.handler",
         ["error.code -> status", "model.tries -> attempt", "int(5) -> max_attempts", "int(300) -> delay"],
         ["result.attempt -> model.tries", "result.decision -> decision"], next=["@retry", "close"]),
    make_task("close", input=["model.id -> id", "model.paid -> paid", "model.tries -> tries", "model.priced -> lines"],
         output=["result -> output.body"], delay=200),
)  # fmt: skip
LINE = make_flow(
    make_task("price", "sequential", "lookup", ["input.body.sku -> sku", "f:length(input.body.sku) -> price"],
         ["f:defaultValue(model.parent.total, int(0)) -> model.before",
          "f:add(model.before, result.price) -> model.parent.total"], next=["reserve"]),
    make_task("reserve", "end", "lookup", ["input.body.sku -> held"], ["result -> output.body"]),
    id="line",
)  # fmt: skip


def load_order_app(directory, *, idempotent):
    write_app(directory, [ORDER, LINE])
    lookup = activity("lookup")(lambda body: body)
    return App.load(directory, [lookup, activity("charge", idempotent=idempotent)(lambda body: body)])


def build_result(request):
    body = unpack_value(request.body)
    busy = request.activity == "charge" and body.get("tries", 0) < 2
    return (
        ActivityResult(
            0, failure=ActivityFailure(f"simulated failure: tries is {body.get('tries', 0)}, below 2", 503)
        )
        if busy
        else ActivityResult(0, pack_value(body))
    )


def run_order_flow(app, crash_at=None, checkpoint=False):
    """Complete calls one at a time. Return the events, the call count per task and the suspension count."""
    finished = Counter()

    def assert_not_finished(request):
        assert not finished[request.idempotency_key], f"{request.step} had finished, and ran again"

    driver = app.driver(shards=2, call=assert_not_finished)
    driver.send("main", "o-1", {"lines": ["a", "bb", "ccc"]})
    steps = Counter()
    for point in count():
        if driver.events:
            assert driver.state("o-1")["runs"] == [] and not driver.dead_letters
            return driver.events, steps, point
        if point == crash_at:
            driver.restart(checkpoint)
        if driver.pending:
            request = min(driver.pending, key=lambda pending_request: pending_request.id)
            finished[request.idempotency_key] += 1
            steps[request.step] += 1
            driver.finish(request, build_result(request))
        else:
            driver.advance(301)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_crash_at_any_suspension_point_preserves_outputs(tmp_path, checkpoint):
    app = load_order_app(tmp_path, idempotent=True)
    events, steps, points = run_order_flow(app)
    expected = {"paid": 6, "tries": 2, "lines": [{"held": "a"}, {"held": "bb"}, {"held": "ccc"}]}
    assert events[0].data == expected | {"id": events[0].data["id"]}
    assert (steps, points) == ({"open": 1, "price": 3, "reserve": 3, "pay": 3}, 12)
    for point in range(points):
        assert run_order_flow(app, point, checkpoint) == (events, steps, points), point


@pytest.mark.parametrize("checkpoint", [False, True])
def test_in_flight_non_idempotent_call_is_not_repeated(tmp_path, checkpoint):
    charges = []
    driver = load_order_app(tmp_path, idempotent=False).driver(
        call=lambda request: (
            charges.append(request) if request.activity == "charge" else build_result(request)
        )
    )
    driver.send("main", "o-1", {"lines": ["a"]})
    driver.restart(checkpoint)
    driver.advance("5s")
    (waiting,) = driver.state("o-1")["runs"]
    assert (len(charges), driver.events, bool(waiting["attention"])) == (1, [], True)
    driver.repair("resolve", waiting["id"], ActivityResult(0, pack_value({"amount": 1})))
    assert driver.advance("1s")[0].data["paid"] == 1 and len(charges) == 1
