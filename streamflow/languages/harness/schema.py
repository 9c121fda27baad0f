"""The schema of a HarnessXML 1.0 document: its elements, their order, and their attributes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from streamflow.durations import parse_duration
from streamflow.expressions.errors import ExprError
from streamflow.expressions.tree import Literal
from streamflow.findings import Findings, suggest_name
from streamflow.languages.harness.expressions import parse_expression, parse_template
from streamflow.languages.harness.markup import Element

NAMESPACE = "https://harnessxml.com/spec/1.0"
CLASSIFICATIONS = ("public", "internal", "confidential", "restricted")
NODE_TYPES = (
    *("task", "inference", "transform", "decision", "loop", "parallel"),
    *("barrier", "subworkflow", "source", "sink", "wait", "human"),
)
_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance "
_DURATION = re.compile(r"P(?!$)([0-9]+D)?(T(?!$)([0-9]+H)?([0-9]+M)?([0-9]+(\.[0-9]+)?S)?)?")

AttributeParser = Callable[[str], Any]


class _InvalidAttributeError(ValueError):
    """An attribute value does not have the form that `expected` describes."""

    def __init__(self, expected: str, hint: str | None = None, code: str = "HX-1001") -> None:
        self.expected = expected
        self.hint = hint
        self.code = code


def _create_pattern_parser(
    pattern: str, expected: str, convert: AttributeParser = str, code: str = "HX-1001"
) -> AttributeParser:
    compiled = re.compile(pattern)

    def parse_attribute(text: str) -> Any:
        if not compiled.fullmatch(text.strip()):
            raise _InvalidAttributeError(expected, code=code)
        return convert(text.strip())

    return parse_attribute


def _create_choice_parser(*choices: str, code: str = "HX-1001") -> AttributeParser:
    def parse_choice(text: str) -> str:
        if text not in choices:
            raise _InvalidAttributeError(
                "a value that HarnessXML 1.0 defines", suggest_name(text, choices), code
            )
        return text

    return parse_choice


def _parse_iso_duration(text: str) -> int:
    if re.match(r"P[^T]*[YM]", text.strip()):
        raise _InvalidAttributeError(
            "a fixed-length duration, without months or years", "for minutes write PT5M", "HX-3401"
        )
    if not _DURATION.fullmatch(text.strip()):
        raise _InvalidAttributeError("an ISO 8601 duration such as PT30S, PT2H or P3D")
    try:
        return parse_duration(text)
    except ValueError:
        raise _InvalidAttributeError("shorter than 1,000 years") from None


_ID = _create_pattern_parser(
    r"[A-Za-z_][A-Za-z0-9_.-]{0,254}", "a letter followed by up to 254 letters, digits, _ . or -"
)
_EVENT = _create_pattern_parser(
    r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,248}", "an event type: letters, digits, _ . or -"
)
_BOOLEAN = _create_pattern_parser("true|false|1|0", "true or false", lambda text: text in ("true", "1"))
_COUNT = _create_pattern_parser(r"\+?0{0,9}[1-9][0-9]{0,17}", "a positive integer", int)
_ATTEMPTS = _create_pattern_parser(r"\+?0{0,9}(1000|[1-9][0-9]{0,2})", "an integer from 1 to 1000", int)
_DECIMAL = _create_pattern_parser(r"\+?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)", "a number such as 2 or 1.5", float)
_VERSION = _create_pattern_parser(r"1\.[0-9]+", "1.0 or a later 1.x", code="HX-1002")
_CLASSIFICATION = _create_choice_parser(*CLASSIFICATIONS)


@dataclass(frozen=True, slots=True)
class _ElementSchema:
    required: dict[str, AttributeParser] = field(default_factory=dict)
    optional: dict[str, AttributeParser] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    children: str = ""
    """The allowed child tags in order, each with an optional quantifier: `?`, `*` or `+`."""
    ordered: bool = True
    allows_text: bool = False


def _declare_strings(names: str) -> dict[str, AttributeParser]:
    return dict.fromkeys(names.split(), str)


_PORT = _ElementSchema(
    {"name": _ID},
    {**_declare_strings("type default"), "required": _BOOLEAN, "value": parse_template},
    {"required": True},
    "description?",
)
_ELEMENT_SCHEMAS = {
    "harness": _ElementSchema(
        {"id": _ID},
        {"specVersion": _VERSION, "name": str, "entry": _ID},
        children="metadata? security? resources? artifacts? nodes edges? extension*",
    ),
    "metadata": _ElementSchema(
        children="title? description? author? organization? created? modified? license? documentVersion? "
        "tags? provenance?",
        ordered=False,
    ),
    **dict.fromkeys(
        _declare_strings(
            "title description author organization created modified license documentVersion tag"
        ),
        _ElementSchema(allows_text=True),
    ),
    "tags": _ElementSchema(children="tag+"),
    "provenance": _ElementSchema(children="generator? source* signature?"),
    "generator": _ElementSchema(_declare_strings("name"), _declare_strings("version vendor")),
    "source": _ElementSchema(_declare_strings("uri"), _declare_strings("type digest")),
    "signature": _ElementSchema(_declare_strings("algorithm value"), _declare_strings("keyId")),
    "security": _ElementSchema(
        {},
        {**_declare_strings("principal isolation"), "classification": _CLASSIFICATION},
        children="permission*",
    ),
    "permission": _ElementSchema(_declare_strings("action resource")),
    "resources": _ElementSchema(children="resource+"),
    "resource": _ElementSchema(
        {
            "id": _ID,
            "type": _create_choice_parser(
                "model", "compute", "datastore", "queue", "device", "service", "secretstore"
            ),
        },
        _declare_strings("name provider uri"),
        children="description? property* credential? extension*",
    ),
    "property": _ElementSchema({"name": _ID, "value": str}),
    "credential": _ElementSchema(_declare_strings("ref"), _declare_strings("store")),
    "artifacts": _ElementSchema(children="artifact+"),
    "artifact": _ElementSchema(
        {
            "id": _ID,
            "type": _create_choice_parser(
                "dataset", "model", "document", "image", "binary", "config", "log", "report"
            ),
        },
        {**_declare_strings("name uri mediaType digest"), "classification": _CLASSIFICATION},
        children="description? property* extension*",
    ),
    "nodes": _ElementSchema(children="node+"),
    "node": _ElementSchema(
        {"id": _ID, "type": _create_choice_parser(*NODE_TYPES, code="HX-1003")},
        {
            **_declare_strings("name impl"),
            "idempotent": _BOOLEAN,
            "joinPolicy": _create_choice_parser("all", "any", "quorum"),
            "quorum": _COUNT,
            "compensates": _ID,
        },
        {"idempotent": True, "joinPolicy": "all"},
        "description? inputs? outputs? config? resourceRef* artifactRef* guard? retry? timeout? "
        "cases? loop? subworkflow? wait? security? extension*",
    ),
    "inputs": _ElementSchema(children="input+"),
    "outputs": _ElementSchema(children="output+"),
    "input": _PORT,
    "output": _PORT,
    "config": _ElementSchema(children="property+"),
    "resourceRef": _ElementSchema({"ref": _ID}, _declare_strings("role")),
    "artifactRef": _ElementSchema(
        {"ref": _ID}, {"direction": _create_choice_parser("in", "out", "inout")}, {"direction": "in"}
    ),
    "guard": _ElementSchema({"when": parse_expression}),
    "retry": _ElementSchema(
        {"maxAttempts": _ATTEMPTS},
        {
            "backoff": _create_choice_parser("none", "fixed", "linear", "exponential"),
            "initialDelay": _parse_iso_duration,
            "maxDelay": _parse_iso_duration,
            "multiplier": _DECIMAL,
            "jitter": _BOOLEAN,
            "retryOn": lambda text: text.replace(",", " ").split(),
        },
        {"backoff": "exponential", "initialDelay": 1000, "multiplier": 2.0, "jitter": True},
    ),
    "timeout": _ElementSchema(
        {"duration": _parse_iso_duration},
        {"onTimeout": _create_choice_parser("fail", "skip", "retry")},
        {"onTimeout": "fail"},
    ),
    "cases": _ElementSchema(children="case+ otherwise?"),
    "case": _ElementSchema({"when": parse_expression, "to": _ID}),
    "otherwise": _ElementSchema({"to": _ID}),
    "loop": _ElementSchema(
        {"kind": _create_choice_parser("forEach", "while", "until", "times"), "maxIterations": _COUNT},
        {
            "over": parse_expression,
            "while": parse_expression,
            "var": _ID,
            "indexVar": _ID,
            "count": _COUNT,
            "maxConcurrency": _COUNT,
            "onItemFailure": _create_choice_parser("fail", "continue", "break"),
        },
        {"var": "item", "indexVar": "index", "maxConcurrency": 1, "onItemFailure": "fail"},
        "body",
    ),
    "body": _ElementSchema({"ref": _ID}),
    "subworkflow": _ElementSchema(_declare_strings("href"), {"digest": str, "specVersion": _VERSION}),
    "wait": _ElementSchema({}, {"duration": _parse_iso_duration, "until": parse_expression, "event": _EVENT}),
    "edges": _ElementSchema(children="edge*"),
    "edge": _ElementSchema(
        {"from": _ID, "to": _ID},
        {
            "id": _ID,
            "type": _create_choice_parser(
                "control", "data", "dependency", "error", "compensation", code="HX-1003"
            ),
            "fromPort": _ID,
            "toPort": _ID,
            "condition": parse_expression,
        },
        {"type": "control"},
        "description? extension*",
    ),
    "extension": _ElementSchema(_declare_strings("namespace"), {"required": _BOOLEAN}),
}
_MISSING_CODES = {"node": "HX-1102", "case": "HX-2206"}


def validate_document(root: Element, findings: Findings) -> bool:
    """Validate `root` and fill each element's `values`. Return whether the remaining rules can be checked."""
    if (root.namespace, root.tag) != (NAMESPACE, "harness"):
        root.report_finding(
            findings,
            "HX-1001",
            f'the root element must be <harness xmlns="{NAMESPACE}">, not <{root.tag} xmlns="{root.namespace}">',
        )
        return False
    if "specVersion" not in root.raw_attributes:
        root.report_finding(
            findings, "HX-1002", "<harness> requires the attribute specVersion", 'add specVersion="1.0"'
        )
    return _validate_element(root, findings)


