"""The transactional producer of one shard."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streamflow._core.base.records import pack_dead_letter, pack_event, unpack_records
from streamflow._core.input.partition_buffer import split_records
from streamflow.errors import LogUnavailable
from streamflow.log.base import CHUNK_BYTES, Commit, CommitResult, Partition
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.dead_letters import encode_dead_letter
from streamflow.log.kafka.output_router import MAX_COMPUTED_TOPICS, OutputRouter
from streamflow.log.kafka.rdkafka import Publisher
from streamflow.log.kafka.topics import TopicAdmin
from streamflow.records import read_wall_clock_ms

JOURNAL_CHUNK_BYTES = 4 << 20


class KafkaShardWriter:
    """Writes each commit of ``shard`` as one Kafka transaction. Construction fences the previous writer.

    ``internal_topics`` maps each role, such as ``journal``, to its topic name.
    """

    def __init__(
        self,
        shard: int,
        clients: ClientFactory,
        admin: TopicAdmin,
        router: OutputRouter,
        internal_topics: Mapping[str, str],
        *,
        crc32: bool,
    ) -> None:
        settings = clients.settings
        self._shard = shard
        self._clients = clients
        self._admin = admin
        self._router = router
        self._topics = internal_topics
        self._timeout_s = settings.kafka.transaction_timeout_ms / 1000
        self._open_commit: Commit | None = None
        """Keeps the buffers alive that the producer references until the transaction ends."""
        self._inbox_trim_offset = 0
        batch_bytes = admin.fetch_max_batch_bytes()
        self._producer = clients.create_client(
            Producer,
            **clients.get_producer_config(crc32=crc32),
            transactional_id=f"{settings.name}-{shard}",
            transaction_timeout_ms=settings.kafka.transaction_timeout_ms,
            queue_buffering_max_messages=10_000_000,
            queue_buffering_max_kbytes=2_000_000,
            batch_num_messages=100_000,
            batch_size=batch_bytes,
            linger_ms=settings.kafka.transaction_timeout_ms // 4,  # Batches are sent only by a flush.
        )
        self._publisher = Publisher(self._producer, settings.name, crc32, batch_bytes, self._timeout_s)
        self._is_closed = False
        try:
            with clients.translate_errors(f"to initialize transactions for shard {shard}"):
                self._producer.init_transactions(clients.timeout_s)
        except LogUnavailable:
            self.close()
            raise

    def commit(self, commit: Commit) -> CommitResult:
        topics = self._topics
        producer = self._producer
        shard = self._shard
        offsets_by_topic: dict[str | None, int] = {}

        def record_offset(error: KafkaError | None, message: Message) -> None:
            offsets_by_topic[message.topic()] = message.offset() or 0

        outputs, unpublished = self._router.encode_outputs(shard, commit.published)
        self._open_commit = replace(commit, published=outputs)
        with self._clients.translate_errors(f"to commit shard {shard}"):
            producer.begin_transaction()
            rejected = self._publisher.publish_records(outputs, partial(self._router.resolve_route, shard))
            # A journal entry is a header record, keyed by the size of the entry's records, followed by chunks.
            producer.produce(topics["journal"], commit.header, str(len(commit.journal)), shard, record_offset)
            self._publisher.write_chunks(topics["journal"], shard, commit.journal, JOURNAL_CHUNK_BYTES)
            for target_shard, records in commit.inbox:
                producer.produce(topics["inbox"], records, partition=target_shard)
            unpublished += map(self._pack_unpublished_dead_letter, rejected)
            for dead_letter in unpack_records(b"".join([commit.dead_letters, *unpublished])):
                for fields in encode_dead_letter(dead_letter):
                    fields.update({"topic": topics["dead-letters"], "partition": 0})
                    producer.produce(**fields)
            if commit.replies:
                for replies in split_records(commit.replies, CHUNK_BYTES):
                    producer.produce(topics["replies"], replies, partition=0)
            if commit.rows:
                # The last row is produced with a delivery callback, to obtain the partition's end offset.
                row_key, value = self._publisher.write_rows_except_last(
                    topics["snapshots"], shard, commit.rows
                )
                producer.produce(topics["snapshots"], value, row_key, shard, record_offset)
            self._publisher.produce_pending()
            producer.commit_transaction(self._timeout_s)
        self._open_commit = None
        return CommitResult(
            journal_offset=offsets_by_topic[topics["journal"]],
            snapshots_end=offsets_by_topic.get(topics["snapshots"], -1) + 1,
            unpublished_count=len(unpublished),
        )

    def _pack_unpublished_dead_letter(self, packed: bytes) -> bytes:
        [record] = unpack_records(packed)
        route = self._router.resolve_route(self._shard, record.kind, record.type)
        if route is None:
            message = (
                f"the topic of {record.type} is an internal topic or cannot be created: either Kafka rejected "
                "its creation (the worker log has the cause), or this worker has reached "
                f"the limit of {MAX_COMPUTED_TOPICS:,} topics created on demand"
            )
        elif record.partition >= route.partition_count:
            message = (
                f"the topic {route.topic} has no partition {record.partition}: "
                f"its partition count is {route.partition_count}"
            )
        else:
            message = (
                f"the topic {route.topic} accepts records of up to {route.max_record_bytes:,} bytes "
                f"(max.message.bytes), but the record has a key of {len(record.key or b''):,} bytes "
                f"and a value of {len(record.value or b''):,} bytes, plus its headers"
            )
        event = pack_event(record.type, record.key, record.value, headers=record.headers, time_ms=record.time)
        return pack_dead_letter("not_published", message, event, time_ms=record.time)

    def trim_log(self, positions: Mapping[Partition, int], journal_offset: int) -> None:
        inbox = (self._topics["inbox"], self._shard)
        if positions[inbox] > self._inbox_trim_offset:
            self._inbox_trim_offset = positions[inbox]
            self._admin.delete_records(inbox, self._inbox_trim_offset)
        if (retention_ms := self._clients.settings.retention.journal_ms) is not None:
            journal = (self._topics["journal"], self._shard)
            with suppress(LogUnavailable):
                first_retained = self._admin.find_offset_at_time(journal, read_wall_clock_ms() - retention_ms)
                if first_retained is not None:
                    journal_offset = min(first_retained, journal_offset)
                self._admin.delete_records(journal, journal_offset)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
        self._publisher.close()
        # Dropping the last references stops the producer's threads, which may still read ``_open_commit``.
        del self._publisher, self._producer
