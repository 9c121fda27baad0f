"""Tests of the shared polling helper."""

import pytest

from devkit.polling import wait_until


def test_first_true_result_is_returned():
    results = iter([None, [], "ready", "unused"])
    assert wait_until(lambda: next(results), interval_s=0) == "ready"
    assert next(results) == "unused"


def test_condition_is_evaluated_even_if_timeout_has_expired():
    assert wait_until(lambda: 7, timeout_s=-1) == 7


def test_timeout_error_includes_description_and_details():
    with pytest.raises(TimeoutError) as caught:
        wait_until(lambda: False, 0, description="the first output", get_details=lambda: "last log line")
    assert str(caught.value) == "timed out after 0 s waiting for the first output\nlast log line"


def test_error_from_check_alive_stops_polling():
    def raise_exit_error():
        raise RuntimeError("the process exited")

    with pytest.raises(RuntimeError, match="the process exited"):
        wait_until(lambda: False, check_alive=raise_exit_error)
