"""Converts between the app's events and the records of a topic whose format other applications define.

Records are decoded before they are journaled, so replay needs neither the binding nor the schema registry.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from streamflow._core.base.records import Record, pack_event
from streamflow._core.input.timestamps import MIN_TIME_MS
from streamflow.durations import format_time, parse_time
from streamflow.log.kafka import cloudevents
from streamflow.log.kafka.schemas.registry import SchemaResolver, SerializationError
from streamflow.records import Headers, pack_rejection
from streamflow.settings import Binding

FieldPath = tuple[str, list[str]]
"""A record part (key, value, header, cloudevent or schema) and a field path within that part."""

_NOT_DECODED: Any = object()
_TRACE_HEADERS = ("traceparent", "tracestate")
_SCHEMA_HEADERS = {"value": "__value_schema_id", "key": "__key_schema_id"}
_encode = msgspec.json.Encoder(decimal_format="number").encode


def _parse_field_path(text: str) -> FieldPath:
    part, _, path = text.partition(".")
    return part, [path] if part == "header" else path.split(".") if path else []


class _RecordView:
    """Field access to one record. The value is decoded lazily, on the first access to one of its fields."""

    __slots__ = ("_codec", "_data", "_schema", "attributes", "headers", "key", "value")

    def __init__(self, topic: ExternalTopicCodec, record: Record) -> None:
        self._codec = topic
        self._data = _NOT_DECODED
        self._schema = ""
        self.headers = dict(record.headers)
        self.key = record.key
        self.value = record.value
        self.attributes: dict[str, Any] = {}
        if topic.binding.cloudevents:
            self.attributes, self.value = cloudevents.decode_cloudevent(self.headers, record.value)

    def get_field(self, field_path: FieldPath) -> Any:
        """Returns the field at ``field_path``, or ``None`` if the field is missing."""
        part, path = field_path
        if part == "header":
            return self.headers.get(path[0])
        if part == "cloudevent":
            return self.attributes.get(path[0])
        if part == "key":
            actual = (
                self._decode_part("key", self.key)[1]
                if self.key and (path or self._is_key_framed())
                else self.key
            )
        else:
            if self._data is _NOT_DECODED:
                self._schema, self._data = (
                    self._decode_part("value", self.value) if self.value else ("", None)
                )
            actual = self._schema or None if part == "schema" else self._data
        for name in path:
            actual = actual.get(name) if isinstance(actual, dict) else None
        return actual

    def get_field_bytes(self, field_path: FieldPath) -> bytes | None:
        actual = self.get_field(field_path)
        if isinstance(actual, bytes | None):
            return actual
        if isinstance(actual, dict | list):
            name = ".".join([field_path[0], *field_path[1]])
            raise SerializationError(
                "invalid_payload",
                f"{name} must be text or a number, got {'a map' if isinstance(actual, dict) else 'a list'}: "
                "name one of its fields",
            )
        return actual.encode(errors="replace") if isinstance(actual, str) else _encode(actual).strip(b'"')

    def _is_key_framed(self) -> bool:
        framed = (self.key or b"")[:1] == b"\0" or _SCHEMA_HEADERS["key"] in self.headers
        return framed and self._codec.binding.format != "json"

    def _decode_part(self, part: str, content: bytes) -> tuple[str, Any]:
        format = self._codec.binding.format
        try:
            if format == "json" or (part == "key" and not self._is_key_framed()):
                return "", msgspec.json.decode(content)
            return self._codec.registry.decode_value(format, content, self.headers.get(_SCHEMA_HEADERS[part]))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise SerializationError("invalid_json", f"the {part} is not JSON: {error}") from None
        except SerializationError as error:
            raise SerializationError(error.reason, f"the {part} cannot be read: {error}") from None


class ExternalTopicCodec:
    def __init__(
        self, name: str, binding: Binding, types: Iterable[str], registry: SchemaResolver, app: str
    ) -> None:
        self.name = name
        self.binding = binding
        self.registry = registry
        self._source = f"/streamflow/{app}"
        self._external_names = {
            event_type: binding.names.get(event_type, event_type)
            for event_type in (*binding.events, *binding.names, *types)
        }
        self._types_by_external_name = {
            external_name.encode(): type for type, external_name in self._external_names.items()
        }
        if binding.cloudevents:
            default_type_path = "cloudevent.type"
        else:
            default_type_path = (
                ""
                if len(self._external_names) == 1
                else "header.type"
                if binding.format == "json"
                else "schema"
            )
        self._type_text = binding.type or default_type_path
        self._type_path = _parse_field_path(self._type_text) if self._type_text else None
        self._key_path = _parse_field_path(binding.key or "key")
        self._id_path = _parse_field_path(binding.id) if binding.id not in (None, "none") else None
        self._data_path = _parse_field_path(binding.data or "value")
        self._since_ms = parse_time(binding.since) if binding.since else None
        if binding.format != "json":
            registry.prepare_format(binding.format)

    @property
    def types(self) -> Collection[str]:
        return self._external_names

    def get_subject(self, type: str) -> str:
        return self.binding.subject.replace("{topic}", self.name).replace(
            "{type}", self._external_names[type]
        )

    # Reading

    def decode_record(self, record: Record, skipped_types: Collection[str] = ()) -> bytes:
        """Returns a packed event, a packed rejection, or empty bytes for a skipped record.

        Raises ``SchemaPendingError`` until the record's schema has been fetched.
        """
        # An implausible timestamp is replaced by the arrival time later, so it does not show that a record is old.
        if self._since_ms is not None and MIN_TIME_MS <= record.time < self._since_ms:
            return b""
        try:
            view = _RecordView(self, record)
            type = self._extract_type(view)
            if type is None or type in skipped_types:
                return b""
            key = self._extract_key(view)
            data = self._extract_data(view)
            headers = self._extract_headers(view, record)
        except SerializationError as error:
            return pack_rejection(error.reason, str(error), record.packed, record.time, record.offset)
        return pack_event(
            type,
            key,
            data,
            headers=headers,
            time_ms=record.time,
            topic=self.name,
            partition=record.partition,
            offset=record.offset,
        )

    def _extract_type(self, view: _RecordView) -> str | None:
        if self._type_path is None:
            return next(iter(self._external_names))
        name = view.get_field_bytes(self._type_path)
        if name in self._types_by_external_name or (name and self.binding.other_types == "skip"):
            return self._types_by_external_name.get(name)
        actual = f'is "{name[:200].decode(errors="replace")}"' if name else "is missing"
        raise SerializationError(
            "unknown_type",
            f"{self._type_text} {actual}; {self.name} carries {', '.join(self._external_names.values())}",
        )

    def _extract_key(self, view: _RecordView) -> bytes | None:
        key = view.get_field_bytes(self._key_path)
        if not key and self.binding.key:
            raise SerializationError(
                "missing_key", f"the record has no {self.binding.key}, so it belongs to no entity"
            )
        if not key and self.binding.cloudevents:
            return view.get_field_bytes(("cloudevent", ["partitionkey"])) or view.get_field_bytes(
                ("cloudevent", ["subject"])
            )
        return key

    def _extract_data(self, view: _RecordView) -> bytes | None:
        if not view.value:
            return b"{}" if self.binding.cloudevents else view.value
        if self.binding.format == "json" and not self._data_path[1]:
            return view.value
        if (data := view.get_field(self._data_path)) is None:
            raise SerializationError("missing_value", f"the record has no {self.binding.data or 'value'}")
        try:
            return _encode(data)
        except (TypeError, ValueError, RecursionError) as error:
            raise SerializationError(
                "invalid_payload", f"the value cannot be written as JSON: {error}"
            ) from None

    def _extract_headers(self, view: _RecordView, record: Record) -> Headers:
        # An external "id" header may identify the entity, and the engine would deduplicate events by it.
        headers = [
            pair for pair in record.headers if pair[0] != "id" and not pair[0].startswith("streamflow-")
        ]
        id = view.get_field_bytes(self._id_path) if self._id_path else None
        if self.binding.cloudevents:
            trace_names = [
                name for name in _TRACE_HEADERS if name in view.attributes and name not in view.headers
            ]
            headers += [(name, view.get_field_bytes(("cloudevent", [name]))) for name in trace_names]
            if self.binding.id is None:
                id = b" ".join(
                    view.get_field_bytes(("cloudevent", [name])) or b"" for name in ("source", "id")
                )
        return [*headers, ("id", id)] if id else headers

    # Writing

    def encode_record(self, record: Record) -> bytes:
        """Encodes an emitted event, or raises ``SerializationError``. Blocks on the schema registry."""
        binding = self.binding
        name = self._external_names[record.type]
        key = (record.key or b"").decode(errors="replace")
        headers = list(record.headers)
        value = record.value or b"null"
        attributes: dict[str, str] = {}
        assignments = [(self._type_path, name), (self._key_path, key)]
        if self._id_path or binding.cloudevents:
            # The id can be random, because the outputs of a commit become visible at most once.
            id = str(uuid.uuid4())
            assignments.append((self._id_path, id))
            attributes = {"id": id, "source": self._source, "type": name, "subject": key}
            attributes["time"] = format_time(record.time)
        fields = [
            (field_path[1], text)
            for field_path, text in assignments
            if field_path and field_path[0] == "value"
        ]
        for field_path, text in assignments:
            if field_path and field_path[0] == "header":
                headers.append((field_path[1][0], text.encode()))
            elif field_path and field_path[0] == "cloudevent":
                attributes[field_path[1][0]] = text
        if fields or self._data_path[1] or binding.format != "json":
            value = self._encode_value(record.type, msgspec.json.decode(value), fields)
        if binding.cloudevents:
            cloudevent_headers, value = cloudevents.encode_cloudevent(
                binding.cloudevents, binding.format, attributes, value
            )
            headers += cloudevent_headers
        return pack_event(
            record.type, record.key, value, headers=headers, time_ms=record.time, flags=record.flags
        )

    def _encode_value(self, type: str, data: Any, fields: list[tuple[list[str], str]]) -> bytes:
        for name in reversed(self._data_path[1]):
            data = {name: data}
        for path, text in fields:
            parent = data
            for name in path[:-1]:
                parent = parent.setdefault(name, {}) if isinstance(parent, dict) else None
            if not isinstance(parent, dict):
                raise SerializationError(
                    "not_published", f"the data has no map to hold value.{'.'.join(path)}"
                )
            parent.setdefault(path[-1], text)
        if self.binding.format == "json":
            return _encode(data)
        return self.registry.get_latest_schema(self.binding.format, self.get_subject(type)).encode_value(
            self._external_names[type], data
        )
