"""The console, in a headless browser, against `streamflow run --http`."""

import json
import re
import shutil
import uuid
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from devkit.polling import wait_until
from tests.cli.processes import run_curl, start_server

FLOWS = Path(__file__).parents[2] / "flows"
TOKEN = "a token for the test"
MARKUP = '<img src=x onerror="document.title=1"> & é/#?'
ACTIVITIES = """
import os, pathlib, signal
from streamflow import ActivityError, activity

@activity("invoices.classify")
def classify(body: dict) -> dict:
    return {"account": "office", "confidence": 0.95}

@activity("ledger.post")
def post(body: dict) -> dict:
    return {"entry": "e-1"}

@activity("ledger.reverse")
def reverse(body: dict) -> dict:
    if not pathlib.Path(__file__).with_name("ledger-is-open").exists():
        raise ActivityError("the ledger is closed", retryable=False)
    return {}

@activity("bank.transfer", idempotent=False)
def transfer(body: dict) -> dict:
    if body["to"] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if body["to"] == "closed":
        raise ActivityError("no such account", status=422)
    return {"reference": "t-1"}
"""


def make_app(directory, **settings):
    app = directory / "shop"
    shutil.copytree(FLOWS / "orders", app, ignore=shutil.ignore_patterns(".*", "tests"))
    shutil.copy(FLOWS / "invoices/invoice.hxml", app)
    (app / "activities.py").write_text(ACTIVITIES)
    (app / "streamflow.yaml").write_text(json.dumps({"http": {"token": TOKEN}} | settings))
    return app


def call_api(server, path, *options):
    return run_curl(server.url + path, "-H", f"Authorization: Bearer {TOKEN}", *options)


def send_events(server, *events):
    body = json.dumps([{"type": type, "key": key, "data": data} for type, key, data in events])
    assert call_api(server, "/v1/events", "--json", body)[0] == 202


def make_invoice_event(key, supplier, amount):
    return "invoice", key, {"supplier": supplier, "amount": amount, "text": "paper"}


@contextmanager
def open_page(browser, server):
    """Yield a page, then assert that it made no cross-origin request and had no script or CSP error."""
    with browser.new_context(http_credentials={"username": "", "password": TOKEN}) as context:
        page, requested_urls, page_errors = context.new_page(), [], []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", lambda error: page_errors.append(error.message))
        page.on(
            "console", lambda message: "Failed to load" in message.text or page_errors.append(message.text)
        )
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert not page_errors
    assert requested_urls and all(url.startswith(server.url) for url in requested_urls)


def open_view(page, server, view, name=None):
    page.goto(f"{server.url}/console/#/{view}" + (f"?{urlencode({'name': name})}" if name else ""))


