"""Checks each generator's expected output against an independent computation from its input bytes."""

import json
from collections import Counter
from random import Random
from statistics import mean

import msgspec
import pytest

from benchmarks.jobs import ledger, mapping, orders, saga

JOBS = [ledger.create_ledger_job(50), ledger.create_wide_job(1000), orders.ORDERS, mapping.MAPPING, saga.SAGA]


def generate_job_data(job, events, seed=7):
    chunks = list(job.generate(Random(seed), events))
    inputs = [record for chunk in chunks for record in chunk.inputs]
    job_output = Counter(
        normalize_output(kind, key, msgspec.to_builtins(data))
        for chunk in chunks
        for kind, outputs in chunk.outputs.items()
        for key, data in outputs
    )
    return inputs, job_output


def normalize_output(kind, key, data):
    return kind, key, json.dumps(data, sort_keys=True)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_input_is_determined_by_the_seed_and_varied(job):
    first, again, other = (
        [record[:3] for record in generate_job_data(job, 3000, seed)[0]] for seed in (1, 1, 2)
    )
    assert first == again != other
    values = [value for _, _, value in first]
    assert 2900 < len(values) < 3100
    assert {kind for kind, _, _ in first} == set(job.inputs)
    assert len({tuple(json.loads(value)) for value in values}) > 20
    assert len(set(map(len, values))) > 50
    assert 170 < mean(map(len, values)) < 230 or job is orders.ORDERS


def test_ledger_expected_output_matches_its_input():
    inputs, job_output = generate_job_data(ledger.create_ledger_job(500), 5000)
    accounts, expected, reasons = {}, Counter(), set()
    for _, key, value, _ in inputs:
        entry = json.loads(value)
        amounts = accounts.setdefault(key, [])
        faults = (
            entry["currency"] != "EUR",
            entry["amount"] > 49_500,
            sum(amounts) + entry["amount"] < -15_000,
        )
        reasons.add(faults)
        if any(faults):
            expected[
                normalize_output("ledger.declined", key, {"entry": entry["entry"], "amount": entry["amount"]})
            ] += 1
        else:
            amounts.append(entry["amount"])
            data = {"entry": entry["entry"], "count": len(amounts), "total": sum(amounts)}
            expected[normalize_output("ledger.posted", key, data)] += 1
    assert job_output == expected
    assert {(True, False, False), (False, True, False), (False, False, True)} <= reasons


def test_wide_opens_every_account_first():
    inputs, job_output = generate_job_data(ledger.create_wide_job(2000), 2000)
    assert len({key for _, key, _, _ in inputs}) == 2000
    assert {kind for kind, _, _ in job_output} == {"ledger.posted"}


def test_orders_expected_output_matches_its_input():
    inputs, job_output = generate_job_data(orders.ORDERS, 9000)
    times = [time_ms for *_, time_ms in inputs]
    assert times == sorted(times)
    seen, expected = {}, Counter()
    for kind, key, value, time_ms in inputs:
        seen.setdefault(key, {})[kind] = (time_ms, json.loads(value))
    for key, events in seen.items():
        placed_at, placed = events["order.placed"]
        if len(events) == 1:
            assert placed_at + 60_000 < times[-1]
            expected[normalize_output("order.expired", key, {})] += 1
            continue
        (paid_at, paid), (shipped_at, shipped) = events["order.paid"], events["order.shipped"]
        assert placed_at < paid_at < min(shipped_at, placed_at + 60_000)
        assert paid["amount"] == placed["total"]
        expected[normalize_output("order.confirmed", key, {"total": placed["total"]})] += 1
        expected[
            normalize_output(
                "order.completed", key, {"total": placed["total"], "carrier": shipped["carrier"]}
            )
        ] += 1
    assert job_output == expected
    assert 0.03 < sum(len(events) == 1 for events in seen.values()) / len(seen) < 0.07
