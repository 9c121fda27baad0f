"""Tests of the results and errors of every `f:` plugin."""

import json
import random
from decimal import ROUND_HALF_UP, Decimal

import pytest

from streamflow import App
from streamflow.languages.eventscript.plugins import PLUGINS
from tests.eventscript.apps import make_mapping_flow, write_app

MIN_INT64 = -(2**63)
ABSENT = "<absent>"

RESULT_CASES = [
    ("text", [{"a": 1}], '{"a":1}'),
    ("text", [[1, "b", {"c": None}]], "[1, b, {c=null}]"),
    ("text", [0.00001, 1234567.0, True], ["1.0E-5", "1234567.0", "true"]),
    ("int", ["-12.9", 7.9, True, " 1"], [-12, 7, -1, -1]),
    ("long", ["9223372036854775808", "+5"], [-1, 5]),
    ("float", [16777217], 16777216.0),
    ("double", [" 1e3 ", 2, "1_0"], [1000.0, 2.0, -1.0]),
    ("boolean", ["TRUE", "yes"], [True, False]),
    ("binary", ["é"], "w6k="),
    ("b64", ["w6k"], "w6k="),
    ("length", ["é😀"], 2),
    ("length", [None], 0),
    ("add", [1, "2", 3], 6),
    ("add", [2**63 - 1, 1], MIN_INT64),
    ("add", [1, "0.5"], 1.5),
    ("subtract", [1, 2, 3], -4),
    ("multiply", [3, 2.0], 6.0),
    ("div", [-7, 2], -3),
    ("div", [7, 2, 1.0], 3.5),
    ("div", [MIN_INT64, -1], MIN_INT64),
    ("mod", [-7, 3], -1),
    ("mod", [MIN_INT64, -1], 0),
    ("mod", [7.5, 2], 1.5),
    ("increment", ["1.5"], 2.5),
    ("decrement", [0], -1),
    ("round", [1.005, 2], 1.01),
    ("round", [-2.5], -3.0),
    ("round", [7, 2], 7),
    ("round", [1e300, 400], 1e300),
    ("and", [True, "true", True, True, False], False),
    ("or", [False, "TRUE"], True),
    ("not", ["no"], True),
    ("eq", [[1, {"a": 2}], [1, {"a": 2}]], True),
    ("eq", [1, 1.0], False),
    ("eq", [[1], [True]], False),
    ("ne", [1, 1, 2], True),
    ("gt", [2**62 + 1, 2**62], True),
    ("lt", ["9", 10], True),
    ("ternary", [False, 1, None], ABSENT),
    ("isNull", [None], True),
    ("notNull", [0], True),
    ("concat", ["a", 1, None, 2.0, True, "b", "c"], "a1null2.0truebc"),
    ("substring", ["hello", 1, 3], "el"),
    ("substring", ["hello", "3"], "lo"),
    ("startsWith", ["Hello", "hE"], True),
    ("endsWith", [120, 20], True),
    ("includes", [["a", 1], "A"], False),
    ("includes", ["a"], False),
    ("isEmpty", [{}], True),
    ("getFirst", [[1, 2]], 1),
    ("getLast", [[1, 2]], 2),
    ("listOfMap", [{"in": {"a": [1, 2], "b": [3]}}], [{"a": 1, "b": 3}, {"a": 2}]),
    ("updateListOfMap", [[{"a": 1}], {"b": [2]}], [{"a": 1, "b": 2}]),
    ("updateListOfMap", [[{"a": 1}], {"b": [2, 3]}], []),
    ("removeKey", [[{"a": 1, "b": 2, "c": 3}, 4], "a", "b"], [{"c": 3}, 4]),
    ("removeKey", ["text", "a"], ABSENT),
    ("uniqueSet", [[1, True, 1.0, 1, {"a": [1]}, {"a": [1]}]], [1, True, 1.0, {"a": [1]}]),
    ("now", ["ms"], 1767225600000),
    ("now", ["local"], "2026-01-01 01:00"),
    ("dateTime", [], "2026-01-01T01:00:00+01:00[Europe/Paris]"),
    (
        "dateTime",
        ["EEEE, d MMM yy 'at' h:mm a XXX z", "America/New_York"],
        "Wednesday, 31 Dec 25 at 7:00 PM -05:00 EST",
    ),
    ("dateTime", ["yyyyMMdd''HHmmss.SSSZ", "+05:30"], "20260101'053000.000+0530"),
    ("parseDate", ["4 July 2026", "d MMMM yyyy"], "2026-07-03T22:00:00Z"),
    ("parseDate", ["20260231", "yyyyMMdd; local"], "2026-02-28 00:00"),
    ("parseDateTime", ["1/2/26 12:05:09.250 AM", "M/d/yy hh:mm:ss.SSS a; local"], "2026-01-02 00:05:09.250"),
    ("parseDateTime", ["2026-01-02T10:00", "yyyy-MM-dd'T'HH:mm[:ss]"], "2026-01-02T09:00:00Z"),
    ("defaultValue", [None, 0], 0),
    ("defaultValue", [False, 1], False),
    ("validate", [50, "qty; Integer; 1; 50; required"], 50),
    ("validate", [None, "qty; Integer; required; evaluate"], False),
    ("validate", [[], "items; List; 1"], []),
    ("setConfig", [" ", 1], False),
]
ERROR_CASES = [
    ("add", [1, None], "Cannot convert the object to a number: null"),
    ("add", [1, True], "Cannot convert the object to a number: true"),
    ("add", [1], "f:add takes at least 2 arguments, not 1"),
    ("mod", [1, 0.0], "Division By Zero"),
    ("round", [1.5, -1], "whole number >= 0"),
    ("not", [1], "Cannot convert input to boolean: 1"),
    ("b64", ["*"], 'f:b64 is invalid base64 text: "*"'),
    ("substring", ["abc", 2, 9], "out of bounds: [2, 9]"),
    ("isEmpty", [None], "cannot be null"),
    ("getFirst", [[]], "cannot be empty"),
    ("now", ["later"], 'Unsupported output type "later". Supported types are: iso, local, ms'),
    ("dateTime", ["yyyy", "Mars/Base"], "Unknown time-zone ID"),
    ("dateTime", ["yyyy-MM-ddTHH"], "Unknown pattern letter: T"),
    ("parseDate", ["13/13/2026", "MM/dd/yyyy"], "could not be parsed"),
    ("parseDateTime", ["2026-01-01", "yyyy-MM-dd"], "could not be parsed"),
    ("validate", [True, "qty; Integer"], "Expect qty as Integer, Actual: Boolean"),
    ("validate", [1, "qty; Number"], "'Number' is not supported"),
]


