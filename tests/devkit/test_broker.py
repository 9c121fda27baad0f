"""Tests of the development broker, the build cache and the CI skip policy."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from devkit import broker
from devkit.cache import get_cached_directory
from devkit.commands import ToolUnavailableError

CHECKOUT = Path(__file__).resolve().parents[2]


def create_topic(bootstrap):
    name = f"devkit-{uuid.uuid4().hex}"
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.create_topics([NewTopic(name, 1)])[name].result(30)
    return name


def read_committed_values(bootstrap, topic):
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": topic, "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, 0, 0)])
    values = []
    while not (message := consumer.poll(30)).error():
        values.append(message.value())
    consumer.close()
    assert message.error().code() == KafkaError._PARTITION_EOF
    return values


def test_readers_see_only_committed_transactions(kafka):
    topic = create_topic(kafka)
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": topic})
    producer.init_transactions(60)
    for value, end in [(b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(30)
        end(30)
    producer.begin_transaction()
    producer.produce(topic, b"open")
    assert producer.flush(30) == 0
    assert read_committed_values(kafka, topic) == [b"committed"]
    producer.abort_transaction(30)


def test_node_retains_address_and_data_after_pause_and_kill(kafka_cluster):
    cluster = kafka_cluster(listeners={"SECOND": "PLAINTEXT"}, properties={"auto.create.topics.enable": True})
    (node,) = cluster.nodes
    producer = Producer({"bootstrap.servers": cluster.get_address("SECOND")})
    producer.produce("auto-created", b"before")
    assert producer.flush(30) == 0

    node.pause()
    with pytest.raises(KafkaException):
        producer.list_topics(timeout=0.3)
    node.resume()
    assert "auto-created" in producer.list_topics(timeout=30).topics

    node.kill()
    node.start()
    assert read_committed_values(cluster.bootstrap, "auto-created") == [b"before"]


def test_broker_address_from_environment_is_used(monkeypatch):
    monkeypatch.setenv("STREAMFLOW_TEST_KAFKA", "127.0.0.1:1234")
    with broker.start_broker() as address:
        assert address == "127.0.0.1:1234"


def test_unavailable_broker_error_lists_every_source(monkeypatch, tmp_path):
    monkeypatch.delenv("STREAMFLOW_TEST_KAFKA", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(broker, "is_docker_available", lambda: False)
    with (
        pytest.raises(ToolUnavailableError, match=r"STREAMFLOW_TEST_KAFKA.*Docker.*java"),
        broker.start_broker(),
    ):
        pass


def test_failed_build_is_not_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def fail_build(directory):
        (directory / "partial").touch()
        raise OSError("interrupted")

    with pytest.raises(OSError, match="interrupted"):
        get_cached_directory("artifact", "v1", fail_build)
    directory = get_cached_directory("artifact", "v1", lambda directory: (directory / "complete").touch())
    assert (directory / "complete").exists() and not (directory / "partial").exists()
    assert get_cached_directory("artifact", "v1", fail_build) == directory


@pytest.mark.parametrize(("ci", "summary"), [("", "2 skipped"), ("true", "2 errors")])
def test_skipped_tests_fail_in_ci(tmp_path, ci, summary):
    (tmp_path / "test_fixture.py").write_text("def test_it(corpora): assert corpora\n")
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('not_installed')\n")
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-ra", "-p", "tests.conftest", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env={**os.environ, "CI": ci, "PYTHONPATH": str(CHECKOUT), "STREAMFLOW_CORPORA": str(tmp_path / "no")},
        capture_output=True,
        text=True,
    )
    assert summary in process.stdout
    assert "set STREAMFLOW_CORPORA" in process.stdout
    assert process.returncode == (1 if ci else 0)
