"""Tests of matching recorded results to the calls of a candidate version."""

import pytest

from streamflow.audit.differences import Observation, Side
from streamflow.audit.result_matcher import CallAddress, RecordedResultMatcher
from streamflow.audit.temporary_database import open_temporary_database

CALL = Observation("k", "call", "charge", None, '{"attempt":1}')


@pytest.fixture
def matcher():
    with open_temporary_database() as database:
        yield RecordedResultMatcher(database)


def test_identical_calls_are_matched_in_order(matcher):
    for side, call_ids in ((Side.RECORDED, (1, 2)), (Side.CANDIDATE, (7, 8))):
        for call_id in call_ids:
            matcher.register_call(side, CALL, CallAddress(call_id))
    assert matcher.match_result(CallAddress(2), b"second", is_final=True) == CallAddress(8)
    assert matcher.match_result(CallAddress(1), b"first", is_final=True) == CallAddress(7)
    assert list(matcher.iter_unanswered_calls(Side.CANDIDATE)) == []


def test_final_result_is_stored_until_candidate_makes_call(matcher):
    matcher.register_call(Side.RECORDED, CALL, CallAddress(1))
    assert matcher.match_result(CallAddress(1), b"heartbeat", is_final=False) is None
    assert matcher.match_result(CallAddress(1), b"result", is_final=True) is None
    assert matcher.register_call(Side.CANDIDATE, CALL, CallAddress(7)) == b"result"
    assert matcher.unclaimed_result_count == 0


def test_cross_shard_request_keeps_its_return_address(matcher):
    recorded_address = CallAddress.from_return_address([0, 3, 1, 5], target_shard=1)
    candidate_address = CallAddress.from_return_address([0, 4, 1, 9], target_shard=1)
    matcher.register_call(Side.RECORDED, CALL, recorded_address)
    matcher.register_call(Side.CANDIDATE, CALL, candidate_address)
    assert matcher.match_result(CallAddress(5), b"", is_final=True) is None
    assert matcher.match_result(recorded_address, b"", is_final=True) == candidate_address
    assert candidate_address.call_id == 9
