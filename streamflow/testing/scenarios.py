"""Parses and validates scenario files, so that all errors in a file are reported before any step runs."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from streamflow._core.values.json_writer import to_json
from streamflow.activities.context import ActivityError
from streamflow.app import App
from streamflow.config.settings_loader import MAX_SHARDS
from streamflow.definitions.documents import DocumentError, Map, Seq, strip_locations
from streamflow.definitions.fields import FieldValue
from streamflow.definitions.sources import Sources
from streamflow.durations import format_time, parse_duration, parse_time
from streamflow.findings import Findings, Location, suggest_name
from streamflow.program.model import is_generated_name
from streamflow.testing.driver import PENDING, REAL, Answer, ScriptedDriver, list_activity_names
from streamflow.testing.expectations import LIST_ITEM_FIELDS, REPLY_FIELDS, STATE_FIELDS, Expectation
from streamflow.testing.fields import ScenarioFields

T = TypeVar("T")
Action = Callable[[ScriptedDriver], object]

FINDING_CODE = "scenario"
DEFAULT_FIELDS = ("activities", "start", "shards")
"""The fields of a scenario for which its file can set a default."""
SCENARIO_FIELDS = ("name", "description", "steps", *DEFAULT_FIELDS)
STEP_FIELDS = ("send", "call", "advance", "restart", "finish", "seed", "activities", "expect")
EVENT_FIELDS = ("type", "key", "data", "raw", "headers")
SEND_FIELDS = (*EVENT_FIELDS, "id", "time")
ANSWER_FIELDS = ("return", "fail", "status", "headers", "after")
FINISH_FIELDS = ("activity", "key", "return", "fail", "status", "headers")
FAILURE_FIELDS = ("message", "status", "code", "class", "retryable", "data")
SEED_FIELDS = ("key", "kind", "part", "state", "fields", "gates")
EXPECT_FIELDS = (*LIST_ITEM_FIELDS, "reply", "state", "outcomes")
_KEYWORD_ANSWERS = {"pending": PENDING, "real": REAL}
_STATUS_RANGE = range(1000)


class _EventArguments(NamedTuple):
    type: str
    key: str
    data: bytes
    headers: dict[str, str]
    id: str | None


@dataclass(frozen=True, slots=True)
class Step:
    location: Location
    action: Action | None
    expectations: list[Expectation] | None


@dataclass(frozen=True, slots=True)
class Scenario:
    name: str
    location: Location
    start: str | None
    shards: int
    scripts: dict[str, list[Answer]]
    steps: list[Step]


def find_scenario_files(app: App) -> list[str]:
    paths = (
        path for path in (app.directory / "tests").glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml")
    )
    return sorted(path.relative_to(app.directory).as_posix() for path in paths)


def read_scenarios(app: App, file: str, findings: Findings) -> list[Scenario]:
    """Parse the scenarios in ``file``. They are runnable only if this call adds nothing to ``findings``."""
    reader = _ScenarioReader(app, findings)
    try:
        document = Sources(app.directory).load_document(file, findings)
        return [] if document is None else reader.read_file(FieldValue(document, Location(file)))
    except DocumentError as error:
        reader.report_error(error)
        return []


class _ScenarioReader:
    """Parses one scenario file. A ``DocumentError`` discards the enclosing item, and parsing continues."""

    def __init__(self, app: App, findings: Findings) -> None:
        self._findings = findings
        self._activities = list_activity_names(app)
        self._entity_kinds = app.version.program.entities
        self._last_key: str | None = None
        """The key that a step uses if it names none."""
        self._action_readers: dict[str, Callable[[ScenarioFields], Action]] = {
            "send": self._read_send_action,
            "call": self._read_call_action,
            "advance": self._read_advance_action,
            "restart": self._read_restart_action,
            "finish": self._read_finish_action,
            "seed": self._read_seed_action,
            "activities": self._read_activities_action,
        }

    def report_error(self, error: DocumentError) -> None:
        self._findings.error(FINDING_CODE, error.location, error.message, error.hint)

    def read_file(self, document: FieldValue) -> list[Scenario]:
        """Parse a document that is one scenario, a list of scenarios, or a map with the key ``scenarios``."""
        stem = posixpath.splitext(posixpath.basename(document.location.file))[0]
        defaults = ScenarioFields(FieldValue(Map(document.location), document.location), "a scenario file")
        if isinstance(document.value, Map) and "scenarios" in document.value:
            defaults = ScenarioFields(document, "a scenario file", ("scenarios", *DEFAULT_FIELDS))
            items = defaults.require_items("scenarios")
        elif isinstance(document.value, Seq):
            items = list(map(FieldValue, document.value, document.value.item_locations))
        else:
            return [self._read_scenario(document, stem, defaults)]
        return self._read_items(
            items, lambda item: self._read_scenario(item, f"{stem}, line {item.location.line}", defaults)
        )

    def _read_items(self, items: Iterable[FieldValue], read_item: Callable[[FieldValue], T]) -> list[T]:
        results = []
        for item in items:
            try:
                results.append(read_item(item))
            except DocumentError as error:
                self.report_error(error)
        return results

    def _read_scenario(self, field: FieldValue, default_name: str, defaults: ScenarioFields) -> Scenario:
        scenario = ScenarioFields(field, "a scenario", SCENARIO_FIELDS)
        self._last_key = None
        start_source = scenario if "start" in scenario.map else defaults
        start = None
        if "start" in start_source.map:
            start = format_time(start_source.read_milliseconds("start", parse_time))
        shards_source = scenario if "shards" in scenario.map else defaults
        shard_count = shards_source.read_integer("shards", 1, range(1, MAX_SHARDS + 1))
        scripts: dict[str, list[Answer]] = {}
        for source in (defaults, scenario):
            if source["activities"]:
                scripts |= self._read_scripts(source.read_map("activities"))
        finding_count = len(self._findings)
        steps = self._read_items(scenario.require_items("steps"), self._read_step)
        if len(self._findings) == finding_count and not any(step.expectations for step in steps):
            location = scenario.map.get_key_location("steps")
            raise DocumentError(location, "the scenario has no expectations", 'add "expect:" to a step')
        name = str(scenario.map.get("name", default_name))
        return Scenario(name, scenario.get_location("name"), start, shard_count, scripts, steps)

    def _read_step(self, field: FieldValue) -> Step:
        if field.value == "restart":
            return Step(field.location, lambda driver: driver.restart(checkpoint=False), None)
        step = ScenarioFields(field, "a step", STEP_FIELDS)
        action_name, *extra_actions = [name for name in step.map if name != "expect"] or [""]
        if extra_actions:
            raise DocumentError(
                step.map.get_key_location(extra_actions[0]),
                f'a step can have only one action, but has "{action_name}" and "{extra_actions[0]}"',
                f'begin a new step: "- {extra_actions[0]}:"',
            )
        action = self._action_readers[action_name](step) if action_name else None
        expectations = None
        if "expect" in step.map:
            expectations = self._read_expectations(step.read_map("expect", EXPECT_FIELDS))
        return Step(step.map.get_key_location(action_name or "expect"), action, expectations)

    def _resolve_key(self, fields: ScenarioFields) -> str:
        if "key" in fields.map or self._last_key is None:
            self._last_key = fields.require_string("key")
        return self._last_key

    # Actions

    def _read_event(self, event: ScenarioFields) -> _EventArguments:
        if "raw" in event.map and "data" in event.map:
            message = 'the event fields "data" and "raw" are mutually exclusive'
            raise DocumentError(event.map.get_key_location("raw"), message)
        raw_text = event.read_optional_string("raw")
        data = to_json(event.read_json_value("data", {})) if raw_text is None else raw_text.encode()
        headers = {}
        if "headers" in event.map:
            header_fields = event.read_map("headers")
            headers = {name: header_fields.require_string(name) for name in header_fields.map}
        event_id = event.read_optional_string("id")
        return _EventArguments(
            event.require_string("type"), self._resolve_key(event), data, headers, event_id
        )

    def _read_send_action(self, step: ScenarioFields) -> Action:
        fields = step.read_map("send", SEND_FIELDS)
        event = self._read_event(fields)
        time = fields.read_event_time("time")
        return lambda driver: driver.send(
            event.type, event.key, event.data, id=event.id, headers=event.headers, time=time
        )

    def _read_call_action(self, step: ScenarioFields) -> Action:
        event = self._read_event(step.read_map("call", EVENT_FIELDS))
        return lambda driver: driver.call(event.type, event.key, event.data, headers=event.headers)

    def _read_advance_action(self, step: ScenarioFields) -> Action:
        duration_ms = step.read_milliseconds("advance", parse_duration)
        return lambda driver: driver.advance(duration_ms)

    def _read_restart_action(self, step: ScenarioFields) -> Action:
        mode = step["restart"]
        if mode not in (None, True, {}, "checkpoint"):
            step.report_invalid_value("restart", f'"restart" must be empty or "checkpoint", got {mode!r}')
        return lambda driver: driver.restart(checkpoint=mode == "checkpoint")

    def _read_finish_action(self, step: ScenarioFields) -> Action:
        finish = step.read_map("finish", FINISH_FIELDS)
        name = self._require_activity(finish.require_string("activity"), finish.get_location("activity"))
        answer = _read_answer_fields(finish)
        key = finish.read_optional_string("key")
        return lambda driver: driver.answer(name, answer, key)

    def _read_seed_action(self, step: ScenarioFields) -> Action:
        seed = step.read_map("seed", SEED_FIELDS)
        kinds = [name for name in self._entity_kinds if not is_generated_name(name)] or list(
            self._entity_kinds
        )
        kind = seed.require_string("kind") if "kind" in seed.map or len(kinds) != 1 else kinds[0]
        if kind not in self._entity_kinds:
            seed.report_invalid_value("kind", f'unknown entity kind "{kind}"', suggest_name(kind, kinds))
        options: dict[str, Any] = {
            name: seed.require_string(name) for name in ("part", "state") if name in seed.map
        }
        states = self._entity_kinds[kind].states
        if states and (state := options.get("state", states[0])) not in states:
            message = f'the entity kind "{kind}" has no state "{state}"'
            seed.report_invalid_value("state", message, suggest_name(state, states))
        for name in {"fields", "gates"} & seed.map.keys():
            seed.read_map(name)
            options[name] = seed.read_json_value(name)
        key = self._resolve_key(seed)
        return lambda driver: driver.seed(key, kind, **options)

    def _read_activities_action(self, step: ScenarioFields) -> Action:
        scripts = self._read_scripts(step.read_map("activities"))

        def replace_scripts(driver: ScriptedDriver) -> None:
            for name, answers in scripts.items():
                driver.script(name, *answers)

        return replace_scripts

    # Activity scripts

    def _require_activity(self, name: str, location: Location) -> str:
        if name not in self._activities:
            raise DocumentError(
                location, f'no activity is named "{name}"', suggest_name(name, self._activities)
            )
        return name

    def _read_scripts(self, activities: ScenarioFields) -> dict[str, list[Answer]]:
        scripts = {}
        for name, location in activities.list_keys():
            self._require_activity(name, location)
            if isinstance(activities[name], Seq):
                scripts[name] = self._read_items(activities.require_items(name), _read_answer)
            else:
                scripts[name] = [_read_answer(activities.find_field(name))]
        return scripts

    # Expectations

    def _read_expectations(self, expect: ScenarioFields) -> list[Expectation]:
        expectations = []
        for name, location in expect.list_keys():
            expected_values: list[Any]
            if name in LIST_ITEM_FIELDS:
                items = [] if expect[name] == [] else expect.require_items(name)
                expected_values = [self._read_items(items, partial(_read_expected_item, list_name=name))]
            elif name == "state" and isinstance(expect[name], Seq):
                expected_values = self._read_items(expect.read_items(name), self._read_expected_state)
            elif name == "state":
                expected_values = [self._read_expected_state(expect.find_field(name))]
            elif name == "reply" and expect[name] is None:
                expected_values = [None]
            else:
                fields = expect.read_map(name, REPLY_FIELDS if name == "reply" else ())
                expected_values = [strip_locations(fields.map)]
            expectations += [Expectation(name, expected, location) for expected in expected_values]
        return expectations

    def _read_expected_state(self, field: FieldValue) -> dict[str, Any]:
        """Parse a map of state fields, or a string, which is short for ``{state: STRING}``."""
        if isinstance(field.value, str):
            shorthand = Map(field.location)
            shorthand["state"] = field.value
            field = FieldValue(shorthand, field.location)
        state = ScenarioFields(field, '"state"', STATE_FIELDS)
        expected: dict[str, Any] = strip_locations(state.map)
        if not expected.keys() - {"key"}:
            raise DocumentError(field.location, 'the "state" expectation needs a field other than "key"')
        if isinstance(expected.get("timers"), list):
            expected["timers"] = [
                {"name": timer} if isinstance(timer, str) else timer for timer in expected["timers"]
            ]
        return expected | {"key": self._resolve_key(state)}


def _read_expected_item(field: FieldValue, list_name: str) -> dict[str, Any]:
    known_keys = LIST_ITEM_FIELDS[list_name]
    if isinstance(field.value, str):
        return {known_keys[0]: field.value}
    item = ScenarioFields(field, f'an item of "{list_name}"', known_keys)
    expected: dict[str, Any] = strip_locations(item.map)
    if "key" in item:
        expected["key"] = item.read_string("key")
    if isinstance(item["time"], str) and not item["time"].startswith("$"):
        expected["time"] = format_time(item.read_milliseconds("time", parse_time))
    return expected


def _read_answer(field: FieldValue) -> Answer:
    if isinstance(field.value, str) and field.value in _KEYWORD_ANSWERS:
        return _KEYWORD_ANSWERS[field.value]
    if not isinstance(field.value, Map) or not field.value.keys() & ANSWER_FIELDS:
        hint = 'write "return: VALUE", "fail: TEXT", "pending" or "real"'
        message = f"invalid answer in an activity script: {strip_locations(field.value)!r:.60}"
        raise DocumentError(field.location, message, hint)
    return _read_answer_fields(ScenarioFields(field, "an answer", ANSWER_FIELDS))


def _read_answer_fields(answer: ScenarioFields) -> Answer:
    is_success = "return" in answer.map
    if is_success == ("fail" in answer.map):
        actual = "both" if is_success else "neither"
        raise DocumentError(
            answer.map.location, f'an answer must have either "return" or "fail", but has {actual}'
        )
    after_ms = answer.read_milliseconds("after", parse_duration, "0s")
    status = answer.read_integer("status", 200 if is_success else 500, _STATUS_RANGE)
    if is_success:
        headers = answer.read_map("headers").map if "headers" in answer.map else None
        return Answer(answer.read_json_value("return"), status, strip_locations(headers), after_ms)
    if not isinstance(answer["fail"], Map):
        return Answer(ActivityError(answer.require_string("fail"), status), after_ms=after_ms)
    failure = answer.read_map("fail", FAILURE_FIELDS)
    is_retryable = failure.map.get("retryable", True)
    if not isinstance(is_retryable, bool):
        failure.report_invalid_value("retryable", f'"retryable" must be true or false, got {is_retryable!r}')
    error = ActivityError(
        failure.map.get("message", "the activity failed"),
        failure.read_integer("status", status, _STATUS_RANGE),
        code=failure["code"],
        error_class=failure["class"],
        retryable=is_retryable,
        data=failure.read_json_value("data"),
    )
    return Answer(error, after_ms=after_ms)
