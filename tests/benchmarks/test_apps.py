"""Checks that each benchmark app produces its job's expected output in the test driver."""

from datetime import UTC, datetime
from random import Random

import msgspec
import pytest

from benchmarks.dataset import Dataset
from benchmarks.jobs import ledger, mapping, orders, saga
from benchmarks.systems import APPS
from benchmarks.verification import RecordChecksum, compare_checksums
from streamflow import App

JOBS = [
    ledger.create_ledger_job(300),
    ledger.create_wide_job(1000),
    orders.ORDERS,
    mapping.MAPPING,
    saga.SAGA,
]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_app_emits_the_expected_output(job):
    dataset, chunks = Dataset(""), list(job.generate(Random(3), 2000))
    now = chunks[0].inputs[0][3]
    driver = App.load(APPS / job.name).driver(start=datetime.fromtimestamp(now / 1000, UTC).isoformat())
    for chunk in chunks:
        dataset.add_chunk(chunk)
        for kind, key, value, time_ms in chunk.inputs:
            driver.advance(time_ms - now)
            driver.send(kind, key.decode(), value)
            now = time_ms
    actual = {kind: RecordChecksum() for kind in job.outputs}
    for event in driver.events:
        actual[event.type].add_outputs(
            [event.key.encode()], [msgspec.convert(event.data, job.outputs[event.type])]
        )
    assert not driver.dead_letters
    compare_checksums(actual, dataset.answer)


def test_wide_account_has_one_pending_timer():
    driver = App.load(APPS / "wide").driver()
    for entry in range(2):
        driver.send(ledger.ENTRY, "a", {"entry": entry, "amount": 5, "currency": "EUR"})
    assert [timer["due"][:10] for timer in driver.state("a")["timers"]] == ["2026-01-31"]
