"""Kafka admin operations: creates, describes and validates topics, and lists their offsets."""

from __future__ import annotations

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka import admin as _admin

from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.log.base import TOMBSTONE_RETENTION_MS, Partition
from streamflow.log.kafka.clients import MAX_RECORD_BYTES, ClientFactory

logger = logging.getLogger("streamflow")
T = TypeVar("T")
admin: Any = _admin  # The type annotations of confluent_kafka.admin omit some of its exports.

DESCRIPTION_MAX_AGE_S = 2.0
"""Default maximum age of a cached topic description."""
FAILOVER_TIMEOUT_S = 30
DEFAULT_RECORD_BYTES = 1_048_588

# Broker retention could delete records that recovery needs, so only streamflow trims these topics.
_UNLIMITED_RETENTION = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_LARGE_RECORDS = {"max.message.bytes": str(MAX_RECORD_BYTES)}
REQUIRED_CONFIG: dict[str, dict[str, str]] = {
    "app": _UNLIMITED_RETENTION,
    "inbox": _UNLIMITED_RETENTION | _LARGE_RECORDS,
    "journal": _UNLIMITED_RETENTION | _LARGE_RECORDS,
    "snapshots": _LARGE_RECORDS
    | {"cleanup.policy": "compact", "delete.retention.ms": str(TOMBSTONE_RETENTION_MS)},
    "dead-letters": {"cleanup.policy": "delete"},
    "replies": _LARGE_RECORDS | {"cleanup.policy": "delete"},
}
_RECOMMENDED_CONFIG: dict[str, dict[str, str]] = {
    "inbox": {"segment.bytes": str(64 << 20)},
    "snapshots": {
        "segment.bytes": str(64 << 20),
        "min.compaction.lag.ms": "60000",
        "max.compaction.lag.ms": "3600000",
    },
    "dead-letters": _UNLIMITED_RETENTION | _LARGE_RECORDS,
    "replies": {"retention.ms": "600000", "segment.ms": "600000"},
}
_MINIMUM_SETTINGS = ("max.message.bytes", "delete.retention.ms")
_TRANSIENT_ERROR_CODES = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError._NOENT,  # No leaders are known while the client reconnects.
)


@dataclass(frozen=True, slots=True)
class TopicInfo:
    topic_id: str
    partition_count: int


class TopicSpec(NamedTuple):
    """The partition count and configuration with which a missing topic is created."""

    partition_count: int
    config: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ConfigProblem:
    """A setting of an internal topic whose value could lose data."""

    topic: str
    setting: str
    actual: str
    expected: str

    @property
    def description(self) -> str:
        return f"has {self.setting}={self.actual}"

    @property
    def fix(self) -> str:
        return f"set it to {self.expected}"


def get_internal_topic_config(role: str) -> dict[str, str]:
    return {
        "message.timestamp.type": "LogAppendTime",
        **_RECOMMENDED_CONFIG.get(role, {}),
        **REQUIRED_CONFIG[role],
    }


