"""Measures `streamflow replay` on the journal of a live run. The replay verifies the journal's digests."""

import json
import time

from benchmarks.jobs.ledger import create_ledger_job
from benchmarks.measures.throughput import measure_after_warm_up
from benchmarks.session import Session
from benchmarks.systems import build_streamflow_command
from benchmarks.verification import OutputMismatchError

TIMEOUT_S = 600


def measure_replay(session: Session) -> None:
    job = create_ledger_job()
    system = "streamflow"
    dataset = session.load_dataset(job, session.events[system])
    for _ in range(session.runs):  # Live runs and replays alternate, because the machine's speed drifts.
        with session.catch_failure(system), session.create_run(system, job, dataset) as run:
            wrapper = run.wrapper
            run.wrapper = ()
            live = measure_after_warm_up(run)["events_per_cpu_s"]
            run.wrapper = wrapper
            start = time.monotonic()
            with run.start_worker(
                [*build_streamflow_command(run.environment, "replay"), "--json"], "replay.log"
            ) as process:
                process.wait_for_exit(TIMEOUT_S)
            shards = [json.loads(line) for line in process.log.read_text().splitlines() if line[:1] == "{"]
            if (replayed := sum(shard["events"] for shard in shards)) != dataset.events:
                raise OutputMismatchError(f"{replayed:,} events were replayed, not {dataset.events:,}")
            rate = dataset.events / process.read_usage().cpu_s
            reading = {
                "events_per_cpu_s": rate,
                "events_per_s": dataset.events / (time.monotonic() - start),
                "live_events_per_cpu_s": live,
                "times_live": rate / live,
            }
            session.record_measurement(system, reading)
