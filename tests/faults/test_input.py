"""Tests of input from standard producers, invalid records, and deleted or repartitioned topics."""

import os
from collections import Counter

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import CRC32_PARTITIONER, JAVA_PARTITIONER, KafkaTestEnvironment, admin
from devkit.polling import TIMEOUT_S, wait_until
from streamflow._core.base.records import compute_shard
from streamflow.errors import LogUnavailable
from streamflow.log import open_log
from streamflow.log.kafka import sender
from streamflow.records import InputEvent
from tests.faults.helpers import (
    ORDERS,
    Workload,
    read_recovered_entities,
    run_concurrently,
    run_worker_until_idle,
)


def read_startup_error(environment, data_directory="a"):
    worker = environment.start_worker(data_directory, "--until-idle")
    assert worker.wait(TIMEOUT_S) == 2, worker.read_log()
    return worker.read_log()


def delete_topics(environment, *topics):
    names = {environment.prefix + topic for topic in topics}
    for future in environment.admin.delete_topics(list(names)).values():
        future.result()
    wait_until(lambda: names.isdisjoint(environment.admin.list_topics(timeout=TIMEOUT_S).topics))


def test_orders_app_works_with_standard_producer_and_consumer(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, ORDERS, shards=4) as environment:
        reader = environment.open_reader(
            "payment.requested", "order.confirmed", "customer.notified", "order.completed"
        )
        worker, keys = environment.start_worker(), [f"o-{n}" for n in range(12)]
        steps = {"placed": {"customer": "c-1", "total": 40}, "paid": {"amount": 40}}
        for step, data in (steps | {"shipped": {"carrier": "post"}, "delivered": {}}).items():
            environment.send_events(
                [(f"order.{step}", key, data) for key in keys], CRC32_PARTITIONER
            )  # librdkafka's default
        reader.wait_for_records(48)
        assert worker.stop() == 0
        results = {
            "payment.requested": {"customer": "c-1", "amount": 40},
            "order.confirmed": {"customer": "c-1", "total": 40},
            "customer.notified": {"customer": "c-1", "carrier": "post"},
            "order.completed": {"customer": "c-1", "total": 40, "late": False},
        }
        expected = [(type, key, data) for type, data in results.items() for key in keys]
        assert sorted(record[:3] for record in reader.read_to_end()) == sorted(expected)
        assert "48 events" in worker.read_log()
        assert environment.app.state("o-7")["state"] == "delivered"


def test_input_deleted_by_retention_fails_startup_unless_skipped(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY, shards=1) as environment:
        environment.send_events([("tally.left", "k", {"n": n}) for n in range(3)])
        run_worker_until_idle(environment)
        environment.send_events([("tally.left", "k", {"n": n}) for n in range(3, 10)])
        [deletion] = environment.admin.delete_records(
            [TopicPartition(f"{environment.prefix}tally.left", 0, 8)]
        ).values()
        deletion.result()
        problem = f"offsets 3 to 7 of partition 0 of {environment.prefix}tally.left were deleted before they were read"
        assert (
            f"{problem}. To continue without the lost input, set kafka.skip_lost_input"
            in read_startup_error(environment)
        )

        run_worker_until_idle(environment, kafka={"skip_lost_input": True})
        assert [record.data["n"] for record in environment.open_reader("tally.counted").read_to_end()] == [
            0,
            1,
            2,
            8,
            9,
        ]
        with open_log(environment.app.settings, environment.app.version) as log:
            assert sum(problem.encode() in records for _, _, records in log.read_journal(0, 0)) == 1


def test_local_store_is_not_reused_after_topics_are_recreated(kafka, tmp_path):
    def check_deleted_topics(deleted):
        topics, expected = deleted
        with KafkaTestEnvironment(kafka, tmp_path / "+".join(topics), APP_DIRECTORY, shards=1) as environment:
            environment.send_events([("tally.left", "k", {"n": n}) for n in range(3)])
            environment.app.send("no.such.type", "k", {})  # An unknown type is sent through the inbox.
            run_worker_until_idle(environment)
            delete_topics(environment, *topics)
            environment.create_topics()
            environment.send_events([("tally.left", "k", {"n": n}) for n in range(3, 8)])
            if isinstance(expected, str):
                assert expected in read_startup_error(environment)
            else:
                run_worker_until_idle(environment)
                assert environment.open_reader("tally.counted").read_to_end()[-1].data == {
                    "n": 7,
                    "count": expected,
                }

    run_concurrently(
        check_deleted_topics,
        (("app", "inbox", "journal", "snapshots", "tally.left"), 5),
        (("snapshots",), 8),
        (("journal",), "the snapshots belong to a journal that has been deleted"),
        (("tally.left",), "tally.left was deleted and recreated after offset 3"),
        (("inbox",), "inbox was deleted and recreated"),
    )


