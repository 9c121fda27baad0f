"""Tests of workers that join the group, leave it, or are paused."""

import signal
import threading
from contextlib import contextmanager

import psutil

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import KafkaTestEnvironment
from devkit.polling import wait_until
from tests.faults.helpers import Workload, build_fault_command, run_concurrently


@contextmanager
def generate_background_load(workload):
    done = threading.Event()

    def send_until_stopped():
        while not done.wait(0.05):
            workload.send_inputs(50)

    sender = threading.Thread(target=send_until_stopped)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()


def test_rebalances_under_load_preserve_guarantees(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY, shards=4) as environment:
        workload = Workload(environment, tally=30, sale=1, booking=1, review=1)
        with generate_background_load(workload):
            first = environment.start_worker("a")
            wait_until(lambda: len(first.list_started_shards()) == 4)
            others = [environment.start_worker("b"), environment.start_worker("c")]
            wait_until(lambda: all(worker.list_started_shards() for worker in others))
            assert len(first.list_started_shards()) == 4
            moved = {shard for worker in others for shard in worker.list_started_shards()}
            assert [worker.stop() for worker in others] == [0, 0]
            wait_until(lambda: set(first.list_started_shards()[4:]) == moved)
            assert len(moved) < 4

            running = [first, environment.start_worker("b")]
            for data_directory in "ab":
                wait_until(running[-1].list_started_shards)
                assert running.pop(0).stop() == 0
                running.append(environment.start_worker(data_directory))
        workload.wait_for_outputs()
        assert [worker.poll() for worker in running] == [None, None]
        assert workload.find_violations() == []
        assert not any("recovering" in worker.read_log() for worker in environment.workers)


def test_paused_owner_is_fenced_and_repeats_no_activity(kafka, tmp_path):
    def check_fault(fault):
        with KafkaTestEnvironment(
            kafka, tmp_path / fault, APP_DIRECTORY, kafka={"transaction_timeout": "1m"}
        ) as environment:
            workload = Workload(environment, order=1, sale=1)
            if fault == "idle":
                old = environment.start_worker("a")
                wait_until(lambda: len(old.list_started_shards()) == 2)
                workload.send_inputs(20)
                environment.open_reader("sale.completed").wait_for_records(1)
                old.send_signal(signal.SIGSTOP)
            else:
                workload.send_inputs(20)
                old = environment.start_worker("a", through=build_fault_command(fault, 1))
            wait_until(lambda: psutil.Process(old.pid).status() == psutil.STATUS_STOPPED)
            new = environment.start_worker("b")
            wait_until(lambda: len(new.list_started_shards()) == 2)
            workload.wait_for_outputs(ignored_prefixes="sale")
            before = len(old.list_started_shards())
            old.send_signal(signal.SIGCONT)
            workload.wait_for_outputs()
            wait_until(lambda: len(old.list_started_shards()) > before)
            assert [old.stop(), new.stop()] == [0, 0]
            assert workload.find_violations() == []

    run_concurrently(check_fault, "idle", "pause_during_timer_commit", "pause_before_charge")
