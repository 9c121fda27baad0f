"""Tests topics with externally defined formats, using Confluent's serializers as the external applications."""

import json
import random
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessages

from streamflow import App, StreamflowError, verify
from streamflow._core.base.records import Kind, pack_record, unpack_records
from streamflow.errors import LogUnavailable
from streamflow.log.kafka.external_topics import ExternalTopicCodec
from streamflow.log.kafka.schemas import registry as registries
from streamflow.log.kafka.schemas.registry import SerializationError
from streamflow.settings import Binding, SchemaRegistry
from tests.cli.processes import parse_json_lines, run_streamflow
from tests.operations.registry import FakeSchemaRegistry
from tests.operations.support import (
    TALLY,
    consume_records,
    create_topics,
    produce_records,
    start_web_server,
    write_app,
)

VALUE = SerializationContext("shop", MessageField.VALUE)
PLAIN_SUBJECTS = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture
def schema_registry():
    schema_registry = FakeSchemaRegistry()
    with start_web_server(schema_registry) as schema_registry.url:
        schema_registry.client = SchemaRegistryClient({"url": schema_registry.url})
        yield schema_registry


def build_codec(schema_registry=None, events=("placed",), **binding):
    registry = registries.SchemaResolver(SchemaRegistry(url=schema_registry and schema_registry.url), 5)
    return ExternalTopicCodec("shop", Binding(events=tuple(events), **binding), (), registry, "app")


def make_record(value, key=b"k", headers=(), type="shop", time=1000):
    content = value if isinstance(value, bytes | None) else json.dumps(value).encode()
    return unpack_records(pack_record(Kind.EVENT, type, key, content, headers, time, partition=0, offset=7))[
        0
    ]


def decode_records(topic, input_record):
    return unpack_records(topic.registry.retry_until_resolved(lambda: topic.decode_record(input_record)))


def decode_event(topic, *content, **options):
    """Returns the decoded event's type, key and data, or the dead letter's reason and message."""
    input_record = make_record(*content, **options)
    [actual] = decode_records(topic, input_record)
    assert actual.offset == 7
    if actual.kind == Kind.REJECTED:
        assert actual.value == input_record.packed
        return actual.type, actual.key.decode()
    return actual.type, actual.key.decode(), json.loads(actual.value)


def encode_event(topic, data, type="placed"):
    return unpack_records(topic.encode_record(make_record(data, b"o1", type=type)))[0]


# Types and keys


def test_type_key_id_and_data_are_extracted_from_headers_or_fields():
    topic = build_codec(
        names={"paid": "OrderPaid"},
        type="value.meta.type",
        key="value.order.id",
        id="header.x.uid",
        data="value.order",
    )
    value = {"meta": {"type": "OrderPaid"}, "order": {"id": 2**63 - 1, "total": 4}}
    assert decode_event(topic, value, None) == ("paid", str(2**63 - 1), value["order"])
    headers = [("x.uid", b"u1"), ("id", b"the order's"), ("streamflow-reply", b"x")]
    assert decode_records(topic, make_record(value, None, headers))[0].headers == [
        ("x.uid", b"u1"),
        ("id", b"u1"),
    ]
    assert decode_event(build_codec(key="key.id"), {}, b'{"id": "o1"}')[1] == "o1"
    assert decode_event(build_codec(events=["a", "b"]), {}, headers=[("type", b"b")])[0] == "b"


@pytest.mark.parametrize(
    ("value", "reason", "message"),
    [
        (b'{"type": "pla', "invalid_json", "the value is not JSON"),
        (b"[" * 100_000, "invalid_json", "the value is not JSON"),
        (None, "unknown_type", "value.type is missing"),
        ({"type": "Other", "id": 1}, "unknown_type", 'value.type is "Other"; shop carries placed'),
        ({"type": "placed"}, "missing_key", "has no value.id"),
        ({"type": "placed", "id": {"n": 1}}, "invalid_payload", "value.id must be text or a number"),
        ({"type": "placed", "id": 1}, "missing_value", "has no value.data"),
    ],
    ids=range(7),
)
def test_invalid_record_becomes_dead_letter(value, reason, message):
    actual = decode_event(build_codec(type="value.type", key="value.id", data="value.data"), value)
    assert actual[0] == reason and message in actual[1]


