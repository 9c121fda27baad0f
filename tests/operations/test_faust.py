"""Tests the Faust integration with a real Faust worker and broker."""

import json
import sys

from confluent_kafka import Producer

from streamflow import App
from tests.app import samples
from tests.operations.support import (
    consume_records,
    create_topics,
    produce_records,
    start_process,
    start_worker,
    write_app,
)

CHECKOUT = {
    "checkout.wiring.yaml": """
        hook: checkout
        steps:
          charge: {activity: payments.Charge, input: req}
          label: {activity: shipping.Label, input: {receipt: charge.receipt}}
        result: {charge: charge, label: label}
        """,
}
AGENTS = {
    "payments.py": """
        import os

        import faust

        from streamflow.faust import events, failure, serve

        NAME = os.environ["NAME"]
        app = faust.App(
            f"{NAME}-faust",
            broker=f"kafka://{os.environ['BROKER']}",
            web_enabled=False,
            topic_partitions=1,
            topic_disable_leader=True,
            stream_recovery_delay=0,
        )


        class Charge(faust.Record):
            amount: int


        class Receipt(faust.Record):
            receipt: str
            amount: int


        @app.agent(app.topic(f"{NAME}-charges", key_type=str, value_type=Charge))
        async def charge(charges):
            async for key, each in charges.items():
                print(f"charging {key}")
                if each.amount > 1000:
                    yield failure("card declined", 402, retryable=False)
                else:
                    yield Receipt(f"r-{key}", each.amount)


        @app.agent(app.topic(f"{NAME}-labels"))
        async def label(requests):
            async for body in requests:
                yield f"label for {body['receipt']}"


        @app.agent(events(app, f"{NAME}.checkout.completed"))
        async def completed(checkouts):
            async for key, result in checkouts.items():
                print(f"completed {key} {result['charge']['amount']}")


        serve(charge, f"{NAME}-requests", activity="payments.Charge")
        serve(label, f"{NAME}-requests", activity="shipping.Label")
        app.main()
        """,
}


def test_faust_agents_serve_activities_and_consume_events(kafka, tmp_path):
    remote = {"requests": "NAME-requests", "replies": "NAME-replies"}
    activities = {"payments.Charge": remote, "shipping.Label": remote}
    name = write_app(tmp_path / "app", CHECKOUT, kafka={"bootstrap": kafka}, remote_activities=activities)
    samples.write_app(tmp_path, AGENTS)
    topics = ("-requests", "-charges", "-labels", ".checkout", ".checkout.completed")
    create_topics(kafka, *(name + topic for topic in topics), partitions=1)

    # The aborted transaction simulates a worker that crashed during a commit.
    aborting = Producer({"bootstrap.servers": kafka, "transactional.id": f"{name}-dead"})
    aborting.init_transactions()
    aborting.begin_transaction()
    request = {
        "id": "0-0-0",
        "activity": "payments.Charge",
        "key": "aborted",
        "attempt": 1,
        "idempotency_key": "0",
    }
    aborting.produce(
        f"{name}-requests", json.dumps(request | {"reply_to": f"{name}-replies", "body": {"amount": 1}})
    )
    aborting.flush()
    aborting.abort_transaction()
    aborting.close()
    produce_records(kafka, f"{name}-requests", [("junk", b"{")])
    produce_records(kafka, f"{name}.checkout", [("o1", {"amount": 40}), ("o2", {"amount": 4000}), ("o3", {})])

    command = [sys.executable, "payments.py", "worker"]
    with (
        start_process(
            command, tmp_path / "faust.log", {"NAME": name, "BROKER": kafka}, cwd=tmp_path
        ) as faust,
        start_worker(tmp_path / "app") as running,
    ):
        faust.wait_until(lambda: "completed o1 40" in faust.read_log())
        running.wait_until(lambda: running.sum_metric("outcomes_total", flow="checkout") == 3)
    [completed] = consume_records(kafka, f"{name}.checkout.completed", 1)
    failed = {
        message.key(): json.loads(message.value())
        for message in consume_records(kafka, f"{name}.checkout.failed", 2)
    }
    assert json.loads(completed.value()) == {
        "charge": {"receipt": "r-o1", "amount": 40},
        "label": "label for r-o1",
    }
    assert failed[b"o2"] == {"code": "402", "message": "card declined", "step": "charge"}
    assert failed[b"o3"]["code"] == "400" and "amount" in failed[b"o3"]["message"]
    assert "charging o2" in faust.read_log() and "charging aborted" not in faust.read_log()
    assert not list(App.load(tmp_path / "app").dead_letters())
