"""The causes of ``LogUnavailable`` that are not an outage. A shard recovers from each of them in the same way."""

from streamflow.errors import LogUnavailable


class ShardRevoked(LogUnavailable):
    """The consumer group no longer assigns the shard to this worker."""


class TopicRecreated(LogUnavailable):
    """An input topic was deleted or recreated, so the offsets that were read from it are invalid."""


class VersionUnavailable(LogUnavailable):
    """This worker cannot run the shard's active version, so the shard waits for another worker."""
