"""Creates and lists an app's input and output topics, which must not overlap with its internal topics."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from streamflow.errors import StreamflowError
from streamflow.log.kafka.topics import TopicAdmin, TopicInfo, TopicSpec

# Time-based retention could delete an event with an old record time before it is read.
_INPUT_CONFIG = {"retention.ms": "-1"}


class EventTopics:
    """The topics that carry an app's events. Missing topics are created with one partition per shard."""

    def __init__(self, admin: TopicAdmin, internal_names: Iterable[str], shard_count: int) -> None:
        self._admin = admin
        self._internal_names = frozenset(internal_names)
        self._shard_count = shard_count
        self.known_names: set[str] = set()
        """The topics that ``ensure_topics`` has found or created."""

    def is_reserved(self, topic: str) -> bool:
        """Returns whether ``topic`` is an internal topic of the app or of Kafka, or a pattern."""
        return topic in self._internal_names or topic.startswith(("__", "^"))

    def list_matching_topics(self, pattern: str) -> list[str]:
        """Returns the existing topics that match ``pattern``, except internal topics. Blocks."""
        return [
            topic for topic in self._admin.list_matching_topics(pattern) if topic not in self._internal_names
        ]

    def ensure_topics(
        self, *, inputs: Collection[str] = (), outputs: Collection[str] = ()
    ) -> dict[str, TopicInfo]:
        """Creates the missing ``inputs`` and ``outputs``, and returns the description of each. Blocks."""
        specs = {topic: TopicSpec(self._shard_count, {}) for topic in outputs}
        specs |= {topic: TopicSpec(self._shard_count, _INPUT_CONFIG) for topic in inputs}
        if conflicts := specs.keys() & self._internal_names:
            raise StreamflowError(
                f"the topic {min(conflicts)} is an internal topic of the app: "
                "set another topic for that event type in topics.names"
            )
        descriptions = self._admin.ensure_topics(specs)
        self.known_names.update(descriptions)
        return descriptions
