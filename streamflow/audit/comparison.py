"""Implements ``replay --with``: replays the journal on a candidate version and on the recorded versions in lockstep.

Both shards are in replay mode, so neither calls an activity. Shards are compared independently: the messages that
a shard received from other shards are replayed as recorded.

A journal *step* is an input record followed by the values that were recorded while it was applied, such as clock
readings and the results of pure activities.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec

from streamflow._core.base.records import (
    Kind,
    Record,
    pack_activation,
    pack_run_command,
    pack_tick,
    unpack_records,
)
from streamflow._core.payloads import AnswerPayload
from streamflow._core.shard import views
from streamflow._core.shard.shard import Batch, Shard
from streamflow._core.values.values import pack_value, unpack_value
from streamflow.activity_protocol import ActivityResult, RemoteReply
from streamflow.audit import observations
from streamflow.audit.differences import DifferenceStore, Observation, ObservationFactory, Side
from streamflow.audit.journal_reader import JournalReader, format_shard_time, format_truncation_warning
from streamflow.audit.json_values import decode_key
from streamflow.audit.result_matcher import CallAddress, RecordedResultMatcher
from streamflow.audit.results import KeyDifferences
from streamflow.audit.state_comparison import compare_state
from streamflow.audit.temporary_database import open_temporary_database
from streamflow.program.version import Version
from streamflow.records import pack_result
from streamflow.runtime import inspection
from streamflow.runtime.tuning import tune_interpreter

logger = logging.getLogger("streamflow")

# Plain integers compare faster than enum members in the per-step loop.
_EVENT = int(Kind.EVENT)
_MESSAGE = int(Kind.MESSAGE)


def compare_versions(reader: JournalReader, version: Version) -> Iterator[KeyDifferences]:
    """Yield the differences of each key whose outputs or state would have differed under ``version``."""
    with open_temporary_database() as database:
        differences = DifferenceStore(database)
        for index in reader.shard_indexes:
            _compare_shard(reader, index, version, RecordedResultMatcher(database), differences)
        yield from differences.iter_key_differences()


def _compare_shard(
    reader: JournalReader,
    index: int,
    version: Version,
    matcher: RecordedResultMatcher,
    differences: DifferenceStore,
) -> None:
    with ExitStack() as stack:
        stack.enter_context(tune_interpreter())
        old = stack.enter_context(reader.open_earliest_state(index))
        is_truncated = bool(old.checkpoint_entry_number)
        store = (
            old.store
            if is_truncated
            else stack.enter_context(inspection.open_temporary_store(reader.settings))
        )
        new = inspection.open_state_manager(reader.settings, version, reader.log, index, store)
        old.shard.cache.budget //= 2
        new.shard.cache.budget = old.shard.cache.budget
        if is_truncated:
            logger.warning("%s", format_truncation_warning(index, format_shard_time(old.shard.now)))
        comparison = _ShardComparison(old.shard, new.shard, version, matcher, differences)
        for entry, records in reader.iter_entries(old):
            old.verify_digest(entry, comparison.apply_entry(records))
            if not is_truncated:
                new.spill_rows()
        comparison.compare_final_state(reader)


class _ShardComparison:
    """Applies each step to ``old``, which runs the recorded versions, and to ``new``, which runs ``version``."""

    def __init__(
        self,
        old: Shard,
        new: Shard,
        version: Version,
        matcher: RecordedResultMatcher,
        differences: DifferenceStore,
    ) -> None:
        self._old = old
        self._new = new
        self._version = version
        self._matcher = matcher
        self._differences = differences
        self._observe = ObservationFactory(old)
        # Calls up to this id precede the start of the comparison, so they have the same id on both sides.
        self._app_identity, self._last_shared_call_id = views.get_id_sequence(old)
        self._request_topics: set[str] = set()
        self._reply_topics: set[bytes] = set()
        self._candidate_batches: list[Batch] = []
        self._candidate_calls: list[Observation] = []
        if old.versions:
            self._activate_candidate(b"")

    def apply_entry(self, records: bytes) -> Batch:
        """Apply the ``records`` of one journal entry to both shards, and return the batch of the old shard."""
        old = self._old
        new = self._new
        matcher = self._matcher
        for kind, now_ms, step in views.split_journal(records):
            timer_ms = new.next_timer
            retry_ms = new.next_retry
            if (timer_ms is not None and timer_ms < now_ms) or (retry_ms is not None and retry_ms < now_ms):
                self._fire_candidate_timers(now_ms, step)
            if kind == _MESSAGE or (kind == _EVENT and not self._reply_topics):
                old.replay_journal(step)
                new.replay_journal(step)
            else:
                self._translate_step(step)
            if matcher.unclaimed_result_count and new.pending_request_count:
                self._collect_candidate_outputs()
        batch = old.drain_batch()
        calls = list(observations.extract_calls(batch, self._request_topics, self._observe))
        for call, address in calls:
            matcher.register_call(Side.RECORDED, call, address)
        self._collect_candidate_outputs()
        self._compare_outputs(batch, [call for call, _ in calls], records)
        return batch

    def compare_final_state(self, reader: JournalReader) -> None:
        if not self._new.versions:
            return
        self._new.advance_clock(self._old.now)
        for side in Side:
            self._differences.add_observations(side, self._matcher.iter_unanswered_calls(side))
        compare_state(reader, self._old, self._new, self._observe, self._differences)

    # Inputs

    def _translate_step(self, step: bytes) -> None:
        """Apply ``step`` unchanged to the old shard, and with the candidate's ids to the new shard."""
        record, recorded_values = _split_step(step)
        if record.kind == Kind.TICK:
            return self._apply_tick(record, step, recorded_values)
        command = self._translate_command(record) if record.kind == Kind.COMMAND else None
        self._old.replay_journal(step)
        self._new.advance_clock(record.shard_time_ms)
        if record.kind == Kind.ACTIVATE:
            self._activate_candidate(recorded_values)
        elif command is not None:
            self._new.replay_journal(command and command + recorded_values)
        elif record.kind == Kind.RESULT:
            self._deliver_result(_unpack_result(record), recorded_values)
        elif record.kind == Kind.ANSWER:
            answer = AnswerPayload(*unpack_value(record.value or b""))
            self._deliver_matched_step(
                CallAddress.from_return_address(answer.return_address, answer.shard), step
            )
        elif (
            record.kind != Kind.EVENT
            or record.type.encode() not in self._reply_topics
            or not self._deliver_remote_reply(record, recorded_values)
        ):
            self._new.replay_journal(step)

    def _activate_candidate(self, recorded_values: bytes) -> None:
        if self._new.versions[-1:] != [self._version.digest]:
            self._app_identity, _ = views.get_id_sequence(self._old)
            self._observe = ObservationFactory(self._old)
            activation = pack_activation(
                self._version.digest, self._version.packed, app_identity=self._app_identity
            )
            self._new.replay_journal(activation + recorded_values)
        versions = [self._version, *(self._old.load_program(digest).version for digest in self._old.versions)]
        for version in versions:
            for descriptor in version.bundle.activities.values():
                if descriptor.remote:
                    self._request_topics.add(descriptor.remote.requests)
                    self._reply_topics.add(descriptor.remote.replies.encode())

    def _translate_command(self, record: Record) -> bytes:
        """Return the command ``record`` for the new shard, or empty bytes if it does not apply there."""
        if record.command == "deploy":
            return b""
        if record.command == "redrive":
            [event] = unpack_records(record.value or b"")
            is_avoided = self._differences.is_dead_letter_avoided(
                decode_key(event.key), event.type, record.rejected_at_ms
            )
            return b"" if is_avoided else record.packed
        if (run := views.get_run(self._old, record.run_number)) is None:
            return b"" if record.client else record.packed
        # Runs with the same key, flow and start time correspond to each other in order of creation.
        old_ids, new_ids = (
            [
                other_run["id"]
                for other_run in views.get_key_state(shard, run["key"])["runs"]
                if (other_run["flow"], other_run["started"]) == (run["flow"], run["started"])
            ]
            for shard in (self._old, self._new)
        )
        if (index := old_ids.index(run["id"])) >= len(new_ids):
            return b""
        run_number = int(new_ids[index].partition("-")[2])
        return pack_run_command(record.command, run_number, client=record.client, result=record.value or b"")

    def _deliver_result(self, result: ActivityResult, recorded_values: bytes) -> None:
        if result.late:
            # A timeout has already completed the call, so there is no open call to match.
            self._new.replay_journal(pack_result(msgspec.structs.replace(result, id=0)) + recorded_values)
        else:
            step = pack_result(result) + recorded_values
            self._deliver_matched_step(CallAddress(result.id), step, is_final=not result.unknown)

    def _deliver_remote_reply(self, record: Record, recorded_values: bytes) -> bool:
        """Deliver ``record`` if it is a remote activity's reply to this shard, and return whether it is one."""
        try:
            reply = msgspec.json.decode(record.value or b"", type=RemoteReply)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return False
        prefix = f"{self._app_identity:x}-{self._old.index}-"
        if (
            not re.fullmatch(rf"{prefix}[0-9]{{1,18}}", reply.id)
            or (call_id := int(reply.id[len(prefix) :])) <= self._last_shared_call_id
        ):
            return False
        if not reply.heartbeat:
            result = ActivityResult(
                call_id, pack_value(reply.result), reply.error, reply.status, reply.headers
            )
            self._deliver_result(result, recorded_values)
        elif address := self._matcher.match_result(CallAddress(call_id), b"", is_final=False):
            heartbeat = RemoteReply(f"{prefix}{address.call_id}", heartbeat=True)
            self._new.replay_journal(_replace_record_value(record, msgspec.json.encode(heartbeat)))
        return True

    def _deliver_matched_step(self, address: CallAddress, step: bytes, *, is_final: bool = True) -> None:
        """Deliver the result in ``step`` to the candidate call that matches the recorded call at ``address``."""
        if address.call_id <= self._last_shared_call_id:
            self._new.replay_journal(step)
            return
        if self._new.pending_request_count:
            self._collect_candidate_outputs()
        if candidate_address := self._matcher.match_result(address, step, is_final=is_final):
            self._new.replay_journal(_readdress_step(step, candidate_address))

    # Timers

    def _apply_tick(self, record: Record, step: bytes, recorded_values: bytes) -> None:
        """Fire at most as many timers as the old shard fired. Any remaining due timers fire before the next step."""
        self._fire_candidate_timers(record.timers_until_ms + 1, step)
        self._old.replay_journal(step)
        timers_until_ms = record.timers_until_ms
        retries_until_ms = record.retries_until_ms
        if not record.skips_missed:
            # In a file run, the clock stops at the last timer that fired rather than at the tick's limit.
            timers_until_ms = min(timers_until_ms, self._old.now)
            retries_until_ms = min(retries_until_ms, max(self._old.now, self._old.wall))
        self._new.advance_clock(record.shard_time_ms)
        tick = pack_tick(
            timers_until_ms=timers_until_ms,
            retries_until_ms=retries_until_ms,
            fired_count=record.fired_count,
            skips_missed=record.skips_missed,
        )
        self._new.replay_journal(tick + recorded_values)

    def _fire_candidate_timers(self, until_ms: int, step: bytes) -> None:
        """Fire the timers that exist only in the new shard and are due before ``until_ms``.

        The earliest unfired timer of the old shard lowers that limit, because the worker had not reached its time.
        """
        until_ms = _find_first_due_time(self._old, until_ms)
        while (due_ms := _find_first_due_time(self._new, until_ms)) < until_ms:
            _, recorded_values = _split_step(step)
            tick = pack_tick(
                timers_until_ms=due_ms, retries_until_ms=due_ms, fired_count=1, skips_missed=False
            )
            self._new.replay_journal(tick + recorded_values)
            if self._matcher.unclaimed_result_count and self._new.pending_request_count:
                self._collect_candidate_outputs()

    # Outputs

    def _collect_candidate_outputs(self) -> None:
        """Drain the new shard's outputs, and deliver the recorded results that arrived before its calls."""
        result_steps = [b""]
        while result_steps:
            self._new.replay_journal(b"".join(result_steps))
            batch = self._new.drain_batch()
            self._candidate_batches.append(batch)
            result_steps = []
            for call, address in observations.extract_calls(batch, self._request_topics, self._observe):
                self._candidate_calls.append(call)
                if step := self._matcher.register_call(Side.CANDIDATE, call, address):
                    result_steps.append(_readdress_step(step, address))

    def _compare_outputs(self, old_batch: Batch, old_calls: list[Observation], records: bytes) -> None:
        differences = self._differences
        observe = self._observe
        new_batches = self._candidate_batches
        if old_calls != self._candidate_calls:
            differences.compare_observations(old_calls, self._candidate_calls)
        if old_batch.published != b"".join(batch.published for batch in new_batches):
            old_events = observations.extract_events([old_batch], self._request_topics, observe)
            new_events = observations.extract_events(new_batches, self._request_topics, observe)
            differences.compare_observations(old_events, new_events)
            differences.compare_order(old_events, new_events)
        if _get_side_outputs([old_batch]) != _get_side_outputs(new_batches):
            has_replies = any(batch.replies for batch in (old_batch, *new_batches))
            clients = observations.extract_client_keys(records) if has_replies else {}
            differences.compare_observations(
                list(observations.extract_side_outputs(old_batch, self._old, clients, observe)),
                [
                    observation
                    for batch in new_batches
                    for observation in observations.extract_side_outputs(batch, self._new, clients, observe)
                ],
            )
        differences.add_observations(
            Side.CANDIDATE,
            (observe(key, "unanswered", name, None, None) for key, name in self._new.unrecorded_calls),
        )
        self._new.unrecorded_calls.clear()
        self._candidate_batches = []
        self._candidate_calls = []


