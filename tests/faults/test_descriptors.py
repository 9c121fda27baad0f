"""Tests of a worker whose file descriptors exceed the limits of select() and of the soft RLIMIT_NOFILE."""

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import KafkaTestEnvironment
from tests.faults.helpers import Workload, build_fault_command, run_worker_until_idle


def test_worker_restores_state_with_more_than_1024_open_descriptors(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY, shards=8) as environment:
        workload = Workload(environment)
        workload.send_inputs(200)
        run_worker_until_idle(environment)
        workload.send_inputs(200)
        worker = run_worker_until_idle(
            environment, "empty", through=build_fault_command("occupy_descriptors", 1100)
        )
        assert sorted(worker.list_started_shards()) == list(range(8))
        assert "recovering" not in worker.read_log()
        assert workload.find_violations() == []
