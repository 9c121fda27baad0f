"""Tests of record creation, indexed queries, updates and balance adjustments."""

import random

import pytest

from streamflow._core.values.values import Timestamp
from streamflow.program.library import indexes, records
from tests.process.support import load_app, make_sequence, run_process, verify_process

MODEL = {"model_key": "{{ input.?model.orValue('card') }}"}
MATCH = {"match": "{{ input.match }}"}
PROCESSES = {
    "make": make_sequence({"type": "create_record", "fields": "{{ input.fields }}"} | MODEL),
    "change": make_sequence(
        {"type": "update_record", "record_id": "{{ input.id }}", "fields": "{{ input.fields }}"}
    ),
    "find": make_sequence(
        {
            "type": "find_record",
            "order_by": "{{ input.?order.orValue(null) }}",
            "limit": "{{ input.?limit.orValue(null) }}",
            "result_ids_var": "ids",
            "result_fields_var": "record",
        }
        | MODEL
        | MATCH
    ),
    "take": make_sequence({"type": "consume_record_balance", "amount": "{{ input.amount }}"} | MODEL | MATCH),
    "undo": make_sequence(
        {"type": "redeem_voucher", "code": "V"}, {"type": "restore_voucher", "result_var": "back"}
    ),
    "block": make_sequence(
        {"type": "update_record", "record_id": "{{ input.id }}", "fields": {"status": "blocked"}},
    ),
}


@pytest.fixture(params=[1, 3], ids=["one shard", "three shards"])
def driver(tmp_path, request):
    return load_app(tmp_path, PROCESSES).driver(shards=request.param)


def create_record(driver, model="card", **fields):
    driver.advance(1)
    result = run_process(driver, "make", model=model, fields=fields)
    return result if isinstance(result, str) else result["record_id"]


def test_created_record_has_defaults_and_timestamps(driver):
    identifier = create_record(driver, owner="ann", expires="2027-01-01T01:00:00+01:00")
    assert run_process(driver, "find", match={"expires": "2027-01-01T00:00:00Z"})["record"] == {
        "id": identifier,
        "created_at": "2026-01-01T00:00:00.001Z",
        "updated_at": "2026-01-01T00:00:00.001Z",
        "owner": "ann",
        "status": "active",
        "balance": 0,
        "expires": "2027-01-01T00:00:00Z",
        "extra": None,
    }
    assert run_process(driver, "find", match={"owner": "bob"}) == {
        "ids": [],
        "record_id": None,
        "record": None,
    }
    assert run_process(driver, "find", match={"id": identifier})["ids"] == [identifier]
    assert run_process(driver, "find", match={"id": identifier, "owner": "bob"})["ids"] == []


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, "invalid_field"),
        ({"owner": "a", "colour": 1}, "unknown_field"),
        ({"owner": "a", "balance": 1001}, "invalid_field"),
        ({"owner": "a", "balance": True}, "invalid_field"),
        ({"owner": "a", "expires": "soon"}, "invalid_field"),
    ],
)
def test_invalid_record_is_not_stored(driver, fields, code):
    assert create_record(driver, **fields) == code
    assert run_process(driver, "find", match={})["ids"] == []


@pytest.mark.parametrize(
    "query",
    [{"match": []}, {"match": {"extra": [1]}}, {"match": {}, "limit": 0}, {"match": {}, "order": "owner up"}],
)
def test_invalid_query_fails_step(driver, query):
    assert run_process(driver, "find", **query) in ("invalid_query", "invalid_value")


def test_record_key_is_unique_and_immutable(driver):
    assert create_record(driver, "voucher", code="V", balance=2.5) == "voucher:V"
    assert create_record(driver, "voucher", code="V") == "record_exists"
    assert run_process(driver, "change", id="voucher:V", fields={"code": "W"}) == "invalid_field"
    assert run_process(driver, "undo") == {
        "voucher": {"record_id": "voucher:V", "amount": 2.5, "balance": 0},
        "back": {"record_id": "voucher:V", "amount": 2.5, "balance": 2.5},
    }


def test_balance_adjustment_requires_unique_match(driver):
    first = create_record(driver, owner="ann", balance=0.3)
    for remaining in (0.2, 0.1, 0):
        taken = run_process(driver, "take", match={"owner": "ann"}, amount=0.1)
        assert taken == {"balance": {"record_id": first, "amount": 0.1, "balance": remaining}}
    assert run_process(driver, "take", match={"owner": "ann"}, amount=0.1) == "insufficient_balance"
    create_record(driver, owner="ann", balance=5)
    assert run_process(driver, "take", match={"owner": "ann"}, amount=0.1) == "record_ambiguous"


