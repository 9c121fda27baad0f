"""Codecs for schema registry formats. Each is an optional dependency, imported only if a topic uses it."""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from typing import Any, Protocol

SchemaDocuments = Sequence[tuple[str, str]]
"""The name and text of each referenced schema in dependency order, followed by the schema itself."""


class Codec(Protocol):
    """The codec of one schema. Invalid data raises the underlying library's exception."""

    def decode_value(self, framing: BytesIO, payload: BytesIO) -> tuple[str, Any]:
        """Returns the value's type name and the value in a form that ``msgspec.json`` can encode.

        ``framing`` contains the bytes after the schema id. It is ``payload`` unless the id is in a header.
        """

    def encode_value(self, name: str, data: Any) -> bytes:
        """Returns the bytes that follow the schema id. ``name`` selects the type if the schema has several."""
