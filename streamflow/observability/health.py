"""Derives liveness and readiness from worker snapshots.

Liveness fails only for a blocked worker loop, because a restart fixes nothing else. A worker that is restoring
state or waiting for Kafka is live but not ready.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from streamflow.observability.snapshots import WorkerSnapshot
from streamflow.runtime.snapshot import ShardSnapshot
from streamflow.settings import Settings

SNAPSHOT_INTERVAL_S = 1.0
"""The age that a snapshot, or a shard's end offsets, reach in a healthy worker."""


def build_health_report(settings: Settings, snapshots: Mapping[int, WorkerSnapshot | None]) -> dict[str, Any]:
    """Return the JSON document of the health routes. ``snapshots`` is keyed by worker number."""
    workers = [
        {"worker": number} | build_worker_health(settings, snapshot) for number, snapshot in snapshots.items()
    ]
    return {
        "app": settings.name,
        "live": all(worker["live"] for worker in workers),
        "ready": all(worker["ready"] for worker in workers),
        "workers": workers,
    }


def build_worker_health(settings: Settings, snapshot: WorkerSnapshot | None) -> dict[str, Any]:
    if snapshot is None:
        return {"live": True, "ready": False, "state": "starting", "shards": []}
    runtime = snapshot.runtime
    shards = [_build_shard_health(settings, shard) for shard in runtime.shards]
    if get_loop_delay_s(snapshot) * 1000 > settings.monitor.frozen_after_ms:
        state = "frozen"
    elif runtime.is_stopping:
        state = "stopping"
    elif not runtime.has_joined:
        state = "joining"
    elif runtime.connection_error:
        state = "cut off"
    else:
        state = next((shard["phase"] for shard in shards if shard["phase"] != "running"), "running")
    causes = {
        "trouble": runtime.connection_error,
        "input_waits": runtime.input_blocked_reason,
        "pending_upgrade": runtime.pending_upgrade,
    }
    return {
        "live": state != "frozen",
        "ready": state == "running",
        "state": state,
        **{name: cause for name, cause in causes.items() if cause},
        "shards": shards,
    }


def get_loop_delay_s(snapshot: WorkerSnapshot) -> float:
    """Return the time by which the worker's next snapshot is overdue."""
    return max(time.monotonic() - snapshot.monotonic_time_s - SNAPSHOT_INTERVAL_S, 0)


def get_reported_phase(settings: Settings, shard: ShardSnapshot) -> str:
    """Return the shard's phase, or ``stalled`` if it has waited for the log beyond ``kafka.connect_timeout``."""
    timeout_ms = settings.kafka.connect_timeout_ms + SNAPSHOT_INTERVAL_S * 1000
    return "stalled" if shard.running and shard.running.log_wait_ms > timeout_ms else shard.phase


def _build_shard_health(settings: Settings, shard: ShardSnapshot) -> dict[str, Any]:
    report: dict[str, Any] = {"shard": shard.index, "phase": get_reported_phase(settings, shard)}
    if shard.running:
        report |= {"version": shard.running.version, "lag": shard.running.lag}
        if holder := shard.running.watermark_holder:
            report["held_back"] = {
                "seconds": shard.running.watermark_wait_ms / 1000,
                "shard": holder.shard,
                "partition": holder.partition or None,
            }
    elif shard.phase != "recovering":
        report["progress"] = {
            "done": shard.progress.completed_count,
            "total": shard.progress.total_count or None,
        }
    return report | ({"trouble": shard.recovery_reason} if shard.recovery_reason else {})
