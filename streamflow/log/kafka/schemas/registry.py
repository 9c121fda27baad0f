"""Fetches and caches schemas on background threads, so that the schema registry never blocks the worker loop.

A record is rejected only if its schema id is unknown or its schema is unusable. Any other registry failure may
be transient, so the record is retried.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from io import BytesIO
from typing import Any
from uuid import UUID

from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.log.kafka.schemas import Codec
from streamflow.log.kafka.security import check_files_readable, strip_line_break
from streamflow.settings import SchemaRegistry

logger = logging.getLogger("streamflow")

RETRY_DELAY_S = 1.0
UNKNOWN_SCHEMA_TTL_S = 60.0
LATEST_SCHEMA_TTL_S = 300.0
MAX_CACHED_SCHEMAS = 10_000
_SCHEMA_NOT_FOUND = 40403
_SCHEMA_TYPES = {"avro": "AVRO", "protobuf": "PROTOBUF", "json-schema": "JSON"}


class SerializationError(Exception):
    """A record cannot be decoded or encoded, and retrying will not help. ``reason`` is the dead letter's reason."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class SchemaPendingError(Exception):
    """The schema has not been fetched yet. ``fetch_future`` is set if this call started the fetch."""

    def __init__(self, fetch_future: Future[None] | None) -> None:
        self.fetch_future = fetch_future


@dataclass(frozen=True, slots=True)
class LatestSchema:
    id: int
    codec: Codec
    fetched_at: float

    def encode_value(self, name: str, data: Any) -> bytes:
        try:
            return b"\0" + self.id.to_bytes(4) + self.codec.encode_value(name, data)
        except Exception as error:  # Each codec library raises different exception types.
            message = f"the data does not match schema {self.id}: {_format_error(error)}"
            raise SerializationError("not_published", message) from None