def _validate_element(element: Element, findings: Findings) -> bool:
    schema = _ELEMENT_SCHEMAS[element.tag]
    usable = _parse_attributes(element, schema, findings)
    if element.text and not schema.allows_text:
        element.report_finding(findings, "HX-1001", f"<{element.tag}> cannot contain text")
    if element.tag == "extension":
        if element["required"]:
            element.report_finding(
                findings, "HX-1004", f'the required extension "{element["namespace"]}" is not supported'
            )
        for child in element.children:
            if child.namespace == NAMESPACE:
                child.report_finding(
                    findings,
                    "HX-1001",
                    f"<extension> cannot contain <{child.tag}>, which is in the HarnessXML namespace",
                )
        element.children = []
    usable &= _validate_children(element, schema, findings)
    return all([usable, *(_validate_element(child, findings) for child in element.children)])


def _parse_attributes(element: Element, schema: _ElementSchema, findings: Findings) -> bool:
    parsers = schema.required | schema.optional
    element.values = dict(schema.defaults)
    for name, text in element.raw_attributes.items():
        if name not in parsers:
            if not name.startswith(_SCHEMA_INSTANCE):
                message = f'<{element.tag}> has no attribute "{name}"'
                element.report_finding(
                    findings, "HX-1003", message, suggest_name(name, parsers), attribute=name
                )
            continue
        try:
            element.values[name] = parsers[name](text)
        except _InvalidAttributeError as invalid:
            message = f'{name}="{text}" must be {invalid.expected}'
            element.report_finding(findings, invalid.code, message, invalid.hint, attribute=name)
        except ExprError as error:
            element.report_finding(
                findings, error.code, error.message, error.hint, attribute=name, span=error.span
            )
            element.values[name] = Literal(None)
    for name in schema.required:
        if name not in element.raw_attributes:
            element.report_finding(findings, "HX-1001", f"<{element.tag}> requires the attribute {name}")
    return schema.required.keys() <= element.values.keys()


