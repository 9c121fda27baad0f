"""Runs the conformance test cases of the CEL specification."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from streamflow._core.values.values import EvalError, TypeValue, UInt
from streamflow.expressions.cel import parse
from streamflow.expressions.checker import check_expression, infer_value_type
from streamflow.expressions.compiler import evaluate
from streamflow.expressions.errors import ExprError
from streamflow.expressions.tree import Literal, Name, rewrite_tree
from streamflow.expressions.types import is_assignable

KNOWN_FAILURES = (
    "parse/bytes_literals/triple_single_quoted_unescaped_punctuation",
    "parse/bytes_literals/triple_double_quoted_unescaped_punctuation",
    "string_ext/format/map support (all key types)",
)

READERS = {
    "nullValue": lambda _: None,
    "boolValue": bool,
    "int64Value": int,
    "uint64Value": lambda text: UInt(int(text)),
    "doubleValue": float,
    "stringValue": str,
    "bytesValue": b64decode,
    "typeValue": TypeValue,
    "listValue": lambda content: [decode_value(item) for item in content.get("values", [])],
    "mapValue": lambda content: {
        decode_value(entry["key"]): decode_value(entry["value"]) for entry in content.get("entries", [])
    },
}


def decode_value(value):
    [(kind, content)] = value.items()
    return READERS[kind](content)


def normalize_value(value):
    """Return a form of ``value`` that compares equal only if both types and values are equal."""
    if type(value) is list:
        return [normalize_value(item) for item in value]
    if type(value) is dict:
        return {repr(key): normalize_value(item) for key, item in value.items()}
    return repr(value)


def replace_literals_with_variables(expr, variables):
    """Move the literals of ``expr`` into ``variables``, which disables constant folding and specialized nodes."""

    def replace_literal(node, _):
        if isinstance(node, Literal):
            variables[name := f"${len(variables)}"] = node.value
            return Name(name)

    return rewrite_tree(expr, replace_literal)


@pytest.fixture(scope="module")
def cases(corpora):
    loaded_cases = [json.loads(line) for line in (corpora / "cel/cases.jsonl").read_bytes().splitlines()]
    assert len(loaded_cases) == 1606
    return loaded_cases


def collect_failures(cases, prepare):
    failed = {}
    for case in cases:
        variables = {name: decode_value(value) for name, value in case.get("bindings", {}).items()}
        try:
            actual = normalize_value(evaluate(prepare(parse(case["expr"]), variables), variables))
        except (EvalError, ExprError) as error:
            if "value" in case:
                failed[case["id"]] = f"{case['expr']} failed: {error}"
        else:
            if "value" not in case or actual != normalize_value(decode_value(case["value"])):
                failed[case["id"]] = f"{case['expr']} gave {actual}"
    return failed


def test_all_cases_pass_except_known_failures(cases):
    failed = collect_failures(cases, lambda expr, _: expr)
    assert failed.keys() == set(KNOWN_FAILURES), failed


def test_cases_pass_without_constant_folding(cases):
    failed = collect_failures(cases, replace_literals_with_variables)
    assert failed.keys() == set(KNOWN_FAILURES), failed


def test_checker_accepts_valid_cases_and_infers_their_types(cases):
    for case in cases:
        if "value" not in case or "bindings" in case:
            continue
        checked = check_expression(parse(case["expr"]), {})
        # Short-circuit operators can return a value even if an operand has a type error.
        assert not checked.errors or any(mark in case["expr"] for mark in ("||", "&&", ") ? ")), case["id"]
        assert is_assignable(infer_value_type(decode_value(case["value"])), checked.type), case["id"]


def test_known_failures_are_documented():
    page = (Path(__file__).parents[2] / "docs/expressions.md").read_text()
    assert [name for name in KNOWN_FAILURES if name not in page] == []
