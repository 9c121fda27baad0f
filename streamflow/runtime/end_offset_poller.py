"""Fetches the end offsets of all partitions that a worker reads, with one request for all shards.

A shard that has read up to an end offset requested at time T has seen every record written before T. It needs
that guarantee to fire timers and to merge partitions in time order. While a shard waits for either, the
request also fetches the input topics' metadata, which shows whether partitions were added, and the end offsets of
other workers' partitions, which show whether those workers have anything to report.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from streamflow.errors import LogUnavailable
from streamflow.log.base import InputTopic, Partition, WorkerLog
from streamflow.runtime.clock import DISTANT_PAST_MS, Instant
from streamflow.runtime.shard_input import ShardInput
from streamflow.runtime.shared_watermarks import SharedWatermarks
from streamflow.runtime.wakeup import BackgroundExecutor

MIN_POLL_INTERVAL_MS = 3
RETRY_BACKOFF_MS = 200


class _EndOffsetResponse(NamedTuple):
    end_offsets: dict[Partition, int]
    topics: list[InputTopic] | None
    """The current input topics, if their metadata was requested."""


class _EndOffsetRequest(NamedTuple):
    job: Future[_EndOffsetResponse]
    requested_wall_ms: int
    inputs: list[ShardInput]


class EndOffsetPoller:
    """Keeps at most one request in progress. ``list_inputs`` returns the inputs of the running shards."""

    def __init__(
        self,
        log: WorkerLog,
        shared_watermarks: SharedWatermarks,
        list_inputs: Callable[[], list[ShardInput]],
        executor: BackgroundExecutor,
    ) -> None:
        self._log = log
        self._shared_watermarks = shared_watermarks
        self._list_inputs = list_inputs
        self._executor = executor
        self._request: _EndOffsetRequest | None = None
        self._earliest_request_ms = DISTANT_PAST_MS
        """The monotonic time before which no request is sent."""

    def get_wait_ms(self, now: Instant) -> int | None:
        """Return the time until the next request is due, or ``None`` if there is nothing to schedule."""
        if self._request or not (inputs := self._list_inputs()):
            return None
        due_ms = min([*self._list_metadata_due_times(inputs), *(each.end_offsets_due_ms for each in inputs)])
        return max(due_ms - now.wall_ms, self._earliest_request_ms - now.monotonic_ms)

    def send_request_if_due(self, now: Instant) -> None:
        if self._request or now.monotonic_ms < self._earliest_request_ms:
            return
        if not (inputs := self._list_inputs()):
            return
        metadata_due_times = self._list_metadata_due_times(inputs)
        if min([*metadata_due_times, *(each.end_offsets_due_ms for each in inputs)]) > now.wall_ms:
            return
        partitions = [partition for shard_input in inputs for partition in shard_input.partitions]
        topics = None
        if metadata_due_times:
            topics = list({topic.name: topic for each in inputs for topic in each.topics}.values())
            if any(shard_input.has_never_forwarded for shard_input in inputs):
                partitions += self._list_remote_partitions(inputs, topics)
        job = self._executor.submit_job(partial(self._fetch_response, partitions, topics))
        self._request = _EndOffsetRequest(job, now.wall_ms, inputs)
        self._earliest_request_ms = now.monotonic_ms + MIN_POLL_INTERVAL_MS

    def _list_metadata_due_times(self, inputs: Collection[ShardInput]) -> list[int]:
        """Return the awaited times that the metadata of some input has not reached."""
        metadata_time_ms = min(shard_input.metadata_time_ms for shard_input in inputs)
        times = [request.until_ms for request in self._shared_watermarks.requests.values()]
        for shard_input in inputs:
            times += shard_input.required_peer_watermark_ms, shard_input.watermarks.latest_incoming_request_ms
        return [time_ms for time_ms in times if time_ms > metadata_time_ms]

    def _list_remote_partitions(
        self, inputs: Collection[ShardInput], topics: Collection[InputTopic]
    ) -> list[Partition]:
        local_shards = {shard_input.shard_index for shard_input in inputs}
        return [
            (topic.name, number)
            for topic in topics
            if topic.keyed
            for number in range(topic.partition_count)
            if number % self._log.shard_count not in local_shards
        ]

    def _fetch_response(
        self, partitions: Collection[Partition], topics: Collection[InputTopic] | None
    ) -> _EndOffsetResponse:
        end_offsets = self._log.fetch_end_offsets(partitions)
        if topics is None:
            return _EndOffsetResponse(end_offsets, None)
        current_topics = self._log.refresh_input_topics(topics)
        if missing := {topic.name for topic in topics} - {topic.name for topic in current_topics}:
            raise LogUnavailable(f"the metadata of the log does not list the input topic {min(missing)}")
        return _EndOffsetResponse(end_offsets, current_topics)

    def collect_response(self, now: Instant) -> bool:
        """Pass a completed response to the inputs, and return whether there was one.

        Raises ``LogUnavailable`` if the request failed. It is then repeated after ``RETRY_BACKOFF_MS``.
        """
        request = self._request
        if request is None or not request.job.done():
            return False
        self._request = None
        try:
            end_offsets, topics = request.job.result()
        except LogUnavailable:
            self._earliest_request_ms = now.monotonic_ms + RETRY_BACKOFF_MS + MIN_POLL_INTERVAL_MS
            raise
        for shard_input in request.inputs:
            shard_input.record_end_offsets(request.requested_wall_ms, end_offsets)
            if topics is not None:
                shard_input.record_metadata(request.requested_wall_ms, topics)
        if topics is not None:
            self._shared_watermarks.confirm_idle_partitions(request.requested_wall_ms, topics, end_offsets)
        return True

    def discard_request(self) -> None:
        """Ignore the response to the request in progress, whose timestamp a clock regression has invalidated."""
        self._request = None
