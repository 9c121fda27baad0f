"""Decides whether a shard activates the version of its worker, and detects work that a version would strand."""

from __future__ import annotations

import logging
import zlib
from collections import Counter

from streamflow._core.base.records import pack_activation, pack_deploy_command
from streamflow._core.shard.shard import Shard
from streamflow.compiler.version import convert_version
from streamflow.errors import CorruptLog, StreamflowError
from streamflow.log.errors import VersionUnavailable
from streamflow.program import ops
from streamflow.program.version import FORMAT, Version
from streamflow.runtime.journal import get_journal_id
from streamflow.runtime.state_manager import ShardStateManager

logger = logging.getLogger("streamflow")


def activate_version(
    state_manager: ShardStateManager,
    version: Version,
    revision: int,
    *,
    app_format: int = FORMAT,
    now_ms: int | None = None,
    app_identity: int | None = None,
) -> None:
    """Apply the activation of ``version`` unless it is already active. The next commit journals it.

    Raises ``StreamflowError`` if ``version`` would strand live entities or runs. During a rolling deploy, workers of
    two versions run side by side, so a member of a consumer group does not revert a shard to its own older
    version. Either version is activated in a format of at most ``app_format``, but a shard's format never
    decreases. ``app_identity`` seeds generated ids, and is derived from the log's identity by default.
    """
    shard = state_manager.shard
    positions = state_manager.last_entry.positions
    format = min(version.bundle.format, app_format)
    if shard.versions:
        format = max(format, shard.program.version.bundle.format)
    selected = version
    if state_manager.log.has_consumer_group and _is_superseded(shard, version, revision, positions.revision):
        _keep_active_version(
            shard,
            version,
            reason=f"which is newer than this worker's {version.digest}",
            remedy=f"to roll back, set revision to {positions.revision + 1}",
        )
        selected = shard.program.version
    try:
        selected = convert_version(selected, format)
    except CorruptLog as error:
        reason = f"because version {selected.digest} is not valid in the app's format {format}"
        if not shard.versions:
            raise VersionUnavailable(f"the shard has no version, {reason}; {error}") from None
        _keep_active_version(shard, version, reason=reason, remedy=str(error))
        return
    revision = max(revision, positions.revision) if state_manager.log.has_consumer_group else revision
    if shard.versions[-1:] != [selected.digest]:
        if problems := format_stranded_work(count_stranded_work(shard, selected)):
            location = f" on shard {shard.index}" if state_manager.log.shard_count > 1 else ""
            raise StreamflowError(
                "\n  ".join([f"version {version.digest} would strand work{location}:", *problems])
            )
        if app_identity is None:
            app_identity = _derive_app_identity(state_manager.log.identity)
        records = pack_activation(selected.digest, selected.packed, app_identity=app_identity)
        records += pack_deploy_command(revision)
        shard.apply_records(records, shard.now if now_ms is None else now_ms)
    positions.revision = max(positions.revision, revision)


def _derive_app_identity(log_identity: str) -> int:
    journal_id = get_journal_id(log_identity).encode()
    return zlib.crc32(journal_id) << 24 ^ zlib.crc32(journal_id[::-1])


def _is_superseded(shard: Shard, version: Version, revision: int, shard_revision: int) -> bool:
    """Return whether the shard's active version is newer than ``version``, regardless of their formats."""
    if not shard.versions or version.has_same_sources(shard.program.version):
        return False
    if revision != shard_revision:
        return revision < shard_revision
    return version.digest in shard.versions or any(
        version.has_same_sources(shard.load_program(digest).version) for digest in shard.versions
    )


def _keep_active_version(shard: Shard, worker_version: Version, *, reason: str, remedy: str) -> None:
    """Let the worker run the shard's active version, unless the worker lacks activities that it calls."""
    status = f"stays on version {shard.versions[-1]}, {reason}"
    active_version = shard.program.version
    flow_ids = [flow.id for flow in active_version.program.flows]
    if missing := _find_missing_activities(active_version, worker_version, flow_ids):
        raise VersionUnavailable(
            f"the shard {status}, and waits for a worker that has {', '.join(missing)}; {remedy}"
        )
    logger.warning("shard %d %s; %s", shard.index, status, remedy)


def count_stranded_work(shard: Shard, version: Version) -> Counter[str]:
    """Count the live entities and runs that ``version`` could not continue, by description."""
    problems = Counter[str]()
    if shard.versions and version.has_same_sources(shard.program.version):
        return problems
    for (category, *details), count in shard.gauges.items():
        if category == "entities":
            entity_kind, state = details
            if problem := _describe_missing_state(shard.program.version, version, entity_kind, state):
                problems[problem] += count
        elif category == "runs":
            flow_id, digest = details[:2]
            if missing := _find_missing_activities(shard.load_program(digest).version, version, [flow_id]):
                activities = ", ".join(missing)
                problems[f"open runs of {flow_id}, which may call {activities} (keep that code for now)"] += (
                    count
                )
    return problems


def format_stranded_work(problems: Counter[str]) -> list[str]:
    return [f"{problem}: {count:,}" for problem, count in sorted(problems.items())]


def _describe_missing_state(old: Version, new: Version, entity_kind: str, state: str | None) -> str | None:
    """Return why ``new`` cannot continue an entity in ``state``, or ``None`` if it can."""
    old_entity = old.program.entities.get(entity_kind)
    new_entity = new.program.entities.get(entity_kind)
    if old_entity is None or state is None or state in old_entity.terminal_states:
        return None
    if new_entity is None:
        return f'entities in "{state}" that belong to {entity_kind or "the root flow"}, which is gone'
    renamed = new.bundle.renamed_states.get(state, state)
    if not new_entity.states or renamed in (*new_entity.states, *new_entity.terminal_states):
        return None
    if renamed != state:
        return f'entities in "{state}", which renamed_states maps to "{renamed}", a state that does not exist'
    return f'entities in "{state}", a state that is gone (map it under renamed_states in streamflow.yaml)'


def _find_missing_activities(old: Version, new: Version, flow_ids: list[str]) -> list[str]:
    """Return the activities that ``flow_ids`` can reach in ``old`` and that ``new`` does not define."""
    flows = {flow.id: flow for flow in old.program.flows}
    reachable_flow_ids = list(flow_ids)
    called_activities = set()
    for flow_id in reachable_flow_ids:
        for op in flows[flow_id].ops if flow_id in flows else ():
            if isinstance(op, ops.CallFlow | ops.PushUndo) and op.flow not in reachable_flow_ids:
                reachable_flow_ids.append(op.flow)
            elif isinstance(op, ops.Call):
                called_activities.add(op.activity)
    return sorted(
        name
        for name in called_activities
        if name in old.bundle.activities and name not in new.bundle.activities
    )
