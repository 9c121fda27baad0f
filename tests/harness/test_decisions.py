"""Tests submitting a human node's decision through the CLI and the HTTP API."""

from devkit.polling import wait_until
from tests.cli.processes import (
    parse_json_lines,
    run_curl,
    run_streamflow,
    start_server,
    to_json_lines,
)
from tests.graph.test_examples import FLOWS

INVOICE = {"type": "invoice", "key": "inv/2", "data": {"supplier": "racks", "amount": 4200, "text": "server"}}
APPROVAL = '{"approved": true, "reviewer": "007"}'


def test_decide_command_validates_and_submits_a_decision(tmp_path):
    app = FLOWS / "invoices", "--data-dir", tmp_path
    run_streamflow("send", *app, "-", input=to_json_lines(INVOICE))
    run_streamflow("run", *app, "--until-idle")
    rejected = run_streamflow("decide", *app, "inv/2", "review", "approved=yes")
    assert rejected.returncode == 2 and "boolean" in rejected.stderr
    assert run_streamflow("decide", *app, "inv/2", "review", "approved=true", "reviewer=007").returncode == 0
    run_streamflow("run", *app, "--until-idle")
    (event,) = parse_json_lines(
        run_streamflow("tail", *app, "--no-follow", "--type", "invoice.completed").stdout
    )
    assert event["data"]["paid"]["approvedBy"] == "007"


def test_http_route_validates_and_submits_a_decision(tmp_path):
    with start_server(tmp_path / "log", FLOWS / "invoices", "--data-dir", tmp_path / "data") as server:

        def post_decision(body, node="review"):
            return run_curl(f"{server.url}/v1/decisions/{node}/inv/2", "-d", body)

        def get_runs():
            return run_curl(f"{server.url}/v1/state/inv/2")[1]["runs"]

        assert post_decision(APPROVAL)[0] == 409
        run_curl(f"{server.url}/v1/events", "-d", to_json_lines(INVOICE))
        wait_until(lambda: any(run["attention"] for run in get_runs()))
        assert "invoice.review" in post_decision(APPROVAL, "pay")[1]["message"]
        for invalid_body in (
            "{",
            "[]",
            '{"approved": true}',
            APPROVAL.replace("true", '"true"'),
            '{"aproved": true}',
        ):
            assert post_decision(invalid_body)[1]["code"] == "invalid_decision"
        assert post_decision(APPROVAL, "invoice.review") == (
            202,
            {"accepted": 1, "type": "invoice.review.decided"},
        )
        wait_until(lambda: not get_runs())
        assert post_decision(APPROVAL)[0] == 409
