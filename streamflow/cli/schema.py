"""The ``schema`` command, which prints or writes JSON Schemas for editors."""

from __future__ import annotations

from pathlib import Path

import click

from streamflow import schemas
from streamflow.cli import output


@click.command("schema")
@click.argument("kind", type=click.Choice(list(schemas.FILE_PATTERNS)), required=False, metavar="[KIND]")
@click.option(
    "--write",
    "directory",
    metavar="APP",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help=f"Write the schema, or all schemas, to APP/{schemas.SCHEMA_DIRECTORY}/.",
)
def print_schema(kind: str | None, directory: Path | None) -> None:
    """Print the JSON Schema of a file type, for editors. Without KIND, list the kinds."""
    if directory:
        kinds = [kind] if kind else list(schemas.FILE_PATTERNS)
        schemas.write_schemas(directory, kinds)
        output.write_message(
            f"wrote {output.format_count(len(kinds), 'schema')} to {directory / schemas.SCHEMA_DIRECTORY}"
        )
    elif kind:
        output.write_json_object(schemas.build_schema(kind))
    else:
        output.write_json_lines(
            {"kind": name, "files": files} for name, files in schemas.FILE_PATTERNS.items()
        )
