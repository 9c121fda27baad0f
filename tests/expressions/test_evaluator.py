"""Evaluator tests beyond the conformance cases: the engine's interface, limits and the lists extension."""

import copy
import random
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

from streamflow._core.expressions.evaluator import Constant, Frame
from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import ABSENT, EvalError, LimitError
from streamflow.expressions.cel import parse
from streamflow.expressions.compiler import Slots, compile_expr, evaluate
from streamflow.expressions.functions import FUNCTIONS, register_function
from streamflow.expressions.lenient import allow_mixed_numbers
from streamflow.expressions.tree import Let, Literal, Lookup, Name, make_call, make_record


def evaluate_text(text, /, **variables):
    return evaluate(parse(text), variables)


def compile_with_variables(expr, **variables):
    slots = Slots(variables)
    node = compile_expr(expr, slots)
    return node, [variables.get(name, ABSENT) for name in slots.names]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[1, 2, 3].slice(1, 3)", [2, 3]),
        ("[1, [2, [3]]].flatten()", [1, 2, [3]]),
        ("[1, [2, [3]]].flatten(9223372036854775807)", [1, 2, 3]),
        ("[1, 1.0, 1u, true, [2], [2.0], {'a': 1}, {'a': 1}].distinct()", [1, True, [2], {"a": 1}]),
        ("lists.range(3).reverse()", [2, 1, 0]),
        ("[2.5, 1, 3].sort()", [1, 2.5, 3]),
        ("['bb', 'c', 'a'].sortBy(s, size(s))", ["c", "a", "bb"]),
        ("['2h', '3m'].sortBy(s, duration(s))", ["3m", "2h"]),
        ("[[].first().orValue(0), [1, 2].last().value()]", [0, 2]),
        ("optional.unwrap([optional.of(1), optional.none()])", [1]),
        ("['a', 'b'].transformMapEntry(i, s, {s: i})", {"a": 0, "b": 1}),
        ("['a', 'b'].transformMap(i, s, i > 0, s)", {1: "b"}),
        ("['abc'.split(''), 'abc'.split('', 2), ''.split(',')]", [["a", "b", "c"], ["a", "bc"], [""]]),
        ("[1 in {true: 0}, true in {1: 0}, true in [1], {1: 0} == {true: 0}]", [False] * 4),
        ("[string(1e6), string(0.1), string(-1.0 / 0.0)]", ["1000000", "0.1", "-Infinity"]),
        ("[-7 / 2, -7 % 2, math.sqrt(9)]", [-3, -1, 3.0]),
        ("cel.bind(broken, 1 / 0, true ? 1 : broken)", 1),
    ],
)
def test_expression_evaluates_to_expected_value(text, expected):
    assert repr(evaluate_text(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.total", 'no such key "total"'),
        ("x.n.id", 'cannot read the field "id" of int'),
        ("x.items[-1]", "index -1 is outside a list of size 1"),
        ("x.n * 1.5", "cannot apply * to int and double; convert one with double() or int()"),
        ("'a' + 'b' + x.n + 'c'", "cannot apply + to string and int"),
        ("x.n > 'a'", "cannot compare int with string"),
        ("x.n.trim()", "trim does not take (int)"),
        ("x.n ? 1 : 2", "expected true or false, got int"),
        ("int('1_000')", 'cannot convert "1_000" to int'),
        ("[1, 'a'].sort()", "sort: cannot order int and string"),
        ("cel.bind(broken, x.n / 0, broken)", "division by zero: 1 / 0"),
        ("'a'.matches('(a)\\\\1')", 'matches: "(a)\\1" is not an RE2 pattern: invalid escape sequence: \\1'),
        ("size()", "size does not take 0 arguments; it takes (string) or (bytes) or (list) or (map)"),
    ],
)
def test_evaluation_error_states_cause(text, message):
    with pytest.raises(EvalError) as caught:
        evaluate_text(text, x={"n": 1, "items": [1]})
    assert str(caught.value) == message


