"""Compiles an app directory, or a single definition file, into settings, activities and a version."""

from __future__ import annotations

import dataclasses
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path

import msgspec

from streamflow.activities import loading
from streamflow.activities.declaration import build_declarations
from streamflow.activities.registry import ActivityRegistry
from streamflow.activity_protocol import ActivityDescriptor, RemoteTopics
from streamflow.compiler.version import build_version
from streamflow.config.settings_loader import SETTINGS_FILES, load_settings
from streamflow.config.time_fields import check_time_fields
from streamflow.definitions.sources import Sources
from streamflow.errors import DefinitionError, StreamflowError
from streamflow.findings import Finding, Findings, Location
from streamflow.languages.base import LANGUAGES
from streamflow.program.version import Version
from streamflow.settings import Settings

StrPath = str | os.PathLike[str]
ActivityFunction = Callable[..., object]

_APP_MARKER_FILES = (*SETTINGS_FILES, "activities.py", "activities", "flows.yaml", "nodes.yaml")
_FILES_HINT = "expected nodes.yaml, flows.yaml, or files that end in .process.yaml, .wiring.yaml or .hxml"
_MAX_APP_DEPTH = 4
"""The number of parent directories of a file that are searched for its app."""


@dataclass(frozen=True, slots=True)
class CompiledApp:
    """The result of compiling an app directory. It can run only if no finding blocks the start."""

    directory: Path
    settings: Settings
    version: Version
    activities: ActivityRegistry
    findings: list[Finding]


def load_app(
    path: StrPath, extra_activities: Iterable[ActivityFunction], overrides: Mapping[str, object]
) -> CompiledApp:
    """Compile the app in the directory ``path``. Raise ``DefinitionError`` if a finding blocks its start."""
    directory = _resolve_existing_path(path)
    if not directory.is_dir():
        raise StreamflowError(f"the app path {path} is a file: specify the directory that contains it")
    app = _compile_app(directory, Sources(directory), extra_activities, overrides)
    if any(finding.severity == "error" and finding.blocks_start for finding in app.findings):
        raise DefinitionError(app.findings)
    return app


def verify(path: StrPath) -> list[Finding]:
    """Return the findings of an app directory or of one definition file, in source order.

    The file names in the findings are relative to ``find_app_directory(path)``.
    """
    target = _resolve_existing_path(path)
    directory = find_app_directory(path)
    if target == directory:
        return _compile_app(directory, Sources(directory)).findings
    name = target.relative_to(directory).as_posix()
    is_in_app = _is_app_directory(directory)
    if is_in_app:
        sources = Sources(directory)
        findings = _compile_app(directory, sources).findings
        if name in sources.files or name in SETTINGS_FILES or target.suffix == ".py":
            # Findings in the settings and activities are included, because they can cause those of the file.
            return [
                finding
                for finding in findings
                if finding.location.file == name or finding.location.file not in sources.files
            ]
    sources = _SingleFileSources(directory, name)
    findings = _compile_app(directory, sources).findings
    if name not in sources.files and not any(finding.location.file == name for finding in findings):
        message = f"{name} is not a definition file of any language"
        return [Finding("error", "no_flows", Location(name), message, _FILES_HINT)]
    return findings if is_in_app else [_downgrade_unknown_activity(finding) for finding in findings]


def find_app_directory(path: StrPath) -> Path:
    """Return ``path`` if it is a directory, else its nearest ancestor that is an app, else its parent."""
    target = _resolve_existing_path(path)
    if target.is_dir():
        return target
    # Loading an app imports its activities, so the search stops at a shared directory with the sticky bit.
    ancestors = takewhile(
        lambda parent: not parent.stat().st_mode & stat.S_ISVTX, target.parents[1:_MAX_APP_DEPTH]
    )
    return next(filter(_is_app_directory, (target.parent, *ancestors)), target.parent)


def _is_app_directory(directory: Path) -> bool:
    return any((directory / name).exists() for name in _APP_MARKER_FILES)


def _resolve_existing_path(path: StrPath) -> Path:
    absolute_path = Path(os.path.abspath(path))
    if not absolute_path.exists():
        raise StreamflowError(f"{path} does not exist")
    return absolute_path


class _SingleFileSources(Sources):
    """Exposes only the file ``name``. A YAML file that matches no language is read as an Event Script flow."""

    def __init__(self, directory: Path, name: str) -> None:
        super().__init__(directory)
        self._paths = [name]
        has_language = any(map(Path(name.lower()).match, chain.from_iterable(LANGUAGES.values())))
        if not has_language and name.endswith((".yml", ".yaml")):
            self.files["flows.yaml"] = msgspec.json.encode({"flows": [name], "location": "classpath:/"})
            self._paths.append("flows.yaml")


def _downgrade_unknown_activity(finding: Finding) -> Finding:
    """Make an unknown activity a warning, because a file outside an app has no activities to check against."""
    is_unknown_activity = finding.code.lower() == "unknown_activity"
    return dataclasses.replace(finding, severity="warning") if is_unknown_activity else finding


def _compile_app(
    directory: Path,
    sources: Sources,
    extra_activities: Iterable[ActivityFunction] = (),
    overrides: Mapping[str, object] = {},
) -> CompiledApp:
    findings = Findings()
    settings, sections = load_settings(directory, findings, overrides)
    registry = ActivityRegistry(settings.limits.run_bytes)
    discovered_activities = loading.discover_activities(directory, findings)
    loading.register_activities(registry, discovered_activities, directory, findings)
    _register_remote_activities(registry, settings, sections.location, findings)
    loading.register_activities(registry, extra_activities, directory, findings)
    version = build_version(sources, dict(registry.descriptors), sections, settings, findings)
    for function in version.program.activities:
        for declaration in build_declarations(function):
            if declaration.descriptor.name not in registry.descriptors:
                registry.add_activity(declaration)
    if not version.program.flows and not findings.errors:
        findings.error("no_flows", Location("."), "the app directory defines no flows", _FILES_HINT)
    check_time_fields(directory, settings, version.program, findings)
    return CompiledApp(directory, settings, version, registry, list(findings))


def _register_remote_activities(
    registry: ActivityRegistry, settings: Settings, location: Location, findings: Findings
) -> None:
    for name, remote in settings.remote_activities.items():
        if name in registry.descriptors:
            message = f'the activity "{name}" is defined both in remote_activities and in Python'
            findings.error("duplicate_activity", location, message, "remove one of the definitions")
        options = msgspec.structs.asdict(remote)
        topics = RemoteTopics(options.pop("requests"), options.pop("replies"))
        registry.descriptors[name] = ActivityDescriptor(name, remote=topics, **options)
