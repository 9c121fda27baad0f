"""Reads a package's directories into a tree of ``FlowSpec``. ``node_reader`` reads each nodes.yaml."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Any

import msgspec

from streamflow.definitions.documents import Map, strip_locations
from streamflow.definitions.fields import Text
from streamflow.definitions.sources import Sources
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.nodes import node_reader, policy, syntax
from streamflow.languages.nodes.datatypes import DataType
from streamflow.languages.nodes.model import Event, Field, FlowSpec, Loop, Pin, Timer
from streamflow.languages.nodes.sections import INVALID, UNSUPPORTED, Section
from streamflow.languages.nodes.type_catalog import TypeCatalog

MAX_FLOWS = 1000
MAX_NESTING = 16

_ENVELOPE = ("current_state", "gates")
_COHERENCE = "state_machine_coherence"
_NO_AGENTS = (
    "streamflow runs system nodes only: let a handler, or a service that reads the event, do this work"
)


class PackageSyntaxError(Exception):
    """A package file has a syntax error. Lowering stops, because further findings could be spurious."""


class PackageReader:
    def __init__(self, sources: Sources, findings: Findings, format: int) -> None:
        self._sources = sources
        self._format = format
        self._findings = findings
        self._directories: list[str] = []
        self._has_syntax_error = False

    def read_package(self) -> FlowSpec:
        root = self._read_flow("", "", None, "static")
        for path in self._sources.find_files("nodes.yaml"):
            if posixpath.dirname(path) not in self._directories and not self._has_syntax_error:
                hint = "move the directory under flows/ and list it under `flows:` in package.yaml"
                self._findings.warning(
                    "unlisted_flow", Location(path), f"no package.yaml lists the flow in {path}", hint
                )
        if self._has_syntax_error:
            raise PackageSyntaxError
        return root

    def _read_file(self, directory: str, name: str) -> Section:
        path = posixpath.join(directory, f"{name}.yaml")
        document = self._sources.load_document(path, self._findings)
        if document is None and self._sources.read_file(path) is not None:
            self._has_syntax_error = True
        elif document is None and self._sources.read_file(other := path.replace(".yaml", ".yml")) is not None:
            self._findings.error(
                INVALID,
                Location(other),
                f"{other} is ignored, because package files must have the extension .yaml",
                f"name it {name}.yaml",
            )
        return Section(document, Location(path), f"{name}.yaml", self._findings)

    def _read_flow(self, directory: str, name: str, parent: FlowSpec | None, mode: str) -> FlowSpec:
        self._directories.append(directory)
        manifest = self._read_file(directory, "package")
        schema = self._read_file(directory, "schema")
        manifest.check_keys(syntax.PACKAGE)
        schema.check_keys(syntax.SCHEMA)
        declared = schema.read_choice("mode", syntax.FLOW_MODES)
        if parent and mode and declared and mode != declared:
            message = f"mode is {declared} in schema.yaml, but {mode} in the parent's package.yaml"
            schema.report_error("template_instance_validation", "mode", message, "give both the same mode")
        flow = FlowSpec(
            name,
            parent,
            mode or declared or "static",
            manifest,
            schema,
            TypeCatalog(self._read_file(directory, "types"), parent.types if parent else None),
            _read_policy(self._read_file(directory, "policy"), parent),
            self._format,
        )
        self._reject_agents(directory, manifest, schema)
        _read_states(flow)
        _read_events(flow, self._read_file(directory, "events"))
        _read_entity(flow, self._read_file(directory, "entities"))
        _read_pins(flow)
        for loop_id, spec in schema.read_section("loops").iter_named_sections("the loop"):
            spec.check_keys(syntax.LOOP)
            spec.require_keys("revision_field", "escape", code="loop_validation")
            escape = spec.read_section("escape").check_keys(syntax.LOOP_ESCAPE)
            flow.loops[loop_id.value] = Loop(spec, node_reader.read_effects(escape))
        flow.auto_emit = (
            schema.read_section("auto_emit_on_create").check_keys(syntax.AUTO_EMIT).read_text("event")
        )
        node_reader.read_nodes(flow, self._read_file(directory, "nodes"))
        for entry in manifest.read_sections("flows", "a flow"):
            self._read_child_flow(flow, directory, entry.check_keys(syntax.CHILD_FLOW))
        return flow

    def _read_child_flow(self, parent: FlowSpec, directory: str, entry: Section) -> None:
        if not entry.require_keys("id"):
            return
        name = entry.read_string("id")
        mode = entry.read_choice("mode", syntax.FLOW_MODES)
        child_directory = posixpath.normpath(
            posixpath.join(directory, "flows", entry.read_string("flow", name))
        )
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            entry.report_error(INVALID, "id", f'invalid flow id "{name}"', "use letters, digits, - and _")
        elif name in parent.children:
            entry.report_error(INVALID, "id", f'duplicate flow id "{name}"', "rename one")
        elif not child_directory.startswith(posixpath.join(directory, "flows", "")):
            entry.report_error(
                INVALID,
                "flow",
                f"{child_directory} is outside this package's flows/",
                "name a directory under flows/",
            )
        elif len(self._directories) >= MAX_FLOWS or parent.path.count("/") >= MAX_NESTING:
            message = (
                f'the flow "{name}" is flow number {len(self._directories) + 1:,} (limit {MAX_FLOWS:,}), '
                f"at nesting depth {parent.path.count('/') + 1} (limit {MAX_NESTING})"
            )
            entry.report_error(INVALID, "id", message, "split the package into several apps")
        elif any(
            self._sources.read_file(f"{child_directory}/{file}.yaml") is not None
            for file in ("schema", "nodes")
        ):
            parent.children[name] = self._read_flow(child_directory, name, parent, mode)
        else:
            # A missing template is only a warning: a handler that instantiates it gets its own error.
            report = self._findings.warning if mode == "template" else self._findings.error
            report(
                "missing_flow",
                entry.get_location("flow"),
                f"the flow {name} has no file {child_directory}/schema.yaml",
                "check the directory name",
            )

    def _reject_agents(self, directory: str, manifest: Section, schema: Section) -> None:
        for feature in ("agents", "tools"):
            for name in self._read_file(directory, feature).list_keys()[:1]:
                message = f'this package needs LLM {feature}, such as "{name.value}"'
                self._findings.error("needs_agents", name.location, message, _NO_AGENTS)
        for key in ("required_agents", "tool_surface"):
            if schema[key]:
                schema.report_error(
                    "needs_agents", key, f"this package needs LLM agents or tools: {key}", _NO_AGENTS
                )
        # An app without package.yaml may have a prompts directory for its activities.
        for path in (
            self._sources.list_directory(posixpath.join(directory, "prompts"))[:1] if manifest.map else ()
        ):
            self._findings.error("needs_agents", Location(path), "this package needs LLM prompts", _NO_AGENTS)


def _read_policy(file: Section, parent: FlowSpec | None) -> dict[str, Any]:
    inherited = parent.policy if parent else {}
    local = strip_locations(file.map)
    for name in file.list_keys():
        if inherited.get(name.value, local[name.value]) != local[name.value]:
            message = f'"{name.value}" overrides the inherited value, {inherited[name.value]}'
            file.findings.warning("policy_conflict_detection", name.location, message, "remove it to inherit")
    if "max_chain_depth" in local:
        local["max_chain_depth"] = policy.read_count(local, file, "max_chain_depth", INVALID)
    return {**inherited, **local}


def _read_states(flow: FlowSpec) -> None:
    schema = flow.schema
    if "stages" in schema:
        for key in ("initial_state", "states", "terminal_states"):
            if key in schema:
                schema.report_error(
                    _COHERENCE, key, f'"{key}" cannot be combined with "stages"', "keep one form"
                )
        _read_stages(flow)
        return
    flow.states = {state.value: state.location for state in schema.read_texts("states")}
    initial = schema.read_text("initial_state")
    terminal = schema.read_texts("terminal_states")
    for state in filter(None, (initial, *terminal)):
        if state.value not in flow.states:
            hint = suggest_name(state.value, flow.states) or "list it under `states:`"
            schema.findings.error(
                _COHERENCE, state.location, f'the state "{state.value}" is not declared', hint
            )
    if flow.states:
        schema.require_keys("initial_state", code=_COHERENCE)
    flow.initial_state = initial.value if initial else None
    flow.terminal_states = [state.value for state in terminal]


def _read_stages(flow: FlowSpec) -> None:
    initial = []
    for name, stage in flow.schema.read_section("stages").iter_named_sections("the stage"):
        stage.check_keys(syntax.STAGE)
        flow.states[name.value] = name.location
        initial += [name.value] * stage.read_bool("initial")
        flow.terminal_states += [name.value] * stage.read_bool("terminal")
        if "gate" in stage:
            hint = "handle an event that carries the decision instead"
            stage.report_error(
                UNSUPPORTED,
                "gate",
                "the gate of a stage is not supported, because it requires the agent platform's mailbox",
                hint,
            )
        for index, spec in enumerate(stage.read_sections("timers", "a stage's timer")):
            effects = node_reader.read_effects(spec.check_keys(syntax.STAGE_TIMER))
            if not (effects.emit or effects.advances_to):
                spec.report_error(
                    "timer_validation",
                    "after",
                    f'timer {index + 1} of the stage "{name.value}" has no effect',
                    "add emit or advances_to",
                )
            delay = policy.read_delay_ms(flow.policy, spec, "after", "timer_validation")
            timer_id = spec.read_string("id", str(index + 1))
            timer_name = f"{name.value}:{timer_id}"
            start = Text(f"state:{name.value}", spec.location)
            declared_id = timer_id if "id" in spec else None
            flow.stage_timers.append(
                Timer(timer_name, None, delay, start, stage=effects, stage_timer_id=declared_id)
            )
    if flow.states and len(initial) != 1:
        message = f"exactly one stage must be initial, not {len(initial)}"
        flow.schema.report_error(_COHERENCE, "stages", message, "give exactly one `initial: true`")
    flow.initial_state = initial[0] if initial else None


def _read_events(flow: FlowSpec, file: Section) -> None:
    for name, spec in file.iter_named_sections("the event"):
        # "description" is documentation, unless its value is a type name, which makes it a payload field.
        is_note = isinstance(spec["description"], str) and spec["description"] not in flow.types.list_names()
        reserved = (*syntax.EVENT_OPTIONS, "description") if is_note else syntax.EVENT_OPTIONS
        fields = {
            n: flow.types.read_field_type(spec, n)
            for n in spec.map
            if n not in reserved and not n.startswith("_")
        }
        required = spec.read_texts("required")
        for entry in required:
            if entry.value not in fields:
                message = f'{spec.subject} requires "{entry.value}", which is not one of its fields'
                file.findings.error(
                    INVALID, entry.location, message, suggest_name(entry.value, fields) or "declare it"
                )
        metadata = spec.read_section("swarm").check_keys(syntax.EVENT_METADATA, "event_metadata_authority")
        required_names = frozenset(entry.value for entry in required if entry.value in fields)
        flow.events[name.value] = Event(name, DataType("object", fields=fields), required_names, metadata)


def _read_entity(flow: FlowSpec, file: Section) -> None:
    for name, spec in file.iter_named_sections("the entity"):
        if flow.entity_name:
            message = f'"{name.value}" is a second entity type: {flow.label} already has "{flow.entity_name}"'
            file.findings.error(
                "primary_entity_validation", name.location, message, "move it to a child flow"
            )
            continue
        flow.entity_name = name.value
        for field_name in spec.list_keys():
            if field_name.value in _ENVELOPE:
                message = f'the field name "{field_name.value}" is reserved for a built-in entity field'
                file.findings.error(
                    "primary_entity_validation", field_name.location, message, "rename the field"
                )
            elif not field_name.value.startswith("_"):
                flow.fields[field_name.value] = _read_field(flow, spec, field_name)


def _read_field(flow: FlowSpec, entity: Section, name: Text) -> Field:
    declaration = entity[name.value]
    options = Section(
        declaration if isinstance(declaration, Map) else None, name.location, name.value, entity.findings
    )
    field_type = flow.types.read_field_type(entity, name.value)
    field = Field(name, field_type, field_type.get_default_value(), options)
    if "initial" not in options:
        return field
    try:
        msgspec.convert(strip_locations(options["initial"]), field_type.to_annotation())
    except msgspec.ValidationError as error:
        message = f'the initial value of "{name.value}" does not match its type: {error}'
        options.report_error(INVALID, "initial", message, f"its type is {field_type}")
    return replace(field, initial=strip_locations(options["initial"]))


def _read_pins(flow: FlowSpec) -> None:
    pins = flow.schema.read_section("pins").check_keys(syntax.PINS)
    for side, flow_pins, options in (
        (
            pins.read_section("inputs").check_keys(syntax.INPUTS),
            flow.inputs,
            syntax.INPUT_PIN,
        ),
        (
            pins.read_section("outputs").check_keys(syntax.OUTPUTS),
            flow.outputs,
            syntax.OUTPUT_PIN,
        ),
    ):
        names: set[str] = set()
        for declaration, location in side.read_items("events"):
            bare = declaration if isinstance(declaration, str) else ""
            spec = Section(None if bare else declaration, location, "a pin", side.findings).check_keys(
                options
            )
            name = bare or spec.read_string("name") or spec.read_string("event")
            resolution = spec.read_section("resolution")
            resolution.check_keys(syntax.RESOLUTION)
            spec.read_choice("source", syntax.PIN_SOURCES)
            if name in names:
                spec.report_error(INVALID, "name", f'duplicate pin name "{name}"', "rename or remove one")
            elif name or spec.require_keys("name"):
                names.add(name)
                flow_pins.append(
                    Pin(
                        name,
                        spec.read_string("event", name),
                        spec,
                        resolution.read_choice("mode", syntax.RESOLUTION_MODES),
                    )
                )
