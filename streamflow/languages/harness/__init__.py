"""The front end for HarnessXML 1.0, a language of typed node graphs. See docs/harness.md."""

from __future__ import annotations

from streamflow.findings import Findings
from streamflow.languages.base import LANGUAGES, CompilationUnit
from streamflow.languages.harness import markup
from streamflow.languages.harness.deployment import Deployment
from streamflow.languages.harness.document import Document
from streamflow.languages.harness.lowering import lower_harness
from streamflow.languages.harness.placement import Placements
from streamflow.languages.harness.references import resolve_references
from streamflow.languages.harness.rules import check_rules
from streamflow.languages.harness.schema import validate_document
from streamflow.languages.harness.subworkflows import Subworkflows
from streamflow.languages.harness.topology import Topology
from streamflow.program.model import Program


def lower(unit: CompilationUnit, findings: Findings) -> Program:
    documents: dict[str, Document | None] = {}
    valid_documents: list[tuple[Document, Topology]] = []
    for path in unit.sources.find_files(*LANGUAGES["harness"]):
        file_findings = Findings()
        documents[path], topology = _analyse_document(path, unit.sources.files[path], file_findings)
        if (document := documents[path]) and topology and not file_findings.errors:
            valid_documents.append((document, topology))
        for finding in file_findings:
            findings.add(finding)
    subworkflows = Subworkflows(documents, unit.sources, findings)
    deployment = Deployment(unit, findings)
    program = Program()
    for document, topology in valid_documents:
        lower_harness(document, topology, subworkflows, deployment, program, unit.format)
    return program


def _analyse_document(
    path: str, content: bytes, findings: Findings
) -> tuple[Document | None, Topology | None]:
    root = markup.parse_xml(path, content, findings)
    if not root or not validate_document(root, findings):
        return None, None
    document = Document(root, findings)
    check_rules(document, findings)
    if any(error.code == "HX-2001" for error in findings.errors):
        return document, None
    placements = Placements(document, findings)
    if not placements.is_complete:
        return document, None
    topology = Topology(document, placements, findings)
    if topology.order:
        resolve_references(document, placements, topology.order, findings)
    return document, topology
