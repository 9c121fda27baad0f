"""Sorted key sets and key merging, compared with `sorted`."""

from random import Random

import pytest

from streamflow._core.state.ordering import SortedKeySet, merge_sorted_keys


@pytest.mark.parametrize("seed", range(20))
def test_sorted_key_set_matches_builtin_set(seed):
    random = Random(seed)
    pool = [random.randbytes(random.randrange(4)) for _ in range(random.choice([3, 300, 3000]))]
    expected = set(random.sample(pool, random.randrange(len(pool))))
    keys = SortedKeySet(expected)
    for _ in range(12):
        change = random.choice(["add", "discard"])
        for key in random.choices(pool, k=random.randrange(3 * len(pool))):
            getattr(keys, change)(key), getattr(expected, change)(key)
        for start, stop in [(b"", b"\xff" * 4), *(random.choices(pool, k=2) for _ in range(10))]:
            for reverse in (False, True):
                expected_range = sorted((key for key in expected if start <= key < stop), reverse=reverse)
                assert list(keys.scan_range(start, stop, reverse)) == expected_range


@pytest.mark.parametrize("reverse", [False, True])
def test_keys_can_be_discarded_during_scan(reverse):
    expected = sorted((b"%d" % number for number in range(1000)), reverse=reverse)
    keys, seen = SortedKeySet(expected), []
    for key in keys.scan_range(b"", b"a", reverse):
        seen.append(key)
        keys.discard(key)
    assert seen == expected


@pytest.mark.parametrize("seed", range(20))
def test_merged_keys_are_sorted_and_unique(seed):
    random, reverse = Random(seed), seed % 2
    sets = [{b"%d" % random.randrange(30) for _ in range(random.randrange(seed + 1))} for _ in range(2)]
    merged = merge_sorted_keys(*(iter(sorted(key_set, reverse=reverse)) for key_set in sets), reverse)
    assert list(merged) == sorted(sets[0] | sets[1], reverse=reverse)
