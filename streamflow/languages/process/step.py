"""The lowering context of one node: its fields as expressions, its labels and its transitions.

An invalid step configuration is reported but does not block startup. The step fails when a run reaches it,
and takes ``on_failure`` like any other failure.
"""

from __future__ import annotations

import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from streamflow._core.values.values import EvalError, describe_value
from streamflow.definitions.documents import Map, Seq, strip_locations
from streamflow.error_messages import ErrorMessage, get_message, render_message
from streamflow.expressions.errors import ExprError
from streamflow.expressions.tree import Expr, ListOf, Literal, Lookup, MapOf, make_call, make_record
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.process import templates, times
from streamflow.languages.process.catalog import Catalog
from streamflow.languages.process.model import Node, Process
from streamflow.languages.process.templates import FAILURE, VARIABLES
from streamflow.program import ops
from streamflow.program.library.builders import NULL

T = TypeVar("T")
Site = typing.Literal["cloud", "edge", "colocated"]

END = "#end"
_QUOTED_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")


class StepConfigError(Exception):
    """An invalid step field. The message is also the step's run-time error, so each version format fixes its text."""

    def __init__(
        self, location: Location, message: str, hint: str | None = None, code: str = "node.invalid_field"
    ) -> None:
        super().__init__(message)
        self.location = location
        self.hint = hint
        self.code = code


@dataclass(slots=True)
class Scope:
    """The state that all steps of one graph share during lowering."""

    process: Process
    nodes: list[Node]
    site: Site
    """Where the graph runs. ``colocated`` is an edge graph that runs in the cloud's engine."""
    catalog: Catalog
    findings: Findings
    version_format: int
    forwarded_events: list[str] = field(default_factory=list)
    """The event types that an edge graph waits for, which the cloud run must forward."""
    reads: dict[Node, set[str] | None] = field(default_factory=dict)
    emits: list[str] = field(default_factory=list)
    segment_scopes: dict[Node, Scope] = field(default_factory=dict)
    """The scope of each edge segment's graph, by segment node."""


