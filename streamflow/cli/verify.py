"""The ``verify`` command, which reports the findings of an app or a definition file."""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path

import click

from streamflow.cli import EXIT_FAILED, output
from streamflow.cli.findings import format_severity_counts, render_findings, serialize_finding
from streamflow.config.app_loader import find_app_directory, verify


@click.command("verify")
@click.argument("path", metavar="APP_OR_FILE", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per finding.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def verify_app(path: Path, as_json: bool, strict: bool) -> None:
    """Report the errors and warnings of an app, or of one of its files.

    Exits 1 if there is an error. The app's activities are imported but not called.
    """
    output.reserve_stdout_for_data()
    findings = verify(path)
    if as_json:
        output.write_json_lines(map(serialize_finding, findings))
    elif findings:
        click.echo(render_findings(findings, find_app_directory(path)) + "\n", output.get_text_stream())
    severity_counts = Counter[str](finding.severity for finding in findings)
    output.write_message(format_severity_counts(severity_counts))
    if severity_counts["error"] or (strict and severity_counts["warning"]):
        sys.exit(EXIT_FAILED)
