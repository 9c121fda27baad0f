"""The ``run`` command, which processes a file of events or runs workers."""

from __future__ import annotations

import signal
import time
from pathlib import Path
from typing import BinaryIO

import click

from streamflow.app import App
from streamflow.cli import options, output
from streamflow.cli.findings import render_findings
from streamflow.cli.supervisor import SupervisorConnection
from streamflow.cli.workers import run_supervised_worker, run_workers
from streamflow.records import Summary
from streamflow.runtime.tuning import tune_process


@click.command("run")
@options.pass_app
@click.option(
    "--input", "source", metavar="FILE", type=click.File("rb"), help="JSON lines; - is standard input."
)
@click.option(
    "--advance",
    "advance_ms",
    metavar="DURATION",
    type=options.parse_duration_option,
    help="With --input, advance the clock by this duration after the last line: 72h.",
)
@click.option(
    "--workers",
    "worker_count",
    metavar="N",
    type=click.IntRange(1, 256),
    default=1,
    help="Worker process count, on Kafka.",
)
@click.option(
    "--http",
    "http_address",
    metavar="[HOST:]PORT",
    help="Serve the HTTP API. A non-loopback host requires http.token.",
)
@click.option(
    "--monitor",
    "monitor_address",
    metavar="[HOST:]PORT",
    help="Serve metrics and health checks, without authentication.",
)
@click.option("--until-idle", is_flag=True, help="Stop once all input is applied.")
@click.option("--supervised", "supervisor_descriptors", hidden=True, type=(int, int))
@click.option("--snapshot-slot", hidden=True, type=(Path, int))
def run_app(
    app: App,
    source: BinaryIO | None,
    advance_ms: int | None,
    worker_count: int,
    http_address: str | None,
    monitor_address: str | None,
    until_idle: bool,
    supervisor_descriptors: tuple[int, int] | None,
    snapshot_slot: tuple[Path, int] | None,
) -> None:
    """Process a file of events and print the resulting events, or run a worker until stopped.

    With --input, the clock follows the "time" field of the lines and activities take no virtual time. In both
    modes, state persists in the data directory and a killed run resumes from its last commit.

    SIGTERM or Ctrl-C drains and commits in-flight work; a second signal exits immediately. Rejections, failed
    runs and dead letters are counted in the final summary and do not change the exit code.
    """
    if source:
        _check_file_run_options(app, worker_count, http_address, monitor_address)
    else:
        _check_worker_options(app, worker_count, advance_ms)
    if supervisor_descriptors:
        with SupervisorConnection(*supervisor_descriptors) as connection:
            run_supervised_worker(app, connection, snapshot_slot, until_idle=until_idle)
        return
    if reported_findings := [
        finding
        for finding in app.findings
        if finding.severity == "error" or finding.code == "unknown_setting"
    ]:
        output.write_message(render_findings(reported_findings, app.directory) + "\n")

    started_s = time.monotonic()
    if source:
        summary = _run_input_file(app, source, advance_ms or 0)
    else:
        summary = run_workers(
            app,
            worker_count,
            http_address=http_address,
            monitor_address=monitor_address or app.settings.monitor.listen,
            until_idle=until_idle,
        )
    output.write_message(format_summary(summary, time.monotonic() - started_s))


def _check_file_run_options(
    app: App, worker_count: int, http_address: str | None, monitor_address: str | None
) -> None:
    conflicts = {
        "--http": http_address,
        "--monitor": monitor_address,
        "--workers": worker_count > 1,
        'Kafka: use `streamflow send`, or --kafka "" for the embedded log': app.settings.kafka.bootstrap,
    }
    for description, is_set in conflicts.items():
        if is_set:
            raise click.UsageError(f"--input uses event time, so it cannot be combined with {description}")


def _check_worker_options(app: App, worker_count: int, advance_ms: int | None) -> None:
    settings = app.settings
    if advance_ms is not None:
        raise click.UsageError("--advance requires --input: a worker follows the wall clock")
    if worker_count > 1 and not settings.kafka.bootstrap:
        raise click.UsageError(f"--workers {worker_count} requires --kafka: the embedded log has one worker")
    if settings.edge and (worker_count > 1 or not settings.kafka.bootstrap):
        raise click.UsageError(
            f"--edge {settings.edge} requires --kafka and supports only --workers 1, "
            f"got --workers {worker_count} {'with' if settings.kafka.bootstrap else 'without'} --kafka"
        )


def _run_input_file(app: App, source: BinaryIO, advance_ms: int) -> Summary:
    name = options.get_source_name(source)
    tune_process()
    try:
        with options.handle_stop_signals(signal.default_int_handler):
            return app.run_file(source, output.get_binary_stream(), advance_ms, name)
    except (BrokenPipeError, KeyboardInterrupt):
        output.write_message(f"stopped before the end of {name}; repeat the command to resume")
        raise


def format_summary(summary: Summary, seconds: float) -> str:
    parts = [
        f"{output.format_count(summary.events, 'event')} in {seconds:.1f} s",
        f"{summary.emitted:,} emitted",
        output.format_count(summary.dead_letters, "dead letter"),
    ]
    lines = [", ".join(parts)]
    if outcomes := [f"{name} {count:,}" for name, count in summary.outcomes.most_common()]:
        lines.append(f"outcomes: {', '.join(outcomes)}")
    if summary.dead_letters:
        reasons = [
            f"{label[1]} {count:,}" for label, count in summary.counts.items() if label[0] == "dead_letters"
        ]
        lines.append(f"dead letters: {', '.join(reasons)} (see `streamflow dlq list`)")
    if summary.replaced_timestamps:
        lines.append(
            f"replaced timestamps: {summary.replaced_timestamps:,} "
            "(absent or not in epoch milliseconds; the arrival time was used)"
        )
    return output.sanitize_text("\n".join(lines))
