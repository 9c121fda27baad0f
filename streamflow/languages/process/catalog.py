"""Parses the ``catalog`` section of streamflow.yaml: models, commands, operations, integrations and edges."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from streamflow._core.values.values import EvalError, describe_value
from streamflow.activity_protocol import ActivityDescriptor
from streamflow.definitions.documents import EntryLocations, Map, Seq, strip_locations
from streamflow.definitions.fields import FieldReader
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.process.parser import NAME, NAME_HINT
from streamflow.program.library import shapes
from streamflow.program.library.amounts import is_number
from streamflow.program.library.commands import REQUESTED, Command
from streamflow.program.library.records import Models

_CODE = "catalog.invalid"
SECTION_FIELDS: dict[str, tuple[str, ...]] = {
    "models": ("fields", "key"),
    "commands": ("input", "event", "activity", "timeout_seconds"),
    "operations": ("input", "activity"),
    "integrations": ("input", "activity", "stub"),
    "edges": (),
}
"""The keys of an entry in each section of the catalog. ``description`` is also allowed in every map."""
FIELD_OPTIONS = ("type", "required", "default", "values", "min", "max")
"""The keys of a field declaration in a model or an input schema."""
_FIELD_NAME = re.compile(r"\w[\w.-]{0,99}")
_TYPE_ALIASES = {"str": "string", "text": "string", "int": "integer", "float": "number", "bool": "boolean"}


@dataclass(frozen=True, slots=True)
class Binding:
    """The activity and input schema of a catalog operation or integration."""

    activity: str
    input: shapes.Shape | None = None
    stub: Any = None


class _CatalogReader(FieldReader):
    invalid_map_code = _CODE
    unknown_key_code = _CODE


class Catalog:
    """The entries of ``config["catalog"]``. Invalid entries are reported to ``findings``."""

    def __init__(self, config: Map, activities: Mapping[str, ActivityDescriptor], findings: Findings) -> None:
        self._findings = findings
        self._activities = activities
        self._catalog = self._read_map(config, "catalog", SECTION_FIELDS)
        self.models: Models = {name: self._read_model(entry) for name, entry in self._iter_entries("models")}
        self.commands = {
            name: self._read_command(name, entry) for name, entry in self._iter_entries("commands")
        }
        self.operations = {
            name: self._read_binding(name, entry) for name, entry in self._iter_entries("operations")
        }
        self.integrations = {
            name: self._read_binding(name, entry) for name, entry in self._iter_entries("integrations")
        }
        self.edges = [name for name, _ in self._iter_entries("edges")]

    def _report_error(self, location: Location, message: str, hint: str | None = None) -> None:
        self._findings.error(_CODE, location, message, hint)

    def _read_map(self, parent: Map, key: str, allowed_keys: Collection[str] | None = None) -> Map:
        """Return ``parent[key]``, or an empty map if it is missing or invalid, and check ``allowed_keys``."""
        value = parent.get(key)
        reader = _CatalogReader(value, parent.get_location(key), f'"{key}"', self._findings.add)
        if allowed_keys is not None:
            reader.check_keys([*allowed_keys, "description"])
        return value if isinstance(value, Map) else Map(parent.get_key_location(key))

    def _read_named_entries(self, parent: Map, key: str) -> Map:
        """Read ``parent[key]`` as a map. A list of names is converted to a map with null values."""
        value = parent.get(key)
        if not isinstance(value, Seq):
            return self._read_map(parent, key)
        entries = Map(value.location)
        for name, location in zip(value, value.item_locations, strict=True):
            if isinstance(name, str):
                entries[name] = None
                entries.entry_locations[name] = EntryLocations(location, location)
            else:
                self._report_error(
                    location,
                    f'an item of the list "{key}" must be a name, '
                    f"not {describe_value(strip_locations(name))}",
                )
        return entries

    def _iter_entries(self, section: str) -> Iterator[tuple[str, Map]]:
        entries = self._read_named_entries(self._catalog, section)
        for name in entries:
            if NAME.fullmatch(name):
                yield name, self._read_map(entries, name, SECTION_FIELDS[section])
            else:
                message = f'"{name}" is not a valid name in catalog.{section}'
                self._report_error(entries.get_key_location(name), message, NAME_HINT)

    def _read_model(self, entry: Map) -> dict[str, Any]:
        schema = self._read_schema(entry, "fields") or {}
        key = entry.get("key")
        if key is not None:
            if isinstance(key, str) and key in schema and schema[key]["type"] in ("string", "integer"):
                schema[key]["required"] = True
            else:
                message = f'key must name a field of type string or integer, not "{key}"'
                self._report_error(entry.get_location("key"), message, suggest_name(key, schema))
                key = None
        return {"fields": schema, "key": key, "indexes": []}

    def _read_command(self, name: str, entry: Map) -> Command:
        event = entry.get("event", REQUESTED)
        timeout = entry.get("timeout_seconds")
        if not isinstance(event, str) or not NAME.fullmatch(event):
            self._report_error(
                entry.get_location("event"), f'event "{event}" is not a valid event type', NAME_HINT
            )
        if "event" in entry and "activity" in entry:
            message = f'the command "{name}" sets both event and activity'
            self._report_error(entry.get_key_location("event"), message, "remove one of them")
        if timeout is not None and not (is_number(timeout) and timeout > 0):
            message = f'timeout_seconds must be a number above 0, not "{timeout}"'
            self._report_error(entry.get_location("timeout_seconds"), message)
        activity = self._read_activity_name(name, entry) if "activity" in entry else None
        return Command(
            name, self._read_schema(entry, "input"), str(event), activity, strip_locations(timeout)
        )

    def _read_binding(self, name: str, entry: Map) -> Binding:
        return Binding(
            self._read_activity_name(name, entry),
            self._read_schema(entry, "input"),
            strip_locations(entry.get("stub", {})),
        )

    def _read_activity_name(self, name: str, entry: Map) -> str:
        activity = str(entry.get("activity", name))
        if activity not in self._activities:
            self._findings.error(
                "unknown_activity",
                entry.get_location("activity"),
                f'"{name}" needs the activity "{activity}", which the app does not have',
                suggest_name(activity, self._activities) or "define it in activities.py",
                blocks_start=False,
            )
        return activity

    def _read_schema(self, entry: Map, key: str) -> shapes.Shape | None:
        if entry.get(key) is None:
            return None
        fields = self._read_named_entries(entry, key)
        schema = {}
        for name, declaration in fields.items():
            if not _FIELD_NAME.fullmatch(name):
                self._report_error(
                    fields.get_key_location(name), f'"{name}" is not a valid field name', NAME_HINT
                )
                continue
            if isinstance(declaration, Map):
                declared = self._read_map(fields, name, FIELD_OPTIONS)
            else:
                declared = Map(fields.get_location(name))
                declared["type"] = declaration
            schema[name] = self._read_field(name, declared)
        return schema

    def _read_field(self, name: str, declared: Map) -> dict[str, Any]:
        kind = str(declared.get("type") or "any")
        field: dict[str, Any] = {"type": _TYPE_ALIASES.get(kind, kind)}
        if field["type"] not in shapes.TYPES:
            message = f'the field "{name}" has the unknown type "{kind}"'
            self._report_error(declared.get_location("type"), message, suggest_name(kind, shapes.TYPES))
            return {"type": "any"}
        numeric = field["type"] in ("integer", "number")
        for key, is_valid, expected in (
            ("required", lambda value: type(value) is bool, "true or false"),
            ("values", lambda value: isinstance(value, Seq) and value, "a list that is not empty"),
            ("min", lambda value: numeric and is_number(value), "a number, on a numeric field"),
            ("max", lambda value: numeric and is_number(value), "a number, on a numeric field"),
        ):
            if key in declared:
                if is_valid(declared[key]):
                    field[key] = strip_locations(declared[key])
                else:
                    self._report_error(
                        declared.get_location(key),
                        f'{key} of the field "{name}" must be {expected}, '
                        f"not {describe_value(strip_locations(declared[key]))}",
                    )
        if declared.get("default") is not None:
            try:
                field["default"] = shapes.validate_field_value(
                    field, strip_locations(declared["default"]), name, "the default"
                )
            except EvalError as error:
                self._report_error(declared.get_location("default"), str(error))
        return field
