"""Tests the generated apps, input sizes and output verification of the timing benchmarks."""

import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from io import BytesIO

import pytest

from benchmarks.processes import REPOSITORY_ROOT
from benchmarks.timings.cases import COUNTER, LANGUAGES, create_chain_case, generate_input
from benchmarks.timings.runner import TimingRunner
from benchmarks.verification import OutputMismatchError
from streamflow import App


def run_case(case, lines, directory):
    case.write_app(directory / "app")
    out = BytesIO()
    source = BytesIO("".join(line.to_json_line() for line in lines).encode())
    App.load(directory / "app", data_dir=str(directory / "data")).run_file(source, out)
    return list(map(json.loads, out.getvalue().splitlines()))


@pytest.mark.parametrize("language", LANGUAGES)
def test_generated_app_executes_every_step(language, tmp_path):
    [_, event] = run_case(create_chain_case(language, 7), generate_input(2), tmp_path)
    # The second input line has n = 1.
    expected = {"System nodes": {"total": 1}, "HarnessXML": {"s8": {"n": 8}}}.get(language, {"n": 8})
    assert event["data"] == expected


@pytest.mark.parametrize("size", [100, 10_000, 100_000])
def test_event_size_is_within_ten_percent_of_requested_size(size):
    sizes = [len(line.data.encode()) for line in generate_input(31, size)]
    assert 0.9 * size < sum(sizes) / len(sizes) < 1.1 * size


def test_bare_loop_output_equals_engine_output(tmp_path):
    lines = list(generate_input(200, keys=7))
    (tmp_path / "input").write_text("".join(line.to_json_line() for line in lines), encoding="utf-8")
    command = [sys.executable, "-m", "benchmarks.timings.bare_loop", tmp_path / "input"]
    bare = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, check=True).stdout.splitlines()
    engine_output = run_case(COUNTER, lines, tmp_path)
    assert len(engine_output) == 200
    assert [json.loads(line) | {"time": engine_output[0]["time"]} for line in bare] == engine_output


def test_timing_is_rejected_if_output_counts_differ():
    runner = TimingRunner(ExitStack(), 1)
    cost = runner.time_file_run(COUNTER, 50)
    assert cost.events == 50 and cost.peak_mb > 10
    with pytest.raises(OutputMismatchError, match="one unit produced"):
        runner.time_file_run(replace(COUNTER, lines=lambda units: generate_input(units - 1)), 50)
