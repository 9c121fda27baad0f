"""Tests that the simulation finds no violation in the runtime, and that it detects injected bugs."""

import logging

import pytest

from devkit.simulation.log import SimulatedLog, SimulatedShardWriter
from devkit.simulation.simulator import Simulator
from streamflow.runtime.running_shard import RunningShard
from streamflow.runtime.shard_input import ShardInput
from streamflow.runtime.shared_watermarks import SharedWatermarks
from streamflow.runtime.state_manager import ShardStateManager
from streamflow.runtime.watermark_records import MAX_WATERMARK, ShardWatermark


@pytest.fixture(autouse=True)
def suppress_warnings(caplog):
    caplog.set_level(logging.ERROR, "streamflow")


def test_guarantees_hold_for_300_seeds():
    """`python -m devkit.simulation --seed N` prints the trace of a failing seed."""
    assert {seed: problems for seed in range(300) if (problems := Simulator(seed).run())} == {}


def test_same_seed_produces_the_same_trace(capsys):
    traces = [(Simulator(seed, verbose=True).run(), capsys.readouterr().out) for seed in (3, 4, 3)]
    assert traces[0] == traces[2] != traces[1]


def disable_fencing(monkeypatch):
    monkeypatch.setattr(SimulatedShardWriter, "is_fenced", False)


def write_store_before_commit(monkeypatch):
    prepare_commit = ShardStateManager.prepare_commit

    def prepare_and_write_store(state_manager, *arguments, **options):
        commit = prepare_commit(state_manager, *arguments, **options)
        state_manager.store.write(commit.rows or ())
        return commit

    monkeypatch.setattr(ShardStateManager, "prepare_commit", prepare_and_write_store)


def fire_timers_before_backlog(monkeypatch):
    apply_input = ShardInput.apply_input

    def fire_timers_and_apply_input(shard_input, wall_ms, *arguments):
        shard_input._shard.fire_due_timers(wall_ms - 1)
        return apply_input(shard_input, wall_ms, *arguments)

    monkeypatch.setattr(ShardInput, "apply_input", fire_timers_and_apply_input)


def ignore_peers_until_forwarding(monkeypatch):
    apply_watermark = SharedWatermarks.apply_watermark

    def apply_unlimited_watermark(shared, watermark, wall_ms):
        unlimited = ShardWatermark(watermark.shard_index, {}, MAX_WATERMARK, {})
        return apply_watermark(shared, unlimited, wall_ms)

    monkeypatch.setattr(SharedWatermarks, "apply_watermark", apply_unlimited_watermark)


def ignore_added_partitions(monkeypatch):
    monkeypatch.setattr(SimulatedLog, "refresh_input_topics", lambda _, topics: list(topics))


def start_activities_before_commit(monkeypatch):
    submit_commit = RunningShard.submit_commit

    def submit_and_start_activities(running, *arguments, **options):
        submit_commit(running, *arguments, **options)
        requests = running._committer.pending.batch.requests
        running._services.dispatcher.start_requests(running.shard.index, list(requests))
        requests.clear()

    monkeypatch.setattr(RunningShard, "submit_commit", submit_and_start_activities)


@pytest.mark.parametrize(
    ("inject_bug", "expected_message", "required_faults"),
    [
        (disable_fencing, "1: ", {"pause"}),
        (write_store_before_commit, "1: ", set()),
        (fire_timers_before_backlog, "was paid in time, and cancelled", set()),
        (ignore_peers_until_forwarding, "2: ", {"misroute"}),
        (ignore_added_partitions, "was paid in time, and cancelled", {"add partitions"}),
        (start_activities_before_commit, "began before its commit", set()),
    ],
)
def test_simulation_detects_injected_bug(monkeypatch, inject_bug, expected_message, required_faults):
    inject_bug(monkeypatch)
    seeds = (seed for seed in range(1000) if required_faults <= Simulator(seed).plan.cluster_faults.keys())
    seed = next(
        seed for seed in seeds if any(expected_message in problem for problem in Simulator(seed).run())
    )
    monkeypatch.undo()
    assert Simulator(seed).run() == []
