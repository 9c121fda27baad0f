"""Runs the scenarios of the flows/quotes example."""

from pathlib import Path

from streamflow import App
from streamflow.testing.running import run_scenarios


def test_quotes_example_has_no_findings_and_passes_scenarios():
    app = App.load(Path(__file__).parents[2] / "flows/quotes")
    reports = list(run_scenarios(app))
    assert not app.findings and [list(report.failures) for report in reports] == [[]] * 5
