"""The Kafka version, server properties and start-up check that the cluster and the container share."""

from collections.abc import Callable
from contextlib import suppress

from devkit.polling import wait_until

KAFKA_VERSION = "4.4.0"
START_TIMEOUT_S = 120
STARTED_LOG_MESSAGE = "Kafka Server started"


def build_common_properties(node_count: int) -> dict[str, object]:
    replicas = min(node_count, 3)
    in_sync = replicas // 2 + 1
    return {
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "PLAINTEXT",
        "auto.create.topics.enable": "false",
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 500,
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 4000,
        "log.cleaner.dedupe.buffer.size": 32 << 20,
    }


def wait_until_started(read_log: Callable[[], str], is_alive: Callable[[], bool]) -> None:
    def has_started() -> bool:
        return STARTED_LOG_MESSAGE in read_log()

    with suppress(TimeoutError):
        wait_until(lambda: has_started() or not is_alive(), START_TIMEOUT_S, interval_s=0.05)
    if not has_started():
        raise RuntimeError(
            f"Kafka exited or did not start within {START_TIMEOUT_S} s. Its log ends:\n{read_log()[-4000:]}"
        )
