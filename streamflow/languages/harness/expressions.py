"""Parses HarnessXML's `${...}` expressions to the shared expression tree.

A dotted reference is parsed as a single `Name`. Node ids may contain dots, so only `references.py`, which has
the document, can split a reference into node id, port and fields.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from streamflow.expressions.errors import ExprError
from streamflow.expressions.functions import register_function
from streamflow.expressions.tree import Call, Expr, Let, ListOf, Literal, Lookup, Name, make_call
from streamflow.findings import suggest_name
from streamflow.languages.harness.harness_functions import FUNCTIONS

MAX_NESTING = 32
MAX_OPERATORS = 100
"""The limit for one expression. It bounds the tree's depth, which grows with each chained operator."""
NULL = Literal(None)
DECLARATION_FUNCTIONS = ("artifact", "resource")

_TOKEN = re.compile(
    r"""\s*(?: (?P<number>[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)
             | (?P<name>\.?[A-Za-z_][A-Za-z0-9_.-]*)
             | (?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
             | (?P<symbol>[=!<>]=|&&|\|\||\?\?|\S) | (?P<end>$))""",
    re.VERBOSE | re.DOTALL,
)
_OPENING = re.compile(r"\$?\$\{")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_KEYWORD_LITERALS = {"true": True, "false": False, "null": None}
_ARITY = {
    **dict.fromkeys(("len", "empty", "lower", "upper", "abs", "round", *DECLARATION_FUNCTIONS), 1),
    **dict.fromkeys(("has", "contains", "min", "max"), 2),
}
_PRECEDENCE_LEVELS = ("or ||", "and &&", "== != < <= > >= in", "??", "+ -", "* / %")
_PRECEDENCE = {
    operator: level for level, operators in enumerate(_PRECEDENCE_LEVELS) for operator in operators.split()
}

for _name, _function in FUNCTIONS.items():
    register_function(f"harness.{_name}", _function)


def build_coalesce(value: Expr, fallback: Expr) -> Expr:
    temporary = Name("#held")
    return Let(
        temporary.name, value, make_call("_?_:_", make_call("_==_", temporary, NULL), fallback, temporary)
    )


def build_condition(expr: Expr) -> Expr:
    return make_call("harness.condition", expr)


def parse_expression(text: str) -> Expr:
    """Parse one expression. The enclosing `${` and `}` are optional."""
    start = len(text) - len(text.lstrip())
    if not text.startswith("${", start):
        return _Parser(text, 0).parse_until("")[0]
    expr, end = _Parser(text, start + 2).parse_until("}")
    if text[end:].strip():
        message = f'unexpected text "{text[end:].strip()}" after the expression'
        raise _create_syntax_error(message, (end, len(text)), "use a single ${...} for the entire value")
    return expr


def parse_template(text: str) -> Expr | str:
    """Parse text with embedded expressions. A single expression keeps its type; constant text returns a `str`."""
    parts: list[Expr | str] = []
    position = 0
    while opening := _OPENING.search(text, position):
        parts.append(text[position : opening.start()])
        if opening[0] == "$${":
            part: Expr | str = "${"
            position = opening.end()
        else:
            part, position = _Parser(text, opening.end()).parse_until("}")
        parts.append(part)
    parts = [part for part in (*parts, text[position:]) if part]
    if all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    items = tuple(Literal(part) if isinstance(part, str) else part for part in parts)
    return items[0] if len(items) == 1 else make_call("harness.interpolate", ListOf(items))


def _create_syntax_error(message: str, span: tuple[int, int], hint: str | None = None) -> ExprError:
    return ExprError(message, span, code="HX-3101", hint=hint)


def _build_binary_operation(operator: str, left: Expr, right: Expr) -> Expr:
    if operator in ("==", "!="):
        return make_call(f"_{operator}_", left, right)
    if operator == "??":
        return build_coalesce(left, right)
    if operator in ("and", "&&"):
        return make_call(
            "_?_:_", make_call("harness.boolean", left), make_call("harness.boolean", right), Literal(False)
        )
    if operator in ("or", "||"):
        return make_call(
            "_?_:_", make_call("harness.boolean", left), Literal(True), make_call("harness.boolean", right)
        )
    return make_call(f"harness.{operator}", left, right)


class _Token(NamedTuple):
    kind: str
    text: str
    span: tuple[int, int]


