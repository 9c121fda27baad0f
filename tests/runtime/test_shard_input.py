"""Tests of the size limit and the merge order of a shard's input buffers."""

from dataclasses import replace
from pathlib import Path

from devkit.simulation.cluster import Cluster
from devkit.simulation.process import SimulatedProcess, SimulatedStoreFactory
from devkit.simulation.simulator import Simulator
from streamflow._core.base.records import pack_event, pack_forwarded_header, pack_watermark
from streamflow._core.input.partition_buffer import PartitionBuffer
from streamflow._core.values.values import pack_value
from streamflow.runtime import upgrades
from streamflow.runtime.recovery import ShardRecovery
from streamflow.runtime.shard_input import MAX_FORWARDED_BYTES, ShardInput
from streamflow.runtime.shared_watermarks import SharedWatermarks


def test_busy_shard_applies_backpressure_to_forwarded_records():
    simulator = Simulator(0)
    simulator.plan, simulator.cluster = (
        replace(simulator.plan, fault_points={}, stall_probability=0),
        Cluster(2, {}, print),
    )
    process = SimulatedProcess(simulator, SimulatedStoreFactory())
    recovery = ShardRecovery(process.worker.log, simulator.programs, None, 16 << 20)
    state_manager = recovery.recover_shard(1, process.store_factory, Path())
    upgrades.activate_version(state_manager, simulator.app.version, 0)
    inbox, value = (
        simulator.cluster.topic_partitions["inbox", 1].records,
        b'{"n":1,"more":"%s"}' % (b"x" * 10_000),
    )
    for offset in range(2000):
        event = pack_event("tally.left", b"k", value, partition=0, offset=offset)
        inbox.append(pack_forwarded_header("tally.left", 0, 0) + event)
    inbox.insert(0, pack_watermark(0, pack_value({"tally.left/0": [0, 0, 0]}), is_forwarding=True))
    shard_input = ShardInput(
        process.worker.log,
        state_manager.shard,
        state_manager.last_entry.positions,
        [],
        SharedWatermarks(2),
        lambda: simulator.now,
    )

    def run_steps(capacity):
        for _ in range(100):
            shard_input.read_input(simulator.now)
            shard_input.apply_input(simulator.now, 1000, capacity)
            yield state_manager.shard.drain_batch().counts["events",]

    assert sum(run_steps(capacity=0)) == 0
    assert (
        sum(buffer.buffered_bytes for buffer in shard_input.watermarks.get_remote_buffers())
        < 2 * MAX_FORWARDED_BYTES
    )
    assert sum(run_steps(capacity=1)) == 2000
    process.terminate()


def compute_merge_times(*times, wall=10**9):
    """Return the buffer's maximum merge time after each record has been read."""
    buffer, merge_times = PartitionBuffer(0), []
    for offset, time in enumerate((*times, wall)):
        buffer.add_entry(offset, time, pack_event("t", b"k", b"", time_ms=time), wall)
        merge_times.append(buffer.max_merge_time)
    return merge_times[1:]


def test_merge_time_is_clamped_only_for_outlier_timestamps():
    assert compute_merge_times(1000, 10**12, 2000) == [1000, 2000, 2000]
    assert compute_merge_times(1000, 10**8, 2000) == [1000, 2000, 2000]
    assert compute_merge_times(10**12, 2000) == [2000, 2000]
    assert compute_merge_times(1000, 9000, 2000) == [1000, 9000, 9000]  # Producers may reorder slightly.
    assert compute_merge_times(10**8, 0, 10**8 + 1) == [10**8, 10**8, 10**8 + 1]
