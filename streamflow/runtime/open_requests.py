"""Resolves the activity requests that a recovered shard has committed but has no result for."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow.activity_protocol import ActivityRequest, ActivityResult


class OpenRequestResolution(NamedTuple):
    requests_to_restart: list[ActivityRequest]
    """The requests that are safe to execute again."""
    unknown_results: list[ActivityResult]
    """A result for each other request, stating that the outcome of the call is unknown."""


def list_open_request_ids(shard: Shard) -> set[int]:
    return {request.id for request, _ in views.list_open_requests(shard)}


def resolve_open_requests(shard: Shard, request_ids: Container[int] | None = None) -> OpenRequestResolution:
    """Resolve the shard's open requests, or only those in ``request_ids``. The shard is not modified."""
    resolution = OpenRequestResolution([], [])
    for request, can_repeat in views.list_open_requests(shard):
        if request_ids is not None and request.id not in request_ids:
            continue
        if can_repeat:
            resolution.requests_to_restart.append(request)
        else:
            resolution.unknown_results.append(ActivityResult(request.id, unknown=True))
    return resolution
