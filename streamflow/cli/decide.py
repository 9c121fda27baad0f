"""The ``decide`` command, which submits the decision for a HarnessXML human node."""

from __future__ import annotations

import click

from streamflow.app import App
from streamflow.cli import options, output
from streamflow.languages.harness.decisions import (
    InvalidDecisionError,
    build_decision_event,
    find_pending_decision,
)
from streamflow.languages.harness.document import parse_port_value


@click.command("decide")
@options.pass_app
@click.argument("key")
@click.argument("node")
@click.argument("values", metavar="[PORT=VALUE]...", nargs=-1)
def submit_decision(app: App, key: str, node: str, values: tuple[str, ...]) -> None:
    """Submit the decision that a run on KEY is waiting for at the human node NODE.

    \b
    Each value is parsed as the type of its output port:
    streamflow decide flows/invoices inv-2 review approved=true reviewer=finance
    """
    pending_decision = find_pending_decision(dict(app.state(key)), node)
    decision = {}
    for pair in values:
        name, separator, text = pair.partition("=")
        if not separator or name in decision:
            raise InvalidDecisionError(
                f'invalid argument "{pair}": expected PORT=VALUE, once per output port'
            )
        try:
            decision[name] = parse_port_value(text, pending_decision["outputs"].get(name, {}).get("type"))
        except ValueError as error:
            raise InvalidDecisionError(f"{name}: {error}") from None
    app.send_all([build_decision_event(pending_decision, key, decision)])
    output.write_message(f"sent {pending_decision['event']} for {key}")
