"""Expands and parses the mapping rules of a flow. A task with an invalid rule is reported and dropped."""

from __future__ import annotations

from typing import NamedTuple

from streamflow.definitions.documents import DocumentError
from streamflow.findings import Findings, Location
from streamflow.languages.eventscript import queries, rules
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.flow_file import (
    FlowFile,
    RuleLine,
    Task,
)
from streamflow.languages.eventscript.properties import (
    SecretPredicate,
    find_marked_names,
    is_always_secret,
)
from streamflow.languages.eventscript.rule_parser import Parser
from streamflow.languages.eventscript.rules import LocatedRule, Rule, RuleError, Side, StaticValue
from streamflow.languages.eventscript.secret_analysis import TaskRule, find_passthrough_variables


class _LocatedError(NamedTuple):
    error: RuleError
    location: Location


def load_rules(flow: FlowFile, environment: Environment) -> None:
    """Set the ``rules`` of each declared task, and add the valid tasks to ``flow.tasks``.

    Raises ``DocumentError`` if the entire flow must be skipped.
    """
    is_secret = _build_secret_predicate(flow, environment)
    for task in flow.declared_tasks:
        errors = _parse_task_rules(task, environment, is_secret)
        if errors and all(error.fails_flow for error, _ in errors):
            error, location = errors[0]
            raise DocumentError(location, error.message, error.hint)
        for error, location in errors:
            message = f'{error.message}; task "{task.name}" is dropped'
            environment.report_recoverable_error("invalid_task", location, message, error.hint)
        if not errors:
            _add_task(flow, task, environment)


def _parse_task_rules(
    task: Task, environment: Environment, is_secret: SecretPredicate
) -> list[_LocatedError]:
    """Set ``task.rules`` from ``task.lines``, and return the errors that invalidate ``task``."""
    errors = []
    for side, lines in task.lines.items():
        task.rules[side] = []
        for line in lines:
            try:
                parsed = _parse_rule_line(task, side, line, environment, is_secret, environment.findings)
                task.rules[side] += [LocatedRule(rule, line.location) for rule in parsed]
            except RuleError as error:
                errors.append(_LocatedError(error, line.location))
    if task.execution == "decision" and len(task.next) < 2:
        message = f"a decision needs at least two next tasks, not {len(task.next)}"
        errors.append(_LocatedError(RuleError(message), task.fields.get_location("next")))
    return errors


def _add_task(flow: FlowFile, task: Task, environment: Environment) -> None:
    if task.name in flow.tasks:
        message = f'the task name "{task.name}" is duplicated; the last definition is used'
        hint = "give each task a unique name"
        environment.report_recoverable_error(
            "duplicate_task", task.fields.get_location("name"), message, hint
        )
    flow.tasks[task.name] = task
    for rule, location in (*task.rules["input"], *task.rules["output"]):
        if isinstance(rule.target, rules.External) and not flow.state_machine:
            message = f'the target "{rule.target_text}" needs external.state.machine, which is not set'
            raise DocumentError(location, message)


def _parse_rule_line(
    task: Task,
    side: Side,
    line: RuleLine,
    environment: Environment,
    is_secret: SecretPredicate,
    findings: Findings,
) -> list[Rule]:
    properties = environment.properties

    def load_property(key: str) -> StaticValue:
        value, secret_names = properties.resolve_value(key, line.location, is_secret)
        return StaticValue(value, tuple(secret_names))

    def report_warning(message: str, hint: str | None) -> None:
        findings.warning("doubtful_rule", line.location, message, hint)

    if not line.text:
        raise RuleError(f"an {side} rule must be a non-empty string", "quote a rule that contains ': '")
    parser = Parser(side, task.execution == "decision", environment.max_index, load_property, report_warning)
    parsed = parser.parse_line(properties.expand_references(line.text, line.location, is_secret))
    for node in rules.iter_nodes(tuple(parsed)):
        if isinstance(node, rules.Query):
            queries.plan_query(node)
    return parsed


def _build_secret_predicate(flow: FlowFile, environment: Environment) -> SecretPredicate:
    """Return a predicate for the environment variables that ``flow`` can use as secret placeholders.

    The rules are first parsed with every variable as a placeholder, to find the values that must be visible.
    """
    task_rules: list[TaskRule] = []
    required_variables: set[str] = set()
    for task in flow.declared_tasks:
        for side, lines in task.lines.items():
            for line in lines:
                try:
                    parsed = _parse_rule_line(task, side, line, environment, is_always_secret, Findings())
                    task_rules += [TaskRule(task, side, rule) for rule in parsed]
                except RuleError:
                    text = environment.properties.expand_references(
                        line.text, line.location, is_always_secret
                    )
                    required_variables.update(find_marked_names(text))
    return (find_passthrough_variables(task_rules, environment) - required_variables).__contains__
