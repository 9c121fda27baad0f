"""An event-sourced Kafka stream processor for high-throughput business flows."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamflow.activities.context import ActivityError, Context
    from streamflow.activities.declaration import activity
    from streamflow.activity_protocol import Retry
    from streamflow.app import App
    from streamflow.config.app_loader import verify
    from streamflow.errors import DefinitionError, StreamflowError
    from streamflow.records import InputEvent

__all__ = [
    "ActivityError",
    "App",
    "Context",
    "DefinitionError",
    "InputEvent",
    "Retry",
    "StreamflowError",
    "activity",
    "verify",
]

# The public names are imported on first access, so that `streamflow --help` starts without loading them.
_EXPORT_MODULES = {
    "ActivityError": "activities.context",
    "App": "app",
    "Context": "activities.context",
    "DefinitionError": "errors",
    "InputEvent": "records",
    "Retry": "activity_protocol",
    "StreamflowError": "errors",
    "activity": "activities.declaration",
    "verify": "config.app_loader",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _EXPORT_MODULES:
            raise AttributeError(f"module 'streamflow' has no attribute {name!r}")
        return getattr(import_module(f"streamflow.{_EXPORT_MODULES[name]}"), name)
