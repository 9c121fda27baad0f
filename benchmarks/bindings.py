"""`python -m benchmarks.bindings` measures the CPU time to convert a record of a bound topic, without a broker."""

import json
import time
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto

from streamflow._core.base.records import Kind, pack_record, unpack_records
from streamflow.log.kafka.external_topics import ExternalTopicCodec
from streamflow.log.kafka.schemas.registry import SchemaResolver
from streamflow.settings import Binding, SchemaRegistry
from tests.operations.registry import FakeSchemaRegistry
from tests.operations.support import start_web_server

RECORD_COUNT = 20_000
DATA = {f"text{n}": "some words" for n in range(5)} | {f"number{n}": 1_000_000 * n for n in range(5)}


def _build_schemas() -> dict[str, tuple[str, Any]]:
    is_string_field = {name: isinstance(value, str) for name, value in DATA.items()}
    avro = [
        {"name": name, "type": "string" if is_string else "long"}
        for name, is_string in is_string_field.items()
    ]
    proto: list[Any] = [
        {"name": name, "number": number, "type": "TYPE_STRING" if is_string else "TYPE_INT64"}
        for number, (name, is_string) in enumerate(is_string_field.items(), 1)
    ]
    file = FileDescriptorProto(name="e.proto", syntax="proto3", message_type=[{"name": "E", "field": proto}])
    properties = {
        name: {"type": "string" if is_string else "integer"} for name, is_string in is_string_field.items()
    }
    return {
        "avro": ("AVRO", {"type": "record", "name": "E", "fields": avro}),
        "protobuf": ("PROTOBUF", b64encode(file.SerializeToString()).decode()),
        "json-schema": ("JSON", {"type": "object", "properties": properties}),
    }


def _measure_cpu_us(call: Callable[[], object]) -> float:
    def measure_batch() -> float:
        started = time.process_time()
        for _ in range(RECORD_COUNT // 5):
            call()
        return (time.process_time() - started) * 5e6 / RECORD_COUNT

    return min(measure_batch() for _ in range(5))


def main() -> None:
    fake_registry = FakeSchemaRegistry()
    cases: dict[str, dict[str, Any]] = {
        "Type and key in headers": {"type": "header.t", "key": "header.k"},
        "Type, key and data in fields": {"type": "value.t", "key": "value.k", "data": "value.d"},
        "CloudEvents, binary": {"cloudevents": "binary"},
        "CloudEvents, structured": {"cloudevents": "structured"},
    }
    for format, (kind, schema) in _build_schemas().items():
        fake_registry.register_schema(format, schema, kind)
        cases[format] = {"format": format, "subject": format}
    [event] = unpack_records(pack_record(Kind.EVENT, "e", b"key-1", json.dumps(DATA).encode(), time=1))
    print("| Binding | Read, µs | Write, µs |\n|---|---|---|")
    with start_web_server(fake_registry) as url:
        registry = SchemaResolver(SchemaRegistry(url=url), 5)
        for name, binding in cases.items():
            topic = ExternalTopicCodec("t", Binding(events=("e",), **binding), (), registry, "app")
            read = partial(topic.decode_record, unpack_records(topic.encode_record(event))[0])
            assert json.loads(unpack_records(registry.retry_until_resolved(read))[0].value or b"") == DATA
            print(
                f"| {name} | {_measure_cpu_us(read):.1f} | {_measure_cpu_us(partial(topic.encode_record, event)):.1f} |"
            )


if __name__ == "__main__":
    main()
