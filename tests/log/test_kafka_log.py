"""Tests opening, snapshot reads and output routing of the Kafka log."""

import os
import resource
from contextlib import ExitStack

import pytest

from streamflow import App
from streamflow._core.base.records import Kind
from streamflow.log import has_existing_log, open_existing_log, open_log
from streamflow.log.base import InputPartition
from streamflow.log.errors import TopicRecreated
from streamflow.log.kafka import output_router
from streamflow.log.kafka.clients import ClientFactory
from tests.operations.support import TALLY, produce_records, write_app

FD_SETSIZE = 1024


@pytest.fixture
def app(kafka, tmp_path):
    write_app(tmp_path, TALLY, shards=1, kafka={"bootstrap": kafka})
    return App.load(tmp_path)


def test_open_existing_log_creates_no_topics_and_uses_one_admin_client(app, monkeypatch):
    assert open_existing_log(app.settings, app.version) is None
    assert not has_existing_log(app.settings)
    open_log(app.settings, app.version).close()

    created = []
    create_client = ClientFactory.create_client

    def record_client(self, client_class, **overrides):
        created.append(client_class.__name__)
        return create_client(self, client_class, **overrides)

    monkeypatch.setattr(ClientFactory, "create_client", record_client)
    with open_existing_log(app.settings, app.version) as log:
        assert log.shard_count == 1
    assert created.count("AdminClient") == 1


def test_snapshots_are_read_with_descriptors_above_select_limit(app, kafka):
    with ExitStack() as stack:
        log = stack.enter_context(open_log(app.settings, app.version))
        produce_records(kafka, log.internal_topics["snapshots"], [("row", b"old"), ("row", b"new")])
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 2 * FD_SETSIZE), hard_limit))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
        for _ in range(FD_SETSIZE):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        assert [row for batch in log.read_snapshots(0, 0) for row in batch.rows] == [(b"row", b"new")]


def test_changed_topic_id_raises_topic_recreated(app):
    with open_log(app.settings, app.version) as log, pytest.raises(TopicRecreated, match="previous-id"):
        log.verify_topic_ids([InputPartition(log.internal_topics["inbox"], 0, "previous-id")])


def test_router_rejects_reserved_topics_and_limits_created_topics(app, monkeypatch):
    monkeypatch.setattr(output_router, "MAX_COMPUTED_TOPICS", 1)
    name = app.settings.name
    with open_log(app.settings, app.version) as log:
        assert log._router.resolve_route(0, Kind.EVENT, "journal") is None
        route = log._router.resolve_route(0, Kind.EVENT, "first")
        assert (route.topic, route.partition_count) == (f"{name}.first", 1)
        assert log._router.resolve_route(0, Kind.EVENT, "second") is None
