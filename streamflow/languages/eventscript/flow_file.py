"""Parses a flow file into a ``FlowFile``. Mapping rules are parsed separately, by ``rule_loading``."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from streamflow.definitions.documents import DocumentError, Map
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.eventscript.fields import DURATION_HINT, Fields, parse_duration_ms
from streamflow.languages.eventscript.loops import Loop, parse_loop
from streamflow.languages.eventscript.properties import Properties
from streamflow.languages.eventscript.rule_parser import parse_path
from streamflow.languages.eventscript.rules import LocatedRule, Path, Rule, RuleError, Side
from streamflow.program.model import is_generated_name

FLOW_SCHEME = "flow://"
RETRY = "@retry"
EXECUTIONS = ("sequential", "decision", "parallel", "fork", "pipeline", "response", "end", "sink")
FLOW_FIELDS = (
    *("flow.id", "flow.description", "flow.ttl", "flow.exception"),
    *("first.task", "external.state.machine", "tasks"),
)
TASK_FIELDS = (
    *("name", "process", "description", "input", "output", "execution", "next", "exception", "delay", "ttl"),
    *("join", "source", "pipeline", "loop", "loop.statement", "loop.condition"),
)

SIDES: tuple[Side, ...] = ("input", "output")

ErrorReporter = Callable[[Location, str, str | None], None]


@dataclass(frozen=True, slots=True)
class RuleLine:
    """The unparsed source text of a mapping rule."""

    text: str
    location: Location


@dataclass(slots=True)
class Task:
    name: str
    route: str
    execution: str
    fields: Fields
    lines: dict[Side, list[RuleLine]]
    rules: dict[Side, list[LocatedRule]] = field(default_factory=dict)
    """The parsed form of ``lines``."""
    next: list[str] = field(default_factory=list)
    exception: str | None = None
    delay: int | Path | None = None
    ttl_ms: int | None = None
    join: str | None = None
    source: Path | None = None
    pipeline: list[str] = field(default_factory=list)
    loop: Loop = field(default_factory=Loop)

    @property
    def sub_flow(self) -> str | None:
        return self.route.removeprefix(FLOW_SCHEME) if self.route.startswith(FLOW_SCHEME) else None

    @property
    def all_rules(self) -> tuple[Rule, ...]:
        return tuple(rule for side in self.rules.values() for rule, _ in side)

    def get_alternatives(self, index: int) -> list[str]:
        """Return the task names in ``next[index]``. An entry of a decision may be ``task | @retry``."""
        entry = self.next[index]
        return sorted(entry.replace("|", " ").split()) or [entry] if "|" in entry else [entry]


@dataclass(slots=True)
class FlowFile:
    id: str
    fields: Fields
    description: str
    ttl_ms: int
    first_task: str
    exception: str | None = None
    state_machine: str | None = None
    declared_tasks: list[Task] = field(default_factory=list)
    tasks: dict[str, Task] = field(default_factory=dict)
    """The tasks of ``declared_tasks`` that have valid rules, by name."""

    def get_handler_name(self, task: Task) -> str | None:
        return None if task.name == self.exception else task.exception or self.exception


def read_flow(fields: Fields, properties: Properties, report_error: ErrorReporter) -> FlowFile:
    """Read a flow without parsing its rules.

    Raises ``DocumentError`` if the flow cannot be loaded. Recoverable errors are passed to ``report_error``.
    """
    flow_id, description, ttl = (fields.require_text(f"flow.{name}") for name in ("id", "description", "ttl"))
    if is_generated_name(flow_id):
        raise DocumentError(fields.get_location("flow.id"), f'flow.id "{flow_id}" must not contain "#"')
    if not (ttl_ms := parse_duration_ms(ttl)):
        message = f'flow.ttl "{ttl}" is not a valid duration; 1s is used instead'
        report_error(fields.get_location("flow.ttl"), message, DURATION_HINT)
    flow = FlowFile(flow_id, fields, description, ttl_ms or 1000, fields.require_text("first.task"))
    flow.exception = fields.get_text("flow.exception")
    flow.state_machine = fields.get_text("external.state.machine")
    for number, (document, location) in enumerate(fields.read_items("tasks"), 1):
        task = _read_task(Fields(document, location, f"task {number}", TASK_FIELDS, properties))
        _read_timing(task, flow.ttl_ms, report_error)
        _read_successors(task, report_error)
        flow.declared_tasks.append(task)
    if not flow.declared_tasks:
        raise DocumentError(fields.get_location("tasks"), f'the flow "{flow_id}" has no tasks')
    if not any(task.execution == "end" for task in flow.declared_tasks):
        message = f'the flow "{flow_id}" has no task with "execution: end"'
        raise DocumentError(fields.get_location("tasks"), message)
    return flow


def _read_task(fields: Fields) -> Task:
    route = fields.get_text("process")
    name = fields.get_text("name") or fields.require_text("process")
    route = route or name
    fields.subject = f'task "{name}"'
    for label, text in (("name", name), ("process", route)):
        if "://" in text and not text.startswith(FLOW_SCHEME):
            message = f'{label} "{text}" has an unsupported scheme'
            raise DocumentError(fields.get_location(label), message, "reference a sub-flow as flow://id")
    if name.startswith(FLOW_SCHEME) and not route.startswith(FLOW_SCHEME):
        message = f'the name of {fields.subject} starts with flow://, but its process is "{route}"'
        raise DocumentError(fields.get_location("process"), message)
    fields.require_text("description")
    if (execution := fields.require_text("execution")) not in EXECUTIONS:
        message = f'{fields.subject} has the unknown execution type "{execution}"'
        raise DocumentError(fields.get_location("execution"), message, suggest_name(execution, EXECUTIONS))
    lines: dict[Side, list[RuleLine]] = {
        side: [
            RuleLine(item if isinstance(item, str) else "", location)
            for item, location in fields.read_items(side)
        ]
        for side in SIDES
    }
    return Task(name, route, execution, fields, lines, exception=fields.get_text("exception"))


def _parse_model_path(text: str, location: Location, requirement: str) -> Path:
    if not text.startswith("model.") or text.endswith("."):
        raise DocumentError(location, f'{requirement}, not "{text}"')
    try:
        return parse_path(text)
    except RuleError as error:
        raise DocumentError(location, error.message, error.hint) from None


def _read_timing(task: Task, flow_ttl_ms: int, report_error: ErrorReporter) -> None:
    fields = task.fields
    if delay := fields.get_text("delay"):
        if number := re.fullmatch(r"(-?[0-9]{1,18})\s*(?:ms)?", delay):
            task.delay = max(1, int(number[1]))
            if task.delay >= flow_ttl_ms:
                message = (
                    f"the delay of {fields.subject} ({task.delay} ms) "
                    f"must be less than flow.ttl ({flow_ttl_ms} ms)"
                )
                raise DocumentError(fields.get_location("delay"), message)
            if int(number[1]) < 1:
                message = f"delay must be positive, not {delay}; 1 ms is used instead"
                report_error(fields.get_location("delay"), message, None)
        else:
            requirement = "delay must be milliseconds or a model variable"
            task.delay = _parse_model_path(delay, fields.get_location("delay"), requirement)
    if ttl := fields.get_text("ttl"):
        if not task.sub_flow:
            message = (
                f'{fields.subject} has a ttl ({ttl}), which requires a flow:// process, not "{task.route}"'
            )
            raise DocumentError(fields.get_location("ttl"), message)
        task.ttl_ms = fields.read_duration_ms("ttl", ttl)
        if task.ttl_ms >= flow_ttl_ms:
            message = f"the ttl of {fields.subject} ({ttl}) must be less than flow.ttl ({flow_ttl_ms} ms)"
            raise DocumentError(fields.get_location("ttl"), message)


def _read_successors(task: Task, report_error: ErrorReporter) -> None:
    fields = task.fields
    if task.execution in ("end", "sink"):
        return
    if task.execution == "fork":
        task.join = fields.require_text("join")
    task.next = fields.get_text_list("next")
    source = fields.get_text("source")
    if not task.next:
        raise DocumentError(fields.get_location("next"), f"{fields.subject} has no next task")
    if len(task.next) > 1 and (source or task.execution in ("sequential", "pipeline")):
        raise DocumentError(
            fields.get_location("next"), f"{fields.subject} must have one next task, not {len(task.next)}"
        )
    if len(task.next) > 1 and task.execution == "response":
        report_error(
            fields.get_location("next"),
            f"{fields.subject} must have one next task, not {len(task.next)}: only the first runs",
            None,
        )
    if len(task.next) == 1 and task.execution == "parallel":
        report_error(
            fields.get_location("next"),
            f"{fields.subject} is parallel, so it needs two or more next tasks, not {len(task.next)}",
            None,
        )
    if source:
        requirement = "source must be a model variable"
        task.source = _parse_model_path(source, fields.get_location("source"), requirement)
    if task.execution == "pipeline":
        task.pipeline = fields.get_text_list("pipeline")
        if not task.pipeline:
            raise DocumentError(fields.get_location("pipeline"), f"{fields.subject} has no pipeline steps")
        conditions, location = fields.find_field("loop.condition")
        condition_texts = (
            fields.get_text_list("loop.condition")
            if isinstance(conditions, list)
            else [fields.get_text("loop.condition")]
        )
        statement = fields.get_text("loop.statement")
        task.loop = parse_loop(
            statement, fields.get_location("loop.statement"), list(filter(None, condition_texts)), location
        )


def check_field_names(fields: Fields, properties: Properties, findings: Findings) -> None:
    """Report unknown flow and task keys. Call before ``read_flow``, which may fail on a misspelled key."""
    fields.report_invalid_keys(findings)
    for number, (task, location) in enumerate(fields.read_items("tasks"), 1):
        if isinstance(task, Map):
            Fields(task, location, f"task {number}", TASK_FIELDS, properties).report_invalid_keys(findings)
