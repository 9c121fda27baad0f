"""Faust integration: serves agents as remote activities, and reads a streamflow app's events.

    serve(charge, requests="payments.requests")

    @app.agent(events(app, "order.confirmed"))
    async def confirmed(orders): ...

A request is sent through the agent's topic with the run's key, as ``Agent.ask`` does, so the agent's tables keep
their partitioning. The correlation id contains the reply topic, so any Faust worker can forward the reply.
"""

from __future__ import annotations

import logging
import re
from collections.abc import AsyncIterable
from typing import Any

import msgspec
from faust.exceptions import ValidationError
from faust.models import Model
from faust.transport.drivers import aiokafka

from streamflow.activities.context import ActivityError

logger = logging.getLogger("streamflow.faust")

_FAILURE_KEY = "streamflow_failure"
_TRACE_HEADERS = ("traceparent", "tracestate")


class _Request(msgspec.Struct):
    id: str
    activity: str
    key: str
    attempt: int
    idempotency_key: str
    reply_to: str
    body: Any = None


class _AgentReply(msgspec.Struct):
    correlation_id: str
    value: Any = None


def events(app: Any, topic: str, **options: Any) -> Any:
    """Returns a Faust topic with string keys and JSON values. ``options`` are passed to ``app.topic``."""
    _enable_read_committed()
    return app.topic(
        topic, **{"key_type": str, "key_serializer": "raw", "value_serializer": "json", **options}
    )


def serve(agent: Any, requests: str, activity: str | None = None) -> None:
    """Sends each request's body to ``agent``. The value that the agent yields is the result, or a ``failure``.

    Set ``activity`` if several activities share the topic ``requests``. Each value has the headers
    ``idempotency-key`` and ``attempt``.
    """
    _enable_read_committed()
    app = agent.app
    raw = {"key_serializer": "raw", "value_serializer": "raw"}
    name = re.sub(r"[^A-Za-z0-9._-]", "_", f"{app.conf.id}-{activity or requests}-answers")
    reply_topic = app.topic(name, internal=True, **raw)

    async def send_reply(id: str, topic: str, result: Any) -> None:
        failed = isinstance(result, dict) and _FAILURE_KEY in result
        content = {"error": result[_FAILURE_KEY]} if failed else {"result": result}
        await app.send(topic, key=id.encode(), value=msgspec.json.encode({"id": id, **content}), **raw)

    async def forward_requests(stream: Any) -> None:
        async for event in stream.events():
            request = _decode_record(event.value, _Request, requests)
            if not request or activity not in (None, request.activity):
                continue
            try:
                value = _convert_to_agent_model(agent, _strip_model_metadata(request.body))
            except (TypeError, ValueError, AttributeError, ValidationError) as error:
                message = f"the input of {request.activity} does not match the agent's model: {error}"
                await send_reply(request.id, request.reply_to, failure(message, 400, retryable=False))
                continue
            headers = {
                name: text for name, text in dict(event.headers or {}).items() if name in _TRACE_HEADERS
            }
            headers |= {
                "idempotency-key": request.idempotency_key.encode(),
                "attempt": b"%d" % request.attempt,
            }
            correlation_id = f"{request.id} {request.reply_to}"
            await agent.send(
                key=request.key,
                value=value,
                headers=headers,
                reply_to=reply_topic,
                correlation_id=correlation_id,
            )

    async def forward_replies(stream: AsyncIterable[bytes]) -> None:
        async for value in stream:
            if agent_reply := _decode_record(value, _AgentReply, name):
                id, _, topic = agent_reply.correlation_id.partition(" ")
                await send_reply(id, topic, _strip_model_metadata(agent_reply.value))

    app.agent(app.topic(requests, **raw), name=f"{name}.ask")(forward_requests)
    app.agent(reply_topic, name=f"{name}.reply")(forward_replies)


def failure(message: str, status: int = 500, **details: Any) -> dict[str, Any]:
    """Returns a value that fails the step when an agent yields it. The arguments match ``ActivityError``."""
    return {_FAILURE_KEY: msgspec.to_builtins(ActivityError(message, status, **details).to_failure())}


def _decode_record(value: bytes | None, struct_type: Any, topic: str) -> Any:
    try:
        return msgspec.json.decode(value or b"", type=struct_type)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        logger.warning(
            "skipped a record of topic %s that is not a streamflow request or reply: %s", topic, error
        )
        return None


def _convert_to_agent_model(agent: Any, body: Any) -> Any:
    model = getattr(agent.channel, "value_type", None)
    return model.from_data(body) if isinstance(model, type) and issubclass(model, Model) else body


def _strip_model_metadata(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _strip_model_metadata(item) for name, item in value.items() if name != "__faust"}
    return list(map(_strip_model_metadata, value)) if isinstance(value, list) else value


class _ReadCommittedConsumerThread(aiokafka.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        return consumer


class _ReadCommittedConsumer(aiokafka.Consumer):
    def _new_consumer_thread(self) -> Any:
        return _ReadCommittedConsumerThread(self, loop=self.loop, beacon=self.beacon)


def _enable_read_committed() -> None:
    """Prevents Faust from executing aborted requests. Faust sets read_committed only in exactly-once mode."""
    aiokafka.Transport.Consumer = _ReadCommittedConsumer
