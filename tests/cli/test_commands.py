"""Tests of the command line: output, exit codes and signal handling."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from devkit.polling import TIMEOUT_S, wait_until
from streamflow.cli import COMMANDS, main
from tests.app.samples import CHECKOUT, ORDERS, write_app
from tests.cli.processes import (
    COMMAND,
    parse_json_lines,
    run_curl,
    run_streamflow,
    start_server,
    to_json_lines,
)

PLACED = {"type": "order.placed", "key": "o1", "data": {"total": 40}}
SCENARIO = "steps:\n- send: {type: checkout, key: a, data: {total: 1}}\n  expect: {events: [%s]}\n"


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Return a function that runs a command in-process, in a directory with the apps `shop` and `orders`."""
    write_app(tmp_path / "shop", CHECKOUT)
    write_app(tmp_path / "orders", ORDERS)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, input=None: CliRunner().invoke(main, arguments, input, catch_exceptions=False)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(run_cli, name):
    assert COMMANDS[name].summary in run_cli("--help").stdout
    assert f" {name} [OPTIONS]" in run_cli(name, "--help").stdout


def test_help_and_verify_skip_expensive_imports(run_cli):
    def list_imported_modules(*arguments):
        result = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True
        )
        assert result.returncode == 0
        return {line.rpartition(b"|")[2].strip().decode() for line in result.stderr.splitlines()}

    heavy = {
        "aiohttp",
        "confluent_kafka",
        "rocksdict",
        "rich",
        "prometheus_client",
        "streamflow._core.shard.shard",
    }
    assert list_imported_modules("--help") & {*heavy, "click", "msgspec", "yaml"} == {"click"}
    assert list_imported_modules("verify", "orders") & {*heavy, "yaml", "asyncio"} == {"yaml"}


def test_verify_prints_source_excerpt_with_caret(run_cli, tmp_path):
    write_app(
        tmp_path / "shop",
        {"streamflow.yaml": "\ufeffname: shop\r\nhttp: {host: 日本, timeuot: 1s}\r\n".encode()},
    )
    result = run_cli("verify", "shop")
    assert (result.exit_code, result.stderr) == (1, "1 error, 0 warnings\n")
    assert result.stdout.splitlines()[:4] == [
        'shop/streamflow.yaml:2:18: error: unknown setting "http.timeuot" [unknown_setting]',
        "http: {host: 日本, timeuot: 1s}",
        "                   ^^^^^^^",
        'hint: did you mean "timeout"?',
    ]
    [row] = parse_json_lines(run_cli("verify", "shop", "--json").stdout)
    assert (
        row.items() >= {"code": "unknown_setting", "file": "streamflow.yaml", "line": 2, "column": 18}.items()
    )
    rejected = run_cli("run", "shop", "--until-idle")
    assert (rejected.exit_code, rejected.stdout) == (1, "")
    assert "^^^" in rejected.stderr


def test_verify_omits_source_lines_with_secrets(run_cli, tmp_path):
    write_app(tmp_path / "shop", {"streamflow.yaml": "kafka:\n  sasl.password: hush"})
    result = run_cli("verify", "shop")
    assert result.exit_code == 1
    assert "hush" not in result.output


def test_unset_variable_fails_only_data_commands(run_cli, tmp_path):
    files = {"streamflow.yaml": "kafka: ${NO_SUCH_VARIABLE}", "tests/a.yaml": SCENARIO % "checkout.completed"}
    write_app(tmp_path / "shop", files)
    commands = [("verify", "shop"), ("test", "shop"), ("verify", "shop", "--strict"), ("state", "shop", "k")]
    assert [run_cli(*item).exit_code for item in commands] == [0, 0, 1, 2]


def test_scenario_results_are_reported(run_cli, tmp_path):
    assert run_cli("test", "shop").exit_code == 2
    write_app(
        tmp_path / "shop",
        {"tests/good.yaml": SCENARIO % "checkout.completed", "tests/bad.yaml": SCENARIO % "x"},
    )
    result = run_cli("test", "shop")
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (1, "1 passed, 1 failed")
    assert "FAIL bad\n\nshop/tests/bad.yaml:3:12: error: events did not match" in result.stdout
    assert [
        (row["name"], row["passed"]) for row in parse_json_lines(run_cli("test", "shop", "--json").stdout)
    ] == [
        ("bad", False),
        ("good", True),
    ]
    assert (
        run_cli("test", "shop/tests/good.yaml").exit_code
        == run_cli("test", "shop", "-k", "good").exit_code
        == 0
    )


