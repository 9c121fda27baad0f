"""Tests of timestamp parsing, time fields, and the validation of `time.fields`."""

import json
from datetime import UTC, datetime, timedelta, timezone
from random import Random

import pytest

from streamflow import verify
from streamflow._core.base.records import Kind, pack_event, unpack_records
from streamflow._core.input.event_time import TimeExtractor
from streamflow._core.input.timestamps import parse_timestamp
from streamflow.durations import parse_time
from tests.app.samples import ORDERS, write_app
from tests.event_time.support import START, START_MS


def extract_time(data, path="at"):
    """Return the event's time, or the reason and message of its rejection."""
    value = data if isinstance(data, bytes | None) else json.dumps(data).encode()
    packed = pack_event("paid", b"k", value, time_ms=5)
    [record] = unpack_records(TimeExtractor({"paid": path}).assign_event_time(packed))
    if record.kind == Kind.EVENT:
        return record.time
    assert record.original == packed
    return record.reason, record.message


@pytest.mark.parametrize(
    ("value", "offset_ms"),
    [
        ("2025-06-02T08:00:00Z", 0),
        ("2025-06-02t08:00:00.5z", 500),
        ("2025-06-02T08:00:00.123999999Z", 123),
        ("2025-06-02T02:30:00.250000-05:30", 250),
        ("2025-06-02 08:00:00+00:00", 0),
        ("2025-06-02T08:00:00", 0),
        ("2025-06-02T10:00+02:00", 0),
        ("2025-06-02T10:00:00.001+02:00[Europe/Paris]", 1),
        ("2025-06-02T08:00Z[UTC]", 0),
        ("2025-06-02T08:00:00.000+0000", 0),
        ("2025-06-02T07:59:60Z", -1),
        ("1969-12-31T23:59:59.999Z", -1 - START_MS),
        ("1970-01-01T00:00:00Z", -START_MS),
        (START_MS, 0),
        (START_MS + 0.75, 0),
        (str(START_MS), 0),
    ],
)
def test_time_field_accepts_text_and_epoch_milliseconds(value, offset_ms):
    assert extract_time({"at": value}) == START_MS + offset_ms


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        ({}, "is missing"),
        ({"at": None}, "is missing"),
        ([START], "is missing"),
        (None, "is missing"),
        ({"at": ""}, "expected RFC 3339"),
        ({"at": "06/02/2025"}, 'is "06/02/2025"'),
        ({"at": "2025-02-29T08:00:00Z"}, "expected RFC 3339"),
        ({"at": "2025-06-02T08:00:00[Europe/Paris]"}, "expected RFC 3339"),
        ({"at": True}, "is true"),
        ({"at": [2025, 6, 2]}, "expected RFC 3339"),
        ({"at": 0}, "not seconds"),
        ({"at": START_MS // 1000}, "not seconds"),
        ({"at": str(START_MS // 1000)}, "not seconds"),
        ({"at": START_MS * 1000}, "or microseconds"),
    ],
)
def test_invalid_time_field_is_rejected_with_the_original_record(data, expected_text):
    reason, message = extract_time(data)
    assert reason == "invalid_time"
    assert message.startswith('the time field "at" of paid ') and expected_text in message


def test_dotted_path_is_found_by_the_scanner_and_by_the_fallback():
    assert extract_time({"at": 1, "a": {"at": 2, "b": {"at": START}}}, "a.b.at") == START_MS
    assert extract_time({"note": "\U0001f600", "é": {"at": START}}, "é.at") == START_MS
    assert extract_time({"a": START}, "a.b")[0] == "invalid_time"
    assert extract_time(b'{"at": ')[0] == "invalid_json"


def test_fast_parser_agrees_with_the_standard_library():
    random = Random(1)
    for _ in range(2000):
        instant = datetime(1, 1, 3, tzinfo=UTC) + timedelta(microseconds=random.randrange(315 * 10**15))
        text = instant.astimezone(timezone(timedelta(minutes=random.randint(-1439, 1439)))).isoformat()
        assert parse_timestamp(text) == parse_time(text)


@pytest.mark.parametrize(
    ("entry", "column", "expected_message", "expected_hint"),
    [
        ("order.plced: total", 5, "no flow consumes", 'did you mean "order.placed"?'),
        ("order.accepted: total", 5, "no flow consumes", "order.p"),
        ("order.paid: total", 5, "internal event type", "remove the entry"),
        ("order.placed: totl", 19, 'declares no field "totl"', 'did you mean "total"?'),
        ("order.placed: payload.total", 19, 'declares no field "payload"', 'write "total"'),
        ("order.placed: total..at", 19, "must be a field name or a dotted path", ""),
        ("order.placed: $.total", 19, "must be a field name or a dotted path", ""),
    ],
)
def test_invalid_setting_is_reported(tmp_path, entry, column, expected_message, expected_hint):
    settings = f"topics: {{internal: [order.paid]}}\ntime:\n  fields:\n    {entry}\n"
    findings = verify(write_app(tmp_path, ORDERS, {"streamflow.yaml": settings}))
    [error] = [finding for finding in findings if finding.severity == "error"]
    assert (error.location.file, error.location.line, error.location.column) == ("streamflow.yaml", 4, column)
    assert expected_message in error.message and expected_hint in (error.hint or "")


def test_time_selector_in_a_binding_suggests_time_fields(tmp_path):
    settings = "topics: {bindings: {shop: {events: [order.placed], time: value.at}}}"
    findings = verify(write_app(tmp_path, ORDERS, {"streamflow.yaml": settings}))
    assert any("time: {fields:" in (finding.hint or "") for finding in findings)
