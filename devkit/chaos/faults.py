"""Injects worker faults and broker faults, from one thread each."""

from __future__ import annotations

import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from random import Random

from devkit.chaos.environment import KafkaTestEnvironment, WorkerProcess
from devkit.chaos.model import Model
from devkit.kafka.cluster import Cluster
from devkit.polling import wait_until

WORKERS = 3
WORKER_FAULTS = ("worker killed", "worker killed, disk wiped", "worker paused", "worker restarted")
BROKER_FAULTS = ("broker killed", "broker restarted", "broker paused")
BROKER_FAULT_INTERVAL_S = 20
"""The mean interval between broker faults. They never overlap, so two of the three brokers always run."""
STALL_TIMEOUT_S = 60
CATCH_UP_TIMEOUT_S = 3


class FaultInjector:
    def __init__(self, environment: KafkaTestEnvironment, cluster: Cluster, seed: int, model: Model) -> None:
        self.stall_durations_s: list[float] = []
        """The time from each burst of faults until outputs resumed."""
        self.fault_counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self.workers = [environment.start_worker(f"disk-{slot}") for slot in range(WORKERS)]
        self._environment = environment
        self._cluster = cluster
        self._seed = seed
        self._model = model
        self._stop_requested = threading.Event()
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(2)
        self._injection_tasks: list[Future[None]] = []

    def start(self) -> None:
        self._injection_tasks = [
            self._threads.submit(injector)
            for injector in (self._inject_worker_faults, self._inject_broker_faults)
        ]

    @property
    def is_running(self) -> bool:
        return not any(task.done() for task in self._injection_tasks)

    def stop(self) -> None:
        """Stop injecting faults. All workers and brokers are running when this method returns."""
        self._stop_requested.set()
        for task in self._injection_tasks:
            task.result()

    def check_worker_alive(self, worker: WorkerProcess) -> None:
        if worker.poll() is not None:
            self.problems.append(
                f"a worker exited unexpectedly with status {worker.returncode}: {worker.read_log()[-1000:]}"
            )

    def _count_fault(self, fault: str) -> None:
        with self._lock:
            self.fault_counts[fault] += 1

    def _inject_worker_faults(self) -> None:
        """Inject faults in bursts: the first hits a healthy consumer group, and the rest hit its recovery."""
        random = Random(f"{self._seed}/workers")
        while self._wait_for_progress() and not self._stop_requested.wait(random.uniform(0, 1)):
            injections = []
            with ThreadPoolExecutor(WORKERS) as pool:
                for slot in random.sample(range(WORKERS), random.choice((1, 2, 3, 3))):
                    fault = random.choice(WORKER_FAULTS)
                    pause_s = random.uniform(0.3, 5)
                    injections.append(pool.submit(self._inject_worker_fault, slot, fault, pause_s))
                    time.sleep(random.uniform(0, 1))
            for injection in injections:
                injection.result()

    def _wait_for_progress(self) -> bool:
        started = time.monotonic()
        before = self._model.output_count
        while self._model.output_count < before + 2000:
            if self._stop_requested.wait(0.05):
                return False
            if time.monotonic() > started + STALL_TIMEOUT_S:
                self.problems.append(f"output stalled for {STALL_TIMEOUT_S} s")
                break
        self.stall_durations_s.append(time.monotonic() - started)
        # Let the workers catch up, so that most of the load is processed between faults.
        with suppress(TimeoutError):
            wait_until(
                lambda: self._model.output_count > self._model.input_count - 50_000, CATCH_UP_TIMEOUT_S
            )
        return True

    def _inject_worker_fault(self, slot: int, fault: str, pause_s: float) -> None:
        worker = self.workers[slot]
        disk = f"disk-{slot}"
        self.check_worker_alive(worker)
        self._count_fault(fault)
        if fault == "worker paused":
            worker.send_signal(signal.SIGSTOP)
            self._stop_requested.wait(pause_s)
            worker.send_signal(signal.SIGCONT)
        elif fault != "worker restarted":
            worker.kill()
            worker.wait()
        elif worker.poll() is None:
            self._stop_worker(worker)
        if fault.endswith("wiped"):
            shutil.rmtree(self._environment.directory / disk, ignore_errors=True)
        if worker.poll() is not None:
            with self._lock:
                self.workers[slot] = self._environment.start_worker(disk)

    def _stop_worker(self, worker: WorkerProcess) -> None:
        try:
            # The status is -SIGTERM if the worker had not yet installed its signal handlers.
            if worker.stop() not in (0, -signal.SIGTERM):
                self.check_worker_alive(worker)
        except subprocess.TimeoutExpired:
            self.problems.append(f"a worker did not exit after SIGTERM: {worker.read_log()[-1000:]}")
            worker.kill()
            worker.wait()

    def _inject_broker_faults(self) -> None:
        random = Random(f"{self._seed}/brokers")
        while not self._stop_requested.wait(random.uniform(0.5, 1.5) * BROKER_FAULT_INTERVAL_S):
            fault = random.choice(BROKER_FAULTS)
            node = random.choice(self._cluster.nodes)
            self._count_fault(fault)
            if fault == "broker paused":
                node.pause()
                self._stop_requested.wait(random.uniform(1, 8))
                node.resume()
            elif fault == "broker killed":
                node.kill()
                node.start()
            else:
                node.restart()