def test_file_run_uses_event_time_and_persists_state(run_cli):
    events = to_json_lines(
        PLACED | {"time": "2026-03-01T09:00:00Z"}, PLACED | {"key": "o2", "data": {"total": 0}}
    )
    result = run_cli(
        "run",
        "orders",
        "--input",
        "-",
        "--advance",
        "1h",
        input=events + to_json_lines(PLACED | {"type": "x"}),
    )
    assert result.exit_code == 0
    assert [(row["type"], row["time"]) for row in parse_json_lines(result.stdout)] == [
        ("order.accepted", "2026-03-01T09:00:00Z"),
        ("timer.unpaid", "2026-03-01T09:15:00Z"),
        ("order.cancelled", "2026-03-01T09:15:00Z"),
    ]
    assert all(item in result.stderr for item in ("3 emitted", "reject 1", "1 dead letter", "no_handler 1"))
    assert parse_json_lines(run_cli("state", "orders", "o1").stdout)[0]["state"] == "cancelled"
    assert (
        parse_json_lines(run_cli("state", "orders", "o1", "--data-dir", "other").stdout)[0]["state"] is None
    )
    [letter] = parse_json_lines(run_cli("dlq", "list", "orders").stdout)
    assert (letter["reason"], letter["key"], parse_json_lines(letter["value"])) == (
        "no_handler",
        "o1",
        [{"total": 40}],
    )
    assert run_cli("dlq", "list", "orders", "--reason", "limit").stdout == ""


def test_activity_stdout_is_redirected_to_stderr(run_cli):
    result = run_streamflow("run", "shop", "--input", "-", input=to_json_lines(PLACED | {"type": "checkout"}))
    assert [row["data"] for row in parse_json_lines(result.stdout)] == [{"charge": "ch-o1"}]
    assert "charging" in result.stderr


def test_sent_events_are_processed_and_tailed(run_cli):
    assert (
        run_cli("send", "orders", "-", input=to_json_lines(PLACED, PLACED | {"key": "o2"})).stderr
        == "sent 2 events\n"
    )
    assert "2 events" in run_cli("run", "orders", "--until-idle").stderr
    assert [row["key"] for row in parse_json_lines(run_cli("tail", "orders", "--no-follow").stdout)] == [
        "o1",
        "o2",
    ]
    assert [
        row["key"] for row in parse_json_lines(run_cli("tail", "orders", "--no-follow", "--key", "o2").stdout)
    ] == ["o2"]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("verfy shop", 'did you mean "verify"?'),
        ("verify nowhere", "nowhere does not exist"),
        ("run shop --input nothing.jsonl", "nothing.jsonl"),
        ("run shop --input - --advance 5", "a number and a unit"),
        ("run shop --advance 5m", "--advance requires --input"),
        ("run shop --input - --http 0", "cannot be combined with --http"),
        ("run shop --workers 2", "--workers 2 requires --kafka"),
        ("run shop --http eighty", "invalid listen address"),
        ("run shop --http 0.0.0.0:0", "requires http.token"),
        ("run shop --until-idle --data-dir shop/activities.py", "activities.py"),
    ],
)
def test_invalid_command_exits_2_with_cause(run_cli, arguments, expected_text):
    result = run_cli(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_text in result.stderr
    assert "Traceback" not in result.stderr


def test_sigterm_drains_in_flight_request(run_cli, tmp_path):
    with start_server(tmp_path / "log", "shop") as server, ThreadPoolExecutor() as pool:
        response = pool.submit(run_curl, f"{server.url}/v1/flows/checkout?key=slow", "-d", '{"total": -400}')
        wait_until(lambda: "charging" in server.read_log())
        server.send_signal(signal.SIGTERM)
        assert response.result() == (200, {"charge": "ch-slow"})
        assert server.wait(TIMEOUT_S) == 0
        assert "1 event in" in server.read_log()


def test_acknowledged_event_survives_sigkill(run_cli, tmp_path):
    with start_server(tmp_path / "log", "orders") as server:
        assert run_curl(f"{server.url}/v1/events", "-d", to_json_lines(PLACED)) == (202, {"accepted": 1})
    restarted = run_cli("run", "orders", "--until-idle")
    assert restarted.exit_code == 0, restarted.stderr
    assert parse_json_lines(run_cli("state", "orders", "o1").stdout)[0]["state"] == "placed"


def test_tail_follows_running_worker_until_terminated(run_cli, tmp_path):
    with (
        start_server(tmp_path / "log", "orders") as server,
        subprocess.Popen([*COMMAND, "tail", "orders"], stdout=subprocess.PIPE, text=True) as tail,
    ):
        try:
            for key in "ab":
                run_curl(f"{server.url}/v1/events", "-d", to_json_lines(PLACED | {"key": key}))
                assert parse_json_lines(tail.stdout.readline())[0]["key"] == key
        finally:
            tail.terminate()
        assert tail.wait(TIMEOUT_S) == 0


def test_interrupted_file_run_reports_interruption(run_cli):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "run", "orders", "--input", "-"], text=True, **pipes) as run:
        print(to_json_lines(PLACED), file=run.stdin, flush=True)
        assert parse_json_lines(run.stdout.readline())[0]["type"] == "order.accepted"
        run.terminate()
        assert run.wait(TIMEOUT_S) == 130
        assert "stopped before the end of standard input" in run.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "module"),
    [
        ("run orders --input -", "run"),
        ("run orders --until-idle", "workers"),
        ("replay orders", "replay"),
        ("replay orders --with orders", "replay"),
    ],
)
def test_processing_commands_tune_process_once(run_cli, monkeypatch, arguments, module):
    tune_process = Mock()
    monkeypatch.setattr(f"streamflow.cli.{module}.tune_process", tune_process)
    assert run_cli(*arguments.split(), input="").exit_code == 0
    tune_process.assert_called_once_with()
