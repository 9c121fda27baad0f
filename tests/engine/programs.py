"""Builders for test programs written directly in the intermediate representation."""

import hashlib
import re

from streamflow._core.values.values import pack_value, unpack_value
from streamflow.activity_protocol import ActivityFailure, ActivityResult
from streamflow.expressions import cel, tree
from streamflow.program.model import EntityKind, Flow, Program, Trigger, is_generated_name
from streamflow.program.version import Bundle, Version, compute_digest
from streamflow.runtime.driver import Driver
from streamflow.runtime.journal import CHECKPOINT_ROW, STORE_METADATA_ROW
from streamflow.settings import Limits, Retention

TEST_ENTITY_KIND = EntityKind("new", terminal_states=frozenset({"done"}), fields={"count": 0, "items": []})


def list_row_prefixes(driver):
    """Returns the first byte of each row key of shard 0, ignoring the three rows that the runtime always adds."""
    runtime_rows = {CHECKPOINT_ROW, STORE_METADATA_ROW, b"d\xffdeploys"}
    return {row_key[:1] for row_key in driver.stores[0].rows if row_key not in runtime_rows}


def parse_expr(text):
    """Parses a CEL expression in which engine variables such as `$input` are allowed."""
    parsed = cel.parse(re.sub(r"\$(\w+)", r"engine_\1", text))
    names = re.findall(r"\$(\w+)", text)
    return tree.substitute_names(parsed, {f"engine_{name}": tree.Name(f"${name}") for name in names})


def make_atomic_flow(id, *operations):
    return Flow(id, operations, atomic=True, entity="thing")


def make_durable_flow(id, *operations, **options):
    return Flow(id, operations, **options)


def make_version(
    *flows, limits=None, retention=None, manifests=(), renamed=None, kind=TEST_ENTITY_KIND, **program
):
    """Builds a version in which each flow that is not generated is triggered by the event type of its id."""
    triggers = [Trigger(flow.id, flow.id, flow.id) for flow in flows if not is_generated_name(flow.id)]
    activities = {manifest.name: manifest for manifest in manifests}
    bundle = Bundle(
        {}, {}, b"{}", activities, limits or Limits(), retention or Retention(), (), renamed or {}
    )
    packed = hashlib.sha256(repr((flows, bundle, kind)).encode()).digest()
    return Version(
        compute_digest(packed), packed, bundle, Program(list(flows), triggers, {"thing": kind}, **program)
    )


def make_driver(*flows, call=lambda request: None, shards=1, cache_bytes=64 << 20, **options):
    return Driver(make_version(*flows, **options), call, shards, cache_bytes=cache_bytes)


def make_success(value=None):
    return ActivityResult(0, pack_value(value))


def make_failure(message="no", **options):
    return ActivityResult(0, failure=ActivityFailure(message, **options))


def echo_request(request):
    return make_success(unpack_value(request.body))


def summarize_events(events):
    return [(event.type, event.data) for event in events]
