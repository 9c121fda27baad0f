"""The retry loops that front ends generate wait on the wall clock, which is ahead of event time in a backlog."""

from dataclasses import replace

import pytest

from streamflow import ActivityError, App, activity
from streamflow.compiler.version import convert_version
from tests.eventscript.apps import make_flow, make_task, write_app
from tests.graph.helpers import write_files
from tests.harness.xml_builders import build_document, build_element, build_node

BACKOFF_MS = 2000
BACKLOG_MS = 3_600_000


def write_harness_app(directory):
    retry = build_element("retry", maxAttempts=3, backoff="fixed", initialDelay="PT2S", jitter="false")
    call = build_node("sub", retry, build_element("subworkflow", href="child.hxml"), type="subworkflow")
    child = build_document(build_node("a", impl="work"), id="child")
    write_files(directory, {"main.hxml": build_document(call, id="main"), "child.hxml": child})


def write_adapter_app(directory):
    properties = {
        "yaml.kafka.flow.adapter": "classpath:/adapter.yaml",
        "kafka.flow.retry.backoff.ms": BACKOFF_MS,
    }
    files = {"adapter.yaml": {"consumer": [{"topic": "main", "flow": "child"}]}}
    write_app(
        directory, [make_flow(make_task("a", process="work"), id="child")], files, {"properties": properties}
    )


def write_resilience_app(directory):
    rules = [
        "error.code -> status",
        "int(1) -> attempt",
        "int(3) -> max_attempts",
        f"int({BACKOFF_MS}) -> delay",
    ]
    handler = make_task(
        "handler",
        "decision",
        "resilience.handler",
        rules,
        ["result.decision -> decision"],
        next=["@retry", "done"],
    )
    write_app(
        directory,
        [make_flow(make_task("a", process="work"), handler, make_task("done"), exception="handler")],
    )


@activity("work")
def fail_always(body):
    raise ActivityError("simulated failure: the service is unavailable on every attempt")


@pytest.fixture(params=[write_harness_app, write_adapter_app, write_resilience_app])
def app(request, tmp_path):
    request.param(tmp_path)
    return App.load(tmp_path, [fail_always])


def start_run_in_backlog(app):
    driver = app.driver()
    driver.advance(0)
    driver.shards[0].wall = driver.now + BACKLOG_MS
    driver.send("main", "k", {})
    return driver


def count_attempts(driver):
    return driver.summary.counts["activity", "work", "failed"]


def test_backlog_neither_skips_nor_stretches_the_backoff(app):
    driver = start_run_in_backlog(app)
    driver.advance(BACKLOG_MS // 2)
    driver.restart(checkpoint=True)
    attempt_counts = []
    for elapsed_ms in (BACKOFF_MS - 1, 1):
        driver.shards[0].wall += elapsed_ms
        driver.advance(0)
        attempt_counts.append(count_attempts(driver))
    assert attempt_counts == [1, 2]


def test_open_run_of_format_1_continues_on_event_time(app):
    driver = start_run_in_backlog(replace(app, version=convert_version(app.version, 1)))
    driver.deploy(app.version)
    driver.restart(checkpoint=True)
    driver.advance(2 * BACKOFF_MS)
    assert count_attempts(driver) == 3
