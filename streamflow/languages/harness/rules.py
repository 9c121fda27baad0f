"""The validation rules that apply to one element at a time."""

from __future__ import annotations

import re
from collections.abc import Collection

from streamflow.expressions.tree import Literal
from streamflow.findings import Findings, suggest_name
from streamflow.languages.harness.document import Document, Node, parse_port_value
from streamflow.languages.harness.markup import Element
from streamflow.languages.harness.schema import CLASSIFICATIONS

_TYPE_SPECIFIC_ELEMENTS = {
    "decision": ("cases", "HX-2201"),
    "loop": ("loop", "HX-2202"),
    "subworkflow": ("subworkflow", "HX-2203"),
    "wait": ("wait", "HX-2204"),
}
_REQUIRED_LOOP_ATTRIBUTES = {"forEach": "over", "while": "while", "until": "while", "times": "count"}
_KNOWN_SECRET = re.compile(
    r"(?<![\w-])(sk-|[sr]k_(live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abprs]-|AIza|hf_)[\w-]{16}"
    r"|\b(AKIA|ASIA)[A-Z0-9]{16}|-----BEGIN [A-Z ]{0,30}PRIVATE KEY|\beyJ[\w-]{8,200}\.eyJ"
    r"|://[^\s/:@]{0,100}:[^\s/@$]{1,200}@"
)
_SECRET_NAME = re.compile(
    r"(?i)(password|passwd|secret|(api|private|access|secret)[_.-]?key|(api|access|auth)[_.-]?token)$"
)
_HIGH_ENTROPY_TEXT = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])[A-Za-z0-9+/=]{32,}")


def check_rules(document: Document, findings: Findings) -> None:
    checker = _RuleChecker(document, findings)
    checker.check_reference(document.root, "entry", document.nodes, "HX-2001", "node")
    for edge in document.root.find_all("edges", "edge"):
        for end in ("from", "to"):
            checker.check_reference(edge, end, document.nodes, "HX-2001", "node")
    for edge in document.edges:
        checker.check_edge(edge)
    for node in document.nodes.values():
        checker.check_node_structure(node)
        checker.check_ports(node)
        checker.check_declarations(node)
    for element in document.root.iter_descendants():
        _check_credentials(element, findings)
    for signature in document.root.find_all("metadata", "provenance", "signature"):
        message = "the signature is not verified: HarnessXML 1.0 defines no signing scheme"
        signature.report_finding(findings, "UNVERIFIED_SIGNATURE", message, severity="warning")


