"""Sends events, calls flows and queries shards through the log, so that it works from any process."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Generic, TypeVar

from streamflow import records
from streamflow._core.base.records import compute_shard, unpack_records
from streamflow.activity_protocol import ActivityResult
from streamflow.errors import StreamflowError
from streamflow.log.base import ClientLog
from streamflow.records import InputEvent, Reply
from streamflow.runtime import queries

T = TypeVar("T")

_Sender = Callable[[str], Future[None]]
"""Writes one message to the log, with the given correlation id as its reply address."""


class _PendingRequest(Generic[T]):
    """One message per sender, and a future for the combination of their replies."""

    def __init__(self, senders: Sequence[_Sender], combine: Callable[[list[Reply]], T]) -> None:
        self.future: Future[T] = Future()
        self.senders = {secrets.token_hex(12): sender for sender in senders}
        """The senders by correlation id."""
        self._combine = combine
        self._replies: dict[str, Reply] = {}

    def send_messages(self) -> None:
        try:
            for correlation_id, send in self.senders.items():
                send(correlation_id).add_done_callback(self._check_write)
        except Exception as error:
            self.set_error(error)

    def add_reply(self, correlation_id: str, reply: Reply) -> None:
        self._replies.setdefault(correlation_id, reply)
        if len(self._replies) < len(self.senders):
            return
        try:
            result = self._combine([self._replies[key] for key in self.senders])
        except Exception as error:
            self.set_error(error)
        else:
            with suppress(InvalidStateError):  # The caller has cancelled the future.
                self.future.set_result(result)

    def set_error(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)

    def _check_write(self, write: Future[None]) -> None:
        if error := write.exception():
            self.set_error(error)


class Client:
    """Every method returns a future immediately. Cancel a future to stop waiting for its replies."""

    def __init__(self, log: ClientLog) -> None:
        self._log = log
        self._requests_by_id: dict[str, _PendingRequest[Any]] = {}
        self._lock = threading.Lock()
        self._is_subscribed = False
        self._unsent: list[_PendingRequest[Any]] = []
        """Requests that wait for the reply subscription, because an earlier reply would be missed."""

    def send_events(self, events: Collection[InputEvent]) -> Future[None]:
        """Returns a future that completes when ``events`` are durable."""
        return self._log.submit_events(events)

    def call_flow(self, event: InputEvent) -> Future[Reply]:
        def send_event(correlation_id: str) -> Future[None]:
            headers = {**(event.headers or {}), records.REPLY_HEADER: correlation_id}
            return self.send_events([replace(event, headers=headers)])

        return self._start_request([send_event], itemgetter(0))

    def get_state(self, key: str) -> Future[dict[str, Any]]:
        shard = compute_shard(key.encode(), self._log.shard_count, self._log.crc32)
        return self.query_shards([shard], "state", [key], itemgetter(0))

    def scan_entities(
        self, prefix: str, after: str | None = None, limit: int = 100
    ) -> Future[list[dict[str, Any]]]:
        """Returns up to ``limit`` shard-wide entities from all shards, ordered by part."""
        merge = partial(_merge_sorted, field="part", limit=limit)
        return self.query_shards(range(self._log.shard_count), "scan", [prefix, after, limit], merge)

    def list_runs(self, attention_only: bool = False, limit: int = 100) -> Future[list[dict[str, Any]]]:
        """Returns up to ``limit`` runs from all shards, ordered by start time."""
        merge = partial(_merge_sorted, field="started", limit=limit)
        return self.query_shards(range(self._log.shard_count), "runs", [attention_only, limit], merge)

    def repair_run(self, action: str, run: str, result: ActivityResult | None = None) -> Future[Reply]:
        shard, run_number = records.parse_run_id(run, self._log.shard_count)

        def send_command(correlation_id: str) -> Future[None]:
            return self._log.send_to_inbox(
                shard, records.pack_command(action, run_number, result, correlation_id)
            )

        return self._start_request([send_command], itemgetter(0))

    def query_shards(
        self, shards: Collection[int], name: str, arguments: list[Any], combine: Callable[[list[Any]], T]
    ) -> Future[T]:
        """Sends the query ``name`` of ``queries.QUERIES`` to ``shards``, and combines the reply bodies."""

        def send_query(shard: int, correlation_id: str) -> Future[None]:
            return self._log.send_to_inbox(shard, queries.pack_query(name, correlation_id, *arguments))

        senders = [partial(send_query, shard) for shard in shards]
        return self._start_request(senders, lambda replies: combine([_get_body(reply) for reply in replies]))

    def _start_request(self, senders: Sequence[_Sender], combine: Callable[[list[Reply]], T]) -> Future[T]:
        request = _PendingRequest(senders, combine)
        correlation_ids = list(request.senders)
        self._requests_by_id.update(dict.fromkeys(correlation_ids, request))
        request.future.add_done_callback(lambda _: self._remove_ids(correlation_ids))
        with self._lock:
            if not self._is_subscribed:
                if not self._unsent:
                    threading.Thread(target=self._subscribe_and_send, name="streamflow-subscribe").start()
                self._unsent.append(request)
                return request.future
        request.send_messages()
        return request.future

    def _remove_ids(self, correlation_ids: list[str]) -> None:
        for correlation_id in correlation_ids:
            del self._requests_by_id[correlation_id]

    def _subscribe_and_send(self) -> None:
        """Sends the waiting requests, or fails them if subscribing fails. The next request then retries."""
        subscribe_error = None
        try:
            self._log.subscribe_to_replies(self._dispatch_replies)
        except Exception as error:
            subscribe_error = error
        with self._lock:
            self._is_subscribed = subscribe_error is None
            requests = self._unsent
            self._unsent = []
        for request in requests:
            if subscribe_error is None:
                request.send_messages()
            else:
                request.set_error(subscribe_error)

    def _dispatch_replies(self, replies: bytes) -> None:
        for record in unpack_records(replies):
            # Other clients' correlation ids can be arbitrary bytes, and Latin-1 decodes any bytes losslessly.
            correlation_id = (record.client or b"").decode("latin-1")
            if request := self._requests_by_id.get(correlation_id):
                request.add_reply(correlation_id, Reply.from_packed(record.value))


def _get_body(reply: Reply) -> Any:
    if reply.error:
        raise StreamflowError(reply.error["message"])
    return reply.body


def _merge_sorted(pages: list[list[dict[str, Any]]], field: str, limit: int) -> list[dict[str, Any]]:
    return sorted((item for page in pages for item in page), key=itemgetter(field))[:limit]
