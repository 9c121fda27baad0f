"""Defers an index lookup until the watermark of every shard has reached the event's time.

Without this, a shard that is ahead in a backlog would look up entities that a slower shard has not yet created.
Each shard has one queue of deferred lookups. While the queue is not empty, one run polls all shards for their
watermarks. A shard's reply is ordered after its earlier index updates, so the index is complete up to that time.
Only Kafka apps need this: the embedded log has one shard, and the test driver finishes each input before the next.
"""

from __future__ import annotations

from streamflow.expressions.tree import Expr, Literal, Name, Select, make_call, make_record, make_select
from streamflow.languages.nodes.builder import AtomicFlowBuilder
from streamflow.languages.nodes.functions import (
    FIELDS,
    INPUT,
    KEY,
    build_equals,
    build_size,
    call_native,
    read_field,
    read_optional,
)
from streamflow.languages.nodes.rows import ROW_KIND, build_increment, read_counter
from streamflow.program.model import Flow
from streamflow.program.ops import (
    Ask,
    Assign,
    Branch,
    DeadLetter,
    Drop,
    End,
    Jump,
    Label,
    Send,
    Sleep,
    StartTimer,
    Step,
    Use,
)

NOW = Name("$now")
REMOVED_HANDLER_MESSAGE = Literal("the handler that this event was waiting for has been removed")

_WATERMARK_FLOW_ID = "nodes#clock"
_POLL_FLOW_ID = "#nodes.watch-clocks"
_RELEASE_FLOW_ID = "nodes#release"
_TICK_FLOW_ID = "nodes#tick"
_USE_QUEUE = Use(ROW_KIND, Literal("#held"), shard_wide=True)
_RELEASE_BATCH_SIZE = 1000
_POLLS_PER_SLEEP = 200
"""The polls between sleeps. Kafka's latency limits the poll rate, but on virtual time only the sleep does."""
_POLLER_TIMEOUT_MS = 60_000
"""A polling run that has not called the release flow for this long is replaced, since it may have been cancelled."""
_MAX_WATERMARK = Literal(1 << 62)


def get_deferral_flow_id(lookup_id: str) -> str:
    return f"{lookup_id}:hold"


def _use_queue_entry(number: Expr) -> Use:
    return Use(ROW_KIND, call_native("name", Literal("#held/"), number), shard_wide=True)


def _build_deferral_flow(lookup_id: str) -> Flow:
    builder = AtomicFlowBuilder()
    builder.add(_USE_QUEUE)
    builder.set_outcome("internal")
    last = builder.store_value("last", read_counter("last"))
    empty = build_equals(read_counter("released"), last)
    reached = make_call("_<=_", Select(INPUT, "time"), read_optional(FIELDS, "reached", default=Literal(-1)))
    with builder.exit_if(make_call("_&&_", empty, reached)):
        builder.add(Send(lookup_id, INPUT))
    timed_out = make_call("_>_", make_call("_-_", NOW, read_counter("heard")), Literal(_POLLER_TIMEOUT_MS))
    with builder.branch_if(make_call("_||_", empty, timed_out)):
        builder.set_field("watcher", build_increment(read_counter("watcher")))
        builder.set_field("heard", NOW)
        builder.add(Send(_POLL_FLOW_ID, read_field("watcher")))
    builder.set_field("last", build_increment(last))
    entry = make_record({"find": Literal(lookup_id), "key": KEY, "request": INPUT})
    builder.add(_use_queue_entry(build_increment(last)), Assign("$fields", entry))
    return Flow(get_deferral_flow_id(lookup_id), builder.build(), atomic=True)


