"""Protobuf codec, built from the registry's descriptors without generated code.

Messages use the Protobuf JSON mapping, but with original field names, numeric 64-bit integers and default values.
"""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from io import BytesIO
from typing import Any

from confluent_kafka.schema_registry.common.protobuf import _init_pool
from confluent_kafka.schema_registry.common.serde import SchemaId
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from streamflow.log.kafka.schemas import SchemaDocuments

FieldConverter = Callable[[Any], Any]


class Codec:
    def __init__(self, documents: SchemaDocuments) -> None:
        self._pool: Any = DescriptorPool()
        _init_pool(self._pool)
        for name, text in documents:
            file = FileDescriptorProto.FromString(b64decode(text))
            file.name = name or "schema"
            if not name.startswith(("google/protobuf/", "google/type/", "confluent/")):
                self._pool.Add(file)
        self._paths = dict(_iterate_message_paths(file.message_type, file.package, ()))
        self._classes: dict[tuple[int, ...], Any] = {
            path: GetMessageClass(self._pool.FindMessageTypeByName(name))
            for name, path in self._paths.items()
        }
        self._get_fields = cache(self._describe_fields)

    def decode_value(self, framing: BytesIO, payload: BytesIO) -> tuple[str, Any]:
        path = tuple(SchemaId._read_index_array(framing, zigzag=True))
        if path not in self._classes:
            raise ValueError(f"the schema has no message at index path {list(path[:10])}")
        message = self._classes[path].FromString(payload.read())
        return message.DESCRIPTOR.full_name, self._convert_message(message)

    def encode_value(self, name: str, data: Any) -> bytes:
        path = self._paths.get(name, (0,))
        out = BytesIO()
        SchemaId._encode_varints(out, list(path), zigzag=True)
        message = json_format.ParseDict(data, self._classes[path](), descriptor_pool=self._pool)
        out.write(message.SerializeToString())
        return out.getvalue()

    def _convert_message(self, message: Any) -> Any:
        descriptor = message.DESCRIPTOR
        if descriptor.file.package == "google.protobuf":
            if descriptor.file.name.endswith("/wrappers.proto"):
                return message.value
            return json_format.MessageToDict(
                message, preserving_proto_field_name=True, descriptor_pool=self._pool
            )
        return {
            name: convert(getattr(message, name)) if convert else getattr(message, name)
            for name, optional, convert in self._get_fields(descriptor)
            if not optional or message.HasField(name)
        }

    def _describe_fields(self, descriptor: Any) -> list[tuple[str, bool, FieldConverter | None]]:
        return [
            (field.name, field.has_presence, self._build_field_converter(field))
            for field in descriptor.fields
        ]

    def _build_field_converter(self, field: Any) -> FieldConverter | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            value = self._build_item_converter(field.message_type.fields_by_name["value"]) or (
                lambda item: item
            )
            return lambda items: {_format_map_key(key): value(item) for key, item in items.items()}
        convert = self._build_item_converter(field)
        if not field.is_repeated:
            return convert
        return list if convert is None else lambda items: list(map(convert, items))

    def _build_item_converter(self, field: Any) -> FieldConverter | None:
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        return self._convert_message if field.message_type else None


def _format_map_key(key: str | int) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _iterate_message_paths(
    messages: Sequence[DescriptorProto], scope: str, path: tuple[int, ...]
) -> Iterator[tuple[str, tuple[int, ...]]]:
    for index, message in enumerate(messages):
        name = f"{scope}.{message.name}".lstrip(".")
        yield name, (*path, index)
        yield from _iterate_message_paths(message.nested_type, name, (*path, index))
