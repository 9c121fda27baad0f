"""Tests that list records, accounts, alerts and device settings through the CLI and the HTTP API."""

import json
import re
from urllib.request import ProxyHandler, build_opener

import pytest
from click.testing import CliRunner

from devkit.polling import wait_until
from streamflow.cli import main
from tests.cli.processes import parse_json_lines, run_curl, start_server
from tests.process.support import CHARGING

EXTRA_EVENTS = [
    {"type": "card.issue", "key": "C-10", "data": {"kwh": 1}},
    {"type": "card.issue", "key": "Ü/2 ?", "data": {"kwh": 2}},
    {"type": "charge", "key": "bay-3", "data": {"card": "C-1", "kwh": 4}},
]
ACCOUNT = {
    "account": "depot/2020-03-01",
    "unit": "kWh",
    "limit": 100,
    "held": 4,
    "committed": 5.5,
    "available": 90.5,
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    events = (CHARGING / "events.jsonl").read_text().replace("2026", "2020") + "\n".join(
        map(json.dumps, EXTRA_EVENTS)
    )
    arguments = ["run", str(CHARGING), "--input", "-", "--data-dir", str(directory)]
    assert CliRunner().invoke(main, arguments, events).exit_code == 0
    return directory


def test_cli_lists_records_accounts_alerts_and_devices(data_directory):
    def run_command(name, *arguments):
        return CliRunner().invoke(main, [name, str(CHARGING), *arguments, "--data-dir", str(data_directory)])

    assert parse_json_lines(run_command("accounts").stdout) == [ACCOUNT]
    assert [(row["key"], row["held"]) for row in parse_json_lines(run_command("reservations").stdout)] == [
        ("bay-3", 4)
    ]
    assert [(row["alert_key"], row["status"]) for row in parse_json_lines(run_command("alerts").stdout)] == [
        ("charger/bay-2-jammed", "open")
    ]
    assert parse_json_lines(run_command("devices", "bay-2-jammed").stdout) == [
        {"device": "bay-2-jammed", "desired": {"in_service": False}, "reported": {}}
    ]
    assert [row["id"] for row in parse_json_lines(run_command("records", "card").stdout)] == [
        "card:C-1",
        "card:C-10",
        "card:Ü/2 ?",
    ]
    for name in ("C-1", "card:C-1"):
        assert json.loads(run_command("records", "card", name).stdout)["fields"]["credit_kwh"] == 40.5
    for arguments, expected_text in [(["card", "C-"], 'no card "C-"'), (["cards"], 'did you mean "card"')]:
        result = run_command("records", *arguments)
        assert (result.exit_code, expected_text in result.stderr) == (2, True)


def test_http_lists_records_accounts_alerts_and_devices(data_directory, tmp_path):
    with start_server(tmp_path / "log", CHARGING, "--data-dir", data_directory) as worker:
        api = f"{worker.url}/v1"
        # By the wall clock, the open session's four-hour timeout has expired. Its stop command is sent while
        # the backlog is processed, and the command's timeout still starts from the current time.
        wait_until(lambda: run_curl(f"{api}/reservations")[1] == {"items": [], "next": None})
        assert run_curl(f"{api}/accounts/depot/2020-03-01") == (200, ACCOUNT | {"held": 0, "committed": 9.5})
        assert run_curl(f"{api}/alerts")[1]["items"][0]["severity"] == "critical"
        assert run_curl(f"{api}/devices/bay-2-jammed")[1]["desired"] == {"in_service": False}
        page = run_curl(f"{api}/records/card?limit=2")[1]
        assert ([row["id"] for row in page["items"]], page["next"]) == (["card:C-1", "card:C-10"], "C-10")
        [last] = run_curl(f"{api}/records/card?after=C-10")[1]["items"]
        assert run_curl(f"{api}/records/card/%C3%9C%2F2%20%3F") == (200, last)
        invalid_paths = ("records/card/C-", "records/cards", "alerts?limit=0", "alerts?limit=x")
        assert [run_curl(f"{api}/{path}")[0] for path in invalid_paths] == [404, 404, 400, 400]

        def get_counted_flows():
            with build_opener(ProxyHandler({})).open(f"{worker.url}/metrics") as metrics:
                return set(re.findall(r'_outcomes_total{.*flow="(.*?)".*} [1-9]', metrics.read().decode()))

        wait_until(lambda: "charge" in get_counted_flows())
        assert get_counted_flows() == {"charge"}