def test_other_types_and_old_records_can_be_skipped():
    topic = build_codec(type="header.t", other_types="skip", since="2026-01-01T00:00:00Z")
    assert decode_records(topic, make_record(b"not even JSON", headers=[("t", b"other")])) == []
    assert decode_records(topic, make_record({}, headers=[("t", b"placed")], time=1_767_225_599_999)) == []
    for timestamp in (1_767_225_600_000, 1_767_225_600, -1):
        assert decode_event(topic, {}, headers=[("t", b"placed")], time=timestamp)[0] == "placed"
    assert decode_event(topic, {}, headers=[("t", b"placed")])[0] == "placed"
    assert decode_event(topic, {})[0] == "unknown_type"


@pytest.mark.parametrize(
    "binding",
    [
        {"type": "header.t", "key": "header.k", "id": "header.uid"},
        {
            "type": "value.meta.type",
            "key": "value.meta.key",
            "id": "value.uid",
            "data": "value.payload.after",
        },
        {"cloudevents": "binary"},
        {"cloudevents": "structured", "key": "cloudevent.customer"},
    ],
)
def test_encoded_record_round_trips(binding):
    topic = build_codec(names={"paid": "Paid"}, **binding)
    out = encode_event(topic, {"n": [1, 2.5, "é"]}, "paid")
    assert decode_event(topic, out.value, None, out.headers) == ("paid", "o1", {"n": [1, 2.5, "é"]})


# CloudEvents

ATTRIBUTES = {"specversion": "1.0", "id": "7", "source": "/shop", "type": "com.shop.placed", "subject": "o1"}
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.mark.parametrize(
    ("value", "headers"),
    [
        ({"n": 1}, [(f"ce_{name}", text) for name, text in (ATTRIBUTES | {"traceparent": TRACE}).items()]),
        (
            ATTRIBUTES | {"traceparent": TRACE, "data": {"n": 1}},
            [("content-type", "application/cloudevents+json")],
        ),
        (ATTRIBUTES | {"traceparent": TRACE, "data_base64": "eyJuIjogMX0="}, []),
    ],
)
def test_cloudevents_are_read_in_either_mode(value, headers):
    topic = build_codec(events=(), names={"placed": "com.shop.placed"}, cloudevents="binary")
    assert decode_event(topic, value, None, headers) == ("placed", "o1", {"n": 1})
    [event] = decode_records(topic, make_record(value, b"own", headers))
    assert event.key == b"own"
    assert dict(event.headers).items() >= {"id": b"/shop 7", "traceparent": TRACE.encode()}.items()


def test_invalid_cloudevent_is_rejected_with_reason():
    topic = build_codec(names={"placed": "com.shop.placed"}, cloudevents="structured")
    assert decode_event(topic, ATTRIBUTES)[2] == {}
    expected = ("invalid_cloudevent", "invalid CloudEvent: attribute specversion is missing")
    assert decode_event(topic, {"n": 1}) == expected
    assert {decode_event(topic, bad)[0] for bad in ([ATTRIBUTES], None, ATTRIBUTES | {"data_base64": 5})} == {
        "invalid_cloudevent"
    }


def test_cloudevents_are_written_in_the_chosen_mode():
    common = {
        "specversion": "1.0",
        "source": "/streamflow/app",
        "type": "placed",
        "subject": "o1",
        "time": "1970-01-01T00:00:01Z",
    }
    binary, structured = (
        encode_event(build_codec(cloudevents=mode), {"n": 1}) for mode in ("binary", "structured")
    )
    headers, event = {name: text.decode() for name, text in binary.headers}, json.loads(structured.value)
    assert uuid.UUID(headers.pop("ce_id")) != uuid.UUID(event.pop("id"))
    assert headers == {f"ce_{name}": text for name, text in common.items()} | {
        "content-type": "application/json"
    }
    assert event == common | {"datacontenttype": "application/json", "data": {"n": 1}}
    assert dict(structured.headers)["content-type"].startswith(b"application/cloudevents+json")


# Schema registry formats

MONEY = {
    "type": "record",
    "name": "shop.Money",
    "fields": [
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}}
    ],
}
PLACED = {
    "type": "record",
    "name": "shop.Placed",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "due", "type": ["null", {"type": "int", "logicalType": "date"}], "default": None},
        {"name": "lines", "type": {"type": "array", "items": "shop.Money"}},
        {"name": "seal", "type": "bytes"},
    ],
}
NATIVE = {
    "id": 2**60,
    "at": datetime(2026, 3, 1, 9, tzinfo=UTC),
    "due": date(2026, 4, 1),
    "lines": [{"amount": Decimal("12.50")}],
    "seal": b"\xff",
}
AS_JSON = {
    "id": 2**60,
    "at": "2026-03-01T09:00:00Z",
    "due": "2026-04-01",
    "lines": [{"amount": 12.5}],
    "seal": "/w==",
}


