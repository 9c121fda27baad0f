"""Runs an app in memory on virtual time, for tests and scenarios.

The driver uses the worker's engine, recovery, activation and commit pipeline. It replaces only the log, the clock
and the execution of activities.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from streamflow._core.base.records import Kind, compute_shard, unpack_records
from streamflow._core.input.event_time import TimeExtractor
from streamflow._core.input.json_lines import UNTIMED
from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow._core.shard.view_types import KeyState
from streamflow._core.values.json_writer import to_json
from streamflow.activity_protocol import ActivityFailure, ActivityRequest, ActivityResult, find_timeout_result
from streamflow.compiler.planner import ProgramCache
from streamflow.durations import parse_duration, parse_time
from streamflow.errors import StreamflowError
from streamflow.log.base import CommitResult
from streamflow.program.model import is_generated_name
from streamflow.program.version import Version
from streamflow.records import (
    REPLY_HEADER,
    DeadLetter,
    Event,
    InputEvent,
    Record,
    Reply,
    Summary,
    get_run_shard,
    pack_command,
    pack_result,
    parse_run_id,
)
from streamflow.runtime.commit_pipeline import CommitPipeline, PendingCommit
from streamflow.runtime.event_lines import parse_event_time
from streamflow.runtime.memory_log import MemoryLog
from streamflow.runtime.open_requests import resolve_open_requests
from streamflow.runtime.recovery import ShardRecovery
from streamflow.runtime.seeding import add_seed_flows, format_seed_flow_id, pack_seed_message
from streamflow.runtime.state_manager import ShardStateManager
from streamflow.runtime.upgrades import activate_version
from streamflow.store.memory import MemoryStore, MemoryStoreFactory

DEFAULT_START_TIME = "2026-01-01T00:00:00Z"
MAX_ITERATIONS = 1_000_000
"""The limit on results and messages at one virtual instant. Exceeding it indicates an infinite loop in a flow."""
APP_IDENTITY = 1
"""The seed of generated ids. It is fixed, so that they are the same in every test run."""


class _ScheduledTimeout(NamedTuple):
    due_ms: int
    request: ActivityRequest
    result: ActivityResult


class _RecoveredShard(NamedTuple):
    state_manager: ShardStateManager
    pipeline: CommitPipeline


class Driver:
    """Applies inputs, and runs all the work that they cause to completion before it returns.

    ``call`` returns the result of an activity request, or ``None`` to leave the request in ``pending``. Methods that
    return a list of events return those that they caused.

    Without ``start``, the clock starts as in a file run, at the time of the first event, if that event has a time and
    no other action precedes it. Otherwise it starts at ``DEFAULT_START_TIME``.
    """

    def __init__(
        self,
        version: Version,
        call: Callable[[ActivityRequest], ActivityResult | None],
        shards: int = 1,
        start: str | None = None,
        cache_bytes: int = 64 << 20,
        time_fields: Mapping[str, str] = {},
    ) -> None:
        self._initial_version = version
        self._call_activity = call
        self._shard_count = shards
        self._cache_bytes = cache_bytes
        self._time_extractor = TimeExtractor(time_fields)
        self._client_count = 0
        self._start_app(parse_time(DEFAULT_START_TIME if start is None else start))
        self._can_change_start = start is None

    def _start_app(self, start_ms: int) -> None:
        """Discard all state and recorded results, and activate the initial version at ``start_ms``."""
        self.now = start_ms
        self.events: list[Event] = []
        self.records: list[Record] = []
        self.replies: list[Reply] = []
        self.dead_letters: list[DeadLetter] = []
        self.pending: list[ActivityRequest] = []
        self.history: list[dict[str, Any]] = []
        self.summary = Summary()
        self.log = MemoryLog(self._shard_count)
        self._store_factory = MemoryStoreFactory()
        self._recovery = ShardRecovery(self.log, ProgramCache(), self._call_pure_activity, self._cache_bytes)
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._timeouts: dict[tuple[str, int], _ScheduledTimeout] = {}
        """Keyed by run id and request id."""
        self._replies_by_client: dict[bytes, Reply] = {}
        self._recovered = [self._recover_shard(index) for index in range(self._shard_count)]
        self.deploy(self._initial_version)

    @property
    def shards(self) -> list[Shard]:
        return [recovered.state_manager.shard for recovered in self._recovered]

    @property
    def stores(self) -> list[MemoryStore]:
        return list(self._store_factory.stores.values())

    @property
    def outcomes(self) -> Counter[str]:
        return self.summary.outcomes

    def send(
        self,
        type: str,
        key: str,
        data: Any,
        id: str | None = None,
        headers: Mapping[str, str] | None = None,
        time: str | int | datetime | None = None,
    ) -> list[Event]:
        """Apply one event. ``data`` is a JSON-compatible value, or bytes that are used unchanged.

        ``time`` is as in an input line, and the event's time field takes precedence over it. A later time than the
        clock's first advances the clock, and the result includes the events that this causes.
        """
        value = data if isinstance(data, bytes) else to_json(data)
        try:
            time_ms = parse_event_time(time.isoformat() if isinstance(time, datetime) else time)
        except ValueError as error:
            raise StreamflowError(str(error)) from None
        event = InputEvent(type, key, value, time_ms, id, headers)
        is_internal = type in self._internal_endpoint_types
        assign_event_time = self._time_extractor.assign_event_time
        [record] = unpack_records(assign_event_time(event.to_packed_record(UNTIMED, is_internal)))
        timer_events = []
        if record.kind == Kind.EVENT and record.time != UNTIMED:
            timer_events = self._advance_to_event(record.time)
            packed = record.packed
        else:
            packed = assign_event_time(replace(event, time_ms=None).to_packed_record(self.now, is_internal))
        return timer_events + self.apply(self._compute_shard(key), packed)

    def call(self, type: str, key: str, data: Any, headers: Mapping[str, str] | None = None) -> Reply | None:
        """Apply one event as a request, and return its reply if the flow has replied already."""
        self._client_count += 1
        client_id = str(self._client_count)
        self.send(type, key, data, headers={**(headers or {}), REPLY_HEADER: client_id})
        return self._replies_by_client.pop(client_id.encode(), None)

    def finish(self, request: ActivityRequest, result: ActivityResult) -> list[Event]:
        """Deliver the result of ``request``. After a timeout or a restart, a success is delivered as late."""
        if request in self.pending:
            self.pending.remove(request)
            self._timeouts.pop((request.run, request.id), None)
        elif result.failure is None:
            result.late = request
        result.id = request.id
        return self.apply(get_run_shard(request.run), pack_result(result))

    def repair(self, action: str, run: str, result: ActivityResult | None = None) -> list[Event]:
        """Apply ``action``, which is ``cancel``, ``retry`` or ``resolve``, as ``streamflow runs`` does."""
        index, run_number = parse_run_id(run, self.log.shard_count)
        return self.apply(index, pack_command(action, run_number, result))

    def deploy(self, version: Version) -> list[Event]:
        """Activate ``version`` on all shards."""
        first_event_index = len(self.events)
        self._recovery.programs.add_version(add_seed_flows(version))
        self._internal_endpoint_types = {
            endpoint.event for endpoint in version.program.endpoints if is_generated_name(endpoint.event)
        }
        for index, recovered in enumerate(self._recovered):
            activate_version(
                recovered.state_manager, version, revision=0, now_ms=self.now, app_identity=APP_IDENTITY
            )
            self._commit_batch(index)
        self._run_until_idle()
        return self.events[first_event_index:]

    def apply(self, shard: int, packed: bytes) -> list[Event]:
        """Apply the records in ``packed`` to the shard with index ``shard``."""
        first_event_index = len(self.events)
        self._inbox.append((shard, packed))
        self._run_until_idle()
        return self.events[first_event_index:]

    def advance(self, duration: str | int) -> list[Event]:
        """Advance virtual time by ``duration``, firing timers, retries and activity timeouts in order."""
        self._can_change_start = False
        first_event_index = len(self.events)
        end_ms = self.now + (parse_duration(duration) if isinstance(duration, str) else duration)
        while True:
            self.now = max(self.now, min([end_ms, *self._list_due_times()]))
            if not self._fire_next_deadline() and self.now == end_ms:
                break
            self._run_until_idle()
        for shard in self.shards:
            shard.advance_clock(end_ms)
            while shard.delete_expired_rows():
                pass
        return self.events[first_event_index:]

    def restart(self, checkpoint: bool = False) -> list[Event]:
        """Simulate a crash, and recover every shard. With ``checkpoint``, commit a checkpoint first."""
        first_event_index = len(self.events)
        self.pending.clear()
        self._timeouts.clear()
        for index in range(self.log.shard_count):
            if checkpoint:
                self._commit_batch(index, checkpoint=True)
            self._recovered[index] = self._recover_shard(index)
            resolution = resolve_open_requests(self._recovered[index].state_manager.shard)
            self._inbox += [(index, pack_result(result)) for result in resolution.unknown_results]
            for request in resolution.requests_to_restart:
                self._start_request(index, request)
        self._run_until_idle()
        return self.events[first_event_index:]

    def state(self, key: str) -> KeyState:
        """Return the entities and runs of ``key``."""
        return views.get_key_state(self.shards[self._compute_shard(key)], key)

    def seed(
        self,
        key: str,
        kind: str,
        part: str = "",
        state: str | None = None,
        fields: Mapping[str, Any] | None = None,
        gates: Mapping[str, Any] | None = None,
    ) -> None:
        """Set an entity's state, fields and gates directly. No timer is started."""
        message = pack_seed_message(
            key, kind, part=part, state=state, fields=fields or {}, gates=gates or {}, time_ms=self.now
        )
        self.apply(self._compute_shard(key), message)
        self.summary.counts.pop(("outcome", format_seed_flow_id(kind), "success"), None)

    def _advance_to_event(self, time_ms: int) -> list[Event]:
        """Advance the clock to ``time_ms``. A timer that is due at that instant fires only after the event."""
        if self._can_change_start and time_ms != self.now:
            self._start_app(time_ms)
        if time_ms <= self.now:
            return []
        events = self.advance(time_ms - 1 - self.now)
        self.now = time_ms
        return events

    def _compute_shard(self, key: str) -> int:
        return compute_shard(key.encode(), self.log.shard_count)

    def _recover_shard(self, index: int) -> _RecoveredShard:
        state_manager = self._recovery.recover_shard(index, self._store_factory, Path(f"shard-{index}"))
        state_manager.shard.advance_clock(self.now)
        state_manager.shard.history = self.history
        pipeline = CommitPipeline(
            state_manager, self.log.journals[index], partial(self._handle_commit, index)
        )
        return _RecoveredShard(state_manager, pipeline)

    def _call_pure_activity(self, request: ActivityRequest) -> ActivityResult:
        return self._call_activity(request) or ActivityResult(
            request.id, failure=ActivityFailure(f"the pure activity {request.activity} returned no result")
        )

    def _start_request(self, index: int, request: ActivityRequest) -> None:
        if result := self._call_activity(request):
            result.id = request.id
            self._inbox.append((index, pack_result(result)))
            return
        self.pending.append(request)
        # A pending request sends no heartbeats, so the shorter of its two limits expires.
        limit_ms = min(filter(None, (request.timeout_ms, request.heartbeat_ms)), default=0)
        if timeout := find_timeout_result(request, elapsed_ms=limit_ms, heartbeat_age_ms=limit_ms):
            self._timeouts[request.run, request.id] = _ScheduledTimeout(self.now + limit_ms, request, timeout)

    def _list_due_times(self) -> list[int]:
        """Return the times of each shard's next timer and retry, and of all activity timeouts."""
        due_times = [due_ms for shard in self.shards for due_ms in (shard.next_timer, shard.next_retry)]
        due_times += [timeout.due_ms for timeout in self._timeouts.values()]
        return [due_ms for due_ms in due_times if due_ms is not None]

    def _fire_next_deadline(self) -> bool:
        """Fire at most one due timer or activity timeout, so that its work completes before the next fires."""
        for shard in self.shards:
            if shard.fire_due_timers(self.now, limit=1, skip_missed=False):
                self._commit_batch(shard.index)
                return True
        for timeout_key, timeout in self._timeouts.items():
            if timeout.due_ms <= self.now:
                del self._timeouts[timeout_key]
                self.pending.remove(timeout.request)
                self._inbox.append((get_run_shard(timeout.request.run), pack_result(timeout.result)))
                return True
        return False

    def _fire_next_retry(self) -> bool:
        for shard in self.shards:
            shard.wall = self.now
            if shard.fire_due_timers(self.now - 1, limit=1, skip_missed=False):
                self._commit_batch(shard.index)
                return True
        return False

    def _run_until_idle(self) -> None:
        self._can_change_start = False
        for _ in range(MAX_ITERATIONS):
            if self._inbox:
                index, packed = self._inbox.popleft()
                self._recovered[index].state_manager.shard.apply_records(packed, self.now)
                self._commit_batch(index)
            elif not self._fire_next_retry():
                return
        raise StreamflowError(
            f"the flows produced more than {MAX_ITERATIONS:,} results and messages at one instant "
            f"(time {self.now} ms); "
            "check them for an infinite loop"
        )

    def _commit_batch(self, index: int, *, checkpoint: bool = False) -> None:
        state_manager, pipeline = self._recovered[index]
        pending = pipeline.prepare_commit(state_manager.last_entry.positions, {}, checkpoint=checkpoint)
        pipeline.run_remaining_stages(pending)

    def _handle_commit(self, index: int, pending: PendingCommit, result: CommitResult) -> None:
        batch = pending.batch
        self.summary.counts.update(batch.counts)
        for record in unpack_records(batch.published):
            if record.kind == Kind.EVENT:
                self.events.append(Event.from_record(record))
            else:
                self.records.append(Record.from_record(record))
        self.dead_letters += map(DeadLetter.from_record, unpack_records(batch.dead_letters))
        for record in unpack_records(batch.replies):
            reply = Reply.from_packed(record.value)
            self._replies_by_client[record.client] = reply
            self.replies.append(reply)
        self._inbox += batch.messages.items()
        for request in batch.requests:
            self._start_request(index, request)