@pytest.fixture(scope="module")
def call_plugin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugins")
    signatures = sorted({(name, len(args)) for name, args, _ in RESULT_CASES + ERROR_CASES} | {("uuid", 0)})
    flows = [
        make_mapping_flow(
            f"f:{name}({', '.join(f'input.body[{index}]' for index in range(count))}) -> v",
            id=f"{name}{count}",
        )
        for name, count in signatures
    ]
    write_app(directory, flows, options={"timezone": "Europe/Paris"})
    driver = App.load(directory).driver()
    return lambda name, args: driver.send(f"{name}{len(args)}", "k", args)[0].data


@pytest.mark.parametrize(("name", "args", "expected"), RESULT_CASES)
def test_plugin_returns_expected_value(call_plugin, name, args, expected):
    assert json.dumps(call_plugin(name, args).get("v", ABSENT)) == json.dumps(expected)


@pytest.mark.parametrize(("name", "args", "message"), ERROR_CASES)
def test_plugin_rejects_invalid_arguments(call_plugin, name, args, message):
    failed = call_plugin(name, args)
    assert failed["code"] == "400" and message in failed["message"]


def test_cases_cover_every_plugin(call_plugin):
    assert call_plugin("uuid", []) != call_plugin("uuid", [])
    assert {name for name, _, _ in RESULT_CASES} | {"uuid"} == set(PLUGINS) and len(PLUGINS) == 47


def test_round_is_decimal_half_up(call_plugin):
    rng = random.Random(1)
    for _ in range(2000):
        number = Decimal(rng.randrange(-(10**13), 10**13) // 10 ** rng.randrange(12) * 5).scaleb(
            -rng.randrange(8)
        )
        places = rng.randrange(7)
        expected = float(number.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP))
        assert call_plugin("round", [float(number), places])["v"] == expected, (number, places)