def build_avro_serializer(schema_registry, **config):
    schema_registry.register_schema("money", MONEY)
    schema = Schema(json.dumps(PLACED), "AVRO", [SchemaReference("shop.Money", "money", 1)])
    return AvroSerializer(schema_registry.client, schema, conf=PLAIN_SUBJECTS | config)


def test_avro_is_read_and_written(schema_registry):
    topic, value = (
        build_codec(schema_registry, format="avro"),
        build_avro_serializer(schema_registry)(NATIVE, VALUE),
    )
    key = AvroSerializer(schema_registry.client, '"string"', conf=PLAIN_SUBJECTS)(
        "o1", SerializationContext("shop", MessageField.KEY)
    )
    assert decode_event(topic, value, key) == ("placed", "o1", AS_JSON)
    request_count = len(schema_registry.requested_paths)
    assert (
        decode_event(topic, value, b"plain")[1] == "plain"
        and len(schema_registry.requested_paths) == request_count
    )
    assert encode_event(topic, AS_JSON).value == value
    assert (
        AvroDeserializer(schema_registry.client, conf=PLAIN_SUBJECTS)(
            encode_event(topic, AS_JSON | {"due": None}).value, VALUE
        )["due"]
        is None
    )
    for change, expected_message in [
        ({"id": 1.5}, "id: expected long"),
        ({"extra": 1}, "no field extra"),
        ({"at": "soon"}, "at: "),
    ]:
        with pytest.raises(SerializationError, match=expected_message):
            encode_event(topic, AS_JSON | change)


def test_schema_id_is_read_from_header(schema_registry):
    context = SerializationContext("shop", MessageField.VALUE, [])
    value = build_avro_serializer(schema_registry, **{"schema.id.serializer": header_schema_id_serializer})(
        NATIVE, context
    )
    assert (
        decode_event(build_codec(schema_registry, format="avro"), value, headers=context.headers)[2]
        == AS_JSON
    )


def test_avro_union_branch_selects_event_type(schema_registry):
    paid = {"type": "record", "name": "shop.Paid", "fields": [{"name": "cost", "type": "shop.Money"}]}
    schema_registry.register_schema("shop-value", [MONEY, paid])
    topic = build_codec(
        schema_registry, events=(), names={"priced": "shop.Money", "paid": "shop.Paid"}, format="avro"
    )
    value = encode_event(topic, {"cost": {"amount": 3}}, "paid").value
    assert AvroDeserializer(schema_registry.client, conf=PLAIN_SUBJECTS)(value, VALUE) == {
        "cost": {"amount": Decimal(3)}
    }
    assert decode_event(topic, value) == ("paid", "k", {"cost": {"amount": 3}})


PROTO = """
    name: "shop.proto" package: "shop" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
    enum_type {name: "Way" value {name: "CASH" number: 0} value {name: "CARD" number: 1}}
    message_type {name: "Placed"}
    message_type {
      name: "Paid"
      field {name: "order_id" number: 1 type: TYPE_INT64}
      field {name: "way" number: 2 type: TYPE_ENUM type_name: ".shop.Way"}
      field {name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"}
      field {name: "parts" number: 4 type: TYPE_MESSAGE type_name: ".shop.Paid.PartsEntry" label: LABEL_REPEATED}
      field {name: "notes" number: 5 type: TYPE_STRING label: LABEL_REPEATED}
      field {name: "first" number: 6 type: TYPE_MESSAGE type_name: ".shop.Placed"}
      nested_type {
        name: "PartsEntry" options {map_entry: true}
        field {name: "key" number: 1 type: TYPE_INT32} field {name: "value" number: 2 type: TYPE_UINT64}
      }
    }"""


def build_paid_message():
    files = [
        FileDescriptorProto.FromString(timestamp_pb2.DESCRIPTOR.serialized_pb),
        text_format.Parse(PROTO, FileDescriptorProto()),
    ]
    return GetMessages(files)["shop.Paid"](order_id=2**60, at={"seconds": 60}, parts={1: 5})


