"""Runs the Wiring and HarnessXML example apps."""

import json
from pathlib import Path

import pytest

from streamflow import App
from streamflow.testing.running import run_scenarios

FLOWS = Path(__file__).parents[2] / "flows"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("trip", ["trip.book.completed", "trip.book.failed", "trip.book.failed", "alert.completed"]),
        ("invoices", ["invoice.completed", "invoice.failed", "invoice.completed"]),
    ],
)
def test_example_passes_its_scenarios_and_processes_its_events(name, expected):
    app = App.load(FLOWS / name)
    assert app.findings == []
    assert {len(report.failures) for report in run_scenarios(app)} == {0}
    driver = app.driver()
    for event in map(json.loads, (FLOWS / name / "events.jsonl").read_text().splitlines()):
        driver.send(event["type"], event["key"], event["data"])
    assert ([event.type for event in driver.events], driver.dead_letters) == (expected, [])
    (diagram, *_) = app.version.program.diagrams
    assert {end for edge in diagram.edges for end in (edge.source, edge.target)} == {
        node.id for node in diagram.nodes
    }
