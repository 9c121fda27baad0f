"""Converts the outputs in a shard's batch to observations that ``replay --with`` can compare."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import msgspec

from streamflow._core.base.records import Kind, unpack_records
from streamflow._core.payloads import AnswerPayload, MessagePayload, ReplyPayload
from streamflow._core.shard.shard import Batch, Shard
from streamflow._core.values.values import unpack_value
from streamflow.audit.differences import Observation, ObservationFactory
from streamflow.audit.json_values import decode_key, decode_value
from streamflow.audit.result_matcher import CallAddress
from streamflow.records import REPLY_HEADER, DeadLetter


def extract_calls(
    batch: Batch, remote_topics: Collection[str], observe: ObservationFactory
) -> Iterator[tuple[Observation, CallAddress]]:
    """Yield the local activity calls, remote activity calls and cross-shard requests of ``batch``."""
    for request in batch.requests:
        data = {"input": unpack_value(request.body), "attempt": request.attempt}
        yield observe(request.key, "call", request.activity, None, data), CallAddress(request.id)
    for record in unpack_records(batch.published) if remote_topics else ():
        if record.kind == Kind.PUBLISH and record.type in remote_topics:
            remote_request = msgspec.json.decode(record.value or b"")
            data = {"input": remote_request["body"], "attempt": remote_request["attempt"]}
            address = CallAddress(int(remote_request["id"].rpartition("-")[2]))
            yield observe(remote_request["key"], "call", remote_request["activity"], None, data), address
    for shard, packed in batch.messages.items():
        for record in unpack_records(packed):
            if record.kind != Kind.MESSAGE:
                continue
            message = MessagePayload(*unpack_value(record.value or b""))
            if message.return_address is not None:
                data = {"input": message.input, "part": message.part, "shard": shard}
                address = CallAddress.from_return_address(message.return_address, shard)
                yield observe(decode_key(record.key), "call", record.flow_id, None, data), address


def extract_events(
    batches: list[Batch], remote_topics: Collection[str], observe: ObservationFactory
) -> list[Observation]:
    return [
        observe(
            decode_key(record.key),
            "emit" if record.kind == Kind.EVENT else "publish",
            record.type,
            record.time,
            decode_value(record.value),
        )
        for batch in batches
        for record in unpack_records(batch.published)
        if record.kind == Kind.EVENT or record.type not in remote_topics
    ]


def extract_side_outputs(
    batch: Batch, shard: Shard, clients: Mapping[bytes, str | None], observe: ObservationFactory
) -> Iterator[Observation]:
    """Yield the dead letters, client replies and unpublished cross-shard messages of ``batch``."""
    for record in unpack_records(batch.dead_letters):
        letter = DeadLetter.from_record(record)
        data = {"reason": letter.reason, "value": decode_value(letter.value)}
        yield observe(decode_key(letter.key), "dead_letter", letter.type, record.time, data)
    for record in unpack_records(batch.replies):
        if (key := clients.get(record.client, "")) is not None:
            reply = ReplyPayload(*unpack_value(record.value or b""))
            yield observe(
                key, "reply", str(reply.status), None, {"headers": reply.headers, "body": reply.body}
            )
    for record in unpack_records(b"".join(batch.messages.values())):
        key = decode_key(record.key)
        if record.kind == Kind.EVENT:
            route = shard.program.routes.get(record.type.encode())
            if route and route.internal:
                yield observe(key, "message", record.type, record.time, decode_value(record.value))
        elif record.kind == Kind.MESSAGE:
            message = MessagePayload(*unpack_value(record.value or b""))
            if message.return_address is None:
                yield observe(key, "message", record.flow_id, record.time, [message.input, message.part])
        elif record.kind == Kind.ANSWER:
            answer = AnswerPayload(*unpack_value(record.value or b""))
            yield observe(key, "answer", "", record.time, {"error": answer.error, "result": answer.result})


def extract_client_keys(journal: bytes) -> dict[bytes, str | None]:
    """Map the id of each client in ``journal`` to the key that it called, or to ``None`` for an operator command."""
    clients: dict[bytes, str | None] = {}
    for record in unpack_records(journal):
        if record.kind == Kind.COMMAND:
            clients[record.client] = None
        elif client := dict(record.headers).get(REPLY_HEADER):
            clients[client] = decode_key(record.key)
    return clients
