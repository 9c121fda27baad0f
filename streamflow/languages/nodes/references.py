"""Resolves the references in a handler's expressions, such as ``payload.total``, to engine expressions."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from streamflow.expressions.tree import (
    Call,
    Comprehension,
    Expr,
    Has,
    Literal,
    Name,
    Select,
    get_dotted_path,
    make_call,
    make_select,
    rewrite_tree,
)
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.nodes import policy
from streamflow.languages.nodes.bindings import Binding, FieldUsage, TypedExpr
from streamflow.languages.nodes.datatypes import (
    ANY,
    BOOLEAN,
    INTEGER,
    TEXT,
    infer_type,
    make_map_type,
)
from streamflow.languages.nodes.functions import (
    DEPTH,
    FIELDS,
    GATES,
    INPUT,
    KEY,
    NULL,
    PART,
    STATE,
    build_size,
    call_native,
    concat_strings,
    read_optional,
)
from streamflow.languages.nodes.model import FlowSpec
from streamflow.languages.nodes.sections import suggest_options

CONDITION = "condition_expression_validation"

_COMPARISONS = ("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_")
_EVENT = {
    "id": (make_select("$event", "id"), ANY),
    "type": (make_select("$event", "type"), TEXT),
    "headers": (make_select("$event", "headers"), ANY),
    "emitted_at": (call_native("time", make_select("$event", "time")), TEXT),
    "run_id": (KEY, TEXT),
    "entity_id": (KEY, TEXT),
    "chain_depth": (DEPTH, INTEGER),
    "source": (read_optional(Name("$event"), "headers", "source", default=NULL), ANY),
    "target": (NULL, ANY),
}


class ResolutionError(Exception):
    """An expression contains an undefined or unsupported reference."""

    def __init__(self, code: str | None, node: Expr, message: str, hint: str | None) -> None:
        super().__init__(message)
        self.code = code
        self.span = node.span
        self.message = message
        self.hint = hint


class ResolverScope(Protocol):
    """The members of ``Scope`` that reference resolution uses."""

    flow: FlowSpec
    event: str | None
    names: dict[str, Binding]
    usage: FieldUsage

    @property
    def findings(self) -> Findings: ...

    @property
    def payload(self) -> TypedExpr: ...

    def resolve_name(self, name: str) -> TypedExpr: ...

    def load_entities(self, flow: FlowSpec) -> TypedExpr: ...

    def report_unknown_policy(self, name: str, location: Location) -> None: ...


class ReferenceResolver:
    """Binds each reference to a variable named after its source text, so that type errors quote that text."""

    def __init__(self, scope: ResolverScope, location: Location, code: str) -> None:
        self._scope = scope
        self._flow = scope.flow
        self._location = location
        self._code = code
        self.bound: dict[str, TypedExpr] = {}
        self.errors: list[ResolutionError] = []

    def rewrite_node(self, node: Expr, local: frozenset[str]) -> Expr | None:
        try:
            return self._resolve_node(node, local)
        except ResolutionError as error:
            self.errors.append(error)
            return self._bind_reference("?", TypedExpr(NULL), node)

    def _bind_reference(self, name: str, value: TypedExpr, node: Expr) -> Name:
        self.bound[f"`{name}`"] = value
        return Name(f"`{name}`", span=node.span)

    def _rewrite_subtree(self, node: Expr, local: frozenset[str]) -> Expr:
        return rewrite_tree(node, lambda child, inner_locals: self.rewrite_node(child, local | inner_locals))

    def _resolve_node(self, node: Expr, local: frozenset[str]) -> Expr | None:
        names = self._scope.names
        match node:
            case Select(Call("query_entities", (Call(operator, (Name(name), operand)),)), "count") if (
                operator in _COMPARISONS
            ):
                return self._count_entities(node, operator, name, self._rewrite_subtree(operand, local))
            case Call("query_entities"):
                hint = "write query_entities(<field> == <value>).count"
                raise ResolutionError(
                    None,
                    node,
                    "query_entities requires one comparison as its argument, followed by .count",
                    hint,
                )
            case Call("count_ge", (_, _) as args):
                return Call(
                    "nodes.count_ge", tuple(self._rewrite_subtree(arg, local) for arg in args), span=node.span
                )
            case Call("now"):
                raise ResolutionError(
                    None,
                    node,
                    "now() is not available, because a handler must be deterministic",
                    "use event.emitted_at, or a timer",
                )
            case Call("size", (Name("accumulated"),)) if "accumulated.received_count" in names:
                return self._bind_reference(
                    "accumulated.size()", self._scope.resolve_name("accumulated.received_count"), node
                )
            case Has(Name("policy"), name) if "policy" not in local:
                return Literal(name in self._flow.policy)
            case Has(Name("payload"), name) if "payload" not in local:
                self._resolve_payload_field(name, node)
                return self._bind_reference(
                    f"has(payload.{name})", TypedExpr(Has(INPUT, name), BOOLEAN), node
                )
        path = list(get_dotted_path(node) or ())
        if not path or path[0] in local:
            return None
        name = ".".join(path)
        if name in names:
            return self._bind_reference(name, self._scope.resolve_name(name), node)
        if any(".".join(path[:length]) in names for length in range(1, len(path))):
            return None
        reference = self._resolve_path(path, node)
        return self._bind_reference(name, reference, node) if reference else None

    def _resolve_path(self, path: list[str], node: Expr) -> TypedExpr | None:
        """Resolves ``path``, or returns ``None`` if it selects a member of a shorter reference."""
        flow = self._flow
        match path:
            case ["policy", *keys]:
                return self._resolve_policy(keys, node)
            case ["payload"]:
                return self._scope.payload
            case ["payload", name]:
                return self._resolve_payload_field(name, node)
            case ["entity" | "_entity", "gates", name]:
                if name not in flow.gates:
                    hint = suggest_name(name, flow.gates) or "declare it in a node's gate_state"
                    raise ResolutionError("gate_schema_validation", node, f'unknown gate "{name}"', hint)
                return TypedExpr(read_optional(GATES, name, default=Literal(False)), BOOLEAN)
            case ["entity"]:
                self._scope.usage.read.update((flow, name) for name in flow.fields)
                return TypedExpr(FIELDS if flow.has_entity else Literal({}), flow.entity_type)
            case ["entity", name] if name in flow.fields:
                self._scope.usage.read.add((flow, name))
                return TypedExpr(Select(FIELDS, name), flow.fields[name].type)
            case ["entity", name, *inner] if name in flow.fields:
                return self._resolve_nested_field(name, inner)
            case ["entity" | "_entity" as root, name]:
                return self._resolve_envelope_field(root, name, node)
            case ["event", name] if name in _EVENT:
                return TypedExpr(*_EVENT[name])
            case ["event", name]:
                raise ResolutionError(
                    None, node, f'event has no field "{name}"', suggest_options(name, _EVENT)
                )
            case [root, name] if any(bound_name.startswith(f"{root}.") for bound_name in self._scope.names):
                known = [bound_name for bound_name in self._scope.names if bound_name.startswith(f"{root}.")]
                raise ResolutionError(
                    None,
                    node,
                    f"{root}.{name} is not set by any preceding step",
                    suggest_options(".".join(path), known),
                )
            case [name]:
                raise ResolutionError(None, node, f'unknown name "{name}"', self._build_hint(name))
        return None

    def _resolve_nested_field(self, name: str, inner: list[str]) -> TypedExpr | None:
        """Resolves a member of a named type. Members are optional, and a missing one has its type's default."""
        field_type = self._flow.fields[name].type
        for member in inner:
            if member not in field_type.fields:
                return None
            field_type = field_type.fields[member]
        self._scope.usage.read.add((self._flow, name))
        return TypedExpr(
            read_optional(FIELDS, name, *inner, default=Literal(field_type.get_default_value())), field_type
        )

    def _build_hint(self, name: str) -> str:
        owners: dict[str, Collection[str]] = {
            "payload": self._scope.payload.type.fields,
            "entity": self._flow.fields,
            "policy": self._flow.policy,
        }
        for owner, fields in owners.items():
            if name in fields:
                return f'did you mean "{owner}.{name}"?'
        roots = dict.fromkeys(
            [*owners, "_entity", "event", *(n.partition(".")[0] for n in self._scope.names if n[0] != "#")]
        )
        return f"begin with one of {', '.join(roots)}, or put text in quotes: '{name}'"

    def _resolve_policy(self, keys: list[str], node: Expr) -> TypedExpr:
        value = policy.get_value(self._flow.policy, keys)
        if value is not policy.MISSING:
            return TypedExpr(Literal(value), infer_type(value))
        self._scope.report_unknown_policy(".".join(keys), self._location.narrow_to_span(node.span))
        return TypedExpr(make_call("@raise", Literal(f'policy has no "{".".join(keys)}"')))

    def _resolve_payload_field(self, name: str, node: Expr) -> TypedExpr:
        event = self._scope.event
        declared = self._scope.payload.type
        if event is None:
            raise ResolutionError(
                None,
                node,
                f"payload.{name} is not available, because this expression runs without an event",
                "write the value to the entity first",
            )
        if field_type := declared.get_member_type(name):
            return TypedExpr(Select(INPUT, name), field_type)
        code = "condition_payload_alignment" if self._code == CONDITION else None
        hint = suggest_name(name, declared.fields) or "declare it in events.yaml"
        raise ResolutionError(code, node, f'the event "{event}" has no field "{name}"', hint)

    def _resolve_envelope_field(self, root: str, name: str, node: Expr) -> TypedExpr:
        flow = self._flow
        part = PART if flow.is_template else Literal(flow.part)
        envelope = {
            "current_state": TypedExpr(STATE, TEXT) if flow.states else TypedExpr(NULL),
            "gates": TypedExpr(GATES if flow.has_entity else Literal({}), make_map_type(BOOLEAN)),
            "id": TypedExpr(concat_strings(KEY, "/", part) if flow.parent else KEY, TEXT),
            "flow_instance": TypedExpr(part, TEXT),
        }
        if name in envelope:
            return envelope[name]
        hint = (
            suggest_name(name, flow.fields if root == "entity" else envelope) or "declare it in entities.yaml"
        )
        raise ResolutionError(
            "expression_field_reference_validation", node, f'{root} has no field "{name}"', hint
        )

    def _count_entities(self, node: Expr, operator: str, name: str, operand: Expr) -> Expr:
        if name != "current_state":
            self._resolve_path(["entity", name], node)
        if not self._flow.is_template:
            message = "query_entities counts under the event's key, where this flow has at most one entity"
            hint = "to count across keys, keep a total in one entity that select_or_create_entity finds"
            self._scope.findings.info("query_scope", self._location.narrow_to_span(node.span), message, hint)
        rows = self._bind_reference("query_entities", self._scope.load_entities(self._flow), node)
        test = Call(operator, (make_select("#row", name), operand), span=node.span)
        return build_size(Comprehension("filter", rows, ("#row",), test))
