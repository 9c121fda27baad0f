"""CloudEvents 1.0 codec for Kafka. Attributes are headers in binary mode, and JSON members in structured mode."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

import msgspec

from streamflow.log.kafka.schemas.registry import SerializationError
from streamflow.records import Headers

HEADER_PREFIX = "ce_"
_REQUIRED_ATTRIBUTES = ("specversion", "id", "source", "type")
_CONTENT_TYPES = {"avro": "application/avro", "protobuf": "application/protobuf"}
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def decode_cloudevent(
    headers: Mapping[str, bytes | None], value: bytes | None
) -> tuple[dict[str, Any], bytes | None]:
    """Returns the attributes and data of a CloudEvent in binary or structured mode."""
    structured = (headers.get("content-type") or b"").lower().startswith(b"application/cloudevents")
    if not structured and f"{HEADER_PREFIX}specversion" in headers:
        attributes: dict[str, Any] = {
            name[len(HEADER_PREFIX) :]: text
            for name, text in headers.items()
            if name.startswith(HEADER_PREFIX)
        }
    else:
        try:
            members = _decode_members(value or b"")
            data = members.pop("data", None)
            attributes = {name: msgspec.json.decode(raw) for name, raw in members.items()}
            encoded = attributes.pop("data_base64", None)
            value = b64decode(encoded, validate=True) if encoded else None if data is None else bytes(data)
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
            message = f"invalid CloudEvent: no ce_specversion header, and the value is not a structured event: {error}"
            raise SerializationError("invalid_cloudevent", message) from None
    for name in _REQUIRED_ATTRIBUTES:
        if not attributes.get(name):
            raise SerializationError("invalid_cloudevent", f"invalid CloudEvent: attribute {name} is missing")
    return attributes, None if value == b"null" else value


def encode_cloudevent(
    mode: str, format: str, attributes: Mapping[str, str], data: bytes
) -> tuple[Headers, bytes]:
    content_type = (
        "application/json" if format == "json" else _CONTENT_TYPES.get(format, "application/octet-stream")
    )
    attributes = {"specversion": "1.0", **attributes}
    if mode == "binary":
        headers: Headers = [(HEADER_PREFIX + name, text.encode()) for name, text in attributes.items()]
        return [*headers, ("content-type", content_type.encode())], data
    content = {"data": msgspec.Raw(data)} if format == "json" else {"data_base64": b64encode(data).decode()}
    value = msgspec.json.encode({**attributes, "datacontenttype": content_type, **content})
    return [("content-type", b"application/cloudevents+json; charset=UTF-8")], value
