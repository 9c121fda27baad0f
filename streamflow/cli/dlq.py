"""The ``dlq`` commands, which list and redrive dead letters."""

from __future__ import annotations

import functools
from base64 import b64encode
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from streamflow.app import App
from streamflow.cli import formatting, options, output
from streamflow.cli.progress import open_progress_reporter

if TYPE_CHECKING:
    from streamflow.audit.letters import Choice
    from streamflow.records import DeadLetter


@click.group("dlq")
def manage_dead_letters() -> None:
    """List and redrive dead letters: the records that could not be processed."""


def _add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--reason", "reasons", metavar="REASON", multiple=True, help="Only this reason. Repeatable."
    )
    @click.option("--type", "types", metavar="TYPE", multiple=True, help="Only this event type. Repeatable.")
    @click.option("--key", "keys", metavar="KEY", multiple=True, help="Only this key. Repeatable.")
    @click.option("--id", "ids", metavar="ID", multiple=True, help="Only this dead letter. Repeatable.")
    @click.option(
        "--since",
        "since_ms",
        metavar="TIME",
        type=options.parse_time_option,
        help="Only those rejected at or after TIME.",
    )
    @click.option(
        "--until",
        "until_ms",
        metavar="TIME",
        type=options.parse_time_option,
        help="Only those rejected at or before TIME.",
    )
    @functools.wraps(command)
    def invoke_with_filter(app: App, **arguments: Any) -> None:
        from streamflow.audit.letters import Choice

        command(app, Choice(*(arguments.pop(field.name) for field in fields(Choice))), **arguments)

    return options.pass_app(invoke_with_filter)


@manage_dead_letters.command("list")
@_add_filter_options
@click.option("--pending", is_flag=True, help="Exclude dead letters that have been redriven.")
def list_dead_letters(app: App, choice: Choice, pending: bool) -> None:
    """Print each dead letter with its id, reason, origin, content and redrive status.

    A key or value that is not valid UTF-8 is printed as key_base64 or value_base64.
    """
    count = output.write_json_lines(
        serialize_dead_letter(letter)
        for letter in app.dead_letters(choice)
        if not (pending and letter.redriven)
    )
    output.write_message(output.format_count(count, "dead letter"))


@manage_dead_letters.command("redrive")
@_add_filter_options
@click.option("--dry-run", is_flag=True, help="Count the matching dead letters without redriving them.")
def redrive_dead_letters(app: App, choice: Choice, dry_run: bool) -> None:
    """Resubmit dead letters to the app. Each is applied at most once, even if the command is repeated.

    A running worker applies them immediately; otherwise the next worker to start does. A record that fails again
    becomes a new dead letter.
    """
    with open_progress_reporter() as progress:
        result = app.redrive(choice, dry_run, progress)
    message = f"{'would redrive' if dry_run else 'redrove'} {output.format_count(result.sent, 'dead letter')}"
    output.write_message(
        message + (f"; {result.already:,} had been redriven before" if result.already else "")
    )
    for cause, count in result.left.most_common(20):
        output.write_message(f"skipped {count:,}: {formatting.to_single_line(cause)}")
    if len(result.left) > 20:
        output.write_message(f"skipped {result.left.total():,} in total")


def serialize_dead_letter(letter: DeadLetter) -> dict[str, object]:
    return {
        **{name: getattr(letter, name) for name in ("id", "time", "reason", "message", "type", "redriven")},
        **_encode_losslessly("key", letter.key),
        **_encode_losslessly("value", letter.value),
        **{name: getattr(letter, name) for name in ("topic", "partition", "offset")},
        "headers": {
            name: (value and value.decode(errors="replace")) or None for name, value in letter.headers
        },
    }


def _encode_losslessly(name: str, content: bytes | None) -> dict[str, str | None]:
    if content is None:
        return {name: None}
    try:
        return {name: content.decode()}
    except UnicodeDecodeError:
        return {name: None, f"{name}_base64": b64encode(content).decode()}
