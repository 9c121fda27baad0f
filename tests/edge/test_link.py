"""Tests a cloud worker and an edge worker as processes, on a real broker with an unreliable connection."""

import json
import shutil
import uuid
from contextlib import ExitStack

import pytest

from devkit.polling import wait_until
from streamflow import App
from streamflow.log.kafka.kafka_log import KafkaLog
from streamflow.log.kafka.reading import read_batches
from tests.cli.processes import run_curl, run_streamflow, start_server
from tests.edge.proxy import KafkaProxy
from tests.operations.support import create_topics, make_unique_name, produce_records
from tests.process.support import CHARGING


class EdgeDeployment:
    def __init__(self, stack, directory, kafka):
        self._stack, self._directory, self._start_count = stack, directory, 0
        self.app = shutil.copytree(CHARGING, directory / "app")
        name = f"charging-{uuid.uuid4().hex[:8]}"
        with (self.app / "streamflow.yaml").open("a") as settings:
            settings.write(
                f"name: {name}\nshards: 2\ntopics: {{prefix: {name}.}}\nkafka: {{connect_timeout: 2s}}\n"
            )
        self.kafka = kafka
        self.link = KafkaProxy(kafka)
        stack.callback(self.link.close)
        self.cloud = self._start_worker("cloud", "--kafka", kafka)

    def start_edge(self, data_directory_name="edge"):
        return self._start_worker(data_directory_name, "--kafka", self.link.address, "--edge", "depot")

    def _start_worker(self, data_directory_name, *arguments):
        self._start_count += 1
        log = self._directory / f"{self._start_count}.log"
        return self._stack.enter_context(
            start_server(log, self.app, "--data-dir", self._directory / data_directory_name, *arguments)
        )

    def read_published_keys(self, event_type):
        """Returns the sorted keys of the committed events of `event_type`."""
        return sorted(
            event.key for event in App.load(self.app, kafka=self.kafka).tail() if event.type == event_type
        )

    def count_reports(self):
        """Returns the number of committed records in the reports topic."""
        app = App.load(self.app, kafka=self.kafka)
        with KafkaLog(app.settings, app.version) as log:
            partitions = [(f"{app.settings.name}.edge.reports", number) for number in range(2)]
            return sum(
                map(
                    len,
                    read_batches(
                        log.clients, log.fetch_start_offsets(partitions), log.fetch_end_offsets(partitions)
                    ),
                )
            )


@pytest.fixture
def depot(kafka, tmp_path):
    with ExitStack() as stack:
        yield EdgeDeployment(stack, tmp_path, kafka)


def send_event(worker, event_type, key, **data):
    body = json.dumps({"type": event_type, "key": key, "data": data})
    assert run_curl(f"{worker.url}/v1/events", "-d", body)[0] == 202


def get_waiting_steps(worker, key):
    return [run["waits"][-1]["step"] for run in run_curl(f"{worker.url}/v1/state/{key}")[1]["runs"]]


def start_charge(depot, key):
    send_event(depot.cloud, "charge", key, card="C-1", kwh=10)
    wait_until(lambda: get_waiting_steps(depot.cloud, key) == ["session"])


def test_disconnected_edge_completes_work_and_reports_exactly_once(depot):
    cloud, edge = depot.cloud, depot.start_edge()
    send_event(cloud, "card.issue", "C-1", kwh=50)
    wait_until(lambda: run_curl(f"{cloud.url}/v1/records/card/C-1")[0] == 200)
    for key in ("bay-1", "bay-2"):
        start_charge(depot, key)
        wait_until(lambda key=key: get_waiting_steps(edge, key) == ["charging"])

    # While disconnected, the edge completes one session, is killed, restarts offline and completes the other.
    depot.link.disconnect_clients()
    start_charge(depot, "bay-3")
    send_event(edge, "charge.stop", "bay-1")
    wait_until(lambda: get_waiting_steps(edge, "bay-1") == [])
    edge.kill()
    edge.wait()
    edge = depot.start_edge()
    send_event(edge, "charge.stop", "bay-2")
    wait_until(lambda: get_waiting_steps(edge, "bay-2") == [])
    wait_until(lambda: "the link is down" in edge.read_log())
    assert [get_waiting_steps(cloud, key) for key in ("bay-1", "bay-2", "bay-3")] == [["session"]] * 3

    # The connection drops during the commit of the reports, so the edge does not know the commit's outcome.
    depot.link.restore_connection(disconnect_at_commit_of=b'"completed"')
    wait_until(lambda: not depot.link.is_connected)
    wait_until(lambda: get_waiting_steps(cloud, "bay-1") == get_waiting_steps(cloud, "bay-2") == [])
    wait_until(lambda: "failed to commit reports" in edge.read_log())
    depot.link.restore_connection()
    wait_until(lambda: get_waiting_steps(edge, "bay-3") == ["charging"])
    send_event(cloud, "charge.stop", "bay-3")
    wait_until(lambda: get_waiting_steps(cloud, "bay-3") == [])
    assert depot.read_published_keys("charge.completed") == ["bay-1", "bay-2", "bay-3"]
    assert len(run_curl(f"{cloud.url}/v1/records/session")[1]["items"]) == 3

    # A replacement takes over the alias without repeating work, and the previous edge process exits.
    replacement = depot.start_edge("spare")
    wait_until(lambda: "the link is up" in replacement.read_log())
    start_charge(depot, "bay-4")
    wait_until(lambda: get_waiting_steps(replacement, "bay-4") == ["charging"])
    assert [get_waiting_steps(replacement, key) for key in ("bay-1", "bay-2", "bay-3")] == [[]] * 3
    assert edge.wait(30) == 2
    assert "has taken over the edge" in edge.read_log()
    replacement.terminate()
    assert replacement.wait(30) == 0

    send_event(cloud, "charge.stop", "bay-4")
    wait_until(lambda: len(depot.read_published_keys("edge.depot.work")) == 6)
    arguments = ("--kafka", depot.kafka, "--edge", "depot", "--data-dir", depot.app.parent / "spare")
    assert run_streamflow("run", depot.app, *arguments, "--until-idle").returncode == 0
    wait_until(lambda: get_waiting_steps(cloud, "bay-4") == [])
    assert depot.count_reports() == 4
    assert list(App.load(depot.app, kafka=depot.kafka).dead_letters()) == []


def test_edge_option_requires_kafka(tmp_path):
    result = run_streamflow("run", CHARGING, "--edge", "depot", "--data-dir", tmp_path)
    assert result.returncode == 2
    assert "requires --kafka" in result.stderr


def test_work_with_invalid_utf8_key_becomes_dead_letter_with_original_bytes(kafka, tmp_path):
    directory = shutil.copytree(CHARGING, tmp_path / "app")
    name = make_unique_name("charging")
    with (directory / "streamflow.yaml").open("a") as settings:
        settings.write(f"name: {name}\nshards: 2\ntopics: {{prefix: {name}.}}\n")
    create_topics(kafka, f"{name}.edge.depot.work")
    produce_records(kafka, f"{name}.edge.depot.work", [(b"bay-\xff", b"{}")])
    app = App.load(directory, kafka=kafka, edge="depot")
    app.worker().run(until_idle=True)
    [dead_letter] = app.dead_letters()
    assert (dead_letter.reason, dead_letter.key, dead_letter.value) == ("invalid_key", b"bay-\xff", b"{}")
