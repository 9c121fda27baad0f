"""Tests of the decisions about when to commit and when to take a checkpoint."""

import pytest

from streamflow._core.input.partition_merger import MergeStatus
from streamflow.runtime.checkpoint_scheduler import MAX_REPLAY_MS, CheckpointScheduler
from streamflow.runtime.clock import DISTANT_PAST_MS
from streamflow.runtime.commit_policy import LIGHT_COMMIT_BYTES, RESULT_LINGER_MS, CommitAction, CommitPolicy

POLICY = CommitPolicy(max_interval_ms=100, min_interval_ms=4)
SUBMITTED_MS = 1000
ACKNOWLEDGED_MS = 1010


def compute_commit_time_ms(status, **overrides):
    arguments = {
        "last_submitted_ms": SUBMITTED_MS,
        "last_acknowledged_ms": ACKNOWLEDGED_MS,
        "expects_results": False,
        "has_backlog": False,
        "has_records_to_forward": False,
    }
    return POLICY.compute_commit_time_ms(status, **arguments | overrides)


@pytest.mark.parametrize(
    ("status", "conditions", "expected_ms"),
    [
        (MergeStatus.IDLE, [], ACKNOWLEDGED_MS + 4),
        (MergeStatus.IDLE, ["has_backlog"], SUBMITTED_MS + 100),
        (MergeStatus.IDLE, ["has_backlog", "has_records_to_forward"], SUBMITTED_MS + 100),
        (MergeStatus.MORE, [], SUBMITTED_MS + 100),
        (MergeStatus.WAITING_FOR_WATERMARK, [], ACKNOWLEDGED_MS + 4),
        (MergeStatus.WAITING_FOR_WATERMARK, ["has_backlog"], SUBMITTED_MS + 100),
        (MergeStatus.WAITING_FOR_WATERMARK, ["has_backlog", "has_records_to_forward"], ACKNOWLEDGED_MS + 4),
        (MergeStatus.FULL, ["has_backlog"], ACKNOWLEDGED_MS),
        (MergeStatus.FULL, ["expects_results"], ACKNOWLEDGED_MS + RESULT_LINGER_MS),
    ],
)
def test_commit_time_depends_on_whether_the_shard_can_make_progress(status, conditions, expected_ms):
    assert compute_commit_time_ms(status, **dict.fromkeys(conditions, True)) == expected_ms


@pytest.mark.parametrize("status", MergeStatus)
def test_slow_acknowledgement_does_not_extend_the_commit_interval(status):
    commit_time_ms = compute_commit_time_ms(status, last_acknowledged_ms=5000, expects_results=True)
    assert commit_time_ms == SUBMITTED_MS + 100


@pytest.mark.parametrize("status", MergeStatus)
def test_first_commit_is_due_immediately(status):
    times = {"last_submitted_ms": DISTANT_PAST_MS, "last_acknowledged_ms": DISTANT_PAST_MS}
    assert compute_commit_time_ms(status, **times) < 0


@pytest.mark.parametrize(
    ("conditions", "expected_action"),
    [
        ([], CommitAction.WAIT),
        (["has_state_changes"], CommitAction.WAIT),
        (["is_commit_due"], CommitAction.COMMIT),
        (["is_cache_full"], CommitAction.CHECKPOINT),
        (["is_checkpoint_due", "has_state_changes"], CommitAction.CHECKPOINT),
        (["is_checkpoint_due", "has_state_changes", "is_commit_due"], CommitAction.CHECKPOINT),
        (["is_checkpoint_due", "is_commit_due"], CommitAction.COMMIT),
        (["is_checkpoint_due"], CommitAction.SKIP_CHECKPOINT),
        (["is_storing_checkpoint", "is_cache_full"], CommitAction.WAIT),
        (["is_storing_checkpoint", "is_checkpoint_due"], CommitAction.WAIT),
        (["is_storing_checkpoint", "is_cache_full", "is_commit_due"], CommitAction.COMMIT),
    ],
)
def test_checkpoint_takes_precedence_unless_another_is_being_stored(conditions, expected_action):
    names = [
        "is_commit_due",
        "is_checkpoint_due",
        "has_state_changes",
        "is_cache_full",
        "is_storing_checkpoint",
    ]
    assert POLICY.choose_action(**{name: name in conditions for name in names}) is expected_action


def test_shard_lingers_only_when_idle_with_single_input_and_small_commit():
    assert POLICY.should_linger(MergeStatus.IDLE, has_single_input=True, journal_bytes=100)
    assert not POLICY.should_linger(MergeStatus.MORE, has_single_input=True, journal_bytes=100)
    assert not POLICY.should_linger(MergeStatus.IDLE, has_single_input=False, journal_bytes=100)
    assert not POLICY.should_linger(MergeStatus.IDLE, has_single_input=True, journal_bytes=LIGHT_COMMIT_BYTES)
    assert not CommitPolicy(100, 0).should_linger(MergeStatus.IDLE, has_single_input=True, journal_bytes=100)


def create_scheduler():
    scheduler = CheckpointScheduler(interval_ms=30_000, shard_count=3)
    for index in range(3):
        scheduler.add_shard(index, monotonic_ms=0)
    return scheduler


def list_due_shards(scheduler, monotonic_ms):
    return [index for index in range(3) if scheduler.is_checkpoint_due(index, monotonic_ms)]


def test_periodic_checkpoints_are_staggered_over_the_interval():
    scheduler = create_scheduler()
    assert list_due_shards(scheduler, 9_999) == []
    assert list_due_shards(scheduler, 10_000) == [2]
    scheduler.record_checkpoint(2, 10_000)
    assert list_due_shards(scheduler, 20_000) == [1]
    assert list_due_shards(scheduler, 40_000) == [0, 1, 2]


def test_replay_limit_triggers_a_checkpoint_of_the_shard_with_the_most_work():
    scheduler = create_scheduler()
    scheduler.record_processing_time(0, 1500)
    scheduler.record_processing_time(1, MAX_REPLAY_MS - 1501)
    assert list_due_shards(scheduler, 0) == []
    scheduler.record_processing_time(2, 1)
    assert list_due_shards(scheduler, 0) == [1]
    scheduler.record_checkpoint(1, 0)
    assert list_due_shards(scheduler, 0) == []
