"""Tests authentication, ACLs, registry outages and health probes on a broker with TLS, SASL and an authorizer."""

import json
import signal
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from io import BytesIO

import fastavro
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from devkit.polling import wait_until
from streamflow import App, StreamflowError
from streamflow.config.settings_loader import load_settings
from streamflow.findings import Findings
from streamflow.log.kafka.clients import ClientFactory
from streamflow.log.kafka.topics import TopicAdmin
from streamflow.settings import Kafka, Settings
from tests.cli.processes import parse_json_lines, run_streamflow, to_json_lines
from tests.operations.registry import FakeSchemaRegistry
from tests.operations.support import (
    TALLY,
    consume_records,
    create_topics,
    produce_records,
    start_web_server,
    start_worker,
    write_app,
)

pytestmark = pytest.mark.kafka

TOKEN_LIFETIME_S = 4


def make_added_records(count):
    return [(f"k{n % 5}", {"n": 1}) for n in range(count)]


def get_totals_by_key(messages):
    """Returns each key's totals in publication order."""
    totals = {}
    for message in messages:
        totals.setdefault(message.key().decode(), []).append(json.loads(message.value())["total"])
    return totals


def connect_admin(directory, kafka):
    write_app(directory, TALLY, kafka=kafka)
    findings = Findings()
    settings, _ = load_settings(directory, findings)
    assert not list(findings)
    return TopicAdmin(ClientFactory(settings))


# Authentication


def test_security_settings_apply_to_all_commands_and_password_is_not_stored(secured, tmp_path):
    app = tmp_path / "app"
    name = write_app(app, TALLY, kafka=secured.scram, monitor={"log_level": "debug"})
    events = to_json_lines(
        {"type": "added", "key": "a", "data": {"n": 2}}, {"type": "added", "key": "a", "data": []}
    )
    result = [
        run_streamflow("send", app, "-", input=events),
        run_streamflow("run", app, "--until-idle"),
    ]
    readers = [("tail", app, "--no-follow"), ("state", app, "a"), ("dlq", "list", app), ("doctor", app)]
    with ThreadPoolExecutor() as pool:
        result += pool.map(lambda command: run_streamflow(*command), readers)
    assert [entry.returncode for entry in result] == [0] * 6, [entry.stderr for entry in result]
    assert [event["data"] for event in parse_json_lines(result[2].stdout)] == [{"total": 2}]
    assert parse_json_lines(result[3].stdout)[0]["fields"] == {"total": 2}
    assert [letter["reason"] for letter in parse_json_lines(result[4].stdout)] == ["EXPRESSION"]

    stored = [
        message.value() or b""
        for role in ("journal", "snapshots")
        for message in consume_records(secured.open, f"{name}.{role}", 4)
    ]
    stored += [file.read_bytes() for file in (app / ".streamflow").rglob("*") if file.is_file()]
    stored += [(entry.stdout + entry.stderr).encode() for entry in result]
    assert any(b"payload.n" in entry for entry in stored)
    assert not any(secured.password.encode() in entry for entry in stored)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "scram-sha-512"])
def test_each_sasl_mechanism_authenticates(secured, tmp_path, mechanism):
    kafka = secured.kafka(mechanism=mechanism, username="app", password=f"{secured.password}\n")
    assert connect_admin(tmp_path, kafka).describe_topics(["nothing"]) == {}


def test_client_certificate_authenticates(secured, certificates, tmp_path):
    (tmp_path / "tls").symlink_to(certificates)
    certificate_settings = {"certificate_file": "tls/client.crt", "key_file": "tls/client.key"}
    assert (
        connect_admin(
            tmp_path, secured.kafka("SSL", **certificate_settings, key_password=secured.password)
        ).describe_topics(["nothing"])
        == {}
    )
    with pytest.raises(StreamflowError, match="settings are not valid") as raised:
        connect_admin(tmp_path, secured.kafka("SSL", **certificate_settings, key_password="not-that-one"))
    assert "not-that-one" not in str(raised.value)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_wrong_password_fails_immediately_and_is_redacted(secured, tmp_path, mechanism):
    kafka = secured.kafka(mechanism=mechanism, username="app", password="${PASSWORD}")
    # The test times out if the worker waits for this connect_timeout.
    write_app(tmp_path, TALLY, kafka=kafka | {"connect_timeout": "4m"}, monitor={"log_level": "debug"})
    result = run_streamflow("run", tmp_path, env={"PASSWORD": "wrong-horse-1234"})
    assert result.returncode == 2
    assert "check the mechanism and the credentials under kafka.security" in result.stderr
    assert "wrong-horse" not in result.stdout + result.stderr


