"""Checks the references in a document's expressions, and resolves them to variables and constants.

A node's outputs are stored in one variable, named by the node's id. A loop variable is a local with the prefix `@`.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass

from streamflow.expressions.tree import Call, Expr, Literal, Lookup, Name, Span, make_call, map_children
from streamflow.findings import Findings, Severity, suggest_name
from streamflow.languages.graph.expressions import is_set
from streamflow.languages.graph.order import TopologicalOrder
from streamflow.languages.harness.document import Document, Node, describe_declaration
from streamflow.languages.harness.expressions import DECLARATION_FUNCTIONS, NULL, build_coalesce
from streamflow.languages.harness.markup import Element
from streamflow.languages.harness.placement import Placement, Placements
from streamflow.languages.harness.topology import get_edge_marker


def get_loop_variable(name: str) -> str:
    return f"@{name}"


def build_field_lookup(value: Expr, *path: str) -> Expr:
    """Build a lookup of `path` in `value` that evaluates to null if the field is missing."""
    return Lookup(value, tuple(map(Literal, path)), NULL) if path else make_call("@or_else", value, NULL)


def build_input_value(node: Node, name: str) -> Expr:
    """Build the value of the input `name`: its data edge or `value` attribute, then its default, then null."""
    port = node.inputs[name]
    value = port["value"]
    if edge := node.data_edges.get(name):
        value = build_field_lookup(Name(edge["from"]), edge["fromPort"])
        if marker_variable := get_edge_marker(edge):
            value = make_call("_?_:_", is_set(Name(marker_variable)), value, NULL)
    return (
        build_coalesce(value, port["default"])
        if value and port["default"]
        else value or port["default"] or NULL
    )


def resolve_references(
    document: Document, placements: Placements, order: TopologicalOrder, findings: Findings
) -> None:
    resolver = _ReferenceResolver(document, placements, order, findings)
    for node in document.nodes.values():
        for port in node.inputs.values():
            resolver.resolve_expression(_ExpressionSite(node, port, "value"))
        for element in (*node.element.find_all("guard"), *node.routes):
            resolver.resolve_expression(_ExpressionSite(node, element, "when"))
        for wait in node.element.find_all("wait"):
            resolver.resolve_expression(_ExpressionSite(node, wait, "until"))
        if node.loop:
            resolver.resolve_expression(_ExpressionSite(node, node.loop, "over"))
            resolver.resolve_expression(_ExpressionSite(node, node.loop, "while"))
        for port in node.outputs.values():
            resolver.resolve_expression(_ExpressionSite(node, port, "value"))
        for edge in node.outgoing:
            resolver.resolve_expression(_ExpressionSite(node, edge, "condition"))


@dataclass(frozen=True, slots=True)
class _ExpressionSite:
    """An attribute that contains an expression, and the node that evaluates the expression."""

    node: Node
    element: Element
    attribute: str

    @property
    def is_after_execution(self) -> bool:
        return self.element.tag in ("edge", "output")


def _split_known_prefix(reference: list[str], known: Container[str]) -> tuple[str, list[str]] | None:
    """Split `reference` into its longest prefix in `known` and the remaining parts. Ids may contain dots."""
    for end in range(min(len(reference), 128), 0, -1):
        if (name := ".".join(reference[:end])) in known:
            return name, reference[end:]
    return None


class _ReferenceResolver:
    def __init__(
        self, document: Document, placements: Placements, order: TopologicalOrder, findings: Findings
    ) -> None:
        self._document = document
        self._placements = placements.by_node
        self._order = order
        self._findings = findings
        loops = [node.loop for node in document.nodes.values() if node.loop]
        self._loop_variables = {loop[key] for loop in loops for key in ("var", "indexVar")} | {
            "item",
            "index",
        }

    def resolve_expression(self, site: _ExpressionSite) -> None:
        def resolve_node(expr: Expr, bound: tuple[str, ...] = ()) -> Expr:
            if isinstance(expr, Name) and expr.span:
                return self._resolve_reference(site, expr.name.split("."), expr.span)
            if isinstance(expr, Call) and expr.function.removeprefix("harness.") in DECLARATION_FUNCTIONS:
                return self._resolve_declaration(site, expr)
            return map_children(expr, resolve_node)

        if site.element[site.attribute]:
            site.element.values[site.attribute] = resolve_node(site.element[site.attribute])

    def _report_reference(
        self,
        site: _ExpressionSite,
        span: Span | None,
        code: str,
        message: str,
        hint: str | None,
        severity: Severity = "error",
    ) -> Expr:
        site.element.report_finding(
            self._findings, code, message, hint, attribute=site.attribute, span=span, severity=severity
        )
        return NULL

    def _resolve_declaration(self, site: _ExpressionSite, expr: Call) -> Expr:
        kind = expr.function.removeprefix("harness.")
        argument = expr.args[0]
        known = self._document.artifacts if kind == "artifact" else self._document.resources
        if not isinstance(argument, Literal) or not isinstance(argument.value, str):
            return self._report_reference(
                site,
                expr.span,
                "HX-3103",
                f"the argument of {kind}() must be an id as a string literal",
                None,
            )
        if argument.value not in known:
            message = f'unknown {kind} "{argument.value}"'
            return self._report_reference(
                site, expr.span, "HX-3103", message, suggest_name(argument.value, known)
            )
        if kind == "artifact":
            site.node.artifacts_read[argument.value] = None
        return Literal(describe_declaration(known[argument.value]))

    def _resolve_reference(self, site: _ExpressionSite, parts: list[str], span: Span) -> Expr:
        node = site.node
        in_scope = {name for placement in self._placements[node.id] for name in placement.loop_variables}
        if site.attribute == "while":
            in_scope.add(site.element["indexVar"])
        if match := _split_known_prefix(parts, in_scope):
            return build_field_lookup(Name(get_loop_variable(match[0])), *match[1])
        if parts[0] == "config" and "config" not in self._document.nodes and len(parts) > 1:
            if (name := ".".join(parts[1:])) in node.config:
                return Literal(node.config[name])
            message = f'the node "{node.id}" has no config property "{name}", so the reference is null'
            return self._report_reference(
                site, span, "HX-3103", message, suggest_name(name, node.config), "warning"
            )
        if (match := _split_known_prefix(parts, self._document.nodes)) and match[1]:
            return self._resolve_output(site, self._document.nodes[match[0]], match[1], span)
        if site.element.tag != "input" and (match := _split_known_prefix(parts, node.inputs)):
            return (
                build_field_lookup(build_input_value(node, match[0]), *match[1])
                if match[1]
                else build_input_value(node, match[0])
            )
        if match := _split_known_prefix(parts, self._loop_variables):
            return self._report_reference(
                site,
                span,
                "HX-3102",
                f'the loop variable "{match[0]}" is not in scope outside its loop body',
                None,
            )
        message = f'the reference "{".".join(parts)}" is neither a node output nor a variable in scope'
        return self._report_reference(
            site, span, "HX-3103", message, _suggest_name(parts[0], self._document.nodes)
        )

    def _resolve_output(self, site: _ExpressionSite, source: Node, parts: list[str], span: Span) -> Expr:
        match = _split_known_prefix(parts, source.outputs)
        if not match:
            message = f'the node "{source.id}" has no output "{parts[0]}"'
            return self._report_reference(
                site, span, "HX-3103", message, _suggest_name(parts[0], source.outputs)
            )
        pairs = [
            (writer, reader)
            for writer in self._placements[source.id]
            for reader in self._placements[site.node.id]
        ]
        if pairs and not any(self._has_completed_before(writer, reader, site) for writer, reader in pairs):
            if not any(self._is_concurrent(writer, reader) for writer, reader in pairs):
                message = (
                    f'the node "{source.id}" cannot have completed when "{site.node.id}" reads its output'
                )
                return self._report_reference(site, span, "HX-3104", message, None)
            if site.attribute != "until":
                message = (
                    f'the node "{site.node.id}" does not wait for "{source.id}", so the reference may be null'
                )
                self._report_reference(site, span, "HX-3104", message, "add an edge between them", "warning")
        return build_field_lookup(Name(source.id), match[0], *match[1])

    def _has_completed_before(self, writer: Placement, reader: Placement, site: _ExpressionSite) -> bool:
        if "undo" in writer.roles:
            return "undo" in reader.roles
        if writer.vertex != reader.vertex:
            return self._order.is_ancestor(writer.vertex, reader.vertex)
        if writer.role == "main":
            return "undo" in reader.roles or (reader is writer and site.is_after_execution)
        return reader.role != "main" or site.is_after_execution or site.attribute == "while"

    def _is_concurrent(self, writer: Placement, reader: Placement) -> bool:
        is_separate_vertex = writer.vertex != reader.vertex and "undo" not in writer.roles
        return is_separate_vertex and not self._order.is_ancestor(reader.vertex, writer.vertex)


def _suggest_name(name: str, known: Iterable[str]) -> str | None:
    return (
        'a name may contain "-", so put spaces around a minus operator'
        if "-" in name
        else suggest_name(name, known)
    )
