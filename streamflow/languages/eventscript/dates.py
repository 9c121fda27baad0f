"""Formatting and parsing of timestamps with Java ``DateTimeFormatter`` patterns, in the English locale."""

from __future__ import annotations

import calendar
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streamflow._core.values.values import EvalError, describe_value
from streamflow.durations import format_time
from streamflow.error_messages import ErrorMessage, get_message

MAX_PATTERN_CHARS = 200

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_TOKEN = re.compile(r"'((?:[^']|'')*)'|(([A-Za-z])\3*)|([^'])", re.S)
_OFFSET = re.compile(r"(?:UTC|GMT)?([-+])([0-9]{1,2})(?::?([0-9]{2}))?")
_NUMERIC_FIELDS: dict[str, Callable[[datetime], int]] = {
    **dict.fromkeys("yu", lambda time: time.year),
    **dict.fromkeys("ML", lambda time: time.month),
    **dict.fromkeys("Qq", lambda time: (time.month + 2) // 3),
    "Y": lambda time: (time + timedelta(days=1)).isocalendar().year,
    "w": lambda time: (time + timedelta(days=1)).isocalendar().week,
    "d": lambda time: time.day,
    "D": lambda time: time.timetuple().tm_yday,
    "H": lambda time: time.hour,
    "k": lambda time: time.hour or 24,
    "h": lambda time: time.hour % 12 or 12,
    "K": lambda time: time.hour % 12,
    "m": lambda time: time.minute,
    "s": lambda time: time.second,
    "n": lambda time: time.microsecond * 1000,
}
_PATTERN_LETTERS = frozenset(_NUMERIC_FIELDS).union("EaSGVzXxZ[]")


@lru_cache(maxsize=256)
def get_time_zone(name: str) -> tzinfo:
    try:
        if offset := _OFFSET.fullmatch(name):
            utc_offset = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(-utc_offset if offset[1] == "-" else utc_offset)
        return UTC if name == "Z" else ZoneInfo(name)
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise EvalError(f"Unknown time-zone ID: {describe_value(name)}") from None


def _to_local_time(time_ms: int, zone: str) -> datetime:
    return (_EPOCH + time_ms * _MILLISECOND).astimezone(get_time_zone(zone))


def convert_timestamp(time_ms: int, output_format: object, zone: str) -> int | str:
    match output_format.lower() if isinstance(output_format, str) else output_format:
        case "ms":
            return time_ms
        case "iso":
            return format_time(time_ms)
        case "local":
            time = _to_local_time(time_ms, zone).replace(tzinfo=None)
            return time.isoformat(
                " ", "milliseconds" if time.microsecond else "seconds" if time.second else "minutes"
            )
    raise EvalError(
        ErrorMessage(
            "Unsupported output type {value}. Supported types are: iso, local, ms",
            value=describe_value(output_format),
        )
    )


@lru_cache(maxsize=256)
def _tokenize_pattern(pattern: str) -> tuple[tuple[str, int], ...]:
    """Split ``pattern`` into (letter, repeat count) pairs. Literal text has a count of 0."""
    if len(pattern) > MAX_PATTERN_CHARS:
        raise EvalError(
            ErrorMessage(
                "the date pattern has {length:,} characters; the limit is {limit}",
                length=len(pattern),
                limit=MAX_PATTERN_CHARS,
            )
        )
    if pattern.count("'") % 2:
        raise EvalError(f"Pattern ends with an incomplete string literal: {pattern}")
    tokens = []
    for quoted, run, letter, other in _TOKEN.findall(pattern):
        if letter and letter not in _PATTERN_LETTERS:
            raise EvalError(f"Unknown pattern letter: {letter}")
        if letter or other in ("[", "]"):
            tokens.append((letter or other, len(run) or 1))
        else:
            tokens.append((other or quoted.replace("''", "'") or "'", 0))
    return tuple(tokens)


def _get_field_names(letter: str, count: int) -> list[str] | None:
    if letter == "E" or (letter in "ML" and count > 2):
        width = {4: None, 5: 1}.get(count, 3)
        return [name[:width] for name in (_DAYS if letter == "E" else _MONTHS)]
    return {"a": ["AM", "PM"], "G": ["AD"]}.get(letter)


def _format_field(time: datetime, zone: str, letter: str, count: int) -> str:
    if not count:
        return letter
    if names := _get_field_names(letter, count):
        return names[{"E": time.weekday(), "a": time.hour // 12, "G": 0}.get(letter, time.month - 1)]
    if letter in "Qq" and count == 3:
        return f"Q{_NUMERIC_FIELDS[letter](time)}"
    if letter in _NUMERIC_FIELDS:
        digits = str(_NUMERIC_FIELDS[letter](time)).zfill(count)
        return digits[-2:] if letter in "yuY" and count == 2 else digits
    if letter == "S":
        return f"{time.microsecond:06}000"[:count]
    if letter in "XxZ":
        offset = time.strftime("%z")[:5]
        if offset == "+0000" and (letter == "X" or (letter, count) == ("Z", 5)):
            return "Z"
        if count == 5 or (count == 3 and letter != "Z"):
            return f"{offset[:3]}:{offset[3:]}"
        return offset.removesuffix("00") if count == 1 and letter != "Z" else offset
    return {"V": zone, "z": time.tzname() or zone}.get(letter, "")


def format_timestamp(time_ms: int, pattern: str | None, zone: str) -> str:
    time = _to_local_time(time_ms, zone)
    if pattern is None:
        fraction = f".{time.microsecond:06}".rstrip("0").rstrip(".")
        return f"{time:%Y-%m-%dT%H:%M:%S}{fraction}{_format_field(time, zone, 'X', 3)}[{zone}]"
    return "".join(_format_field(time, zone, letter, count) for letter, count in _tokenize_pattern(pattern))


def _build_field_regex(letter: str, count: int) -> str:
    """Return the regular expression that matches the pattern ``letter`` repeated ``count`` times."""
    if names := _get_field_names(letter, count):
        return "|".join(names)
    if letter in "XxZVz":
        return r"Z|[-+][0-9]{2}(?::?[0-9]{2})?" if letter in "XxZ" else r"[A-Za-z][A-Za-z0-9_/+-]{0,40}"
    if letter == "S":
        return f"[0-9]{{{count}}}"
    max_width = 4 if letter in "yuY" and count != 2 else {"D": 3, "n": 9}.get(letter, 2)
    return f"[0-9]{{{count},{max(count, max_width)}}}" + ("+" if count == 1 else "")


@lru_cache(maxsize=256)
def _compile_pattern(pattern: str) -> tuple[re.Pattern[str], list[tuple[str, int]]]:
    regex_parts = []
    fields = []
    for letter, count in _tokenize_pattern(pattern):
        if not count:
            regex_parts.append(re.escape(letter))
        elif letter in "[]":
            regex_parts.append("(?:" if letter == "[" else ")?+")
        else:
            regex_parts.append(f"({_build_field_regex(letter, count)})")
            fields.append((letter, count))
    try:
        return re.compile("".join(regex_parts)), fields
    except re.error:
        raise EvalError(f"The brackets of the pattern do not match: {pattern}") from None


def parse_timestamp(text: str, pattern: str, zone: str, *, with_time: bool) -> int:
    """Parse ``text`` as a local time in ``zone``, and return epoch milliseconds.

    As in Java, a UTC offset in ``text`` is matched but ignored.
    """
    regex, fields = _compile_pattern(pattern)
    error_message = f"Text {describe_value(text)} could not be parsed as {pattern}"
    if not (match := regex.fullmatch(text)):
        raise EvalError(error_message)
    field_values: dict[str, int] = {}
    for (letter, count), value in zip(fields, match.groups(), strict=True):
        name = {"u": "y", "L": "M"}.get(letter, letter)
        if value is None or letter in "XxZVz":
            continue
        if names := _get_field_names(letter, count):
            field_values[name] = names.index(value) + (name == "M")
        elif letter == "S":
            field_values[name] = int(value.ljust(3, "0")[:3])
        else:
            field_values[name] = int(value) + (2000 if name == "y" and count == 2 else 0)
    try:
        time = _build_date(field_values) + (_build_time_of_day(field_values) if with_time else timedelta())
    except KeyError as missing:
        raise EvalError(f"{error_message}: it has no field {missing}") from None
    except (ValueError, OverflowError) as error:
        raise EvalError(
            ErrorMessage("{name}: {cause}", name=error_message, cause=get_message(error))
        ) from None
    return (time.replace(tzinfo=get_time_zone(zone)) - _EPOCH) // _MILLISECOND


def _build_date(field_values: dict[str, int]) -> datetime:
    year = field_values["y"]
    if "D" in field_values:
        day = datetime(year, 1, 1) + timedelta(days=field_values["D"] - 1)
    else:
        # As in Java, days 29 to 31 are clamped to the last day of a shorter month.
        last_day = calendar.monthrange(year, field_values["M"])[1]
        day = datetime(
            year,
            field_values["M"],
            min(field_values["d"], last_day) if field_values["d"] <= 31 else field_values["d"],
        )
    if day.year != year or field_values.get("E", day.weekday()) != day.weekday():
        raise ValueError(
            ErrorMessage(
                "the year, day and weekday fields are inconsistent: the day field resolves to {weekday} {date}",
                weekday=_DAYS[day.weekday()],
                date=day.date().isoformat(),
            )
        )
    return day


def _build_time_of_day(field_values: dict[str, int]) -> timedelta:
    if "h" in field_values or "K" in field_values:
        hour = field_values.get("h", field_values.get("K", 0))
        if hour > 12:
            raise ValueError(ErrorMessage("hour must be from 1 to 12, not {hour}", hour=hour))
        hour = hour % 12 + 12 * field_values["a"]
    else:
        hour = field_values["k"] % 24 if "k" in field_values else field_values["H"]
    clock = datetime(1, 1, 1, hour, field_values.get("m", 0), field_values.get("s", 0))
    return clock - datetime.min + field_values.get("S", field_values.get("n", 0) // 1_000_000) * _MILLISECOND
