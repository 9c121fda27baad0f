"""The list steps: query, filter, group_by, reduce and count."""

import random
from collections import defaultdict

import pytest

LINES = [{"kind": "a", "n": 1}, {"kind": "b", "n": 5}, {"kind": "a", "n": 9}, {"n": 2}]


@pytest.fixture
def run_list_step(start_handler):
    def run_step(step, items, name=None):
        name = name or step.partition(":")[0]
        driver = start_handler(f"{step}\nemit: {{event: out, fields: {{value: computed.{name}}}}}")
        events = driver.send("go", "k", {"items": items, "least": 2})
        return events[0].data["value"] if events else driver.dead_letters[0].message

    return run_step


@pytest.mark.parametrize(
    ("operation", "items", "expected"),
    [
        ("sum", [2**53, 1], 2**53 + 1),
        ("sum", [1, 0.5, {"value": 2, "score": 100}, {"score": 3}, "x", True, None], 6.5),
        ("min", [3, -1.5, 2], -1.5),
        ("max", [{"score": -3}, {"score": -2}], -2),
        ("count", ["a", None], 2),
        ("weighted_average", [{"score": 80, "weight": 3}, {"score": 61, "weight": 1}, {"score": 5}], 75.25),
        ("pick_or_average", [{"score": 50}, {"score": 90}], 90),
        *((operation, [], 0) for operation in ("sum", "min", "max", "count", "weighted_average")),
        ("sum", {"a": 1}, "expected a list, got map (in n#go)"),
    ],
)
def test_reduce_computes_each_operation(run_list_step, operation, items, expected):
    actual = run_list_step(f"reduce: {{items_from: payload.items, operation: {operation}}}", items)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("filter: item.n > payload.least", LINES[1:3]),
        ("filter: item.n > 1, count: true", 3),
        ("group_by: kind", {"a": 2, "b": 1, "unknown": 1}),
        ("select: [kind]", [{"kind": "a"}, {"kind": "b"}, {"kind": "a"}, {}]),
    ],
)
def test_query_filters_groups_and_selects_list_items(run_list_step, options, expected):
    assert run_list_step(f"query: {{entities: payload.items, {options}}}", LINES) == expected


def test_group_by_accepts_an_expression_key(run_list_step):
    step = "group_by: {items_from: payload.items, key: item.n % 2}"
    assert run_list_step(step, LINES) == {"1": LINES[:3], "0": LINES[3:]}


def test_chained_list_steps_match_reference_implementation(start_handler):
    driver = start_handler(
        """
        filter: {items_from: payload.items, condition: item.value >= payload.least, store_as: entity.kept}
        group_by: {items_from: entity.kept, key: kind}
        reduce: {items_from: entity.kept, operation: sum, store_as: computed.total}
        count: {items_from: entity.kept, condition: item.kind == 'a'}
        rules:
          - condition: computed.total >= 0
            emit: {event: out, fields: {groups: computed.group_by, total: computed.total, a: computed.count}}
        """,
        entities="e: {kept: array}",
    )
    rng = random.Random(6)
    for _ in range(100):
        items = [{"kind": rng.choice("abc"), "value": rng.randrange(100)} for _ in range(rng.randrange(20))]
        minimum = rng.randrange(100)
        filtered = [item for item in items if item["value"] >= minimum]
        groups = defaultdict(list)
        for item in filtered:
            groups[item["kind"]].append(item)
        expected = {
            "groups": dict(groups),
            "total": sum(item["value"] for item in filtered),
            "a": len(groups["a"]),
        }
        assert driver.send("go", "k", {"items": items, "least": minimum})[0].data == expected
