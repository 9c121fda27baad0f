"""Creates and validates an app's internal topics, and the metadata that is fixed at their creation."""

from __future__ import annotations

from itertools import chain

import msgspec
from confluent_kafka import KafkaError, Producer

from streamflow.errors import StreamflowError
from streamflow.log.kafka import reading
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.dead_letters import REDRIVEN_KEY
from streamflow.log.kafka.topics import (
    DESCRIPTION_MAX_AGE_S,
    REQUIRED_CONFIG,
    TopicAdmin,
    TopicSpec,
    get_internal_topic_config,
)
from streamflow.program.version import FORMAT
from streamflow.settings import Settings
from streamflow.stored_format import check_format_version

DEFAULT_SHARD_COUNT = 4
MAX_LIMIT_BYTES = {
    "event_bytes": 3 << 20,
    "key_bytes": 64 << 10,
    "entity_bytes": 6 << 20,
    "run_bytes": 6 << 20,
}
"""Upper bounds of ``limits``, so that a forwarded event or a state row fits in one internal topic record."""
PER_SHARD_ROLES = ("inbox", "journal", "snapshots")


class AppMetadata(msgspec.Struct):
    """A record of the ``app`` topic. If workers start concurrently, the first record of the highest format wins."""

    format: int
    """The highest format in which a shard may run a version. A release that does not support it cannot start."""
    shards: int = DEFAULT_SHARD_COUNT
    partitioner: str = "murmur2"
    members: dict[str, int] = {}
    """The highest format that a worker supports, by its member id. See ``format_negotiation``."""


class InternalTopics:
    """The names and identity of the internal topics. Construction creates and validates the topics.

    ``initial_format`` becomes the app's format if the app is new.
    """

    def __init__(self, clients: ClientFactory, topics: TopicAdmin, initial_format: int) -> None:
        self._clients = clients
        self._topics = topics
        settings = clients.settings
        self.names = {role: f"{settings.name}.{role}" for role in REQUIRED_CONFIG}
        for name, max_bytes in MAX_LIMIT_BYTES.items():
            if (actual := getattr(settings.limits, name)) > max_bytes:
                raise StreamflowError(f"on Kafka, limits.{name} can be at most {max_bytes:,}, got {actual:,}")
        metadata = self._load_or_create_metadata(initial_format)
        check_app_metadata(settings, metadata)
        self.metadata = metadata
        self.shard_count = metadata.shards
        self.crc32 = metadata.partitioner == "crc32"
        counts = {role: self.shard_count if role in PER_SHARD_ROLES else 1 for role in self.names}
        descriptions = topics.ensure_topics(
            {
                name: TopicSpec(counts[role], get_internal_topic_config(role))
                for role, name in self.names.items()
            }
        )
        roles = {name: role for role, name in self.names.items()}
        problems = [
            f"the topic {problem.topic} {problem.description}; {problem.fix}"
            for problem in topics.find_config_problems(roles)
        ]
        problems += [
            f"the topic {name} has {descriptions[name].partition_count} partitions, "
            f"but the app has {self.shard_count} shards"
            for name in (self.names[role] for role in PER_SHARD_ROLES)
            if descriptions[name].partition_count != self.shard_count
        ]
        if problems:
            raise StreamflowError("\n".join(problems))
        self.identity = self._fetch_identity(DESCRIPTION_MAX_AGE_S)
        self.inbox_identity = descriptions[self.names["inbox"]].topic_id

    def check_identity(self, max_age_s: float = DESCRIPTION_MAX_AGE_S) -> None:
        if self._fetch_identity(max_age_s) != self.identity:
            name = self._clients.settings.name
            raise StreamflowError(f"the internal topics of {name} were deleted while this worker ran")

    def _fetch_identity(self, max_age_s: float) -> str:
        names = [self.names["journal"], self.names["snapshots"]]
        descriptions = self._topics.describe_topics(names, max_age_s)
        if len(descriptions) < len(names):  # A broker that has just started may have stale metadata.
            raise self._clients.make_unavailable_error(
                "to find the app's topics", ", ".join(sorted(set(names) - set(descriptions)))
            )
        return "/".join(descriptions[name].topic_id.replace("/", "_") for name in names)

    def _load_or_create_metadata(self, initial_format: int) -> AppMetadata:
        settings = self._clients.settings
        partition = (self.names["app"], 0)
        self._topics.ensure_topics({partition[0]: TopicSpec(1, get_internal_topic_config("app"))})
        if not self._topics.fetch_end_offsets([partition])[partition]:
            journal = self._topics.describe_topics([self.names["journal"]]).get(self.names["journal"])
            shards = settings.shards or (journal.partition_count if journal else DEFAULT_SHARD_COUNT)
            metadata = AppMetadata(initial_format, shards, settings.partitioner or "murmur2")
            write_app_metadata(self._clients, metadata)
        if stored := read_app_metadata(self._clients, self._topics):
            return stored
        raise self._clients.make_unavailable_error(
            f"to read topic {partition[0]}", "it has no metadata record"
        )


def has_journal_topic(topics: TopicAdmin) -> bool:
    name = f"{topics.clients.settings.name}.journal"
    return bool(topics.retry_during_failover(lambda: topics.describe_topics([name])))


def write_app_metadata(clients: ClientFactory, metadata: AppMetadata) -> None:
    """Appends ``metadata`` to the ``app`` topic. Blocks until it is durable."""
    topic = f"{clients.settings.name}.app"
    operation = f"to write a record to topic {topic}"
    delivery_errors: list[KafkaError | None] = []
    producer = clients.create_client(Producer, linger_ms=0, acks="all")
    with clients.translate_errors(operation):
        producer.produce(
            topic, msgspec.json.encode(metadata), on_delivery=lambda error, _: delivery_errors.append(error)
        )
        producer.flush(3 * clients.timeout_s)
    [error] = delivery_errors or [KafkaError(KafkaError._TIMED_OUT)]
    if error is not None:
        raise clients.make_unavailable_error(
            operation, f"{error.str()}; check that the user has the Write ACL on the topic"
        )


def read_app_metadata(clients: ClientFactory, topics: TopicAdmin) -> AppMetadata | None:
    return max(read_app_records(clients, topics), key=lambda metadata: metadata.format, default=None)


def read_app_records(clients: ClientFactory, topics: TopicAdmin) -> list[AppMetadata]:
    partition = (f"{clients.settings.name}.app", 0)
    batches = reading.read_batches(
        clients, topics.fetch_start_offsets([partition]), topics.fetch_end_offsets([partition])
    )
    values = [message.value() for message in chain.from_iterable(batches) if message.key() != REDRIVEN_KEY]
    try:
        return [msgspec.json.decode(value or b"", type=AppMetadata) for value in values]
    except msgspec.DecodeError:
        raise StreamflowError(
            f"the topic {partition[0]} contains records that are not streamflow metadata: change the app's name"
        ) from None


def check_app_metadata(settings: Settings, metadata: AppMetadata) -> None:
    check_format_version(f"{settings.name}.app", metadata.format, FORMAT)
    for name in ("shards", "partitioner"):
        if getattr(settings, name) not in (None, getattr(metadata, name)):
            raise StreamflowError(
                f"{settings.name} was created with {name}: {getattr(metadata, name)}, which cannot change; "
                f"the settings have {name}: {getattr(settings, name)}"
            )
