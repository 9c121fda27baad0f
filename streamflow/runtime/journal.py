"""The stored formats of journal entry headers, checkpoints and state store metadata.

The field names of these structs are part of the stored format, and must not change.
"""

from __future__ import annotations

from typing import TypeVar

import msgspec
from msgspec import Struct

from streamflow.errors import CorruptLog
from streamflow.stored_format import check_format_version

FORMAT = 1
RELEASE = "0.2.0"
CHECKPOINT_ROW = b"p"
STORE_METADATA_ROW = b"l"


class Position(Struct, array_like=True):
    """The progress of a shard in one input partition."""

    identity: str
    """The topic id."""
    applied: int
    """The first offset that is not applied."""
    forwarded: int = 0
    """The records before this offset that belong to other shards have been forwarded."""


class FileProgress(Struct, array_like=True):
    """The progress of an unfinished ``run --input``."""

    size: int
    """The number of bytes read."""
    checksum: int
    """The CRC-32 of the first ``size`` bytes."""
    lines: int
    """The number of lines applied."""
    end_ms: int | None = None
    """The target time of ``--advance``. It is set once all lines are applied."""


class Positions(Struct, omit_defaults=True):
    """The progress of a shard in all its inputs. Partitions are named ``topic/number``."""

    inputs: dict[str, Position] = {}
    remote: dict[str, int] = {}
    """The first unapplied offset of each partition from which another shard forwards records."""
    inbox: int = 0
    """The offset of the first inbox record that is not completely applied."""
    messages: int = 0
    """Before this inbox offset, all records except forwarded events are applied."""
    inbox_identity: str = ""
    """The topic id of the inbox."""
    forwarding: bool = False
    """Whether any shard of the app is known to forward records."""
    revision: int = 0
    """The highest ``revision`` setting of any worker that has run the shard."""
    file: FileProgress | None = None


class Entry(Struct):
    """The header of one commit in the journal."""

    format: int
    release: str
    writer: str
    """A random id that is new after each recovery."""
    number: int
    """Entries are numbered from 1, without gaps."""
    digest: int
    """The digest of the entry's outputs."""
    positions: Positions


class Checkpoint(Struct):
    """The row that identifies the last journal entry whose changes the other rows include."""

    format: int = FORMAT
    identity: str = ""
    """The identity of the log."""
    number: int = 0
    offset: int = 0
    """The journal offset at which replay starts. It is at or before the next entry."""
    positions: Positions = msgspec.field(default_factory=Positions)
    writer: str = ""


class StoreMetadata(Struct):
    """The row that records a state store's position in the snapshots. It is never written to the log."""

    format: int
    identity: str
    """The identity of the log."""
    offset: int
    """The store includes all snapshot rows before this offset."""
    written_ms: int
    reach: int = 0
    """After an interrupted chunked write, the store may include some rows up to this offset."""


class _FormatHeader(Struct):
    format: int


T = TypeVar("T", Entry, Checkpoint, StoreMetadata)
_SUBJECTS = {Entry: "a journal entry", Checkpoint: "a checkpoint", StoreMetadata: "the state store"}

encode_stored = msgspec.msgpack.encode


def decode_stored(data: bytes, struct_type: type[T]) -> T:
    """Decode ``data``. Raises ``CorruptLog`` if it is malformed or has a newer format."""
    subject = _SUBJECTS[struct_type]
    try:
        check_format_version(subject, msgspec.msgpack.decode(data, type=_FormatHeader).format, FORMAT)
        return msgspec.msgpack.decode(data, type=struct_type)
    except msgspec.DecodeError as error:
        raise CorruptLog(f"{subject} cannot be decoded as {struct_type.__name__}: {error}") from None


def get_journal_id(log_identity: str) -> str:
    """Return the part of a log's identity that stays the same when only the snapshots topic is recreated."""
    return log_identity.partition("/")[0]
