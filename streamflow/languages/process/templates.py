"""Compiles CEL expressions over ``input`` and ``variables``, and strings with ``{{ CEL }}`` templates."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from streamflow._core.expressions.evaluator import Frame
from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import Duration, Timestamp
from streamflow.error_messages import ErrorMessage
from streamflow.expressions import cel, checker, types
from streamflow.expressions.errors import ExprError
from streamflow.expressions.lenient import allow_mixed_numbers
from streamflow.expressions.tree import Expr, Literal, Name, Span, find_free_names, substitute_names
from streamflow.program.library.builders import INPUT, KEY, NOW, RUN, define_function

VARIABLES = Name("variables")
FAILURE = Name("error")
"""The last error that was handled by ``on_failure`` or ``on_timeout``. Null until the first error."""

_TYPES = {
    "input": types.DYN,
    VARIABLES.name: types.make_map_type(types.STRING, types.DYN),
    FAILURE.name: types.DYN,
    "key": types.STRING,
    "run": types.STRING,
    "now": types.TIMESTAMP,
}
_TOKEN = re.compile(r"""\"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}]""", re.DOTALL)


@define_function("process.time")
def _to_timestamp(time_ms: int) -> Any:
    return Timestamp.from_millis(time_ms)


@define_function("process.text", metered=True)
def join_as_text(frame: Frame, *values: object) -> str:
    """Concatenate ``values``. Strings, timestamps and durations are written as text, other values as JSON."""
    texts = []
    for value in values:
        texts.append(str(value) if type(value) in (str, Timestamp, Duration) else to_json(value).decode())
        frame.consume_text_fuel(len(texts[-1]))
    return "".join(texts)


_SUBSTITUTIONS: dict[str, Expr] = {"input": INPUT, "key": KEY, "run": RUN, "now": _to_timestamp(NOW)}


def compile_expression(text: str) -> Expr:
    """Compile the CEL ``text``, which may be enclosed in ``{{ }}``. Raises ``ExprError`` if invalid."""
    if text.lstrip().startswith("{{"):
        spans = list(_iter_template_spans(text))
        start, end = spans[0]
        if text[end + 2 :].strip():
            raise ExprError(
                ErrorMessage("the field is a CEL expression: remove the {{{{ and }}}} delimiters"),
                (start - 2, start),
            )
        return _compile_span(text, (start, end))
    return _compile_span(text, (0, len(text)))


def compile_template(text: str) -> Expr:
    """Compile the template ``text``. Raises ``ExprError`` if invalid.

    If ``text`` is a single ``{{ }}``, the result has the type of the enclosed expression instead of string.
    """
    parts: list[Expr] = []
    position = 0
    for start, end in _iter_template_spans(text):
        if not parts and not text[: start - 2].strip() and not text[end + 2 :].strip():
            return _compile_span(text, (start, end))
        parts += [Literal(text[position : start - 2]), _compile_span(text, (start, end))]
        position = end + 2
    if not parts:
        return Literal(text)
    return join_as_text(*(part for part in (*parts, Literal(text[position:])) if part != Literal("")))


def _iter_template_spans(text: str) -> Iterator[Span]:
    """Yield the span inside each ``{{ }}`` in ``text``, skipping braces in string and map literals."""
    position = 0
    while (opening := text.find("{{", position)) >= 0:
        depth = 0
        for token in _TOKEN.finditer(text, opening + 2):
            if depth == 0 and text.startswith("}}", token.start()):
                break
            depth += {"{": 1, "}": -1}.get(token[0], 0)
        else:
            raise ExprError(
                ErrorMessage("unterminated template: {{{{ has no matching }}}}"), (opening, opening + 2)
            )
        yield opening + 2, token.start()
        position = token.start() + 2


def _compile_span(text: str, span: Span) -> Expr:
    start, end = span
    try:
        expr = allow_mixed_numbers(cel.parse(text[start:end]))
        for name in find_free_names(expr):
            if name.name not in _TYPES:
                message = f'"{name.name}" is not known: write input.{name.name} or variables.{name.name}'
                raise ExprError(message, name.span)
        if errors := checker.check_expression(expr, _TYPES).errors:
            raise errors[0]
    except ExprError as error:
        error.span = (start + error.span[0], start + error.span[1]) if error.span else span
        raise
    return substitute_names(expr, _SUBSTITUTIONS)