@pytest.mark.parametrize("zone", ["Mars/Olympus", "Europe", "../zones", "", "25:00"])
def test_unknown_time_zone_raises_error(zone):
    with pytest.raises(EvalError, match="is not a time zone"):
        evaluate_text("timestamp(0).getHours(zone)", zone=zone)


def test_timestamps_agree_with_datetime():
    rng = random.Random(3)
    node, slots = compile_with_variables(parse("timestamp(text)"), text="")
    for _ in range(2000):
        since = timedelta(
            seconds=rng.randint(-62_000_000_000, 253_000_000_000), milliseconds=rng.randrange(1000)
        )
        zone = timezone(timedelta(minutes=rng.randint(-1439, 1439)))
        slots[0] = (datetime(1970, 1, 1, tzinfo=UTC) + since).astimezone(zone).isoformat()
        timestamp = node.evaluate(Frame(slots))
        assert timestamp.millis == since // timedelta(milliseconds=1)
        assert datetime.fromisoformat(str(timestamp)) == datetime.fromisoformat(slots[0])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "2026-03-01",
        "2026-02-29T00:00:00Z",
        "2026-03-01T09:00:00",
        "2026-03-01T09:00:00Z\0",
        "2026-13-01T00:00:00Z",
    ],
)
def test_malformed_timestamp_raises_error(text):
    with pytest.raises(EvalError, match="write it as in"):
        evaluate_text("timestamp(text)", text=text)


def test_lenient_numbers_mix_ints_and_doubles():
    expr = allow_mixed_numbers(
        parse("[n * 1.5, 0.5 + n, n / 2, 7.5 % n, math.round(n), 1u - n, s + s + 'c']")
    )
    assert repr(evaluate(expr, {"n": 3, "s": "a"})) == repr([4.5, 3.5, 1, 1.5, 3.0, -2, "aac"])
    with pytest.raises(EvalError, match="cannot apply"):
        evaluate(allow_mixed_numbers(parse("true + 1.0")))


@pytest.mark.parametrize(
    ("path", "expected"),
    [(("a", 0, "b"), None), (("a", 1), ABSENT), (("a", -1), ABSENT), (("a", "b"), ABSENT), ((7,), "seven")],
)
def test_lookup_returns_absent_or_default_for_missing_path(path, expected):
    variables = {"x": {"a": [{"b": None}], 7: "seven"}}
    steps = tuple(map(Literal, path))
    assert evaluate(Lookup(Name("x"), steps), variables) == expected
    assert evaluate(Lookup(Name("x"), steps, Literal(0)), variables) == (
        0 if expected is ABSENT else expected
    )


def test_or_else_catches_raised_error():
    failing = make_call("@raise", Literal("sold out"), Literal("STOCK"), Literal(409))
    assert evaluate(make_call("@or_else", failing, Literal(1))) == 1
    assert evaluate(make_call("@or_else", make_call("@absent"), Literal(1))) == 1
    assert evaluate(make_call("@or_else", Literal(None), failing)) is None
    with pytest.raises(EvalError, match="sold out") as caught:
        evaluate(Let("unused", failing, Literal(1)))
    assert (caught.value.code, caught.value.status) == ("STOCK", 409)


def test_host_functions_are_never_folded(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "test.next", None)  # Makes monkeypatch remove the entry after the test.
    del FUNCTIONS["test.next"]
    register_function("test.next", next, host=True)
    node, slots = compile_with_variables(make_call("test.next"))
    frame = Frame(slots, host=iter("ab"))
    assert [node.evaluate(frame), node.evaluate(frame)] == ["a", "b"]
    assert isinstance(compile_with_variables(parse("{'wait': duration('1m') + duration('1s')}"))[0], Constant)


