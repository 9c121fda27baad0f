"""The lifecycle of a shard on a worker.

::

         assigned
            │
            ▼
    ┌─▶ RECOVERING ──▶ RESTORING ──▶ REPLAYING ──▶ RUNNING ──▶ SUSPENDING
    │       │                                         │            │
    │       │ close requested                 failure │            │
    │       ▼                                         ▼            │
    │     CLOSED ◀──────── close requested ─────── RELEASING ◀─────┘
    │                                                 │
    └─────────────────────────────────────────────────┘

A recovery skips RESTORING if there are no snapshots to read, and REPLAYING if there is no journal after the
checkpoint. A recovery that fails or is aborted returns to RECOVERING.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum


class ShardState(Enum):
    RECOVERING = "recovering"
    """Waiting for the retry backoff, or fencing the previous writer and opening the state store."""
    RESTORING = "restoring"
    """Copying snapshot rows into the state store."""
    REPLAYING = "replaying"
    """Applying the journal entries that follow the last checkpoint."""
    RUNNING = "running"
    """Applying input and committing."""
    SUSPENDING = "suspending"
    """Waiting for the commit in progress, and then committing a final checkpoint unless the close is dirty."""
    RELEASING = "releasing"
    """Closing the writer and the state store. All uncommitted state has been discarded."""
    CLOSED = "closed"
    """Removed from the worker. Uncommitted activity results have been forwarded to the shard's inbox."""

    @property
    def phase(self) -> str:
        """The value that ``/status``, the health routes and the ``shard_phase`` metric show."""
        return _REPORTED_STATES.get(self, self).value


TRANSITIONS: Mapping[ShardState, frozenset[ShardState]] = {
    ShardState.RECOVERING: frozenset(
        {ShardState.RESTORING, ShardState.REPLAYING, ShardState.RUNNING, ShardState.CLOSED}
    ),
    ShardState.RESTORING: frozenset({ShardState.REPLAYING, ShardState.RUNNING, ShardState.RECOVERING}),
    ShardState.REPLAYING: frozenset({ShardState.RUNNING, ShardState.RECOVERING}),
    ShardState.RUNNING: frozenset({ShardState.SUSPENDING, ShardState.RELEASING}),
    ShardState.SUSPENDING: frozenset({ShardState.RELEASING}),
    ShardState.RELEASING: frozenset({ShardState.RECOVERING, ShardState.CLOSED}),
    ShardState.CLOSED: frozenset(),
}
"""The legal successors of each state."""

_REPORTED_STATES = {ShardState.SUSPENDING: ShardState.RUNNING, ShardState.RELEASING: ShardState.RECOVERING}


class IllegalTransitionError(RuntimeError):
    """The runtime attempted a transition that ``TRANSITIONS`` does not list. This is always a bug."""


def check_transition(shard_index: int, current: ShardState, target: ShardState) -> None:
    if target not in TRANSITIONS[current]:
        raise IllegalTransitionError(
            f"shard {shard_index}: illegal state transition from {current.name} to {target.name}"
        )
