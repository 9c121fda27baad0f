"""The registry of fuzz targets, and the loop that runs a target over a range of seeds."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from random import Random

from devkit.fuzz import apps, parsers, records

TARGETS: dict[str, Callable[[Random, parsers.InputReporter], None]] = {
    "cel": parsers.fuzz_cel,
    "functions": parsers.fuzz_functions,
    "templates": parsers.fuzz_process_templates,
    "harness": parsers.fuzz_harness_expressions,
    "durations": parsers.fuzz_durations,
    "mappings": apps.fuzz_mappings,
    "definitions": apps.fuzz_definitions,
    "events": apps.fuzz_events,
    "lines": records.fuzz_lines,
    "projections": records.fuzz_projections,
    "packed": records.fuzz_packed_records,
    "journals": records.fuzz_journals,
}


def find_failures(target: str, seeds: Iterable[int], slow_s: float | None = None) -> Iterator[str]:
    """Yield a report for the first occurrence of each kind of failure, including CPU time above ``slow_s``."""
    reported_kinds = set()
    for seed in seeds:
        reported_inputs: list[object] = [None]
        started = time.process_time()
        try:
            TARGETS[target](Random(seed), reported_inputs.append)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            kind = f"{type(error).__name__} at {frames[-1].filename}:{frames[-1].lineno}"
            detail = str(error)[:300]
        else:
            if slow_s is None or time.process_time() - started < slow_s:
                continue
            kind = "slow"
            detail = f"{time.process_time() - started:.1f} s"
        if kind not in reported_kinds:
            reported_kinds.add(kind)
            yield f"{target} --seed {seed}: {kind}: {detail}\n    {repr(reported_inputs[-1])[:400]}"
