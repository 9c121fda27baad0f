"""CEL's string functions and its strings extension. Indexes count Unicode code points."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from streamflow._core.expressions.evaluator import Frame
from streamflow._core.expressions.standard import NATIVES
from streamflow._core.values.values import describe_value, get_type_name
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.functions import register_function

# The characters with Unicode's White_Space property. `str.strip()` would also remove \x1c to \x1f.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_FUEL_PER_BAD_PATTERN = 10_000  # RE2 may compile for a millisecond before it rejects a pattern.
_QUOTED = str.maketrans(
    {char: "\\" + letter for char, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
)


def _check_index(text: str, index: int) -> int:
    if not 0 <= index <= len(text):
        raise IndexError(f"index {index} is outside a string of size {len(text)}")
    return index


def _get_char(text: str, index: int) -> str:
    return text[_check_index(text, index) : index + 1]


def _find_first_index(text: str, part: str, start: int = 0) -> int:
    return text.find(part, _check_index(text, start))


def _find_last_index(text: str, part: str, start: int | None = None) -> int:
    if start is not None:
        text = text[: _check_index(text, start) + len(part)]
    # `rfind` has quadratic worst-case time, so search the reversed text with `find`.
    reverse_index = text[::-1].find(part[::-1])
    return reverse_index if reverse_index < 0 else len(text) - len(part) - reverse_index


def _get_substring(text: str, start: int, end: int | None = None) -> str:
    if end is not None and _check_index(text, end) < start:
        raise IndexError(f"the start {start} is after the end {end}")
    return text[_check_index(text, start) : end]


def _replace_substring(frame: Frame, text: str, old: str, new: str, limit: int = -1) -> str:
    count = text.count(old)
    frame.consume_text_fuel(len(text) + len(new) * (count if limit < 0 else min(count, limit)))
    return text.replace(old, new, limit)


def _split_string(frame: Frame, text: str, separator: str, limit: int = -1) -> list[str]:
    count = text.count(separator) + 1 if separator else len(text)
    count = count if limit < 0 else min(count, limit)
    frame.consume_fuel(count)
    if count == 0:
        return []
    return text.split(separator, count - 1) if separator else [*text[: count - 1], text[count - 1 :]]


def _join_strings(frame: Frame, items: list[Any], separator: str = "") -> str:
    for item in items:
        if type(item) is not str:
            raise TypeError(
                ErrorMessage("each list item must be a string, not {actual}", actual=get_type_name(item))
            )
    frame.consume_text_fuel(sum(map(len, items)) + len(separator) * len(items))
    return separator.join(items)


@lru_cache(maxsize=128)
def compile_pattern(pattern: str) -> Any:
    """Compile ``pattern`` with RE2, for matching UTF-8 bytes. Raises ``ValueError`` if it is invalid."""
    # Imported lazily to reduce start-up time, because few apps use regular expressions.
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = 1 << 20
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:100]
        raise ValueError(f"{describe_value(pattern)} is not an RE2 pattern: {cause}") from None


def _matches_pattern(frame: Frame, text: str, pattern: str) -> bool:
    try:
        compiled = compile_pattern(pattern)
    except ValueError:
        frame.consume_fuel(_FUEL_PER_BAD_PATTERN)
        raise
    size = compiled.programsize
    # In the worst case, RE2 executes every instruction of the program for every input byte.
    frame.consume_fuel(size + len(text) * size // 256)
    return compiled.search(text.encode()) is not None


register_function("size", NATIVES["size"], [f"{kind} -> int" for kind in ("string", "bytes", "list", "map")])
for _name in ("startsWith", "endsWith", "contains"):
    register_function(_name, NATIVES[_name], ["string, string -> bool"])
for _name in ("lowerAscii", "upperAscii"):
    register_function(_name, NATIVES[_name], ["string -> string"])
register_function("matches", _matches_pattern, ["string, string -> bool"], metered=True)
register_function("charAt", _get_char, ["string, int -> string"])
register_function("indexOf", _find_first_index, ["string, string -> int", "string, string, int -> int"])
register_function("lastIndexOf", _find_last_index, ["string, string -> int", "string, string, int -> int"])
register_function("substring", _get_substring, ["string, int -> string", "string, int, int -> string"])
register_function(
    "replace",
    _replace_substring,
    ["string, string, string -> string", "string, string, string, int -> string"],
    metered=True,
)
register_function(
    "split",
    _split_string,
    ["string, string -> list(string)", "string, string, int -> list(string)"],
    metered=True,
)
register_function(
    "join", _join_strings, ["list(string) -> string", "list(string), string -> string"], metered=True
)
register_function("trim", lambda text: text.strip(_SPACES), ["string -> string"])
register_function("strings.quote", lambda text: f'"{text.translate(_QUOTED)}"', ["string -> string"])
