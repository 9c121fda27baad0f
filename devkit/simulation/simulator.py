"""One simulation run: load with fault injection, a fault-free convergence phase, and the final verification."""

from __future__ import annotations

import heapq
import traceback
from collections import Counter
from functools import cache
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import msgspec
from msgspec.structs import replace

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.load import Input, LoadGenerator, build_payment
from devkit.chaos.model import OUTPUTS, Model
from devkit.simulation.cluster import Cluster
from devkit.simulation.plan import Plan
from devkit.simulation.process import Crash, SimulatedProcess, SimulatedStoreFactory
from streamflow import App
from streamflow._core.base.records import compute_shard, pack_event, unpack_records
from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.compiler.planner import ProgramCache
from streamflow.log.base import Commit
from streamflow.records import DeadLetter
from streamflow.runtime.recovery import ShardRecovery
from streamflow.store.memory import MemoryStore

START_MS = 1_800_000_000_000
FAULT_TICK_COUNT = 60
MAX_CONVERGENCE_TICK_COUNT = 600
SESSION_TIMEOUT_MS = 1500
TRANSACTION_TIMEOUT_MS = 3000
YEAR_MS = 365 * 86_400_000
TOPICS = {
    "tally": ("tally.left", "tally.right"),
    "order": ("order.placed", "order.paid"),
    "broken": ("tally.left",),
}


@cache
def _load_app() -> tuple[App, ProgramCache]:
    app = App.load(APP_DIRECTORY)
    return app, ProgramCache(app.version)