def _validate_children(element: Element, schema: _ElementSchema, findings: Findings) -> bool:
    quantifiers = {term.rstrip("?*+"): term[-1] for term in schema.children.split()}
    order = list(quantifiers)
    valid_children: list[Element] = []
    seen: set[str] = set()
    for child in element.children:
        if child.namespace != NAMESPACE:
            message = f"<{child.tag}> is not in the HarnessXML namespace"
            child.report_finding(findings, "HX-1006", message, "put it inside an <extension>")
        elif child.tag not in quantifiers:
            code = "HX-1001" if child.tag in _ELEMENT_SCHEMAS else "HX-1003"
            child.report_finding(
                findings,
                code,
                f"<{element.tag}> cannot contain <{child.tag}>",
                suggest_name(child.tag, quantifiers),
            )
        elif child.tag in seen and quantifiers[child.tag] not in "*+":
            child.report_finding(findings, "HX-1001", f"<{element.tag}> can contain only one <{child.tag}>")
        else:
            if (
                schema.ordered
                and valid_children
                and order.index(child.tag) < order.index(valid_children[-1].tag)
            ):
                message = f"<{child.tag}> must come before <{valid_children[-1].tag}>"
                child.report_finding(findings, "HX-1001", message, f"the order is: {', '.join(order)}")
            valid_children.append(child)
            seen.add(child.tag)
    element.children = valid_children
    missing = [tag for tag, quantifier in quantifiers.items() if quantifier not in "?*" and tag not in seen]
    for tag in missing:
        element.report_finding(
            findings, _MISSING_CODES.get(tag, "HX-1001"), f"<{element.tag}> requires a <{tag}> element"
        )
    return not missing
