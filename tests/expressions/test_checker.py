"""Tests of type inference, type errors, JSON Schema conversion and cost estimates."""

import pytest

from streamflow._core.expressions.evaluator import COST_LIMIT
from streamflow.expressions.cel import parse
from streamflow.expressions.checker import check_expression, estimate_cost
from streamflow.expressions.json_schema import convert_json_schema
from streamflow.expressions.lenient import allow_mixed_numbers
from streamflow.expressions.library import FUNCTIONS
from streamflow.expressions.types import BOOL, DYN, find_mismatches, is_assignable

ORDER = convert_json_schema(
    {
        "type": "object",
        "required": ["id", "total"],
        "properties": {
            "id": {"type": "string"},
            "total": {"type": "number"},
            "coupon": {"type": ["string", "null"]},
            "lines": {"type": "array", "maxItems": 200, "items": {"$ref": "#/$defs/line"}},
            "tags": {"type": "object", "additionalProperties": {"type": "boolean"}},
        },
        "$defs": {"line": {"properties": {"qty": {"type": "integer"}, "part": {"$ref": "#/$defs/line"}}}},
    }
)
SCOPE = {"order": ORDER, "any": DYN}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("order.coupon", "string or null"),
        ("order.?coupon.orValue('')", "string or null"),
        ("order.lines.map(l, l.qty * 2)", "list(int)"),
        ("order.lines[?0].qty", "optional(int)"),
        ("order.lines[0].part.anything", "dyn"),
        ("order.tags.filter(k, order.tags[k])", "list(string)"),
        ("order.tags.transformMap(k, v, size(k))", "map(string, int)"),
        ("order['total'] + order.total", "number"),
        ("any + 1", "int"),
        ("any + any", "dyn"),
        ("any.x > 1 ? 1 : 2.5", "number"),
        ("math.greatest(1, order.lines.size(), 3)", "int"),
        ("cel.bind(t, timestamp(order.id), t - t)", "duration"),
    ],
)
def test_checker_infers_result_type(text, expected):
    checked = check_expression(parse(text), SCOPE)
    assert (str(checked.type), checked.errors) == (expected, [])


@pytest.mark.parametrize(
    ("text", "at", "code", "message", "hint"),
    [
        ("ordr.id + 1", "ordr", "UNKNOWN_NAME", 'unknown name "ordr"', 'did you mean "order"?'),
        (
            "order.totl > 1",
            "order.totl",
            "UNKNOWN_FIELD",
            'order has no field "totl"',
            'did you mean "total"?',
        ),
        ("has(order.cupon)", None, "UNKNOWN_FIELD", 'order has no field "cupon"', 'did you mean "coupon"?'),
        ("len(any)", None, "UNKNOWN_FUNCTION", 'unknown function "len"', 'did you mean "size"?'),
        ("abs(any)", None, "UNKNOWN_FUNCTION", 'unknown function "abs"', 'did you mean "math.abs"?'),
        ("order.id.length", None, "TYPE_MISMATCH", 'order.id is string, which has no field "length"', "size"),
        ("order.id + 1", None, "TYPE_MISMATCH", "cannot apply + to string and int", "string()"),
        ("size(any) * 1.5", None, "TYPE_MISMATCH", "cannot apply * to int and double", "double()"),
        ("order.?id == 'a'", None, "TYPE_MISMATCH", "optional(string) is never equal to string", "orValue"),
        ("any && order.total", "order.total", "TYPE_MISMATCH", "expected bool, got number", None),
        ("order.lines['a']", "'a'", "TYPE_MISMATCH", "cannot index list(object) with string", None),
        ("order.id.all(c, c)", "order.id", "TYPE_MISMATCH", "all needs a list or a map, not string", None),
        ("order.total.trim()", None, "TYPE_MISMATCH", "trim does not take (number); it takes (string)", None),
        ("any + duration('7d')", "duration('7d')", "BAD_CONSTANT", "is not a duration", None),
        ("any.matches('(')", None, "BAD_CONSTANT", "is not an RE2 pattern", None),
        ("any.getHours('Paris')", None, "BAD_CONSTANT", "is not a time zone", None),
    ],
)
def test_single_defect_reports_single_error(text, at, code, message, hint):
    [error] = check_expression(parse(text), SCOPE).errors
    assert (text[slice(*error.span)], error.code) == (at or text, code)
    assert message in error.message
    assert hint in error.hint if hint else error.hint is None


def test_errors_are_sorted_by_source_position():
    errors = check_expression(parse("[f(a), order.b]"), SCOPE, BOOL).errors
    assert [error.code for error in errors] == [
        "TYPE_MISMATCH",
        "UNKNOWN_FUNCTION",
        "UNKNOWN_NAME",
        "UNKNOWN_FIELD",
    ]


def test_lenient_operator_errors_use_source_symbols():
    checked = check_expression(allow_mixed_numbers(parse("[math.floor(size(any)) * 2, order.id - 1]")), SCOPE)
    assert [error.message for error in checked.errors] == ["cannot apply - to string and int"]


def test_result_type_mismatches_against_schema_are_reported():
    actual = check_expression(
        parse("{'id': 7, 'coupon': null, 'lines': [{'qty': 1.5}], 'note': ''}"), {}
    ).type
    assert [(mismatch.path, mismatch.code) for mismatch in find_mismatches(actual, ORDER)] == [
        (("total",), "MISSING_FIELD"),
        (("id",), "TYPE_MISMATCH"),
        (("lines", "qty"), "TYPE_MISMATCH"),
        (("note",), "UNKNOWN_FIELD"),
    ]
    assert is_assignable(
        check_expression(parse("{'id': timestamp(0), 'total': 1, 'tags': {'a': true}}"), {}).type, ORDER
    )


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (True, "dyn"),
        ({"type": "object"}, "map(string, dyn)"),
        ({"enum": ["a", "b"]}, "string"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "int or null"),
        ({"type": ["string", "integer"]}, "dyn"),
        ({"$ref": "https://example.com/other"}, "dyn"),
        ({"type": "array", "items": 7, "maxItems": "many"}, "list"),
    ],
)
def test_json_schema_converts_to_type(schema, expected):
    assert str(convert_json_schema(schema)) == expected


def test_all_of_merges_fields():
    merged = convert_json_schema(
        {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}, "required": ["b"]}]}
    )
    assert (list(merged.fields), merged.required) == (["a", "b"], {"b"})


def test_cost_estimate_uses_schema_size_bounds():
    def estimate_nested_cost(source, depth):
        return estimate_cost(parse(f"{source}.all(x, " * depth + "true" + ")" * depth), SCOPE)

    assert (
        200 * 200
        < estimate_nested_cost("order.lines", 2)
        < COST_LIMIT
        < estimate_nested_cost("order.lines", 3)
    )
    assert estimate_nested_cost("any", 3) < COST_LIMIT < estimate_nested_cost("any", 4)
    assert estimate_nested_cost("lists.range(2000)", 2) > COST_LIMIT


def test_all_registered_signatures_parse():
    assert all(len(function.signatures) == len(function.signature_texts) for function in FUNCTIONS.values())