class SchemaResolver:
    def __init__(self, settings: SchemaRegistry, timeout_s: float) -> None:
        self.connection_error: str | None = None
        """The registry error that currently blocks input, or ``None``."""
        self._settings = settings
        self._timeout_s = timeout_s
        self._client: Any = None
        self._codec_classes: dict[str, Callable[..., Codec]] = {}
        self._codecs_by_id: dict[tuple[str, int | UUID], Codec] = {}
        self._unknown_ids: dict[tuple[str, int | UUID], tuple[float, str]] = {}
        self._latest: dict[tuple[str, str], LatestSchema] = {}
        self._pending_fetches: dict[tuple[str, int | UUID], Future[None]] = {}
        self._failures: dict[object, tuple[float, str]] = {}
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(2, "streamflow-registry")

    def prepare_format(self, format: str) -> None:
        """Loads the codec and client for ``format``, so that missing settings or packages fail at startup."""
        settings = self._settings
        if not settings.url:
            raise StreamflowError(f"a topic has the format {format}, which needs schema_registry.url")
        try:
            self._codec_classes[format] = import_module(f"{__package__}.{format.replace('-', '_')}").Codec
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError as error:
            raise StreamflowError(
                f"the format {format} needs the extra streamflow[{format}] ({error.name} is not installed)"
            ) from None
        if self._client:
            return
        check_files_readable("schema_registry", settings)
        config = {
            "url": settings.url,
            "timeout": self._timeout_s,
            "basic.auth.user.info": settings.username
            and f"{strip_line_break(settings.username)}:{strip_line_break(settings.password or '')}",
            "ssl.ca.location": settings.ca_file,
            "ssl.certificate.location": settings.certificate_file,
            "ssl.key.location": settings.key_file,
        }
        nonempty_config = {name: value for name, value in config.items() if value}
        try:
            self._client = SchemaRegistryClient(
                nonempty_config | {"max.retries": 0, "cache.latest.ttl.sec": 1}
            )
        except OSError as error:
            raise StreamflowError(f"the certificates under schema_registry cannot be used: {error}") from None

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        if self._client:
            self._client.close()

    def decode_value(self, format: str, value: bytes, header: bytes | None) -> tuple[str, Any]:
        """Returns the type name and decoded data. The schema id is in ``header`` if set, else prefixes ``value``."""
        payload = BytesIO(value)
        framing = BytesIO(header) if header else payload
        start = framing.read(5)
        if len(start) == 5 and start[0] == 0:
            id: int | UUID = int.from_bytes(start[1:])
        elif start[:1] == b"\1" and len(guid := start[1:] + framing.read(12)) == 16:
            id = UUID(bytes=guid)
        else:
            raise SerializationError(
                "invalid_payload",
                f"the {format} payload does not start with a schema id: expected the byte 00 and a 4-byte id, "
                f"or 01 and a 16-byte GUID, got {start.hex(' ') or 'no bytes'}",
            )
        codec = self._codecs_by_id.get((format, id)) or self._request_schema(format, id)
        try:
            return codec.decode_value(framing, payload)
        except Exception as error:  # Each codec library raises different exception types.
            message = f"the payload does not match schema {id}: {_format_error(error)}"
            raise SerializationError("invalid_payload", message) from None

    def retry_until_resolved(self, decode: Callable[[], bytes]) -> bytes:
        """Retries ``decode`` until its schemas are fetched. Raises ``LogUnavailable`` on a registry error."""
        while True:
            try:
                return decode()
            except SchemaPendingError as pending:
                pending.fetch_future.result() if pending.fetch_future else time.sleep(0.01)
                if self.connection_error:
                    raise LogUnavailable(self.connection_error) from None

    def get_latest_schema(self, format: str, subject: str) -> LatestSchema:
        """Returns the latest schema of ``subject``, or the cached one if the registry fails. May block."""
        now = time.monotonic()
        cached = self._latest.get((format, subject))
        if cached and now < cached.fetched_at + LATEST_SCHEMA_TTL_S:
            return cached
        try:
            registered = self._client.get_latest_version(subject, _get_wire_format(format))
            cached = LatestSchema(registered.schema_id, self._compile_schema(format, registered.schema), now)
        except Exception as error:
            if cached is None:
                raise LogUnavailable(self._format_fetch_error(f"the subject {subject}", error)) from None
            cached = LatestSchema(cached.id, cached.codec, now)
        self._latest[format, subject] = cached
        return cached

    def check_connection(self) -> None:
        """Blocks until the registry responds, or raises ``LogUnavailable``."""
        try:
            self._client.get_schema_types()
        except Exception as error:
            raise LogUnavailable(self._format_fetch_error("its schema types", error)) from None

    def _request_schema(self, format: str, id: int | UUID) -> Codec:
        key = (format, id)
        now = time.monotonic()
        with self._lock:
            if key in self._codecs_by_id:
                return self._codecs_by_id[key]
            if key in self._unknown_ids and now < self._unknown_ids[key][0] + UNKNOWN_SCHEMA_TTL_S:
                raise SerializationError("unknown_schema", self._unknown_ids[key][1])
            if key in self._failures and now < self._failures[key][0] + RETRY_DELAY_S:
                raise SchemaPendingError(None)
            if key in self._pending_fetches:
                raise SchemaPendingError(None)
            self._pending_fetches[key] = fetch_future = self._executor.submit(self._fetch_schema, format, id)
        raise SchemaPendingError(fetch_future)

    def _fetch_schema(self, format: str, id: int | UUID) -> None:
        key = (format, id)
        wire = _get_wire_format(format)
        codec = unknown = failure = None
        try:
            client = self._client
            schema = (
                client.get_schema(id, fmt=wire)
                if isinstance(id, int)
                else client.get_schema_by_guid(str(id), wire)
            )
            codec = self._compile_schema(format, schema)
        except SerializationError as error:
            unknown = f"schema {id} cannot be used: {error}"
        except Exception as error:
            if getattr(error, "error_code", None) == _SCHEMA_NOT_FOUND:
                unknown = f"the registry has no schema {id}"
            else:
                failure = self._format_fetch_error(f"schema {id}", error)
        with self._lock:
            del self._pending_fetches[key]
            for cache in (self._codecs_by_id, self._unknown_ids):
                if len(cache) >= MAX_CACHED_SCHEMAS:
                    cache.clear()
            if codec:
                self._codecs_by_id[key] = codec
            elif unknown:
                self._unknown_ids[key] = time.monotonic(), unknown
            self._record_fetch_outcome(key, failure)

    def _record_fetch_outcome(self, key: object, failure: str | None) -> None:
        if failure:
            self._failures[key] = time.monotonic(), failure
            if not self.connection_error:
                logger.warning("%s; input is paused until the schema is available", failure)
        else:  # The registry responded, so other failed fetches can be retried immediately.
            self._failures.clear()
            if self.connection_error:
                logger.info("the schema registry is available again")
        self.connection_error = failure

    def _compile_schema(self, format: str, schema: Any) -> Codec:
        if (kind := schema.schema_type or "AVRO") != _SCHEMA_TYPES[format]:
            message = f"the schema type is {kind}, but the topic's format is {format}"
            raise SerializationError("unknown_schema", message)
        documents: dict[str, str] = {}
        seen: set[str] = set()

        def collect_documents(name: str, document: Any) -> None:
            seen.add(name)
            for reference in document.references or ():
                if reference.name not in seen:
                    registered = self._client.get_version(
                        reference.subject, reference.version, True, _get_wire_format(format)
                    )
                    collect_documents(reference.name, registered.schema)
            documents[name] = document.schema_str

        collect_documents("", schema)
        try:
            return self._codec_classes[format](list(documents.items()))
        except Exception as error:  # Each codec library raises different exception types.
            raise SerializationError("unknown_schema", _format_error(error)) from None

    def _format_fetch_error(self, resource: str, error: Exception) -> str:
        # The response body is omitted, because a proxy's error page may echo the Authorization header.
        status = getattr(error, "http_status_code", None)
        code = getattr(error, "error_code", None)
        cause = _format_error(error) if status is None else f"HTTP {status}"
        if status in (401, 403):
            cause += "; check schema_registry.username and password"
        elif code in (40401, 40402):
            cause = "not registered"
        return f"the schema registry at {self._settings.url} did not return {resource}: {cause}"


def _get_wire_format(format: str) -> str | None:
    return "serialized" if format == "protobuf" else None


def _format_error(error: Exception) -> str:
    return str(error)[:500] or ("truncated data" if isinstance(error, EOFError) else type(error).__name__)
