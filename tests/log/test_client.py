"""Tests how the client matches replies to requests, on a log whose writes and replies the test controls."""

import threading
from concurrent.futures import Future
from queue import SimpleQueue

import pytest

from devkit.polling import TIMEOUT_S
from streamflow._core.base.records import pack_reply, unpack_records
from streamflow._core.values.values import pack_value
from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.runtime.client import Client


class ScriptedLog:
    shard_count = 2
    crc32 = False

    def __init__(self):
        self.writes = SimpleQueue()
        self.subscribe_allowed = threading.Event()
        self.subscribe_allowed.set()
        self.subscribe_error = None
        self.subscribe_count = 0

    def subscribe_to_replies(self, on_replies):
        self.subscribe_count += 1
        assert self.subscribe_allowed.wait(TIMEOUT_S)
        if self.subscribe_error:
            raise self.subscribe_error
        self.on_replies = on_replies

    def send_to_inbox(self, shard, records):
        write = Future()
        self.writes.put((unpack_records(records)[0].client, write))
        return write

    def take_write(self):
        """Returns the correlation id and the future of the next write."""
        return self.writes.get(timeout=TIMEOUT_S)

    def send_reply(self, correlation_id, body, error=None):
        self.on_replies(pack_reply(correlation_id, pack_value([200, {}, body, error])))


@pytest.fixture
def log():
    return ScriptedLog()


def test_replies_are_combined_in_shard_order_and_unknown_ids_are_ignored(log):
    future = Client(log).query_shards([0, 1], "state", [], list)
    (first_id, _), (second_id, _) = log.take_write(), log.take_write()
    log.send_reply(second_id, "second")
    log.send_reply(b"\xff another client", "unrelated")
    assert not future.done()
    log.send_reply(first_id, "first")
    assert future.result(TIMEOUT_S) == ["first", "second"]


def test_error_reply_fails_the_query(log):
    future = Client(log).get_state("k")
    log.send_reply(log.take_write()[0], None, {"message": "unknown query"})
    with pytest.raises(StreamflowError, match="unknown query"):
        future.result(TIMEOUT_S)


def test_write_failure_fails_the_query(log):
    future = Client(log).get_state("k")
    log.take_write()[1].set_exception(LogUnavailable("broker is down"))
    assert isinstance(future.exception(TIMEOUT_S), LogUnavailable)


def test_cancelled_request_is_unregistered_and_its_reply_is_ignored(log):
    client = Client(log)
    future = client.get_state("k")
    correlation_id, _ = log.take_write()
    assert future.cancel()
    log.send_reply(correlation_id, {})
    assert client._requests_by_id == {}


def test_waiting_requests_share_one_subscription_failure_and_next_request_retries(log):
    client = Client(log)
    log.subscribe_allowed.clear()
    log.subscribe_error = LogUnavailable("broker is down")
    futures = [client.get_state(key) for key in "ab"]
    log.subscribe_allowed.set()
    assert [future.exception(TIMEOUT_S) for future in futures] == [log.subscribe_error] * 2
    assert log.writes.empty()

    log.subscribe_error = None
    future = client.get_state("c")
    log.send_reply(log.take_write()[0], {"key": "c"})
    assert future.result(TIMEOUT_S) == {"key": "c"}
    assert log.subscribe_count == 2
