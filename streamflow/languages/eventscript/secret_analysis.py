"""Data-flow analysis that finds the environment variables whose values a flow only passes to activities.

These variables can be replaced by secret placeholders, so their values are never persisted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from streamflow.languages.eventscript import invocation, rules
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.flow_file import Task

_ANY_KEY = "model.*"


class TaskRule(NamedTuple):
    task: Task
    side: rules.Side
    rule: rules.Rule


def _get_model_key(path: rules.Path) -> str | None:
    match path.segments:
        case ["model", str(key), *_]:
            return f"model.{key}"
        case ["model", *_]:
            return _ANY_KEY
    return None


def _find_reads(part: object) -> set[str]:
    """Return the environment variables and model keys that the rule fragment ``part`` reads."""
    names: set[str] = set()
    for node in rules.iter_nodes(part):
        if isinstance(node, rules.StaticValue):
            names.update(node.secrets)
        elif isinstance(node, rules.Path) and (key := _get_model_key(node)):
            names.add(key)
        elif isinstance(node, rules.Query) and not str(node.text.parts[0]).startswith(
            ("$.input", "$.result")
        ):
            names.add(_ANY_KEY)
    return names


def _find_inspected_reads(source: object) -> set[str]:
    """Return the reads of ``source`` whose values are inspected, rather than copied or concatenated."""
    match source:
        case rules.Plugin("concat" | "text" | "defaultValue", args):
            return set().union(*map(_find_inspected_reads, args))
        case rules.Constant("text", _) | rules.Property(_, rules.StaticValue()):
            return set()
        case rules.MapLiteral(entries):
            return _find_reads(tuple(key for key, _ in entries))
        case rules.Path(segments):
            return _find_reads(segments)
    return _find_reads(source)


def find_passthrough_variables(task_rules: Sequence[TaskRule], environment: Environment) -> set[str]:
    """Return the names that ``task_rules`` read and whose values reach only activities."""
    exposed: set[str] = set()
    sources_by_key: dict[str, set[str]] = {}
    for task, side, rule in task_rules:
        target = rule.target
        exposed |= _find_inspected_reads(rule.source) | _find_reads((task.delay, task.source, task.loop))
        exposed |= _find_reads(target.segments if isinstance(target, rules.Path) else target)
        key = _get_model_key(target) if isinstance(target, rules.Path) else None
        to_activity = (
            side == "input" and not task.sub_flow and not invocation.is_inline(task.route, environment)
        )
        if key and key not in (_ANY_KEY, "model.parent", "model.root"):
            sources_by_key.setdefault(key, set()).update(_find_reads(rule.source))
        elif key or not (to_activity or isinstance(target, rules.External)):
            exposed |= _find_reads(rule.source)
    pending = list(exposed)
    while pending:
        name = pending.pop()
        for model_key in list(sources_by_key) if name == _ANY_KEY else [name]:
            sources = sources_by_key.pop(model_key, set())
            exposed |= sources
            pending += sources
    return {name for _, _, rule in task_rules for name in _find_reads(rule.source)} - exposed
