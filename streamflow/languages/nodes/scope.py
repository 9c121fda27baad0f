"""The lowering context of a handler, which compiles and type-checks the handler's CEL expressions."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from string import Formatter

from streamflow.definitions.fields import Text
from streamflow.error_messages import get_template
from streamflow.expressions import types
from streamflow.expressions.checker import check_expression
from streamflow.expressions.errors import ExprError
from streamflow.expressions.lenient import allow_mixed_numbers
from streamflow.expressions.tree import (
    Comprehension,
    Expr,
    ListOf,
    Literal,
    get_dotted_path,
    make_call,
    make_record,
    make_select,
    rewrite_tree,
    substitute_names,
    walk_tree,
)
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.nodes import policy
from streamflow.languages.nodes.bindings import Binding, FieldUsage, TypedExpr
from streamflow.languages.nodes.builder import AtomicFlowBuilder
from streamflow.languages.nodes.conditions import iter_compared_states, parse_expression
from streamflow.languages.nodes.datatypes import (
    ANY,
    BOOLEAN,
    TEXT,
    DataType,
    infer_type,
    make_map_type,
)
from streamflow.languages.nodes.functions import (
    EXISTS,
    FIELDS,
    INPUT,
    NULL,
    PART,
    STATE,
    build_size,
    call_native,
    concat_strings,
)
from streamflow.languages.nodes.model import FlowSpec, Handler
from streamflow.languages.nodes.references import CONDITION, ReferenceResolver, ResolutionError
from streamflow.languages.nodes.routing import Routing
from streamflow.languages.nodes.sections import Constant, Value, suggest_options
from streamflow.program.ops import Scan

SENDER = "$sender"
"""The message field that identifies the sending entity to a flow that replies."""
MAX_SCAN = 100_000
"""The maximum number of instances or arrivals that one handler can scan."""

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_STRING_OR_PLACEHOLDER = re.compile(f"{_STRING}|{policy.PLACEHOLDER.pattern}")


@dataclass
class Scope:
    """The lowering context at one point in a handler: the operation builder and the visible names."""

    routing: Routing
    usage: FieldUsage
    flow: FlowSpec
    builder: AtomicFlowBuilder = field(default_factory=AtomicFlowBuilder)
    handler: Handler | None = None
    event: str | None = None
    """The handled event, or ``None`` in a timeout flow, which has no payload."""
    names: dict[str, Binding] = field(default_factory=dict)
    """Bindings by dotted name, such as ``fan_out.count``. Names that begin with ``#`` are internal to lowering."""
    instance: Expr | None = None
    """The entity's part name, if it differs from the part on which the flow started."""
    state: str | None = None
    """The entity's state, if a guard has established it at compile time."""
    origin: Expr | None = None
    """The ``Send.origin`` of messages to pins, in a flow that only passes its event on."""

    @property
    def findings(self) -> Findings:
        return self.routing.findings

    @property
    def payload(self) -> TypedExpr:
        if self.event is None:
            return TypedExpr(Literal({}), make_map_type(ANY))
        payload = (
            call_native("without", INPUT, Literal(SENDER))
            if self.flow in self.routing.replying_flows
            else INPUT
        )
        return TypedExpr(payload, self.flow.get_payload_type(self.event))

    @property
    def part(self) -> Expr:
        """The entity's part name. Read it first while the entity is selected; the expression then stays valid."""
        if not self.flow.is_template:
            return Literal(self.flow.part)
        return self.instance or self.builder.store_once("part", lambda: PART)

    def create_child(self, names: dict[str, Binding] | None = None) -> Scope:
        """Returns a copy of this scope with ``names`` added. Later bindings in the copy do not affect this scope."""
        return replace(self, names={**self.names, **(names or {})})

    def resolve_name(self, name: str) -> TypedExpr:
        binding = self.names[name]
        return binding if isinstance(binding, TypedExpr) else binding()

    def compile_condition(self, value: Value, code: str = CONDITION) -> Expr:
        return self.compile_value(value, code, BOOLEAN).expr

    def compile_value(self, value: Value, code: str, expected_type: DataType = ANY) -> TypedExpr:
        """Compiles ``value`` and checks it against ``expected_type``. Errors without a specific code use ``code``."""
        if isinstance(value, Constant):
            constant = TypedExpr(Literal(value.value), infer_type(value.value))
            self.check_type(constant.type, expected_type, code, value.location, json.dumps(value.value)[:80])
            return constant
        text = self._expand_placeholders(value)
        location = value.location if text == value.value else replace(value.location, length=1)

        def report_error(error_code: str | None, error: ExprError | ResolutionError) -> None:
            self.findings.error(
                error_code or code,
                location.narrow_to_span(error.span),
                f"{error.message}, in: {value.value}",
                error.hint,
            )

        try:
            parsed = parse_expression(text)
        except ExprError as error:
            error.hint = error.hint or "write a CEL expression, as in payload.total > 0; text goes in quotes"
            report_error(code, error)
            return TypedExpr(NULL)
        for state, span in iter_compared_states(parsed):
            # In a query filter, `entity` can be an instance of a template with different states.
            if state not in self.flow.states and "entity" not in self.names:
                message = f'{self.flow.label} has no state "{state}" to compare with'
                hint = suggest_options(state, self.flow.states)
                self.findings.warning("state_machine_coherence", location.narrow_to_span(span), message, hint)
        resolver = ReferenceResolver(self, location, code)
        resolved = rewrite_tree(parsed, resolver.rewrite_node)
        for failure in resolver.errors:
            report_error(failure.code, failure)
        bound = resolver.bound
        if _can_mix_numbers(resolved, bound):
            resolved = allow_mixed_numbers(resolved)
        checked = check_expression(
            resolved, {name: binding.type.to_expression_type() for name, binding in bound.items()}
        )
        for problem in checked.errors:
            problem.hint = problem.hint or "check the types that events.yaml and entities.yaml declare"
            report_error(code, problem)
        self.check_type(checked.type, expected_type, code, value.location, value.value)
        lowered = substitute_names(resolved, {name: binding.expr for name, binding in bound.items()})
        return TypedExpr(lowered, _get_path_type(resolved, bound))

    def check_type(
        self,
        actual_type: DataType | types.Type,
        expected_type: DataType,
        code: str,
        location: Location,
        source_text: str,
    ) -> None:
        actual = actual_type.to_expression_type() if isinstance(actual_type, DataType) else actual_type
        if not types.is_assignable(actual, expected_type.to_expression_type(lenient=True)):
            hint = (
                "use a comparison, which returns a boolean"
                if expected_type is BOOLEAN
                else "convert it, or change the declared type"
            )
            self.findings.error(
                code, location, f"expected type {expected_type}, but got {actual}: {source_text}", hint
            )

    def build_message(self, template: str, /, **arguments: str | Expr) -> Expr:
        """Returns the expression for the text of an ``ErrorMessage`` whose arguments may be string expressions."""
        fragments: list[str | Expr] = []
        for text, name, _, _ in Formatter().parse(get_template(template, self.flow.format)):
            if text:
                fragments.append(text)
            if name:
                fragments.append(arguments[name])
        return concat_strings(*fragments)

    def scan_rows(self, prefix: Expr, subject: str) -> Expr:
        """Scans the entities whose part name begins with ``prefix``, as they were before this handler started."""
        rows = self.builder.create_variable("rows")
        self.builder.add(Scan(prefix, rows.name, Literal(MAX_SCAN + 1)))
        too_many = make_call("_>_", build_size(rows), Literal(MAX_SCAN))
        self.builder.raise_if(
            too_many, "platform.limit_exceeded", f"more than {MAX_SCAN:,} {subject} under one key"
        )
        return rows

    def load_entities(self, flow: FlowSpec) -> TypedExpr:
        """Returns the list of the entities of ``flow`` under the current key."""

        def build_row(fields: Expr, state: Expr, part: Expr) -> Expr:
            return call_native("merge", fields, make_record({"current_state": state, "flow_instance": part}))

        def fetch_rows() -> Expr:
            if not flow.has_entity:
                return Literal([])
            if not flow.is_template:
                return make_call("_?_:_", EXISTS, ListOf((build_row(FIELDS, STATE, PART),)), Literal([]))
            rows = self.scan_rows(Literal(f"{flow.part}/"), f"instances of {flow.label}")
            return Comprehension(
                "map", rows, ("r",), build_row(*(make_select("r", n) for n in ("fields", "state", "part")))
            )

        fields = {**flow.entity_type.fields, "current_state": TEXT, "flow_instance": TEXT}
        entities = self.builder.store_once(f"entities of {flow.kind}", fetch_rows)
        return TypedExpr(entities, DataType("list", DataType("object", fields=fields)))

    def _expand_placeholders(self, text: Text) -> str:
        def expand_match(match: re.Match[str]) -> str:
            if match[1]:
                return f"policy.{match[1]}"
            try:
                return policy.expand_placeholders(self.flow.policy, match[0], escape=True)
            except KeyError as error:
                self.report_unknown_policy(error.args[0], text.location)
                return match[0]

        return _STRING_OR_PLACEHOLDER.sub(expand_match, text.value) if "{{" in text.value else text.value

    def report_unknown_policy(self, name: str, location: Location) -> None:
        hint = suggest_name(name, self.flow.policy) or "add it to policy.yaml"
        self.findings.warning("condition_policy_alignment", location, f'undefined policy key "{name}"', hint)


def _get_path_type(resolved: Expr, bound: dict[str, TypedExpr]) -> DataType:
    path = get_dotted_path(resolved) or ()
    path_type = bound[path[0]].type if path else ANY
    for name in path[1:]:
        path_type = path_type.get_member_type(name) or ANY
    return path_type


def _can_mix_numbers(expr: Expr, bound: dict[str, TypedExpr]) -> bool:
    return any(
        binding.type.kind not in ("text", "integer", "boolean", "enum") for binding in bound.values()
    ) or any(isinstance(node, Literal) and isinstance(node.value, float) for node, _ in walk_tree(expr))
