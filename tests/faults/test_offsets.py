"""Tests of offset requests that fail while a broker is unavailable."""

from concurrent.futures import Future
from types import SimpleNamespace
from uuid import uuid4

from confluent_kafka import OFFSET_INVALID

from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.topics import TopicAdmin
from streamflow.settings import Kafka, Settings


class FlakyAdminClient:
    """An admin client whose first response is OFFSET_INVALID, as when a broker fails during the request."""

    def __init__(self, admin):
        self.admin, self.has_failed = admin, False

    def __getattr__(self, name):
        return getattr(self.admin, name)

    def list_offsets(self, requests, **options):
        if self.has_failed:
            return self.admin.list_offsets(requests, **options)
        self.has_failed, response = True, Future()
        response.set_result(SimpleNamespace(offset=OFFSET_INVALID))
        return dict.fromkeys(requests, response)


def test_offset_request_is_retried_after_invalid_offset(kafka):
    name = f"offsets-{uuid4().hex}"
    topics = TopicAdmin(ClientFactory(Settings(name, "unused", kafka=Kafka(bootstrap=kafka))))
    topics.ensure_topics({name: (1, {})})
    topics._admin = FlakyAdminClient(topics._admin)
    assert topics.fetch_end_offsets([(name, 0)]) == {(name, 0): 0}
    assert topics._admin.has_failed