class _RuleChecker:
    def __init__(self, document: Document, findings: Findings) -> None:
        self._document = document
        self._findings = findings

    def check_reference(
        self, element: Element, attribute: str, known: Collection[str], code: str, target_kind: str
    ) -> bool:
        name = element[attribute]
        if name is not None and name not in known:
            element.report_finding(
                self._findings,
                code,
                f'{attribute}="{name}" is not the name of any {target_kind}',
                suggest_name(name, known),
                attribute=attribute,
            )
        return name in known

    def check_node_structure(self, node: Node) -> None:
        element = node.element
        findings = self._findings
        for node_type, (tag, code) in _TYPE_SPECIFIC_ELEMENTS.items():
            child = element.find_child(tag)
            if child and node.type != node_type:
                child.report_finding(
                    findings,
                    code,
                    f'<{tag}> requires a node of type {node_type}, but "{node.id}" has type {node.type}',
                )
            elif not child and node.type == node_type:
                element.report_finding(
                    findings, code, f'the {node_type} node "{node.id}" requires a <{tag}> element'
                )
        for wait in element.find_all("wait"):
            modes = [mode for mode in ("duration", "until", "event") if mode in wait.raw_attributes]
            if len(modes) != 1:
                wait.report_finding(
                    findings,
                    "HX-2205",
                    f'<wait> of "{node.id}" requires exactly one of the attributes duration, until and event, '
                    f"but has {' and '.join(modes) or 'none'}",
                )
        for case in node.routes:
            self.check_reference(case, "to", self._document.nodes, "HX-2001", "node")
        if node.loop:
            self._check_loop(node.loop)
        self.check_reference(element, "compensates", self._document.nodes, "HX-2004", "node")
        if element["joinPolicy"] == "quorum" and "quorum" not in element.raw_attributes:
            element.report_finding(
                findings,
                "HX-2401",
                f'the node "{node.id}" has joinPolicy="quorum" but no quorum attribute',
                attribute="joinPolicy",
            )
        if element["impl"] and not node.calls_activity:
            message = f'impl="{element["impl"]}" is never called, because a {node.type} node runs no activity'
            element.report_finding(findings, "UNUSED_IMPL", message, attribute="impl", severity="warning")
        if node.type == "task" and not node.calls_activity:
            message = f'the task "{node.id}" has no impl attribute, so it calls no activity'
            hint = 'set impl to an activity name, or use type="transform" if the node only forwards values'
            element.report_finding(findings, "MISSING_IMPL", message, hint, severity="warning")
        if (retry := element.find_child("retry")) and not element["idempotent"]:
            retry.report_finding(
                findings, "HX-3301", f'<retry> is not allowed on "{node.id}", which has idempotent="false"'
            )

    def _check_loop(self, loop: Element) -> None:
        self.check_reference(loop.children[0], "ref", self._document.nodes, "HX-2001", "node")
        if (required_attribute := _REQUIRED_LOOP_ATTRIBUTES[loop["kind"]]) not in loop.raw_attributes:
            loop.report_finding(
                self._findings,
                "HX-2207",
                f"a {loop['kind']} loop requires the attribute {required_attribute}",
            )
        if loop["kind"] == "times" and (loop["count"] or 0) > loop["maxIterations"]:
            message = f'count="{loop["count"]}" exceeds maxIterations="{loop["maxIterations"]}"'
            loop.report_finding(self._findings, "HX-2208", message, attribute="count")

    def check_ports(self, node: Node) -> None:
        for name, port in node.inputs.items():
            if name in node.data_edges and "value" in port.raw_attributes:
                message = f'the input "{name}" of "{node.id}" has both a data edge and a value'
                port.report_finding(
                    self._findings, "HX-2102", message, "remove one of them", attribute="value"
                )
            elif (
                name not in node.data_edges
                and "value" not in port.raw_attributes
                and node.is_input_required(name)
            ):
                message = f'the required input "{name}" of "{node.id}" has no source'
                port.report_finding(
                    self._findings,
                    "HX-2101",
                    message,
                    "add a data edge or a value attribute",
                    attribute="name",
                )
        for port in (*node.inputs.values(), *node.outputs.values()):
            for attribute in ("value", "default"):
                if isinstance(port[attribute], str):
                    try:
                        port.values[attribute] = Literal(parse_port_value(port[attribute], port["type"]))
                    except ValueError as error:
                        port.values[attribute] = None
                        port.report_finding(self._findings, "HX-3201", str(error), attribute=attribute)

    def check_declarations(self, node: Node) -> None:
        document = self._document
        resources = [
            document.resources[reference["ref"]]
            for reference in node.element.find_all("resourceRef")
            if self.check_reference(reference, "ref", document.resources, "HX-2002", "resource")
        ]
        if node.type == "inference" and all(resource["type"] != "model" for resource in resources):
            message = f'the inference node "{node.id}" refers to no resource of type model'
            node.element.report_finding(
                self._findings, "HX-2501", message, 'add <resourceRef ref="..." role="model"/>'
            )
        clearance = document.get_security_settings(node).get("classification", "public")
        for reference in node.element.find_all("artifactRef"):
            if (
                self.check_reference(reference, "ref", document.artifacts, "HX-2003", "artifact")
                and reference["direction"] != "out"
            ):
                label = document.artifacts[reference["ref"]]["classification"] or "public"
                if CLASSIFICATIONS.index(label) > CLASSIFICATIONS.index(clearance):
                    message = (
                        f'the node "{node.id}" is classified as {clearance} but reads the {label} artifact '
                        f'"{reference["ref"]}"'
                    )
                    reference.report_finding(self._findings, "CLASSIFICATION", message, severity="warning")

    def check_edge(self, edge: Element) -> None:
        source = self._document.nodes[edge["from"]]
        target = self._document.nodes[edge["to"]]
        if edge["type"] == "data":
            self._check_data_edge(edge, source, target)
        elif edge["type"] == "compensation" and target.element["compensates"] not in (None, source.id):
            message = (
                f'the compensation edge starts at "{source.id}", '
                f'but "{target.id}" has compensates="{target.element["compensates"]}"'
            )
            edge.report_finding(self._findings, "HX-2004", message)

    def _check_data_edge(self, edge: Element, source: Node, target: Node) -> None:
        findings = self._findings
        if not edge["fromPort"] or not edge["toPort"]:
            edge.report_finding(
                findings,
                "HX-2301",
                f'the data edge from "{source.id}" to "{target.id}" requires both fromPort and toPort',
            )
            return
        has_output = self.check_reference(
            edge, "fromPort", source.outputs, "HX-2302", f'output of "{source.id}"'
        )
        has_input = self.check_reference(edge, "toPort", target.inputs, "HX-2303", f'input of "{target.id}"')
        if (first := target.data_edges[edge["toPort"]]) is not edge:
            message = (
                f'the input "{edge["toPort"]}" of "{target.id}" already has a data edge on line '
                f"{first.location.line}"
            )
            edge.report_finding(findings, "HX-2304", message, attribute="toPort")
        if not has_output or not has_input:
            return
        source_type = source.outputs[edge["fromPort"]]["type"]
        target_type = target.inputs[edge["toPort"]]["type"]
        if (
            source_type
            and target_type
            and not _is_assignable("".join(source_type.split()), "".join(target_type.split()))
        ):
            message = (
                f"{source.id}.{edge['fromPort']} has type {source_type}, "
                f"but {target.id}.{edge['toPort']} requires {target_type}"
            )
            edge.report_finding(findings, "HX-3201", message)
        if (
            source.element.find_child("guard")
            and target.is_input_required(edge["toPort"])
            and not target.element.find_child("guard")
        ):
            message = f'"{target.id}" will fail whenever its guarded producer "{source.id}" is skipped'
            edge.report_finding(findings, "HX-4101", message, "give the input a default", severity="warning")


def _is_assignable(source_type: str, target_type: str) -> bool:
    while source_type.startswith("array<") and target_type.startswith("array<"):
        source_type = source_type[len("array<") : -1]
        target_type = target_type[len("array<") : -1]
    return target_type in (source_type, "json") or (source_type, target_type) == ("integer", "number")


def _check_credentials(element: Element, findings: Findings) -> None:
    """Report literal credentials in `element`. The messages never contain the attribute's value."""
    for attribute in ("value", "default", "uri", "ref"):
        text = element.raw_attributes.get(attribute, "")
        if not text or element.tag == "signature":
            continue
        has_secret_name = (
            attribute in ("value", "default") and _SECRET_NAME.search(element["name"]) and "${" not in text
        )
        is_credential = _KNOWN_SECRET.search(text) or (has_secret_name and text not in ("true", "false"))
        if is_credential or _HIGH_ENTROPY_TEXT.fullmatch(text):
            verb = "is" if is_credential else "may be"
            message = f"the {attribute} of this <{element.tag}> {verb} a literal credential"
            hint = 'reference it with <credential ref="NAME"/> on a resource'
            element.report_finding(
                findings, "HX-3501", message, hint, severity="error" if is_credential else "warning"
            )
