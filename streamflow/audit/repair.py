"""Operator commands that cancel, retry or resolve a run. A command is journaled through the shard's inbox."""

from __future__ import annotations

import secrets
from queue import Empty, SimpleQueue

from streamflow import records
from streamflow._core.base.records import unpack_records
from streamflow._core.shard import views
from streamflow._core.values.values import EvalError, estimate_packed_size, pack_value
from streamflow.activity_protocol import ActivityFailure, ActivityResult
from streamflow.audit.journal_reader import JournalReader
from streamflow.audit.results import RepairAction
from streamflow.errors import StreamflowError

_REPAIRABLE_REASONS = ("unknown_outcome", "undo_failed")


def repair_run(
    reader: JournalReader, action: RepairAction, run: str, result: ActivityResult | None, wait_ms: int
) -> bool:
    """Send the command ``action`` for ``run``, and return whether a worker applied it within ``wait_ms``.

    The command is durable in either case: the next worker to start applies it.
    """
    index, run_number = records.parse_run_id(run, reader.log.shard_count)
    with reader.open_current_shard(index) as shard:
        run_view = views.get_run(shard, run_number)
    if run_view is None:
        raise StreamflowError(f"no open run has the id {run}: see `streamflow runs list`")
    if action != "cancel" and not any(
        item["reason"] in _REPAIRABLE_REASONS for item in run_view["attention"]
    ):
        events = " or ".join(sorted({name for wait in run_view["waits"] for name in wait.get("events", ())}))
        send_hint = f'send {events} on the key "{run_view["key"]}", or ' if events else ""
        raise StreamflowError(
            f"run {run} has no call with unknown outcome and no failed undo; {send_hint}cancel it with `runs cancel`"
        )
    client_id = secrets.token_hex(12)
    replies: SimpleQueue[records.Reply] = SimpleQueue()

    def receive_replies(packed: bytes) -> None:
        for reply in unpack_records(views.filter_records_by_key(packed, client_id.encode())):
            replies.put(records.Reply.from_packed(reply.value))

    reader.log.subscribe_to_replies(receive_replies)
    reader.log.send_to_inbox(index, records.pack_command(action, run_number, result, client_id)).result()
    try:
        error = replies.get(timeout=wait_ms / 1000).error
    except Empty:
        return False
    if error:
        raise StreamflowError(error["message"])
    return True


def build_resolution(value: object, error: str | None, max_bytes: int) -> ActivityResult:
    """Build the activity result for ``runs resolve`` from the operator's ``value`` or ``error``."""
    try:
        if (size := estimate_packed_size([value, error], max_bytes)) > max_bytes:
            raise EvalError(
                f"the result has at least {size:,} bytes and exceeds the limit of {max_bytes:,} bytes"
            )
        return (
            ActivityResult(0, pack_value(value))
            if error is None
            else ActivityResult(0, failure=ActivityFailure(error, retryable=False))
        )
    except EvalError as eval_error:
        raise StreamflowError(f"invalid result for `runs resolve`: {eval_error}") from None
