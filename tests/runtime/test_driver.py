"""Tests that the in-memory driver behaves as a worker does."""

import pytest

from streamflow import App, activity
from streamflow.errors import CorruptLog
from tests.app.samples import write_app
from tests.faults.helpers import ORDERS


@pytest.mark.parametrize(
    ("limits", "expected_message"),
    [
        ({"heartbeat": "2s"}, "export sent no heartbeat within 2000 ms"),
        ({"heartbeat": "2s", "timeout": "5s"}, "export sent no heartbeat within 2000 ms"),
        ({"heartbeat": "5s", "timeout": "2s"}, "export exceeded its timeout of 2000 ms"),
    ],
)
def test_pending_call_fails_with_the_limit_that_expires_first(tmp_path, limits, expected_message):
    @activity(**limits)
    def export(body):
        raise AssertionError("the activity function was called, but the call must stay pending")

    write_app(tmp_path, {"job.wiring.yaml": "hook: job\nsteps: {done: {activity: export, input: {}}}"})
    driver = App.load(tmp_path, activities=[export]).driver(call=lambda _: None)
    driver.send("job", "k", {})
    assert driver.advance(1999) == []
    [failed] = driver.advance(1)
    assert (failed.type, failed.data["message"]) == ("job.failed", expected_message)


def test_restart_detects_a_missing_journal_entry():
    driver = App.load(ORDERS).driver()
    for key in "ab":
        driver.send("order.placed", key, {"customer": "c", "total": 40})
    del driver.log.journals[0].entries[1]
    with pytest.raises(CorruptLog, match="the journal lacks entries 2 to 2"):
        driver.restart()
