"""The ``state`` command, which shows one key's state or lists entities."""

from __future__ import annotations

from itertools import islice

import click

from streamflow._core.shard.view_types import EntityView
from streamflow.app import App
from streamflow.cli import formatting, options, output
from streamflow.cli.progress import open_progress_reporter


@click.command("state")
@options.pass_app
@click.argument("key", type=options.parse_key_option, required=False)
@click.option(
    "--at",
    metavar="TIME",
    type=options.parse_time_option,
    help='Show the state at this time: 2026-03-01T09:00:00Z, "2h ago".',
)
@click.option("--state", "states", metavar="STATE", multiple=True, help="List only this state. Repeatable.")
@click.option(
    "--older-than",
    metavar="DURATION",
    type=options.parse_duration_option,
    help="List only entities that have been in their state this long.",
)
@click.option("--limit", metavar="N", type=click.IntRange(1, 1 << 60), help="Maximum number of entities.")
@options.json_option
def show_state(
    app: App,
    key: str | None,
    at: int | None,
    states: tuple[str, ...],
    older_than: int | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show a key's state, fields, gates, timers and runs, at the last commit or at an earlier time.

    Without KEY, list the entities, sorted by state and then by the time at which they entered it.
    """
    from streamflow.audit.json_values import to_json_compatible

    if key is not None and (states or older_than is not None or limit):
        raise click.UsageError(
            f"--state, --older-than and --limit filter the entity list: omit KEY (got {key[:60]!r})"
        )

    def format_entity_cells(entity: EntityView) -> list[str]:
        name = entity["key"] + (entity["part"] and f" ({entity['part']})")
        age = formatting.format_age(entity["since"], at)
        return [entity["state"] or "-", age, name, formatting.abbreviate_value(entity["fields"])]

    with open_progress_reporter() as progress:
        if key is not None:
            state = to_json_compatible(app.state(key, at, progress))
            progress.clear_bar()
            formatting.write_json_rows([state]) if as_json else output.write_json_object(state)
            return
        rows = progress.clear_before_rows(islice(app.entities(states, older_than, at, progress), limit))
        if formatting.use_text_output(as_json):
            count = formatting.write_table(rows, ["STATE", "FOR", "KEY", "FIELDS"], format_entity_cells)
        else:
            count = formatting.write_json_rows(rows)
    output.write_message(f"{count:,} {'entity' if count == 1 else 'entities'}")
