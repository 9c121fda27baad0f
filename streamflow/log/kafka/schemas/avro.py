"""Avro codec. Times and dates map to ISO 8601 strings, decimals to numbers, and bytes to base64."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from io import BytesIO
from typing import Any

import fastavro
import msgspec

from streamflow.log.kafka.schemas import SchemaDocuments


def _parse_timestamp(text: str) -> datetime:
    timestamp = datetime.fromisoformat(text)
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


_LOGICAL_TYPE_PARSERS: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    **dict.fromkeys(("time-millis", "time-micros"), time.fromisoformat),
    **dict.fromkeys(("timestamp-millis", "timestamp-micros"), _parse_timestamp),
    **dict.fromkeys(("local-timestamp-millis", "local-timestamp-micros"), datetime.fromisoformat),
}


class Codec:
    def __init__(self, documents: SchemaDocuments) -> None:
        self._named_schemas: dict[str, Any] = {}
        self._schema: Any = None
        for _, text in documents:
            self._schema = fastavro.parse_schema(msgspec.json.decode(text), self._named_schemas)
        # A topic with several event types often uses a top-level union as its schema.
        self._branches = (
            list(map(self._resolve_reference, self._schema)) if isinstance(self._schema, list) else []
        )
        self._parsed_schemas = list(map(self._mark_parsed, self._branches or [self._schema]))

    def decode_value(self, framing: BytesIO, payload: BytesIO) -> tuple[str, Any]:
        schema = self._parsed_schemas[self._read_branch_index(payload) if self._branches else 0]
        value = payload.read() if schema == "bytes" else fastavro.schemaless_reader(payload, schema, None)
        if trailing_bytes := payload.read():
            raise ValueError(
                f"the payload has trailing bytes after the Avro value: expected 0, got {len(trailing_bytes):,}"
            )
        return _get_schema_name(schema), value

    def encode_value(self, name: str, data: Any) -> bytes:
        out = BytesIO()
        index = 0
        if self._branches:
            names = list(map(_get_schema_name, self._branches))
            if name not in names:
                raise ValueError(f"type {name} is not a branch of the union of {', '.join(names)}")
            index = names.index(name)
            fastavro.schemaless_writer(out, "long", index)
        schema = self._parsed_schemas[index]
        fastavro.schemaless_writer(out, schema, self._coerce_value(schema, data), strict_allow_default=True)
        return out.getvalue()

    def _read_branch_index(self, payload: BytesIO) -> int:
        index = fastavro.schemaless_reader(payload, "long", None)
        if not isinstance(index, int) or not 0 <= index < len(self._branches):
            raise ValueError(
                f"the union has no branch {index!r}: expected an index from 0 to {len(self._branches) - 1}"
            )
        return index

    def _mark_parsed(self, schema: Any) -> Any:
        """Marks ``schema`` as parsed, so that fastavro does not parse it again for each record."""
        if isinstance(schema, dict):
            return schema | {"__fastavro_parsed": True, "__named_schemas": self._named_schemas}
        return schema

    def _resolve_reference(self, schema: Any) -> Any:
        return self._named_schemas.get(schema, schema) if isinstance(schema, str) else schema

    def _coerce_value(self, schema: Any, value: Any) -> Any:
        """Converts the JSON ``value`` to fastavro's representation. Raises if it does not match ``schema``."""
        schema = self._resolve_reference(schema)
        if isinstance(schema, list):
            return self._coerce_union(schema, value)
        kind, logical = (
            (schema, "") if isinstance(schema, str) else (schema["type"], schema.get("logicalType"))
        )
        if logical == "decimal" and type(value) in (int, float, str):
            return Decimal(str(value))
        if isinstance(value, str) and logical in _LOGICAL_TYPE_PARSERS:
            return _LOGICAL_TYPE_PARSERS[logical](value)
        if isinstance(value, str) and kind in ("bytes", "fixed"):
            return b64decode(value, validate=True)
        if kind == "record" and isinstance(value, dict):
            fields = {field["name"]: field["type"] for field in schema["fields"]}
            if unknown := value.keys() - fields.keys():
                raise ValueError(f"{schema['name']} has no field {min(unknown)}")
            return {name: self._coerce_field(name, fields[name], item) for name, item in value.items()}
        if kind == "array" and isinstance(value, list):
            return [self._coerce_value(schema["items"], item) for item in value]
        if kind == "map" and isinstance(value, dict):
            return {name: self._coerce_value(schema["values"], item) for name, item in value.items()}
        # Without validation, fastavro's writer would truncate 1.5 to 1.
        if not fastavro.validate(value, self._mark_parsed(schema), raise_errors=False):
            raise ValueError(
                f"expected {_get_schema_name(schema)}, not {msgspec.json.encode(value)[:60].decode(errors='ignore')}"
            )
        return value

    def _coerce_field(self, name: str, schema: Any, value: Any) -> Any:
        try:
            return self._coerce_value(schema, value)
        except (ValueError, ArithmeticError) as error:
            raise ValueError(f"{name}: {error}") from None

    def _coerce_union(self, branches: list[Any], value: Any) -> Any:
        failure: Exception = ValueError("the union is empty")
        for branch in branches:
            try:
                return self._coerce_value(branch, value)
            except (ValueError, ArithmeticError) as error:
                failure = error
        raise failure


def _get_schema_name(schema: Any) -> str:
    return str(schema if isinstance(schema, str) else schema.get("name", schema["type"]))
