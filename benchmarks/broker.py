"""The Kafka broker that all systems share, and the admin requests that the benchmarks send to it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from devkit.kafka.cluster import OPTIMIZED_JVM, Cluster
from devkit.polling import wait_until

PARTITIONS = 4
TIMEOUT_S = 60

PROPERTIES = {
    "log.retention.ms": -1,
    "log.segment.delete.delay.ms": 0,
    # The log cleaner finds no work at startup and then sleeps for a day, so no topic is compacted.
    "log.cleaner.backoff.ms": 86_400_000,
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    # CPU saturation can delay the broker's heartbeat.
    "broker.session.timeout.ms": 60_000,
}


def log_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Broker:
    def __init__(self, cluster: Cluster) -> None:
        self.address = cluster.bootstrap
        self.pid = cluster.nodes[0].pid
        self._admin = AdminClient({"bootstrap.servers": self.address, "log_level": 2})

    def create_topics(self, topics: Iterable[str], partitions: int = PARTITIONS) -> None:
        """Create `topics`, and wait until every partition has a leader that serves offset requests."""
        names = list(topics)
        for created in self._admin.create_topics([NewTopic(name, partitions) for name in names]).values():
            created.result(TIMEOUT_S)
        # An offset request that is sent too early makes the client cache the topic as nonexistent.
        wait_until(
            lambda: all(self._has_leaders(name, partitions) for name in names),
            TIMEOUT_S,
            description=f"partition leaders of the topics {', '.join(names)}",
        )

    def _has_leaders(self, topic: str, partitions: int) -> bool:
        metadata = self._admin.list_topics(timeout=TIMEOUT_S).topics.get(topic)
        if (
            not metadata
            or sum(partition.leader >= 0 for partition in metadata.partitions.values()) < partitions
        ):
            return False
        try:
            self.count_committed_offsets([topic], partitions)
        except KafkaException:
            return False
        return True

    def delete_topics(self, prefix: str) -> None:
        names = [
            name for name in self._admin.list_topics(timeout=TIMEOUT_S).topics if name.startswith(prefix)
        ]
        if names:
            for deleted in self._admin.delete_topics(names).values():
                deleted.result(TIMEOUT_S)

    def count_committed_offsets(self, topics: Iterable[str], partitions: int = PARTITIONS) -> int:
        """Return the number of offsets visible to `read_committed` consumers, including transaction markers."""
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        offset_specs = {
            TopicPartition(name, partition): latest for name in topics for partition in range(partitions)
        }
        futures = self._admin.list_offsets(offset_specs, isolation_level=IsolationLevel.READ_COMMITTED)
        return sum(future.result(TIMEOUT_S).offset for future in futures.values())

    def wait_until_empty(self, group: str) -> None:
        """Wait until the sessions of all members of the consumer group `group` have expired."""
        wait_until(
            lambda: not self._admin.describe_consumer_groups([group])[group].result(TIMEOUT_S).members,
            TIMEOUT_S,
            description=f"the consumer group {group} to become empty",
            interval_s=0.2,
        )


@contextmanager
def start_broker(data_directory: Path | None = None) -> Iterator[Broker]:
    with Cluster(properties=PROPERTIES, jvm=OPTIMIZED_JVM, directory=data_directory) as cluster:
        yield Broker(cluster)
