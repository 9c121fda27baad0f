"""Tests the parsing and evaluation of HarnessXML expressions and templates."""

import pytest

from streamflow._core.values.values import EvalError
from streamflow.expressions.compiler import evaluate
from streamflow.languages.harness.expressions import parse_expression, parse_template


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7 / 2", 3.5),
        ("6 / 2", 3),
        ("1.5 * 2", 3),
        ("9007199254740993 + 0", 9007199254740993),
        ("-7 % 3", -1),
        ("1 + 2 * 3 - -1", 8),
        ("10 - 2 - 3", 5),
        ("1 == 1.0", True),
        ("'1' == 1", False),
        ("true == 1", False),
        ("null != 0", True),
        ("'a' < \"b\"", True),
        ("'a' + '}'", "a}"),
        ("null ?? 1 + 1", 2),
        ("0 ?? 1 / 0", 0),
        ("null ?? 3 > 2", True),
        ("not true == false", True),
        ("true or 1 / 0 > 0 and false", True),
        ("false && null", False),
        ("2 in [1, 2.0] and 'b' in 'abc'", True),
        ("[len('é😀'), len([]), empty(''), contains([[1]], [1])]", [2, 0, True, True]),
        ("[lower('É'), upper('é'), abs(-2), min(1, 0.5), max(1, 2)]", ["é", "É", 2, 0.5, 2]),
        ("[round(2.5), round(-2.5), round(2)]", [3, -3, 2]),
    ],
)
def test_expression_evaluates_to_expected_value(text, expected):
    assert repr(evaluate(parse_expression(f"${{{text}}}"))) == repr(expected)


@pytest.mark.parametrize(
    "text",
    [
        "'1' < 2",
        "null + 1",
        "null > 0",
        "'a' + 1",
        "true + 1",
        "1 / 0",
        "1 % 0",
        "1e308 * 10",
        "not 1",
        "null or true",
    ],
)
def test_invalid_operand_raises_without_coercion(text):
    with pytest.raises(EvalError) as raised:
        evaluate(parse_expression(text))
    assert raised.value.code == "HX-4106"


def test_template_interpolates_expressions_and_rejects_null():
    assert parse_template("costs $${x} and $5") == "costs ${x} and $5"
    assert evaluate(parse_template("${1 + 1}")) == 2
    assert evaluate(parse_template("${7 / 2} of ${[true, 'a']} $${}")) == '3.5 of [true,"a"] ${}'
    with pytest.raises(EvalError, match="null"):
        evaluate(parse_template("dear ${null}"))
