"""Tests of format upgrades. A worker whose version has format 1 announces no format, like a worker of 0.1.0."""

import dataclasses
import logging
import queue
import time
from contextlib import ExitStack

import msgspec
from confluent_kafka import admin

from devkit.polling import TIMEOUT_S, wait_until
from streamflow.log import open_log
from streamflow.log.kafka.internal_topics import read_app_records
from streamflow.observability.health import build_worker_health
from streamflow.observability.snapshots import Histogram, WorkerSnapshot
from streamflow.program.version import FORMAT, Version, compute_digest, pack_bundle
from tests.audit.support import (
    AuditEnvironment,
    apply_events,
    convert_app,
    get_published_events,
    list_active_versions,
    make_event,
    run_until_idle,
    run_worker_in_background,
    send_events,
)
from tests.audit.test_versions import ADD_FIELD_EDIT, get_running_shards

KEYS = [f"k{number}" for number in range(8)]
LONG_INSTANCE_ID = "x" * 200


def read_metadata_records(app):
    with open_log(app.settings, app.version) as log:
        return read_app_records(log.clients, log.topics)


def get_pending_upgrade(worker):
    return worker.get_status()["pending_upgrade"] or ""


def get_worker_health(worker):
    snapshots = queue.SimpleQueue()
    worker.snapshot_listeners.append(snapshots.put)
    snapshot = WorkerSnapshot(
        runtime=snapshots.get(timeout=TIMEOUT_S),
        pid=0,
        monotonic_time_s=time.monotonic(),
        cpu_s=0,
        counts=[],
        commit_durations=Histogram(),
        event_latencies=Histogram(),
    )
    return build_worker_health(worker.settings, snapshot)


def set_max_metadata_bytes(app, max_bytes):
    """Set the maximum record size of the ``app`` topic. 300 rejects an announcement of ``LONG_INSTANCE_ID``."""
    entry = admin.ConfigEntry(
        "max.message.bytes", str(max_bytes), incremental_operation=admin.AlterConfigOpType.SET
    )
    with open_log(app.settings, app.version) as log:
        topic = log.internal_topics["app"]
        resource = admin.ConfigResource(admin.ResourceType.TOPIC, topic, incremental_configs=[entry])
        log.topics.admin_client.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: log.topics.fetch_configs([topic])[topic][entry.name] == entry.value)


def test_new_app_starts_in_newest_format_without_negotiation(kafka, tmp_path):
    app = AuditEnvironment(tmp_path, kafka).load_app()
    run_until_idle(app)
    assert [(item.version, item.format, item.shards) for item in app.versions()] == [
        (app.version.digest, FORMAT, [0, 1])
    ]
    assert [(record.format, record.members) for record in read_metadata_records(app)] == [(FORMAT, {})]


