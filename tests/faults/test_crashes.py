"""Tests of recovery after a worker is killed."""

import signal
from contextlib import closing

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import KafkaTestEnvironment
from devkit.polling import TIMEOUT_S, wait_until
from streamflow.runtime import journal
from streamflow.store.rocks import RocksStoreFactory
from tests.faults.helpers import (
    STATIC_MEMBERSHIP,
    Workload,
    build_fault_command,
    configure_topic,
    read_recovered_entities,
    read_snapshot_rows,
    run_concurrently,
    run_worker_until_idle,
)


def test_kill_during_commit_publishes_each_output_once(kafka, tmp_path):
    def check_case(fault):
        with KafkaTestEnvironment(
            kafka, tmp_path / fault, APP_DIRECTORY, checkpoint="150ms", kafka=STATIC_MEMBERSHIP
        ) as environment:
            workload = Workload(environment, tally=8, quote=1, review=1)
            worker = environment.start_worker(through=build_fault_command(fault, 6))
            wait_until(lambda: workload.send_inputs(20) and worker.poll())
            assert worker.returncode == -signal.SIGKILL
            workload.send_inputs(200)
            run_worker_until_idle(environment)
            assert workload.find_violations() == []
            rebuilt = read_recovered_entities(environment.app)
            assert read_recovered_entities(environment.app, environment.directory / "a") == rebuilt
            assert len(rebuilt) > 40

    faults = ("after_produce", "during_checkpoint", "after_commit", "before_store_write", "after_store_write")
    run_concurrently(check_case, *(f"kill_{fault}" for fault in faults))


def test_open_transaction_of_killed_writer_hides_no_commit(kafka, tmp_path):
    with KafkaTestEnvironment(
        kafka, tmp_path, APP_DIRECTORY, shards=1, checkpoint="150ms", kafka=STATIC_MEMBERSHIP
    ) as environment:
        workload = Workload(environment, keys=1)
        long_timeout = {"transaction_timeout": "10m"}
        worker = environment.start_worker(
            through=build_fault_command("kill_during_checkpoint", 3), kafka=long_timeout
        )
        wait_until(lambda: workload.send_inputs(5) and worker.poll())
        assert worker.returncode == -signal.SIGKILL
        workload.send_inputs(5)
        run_worker_until_idle(environment, "empty")
        assert workload.find_violations() == []
        assert environment.app.state("tally-0")["fields"] == {"count": workload.model.input_count}


def test_store_that_is_corrupt_or_ahead_of_the_log_is_rebuilt(kafka, tmp_path):
    def delete_table_file(directory):
        min(directory.glob("*.sst")).unlink()

    def advance_snapshot_offset(directory):
        with closing(RocksStoreFactory(16).open_store(directory)) as store:
            local = journal.decode_stored(store.get(journal.STORE_METADATA_ROW), journal.StoreMetadata)
            local.offset += 1000
            store.write([(journal.STORE_METADATA_ROW, journal.encode_stored(local)), (b"etally-0\xff", None)])

    def check_case(corrupt_store):
        with KafkaTestEnvironment(
            kafka, tmp_path / corrupt_store.__name__, APP_DIRECTORY, shards=1
        ) as environment:
            workload = Workload(environment, keys=1)
            workload.send_inputs(5)
            run_worker_until_idle(environment)
            corrupt_store(environment.directory / "a" / "store-0" / "shard-0")
            workload.send_inputs(5)
            run_worker_until_idle(environment)
            assert workload.find_violations() == []

    run_concurrently(check_case, delete_table_file, advance_snapshot_offset)


def abort_transaction(environment):
    producer = environment.get_producer(**{"transactional.id": f"{environment.name}-0"})
    producer.init_transactions(TIMEOUT_S)
    producer.begin_transaction()
    for topic in ("journal", "snapshots", "inbox"):
        producer.produce(environment.prefix + topic, b"never committed", b"m", partition=0)
    producer.flush()
    producer.abort_transaction(TIMEOUT_S)


def test_recovery_handles_trailing_marker_aborted_batch_and_offset_gap(kafka_cluster, tmp_path):
    cluster = kafka_cluster(properties={"log.cleaner.backoff.ms": 100})
    with KafkaTestEnvironment(cluster.bootstrap, tmp_path, APP_DIRECTORY, shards=1) as environment:
        eager_compaction = {"segment.ms": 100, "min.compaction.lag.ms": 0, "min.cleanable.dirty.ratio": 0.0}
        configure_topic(environment, "snapshots", eager_compaction)
        workload = Workload(environment, keys=5)

        def assert_worker_resumes(data_directory):
            workload.send_inputs(20)
            assert "recovering" not in run_worker_until_idle(environment, data_directory).read_log()

        assert_worker_resumes("a")
        assert_worker_resumes("b")  # The log ends in a transaction marker.
        abort_transaction(environment)
        assert_worker_resumes("c")
        wait_until(
            lambda: (
                abort_transaction(environment)
                or len(rows := read_snapshot_rows(environment)) == len(dict(rows))
            )
        )
        assert_worker_resumes("a")  # The store's offset has been compacted away.
        assert workload.find_violations() == []


def test_timer_in_aborted_transaction_is_published_once(kafka, tmp_path):
    with KafkaTestEnvironment(
        kafka, tmp_path, APP_DIRECTORY, checkpoint="150ms", kafka=STATIC_MEMBERSHIP
    ) as environment:
        workload = Workload(environment, order=1)
        workload.send_payments(workload.send_inputs(40)[::2])
        worker = environment.start_worker(through=build_fault_command("kill_during_timer_commit", 1))
        assert worker.wait(TIMEOUT_S) == -signal.SIGKILL
        run_worker_until_idle(environment, "empty")
        assert workload.find_violations() == []
        assert workload.count_output_types() == {
            "order.confirmed": 20,
            "order.due": 20,
            "order.cancelled": 20,
        }
