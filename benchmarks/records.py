"""`python -m benchmarks.records` measures find_record at several table sizes, and the rate of one hot account.

Each measurement uses a worker with default settings that starts on the stored state with an empty cache, and
spans its first to its last commit of input. A measurement is reported only if every run had the expected result.
"""

import argparse
import json
import random
import statistics
import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from devkit.broker import start_broker
from streamflow import App
from streamflow.records import InputEvent
from streamflow.runtime.inspection import scan_shared_entities
from streamflow.runtime.tuning import tune_process

APP = Path(__file__).parent / "apps" / "records"
CARDS_PER_OWNER = 4


def measure_runs(app: App, events: Iterable[tuple[str, str, Any]]) -> dict[str, float]:
    count = app.send_all(InputEvent(kind, key, msgspec.json.encode(data)) for kind, key, data in events)
    samples: list[tuple[int, float, float]] = []
    worker = app.worker()

    def record_sample(*_: object) -> None:
        completed_count = worker.summary.outcomes["completed"]
        if completed_count and (not samples or completed_count > samples[-1][0]):
            samples.append((completed_count, time.perf_counter(), time.process_time()))

    worker.commit_listeners.append(record_sample)
    summary = worker.run(until_idle=True)
    if summary.outcomes["completed"] != count or summary.dead_letters:
        sys.exit(
            f"expected {count} completed runs, but got {dict(summary.outcomes)} and {summary.dead_letters} dead letters"
        )
    runs, seconds, cpu_s = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    if not runs:
        sys.exit(
            f"all {count} runs completed in one commit, which is too few to measure: increase the input size"
        )
    return {"runs_per_s": runs / seconds, "cpu_us_per_run": cpu_s / runs * 1e6}


def print_report(name: str, readings: list[dict[str, float]]) -> None:
    medians = {
        metric: round(statistics.median(reading[metric] for reading in readings), 1) for metric in readings[0]
    }
    costs = sorted(round(reading["cpu_us_per_run"], 1) for reading in readings)
    print(json.dumps({"measure": name, **medians, "cpu_us_range": [costs[0], costs[-1]]}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.records", description=__doc__)
    parser.add_argument("--records", type=int, nargs="*", default=[100_000, 1_000_000], metavar="N")
    parser.add_argument("--events", type=int, default=30_000, metavar="N", help="event count per measurement")
    parser.add_argument("--runs", type=int, default=3, metavar="R")
    parser.add_argument("--kafka", action="store_true", help="four shards on a real broker")
    options = parser.parse_args()
    generator = random.Random(1)
    name = f"records-{uuid.uuid4().hex[:8]}"
    with ExitStack() as stack:
        app = App.load(
            APP,
            name=name,
            topics={"prefix": f"{name}."},
            data_dir=stack.enter_context(TemporaryDirectory()),
            kafka=stack.enter_context(start_broker()) if options.kafka else "",
        )
        tune_process()
        keys = [f"k{number}" for number in range(options.events)]

        readings = [measure_runs(app, (("spend", key, {}) for key in keys)) for _ in range(options.runs)]
        [account] = scan_shared_entities(app.settings, app.version, "account/")
        if (account["fields"]["held"], account["fields"]["committed"]) != (0, options.runs * options.events):
            sys.exit(
                f"expected held=0 and committed={options.runs * options.events}, "
                f"but the account has {account['fields']}"
            )
        print_report("reserve and commit on one account", readings)

        stored = 0
        for size in sorted(options.records):
            cards = ({"owner": number // CARDS_PER_OWNER, "number": number} for number in range(stored, size))
            created = measure_runs(app, (("issue", f"c{card['number']}", card) for card in cards))
            print_report(f"create_record up to {size}", [created])
            stored = size
            readings = []
            for _ in range(options.runs):
                owners = [generator.randrange(size // CARDS_PER_OWNER) for _ in keys]
                lookups = ({"owner": owner, "newest": (owner + 1) * CARDS_PER_OWNER - 1} for owner in owners)
                readings.append(
                    measure_runs(app, (("lookup", *lookup) for lookup in zip(keys, lookups, strict=True)))
                )
            print_report(f"find_record among {size}", readings)


if __name__ == "__main__":
    main()
