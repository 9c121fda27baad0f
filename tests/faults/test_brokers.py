"""Tests of workers whose brokers stall, restart or are unreachable."""

import re
import signal
import socket
import subprocess

import psutil

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import KafkaTestEnvironment
from devkit.polling import wait_until
from tests.cli.processes import run_curl, run_streamflow
from tests.faults.helpers import ORDERS, Workload, build_fault_command, run_concurrently


def test_connection_error_names_the_unreachable_broker(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFLOW_KAFKA_CONNECT_TIMEOUT", "1s")
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        refusing.bind(("127.0.0.1", 0))

        def check_command(arguments):
            listener, command, *rest = arguments
            address = "{}:{}".format(*listener.getsockname())
            result = run_streamflow(
                *command.split(), ORDERS, *rest, "--kafka", address, "--data-dir", tmp_path
            )
            assert result.returncode == 2
            assert result.stderr.startswith(f"error: Kafka at {address} failed to respond: ")
            assert result.stderr.count("\n") == 1

        sending = (refusing, "send", ORDERS / "events.jsonl")
        run_concurrently(check_command, (refusing, "run"), (silent, "run"), sending, (silent, "dlq list"))


def test_worker_survives_broker_stall_and_restart_and_stops_cleanly(kafka_cluster, tmp_path):
    cluster = kafka_cluster(
        properties={"transaction.abort.timed.out.transaction.cleanup.interval.ms": 60_000}
    )
    [node], short_timeouts = cluster.nodes, {"transaction_timeout": "2s", "connect_timeout": "2s"}
    with KafkaTestEnvironment(cluster.bootstrap, tmp_path, APP_DIRECTORY) as environment:
        workload = Workload(environment, tally=20, booking=1, review=1)
        worker = environment.start_worker(
            "a",
            "--http",
            "0",
            through=build_fault_command("pause_during_commit_on_signal", 0),
            kafka=short_timeouts,
        )
        url = wait_until(lambda: re.search(r"http://\S+", worker.read_log()))[0]

        def stall_broker_during_commit():
            wait_until(lambda: run_curl(f"{url}/readyz")[0] == 200)
            worker.send_signal(signal.SIGUSR1)
            wait_until(
                lambda: (
                    workload.send_inputs(20) and psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED
                )
            )
            node.pause()
            before = len(worker.read_log())
            worker.send_signal(signal.SIGCONT)
            wait_until(lambda: "to commit shard" in worker.read_log()[before:])  # The commit has timed out.
            wait_until(lambda: run_curl(f"{url}/readyz")[0] == 503)
            assert run_curl(f"{url}/healthz")[0] == 200
            metrics = subprocess.check_output(["curl", "-sS", "--noproxy", "*", f"{url}/metrics"], text=True)
            assert re.search(r"^streamflow_worker_ready\S* 0", metrics, re.MULTILINE)

        stall_broker_during_commit()
        node.resume()
        workload.wait_for_outputs()

        # The broker is killed between commits: a single broker that ends a transaction during startup can lose
        # the marker. The chaos run, which has three brokers, kills them during commits.
        node.kill()
        node.start()
        workload.send_inputs(100)
        workload.wait_for_outputs()
        assert workload.find_violations() == []
        stall_broker_during_commit()
        assert worker.stop() == 0
        node.resume()
