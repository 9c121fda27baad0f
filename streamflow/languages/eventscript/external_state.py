"""``ext:`` targets. A task sends its messages to a separate run, which delivers them in order."""

from __future__ import annotations

from streamflow.expressions.tree import ListOf, Literal, Lookup, Name, make_call, make_record
from streamflow.languages.eventscript.builders import build_call, build_lookup
from streamflow.languages.eventscript.flow_file import FlowFile
from streamflow.languages.eventscript.mappings import Mapper
from streamflow.languages.eventscript.variables import ORIGIN, PARENT, SHARED
from streamflow.program.model import Flow
from streamflow.program.ops import Assign, Branch, CallFlow, Catch, DeadLetter, End, Jump, Label, Send, Step


def flush_messages(mapper: Mapper, flow: FlowFile) -> None:
    """Emit one ``Send`` of the pending ``mapper.messages`` to the delivery flow of ``flow``."""
    if mapper.messages:
        origin = mapper.variables.require_variable(ORIGIN)
        batch = {"messages": ListOf(tuple(mapper.messages)), "origin": origin, "parent": Name(PARENT)}
        mapper.ops.append(Send(f"{flow.id}#ext", make_record(batch)))
        mapper.messages.clear()


def build_delivery_flow(flow: FlowFile, state_machine: str) -> Flow:
    """Build the flow that calls ``state_machine`` once per message and dead-letters each failed message."""
    messages = build_lookup("$input", "messages")
    data = build_call("defaultValue", build_lookup("message", "data"))
    kind = make_call("_?_:_", build_call("isNull", data), Literal("remove"), Literal("put"))
    headers = make_record({"type": kind, "key": build_lookup("message", "key")})
    ops = [
        Assign(ORIGIN, build_lookup("$input", "origin")),
        Assign(PARENT, build_lookup("$input", "parent")),
        Assign("sent", Literal(0)),
        Step("ext"),
        Label("next"),
        Assign("message", Lookup(messages, (Name("sent"),))),
        Branch(build_call("isNull", Name("message")), "done"),
        Assign("sent", build_call("add", Name("sent"), Literal(1))),
        Catch("failed"),
        CallFlow(
            state_machine, make_record({"data": data}), headers=headers, timeout_ms=Literal(flow.ttl_ms)
        ),
        Catch(None),
        Jump("next"),
        Label("failed"),
        DeadLetter(
            "external_state_failed",
            build_lookup("$error", "message"),
            Literal(f"{flow.id}#ext"),
            Name("message"),
        ),
        Jump("next"),
        Label("done"),
        End(),
    ]
    return Flow(
        f"{flow.id}#ext",
        ops,
        flow.fields.get_location("external.state.machine"),
        shared=SHARED,
        announces=False,
        internal=True,
    )
