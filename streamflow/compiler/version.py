"""Builds a `Version` by running the language front ends on an app's sources or on a stored bundle."""

from __future__ import annotations

import importlib
from functools import lru_cache

import msgspec

from streamflow.activity_protocol import ActivityDescriptor
from streamflow.definitions import documents
from streamflow.definitions.sources import Sources
from streamflow.errors import CorruptLog
from streamflow.findings import Findings, Location
from streamflow.languages.base import CONFIG_SECTIONS, LANGUAGES, CompilationUnit
from streamflow.program.model import Program, Trigger, is_generated_name
from streamflow.program.version import FORMAT, Bundle, Version, compute_digest, pack_bundle, unpack_bundle
from streamflow.settings import Limits, Settings


def build_version(
    sources: Sources,
    activities: dict[str, ActivityDescriptor],
    config: documents.Map,
    settings: Settings,
    findings: Findings,
) -> Version:
    """Compiles an app's ``sources`` in the newest format.

    The version may run only if ``findings`` has no error that blocks the start.
    """
    if settings.edge:
        sources.pin_value("edge", lambda: settings.edge)
    program = _lower_sources(
        sources,
        activities,
        config,
        settings.limits,
        findings,
        format=FORMAT,
        on_kafka=bool(settings.kafka.bootstrap),
    )
    sections = {name: documents.strip_locations(config[name]) for name in CONFIG_SECTIONS if name in config}
    bundle = Bundle(
        sources.files,
        sources.pinned,
        msgspec.json.encode(sections),
        activities,
        settings.limits,
        settings.retention,
        settings.topics.internal,
        settings.renamed_states,
        FORMAT,
    )
    packed = pack_bundle(bundle)
    return Version(compute_digest(packed), packed, bundle, program)


def restore_version(packed: bytes) -> Version:
    """Compiles the stored bundle ``packed`` in its stored format, without the app's directory or Python code."""
    bundle = unpack_bundle(packed)
    findings = Findings()
    config = documents.load_document("streamflow.yaml", bundle.config, findings)
    sources = Sources(None, bundle.files, bundle.pinned)
    program = _lower_sources(
        sources, bundle.activities, config, bundle.limits, findings, format=bundle.format
    )
    for error in findings.errors:
        if error.blocks_start:
            raise CorruptLog(
                f"stored version {compute_digest(packed)} does not compile: {error.location}: {error.message}"
            )
    return Version(compute_digest(packed), packed, bundle, program)


_restore_version_cached = lru_cache(maxsize=4)(restore_version)
"""All shards of a worker convert the same version."""


def convert_version(version: Version, format: int) -> Version:
    """Compiles the sources of ``version`` in ``format``. Raises ``CorruptLog`` if they are not valid in it."""
    if format == version.bundle.format:
        return version
    return _restore_version_cached(pack_bundle(msgspec.structs.replace(version.bundle, format=format)))


def _lower_sources(
    sources: Sources,
    activities: dict[str, ActivityDescriptor],
    config: documents.Map,
    limits: Limits,
    findings: Findings,
    *,
    format: int,
    on_kafka: bool = False,
) -> Program:
    program = Program()
    edge = sources.pinned.get("edge")
    for language, patterns in LANGUAGES.items():
        if edge and language != "process":
            continue
        try:
            if not edge and not sources.find_files(*patterns) and language not in config:
                continue
            front_end = importlib.import_module(f"streamflow.languages.{language}")
            unit = CompilationUnit(sources, activities, config, program, limits, edge, on_kafka, format)
            language_program = front_end.lower(unit, findings)
        except documents.DocumentError as error:
            findings.error("syntax", error.location, error.message, error.hint)
            continue
        program.merge_program(language_program)
    _check_duplicates(program, findings)
    return program


def _check_duplicates(program: Program, findings: Findings) -> None:
    default_location = Location("streamflow.yaml")
    locations: dict[str, Location | None] = {}
    for flow in program.flows:
        if flow.id in locations and not is_generated_name(flow.id):
            message = f'the flow "{flow.id}" is already defined at {locations[flow.id]}'
            findings.error(
                "duplicate_flow", flow.location or default_location, message, "rename one of the two flows"
            )
        locations.setdefault(flow.id, flow.location)
    owners: dict[str, Trigger] = {}
    for trigger in program.triggers:
        if trigger.owner and (first := owners.setdefault(trigger.event, trigger)).owner != trigger.owner:
            findings.error(
                "single_node_per_event",
                trigger.location or default_location,
                f'"{trigger.event}" has two owners: {trigger.owner}, and {first.owner} at {first.location}',
                "handle the event in one owner, and emit a different event type for the other",
            )
