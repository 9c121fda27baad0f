"""Tests of timers with input backlogs, incorrect timestamps and timer bursts."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import count
from random import Random

import pytest

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import CRC32_PARTITIONER, JAVA_PARTITIONER, KafkaTestEnvironment, get_now_ms
from devkit.chaos.load import Input
from devkit.chaos.model import DEADLINE_MS, LATENESS_MS
from devkit.polling import wait_until
from devkit.simulation.log import SimulatedLog
from devkit.simulation.plan import Plan
from devkit.simulation.process import SimulatedProcess, SimulatedStoreFactory
from devkit.simulation.simulator import Simulator
from streamflow._core.base.records import compute_shard
from streamflow.runtime.wakeup import WakeupPipe
from streamflow.store.rocks import RocksStoreFactory
from tests.faults.helpers import (
    MINUTE_MS,
    ORDERS,
    build_fault_command,
    configure_topic,
    read_replayed_entities,
    read_snapshot_rows,
    run_concurrently,
    run_worker_until_idle,
)

ORDER, PAYMENT = {"customer": "c", "total": 40}, {"amount": 40}
FINAL_EVENT_TYPES = ("order.confirmed", "order.cancelled")


def read_final_events(environment):
    return sorted(
        (record.key, record.type) for record in environment.open_reader(*FINAL_EVENT_TYPES).read_to_end()
    )


def test_backlogged_payment_before_deadline_is_applied_before_the_timer(kafka, tmp_path):
    def check_partitioner(partitioner):
        with KafkaTestEnvironment(kafka, tmp_path / partitioner, ORDERS, shards=4) as environment:
            start = get_now_ms() - 30 * MINUTE_MS
            paid, late, unpaid, placed_later = ([f"{kind}-{n}" for n in range(10)] for kind in "abcd")
            environment.send_events([("order.placed", key, ORDER, start) for key in paid + late + unpaid])
            run_worker_until_idle(environment, through=build_fault_command("set_clock_back", 29))
            environment.send_events(
                [("order.placed", key, ORDER, start + 2 * MINUTE_MS) for key in placed_later], partitioner
            )
            backlog = [("order.paid", f"x{n % 50}", PAYMENT, start + 3 * MINUTE_MS) for n in range(30_000)]
            environment.send_events(backlog, partitioner)
            for keys, minute in ((paid, 5), (late + placed_later, 20)):
                environment.send_events(
                    [("order.paid", key, PAYMENT, start + minute * MINUTE_MS) for key in keys], partitioner
                )
            run_worker_until_idle(environment)
            assert read_final_events(environment) == [
                *((key, "order.confirmed") for key in paid),
                *((key, "order.cancelled") for key in late + unpaid + placed_later),
            ]
            replayed = {entity["key"]: entity["state"] for entity in read_replayed_entities(environment.app)}
            assert Counter(map(replayed.get, paid + late + unpaid)) == {"paid": 10, "cancelled": 20}

    run_concurrently(check_partitioner, JAVA_PARTITIONER, CRC32_PARTITIONER)


def test_future_timestamp_fires_no_timer_and_blocks_no_input(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, ORDERS, shards=1) as environment:
        configure_topic(environment, "order.paid", {"message.timestamp.after.max.ms": 1 << 60})
        start, next_year = get_now_ms() - 30 * MINUTE_MS, get_now_ms() + 365 * 24 * 60 * MINUTE_MS
        environment.send_events([("order.placed", key, ORDER, start) for key in "abc"])
        payments = {"a": start + MINUTE_MS, "b": next_year, "c": start + 5 * MINUTE_MS}
        environment.send_events([("order.paid", key, PAYMENT, time_ms) for key, time_ms in payments.items()])
        reader, worker = environment.open_reader(*FINAL_EVENT_TYPES), environment.start_worker()
        reader.wait_for_records(3)

        environment.send_events([("order.placed", key, ORDER) for key in "def"])
        environment.send_events([("order.paid", "d", PAYMENT, next_year)])
        reader.wait_for_records(4)
        environment.send_events([("order.paid", "e", PAYMENT)])
        reader.wait_for_records(5)
        assert worker.stop() == 0
        assert read_final_events(environment) == [(key, "order.confirmed") for key in "abcde"]
        assert environment.app.state("f")["state"] == "awaiting_payment"


def test_expired_entities_are_deleted_from_store_and_snapshots(kafka, tmp_path):
    with KafkaTestEnvironment(
        kafka, tmp_path, ORDERS, shards=1, retention={"entities": "10m"}
    ) as environment:
        start = get_now_ms() - 30 * MINUTE_MS
        environment.send_events(("order.placed", f"o-{n}", b'{"total":0}', start) for n in range(100_000))
        run_worker_until_idle(environment, through=build_fault_command("set_clock_back", 29))
        assert len(read_store_rows(environment)) > 100_000
        run_worker_until_idle(environment)
        live_row_keys = [
            name for name, value in dict(read_snapshot_rows(environment)).items() if value is not None
        ]
        assert len(live_row_keys) < len(read_store_rows(environment)) < 10


def read_store_rows(environment):
    with closing(
        RocksStoreFactory(16).open_store(environment.directory / "a" / "store-0" / "shard-0", read_only=True)
    ) as store:
        return list(store.scan(b"\0", b"\xff"))


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("unread_ms", [0, 333, 777])
def test_single_timer_is_committed_within_50_ms_of_virtual_time(monkeypatch, shards, unread_ms):
    """Virtual time advances by 1 ms per iteration, plus the timeout of each wait of the worker."""
    no_faults = {
        "fault_points": {},
        "stall_probability": 0,
        "delay_probability": 0,
        "foreign_partitioner_fraction": 0,
        "wrong_timestamp_probability": 0,
        "completion_probability": 1,
    }
    shape = {"shard_count": shards, "partition_count": shards, "weights": {"order": 1}}
    plan = replace(
        Plan.generate_random(Random(0)), checkpoint_ms=MINUTE_MS, cache_mb=16, **no_faults, **shape
    )
    monkeypatch.setattr(Plan, "generate_random", lambda _: plan)
    simulator = Simulator(0)

    def advance_virtual_time(_, timeout_ms):
        simulator.now += timeout_ms

    monkeypatch.setattr(WakeupPipe, "wait_for_wakeup", advance_virtual_time)
    # Without polling, the worker must schedule its own wakeup for the timer.
    monkeypatch.setattr(SimulatedLog, "poll_interval_ms", MINUTE_MS)
    process = SimulatedProcess(simulator, SimulatedStoreFactory())
    simulator.owners[:] = [process] * shards
    process.worker.assign_shards(range(shards))

    def run_until(condition):
        limit_ms = simulator.now + MINUTE_MS
        while True:
            simulator.now += 1
            inboxes = [simulator.cluster.topic_partitions["inbox", shard].records for shard in range(shards)]
            before = sum(map(len, inboxes))
            woken = process.run_iteration() or sum(map(len, inboxes)) > before
            if condition():
                return
            assert simulator.now < limit_ms
            if not woken:
                process.worker._wait_for_work()

    with closing(process.worker):
        run_until(lambda: process.worker.get_status()["ready"])
        simulator._send_input(Input("order.placed", "order-1", 1))
        due_ms = simulator.now + DEADLINE_MS
        simulator.now += unread_ms  # Shifts the deadline relative to the end offset polls.
        run_until(lambda: not simulator.model.list_missing_outputs())
        assert 0 <= simulator.now - due_ms <= LATENESS_MS
    assert simulator.model.collect_problems() == []


def test_timer_fires_on_idle_input_and_not_before_its_deadline(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY) as environment:
        worker, reader = environment.start_worker(), environment.open_reader("order.cancelled")
        wait_until(lambda: len(worker.list_started_shards()) == 2)
        placed_ms = get_now_ms()
        environment.send_events([("order.placed", "o-1", {}, placed_ms)])
        [cancelled] = reader.wait_for_records(1)
        assert cancelled.key == "o-1"
        assert cancelled.time_ms >= placed_ms + DEADLINE_MS


def test_timer_burst_causes_no_timeout_and_blocks_no_other_shard(kafka, tmp_path):
    keys = [f"o-{n}" for n in range(410_000)]
    first_shard_keys = [key for key in keys if compute_shard(key.encode(), 2) == 0][:200_000]
    other = next(key for key in keys if compute_shard(key.encode(), 2) == 1)
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY) as environment:
        start = get_now_ms() - MINUTE_MS
        environment.send_events(("order.placed", key, b"{}", start) for key in first_shard_keys)
        reader, worker, sent = (
            environment.open_reader("order.cancelled", "tally.counted"),
            environment.start_worker(),
            count(1),
        )

        def read_cancellations():
            return [record for record in reader.read_available() if record.type == "order.cancelled"]

        wait_until(
            lambda: (
                environment.send_events([("tally.left", other, {"n": next(sent)})])
                or len(read_cancellations()) >= 200_000
            )
        )
        assert worker.stop() == 0
        assert sorted(worker.list_started_shards()) == [0, 1]
        assert sorted(record.key for record in read_cancellations()) == sorted(first_shard_keys)
        first, last = read_cancellations()[0].time_ms, read_cancellations()[-1].time_ms
        assert any(
            first < record.time_ms < last for record in reader.records if record.type == "tally.counted"
        )