def _find_first_due_time(shard: Shard, until_ms: int) -> int:
    """Return the earliest of the shard's next timer, its next retry and ``until_ms``."""
    return views.get_next_due_time(shard, views.get_next_due_time(shard, until_ms, retry=False), retry=True)


def _get_side_outputs(batches: list[Batch]) -> list[tuple[bytes, bytes, dict[int, bytes]]]:
    return [
        (batch.dead_letters, batch.replies, batch.messages)
        for batch in batches
        if batch.dead_letters or batch.replies or batch.messages
    ]


def _split_step(step: bytes) -> tuple[Record, bytes]:
    """Return the input record of ``step``, and the recorded values that follow it."""
    [record] = unpack_records(step, 1)
    return record, step[len(record.packed) :]


def _unpack_result(record: Record) -> ActivityResult:
    return msgspec.convert(unpack_value(record.value or b""), ActivityResult)


def _readdress_step(step: bytes, address: CallAddress) -> bytes:
    """Return the RESULT or ANSWER ``step`` with its caller replaced by ``address``."""
    record, recorded_values = _split_step(step)
    # The caller is the first element of both payloads: ActivityResult.id and AnswerPayload.return_address.
    _, *fields = unpack_value(record.value or b"")
    caller = address.call_id if record.kind == Kind.RESULT else address.return_address
    return _replace_record_value(record, pack_value([caller, *fields])) + recorded_values


def _replace_record_value(record: Record, value: bytes) -> bytes:
    """Return ``record`` with another ``value``. A packed record starts with a 4-byte size and ends with its value."""
    body = record.packed[4 : len(record.packed) - len(record.value or b"")] + value
    return (4 + len(body)).to_bytes(4, "little") + body
