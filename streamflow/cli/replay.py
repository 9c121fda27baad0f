"""The ``replay`` command, which verifies the journal or compares it with a new version."""

from __future__ import annotations

import sys
import time
from dataclasses import asdict
from pathlib import Path

import click

from streamflow.app import App
from streamflow.audit.results import KeyDifferences
from streamflow.cli import EXIT_FAILED, formatting, options, output
from streamflow.cli.progress import open_progress_reporter
from streamflow.runtime.tuning import tune_process


@click.command("replay")
@options.pass_app
@click.option(
    "--with",
    "new_app_path",
    metavar="NEW_APP",
    type=click.Path(path_type=Path),
    help="Show how this app's outputs and state would have differed.",
)
@options.json_option
def replay_journal(app: App, new_app_path: Path | None, as_json: bool) -> None:
    """Replay the journal and verify that it reproduces the recorded outputs. No activity is called.

    With --with, apply the journaled inputs to NEW_APP instead, and show the outputs and state that would have
    differed for each key. The exit code is 1 if anything differs.
    """
    if new_app_path is None:
        tune_process()
        is_identical = _verify_journal(app, as_json=as_json)
    else:
        new_app = options.load_app(new_app_path, kafka=app.settings.kafka.bootstrap, edge=app.settings.edge)
        tune_process()
        is_identical = _compare_with_app(app, new_app, as_json=as_json)
    sys.exit(0 if is_identical else EXIT_FAILED)


def _verify_journal(app: App, *, as_json: bool) -> bool:
    from streamflow.audit.journal_reader import format_truncation_warning

    started = time.monotonic()
    with open_progress_reporter() as progress:
        shards = app.replay(progress)
    if not formatting.use_text_output(as_json):
        output.write_json_lines(map(asdict, shards))
    for shard in shards:
        if not shard.whole:
            output.write_message(format_truncation_warning(shard.shard, shard.begins))
        if shard.problem:
            output.write_message(
                f"shard {shard.shard}: {shard.problem} ({shard.differing:,} of {shard.entries:,} entries differ)"
            )
    is_identical = not any(shard.problem for shard in shards)
    events = sum(shard.events for shard in shards)
    emitted = sum(shard.emitted for shard in shards)
    verdict = "the outputs differ" if not is_identical else "all as recorded"
    if not any(shard.entries or not shard.whole for shard in shards):
        verdict = "the journal is empty"
    output.write_message(
        f"{output.format_count(events, 'event')} in {time.monotonic() - started:.1f} s, {emitted:,} emitted: {verdict}"
    )
    return is_identical


def _compare_with_app(app: App, new_app: App, *, as_json: bool) -> bool:
    key_count = 0
    unanswered_count = 0
    with open_progress_reporter() as progress:
        for row in progress.clear_before_rows(app.replay_with(new_app, progress)):
            key_count += 1
            unanswered_count += bool(row["unanswered"])
            if formatting.use_text_output(as_json):
                _print_key_differences(row)
            else:
                output.write_json_lines([row])
    output.write_message(
        f"{output.format_count(key_count, 'key')} would have differed"
        if key_count
        else "nothing would have differed"
    )
    if unanswered_count:
        output.write_message(
            f"{unanswered_count:,} of them stopped at a call that has no recorded result; the call was not executed"
        )
    return not key_count


def _print_key_differences(row: KeyDifferences) -> None:
    formatting.write_text(click.style(formatting.to_single_line(row["key"]) or "(no key)", bold=True))
    for item in (*row["outputs"], *row["unanswered"], *row["state"]):
        sign, color = ("-", "red") if item["side"] == "was" else ("+", "green")
        if item["kind"] == "unanswered":
            sign = "?"
            color = "yellow"
        parts = [
            sign,
            item["time"],
            None if item["kind"] == "state" else item["kind"].replace("_", " "),
            item["name"] + (" =" if item["kind"] == "state" else ""),
            formatting.abbreviate_value(item["data"]),
            f"({item['count']:,} times)" if item["count"] > 1 else None,
        ]
        formatting.write_text(
            "  " + click.style(formatting.to_single_line(" ".join(filter(None, parts))), fg=color)
        )
    if row["omitted"]:
        formatting.write_text(f"  and {row['omitted']:,} more")
