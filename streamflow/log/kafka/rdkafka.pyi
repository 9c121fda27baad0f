from collections.abc import Callable
from typing import TypeAlias, final

from confluent_kafka import Consumer, Producer

from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow._core.state.write_batch import IndexedWriteBatch

ORIGIN_HEADER: str

# The topic, packed extra headers, maximum record size in bytes, and partition count.
_Destination: TypeAlias = tuple[str, bytes, int, int]

@final
class PartitionQueue:
    fetch_offset: int
    @property
    def at_end(self) -> bool: ...
    def __init__(
        self,
        consumer: Consumer,
        topic: str,
        partition: int,
        offset: int,
        type: str,
        origin: str,
        wake_fd: int,
    ) -> None: ...
    def close(self) -> None: ...
    def fill_buffer(self, partition_buffer: PartitionBuffer, wall: int) -> None: ...
    def read_rows(self, rows: IndexedWriteBatch) -> None: ...
    def read_records(self) -> bytes: ...

@final
class PartitionBatch: ...

@final
class OutputRoute: ...

@final
class Publisher:
    def __init__(
        self, producer: Producer, origin: str, crc32: bool, batch_bytes: int, timeout_s: float
    ) -> None: ...
    def produce_pending(self) -> None: ...
    def close(self) -> None: ...
    def publish_records(
        self, records: bytes, resolve: Callable[[int, str], _Destination | None]
    ) -> list[bytes]: ...
    def write_chunks(self, topic: str, partition: int, data: bytes, size: int) -> None: ...
    def write_rows_except_last(
        self, topic: str, partition: int, rows: IndexedWriteBatch
    ) -> tuple[bytes, bytes | None]: ...
