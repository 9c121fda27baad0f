"""`IndexedWriteBatch`, compared with a dict."""

from itertools import chain
from random import Random

import pytest

from streamflow._core.state.write_batch import IndexedWriteBatch


@pytest.mark.parametrize("seed", range(20))
def test_iteration_yields_sorted_keys_with_latest_values(seed):
    random = Random(seed)
    start, count = random.randbytes(random.choice([0, 7, 15, 30])), random.choice([1, 40, 2000])
    row_keys = [start + bytes(random.choices(b"\0a\xff", k=random.randrange(12))) for _ in range(count)]
    rows, expected = IndexedWriteBatch(), {}
    for row_key in random.choices(row_keys, k=4 * len(row_keys)):
        expected[row_key] = random.choice([None, b"", random.randbytes(random.randrange(200))])
        rows.add(row_key, expected[row_key])
        if random.random() < 0.02:
            low, high, probe_key = random.choices(row_keys, k=3)
            expected_range = sorted(
                (row for row in expected.items() if low <= row[0] < high), reverse=seed % 2
            )
            assert list(rows.scan_range(low, high, seed % 2)) == expected_range
            assert (probe_key in rows, rows.get(probe_key, 0)) == (
                probe_key in expected,
                expected.get(probe_key, 0),
            )
    chunks = list(rows.iterate_chunks(7))
    assert list(chain.from_iterable(chunks)) == sorted(expected.items())
    assert {len(chunk) for chunk in chunks[:-1]} <= {7}


def test_empty_batch_yields_no_chunks():
    assert list(IndexedWriteBatch().iterate_chunks(7)) == []


def test_overwritten_row_reuses_its_storage():
    rows = IndexedWriteBatch()
    rows.add(b"name", bytes(100))
    for number in range(10_000):
        rows.add(b"name", bytes(90 + number % 20))
    assert rows.size < 20_000
