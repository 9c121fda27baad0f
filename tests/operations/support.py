"""Test support: worker processes, their HTTP endpoints, and external Kafka producers and consumers."""

import json
import os
import re
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
import uuid
from contextlib import closing, contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from devkit.polling import TIMEOUT_S, wait_until
from tests.app import samples as app_samples
from tests.cli.processes import COMMAND

REPOSITORY_ROOT = Path(__file__).parents[2]
CHART = REPOSITORY_ROOT / "helm/streamflow"

TALLY = {
    "schema.yaml": "name: tally\ninitial_state: open\nstates: [open]\npins: {inputs: {events: [added]}}",
    "entities.yaml": "tally: {total: {type: integer, initial: 0}}",
    "nodes.yaml": """
        tally:
          event_handlers:
            added:
              data_accumulation:
                writes: [{target_field: total, expression: entity.total + payload.n}]
              emit: {event: totalled, fields: {total: entity.total}}
        """,
}

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def make_unique_name(stem):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def write_app(directory, files, **settings):
    """Writes an app with a unique name and topic prefix, and returns the name, which replaces NAME in `settings`."""
    name = settings.pop("name", None) or make_unique_name("ops")
    settings = {"name": name, "shards": 2, **settings}
    settings["topics"] = {"prefix": "NAME.", **settings.get("topics", {})}
    app_samples.write_app(directory, files)
    (directory / "streamflow.yaml").write_text(json.dumps(settings, default=str).replace("NAME", name))
    return name


def http_get(url, **headers):
    """Returns the status and body. The status is `None` if the connection fails."""
    try:
        with _opener.open(urllib.request.Request(url, headers=headers), timeout=TIMEOUT_S) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


class RunningProcess:
    def __init__(self, process, log, url=None):
        self.process, self.read_log, self.url = process, log.read_text, url

    def wait_until(self, condition):
        def check_alive():
            assert self.process.poll() is None, self.read_log()

        result = wait_until(condition, check_alive=check_alive, get_details=self.read_log)
        check_alive()
        return result

    def get_probe_status(self, path):
        return http_get(self.url + path)[0]

    def get_status(self):
        return json.loads(http_get(f"{self.url}/status")[1])

    def get_metric_samples(self, name, **labels):
        families = text_string_to_metric_families(http_get(f"{self.url}/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return [
            candidate
            for candidate in samples
            if candidate.name == f"streamflow_{name}" and labels.items() <= candidate.labels.items()
        ]

    def sum_metric(self, name, **labels):
        return sum(sample.value for sample in self.get_metric_samples(name, **labels))

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT_S) == 0, self.read_log()


@contextmanager
def start_process(command, log, env=None, **options):
    with log.open("w") as out:
        started = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=out, env={**os.environ, **(env or {})}, **options
        )
    try:
        yield RunningProcess(started, log)
    finally:
        if started.poll() is None:
            for member in [*psutil.Process(started.pid).children(), started]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        started.wait()


@contextmanager
def start_worker(directory, *arguments, env=None):
    command = [*COMMAND, "run", directory, "--monitor", "0", *arguments]
    with start_process(command, directory.parent / f"{make_unique_name('worker')}.log", env) as running:
        running.url = running.wait_until(
            lambda: re.search(r"health at (http://[0-9.:]+)", running.read_log())
        )[1]
        yield running


def create_topics(bootstrap, *topics, partitions=2, **config):
    admin = AdminClient({"bootstrap.servers": bootstrap})
    for future in admin.create_topics(
        [NewTopic(name, partitions, config=config) for name in topics]
    ).values():
        future.result()


@cache
def _get_producer(bootstrap, partitioner):
    return Producer(
        {
            "bootstrap.servers": bootstrap,
            "partitioner": partitioner,
            "enable.idempotence": True,
            "log_level": 0,
            "topic.metadata.refresh.fast.interval.ms": 10,
        }
    )


def produce_records(bootstrap, topic, records, partitioner="murmur2"):
    """Produces `records`, which are key-value pairs. A value that is not bytes is encoded as JSON."""
    producer = _get_producer(bootstrap, partitioner)
    for key, value in records:
        content = value if isinstance(value, bytes | None) else json.dumps(value)
        producer.produce(topic, content, key)
    assert producer.flush(TIMEOUT_S) == 0


def consume_records(bootstrap, topic, count):
    """Returns at least `count` committed records from the start of `topic`."""
    config = {"bootstrap.servers": bootstrap, "group.id": make_unique_name("reader"), "fetch.wait.max.ms": 20}
    with closing(Consumer(config | {"enable.auto.commit": False})) as consumer:
        partitions = wait_until(lambda: consumer.list_topics(timeout=TIMEOUT_S).topics.get(topic)).partitions
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
        messages = []
        wait_until(
            lambda: (
                messages.extend(message for message in consumer.consume(10_000, 0.1) if not message.error())
                or len(messages) >= count
            )
        )
        return messages


@contextmanager
def start_web_server(handle_request, certificate=None):
    """Yields the URL of a server whose `handle_request(request, body)` returns a status and a JSON value."""

    class Handler(BaseHTTPRequestHandler):
        def send_json_response(self):
            status, value = handle_request(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            body = b"" if value is None else json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = send_json_response

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
