"""The Kafka encoding of dead letters: the original key, value and headers, plus headers with the reason."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterable, Iterator
from typing import cast

from confluent_kafka import Message

from streamflow._core.base.records import (
    Kind,
    Record,
    pack_dead_letter,
    pack_event,
    unpack_records,
)
from streamflow.log.base import CHUNK_BYTES
from streamflow.log.kafka.sender import ProducerRecord
from streamflow.records import DeadLetter, Headers
from streamflow.stored_format import check_format_version

FORMAT = 1
_HEADER_PREFIX = "streamflow-"
REDRIVEN_KEY = b"redriven"
_MAX_CHUNK_KEY_BYTES = 50_000


def encode_dead_letter(record: Record) -> Iterator[ProducerRecord]:
    """Yields arguments for ``produce``. A large or non-event record is written packed, in numbered chunks."""
    dead_letter = DeadLetter.from_record(record)
    [rejected] = unpack_records(dead_letter.packed)
    metadata = {
        name: getattr(dead_letter, name)
        for name in ("reason", "message", "type", "topic", "partition", "offset")
    }
    metadata |= {
        "time": record.time,
        "timestamp": rejected.time,
        "format": FORMAT,
        "id": secrets.token_hex(8),
    }
    headers: Headers = [
        (_HEADER_PREFIX + name, str(value).encode()) for name, value in metadata.items() if value is not None
    ]
    if rejected.kind == Kind.EVENT and len(dead_letter.packed) < CHUNK_BYTES:
        yield {
            "key": dead_letter.key,
            "value": dead_letter.value,
            "headers": [*dead_letter.headers, *headers],
        }
        return
    starts = range(0, len(dead_letter.packed), CHUNK_BYTES)
    for number, start in enumerate(starts, 1):
        part = (f"{_HEADER_PREFIX}part", f"{number}/{len(starts)}".encode())
        key = dead_letter.key if len(dead_letter.key or b"") < _MAX_CHUNK_KEY_BYTES else None
        yield {
            "key": key,
            "value": dead_letter.packed[start : start + CHUNK_BYTES],
            "headers": [*headers, part],
        }


def decode_dead_letters(messages: Iterable[Message]) -> Iterator[DeadLetter]:
    parts: dict[str, list[bytes]] = {}  # Keyed by dead letter id, because shards interleave their chunks.
    for message in messages:
        headers = cast(Headers, message.headers() or [])
        # Metadata starts at the last reason header, because the original headers may use the same names.
        split = max(
            (index for index, (name, _) in enumerate(headers) if name == f"{_HEADER_PREFIX}reason"),
            default=None,
        )
        if split is None:
            continue
        metadata = {
            name.removeprefix(_HEADER_PREFIX): (value or b"").decode() for name, value in headers[split:]
        }
        check_format_version("a dead letter", int(metadata.get("format", FORMAT)), FORMAT)
        if "part" in metadata:
            number, count = metadata["part"].split("/")
            parts.setdefault(metadata["id"], []).append(message.value() or b"")
            if number != count or len(chunks := parts.pop(metadata["id"])) < int(count):
                continue  # The dead letter is incomplete, or retention has deleted its first chunks.
            packed = b"".join(chunks)
        else:
            packed = pack_event(
                metadata["type"],
                message.key(),
                message.value(),
                headers=headers[:split],
                time_ms=int(metadata["timestamp"]),
                topic=metadata.get("topic", ""),
                partition=int(metadata.get("partition", -1)),
                offset=int(metadata.get("offset", -1)),
            )
        letter = pack_dead_letter(
            metadata["reason"], metadata["message"], packed, time_ms=int(metadata["time"])
        )
        yield DeadLetter.from_record(unpack_records(letter)[0], metadata["id"])


def encode_redriven_ids(ids: Collection[str]) -> ProducerRecord:
    """Returns ``produce`` arguments for a record of the ``app`` topic that marks ``ids`` as redriven."""
    return {"key": REDRIVEN_KEY, "value": " ".join(ids)}


def decode_redriven_ids(messages: Iterable[Message]) -> set[str]:
    return {
        id
        for message in messages
        if message.key() == REDRIVEN_KEY
        for id in (message.value() or b"").decode().split()
    }
