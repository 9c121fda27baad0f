from enum import IntEnum
from typing import final

from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow._core.shard.shard import Shard

class MergeStatus(IntEnum):
    IDLE = 0
    MORE = 1
    WAITING_FOR_WATERMARK = 2
    FULL = 3

@final
class PartitionMerger:
    partitions: list[PartitionBuffer]
    timer_barriers: list[PartitionBuffer]
    inbox_caught_up_at_ms: int
    def __init__(self, shard: Shard) -> None: ...
    def apply_inputs(self, wall_ms: int, budget: int, max_requests: int) -> MergeStatus: ...
    def apply_sent_event(self, packed: bytes, wall_ms: int) -> None: ...
