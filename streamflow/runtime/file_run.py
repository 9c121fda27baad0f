"""``run --input``: applies a file of events to the embedded log, using the timestamps in the file as the clock."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from operator import attrgetter
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from streamflow._core.base.records import Kind, pack_event, pack_notice, pack_record, unpack_records
from streamflow._core.input.event_time import TimeExtractor
from streamflow._core.input.json_lines import (
    UNTIMED,
    LineReader,
    apply_lines,
    format_lines,
    get_line_position,
)
from streamflow._core.shard.shard import NOT_STARTED
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.compiler.planner import ProgramCache
from streamflow.log.base import CommitResult, ShardWriter
from streamflow.log.embedded import EmbeddedLog
from streamflow.log.spool import spool_items
from streamflow.program.version import Version
from streamflow.records import Summary, pack_rejection, pack_result, read_wall_clock_ms
from streamflow.runtime.checkpoint_scheduler import CheckpointScheduler
from streamflow.runtime.clock import read_monotonic_clock_ms
from streamflow.runtime.commit_pipeline import CommitPipeline, PendingCommit
from streamflow.runtime.event_lines import parse_line, read_chunks
from streamflow.runtime.journal import FileProgress
from streamflow.runtime.open_requests import resolve_open_requests
from streamflow.runtime.recovery import ShardRecovery
from streamflow.runtime.state_manager import ShardStateManager
from streamflow.runtime.tuning import tune_interpreter
from streamflow.runtime.upgrades import activate_version
from streamflow.settings import Settings
from streamflow.store.rocks import RocksStoreFactory

if TYPE_CHECKING:
    from streamflow.activities.registry import ActivityRegistry
    from streamflow.activities.runner import ActivityRunner

logger = logging.getLogger("streamflow")

SHARD_INDEX = 0
"""The embedded log has one shard."""
_LAST_PRINTED_KEY = "printed"
"""The log metadata key for the last commit of an unfinished run whose events were written to the output."""


def run_file(
    settings: Settings,
    version: Version,
    activities: ActivityRegistry,
    source: BinaryIO,
    name: str,
    output: BinaryIO,
    advance_ms: int = 0,
) -> Summary:
    """Apply the lines of ``source``, advance the clock by ``advance_ms``, and write all events to ``output``.

    ``name`` identifies ``source`` in messages. A run that was interrupted resumes if ``source`` is the same.
    """
    with ExitStack() as stack:
        stack.enter_context(tune_interpreter())
        log = stack.enter_context(EmbeddedLog(settings, version))
        writer = log.open_shard_writer(SHARD_INDEX)
        cache_bytes = settings.memory.cache_mb << 20
        recovery = ShardRecovery(log, ProgramCache(version), activities.call_activity, cache_bytes)
        state_manager = recovery.recover_shard(
            SHARD_INDEX,
            RocksStoreFactory(settings.memory.rocksdb_mb),
            Path(settings.data_dir) / f"shard-{SHARD_INDEX}",
        )
        stack.enter_context(closing(state_manager.store))
        file_run = _FileRun(settings, version, activities, log, writer, state_manager, name, output)
        stack.enter_context(closing(file_run))
        file_run.apply_chunks(read_chunks(source, name), stack)
        file_run.finish_run(advance_ms)
        return file_run.summary


class _FileRun:
    """A single-threaded loop over one shard. Activities take no virtual time."""

    def __init__(
        self,
        settings: Settings,
        version: Version,
        activities: ActivityRegistry,
        log: EmbeddedLog,
        writer: ShardWriter,
        state_manager: ShardStateManager,
        source_name: str,
        output: BinaryIO,
    ) -> None:
        self.summary = Summary()
        self._settings = settings
        self._version = version
        self._activities = activities
        self._log = log
        self._state_manager = state_manager
        self._shard = state_manager.shard
        self._source_name = source_name
        self._output = output
        self._pipeline = CommitPipeline(state_manager, writer, self._handle_commit)
        self._checkpoint_scheduler = CheckpointScheduler(settings.checkpoint_ms, log.shard_count)
        self._checkpoint_scheduler.add_shard(SHARD_INDEX, read_monotonic_clock_ms())
        self._progress: FileProgress | None = FileProgress(0, 0, 0)
        """The value to store with the next commit. ``None`` marks the run as finished."""
        self._runner: ActivityRunner | None = None
        self._results: SimpleQueue[ActivityResult] = SimpleQueue()
        self._has_started = False

    def close(self) -> None:
        if self._runner:
            self._runner.close(0)

    def apply_chunks(self, chunks: Iterator[bytes], stack: ExitStack) -> None:
        """Apply the lines in ``chunks``. Temporary files are registered with ``stack``."""
        skip_count = 0
        if unfinished := self._state_manager.last_entry.positions.file:
            last_printed = self._log.get_metadata(_LAST_PRINTED_KEY) or 0
            for commit_number, records in self._log.read_packed_outputs(last_printed):
                self._print_events(commit_number, records)
            chunks, skip_count = self._resume_run(unfinished, chunks, stack)
        else:
            self._log.set_metadata({_LAST_PRINTED_KEY: self._log.last_output_number}, sync=False)
        reader = LineReader(self._pack_line_fully, TimeExtractor(self._settings.time.fields))
        size = 0
        checksum = 0
        for chunk in chunks:
            size += len(chunk)
            checksum = zlib.crc32(chunk, checksum)
            if reader.line_count < skip_count:
                *skipped, chunk = (chunk + b"\n").split(b"\n", skip_count - reader.line_count)
                reader.line_count += len(skipped) - (not chunk and not skipped[-1])
                chunk = chunk[:-1]
            applied_count = max(reader.line_count, skip_count)
            records = reader.pack_lines(chunk)
            if records and not self._has_started:
                self._progress = (
                    FileProgress(size, checksum, applied_count) if applied_count else FileProgress(0, 0, 0)
                )
                self._start_shard(_find_first_event_time(records))
            position = 0
            while position < len(records):
                position = apply_lines(self._shard, records, position, self._settings.activity_concurrency)
                has_more_lines = position < len(records)
                applied_count = (
                    get_line_position(records, position)[0] - 1 if has_more_lines else reader.line_count
                )
                self._progress = FileProgress(size, checksum, applied_count)
                self._run_until_idle(has_more_input=has_more_lines)

    def finish_run(self, advance_ms: int) -> None:
        """Fire the timers that are due within ``advance_ms``, and commit the final checkpoint."""
        shard = self._shard
        if not self._has_started:
            self._progress = self._state_manager.last_entry.positions.file
            self._start_shard(UNTIMED)
        end_ms = (self._progress and self._progress.end_ms) or shard.now + advance_ms
        if self._progress:
            self._progress.end_ms = end_ms
        while shard.fire_due_timers(end_ms, limit=1, skip_missed=False, retries=False):
            if shard.pending_request_count or shard.is_batch_full():
                self._run_until_idle(has_more_input=True)
        if end_ms > shard.now:
            shard.apply_records(pack_notice("the clock was advanced"), end_ms)
        self._run_until_idle()
        self._progress = None
        self._commit_batch(checkpoint=True)

    def _resume_run(
        self, unfinished: FileProgress, chunks: Iterator[bytes], stack: ExitStack
    ) -> tuple[Iterator[bytes], int]:
        """Return the same chunks, and the number of their lines that the ``unfinished`` run has applied."""
        size = 0
        checksum = 0

        def read_prefix() -> Iterator[bytes]:
            nonlocal size, checksum
            while size < unfinished.size and (chunk := next(chunks, b"")):
                checksum = zlib.crc32(chunk[: unfinished.size - size], checksum)
                size += len(chunk)
                yield chunk

        all_chunks = chain(stack.enter_context(spool_items(read_prefix())), chunks)
        if size >= unfinished.size and checksum == unfinished.checksum:
            logger.warning(
                "resuming after line %d of %s, where the previous run stopped",
                unfinished.lines,
                self._source_name,
            )
            return all_chunks, unfinished.lines
        logger.warning(
            "the previous run stopped after line %d of a different input; reading %s from line 1",
            unfinished.lines,
            self._source_name,
        )
        self._state_manager.last_entry.positions.file = None
        return all_chunks, 0

    def _start_shard(self, first_event_ms: int) -> None:
        self._has_started = True
        shard = self._shard
        if shard.now == NOT_STARTED:
            shard.advance_clock(read_wall_clock_ms() if first_event_ms == UNTIMED else first_event_ms)
        resolution = resolve_open_requests(shard)
        activate_version(self._state_manager, self._version, self._settings.revision)
        shard.apply_records(b"".join(map(pack_result, resolution.unknown_results)))
        self._execute_requests(resolution.requests_to_restart)
        self._run_until_idle()
        self._apply_inbox()

    def _apply_inbox(self) -> None:
        """Apply the repair commands that were sent while no worker ran, at the current time of the file."""
        inbox_reader = self._log.open_inbox_reader(
            SHARD_INDEX, self._state_manager.last_entry.positions.inbox
        )
        while inbox_records := inbox_reader.read_records():
            for offset, packed in inbox_records:
                for record in unpack_records(packed):
                    if record.kind != Kind.QUERY:
                        content = (record.kind, record.type, record.key, record.value)
                        untimed_copy = pack_record(*content, topic=record.topic, offset=record.offset)
                        self._shard.apply_records(untimed_copy)
                positions = self._state_manager.last_entry.positions
                positions.inbox = offset + 1
                positions.messages = offset + 1
                self._run_until_idle()

    def _pack_line_fully(self, line: bytes, line_number: int) -> bytes:
        """Pack a line that the fast parser declined. An invalid line becomes a dead letter."""
        try:
            event = parse_line(line)
            return event.to_packed_record(UNTIMED, offset=line_number) if event else b""
        except ValueError as error:
            record = pack_event("", None, line, offset=line_number)
            message = f"{self._source_name}:{line_number}: {error}"
            return pack_rejection("invalid_line", message, record, UNTIMED, line_number)

    def _run_until_idle(self, *, has_more_input: bool = False) -> None:
        """Commit and execute activities until no work is due at the current virtual time.

        With ``has_more_input``, the last results are left in the batch, to be committed with that input.
        """
        shard = self._shard
        while True:
            shard.wall = shard.now
            while shard.fire_due_timers(shard.now - 1, skip_missed=False) and not shard.is_batch_full():
                pass
            can_defer_commit = has_more_input and not (shard.pending_request_count or shard.is_batch_full())
            if not shard.has_batch or can_defer_commit:
                return
            self._execute_requests(self._commit_batch().batch.requests)

    def _execute_requests(self, requests: list[ActivityRequest]) -> None:
        """Execute ``requests`` concurrently, and apply the results in id order, so that the run is reproducible."""
        if not requests:
            return
        if self._runner is None:
            self._runner = self._activities.create_runner(
                lambda _, result: self._results.put(result), self._settings.activity_concurrency
            )
        self._runner.start_requests(requests)
        results = []
        outstanding_ids = {request.id for request in requests}
        while outstanding_ids:
            results.append(self._results.get())
            outstanding_ids.discard(results[-1].id)
        self._shard.apply_results(sorted(results, key=attrgetter("id")))

    def _commit_batch(self, *, checkpoint: bool = False) -> PendingCommit:
        shard = self._shard
        while shard.delete_expired_rows() and not shard.needs_checkpoint:
            pass
        is_checkpoint_due = self._checkpoint_scheduler.is_checkpoint_due(
            SHARD_INDEX, read_monotonic_clock_ms()
        )
        positions = msgspec.structs.replace(self._state_manager.last_entry.positions, file=self._progress)
        pending = self._pipeline.prepare_commit(
            positions,
            {self._log.get_inbox_partition(SHARD_INDEX): positions.inbox},
            checkpoint=checkpoint or is_checkpoint_due or shard.needs_checkpoint,
        )
        # After a power failure the file is read again, so only non-idempotent calls require a durable commit.
        pending.commit.sync = any(not request.idempotent for request in pending.batch.requests)
        self._pipeline.run_remaining_stages(pending)
        if pending.is_checkpoint:
            self._checkpoint_scheduler.record_checkpoint(SHARD_INDEX, read_monotonic_clock_ms())
        return pending

    def _handle_commit(self, pending: PendingCommit, result: CommitResult) -> None:
        self.summary.counts.update(pending.batch.counts)
        self._print_events(result.journal_offset, pending.batch.published)

    def _print_events(self, commit_number: int, records: bytes) -> None:
        if records:
            self._output.write(format_lines(records))
            self._output.flush()
            self._log.set_metadata({_LAST_PRINTED_KEY: commit_number}, sync=False)


def _find_first_event_time(records: bytes) -> int:
    """Return the time of the first valid event among the first 1,000 ``records``, or ``UNTIMED``."""
    events = (record for record in unpack_records(records, max_count=1000) if record.kind == Kind.EVENT)
    return next((event.time for event in events), UNTIMED)
