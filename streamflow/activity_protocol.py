"""The data types that the engine and activities exchange: descriptors, requests and results."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from streamflow.error_messages import ErrorMessage

_REQUEST_ID = re.compile(r"[0-9a-f]+-[0-9]+-[0-9]+")


class Retry(msgspec.Struct, frozen=True, omit_defaults=True):
    """Attempt ``n`` (2 and up) waits ``initial_ms * multiplier ** (n - 2) + step_ms * (n - 2)``, up to ``max_ms``."""

    attempts: int
    """Maximum number of attempts, including the first."""
    initial_ms: int = 1000
    multiplier: float = 2.0
    step_ms: int = 0
    max_ms: int = 3_600_000
    jitter: bool = False
    """Whether each delay is randomized between 50% and 100% of its value."""
    only: frozenset[str] | None = None
    """The error classes to retry; all by default."""
    on_timeout: bool = True


class RemoteTopics(msgspec.Struct, frozen=True):
    """The request and reply topics of a remote activity."""

    requests: str
    replies: str


class ActivityDescriptor(msgspec.Struct, frozen=True, omit_defaults=True):
    """An activity's options and schemas. They are stored with each version, so replay needs no user code."""

    name: str
    idempotent: bool = True
    pure: bool = False
    retry: Retry | None = None
    timeout_ms: int | None = None
    heartbeat_ms: int | None = None
    input: dict[str, Any] | None = None
    """JSON Schema of the body, if the parameter is annotated."""
    output: dict[str, Any] | None = None
    remote: RemoteTopics | None = None


class ActivityRequest(msgspec.Struct, array_like=True, gc=False):
    """One attempt of an activity. The attempt starts only after the batch that requested it is committed."""

    id: int
    """An id that is unique per attempt within the shard."""
    activity: str
    body: bytes
    """The packed body. Unpacking gives the activity a private copy."""
    key: str
    run: str
    step: str
    attempt: int
    idempotency_key: str
    idempotent: bool
    headers: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    timeout_ms: int | None = None
    heartbeat_ms: int | None = None
    flag_late: bool = True
    """Whether a success that arrives after the run stopped waiting produces a dead letter."""
    trace: dict[str, str] | None = None
    """The W3C ``traceparent`` and ``tracestate`` of the event that started the run."""


class ActivityFailure(msgspec.Struct, omit_defaults=True, gc=False):
    message: str
    status: int = 500
    code: str | None = None
    """The error code that flows receive. The default is ``status`` as a string."""
    error_class: str = msgspec.field(default="internal", name="class")
    retryable: bool = True
    data: Any = None


class ActivityResult(msgspec.Struct, array_like=True, gc=False):
    """The outcome of an ``ActivityRequest``."""

    id: int
    value: bytes = b"\xc0"
    """The packed return value. The default is a packed null."""
    failure: ActivityFailure | None = None
    status: int = 200
    headers: dict[str, Any] | None = None
    late: ActivityRequest | None = None
    """The original request, if this result is a success that arrived after the request's timeout."""
    unknown: bool = False
    """Whether the outcome is unknown because a worker crashed while a non-idempotent request was in flight."""


class RemoteReply(msgspec.Struct):
    """The JSON reply that a remote worker writes to the request's ``reply_to`` topic."""

    id: str
    result: Any = msgspec.UNSET
    error: ActivityFailure | None = None
    status: int = 200
    headers: dict[str, Any] | None = None
    heartbeat: bool = False

    def __post_init__(self) -> None:
        if not _REQUEST_ID.fullmatch(self.id):
            raise ValueError(
                f'"id" does not have the format of a request id: expected the "id" of the request, got {self.id[:60]!r}'
            )
        if self.result is msgspec.UNSET:
            if self.error is None and not self.heartbeat:
                raise ValueError(f'reply {self.id} has none of "result", "error" and "heartbeat"')
            self.result = None


def make_timeout_message(request: ActivityRequest) -> ErrorMessage:
    """Replay recomputes this message for a remote activity, so each version format fixes its text."""
    return ErrorMessage(
        "{activity} exceeded its timeout of {timeout_ms} ms",
        activity=request.activity,
        timeout_ms=request.timeout_ms,
    )


def make_timeout_result(request: ActivityRequest, message: str) -> ActivityResult:
    return ActivityResult(request.id, failure=ActivityFailure(message, status=408, error_class="timeout"))


def find_timeout_result(
    request: ActivityRequest, elapsed_ms: float, heartbeat_age_ms: float
) -> ActivityResult | None:
    """Returns the timeout result of an attempt that has reached ``timeout_ms`` or ``heartbeat_ms``, else ``None``.

    ``heartbeat_age_ms`` is the time since the last heartbeat, or ``elapsed_ms`` if there was no heartbeat.
    """
    if request.timeout_ms and elapsed_ms >= request.timeout_ms:
        return make_timeout_result(request, str(make_timeout_message(request)))
    if request.heartbeat_ms and heartbeat_age_ms >= request.heartbeat_ms:
        return make_timeout_result(
            request, f"{request.activity} sent no heartbeat within {request.heartbeat_ms} ms"
        )
    return None
