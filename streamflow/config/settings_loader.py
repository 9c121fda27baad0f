"""Loads ``Settings`` from four layers. In increasing precedence: defaults, streamflow.yaml, STREAMFLOW_*
environment variables and the caller's overrides."""

from __future__ import annotations

import difflib
import hashlib
import os
import re
import time
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as shapes

from streamflow.config.conflicts import find_conflicts
from streamflow.definitions import documents
from streamflow.definitions.documents import EntryLocations, Map, Seq
from streamflow.definitions.sources import Sources
from streamflow.durations import parse_duration
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.base import CONFIG_SECTIONS
from streamflow.settings import Settings

SETTINGS_FILES = ("streamflow.yaml", "streamflow.yml")
ENV_PREFIX = "STREAMFLOW_"
UNSET_VARIABLE = "unset_variable"
"""The finding code for an unset variable. It is a warning because ``verify`` and ``test`` need no credentials;
commands that access data treat it as an error."""
MAX_SHARDS = 1024

_VARIABLE_REFERENCE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-?([^}]*))?\}")
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_APP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_BOOLEAN_VALUES = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
_ZERO_ALLOWED_SETTINGS = ("early_events", "list_padding", "revision")
_OPTIONS_LOCATION = Location("(options)")
_INVALID: Any = object()
"""Sentinel for a value that has been reported as invalid. The setting then keeps its default."""


def load_settings(
    directory: Path,
    findings: Findings,
    overrides: Mapping[str, Any] = {},
    environ: Mapping[str, str] = os.environ,
) -> tuple[Settings, Map]:
    """Return the settings and the language sections of the settings file.

    Invalid values are added to ``findings`` and replaced by defaults, so the settings are always usable.
    """
    document = _read_settings_file(directory, findings)
    sections = Map(document.location)
    for name in CONFIG_SECTIONS:
        if name in document:
            sections[name] = document.pop(name)
            sections.entry_locations[name] = document.entry_locations[name]
    type_info = shapes.type_info(Settings)
    assert isinstance(type_info, shapes.StructType)
    reader = _SettingsReader(findings, environ)

    file_values = reader.read_fields(type_info, document, "", document.location)
    if "data_dir" in file_values:
        file_values["data_dir"] = str(directory / os.path.expanduser(file_values["data_dir"]))
    for section in (file_values.get("kafka", {}).get("security", {}), file_values.get("schema_registry", {})):
        files = [name for name, path in section.items() if path and name.endswith("_file")]
        section.update({name: str(directory / os.path.expanduser(section[name])) for name in files})
    values = {"name": derive_app_name(directory), "data_dir": str(directory / ".streamflow")} | file_values
    reader.expands_variables = False
    for variable, layer in _read_environment(type_info, environ, findings):
        _merge_layer(values, reader.read_fields(type_info, layer, "", Location(f"${variable}")))
    explicit_overrides = {name: value for name, value in overrides.items() if value is not None}
    _merge_layer(values, reader.read_fields(type_info, explicit_overrides, "", _OPTIONS_LOCATION))
    values["data_dir"] = os.path.abspath(os.path.expanduser(values["data_dir"]))
    settings: Settings = reader.build_value(type_info, values, "")
    reader.validate_settings(settings)
    return settings, sections


def find_setting_locations(directory: Path, path: Sequence[str]) -> EntryLocations:
    """Return the locations of the key and the value at ``path`` in the settings file, or else of the options."""
    value: Any = _read_settings_file(directory, Findings())
    for name in path:
        if not isinstance(value, Map) or name not in value:
            return EntryLocations(_OPTIONS_LOCATION, _OPTIONS_LOCATION)
        locations = value.entry_locations[name]
        value = value[name]
    return locations


def derive_app_name(directory: Path) -> str:
    """Derive a default app name from the directory name, using only characters that are valid in topic names."""
    unaccented_name = "".join(
        character
        for character in unicodedata.normalize("NFKD", directory.name)
        if not unicodedata.combining(character)
    )
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", unaccented_name).strip("-._")[:150]
    if name and unaccented_name.isascii():
        return name
    return f"{name or 'app'}-{hashlib.sha256(os.fsencode(unaccented_name)).hexdigest()[:8]}"