def test_owner_shard_revalidates_match_before_write(tmp_path):
    """Concurrent runs match the same card on its balance, and only one of them may update each card."""
    fan_out = [{"type": "emit_event", "event_type": "claim", "key": f"k{number}"} for number in range(8)]
    claim = {
        "type": "consume_record_balance",
        "model_key": "card",
        "match": {"balance": 10},
        "order_by": "created_at",
        "amount": 1,
    }
    driver = load_app(
        tmp_path, PROCESSES | {"go": make_sequence(*fan_out), "claim": make_sequence(claim)}
    ).driver(shards=3)
    cards = [create_record(driver, owner="ann", balance=10) for _ in range(5)]
    events = driver.send("go", "k", {})
    taken = [event.data["balance"] for event in events if event.type == "claim.completed"]
    assert sorted((adjustment["record_id"], adjustment["balance"]) for adjustment in taken) == [
        (card, 9) for card in sorted(cards)
    ]
    assert [event.data["code"] for event in events if event.type == "claim.failed"] == [
        "record_not_found"
    ] * 3


def test_random_queries_match_reference_model(driver):
    rng, rows = random.Random(3), {}

    def generate_fields():
        return {
            "owner": rng.choice(["ann", "an", "bob", "é", ""]),
            "status": rng.choice(["active", "blocked"]),
            "balance": rng.choice([-2, -0.5, 0, 1, 1.0, 1.5, 1000]),
        }

    for iteration in range(300):
        if (roll := rng.random()) < 0.3 or not rows:
            row = generate_fields()
            rows[create_record(driver, **row)] = row
        elif roll < 0.6:
            identifier, change = rng.choice(list(rows)), dict(rng.sample(list(generate_fields().items()), 2))
            assert run_process(driver, "change", id=identifier, fields=change) == {}
            rows[identifier] |= change
        else:
            match = dict(rng.sample(list(generate_fields().items()), rng.randint(0, 2)))
            order = rng.choice([[], ["balance"], ["-balance"], ["-owner", "balance"]])
            expected = [name for name, row in rows.items() if match.items() <= row.items()]
            for term in reversed(order):
                expected.sort(key=lambda name: rows[name][term.lstrip("-")], reverse=term[0] == "-")
            limit = rng.choice([None, 1, 5])
            assert (
                run_process(driver, "find", match=match, order=order, limit=limit)["ids"] == expected[:limit]
            )
        if iteration % 71 == 0:
            driver.restart(checkpoint=True)


def test_index_builds_incrementally_during_updates(tmp_path, monkeypatch):
    monkeypatch.setattr(records.functions, "INDEX_BUILD_BATCH_SIZE", 2)
    driver = load_app(tmp_path, PROCESSES).driver()
    cards = [create_record(driver, owner="ann") for _ in range(30)]
    assert driver.send("find", "slow", {"match": {"status": "active"}}) == []
    for card in (min(cards), max(cards)):
        assert run_process(driver, "block", id=card) == {}
        cards.remove(card)
    [completion] = driver.advance(5)
    assert completion.data["ids"] == cards


def test_new_version_indexes_existing_records(tmp_path):
    driver = load_app(tmp_path, PROCESSES).driver(shards=3)
    old = create_record(driver, owner="ann")
    find = {"type": "find_record", "model_key": "card", "match": {"owner": "ann"}, "result_ids_var": "ids"}
    driver.deploy(load_app(tmp_path, PROCESSES | {"by_owner": make_sequence(find)}).version)
    new = create_record(driver, owner="ann")
    assert run_process(driver, "by_owner")["ids"] == [old, new]


def test_exceeding_result_limit_fails_step(driver, monkeypatch):
    monkeypatch.setattr(records.functions, "MAX_RESULTS", 3)
    for _ in range(4):
        create_record(driver, owner="ann")
    assert run_process(driver, "find", match={}) == "too_many_records"


def test_index_entries_sort_in_value_order():
    values = [None, False, True, -1e300, -(2**63), -1.5, 0, 2**53, 2**53 + 1, 2**63 - 1, 1e300]
    values += [Timestamp(-5), Timestamp(3, 1), "", "\0", "a", "a\0", "ab", "é", "\U0001f600"]
    for index, expected in [("|x", values), ("|-x", values[::-1])]:
        record = {"id": "m:1", "model": "m", "created_at": Timestamp(0), "sequence": 1}
        entries = [indexes.build_entry_name(index, record | {"fields": {"x": value}}) for value in expected]
        assert entries == sorted(set(entries))


def test_unknown_balance_field_is_reported_at_compile_time(tmp_path):
    catalog = {"models": {"card": {"fields": {"credit": "number"}}}}
    refund = {"type": "restore_record_balance", "record_id": "{{ input.card }}", "amount": 1}
    [finding] = verify_process(tmp_path, make_sequence(refund), catalog)
    assert (finding.code, finding.message) == ("binding.unknown_field", 'no model has a field "balance"')
    assert finding.hint.startswith("name the balance with balance_field")
    assert not list(verify_process(tmp_path, make_sequence(refund | {"balance_field": "credit"}), catalog))


def test_internal_flows_are_not_counted_as_outcomes(driver):
    create_record(driver, owner="ann")
    assert run_process(driver, "take", match={"owner": "ann"}, amount=1) == "insufficient_balance"
    assert driver.outcomes == {"completed": 1, "failed": 1}
