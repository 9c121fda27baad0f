"""Tests the findings that `verify` reports for HarnessXML documents."""

import pytest

from tests.graph.helpers import verify_files
from tests.harness.xml_builders import (
    build_data_edge,
    build_document,
    build_edge,
    build_element,
    build_inputs,
    build_loop,
    build_node,
    build_outputs,
    build_sink,
    build_source,
)

A, B = build_node("a"), build_node("b")
PRODUCER, CONSUMER = (
    build_node("a", build_outputs(x={"type": "string"})),
    build_node("b", build_inputs(x={"type": "string"})),
)
OVER = {"over": "${[1]}"}
CASES = build_element("cases", build_element("case", when="${true}", to="b"))
MODEL = build_element("resource", id="m", type="model")


def build_guarded_node(when, id="a"):
    return build_node(id, build_element("guard", when=when))


def build_subworkflow_document(href, id="flow", **attributes):
    return build_document(
        build_node("a", build_element("subworkflow", href=href, **attributes), type="subworkflow"), id=id
    )


def build_property_document(name, value):
    return build_document(
        A,
        build_element("resource", build_element("property", name=name, value=value), id="r", type="service"),
    )


def verify_document(directory, text, severity="error", **others):
    files = {"a.hxml": text} | {f"{name}.hxml": content for name, content in others.items()}
    return [finding for finding in verify_files(directory, files) if finding.severity == severity]


