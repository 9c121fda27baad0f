"""Tests metrics with a real Prometheus server, and alert rules, logs and traces."""

import json
import logging
import math
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from random import Random
from urllib.parse import urlencode

import psutil
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from deploy.load import generate_events
from devkit.ports import find_free_port
from streamflow import App
from streamflow.observability.logs import JsonFormatter
from streamflow.observability.metrics import FAMILIES
from tests.cli.processes import run_streamflow, to_json_lines
from tests.operations.support import (
    CHART,
    REPOSITORY_ROOT,
    TALLY,
    consume_records,
    http_get,
    produce_records,
    start_process,
    start_web_server,
    start_worker,
    write_app,
)

DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
LOAD_EVENT_COUNT = 3000

WAITING = {
    "approval.process.yaml": """
        key: approval
        nodes: [{id: pause, type: wait, seconds: 3600}, {id: done, type: complete}]
        """
}


def copy_demo_app(directory):
    """Copies the files of the Dockerfile's demo app to `directory`."""
    [sources] = re.findall(r"COPY (flows/.*) /app/", (REPOSITORY_ROOT / "Dockerfile").read_text())
    directory.mkdir()
    for file in (file for pattern in sources.split() for file in REPOSITORY_ROOT.glob(pattern)):
        shutil.copy(file, directory)


def test_prometheus_scrapes_workers_and_all_dashboard_queries_return_data(kafka, tool, tmp_path):
    app, address = tmp_path / "app", f"127.0.0.1:{find_free_port()}"
    copy_demo_app(app)
    name = write_app(app, WAITING, shards=4, kafka={"bootstrap": kafka}, checkpoint="1s")

    query_time = {}

    def run_query(expression):
        for variable, value in {"$namespace": ".*", "$app": name, "$__rate_interval": "1m"}.items():
            expression = expression.replace(variable, value)
        status, body = http_get(
            f"http://{address}/api/v1/query?{urlencode({'query': expression, **query_time})}"
        )
        assert status in (200, 503, None), body
        return json.loads(body)["data"]["result"] if status == 200 else []

    def sum_by_label(label, expression):
        return {
            entry["metric"].get(label): float(entry["value"][1])
            for entry in run_query(f"sum by ({label}) ({expression})")
        }

    with (
        start_worker(app, "--workers", 2) as pair,
        start_worker(app, "--data-dir", tmp_path / "other") as single,
    ):
        targets = [entry.url.removeprefix("http://") for entry in (pair, single)]
        config = {"global": {"scrape_interval": "500ms"}, "rule_files": [str(CHART / "files/alerts.yaml")]}
        config["scrape_configs"] = [{"job_name": "streamflow", "static_configs": [{"targets": targets}]}]
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        command = [tool("prometheus"), f"--web.listen-address={address}", "--config.file=prometheus.yml"]
        command.append("--storage.tsdb.path=metrics")  # Debian's default is under /var.
        with start_process(command, tmp_path / "prometheus.log", cwd=tmp_path) as prometheus:
            running = 'streamflow_shard_phase{phase="running"} == 1'
            prometheus.wait_until(
                lambda: (
                    len(run_query(running)) == 4
                    and len(run_query(f"count by (instance, worker) ({running})")) == 3
                )
            )

            produce_records(kafka, f"{name}.order.placed", [("bad", b"{"), (None, {})])
            produce_records(kafka, f"{name}.approval", [(f"a{n}", {}) for n in range(7)])
            produce_records(
                kafka,
                f"{name}.order.placed",
                [(f"big{n}", {"total": 10**9}) for n in range(50)],
                "consistent",
            )
            load = ["--events", str(LOAD_EVENT_COUNT), "--rate", "2000", "--seed", "1"]
            subprocess.run([sys.executable, REPOSITORY_ROOT / "deploy/load.py", app, *load], check=True)

            trips = sum(
                event.type == "trip.book" for event in islice(generate_events(Random(1)), LOAD_EVENT_COUNT)
            )
            ended = 'streamflow_outcomes_total{flow="trip.book"}'

            def is_load_processed():
                """Fixes the evaluation time of later queries, because a later scrape may time out under load."""
                query_time["time"] = time.time() - 0.6
                return (
                    sum_by_label("job", "up") == {"streamflow": 2}
                    and sum_by_label("app", "streamflow_events_total") == {name: LOAD_EVENT_COUNT + 59}
                    and sum_by_label("app", ended) == {name: trips}
                    and sum_by_label("flow", "streamflow_runs") == {"approval": 7}
                    and sum_by_label("app", "streamflow_lag_records") == {name: 0}
                    and run_query("rate(streamflow_dead_letters_total[1m])")
                )

            prometheus.wait_until(is_load_processed)
            published = Counter(event.type for event in App.load(app).tail())
            letters = Counter(letter.reason for letter in App.load(app).dead_letters())
            assert sum_by_label("app", "streamflow_emitted_total") == {name: published.total()}
            assert sum_by_label("reason", "streamflow_dead_letters_total") == letters and len(letters) == 3
            assert sum_by_label("outcome", ended) == {
                end: published[f"trip.book.{end}"] for end in ("completed", "failed")
            }
            charges = sum_by_label("result", 'streamflow_activity_results_total{activity="payments.Charge"}')
            assert charges == {
                "succeeded": published["trip.book.completed"],
                "failed": published["trip.book.failed"],
            }
            assert (
                sum_by_label("state", "streamflow_entities")["delivered"] == published["order.completed"] > 0
            )
            assert 0 < sum_by_label("app", "streamflow_forwarded_total")[name] <= 50
            assert all(entry["value"][1] != "0" for entry in run_query("streamflow_events_total"))

            def has_finite_value(expression):
                return any(math.isfinite(float(entry["value"][1])) for entry in run_query(expression))

            assert len(QUERIES) > 25
            assert [expression for expression in QUERIES if not has_finite_value(expression)] == []
            assert [rule["alert"] for rule in RULES if run_query(rule["expr"])] == ["StreamflowDeadLetters"]

        # Killing one worker removes only that worker's series.
        before = {entry.labels["worker"]: entry.value for entry in pair.get_metric_samples("events_total")}
        psutil.Process(pair.process.pid).children()[0].kill()
        pair.wait_until(lambda: pair.get_probe_status("/readyz") == 503)
        after = {
            entry.labels["worker"]: entry.value
            for entry in pair.get_metric_samples("events_total")
            if entry.value
        }
        assert len(after) == 1 and after.items() < before.items()
        assert pair.get_probe_status("/healthz") == 200
        subprocess.run(
            [tool("promtool"), "check", "metrics"],
            input=http_get(f"{single.url}/metrics")[1].encode(),
            check=True,
        )


