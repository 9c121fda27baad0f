"""The ``send`` command, which writes events to an app's log."""

from __future__ import annotations

from typing import BinaryIO

import click

from streamflow.app import App
from streamflow.cli import options, output
from streamflow.runtime.event_lines import read_events


@click.command("send")
@options.pass_app
@click.argument("source", metavar="FILE", type=click.File("rb"))
def send_events(app: App, source: BinaryIO) -> None:
    """Write the events in FILE (- for standard input) to the app's log, for a worker to apply.

    \b
    Each line is a JSON object, in which "time" and "id" are optional:
    {"type": "order.placed", "key": "o-17", "data": {"total": 40}}
    """
    count = app.send_all(read_events(source, options.get_source_name(source)))
    output.write_message(f"sent {output.format_count(count, 'event')}")
