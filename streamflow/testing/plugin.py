"""The pytest plugin. pytest loads it for every project in the environment, so its imports are deferred."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from streamflow.testing.driver import ScriptedDriver


@pytest.fixture
def streamflow_driver(request: pytest.FixtureRequest) -> Callable[..., ScriptedDriver]:
    """Return a driver factory. Its default app is the one whose ``tests/`` directory contains the test."""
    from streamflow.app import App
    from streamflow.config.app_loader import StrPath
    from streamflow.testing.driver import ScriptedDriver

    def create_driver(
        path: StrPath | None = None, shards: int = 1, start: str | None = None, **options: Any
    ) -> ScriptedDriver:
        default_directory = next(
            (parent.parent for parent in request.path.parents if parent.name == "tests"), request.path.parent
        )
        return ScriptedDriver(App.load(path or default_directory, **{"kafka": "", **options}), shards, start)

    return create_driver
