"""Tests of the CEL parser: precedence, source spans, syntax errors and limits."""

import random

import pytest

from streamflow._core.values.values import EvalError
from streamflow.expressions import tree
from streamflow.expressions.cel import MAX_LENGTH, MAX_NESTING, parse
from streamflow.expressions.checker import check_expression
from streamflow.expressions.compiler import evaluate
from streamflow.expressions.errors import ExprError
from streamflow.expressions.lenient import allow_mixed_numbers


def get_parse_error(text):
    with pytest.raises(ExprError) as caught:
        parse(text)
    return caught.value


@pytest.mark.parametrize(
    ("text", "grouped"),
    [
        ("a + b * c - d", "(a + (b * c)) - d"),
        ("a || b && c == d", "a || (b && (c == d))"),
        ("a && b || c && d", "(a && b) || (c && d)"),
        ("!a.b in c", "(!(a.b)) in c"),
        ("a ? b : c ? d : e", "a ? b : (c ? d : e)"),
        ("-a[0] % 2", "(-(a[0])) % 2"),
        ("a -1", "a - (1)"),
    ],
)
def test_operators_group_by_precedence(text, grouped):
    assert parse(text) == parse(grouped)


def test_spans_count_code_points():
    text = "'😀' + (a.b) * f(c[0])"
    assert [text[slice(*node.span)] for node, _ in tree.walk_tree(parse(text))] == [
        *(text, "'😀'", "(a.b) * f(c[0])", "a.b", "a", "f(c[0])", "c[0]", "c", "0")
    ]


@pytest.mark.parametrize(
    "text", ["\ufeffa > 1", "a\u00a0>\u00a01", "a\r\n\t> 1\r\n", "a // why\r\n> 1 // because", "a\u200b > 1"]
)
def test_unicode_whitespace_and_comments_are_ignored(text):
    assert parse(text) == parse("a > 1")


def test_aliases_do_not_apply_to_strings_or_fields():
    aliases = {"AND": "&&", "NOT": "!", "TRUE": "true"}
    assert parse("NOT a.AND AND 'AND' != a.?NOT AND TRUE", aliases) == parse(
        "!a.AND && 'AND' != a.?NOT && true"
    )


def test_variables_may_shadow_types_and_namespaces():
    assert evaluate(parse("[{'a': 1}].map(type, type.a)")) == [1]
    assert evaluate(parse("lists.size() + lists.range(2)[1]"), {"lists": [0]}) == 2
    assert [name.name for name in tree.find_free_names(parse("type(x) == int"))] == ["x"]


@pytest.mark.parametrize(
    ("text", "at", "message", "hint"),
    [
        (" ", " ", "the expression is empty", None),
        ("a >", ">", "expected a value, but the expression ends", None),
        ("a = 1", "=", 'unexpected character "="', "write == to compare"),
        ("a and b", "and", 'expected an operator or the end, found "and"', "write &&"),
        ("not a", "a", 'expected an operator or the end, found "a"', "write !"),
        ("a == \u201cx\u201d", "\u201c", 'unexpected character "\u201c"', "use straight quotes"),
        ("f(a b)", "b", 'expected "," or ")", found "b"', None),
        ("a == 'x\ny'", "'", "this string has no closing '", None),
        ("'\\ud800'", "\\ud800", "\\ud800 is not a valid escape", None),
        ("a.1", ".1", 'expected an operator or the end, found ".1"', None),
        (
            "9223372036854775808",
            "9223372036854775808",
            "this integer does not fit in 64 bits: 9223372036854775808",
            None,
        ),
        ("1e999", "1e999", "this number is too large for a double: 1e999 exceeds 1.8e308", None),
        ("if", "if", '"if" is a reserved word', None),
        ("a.all(x.y, true)", "x.y", "all needs a new variable's name here", None),
        ("a.map(x)", "a.map(x)", "write map as in items.map(x, ...)", None),
    ],
)
def test_syntax_error_has_span_message_and_hint(text, at, message, hint):
    error = get_parse_error(text)
    assert (text[slice(*error.span)], error.message, error.hint) == (at, message, hint)


NESTINGS = [
    lambda n: "(" * n + "x" + ")" * n,
    lambda n: "[" * n + "x" + "]" * n,
    lambda n: "{1:" * n + "x" + "}" * n,
    lambda n: "int(" * n + "x" + ")" * n,
    lambda n: "-" * n + "x",
    lambda n: "x" + "+x" * n,
    lambda n: "false?x:" * n + "x",
    lambda n: "cel.bind(y,-x," * (n - 1) + "int" + ")" * (n - 1),
    lambda n: "[1].map(y," * (n - 1) + "x" + ")" * (n - 1),
]


@pytest.mark.parametrize("nest", NESTINGS)
def test_maximum_nesting_is_accepted_and_deeper_nesting_rejected(nest):
    expr = allow_mixed_numbers(tree.substitute_names(parse(nest(MAX_NESTING - 1)), {"x": tree.Name("z")}))
    assert check_expression(expr, {}).errors or "int" in nest(2)
    assert evaluate(expr, {"z": 1}) is not None
    assert get_parse_error(nest(5000)).code == "LIMIT"


def test_length_is_limited_and_logical_chains_do_not_count_as_nesting():
    assert get_parse_error("1" + " " * MAX_LENGTH).code == "LIMIT"
    assert evaluate(parse(" || ".join(f"x == {n}" for n in range(1000))), {"x": 999}) is True


def test_random_text_is_rejected_or_evaluated():
    rng = random.Random(7)
    words = [
        *"()[]{}.,?:+-*/%<!'\"\\`",
        "x",
        "1",
        "2u",
        ".5",
        "&&",
        "in",
        "has",
        "map",
        "size",
        "b'a'",
        "null",
    ]
    parsed = 0
    for _ in range(20_000):
        text = "".join(rng.choices(words, k=rng.randint(1, 7)))
        try:
            expr = parse(text)
            parsed += 1
            check_expression(expr, {})
            evaluate(expr, {"x": {"x": [1]}})
        except ExprError as error:
            assert 0 <= error.span[0] < error.span[1] <= len(text), text
        except EvalError:
            pass
    assert parsed > 500
