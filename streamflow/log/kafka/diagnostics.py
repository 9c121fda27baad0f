"""The checks of ``streamflow doctor``. They create no topics, write no records and fence no workers."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection

from streamflow._core.base.records import compute_shard
from streamflow.errors import StreamflowError
from streamflow.log.kafka import internal_topics, reading
from streamflow.log.kafka.bindings import TopicBindings
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.security import is_tls_enabled
from streamflow.log.kafka.topics import REQUIRED_CONFIG, TopicAdmin, admin, get_internal_topic_config
from streamflow.program.version import Version
from streamflow.settings import DAY_MS, Settings

SAMPLED_RECORDS = 200
COORDINATOR_ATTEMPTS = 3
"""A new cluster creates its group coordinator only after the first request for one."""
_REQUIRED_OPERATIONS = {"internal": ("READ", "WRITE"), "input": ("READ",), "output": ("WRITE",)}
_AUTHORIZATION_CODES = (
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.DELEGATION_TOKEN_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
)
_NO_COORDINATOR_CODES = (
    KafkaError._TIMED_OUT,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.NOT_COORDINATOR,
)


@dataclass(frozen=True, slots=True)
class CheckResult:
    """One line of the report. ``fix`` is the remedy for a warning or an error."""

    level: Literal["ok", "warning", "error"]
    subject: str
    message: str
    fix: str | None = None


CheckResults = Iterator[CheckResult]


def run_checks(settings: Settings, version: Version) -> CheckResults:
    yield _check_data_directory(Path(settings.data_dir))
    if not settings.kafka.bootstrap:
        yield CheckResult("ok", "kafka", "kafka.bootstrap is not set, so the app uses the embedded log")
        return
    if settings.kafka.security.mechanism and not is_tls_enabled(settings.kafka.security):
        yield CheckResult(
            "warning", "security", "credentials and data are sent unencrypted", "use a listener with TLS"
        )
    yield from _catch_check_errors("kafka", lambda: _ClusterDiagnostics(settings, version).run_checks())


def _catch_check_errors(subject: str, run: Callable[[], CheckResults]) -> CheckResults:
    try:
        yield from run()
    except StreamflowError as error:
        yield CheckResult("error", subject, str(error))
    except KafkaException as error:
        yield CheckResult("error", subject, error.args[0].str())


def _check_data_directory(directory: Path) -> CheckResult:
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    if existing.is_dir() and os.access(existing, os.W_OK | os.X_OK):
        return CheckResult("ok", "data directory", f"{directory} is writable")
    return CheckResult(
        "error", "data directory", f"{directory} is not writable", "set another with --data-dir"
    )


class _ClusterDiagnostics:
    def __init__(self, settings: Settings, version: Version) -> None:
        self._settings = settings
        self._clients = ClientFactory(settings)
        self._bindings = TopicBindings(settings, version)
        self._topics = TopicAdmin(self._clients)
        self._admin = self._topics.admin_client
        self._request_options = {"request_timeout": self._clients.timeout_s}
        self._roles_by_topic = {f"{settings.name}.{role}": role for role in REQUIRED_CONFIG}
        self._shard_count = settings.shards or internal_topics.DEFAULT_SHARD_COUNT
        self._partitioner: str = settings.partitioner or "murmur2"
        self._broker_count = self._topics.broker_count
        self._replica_count = settings.kafka.replication_factor or min(self._broker_count, 3)

    def run_checks(self) -> CheckResults:
        settings = self._settings
        bindings = self._bindings
        yield CheckResult(
            "ok", "kafka", f"{settings.kafka.bootstrap} is reachable; brokers: {self._broker_count}"
        )
        if not settings.edge:
            yield from _catch_check_errors(f"group {settings.name}", self._check_group)
            yield from _catch_check_errors("transactions", self._check_transactions)
            yield from _catch_check_errors("shards", self._check_app_metadata)
            yield from self._check_all_topics()
        for topic in bindings.external_codecs.values():
            for type in topic.types:
                if type not in (*bindings.consumed_types, *bindings.emitted_types):
                    message = f"no flow consumes or emits {type}"
                    yield CheckResult(
                        "warning", f"topic {topic.name}", message, "check the event type in topics.bindings"
                    )
        with closing(bindings.registry):
            yield from _catch_check_errors("schema registry", self._check_schema_registry)

    def _check_group(self) -> CheckResults:
        name = self._settings.name
        for _ in range(COORDINATOR_ATTEMPTS):
            [future] = self._admin.describe_consumer_groups(
                [name], include_authorized_operations=True, **self._request_options
            ).values()
            code = error.args[0].code() if (error := future.exception()) else None
            if code not in _NO_COORDINATOR_CODES:
                break
            time.sleep(0.5)
        if code in _NO_COORDINATOR_CODES:
            fix = f"the brokers' offsets.topic.replication.factor must be {self._broker_count} or less"
            yield CheckResult("error", f"group {name}", "the group has no coordinator", fix)
        elif code == KafkaError.GROUP_ID_NOT_FOUND:
            yield CheckResult("ok", f"group {name}", "workers: 0")
        elif _is_authorization_error(error) or _find_missing_operations(future.result(), ["READ"]):
            yield CheckResult(
                "error", f"group {name}", "the user may not join the group", f"allow Read on the group {name}"
            )
        else:
            yield CheckResult("ok", f"group {name}", f"workers: {len(future.result().members)}")

    def _check_transactions(self) -> CheckResults:
        """Uses a separate transactional id, because a shard's id would fence that shard's worker."""
        prefix = f"{self._settings.name}-"
        timeout_ms = self._settings.kafka.transaction_timeout_ms
        producer = self._clients.create_client(
            Producer, transactional_id=f"{prefix}doctor", transaction_timeout_ms=timeout_ms
        )
        try:
            producer.init_transactions(2 * self._clients.timeout_s)
        except KafkaException as error:
            if _is_authorization_error(error):
                fix = f"allow Write and Describe on the transactional ids with the prefix {prefix}"
            elif error.args[0].code() == KafkaError.INVALID_TRANSACTION_TIMEOUT:
                fix = "lower kafka.transaction_timeout to the brokers' transaction.max.timeout.ms"
            else:
                fix = f"the brokers' transaction.state.log.replication.factor must be {self._broker_count} or less"
            yield CheckResult("error", "transactions", f"initialization failed: {error.args[0].str()}", fix)
        else:
            yield CheckResult("ok", "transactions", "initialization succeeded")

    def _check_app_metadata(self) -> CheckResults:
        name = f"{self._settings.name}.app"
        if self._topics.describe_topics([name]) and (
            metadata := internal_topics.read_app_metadata(self._clients, self._topics)
        ):
            self._shard_count = metadata.shards
            self._partitioner = metadata.partitioner
            internal_topics.check_app_metadata(self._settings, metadata)
        yield CheckResult("ok", "shards", f"{self._shard_count}, with the {self._partitioner} partitioner")

    def _check_all_topics(self) -> CheckResults:
        bindings = self._bindings
        inputs = bindings.resolve_inputs((), self._topics.list_matching_topics)
        uses = {name: ["internal"] for name in self._roles_by_topic}
        for name in inputs:
            uses.setdefault(name, []).append("input")
        for name in sorted({*map(bindings.get_topic_name, bindings.emitted_types), *bindings.request_topics}):
            uses.setdefault(name, []).append("output")
        futures = self._admin.describe_topics(
            TopicCollection(list(uses)), include_authorized_operations=True, **self._request_options
        )
        for name, used in uses.items():
            keyed = (
                name in inputs
                and inputs[name].keyed
                and not (name in bindings.external_codecs and bindings.external_codecs[name].binding.key)
            )
            yield from _catch_check_errors(
                f"topic {name}", partial(self._check_topic, name, used, futures[name], keyed)
            )

    def _check_topic(self, name: str, uses: list[str], future: Any, keyed: bool) -> CheckResults:
        subject = f"topic {name}"
        role = self._roles_by_topic.get(name)
        error = future.exception()
        operations = [operation for use in uses for operation in _REQUIRED_OPERATIONS[use]]
        if role == "inbox" or (role == "journal" and self._settings.retention.journal_ms is not None):
            operations.append("DELETE")
        if error and error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            yield self._check_missing_topic(name)
            return
        if missing := (
            operations
            if _is_authorization_error(error)
            else _find_missing_operations(future.result(), operations)
        ):
            operation_names = " and ".join(operation.title() for operation in missing)
            yield CheckResult(
                "error",
                subject,
                f"the user lacks the ACLs {operation_names}",
                f"allow {operation_names} on the topic {name}",
            )
            return
        partitions = future.result().partitions
        config = self._topics.fetch_configs([name])[name]
        results = list(self._check_replication(subject, partitions, config, role is not None))
        if role:
            results += self._check_internal_topic(name, role, len(partitions), config)
        if "input" in uses:
            results += self._check_input_topic(name, len(partitions), config, keyed)
        yield from results or [
            CheckResult("ok", subject, f"{' and '.join(uses)}; partitions: {len(partitions)}")
        ]

    def _check_missing_topic(self, name: str) -> CheckResult:
        role = self._roles_by_topic.get(name)
        count, config = (
            (self._get_partition_count(role), get_internal_topic_config(role))
            if role
            else (self._shard_count, {})
        )
        topic = admin.NewTopic(name, count, self._replica_count, config=config)
        futures = self._admin.create_topics([topic], validate_only=True, **self._request_options)
        if error := futures[name].exception():
            settings = "".join(f" --config {setting}={value}" for setting, value in config.items())
            create = f"kafka-topics.sh --create --topic {name} --partitions {count}{settings}"
            fix = (
                f"allow Create on the topic, or run {create}"
                if _is_authorization_error(error)
                else "check kafka.replication_factor"
            )
            return CheckResult(
                "error",
                f"topic {name}",
                f"the topic is missing and cannot be created: {error.args[0].str()}",
                fix,
            )
        if name in self._bindings.external_codecs:
            return CheckResult(
                "warning",
                f"topic {name}",
                "the topic is listed in topics.bindings but does not exist",
                "check the topic name",
            )
        return CheckResult("ok", f"topic {name}", "the topic will be created")

    def _get_partition_count(self, role: str) -> int:
        return self._shard_count if role in internal_topics.PER_SHARD_ROLES else 1

    def _check_replication(
        self, subject: str, partitions: list[Any], config: Mapping[str, str], is_internal: bool
    ) -> CheckResults:
        replicas = min(len(partition.replicas) for partition in partitions)
        in_sync = int(config.get("min.insync.replicas", 0))
        if under_replicated := [
            partition.id
            for partition in partitions
            if partition.leader is None or len(partition.isr) < min(in_sync, replicas)
        ]:
            yield CheckResult(
                "error",
                subject,
                f"partitions {under_replicated} have too few in-sync replicas",
                "restart the brokers that host them",
            )
        if not is_internal:
            return
        if replicas < min(self._broker_count, 3):
            fix = f"reassign the topic to {min(self._broker_count, 3)} replicas"
            yield CheckResult(
                "warning", subject, f"replicas: {replicas}, so losing a broker may lose state", fix
            )
        elif replicas >= 3 and in_sync == 1:
            message = "min.insync.replicas is 1, so a commit may be stored on only one broker"
            yield CheckResult("warning", subject, message, "set min.insync.replicas to 2")
        if config.get("unclean.leader.election.enable") == "true":
            yield CheckResult(
                "warning",
                subject,
                "unclean.leader.election.enable is true, so an unclean leader election may lose commits",
                "set unclean.leader.election.enable to false",
            )

    def _check_internal_topic(
        self, name: str, role: str, partitions: int, config: Mapping[str, str]
    ) -> CheckResults:
        subject = f"topic {name}"
        if not config:
            message = "the topic configuration cannot be read"
            yield CheckResult("warning", subject, message, "allow DescribeConfigs on the topic")
        for problem in self._topics.find_config_problems({name: role}):
            yield CheckResult("error", subject, f"the topic {problem.description}", problem.fix)
        if role in internal_topics.PER_SHARD_ROLES and partitions != self._shard_count:
            message = f"the topic has {partitions} partitions, but the app has {self._shard_count} shards"
            yield CheckResult("error", subject, message, "the topic needs one partition per shard")

    def _check_input_topic(
        self, name: str, partitions: int, config: Mapping[str, str], keyed: bool
    ) -> CheckResults:
        subject = f"topic {name}"
        if 0 <= (retention_ms := int(config.get("retention.ms", -1))) < DAY_MS:
            message = f"retention.ms is {retention_ms / 3_600_000:.3g} hours, so a longer outage loses input"
            yield CheckResult("warning", subject, message, "raise retention.ms")
        if "compact" in config.get("cleanup.policy", ""):
            message = (
                "the topic is compacted, so a key's earlier events may be deleted before they are read "
                f"(cleanup.policy is {config['cleanup.policy']})"
            )
            yield CheckResult(
                "warning", subject, message, "set cleanup.policy to delete, or raise min.compaction.lag.ms"
            )
        if keyed and partitions % self._shard_count:
            message = (
                f"the partition count {partitions} is not a multiple of the shard count {self._shard_count}, "
                "so records are forwarded"
            )
            yield CheckResult("warning", subject, message, "optional: matching counts are faster")
        elif keyed and (other := self._detect_other_partitioner(name, partitions)):
            message = f"the topic's producers use the {other} partitioner, so records are forwarded"
            expected = "murmur2_random" if self._partitioner == "murmur2" else "consistent_random"
            fix = f"optional: producing with {self._partitioner} is faster (librdkafka's partitioner={expected})"
            yield CheckResult("warning", subject, message, fix)

    def _detect_other_partitioner(self, name: str, partitions: int) -> str | None:
        topic_partitions = [(name, partition) for partition in range(partitions)]
        starts = self._topics.fetch_start_offsets(topic_partitions)
        ends = self._topics.fetch_end_offsets(topic_partitions)
        recent = {
            topic_partition: max(starts[topic_partition], ends[topic_partition] - SAMPLED_RECORDS)
            for topic_partition in topic_partitions
        }
        batches = reading.read_batches(self._clients, recent, ends)
        sample = [
            (message.key(), message.partition()) for batch in islice(batches, partitions) for message in batch
        ]
        matching = [
            partitioner
            for partitioner in ("murmur2", "crc32")
            if all(
                compute_shard(key, partitions, partitioner == "crc32") == index
                for key, index in sample
                if key
            )
        ]
        return None if self._partitioner in matching else matching[0] if matching else "custom"

    def _check_schema_registry(self) -> CheckResults:
        registry = self._bindings.registry
        if not (
            topics := [
                codec for codec in self._bindings.external_codecs.values() if codec.binding.format != "json"
            ]
        ):
            return
        registry.check_connection()
        yield CheckResult("ok", "schema registry", f"{self._settings.schema_registry.url} is reachable")
        for topic in topics:
            for subject in sorted(
                {topic.get_subject(type) for type in topic.types if type in self._bindings.emitted_types}
            ):
                yield from _catch_check_errors(
                    f"subject {subject}", partial(self._check_subject, topic.binding.format, subject)
                )

    def _check_subject(self, format: str, subject: str) -> CheckResults:
        yield CheckResult(
            "ok",
            f"subject {subject}",
            f"events are written with schema {self._bindings.registry.get_latest_schema(format, subject).id}",
        )


def _is_authorization_error(error: BaseException | None) -> bool:
    return isinstance(error, KafkaException) and error.args[0].code() in _AUTHORIZATION_CODES


def _find_missing_operations(described: Any, operations: Collection[str]) -> list[str]:
    """Returns the ``operations`` that are not authorized, or none if the broker does not report authorizations."""
    if described.authorized_operations is None:
        return []
    allowed = {operation.name for operation in described.authorized_operations}
    return [operation for operation in operations if operation not in allowed]
