"""Tests contention on a few accounts and balances, on Kafka, while each of three workers is killed."""

import os
import random
import subprocess
import uuid
from collections import Counter
from contextlib import ExitStack

import msgspec

from devkit.polling import wait_until
from streamflow import App
from streamflow.records import InputEvent
from streamflow.runtime.inspection import scan_shared_entities
from tests.cli.processes import COMMAND
from tests.process.support import make_sequence, write_app

RUNS, WAVES = 10_000, 4
ACCOUNTS, LIMIT = ("a", "b", "c"), 5000
OWNERS, BALANCE = ("ann", "bob", "cy", "di"), 6000
CATALOG = {"models": {"card": {"fields": {"owner": "string", "balance": "number"}}}}
CARD = {"model_key": "card", "match": {"owner": "{{ input.owner }}"}, "amount": "{{ input.price }}"}
PROCESSES = {
    "issue": make_sequence({"type": "create_record", "model_key": "card", "fields": "{{ input }}"}),
    "buy": make_sequence(
        {
            "type": "reserve",
            "account_key": "{{ input.account }}",
            "amount": "{{ input.hold }}",
            "limit": LIMIT,
        },
        {"type": "consume_record_balance", **CARD},
        {"type": "branch", "condition": "input.keeps", "on_true": "n5"},
        {"type": "restore_record_balance", **CARD},
        {"type": "fail", "code": "returned"},
        {"type": "commit", "amount": "{{ input.use }}"},
    ),
}


def generate_order(rng):
    hold = rng.randint(1, 800)
    return {
        "account": rng.choice(ACCOUNTS),
        "owner": rng.choices(OWNERS, weights=(5, 3, 1, 1))[0],
        "hold": hold / 100,
        "use": rng.randint(0, hold) / 100,
        "price": rng.randint(1, 600) / 100,
        "keeps": rng.random() < 0.9,
    }


def convert_to_cents(amount):
    assert round(amount * 100) / 100 == amount
    return round(amount * 100)


def test_concurrent_runs_never_overdraw_and_totals_are_exact(kafka, tmp_path):
    name, rng = f"shop-{uuid.uuid4().hex[:8]}", random.Random(7)
    kafka_settings = {"bootstrap": kafka, "session_timeout": "6s"}
    directory = write_app(
        tmp_path / "app", PROCESSES, CATALOG, name=name, topics={"prefix": f"{name}."}, kafka=kafka_settings
    )
    app = App.load(directory, data_dir=str(tmp_path / "reader"))
    orders = {f"o{number}": generate_order(rng) for number in range(RUNS)}
    events = [InputEvent("buy", key, msgspec.json.encode(data)) for key, data in orders.items()]

    def list_outcomes():
        return [event for event in app.tail() if event.type in ("buy.completed", "buy.failed")]

    with ExitStack() as stack:

        def start_worker(number):
            # Static membership lets a restarted worker reclaim its shards before the session timeout.
            variables = os.environ | {"STREAMFLOW_KAFKA_INSTANCE_ID": f"worker-{number}"}
            command = [*COMMAND, "run", directory, "--data-dir", tmp_path / f"worker-{number}"]
            log = stack.enter_context((tmp_path / f"{number}.log").open("w"))
            worker = stack.enter_context(subprocess.Popen(command, env=variables, stderr=log))
            stack.callback(worker.kill)
            return worker

        app.send_all(
            InputEvent("issue", item, msgspec.json.encode({"owner": item, "balance": BALANCE}))
            for item in OWNERS
        )
        workers = [start_worker(number) for number in range(3)]
        wait_until(lambda: len(list(app.tail())) == len(OWNERS))
        size, unfinished = RUNS // WAVES, []
        for wave in range(WAVES):
            wait_until(lambda: all("is running" in log.read_text() for log in tmp_path.glob("*.log")))
            app.send_all(events[wave * size : (wave + 1) * size])
            if wave < len(workers):
                workers[wave].kill()
                workers[wave].wait()
                unfinished.append((wave + 1) * size - len(list_outcomes()))
                workers[wave] = start_worker(wave)
                wait_until(lambda wave=wave: len(list_outcomes()) > (wave + 0.5) * size)
        wait_until(lambda: len(list_outcomes()) >= RUNS)
        assert [worker.poll() for worker in workers] == [None] * 3

    outcomes = list_outcomes()
    assert all(unfinished), "each kill must catch runs in flight"
    assert sorted(event.key for event in outcomes) == sorted(orders)
    codes = Counter(event.data.get("code") for event in outcomes)
    assert set(codes) == {None, "insufficient_funds", "insufficient_balance", "returned"}
    bought = [orders[event.key] for event in outcomes if event.type == "buy.completed"]
    stored = {
        entity["part"]: entity["fields"] for entity in scan_shared_entities(app.settings, app.version, "")
    }
    assert not [part for part in stored if part.startswith("reservation/")]
    for account in ACCOUNTS:
        used = sum(convert_to_cents(item["use"]) for item in bought if item["account"] == account)
        assert (
            stored[f"account/{account}"]["held"],
            convert_to_cents(stored[f"account/{account}"]["committed"]),
        ) == (
            0,
            used,
        )
        assert used <= LIMIT * 100
    cards = {
        row["fields"]["owner"]: row["fields"] for part, row in stored.items() if part.startswith("record/")
    }
    for owner in OWNERS:
        paid = sum(convert_to_cents(item["price"]) for item in bought if item["owner"] == owner)
        assert convert_to_cents(cards[owner]["balance"]) == BALANCE * 100 - paid >= 0
    assert list(app.dead_letters()) == []