class Step:
    """Compiles the fields of ``node``. An invalid field raises ``StepConfigError``."""

    def __init__(self, node: Node, scope: Scope) -> None:
        self.node = node
        self.scope = scope
        self.fields = node.fields
        self.handler_label = f"failed {node.id}"
        self._label_count = 0

    # Fields

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def get_value(self, name: str, default: object = None) -> Expr:
        """Compile the field ``name``, including nested templates. An omitted field yields ``default``."""
        return self.get_value_from(self.fields, name, default)

    def get_value_from(self, parent: Map, name: str, default: object = None) -> Expr:
        return (
            _compile_templates(parent[name], parent.get_location(name))
            if name in parent
            else Literal(default)
        )

    def require_value(self, name: str) -> Expr:
        self.select_field(name)
        return self.get_value(name)

    def require_valid_value(self, name: str, check: Callable[[object], object]) -> Expr:
        """Compile the required field ``name``. A constant value is validated with ``check``."""
        value = self.require_value(name)
        if isinstance(value, Literal):
            self.run_validator(name, check, value.value)
        return value

    def require_number(self, name: str, check: Callable[[object], object]) -> Expr:
        """Like ``require_valid_value``, but convert a quoted numeric constant to a number first."""
        if isinstance(text := self.fields.get(name), str) and _QUOTED_NUMBER.fullmatch(text):
            self.fields[name] = float(text) if "." in text else int(text)
        return self.require_valid_value(name, check)

    def run_validator(self, name: str, check: Callable[..., T], *args: object) -> T:
        try:
            return check(*args)
        except EvalError as error:
            raise StepConfigError(self.fields.get_location(name), get_message(error)) from None

    def select_field(self, *names: str, required: bool = True) -> str | None:
        present = [name for name in names if name in self]
        if len(present) > 1:
            raise StepConfigError(
                self.fields.get_key_location(present[1]),
                ErrorMessage(
                    "{first} and {second} are mutually exclusive", first=present[0], second=present[1]
                ),
            )
        if required and not present:
            raise StepConfigError(self.node.location, f"{self.node.type} needs {' or '.join(names)}")
        return present[0] if present else None

    def get_expression(self, name: str) -> Expr:
        text = self.fields[name]
        if not isinstance(text, str):
            return self.get_value(name)
        return _parse_field(templates.compile_expression, text, self.fields.get_location(name))

    def get_static_name(self, name: str, default: str | None = None) -> str:
        """Return the field ``name``, which must be a non-templated variable name or event type."""
        if name not in self and default is None:
            self.select_field(name)
        static_name = self.fields.get(name, default)
        if not isinstance(static_name, str) or not static_name or "{{" in static_name:
            raise StepConfigError(
                self.fields.get_location(name),
                ErrorMessage(
                    "{name} must be a name without a template, not {value}",
                    name=name,
                    value=describe_value(strip_locations(static_name)),
                ),
            )
        return static_name

    def get_timeout_ms(self, name: str = "timeout_seconds", default: float | None = None) -> Expr:
        """Compile the field ``name`` from seconds to milliseconds. The expression is null for no timeout."""
        seconds = self.require_number(name, times.convert_to_ms) if name in self else Literal(default)
        return times.compute_timeout_ms(seconds)

    def get_identifier(self, direct: str, by_name: str, default: str) -> Expr:
        """Compile an id from the field ``direct``, or from the variable that the field ``by_name`` names."""
        if self.select_field(direct, by_name, required=False) == direct:
            return self.get_value(direct)
        return self.build_variable_lookup(self.get_static_name(by_name, default))

    def build_variable_lookup(self, name: str) -> Expr:
        return Lookup(VARIABLES, (Literal(name),), NULL)

    def lower_catalog_reference(
        self, name: str, entries: Mapping[str, T], entry_kind: str, lower: Callable[[T], list[ops.Op]]
    ) -> list[ops.Op]:
        """Apply ``lower`` to the catalog entry that the field ``name`` references.

        A templated reference is lowered for all ``entries``, with a run-time branch on the key.
        """
        key = self.require_value(name)
        if isinstance(key, Literal):
            return lower(entries[self.require_catalog_key(name, key.value, entries, entry_kind)])
        done = self.create_label()
        body = list[ops.Op]()
        for candidate, entry in entries.items():
            other = self.create_label()
            body += [ops.Branch(make_call("_==_", key, Literal(candidate)), other, when=False), *lower(entry)]
            body += [ops.Jump(done), ops.Label(other)]
        message = templates.join_as_text(Literal(f"the catalog has no {entry_kind} "), key)
        error = {"code": Literal(f"unknown_{entry_kind}"), "message": message, "status": Literal(404)}
        return [*body, ops.Raise(make_record(error)), ops.Label(done)]

    def require_catalog_key(
        self, name: str, key: object, entries: Mapping[str, object], entry_kind: str
    ) -> str:
        if isinstance(key, str) and key in entries:
            return key
        hint = suggest_name(key, entries) or f"declare it under catalog.{entry_kind}s in streamflow.yaml"
        message = f'the catalog has no {entry_kind} "{key}"'
        raise self.report_unknown_reference(
            f"binding.unknown_{entry_kind}", name, self.fields.get_location(name), message, hint
        )

    def report_unknown_reference(
        self, code: str, name: str, location: Location, message: str, hint: str | None
    ) -> StepConfigError:
        """Report an undefined catalog reference, which blocks startup, and return an error to raise."""
        self.scope.findings.error(code, location, message, hint, self.node.build_anchor(name))
        return StepConfigError(location, message, hint, code)

    # Operations

    def create_label(self) -> str:
        self._label_count += 1
        return f"#{self._label_count} {self.node.id}"

    def store_result(self, value: Expr, name: str = "result_var") -> list[ops.Op]:
        """Assign ``value`` to the variable that the field ``name`` or its default names, if there is one."""
        default = self.node.result_variable if name == "result_var" else None
        if name not in self and default is None:
            return []
        return [ops.Assign(VARIABLES.name, value, (Literal(self.get_static_name(name, default)),))]

    def get_target_label(self, transition: str) -> str:
        """Return the label of the target of ``transition``, defaulting to the next node or the end."""
        transitions = self.node.transitions
        node = transitions.get(transition, transitions.get("next"))
        return END if node is None else f"node {node}"

    def build_recovery_ops(self, error: Expr, *transitions: str) -> list[ops.Op]:
        """Record ``error`` and take the first of ``transitions`` that the node has, or else fail the run."""
        assign_error = ops.Assign(FAILURE.name, error)
        for transition in transitions:
            if transition in self.node.transitions:
                note = ops.Note("compensating" if transition == "on_failure" else "timed_out", FAILURE)
                return [assign_error, note, ops.Jump(self.get_target_label(transition))]
        return [assign_error, ops.Raise(FAILURE)]

    def build_error(self, source: Expr) -> Expr:
        """Build ``{code, message, status, step}`` from the error ``source`` and this node's id."""
        error_fields = {name: Lookup(source, (Literal(name),)) for name in ("code", "message", "status")}
        return make_record(error_fields | {"step": Literal(self.node.id)})

    def build_timeout_error(self, message: str) -> Expr:
        text = render_message(message, self.scope.version_format)
        return Literal({"code": "timeout", "message": text, "status": 408, "step": self.node.id})


def _parse_field(parse: Callable[[str], Expr], text: str, location: Location) -> Expr:
    try:
        return parse(text)
    except ExprError as error:
        raise StepConfigError(
            location.narrow_to_span(error.span), error.message, error.hint, "node.invalid_expression"
        ) from None


def _compile_templates(value: object, location: Location) -> Expr:
    if isinstance(value, str):
        return _parse_field(templates.compile_template, value, location)
    if isinstance(value, Seq):
        items = [
            _compile_templates(item, item_location)
            for item, item_location in zip(value, value.item_locations, strict=True)
        ]
        constants = [item.value for item in items if isinstance(item, Literal)]
        return Literal(constants) if len(constants) == len(items) else ListOf(tuple(items))
    if isinstance(value, Map):
        entries = [
            (
                _compile_templates(key, value.get_key_location(key)),
                _compile_templates(value[key], value.get_location(key)),
            )
            for key in value
        ]
        if any(not isinstance(key, Literal) or not isinstance(item, Literal) for key, item in entries):
            return MapOf(tuple(entries))
        return Literal({key.value: item.value for key, item in entries})  # type: ignore[attr-defined]
    return Literal(value)
