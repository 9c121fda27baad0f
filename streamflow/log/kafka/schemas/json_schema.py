"""JSON Schema codec. Values are validated when encoded; decoding relies on the producer's validation."""

from __future__ import annotations

from io import BytesIO
from typing import Any

import msgspec
from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT7

from streamflow.log.kafka.schemas import SchemaDocuments


class Codec:
    def __init__(self, documents: SchemaDocuments) -> None:
        *references, (_, schema) = [(name, msgspec.json.decode(text)) for name, text in documents]
        # An explicit registry prevents jsonschema from fetching unknown references over the network.
        registry: Registry[Any] = Registry().with_resources(
            (name, Resource.from_contents(reference, DRAFT7)) for name, reference in references
        )
        self._validator = validator_for(schema, Draft7Validator)(schema, registry=registry)
        self._title = str(schema.get("title", "")) if isinstance(schema, dict) else ""

    def decode_value(self, framing: BytesIO, payload: BytesIO) -> tuple[str, Any]:
        return self._title, msgspec.json.decode(payload.read())

    def encode_value(self, name: str, data: Any) -> bytes:
        if error := best_match(self._validator.iter_errors(data)):
            raise ValueError(f"{error.json_path}: {error.message}")
        return msgspec.json.encode(data)
