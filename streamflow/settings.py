"""The settings that streamflow.yaml and the STREAMFLOW_* environment variables configure.

A field with the suffix ``_ms`` is written without the suffix, as a duration: ``checkpoint: 10s``.
"""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, field

from streamflow.activity_protocol import Retry

DAY_MS = 86_400_000


class Limits(Struct, frozen=True):
    """Resource limits. Exceeding a limit fails only the event or run that exceeded it."""

    event_bytes: int = 1_000_000
    """The default is below Kafka's default record size limit, so that every emitted event can be produced."""
    key_bytes: int = 1024
    entity_bytes: int = 1 << 20
    run_bytes: int = 4 << 20
    cost: int = 5_000_000
    """Maximum number of operations and expression steps in one turn."""
    chain_depth: int = 1000
    deliveries: int = 100_000
    """Maximum number of internal events and messages that one input may cause."""
    strands: int = 20_000
    call_depth: int = 100
    runs_per_key: int = 100_000
    early_events: int = 100
    """Maximum number of events buffered for a run that is not yet waiting for them."""
    list_padding: int = 10_000


class Retention(Struct, frozen=True):
    entities_ms: int = 30 * DAY_MS
    """Time for which an entity is retained after it reaches a terminal state."""
    event_ids_ms: int = DAY_MS
    journal_ms: int | None = None
    """``None`` retains the journal indefinitely."""


class Time(Struct, frozen=True):
    fields: dict[str, str] = {}
    """Maps an input event type to the field of its data that holds the event's time, such as ``at`` or
    ``order.created``. The value is RFC 3339 text or epoch milliseconds."""


class Binding(Struct, frozen=True):
    """Maps a topic with an externally defined record format to the app's events.

    ``type``, ``key``, ``id`` and ``data`` are selectors into a record, such as ``header.eventType`` or
    ``value.order.id``.
    """

    events: tuple[str, ...] = ()
    """The app's event types that the topic carries."""
    names: dict[str, str] = {}
    """Maps an app event type to its name in the topic, where the two differ."""
    format: Literal["json", "avro", "protobuf", "json-schema"] = "json"
    cloudevents: Literal["binary", "structured"] | None = None
    """The CloudEvents content mode for produced records. Consumed records may use either mode."""
    type: str | None = None
    key: str | None = None
    id: str | None = None
    data: str | None = None
    other_types: Literal["dead-letter", "skip"] = "dead-letter"
    since: str | None = None
    """Records with an earlier timestamp are skipped."""
    subject: str = "{topic}-value"
    """The registry subject whose latest schema serializes produced records. It may also contain ``{type}``."""


class Topics(Struct, frozen=True):
    prefix: str = ""
    names: dict[str, str] = {}
    """Maps an event type to its topic. By default the topic has the name of the event type."""
    internal: tuple[str, ...] = ()
    """Event types that are never published or read from a topic."""
    bindings: dict[str, Binding] = {}
    """Bindings by topic name."""


class Security(Struct, frozen=True):
    tls: bool | None = None
    """Defaults to true if a SASL mechanism or a certificate is configured."""
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None
    mechanism: Literal["plain", "scram-sha-256", "scram-sha-512", "oauthbearer"] | None = None
    username: str | None = None
    password: str | None = None
    token_file: str | None = None
    """A file with a bearer token that an external process refreshes."""
    token_url: str | None = None
    """The OAuth endpoint that exchanges ``client_id`` and ``client_secret`` for tokens."""
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None


class SchemaRegistry(Struct, frozen=True):
    url: str | None = None
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None


class Kafka(Struct, frozen=True):
    bootstrap: str | None = None
    """If unset, the app runs on the embedded log."""
    replication_factor: int | None = None
    """Applies to the topics that streamflow creates. Defaults to the smaller of 3 and the broker count."""
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none"
    session_timeout_ms: int = 10_000
    transaction_timeout_ms: int = 10_000
    connect_timeout_ms: int = 5000
    instance_id: str | None = None
    """The static group membership id of this worker, which avoids a rebalance on a quick restart."""
    skip_lost_input: bool = False
    """Continue if retention has deleted unread input. The skipped offset range is journaled."""
    security: Security = field(default_factory=Security)
    properties: dict[str, str] = {}
    """Passed to every librdkafka client."""


class Memory(Struct, frozen=True):
    """Memory budgets per process, shared by all of its shards."""

    cache_mb: int = 192
    rocksdb_mb: int = 128
    input_mb: int = 128


class Http(Struct, frozen=True):
    host: str = "127.0.0.1"
    """A non-loopback address requires ``token``."""
    token: str | None = None
    body_bytes: int = 4 << 20
    """Maximum size of a request body. Each event in the body is also limited by ``limits.event_bytes``."""
    timeout_ms: int = 30_000
    """Maximum time that a request waits for a commit or for a flow's reply."""
    pass_headers: tuple[str, ...] = ()
    """Credential headers, such as ``cookie``, that are passed to flows and therefore journaled."""


class Monitor(Struct, frozen=True):
    listen: str | None = None
    """``[HOST:]PORT`` of the metrics and health endpoints, which require no token."""
    frozen_after_ms: int = 60_000
    """The liveness check fails if the worker loop has been blocked for this duration."""
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    tracing: bool = False
    """Export OpenTelemetry spans, as configured by the OTEL_* environment variables."""


class RemoteActivity(Struct, frozen=True):
    """An activity that an external service implements over a request topic and a reply topic."""

    requests: str
    replies: str
    idempotent: bool = True
    retry: Retry | None = None
    timeout_ms: int | None = None
    heartbeat_ms: int | None = None
    input: dict[str, Any] | None = None
    """The JSON Schema of the input, which ``verify`` checks flows against."""
    output: dict[str, Any] | None = None


class Settings(Struct, frozen=True):
    name: str
    data_dir: str
    shards: int | None = None
    """The shard count on Kafka, fixed when the app is created; 4 by default. The embedded log has one shard."""
    partitioner: Literal["murmur2", "crc32"] | None = None
    """Fixed when the app is created; murmur2 by default."""
    edge: str | None = None
    """The edge alias. An edge worker runs on the embedded log and receives its work from Kafka."""
    revision: int = 0
    """Orders deployments on Kafka. Increase it to roll back; ``now`` means the start time in epoch seconds.

    A worker with a higher revision than the shard's activates its version even if the shard has run that version
    before. A worker with a lower revision never activates its version.
    """
    commit_ms: int = 100
    checkpoint_ms: int = 30_000
    activity_concurrency: int = 1000
    """Maximum number of in-flight activity calls per worker. At the limit, the worker pauses its input."""
    renamed_states: dict[str, str] = {}
    """Maps old state names to new ones, for entities that an earlier version left in a renamed state."""
    kafka: Kafka = field(default_factory=Kafka)
    topics: Topics = field(default_factory=Topics)
    time: Time = field(default_factory=Time)
    limits: Limits = field(default_factory=Limits)
    retention: Retention = field(default_factory=Retention)
    memory: Memory = field(default_factory=Memory)
    http: Http = field(default_factory=Http)
    monitor: Monitor = field(default_factory=Monitor)
    schema_registry: SchemaRegistry = field(default_factory=SchemaRegistry)
    remote_activities: dict[str, RemoteActivity] = {}
