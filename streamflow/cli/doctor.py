"""The ``doctor`` command, which diagnoses the Kafka cluster configuration."""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter

import click

from streamflow.app import App
from streamflow.cli import EXIT_FAILED, options, output
from streamflow.cli.findings import format_severity_counts
from streamflow.log.kafka.diagnostics import CheckResult, run_checks

_LEVEL_COLORS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command("doctor")
@options.pass_app
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per check.")
def check_cluster(app: App, as_json: bool) -> None:
    """Check the connection, ACLs, topics and schema registry that an app needs, and suggest fixes.

    The checks create no topics, produce no records and do not affect running workers. Exits 1 if the app could
    not run.
    """
    level_counts: Counter[str] = Counter()
    for check in run_checks(app.settings, app.version):
        level_counts[check.level] += 1
        if as_json:
            output.write_json_lines([dataclasses.asdict(check)])
        else:
            click.echo(_format_check(check), output.get_text_stream())
    output.write_message(format_severity_counts(level_counts))
    if level_counts["error"]:
        sys.exit(EXIT_FAILED)


def _format_check(check: CheckResult) -> str:
    level = click.style(f"{check.level:<8}", fg=_LEVEL_COLORS[check.level], bold=True)
    fix = f"\n{'':<8}fix: {check.fix}" if check.fix else ""
    return level + output.sanitize_text(f"{check.subject}: {check.message}{fix}")
