"""CEL's duration parser and its accessors for the components of timestamps and durations."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache, partial

from streamflow._core.values.values import Duration, Timestamp, describe_value
from streamflow.expressions.functions import register_function

_NANOS = {"ns": 1, "us": 10**3, "\xb5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9}
_NANOS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_TERM = re.compile(rf"(?=\.?[0-9])([0-9]{{0,30}})(?:\.([0-9]{{0,30}}))?({'|'.join(_NANOS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_TERM.pattern}){{1,16}})")
_OFFSET = re.compile(r"([-+]?)([01]?[0-9]|2[0-3]):([0-5][0-9])")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

TIMESTAMP_ACCESSORS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda date_time: date_time.year,
    "getMonth": lambda date_time: date_time.month - 1,
    "getDate": lambda date_time: date_time.day,
    "getDayOfMonth": lambda date_time: date_time.day - 1,
    "getDayOfWeek": lambda date_time: date_time.isoweekday() % 7,
    "getDayOfYear": lambda date_time: date_time.timetuple().tm_yday - 1,
    "getHours": lambda date_time: date_time.hour,
    "getMinutes": lambda date_time: date_time.minute,
    "getSeconds": lambda date_time: date_time.second,
    "getMilliseconds": lambda date_time: date_time.microsecond // 1000,
}
_UNITS = {"getHours": "h", "getMinutes": "m", "getSeconds": "s", "getMilliseconds": "ms"}


def _parse_duration(text: str | Duration) -> Duration:
    if isinstance(text, Duration):
        return text
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{describe_value(text)} is not a duration: use h, m, s, ms, us and ns, as in 1h30m")
    nanos = sum(
        int(integer_digits + fraction_digits) * _NANOS[unit] // 10 ** len(fraction_digits)
        for integer_digits, fraction_digits, unit in _TERM.findall(text)
    )
    return Duration(-nanos if text[0] == "-" else nanos)


@lru_cache(maxsize=256)
def find_zone(name: str) -> tzinfo:
    """Return the time zone for an IANA name or UTC offset. Raises ``ValueError`` if ``name`` is neither.

    Zone rules are read from the tzdata package instead of the system, so that all workers use the same rules.
    """
    if offset := _OFFSET.fullmatch(name):
        span = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-span if offset[1] == "-" else span)
    # Imported lazily to reduce start-up time, because few apps use named time zones.
    from importlib.resources import files
    from zoneinfo import ZoneInfo

    if re.fullmatch(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,2}", name, re.ASCII):
        rules = files("tzdata").joinpath(f"zoneinfo/{name}")
        if rules.is_file():
            with rules.open("rb") as stream:
                return ZoneInfo.from_file(stream, name)
    raise ValueError(f"{describe_value(name)} is not a time zone: write it as in Europe/Paris or +01:00")


def _get_time_component(name: str, value: Timestamp | Duration, zone: str | None = None) -> int:
    if isinstance(value, Duration):
        count = abs(value.nanos) // _NANOS[_UNITS[name]]
        if name == "getMilliseconds":
            count %= 1000  # CEL returns only the sub-second part in milliseconds, but totals in other units.
        return -count if value.nanos < 0 else count
    date_time = _EPOCH + timedelta(0, value.seconds, value.nanos // 1000)
    return TIMESTAMP_ACCESSORS[name](date_time if zone is None else date_time.astimezone(find_zone(zone)))


register_function("duration", _parse_duration, ["string -> duration", "duration -> duration"])
for _name in TIMESTAMP_ACCESSORS:
    register_function(
        _name,
        partial(_get_time_component, _name),
        ["timestamp -> int", "timestamp, string -> int", *(["duration -> int"] if _name in _UNITS else [])],
    )
