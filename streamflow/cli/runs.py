"""The ``runs`` commands, which list and repair open runs."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

import click
import msgspec

from streamflow._core.shard.view_types import RunView
from streamflow.app import App
from streamflow.audit.results import RepairAction
from streamflow.cli import formatting, options, output
from streamflow.cli.progress import open_progress_reporter

_PAST_PARTICIPLES = {"cancel": "cancelled", "retry": "retried", "resolve": "resolved"}


@click.group("runs")
def manage_runs() -> None:
    """List and repair open runs. Every repair is journaled."""


@manage_runs.command("list")
@options.pass_app
@click.option("--attention", is_flag=True, help="Only runs that need operator attention.")
@click.option("--flow", metavar="FLOW", help="Only runs of this flow.")
@click.option("--key", metavar="KEY", type=options.parse_key_option, help="Only runs on this key.")
@click.option(
    "--older-than",
    metavar="DURATION",
    type=options.parse_duration_option,
    help="Only runs of at least this age.",
)
@click.option("--limit", metavar="N", type=click.IntRange(1, 1 << 60), help="Maximum number of runs.")
@options.json_option
def list_runs(
    app: App,
    attention: bool,
    flow: str | None,
    key: str | None,
    older_than: int | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Print the open runs, oldest first, with what each waits for."""
    with open_progress_reporter() as progress:
        rows = progress.clear_before_rows(islice(app.runs(attention, flow, key, older_than, progress), limit))
        if formatting.use_text_output(as_json):
            count = formatting.write_table(
                rows, ["RUN", "FLOW", "KEY", "AGE", "STATUS", "WAITS"], _format_run_cells
            )
        else:
            count = formatting.write_json_rows(rows)
    output.write_message(output.format_count(count, "run"))


def _format_run_cells(run: RunView) -> list[str]:
    descriptions = [f"{item['step']}: {item['reason'].replace('_', ' ')}" for item in run["attention"]] or [
        f"{item['step']}: {item.get('activity') or ' or '.join(item.get('events', ())) or item['for']}"
        for item in run["waits"]
    ]
    overflow_suffix = f" and {len(descriptions) - 3:,} more" if len(descriptions) > 3 else ""
    return [
        run["id"],
        run["flow"],
        run["key"],
        formatting.format_age(run["started"]),
        run["status"],
        ", ".join(descriptions[:3]) + overflow_suffix,
    ]


def _add_repair_options(function: Callable[..., None]) -> Callable[..., None]:
    wait = click.option(
        "--wait",
        "wait_ms",
        metavar="DURATION",
        type=options.parse_duration_option,
        default="5s",
        help="Timeout for a worker's reply.  [default: 5s]",
    )
    return options.pass_app(click.argument("run")(wait(function)))


@manage_runs.command("cancel")
@_add_repair_options
def cancel_run(app: App, run: str, wait_ms: int) -> None:
    """Fail RUN with the code CANCELLED, after running its undo steps."""
    _submit_repair(app, "cancel", run, wait_ms)


@manage_runs.command("retry")
@_add_repair_options
def retry_run(app: App, run: str, wait_ms: int) -> None:
    """Retry RUN's calls with unknown outcome and its failed undo steps. Use it if the call had no effect."""
    _submit_repair(app, "retry", run, wait_ms)


@manage_runs.command("resolve")
@_add_repair_options
@click.option("--result", metavar="JSON", help="The result of the call.  [default: null]")
@click.option("--error", metavar="MESSAGE", help="Fail the call with this message.")
def resolve_run(app: App, run: str, wait_ms: int, result: str | None, error: str | None) -> None:
    """Set the outcome of RUN's call with unknown outcome, or mark its failed undo steps as completed."""
    if result is not None and error is not None:
        raise click.UsageError("--result and --error are mutually exclusive")
    try:
        value = msgspec.json.decode("null" if result is None else result)
    except (ValueError, RecursionError, msgspec.DecodeError) as decode_error:
        raise click.BadParameter(
            f"""{decode_error}; expected JSON, such as '{{"id": "ch-1"}}'""", param_hint="--result"
        ) from None
    _submit_repair(app, "resolve", run, wait_ms, value, error)


def _submit_repair(
    app: App,
    action: RepairAction,
    run: str,
    wait_ms: int,
    result: object = None,
    error: str | None = None,
) -> None:
    with open_progress_reporter() as progress:
        is_applied = app.repair(action, run, result, error, wait_ms, progress)
    pending_message = f"will be {_PAST_PARTICIPLES[action]} when a worker runs: the request is stored"
    output.write_message(f"run {run.strip()} {_PAST_PARTICIPLES[action] if is_applied else pending_message}")
