"""Parses ``loop.statement`` and ``loop.condition`` of a pipeline task."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from streamflow.definitions.documents import DocumentError
from streamflow.findings import Location
from streamflow.languages.eventscript.rule_parser import parse_path
from streamflow.languages.eventscript.rules import RESERVED, Path, RuleError

_KEY = r"model\.[^\s=<>();+]*[^\s=<>();+.-]"
_TERM = rf"{_KEY}|-?[0-9]{{1,18}}"
_WHILE = re.compile(rf"while\s*\(\s*({_KEY})\s*\)")
_FOR = re.compile(
    rf"for\s*\(\s*(?:({_KEY})\s*=\s*(-?[0-9]{{1,18}})\s*)?;?\s*({_TERM})\s*([<>]=?)\s*({_TERM})\s*;"
    rf"\s*(\+\+|--|)\s*({_KEY})\s*(\+\+|--|)\s*;?\s*\)"
)
_CONDITION = re.compile(rf"if[\s(]+({_KEY})[\s)]+(break|continue)")


class LoopInitializer(NamedTuple):
    variable: Path
    value: int


class LoopCondition(NamedTuple):
    """``if (flag) action``, where ``action`` is ``break`` or ``continue``."""

    flag: Path
    action: str


@dataclass(frozen=True, slots=True)
class ForLoop:
    """``for (start; left comparison right; counter += step)``."""

    start: LoopInitializer | None
    left: Path | int
    comparison: str
    right: Path | int
    counter: Path
    step: int


@dataclass(frozen=True, slots=True)
class Loop:
    for_loop: ForLoop | None = None
    while_flag: Path | None = None
    """The model variable that a ``while`` loop tests."""
    conditions: tuple[LoopCondition, ...] = ()


def parse_loop(
    statement: str | None, location: Location, conditions: list[str], conditions_location: Location
) -> Loop:
    try:
        exits = tuple(_parse_condition(text, conditions_location) for text in conditions)
        if statement is None:
            return Loop(conditions=exits)
        if flag := _WHILE.fullmatch(statement):
            return Loop(while_flag=parse_path(flag[1]), conditions=exits)
        return Loop(for_loop=_parse_for_loop(statement, location), conditions=exits)
    except RuleError as error:
        raise DocumentError(location, error.message, error.hint) from None


def _parse_condition(text: str, location: Location) -> LoopCondition:
    if not (match := _CONDITION.fullmatch(text)):
        hint = 'write "if (model.key) break" or "if (model.key) continue"'
        raise DocumentError(location, f'"{text}" is not a loop condition', hint)
    flag_text, action = match.groups()
    flag = _parse_writable_path(flag_text) if action == "continue" else parse_path(flag_text)
    return LoopCondition(flag, action)


def _parse_for_loop(text: str, location: Location) -> ForLoop:
    match = _FOR.fullmatch(text)
    if not match or bool(match[6]) == bool(match[8]):
        hint = 'write "for (model.n = 0; model.n < 3; model.n++)" or "while (model.key)"'
        raise DocumentError(location, f'"{text}" is not a loop statement', hint)
    first, value, left, comparison, right, before, counter, after = match.groups()
    if left == right or counter not in (left, right):
        message = f'the condition of "{text}" must compare the counter {counter} with a different operand'
        raise DocumentError(location, message)
    start = LoopInitializer(_parse_writable_path(first), int(value)) if first else None
    return ForLoop(
        start,
        _parse_term(left),
        comparison,
        _parse_term(right),
        _parse_writable_path(counter),
        1 if "+" in before + after else -1,
    )


def _parse_term(text: str) -> Path | int:
    return parse_path(text) if text.startswith("model.") else int(text)


def _parse_writable_path(text: str) -> Path:
    path = parse_path(text)
    if path.segments[1] in RESERVED:
        raise RuleError(f"{text} is a reserved state-machine key", "choose another name")
    return path
