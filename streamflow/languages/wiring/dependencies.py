"""Resolves the dependencies between steps, and reports invalid names and cycles."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator
from typing import NamedTuple

from streamflow.expressions import cel
from streamflow.expressions.tree import Name, find_free_names
from streamflow.findings import Findings, suggest_name
from streamflow.languages.graph.order import describe_cycle, find_cycle
from streamflow.languages.wiring.model import (
    STATUS_PREFIX,
    Identifier,
    Position,
    Scope,
    Step,
    Value,
    Wiring,
)

MAX_CYCLES = 20
"""The maximum number of cycles reported for one scope. Finding each cycle takes one pass over the graph."""

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED = frozenset({"req", "event", "meta", "steps", *cel.RESERVED})


class VariableRead(NamedTuple):
    """One reference to a variable in an expression."""

    name: str
    """The variable's name. For `steps.<name>`, this is the step's name."""
    node: Name
    position: Position


def resolve_dependencies(wiring: Wiring, findings: Findings) -> None:
    """Set each step's `dependencies`. Cycles are reported and removed, so the result is acyclic."""
    _DependencyResolver(findings).resolve_scope(wiring.scope, ChainMap())


def iter_variable_reads(*values: Value | None) -> Iterator[VariableRead]:
    for value in filter(None, values):
        for leaf in value.iter_leaves():
            for node in find_free_names(leaf.expr):
                yield VariableRead(node.name.removeprefix(STATUS_PREFIX), node, leaf.position)


def check_rule_cycles(wirings: list[Wiring], findings: Findings) -> None:
    """Warn about rules that trigger each other. Activity results reset `limits.chain_depth`, so they never stop."""
    rules = {wiring.id: wiring for wiring in wirings if wiring.is_rule and wiring.when is None}
    completions = {f"{name}.completed": [name] for name in rules}
    if cycle := find_cycle({name: completions.get(rule.event, []) for name, rule in rules.items()}):
        message = f"the rules trigger each other in a cycle until one fails: {describe_cycle(cycle)}"
        position = Position("/event", rules[cycle[0]].location)
        position.report_finding(
            findings, "CYCLE", message, 'add a "when" condition that ends the cycle', severity="warning"
        )


class _DependencyResolver:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def resolve_scope(self, scope: Scope, outer_names: ChainMap[str, str]) -> dict[str, Position]:
        """Fill in the steps' dependencies, and return the scope's references to outer names.

        `outer_names` maps each name declared outside `scope` to its kind.
        """
        visible = outer_names.new_child(dict.fromkeys(scope.steps, "step"))
        outer_references: dict[str, Position] = {}
        for step in scope.steps.values():
            self._check_declaration(Identifier(step.name, step.position), outer_names)
            for name, position in self._collect_references(step, visible).items():
                (step.dependencies if name in scope.steps else outer_references).setdefault(name, position)
        for name, _, position in iter_variable_reads(scope.result):
            if name not in scope.steps:
                outer_references.setdefault(name, position)
        self._break_cycles(scope)
        return outer_references

    def _collect_references(self, step: Step, visible: ChainMap[str, str]) -> dict[str, Position]:
        references: dict[str, Position] = {}
        for name, _, position in iter_variable_reads(step.collection, step.when, step.input):
            references.setdefault(name, position)
        for predecessor in step.after:
            if visible.get(predecessor.name) == "step":
                references.setdefault(predecessor.name, predecessor.position)
            else:
                hint = suggest_name(
                    predecessor.name, (name for name, kind in visible.items() if kind == "step")
                )
                predecessor.position.report_finding(
                    self._findings,
                    "UNKNOWN_STEP",
                    f'after refers to the unknown step "{predecessor.name}"',
                    hint,
                )
        if loop := step.loop:
            loop_variables = dict.fromkeys((loop.item.name, loop.index_variable), "loop variable")
            if self._check_declaration(loop.item, visible):
                self._check_declaration(Identifier(loop.index_variable, loop.item.position), visible)
            if step.body:
                references = self.resolve_scope(step.body, visible.new_child(loop_variables)) | references
            references = {
                name: position for name, position in references.items() if name not in loop_variables
            }
        return references

    def _check_declaration(self, identifier: Identifier, outer_names: ChainMap[str, str]) -> bool:
        name = identifier.name
        if not _IDENTIFIER.fullmatch(name):
            hint = "use letters, digits and underscores, and begin with a letter"
            identifier.position.report_finding(
                self._findings, "INVALID_NAME", f'the name "{name}" is not a valid identifier', hint
            )
        elif name in _RESERVED:
            identifier.position.report_finding(
                self._findings, "RESERVED_NAME", f'the name "{name}" is reserved', "choose another name"
            )
        elif name in outer_names:
            message = f'the name "{name}" shadows a {outer_names[name]} of an enclosing scope'
            identifier.position.report_finding(
                self._findings, "RESERVED_NAME", message, 'rename it; for an item, set "as"'
            )
        else:
            return True
        return False

    def _break_cycles(self, scope: Scope) -> None:
        predecessors = {name: step.dependencies for name, step in scope.steps.items()}
        for _ in range(MAX_CYCLES):
            if not (cycle := find_cycle(predecessors)):
                return
            message = f"the step dependencies form a cycle: {describe_cycle(cycle)}"
            predecessors[cycle[1]].pop(cycle[0]).report_finding(self._findings, "CYCLE", message)
        for dependencies in predecessors.values():
            dependencies.clear()
