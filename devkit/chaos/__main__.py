"""python -m devkit.chaos: injects faults into three brokers and three workers under load, and checks outputs."""

from __future__ import annotations

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.environment import KafkaTestEnvironment, WorkerProcess, get_now_ms
from devkit.chaos.faults import FaultInjector
from devkit.chaos.model import DEADLINE_MS, LATENESS_MS
from devkit.chaos.traffic import TrafficClients
from devkit.kafka.cluster import Cluster
from devkit.polling import wait_until
from streamflow.log import open_log
from streamflow.runtime.client import Client

EVENTS_PER_S = 17_000
DRAIN_TIMEOUT_S = 180


def log_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def inject_faults(clients: TrafficClients, faults: FaultInjector, event_count: int, fault_count: int) -> None:
    model = clients.model
    started = time.monotonic()
    reported_s = 0
    faults.start()
    try:
        while faults.is_running and (
            model.input_count < event_count or faults.fault_counts.total() < fault_count
        ):
            elapsed = time.monotonic() - started
            due_count = min(max(int(elapsed * EVENTS_PER_S) - model.input_count, 0), 5000)
            clients.send_inputs(due_count if model.input_count < event_count else min(due_count, 100))
            clients.read_outputs()
            time.sleep(0.02)
            if elapsed > reported_s + 15:
                reported_s += 15
                log_progress(
                    f"{reported_s:>4} s: {model.input_count:,} in, {model.output_count:,} out, "
                    f"{faults.fault_counts.total()} faults"
                )
    finally:
        faults.stop()


def wait_until_drained(environment: KafkaTestEnvironment, clients: TrafficClients) -> set[str]:
    """Wait until only in-doubt sales, which need an operator, lack an output. Return the keys of those sales."""
    in_doubt_keys: set[str] = set()
    with open_log(environment.app.settings, environment.app.version) as log, suppress(TimeoutError):
        client = Client(log)

        def is_drained() -> bool:
            nonlocal in_doubt_keys
            clients.send_inputs(0)
            clients.read_outputs()
            if clients.is_sending or not all(
                description.startswith("sale") for description in clients.model.list_missing_outputs()
            ):
                return False
            with suppress(TimeoutError):
                in_doubt_keys = {
                    run["key"] for run in client.list_runs(attention_only=True, limit=10_000).result(10)
                }
            return not clients.model.list_missing_outputs(in_doubt_keys)

        wait_until(is_drained, DRAIN_TIMEOUT_S)
    return in_doubt_keys


def run_chaos_test(directory: Path, event_count: int, fault_count: int, seed: int) -> int:
    started = time.monotonic()
    with (
        Cluster(nodes=3) as cluster,
        KafkaTestEnvironment(
            cluster.bootstrap, directory, APP_DIRECTORY, shards=4, checkpoint="3s"
        ) as environment,
    ):
        clients = TrafficClients(environment, seed)
        clients.send_inputs(1000)
        clients.flush_producers()  # The first workers then start with records that they must forward.
        faults = FaultInjector(environment, cluster, seed, clients.model)
        wait_until(clients.read_outputs, DRAIN_TIMEOUT_S)
        inject_faults(clients, faults, event_count, fault_count)
        early_output_count = clients.model.output_count
        in_doubt_keys = wait_until_drained(environment, clients)
        for worker in faults.workers:
            faults.check_worker_alive(worker)
            worker.stop()
        clients.read_remaining_outputs()
    model = clients.model
    problems = [*faults.problems, *model.collect_problems(in_doubt_keys)]
    print(
        f"{model.input_count:,} events in, {model.output_count:,} out, in {time.monotonic() - started:.0f} s"
    )
    print(f"{early_output_count:,} outputs were read before fault injection ended")
    print(
        f"{faults.fault_counts.total()} faults: "
        + "; ".join(f"{name} {n}" for name, n in sorted(faults.fault_counts.items()))
    )
    print(
        f"after a burst of faults, processing resumed within {max(faults.stall_durations_s, default=0):.1f} s"
    )
    print(f"{len(in_doubt_keys):,} runs need attention: a crash left the outcome of their charge unknown")
    print(*problems[:30], f"{len(problems):,} problems", sep="\n")
    return len(problems)


def _has_started_shards(worker: WorkerProcess, shard_count: int) -> bool:
    return len(worker.list_started_shards()) >= shard_count


def measure_timer_latency(directory: Path, count: int, worker_count: int) -> float:
    """Return the median delay, in ms, from a timer's deadline until its output is read, on idle workers."""
    with (
        Cluster() as cluster,
        KafkaTestEnvironment(cluster.bootstrap, directory, APP_DIRECTORY, shards=4) as environment,
    ):
        reader = environment.open_reader("order.cancelled")
        delays = []
        for number in range(1, worker_count + 1):
            worker = environment.start_worker(f"worker-{number}")
            wait_until(partial(_has_started_shards, worker, 4 // number))
        # Warm up the producer, whose first record takes about 500 ms.
        environment.send_events([("tally.left", "first", {"n": 0})])
        for number in range(count):
            placed_ms = get_now_ms()
            environment.send_events([("order.placed", f"order-{number}", {}, placed_ms)])
            while not reader.poll_records():
                time.sleep(0.001)
            delays.append(get_now_ms() - placed_ms - DEADLINE_MS)
    median = statistics.median(delays)
    print(f"{count} timers were seen {median} ms after their deadlines (median): {delays}")
    return median


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m devkit.chaos", description="Check the guarantees on Kafka."
    )
    parser.add_argument(
        "--events", type=int, default=5_000_000, help="minimum event count (default: 5000000)"
    )
    parser.add_argument("--faults", type=int, default=100, help="minimum fault count (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="random seed for the load and the faults")
    parser.add_argument(
        "--timers", type=int, metavar="N", help="only measure the latency of N timers on idle workers"
    )
    parser.add_argument(
        "--workers",
        type=int,
        choices=range(1, 5),
        default=1,
        help="with --timers, the number of workers that share the four shards (default: 1)",
    )
    parser.add_argument(
        "--within",
        type=float,
        default=LATENESS_MS,
        metavar="MS",
        help="with --timers, fail if the median latency exceeds MS (default: %(default)s)",
    )
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    if options.timers:
        passed = measure_timer_latency(directory, options.timers, options.workers) <= options.within
    else:
        passed = not run_chaos_test(directory, options.events, options.faults, options.seed)
    if not passed:
        log_progress(f"The workers' logs and data directories are in {directory}")
        return 1
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
