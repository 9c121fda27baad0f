"""The ``Context`` that an activity receives, and the ``ActivityError`` that it raises to fail a step."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic
from typing import Any

from streamflow.activity_protocol import ActivityFailure, ActivityRequest

_ERROR_CLASS_BY_STATUS = {
    400: "invalid_input",
    401: "unauthorized",
    403: "unauthorized",
    404: "not_found",
    408: "timeout",
    422: "invalid_input",
    429: "rate_limit",
    502: "unavailable",
    503: "unavailable",
    504: "timeout",
}


class ActivityError(Exception):
    """Fails the step. Flows receive ``code`` (default: ``status``); retry policies filter by ``error_class``."""

    def __init__(
        self,
        message: object = "the activity failed",
        status: int = 500,
        *,
        code: str | int | None = None,
        error_class: str | None = None,
        retryable: bool = True,
        data: Any = None,
    ) -> None:
        super().__init__(message)
        self.message = str(message)
        self.status = _validate_status(status)
        self.code = None if code is None else str(code)
        self.error_class = str(error_class or _ERROR_CLASS_BY_STATUS.get(status, "internal"))
        self.retryable = bool(retryable)
        self.data = data

    def to_failure(self) -> ActivityFailure:
        return ActivityFailure(
            self.message, self.status, self.code, self.error_class, self.retryable, self.data
        )


class Context:
    """The request data, heartbeat and reply metadata of one activity attempt."""

    # Class-level defaults keep __init__ cheap: most calls create a Context and never set these attributes.
    timed_out = False
    """True once the flow has stopped waiting for this attempt."""
    reply_status = 200
    reply_headers: dict[str, Any] | None = None
    last_heartbeat_at = 0.0
    """Monotonic time of the attempt's last heartbeat, in seconds."""
    started_at = 0.0
    _headers: dict[str, Any] | None = None
    _values: Mapping[str, Any] = {}

    def __init__(self, request: ActivityRequest) -> None:
        self.request = request

    def set_inputs(self, headers: dict[str, Any] | None, values: Mapping[str, Any] | None) -> None:
        """Sets ``headers`` and ``values``, the map behind ``config``, ``resources`` and ``__getattr__``."""
        self._headers = headers
        self._values = values or {}

    @property
    def key(self) -> str:
        return self.request.key

    @property
    def run(self) -> str:
        return self.request.run

    @property
    def step(self) -> str:
        return self.request.step

    @property
    def attempt(self) -> int:
        """The attempt number, starting at 1."""
        return self.request.attempt

    @property
    def idempotency_key(self) -> str:
        """A key that is identical for every attempt of this step in this run, across retries and crashes."""
        return self.request.idempotency_key

    @property
    def headers(self) -> dict[str, Any]:
        return self._headers or {}

    @property
    def config(self) -> dict[str, Any]:
        return self._values.get("config") or {}

    @property
    def resources(self) -> dict[str, Any]:
        return self._values.get("resources") or {}

    def __getattr__(self, name: str) -> Any:
        """Returns a language-specific context value, such as ``artifacts``."""
        if name not in self._values:
            raise AttributeError(f"the activity context has no attribute {name!r}")
        return self._values[name]

    def heartbeat(self) -> None:
        """Resets the attempt's heartbeat timeout. This method is thread-safe."""
        self.last_heartbeat_at = monotonic()

    def reply(self, status: int | None = None, headers: Mapping[str, Any] | None = None) -> None:
        """Sets the result's ``status`` and merges ``headers`` into the result's headers."""
        if status is not None:
            self.reply_status = _validate_status(status)
        if headers:
            self.reply_headers = {**(self.reply_headers or {}), **headers}


def _validate_status(status: int) -> int:
    if not isinstance(status, int) or not 0 <= status <= 999:
        raise TypeError(f"status must be an integer from 0 to 999, got {status!r}; pass a string as code")
    return int(status)
