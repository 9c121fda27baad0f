"""Commands that list the shared entities of processes: records, accounts, reservations, alerts and devices."""

from __future__ import annotations

import click

from streamflow._core.values.json_writer import to_json
from streamflow.app import App
from streamflow.cli import COMMANDS, options, output
from streamflow.errors import StreamflowError
from streamflow.program.library.listings import LISTINGS, Listing, build_record_listing
from streamflow.runtime.inspection import scan_shared_entities


def _print_listing(app: App, listing: Listing, name: str | None) -> None:
    entities = scan_shared_entities(app.settings, app.version, listing.prefix + (name or ""))
    if name is None:
        out = output.get_binary_stream()
        out.writelines(to_json(listing.format_fields(entity["fields"])) + b"\n" for entity in entities)
        out.flush()
    elif (entity := next(entities, None)) and entity["part"] == listing.prefix + name:
        output.write_json_object(listing.format_fields(entity["fields"]))
    else:
        raise StreamflowError(f'no {listing.noun} "{output.sanitize_text(name)}" exists')


def _make_listing_command(kind: str) -> click.Command:
    @click.command(kind, help=f"{COMMANDS[kind].summary} With NAME, show only that one.")
    @options.pass_app
    @click.argument("name", required=False)
    def list_entities(app: App, name: str | None) -> None:
        _print_listing(app, LISTINGS[kind], name)

    return list_entities


@click.command("records")
@options.pass_app
@click.argument("model")
@click.argument("name", required=False)
def list_records(app: App, model: str, name: str | None) -> None:
    """List the records of MODEL, or show the record whose key or identifier is NAME."""
    _print_listing(
        app, build_record_listing(model, app.version.bundle.config), name and name.removeprefix(f"{model}:")
    )


list_accounts = _make_listing_command("accounts")
list_reservations = _make_listing_command("reservations")
list_alerts = _make_listing_command("alerts")
list_devices = _make_listing_command("devices")
