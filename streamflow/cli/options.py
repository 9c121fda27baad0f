"""Arguments, options and app loading that several commands share."""

from __future__ import annotations

import dataclasses
import functools
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, BinaryIO

import click

from streamflow.app import App
from streamflow.cli import EXIT_ERROR, EXIT_FAILED, output
from streamflow.cli.findings import render_findings
from streamflow.config import settings_loader
from streamflow.config.app_loader import find_app_directory
from streamflow.durations import parse_duration, parse_time
from streamflow.errors import DefinitionError
from streamflow.observability import logs


def parse_duration_option(text: str) -> int:
    """Parse a duration option, such as ``72h``, to milliseconds."""
    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def load_app(path: Path, **settings: Any) -> App:
    """Load the app at ``path``. If it has errors, print the findings to standard error and exit with code 1."""
    output.reserve_stdout_for_data()
    logging.basicConfig(stream=sys.stderr, format="%(message)s")
    logging.getLogger("streamflow").setLevel(logging.INFO)
    try:
        return App.load(path, **settings)
    except DefinitionError as error:
        output.write_message(render_findings(error.findings, find_app_directory(path)))
        sys.exit(EXIT_FAILED)


def pass_app(command: Callable[..., None]) -> Callable[..., None]:
    """Add APP, --data-dir, --kafka and --edge to ``command``, and pass it the loaded app."""

    @click.argument("path", metavar="APP", type=click.Path(path_type=Path))
    @click.option("--data-dir", metavar="DIR", help="Directory for local state.  [default: APP/.streamflow]")
    @click.option("--kafka", metavar="HOST:PORT", help="Use this Kafka cluster instead of the embedded log.")
    @click.option(
        "--edge", metavar="ALIAS", help="Act as this edge: an embedded log that receives work from Kafka."
    )
    @functools.wraps(command)
    def invoke_with_app(
        path: Path, data_dir: str | None, kafka: str | None, edge: str | None, **options: object
    ) -> None:
        app = load_app(path, data_dir=data_dir, kafka=kafka, edge=edge)
        if unset := [finding for finding in app.findings if finding.code == settings_loader.UNSET_VARIABLE]:
            output.write_message(
                render_findings(
                    [dataclasses.replace(finding, severity="error") for finding in unset], app.directory
                )
            )
            sys.exit(EXIT_ERROR)
        logs.configure_logging(app.settings)
        command(app, **options)

    return invoke_with_app


def get_source_name(source: BinaryIO) -> str:
    """Return the name of a file argument for use in messages."""
    name = getattr(source, "name", None)
    return name if isinstance(name, str) and name != "<stdin>" else "standard input"


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Install ``handler`` for SIGTERM and SIGINT for the duration of the context."""
    previous_handlers = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)


json_option = click.option("--json", "as_json", is_flag=True, help="JSON lines, even on a terminal.")


def parse_time_option(text: str) -> int:
    """Parse a timestamp, or a relative time such as ``2h ago``, to epoch milliseconds."""
    try:
        return parse_time(text)
    except ValueError:
        try:
            return time.time_ns() // 1_000_000 - parse_duration(text.strip().removesuffix("ago"))
        except ValueError:
            raise click.BadParameter(
                f'"{text}" is not a time: expected a timestamp such as 2026-03-01T09:00:00Z, or "2h ago"'
            ) from None


def parse_key_option(text: str) -> str:
    """Validate a key argument."""
    if not text or any("\ud800" <= character <= "\udfff" for character in text):
        raise click.BadParameter(f"a key must be a non-empty UTF-8 string, got {text!r}")
    return text