def test_connection_errors_name_the_setting(secured, certificates, tmp_path):
    login = {"mechanism": "PLAIN", "username": "app", "password": secured.password}
    cases = [
        (secured.kafka(**login, ca_file=certificates / "stranger.crt"), "check kafka.security.ca_file"),
        (secured.kafka(**login, ca_file="gone.pem"), r"cannot read kafka.security.ca_file \(.*gone.pem\)"),
        (secured.kafka(mechanism="PLAIN", username="app"), "STREAMFLOW_KAFKA_SECURITY_PASSWORD"),
        (secured.kafka(mechanism="OAUTHBEARER"), "needs kafka.security.token_url"),
        (secured.kafka("SSL"), "set kafka.security.certificate_file"),
        (secured.kafka(), "match the listener"),
        (secured.kafka(ca_file=None), "match the listener"),
        (secured.kafka("PLAINTEXT"), "match the listener"),
    ]

    def assert_connection_fails(number, case):
        with pytest.raises(StreamflowError, match=case[1]):
            connect_admin(
                tmp_path / str(number), case[0] | {"connect_timeout": "30s" if "_file" in case[1] else "3s"}
            )

    with ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(assert_connection_fails, range(len(cases)), cases))


def test_invalid_property_error_redacts_secrets():
    properties = {"sasl.password": "hush-hush", "security.protocol": "hush-hush"}
    with pytest.raises(StreamflowError, match=r'"\*\*\*" for configuration property "security.protocol"'):
        ClientFactory(Settings("app", ".", kafka=Kafka(properties=properties))).create_client(Producer)


def issue_token(issued):
    now = time.time()
    parts = [{"alg": "none"}, {"sub": "app", "iat": int(now) - 1, "exp": int(now) + TOKEN_LIFETIME_S + 1}]
    issued.append(
        "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)
    )
    return issued[-1]


@contextmanager
def serve_token_endpoint(_, issued):
    def handle_request(request, body):
        known = request.headers["Authorization"] == "Basic " + b64encode(b"orders:client-hush").decode()
        return (200, {"access_token": issue_token(issued)}) if known else (401, {"error": "invalid_client"})

    with start_web_server(handle_request) as url:
        yield {"token_url": f"{url}/token", "client_id": "orders", "client_secret": "client-hush"}


@contextmanager
def maintain_token_file(directory, issued):
    def renew_token():
        (directory / "next").write_text(issue_token(issued) + "\n")
        (directory / "next").replace(directory / "token")

    def renew_periodically():
        while not stopped.wait(0.5):
            renew_token()

    stopped = threading.Event()
    renew_token()
    threading.Thread(target=renew_periodically).start()
    try:
        yield {"token_file": directory / "token"}
    finally:
        stopped.set()


def test_token_expiry_loses_no_events(secured, tmp_path):
    issued, workers, sent = [], {}, 0
    with ExitStack() as stack:
        for tokens in (serve_token_endpoint, maintain_token_file):
            directory, security = tmp_path / tokens.__name__, stack.enter_context(tokens(tmp_path, issued))
            name = write_app(directory, TALLY, kafka=secured.kafka(mechanism="OAUTHBEARER", **security))
            workers[name] = stack.enter_context(start_worker(directory))
        for running in workers.values():
            running.wait_until(lambda running=running: running.get_probe_status("/readyz") == 200)
        all_expired = time.monotonic() + TOKEN_LIFETIME_S + 1.5
        while time.monotonic() < all_expired:
            for name in workers:
                produce_records(secured.open, f"{name}.added", make_added_records(5))
            sent += 1
            time.sleep(0.1)
        for name, running in workers.items():
            running.wait_until(lambda running=running: running.sum_metric("events_total") >= 5 * sent)
            expected = {f"k{n}": list(range(1, sent + 1)) for n in range(5)}
            assert get_totals_by_key(consume_records(secured.open, f"{name}.totalled", 5 * sent)) == expected
            assert not any(secret in running.read_log() for secret in ["client-hush", *issued])


def test_wrong_client_secret_is_reported_and_redacted(secured, tmp_path):
    with (
        serve_token_endpoint(tmp_path, []) as security,
        pytest.raises(StreamflowError, match="invalid_client") as raised,
    ):
        connect_admin(
            tmp_path, secured.kafka(mechanism="OAUTHBEARER", **security | {"client_secret": "wrong-hush"})
        )
    assert "wrong-hush" not in str(raised.value)


# Authorization


