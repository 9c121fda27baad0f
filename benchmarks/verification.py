"""Compares committed output with the expected output, using each topic's record count and checksum.

The checksum is a sum over keys and decoded data, so it is independent of field order and record order.
Reordering within a key is still detected, because it changes running totals or outcomes in the data.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from zlib import crc32

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from benchmarks.broker import PARTITIONS, TIMEOUT_S
from benchmarks.jobs.base import Output

_READER_COUNT = 2
_encode_canonical = msgspec.json.Encoder().encode


class OutputMismatchError(Exception):
    """A run's output differs from the expected output, so its measurement is invalid."""


class RecordChecksum(msgspec.Struct):
    count: int = 0
    checksum: int = 0

    def add_bytes(self, keys: Sequence[bytes], values: Iterable[bytes]) -> None:
        self.count += len(keys)
        self.checksum += sum(map(crc32, values, map(crc32, keys)))

    def add_outputs(self, keys: Sequence[bytes], outputs: Iterable[Output]) -> None:
        self.add_bytes(keys, map(_encode_canonical, outputs))


def compare_checksums(actual: Mapping[str, RecordChecksum], expected: Mapping[str, RecordChecksum]) -> None:
    for event_type in sorted({*actual, *expected}):
        actual_checksum = actual.get(event_type, RecordChecksum())
        expected_checksum = expected.get(event_type, RecordChecksum())
        if actual_checksum.count != expected_checksum.count:
            raise OutputMismatchError(
                f"{event_type} has {actual_checksum.count:,} records, not {expected_checksum.count:,}"
            )
        if actual_checksum.checksum != expected_checksum.checksum:
            raise OutputMismatchError(
                f"{event_type} has the expected {expected_checksum.count:,} records, but wrong keys or data"
            )


def open_reader(address: str, partitions: list[TopicPartition], **settings: str | int) -> Consumer:
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": "benchmark-reader",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "fetch.queue.backoff.ms": 1,
            **settings,
        }
    )
    consumer.assign(partitions)
    return consumer


@cache
def _get_reader_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(_READER_COUNT, get_context("spawn"))


def checksum_topic(address: str, topic: str, output_type: type[Output] | None) -> RecordChecksum:
    """Checksum the committed records of `topic`. Without `output_type`, values are compared as raw bytes."""
    partition_groups = [range(first, PARTITIONS, _READER_COUNT) for first in range(_READER_COUNT)]
    checksums = list(
        _get_reader_pool().map(partial(_checksum_partitions, address, topic, output_type), partition_groups)
    )
    return RecordChecksum(sum(part.count for part in checksums), sum(part.checksum for part in checksums))


def _checksum_partitions(
    address: str, topic: str, output_type: type[Output] | None, partitions: range
) -> RecordChecksum:
    checksum = RecordChecksum()
    settings = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
    consumer = open_reader(
        address, [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions], **settings
    )
    decode = msgspec.json.Decoder(output_type or Output).decode
    ended: set[int | None] = set()
    deadline = time.monotonic() + TIMEOUT_S
    try:
        while len(ended) < len(partitions):
            if messages := consumer.consume(2000, 0.02):
                deadline = time.monotonic() + TIMEOUT_S
            elif time.monotonic() > deadline:
                raise RuntimeError(
                    f"the topic {topic} returned no records for {TIMEOUT_S} s before its end offset"
                )
            if any(map(Message.error, messages)):
                for message in messages:
                    if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                        raise RuntimeError(f"could not read the topic {topic}: {error.str()}")
                ended.update(message.partition() for message in messages if message.error())
                messages = [message for message in messages if not message.error()]
            keys = [message.key() or b"" for message in messages]
            values = [message.value() or b"" for message in messages]
            if output_type is None:
                checksum.add_bytes(keys, values)
            else:
                checksum.add_outputs(keys, map(decode, values))
    except msgspec.DecodeError as error:
        raise OutputMismatchError(
            f"a record of the topic {topic} does not match its schema: {error}"
        ) from None
    finally:
        consumer.close()
    return checksum
