"""The registry of an app's activities, indexed by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from streamflow.activities.context import Context
from streamflow.activities.declaration import ActivityDeclaration
from streamflow.activities.invocation import ActivityInvoker
from streamflow.activity_protocol import ActivityDescriptor, ActivityFailure, ActivityRequest, ActivityResult
from streamflow.findings import suggest_name

if TYPE_CHECKING:
    from streamflow.activities.runner import ActivityRunner


class ActivityRegistry:
    def __init__(self, max_result_bytes: int) -> None:
        self.descriptors: dict[str, ActivityDescriptor] = {}
        """Descriptors of both local and remote activities."""
        self.invokers: dict[str, ActivityInvoker] = {}
        self._max_result_bytes = max_result_bytes

    def add_activity(self, declaration: ActivityDeclaration) -> None:
        name = declaration.descriptor.name
        self.descriptors[name] = declaration.descriptor
        self.invokers[name] = ActivityInvoker(declaration, self._max_result_bytes)

    def call_activity(self, request: ActivityRequest) -> ActivityResult:
        """Runs the activity synchronously, without a timeout."""
        invoker = self.invokers.get(request.activity)
        if invoker is None:
            return self.make_unknown_activity_result(request)
        context = Context(request) if invoker.takes_context else None
        if not invoker.is_async:
            return invoker.invoke_sync(request, context)
        from streamflow.activities.executors import run_coroutine

        return run_coroutine(invoker.invoke_async(request, context))

    def make_unknown_activity_result(self, request: ActivityRequest) -> ActivityResult:
        """Returns the failure for an activity that has no local function, such as one from an older version."""
        if descriptor := self.descriptors.get(request.activity):
            assert descriptor.remote
            message = (
                f'"{request.activity}" is a remote activity on the topic {descriptor.remote.requests} '
                "(remote_activities), but the call expects a Python function on this worker"
            )
        else:
            hint = suggest_name(request.activity, self.descriptors)
            message = f'no activity is named "{request.activity}"' + (f"; {hint}" if hint else "")
        return ActivityResult(
            request.id, failure=ActivityFailure(message, code="UNKNOWN_ACTIVITY", retryable=False)
        )

    def create_runner(
        self, deliver: Callable[[ActivityRequest, ActivityResult], None], concurrency: int
    ) -> ActivityRunner:
        from streamflow.activities.runner import (
            ActivityRunner,
        )  # Deferred, because importing asyncio is slow.

        return ActivityRunner(self.invokers, self.make_unknown_activity_result, deliver, concurrency)
