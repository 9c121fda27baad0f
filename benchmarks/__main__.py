"""`python -m benchmarks WORKLOAD` starts a broker, runs each system in turn, and prints the measurements."""

import argparse
import json
import shlex
import signal
import sys
import time
from pathlib import Path

from confluent_kafka import KafkaException

from benchmarks.broker import log_progress, start_broker
from benchmarks.report import compute_medians, format_markdown_table
from benchmarks.session import Session
from benchmarks.workloads import WORKLOADS
from devkit.commands import ToolUnavailableError

ALL = "all"
MIN_EVENT_COUNT = 100


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Measure streamflow and its peers on a real Kafka broker."
    )
    add_argument = parser.add_argument
    add_argument("workload", choices=[*WORKLOADS, ALL], nargs="+", metavar="WORKLOAD", help="%(choices)s")
    add_argument("--systems", type=lambda text: [name.strip() for name in text.split(",")], metavar="A,B")
    add_size_argument = parser.add_mutually_exclusive_group().add_argument
    add_size_argument(
        "--events",
        type=int,
        metavar="N",
        help="event count for every system (default: more for faster systems)",
    )
    add_size_argument(
        "--scale", type=float, default=1, metavar="X", help="multiply each system's default event count"
    )
    add_argument("--seed", type=int, default=1, metavar="S", help="seed of the input generator (default: 1)")
    add_argument("--runs", type=int, default=3, metavar="R", help="number of runs per system (default: 3)")
    add_format_argument = parser.add_mutually_exclusive_group().add_argument
    add_format_argument("--json", action="store_true", help="print {system: {metric: median}}")
    add_format_argument(
        "--markdown", action="store_true", help="print medians and ranges as a table (the default)"
    )
    add_argument(
        "--wrap", type=shlex.split, default=[], metavar="COMMAND", help="run streamflow under a profiler"
    )
    add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the broker's data here, and reuse the input in it"
    )
    return parser


def plan_event_counts(arguments: argparse.Namespace) -> dict[str, dict[str, int]]:
    """Return the event count of each system in each workload. Raise `ValueError` for invalid arguments."""
    if arguments.runs < 1:
        raise ValueError(f"--runs must be at least 1, not {arguments.runs}")
    if arguments.scale <= 0:
        raise ValueError(f"--scale must be greater than 0, not {arguments.scale}")
    if arguments.events is not None and arguments.events < MIN_EVENT_COUNT:
        raise ValueError(f"--events must be at least {MIN_EVENT_COUNT}, not {arguments.events}")
    names = list(WORKLOADS) if ALL in arguments.workload else arguments.workload
    supported = {name: {**WORKLOADS[name].systems, **WORKLOADS[name].on_request} for name in names}
    known = dict.fromkeys(system for systems in supported.values() for system in systems)
    for system in arguments.systems or ():
        if system not in known:
            raise ValueError(
                f"--systems: {system!r} does not run {' or '.join(names)}; choose from {', '.join(known)}"
            )
    planned = {
        name: {
            system: arguments.events or max(round(supported[name][system] * arguments.scale), MIN_EVENT_COUNT)
            for system in arguments.systems or WORKLOADS[name].systems
            if system in supported[name]
        }
        for name in names
    }
    return {name: events for name, events in planned.items() if events}


def _measure_workloads(planned: dict[str, dict[str, int]], arguments: argparse.Namespace) -> list[Session]:
    sessions = []
    keep_directory = arguments.keep and arguments.keep.resolve()
    with start_broker(keep_directory and keep_directory / "kafka") as broker:
        for name, events in planned.items():
            started = time.monotonic()
            session = Session(
                broker, name, events, arguments.seed, arguments.runs, arguments.wrap, keep_directory
            )
            try:
                WORKLOADS[name].measure(session)
            finally:
                session.delete_input()
            log_progress(f"{name}: took {time.monotonic() - started:.0f} s")
            sessions.append(session)
            if not arguments.json:
                print(
                    format_markdown_table(name, session.measurements, session.failures),
                    end="\n\n",
                    flush=True,
                )
    return sessions


def main() -> int:
    parser = _create_parser()
    arguments = parser.parse_args()
    try:
        planned = plan_event_counts(arguments)
    except ValueError as error:
        parser.error(str(error))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sessions = _measure_workloads(planned, arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ToolUnavailableError, RuntimeError, OSError, KafkaException) as error:
        log_progress(f"error: {error}")
        return 2
    if arguments.json:
        results = {session.workload: compute_medians(session.measurements) for session in sessions}
        is_single_workload = len(arguments.workload) == 1 and arguments.workload != [ALL]
        print(json.dumps(results[arguments.workload[0]] if is_single_workload else results, indent=2))
    return 1 if any(session.failures for session in sessions) else 0


if __name__ == "__main__":
    sys.exit(main())
