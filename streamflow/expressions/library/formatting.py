"""The ``format`` function of CEL's strings extension: ``"%s owes %.2f".format([name, amount])``."""

from __future__ import annotations

import re
from decimal import Decimal
from math import isfinite
from typing import Any

from streamflow._core.expressions.evaluator import Frame
from streamflow._core.expressions.standard import format_double
from streamflow._core.values.values import (
    MAX_DEPTH,
    Duration,
    Timestamp,
    TypeValue,
    UInt,
    get_type_name,
    raise_depth_limit_error,
)
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.functions import register_function

_CLAUSE = re.compile(r"%(?:\.([0-9]{1,3}))?(.?)", re.DOTALL)
_INTEGER_TYPES = (int, UInt)


def _compute_fuel(text: str) -> int:
    """Return the fuel for formatting one value as ``text``: a fixed cost, and one unit per 16 characters."""
    return 4 + len(text) // 16


def _format_value(frame: Frame, value: Any, depth: int = 0) -> str:
    if depth > MAX_DEPTH:
        raise_depth_limit_error()
    if type(value) is list:
        text = f"[{', '.join([_format_value(frame, item, depth + 1) for item in value])}]"
    elif type(value) is dict:
        entries = sorted(
            (_format_value(frame, key), _format_value(frame, item, depth + 1)) for key, item in value.items()
        )
        text = f"{{{', '.join([f'{key}: {item}' for key, item in entries])}}}"
    elif type(value) is float:
        text = format(Decimal(format_double(value)), "f")
    elif type(value) is bytes:
        text = value.decode(errors="replace")
    elif value is None or type(value) is bool:
        text = "null" if value is None else "true" if value else "false"
    elif type(value) in (str, int, UInt, Timestamp, Duration, TypeValue):
        text = str(value)
    else:
        raise TypeError(f"%s does not take {get_type_name(value)}")
    frame.consume_fuel(_compute_fuel(text))
    return text


def _format_clause(frame: Frame, verb: str, precision: str | None, value: Any) -> str:
    kind = type(value)
    if verb == "s" or (verb == "d" and kind in (*_INTEGER_TYPES, float)):
        return _format_value(frame, value)
    if verb in "fe" and kind in (*_INTEGER_TYPES, float):
        text = format(float(value), f".{precision or 6}{verb}") if isfinite(value) else format_double(value)
    elif (verb in "boxX" and kind in _INTEGER_TYPES) or (verb == "b" and kind is bool):
        text = format(value, verb)
    elif verb in "xX" and kind in (str, bytes):
        text = (value.encode() if kind is str else value).hex()
        text = text.upper() if verb == "X" else text
    else:
        raise TypeError(f"%{verb} does not take {get_type_name(value)}")
    frame.consume_fuel(_compute_fuel(text))
    return text


def _format_template(frame: Frame, template: str, values: list[Any]) -> str:
    used_count = 0

    def substitute_clause(clause: re.Match[str]) -> str:
        nonlocal used_count
        if clause[0] == "%%":
            frame.consume_fuel(1)
            return "%"
        if not clause[2] or clause[2] not in "sdfeboxX":
            raise ValueError(f'"{clause[0]}" is not one of %s %d %f %e %b %o %x %X %%')
        if used_count == len(values):
            raise IndexError(
                ErrorMessage(
                    "the format string has more specifiers than arguments ({count})", count=len(values)
                )
            )
        used_count += 1
        return _format_clause(frame, clause[2], clause[1], values[used_count - 1])

    return _CLAUSE.sub(substitute_clause, template)


register_function("format", _format_template, ["string, list -> string"], metered=True)
