"""Tests the timeout rule that the activity runner and the test driver share."""

import pytest

from streamflow.activity_protocol import find_timeout_result
from tests.activities.requests import make_request


@pytest.mark.parametrize(
    ("elapsed_ms", "heartbeat_age_ms", "expected_message"),
    [
        (999, 99, None),
        (500, 100, "a sent no heartbeat within 100 ms"),
        (1000, 0, "a exceeded its timeout of 1000 ms"),
        (1000, 100, "a exceeded its timeout of 1000 ms"),
    ],
)
def test_attempt_timeout_takes_precedence_over_heartbeat_timeout(
    elapsed_ms, heartbeat_age_ms, expected_message
):
    request = make_request("a", timeout_ms=1000, heartbeat_ms=100)
    result = find_timeout_result(request, elapsed_ms, heartbeat_age_ms)
    assert (result and result.failure.message) == expected_message


def test_request_without_timeouts_never_times_out():
    assert find_timeout_result(make_request("a"), 10**9, 10**9) is None