def test_shards_upgrade_after_last_old_member_is_replaced(kafka, tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamflow")
    environment = AuditEnvironment(tmp_path, kafka)

    def load_static_member(instance_id):
        return environment.load_app(
            kafka={"bootstrap": kafka, "instance_id": instance_id, "session_timeout": "1m"}
        )

    old, new = convert_app(load_static_member("pod-0"), 1), load_static_member("pod-1")
    send_events(old, *(make_event("booking", key, {"n": 1}) for key in KEYS))
    with ExitStack() as old_pod:
        old_worker = old_pod.enter_context(run_worker_in_background(old))
        wait_until(lambda: len(list(old.runs())) == len(KEYS))
        with run_worker_in_background(new) as new_worker:
            wait_until(
                lambda: len(get_running_shards(old_worker)) == len(get_running_shards(new_worker)) == 1
            )
            reason = get_pending_upgrade(new_worker)
            assert reason.startswith(
                f"the upgrade from format 1 to {FORMAT} is pending: these group members do not support it: pod-0 at "
            )
            assert reason in caplog.messages
            assert get_worker_health(new_worker)["pending_upgrade"] == reason
            assert [(item.format, item.shards, item.in_folder) for item in new.versions()] == [
                (1, [0, 1], True),
                (FORMAT, [], True),
            ]

            # A static member stays in the group while its process restarts.
            old_pod.close()
            assert new_worker.log.negotiate_format(FORMAT)[0].startswith("pod-0 at ")
            assert new_worker.log.app_format == 1

            with run_worker_in_background(load_static_member("pod-0")):
                wait_until(lambda: list_active_versions(new) == [(new.version.digest, [0, 1])])
                send_events(new, *(make_event("booking.paid", key) for key in KEYS))
                wait_until(lambda: not list(new.runs()))
                assert "pending_upgrade" not in get_worker_health(new_worker)
    assert [key for key, _ in get_published_events(new, "booking.completed")] == KEYS
    assert max(record.format for record in read_metadata_records(new)) == FORMAT
    assert not any(item.problem for item in new.replay())
    assert not any("recovering" in message for message in caplog.messages)


def test_failed_negotiation_keeps_old_format_until_it_succeeds(kafka, tmp_path):
    new = AuditEnvironment(tmp_path, kafka).load_app(
        kafka={"bootstrap": kafka, "instance_id": LONG_INSTANCE_ID}
    )
    old = convert_app(new, 1)
    set_max_metadata_bytes(old, 300)
    send_events(old, make_event("order.paid", "k"))
    with run_worker_in_background(new) as worker:
        wait_until(lambda: list_active_versions(new) == [(old.version.digest, [0, 1])])
        assert f"failed to write a record to topic {new.settings.name}.app" in get_pending_upgrade(worker)
        set_max_metadata_bytes(old, 100_000)
        wait_until(lambda: list_active_versions(new) == [(new.version.digest, [0, 1])])
    assert len(get_published_events(new, "order.confirmed")) == 1


def test_revisions_order_sources_regardless_of_format(kafka, tmp_path):
    environment = AuditEnvironment(tmp_path, kafka)
    first = environment.load_app()
    second = environment.load_app(environment.copy_app_with_edits(ADD_FIELD_EDIT))
    run_until_idle(convert_app(first, 1))
    run_until_idle(convert_app(second, 1))

    # A worker with superseded sources upgrades the format of the shard's sources.
    run_until_idle(first)
    assert list_active_versions(first) == [(second.version.digest, [0, 1])]

    # A rollback restores the sources, but not their format.
    run_until_idle(convert_app(environment.load_app(revision=1), 1))
    assert list_active_versions(first) == [(first.version.digest, [0, 1])]


def test_version_that_needs_new_format_is_activated_after_upgrade(kafka, tmp_path):
    environment = AuditEnvironment(tmp_path, kafka)
    old = convert_app(environment.load_app(), 1)
    new = environment.load_app(kafka={"bootstrap": kafka, "instance_id": LONG_INSTANCE_ID})
    # The program is valid, but recompiling its bundle in format 1 fails.
    bundle = msgspec.structs.replace(
        new.version.bundle, files=new.version.bundle.files | {"nodes.yaml": b"["}
    )
    packed = pack_bundle(bundle)
    new = dataclasses.replace(
        new, version=Version(compute_digest(packed), packed, bundle, new.version.program)
    )
    run_until_idle(old)
    set_max_metadata_bytes(old, 300)
    send_events(old, make_event("order.paid", "k"))
    with run_worker_in_background(new):
        wait_until(lambda: get_published_events(old, "order.confirmed"))
        assert list_active_versions(new) == [(old.version.digest, [0, 1])]
        set_max_metadata_bytes(old, 100_000)
        wait_until(lambda: list_active_versions(new) == [(new.version.digest, [0, 1])])


def test_embedded_log_upgrades_at_once_and_never_downgrades(embedded):
    new = embedded.load_app()
    old = convert_app(new, 1)
    apply_events(old, make_event("order.placed", "k", {"total": 1}))
    assert (new.stranded(), list(old.replay_with(new))) == ([], [])
    for app in (new, old):
        apply_events(app)
        assert list_active_versions(new) == [(new.version.digest, [0])]


def test_format_upgrade_does_not_repeat_renamed_states(embedded):
    new = embedded.load_app(renamed_states={"placed": "new"})
    apply_events(convert_app(new, 1), make_event("order.placed", "k", {"total": 1}))
    assert list(new.replay_with(new)) == []
    apply_events(new)
    assert [(item["key"], item["state"]) for item in new.entities(["placed"])] == [("k", "placed")]
    assert [item["type"] for item in apply_events(new, advance="36501d")] == ["order.due", "order.cancelled"]
