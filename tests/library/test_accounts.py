"""Tests of account reservations and exact amount arithmetic."""

import random
from decimal import Decimal

import pytest

from streamflow._core.values.values import EvalError
from streamflow.program.library.amounts import add_amounts, validate_amount
from tests.process.support import filter_events, get_outcome, load_app, make_sequence, run_process

RESERVE = {
    "type": "reserve",
    "account_key": "{{ input.account }}",
    "amount": "{{ input.amount }}",
    "limit": 100,
}
BY_ID = {"reservation_id": "{{ input.id }}"}
PROCESSES = {
    "hold": make_sequence(RESERVE | {"unit": "{{ input.?unit.orValue('kWh') }}"}),
    "part": make_sequence({"type": "partial_commit", "amount": "{{ input.amount }}"} | BY_ID),
    "all": make_sequence({"type": "commit"} | BY_ID),
    "some": make_sequence({"type": "commit", "amount": "{{ input.amount }}"} | BY_ID),
    "free": make_sequence({"type": "release"} | BY_ID),
    "tidy": make_sequence(RESERVE, {"type": "commit", "amount": 1}, {"type": "release"}),
    "break": make_sequence(
        RESERVE,
        {"type": "partial_commit", "amount": 10},
        {"type": "wait", "seconds": 60},
        {"type": "set_variable", "name": "x", "expression": "input.missing"},
    ),
}


@pytest.fixture
def driver(tmp_path):
    return load_app(tmp_path, PROCESSES).driver(shards=3)


def assert_available(driver, account, amount):
    assert (
        run_process(driver, "hold", account=account, amount=float(amount) + 0.000001) == "insufficient_funds"
    )
    if amount:
        run_process(
            driver,
            "free",
            id=run_process(driver, "hold", account=account, amount=float(amount))["reservation_id"],
        )


def test_failed_run_releases_remaining_reservation(driver):
    driver.send("break", "k", {"account": "a:b", "amount": 70})
    assert_available(driver, "a:b", 30)
    released, failed = driver.advance("61s")
    assert (released.type, released.key, released.data["amount"]) == ("reservation.released", "k", 60)
    assert (failed.type, failed.data["step"]) == ("break.failed", "n3")
    assert_available(driver, "a:b", 90)


def test_cancelled_run_releases_remaining_reservation(driver):
    driver.send("break", "k", {"account": "a", "amount": 70})
    events = driver.repair("cancel", driver.state("k")["runs"][0]["id"])
    assert [event.type for event in events] == ["reservation.released", "break.failed"]
    assert_available(driver, "a", 90)


def test_rejected_reservation_releases_nothing_and_creates_account(driver):
    assert run_process(driver, "break", account="a", amount=101) == "insufficient_funds"
    assert filter_events(driver, "reservation.released") == []
    assert_available(driver, "a", 100)


def test_commit_releases_uncommitted_remainder(driver):
    assert "reservation_id" in run_process(driver, "tidy", account="a", amount=50)
    assert_available(driver, "a", 99)


def test_unit_mismatch_fails_reservation(driver):
    run_process(driver, "hold", account="a", amount=1)
    assert run_process(driver, "hold", account="a", amount=1, unit="EUR") == "unit_mismatch"


@pytest.mark.parametrize("amount", [0, -1, "5", None, True, 1e-9, 1e300])
def test_invalid_amount_fails_step(driver, amount):
    assert run_process(driver, "hold", account="a", amount=amount) == "invalid_amount"


def test_random_operations_match_decimal_arithmetic(driver):
    rng = random.Random(5)
    available, held = dict.fromkeys("abc", Decimal(100)), {}
    for iteration in range(600):
        key, amount = f"k{iteration}", Decimal(rng.randint(1, 900)) / 100
        action = rng.choice(["hold", "hold", "part", "all", "some", "free"]) if held else "hold"
        if action == "hold":
            account = rng.choice("abc")
            result = run_process(driver, "hold", key, account=account, amount=float(amount))
            assert (result == "insufficient_funds") == (amount > available[account])
            if amount <= available[account]:
                available[account] -= amount
                held[result["reservation_id"]] = amount
            continue
        identifier = rng.choice(list(held))
        result = get_outcome(driver.send(action, key, {"id": identifier, "amount": float(amount)}), action)
        if action in ("part", "some") and amount > held[identifier]:
            assert result == "exceeds_hold"
            continue
        assert result == {}
        held[identifier] -= {"all": held[identifier], "free": 0}.get(action, amount)
        if action != "part":
            available[identifier[0]] += held.pop(identifier)
        if iteration % 97 == 0:
            driver.restart(checkpoint=rng.random() < 0.5)
    for account, amount in available.items():
        assert_available(driver, account, amount)


def test_sums_are_exact_within_documented_range():
    rng = random.Random(1)
    for _ in range(20_000):
        left, right = (Decimal(rng.randrange(5 * 10 ** rng.randint(1, 14))) / 10**6 for _ in range(2))
        assert (
            Decimal(repr(add_amounts(validate_amount(float(left)), -validate_amount(float(right)))))
            == left - right
        )
        assert Decimal(repr(add_amounts(float(left), float(right)))) == left + right
    assert add_amounts(2**62, 1) == 2**62 + 1
    for left, right in [(2**62, 2**62), (10**9, 0.5)]:
        with pytest.raises(EvalError):
            add_amounts(left, right)