def test_different_partitioner_and_added_partitions_split_no_entity(kafka, tmp_path):
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY, shards=4) as environment:
        workload = Workload(environment, keys=40)
        workload.send_inputs(300, CRC32_PARTITIONER)
        workload.send_inputs(300, JAVA_PARTITIONER)
        workers = [environment.start_worker("a"), environment.start_worker("b")]
        workload.wait_for_outputs()
        new_partitions = [
            admin.NewPartitions(environment.prefix + topic, 6) for topic in ("tally.left", "tally.right")
        ]
        for future in environment.admin.create_partitions(new_partitions).values():
            future.result()
        for record in new_partitions:
            wait_until(
                lambda record=record: (
                    len(environment.get_producer().list_topics(record.topic).topics[record.topic].partitions)
                    == 6
                )
            )
        workload.send_inputs(300, JAVA_PARTITIONER)
        workload.wait_for_outputs()
        assert all(
            environment.fetch_end_offsets(
                [(new_partitions[0].topic, 4), (new_partitions[0].topic, 5)]
            ).values()
        )
        assert [worker.stop() for worker in workers] == [0, 0]
        assert workload.find_violations() == []
        assert Counter(entity["key"] for entity in read_recovered_entities(environment.app)) == {
            f"tally-{n}": 1 for n in range(40)
        }
        environment.send_events(
            [("relay.counted", f"tally-{n}", {}) for n in range(40)], JAVA_PARTITIONER
        )  # This topic has the same partition count.
        output_partitions, java_partitions = (
            {(record.key, record.partition) for record in environment.open_reader(type).read_to_end()}
            for type in ("tally.counted", "relay.counted")
        )
        assert output_partitions == java_partitions
        assert {partition for _, partition in java_partitions} == {0, 1, 2, 3}


def test_producer_is_replaced_after_fatal_error(kafka, tmp_path, monkeypatch):
    class FailedProducer(sender.Producer):
        def produce(self, **_):
            raise KafkaException(KafkaError(KafkaError._FATAL))

    event = InputEvent("tally.left", "k", b'{"n":1}')
    with (
        KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY) as environment,
        open_log(environment.app.settings, environment.app.version) as log,
    ):
        with monkeypatch.context() as patch, pytest.raises(LogUnavailable):
            patch.setattr(sender, "Producer", FailedProducer)
            log.submit_events([event]).result()
        log.submit_events([event]).result()
        assert [record.key for record in environment.open_reader("tally.left").read_to_end()] == ["k"]


def test_each_invalid_record_becomes_one_dead_letter_with_bytes_and_origin(kafka, tmp_path):
    valid_value = b'{"n":1}'
    invalid_records = [
        (None, valid_value, "missing_key"),
        (None, valid_value, "missing_key"),
        (b"", valid_value, "missing_key"),
        (b"\xff\xfe", valid_value, "invalid_key"),
        (b"k" * 2000, valid_value, "invalid_key"),
        (b"k", None, "missing_value"),
        (b"k", b"", "invalid_json"),
        (b"k", b'{"n":', "invalid_json"),
        (b"k", b'{"n":"\xff"}', "invalid_json"),
        (b"k", os.urandom(999_000), "invalid_json"),
        (b"k", b'{"n":"%s"}' % (b"x" * 12_000_000), "limit"),  # Compression keeps it below the topic limit.
    ]
    with KafkaTestEnvironment(kafka, tmp_path, APP_DIRECTORY) as environment:
        producer = environment.get_producer(**{"message.max.bytes": 20_000_000, "compression.type": "zstd"})
        topic, partition = (
            f"{environment.prefix}tally.left",
            1 - compute_shard(b"k", 2),
        )  # The wrong partition forces forwarding.
        for key, value, _ in invalid_records:
            producer.produce(topic, valid_value, b"k", partition)
            producer.produce(topic, value, key, partition, headers={"trace": b"\xff"})
            producer.flush()
        producer.produce(topic, valid_value, b"k", partition)
        producer.flush()
        run_worker_until_idle(environment)

        letters = sorted(environment.app.dead_letters(), key=lambda letter: letter.offset)
        assert [letter.reason for letter in letters] == [reason for _, _, reason in invalid_records]
        assert [
            letter[:2] == (record.key, record.value)
            for letter, record in zip(invalid_records, letters, strict=True)
        ] == [True] * 11
        assert [(letter.topic, letter.partition, letter.offset, letter.headers) for letter in letters] == [
            (topic, partition, 2 * n + 1, [("trace", b"\xff")]) for n in range(len(invalid_records))
        ]
        assert [(entity["key"], entity["fields"]) for entity in read_recovered_entities(environment.app)] == [
            ("k", {"count": 12})
        ]
