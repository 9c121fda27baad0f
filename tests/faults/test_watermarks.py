"""Tests that timers and merges wait for added partitions and for other shards, and of what that wait costs."""

import signal
import time
from contextlib import closing
from dataclasses import replace
from itertools import count
from random import Random

import pytest

from devkit.chaos.environment import KafkaTestEnvironment, admin, get_now_ms
from devkit.chaos.load import Input
from devkit.chaos.model import DEADLINE_MS
from devkit.polling import TIMEOUT_S, wait_until
from devkit.simulation.log import SimulatedLog
from devkit.simulation.plan import Plan
from devkit.simulation.process import SimulatedProcess, SimulatedStoreFactory
from devkit.simulation.simulator import Simulator
from streamflow._core.base.records import Kind, compute_shard, pack_watermark, unpack_records
from streamflow._core.values.values import pack_value, unpack_value
from streamflow.observability.health import build_worker_health
from streamflow.observability.metrics import MetricsCollector
from streamflow.observability.snapshots import WorkerMonitor
from tests.app.samples import write_app
from tests.faults.helpers import run_concurrently

SHARD_COUNT = 4
METER = {
    "schema.yaml": "name: meter\ninitial_state: new\nstates: [new, open]\npins: {inputs: {events: [reading]}}",
    "entities.yaml": "meter: {count: {type: integer, initial: 0}}",
    "nodes.yaml": """
        meter:
          timers:
            - {id: deadline, event: due, delay: 4s, start_on: "state:open"}
          event_handlers:
            reading:
              data_accumulation:
                writes: [{target_field: count, expression: entity.count + 1}]
              advances_to: open
              emit: {event: accepted}
            due:
              emit: {event: closed, fields: {count: entity.count}}
        """,
}
"""An app with one input, in which only timers wait for other shards."""


def find_key(prefix, shard, shard_count=SHARD_COUNT):
    keys = (f"{prefix}-{number}" for number in count())
    return next(key for key in keys if compute_shard(key.encode(), shard_count) == shard)


def test_timer_waits_for_added_partition_and_for_first_forwarded_record(kafka, tmp_path):
    write_app(tmp_path / "app", METER)

    def read_count_at_deadline(scenario):
        settings = {"shards": 2, "kafka": {"session_timeout": "45s"}}
        with KafkaTestEnvironment(kafka, tmp_path / scenario, tmp_path / "app", **settings) as environment:
            topic = f"{environment.prefix}reading"
            accepted, closed = environment.open_reader("accepted"), environment.open_reader("closed")
            worker = environment.start_worker("a")
            wait_until(lambda: len(worker.list_started_shards()) == 2)
            reading_shard = 1
            if scenario == "paused peer":
                worker = environment.start_worker("b")
                [reading_shard] = wait_until(worker.list_started_shards)
            key = find_key("meter", reading_shard if scenario == "own partition" else 1 - reading_shard, 2)
            producer = environment.get_producer()
            producer.list_topics(topic)
            started_ms = get_now_ms()
            environment.send_events([("reading", key, {}, started_ms)])
            accepted.wait_for_records(1)
            worker.send_signal(signal.SIGSTOP)
            partition = reading_shard
            if scenario != "paused peer":
                partition += 2
                environment.admin.create_partitions([admin.NewPartitions(topic, 4)])[topic].result()
                wait_until(lambda: len(producer.list_topics(topic).topics[topic].partitions) == 4)
            producer.produce(topic, b"{}", key, partition, timestamp=started_ms + 1)
            assert producer.flush(TIMEOUT_S) == 0
            time.sleep(max(started_ms + 4300 - get_now_ms(), 0) / 1000)
            worker.send_signal(signal.SIGCONT)
            return closed.wait_for_records(1)[0].data["count"]

    assert (
        run_concurrently(read_count_at_deadline, "own partition", "peer's partition", "paused peer")
        == [2] * 3
    )


