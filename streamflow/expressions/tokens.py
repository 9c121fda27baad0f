"""The CEL tokenizer, which also decodes number, string and bytes literals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from streamflow.error_messages import ErrorMessage
from streamflow.expressions.errors import ExprError
from streamflow.expressions.tree import Span


class Token(NamedTuple):
    kind: str
    """One of ``name``, ``quoted``, ``int``, ``uint``, ``literal`` and ``end``, or an operator's text."""
    value: Any
    start: int
    end: int

    @property
    def span(self) -> Span:
        return self.start, self.end


_TOKEN = re.compile(
    r"""(?:[\s\ufeff\u200b]|//[^\n\r]*)*+(?:
      (?P<string>(?P<prefix>[bB][rR]?|[rR][bB]?)?(?P<quote>'''|\"\"\"|'|"))
    | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
    | (?P<double>[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)
    | (?P<int>(?:0[xX][0-9a-fA-F]+|[0-9]+)[uU]?)
    | (?P<quoted>`[^`\n\r]+`)
    | (?P<operator>&&|\|\||[<>=!]=|[-+*/%<>!?:.,()\[\]{}])
    | (?P<end>\Z)
    | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(?:([0-3][0-7]{2})|[xX]([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))", re.DOTALL
)
_LETTERS = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_WORDS = {"true": True, "false": False, "null": None}
_STRAY_HINTS = {
    "=": "write == to compare",
    "&": "write && for and",
    "|": "write || for or",
    "$": "names are written without $",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "use straight quotes"),
    **dict.fromkeys("\u2212\u2013\u2014", "use a plain minus sign"),
}


def tokenize(text: str, aliases: Mapping[str, str]) -> Iterator[Token]:
    """Yield the tokens of ``text``, then an ``end`` token. ``aliases`` replaces names, except after a dot."""
    position = 0
    after_dot = False
    while token_match := _TOKEN.match(text, position):
        kind = token_match.lastgroup or "end"
        start, position = token_match.span(kind)
        value: Any = token_match[kind]
        if kind == "name" and not after_dot:
            value = aliases.get(value, value)
            if value in _WORDS:
                kind = "literal"
                value = _WORDS[value]
            elif value == "in" or not value.isidentifier():
                kind = value
        elif kind == "operator":
            kind = value
        elif kind == "string":
            kind = "literal"
            (value, position) = _parse_string(text, token_match)
        elif kind == "double":
            kind = "literal"
            value = float(value)
            if value == float("inf"):
                raise ExprError(
                    ErrorMessage(
                        "this number is too large for a double: {literal} exceeds 1.8e308",
                        literal=text[start:position][:60],
                    ),
                    (start, position),
                )
        elif kind == "int":
            kind = "uint" if value[-1] in "uU" else "int"
            value = _parse_integer(value.rstrip("uU").lower())
        elif kind == "quoted":
            value = value[1:-1]
        elif kind == "stray":
            description = f'"{value}"' if value.isprintable() else f"U+{ord(value):04X}"
            raise ExprError(
                f"unexpected character {description}", (start, position), hint=_STRAY_HINTS.get(value)
            )
        yield Token(kind, value, start, position)
        if kind == "end":
            return
        after_dot = kind == "." or (after_dot and kind == "?")


def _parse_integer(digits: str) -> int:
    if digits.startswith("0x"):
        return int(digits, 16)
    # Truncating bounds the conversion time. Any 21-digit integer is already outside the 64-bit range.
    return int(digits.lstrip("0")[:21] or "0")


def _parse_string(text: str, opening: re.Match[str]) -> tuple[str | bytes, int]:
    """Return the value of the literal that starts with the match ``opening``, and the index after its end."""
    prefix = (opening["prefix"] or "").lower()
    quote = opening["quote"]
    start = opening.end()
    character_pattern = "." if len(quote) == 3 else r"[^\n\r]"
    step = character_pattern if "r" in prefix else rf"\\.|{character_pattern}"
    body = re.compile(rf"((?:(?!{quote})(?:{step}))*+){quote}", re.DOTALL).match(text, start)
    if body is None:
        raise ExprError(f"this string has no closing {quote}", opening.span("string"))
    binary = "b" in prefix
    chunks = []
    position = start
    try:
        for escape in () if "r" in prefix else _ESCAPE.finditer(text, *body.span(1)):
            chunks += [text[position : escape.start()].encode(), _decode_escape(escape, binary)]
            position = escape.end()
        data = b"".join([*chunks, text[position : body.end(1)].encode()])
    except UnicodeEncodeError as error:
        raise ExprError(
            ErrorMessage(
                "the string literal contains the unpaired surrogate U+{code_point:04X}",
                code_point=ord(error.object[error.start]),
            ),
            body.span(1),
        ) from None
    return data if binary else data.decode(), body.end()


def _decode_escape(escape: re.Match[str], binary: bool) -> bytes:
    octal, byte, short, long, letter = escape.groups()
    if letter in _LETTERS:
        return _LETTERS[letter].encode()
    if letter is None:
        code = int(octal, 8) if octal else int(byte or short or long, 16)
        if binary and (octal or byte):
            return bytes([code])
        if not binary and code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
            return chr(code).encode()
    hint = "for a backslash write \\\\, or use a raw string such as r'\\d+'" if letter else None
    raise ExprError(f"{escape[0]} is not a valid escape", escape.span(), hint=hint)
