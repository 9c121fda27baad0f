"""Lets a test set an entity directly, through a generated flow, so that the change is journaled like any other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from streamflow._core.base.records import pack_message
from streamflow._core.payloads import MessagePayload
from streamflow._core.values.values import pack_value
from streamflow.expressions import tree
from streamflow.program import ops
from streamflow.program.model import Flow
from streamflow.program.version import Version


def format_seed_flow_id(entity_kind: str) -> str:
    return f"#seed {entity_kind}"


def pack_seed_message(
    key: str,
    entity_kind: str,
    *,
    part: str,
    state: str | None,
    fields: Mapping[str, object],
    gates: Mapping[str, object],
    time_ms: int,
) -> bytes:
    """Return the message that starts the seed flow of ``entity_kind``."""
    flow_id = format_seed_flow_id(entity_kind)
    flow_input = {"state": state, "fields": list(fields.items()), "gates": dict(gates)}
    payload = pack_value(MessagePayload(flow_input, part, return_address=None))
    return pack_message(flow_id, key.encode(), payload, time_ms=time_ms)


def add_seed_flows(version: Version) -> Version:
    """Return ``version`` with one seed flow for each entity kind. The digest is unchanged."""
    flow_input = tree.Name("$input")
    index = tree.Name("index")
    fields = tree.make_select(flow_input, "fields")
    state = tree.make_select(flow_input, "state")
    operations = [
        ops.Assign("$gates", tree.make_select(flow_input, "gates")),
        ops.Branch(tree.make_call("_==_", state, tree.Literal(None)), "fields"),
        ops.Assign("$state", state),
        ops.Label("fields"),
        ops.Assign("index", tree.Literal(0)),
        ops.Label("next"),
        ops.Branch(tree.make_call("_==_", index, tree.make_call("size", fields)), "end"),
        ops.Assign(
            "$fields",
            tree.Lookup(fields, (index, tree.Literal(1))),
            (tree.Lookup(fields, (index, tree.Literal(0))),),
        ),
        ops.Assign("index", tree.make_call("_+_", index, tree.Literal(1))),
        ops.Jump("next"),
        ops.Label("end"),
    ]
    flows = [
        Flow(format_seed_flow_id(kind), operations, atomic=True, entity=kind)
        for kind in version.program.entities
    ]
    return replace(version, program=replace(version.program, flows=[*version.program.flows, *flows]))
