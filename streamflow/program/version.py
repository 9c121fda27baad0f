"""One version of an app: the bundle that the journal stores, and the program that the bundle compiles to."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamflow.activity_protocol import ActivityDescriptor
from streamflow.program.model import Program
from streamflow.settings import Limits, Retention
from streamflow.stored_format import check_format_version

FIRST_FORMAT = 1
FORMAT = 2
"""The newest format. A version's format selects the rules by which its sources are lowered and executed."""


class Bundle(msgspec.Struct, frozen=True):
    """The sources and settings that determine how the engine processes input.

    The field names and their order are persisted, and determine the version digest.
    """

    files: dict[str, bytes]
    pinned: dict[str, Any]
    config: bytes
    activities: dict[str, ActivityDescriptor]
    limits: Limits
    retention: Retention
    internal: tuple[str, ...]
    renamed_states: dict[str, str]
    format: int = FIRST_FORMAT


class _FormatHeader(msgspec.Struct):
    format: int = FIRST_FORMAT


@dataclass(frozen=True, slots=True)
class Version:
    digest: str
    packed: bytes
    bundle: Bundle
    program: Program
    source_digest: str = field(init=False)
    """The digest of the bundle without its format, which all formats of the same sources share."""

    def __post_init__(self) -> None:
        packed = pack_bundle(msgspec.structs.replace(self.bundle, format=FIRST_FORMAT))
        object.__setattr__(self, "source_digest", compute_digest(packed))

    def has_same_sources(self, other: Version) -> bool:
        """Returns whether ``other`` is this version, or differs from it only in its format."""
        if self.bundle.format == other.bundle.format:
            return self.digest == other.digest
        return self.source_digest == other.source_digest

    def get_renamed_states(self, previous: Version | None) -> dict[str, str]:
        """Returns the renames to apply when this version follows ``previous`` on a shard.

        A format upgrade applies none, because ``previous`` has already applied the same renames.
        """
        return {} if previous and self.has_same_sources(previous) else self.bundle.renamed_states


def pack_bundle(bundle: Bundle) -> bytes:
    """Encodes ``bundle`` with its maps sorted, so that the digest does not depend on discovery order."""
    sorted_maps = {
        name: dict(sorted(getattr(bundle, name).items())) for name in ("files", "pinned", "activities")
    }
    return msgspec.msgpack.encode(msgspec.structs.replace(bundle, **sorted_maps))


def unpack_bundle(packed: bytes) -> Bundle:
    """Decodes a stored bundle. Raises ``CorruptLog`` if its format is newer than ``FORMAT``."""
    stored_format = msgspec.msgpack.decode(packed, type=_FormatHeader).format
    check_format_version(f"stored version {compute_digest(packed)}", stored_format, FORMAT)
    return msgspec.msgpack.decode(packed, type=Bundle)


def compute_digest(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:16]
