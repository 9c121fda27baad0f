"""The ``tail`` command, which prints published events."""

from __future__ import annotations

import signal
from contextlib import suppress

import click

from streamflow.app import App
from streamflow.cli import options, output


@click.command("tail")
@options.pass_app
@click.option("--follow/--no-follow", "-f", default=True, help="Wait for more events, or stop at the end.")
@click.option("--from-start/--new", default=True, help="Begin with the oldest event, or with the next.")
@click.option("--type", "types", metavar="TYPE", multiple=True, help="Only events of this type. Repeatable.")
@click.option("--key", "keys", metavar="KEY", multiple=True, help="Only events on this key. Repeatable.")
def tail_events(
    app: App, follow: bool, from_start: bool, types: tuple[str, ...], keys: tuple[str, ...]
) -> None:
    """Print the events that the app has published, and follow new ones until stopped."""
    events = (
        event
        for event in app.tail(follow, from_start)
        if (not types or event.type in types) and (not keys or event.key in keys)
    )
    with suppress(KeyboardInterrupt), options.handle_stop_signals(signal.default_int_handler):
        output.write_json_lines(events, flush_each=follow)