def _read_settings_file(directory: Path, findings: Findings) -> Map:
    present = [name for name in SETTINGS_FILES if (directory / name).is_file()]
    if len(present) > 1:
        message = f"the app has two settings files, {present[0]} and {present[1]}"
        findings.error("setting", Location(present[1]), message, "delete one of them")
    location = Location(present[0] if present else SETTINGS_FILES[0])
    try:
        # A separate Sources object keeps this file, which may contain passwords, out of the journaled version.
        document = Sources(directory).load_document(location.file, findings)
    except documents.DocumentError as error:
        findings.error("syntax", error.location, error.message, error.hint)
        document = None
    if document is not None and not isinstance(document, Map):
        message = f"the top level of {location.file} must be a map, got {_describe_type(document)}"
        findings.error("setting", location, message, "write lines such as  name: orders")
    return document if isinstance(document, Map) else Map(location)


def _get_setting_name(field: shapes.Field) -> str:
    return field.name.removesuffix("_ms")


def _unwrap_optional(type_info: shapes.Type) -> shapes.Type:
    """Return ``X`` for the type ``X | None``, and any other type unchanged."""
    if isinstance(type_info, shapes.UnionType):
        (type_info,) = (
            member_type for member_type in type_info.types if not isinstance(member_type, shapes.NoneType)
        )
    return type_info


def _iter_setting_paths(
    type_info: shapes.StructType, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], shapes.Type]]:
    for field in type_info.fields:
        inner = _unwrap_optional(field.type)
        if isinstance(inner, shapes.StructType):
            yield from _iter_setting_paths(inner, (*path, field.name))
        else:
            yield from (((*path, name), inner) for name in {field.name, _get_setting_name(field)})


