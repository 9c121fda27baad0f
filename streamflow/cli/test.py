"""The ``test`` command, which runs scenario files."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from streamflow.cli import EXIT_FAILED, options, output
from streamflow.cli.findings import render_findings, serialize_finding
from streamflow.errors import StreamflowError
from streamflow.testing.running import run_scenarios


@click.command("test")
@click.argument("path", metavar="APP", type=click.Path(path_type=Path))
@click.option(
    "-k", "select", metavar="TEXT", default="", help="Only scenarios whose name or file name contains TEXT."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per scenario.")
def run_tests(path: Path, select: str, as_json: bool) -> None:
    """Run the scenarios in APP/tests/*.yaml on the real engine, with virtual time.

    APP may also be a single scenario file. Exits 1 if a scenario fails.
    """
    files = None
    if path.is_file() and (file := Path(os.path.abspath(path))).parent.name == "tests":
        path = file.parent.parent
        files = [f"tests/{file.name}"]
    app = options.load_app(path, kafka="")
    passed = 0
    failed = 0
    for report in run_scenarios(app, files, select):
        failed += bool(report.failures)
        passed += not report.failures
        if as_json:
            row = {"name": report.name, "file": report.location.file, "passed": not report.failures}
            output.write_json_lines([row | {"failures": list(map(serialize_finding, report.failures))}])
            continue
        verdict = (
            click.style("FAIL", fg="red", bold=True) if report.failures else click.style("ok  ", fg="green")
        )
        details = f"\n\n{render_findings(report.failures, app.directory)}\n" if report.failures else ""
        click.echo(f"{verdict} {output.sanitize_text(report.name)}{details}", output.get_text_stream())
    if not passed + failed:
        raise StreamflowError(
            f'no scenario matches "{select}"' if select else f"{path / 'tests'} has no scenarios"
        )
    output.write_message(f"{passed} passed, {failed} failed")
    if failed:
        sys.exit(EXIT_FAILED)
