from collections.abc import Iterable
from enum import IntEnum

class Kind(IntEnum):
    EVENT = 1
    MESSAGE = 2
    ANSWER = 3
    RESULT = 4
    RECORDED = 5
    CLOCK = 6
    TICK = 7
    ACTIVATE = 8
    COMMAND = 9
    REJECTED = 10
    NOTICE = 11
    PUBLISH = 20
    DEAD_LETTER = 21
    REPLY = 22
    WATERMARK = 30
    WATERMARK_REQUEST = 31
    QUERY = 32
    FORWARDED = 33

class Flag(IntEnum):
    NO_KEY = 1
    NO_VALUE = 2
    SELF_EMITTED = 4
    SKIP_MISSED = 8

class Record:
    kind: int
    flags: int
    depth: int
    partition: int
    now: int
    time: int
    offset: int
    type: str
    topic: str
    key: bytes | None
    value: bytes | None
    packed: bytes
    headers: list[tuple[str, bytes | None]]

def pack_headers(pairs: Iterable[tuple[str, str | bytes | None]]) -> bytes: ...
def unpack_records(data: bytes, max_count: int = -1) -> list[Record]: ...
def pack_record(
    kind: int,
    type: str = "",
    key: bytes | None = b"",
    value: bytes | None = b"",
    headers: Iterable[tuple[str, str | bytes | None]] = (),
    time: int = 0,
    topic: str = "",
    partition: int = -1,
    offset: int = -1,
    flags: int = 0,
) -> bytes: ...
def compute_shard(key: bytes, shards: int, crc32: bool = False) -> int: ...
