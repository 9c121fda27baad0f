"""The ``graph`` command, which renders flow diagrams."""

from __future__ import annotations

from pathlib import Path

import click

from streamflow.cli import options, output
from streamflow.diagrams import mermaid, svg
from streamflow.diagrams.overview import build_overview
from streamflow.errors import StreamflowError
from streamflow.findings import suggest_name

_RENDERERS = {"mermaid": mermaid.render_flowchart, "svg": svg.render_document}
_FORMAT_BY_SUFFIX = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid", ".txt": "mermaid"}


@click.command("graph")
@click.argument("path", metavar="APP", type=click.Path(path_type=Path))
@click.argument("flows", metavar="[FLOW]...", nargs=-1)
@click.option("--events", is_flag=True, help="Render the events and calls between the flows.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(_RENDERERS)),
    help="[default: mermaid, or by FILE's suffix]",
)
@click.option(
    "-o",
    "--output",
    "file",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a .svg or .mmd file.",
)
def render_graph(
    path: Path, flows: tuple[str, ...], events: bool, output_format: str | None, file: Path | None
) -> None:
    """Render diagrams of an app's flows: all of them, or those named by FLOW."""
    if file and not output_format and not (output_format := _FORMAT_BY_SUFFIX.get(file.suffix.lower())):
        raise click.UsageError(f"--output {file} must end in .svg or .mmd unless --format is specified")
    program = options.load_app(path).version.program
    flow_ids = [diagram.id for diagram in program.diagrams]
    for name in flows:
        if name not in flow_ids:
            hint = suggest_name(name, flow_ids) or f"its flows are {', '.join(flow_ids)}"
            raise StreamflowError(f'the app has no flow "{name}"; {hint}')
    diagrams = [build_overview(program)] if events else []
    diagrams += [diagram for diagram in program.diagrams if diagram.id in flows or not (flows or events)]
    if not diagrams:
        raise StreamflowError(f"no flow of {path} compiled: see `streamflow verify`")
    rendered = _RENDERERS[output_format or "mermaid"](diagrams).encode()
    if file:
        file.write_bytes(rendered)
    else:
        output.get_binary_stream().write(rendered)
