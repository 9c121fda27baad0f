"""The Python types for events, replies and dead letters, and their conversion to and from packed records."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamflow._core.base import records as core_records
from streamflow._core.base.records import Flag, Kind, pack_event, unpack_records
from streamflow._core.payloads import MessagePayload, ReplyPayload
from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import pack_value, unpack_value
from streamflow.activity_protocol import ActivityResult
from streamflow.durations import format_time
from streamflow.errors import StreamflowError

REPLY_HEADER = "streamflow-reply"
Headers = list[tuple[str, bytes | None]]
CounterLabel = tuple[Any, ...]
"""The category of a counter or gauge, followed by its label values. See ``Summary.counts``."""


@dataclass(frozen=True, slots=True)
class InputEvent:
    type: str
    key: str
    value: bytes
    """The event data, encoded as JSON."""
    time_ms: int | None = None
    id: str | None = None
    headers: Mapping[str, str | bytes] | None = None

    def encode_headers(self) -> Headers:
        pairs = {**(self.headers or {}), **({} if self.id is None else {"id": self.id})}
        return [(name, value.encode() if isinstance(value, str) else value) for name, value in pairs.items()]

    def to_packed_record(self, now_ms: int, internal: bool = False, offset: int = -1) -> bytes:
        """Pack the event. With ``internal`` it counts as emitted by the app, and may have an internal type."""
        time_ms = now_ms if self.time_ms is None else self.time_ms
        headers = self.encode_headers() if self.headers or self.id is not None else ()
        flags = Flag.SELF_EMITTED if internal else 0
        return pack_event(
            self.type,
            self.key.encode(),
            self.value,
            headers=headers,
            time_ms=time_ms,
            offset=offset,
            flags=flags,
        )


@dataclass(frozen=True, slots=True)
class Event:
    type: str
    key: str
    data: Any
    time: str = field(default="", compare=False)
    """An RFC 3339 timestamp, such as ``2026-03-01T09:00:00Z``."""

    @classmethod
    def from_record(cls, record: core_records.Record) -> Event:
        """Decode ``record``. A value that is not valid JSON is returned as a string."""
        try:
            data = msgspec.json.decode(record.value or b"null")
        except (msgspec.DecodeError, ValueError, RecursionError):
            data = (record.value or b"").decode(errors="replace")
        return cls(record.type, (record.key or b"").decode(errors="replace"), data, format_time(record.time))


@dataclass(frozen=True, slots=True)
class Record:
    """A Kafka record that a flow published to an explicitly named topic."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]
    partition: int | None = None

    @classmethod
    def from_record(cls, record: core_records.Record) -> Record:
        partition = record.partition if record.partition >= 0 else None
        return cls(record.type, record.key, record.value, dict(record.headers), partition)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: dict[str, Any]
    body: Any
    error: dict[str, Any] | None = None
    """``{code, message, step}`` if the run failed before it responded, or if the event was rejected."""

    @classmethod
    def from_packed(cls, value: bytes | None) -> Reply:
        return cls(**ReplyPayload(*unpack_value(value or b""))._asdict())


@dataclass(frozen=True, slots=True)
class DeadLetter:
    reason: str
    message: str
    type: str
    key: bytes | None
    value: bytes | None
    """The original bytes of the record's value."""
    time: str
    """The time at which the record was rejected."""
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    headers: Headers = field(default_factory=list)
    packed: bytes = field(default=b"", repr=False, compare=False)
    """The rejected record in packed form, which a redrive applies again."""
    id: str = field(default="", compare=False)
    redriven: bool = field(default=False, compare=False)

    @classmethod
    def from_record(cls, dead_letter: core_records.Record, id: str = "") -> DeadLetter:
        [record] = unpack_records(dead_letter.value or b"")
        is_from_topic = record.kind == Kind.EVENT and record.partition >= 0
        value = record.value
        if record.kind == Kind.MESSAGE:
            value = to_json(MessagePayload(*unpack_value(value or b"")).input)
        return cls(
            reason=dead_letter.reason,
            message=dead_letter.message,
            type=record.type,
            key=record.key,
            value=value,
            time=format_time(dead_letter.time),
            topic=(record.topic or record.type) if is_from_topic else None,
            partition=record.partition if is_from_topic else None,
            offset=record.offset if record.kind == Kind.EVENT and record.offset >= 0 else None,
            headers=[(name, content) for name, content in record.headers if name != REPLY_HEADER],
            packed=record.packed,
            id=id,
        )


@dataclass(slots=True)
class Summary:
    """The counters of all committed work."""

    counts: Counter[CounterLabel] = field(default_factory=Counter)
    """The count for each label: ``("outcome", flow, name)``, ``("step", flow, step)``, ``("activity", name, result)``,
    ``("dead_letters", reason)``, ``("events",)``, ``("emitted",)``, ``("timers",)``, ``("forwarded",)``,
    ``("replaced_timestamps",)``."""

    @property
    def events(self) -> int:
        return self.counts["events",]

    @property
    def emitted(self) -> int:
        return self.counts["emitted",]

    @property
    def replaced_timestamps(self) -> int:
        """The number of events whose absent or implausible record timestamp was replaced by the arrival time."""
        return self.counts["replaced_timestamps",]

    @property
    def dead_letters(self) -> int:
        return sum(count for label, count in list(self.counts.items()) if label[0] == "dead_letters")

    @property
    def outcomes(self) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        for label, count in list(self.counts.items()):
            if label[0] == "outcome" and not is_internal_outcome(label):
                outcomes[label[2]] += count
        return outcomes


def is_internal_outcome(label: Sequence[Any]) -> bool:
    """Return whether the counter ``label`` is the outcome of a flow that a front end generated."""
    return bool(label[0] == "outcome" and (label[2] == "internal" or label[1].startswith("#")))


def read_wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


def pack_rejection(reason: str, message: str, record: bytes, time_ms: int = 0, offset: int = -1) -> bytes:
    """Return an input record whose only effect is a dead letter for the packed ``record``."""
    return core_records.pack_rejected(reason, message, record, time_ms=time_ms, offset=offset)


def pack_result(result: ActivityResult) -> bytes:
    return core_records.pack_result(pack_value(result))


def get_run_shard(run: str) -> int:
    """Return the shard index in ``run``, which must be a valid run id."""
    return int(run.partition("-")[0])


def parse_run_id(run: str, shard_count: int) -> tuple[int, int]:
    """Return the shard index and the run number in the run id ``run``."""
    match = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,18})", run.strip())
    if not match or int(match[1]) >= shard_count:
        raise StreamflowError(
            f'"{run}" is not the id of a run of this app: expected SHARD-NUMBER, such as 0-17'
        )
    return int(match[1]), int(match[2])


def pack_command(
    action: str, run_number: int, result: ActivityResult | None = None, client: str = ""
) -> bytes:
    """Pack the repair ``action``, which is ``cancel``, ``retry`` or ``resolve``, for the run's shard."""
    packed_result = pack_value(result or ActivityResult(0))
    return core_records.pack_run_command(action, run_number, client=client.encode(), result=packed_result)