def test_protobuf_is_read_and_written_without_generated_code(schema_registry):
    message = build_paid_message()
    topic = build_codec(
        schema_registry,
        events=(),
        names={"placed": "shop.Placed", "paid": "shop.Paid"},
        format="protobuf",
        key="value.order_id",
    )
    value = ProtobufSerializer(type(message), schema_registry.client, PLAIN_SUBJECTS)(message, VALUE)
    data = {"order_id": 2**60, "way": "CASH", "at": "1970-01-01T00:01:00Z", "parts": {"1": 5}, "notes": []}
    assert decode_event(topic, value) == ("paid", str(2**60), data)
    assert (
        ProtobufDeserializer(type(message), PLAIN_SUBJECTS)(encode_event(topic, data, "paid").value, VALUE)
        == message
    )
    with pytest.raises(SerializationError, match="no field named"):
        encode_event(topic, data | {"tip": 1}, "paid")


def test_json_schema_is_read_and_written(schema_registry):
    schema = json.dumps({"title": "Placed", "type": "object", "properties": {"n": {"type": "integer"}}})
    topic = build_codec(schema_registry, names={"placed": "Placed"}, format="json-schema", type="schema")
    assert decode_event(
        topic, JSONSerializer(schema, schema_registry.client, conf=PLAIN_SUBJECTS)({"n": 1}, VALUE)
    ) == (
        "placed",
        "k",
        {"n": 1},
    )
    assert JSONDeserializer(schema, conf=PLAIN_SUBJECTS)(encode_event(topic, {"n": 2}).value, VALUE) == {
        "n": 2
    }
    with pytest.raises(SerializationError, match=r"\$.n: 'two' is not of type"):
        encode_event(topic, {"n": "two"})


def test_reference_outside_the_registry_is_not_fetched(schema_registry):
    schema_registry.register_schema("shop-value", {"$ref": f"{schema_registry.url}/elsewhere"}, "JSON")
    with pytest.raises(SerializationError):
        encode_event(build_codec(schema_registry, format="json-schema"), {})
    assert "/elsewhere" not in schema_registry.requested_paths


def test_registry_errors_do_not_reject_records(schema_registry):
    value = build_avro_serializer(schema_registry)(NATIVE, VALUE)
    assert (
        "the schema type is AVRO" in decode_event(build_codec(schema_registry, format="protobuf"), value)[1]
    )
    assert decode_event(build_codec(schema_registry, format="avro"), b'{"n": 1}')[0] == "invalid_payload"
    with start_web_server(FakeSchemaRegistry(login="a:b")) as locked:
        for url, cause in [
            (f"{schema_registry.url}/wrong-path", "HTTP 404"),
            (locked, "check schema_registry.username"),
        ]:
            with pytest.raises(LogUnavailable, match=cause):
                decode_event(build_codec(SimpleNamespace(url=url), format="avro"), value)


def test_corrupted_records_decode_to_events_or_dead_letters(schema_registry):
    message, rng = build_paid_message(), random.Random(8)
    samples = [
        (
            build_codec(schema_registry, format="avro", key="value.id"),
            build_avro_serializer(schema_registry)(NATIVE, VALUE),
            5,
        ),
        (
            build_codec(schema_registry, format="protobuf"),
            ProtobufSerializer(type(message), schema_registry.client, PLAIN_SUBJECTS)(message, VALUE),
            5,
        ),
        (
            build_codec(cloudevents="binary", key="value.a"),
            json.dumps(ATTRIBUTES | {"type": "placed", "data": {"a": 1}}).encode(),
            0,
        ),
    ]
    for topic, good, start in samples:
        kinds = set()
        for _ in range(1500):
            damaged = bytearray(good)
            index = rng.randrange(start, len(good))
            damaged[index : index + rng.choice([0, 1, 1, 99])] = rng.randbytes(rng.randrange(4))
            kinds.add(decode_records(topic, make_record(bytes(damaged)))[0].kind)
        assert kinds == {Kind.EVENT, Kind.REJECTED}


