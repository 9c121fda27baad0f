"""Exact arithmetic on amounts: 64-bit integers, or decimals below one billion with up to six decimal places.

In that range, distinct decimals map to distinct doubles, so rounding each sum to six decimal places produces
the exact decimal result: 0.1 + 0.2 is 0.3.
"""

from __future__ import annotations

import math
from typing import TypeGuard

from streamflow._core.values.values import describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.program.library.builders import make_error

Amount = int | float

DECIMAL_PLACES = 6
MAX_FRACTIONAL = 10**9
MAX_INTEGER = 2**63


def is_number(value: object) -> TypeGuard[Amount]:
    return (
        math.isfinite(value) if type(value) is float else isinstance(value, int) and type(value) is not bool
    )


def validate_amount(value: object, subject: str = "the amount") -> Amount:
    """Return ``value`` rounded to six decimal places. Raises EvalError unless it is a non-negative number."""
    if type(value) is int and 0 <= value < MAX_INTEGER:
        return value
    if not is_number(value) or value < 0:
        raise make_error(
            "invalid_amount", f"{subject} must be a number that is not negative, not {describe_value(value)}"
        )
    return add_amounts(value, 0)


def add_amounts(left: Amount, right: Amount) -> Amount:
    if _is_integral(left) and _is_integral(right):
        total = int(left) + int(right)
        if -MAX_INTEGER <= total < MAX_INTEGER:
            return total
    elif max(abs(left), abs(right), abs(left + right)) < MAX_FRACTIONAL:
        rounded = round(left + right, DECIMAL_PLACES)
        return int(rounded) if _is_integral(rounded) else rounded
    message = ErrorMessage(
        "the amount {total} is out of range: expected a 64-bit integer, or a fractional amount below "
        "1,000,000,000; use a unit in which amounts are integers",
        total=left + right,
    )
    raise make_error("invalid_amount", message)


def _is_integral(value: Amount) -> bool:
    return isinstance(value, int) or value.is_integer()