def _read_environment(
    type_info: shapes.StructType, environ: Mapping[str, str], findings: Findings
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each STREAMFLOW_* variable with its value as a nested settings map.

    ``STREAMFLOW_KAFKA_SESSION_TIMEOUT`` sets ``kafka.session_timeout``. Empty variables are ignored.
    """
    paths_by_variable = {
        ENV_PREFIX + "_".join(path).upper(): path for path, _ in _iter_setting_paths(type_info)
    }
    paths_by_variable[f"{ENV_PREFIX}KAFKA"] = ("kafka", "bootstrap")
    properties = f"{ENV_PREFIX}KAFKA_PROPERTIES_"
    for variable in sorted(name for name in environ if name.startswith(ENV_PREFIX) and environ[name]):
        path = paths_by_variable.get(variable)
        if variable.startswith(properties):
            path = ("kafka", "properties", variable.removeprefix(properties).lower().replace("_", "."))
        if path:
            layer: Any = environ[variable]
            for name in reversed(path):
                layer = {name: layer}
            yield variable, layer
            continue
        # An unknown variable is not an error: Kubernetes sets STREAMFLOW_* for services named streamflow-*.
        suffixes = [name.removeprefix(ENV_PREFIX) for name in paths_by_variable]
        if close_matches := difflib.get_close_matches(
            variable.removeprefix(ENV_PREFIX), suffixes, n=1, cutoff=0.8
        ):
            hint = f"did you mean {ENV_PREFIX}{close_matches[0]}?"
            findings.warning(
                "unknown_setting", Location(f"${variable}"), f"{variable} is not a setting", hint
            )


def _merge_layer(base: dict[str, Any], layer: dict[str, Any]) -> None:
    for name, value in layer.items():
        if isinstance(value, dict) and isinstance(base.get(name), dict):
            _merge_layer(base[name], value)
        else:
            base[name] = value


class _SettingsReader:
    """Validates raw values against the types of ``Settings``.

    Messages omit a value that may be a password: they give only its type.
    """

    def __init__(self, findings: Findings, environ: Mapping[str, str]) -> None:
        self.expands_variables = True
        self._findings = findings
        self._environ = environ
        self._locations: dict[str, Location] = {}

    def read_fields(
        self, type_info: shapes.StructType, raw_values: Mapping[str, Any], path: str, location: Location
    ) -> dict[str, Any]:
        fields_by_name = {
            name: field for field in type_info.fields for name in (_get_setting_name(field), field.name)
        }
        values: dict[str, Any] = {}
        for name, value in raw_values.items():
            key_location, value_location = (
                raw_values.entry_locations[name] if isinstance(raw_values, Map) else (location, location)
            )
            field = fields_by_name.get(name)
            if field is None:
                message = f'unknown setting "{path}{name}"'
                self._findings.error(
                    "unknown_setting", key_location, message, _suggest_setting(name, type_info, path)
                )
            elif field.name in values:
                message = f"{path}{_get_setting_name(field)} and {path}{field.name} are the same setting"
                self._findings.error("duplicate_key", key_location, message, "keep one")
            elif value is not None:
                parsed_value = self._read_value(
                    field.type, value, path + name, value_location, is_duration=name != field.name
                )
                if parsed_value is not _INVALID:
                    values[field.name] = parsed_value
        return values

    def _read_value(
        self, type_info: shapes.Type, value: Any, path: str, location: Location, is_duration: bool = False
    ) -> Any:
        self._locations[path] = location
        if (
            isinstance(value, str)
            and self.expands_variables
            and (value := self._expand_variables(value, location)) is _INVALID
        ):
            return _INVALID
        if value == "" and isinstance(type_info, shapes.UnionType):
            return None  # An empty string unsets the value of a lower layer.
        type_info = _unwrap_optional(type_info)
        if isinstance(value, msgspec.Struct):
            value = msgspec.structs.asdict(value)
        if path == "kafka" and isinstance(value, str):
            value = {"bootstrap": value}
        try:
            match type_info:
                case shapes.StructType() if isinstance(value, Mapping):
                    return self.read_fields(type_info, value, f"{path}.", location)
                case shapes.DictType() if isinstance(value, Mapping):
                    entries = (
                        (
                            name,
                            self._read_value(
                                type_info.value_type,
                                item,
                                f"{path}.{name}",
                                _get_member_location(value, name, location),
                            ),
                        )
                        for name, item in value.items()
                    )
                    return {name: item for name, item in entries if item is not _INVALID}
                case shapes.StructType() | shapes.DictType():
                    raise ValueError(f"must be a map, got {_describe_type(value)}")
                case shapes.CollectionType():
                    return self._read_items(type_info, value, path, location)
                case shapes.AnyType():
                    return documents.strip_locations(value)
                case _:
                    return (
                        _parse_duration_setting(value)
                        if is_duration
                        else _parse_scalar(type_info, value, path)
                    )
        except ValueError as error:
            message, hint = (*error.args, None)[:2]
            self._findings.error("setting", location, f"{path} {message}", hint)
            return _INVALID

    def _read_items(
        self, type_info: shapes.CollectionType, value: Any, path: str, location: Location
    ) -> list[Any]:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",")]
        if not isinstance(value, list | tuple | set | frozenset):
            raise ValueError(f"must be a list, got {_describe_type(value)}")
        items = (
            self._read_value(type_info.item_type, item, path, _get_member_location(value, index, location))
            for index, item in enumerate(value)
        )
        return [item for item in items if item is not _INVALID]

    def _expand_variables(self, text: str, location: Location) -> Any:
        unset: list[str] = []

        def resolve_reference(reference: re.Match[str]) -> str:
            name, default = reference.groups()
            value = "${" if name is None else self._environ.get(name) or default
            if value is None:
                unset.append(name)
            return value or ""

        expanded = _VARIABLE_REFERENCE.sub(resolve_reference, text)
        for name in unset:
            hint = f"set the variable, or specify a default: ${{{name}:-value}}"
            self._findings.warning(
                UNSET_VARIABLE, location, f"the environment variable {name} is not set", hint
            )
        return _INVALID if unset else expanded

    def build_value(self, type_info: shapes.Type, value: Any, path: str) -> Any:
        if value is None:
            return None
        match type_info := _unwrap_optional(type_info):
            case shapes.StructType():
                prefix = f"{path}." if path else ""
                types = {field.name: field.type for field in type_info.fields}
                built = {
                    name: self.build_value(types[name], item, prefix + name) for name, item in value.items()
                }
                built = {name: item for name, item in built.items() if item is not _INVALID}
                missing = [
                    field.name for field in type_info.fields if field.required and field.name not in built
                ]
                if missing:
                    self._findings.error(
                        "setting", self._locations[path], f"{path} requires {' and '.join(missing)}"
                    )
                return _INVALID if missing else type_info.cls(**built)
            case shapes.DictType():
                entries = (
                    (name, self.build_value(type_info.value_type, item, f"{path}.{name}"))
                    for name, item in value.items()
                )
                return {name: item for name, item in entries if item is not _INVALID}
            case shapes.CollectionType():
                return frozenset(value) if isinstance(type_info, shapes.FrozenSetType) else tuple(value)
            case _:
                return value

    def validate_settings(self, settings: Settings) -> None:
        """Report the constraints that the field types do not express."""
        topics = {f"topics.names.{event}": topic for event, topic in settings.topics.names.items()}
        topics["topics.prefix"] = settings.topics.prefix or "none"
        for name, remote in settings.remote_activities.items():
            topics |= {
                f"remote_activities.{name}.{side}": getattr(remote, side) for side in ("requests", "replies")
            }
        charset_problem = (
            "may contain only ASCII letters, digits, dots, dashes and underscores, like a topic name"
        )
        problems = {
            path: charset_problem + _format_actual(path, topic)
            for path, topic in topics.items()
            if not _TOPIC_NAME.fullmatch(topic)
        }
        if not _APP_NAME.fullmatch(settings.name):
            problems["name"] = charset_problem + _format_actual("name", settings.name)
        if (settings.shards or 1) > MAX_SHARDS:
            problems["shards"] = f"must be at most {MAX_SHARDS}, got {settings.shards}"
        problems |= {
            f"topics.bindings.{name}": charset_problem
            for name in settings.topics.bindings
            if not _TOPIC_NAME.fullmatch(name)
        }
        for path, problem in (problems | dict(find_conflicts(settings))).items():
            self._findings.error("setting", self._locations[path], f"{path} {problem}")


def _get_member_location(container: Any, member: Any, default: Location) -> Location:
    return container.get_location(member) if isinstance(container, Map | Seq) else default


def _suggest_setting(name: str, type_info: shapes.StructType, path: str) -> str | None:
    """Suggest the same name in another section, which indicates wrong indentation, or else a similar name."""
    root = shapes.type_info(Settings)
    assert isinstance(root, shapes.StructType)
    normalized_name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()
    for setting_path, _ in _iter_setting_paths(root):
        if normalized_name in (setting_path[-1], ".".join(setting_path)) and [
            *path.split(".")[:-1],
            normalized_name,
        ] != list(setting_path):
            return f'"{setting_path[-1]}" belongs ' + (
                f'under "{".".join(setting_path[:-1])}:"' if setting_path[1:] else "at the top level"
            )
    if path.startswith("topics.bindings.") and normalized_name in ("time", "timestamp"):
        return 'to read the time from the data, write "time: {fields: {EVENT_TYPE: FIELD}}" at the top level'
    if path == "kafka." and "." in name:
        return 'librdkafka properties belong under "properties:"'
    return suggest_name(
        normalized_name, [*map(_get_setting_name, type_info.fields), *(() if path else CONFIG_SECTIONS)]
    )


def _describe_type(value: object) -> str:
    """Return the type of ``value`` for a message. The value itself may be a misplaced password."""
    match value:
        case None:
            return "null"
        case bool():
            return "a boolean"
        case int() | float():
            return "a number"
        case str():
            return "a string"
        case dict():
            return "a map"
        case list():
            return "a list"
    return f"a value of type {type(value).__name__}"


def _format_actual(path: str, text: str) -> str:
    """Return the message suffix that quotes ``text``, or "" if the section of ``path`` holds credentials."""
    is_sensitive = path.startswith(("kafka.security.", "kafka.properties.", "schema_registry."))
    return "" if is_sensitive else f", got {text[:60]!r}"


def _parse_duration_setting(value: Any) -> int:
    try:
        return parse_duration(str(value))
    except ValueError as error:
        raise ValueError(f"is invalid: {error}") from None


def _parse_scalar(type_info: shapes.Type, value: Any, path: str) -> Any:
    if isinstance(value, list) and path == "kafka.bootstrap":
        value = ",".join(map(str, value))
    if isinstance(value, dict | list) or value is None:
        raise ValueError(f"must be a scalar value, got {_describe_type(value)}")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    match type_info:
        case shapes.BoolType():
            if text.lower() not in _BOOLEAN_VALUES:
                raise ValueError(f"must be true or false{_format_actual(path, text)}")
            return _BOOLEAN_VALUES[text.lower()]
        case shapes.IntType() if (path, text) == ("revision", "now"):
            return int(time.time())
        case shapes.IntType():
            minimum = 0 if path.endswith(("_ms", *_ZERO_ALLOWED_SETTINGS)) else 1
            if not re.fullmatch(r"[0-9][0-9_]{0,17}", text.strip()) or int(text.replace("_", "")) < minimum:
                raise ValueError(f"must be an integer of at least {minimum}{_format_actual(path, text)}")
            return int(text.replace("_", ""))
        case shapes.FloatType():
            if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]*)?", text.strip()):
                raise ValueError(f"must be a number{_format_actual(path, text)}")
            return float(text)
        case shapes.LiteralType():
            if text.lower() not in type_info.values:
                raise ValueError(
                    f"must be one of {', '.join(map(str, type_info.values))}{_format_actual(path, text)}",
                    suggest_name(text, type_info.values),
                )
            return text.lower()
        case _:
            return text
