"""Decides when a running shard commits. The policy is pure: it has no state and reads no clock."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from streamflow._core.input.partition_merger import MergeStatus

RESULT_LINGER_MS = 30
"""How long a shard at its activity limit waits for further results, so that one commit includes them all."""
INPUT_LINGER_MS = 20
"""The longest time that a lightly loaded shard leaves input unread while its commit is in progress."""
LIGHT_COMMIT_BYTES = 64 << 10
"""A commit whose journal is smaller than this indicates light load."""


class CommitAction(Enum):
    WAIT = auto()
    COMMIT = auto()
    CHECKPOINT = auto()
    """Commit, and include every changed row in the transaction."""
    SKIP_CHECKPOINT = auto()
    """Restart the checkpoint interval, because nothing has changed since the last checkpoint."""


@dataclass(frozen=True, slots=True)
class CommitPolicy:
    """Trades latency for batch size. All times are monotonic."""

    max_interval_ms: int
    """The interval between commits under load: the ``commit`` setting."""
    min_interval_ms: int
    """The pause between the acknowledgement of one commit and the submission of the next."""

    def compute_commit_time_ms(
        self,
        merge_status: MergeStatus,
        *,
        last_submitted_ms: int,
        last_acknowledged_ms: int,
        expects_results: bool,
        has_backlog: bool,
        has_records_to_forward: bool,
    ) -> int:
        """Return the time at which the shard should commit its current batch.

        A shard that can make progress fills its batch for ``max_interval_ms``. A shard that is idle, or that
        depends on the commit to continue, commits early. ``expects_results`` means that activities are in
        flight and the batch has capacity for their results.
        """
        deadline_ms = last_submitted_ms + self.max_interval_ms
        if merge_status == MergeStatus.FULL:
            return min(deadline_ms, last_acknowledged_ms + (RESULT_LINGER_MS if expects_results else 0))
        # The awaited watermark may depend on records that other shards receive only through this commit.
        is_blocking_peers = has_records_to_forward and merge_status == MergeStatus.WAITING_FOR_WATERMARK
        if merge_status == MergeStatus.MORE or (has_backlog and not is_blocking_peers):
            return deadline_ms
        return min(deadline_ms, last_acknowledged_ms + self.min_interval_ms)

    def choose_action(
        self,
        *,
        is_commit_due: bool,
        is_checkpoint_due: bool,
        has_state_changes: bool,
        is_cache_full: bool,
        is_storing_checkpoint: bool,
    ) -> CommitAction:
        """Return the next action of a shard that has no transaction in progress.

        ``has_state_changes`` is relevant only if ``is_checkpoint_due``.
        """
        can_checkpoint = not is_storing_checkpoint
        if can_checkpoint and (is_cache_full or (is_checkpoint_due and has_state_changes)):
            return CommitAction.CHECKPOINT
        if is_commit_due:
            return CommitAction.COMMIT
        if can_checkpoint and is_checkpoint_due:
            return CommitAction.SKIP_CHECKPOINT
        return CommitAction.WAIT

    def should_linger(self, merge_status: MergeStatus, *, has_single_input: bool, journal_bytes: int) -> bool:
        """Return whether the shard should leave input unread until its next commit is due.

        Under light load, waking for every fetch costs more than applying the fetched events.
        """
        return (
            self.min_interval_ms > 0
            and merge_status == MergeStatus.IDLE
            and has_single_input
            and journal_bytes < LIGHT_COMMIT_BYTES
        )