ERRORS = [
    ("1001", "<harness"),
    ("1001", ""),
    ("1001", build_document(A, xmlns="urn:other")),
    ("1001", '<!DOCTYPE harness [<!ENTITY e "x">]>' + build_document(A)),
    (
        "1001",
        build_document(
            build_node("a", build_element("timeout", duration="PT1S"), build_element("guard", when="${true}"))
        ),
    ),
    ("1001", build_document(build_node("a", build_element("timeout", duration="30s")))),
    ("1001", build_document(build_node("a", build_element("retry", maxAttempts=1001)))),
    ("1001", build_document(build_node("a", "stray text"))),
    ("1001", build_document(build_node("a", "<x>" * 100 + "</x>" * 100))),
    ("1001", build_document(build_node("a b"))),
    (
        "1001",
        build_document(*(build_loop(f"l{n}", f"l{n + 1}", **OVER) for n in range(20)), build_node("l20")),
    ),
    ("1002", build_document(A).replace('specVersion="1.0"', "")),
    ("1002", build_document(A, specVersion="2.0")),
    ("1003", build_document(build_node("a", type="robot"))),
    ("1003", build_document(build_node("a", colour="red"))),
    ("1003", build_document(build_node("a", "<retries/>"))),
    ("1004", build_document(build_node("a", build_element("extension", namespace="urn:x", required="true")))),
    ("1005", build_document(build_node("a", name="café")).encode("latin-1")),
    ("1005", build_document(A).encode("utf-16")),
    ("1005", '<?xml version="1.0" encoding="ISO-8859-1"?>' + build_document(A)),
    ("1006", build_document(build_node("a", '<x:y xmlns:x="urn:x"/>'))),
    ("1101", build_document(A, A)),
    ("1101", build_document(A, B, build_edge("a", "b", id="e"), build_edge("a", "b", id="e"))),
    (
        "1101",
        build_document(build_node("a", build_element("outputs", build_element("output", name="x") * 2))),
    ),
    ("1102", build_document(A).replace(A, "")),
    ("2001", build_document(A, build_edge("a", "b"))),
    ("2001", build_document(A, entry="b")),
    ("2001", build_document(build_node("a", CASES, type="decision"))),
    ("2001", build_document(build_loop("a", "b", **OVER))),
    ("2002", build_document(build_node("a", build_element("resourceRef", ref="r")))),
    ("2003", build_document(build_node("a", build_element("artifactRef", ref="r")))),
    ("2004", build_document(A, B, build_node("c", compensates="b"), build_edge("a", "c", "compensation"))),
    ("2004", build_document(build_node("a", compensates="b"))),
    ("2005", build_document(A, B, build_edge("a", "b"), build_edge("a", "b", "compensation"))),
    ("2101", build_document(CONSUMER)),
    ("2102", build_document(PRODUCER, build_node("b", build_inputs(x="1")), build_data_edge("a.x", "b.x"))),
    ("2201", build_document(build_node("a", type="decision"))),
    ("2201", build_document(build_node("a", CASES), B)),
    ("2202", build_document(build_node("a", type="loop"))),
    ("2203", build_document(build_node("a", type="subworkflow"))),
    ("2204", build_document(build_node("a", build_element("wait", duration="PT1S")))),
    ("2205", build_document(build_node("a", build_element("wait", duration="PT1S", event="e"), type="wait"))),
    (
        "2206",
        build_document(
            build_node("a", build_element("cases", build_element("otherwise", to="b")), type="decision"), B
        ),
    ),
    ("2207", build_document(build_loop("a", "b", kind="until"), B)),
    ("2208", build_document(build_loop("a", "b", kind="times", count=11), B)),
    ("2301", build_document(A, B, build_edge("a", "b", "data"))),
    ("2302", build_document(A, CONSUMER, build_data_edge("a.x", "b.x"))),
    ("2303", build_document(PRODUCER, B, build_data_edge("a.x", "b.x"))),
    (
        "2304",
        build_document(PRODUCER, CONSUMER, build_data_edge("a.x", "b.x"), build_data_edge("a.x", "b.x")),
    ),
    ("2401", build_document(A, build_node("b", joinPolicy="quorum"), build_edge("a", "b"))),
    ("2402", build_document(A, build_node("b", joinPolicy="quorum", quorum=2), build_edge("a", "b"))),
    ("2501", build_document(build_node("a", type="inference"), MODEL)),
    ("3001", build_document(A, B, build_edge("a", "b", "error"), build_edge("b", "a", "error"))),
    ("3002", build_subworkflow_document("a.hxml")),
    ("3003", build_document(A, B, build_edge("a", "b"), build_edge("b", "a", "dependency"), entry="a")),
    ("3003", build_document(build_loop("a", "b", **OVER), build_loop("b", "b", **OVER))),
    ("3004", build_document(build_loop("l", "b", **OVER), A, B, build_edge("a", "b"))),
    ("3101", build_document(build_guarded_node("${1 = 1}"))),
    ("3101", build_document(build_guarded_node("${true"))),
    ("3101", build_document(build_guarded_node("${len(1, 2)}"))),
    ("3101", build_document(build_guarded_node("${" + "(" * 5000 + "}"))),
    ("3101", build_document(build_guarded_node("${1" + " + 1" * 5000 + "}"))),
    ("3102", build_document(build_loop("l", "b", var="row", **OVER), B, build_guarded_node("${row}"))),
    ("3103", build_document(build_guarded_node("${nobody.x}"))),
    ("3103", build_document(PRODUCER, build_guarded_node("${a.x-1 > 0}", "b"), build_edge("a", "b"))),
    ("3103", build_document(build_guarded_node("${has(artifact('none'), 'uri')}"))),
    ("3104", build_document(PRODUCER, build_guarded_node("${a.x}", "b"), build_edge("b", "a"))),
    ("3104", build_document(build_node("a", build_inputs(y="${a.x}"), build_outputs("x")))),
    ("3105", build_document(build_guarded_node("${now()}"))),
    (
        "3201",
        build_document(
            PRODUCER, build_node("b", build_inputs(x={"type": "number"})), build_data_edge("a.x", "b.x")
        ),
    ),
    ("3201", build_document(build_node("a", build_inputs(x={"type": "number", "value": "many"})))),
    ("3301", build_document(build_node("a", build_element("retry", maxAttempts=2), idempotent="false"))),
    ("3401", build_document(build_node("a", build_element("timeout", duration="P1M")))),
    ("3501", build_property_document("key", "sk-" + "a1" * 12)),
    ("3501", build_property_document("dbPassword", "plain words")),
    ("3501", build_property_document("dsn", "postgres://app:plain-words@db/app")),
    ("4109", build_subworkflow_document("missing.hxml")),
    ("4109", build_subworkflow_document("../a.hxml")),
]