def test_alert_rules_pass_their_tests(tool):
    cases = Path(__file__).with_name("alerts_test.yaml")
    subprocess.run([tool("promtool"), "test", "rules", cases], check=True)
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == {rule["alert"] for rule in RULES}


def test_manual_lists_every_metric_and_alert():
    manual = (REPOSITORY_ROOT / "docs/operations.md").read_text()
    names = [name + "_total" * (kind == "counter") for name, (kind, _, _) in FAMILIES.items()]
    assert [name for name in (*names, *(rule["alert"] for rule in RULES)) if f"`{name}`" not in manual] == []


def test_api_port_exposes_only_probes_without_token(tmp_path):
    write_app(tmp_path / "app", TALLY, http={"token": "api-hush"})
    with start_worker(tmp_path / "app", "--http", 0) as running:
        api = re.search(r"listening on (\S+)", running.read_log())[1]
        running.wait_until(lambda: http_get(f"{api}/readyz") == (200, '{"ready":true}\n'))
        assert http_get(f"{api}/healthz") == (200, '{"live":true}\n')
        assert [http_get(f"{api}/{path}")[0] for path in ("metrics", "status")] == [401, 401]
        assert "streamflow_events_total{" in http_get(f"{api}/metrics", Authorization="Bearer api-hush")[1]


def test_log_record_is_formatted_as_single_line_json():
    try:
        raise ValueError("two\nlines")
    except ValueError:
        record = logging.LogRecord(
            "streamflow", logging.ERROR, "", 0, 'shard %d: "%s"', (3, "a\nb\udc80"), sys.exc_info()
        )
    vars(record).update(order=Path("o-17"), level="forged")
    [line] = JsonFormatter("shop").format(record).splitlines()
    actual = json.loads(line.encode())
    assert actual.items() >= {"app": "shop", "level": "error", "shard": 3, "order": "o-17"}.items()
    assert actual["message"] == 'shard 3: "a\nb\udc80"' and actual["exception"].endswith(
        "ValueError: two\nlines"
    )


def test_startup_error_is_logged_as_json(tmp_path):
    write_app(tmp_path, TALLY, monitor={"log_format": "json", "listen": "nowhere"})
    result = run_streamflow("run", tmp_path)
    assert (result.returncode, json.loads(result.stderr)["level"]) == (2, "error")


TRACED = {
    "pay.wiring.yaml": "hook: pay\nsteps: {charge: {activity: charge, input: {card: req.card}}}",
    "activities.py": """
        import logging

        from opentelemetry import trace

        from streamflow import ActivityError, activity


        @activity
        async def charge(body: dict):
            with trace.get_tracer("bank").start_as_current_span("POST /charges"):
                logging.getLogger("bank").warning("charging %s", body["card"])
            if body["card"] == "declined":
                raise ActivityError("card declined", status=402, retryable=False)
        """,
}


def test_trace_context_propagates_to_outputs_spans_and_logs(kafka, tmp_path):
    name = write_app(
        tmp_path, TRACED, kafka={"bootstrap": kafka}, monitor={"tracing": True, "log_format": "json"}
    )
    parents = {
        "declined": f"00-{'a' * 32}-{'1' * 16}-01",
        "unsampled": f"00-{'b' * 32}-{'2' * 16}-00",
        "garbled": "00-x",
    }
    input_events = [
        {"type": "pay", "key": card, "data": {"card": card}, "headers": {"traceparent": parent}}
        for card, parent in parents.items()
    ]
    assert run_streamflow("send", tmp_path, "-", input=to_json_lines(*input_events)).returncode == 0
    spans = {}

    def collect_spans(request, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            assert {entry.key: entry.value.string_value for entry in resource.resource.attributes}[
                "service.name"
            ] == name
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                spans.setdefault(span.trace_id.hex(), {})[span.name] = span
        return 200, None

    with start_web_server(collect_spans) as url:
        result = run_streamflow("run", tmp_path, "--until-idle", env={"OTEL_EXPORTER_OTLP_ENDPOINT": url})
    assert result.returncode == 0, result.stderr

    traced = spans["a" * 32]
    assert "b" * 32 not in spans
    assert {span: entry.parent_span_id for span, entry in traced.items()} == {
        "process pay": b"\x11" * 8,
        "charge": b"\x11" * 8,
        "POST /charges": traced["charge"].span_id,
    }
    assert traced["charge"].status.message == "card declined"
    [line] = [
        line for line in map(json.loads, result.stderr.splitlines()) if line["message"] == "charging declined"
    ]
    assert (line["trace_id"], line["span_id"]) == ("a" * 32, traced["POST /charges"].span_id.hex())
    [failed] = consume_records(kafka, f"{name}.pay.failed", 1)
    assert dict(failed.headers())["traceparent"].decode() == parents["declined"]
