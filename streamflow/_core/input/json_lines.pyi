from collections.abc import Callable
from typing import type_check_only

from msgspec import Raw
from typing_extensions import disjoint_base

from streamflow._core.input.event_time import TimeExtractor
from streamflow._core.shard.shard import Shard

UNTIMED: int

@type_check_only
class _PlainLine:
    type: str
    key: str | int
    data: Raw
    time: str | int | None
    id: str | None

def decode_simple_line(line: bytes, /) -> _PlainLine: ...

@disjoint_base
class LineReader:
    line_count: int
    def __init__(
        self, fallback: Callable[[bytes, int], bytes], time_extractor: TimeExtractor | None = None
    ) -> None: ...
    def pack_lines(self, lines: bytes) -> bytes: ...

def apply_lines(shard: Shard, records: bytes, start: int, max_requests: int) -> int: ...
def get_line_position(records: bytes, start: int) -> tuple[int, int]: ...
def format_lines(records: bytes) -> bytes: ...
