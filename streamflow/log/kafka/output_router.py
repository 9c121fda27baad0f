"""Resolves the topic of each output, and encodes outputs for topics with an external format."""

from __future__ import annotations

import logging
from typing import NamedTuple

from streamflow._core.base.records import Kind
from streamflow.errors import LogUnavailable, StreamflowError
from streamflow.log.kafka.bindings import EncodedOutputs, TopicBindings
from streamflow.log.kafka.event_topics import EventTopics
from streamflow.log.kafka.topics import TopicAdmin

logger = logging.getLogger("streamflow")

MAX_COMPUTED_TOPICS = 100
"""Maximum number of topics that one worker creates for event types and topic names computed at run time."""
_DESCRIPTION_MAX_AGE_S = 60


class OutputRoute(NamedTuple):
    """The destination of an output. The native publisher unpacks the fields in this order."""

    topic: str
    packed_headers: bytes
    """Headers that are added to each record."""
    max_record_bytes: int
    partition_count: int


class OutputRouter:
    """Routes the outputs of a worker's shards, each with the bindings of its active version."""

    def __init__(self, admin: TopicAdmin, event_topics: EventTopics, default_bindings: TopicBindings) -> None:
        self._admin = admin
        self._event_topics = event_topics
        self._default_bindings = default_bindings
        self._bindings_by_shard: dict[int, TopicBindings] = {}
        self._computed_topics: set[str] = set()

    def set_bindings(self, shard: int, bindings: TopicBindings) -> None:
        self._bindings_by_shard[shard] = bindings

    def resolve_route(self, shard: int, kind: int, name: str) -> OutputRoute | None:
        """Returns the route of an output, or ``None`` if its topic is reserved or cannot be created. Blocks.

        ``name`` is an event type if ``kind`` is ``Kind.EVENT``, else a topic name.
        """
        bindings = self._bindings_by_shard.get(shard, self._default_bindings)
        topic, packed_headers = bindings.resolve_output_topic(name) if kind == Kind.EVENT else (name, b"")
        if self._event_topics.is_reserved(topic):
            return None
        descriptions = self._admin.describe_topics([topic], _DESCRIPTION_MAX_AGE_S)
        if not descriptions:
            if len(self._computed_topics) >= MAX_COMPUTED_TOPICS:
                return None
            self._computed_topics.add(topic)
            try:
                descriptions = self._event_topics.ensure_topics(outputs=[topic])
            except LogUnavailable:
                raise
            except StreamflowError as error:
                logger.warning("%s", error)
                return None
        max_record_bytes = self._admin.get_max_record_bytes(topic)
        return OutputRoute(topic, packed_headers, max_record_bytes, descriptions[topic].partition_count)

    def encode_outputs(self, shard: int, outputs: bytes) -> EncodedOutputs:
        """Encodes the packed ``outputs`` that go to external topics. Blocks on the schema registry."""
        bindings = self._bindings_by_shard.get(shard, self._default_bindings)
        if not bindings.has_external_outputs:
            return EncodedOutputs(outputs, [])
        return bindings.encode_external_outputs(outputs)
