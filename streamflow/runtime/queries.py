"""Answers the queries that clients send to a running shard. Each result must fit in one reply record."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Mapping
from itertools import islice

from streamflow._core.base import records
from streamflow._core.payloads import ReplyPayload
from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow._core.shard.view_types import EntityView, RunView
from streamflow._core.values.values import pack_value, unpack_value
from streamflow.records import CounterLabel

MAX_REPLY_BYTES = 7 << 20


def _scan_entities(shard: Shard, prefix: str, after: str | None, limit: int) -> list[EntityView]:
    return list(islice(views.list_entities(shard, "", prefix, after), limit))


def _list_runs(shard: Shard, attention_only: bool, limit: int) -> list[RunView]:
    return list(
        islice((run for run in views.list_runs(shard) if run["attention"] or not attention_only), limit)
    )


def _list_live_counts(shard: Shard) -> list[tuple[CounterLabel, int]]:
    return list(shard.gauges.items())


def _list_runs_needing_attention(shard: Shard, reasons: list[str], limit: int) -> list[RunView]:
    runs = (
        run for run in views.list_runs(shard) if any(cause["reason"] in reasons for cause in run["attention"])
    )
    return list(islice(runs, limit))


QUERIES: dict[str, Callable[..., object]] = {
    "state": views.get_key_state,
    "scan": _scan_entities,
    "runs": _list_runs,
    "needing": _list_runs_needing_attention,
    "live": _list_live_counts,
}


def pack_query(name: str, client: str, *arguments: object) -> bytes:
    return records.pack_query(name, client.encode(), pack_value(arguments))


def answer_query(shard: Shard, query: records.Record, lag: int, counts: Mapping[CounterLabel, int]) -> bytes:
    """Return the packed reply to ``query``. ``counts`` are the worker's counters, which ``pulse`` includes."""
    name = query.query_name
    if name == "pulse":
        payload = _pack_success(_describe_pulse(shard, lag, counts))
    elif name in QUERIES:
        payload = _pack_success(QUERIES[name](shard, *unpack_value(query.value or b"")))
    else:
        payload = _pack_error(
            501, f"the worker that owns shard {shard.index} does not support the query {name}"
        )
    if len(payload) > MAX_REPLY_BYTES:
        payload = _pack_error(
            413,
            f"the result of the query {name} is larger than {MAX_REPLY_BYTES >> 20} MiB: "
            f"it has {len(payload):,} bytes, and the limit is {MAX_REPLY_BYTES:,}",
        )
    return records.pack_reply(query.client, payload)


def _describe_pulse(shard: Shard, lag: int, counts: Mapping[CounterLabel, int]) -> dict[str, object]:
    return {
        "worker": f"{socket.gethostname()}/{os.getpid()}",
        "counts": list(counts.items()),
        "shard": shard.index,
        "lag": lag,
        "live": _list_live_counts(shard),
    }


def _pack_success(body: object) -> bytes:
    return pack_value(ReplyPayload(status=200, headers={}, body=body, error=None))


def _pack_error(status: int, message: str) -> bytes:
    error = {"code": "refused", "message": message, "step": None}
    return pack_value(ReplyPayload(status=status, headers={}, body=None, error=error))
