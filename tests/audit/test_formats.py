"""Tests that data stored by every earlier release opens, and that a newer format is rejected."""

import json
import shutil
import sqlite3
import tarfile
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import Producer

from streamflow._core.values.values import pack_value, unpack_value
from streamflow.audit.journal_reader import open_journal_reader
from streamflow.audit.json_values import to_json_compatible
from streamflow.compiler import version
from streamflow.errors import CorruptLog
from streamflow.log import open_log
from streamflow.program.version import FORMAT
from streamflow.runtime import journal
from streamflow.store.rocks import RocksStoreFactory
from tests.audit.support import (
    AuditEnvironment,
    apply_events,
    convert_app,
    get_published_events,
    get_remote_requests,
    list_active_versions,
    make_event,
    run_until_idle,
)

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*.tar.xz"))
NEWER_FORMAT_MESSAGE = "has format 99, which needs a newer release"


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def sample_metadata(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "facts.json").read_text())


def is_subset(stored, actual):
    """Return whether ``actual`` contains ``stored``. A later release may add fields."""
    if isinstance(stored, dict):
        return all(is_subset(value, actual[name]) for name, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(actual) and all(map(is_subset, stored, actual))
    return stored == actual


def assert_sample_resumes(app, sample_metadata):
    for key, state in sample_metadata["states"].items():
        assert is_subset(state, to_json_compatible(app.state(key))), key
    assert [
        [letter.reason, letter.type] for letter in app.dead_letters() if letter.redriven
    ] == sample_metadata["letters"]
    assert [item.problem for item in app.replay() if item.events] in ([None], [None, None])
    assert {run["flow"] for run in app.runs()} == {"booking", "review", "parcel", "label"}
    replies = [
        make_event("ship.replies", key, {"id": item["id"], "result": {"code": 1}})
        for key, item in get_remote_requests(app).items()
    ]
    ends = [
        make_event("booking.paid", "booking"),
        make_event("review.check.decided", "review", {"approved": True}),
    ]
    summary = run_until_idle(app, *replies, *ends, make_event("order.placed", "open", {"total": 1}, id="e0"))
    assert list(app.runs()) == []
    assert [
        len(get_published_events(app, f"{flow}.completed"))
        for flow in ("booking", "review", "parcel", "label")
    ] == [1] * 4
    assert summary.dead_letters == len(sample_metadata["letters"])  # The stored redrives fail again.
    assert app.state("open")["timers"] == sample_metadata["states"]["open"]["timers"]


def produce_sample_records(producer, log, records):
    for record in records:
        key, value = (None if record[name] is None else b64decode(record[name]) for name in ("key", "value"))
        if (record["role"], key) == (
            "snapshots",
            journal.CHECKPOINT_ROW,
        ):  # The topics have been recreated.
            value = journal.encode_stored(
                msgspec.msgpack.decode(value) | {"identity": log.identity, "offset": 0}
            )
        headers = [(name, text and b64decode(text)) for name, text in record["headers"]]
        producer.produce(
            log.internal_topics[record["role"]], value, key, record["partition"], headers=headers
        )
    assert producer.flush(30) == 0


def test_current_release_has_stored_sample():
    assert f"{journal.RELEASE}.tar.xz" in [path.name for path in SAMPLES], "run python -m devkit.samples"


def test_sources_compile_to_stored_digest_in_stored_format(sample_metadata, tmp_path):
    app = AuditEnvironment(tmp_path).load_app(tmp_path / "app")
    with open_journal_reader(app.settings, app.version) as reader, reader.open_current_shard(0) as shard:
        stored = shard.program.version
    converted = version.convert_version(app.version, stored.bundle.format)
    assert app.version.bundle.format == FORMAT
    assert (converted.digest, converted.packed) == (stored.digest, stored.packed)
    assert app.version.has_same_sources(stored)


def test_embedded_sample_opens_and_resumes_runs(sample_metadata, tmp_path):
    app = AuditEnvironment(tmp_path).load_app(tmp_path / "app")
    assert_sample_resumes(app, sample_metadata["embedded"])
    assert ("order.cancelled", "open") in [
        (output["type"], output["key"]) for output in apply_events(app, advance="36501d")
    ]


def test_kafka_sample_opens_and_resumes_runs(sample_metadata, tmp_path, kafka):
    app = AuditEnvironment(tmp_path, kafka).load_app(
        tmp_path / "app", kafka={"bootstrap": kafka, "skip_lost_input": True}
    )
    producer = Producer({"bootstrap.servers": kafka})
    with open_log(app.settings, app.version) as log:
        produce_sample_records(producer, log, sample_metadata["kafka"]["records"])
        assert_sample_resumes(app, sample_metadata["kafka"])

        newer_headers = [(f"streamflow-{name}", value) for name, value in (("reason", "x"), ("format", "99"))]
        producer.produce(log.internal_topics["dead-letters"], b"", headers=newer_headers)
        producer.flush(30)
        with pytest.raises(CorruptLog, match=f"a dead letter {NEWER_FORMAT_MESSAGE}"):
            list(app.dead_letters())
        producer.produce(log.internal_topics["app"], b'{"format": 99}')
        producer.flush(30)
    with pytest.raises(CorruptLog, match=f"app {NEWER_FORMAT_MESSAGE}"):
        app.state("open")


@pytest.mark.parametrize("sample_metadata", SAMPLES[:1], ids=lambda path: path.name, indirect=True)
def test_journal_tail_of_first_release_recovers_upgrades_and_replays(sample_metadata, tmp_path, kafka):
    app = AuditEnvironment(tmp_path, kafka).load_app(
        tmp_path / "app", kafka={"bootstrap": kafka, "skip_lost_input": True}
    )
    records = [record for record in sample_metadata["kafka"]["records"] if record["role"] != "snapshots"]
    with open_log(app.settings, convert_app(app, 1).version) as log:
        produce_sample_records(Producer({"bootstrap.servers": kafka}), log, records)
    assert_sample_resumes(app, sample_metadata["kafka"])
    assert list_active_versions(app) == [(app.version.digest, [0, 1])]
    assert [item.problem for item in app.replay()] == [None, None]


def test_recovery_rejects_digest_mismatch_in_entry_of_any_release(sample_metadata, tmp_path):
    def change_digest(header):
        return msgspec.msgpack.encode(msgspec.msgpack.decode(header) | {"digest": 1})

    shutil.rmtree(tmp_path / "data" / "shard-0")
    with closing(sqlite3.connect(tmp_path / "data" / "log.sqlite", isolation_level=None)) as log:
        log.create_function("change_digest", 1, change_digest)
        log.execute("UPDATE journal SET header = change_digest(header)")
    with pytest.raises(
        CorruptLog, match=r"entry 1 of the journal replays to other outputs than streamflow 0\."
    ):
        apply_events(AuditEnvironment(tmp_path).load_app(tmp_path / "app"))


def set_newer_format(stored):
    return msgspec.msgpack.encode(msgspec.msgpack.decode(stored) | {"format": 99})


@pytest.mark.parametrize(
    ("row", "subject"), [(b"p", "a checkpoint"), (b"l", "the state store"), (b"m", "the state of shard 0")]
)
def test_newer_store_format_is_rejected_and_preserved(embedded, row, subject):
    app = embedded.load_app()
    apply_events(app, make_event("order.paid", "k"))
    with closing(
        RocksStoreFactory(8).open_store(embedded.directory / "data" / "shard-0", write_ahead=True)
    ) as store:
        store.write([(row, pack_value(unpack_value(store.get(row)) | {"format": 99}))])
    for action in (lambda: apply_events(app), lambda: app.state("k")):
        with pytest.raises(CorruptLog, match=f"{subject} {NEWER_FORMAT_MESSAGE}"):
            action()


def test_newer_log_entry_or_version_format_is_rejected(embedded):
    app = embedded.load_app()
    apply_events(app, make_event("order.paid", "k"))
    with closing(sqlite3.connect(embedded.directory / "data" / "log.sqlite", isolation_level=None)) as log:
        log.create_function("newer", 1, set_newer_format)
        log.execute("UPDATE journal SET header = newer(header)")
        with pytest.raises(CorruptLog, match=f"a journal entry {NEWER_FORMAT_MESSAGE}"):
            app.replay()
        log.execute("PRAGMA user_version = 99")
    process = embedded.run_command("history", "k")
    assert (process.returncode, f"log.sqlite {NEWER_FORMAT_MESSAGE}" in process.stderr) == (2, True)
    with pytest.raises(CorruptLog, match=NEWER_FORMAT_MESSAGE):
        version.restore_version(set_newer_format(app.version.packed))
