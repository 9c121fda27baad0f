"""Tests parsing, batching and writing of events that are sent to a log."""

import json
import threading
from itertools import product

import pytest

from streamflow import App
from streamflow._core.base.records import pack_notice
from streamflow._core.input.json_lines import UNTIMED, LineReader
from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.log import open_log
from streamflow.log.embedded import INBOX_PARTITION, INPUT_PARTITION, EmbeddedLog
from streamflow.log.spool import MAX_BATCH_BYTES, split_into_batches
from streamflow.records import InputEvent
from streamflow.runtime import event_lines
from streamflow.runtime.worker import Worker
from tests.audit.support import AuditEnvironment
from tests.faults.helpers import ORDERS

EVENT = InputEvent("order.placed", "o-1", b"{}")


@pytest.fixture
def app(tmp_path):
    return App.load(ORDERS, data_dir=str(tmp_path))


@pytest.fixture
def blocked_log(app):
    """Yields a log whose writer thread is blocked, and a function that unblocks the thread."""
    unblock = threading.Event()
    with EmbeddedLog(app.settings, app.version) as log:
        log._writer.submit(unblock.wait)
        yield log, unblock.set
        unblock.set()


def test_queued_sends_share_transaction_and_fail_or_cancel_independently(blocked_log):
    log, unblock = blocked_log
    good = [log.submit_events([EVENT] * 2) for _ in range(5)] + [log.send_to_inbox(0, pack_notice("x"))]
    bad, cancelled = log.submit_events([EVENT, InputEvent("t", "\ud800", b"{}")]), log.submit_events([EVENT])
    assert cancelled.cancel()
    unblock()
    assert [future.result(30) for future in good] == [None] * 6
    assert isinstance(bad.exception(30), UnicodeError)
    assert log.fetch_end_offsets([INPUT_PARTITION, INBOX_PARTITION]) == {
        INPUT_PARTITION: 10,
        INBOX_PARTITION: 2,
    }
    assert log._query_value("SELECT count(*) FROM input") == 1


def test_failed_transaction_fails_all_queued_sends(blocked_log):
    log, unblock = blocked_log
    log._query_value("DROP TABLE inbox")
    waiting = [log.submit_events([EVENT]), log.send_to_inbox(0, pack_notice("x"))]
    unblock()
    assert all(isinstance(future.exception(30), LogUnavailable) for future in waiting)
    assert log.fetch_end_offsets([INPUT_PARTITION]) == {INPUT_PARTITION: 0}


def test_batches_are_bounded_by_count_and_by_size():
    sizes = [1, 1, 1, MAX_BATCH_BYTES // 2, MAX_BATCH_BYTES // 2, 1]
    assert list(split_into_batches(sizes, int, 3)) == [sizes[:3], sizes[3:5], [1]]


def test_fast_line_parsers_match_fallback_parser():
    def parse_or_get_error(read, line):
        try:
            return read(line)
        except ValueError as error:
            return str(error)

    def pack_with_fallback_parser(line, number=1):
        event = parse_or_get_error(event_lines._parse_line_fully, line.decode())
        return b"" if isinstance(event, str) else event.to_packed_record(UNTIMED, offset=number)

    times = [None, "2026-03-01T09:00:00.250Z", "soon", 1_780_000_000_000, 1_780_000_000, 10**30, 1.5e12, True]
    for key, time, id in product(["k", "é", 7, -1, 1.5, True], times, [None, "a", "", 7, []]):
        line = json.dumps({"type": "t", "key": key, "data": {"n": 1}, "time": time, "id": id}).encode()
        assert parse_or_get_error(event_lines.parse_line, line) == parse_or_get_error(
            event_lines._parse_line_fully, line.decode()
        )
        assert LineReader(pack_with_fallback_parser).pack_lines(line) == pack_with_fallback_parser(line)


def test_worker_that_has_no_shard_yet_is_not_idle(app):
    worker = Worker(app.settings, app.version, app.activities)
    try:
        worker.assign_shards([])  # The first round of a rebalance assigns no shards.
        assert not worker._poll_idle()
    finally:
        worker.close()


@pytest.mark.kafka
@pytest.mark.parametrize("used", [False, True])
def test_closed_kafka_log_rejects_sends_immediately(kafka, tmp_path, used):
    app = AuditEnvironment(tmp_path, kafka).load_app(ORDERS)
    with open_log(app.settings, app.version) as log:
        assert log.send_events([EVENT] * used) == used
    with pytest.raises(StreamflowError, match="closed"):
        log.submit_events([EVENT]).result(5)
