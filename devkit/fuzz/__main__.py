"""The fuzzer's command line: python -m devkit.fuzz [TARGET...] [--asan]"""

from __future__ import annotations

import argparse
import mmap
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import count
from random import Random

from devkit.fuzz.sanitizer import build_sanitized_copy, build_sanitizer_environment
from devkit.fuzz.targets import TARGETS, find_failures

SLOW_CASE_S = 10
CASE_TIMEOUT_S = 60


def fuzz_target(target: str, first_seed: int, seconds: float) -> bool:
    """Fuzz ``target`` in a child process. The current seed is in shared memory, so a crash can be reported."""
    current_seed = memoryview(mmap.mmap(-1, 8)).cast("q")

    def generate_seeds() -> Iterator[int]:
        deadline = time.monotonic() + seconds
        for current_seed[0] in count(first_seed):
            if time.monotonic() > deadline:
                return
            signal.alarm(CASE_TIMEOUT_S)
            yield current_seed[0]

    if (child := os.fork()) == 0:
        reports = list(find_failures(target, generate_seeds(), SLOW_CASE_S))
        print(
            *reports,
            f"{target}: {current_seed[0] - first_seed:,} cases, {len(reports)} kinds of failure",
            sep="\n",
            flush=True,
        )
        os._exit(2 if reports else 0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code not in (0, 2):
        print(
            f"{target} --seed {current_seed[0]}: the process {'hung' if code == -signal.SIGALRM else 'died'}",
            flush=True,
        )
    return code == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m devkit.fuzz", description="Fuzz the parsers and the engine.", allow_abbrev=False
    )
    parser.add_argument(
        "targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)} (default: all)"
    )
    parser.add_argument("--seconds", type=float, default=10, help="for each target (default: 10)")
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--seed", type=int, help="run only this seed, and print its input")
    parser.add_argument(
        "--asan", action="store_true", help="run under AddressSanitizer, in a copy outside the checkout"
    )
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f'unknown target "{min(unknown)}": expected one of {", ".join(TARGETS)}')
    if options.asan:
        command = [
            sys.executable,
            "-m",
            "devkit.fuzz",
            *(argument for argument in sys.argv[1:] if argument != "--asan"),
        ]
        return subprocess.call(command, cwd=build_sanitized_copy(), env=build_sanitizer_environment())
    if options.seed is None:
        return int(
            not all(
                [fuzz_target(target, options.first, options.seconds) for target in options.targets or TARGETS]
            )
        )
    for target in options.targets or TARGETS:
        TARGETS[target](Random(options.seed), lambda input: print(repr(input), flush=True))
    return 0


if __name__ == "__main__":
    sys.exit(main())