def locate_node_badge(page, label, kind="current"):
    node = page.locator(".node").filter(has=page.locator("title").get_by_text(label, exact=True))
    return node.locator(f".badge.{kind}")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Yield a server that was restarted after a crash during a bank.transfer call."""
    directory = tmp_path_factory.mktemp("console")
    app = make_app(directory)
    with start_server(directory / "first.log", app) as crashing_server:
        send_events(crashing_server, make_invoice_event("inv-lost", "crash", 10))
        wait_until(lambda: crashing_server.poll() is not None)
    with start_server(directory / "second.log", app) as process:
        process.app = app
        yield process


@pytest.fixture
def page(browser, server):
    with open_page(browser, server) as opened:
        yield opened


def test_all_console_routes_require_token(server):
    for path in ("/", "/console/", "/console/console.js", "/console/api/pulse", "/console/api/state?key=a"):
        assert run_curl(server.url + path)[0] == 401
    assert run_curl(server.url + "/console/api/runs/0-1/cancel", "-X", "POST")[0] == 401
    assert (
        call_api(server, "/console/api/runs/0-1/cancel", "-X", "POST", "-H", "Sec-Fetch-Site: cross-site")[0]
        == 403
    )


def test_overview_links_to_diagram_with_live_counts(page, server):
    response = page.goto(server.url)
    assert "default-src 'none'" in response.headers["content-security-policy"]
    expect(page.locator(".node.events", has_text="order.confirmed")).to_be_visible()
    page.locator(".diagram a", has_text="orders").click()
    expect(page.locator("h1")).to_have_text("orders")

    send_events(server, *(("order.placed", f"live-{n}", {"total": 40}) for n in range(30)))
    send_events(server, *(("order.cancel_requested", f"live-{n}", {}) for n in range(7)))

    expect(locate_node_badge(page, "cancelled")).to_have_text("7")
    throughput, keys = page.locator("[data-metric=Throughput] b"), (f"more-{n}" for n in count())
    wait_until(
        lambda: (
            send_events(server, ("order.placed", next(keys), {"total": 1}))
            or throughput.inner_text()[0] in "123456789"
        )
    )
    expect(page.locator("[data-metric=Lag] b")).to_have_text("0")
    expect(page.locator(".bar", has_text="success")).to_be_visible()


def test_key_view_renders_state_timers_and_history_as_text(page, server):
    big = 2**63 - 1
    send_events(
        server,
        ("order.placed", MARKUP, {"customer": MARKUP, "total": 40}),
        ("order.paid", MARKUP, {"amount": big}),
    )
    open_view(page, server, "")
    expect(page.locator("h1")).to_have_text("shop")
    page.get_by_label("Find a key").fill(MARKUP)
    page.keyboard.press("Enter")

    expect(page.locator("header")).to_contain_text(f"{MARKUP}paid")
    expect(page.locator(".timeline-heading > :first-child")).to_have_text(
        ["shipping.sla is due", "order.paid", "order.placed"]
    )
    expect(page.locator(".timeline")).to_contain_text("awaiting_payment → paid")
    expect(page.locator("dd").filter(has_text=str(big))).to_have_count(1)
    expect(page.locator("dd").first).to_have_text(json.dumps(MARKUP, ensure_ascii=False))
    assert page.locator("main img").count() == 0


def test_dead_letters_are_listed_and_filtered(page, server):
    send_events(server, ("order.placed", "bad", {"total": MARKUP}), ("order.payed", "bad", {}))
    open_view(page, server, "")
    expect(page.locator("nav a", has_text="Dead letters")).to_contain_text(re.compile("[2-9]"))
    page.locator("nav").get_by_text("Dead letters").click()
    expect(page.locator("tbody")).to_contain_text("no_handler")

    page.locator(".filters").get_by_text("invalid_payload").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("<img src=x")
    page.locator("tbody").get_by_text("bad", exact=True).click()
    expect(page.locator(".timeline")).to_contain_text(
        "no flow of this app handles the event type order.payed"
    )


def test_decision_form_submits_decision(page, server):
    key = "inv/1 é?"
    send_events(server, make_invoice_event(key, MARKUP, 4200))
    open_view(page, server, "flow", "invoice")
    expect(locate_node_badge(page, "Review the invoice")).to_have_text("1")
    expect(locate_node_badge(page, "Review the invoice", "started")).to_have_text("1")
    page.locator("nav a", has_text=re.compile("Decisions1")).click()

    expect(page.locator(".item")).to_contain_text("<img src=x")
    page.get_by_label("approved").select_option("no")
    page.get_by_label("reviewer").fill("007")
    page.get_by_role("button", name="Decide").click()
    expect(page.get_by_role("status")).to_have_text("The decision is stored.")
    page.locator(".item .key").click()
    expect(page.locator(".timeline")).to_contain_text('invoice.completed {"rejected": {"by": "007"}}')


def test_runs_that_need_attention_are_repaired(page, server):
    send_events(server, make_invoice_event("inv-stuck", "closed", 10))
    open_view(page, server, "")
    page.locator("nav a", has_text=re.compile("Needs attention2")).click()
    unknown, failed_undo = (
        page.locator(".item", has_text=text) for text in ("Outcome unknown", "Undo failed")
    )

    unknown.get_by_label("result").fill("{reference")
    unknown.get_by_role("button", name="Resolve").click()
    expect(unknown.get_by_role("alert")).to_contain_text("the result must be JSON")
    unknown.get_by_label("result").fill('{"reference": "by hand"}')
    unknown.get_by_role("button", name="Resolve").click()
    expect(unknown.get_by_role("status")).to_have_text("The step was resolved.")
    expect(failed_undo).to_contain_text("the ledger is closed")
    (server.app / "ledger-is-open").touch()
    failed_undo.get_by_role("button", name="Retry").click()

    wait_until(lambda: not call_api(server, "/v1/state/inv-stuck")[1]["runs"])
    open_view(page, server, "key", "inv-lost")
    expect(page.locator(".timeline")).to_contain_text('{"paid": {"reference": "by hand"')
    open_view(page, server, "attention")
    expect(page.locator("main")).to_contain_text("No run needs attention.")


def test_unknown_flow_key_and_run_are_reported(page, server):
    open_view(page, server, "flow", "nothing")
    expect(page.locator(".error-message")).to_have_text('the app has no flow "nothing"')
    open_view(page, server, "key", "nobody")
    expect(page.locator("main")).to_contain_text("This key has no history.")
    assert call_api(server, "/console/api/runs/0-999999/cancel", "-X", "POST")[0] == 409


def test_statistics_aggregate_all_kafka_workers(browser, kafka, tmp_path):
    name = f"console-{uuid.uuid4().hex[:8]}"
    app = make_app(tmp_path, name=name, shards=2, topics={"prefix": f"{name}."}, kafka=kafka)
    with start_server(tmp_path / "log", app, "--workers", 2) as group, open_page(browser, group) as page:
        wait_until(lambda: len(call_api(group, "/console/api/pulse")[1].get("events", ())) == 2)
        send_events(
            group,
            *(("order.placed", f"o-{n}", {"total": 40}) for n in range(40)),
            ("order.placed", "bad", {}),
        )

        open_view(page, group, "flow", "orders")
        expect(locate_node_badge(page, "awaiting_payment")).to_have_text("40")
        expect(page.locator("[data-metric=Applied] b")).to_have_text("41")
        open_view(page, group, "key", "o-7")
        expect(page.locator(".timeline")).to_contain_text("payment.requested")
        open_view(page, group, "dead-letters")
        expect(page.locator("tbody")).to_contain_text("invalid_payload")

        group.terminate()
        expect(page.locator("#error-banner")).to_contain_text("out of date")
