from collections.abc import Callable
from typing import Any

from streamflow._core.vm.compiled_program import CompiledProgram
from streamflow._core.state.write_batch import IndexedWriteBatch
from streamflow._core.state.row_cache import RowCache
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.store import ReadableStore

STATE_FORMAT: int
NOT_STARTED: int

class Batch:
    journal: bytes
    published: bytes
    dead_letters: bytes
    replies: bytes
    messages: dict[int, bytes]
    requests: list[ActivityRequest]
    counts: dict[tuple[Any, ...], int]
    digest: int

class Shard:
    index: int
    now: int
    wall: int
    event_count: int
    program: CompiledProgram
    versions: list[str]
    awaited_types: set[str]
    gauges: dict[tuple[Any, ...], int]
    cache: RowCache
    unrecorded_calls: list[tuple[str, str]]
    history: list[dict[str, Any]] | None
    history_key: bytes | None
    next_timer: int | None
    next_retry: int | None
    has_batch: bool
    pending_request_count: int
    dirty_bytes: int
    needs_checkpoint: bool
    def __init__(
        self,
        store: ReadableStore,
        compile: Callable[[bytes], CompiledProgram],
        call: Callable[[ActivityRequest], ActivityResult] | None = None,
        index: int = 0,
        shards: int = 1,
        crc32: bool = False,
        cache_bytes: int = ...,
    ) -> None: ...
    def load_program(self, digest: str) -> CompiledProgram: ...
    def is_batch_full(self) -> bool: ...
    def apply_records(self, records: bytes, now: int = ...) -> None: ...
    def apply_results(self, results: list[ActivityResult]) -> None: ...
    def fire_due_timers(self, until: int, limit: int = 1000, skip_missed: bool = True, retries: bool = True) -> int: ...
    def advance_clock(self, now: int) -> None: ...
    def delete_expired_rows(self) -> bool: ...
    def replay_journal(self, journal: bytes, until: int = ...) -> bool: ...
    def drain_batch(self, outputs: bool = True) -> Batch: ...
    def begin_checkpoint(self) -> IndexedWriteBatch: ...
    def finish_checkpoint(self) -> None: ...
