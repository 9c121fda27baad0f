"""Reads offset ranges of committed records, for recovery and for CLI commands."""

from __future__ import annotations

import os
import selectors
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import repeat

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamflow._core.state.write_batch import IndexedWriteBatch
from streamflow.errors import LogUnavailable
from streamflow.log.base import Partition
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.rdkafka import PartitionQueue
from streamflow.store import WRITE_CHUNK_ROWS, Rows


def read_batches(
    clients: ClientFactory,
    starts: Mapping[Partition, int],
    ends: Mapping[Partition, int] | None,
    max_count: int = 10_000,
    is_stopped: Callable[[], bool] = lambda: False,
) -> Iterator[list[Message]]:
    """Yields batches of up to ``max_count`` messages until ``ends`` is reached, or until ``is_stopped`` is true.

    A partition may end with a transaction marker, an aborted batch or a compaction gap, so only the broker's EOF
    event ends the read. That offset is never inside a transaction of the partition's single writer.
    """
    remaining = {partition for partition, start in starts.items() if ends is None or start < ends[partition]}
    if not remaining:
        return
    consumer = _create_consumer(clients, **({} if ends else {"fetch_wait_max_ms": 250}))
    with clients.translate_errors(f"to fetch topic {min(remaining)[0]}"), closing(consumer):
        consumer.assign([TopicPartition(*partition, starts[partition]) for partition in remaining])
        last_received_at = time.monotonic()
        while remaining and not is_stopped():
            first = consumer.poll(0.1)
            if first is None:
                if ends and time.monotonic() > last_received_at + _get_read_timeout_s(clients):
                    raise _make_read_timeout_error(clients, consumer, min(remaining), ends[min(remaining)])
                continue
            last_received_at = time.monotonic()
            batch = []
            for message in [first, *consumer.consume(max_count - 1, 0)]:
                error = message.error()
                if error is None:
                    batch.append(message)
                elif error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                elif ends and (message.offset() or 0) >= ends[partition := get_message_partition(message)]:
                    remaining.discard(partition)
                    if not remaining:
                        break
            yield batch


def read_latest_rows(
    clients: ClientFactory, partition: Partition, start: int, end: int, max_bytes: int
) -> Iterator[tuple[Rows, int]]:
    """Yields the latest value of each key in ``partition``, with the next offset.

    Up to ``max_bytes`` of rows are buffered to deduplicate keys. Empty batches report progress in between.
    """
    rows = IndexedWriteBatch()
    last_received_at = time.monotonic()
    with clients.translate_errors(f"to fetch topic {partition[0]}"), ExitStack() as stack:
        read_fd, wake_fd = os.pipe()
        os.set_blocking(wake_fd, False)
        stack.callback(os.close, read_fd)
        stack.callback(os.close, wake_fd)
        selector = stack.enter_context(selectors.DefaultSelector())
        selector.register(read_fd, selectors.EVENT_READ)
        consumer = stack.enter_context(closing(_create_consumer(clients)))
        queue = stack.enter_context(closing(PartitionQueue(consumer, *partition, start, "", "", wake_fd)))
        consumer.assign([TopicPartition(*partition, start)])
        while not (queue.at_end and queue.fetch_offset >= end):
            if selector.select(timeout=0.1):
                os.read(read_fd, 4096)
                last_received_at = time.monotonic()
            elif time.monotonic() > last_received_at + _get_read_timeout_s(clients):
                raise _make_read_timeout_error(clients, consumer, partition, end)
            consumer.poll(0)
            queue.read_rows(rows)
            if rows.size > max_bytes:
                yield from zip(rows.iterate_chunks(WRITE_CHUNK_ROWS), repeat(queue.fetch_offset))
                rows = IndexedWriteBatch()
            yield [], queue.fetch_offset
    yield from zip(rows.iterate_chunks(WRITE_CHUNK_ROWS), repeat(queue.fetch_offset))


def _create_consumer(clients: ClientFactory, **overrides: int) -> Consumer:
    sizes = {"queued_max_messages_kbytes": 4 << 10, "max_partition_fetch_bytes": 2 << 20}
    return clients.create_client(Consumer, **{**clients.get_consumer_config(), **sizes, **overrides})


def _make_read_timeout_error(
    clients: ClientFactory, consumer: Consumer, partition: Partition, end: int
) -> LogUnavailable:
    stable = consumer.get_watermark_offsets(TopicPartition(*partition), clients.timeout_s)[1]
    cause = (
        f"a transaction is still open at offset {stable:,}" if stable < end else "no records were received"
    )
    operation = f"to fetch partition {partition[1]} of topic {partition[0]} up to offset {end:,}"
    return clients.make_unavailable_error(operation, cause)


def _get_read_timeout_s(clients: ClientFactory) -> float:
    """Returns a timeout that is long enough for the broker to abort a crashed producer's transaction."""
    return clients.timeout_s + clients.settings.kafka.transaction_timeout_ms / 1000 + 15


def get_message_partition(message: Message) -> Partition:
    return message.topic() or "", message.partition() or 0
