"""Creates Kafka clients with shared configuration, and translates their errors to streamflow errors."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.log.kafka import security
from streamflow.settings import Settings

logger = logging.getLogger("streamflow")
T = TypeVar("T")

MAX_RECORD_BYTES = 8 << 20
"""Maximum record size of the app's internal topics."""


class ClientFactory:
    """Creates the Kafka clients of one app, and records their errors to explain later timeouts."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.timeout_s = settings.kafka.connect_timeout_ms / 1000
        self.last_error: KafkaError | None = None
        """The last cluster error that any client reported, which is often the cause of a timeout."""
        self._user_config = security.build_client_config(settings.kafka)

    def create_client(self, client_class: Callable[[dict[str, Any]], T], **overrides: object) -> T:
        """Creates a client. ``overrides`` are librdkafka properties with underscores for dots.

        They take precedence over ``kafka.properties``, because the delivery guarantees depend on them.
        """
        kafka = self.settings.kafka
        config = {
            "bootstrap.servers": kafka.bootstrap,
            "client.id": f"streamflow-{self.settings.name}",
            "log_level": 0,
            "error_cb": self._record_error,
            "enable.metrics.push": False,
            "socket.nagle.disable": True,
            "socket.keepalive.enable": True,
            "retry.backoff.ms": 5,
            "reconnect.backoff.ms": 20,
            "reconnect.backoff.max.ms": 1000,
            "topic.metadata.refresh.interval.ms": 30_000,
            "allow.auto.create.topics": False,
            **self._user_config,
            **{
                name if callable(value) else name.replace("_", "."): value
                for name, value in overrides.items()
            },
        }
        try:
            return client_class(config)
        except KafkaException as error:
            cause = security.redact_secrets(error.args[0].str(), self._user_config)
            raise StreamflowError(f"the Kafka settings are not valid: {cause}") from None

    def await_first_response(self, client: AdminClient, future: Future[T]) -> T:
        """Blocks until ``future`` completes. Rejected credentials fail immediately instead of timing out."""
        while wait([future], 0.02).not_done:
            client.poll(0)
            if (error := self.last_error) and _is_credentials_rejection(error):
                self.last_error = None
                raise self.make_unavailable_error("to authenticate this client", error)
        client.poll(0)
        error = self.last_error
        if future.exception() and (not error or error.code() in (KafkaError._TRANSPORT, KafkaError._SSL)):
            # A broker that requires TLS or SASL closes the connection, and librdkafka may report no error.
            cause = (
                self._format_error(error, _LISTENER_HINT) if error else f"request timed out; {_LISTENER_HINT}"
            )
            raise self.make_unavailable_error("to respond", cause)
        with self.translate_errors("to respond"):
            return future.result()

    def get_producer_config(self, *, crc32: bool) -> Mapping[str, object]:
        return {
            "enable_idempotence": True,
            "partitioner": "consistent_random" if crc32 else "murmur2_random",
            "compression_type": self.settings.kafka.compression,
            "message_max_bytes": MAX_RECORD_BYTES,
        }

    def get_consumer_config(self) -> Mapping[str, object]:
        return {
            "group_id": self.settings.name,
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "enable_auto_offset_store": False,
            "enable_partition_eof": True,
            "auto_offset_reset": "error",
            "fetch_wait_max_ms": 10,
            "fetch_queue_backoff_ms": 2,
            "fetch_error_backoff_ms": 100,
        }

    @contextmanager
    def translate_errors(self, operation: str) -> Iterator[None]:
        try:
            yield
        except (KafkaException, BufferError) as error:
            raise self.make_unavailable_error(operation, error.args[0]) from None

    def make_unavailable_error(self, operation: str, error: KafkaError | str) -> LogUnavailable:
        if not isinstance(error, str) and self.last_error and error.code() in _UNSPECIFIC_ERROR_CODES:
            error = self.last_error
        cause = error if isinstance(error, str) else self._format_error(error)
        return LogUnavailable(f"Kafka at {self.settings.kafka.bootstrap} failed {operation}: {cause}")

    def _format_error(self, error: KafkaError, hint: str | None = None) -> str:
        text = security.redact_secrets(error.str(), self._user_config)
        hint = next((hint for fragment, hint in _HINTS if fragment in text), hint)
        if error.code() == KafkaError._AUTHENTICATION:
            hint = hint or "check the mechanism and the credentials under kafka.security"
        return f"{text}; {hint}" if hint else text

    def _record_error(self, error: KafkaError) -> None:
        logger.debug("Kafka: %s", self._format_error(error))
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error


_UNSPECIFIC_ERROR_CODES = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN)
_LISTENER_HINT = (
    "check the address, and that kafka.security.tls and kafka.security.mechanism match the listener"
)
# librdkafka has one code for all TLS failures and one for all disconnections, so only the text identifies these.
_HINTS = (
    ("certificate verify failed", "check kafka.security.ca_file, and that the certificate names this host"),
    ("certificate required", "set kafka.security.certificate_file and key_file"),
    ("bad certificate", "set kafka.security.certificate_file to one that the brokers trust"),
    *((fragment, _LISTENER_HINT) for fragment in ("to a PLAINTEXT", "to a SSL listener", "require SASL")),
)


def _is_credentials_rejection(error: KafkaError) -> bool:
    """Distinguishes rejected credentials from an interrupted handshake, which has the same error code."""
    if error.code() == KafkaError._AUTHENTICATION:
        return "transport failure" not in error.str()
    return any(fragment in error.str() for fragment, _ in _HINTS if "certificate" in fragment)