class _Parser:
    def __init__(self, text: str, position: int) -> None:
        self._text = text
        self._depth = 0
        self._operator_count = 0
        self._lookahead = _Token("", "", (position, position))
        self._consume_token()

    def parse_until(self, closing: str) -> tuple[Expr, int]:
        expr = self._parse_expression(0)
        return expr, self._expect_token(closing).span[1]

    def _consume_token(self) -> _Token:
        consumed = self._lookahead
        match = _TOKEN.match(self._text, consumed.span[1])
        assert match and match.lastgroup
        self._lookahead = _Token(match.lastgroup, match[match.lastgroup], match.span(match.lastgroup))
        return consumed

    def _expect_token(self, text: str) -> _Token:
        if self._lookahead.text != text:
            raise self._create_unexpected_token_error(
                self._lookahead, f'"{text}"' if text else "the end of the expression"
            )
        return self._consume_token()

    def _create_unexpected_token_error(self, token: _Token, expected: str) -> ExprError:
        hint = {
            "=": "compare with ==",
            "?": "the ternary operator is not supported: use a decision node",
        }.get(token.text)
        actual = f'"{token.text}"' if token.text else "the end of the expression"
        return _create_syntax_error(f"expected {expected}, but found {actual}", token.span, hint)

    def _parse_expression(self, min_precedence: int) -> Expr:
        left = self._parse_operand()
        while (level := _PRECEDENCE.get(self._lookahead.text, -1)) >= min_precedence:
            operator = self._consume_token()
            self._operator_count += 1
            if self._operator_count > MAX_OPERATORS:
                raise _create_syntax_error(
                    f'"{operator.text}" is operator number {self._operator_count} of the expression, '
                    f"which exceeds the limit of {MAX_OPERATORS} operators",
                    operator.span,
                    "use a transform node",
                )
            left = _build_binary_operation(operator.text, left, self._parse_expression(level + 1))
        return left

    def _parse_operand(self) -> Expr:
        token = self._consume_token()
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise _create_syntax_error(
                f"the expression's depth of {self._depth} exceeds the nesting limit of {MAX_NESTING}",
                token.span,
            )
        operand = self._parse_primary(token)
        self._depth -= 1
        if self._lookahead.kind == "name" and self._lookahead.text.startswith("."):
            return Lookup(operand, tuple(map(Literal, self._consume_token().text[1:].split("."))), NULL)
        return operand

    def _parse_primary(self, token: _Token) -> Expr:
        if token.text in ("not", "!"):
            return make_call("!_", make_call("harness.boolean", self._parse_operand()))
        if token.text == "-":
            return make_call("harness.-", Literal(0), self._parse_operand())
        if token.text == "(":
            return self.parse_until(")")[0]
        if token.text == "[":
            return ListOf(self._parse_list_until("]"))
        if token.kind == "number":
            if not math.isfinite(float(token.text)):
                raise _create_syntax_error(
                    f"the number {token.text} is outside the range of a double", token.span
                )
            return Literal(
                int(token.text) if token.text.isdigit() and len(token.text) < 19 else float(token.text)
            )
        if token.kind == "text":
            return Literal(re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token.text[1:-1]))
        if token.kind != "name" or token.text in _PRECEDENCE or "" in token.text.split("."):
            raise self._create_unexpected_token_error(token, "a value")
        if token.text in _KEYWORD_LITERALS:
            return Literal(_KEYWORD_LITERALS[token.text])
        return (
            self._parse_function_call(token)
            if self._lookahead.text == "("
            else Name(token.text, span=token.span)
        )

    def _parse_function_call(self, name: _Token) -> Expr:
        if name.text not in _ARITY:
            message = f'unknown function "{name.text}"'
            raise ExprError(message, name.span, code="HX-3105", hint=suggest_name(name.text, _ARITY))
        self._consume_token()
        args = self._parse_list_until(")")
        if len(args) != _ARITY[name.text]:
            raise _create_syntax_error(
                f"{name.text}() takes {_ARITY[name.text]} argument(s), not {len(args)}", name.span
            )
        return Call(f"harness.{name.text}", args, span=name.span)

    def _parse_list_until(self, closing: str) -> tuple[Expr, ...]:
        items: list[Expr] = []
        while self._lookahead.text != closing:
            if items:
                self._expect_token(",")
            items.append(self._parse_expression(0))
        self._consume_token()
        return tuple(items)
