"""Tests of input topics that change while the worker is stopped or paused."""

import signal
import time

from confluent_kafka import TopicPartition

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import KafkaTestEnvironment, admin
from devkit.polling import TIMEOUT_S, wait_until
from streamflow.log.kafka.kafka_log import TOPIC_ID_MAX_AGE_S
from tests.faults.helpers import run_worker_until_idle
from tests.faults.test_input import delete_topics, read_startup_error


def read_counted_values(environment):
    return [record.data["n"] for record in environment.open_reader("tally.counted").read_to_end()]


def test_input_deleted_from_added_partition_fails_startup_unless_skipped(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY, shards=1) as environment:
        topic = f"{environment.prefix}tally.left"
        environment.send_events([("tally.left", "k", {"n": 0})])
        run_worker_until_idle(environment)
        environment.admin.create_partitions([admin.NewPartitions(topic, 2)])[topic].result()
        producer = environment.get_producer(**{"linger.ms": 0})
        wait_until(lambda: len(producer.list_topics(topic).topics[topic].partitions) == 2)
        for n in range(1, 5):
            producer.produce(topic, b'{"n": %d}' % n, "k", 1)
        assert producer.flush(TIMEOUT_S) == 0
        [deletion] = environment.admin.delete_records([TopicPartition(topic, 1, 3)]).values()
        deletion.result()
        assert f"offsets 0 to 2 of partition 1 of {topic} were deleted before" in read_startup_error(
            environment
        )

        run_worker_until_idle(environment, kafka={"skip_lost_input": True})
        assert read_counted_values(environment) == [0, 4]


def test_topic_recreated_during_worker_pause_is_not_read_from_old_offset(kafka, tmp_path):
    with KafkaTestEnvironment(
        kafka, tmp_path, APP_DIRECTORY, shards=1, kafka={"session_timeout": "45s"}
    ) as environment:
        reader, worker = environment.open_reader("tally.counted"), environment.start_worker()
        environment.send_events([("tally.left", "k", {"n": n}) for n in range(3)])
        reader.wait_for_records(3)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(TOPIC_ID_MAX_AGE_S)
        delete_topics(environment, "tally.left")
        environment.create_topics()
        producer = environment.get_producer(**{"linger.ms": 0})
        for n in range(3, 8):
            producer.produce(f"{environment.prefix}tally.left", b'{"n": %d}' % n, "k")
        assert producer.flush(TIMEOUT_S) == 0
        worker.send_signal(signal.SIGCONT)
        assert worker.wait(TIMEOUT_S) == 2
        assert "tally.left was deleted and recreated after offset 3" in worker.read_log()

        run_worker_until_idle(environment, kafka={"skip_lost_input": True})
        assert read_counted_values(environment) == list(range(8))
