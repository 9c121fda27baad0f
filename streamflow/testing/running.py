"""Runs scenarios on a scripted driver and reports their failures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from streamflow._core.values.json_writer import to_json
from streamflow.app import App
from streamflow.durations import format_time
from streamflow.errors import StreamflowError
from streamflow.findings import Finding, Findings, Location
from streamflow.languages.base import format_state
from streamflow.testing import scenarios
from streamflow.testing.driver import ScriptedDriver
from streamflow.testing.expectations import LIST_ITEM_FIELDS, REPLY_FIELDS, Expectation
from streamflow.testing.scenarios import Scenario, Step


@dataclass(frozen=True, slots=True)
class ScenarioReport:
    name: str
    location: Location
    failures: list[Finding]
    """The findings of the first failed step, or the errors of an invalid scenario file."""


def run_scenarios(app: App, files: Iterable[str] | None = None, select: str = "") -> Iterator[ScenarioReport]:
    """Run the scenarios in ``files`` (default: ``tests/*.yaml``) whose name or file name contains ``select``."""
    for file in scenarios.find_scenario_files(app) if files is None else files:
        findings = Findings()
        file_scenarios = scenarios.read_scenarios(app, file, findings)
        if findings:
            yield ScenarioReport(file, Location(file), list(findings))
            continue
        for scenario in file_scenarios:
            if select.lower() in f"{file} {scenario.name}".lower():
                yield ScenarioReport(
                    scenario.name, scenario.location, _ScenarioRunner(app, scenario).run_steps()
                )


class _ScenarioRunner:
    def __init__(self, app: App, scenario: Scenario) -> None:
        self._steps = scenario.steps
        self._driver = ScriptedDriver(app, scenario.shards, scenario.start)
        for name, answers in scenario.scripts.items():
            self._driver.script(name, *answers)
        self._checked_counts = dict.fromkeys(("events", "calls", "dead_letters", "records"), 0)
        """For each of the driver's output lists, the number of items that earlier expectations covered."""

    def run_steps(self) -> list[Finding]:
        for step in self._steps:
            try:
                if step.action:
                    step.action(self._driver)
            except StreamflowError as error:
                return [Finding("error", scenarios.FINDING_CODE, step.location, str(error))]
            if (step.expectations is not None or step is self._steps[-1]) and (
                failures := self._check_expectations(step)
            ):
                return failures
        return []

    def _check_expectations(self, step: Step) -> list[Finding]:
        failures = []
        expectations = list(step.expectations or ())
        if not any(declared.name == "dead_letters" for declared in expectations):
            expectations.append(Expectation("dead_letters", [], step.location))
        for expectation in expectations:
            if lines := expectation.describe_mismatch(self._get_actual_value(expectation)):
                subject = expectation.name + (
                    f' of "{expectation.expected["key"]}"' if expectation.name == "state" else ""
                )
                heading = f"{subject} did not match at {format_time(self._driver.now)}"
                failures.append(
                    Finding("error", "expectation", expectation.location, "\n".join([heading, *lines]))
                )
        self._checked_counts = {name: len(getattr(self._driver, name)) for name in self._checked_counts}
        return failures

    def _get_actual_value(self, expectation: Expectation) -> Any:
        name = expectation.name
        expected = expectation.expected
        if name in LIST_ITEM_FIELDS:
            source = "events" if name.endswith("events") else name
            recent = getattr(self._driver, source)[self._checked_counts[source] :]
            return [_project_fields(item, LIST_ITEM_FIELDS[name]) for item in recent]
        if name == "outcomes":
            return dict.fromkeys(expected, 0) | self._driver.outcomes
        if name == "reply":
            reply = self._driver.get_last_reply()
            return reply and _project_fields(reply, REPLY_FIELDS)
        state = _to_json_value(format_state(dict(self._driver.state(expected["key"]))))
        return state | {"runs": len(state["runs"])} if isinstance(expected.get("runs"), int) else state


def _project_fields(item: object, fields: Iterable[str]) -> dict[str, Any]:
    return {name: _decode_field(name, getattr(item, name)) for name in fields}


def _decode_field(name: str, value: Any) -> Any:
    """Decode record bytes to the string or JSON value that a scenario uses for them."""
    if name == "headers":
        return {header: _decode_field("", item) for header, item in value.items()}
    if not isinstance(value, bytes):
        return _to_json_value(value)
    try:
        return msgspec.json.decode(value) if name == "value" else value.decode(errors="replace")
    except (msgspec.DecodeError, ValueError):
        return value.decode(errors="replace")


def _to_json_value(value: Any) -> Any:
    return msgspec.json.decode(to_json(value))
