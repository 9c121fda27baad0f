"""Detects input partitions that are added, or whose topics are recreated, while a shard runs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import NamedTuple

from streamflow.errors import LogUnavailable
from streamflow.log.base import InputPartition, Partition
from streamflow.log.errors import TopicRecreated
from streamflow.runtime.input_positions import format_partition_name
from streamflow.runtime.wakeup import BackgroundExecutor

DISCOVERY_INTERVAL_MS = 5000
URGENT_INTERVAL_MS = 100


class _DiscoveryResult(NamedTuple):
    partitions: list[InputPartition]
    added_start_offsets: dict[Partition, int]


class PartitionDiscovery:
    """Calls the blocking ``resolve_partitions`` periodically, and compares its result with ``partitions``."""

    def __init__(
        self,
        partitions: list[InputPartition],
        resolve_partitions: Callable[[], list[InputPartition]],
        fetch_start_offsets: Callable[[Collection[Partition]], dict[Partition, int]],
        executor: BackgroundExecutor,
        monotonic_ms: int,
    ) -> None:
        self.partitions = partitions
        """The partitions that the shard reads."""
        self._resolve_partitions = resolve_partitions
        self._fetch_start_offsets = fetch_start_offsets
        self._executor = executor
        self._job: Future[_DiscoveryResult] | None = None
        self._completed_ms = monotonic_ms

    def poll_added_partitions(self, monotonic_ms: int, *, is_urgent: bool) -> dict[InputPartition, int]:
        """Return the newly discovered partitions with their start offsets. Never blocks.

        ``is_urgent`` shortens the interval to ``URGENT_INTERVAL_MS``, because a partition is known to be missing.

        Raises ``TopicRecreated`` if a partition that the shard reads no longer exists. A discovery that cannot
        reach the log is ignored, and repeated after the next interval.
        """
        job = self._job
        interval_ms = URGENT_INTERVAL_MS if is_urgent else DISCOVERY_INTERVAL_MS
        if job is None and monotonic_ms >= self._completed_ms + interval_ms:
            self._job = self._executor.submit_job(self._discover_partitions)
        if job is None or not job.done():
            return {}
        self._job = None
        self._completed_ms = monotonic_ms
        if isinstance(job.exception(), LogUnavailable):
            return {}
        discovered, start_offsets = job.result()
        for partition in self.partitions:
            if partition not in discovered:
                raise TopicRecreated(
                    f"input partition {format_partition_name(partition)} (topic id {partition.topic_id}) is no "
                    "longer among the shard's inputs: the topic was deleted or recreated"
                )
        added = self._select_added(discovered)
        self.partitions = discovered
        return {partition: start_offsets[partition.topic_partition] for partition in added}

    def _discover_partitions(self) -> _DiscoveryResult:
        discovered = self._resolve_partitions()
        added = [partition.topic_partition for partition in self._select_added(discovered)]
        return _DiscoveryResult(discovered, self._fetch_start_offsets(added))

    def _select_added(self, discovered: list[InputPartition]) -> list[InputPartition]:
        return [partition for partition in discovered if partition not in self.partitions]