# End-to-end tests


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        (
            {"topics": {"bindings": {"shop": {"events": ["added"], "key": "order.id"}}}},
            "key must be written as header.NAME",
        ),
        ({"topics": {"bindings": {"shop": {"format": "avro"}}}}, "shop requires events"),
        (
            {"topics": {"bindings": {"a": {"events": ["added"]}, "b": {"events": ["added"]}}}},
            "an event type has one topic",
        ),
        (
            {"topics": {"bindings": {"shop": {"events": ["added"], "type": "schema"}}}},
            "only if format is avro",
        ),
        ({"topics": {"bindings": {"shop": {"events": ["added"], "since": "May"}}}}, "is not a time"),
        ({"schema_registry": {"url": "https://me:hush@registry"}}, "set username and password instead"),
        ({"kafka": {"security": {"username": "me", "password": "hush"}}}, "requires the mechanism"),
        ({"kafka": {"security": {"certificate_file": "me.crt"}}}, "requires kafka.security.key_file"),
        ({"kafka": {"mechanism": "PLAIN"}}, 'belongs under "kafka.security:"'),
    ],
)
def test_verify_reports_invalid_kafka_settings(tmp_path, settings, expected_message):
    write_app(tmp_path, TALLY, **settings)
    [finding] = [entry for entry in verify(tmp_path) if entry.severity == "error"]
    assert expected_message in f"{finding.message} {finding.hint}" and "hush" not in finding.message


def test_registry_format_requires_registry_url():
    with pytest.raises(StreamflowError, match=r"needs schema_registry\.url"):
        build_codec(format="avro")


def test_app_reads_and_writes_shared_topic_and_doctor_checks_it(kafka, schema_registry, tmp_path):
    shapes = {
        "Added": {"customer": "string", "n": "long"},
        "Totalled": {"customer": "string", "total": "int"},
        "Other": {},
    }
    union = [
        {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}
        for name, fields in shapes.items()
    ]
    names = {"added": "Added", "totalled": "Totalled", "adedd": "Typo"}
    binding = {"names": names, "format": "avro", "key": "value.customer", "other_types": "skip"}
    name = write_app(
        tmp_path,
        TALLY,
        kafka={"bootstrap": kafka},
        schema_registry={"url": schema_registry.url},
        topics={"bindings": {"NAME-shop": binding}},
    )
    create_topics(kafka, f"{name}-shop", partitions=3, **{"retention.ms": "3600000"})
    create_topics(kafka, f"{name}.journal", **{"retention.ms": "1000"})

    def get_doctor_problems():
        actual = parse_json_lines(run_streamflow("doctor", tmp_path, "--json").stdout)
        return " ".join(
            f"{entry['level']}: {entry['message']}, {entry['fix']}."
            for entry in actual
            if entry["level"] != "ok"
        )

    output = get_doctor_problems()
    assert "error: the topic has retention.ms=1000, set it to -1." in output
    assert "warning: retention.ms is 1 hours" in output
    assert "warning: no flow consumes or emits adedd" in output
    assert f"the subject {name}-shop-value: not registered" in output

    write_app(
        tmp_path,
        TALLY,
        name=f"{name}-2",
        kafka={"bootstrap": kafka},
        schema_registry={"url": schema_registry.url},
        topics={"bindings": {f"{name}-shop": binding}},
    )
    context = SerializationContext(f"{name}-shop", MessageField.VALUE)
    serialize = AvroSerializer(schema_registry.client, json.dumps(union), conf=PLAIN_SUBJECTS)
    values = [("Added", {"customer": f"c{n % 10}", "n": 1}) for n in range(30)]
    values += [("Other", {}), ("Added", {"customer": "rich", "n": 2**40})]
    produce_records(
        kafka, f"{name}-shop", [(str(n), serialize(value, context)) for n, value in enumerate(values)]
    )

    app = App.load(tmp_path)
    app.send("added", "sent", {"n": 5})
    summary = app.worker().run(until_idle=True)
    assert (summary.events, summary.emitted, summary.dead_letters) == (32, 31, 1)
    expected = sorted([("sent", 5), *((f"c{n}", total) for n in range(10) for total in (1, 2, 3))])
    deserialize = AvroDeserializer(schema_registry.client, conf=PLAIN_SUBJECTS)
    actual = [
        deserialize(entry.value(), context) for entry in consume_records(kafka, f"{name}-shop", 32 + 31)
    ]
    assert sorted((entry["customer"], entry["total"]) for entry in actual if "total" in entry) == expected
    assert sorted((event.key, event.data["total"]) for event in app.tail()) == expected
    [letter] = app.dead_letters()
    assert (letter.reason, letter.key, json.loads(letter.value)) == (
        "not_published",
        b"rich",
        {"total": 2**40},
    )