class VirtualGroup:
    """Two simulated workers without faults, which run the shards 0 and 1, and 2 and 3."""

    def __init__(self, simulator):
        self.simulator = simulator
        self.processes = [SimulatedProcess(simulator, SimulatedStoreFactory()) for _ in range(2)]
        for process, shards in zip(self.processes, ([0, 1], [2, 3]), strict=True):
            for shard in shards:
                simulator.owners[shard] = process
            process.worker.assign_shards(shards)
        self.active_processes = list(self.processes)

    def run_for(self, duration_ms, step_ms=20):
        for _ in range(duration_ms // step_ms):
            self.simulator.now += step_ms
            for process in self.active_processes:
                process.run_iteration()

    def place_order(self, shard):
        key = find_key("order", shard)
        self.simulator._send_input(Input("order.placed", key, 1))
        return key

    def get_inbox(self, shard):
        return self.simulator.cluster.topic_partitions["inbox", shard].records

    def count_inbox_entries(self):
        return sum(len(self.get_inbox(shard)) for shard in range(SHARD_COUNT))

    def close(self):
        for process in self.processes:
            process.terminate()


@pytest.fixture
def group(monkeypatch):
    plan = replace(
        Plan.generate_random(Random(0)),
        shard_count=SHARD_COUNT,
        partition_count=SHARD_COUNT,
        weights={"order": 1},
        fault_points={},
        stall_probability=0,
        delay_probability=0,
        foreign_partitioner_fraction=0,
        wrong_timestamp_probability=0,
        completion_probability=1,
        cache_mb=16,
    )
    monkeypatch.setattr(Plan, "generate_random", lambda _: plan)
    with closing(VirtualGroup(Simulator(0))) as virtual_group:
        virtual_group.run_for(1500)
        yield virtual_group


def test_idle_workers_write_nothing_and_request_no_metadata(group, monkeypatch):
    monkeypatch.delattr(SimulatedLog, "refresh_input_topics")
    entry_count = group.count_inbox_entries()
    group.run_for(6000)
    assert group.count_inbox_entries() == entry_count


def test_timer_needs_no_response_from_worker_whose_partitions_are_idle(group):
    entry_count = group.count_inbox_entries()
    del group.active_processes[1]
    group.place_order(0)
    group.place_order(1)
    group.run_for(DEADLINE_MS + 300)
    assert group.simulator.model.collect_problems() == []
    assert group.count_inbox_entries() == entry_count


def test_workers_exchange_one_request_and_one_response_for_all_their_shards(group):
    entry_count = group.count_inbox_entries()
    for shard in range(SHARD_COUNT):
        group.place_order(shard)
    group.run_for(DEADLINE_MS + 300)
    assert group.simulator.model.collect_problems() == []
    assert group.count_inbox_entries() == entry_count + 4


def test_held_back_watermark_names_its_partition_and_shard(group):
    snapshots = {}
    WorkerMonitor(group.processes[0].worker, lambda snapshot: snapshots.update({0: snapshot}))
    settings = group.simulator.settings

    def list_holders():
        statuses = [shard.get("held_back") for shard in build_worker_health(settings, snapshots[0])["shards"]]
        return [status and (status["shard"], status["partition"]) for status in statuses]

    key = group.place_order(0)
    group.run_for(200)
    del group.active_processes[1]
    group.simulator._append_record("order.paid", 3, key.encode(), b"{}", group.simulator.now)
    group.simulator.model.record_payment(key, group.simulator.now)
    group.run_for(DEADLINE_MS + 3500)
    assert list_holders() == [(3, "order.paid/3"), None]
    metrics = {metric.name: metric for metric in MetricsCollector(settings, snapshots).collect()}
    [sample] = metrics["streamflow_held_back_by_seconds"].samples
    assert (
        sample.labels.items()
        >= {"shard": "0", "holder_shard": "3", "holder_partition": "order.paid/3"}.items()
    )
    assert sample.value == metrics["streamflow_held_back_seconds"].samples[0].value >= 2

    group.active_processes = group.processes
    group.run_for(2500)
    assert list_holders() == [None, None]
    assert group.simulator.model.collect_problems() == []


def test_requests_and_responses_are_compatible_with_release_0_1_0(group):
    """The test acts as a 0.1.0 worker, which reads one record of an entry and responds for each shard."""
    [response] = unpack_records(next(filter(is_watermark, group.get_inbox(0))), max_count=1)
    assert {name: len(fields) for name, fields in unpack_value(response.value).items()} == {
        "order.placed/2": 3,
        "order.paid/2": 3,
    }
    del group.active_processes[1]
    offsets = {shard: len(group.get_inbox(shard)) for shard in (2, 3)}
    for shard in offsets:
        group.simulator._append_record("order.paid", shard, find_key("x", shard).encode(), b"{}", 1)
    group.place_order(1)
    for _ in range((DEADLINE_MS + 300) // 20):
        group.run_for(20)
        for shard in offsets:
            for entry in group.get_inbox(shard)[offsets[shard] :]:
                [request] = unpack_records(entry, max_count=1)
                progress = {f"order.paid/{shard}": [1, 1, request.requested_until_ms]}
                watermark = pack_watermark(shard, pack_value(progress), is_forwarding=False)
                group.get_inbox(request.sender_shard).append(watermark)
                offsets[shard] += 1
    assert group.simulator.model.collect_problems() == []


def is_watermark(entry):
    return unpack_records(entry, max_count=1)[0].kind == Kind.WATERMARK
