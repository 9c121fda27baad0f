"""Tests of the HTTP API with several workers on Kafka."""

import signal
import uuid

import psutil

from devkit.polling import TIMEOUT_S, wait_until
from tests.app.samples import write_app
from tests.cli.processes import run_curl, start_server, to_json_lines

GREETER = {
    "flows.yaml": "flows: [greet.yml]",
    "flows/greet.yml": """
        flow: {id: NAME.greet, description: Greets, ttl: 60s}
        first.task: greeter
        tasks:
          - process: greeter
            description: Says who answered
            input: [input.path_parameter.who -> who]
            output: [result -> output.body]
            execution: end
        """,
    "rest.yaml": """
        rest:
          - {service: http.flow.adapter, flow: NAME.greet, methods: [GET], url: "/hello/{who}", timeout: 50s}
        """,
    "NAME.wiring.yaml": "hook: NAME.hold\nsteps: {held: {activity: hold}}",
    "streamflow.yaml": "name: NAME\nhttp: {timeout: 50s}\nkafka: {session_timeout: 6s}",
    "activities.py": """
        import asyncio
        import os

        from streamflow import activity


        @activity
        def greeter(body):
            return {"hello": body["who"], "worker": os.getpid()}


        @activity
        async def hold():
            await asyncio.sleep(600)
        """,
}


def write_greeter_app(directory):
    name = f"greeter-{uuid.uuid4().hex[:8]}"
    write_app(
        directory, {path.replace("NAME", name): text.replace("NAME", name) for path, text in GREETER.items()}
    )
    return name


def collect_worker_pids(url):
    """Call the flow with keys of every shard, and return the process ids of the workers that ran it."""
    responses = [run_curl(f"{url}/hello/{n}", "-H", f"Streamflow-Key: k{n}") for n in range(12)]
    assert [(status, body.get("hello")) for status, body in responses] == [(200, str(n)) for n in range(12)]
    return {body["worker"] for _, body in responses}


def test_any_worker_returns_flow_response(kafka, tmp_path):
    name = write_greeter_app(tmp_path / "app")
    run = (tmp_path / "app", "--kafka", kafka, "--data-dir")
    with (
        start_server(tmp_path / "a.log", *run, tmp_path / "a") as a,
        start_server(tmp_path / "b.log", *run, tmp_path / "b") as b,
    ):
        wait_until(lambda: collect_worker_pids(a.url) == {a.pid, b.pid})
        assert collect_worker_pids(b.url) == {a.pid, b.pid}

        holds = to_json_lines(*({"type": f"{name}.hold", "key": f"k{n}", "data": {}} for n in range(6)))
        assert run_curl(f"{a.url}/v1/events", "--data-binary", holds) == (202, {"accepted": 6})
        for url in (f"{server.url}/v1/state/k{n}" for server in (a, b) for n in range(6)):
            wait_until(lambda url=url: [run["flow"] for run in run_curl(url)[1]["runs"]] == [f"{name}.hold"])


def test_supervisor_restarts_killed_worker(kafka, tmp_path):
    write_greeter_app(tmp_path / "app")
    with start_server(tmp_path / "log", tmp_path / "app", "--kafka", kafka, "--workers", 2) as parent:

        def get_child_pids():
            return {child.pid for child in psutil.Process(parent.pid).children()}

        wait_until(lambda: len(get_child_pids()) == 2 and collect_worker_pids(parent.url) == get_child_pids())
        killed_pid = min(get_child_pids())
        psutil.Process(killed_pid).kill()
        wait_until(lambda: len(get_child_pids() - {killed_pid}) == 2)
        assert "was killed by signal 9; restarting it" in parent.read_log()
        assert collect_worker_pids(parent.url) <= get_child_pids()

        last = get_child_pids()
        parent.send_signal(signal.SIGTERM)
        assert parent.wait(TIMEOUT_S) == 0
        assert "outcomes: completed" in parent.read_log()
        assert not any(map(psutil.pid_exists, last))
