"""Lists an app's deployed versions with the entities and runs that remain on each."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow.audit.journal_reader import JournalReader, format_shard_time
from streamflow.program.model import is_hidden_name
from streamflow.program.version import Version
from streamflow.runtime import upgrades


@dataclass(slots=True)
class DeployedVersion:
    """One version's deployment status. The field names are the JSON keys of ``streamflow versions``."""

    version: str
    format: int
    activated: str | None = None
    """The time at which the first shard activated the version, or reactivated it after a rollback."""
    revision: int = 0
    shards: list[int] = field(default_factory=list)
    """The shards on which this version is active."""
    entities: int = 0
    """The number of entities in a non-terminal state. Entities follow the active version of their shard."""
    runs: int = 0
    """The number of open runs. A run finishes on the version that started it."""
    in_folder: bool = False
    """Whether this version has the sources that were loaded from the app directory, in any format."""


def list_versions(reader: JournalReader) -> list[DeployedVersion]:
    """Return the versions, oldest first. The loaded version is included even if it has not been deployed."""
    versions_by_digest: dict[str, DeployedVersion] = {}
    latest_activations: dict[str, tuple[int, int, int]] = {}
    for index in reader.shard_indexes:
        with reader.open_current_shard(index) as shard:
            activation_counts = Counter[str]()
            for digest, time_ms, revision in views.list_deployments(shard):
                activation_counts[digest] += 1
                # Prefer the highest revision, then the latest reactivation, then the earliest time of any shard.
                activation_rank = (revision, activation_counts[digest], -time_ms)
                latest_activations[digest] = max(
                    latest_activations.get(digest, activation_rank), activation_rank
                )
            for digest in shard.versions:
                if digest not in versions_by_digest:
                    versions_by_digest[digest] = _describe_version(shard.load_program(digest).version, reader)
            if shard.versions:
                versions_by_digest[shard.versions[-1]].shards.append(index)
                versions_by_digest[shard.versions[-1]].entities += _count_live_entities(shard)
            for label, count in shard.gauges.items():
                if label[0] == "runs":
                    versions_by_digest[label[2]].runs += count
    for digest, (revision, _, negated_ms) in latest_activations.items():
        versions_by_digest[digest].activated = format_shard_time(-negated_ms)
        versions_by_digest[digest].revision = revision
    ordered = sorted(
        versions_by_digest.values(),
        key=lambda deployed: (bool(deployed.shards), -latest_activations.get(deployed.version, (0, 0, 0))[2]),
    )
    if reader.version.digest not in versions_by_digest:
        ordered.append(_describe_version(reader.version, reader))
    return ordered


def find_stranded_work(reader: JournalReader) -> list[str]:
    """Describe the entities and runs, across all shards, that the loaded version could not continue."""
    total = Counter[str]()
    for index in reader.shard_indexes:
        with reader.open_current_shard(index) as shard:
            total += upgrades.count_stranded_work(shard, reader.version)
    return upgrades.format_stranded_work(total)


def _describe_version(version: Version, reader: JournalReader) -> DeployedVersion:
    in_folder = version.has_same_sources(reader.version)
    return DeployedVersion(version.digest, version.bundle.format, in_folder=in_folder)


def _count_live_entities(shard: Shard) -> int:
    kinds = shard.program.version.program.entities
    total = 0
    for label, count in shard.gauges.items():
        match label:
            case ("entities", kind, state) if kind in kinds and not is_hidden_name(kind):
                if kinds[kind].states and state not in kinds[kind].terminal_states:
                    total += count
    return total
