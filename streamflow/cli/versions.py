"""The ``versions`` command, which lists deployed versions and checks a deployment."""

from __future__ import annotations

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from streamflow.app import App
from streamflow.cli import EXIT_FAILED, formatting, options, output
from streamflow.cli.progress import open_progress_reporter

if TYPE_CHECKING:
    from streamflow.audit.versions import DeployedVersion


@click.command("versions")
@options.pass_app
@click.option("--check", is_flag=True, help="Exit 1 if deploying the version in APP would strand work.")
@options.json_option
def list_versions(app: App, check: bool, as_json: bool) -> None:
    """List each version, when it was activated, and the live entities and open runs on it."""
    if check:
        with open_progress_reporter() as progress:
            problems = app.stranded(progress)
        verdict = "work:" if problems else "nothing"
        output.write_message(
            output.sanitize_text(
                "\n  ".join([f"version {app.version.digest} would strand {verdict}", *problems])
            )
        )
        sys.exit(EXIT_FAILED if problems else 0)
    with open_progress_reporter() as progress:
        versions = app.versions(progress)
    if formatting.use_text_output(as_json):
        formatting.write_table(
            versions,
            ["VERSION", "FORMAT", "ACTIVATED", "REVISION", "SHARDS", "ENTITIES", "RUNS", ""],
            _format_version_cells,
        )
    else:
        output.write_json_lines(map(asdict, versions))


def _format_version_cells(deployed: DeployedVersion) -> list[object]:
    counts = (f"{count:,}" for count in (len(deployed.shards), deployed.entities, deployed.runs))
    return [
        deployed.version,
        deployed.format,
        deployed.activated or "never",
        deployed.revision,
        *counts,
        "this directory" if deployed.in_folder else "",
    ]
