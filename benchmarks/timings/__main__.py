"""`python -m benchmarks.timings [SECTION...]` prints the timing tables in Markdown."""

import argparse
import signal
import sys
import time
from contextlib import ExitStack

from aiohttp import ClientError
from confluent_kafka import KafkaException

from benchmarks.broker import log_progress
from benchmarks.timings.runner import TimingRunner
from benchmarks.timings.sections import SECTIONS, Rows
from benchmarks.verification import OutputMismatchError
from devkit.commands import ToolUnavailableError


def _print_table(rows: Rows) -> None:
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if not number:
            print("|---|" + "---:|" * (len(row) - 1))


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.timings", description="Time streamflow alone."
    )
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)"
    )
    parser.add_argument("--scale", type=float, default=1, metavar="X", help="multiply the size of each input")
    arguments = parser.parse_args()
    for name in set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {name!r}; choose from {', '.join(SECTIONS)}")
    if arguments.scale <= 0:
        parser.error(f"--scale must be greater than 0, not {arguments.scale}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    failed = False
    with ExitStack() as stack:
        runner = TimingRunner(stack, arguments.scale)
        for name in arguments.sections or SECTIONS:
            started = time.monotonic()
            try:
                _print_table(SECTIONS[name](runner))
            except (
                OutputMismatchError,
                RuntimeError,
                TimeoutError,
                KafkaException,
                ClientError,
                ToolUnavailableError,
            ) as error:
                failed = True
                log_progress(f"{name}: FAILED: {error}")
            except KeyboardInterrupt:
                return 128 + signal.SIGINT
            print(flush=True)
            log_progress(f"{name}: took {time.monotonic() - started:.0f} s")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
