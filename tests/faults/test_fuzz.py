"""Runs a few cases of each fuzz target. `python -m devkit.fuzz TARGET --seed N` reproduces a case."""

import pytest

from devkit.fuzz.targets import TARGETS, find_failures

CASES = {"definitions": 60, "events": 40, "mappings": 100}


@pytest.mark.parametrize("target", TARGETS)
def test_fuzzed_input_is_accepted_or_rejected_without_crashing(target):
    assert list(find_failures(target, range(CASES.get(target, 500)))) == []