def grant_acls(bootstrap, *acls):
    bindings = [
        AclBinding(
            ResourceType[kind],
            name.rstrip("*"),
            ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL,
            "User:guest",
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        for kind, name, operations in acls
        for operation in operations.split()
    ]
    admin = AdminClient({"bootstrap.servers": bootstrap})
    for future in admin.create_acls(bindings).values():
        future.result()


def run_doctor(app):
    result = run_streamflow("doctor", app, "--json")
    return result.returncode, {
        row["subject"]: row for row in parse_json_lines(result.stdout) if row["level"] != "ok"
    }


def test_doctor_reports_missing_acls_and_documented_acls_suffice(secured, tmp_path):
    app = tmp_path / "app"
    guest = secured.kafka(mechanism="PLAIN", username="guest", password=secured.password)
    name = write_app(app, TALLY, kafka=guest, topics={"prefix": "in-NAME."})
    inputs, outputs = f"in-{name}.added", f"in-{name}.totalled"
    create_topics(secured.open, inputs, outputs)
    grant_acls(secured.open, ("TOPIC", f"{name}.*", "DESCRIBE"), ("TOPIC", inputs, "WRITE"))

    code, problems = run_doctor(app)
    assert code == 1
    assert problems[f"group {name}"]["fix"] == f"allow Read on the group {name}"
    assert problems["transactions"]["fix"].endswith(f"with the prefix {name}-")
    assert problems[f"topic {inputs}"]["fix"] == f"allow Read on the topic {inputs}"
    assert problems[f"topic {outputs}"]["fix"] == f"allow Write on the topic {outputs}"
    assert "--partitions 2" in problems[f"topic {name}.snapshots"]["fix"]
    assert "--config cleanup.policy=compact" in problems[f"topic {name}.snapshots"]["fix"]

    grant_acls(
        secured.open,
        ("GROUP", name, "READ"),
        ("TRANSACTIONAL_ID", f"{name}-*", "WRITE"),
        ("TOPIC", f"{name}.*", "READ WRITE DELETE CREATE DESCRIBE_CONFIGS"),
        ("TOPIC", inputs, "READ"),
        ("TOPIC", outputs, "WRITE"),
    )
    wait_until(lambda: run_doctor(app) == (0, {}))
    produce_records(secured.open, inputs, make_added_records(5))
    result = run_streamflow("run", app, "--until-idle")
    assert (
        "5 events" in result.stderr and "could not" not in result.stderr and "recovering" not in result.stderr
    )
    assert len(consume_records(secured.open, outputs, 5)) == 5


# Schema registry outages

DEADLINE = {
    "schema.yaml": """
        name: orders
        initial_state: new
        states: [new, waiting, paid, cancelled]
        pins: {inputs: {events: [placed, paid]}}
        """,
    "nodes.yaml": """
        orders:
          timers:
            - {id: deadline, event: late, delay: 4s, start_on: "state:waiting", cancel_on: "state:paid"}
          event_handlers:
            placed: {advances_to: waiting}
            paid:
              advances_to: paid
              emit: {event: confirmed, fields: {n: payload.n}}
            late: {advances_to: cancelled}
        """,
}
PAYMENT = {"type": "record", "name": "Payment", "fields": [{"name": "n", "type": "int"}]}


def encode_payment(schema_id, n):
    out = BytesIO()
    fastavro.schemaless_writer(out, PAYMENT, {"n": n})
    return b"\0" + schema_id.to_bytes(4) + out.getvalue()


def test_input_and_timers_wait_for_the_registry_and_an_unknown_id_is_one_dead_letter(
    secured, certificates, tmp_path
):
    registry = FakeSchemaRegistry(login="orders:registry-hush")
    known = registry.register_schema("payments-value", PAYMENT)
    registry.is_unavailable = True
    with start_web_server(registry, certificates / "server.pem") as url:
        name = write_app(
            tmp_path / "app",
            DEADLINE,
            shards=1,
            kafka=secured.scram,
            schema_registry={
                "url": url,
                "username": "orders",
                "password": "registry-hush",
                "ca_file": certificates / "ca.crt",
            },
            topics={"bindings": {"NAME-payments": {"events": ["paid"], "format": "avro"}}},
        )
        with start_worker(tmp_path / "app") as running:
            running.wait_until(lambda: running.get_probe_status("/readyz") == 200)
            produce_records(secured.open, f"{name}.placed", [("o1", {}), ("unpaid", {})])
            running.wait_until(lambda: running.sum_metric("events_total") == 2)
            values = [
                encode_payment(known, 1),
                encode_payment(999, 2),
                encode_payment(known, 3),
                encode_payment(known, 4),
            ]
            produce_records(secured.open, f"{name}-payments", [("o1", value) for value in values])

            running.wait_until(lambda: running.sum_metric("timer_overdue_seconds") > 0.5)
            assert running.sum_metric("timers_fired_total") == 0
            assert (running.sum_metric("events_total"), running.sum_metric("lag_records")) == (2, 4)
            assert running.sum_metric("registry_unavailable") == 1
            assert running.get_probe_status("/healthz") == 200
            assert "HTTP 503" in running.get_status()["workers"][0]["input_waits"]

            registry.is_unavailable = False
            running.wait_until(
                lambda: running.sum_metric("events_total") == 6 and running.sum_metric("timers_fired_total")
            )
            assert running.sum_metric("registry_unavailable") == 0
            running.stop()
        app = App.load(tmp_path / "app")
        published = [(event.type, event.key, event.data) for event in app.tail()]
        [letter] = app.dead_letters()
    assert sorted(published, key=lambda event: event[0]) == [
        *(("confirmed", "o1", {"n": n}) for n in (1, 3, 4)),
        ("late", "unpaid", {}),
    ]
    assert (letter.reason, letter.value, letter.topic, letter.offset, letter.type) == (
        "unknown_schema",
        values[1],
        f"{name}-payments",
        1,
        "",
    )
    assert "registry-hush" not in running.read_log()


# Health

FREEZING = {
    "freeze.wiring.yaml": "hook: freeze\nsteps: {held: {activity: hold, input: {file: req.file}}}",
    "activities.py": """
        import os
        import time

        from streamflow import activity


        @activity(pure=True)
        def hold(body: dict):
            while os.path.exists(body["file"]):
                time.sleep(0.02)
        """,
}


def get_probe_statuses(running):
    return running.get_probe_status("/healthz"), running.get_probe_status("/readyz")


def test_slow_restore_is_live_but_not_ready_and_shows_progress(secured, tmp_path):
    name = write_app(
        tmp_path / "app", TALLY, shards=1, kafka=secured.scram, monitor={"frozen_after": "1500ms"}
    )
    create_topics(secured.open, f"{name}.added", partitions=1)
    produce_records(secured.open, f"{name}.added", [(f"k{n}", {"n": 1}) for n in range(300)])
    assert run_streamflow("run", tmp_path / "app", "--until-idle").returncode == 0

    # An open transaction blocks read_committed consumers, so the restore lasts until the test aborts it.
    blocker = Producer({"bootstrap.servers": secured.open, "transactional.id": f"{name}-blocker"})
    blocker.init_transactions()
    blocker.begin_transaction()
    for n in range(300):
        blocker.produce(f"{name}.snapshots", b"never committed", str(n))
    blocker.flush()

    with start_worker(tmp_path / "app", "--data-dir", tmp_path / "empty") as running:
        running.wait_until(lambda: running.sum_metric("restore_progress_ratio") > 0)
        time.sleep(2.5)
        assert get_probe_statuses(running) == (200, 503)
        [shard] = running.get_status()["workers"][0]["shards"]
        assert shard["phase"] == "restoring"
        assert 300 <= shard["progress"]["done"] <= shard["progress"]["total"] - 300
        assert 0.4 < running.sum_metric("restore_progress_ratio") < 0.6

        blocker.abort_transaction()
        blocker.close()
        running.wait_until(lambda: get_probe_statuses(running) == (200, 200))
        assert running.sum_metric("entities", state="open") == 300


def test_idle_worker_is_healthy_and_blocked_worker_fails_liveness(secured, tmp_path):
    name = write_app(tmp_path / "app", FREEZING, kafka=secured.scram, monitor={"frozen_after": "1500ms"})
    block_file = tmp_path / "ice"
    block_file.touch()
    with start_worker(tmp_path / "app") as running:
        running.wait_until(lambda: get_probe_statuses(running) == (200, 200))
        time.sleep(3)
        assert get_probe_statuses(running) == (200, 200)

        produce_records(secured.open, f"{name}.freeze", [("k", {"file": str(block_file)})])
        running.wait_until(lambda: get_probe_statuses(running) == (503, 503))
        assert running.get_status()["workers"][0]["state"] == "frozen"
        assert running.sum_metric("worker_quiet_seconds") > 1.5

        block_file.unlink()
        running.wait_until(lambda: get_probe_statuses(running) == (200, 200))
        running.process.send_signal(signal.SIGTERM)
        assert running.process.wait(60) == 0
