"""Starts the committed activity requests of a worker's shards, and routes the results back to them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec import Struct

from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.records import get_run_shard, pack_result

if TYPE_CHECKING:
    from streamflow.activities.registry import ActivityRegistry
    from streamflow.activities.runner import ActivityRunner

PIPELINE_DEPTH = 4
"""While activities keep up, shards may create this multiple of ``activity_concurrency`` requests in advance."""
CLOSE_TIMEOUT_S = 1


@dataclass(slots=True)
class ShardActivities:
    """The activity calls of one assigned shard. This object outlives recoveries of the shard."""

    count_uncommitted_requests: Callable[[], int]
    in_flight_count: int
    pending_results: list[ActivityResult] = field(default_factory=list)
    """Results that the shard has not applied yet."""

    def count_outstanding_requests(self) -> int:
        """Return the number of requests that were created and whose results are not yet applied."""
        return self.count_uncommitted_requests() + self.in_flight_count + len(self.pending_results)


class _InFlightCall(Struct, gc=False):
    shard_index: int
    request: ActivityRequest


class ActivityDispatcher:
    """Shares ``concurrency`` among the registered shards.

    ``send_to_inbox`` delivers the results of shards that are no longer registered. ``send_wakeup`` is called on an
    activity's thread when a result is ready for ``collect_results``.
    """

    def __init__(
        self,
        registry: ActivityRegistry,
        concurrency: int,
        send_to_inbox: Callable[[int, bytes], object],
        send_wakeup: Callable[[], None],
    ) -> None:
        self._registry = registry
        self._concurrency = concurrency
        self._send_to_inbox = send_to_inbox
        self._send_wakeup = send_wakeup
        self._runner: ActivityRunner | None = None
        self._shards: dict[int, ShardActivities] = {}
        self._in_flight: dict[int, _InFlightCall] = {}
        """Keyed by ``id(request)``, because request ids are unique only within a shard."""
        self._completed: deque[tuple[ActivityRequest, ActivityResult]] = deque()

    @property
    def in_flight_count(self) -> int:
        return len(self._in_flight)

    def get_in_flight_requests(self) -> list[ActivityRequest]:
        return [call.request for call in list(self._in_flight.values())]

    def get_in_flight_ids(self, index: int) -> set[int]:
        return {call.request.id for call in self._in_flight.values() if call.shard_index == index}

    def has_outstanding_requests(self) -> bool:
        return bool(self._in_flight) or any(
            shard.count_outstanding_requests() for shard in self._shards.values()
        )

    def register_shard(self, index: int, count_uncommitted_requests: Callable[[], int]) -> ShardActivities:
        """Calls from an earlier assignment of the shard may still be in flight, and are counted."""
        self._shards[index] = ShardActivities(count_uncommitted_requests, len(self.get_in_flight_ids(index)))
        return self._shards[index]

    def unregister_shard(self, index: int) -> None:
        """Forward the shard's pending results to its inbox, from which its next owner reads them."""
        for result in self._shards[index].pending_results:
            self._send_to_inbox(index, pack_result(result))
        del self._shards[index]

    def get_capacity(self, index: int) -> int:
        """Return how many more requests the shard may create."""
        shard = self._shards[index]
        concurrency = self._concurrency
        if len(self._in_flight) >= concurrency and shard.in_flight_count >= concurrency // len(self._shards):
            return 0
        share = max(PIPELINE_DEPTH * concurrency // len(self._shards), 1)
        unused_share = share - shard.count_outstanding_requests()
        if unused_share >= concurrency or not self._runner:  # Avoids the sum, which is slow with many shards.
            return unused_share
        outstanding_count = sum(other.count_outstanding_requests() for other in self._shards.values())
        return max(unused_share, concurrency - outstanding_count)

    def start_requests(self, index: int, requests: list[ActivityRequest]) -> None:
        """Start ``requests``, whose creation must already be committed."""
        if not requests:
            return
        if self._runner is None:
            self._runner = self._registry.create_runner(self._enqueue_result, self._concurrency)
        self._in_flight.update({id(request): _InFlightCall(index, request) for request in requests})
        self._shards[index].in_flight_count += len(requests)
        self._runner.start_requests(requests)

    def collect_results(self) -> None:
        """Move each completed result to its shard's ``pending_results``, or to its inbox."""
        for _ in range(len(self._completed)):
            request, result = self._completed.popleft()
            call = self._in_flight.pop(id(request), None)  # None for a late result, which follows a timeout.
            index = call.shard_index if call else get_run_shard(request.run)
            if shard := self._shards.get(index):
                shard.pending_results.append(result)
                shard.in_flight_count -= call is not None
            else:
                self._send_to_inbox(index, pack_result(result))

    def close(self) -> None:
        if self._runner:
            self._runner.close(CLOSE_TIMEOUT_S)
        self.collect_results()

    def _enqueue_result(self, request: ActivityRequest, result: ActivityResult) -> None:
        self._completed.append((request, result))
        self._send_wakeup()
