"""Parsing and formatting of durations and timestamps."""

import random

import pytest

from streamflow.durations import format_time, parse_duration, parse_time


@pytest.mark.parametrize(
    "text", ["90m", "1h30m", " 1.5 Hours ", "1 hr 30 min", "1 hour, 30 minutes", "PT1H30M", "5400s"]
)
def test_parse_duration_accepts_equivalent_formats(text):
    assert parse_duration(text) == 5_400_000


def test_a_fraction_of_a_millisecond_rounds_up():
    assert parse_duration("1us") == 1


@pytest.mark.parametrize("text", ["", "15", "-1s", "1x", "P1M", "PT", "1 month", "1,5h", "1:30", "99999999w"])
def test_parse_duration_rejects_invalid_text(text):
    with pytest.raises(ValueError, match=r"not a duration|longer than"):
        parse_duration(text)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T09:00:00Z",
        "2026-03-01 09:00",
        "2026-03-01t10:00:00.000+01:00",
        "2026-03-01 09:00:00 UTC",
        "2026-03-01 04:00:00 -0500",
        "2026/03/01 09:00:00",
        "20260301T090000Z",
        "2026-03-01T09:00:00.000000123Z",
    ],
)
def test_parse_time_accepts_equivalent_formats(text):
    assert format_time(parse_time(text)) == "2026-03-01T09:00:00Z"


@pytest.mark.parametrize(
    "text", ["01/03/2026", "2026-02-30", "tomorrow", "2026-03-01 09:00 EST", "0001-01-01T00:00+01:00"]
)
def test_parse_time_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_time(text)


def test_format_time_round_trips():
    rng = random.Random(5)
    for time_ms in (rng.randrange(-(10**13), 10**14) for _ in range(500)):
        assert parse_time(format_time(time_ms)) == time_ms
