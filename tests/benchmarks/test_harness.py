"""Tests the benchmark runner: arguments, reports, process control and output verification."""

import json
import subprocess
import sys
from dataclasses import replace
from random import Random

import pytest
from confluent_kafka import Producer

from benchmarks.broker import PROPERTIES, Broker
from benchmarks.dataset import Dataset
from benchmarks.jobs.base import Chunk, ExpectedOutput, InputRecord
from benchmarks.jobs.ledger import POSTED, Posted
from benchmarks.jobs.saga import SAGA
from benchmarks.processes import REPOSITORY_ROOT, Process
from benchmarks.report import compute_medians, format_markdown_table, format_number
from benchmarks.session import Session
from benchmarks.systems import SYSTEMS
from benchmarks.verification import OutputMismatchError

BUSY_LOOP = "import time\nwhile time.process_time() < 0.2: pass"


def run_benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ledger --systems flink", "'flink' does not run ledger; choose from streamflow, kafka-streams"),
        ("saga --systems quix", "'quix' does not run saga"),
        ("ledger --events 0", "--events must be at least 100"),
        ("ledger --runs 0", "--runs must be at least 1"),
    ],
)
def test_invalid_arguments_are_rejected_with_a_reason(arguments, message):
    process = run_benchmarks(*arguments.split())
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr


def test_report_contains_medians_and_ranges():
    measurements = {
        "a": [{"rate": 412_345.0}, {"rate": 398_000.0}, {"rate": 500_100.0}],
        "b": [{"ms": 1.234}],
    }
    assert compute_medians(measurements) == {"a": {"rate": 412_345.0}, "b": {"ms": 1.234}}
    table = format_markdown_table("ledger", measurements, {"c": "it stalled\nits log"})
    assert "| `rate` | 412,000 (398,000 to 500,000) |  |" in table
    assert table.endswith("`ledger`, c failed: it stalled")
    assert [format_number(value) for value in (0, 0.04567, 99.96)] == ["0", "0.0457", "100"]


def test_output_count_is_converted_to_event_count():
    dataset = Dataset("")
    for outputs in (0, 10, 40):
        dataset.add_chunk(
            Chunk(
                [InputRecord("", b"k", b"", 0)] * 100,
                {POSTED: [ExpectedOutput(b"k", Posted(1, 1, 1))] * outputs},
            )
        )
    assert [dataset.estimate_event_count(outputs) for outputs in (5, 10, 30, 50, 53)] == [
        150,
        200,
        250,
        300,
        300,
    ]


def test_cpu_time_includes_running_and_exited_children(tmp_path):
    program = f"""
import subprocess, sys
subprocess.run([sys.executable, "-c", {BUSY_LOOP!r}])
subprocess.run([sys.executable, "-c", {BUSY_LOOP!r} + "\\nprint('burnt', flush=True); time.sleep(60)"])
"""
    with Process([sys.executable, "-c", program], tmp_path / "log") as process:
        process.wait_until(process.log.read_text, 60, "output")
        assert process.read_usage().cpu_s > 0.35
    assert not process.is_running


def test_stop_signals_the_command_and_waits_for_its_wrapper(tmp_path):
    program = "import signal; signal.signal(15, lambda *_: exit()); print('up', flush=True); signal.pause()"
    wrapper = ["sh", "-c", '"$@" && echo report', "sh"]
    with Process([sys.executable, "-c", program], tmp_path / "log", wrapper=wrapper) as process:
        process.wait_until(process.log.read_text, 60, "output")
        process.stop()
    assert process.log.read_text().split() == ["up", "report"]


def test_verification_accepts_only_the_exact_committed_output(kafka_cluster):
    session = Session(Broker(kafka_cluster(properties=PROPERTIES)), "saga", {})
    dataset = session.load_dataset(SAGA, 200)
    (chunk,) = SAGA.generate(Random(session.seed), 200)
    expected = [
        (kind, key, {name: getattr(data, name) for name in reversed(data.__struct_fields__)})
        for kind, outputs in chunk.outputs.items()
        for key, data in outputs
    ]
    producer = Producer({"bootstrap.servers": session.broker.address, "transactional.id": "test"})
    producer.init_transactions(60)

    def produce_and_verify(records, effects=chunk.effects, end=producer.commit_transaction):
        with session.create_run("streamflow", SAGA, dataset) as run:
            run.effects_path.write_text("\n".join(effects))
            producer.list_topics(timeout=60)
            producer.begin_transaction()
            for kind, key, data in records:
                producer.produce(run.topics[kind], json.dumps(data), key)
            producer.flush(60)
            end(60)
            run.verify_output()

    produce_and_verify(expected, chunk.effects * 2)
    (kind, key, data), *rest = expected
    for records, message in [
        (rest, "records, not"),
        ([rest[0], *rest], "wrong keys or data"),
        ([(kind, b"other", data), *rest], "wrong keys or data"),
        ([(kind, key, {**data, "more": 1}), *rest], "unknown field `more`"),
    ]:
        with pytest.raises(OutputMismatchError, match=message):
            produce_and_verify(records)
    with pytest.raises(OutputMismatchError, match="has 0 records"):
        produce_and_verify(expected, end=producer.abort_transaction)
    with pytest.raises(OutputMismatchError, match="undos"):
        produce_and_verify(expected, chunk.effects[1:])


def test_crashed_worker_reports_its_log_and_discards_its_measurements(kafka_cluster, monkeypatch):
    crashing = replace(
        SYSTEMS["copy"], command=lambda environment: [sys.executable, "-c", "exit('fatal error')"]
    )
    monkeypatch.setitem(SYSTEMS, "copy", crashing)
    session = Session(Broker(kafka_cluster()), "saga", {"copy": 100, "quix": 100}, runs=2)
    session.record_measurement("copy", {"rate": 1})
    dataset = session.load_dataset(SAGA, 100)
    with (
        session.catch_failure("copy"),
        session.create_run("copy", SAGA, dataset) as run,
        run.start_worker() as worker,
    ):
        run.wait_for_output(worker)
    assert "exited with 1" in session.failures["copy"] and "fatal error" in session.failures["copy"]
    assert not session.measurements and list(session.iter_system_runs()) == ["quix", "quix"]


@pytest.mark.usefixtures("kafka")  # The fixture skips the test if no broker is available.
def test_kept_input_is_loaded_once(tmp_path):
    arguments = [
        "ledger",
        "--systems",
        "copy",
        "--events",
        "3000",
        "--runs",
        "1",
        "--json",
        "--keep",
        tmp_path,
    ]
    first, second = run_benchmarks(*arguments), run_benchmarks(*arguments)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "loaded 3,000 events" in first.stderr and "loaded" not in second.stderr
    assert 0 < json.loads(second.stdout)["copy"]["span_events"] <= 3000
