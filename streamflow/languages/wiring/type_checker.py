"""Checks the types and costs of a definition's expressions against the signatures of its activities."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping

from streamflow.activity_protocol import ActivityDescriptor
from streamflow.expressions import types
from streamflow.expressions.checker import check_expression, estimate_cost
from streamflow.expressions.json_schema import convert_json_schema
from streamflow.expressions.tree import Expr, Name, find_free_names
from streamflow.expressions.types import Type
from streamflow.findings import Findings, suggest_name
from streamflow.languages.graph.order import TopologicalOrder
from streamflow.languages.wiring.dependencies import iter_variable_reads
from streamflow.languages.wiring.meta import META_TYPE
from streamflow.languages.wiring.model import (
    STATUS_PREFIX,
    ForEach,
    Identifier,
    Position,
    Scope,
    Step,
    Value,
    Wiring,
)

_ERRORS = types.make_list_type(
    types.make_object_type({"index": types.INT, "message": types.STRING}, ("index", "message"))
)
_STEP_STATUS = types.make_object_type({"skipped": types.BOOL}, ("skipped",))
_LOOP_STATUS = types.make_object_type(
    {"skipped": types.BOOL, "failed": types.INT, "errors": _ERRORS}, ("skipped", "failed", "errors")
)

TypeEnvironment = ChainMap[str, Type]


def check_types(
    wiring: Wiring, activities: Mapping[str, ActivityDescriptor], cost_limit: int, findings: Findings
) -> None:
    """Check `wiring`, whose dependencies must already be resolved."""
    names = ChainMap({"event": types.DYN, "meta": META_TYPE} if wiring.is_rule else {"req": types.DYN})
    checker = _TypeChecker(activities, cost_limit, findings)
    checker.check_condition(wiring.when, names)
    checker.check_scope(wiring.scope, names, lambda name: True)


class _TypeChecker:
    def __init__(
        self, activities: Mapping[str, ActivityDescriptor], cost_limit: int, findings: Findings
    ) -> None:
        self._cost_limit = cost_limit
        self._activities = activities
        self._findings = findings

    def check_scope(self, scope: Scope, outer_names: TypeEnvironment, is_done: Callable[[str], bool]) -> Type:
        """Check `scope` and return its result type. `is_done` returns whether an outer name is already assigned."""
        names = outer_names.new_child(dict.fromkeys(scope.steps, types.DYN))
        for name, step in scope.steps.items():
            names[STATUS_PREFIX + name] = _LOOP_STATUS if step.loop else _STEP_STATUS
        order = TopologicalOrder({name: step.dependencies for name, step in scope.steps.items()})
        for name in order.names:

            def is_before(other: str, name: str = name) -> bool:
                return order.is_ancestor(other, name) if other in scope.steps else is_done(other)

            names[name] = self._check_step(scope.steps[name], names, is_before)
        return self._infer_type(scope.result, names)

    def check_condition(self, value: Value | None, names: TypeEnvironment) -> None:
        if value:
            self._check_assignable(value, names, types.BOOL, "when")

    def _check_step(self, step: Step, names: TypeEnvironment, is_before: Callable[[str], bool]) -> Type:
        if step.loop:
            names = names.new_child({step.loop.item.name: self._infer_item_type(step.loop, names)})
            names[step.loop.index_variable] = types.INT
        self.check_condition(step.when, names)
        if step.body:
            output = self.check_scope(step.body, names, is_before)
        else:
            input_type, output = self._get_signature(step, step.activity)
            self._check_assignable(
                step.input, names, input_type, f"the input of {step.activity and step.activity.name}"
            )
        if step.undo:
            self._check_undo(step, step.undo, names.new_child({step.name: output}), is_before)
        if step.loop:
            return types.make_list_type(
                types.make_nullable(output) if step.when or step.loop.continue_on_error else output
            )
        return output

    def _check_undo(
        self, step: Step, undo: Identifier, names: TypeEnvironment, is_before: Callable[[str], bool]
    ) -> None:
        for name, node, position in iter_variable_reads(step.undo_input):
            is_same_step = name == step.name and (node.name == name or not step.loop)
            if not is_same_step and not is_before(name):
                message = (
                    f'undoInput reads "{node.name}", which may have no value when "{step.name}" is undone'
                )
                hint = "undoInput can read its own step and that step's dependencies"
                position.report_finding(self._findings, "UNDO_REFERENCE", message, hint, node.span)
        input_type, _ = self._get_signature(step, undo)
        if step.undo_input:
            self._check_assignable(step.undo_input, names, input_type, f"the input of {undo.name}")
            return
        for mismatch in types.find_mismatches(names[step.name], input_type):
            if mismatch.code != "UNKNOWN_FIELD":
                message = (
                    f'the output of "{step.name}" does not match the input of {undo.name}: {mismatch.message}'
                )
                undo.position.report_finding(self._findings, mismatch.code, message, "set undoInput")

    def _get_signature(self, step: Step, activity: Identifier | None) -> tuple[Type, Type]:
        descriptor = activity and self._activities.get(activity.name)
        if activity and not descriptor:
            hint = (
                suggest_name(activity.name, self._activities) or "declare it with @activity in activities.py"
            )
            activity.position.report_finding(
                self._findings, "UNKNOWN_ACTIVITY", f'no activity is named "{activity.name}"', hint
            )
        if not activity or not descriptor:
            return types.DYN, types.DYN
        if (
            activity is step.activity
            and not descriptor.idempotent
            and (step.options.retry or {}).get("attempts", 1) > 1
        ):
            message = (
                f"retry has no effect: the activity {activity.name} is not idempotent, so it is never retried"
            )
            activity.position.report_finding(self._findings, "INVALID_OPTION", message, severity="warning")
        input_type, output_type = (
            convert_json_schema(schema) if schema else types.DYN
            for schema in (descriptor.input, descriptor.output)
        )
        return input_type, output_type

    def _infer_item_type(self, loop: ForEach, names: TypeEnvironment) -> Type:
        collection = self._infer_type(loop.collection, names)
        if collection.kind == "list":
            return collection.params[0]
        if collection.kind in ("map", "object"):
            key, value = collection.params if collection.kind == "map" else (types.STRING, types.DYN)
            return types.make_object_type({"key": key, "value": value}, ("key", "value"))
        if not any(
            types.is_assignable(collection, collection_type)
            for collection_type in (
                types.make_list_type(types.DYN),
                types.make_map_type(types.DYN, types.DYN),
            )
        ):
            loop.collection.position.report_finding(
                self._findings, "TYPE_MISMATCH", f"forEach must be a list or a map, not {collection}"
            )
        return types.DYN

    def _check_assignable(self, value: Value, names: TypeEnvironment, expected: Type, subject: str) -> None:
        if isinstance(value.content, list) and expected.kind == "list":
            for item in value.content:
                self._check_assignable(item, names, expected.params[0], subject)
        elif isinstance(value.content, dict) and expected.kind == "object":
            for name, item in value.content.items():
                self._check_assignable(item, names, expected.fields.get(name, types.DYN), subject)
            actual = types.make_object_type(dict.fromkeys(value.content, types.DYN), tuple(value.content))
            for mismatch in types.find_mismatches(actual, expected):
                invalid_value = value.content.get(mismatch.path[0], value) if mismatch.path else value
                invalid_value.position.report_finding(
                    self._findings, mismatch.code, f"{subject}: {mismatch.message}"
                )
        else:
            for mismatch in types.find_mismatches(self._infer_type(value, names), expected):
                # A value that is passed through unchanged may have fields that the activity does not read.
                if mismatch.code != "UNKNOWN_FIELD":
                    span = value.content.span if isinstance(value.content, Expr) else None
                    value.position.report_finding(
                        self._findings, mismatch.code, f"{subject}: {mismatch.message}", span=span
                    )

    def _infer_type(self, value: Value, names: TypeEnvironment) -> Type:
        if isinstance(value.content, dict):
            fields = {name: self._infer_type(item, names) for name, item in value.content.items()}
            return types.make_object_type(fields, tuple(fields))
        if isinstance(value.content, list):
            first, *rest = [self._infer_type(item, names) for item in value.content] or [types.DYN]
            return types.make_list_type(first if all(item_type == first for item_type in rest) else types.DYN)
        variable_types = {
            node.name: self._get_variable_type(node, value.position, names)
            for node in find_free_names(value.content)
        }
        checked = check_expression(value.content, variable_types)
        for error in checked.errors:
            code = "TYPE_MISMATCH" if error.code == "TYPE_MISMATCH" else "CEL_ERROR"
            value.position.report_finding(self._findings, code, error.message, error.hint, error.span)
        if not checked.errors and (cost := estimate_cost(value.content, variable_types)) > self._cost_limit:
            message = f"the expression's estimated cost is {cost:,}, but limits.cost is {self._cost_limit:,}"
            value.position.report_finding(
                self._findings, "COST", message, "move the work into an activity", value.content.span
            )
        return checked.type

    def _get_variable_type(self, node: Name, position: Position, names: TypeEnvironment) -> Type:
        if node.name in names:
            return names[node.name]
        name = node.name.removeprefix(STATUS_PREFIX)
        hint: str | None
        if name == "steps":
            code = "CEL_ERROR"
            message = '"steps" cannot be used as a value'
            hint = "select a step, as in steps.charge.skipped"
        elif name != node.name:
            steps = (
                variable.removeprefix(STATUS_PREFIX)
                for variable in names
                if variable.startswith(STATUS_PREFIX)
            )
            code = "UNKNOWN_STEP"
            message = f'the expression refers to the unknown step "{name}"'
            hint = suggest_name(name, steps)
        else:
            suggestion = suggest_name(
                name, (variable for variable in names if not variable.startswith(STATUS_PREFIX))
            )
            code = "CEL_ERROR"
            message = f'"{name}" is neither a step nor a variable in scope'
            hint = "; ".join(filter(None, (suggestion, f"for a string, write \"'{name}'\"")))
        position.report_finding(self._findings, code, message, hint or None, node.span)
        return types.DYN
