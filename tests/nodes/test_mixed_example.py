"""The flows/returns example, which combines four languages."""

import io
import json
import shutil
from pathlib import Path

from streamflow import App
from streamflow.testing.driver import ScriptedDriver
from streamflow.testing.running import run_scenarios

RETURNS = Path(__file__).parents[2] / "flows/returns"


def test_returns_example_has_no_findings_and_passes_its_scenarios():
    app = App.load(RETURNS)
    assert app.findings == []
    assert len({diagram.language for diagram in app.version.program.diagrams}) == 4
    assert [report.failures for report in run_scenarios(app)] == [[]] * 4


def test_sample_events_complete_every_return(tmp_path):
    out = io.BytesIO()
    with (RETURNS / "events.jsonl").open("rb") as source:
        summary = App.load(RETURNS, data_dir=tmp_path).run_file(source, out, advance="15d")
    events = map(json.loads, out.getvalue().splitlines())
    assert {event["key"]: event["data"] for event in events if event["type"].startswith("return.")} == {
        "r-1": {"cents": 86000, "receipt": "refund-r-1"},
        "r-2": {"reason": "the parcel holds shade, not lamp"},
        "r-3": {"reason": "the parcel did not arrive in 14 days"},
    }
    assert summary.dead_letters == 0


def test_caller_failure_compensates_completed_sub_flow(tmp_path):
    directory = shutil.copytree(RETURNS, tmp_path / "returns")
    flow = directory / "flows/refund.yml"
    flow.write_text(
        flow.read_text().replace("- model.cents -> output", "- f:div(model.cents, int(0)) -> output")
    )
    driver = ScriptedDriver(App.load(directory))
    assert driver.send("refund", "k", {"sku": "lamp", "cents": 1})[0].type == "refund.failed"
    assert [call.activity for call in driver.calls][-2:] == ["payments.Refund", "stock.Remove"]
