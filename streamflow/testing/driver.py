"""The in-memory driver, with activities whose results a test can script."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import msgspec

from streamflow._core.values.values import pack_value, unpack_value
from streamflow.activities.context import ActivityError
from streamflow.activity_protocol import ActivityRequest, ActivityResult
from streamflow.app import App
from streamflow.durations import parse_duration
from streamflow.errors import StreamflowError
from streamflow.findings import suggest_name
from streamflow.program import ops
from streamflow.program.version import Version
from streamflow.records import Event, Reply
from streamflow.runtime.driver import Driver


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any = None
    """The value to return. An ``ActivityError`` is raised instead, and a function is called with the body."""
    status: int = 200
    headers: dict[str, Any] | None = None
    after_ms: int = 0
    kind: Literal["scripted", "pending", "real"] = "scripted"


PENDING = Answer(kind="pending")
REAL = Answer(kind="real")


@dataclass(frozen=True, slots=True)
class Call:
    activity: str
    key: str
    step: str
    attempt: int
    body: Any
    headers: dict[str, Any]
    idempotency_key: str


class _DelayedAnswer(NamedTuple):
    due_ms: int
    request: ActivityRequest
    answer: Answer


class ScriptError(StreamflowError):
    """A test refers to an activity or a call that does not exist."""


class ScriptedDriver(Driver):
    """A driver that records calls. An activity without a script executes, unless it has a stub or is remote."""

    def __init__(self, app: App, shards: int = 1, start: str | None = None) -> None:
        self.app = app
        self._scripts: dict[str, deque[Answer]] = {}
        version = _make_activities_local(app.version)
        super().__init__(version, self._handle_request, shards, start, time_fields=app.settings.time.fields)

    def _start_app(self, start_ms: int) -> None:
        self.calls: list[Call] = []
        self._unanswered: list[ActivityRequest] = []
        self._delayed: list[_DelayedAnswer] = []
        self._reply: Reply | None = None
        super()._start_app(start_ms)

    def script(self, name: str, *answers: Any) -> None:
        """Script the activity ``name``. Successive calls receive successive ``answers``, and the last repeats."""
        known = list_activity_names(self.app)
        if name not in known:
            raise ScriptError(
                "; ".join(filter(None, (f'no activity is named "{name}"', suggest_name(name, known))))
            )
        self._scripts[name] = deque(map(_coerce_answer, answers or (None,)))

    def answer(self, name: str, answer: Any = None, key: str | None = None) -> list[Event]:
        """Complete the oldest pending call of ``name``, or else the oldest that timed out or was interrupted."""
        calls = [
            candidate
            for candidate in self._unanswered
            if candidate.activity == name and key in (None, candidate.key)
        ]
        if not calls:
            raise ScriptError(f'no call of "{name}" is unanswered' + (f' on the key "{key}"' if key else ""))
        request = next((candidate for candidate in calls if candidate in self.pending), calls[0])
        self._unanswered.remove(request)
        return self.finish(request, self._build_result(request, _coerce_answer(answer)))

    def call(self, type: str, key: str, data: Any, headers: Mapping[str, str] | None = None) -> Reply | None:
        self._reply = super().call(type, key, data, headers)
        return self._reply

    def get_last_reply(self) -> Reply | None:
        """Return the reply to the last ``call``, including a reply that arrived after that call returned."""
        return self._reply or self._replies_by_client.get(str(self._client_count).encode())

    def advance(self, duration: str | int) -> list[Event]:
        first_event_index = len(self.events)
        end_ms = self.now + (parse_duration(duration) if isinstance(duration, str) else duration)
        while True:
            # A timer may start a call with a delayed answer, so the clock also stops at every timer.
            stop_ms = min([end_ms, *self._list_due_times(), *(delayed.due_ms for delayed in self._delayed)])
            super().advance(max(0, stop_ms - self.now))
            while ready := next((delayed for delayed in self._delayed if delayed.due_ms <= self.now), None):
                self._delayed.remove(ready)
                self.finish(ready.request, self._build_result(ready.request, ready.answer))
            if self.now >= end_ms:
                return self.events[first_event_index:]

    def restart(self, checkpoint: bool = False) -> list[Event]:
        self._delayed.clear()  # A crash ends the calls that are in flight.
        self._unanswered = [
            request for request in self._unanswered if not request.idempotent or request not in self.pending
        ]
        return super().restart(checkpoint)

    def _handle_request(self, request: ActivityRequest) -> ActivityResult | None:
        name = request.activity
        body = unpack_value(request.body)
        headers = request.headers or {}
        self.calls.append(
            Call(name, request.key, request.step, request.attempt, body, headers, request.idempotency_key)
        )
        answer = self._pop_answer(request)
        if answer.kind == "pending":
            self._unanswered.append(request)
        elif answer.after_ms:
            self._delayed.append(_DelayedAnswer(self.now + answer.after_ms, request, answer))
        else:
            return self._build_result(request, answer)
        return None

    def _pop_answer(self, request: ActivityRequest) -> Answer:
        if script := self._scripts.get(request.activity):
            return script.popleft() if len(script) > 1 else script[0]
        if request.context and "stub" in request.context:
            return Answer(request.context["stub"])
        descriptor = self.app.activities.descriptors.get(request.activity)
        return PENDING if descriptor and descriptor.remote else REAL

    def _build_result(self, request: ActivityRequest, answer: Answer) -> ActivityResult:
        if answer.kind == "real":
            return self.app.activities.call_activity(request)
        try:
            value = answer.value(unpack_value(request.body)) if callable(answer.value) else answer.value
        except ActivityError as error:
            value = error
        if isinstance(value, ActivityError):
            return ActivityResult(request.id, failure=value.to_failure())
        packed = pack_value(msgspec.to_builtins(value, builtin_types=(bytes,)))
        return ActivityResult(request.id, packed, status=answer.status, headers=answer.headers)


def list_activity_names(app: App) -> set[str]:
    """Return the defined activities, and those that flows call but that are not defined yet."""
    flows = app.version.program.flows
    return {
        *app.activities.descriptors,
        *(op.activity for flow in flows for op in flow.ops if isinstance(op, ops.Call)),
    }


def _coerce_answer(value: Any) -> Answer:
    return value if isinstance(value, Answer) else Answer(value)


def _make_activities_local(version: Version) -> Version:
    """Return ``version`` without remote activities, so that their calls can be scripted too."""
    local = {
        name: msgspec.structs.replace(descriptor, remote=None)
        for name, descriptor in version.bundle.activities.items()
    }
    return replace(version, bundle=msgspec.structs.replace(version.bundle, activities=local))
