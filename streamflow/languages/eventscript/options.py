"""Parses the ``eventscript`` section of streamflow.yaml."""

from __future__ import annotations

from typing import Any

import msgspec

from streamflow.definitions import documents
from streamflow.definitions.fields import FieldReader
from streamflow.findings import Findings


class Options(msgspec.Struct, frozen=True):
    properties: dict[str, Any] = {}
    """Properties that override application.yml and application.properties."""
    files: dict[str, str] = msgspec.field(default_factory=lambda: {"/": ".streamflow/files"})
    """Maps each prefix of a ``file()`` path to a directory relative to the app directory."""
    hosts: tuple[str, ...] = ()
    """The hosts that ``async.http.request`` may connect to: ``name``, ``name:port`` or ``*.domain``."""
    secrets: tuple[str, ...] = ()
    """Environment variables and properties whose values are never stored."""
    public: tuple[str, ...] = ()
    """Environment variables and properties whose values may be stored."""
    timezone: str | None = None
    """The time zone of the date plugins. Defaults to the system time zone."""


def read_options(config: documents.Map, findings: Findings) -> Options:
    section = config.get("eventscript") or {}
    if isinstance(section, documents.Map):
        reader = FieldReader(section, section.location, "eventscript", findings.add)
        reader.check_keys(Options.__struct_fields__, "unknown_setting")
    try:
        return msgspec.convert(documents.strip_locations(section), Options)
    except msgspec.ValidationError as error:
        findings.error("invalid_setting", config.get_location("eventscript"), f"eventscript: {error}")
        return Options()
