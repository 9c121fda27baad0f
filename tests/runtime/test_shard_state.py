"""Tests of the shard transition table, and of the paths that a task takes through it."""

import logging
from itertools import product

import pytest

from devkit.simulation.simulator import Simulator
from streamflow.observability.metrics import PHASES
from streamflow.runtime import shard_task
from streamflow.runtime.shard_state import TRANSITIONS, IllegalTransitionError, ShardState, check_transition

EXPECTED_SUCCESSORS = {
    "RECOVERING": {"RESTORING", "REPLAYING", "RUNNING", "CLOSED"},
    "RESTORING": {"REPLAYING", "RUNNING", "RECOVERING"},
    "REPLAYING": {"RUNNING", "RECOVERING"},
    "RUNNING": {"SUSPENDING", "RELEASING"},
    "SUSPENDING": {"RELEASING"},
    "RELEASING": {"RECOVERING", "CLOSED"},
    "CLOSED": set(),
}


def find_reachable_states(start, excluded=None):
    reachable = [start]
    for state in reachable:
        reachable += TRANSITIONS[state] - {*reachable, excluded}
    return set(reachable)


@pytest.mark.parametrize(("current", "target"), list(product(ShardState, repeat=2)))
def test_only_listed_transitions_are_allowed(current, target):
    if target.name in EXPECTED_SUCCESSORS[current.name]:
        check_transition(3, current, target)
    else:
        with pytest.raises(IllegalTransitionError, match=f"shard 3: .* from {current.name} to {target.name}"):
            check_transition(3, current, target)


@pytest.mark.parametrize("state", ShardState)
def test_shard_can_be_closed_from_every_state(state):
    assert ShardState.CLOSED in find_reachable_states(state)


def test_running_shard_cannot_close_or_recover_without_releasing_its_resources():
    reachable = find_reachable_states(ShardState.RUNNING, excluded=ShardState.RELEASING)
    assert reachable == {ShardState.RUNNING, ShardState.SUSPENDING}


def test_states_are_reported_as_the_documented_phases():
    assert ShardState.SUSPENDING.phase == "running"
    assert ShardState.RELEASING.phase == "recovering"
    assert {state.phase for state in ShardState} - {"closed"} == set(PHASES) - {"stalled"}


def test_simulation_exercises_every_transition(monkeypatch, caplog):
    caplog.set_level(logging.ERROR, "streamflow")
    uncovered = {(current, target) for current, targets in TRANSITIONS.items() for target in targets}

    def record_transition(index, current, target):
        check_transition(index, current, target)
        uncovered.discard((current, target))

    monkeypatch.setattr(shard_task, "check_transition", record_transition)
    for seed in range(500):
        assert Simulator(seed).run() == []
        if not uncovered:
            break
    assert uncovered == set()
