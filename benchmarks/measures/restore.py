"""Measures the time from starting a replacement worker with an empty data directory to its first new output."""

import shutil
import time
from contextlib import ExitStack

from benchmarks.jobs.base import CHUNK_EVENTS
from benchmarks.jobs.ledger import create_ledger_job
from benchmarks.report import Measurement
from benchmarks.runs import Run
from benchmarks.session import Session
from benchmarks.systems import SYSTEMS

EVENTS_PER_KEY = 10
TIMEOUT_S = 600


def _time_restore(run: Run) -> Measurement:
    # The session timeout is configurable, so failure detection is excluded from the measurement.
    run.broker.wait_until_empty(run.environment.name)
    shutil.rmtree(run.environment.data_directory)
    before = run.count_committed_offsets()
    command = run.system.command(run.environment)
    start = time.monotonic()
    with run.start_worker(command) as worker:
        worker.wait_until(lambda: run.count_committed_offsets() > before, TIMEOUT_S, "new output")
        first = time.monotonic()
        worker.wait_until(
            lambda: run.count_committed_offsets() >= before + CHUNK_EVENTS, TIMEOUT_S, "end of new output"
        )
        last = time.monotonic()
        run.wait_for_output(worker)
    return {"restore_s": first - start, "restore_all_s": last - start}


def _count_snapshot_offsets(run: Run) -> int:
    return (
        run.broker.count_committed_offsets([f"{run.environment.name}.snapshots"])
        if run.system.has_checkpoints
        else 0
    )


def measure_restore(session: Session) -> None:
    """Measure restores. Each round adds entries whose totals are correct only if the state was restored.

    A restore does not change a changelog, so such a system reuses one history in every round. A checkpoint
    after a restore would shorten the next restore, so in that case the history is rebuilt by a new worker.
    """
    events = max(session.events.values())
    job = create_ledger_job(max(events // EVENTS_PER_KEY, 1))
    loader = session.create_loader(job, events + session.runs * CHUNK_EVENTS)
    dataset = loader.load_events(events)
    killed: dict[str, Run] = {}
    with ExitStack() as stack:
        cleanup = {system: stack.enter_context(ExitStack()) for system in session.get_active_systems()}
        for rounds_left in reversed(range(session.runs)):
            for system in session.get_active_systems():
                with session.catch_failure(system):
                    if system not in killed:
                        run = killed[system] = cleanup[system].enter_context(
                            session.create_run(system, job, dataset)
                        )
                        with run.start_worker(
                            SYSTEMS[run.system.faster_equivalent or system].command(run.environment)
                        ) as worker:
                            run.wait_for_output(worker)
            loader.load_events(CHUNK_EVENTS)
            for system in reversed(session.get_active_systems()):
                with session.catch_failure(system):
                    before = _count_snapshot_offsets(killed[system])
                    reading = _time_restore(killed[system])
                    if _count_snapshot_offsets(killed[system]) > before or not rounds_left:
                        killed.pop(system).verify_output()
                        cleanup[system].close()
                    session.record_measurement(system, reading)
