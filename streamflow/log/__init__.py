"""The log, which is an app's durable record of inputs, journal and outputs, on Kafka or in a SQLite file."""

from __future__ import annotations

from pathlib import Path

from streamflow.log.base import Log
from streamflow.program.version import Version
from streamflow.settings import Settings


def is_kafka_log(settings: Settings) -> bool:
    return bool(settings.kafka.bootstrap) and not settings.edge


def has_existing_log(settings: Settings) -> bool:
    """Returns whether the log exists, without creating it as ``open_log`` would."""
    if is_kafka_log(settings):
        from streamflow.log.kafka.clients import ClientFactory
        from streamflow.log.kafka.internal_topics import has_journal_topic
        from streamflow.log.kafka.topics import TopicAdmin

        return has_journal_topic(TopicAdmin(ClientFactory(settings)))
    from streamflow.log.embedded import LOG_FILE_NAME

    try:
        (Path(settings.data_dir) / LOG_FILE_NAME).stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)  # open_log reports any other OSError.
    return True


def open_existing_log(settings: Settings, version: Version) -> Log | None:
    """Opens the log if it exists, else returns ``None``. On Kafka, the check and the log share one admin client."""
    if not is_kafka_log(settings):
        return open_log(settings, version) if has_existing_log(settings) else None
    from streamflow.log.kafka.clients import ClientFactory
    from streamflow.log.kafka.internal_topics import has_journal_topic
    from streamflow.log.kafka.kafka_log import KafkaLog
    from streamflow.log.kafka.topics import TopicAdmin

    admin = TopicAdmin(ClientFactory(settings))
    return KafkaLog(settings, version, admin) if has_journal_topic(admin) else None


def open_log(settings: Settings, version: Version) -> Log:
    """Opens the log that ``settings`` select, and creates it if it does not exist."""
    if is_kafka_log(settings):
        from streamflow.log.kafka.kafka_log import KafkaLog

        return KafkaLog(settings, version)
    from streamflow.log.embedded import EmbeddedLog

    return EmbeddedLog(settings, version)