class Simulator:
    def __init__(self, seed: int, verbose: bool = False) -> None:
        self.random = Random(seed)
        self.now = START_MS
        self.plan = plan = Plan.generate_random(self.random)
        self.app, self.programs = _load_app()
        self.settings = replace(
            self.app.settings,
            checkpoint_ms=plan.checkpoint_ms,
            activity_concurrency=plan.concurrency,
            memory=replace(self.app.settings.memory, cache_mb=plan.cache_mb),
        )
        topics = [topic for kind in plan.weights for topic in TOPICS.get(kind, (kind,))]
        self.cluster = Cluster(
            plan.shard_count, dict.fromkeys(topics, plan.partition_count), self._observe_commit
        )
        self.model = Model()
        self.faults: Counter[str] = Counter()
        self.owners: list[SimulatedProcess | None] = [None] * plan.shard_count
        self.completion_probability = plan.completion_probability
        self._verbose = verbose
        self._faults_disabled = False
        self._load = LoadGenerator(self.random, plan.weights, 3, both_topics=True)
        self._processes: list[SimulatedProcess] = []
        self._restarts = [(0, SimulatedStoreFactory()) for _ in range(plan.worker_count)]
        self._payments: list[tuple[int, Input]] = []
        self._journaled_keys: set[bytes | None] = set()

    # Small chunks let crashes interrupt store writes.
    @patch("streamflow.runtime.state_manager.WRITE_CHUNK_ROWS", 5)
    def run(self) -> list[str]:
        """Run the simulation, and return the guarantee violations that it found."""
        try:
            self._produce_inputs(self.random.choice((0, 5, 30)))
            for _ in range(FAULT_TICK_COUNT):
                self._produce_inputs(self.random.choice((0, 0, 1, 2)))
                self._inject_faults()
                self._run_tick(self.random.choice((1, 10, 50, 200, 500)))
                if self.model.problems:
                    return self.model.problems
            self._faults_disabled = True
            self.completion_probability = 1
            self._verify_final_state()
        except Exception:
            self.model.problems.append(f"the simulation raised an exception: {traceback.format_exc()}")
        finally:
            for process in self._processes:
                process.terminate()
        return self.model.problems

    def should_inject_fault(self, probability: float) -> bool:
        return not self._faults_disabled and probability > 0 and self.random.random() < probability

    def inject_scheduling_delay(self) -> None:
        """Simulate a worker that is descheduled between reading its clock and reading its input."""
        if self.plan.delay_probability and self.should_inject_fault(self.plan.delay_probability):
            self.faults["slow step"] += 1
            self._produce_inputs(4)
            self._advance_clock(150)

    def execute_activity(self, request: ActivityRequest) -> ActivityResult:
        self.print_trace(f"{request.activity} of {request.key}")
        if request.key.encode() not in self._journaled_keys:
            self.model.problems.append(f"6: {request.activity} of {request.key} began before its commit")
        self.model.record_effect(request.activity, request.key, request.idempotency_key)
        if request.activity == "stamp":  # This activity is async, and returns its input.
            return ActivityResult(request.id, request.body)
        return self.app.activities.call_activity(request)

    def print_trace(self, message: str) -> None:
        if self._verbose:
            print(f"{self.now - START_MS:>7} {message}")

    # Producers and the output consumer

    def _produce_inputs(self, count: int, misrouted_shard: int | None = None) -> None:
        for input in self._load.generate_inputs(count) if count else ():
            self._send_input(input, misrouted_shard)
            if input.type == "order.placed" and self.random.random() < 0.8:
                delay_ms = self.random.choice((0, 100, 2000, 3500, 3990, 4500))
                heapq.heappush(self._payments, (self.now + delay_ms, build_payment(input)))

    def _send_input(self, input: Input, misrouted_shard: int | None = None) -> None:
        self.now += 1
        key, time_ms = input.key.encode(), self.now
        is_foreign = self.random.random() < self.plan.foreign_partitioner_fraction
        partition = compute_shard(key, self.cluster.partition_counts[input.type], is_foreign)
        if misrouted_shard is not None:
            partition = misrouted_shard % self.cluster.partition_counts[input.type]
        self._append_record(input.type, partition, key, input.value, time_ms)
        self.model.record_input(input, time_ms)
        self.print_trace(f"{input} to partition {partition}")
        if input.type == "order.paid":
            self.model.record_payment(input.key, time_ms)
        offset = len(self.cluster.topic_partitions[input.type, partition].records)
        if offset % 4 == 1 and self.should_inject_fault(
            self.plan.wrong_timestamp_probability
        ):  # Wrong timestamps are never adjacent.
            self.faults["wrong timestamp"] += 1
            noise = self._load.generate_malformed_input()
            wrong_ms = time_ms + self.random.choice((YEAR_MS, -YEAR_MS, -300, -3000))
            self._append_record(input.type, partition, noise.key.encode(), noise.value, wrong_ms)
            self.model.record_input(noise, time_ms)
            self.print_trace(f"{noise.key} follows, stamped {wrong_ms - START_MS}")

    def _append_record(self, topic: str, partition: int, key: bytes, value: bytes, time_ms: int) -> None:
        records = self.cluster.topic_partitions[topic, partition].records
        packed = pack_event(topic, key, value, time_ms=time_ms, partition=partition, offset=len(records))
        records.append((time_ms, packed))

    def _observe_commit(self, commit: Commit) -> None:
        self._journaled_keys.update(record.key for record in unpack_records(commit.journal))
        for record in unpack_records(commit.published):
            if record.type in OUTPUTS:
                key, data = (record.key or b"").decode(), msgspec.json.decode(record.value or b"")
                self.print_trace(f"visible: {record.type} {key} {data.get('n', '')}")
                self.model.record_output(record.type, key, data, record.time)
        for letter in map(DeadLetter.from_record, unpack_records(commit.dead_letters)):
            self.model.record_dead_letter((letter.key or b"").decode(), letter.value or b"")

    # Faults

    def _inject_faults(self) -> None:
        for fault, probability in self.plan.cluster_faults.items():
            if not (self._processes and self.should_inject_fault(probability)):
                continue
            self.faults[fault] += 1
            process, shard = self.random.choice(self._processes), self.random.randrange(self.plan.shard_count)
            self.print_trace(f"{fault}: {self._describe_process(process)}, or shard {shard}")
            if fault == "kill":
                self._kill_process(process)
            elif fault == "pause":
                process.paused_until_ms = self.now + self.random.choice((500, 2500, 6000))
            elif fault == "move" and (owner := self.owners[shard]) and shard in owner.worker.tasks:
                owner.worker.tasks[shard].close_clean()
            elif fault == "leave":
                process.is_leaving = True
                for task in process.worker.tasks.values():
                    task.close_clean()
            elif fault == "outage":
                self._inject_outage()
            elif fault == "compact":
                self.cluster.compact_snapshots(shard)
            elif fault == "misroute" and (owner := self.owners[shard]):
                # These records may be the first that need forwarding, and their reader is not running.
                owner.paused_until_ms = self.now + self.random.choice((500, 2500))
                self.faults["pause"] += 1
                self._produce_inputs(5, misrouted_shard=shard)
                self._produce_inputs(5)
            elif fault == "add partitions":
                topic = self.random.choice(list(self.cluster.partition_counts))
                self.cluster.add_partitions(topic, self.random.choice((1, self.plan.shard_count)))
                self._produce_inputs(5)

    def _inject_outage(self) -> None:
        for process in list(self._processes):
            self._kill_process(process)
        for _ in range(self.random.choice((5, 30))):
            self._produce_inputs(1)
            self._advance_clock(self.random.choice((10, 300, 1000)))
        self._advance_clock(self.random.choice((0, 60_000)))

    def _kill_process(self, process: SimulatedProcess) -> None:
        self.print_trace(f"{self._describe_process(process)} ends")
        self._processes.remove(process)
        process.terminate()
        if self.should_inject_fault(0.3):
            self.faults["wiped disk"] += 1
            process.store_factory.stores.clear()
        self._restarts.append((self.now + self.random.choice((0, 500, 5000)), process.store_factory))

    def _describe_process(self, process: SimulatedProcess) -> str:
        return f"the worker of {sorted(process.worker.tasks)}"

    # Virtual time and group membership

    def _advance_clock(self, duration_ms: int) -> None:
        end_ms = self.now + duration_ms
        while self._payments and self._payments[0][0] <= end_ms:
            due_ms, payment = heapq.heappop(self._payments)
            self.now = max(self.now, due_ms - 1)
            self._send_input(payment)
        self.now = max(self.now, end_ms)
        for shard, transaction in list(self.cluster.open_transactions.items()):
            if transaction.started_ms + TRANSACTION_TIMEOUT_MS < self.now:
                self.cluster.fence_writer(shard)

    def _run_tick(self, duration_ms: int) -> None:
        self._advance_clock(duration_ms)
        for restart in [restart for restart in self._restarts if restart[0] <= self.now]:
            self._restarts = [other for other in self._restarts if other is not restart]
            self._processes.append(SimulatedProcess(self, restart[1]))
        active_processes = [process for process in self._processes if process.paused_until_ms <= self.now]
        self._rebalance_shards(active_processes)
        self.random.shuffle(active_processes)
        for process in active_processes:
            try:
                for _ in range(3):
                    self.now += 1
                    if not process.run_iteration():
                        break
            except Crash:
                self._kill_process(process)
            else:
                if process.is_leaving and not (process.worker.tasks or process.has_work):
                    self._kill_process(process)

    def _rebalance_shards(self, active_processes: list[SimulatedProcess]) -> None:
        for process in active_processes:
            process.last_heartbeat_ms = self.now
            # An expelled process detects its expulsion only after a random delay.
            if process.is_expelled and self.random.random() < self.completion_probability / 2:
                for task in process.worker.tasks.values():
                    task.close_dirty()
                process.is_expelled = bool(process.worker.tasks)
        for shard, owner in enumerate(self.owners):
            if owner and owner.last_heartbeat_ms + SESSION_TIMEOUT_MS < self.now:
                owner.is_expelled = True
            elif owner and shard in owner.worker.tasks:
                continue
            self.owners[shard] = None
            if members := [
                process for process in active_processes if not (process.is_expelled or process.is_leaving)
            ]:
                self.owners[shard] = owner = self.random.choice(members)
                self.print_trace(f"shard {shard} is assigned to {self._describe_process(owner)}")
                owner.newly_assigned_shards.add(shard)
                owner.worker.assign_shards([shard])

    # Verification

    def _verify_final_state(self) -> None:
        for _ in range(MAX_CONVERGENCE_TICK_COUNT):
            self._run_tick(400)
            if self._payments or any(process.has_work for process in self._processes):
                continue
            if not all(description.startswith("sale") for description in self.model.list_missing_outputs()):
                continue
            if (live := self._get_committed_shards()) and not self.model.list_missing_outputs(
                _find_unknown_outcome_keys(live)
            ):
                self._compare_recovered_state(live)
                break
        unknown = _find_unknown_outcome_keys(self._get_committed_shards())
        self.model.collect_problems(unknown)
        if unknown and not self._can_lose_results():
            self.model.problems.append(
                f"6: the outcome of {min(unknown)} is unknown, though no worker failed"
            )

    def _can_lose_results(self) -> bool:
        """Return whether a process crashed or paused, or a shard may have moved while its commit was in doubt."""
        kinds = {fault.partition(":")[0] for fault in self.faults}
        return bool(
            kinds & {"kill", "crash", "outage", "pause"} or ("error" in kinds and kinds & {"move", "leave"})
        )

    def _get_committed_shards(self) -> list[Shard]:
        """Return all shards if each is running and has committed all its work, or else an empty list."""
        tasks = [
            owner.worker.tasks.get(shard) if owner and owner in self._processes else None
            for shard, owner in enumerate(self.owners)
        ]
        shards = [
            task.running.shard
            for task in tasks
            if task and task.running and not task.is_busy and not task.activities.pending_results
        ]
        return shards if len(shards) == len(tasks) and not any(shard.has_batch for shard in shards) else []

    def _compare_recovered_state(self, live: list[Shard]) -> None:
        recovery = ShardRecovery(
            self._processes[0].worker.log, self.programs, None, self.random.choice((0, 1 << 20))
        )
        for shard in live:
            state_managers = {
                "an empty disk": recovery.recover_shard(shard.index, SimulatedStoreFactory(), Path())
            }
            if not self.plan.trims_journal:
                state_managers["the whole journal"] = fully_replayed = recovery.open_shard(
                    shard.index, MemoryStore()
                )
                fully_replayed.replay_journal()
            for source, state_manager in state_managers.items():
                if _dump_shard_state(state_manager.shard) != _dump_shard_state(shard):
                    self.model.problems.append(
                        f"4: shard {shard.index} has a different state after recovery from {source}"
                    )


def _find_unknown_outcome_keys(shards: list[Shard]) -> set[str]:
    return {run["key"] for shard in shards for run in views.list_runs(shard) if run["attention"]}


def _dump_shard_state(shard: Shard) -> list[Any]:
    return [*views.list_entities(shard), *views.list_runs(shard)]
