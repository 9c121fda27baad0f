"""Parses and formats durations and timestamps, which are represented as integer milliseconds.

The ``ValueError`` messages can reach a flow's outputs, so changing their text changes the result of a replay.
"""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache

_UNITS_MS: dict[str, int | Fraction] = {
    name: size
    for names, size in (
        ("ns", Fraction(1, 1_000_000)),
        ("us µs", Fraction(1, 1000)),
        ("ms milli millis millisecond milliseconds", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", 86_400_000),
        ("w week weeks", 604_800_000),
    )
    for name in names.split()
}
_TERM = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*([a-zµ]+)\s*(?:,\s+)?")
_ISO = re.compile(r"p((?:[0-9.]+[wd])*)(?:t((?:[0-9.]+[hms])+))?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
MAX_DURATION_MS = 1000 * 365 * 86_400_000


def parse_duration(text: str) -> int:
    """Parses ``1m30s``, ``7d``, ``2 hours`` or ``PT15M`` to milliseconds, rounded up. Raises ``ValueError``."""
    terms = text.strip().lower()
    if iso := _ISO.fullmatch(terms):
        terms = "".join(iso.groups(""))
    total = Fraction(0)
    position = 0
    while (term := _TERM.match(terms, position)) and term[2] in _UNITS_MS:
        total += Fraction(term[1]) * _UNITS_MS[term[2]]
        position = term.end()
    if not terms or position < len(terms):
        raise ValueError(f'"{text}" is not a duration: write a number and a unit, as in 30s, 1h30m or 7d')
    if total > MAX_DURATION_MS:
        raise ValueError(f'"{text}" is longer than 1,000 years')
    return -(-total // 1)


def parse_time(text: str) -> int:
    """Parses an ISO 8601 timestamp to epoch milliseconds. Raises ``ValueError``.

    The date may use slashes. A timestamp without an offset is in UTC.
    """
    try:
        timestamp = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC").replace("/", "-"))
        timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(f'"{text}" is not a time: write it as in 2026-03-01T09:00:00Z') from None
    return (timestamp - _EPOCH) // _MILLISECOND


@lru_cache(maxsize=64)  # Consecutive events often have the same timestamp.
def format_time(time_ms: int) -> str:
    precision = "milliseconds" if time_ms % 1000 else "seconds"
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec=precision).replace("+00:00", "Z")
