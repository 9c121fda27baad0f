"""The compilation state that all Event Script flows of an app share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from streamflow._core.values.values import EvalError
from streamflow.activity_protocol import ActivityDescriptor
from streamflow.definitions.documents import DocumentError
from streamflow.definitions.sources import Sources
from streamflow.findings import Findings, Location
from streamflow.languages.eventscript.dates import get_time_zone
from streamflow.languages.eventscript.options import Options
from streamflow.languages.eventscript.properties import FILES, Properties
from streamflow.program.model import Flow


@dataclass(slots=True)
class Environment:
    sources: Sources
    options: Options
    properties: Properties
    activities: Mapping[str, ActivityDescriptor]
    findings: Findings
    callable_flows: set[str]
    """The flow ids that a ``flow://`` route can reference."""
    version_format: int
    settable_properties: set[str | None] = field(default_factory=set)
    """The property keys that ``f:setConfig`` sets. Contains ``None`` if a key is computed at run time."""
    helper_flows: dict[str, Flow] = field(default_factory=dict)
    """The generated flows that the compiled flows call, by flow id."""
    builtin_activities: dict[str, Callable[..., Any]] = field(default_factory=dict)
    """The built-in activities that the compiled flows call, by activity name."""

    def report_recoverable_error(
        self, code: str, location: Location, message: str, hint: str | None = None
    ) -> None:
        """Add an error finding that does not block startup."""
        self.findings.error(code, location, message, hint, blocks_start=False)

    def require_activity(self, name: str, factory: Callable[[Environment], Callable[..., Any]]) -> str:
        """Create the built-in activity ``name`` with ``factory`` on first use, and return ``name``."""
        if name not in self.builtin_activities:
            self.builtin_activities[name] = factory(self)
        return name

    def get_integer_property(self, key: str, default: int) -> int:
        text = self.properties.get_setting(key, str(default))
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise DocumentError(Location(FILES[0]), f'{key} must be a non-negative integer, not "{text}"')
        return int(text)

    @property
    def max_index(self) -> int:
        return self.get_integer_property("max.model.array.size", 1000)

    def get_zone_name(self) -> str:
        name = self.options.timezone or self.sources.pin_value("eventscript time zone", _detect_system_zone)
        try:
            get_time_zone(name)
        except EvalError as error:
            hint = "set eventscript.timezone to a name such as Europe/Paris"
            raise DocumentError(Location("streamflow.yaml"), str(error), hint) from None
        return name


def _detect_system_zone() -> str:
    zone_path = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    return (
        zone_path.rpartition("zoneinfo/")[2]
        if "zoneinfo/" in zone_path or not zone_path.startswith("/")
        else "UTC"
    )
