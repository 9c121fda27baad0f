"""The front end for Wiring, a saga language whose step order follows data dependencies. See docs/wiring.md."""

from __future__ import annotations

from streamflow.findings import Findings
from streamflow.languages.base import LANGUAGES, CompilationUnit
from streamflow.languages.wiring.dependencies import check_rule_cycles, resolve_dependencies
from streamflow.languages.wiring.lowering import lower_wiring
from streamflow.languages.wiring.reader import read_defaults, read_wiring
from streamflow.languages.wiring.type_checker import check_types
from streamflow.program.model import Program


def lower(unit: CompilationUnit, findings: Findings) -> Program:
    program = Program()
    defaults = read_defaults(unit.config, findings)
    wirings = []
    for path in unit.sources.find_files(*LANGUAGES["wiring"]):
        file_findings = Findings()
        document = unit.sources.load_document(path, file_findings)
        if document is not None and (wiring := read_wiring(path, document, file_findings)):
            resolve_dependencies(wiring, file_findings)
            check_types(wiring, unit.activities, unit.limits.cost, file_findings)
            if not file_findings.errors:
                lower_wiring(wiring, unit.activities, defaults, program)
                wirings.append(wiring)
        for finding in file_findings:
            findings.add(finding)
    check_rule_cycles(wirings, findings)
    return program
