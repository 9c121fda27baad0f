"""Tests of a worker on the embedded log."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from random import Random
from uuid import UUID

import pytest

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import get_now_ms
from devkit.chaos.load import LoadGenerator
from devkit.chaos.model import Model
from devkit.polling import TIMEOUT_S, wait_until
from streamflow import App
from streamflow._core.base.records import unpack_records
from streamflow.durations import format_time, parse_time
from streamflow.errors import StreamflowError
from streamflow.log import open_log
from streamflow.records import InputEvent
from streamflow.runtime.client import Client
from streamflow.runtime.clock import Clock
from streamflow.runtime.worker import Worker
from streamflow.store.rocks import RocksStoreFactory
from tests.app.samples import write_app
from tests.cli.processes import parse_json_lines, run_streamflow
from tests.faults.helpers import MINUTE_MS, ORDERS, build_fault_command


def run_worker_until_idle(app, minutes_ago=0):
    clock = Clock(read_wall_ms=lambda: get_now_ms() - minutes_ago * MINUTE_MS)
    return Worker(app.settings, app.version, app.activities, clock=clock).run(until_idle=True)


@contextmanager
def run_worker_in_thread(app, read_wall_ms=get_now_ms):
    worker = Worker(app.settings, app.version, app.activities, clock=Clock(read_wall_ms))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.run)
        try:
            wait_until(lambda: worker.get_status()["ready"] or running.done())
            yield worker
        finally:
            worker.stop()
            running.result()


def send_load(app, model, load, count):
    inputs, time_ms = load.generate_inputs(count), get_now_ms() - MINUTE_MS
    for record in inputs:
        model.record_input(record, time_ms)
    app.send_all(InputEvent(record.type, record.key, record.value, time_ms) for record in inputs)


@pytest.mark.parametrize("fault", ["before_embedded_commit", "after_embedded_commit", "before_store_write"])
def test_kill_during_commit_publishes_each_output_once(tmp_path, fault):
    app, model = App.load(APP_DIRECTORY, data_dir=str(tmp_path)), Model()
    load = LoadGenerator(
        Random(1), {"tally": 9, "order": 1, "review": 1, "quote": 1, "broken": 1}, 9, both_topics=True
    )
    command = [
        sys.executable,
        "-m",
        *build_fault_command(f"kill_{fault}", 3),
        "run",
        APP_DIRECTORY,
        "--data-dir",
        tmp_path,
    ]
    with subprocess.Popen(
        command, cwd=APP_DIRECTORY.parents[2], env=os.environ | {"STREAMFLOW_CHECKPOINT": "50ms"}
    ) as worker:
        wait_until(lambda: send_load(app, model, load, 20) or worker.poll())
    assert worker.returncode == -signal.SIGKILL
    run_worker_until_idle(app, minutes_ago=-1)  # The clock is past every deadline.
    for event in app.tail():
        model.record_output(event.type, event.key, event.data, parse_time(event.time))
    for letter in app.dead_letters():
        model.record_dead_letter(letter.key.decode(), letter.value)
    assert model.collect_problems() == []


@pytest.mark.parametrize("removed", range(6))
def test_crash_during_store_deletion_on_first_start_loses_no_data(tmp_path, monkeypatch, removed):
    app, unlink, left = App.load(APP_DIRECTORY, data_dir=str(tmp_path)), os.unlink, iter(range(removed))

    def unlink_or_exit(*arguments, **options):
        if next(left, None) is None:
            raise SystemExit
        unlink(*arguments, **options)

    app.send("tally.left", "k", {"n": 1})
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "unlink", unlink_or_exit)
        run_worker_until_idle(app)
    run_worker_until_idle(app)
    assert app.state("k")["fields"] == {"count": 1}
    assert [directory.name for directory in tmp_path.glob("shard-*")] == ["shard-0"]


def test_worker_serves_events_calls_and_queries_and_locks_its_directory(tmp_path):
    app = App.load(APP_DIRECTORY, data_dir=str(tmp_path))
    with run_worker_in_thread(app) as worker:
        client = Client(worker.log)
        app.send("tally.left", "k", {"n": 1})
        assert client.get_state("k").result(TIMEOUT_S)["fields"] == {"count": 1}
        assert client.call_flow(InputEvent("sale", "s", b'{"n":3}')).result(TIMEOUT_S).body == {"n": 3}
        assert app.state("k")["fields"] == {"count": 1}
        with pytest.raises(StreamflowError, match="is locked by another worker"):
            run_worker_until_idle(app)


def test_worker_continues_after_clock_regression(tmp_path):
    app, ahead_ms = App.load(APP_DIRECTORY, data_dir=str(tmp_path)), 60 * MINUTE_MS
    with run_worker_in_thread(app, lambda: get_now_ms() + ahead_ms):
        for n in (1, 2, 3):
            app.send("tally.left", "k", {"n": n})
            wait_until(lambda n=n: [event.data["count"] for event in app.tail()][-1:] == [n])
            ahead_ms = 0


def test_worker_detects_clock_regression_during_a_step(tmp_path, monkeypatch):
    app = App.load(APP_DIRECTORY, data_dir=str(tmp_path))
    ahead_ms = 60 * MINUTE_MS
    report_commit = Worker._report_commit

    def move_clock_back(*arguments):
        nonlocal ahead_ms
        ahead_ms = 0
        report_commit(*arguments)

    monkeypatch.setattr(Worker, "_report_commit", move_clock_back)
    with run_worker_in_thread(app, lambda: get_now_ms() + ahead_ms) as worker:
        wait_until(lambda: worker.tasks[0].recovery_count)
        app.send("tally.left", "k", {"n": 1})
        wait_until(lambda: [event.data["count"] for event in app.tail()] == [1])


def test_entity_size_limit_fails_only_the_offending_event(tmp_path):
    handler = {
        "data_accumulation": {
            "writes": [{"target_field": "text", "expression": "entity.text + payload.text"}]
        },
        "emit": {"event": "grown"},
    }
    files = {
        "schema.yaml": "initial_state: open\nstates: [open]",
        "entities.yaml": "note: {text: text}",
        "nodes.yaml": json.dumps({"notes": {"event_handlers": {"grow": handler}}}),
    }
    write_app(tmp_path / "app", files)
    app = App.load(tmp_path / "app", data_dir=str(tmp_path / "data"))
    data = json.dumps({"text": "x" * 10_000}).encode()
    app.send_all(
        [*(InputEvent("grow", "large", data) for _ in range(105)), InputEvent("grow", "small", data)]
    )
    run_worker_until_idle(app)
    [letter] = app.dead_letters()
    assert (letter.reason, letter.key, letter.value) == ("limit", b"large", data)
    assert [event.key for event in app.tail()] == ["large"] * 104 + ["small"]
    assert len(app.state("large")["fields"]["text"]) == 104 * 10_000


def read_rocksdb_options(directory):
    text = max(directory.glob("OPTIONS-*")).read_text()
    return dict(line.strip().split("=", 1) for line in text.splitlines() if "=" in line)


@pytest.mark.parametrize("shards", [4, 64])
def test_stores_reopen_with_same_options_and_share_memory_budget(tmp_path, shards):
    def open_stores():
        store_factory = RocksStoreFactory(64, shards)
        return [store_factory.open_store(tmp_path / str(index)) for index in range(shards)]

    for store in open_stores():
        with closing(store):
            store.write([(b"%d" % n, os.urandom(1000)) for n in range(200)])
    first, stores = read_rocksdb_options(tmp_path / "0"), open_stores()
    assert read_rocksdb_options(tmp_path / "0") == first
    assert "bloomfilter" in first["filter_policy"].lower()

    def get_block_cache_usage(store):
        return store._database.property_int_value("rocksdb.block-cache-usage")

    before = get_block_cache_usage(stores[0])
    assert len(list(stores[-1].scan(b"0", b"z"))) == 200
    assert get_block_cache_usage(stores[0]) == get_block_cache_usage(stores[-1]) > before
    capacity = stores[0]._database.property_int_value("rocksdb.block-cache-capacity")
    assert (
        capacity + shards * int(first["write_buffer_size"]) * int(first["max_write_buffer_number"])
        <= 64 << 20
    )
    for store in stores:
        store.close()


def test_recurring_timer_fires_once_after_downtime_and_keeps_its_schedule(tmp_path):
    write_app(tmp_path / "app", {path.name: path.read_text() for path in ORDERS.glob("*.yaml")})
    policy = "{largest_total: 100, payment_minutes: 600, reminder_minutes: 1, shipping_hours: 1}"
    (tmp_path / "app" / "policy.yaml").write_text(policy)
    app, placed_ms = (
        App.load(tmp_path / "app", data_dir=str(tmp_path / "data")),
        get_now_ms() - 60 * MINUTE_MS - 5000,
    )
    app.send_all([InputEvent("order.placed", "o", b'{"total":1}', placed_ms)])
    run_worker_until_idle(app, minutes_ago=60)
    run_worker_until_idle(app)
    assert [event.data["reminder"] for event in app.tail() if event.type == "payment.reminder"] == [1]
    assert app.state("o")["timers"][0]["due"] == format_time(placed_ms + 61 * MINUTE_MS)


def test_replay_in_another_process_reproduces_outputs_and_ids_without_side_effects(tmp_path, monkeypatch):
    older = {
        str(path.relative_to(APP_DIRECTORY)): path.read_text()
        for path in APP_DIRECTORY.rglob("*.*")
        if path.suffix != ".pyc"
    }
    older["flows/quote.yml"] = older["flows/quote.yml"].replace(
        "[result -> output.body]", "[result -> output.body, 'f:uuid() -> output.body.id']"
    )
    older["activities.py"] = (
        older["activities.py"]
        .replace("{ctx.idempotency_key}", "{ctx.request.run}")
        .replace("def draw(body: Body) -> Body:", 'def draw(body, ctx):\n    record_effect("draw", ctx)')
    )
    # A remote call's idempotency key is an output, which `replay` checks.
    older["streamflow.yaml"] = "remote_activities: {courier: {requests: asked, replies: told, timeout: 1h}}"
    older["ship.wiring.yaml"] = "hook: ship\nsteps: {sent: {activity: courier, input: {n: req.n}}}"
    newer = older | {"nodes.yaml": older["nodes.yaml"].replace("entity.count + 1", "entity.count + 100")}
    data, effects = str(tmp_path / "data"), tmp_path / "effects"
    monkeypatch.setenv("CHAOS_EFFECTS", str(effects))
    kinds = ["tally", "sale", "booking", "quote", "review", "ship"]
    load = LoadGenerator(Random(2), dict.fromkeys(kinds, 1), 1, both_topics=True)
    for name, files in {"older": older, "newer": newer}.items():
        write_app(tmp_path / name, files)
        app = App.load(tmp_path / name, data_dir=data)
        send_load(app, Model(), load, 100)
        run_worker_until_idle(app)
    events, performed = list(app.tail()), effects.read_text()
    calls = [line.split() for line in performed.splitlines()]
    assert {activity for activity, *_ in calls} >= {"hold", "charge", "read", "stamp", "draw"}
    with open_log(app.settings, app.version) as log:
        published = [
            record for _, records in log.read_packed_outputs(0) for record in unpack_records(records)
        ]
    keys = [json.loads(record.value)["idempotency_key"] for record in published if record.type == "asked"]
    assert len(set(keys)) == len(keys) > 1

    def run_in_subprocess(command, *arguments):
        other = os.environ | {"PYTHONHASHSEED": "25", "STREAMFLOW_MEMORY_CACHE_MB": "1"}
        done = run_streamflow(
            command, tmp_path / "newer", *arguments, "--data-dir", data, "--json", env=other
        )
        assert effects.read_text() == performed
        assert done.returncode == 0, done.stderr
        return parse_json_lines(done.stdout)

    def read_history(key):
        entries = run_in_subprocess("history", key)
        assert [(record["type"], record["data"]) for record in entries if record["kind"] == "emit"] == [
            (event.type, event.data) for event in events if event.key == key
        ]
        return entries

    [shard] = run_in_subprocess("replay")
    assert (shard["whole"], shard["emitted"], shard["differing"]) == (True, len(published), 0)

    # The last quote and the last sale are checked because their ids depend on all earlier input.
    quotes = [event for event in events if event.type == "quote.completed"]
    assert len({UUID(quote.data["id"]) for quote in quotes}) == len(quotes) > 1
    read_history(quotes[-1].key)
    sale = [key for activity, key, *_ in calls if activity == "charge"][-1]
    assert [
        [record["activity"], sale, record["run"]] for record in read_history(sale) if record["kind"] == "call"
    ] == [call for call in calls if call[1] == sale]

    *_, fields = (record["fields"] for record in read_history("tally-0") if record["kind"] == "change")
    assert fields == app.state("tally-0")["fields"]
    assert 0 < fields["count"] % 100 < 100 < fields["count"]
