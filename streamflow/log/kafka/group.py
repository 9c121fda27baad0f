"""Consumer group membership. A worker owns the shards whose inbox partitions the group assigns to it."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from streamflow.errors import StreamflowError
from streamflow.log.base import Partition, RebalanceListener
from streamflow.log.kafka.clients import ClientFactory

OFFSET_COMMIT_INTERVAL_S = 1.0


class GroupMember:
    def __init__(self, clients: ClientFactory, inbox: str, listener: RebalanceListener) -> None:
        kafka = clients.settings.kafka
        self.member_id = ""
        """The id that the group coordinator gave this member, as of its last assignment."""
        self._clients = clients
        self._inbox = inbox
        self._listener = listener
        self._positions: dict[Partition, int] = {}
        self._uncommitted: set[Partition] = set()
        self._committed_at = 0.0
        self._newly_assigned: set[int] = set()
        """Shards that were assigned and have not opened a writer since."""
        self._ownership_requests: dict[int, threading.Event] = {}
        self._pending_confirmations: dict[int, threading.Event] = {}
        self._consumer = clients.create_client(
            Consumer,
            group_id=clients.settings.name,
            partition_assignment_strategy="cooperative-sticky",
            enable_auto_commit=False,
            session_timeout_ms=kafka.session_timeout_ms,
            heartbeat_interval_ms=min(kafka.session_timeout_ms // 4, 500),
            **({"group_instance_id": kafka.instance_id} if kafka.instance_id else {}),
            on_commit=self._on_commit,
        )
        self._consumer.subscribe(
            [inbox], on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
        )

    def poll_group(self) -> None:
        while (message := self._consumer.poll(0)) is not None:
            error = message.error()
            if error and (
                error.fatal() or error.code() in (KafkaError._FATAL, KafkaError.GROUP_AUTHORIZATION_FAILED)
            ):
                raise StreamflowError(
                    f"fatal error in consumer group {self._clients.settings.name}: {error.str()}"
                )
        while self._ownership_requests:
            shard, self._pending_confirmations[shard] = self._ownership_requests.popitem()
            self._positions.setdefault((self._inbox, shard), 0)
            self._uncommitted.add((self._inbox, shard))
            self._committed_at = 0.0
        if time.monotonic() > self._committed_at + OFFSET_COMMIT_INTERVAL_S:
            self._commit_offsets()

    def confirm_ownership(self, shard: int) -> None:
        """Blocks until the group confirms ownership of ``shard``, so that a fenced worker cannot fence the owner."""
        if shard in self._newly_assigned:
            return self._newly_assigned.discard(shard)
        self._ownership_requests[shard] = confirmed = threading.Event()
        if not confirmed.wait(1):
            operation = f"to confirm that this worker owns shard {shard}"
            raise self._clients.make_unavailable_error(operation, "no response within 1 s")

    def store_offsets(self, positions: Mapping[Partition, int]) -> None:
        self._uncommitted.update(
            partition for partition, offset in positions.items() if self._positions.get(partition) != offset
        )
        self._positions.update(positions)

    def leave_group(self) -> None:
        self._commit_offsets()
        self._consumer.close()

    def _commit_offsets(self) -> None:
        offsets = [TopicPartition(*partition, self._positions[partition]) for partition in self._uncommitted]
        self._uncommitted = set()
        self._committed_at = time.monotonic()
        if offsets:
            with suppress(KafkaException):
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            if error or partition.error:
                if error and error.code() == KafkaError.REBALANCE_IN_PROGRESS:
                    self._uncommitted.update(
                        {(partition.topic, partition.partition)} & self._positions.keys()
                    )
            elif partition.topic == self._inbox and partition.partition in self._pending_confirmations:
                self._pending_confirmations.pop(partition.partition).set()

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(
            [TopicPartition(self._inbox, entry.partition, OFFSET_END) for entry in partitions]
        )
        consumer.pause(partitions)
        self.member_id = consumer.memberid() or ""
        self._newly_assigned.update(entry.partition for entry in partitions)
        self._listener.assign_shards([entry.partition for entry in partitions])

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._listener.release_shards([entry.partition for entry in partitions], lost=False)
        self._commit_offsets()

    def _on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._listener.release_shards([entry.partition for entry in partitions], lost=True)
        self._uncommitted.clear()
