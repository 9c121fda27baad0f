"""The ``streamflow`` command. Each subcommand is a module of this package and is imported on demand.

Data goes to standard output and messages to standard error. The exit code is 1 if a definition, a test or a
comparison failed, and 2 if the command could not run.
"""

from __future__ import annotations

import os
import sys
from pkgutil import resolve_name
from typing import NamedTuple

import click

EXIT_FAILED = 1
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130


class CommandEntry(NamedTuple):
    target: str
    """The click command, as ``module:name`` relative to this package."""
    summary: str
    """The line in ``streamflow --help``, which is defined here so that listing commands imports none of them."""


COMMANDS = {
    "init": CommandEntry("init:init_app", "Create a starter app."),
    "run": CommandEntry("run:run_app", "Process a file of events, or run a worker until stopped."),
    "verify": CommandEntry("verify:verify_app", "Report the errors and warnings of an app or a file."),
    "test": CommandEntry("test:run_tests", "Run an app's scenarios."),
    "graph": CommandEntry("graph:render_graph", "Render an app's flows as Mermaid or SVG."),
    "schema": CommandEntry("schema:print_schema", "Print the JSON Schema of a file type, for editors."),
    "send": CommandEntry("send:send_events", "Write events to an app's log."),
    "tail": CommandEntry("tail:tail_events", "Follow the events that an app publishes."),
    "state": CommandEntry("state:show_state", "Show a key's current or past state, or list keys by state."),
    "history": CommandEntry("history:show_history", "Show the history of a key."),
    "replay": CommandEntry("replay:replay_journal", "Verify the journal, or compare it with a new version."),
    "runs": CommandEntry("runs:manage_runs", "List and repair open runs."),
    "versions": CommandEntry(
        "versions:list_versions", "List deployed versions with their entities and runs."
    ),
    "decide": CommandEntry("decide:submit_decision", "Submit the decision for a human node."),
    "doctor": CommandEntry("doctor:check_cluster", "Check the cluster, ACLs and topics that an app needs."),
    "dlq": CommandEntry("dlq:manage_dead_letters", "List and redrive dead letters."),
    "records": CommandEntry("listings:list_records", "List the records of a model."),
    "accounts": CommandEntry(
        "listings:list_accounts", "List accounts with their held and committed amounts."
    ),
    "reservations": CommandEntry("listings:list_reservations", "List open reservations."),
    "alerts": CommandEntry("listings:list_alerts", "List alerts."),
    "devices": CommandEntry(
        "listings:list_devices", "List devices with their desired and reported settings."
    ),
}


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = resolve_name(f"{__name__}.{COMMANDS[cmd_name].target}")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from streamflow.findings import suggest_name

            ctx.fail(f'unknown command "{args[0]}"; {suggest_name(args[0], COMMANDS) or "see --help"}')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        from streamflow.errors import StreamflowError

        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader, such as `head`, closed the pipe. Redirect stdout so that the final flush does not raise.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            sys.exit(0)
        except (StreamflowError, OSError) as error:
            import logging

            from streamflow.observability import logs

            if not logs.write_json_message(str(error), logging.ERROR):
                click.echo(f"{click.style('error:', fg='red', bold=True)} {error}", err=True)
            sys.exit(EXIT_ERROR)
        except KeyboardInterrupt:
            sys.exit(EXIT_INTERRUPTED)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as unexpected_error:
            sys.excepthook(type(unexpected_error), unexpected_error, unexpected_error.__traceback__)
            sys.exit(EXIT_ERROR)


@click.group(
    cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="streamflow", message="streamflow %(version)s")
def main() -> None:
    """Run business flows on Kafka, or on an embedded log.

    APP is a directory of definitions and activities. Settings come from its streamflow.yaml and from
    STREAMFLOW_* environment variables.
    """
