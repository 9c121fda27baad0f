"""Expression functions that convert the durations, timestamps and timeouts of steps to milliseconds."""

from __future__ import annotations

import math
from typing import Any

from streamflow._core.values.values import Duration, Timestamp, describe_value
from streamflow.durations import MAX_DURATION_MS, parse_time
from streamflow.program.library.amounts import is_number
from streamflow.program.library.builders import define_function, make_error


def convert_to_ms(seconds: Any) -> int:
    """Convert ``seconds`` to milliseconds, rounding up. A negative duration is clamped to 0."""
    if type(seconds) is Duration:
        seconds = seconds.nanos / 1e9
    if not is_number(seconds) or seconds * 1000 > MAX_DURATION_MS:
        message = f"expected a number of seconds, up to 1,000 years, not {describe_value(seconds)}"
        raise make_error("invalid_duration", message)
    return math.ceil(round(max(0, seconds) * 1000, 3))


def parse_time_ms(value: object) -> int:
    if type(value) is Timestamp:
        return value.millis
    if type(value) is not str:
        raise make_error(
            "invalid_time", f"expected a time such as 2026-03-01T09:00:00Z, not {describe_value(value)}"
        )
    try:
        return parse_time(value)
    except ValueError as error:
        raise make_error("invalid_time", str(error)) from None


build_duration_ms = define_function("process.duration_ms")(convert_to_ms)
build_time_ms = define_function("process.time_ms")(parse_time_ms)


@define_function("process.timeout_ms")
def compute_timeout_ms(seconds: Any) -> int | None:
    return None if seconds is None else convert_to_ms(seconds)


@define_function("process.deadline_ms")
def compute_deadline_ms(now_ms: int, timeout_ms: int | None) -> int | None:
    return None if timeout_ms is None else now_ms + timeout_ms


@define_function("process.remaining_ms")
def compute_remaining_ms(now_ms: int, deadline_ms: int | None) -> int | None:
    return None if deadline_ms is None else max(0, deadline_ms - now_ms)
