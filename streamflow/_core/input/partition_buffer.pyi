from collections.abc import Callable

CAUGHT_UP_WINDOW_MS: int

class PartitionBuffer:
    rank: int
    remote: bool
    fetch_offset: int
    forwarded_offset: int
    caught_up_at_ms: int
    max_merge_time: int
    received_at_ms: int
    buffered_bytes: int
    read_ahead_bytes: int
    outgoing_count: int
    clock: Callable[[], int] | None
    is_empty: bool
    position: int
    inbox_offset: int | None
    def __init__(
        self,
        offset: int,
        rank: int = 0,
        shard: int = 0,
        shards: int = 1,
        crc32: bool = False,
        remote: bool = False,
    ) -> None: ...
    def mark_caught_up(self, time: int, wall_ms: int) -> None: ...
    def finish_read(self, wall_ms: int) -> int: ...
    def add_entry(self, offset: int, time: int, records: bytes, wall_ms: int) -> None: ...
    def add_records(self, offset: int, records: bytes, wall_ms: int) -> None: ...
    def add_forwarded(self, inbox_offset: int, records: bytes, start: int, wall_ms: int) -> None: ...
    def take_outgoing(self) -> dict[int, bytes]: ...

def split_records(records: bytes, size: int) -> list[bytes]: ...
