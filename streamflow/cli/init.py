"""The ``init`` command, which creates a starter app."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from streamflow import starters
from streamflow.cli import output
from streamflow.languages.base import LANGUAGES


@click.command("init")
@click.argument("directory", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option(
    "--language",
    type=click.Choice(sorted(LANGUAGES), case_sensitive=False),
    default="nodes",
    show_default=True,
)
def init_app(directory: Path, language: str) -> None:
    """Create a starter app with sample events and tests. Existing files are never overwritten."""
    files = starters.create_app(directory, language)
    app = shlex.quote(str(directory))
    events = shlex.quote(str(directory / "events.jsonl"))
    steps = (f"test {app}", f"run {app} --input {events}", f"run {app} --http 8080")
    output.write_message(f"wrote {', '.join(files)}\n\ntry:")
    output.write_message("\n".join(f"  streamflow {step}" for step in steps))
