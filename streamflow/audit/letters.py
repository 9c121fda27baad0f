"""Lists dead letters and redrives them.

A redrive command goes to the shard's inbox with the dead letter's id, which the shard uses for deduplication. The
dead letter is marked as redriven only after the command is durable. An interrupted or concurrent redrive
therefore neither loses nor duplicates a dead letter.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streamflow._core.base.records import Flag, Kind, pack_event, pack_redrive_command, unpack_records
from streamflow._core.vm.compiled_program import CompiledProgram
from streamflow.audit.journal_reader import JournalReader
from streamflow.audit.json_values import decode_content
from streamflow.compiler.planner import compile_program
from streamflow.durations import parse_time
from streamflow.errors import StreamflowError
from streamflow.log.base import CHUNK_BYTES
from streamflow.log.spool import spool_items
from streamflow.records import DeadLetter, read_wall_clock_ms

MAX_REDRIVE_BYTES = 7 << 20
"""The maximum size of an inbox record."""
_UNDECODABLE_REASONS = ("unknown_schema", "unknown_type", "invalid_cloudevent")
_REPORT_REASONS = (
    "late_result",
    "unknown_outcome",
    "activity_failed",
    "failed_after_response",
    "refused_command",
)


@dataclass(frozen=True, slots=True)
class Choice:
    """A dead-letter filter. A dead letter matches if it satisfies every field that is set."""

    reasons: Collection[str] = ()
    types: Collection[str] = ()
    keys: Collection[str] = ()
    ids: Collection[str] = ()
    since_ms: int | None = None
    until_ms: int | None = None

    def matches(self, letter: DeadLetter) -> bool:
        key = (letter.key or b"").decode(errors="replace")
        pairs = (
            (letter.reason, self.reasons),
            (letter.type, self.types),
            (key, self.keys),
            (letter.id, self.ids),
        )
        return (
            all(not accepted_values or value in accepted_values for value, accepted_values in pairs)
            and (self.since_ms is None or parse_time(letter.time) >= self.since_ms)
            and (self.until_ms is None or parse_time(letter.time) <= self.until_ms)
        )


@dataclass(slots=True)
class RedriveResult:
    sent: int = 0
    already: int = 0
    """The number of matching dead letters that had been redriven before."""
    left: Counter[str] = field(default_factory=Counter)
    """Counts of the dead letters that cannot be redriven, by cause."""


class _RedriveCommand(NamedTuple):
    dead_letter_id: str
    shard: int
    packed: bytes


def read_dead_letters(reader: JournalReader, choice: Choice) -> Iterator[DeadLetter]:
    redriven = reader.log.read_redriven_ids()
    for letter in filter(choice.matches, reader.log.read_dead_letters()):
        yield replace(letter, redriven=True) if letter.id in redriven else letter


def redrive_dead_letters(reader: JournalReader, choice: Choice, *, dry_run: bool = False) -> RedriveResult:
    result = RedriveResult()
    # The selection is spooled before anything is sent, because a redrive that fails appends a new dead letter.
    with spool_items(_build_commands(reader, choice, result)) as commands:
        batch: list[_RedriveCommand] = []
        batch_bytes = 0
        for count, command in enumerate(() if dry_run else commands):
            if batch_bytes + len(command.packed) > CHUNK_BYTES:
                _send_commands(reader, batch)
                reader.progress("redriving", count, result.sent)
                batch = []
                batch_bytes = 0
            batch.append(command)
            batch_bytes += len(command.packed)
        _send_commands(reader, batch)
    return result


def _build_commands(
    reader: JournalReader, choice: Choice, result: RedriveResult
) -> Iterator[_RedriveCommand]:
    program = compile_program(reader.version)
    missing_ids = set(choice.ids)
    for count, letter in enumerate(read_dead_letters(reader, Choice())):
        missing_ids.discard(letter.id)
        if not count % 4096:
            reader.progress("reading dead letters", count, 0)
        if not choice.matches(letter):
            continue
        if letter.redriven:
            result.already += 1
        elif blocker := _find_redrive_blocker(letter, program):
            result.left[blocker] += 1
        else:
            result.sent += 1
            yield _RedriveCommand(
                letter.id, reader.get_shard_index(letter.key or b""), _pack_command(letter, program)
            )
    if missing_ids:
        raise StreamflowError(f"no dead letter has the id {min(missing_ids)}: see `streamflow dlq list`")


def _find_redrive_blocker(letter: DeadLetter, program: CompiledProgram) -> str | None:
    [record] = unpack_records(letter.packed)
    if (
        letter.reason in _REPORT_REASONS
        or record.kind not in (Kind.EVENT, Kind.MESSAGE)
        or _is_flow_failure(letter)
    ):
        return "the record is a failure report, not an input"
    if letter.reason == "not_published":
        return "the record is an output that its topic rejected"
    if letter.reason in _UNDECODABLE_REASONS:
        return "the topic binding could not decode the record"
    if len(letter.packed) > MAX_REDRIVE_BYTES:
        return f"the record is larger than {MAX_REDRIVE_BYTES >> 20} MiB: it has {len(letter.packed):,} bytes"
    if record.kind == Kind.MESSAGE:
        return None if record.flow_id in program.flows else f"the app has no flow {record.flow_id}"
    route = program.routes.get(letter.type.encode())
    if route is None or not route.consumed:
        return (
            f"no flow consumes the event type {letter.type}"
            if letter.type
            else "the record has no event type"
        )
    return None if letter.key or route.raw else "the record has no key"


def _is_flow_failure(letter: DeadLetter) -> bool:
    """Return whether ``letter`` reports the failure of a flow that publishes no failure event.

    Such a dead letter has the flow id as its type, but its data is the error rather than an input.
    """
    data = decode_content(letter.value or b"")["data"] if letter.offset is None else None
    return (
        isinstance(data, dict)
        and data.keys() == {"code", "message", "step"}
        and data["code"] == letter.reason
    )


def _pack_command(letter: DeadLetter, program: CompiledProgram) -> bytes:
    [record] = unpack_records(letter.packed)
    packed = record.packed
    if record.kind == Kind.EVENT:
        is_internal = program.routes[letter.type.encode()].internal and letter.reason != "internal_event"
        packed = pack_event(
            record.type,
            record.key,
            record.value,
            headers=letter.headers,
            time_ms=record.time,
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            flags=Flag.SELF_EMITTED if is_internal else 0,
        )
    return pack_redrive_command(
        letter.id, packed, rejected_at_ms=parse_time(letter.time), time_ms=read_wall_clock_ms()
    )


def _send_commands(reader: JournalReader, commands: list[_RedriveCommand]) -> None:
    by_shard: dict[int, list[bytes]] = defaultdict(list)
    for command in commands:
        by_shard[command.shard].append(command.packed)
    for future in [
        reader.log.send_to_inbox(shard, b"".join(packed_commands))
        for shard, packed_commands in by_shard.items()
    ]:
        future.result()
    if commands:
        reader.log.mark_redriven([command.dead_letter_id for command in commands])
