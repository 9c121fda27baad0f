"""The compile-time error of an expression. Run-time failures raise ``EvalError`` instead."""

from __future__ import annotations

from streamflow.expressions.tree import Span


class ExprError(Exception):
    def __init__(
        self, message: str, span: Span | None = None, code: str = "SYNTAX", hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.code = code
        self.hint = hint
