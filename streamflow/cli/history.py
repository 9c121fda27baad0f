"""The ``history`` command, and the text format of history entries."""

from __future__ import annotations

import click

from streamflow.app import App
from streamflow.audit.results import HistoryEntry
from streamflow.cli import formatting, options, output
from streamflow.cli.formatting import abbreviate_value
from streamflow.cli.progress import open_progress_reporter

_KIND_COLORS = {"change": "yellow", "emit": "green", "error": "red", "dead_letter": "red", "input": "cyan"}
_TOP_LEVEL_KINDS = ("begins", "checkpoint", "version")


@click.command("history")
@options.pass_app
@click.argument("key", type=options.parse_key_option)
@click.option("--last", metavar="N", type=click.IntRange(1, 1 << 60), help="Show only the newest N entries.")
@options.json_option
def show_history(app: App, key: str, last: int | None, as_json: bool) -> None:
    """Show each input, decision, change and output of KEY, in order.

    The command replays the journal of the key's shard. It calls no activities and does not affect workers.
    """
    entry_count = 0
    previous_time = None
    with open_progress_reporter() as progress:
        entries = progress.clear_before_rows(app.history(key, last, progress))
        if not formatting.use_text_output(as_json):
            entry_count = output.write_json_lines(entries)
        for entry in entries:
            if entry["time"] != previous_time:
                formatting.write_text(
                    ("\n" if entry_count else "") + click.style(entry["time"] or "", bold=True)
                )
            formatting.write_text(format_entry_line(entry))
            entry_count += 1
            previous_time = entry["time"]
    if not entry_count:
        output.write_message(f'the journal has no entries for the key "{formatting.to_single_line(key)}"')


def format_entry_line(entry: HistoryEntry) -> str:
    kind = entry["kind"]
    is_top_level = kind in ("input", *_TOP_LEVEL_KINDS) or entry.get("action") == "fired"
    label = (kind if is_top_level else f"  {kind}").replace("_", " ").ljust(13)
    run = click.style(f"  [{entry['run']}]", dim=True) if entry["run"] else ""
    return f"  {click.style(label, fg=_KIND_COLORS.get(kind))} {formatting.to_single_line(_describe_entry(entry))}{run}"


def _describe_entry(entry: HistoryEntry) -> str:
    step = entry["step"] or entry["flow"] or ""
    match entry:
        case {"kind": "input", "type": type}:
            data = entry.get("text", entry["data"])
            return type if data is None else f"{type} {abbreviate_value(data)}"
        case {"kind": "emit", "to": to}:
            name = entry.get("type") or f"topic {entry['topic']}"
            return (
                f"{name}{'' if to in (None, entry['key']) else f' to {to}'} {abbreviate_value(entry['data'])}"
            )
        case {"kind": "change"}:
            return _describe_change(entry)
        case {"kind": "call", "activity": activity, "attempt": attempt}:
            return f"{activity} {abbreviate_value(entry['input'])}" + (
                f", attempt {attempt}" if attempt > 1 else ""
            )
        case {"kind": "result", "activity": activity}:
            failure = entry.get("failure")
            return (
                f"{activity} failed: {abbreviate_value(failure['message'])}"
                if failure
                else f"{activity} {abbreviate_value(entry['value'])}"
            )
        case {"kind": "retry"}:
            return f"{step}, attempt {entry['attempt']} at {entry['due']}"
        case {"kind": "wait"}:
            events = " or ".join(entry.get("events", ()))
            return (
                step + (events and f" for {events}") + (f" until {entry['until']}" if entry["until"] else "")
            )
        case {"kind": "timer", "name": name, "action": action}:
            return f"{name} {action}" + (f", due {entry['due']}" if action == "started" else "")
        case {"kind": "error", "error": error}:
            return f"{step}: {error['message']}" + (" (handled)" if entry["handled"] else "")
        case {"kind": "end", "flow": flow}:
            return f"{flow} failed: {entry['error']['message']}" if "error" in entry else f"{flow} completed"
        case {"kind": "undo"}:
            return f"{entry['undo']} {abbreviate_value(entry['input'])}"
        case {"kind": "note"}:
            return f"{entry['name']} {abbreviate_value(entry['data'])}"
        case {"kind": "dead_letter"}:
            return f"{entry['reason']}: {entry['message']}"
        case {"kind": "checkpoint", "state": state}:
            return f"{entry['message']}; state {state['state']}, fields {abbreviate_value(state['fields'])}"
    return str(entry.get("outcome") or entry.get("message") or entry.get("version") or step)


def _describe_change(entry: HistoryEntry) -> str:
    part = entry["part"] and f"{entry['part']}: "
    if entry.get("dropped"):
        return f"{part}dropped"
    has_transition = entry["from"] != entry["state"]
    terms = [f"{entry['from'] or '(none)'} -> {entry['state']}"] if has_transition else []
    terms += [
        f"{name} = {abbreviate_value(value)}" for name, value in (entry["fields"] | entry["gates"]).items()
    ]
    return f"{part}{', '.join([*terms, *(f'{name} removed' for name in entry['removed'])]) or 'created'}"