def _build_poll_flow() -> Flow:
    """Builds the polling run. If releasing a batch fails, as on a cost limit, the batch size drops to one."""
    builder = AtomicFlowBuilder()
    batch = Name("batch")
    request = make_record({"clocks": Name("clocks"), "watcher": INPUT, "batch": batch})
    rounds = Name("rounds")
    builder.add(Assign(batch.name, Literal(_RELEASE_BATCH_SIZE)), Assign(rounds.name, Literal(0)))
    builder.add(Label("again"), Step("clocks"), Assign(rounds.name, build_increment(rounds)))
    with builder.branch_if(build_equals(make_call("_%_", rounds, Literal(_POLLS_PER_SLEEP)), Literal(0))):
        builder.add(Sleep(build_increment(NOW)))
    builder.add(Ask(_WATERMARK_FLOW_ID, Literal(None), None, "clocks"), Step("release", on_error="smaller"))
    builder.add(Ask(_RELEASE_FLOW_ID, request, KEY, "more"), Branch(Name("more"), "again"), Jump("done"))
    builder.add(Label("smaller"), Step("smaller"), Branch(build_equals(batch, Literal(1)), "done"))
    builder.add(Assign(batch.name, Literal(1)), Jump("again"), Label("done"))
    return Flow(_POLL_FLOW_ID, builder.build(), announces=False)


def _build_release_flow(lookup_ids: list[str]) -> Flow:
    """Builds the flow that sends the lookups that are due, and returns whether the polling run must continue."""
    builder = AtomicFlowBuilder()
    clocks = Select(INPUT, "clocks")
    number = Name("number")
    min_watermark = make_call("math.least", clocks)
    reached = builder.store_value(
        "reached",
        make_call("_?_:_", build_equals(build_size(clocks), Literal(1)), _MAX_WATERMARK, min_watermark),
    )
    builder.add(_USE_QUEUE, Assign(number.name, read_counter("released")))
    limit = builder.store_value(
        "limit",
        make_call("math.least", read_counter("last"), make_call("_+_", number, Select(INPUT, "batch"))),
    )
    builder.add(
        Label("next"),
        Branch(make_call("_>=_", number, limit), "stop"),
        _use_queue_entry(build_increment(number)),
    )
    builder.add(Branch(make_call("_>_", make_select(FIELDS, "request", "time"), reached), "stop"))
    for lookup_id in lookup_ids:
        with builder.branch_if(build_equals(read_field("find"), Literal(lookup_id))):
            builder.add(Send(lookup_id, read_field("request"), read_field("key")), Jump("sent"))
    kind, payload = (make_select(FIELDS, "request", name) for name in ("type", "payload"))
    builder.add(DeadLetter("no_handler", REMOVED_HANDLER_MESSAGE, kind, payload))
    builder.add(
        Label("sent"),
        Drop(),
        Assign(number.name, build_increment(number)),
        Jump("next"),
        Label("stop"),
        _USE_QUEUE,
    )
    for name, value in (("released", number), ("reached", reached), ("heard", NOW)):
        builder.set_field(name, value)
    builder.set_outcome("internal")
    current = build_equals(Select(INPUT, "watcher"), read_field("watcher"))
    builder.add(End(make_call("_&&_", current, make_call("_<_", number, read_field("last")))))
    return Flow(_RELEASE_FLOW_ID, builder.build(), atomic=True)


def _build_watermark_flows() -> list[Flow]:
    """Builds the flows that report a shard's watermark.

    The watermark is measured with a timer, which fires only after all earlier input is applied. ``$now`` is not
    usable, because a message can advance it past unread input.
    """
    on_request = AtomicFlowBuilder()
    on_tick = AtomicFlowBuilder()
    on_request.add(Use(ROW_KIND, Literal("#read"), shard_wide=True))
    with on_request.branch_if(build_equals(read_counter("armed"), Literal(0))):
        on_request.set_field("armed", NOW)
        on_request.add(StartTimer(_TICK_FLOW_ID, Literal(1), flow=_TICK_FLOW_ID))
    on_request.set_outcome("internal")
    on_request.add(End(read_counter("passed")))
    on_tick.set_field("passed", read_field("armed"))
    on_tick.set_field("armed", Literal(0))
    on_tick.set_outcome("internal")
    return [
        Flow(_WATERMARK_FLOW_ID, on_request.build(), atomic=True),
        Flow(_TICK_FLOW_ID, on_tick.build(), atomic=True, entity=ROW_KIND),
    ]


def build_deferral_flows(lookup_ids: list[str]) -> list[Flow]:
    return [
        *map(_build_deferral_flow, lookup_ids),
        *_build_watermark_flows(),
        _build_poll_flow(),
        _build_release_flow(lookup_ids),
    ]