@pytest.mark.parametrize(("code", "text"), ERRORS, ids=[code for code, _ in ERRORS])
def test_invalid_document_reports_only_its_error_code(tmp_path, code, text):
    assert {finding.code for finding in verify_document(tmp_path, text)} == {f"HX-{code}"}


SECRET = build_element("artifact", id="s", type="dataset", classification="restricted")
WARNINGS = [
    ("HX-3003", build_document(A, B, build_edge("a", "b"), build_edge("b", "a", "error"), entry="a")),
    ("HX-3005", build_document(A, B, entry="a")),
    ("HX-3103", build_document(build_guarded_node("${config.on ?? true}"))),
    ("HX-3104", build_document(PRODUCER, build_guarded_node("${a.x == null}", "b"))),
    ("HX-3501", build_property_document("blob", "aB3" * 12)),
    (
        "HX-4101",
        build_document(
            build_node("a", build_outputs("x"), build_element("guard", when="${true}")),
            CONSUMER,
            build_data_edge("a.x", "b.x"),
        ),
    ),
    ("HX-4109", build_subworkflow_document("https://example.com/elsewhere.hxml")),
    ("CLASSIFICATION", build_document(build_node("a", build_element("artifactRef", ref="s")), SECRET)),
    ("UNKNOWN_ACTIVITY", build_document(build_node("a", impl="missing"))),
    ("UNUSED_IMPL", build_document(build_node("a", type="barrier", impl="f"))),
    (
        "UNVERIFIED_SIGNATURE",
        build_document(A).replace(
            "<nodes>",
            '<metadata><provenance><signature algorithm="x" value="y"/></provenance></metadata><nodes>',
        ),
    ),
]


@pytest.mark.parametrize(("code", "text"), WARNINGS, ids=[code for code, _ in WARNINGS])
def test_warnings_leave_a_document_valid(tmp_path, code, text):
    reported = [(finding.severity, finding.code) for finding in verify_files(tmp_path, {"a.hxml": text})]
    assert [finding for finding in reported if finding != ("warning", "MISSING_IMPL")] == [("warning", code)]


def test_task_without_impl_reports_a_warning(tmp_path):
    text = build_document(A, build_node("b", type="transform"), build_edge("a", "b"))
    (finding,) = verify_files(tmp_path, {"a.hxml": text})
    assert (finding.severity, finding.code, finding.anchor["id"]) == ("warning", "MISSING_IMPL", "a")


def test_subworkflow_cycle_is_detected_across_files(tmp_path):
    (finding,) = verify_document(
        tmp_path,
        build_subworkflow_document("b.hxml"),
        b=build_subworkflow_document("https://example.com/w/a.hxml", id="other"),
    )
    assert finding.code == "HX-3002"


def test_finding_has_the_token_location_and_element_id(tmp_path):
    text = build_document(
        build_source("x"), build_sink(y="é ${src.x} ${src.z}"), build_edge("src", "out")
    ).replace(" value", "\r\n  value")
    (finding,) = verify_document(tmp_path, text)
    line = text.splitlines()[finding.location.line - 1]
    assert line[finding.location.column - 1 :][: finding.location.length] == "src.z"
    assert finding.anchor == {"element": "node", "id": "out"}


def test_finding_does_not_contain_the_credential(tmp_path):
    (finding,) = verify_document(tmp_path, build_property_document("password", "plain words"))
    assert "plain words" not in repr(finding)


def test_prefixes_a_byte_order_mark_and_optional_extensions_are_accepted(tmp_path):
    text = """\ufeff<?xml version="1.0" encoding="utf-8"?>
    <h:harness xmlns:h="https://harnessxml.com/spec/1.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
               xsi:schemaLocation="a b" id='flow' specVersion="1.0">
      <h:nodes><h:node id="a" type="barrier"/></h:nodes>
      <h:extension namespace="urn:x"><x:y xmlns:x="urn:x">text</x:y></h:extension>
    </h:harness>"""
    assert verify_files(tmp_path, {"a.hxml": text}) == []