class TopicAdmin:
    """An admin client with cached topic descriptions and size limits. Every method may block."""

    def __init__(self, clients: ClientFactory) -> None:
        self.clients = clients
        self._timeout_s = clients.timeout_s
        self._admin = clients.create_client(admin.AdminClient)
        self._descriptions: dict[str, tuple[float, TopicInfo]] = {}
        self._description_lock = threading.Lock()
        self._max_record_bytes: dict[str, int] = {}
        self._create_lock = threading.Lock()
        self.broker_count = self.retry_during_failover(self._count_brokers)

    @property
    def admin_client(self) -> Any:
        """The underlying ``AdminClient``, for requests that this class does not wrap."""
        return self._admin

    def _count_brokers(self) -> int:
        future = self._admin.describe_cluster(request_timeout=self._timeout_s)
        return len(self.clients.await_first_response(self._admin, future).nodes)

    def retry_during_failover(self, step: Callable[[], T]) -> T:
        """Retries ``step`` at startup while metadata may still name a failed broker and other brokers respond."""
        deadline = time.monotonic() + FAILOVER_TIMEOUT_S
        while True:
            try:
                return step()
            except LogUnavailable as error:
                if time.monotonic() > deadline or not self._has_other_brokers():
                    raise
                logger.warning("%s; retrying", error)
                time.sleep(0.5)

    def _has_other_brokers(self) -> bool:
        try:
            return len(self._admin.list_topics("__consumer_offsets", timeout=1).brokers) > 1
        except KafkaException:
            return False

    def describe_topics(
        self, names: Collection[str], max_age_s: float = DESCRIPTION_MAX_AGE_S, timeout_s: float = 0
    ) -> dict[str, TopicInfo]:
        """Returns the descriptions of the topics in ``names`` that exist, at most ``max_age_s`` old."""
        now = time.monotonic()
        stale = [name for name in names if self._descriptions.get(name, (-math.inf,))[0] < now - max_age_s]
        with self.clients.translate_errors("to describe topics"):
            futures = stale and self._admin.describe_topics(
                TopicCollection(stale), request_timeout=timeout_s or self._timeout_s
            )
            for name, future in (futures or {}).items():
                if _get_error_code(future) == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    self._descriptions.pop(name, None)
                elif _get_error_code(future) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise StreamflowError(f"the Kafka user lacks the Describe ACL on the topic {name}")
                else:
                    description = future.result()
                    topic = TopicInfo(str(description.topic_id), len(description.partitions))
                    # A slow response must not replace that of a later request from another thread.
                    with self._description_lock:
                        if self._descriptions.get(name, (-math.inf,))[0] <= now:
                            self._descriptions[name] = (now, topic)
        return {name: description[1] for name in names if (description := self._descriptions.get(name))}

    def list_matching_topics(self, pattern: str) -> list[str]:
        with self.clients.translate_errors("to list topics"):
            names = self._admin.list_topics(timeout=self._timeout_s).topics
        return sorted(name for name in names if re.match(pattern, name) and not name.startswith("__"))

    def ensure_topics(
        self, specs: Mapping[str, TopicSpec], max_age_s: float = DESCRIPTION_MAX_AGE_S
    ) -> dict[str, TopicInfo]:
        """Creates the topics in ``specs`` that are missing, and returns the descriptions of all of them."""
        existing = self.describe_topics(specs, max_age_s)
        if len(existing) == len(specs):
            return existing
        with self._create_lock:
            existing = self.describe_topics(specs, max_age_s)
            self._create_topics({name: specs[name] for name in specs if name not in existing})
            deadline = time.monotonic() + 3 * self._timeout_s
            while len(existing := self.describe_topics(specs)) < len(specs):
                if time.monotonic() > deadline:
                    raise self.clients.make_unavailable_error(
                        "to describe newly created topics", ", ".join(specs.keys() - existing.keys())
                    )
                time.sleep(0.02)
        return existing

    def _create_topics(self, specs: Mapping[str, TopicSpec]) -> None:
        replicas = self.clients.settings.kafka.replication_factor or min(self.broker_count, 3)
        replication_config = {"min.insync.replicas": "2"} if replicas >= 3 else {}
        topics = [
            admin.NewTopic(name, count, replicas, config={**replication_config, **config})
            for name, (count, config) in specs.items()
        ]
        futures = self._admin.create_topics(topics, request_timeout=3 * self._timeout_s) if topics else {}
        for name, future in futures.items():
            code = _get_error_code(future)
            if (
                code is not None
                and code > 0
                and code not in (KafkaError.TOPIC_ALREADY_EXISTS, KafkaError.REQUEST_TIMED_OUT)
            ):
                cause = future.exception().args[0].str()
                raise StreamflowError(
                    f"the topic {name} is missing, and Kafka rejected its creation: {cause}"
                )
            if code != KafkaError.TOPIC_ALREADY_EXISTS:
                with self.clients.translate_errors(f"to create the topic {name}"):
                    future.result()

    def fetch_configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """Returns each topic's configuration, which is empty if the user lacks the DescribeConfigs ACL."""

        def request_configs() -> dict[str, dict[str, str]]:
            resources = [admin.ConfigResource(admin.ResourceType.TOPIC, name) for name in names]
            return {
                resource.name: {}
                if _get_error_code(future) == KafkaError.TOPIC_AUTHORIZATION_FAILED
                else {name: entry.value for name, entry in future.result().items()}
                for resource, future in self._admin.describe_configs(
                    resources, request_timeout=self._timeout_s
                ).items()
            }

        configs = self._retry_transient_errors("to describe topics", request_configs) if names else {}
        for name, config in configs.items():
            self._max_record_bytes[name] = int(config.get("max.message.bytes", DEFAULT_RECORD_BYTES))
        return configs

    def get_max_record_bytes(self, name: str) -> int:
        if name not in self._max_record_bytes:
            self.fetch_configs([name])
        return self._max_record_bytes[name]

    def fetch_max_batch_bytes(self) -> int:
        """Refreshes the size limits, and returns the largest batch size that every used topic accepts."""
        self.fetch_configs(self.describe_topics(list(self._max_record_bytes)))
        return min([1_000_000, *(limit - 200 for limit in self._max_record_bytes.values())])

    def find_config_problems(self, roles: Mapping[str, str]) -> list[ConfigProblem]:
        """Returns the settings that could lose data. ``roles`` maps internal topic names to their roles."""
        problems = []
        for name, config in self.fetch_configs(roles).items():
            for setting, expected in REQUIRED_CONFIG[roles[name]].items():
                actual = config.get(setting, expected)
                if int(actual) < int(expected) if setting in _MINIMUM_SETTINGS else actual != expected:
                    problems.append(ConfigProblem(name, setting, actual, expected))
        return problems

    def fetch_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._list_offsets(partitions, admin.OffsetSpec.earliest())

    def fetch_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._list_offsets(partitions, admin.OffsetSpec.latest())

    def find_offset_at_time(self, partition: Partition, time_ms: int) -> int | None:
        offset = self._list_offsets([partition], admin.OffsetSpec.for_timestamp(time_ms), min_offset=-1)[
            partition
        ]
        return offset if offset >= 0 else None

    def delete_records(self, partition: Partition, before: int) -> None:
        [future] = self._admin.delete_records(
            [TopicPartition(*partition, before)], request_timeout=self._timeout_s
        ).values()
        if error := future.exception():
            logger.warning("could not trim %s: %s", partition[0], error.args[0].str())

    def _list_offsets(
        self, partitions: Collection[Partition], spec: Any, min_offset: int = 0
    ) -> dict[Partition, int]:
        def request_offsets() -> dict[Partition, int]:
            futures = self._admin.list_offsets(
                {TopicPartition(*partition): spec for partition in partitions},
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=self._timeout_s,
            )
            if any(_get_error_code(future) in _TRANSIENT_ERROR_CODES for future in futures.values()):
                # Refreshing the metadata prevents the retry from using the same stale leaders.
                self.describe_topics({topic for topic, _ in partitions}, max_age_s=0)
            offsets = {
                (entry.topic, entry.partition): future.result().offset for entry, future in futures.items()
            }
            # A broker failure during the request returns a negative offset without an error. As an end offset,
            # that value would make a partition appear caught up or a journal appear empty.
            if min(offsets.values()) < min_offset:
                raise KafkaException(KafkaError(KafkaError.OFFSET_NOT_AVAILABLE))
            return offsets

        return self._retry_transient_errors("to list offsets", request_offsets) if partitions else {}

    def _retry_transient_errors(self, operation: str, send_request: Callable[[], T]) -> T:
        """Retries ``send_request`` after the errors that a new topic or a leader election causes."""
        deadline = time.monotonic() + self._timeout_s
        with self.clients.translate_errors(operation):
            while True:
                try:
                    return send_request()
                except KafkaException as error:
                    self._admin.poll(0)
                    if error.args[0].code() not in _TRANSIENT_ERROR_CODES or time.monotonic() > deadline:
                        raise
                    time.sleep(0.02)


def _get_error_code(future: Any) -> int | None:
    error = future.exception()
    return error.args[0].code() if error else None
