"""Tests of Kafka flow adapter bindings against a real broker."""

import json
import subprocess
import sys
import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.eventscript.apps import make_flow, make_task, write_app
from tests.operations.support import create_topics, make_unique_name, produce_records


def read_committed_records(kafka, topic):
    options = {"group.id": topic, "enable.partition.eof": True, "isolation.level": "read_committed"}
    consumer = Consumer({"bootstrap.servers": kafka, **options})
    consumer.assign([TopicPartition(topic, 0, 0)])
    records = []
    while not (record := consumer.poll(20)).error():
        records.append(record)
    assert record.error().code() == KafkaError._PARTITION_EOF
    consumer.close()
    return records


def test_records_are_routed_published_and_dead_lettered(kafka, tmp_path):
    name = f"a{uuid.uuid4().hex[:8]}"
    source, regional, out, dead = (
        f"{name}-{topic_name}" for topic_name in ("in", "region.eu", "out", "dead")
    )
    admin = AdminClient({"bootstrap.servers": kafka})
    for created in admin.create_topics(
        [NewTopic(topic_name, 1) for topic_name in (source, regional, out, dead)]
    ).values():
        created.result()
    rules = [f"text({out}) -> header.topic", "input.metadata -> from", "f:increment(input.body.n) -> n"]
    relay = make_flow(
        make_task("publish", process="simple.kafka.notification", input=rules), id=f"{name}-relay"
    )
    shared = {"flow": f"{name}-relay", "serializer": "json", "dlq-topic": dead}
    bindings = [
        {"topic": source, **shared},
        {"topic-pattern": rf"{name}-region\.[a-z]+", "group": "g", **shared},
    ]
    properties = {"yaml.kafka.flow.adapter": "classpath:/adapter.yaml", "kafka.flow.max.retries": 0}
    settings = {"name": name, "shards": 1, "eventscript": {"properties": properties}}
    write_app(tmp_path, [relay], {"adapter.yaml": {"consumer": bindings}, "streamflow.yaml": settings})
    producer = Producer({"bootstrap.servers": kafka})
    producer.produce(source, b'{"n": 1}', b"k", headers={"cid": b"c-1"})
    producer.produce(source, b"\xff not json", b"k")
    producer.produce(regional, b'{"n": 10}')
    assert producer.flush(20) == 0

    command = [sys.executable, "-m", "streamflow", "run", tmp_path, "--kafka", kafka, "--until-idle"]
    subprocess.run(command, check=True, timeout=90)

    published = {json.loads(record.value())["n"]: record for record in read_committed_records(kafka, out)}
    assert published.keys() == {2, 11}
    origin = json.loads(published[2].value())["from"]
    assert origin == {
        "topic": source,
        "partition": 0,
        "offset": 0,
        "key": "k",
        "timestamp": origin["timestamp"],
    }
    assert dict(published[2].headers())["cid"] == b"c-1"
    assert json.loads(published[11].value())["from"]["topic"] == regional
    (dead_letter,) = read_committed_records(kafka, dead)
    assert (dead_letter.value(), dict(dead_letter.headers())["dlq.origin.topic"]) == (
        b"\xff not json",
        source.encode(),
    )


def test_keyless_record_can_be_published_to_compacted_topic(kafka, tmp_path):
    name = make_unique_name("a")
    source, out, dead = (f"{name}-{topic_name}" for topic_name in ("in", "out", "dead"))
    create_topics(kafka, source, partitions=1)
    create_topics(kafka, out, dead, partitions=1, **{"cleanup.policy": "compact"})
    rules = [f"text({out}) -> header.topic", "f:increment(input.body.n) -> n"]
    relay = make_flow(
        make_task("publish", process="simple.kafka.notification", input=rules), id=f"{name}-relay"
    )
    binding = {"topic": source, "flow": f"{name}-relay", "serializer": "json", "dlq-topic": dead}
    properties = {"yaml.kafka.flow.adapter": "classpath:/adapter.yaml", "kafka.flow.max.retries": 0}
    settings = {"name": name, "shards": 1, "eventscript": {"properties": properties}}
    write_app(tmp_path, [relay], {"adapter.yaml": {"consumer": [binding]}, "streamflow.yaml": settings})
    produce_records(kafka, source, [(key, value) for key in (None, b"") for value in ({"n": 1}, b"not json")])

    command = [sys.executable, "-m", "streamflow", "run", tmp_path, "--kafka", kafka, "--until-idle"]
    subprocess.run(command, check=True, timeout=90)

    for topic in (out, dead):
        assert len({record.key() for record in read_committed_records(kafka, topic)} - {None, b""}) == 2