@pytest.mark.parametrize(
    "expr",
    [
        parse("{'a\"é': x.n, 'b': [x, {'c': x.n > 0}, 1.5], ?'d': x.?missing, 'e': 'text,'}"),
        parse("{?'a': x.?missing}"),
        parse("cel.bind(y, x.n + 1, y > 1 ? {'y': y, x.n: [?x.?n]} : [y])"),
        make_record({"gone": Name("unset"), "kept": Name("x"), "also gone": make_call("@absent")}),
    ],
)
def test_direct_json_output_equals_serialized_value(expr):
    node, slots = compile_with_variables(expr, x={"n": 1})
    expected = to_json(node.evaluate(Frame(slots)))
    assert b"gone" not in expected
    assert node.to_json(Frame(slots), len(expected)) == expected
    with pytest.raises(LimitError):
        node.to_json(Frame(slots), len(expected) - 1)


@pytest.mark.parametrize(
    "text",
    [
        "x + [x[0]]",
        "[x, x + x, {'a': x}, x.filter(i, true), x.sortBy(i, i.n), x.distinct(), x.reverse()]",
        "cel.bind(y, x[0], x.map(i, [i, y]))",
        "x.exists(i, i.missing)",
        "x.map(i, [i, i.missing])",
        "x.all(k, i, i.n.trim() == '') || true",
        "cel.bind(y, x[0], y.missing)",
        "x[?0].optMap(i, i.missing)",
    ],
)
def test_evaluation_neither_mutates_nor_retains_inputs(text):
    items = [{"n": 2}, {"n": 1}]
    node, slots = compile_with_variables(parse(text), x=items)
    before = copy.deepcopy(slots), sys.getrefcount(items), sys.getrefcount(items[0])
    try:
        node.evaluate(Frame(slots))
    except EvalError as error:
        assert "missing" in str(error)
    assert (copy.deepcopy(slots), sys.getrefcount(items), sys.getrefcount(items[0])) == before


def build_doubling_expression(start, step, end):
    return f"cel.bind(v, {start}, " + f"cel.bind(v, {step}, " * 60 + end + ")" * 61


@pytest.mark.parametrize(
    "text",
    [
        "x.all(a, x.all(b, x.all(c, true)))",
        "x.exists(a, x.exists(b, b.missing)) || true",
        "x.map(a, x + [a])",
        "x.all(a, x.all(b, !(-1 in x)))",
        "lists.range(9223372036854775807)",
        "s.replace('', s)",
        "x.map(a, s).join()",
        "x.all(a, !s.matches('(a|b){900}c'))",
        "x.exists(a, 'a'.matches('(' + string(a)))",
        build_doubling_expression("s", "v + v", "v"),
        build_doubling_expression("x", "[v, v]", "v == v"),
        build_doubling_expression("x", "[v, v]", "v.flatten(99)"),
        build_doubling_expression("x", "[v, v]", "v.distinct()"),
        build_doubling_expression("x", "[v, v]", "'%s'.format([v])"),
    ],
    ids=lambda text: text[-30:],
)
def test_cost_limit_error_is_raised_and_not_caught_by_or_else(text):
    with pytest.raises(LimitError, match="cost limit"):
        evaluate(make_call("@or_else", parse(text), Literal(0)), {"x": list(range(2000)), "s": "a" * 100_000})


def test_ten_thousand_items_stay_within_cost_limit():
    lines = [{"sku": f"s{n % 5000}", "price": n} for n in range(10_000)]
    text = (
        "lines.filter(l, l.price >= 0 && l.sku.matches('^s[0-9]+$')).map(l, l.sku).distinct().sort().size()"
    )
    assert evaluate_text(text, lines=lines) == 5000


def test_integer_serialization_matches_python():
    edges = [sign * (10**power + step) for power in range(19) for step in (-1, 0, 1) for sign in (1, -1)]
    numbers = [*edges, -(2**63), 2**63 - 1, *range(0, 10**8, 9973)]
    assert [to_json(number) for number in numbers] == [b"%d" % number for number in numbers]
