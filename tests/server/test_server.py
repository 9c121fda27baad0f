"""Tests of the HTTP API on the embedded log."""

import base64
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from devkit.polling import TIMEOUT_S, wait_until
from streamflow import App, StreamflowError
from streamflow.server.http_server import ApiServer
from streamflow.server.listener import open_listener
from streamflow.settings import Http
from tests.app.samples import CHECKOUT, ORDERS, write_app
from tests.cli.processes import to_json_lines

ECHO = {
    "flows.yaml": "flows: [echo.yml]",
    "flows/echo.yml": """
        flow: {id: echo, description: Tells what it was sent, ttl: 10s}
        first.task: no.op
        tasks:
          - process: no.op
            description: Echoes
            input: []
            output:
              - input.body -> output.body.body
              - input.header -> output.body.header
              - input.query -> output.body.query
              - input.path_parameter -> output.body.params
              - input.method -> output.body.method
              - input.query.note -> output.header.x-note
              - int(201) -> output.status
            execution: end
        """,
    "rest.yaml": """
        rest:
          - {service: http.flow.adapter, flow: echo, methods: [GET, PUT], url: "/api/things/{id}"}
          - {service: http.flow.adapter, flow: echo, methods: [GET], url: /api/things/all, cors: open}
        cors:
          - id: open
            options: ["Access-Control-Allow-Origin: *"]
            headers: ["Access-Control-Allow-Origin: *"]
        """,
}
PLACED = {"type": "order.placed", "key": "o1", "data": {"total": 40}}
TOKEN = "correct-horse"


@contextmanager
def start_api_server(directory, **settings):
    app = App.load(write_app(directory, CHECKOUT, ORDERS, ECHO), **settings)
    worker = app.worker()
    thread = threading.Thread(target=worker.run)

    def send_request(method, path, body=None, **headers):
        connection = HTTPConnection(*listener.getsockname(), timeout=TIMEOUT_S)
        body = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request(
            method, path, body, {name.replace("_", "-"): value for name, value in headers.items()}
        )
        with connection.getresponse() as response:
            content = response.read()
        connection.close()
        return SimpleNamespace(
            status=response.status, headers=response.headers, body=json.loads(content or "null")
        )

    with open_listener("0", app.settings.http) as listener:
        thread.start()
        try:
            with ApiServer(app, worker, listener):
                yield send_request
        finally:
            worker.stop()
            thread.join()


@pytest.fixture(scope="module")
def send_request(tmp_path_factory):
    with start_api_server(
        tmp_path_factory.mktemp("open"), http={"body_bytes": 5000}, limits={"event_bytes": 3000}
    ) as send_request:
        yield send_request


@pytest.fixture(scope="module")
def send_token_server_request(tmp_path_factory):
    http = {"token": TOKEN, "pass_headers": ["Cookie", "authorization"], "timeout": "1s"}
    with start_api_server(tmp_path_factory.mktemp("guarded"), http=http) as send_request:
        yield send_request


def get_key_state(send_request, key):
    return send_request("GET", f"/v1/state/{key}").body["state"]


@pytest.mark.parametrize(
    ("name", "serialize"),
    [
        ("array", lambda *events: json.dumps(events, indent=2)),
        ("lines", lambda *events: f"\ufeff{to_json_lines(*events)}\r\n"),
    ],
)
def test_events_are_accepted_as_array_or_json_lines(send_request, name, serialize):
    response = send_request(
        "POST", "/v1/events", serialize(*(PLACED | {"key": f"{name}{n}"} for n in range(3))).encode()
    )
    assert (response.status, response.body) == (202, {"accepted": 3})
    wait_until(lambda: get_key_state(send_request, f"{name}2") == "placed")


def test_key_accepts_special_characters(send_request):
    send_request("POST", "/v1/events", json.dumps(PLACED | {"key": "a/é {b}%"}, indent=2))
    wait_until(lambda: get_key_state(send_request, "a%2F%C3%A9%20%7Bb%7D%25") == "placed")


def test_invalid_event_rejects_entire_batch(send_request):
    response = send_request(
        "POST", "/v1/events", [PLACED | {"key": "none"}, {"type": "order.placed", "kye": "x"}]
    )
    assert response.status == 400
    assert "2" in response.body["message"]
    send_request("POST", "/v1/flows/order.placed?key=after", {"total": 1})
    assert (get_key_state(send_request, "none"), get_key_state(send_request, "after")) == (None, "placed")


def test_flow_call_uses_explicit_or_generated_key(send_request):
    assert send_request("POST", "/v1/flows/checkout?key=a", {"total": 1}).body == {"charge": "ch-a"}
    assert send_request("POST", "/v1/flows/checkout", {"total": 1}, Streamflow_Key="b").body == {
        "charge": "ch-b"
    }
    responses = [send_request("POST", "/v1/flows/checkout", {"total": 1}) for _ in range(2)]
    assert len({item.body["charge"] for item in responses}) == 2
    assert responses[0].body == {"charge": f"ch-{responses[0].headers['Streamflow-Key']}"}


def test_concurrent_calls_receive_matching_responses(send_request):
    with ThreadPoolExecutor(20) as pool:
        responses = pool.map(
            lambda n: send_request("POST", f"/v1/flows/checkout?key={n}", {"total": -(n % 7)}), range(60)
        )
    assert [item.body for item in responses] == [{"charge": f"ch-{n}"} for n in range(60)]


def test_failed_run_returns_error_status(send_request):
    response = send_request("POST", "/v1/flows/checkout", {"total": 5000})
    assert response.status == 402
    assert response.body == {
        "type": "error",
        "status": 402,
        "code": "402",
        "message": "card declined",
        "step": "charge",
    }


def test_idempotency_key_deduplicates_requests(send_request):
    responses = [
        send_request("POST", "/v1/flows/checkout", {"total": 1}, Idempotency_Key="once") for _ in range(2)
    ]
    assert [item.status for item in responses] == [200, 409]
    for total in (1, 2):
        send_request(
            "POST", "/v1/events", PLACED | {"key": "once", "data": {"total": total}}, Idempotency_Key="once"
        )
    send_request("POST", "/v1/flows/checkout", {"total": 1})
    assert send_request("GET", "/v1/state/once").body["fields"] == {"total": 1}


def test_endpoint_receives_request_without_credentials(send_request):
    credentials = {"Authorization": "x", "Cookie": "x", "X_Api_Key": "x", "X_Auth_Token": "x"}
    path = "/api/things/caf%C3%A9?a=1&a=2&access_token=x&token=x&id_token=x&page_token=2"
    response = send_request("PUT", path, {"n": 1}, X_Seen=b"y\xff", Private_Token="x", **credentials)
    assert (response.status, response.body["method"], response.body["body"]) == (201, "PUT", {"n": 1})
    assert response.body["params"] == {"id": "café"}
    assert response.body["query"] == {"a": ["1", "2"], "page_token": "2"}
    assert response.body["header"]["x-seen"] == "y\ufffd"
    assert "x" not in response.body["header"].values()


def test_literal_path_takes_precedence_and_allows_cors(send_request):
    origin_header = {"Origin": "https://shop.example"}
    assert (
        send_request("OPTIONS", "/api/things/all", **origin_header).headers["Access-Control-Allow-Origin"]
        == "*"
    )
    assert not send_request("GET", "/api/things/all", **origin_header).body.get("params")
    assert send_request("GET", "/api/things/7", **origin_header).status == 403


@pytest.mark.parametrize(
    ("kind", "body", "data"),
    [
        ("text/plain; charset=latin-1", b"caf\xe9", "café"),
        ("application/x-www-form-urlencoded", b"a=1+2&b=", {"a": "1 2", "b": ""}),
        ("application/x-www-form-urlencoded", b'{"a":"b=c"}', {"a": "b=c"}),
        ("application/json", b"\xef\xbb\xbf[9007199254740993]", [9007199254740993]),
    ],
)
def test_body_is_decoded_by_content_type(send_request, kind, body, data):
    assert send_request("PUT", "/api/things/1", body, Content_Type=kind).body["body"] == data


def test_response_header_control_characters_are_replaced(send_request):
    response = send_request("GET", "/api/things/1?note=a%0D%0ASet-Cookie:%20b")
    assert (response.headers["x-note"], response.headers["Set-Cookie"]) == ("a  Set-Cookie: b", None)


@pytest.mark.parametrize(
    ("request_line", "body", "headers", "status", "expected_text"),
    [
        ("GET /nowhere", None, {}, 404, "no route matches"),
        ("GET /v1/events", None, {}, 405, "accepts POST"),
        ("POST /v1/flows/chekout", {}, {}, 404, 'did you mean "checkout"?'),
        ("POST /v1/flows/checkout", "{", {}, 400, "not JSON"),
        ("POST /v1/flows/checkout", b'"\xff"', {}, 400, "not JSON"),
        ("POST /v1/flows/checkout", "[" * 2500, {}, 400, "not JSON"),
        ("POST /v1/flows/checkout", "{}", {"Content_Encoding": "gzip"}, 400, "not encoded"),
        ("POST /v1/flows/checkout", "{}", {"Streamflow_Key": b"\xff"}, 400, "not UTF-8"),
        ("POST /v1/flows/checkout?key=" + "k" * 2000, {}, {}, 400, "limits.key_bytes"),
        ("POST /v1/flows/checkout", ["x" * 3500], {}, 413, "limits.event_bytes"),
        ("POST /v1/flows/order.placed", {"total": "x"}, {}, 400, "total"),
        ("POST /v1/events", "", {}, 400, "must contain an event"),
        ("POST /v1/events", " " * 6000, {}, 413, "http.body_bytes"),
        (
            "POST /v1/events",
            gzip.compress(b" " * 2_000_000),
            {"Content_Encoding": "gzip"},
            413,
            "http.body_bytes",
        ),
        ("POST /v1/events", PLACED | {"type": "echo#http2"}, {}, 403, "internal"),
        ("POST /v1/events", PLACED | {"headers": {"streamflow-reply": "1"}}, {}, 400, "streamflow-reply"),
        ("POST /v1/events", PLACED, {"Origin": "https://elsewhere.example"}, 403, "cross-origin"),
        ("GET /v1/state/a", None, {"Sec_Fetch_Site": "cross-site"}, 403, "cross-origin"),
        ("GET /v1/state/a", None, {"Host": "elsewhere.example"}, 403, "must name localhost"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else str(value)[:24],
)
def test_invalid_request_is_rejected_with_cause(
    send_request, request_line, body, headers, status, expected_text
):
    response = send_request(*request_line.split(), body, **headers)
    assert (response.status, response.body["status"]) == (status, status)
    assert expected_text in response.body["message"]


def test_every_route_requires_token(send_token_server_request):
    basic = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    for path, status in (("/v1/state/a", 200), ("/api/things/1", 201), ("/nowhere", 404)):
        assert send_token_server_request("GET", path).status == 401
        assert {
            send_token_server_request("GET", path, Authorization=item).status
            for item in ("Bearer no", "Basic é", TOKEN)
        } == {401}
        assert (
            send_token_server_request(
                "GET", path, Authorization=f"Bearer {TOKEN}", Host="shop.example"
            ).status
            == status
        )
        assert send_token_server_request("GET", path, Authorization=basic).status == status


def test_pass_headers_forwards_credentials_except_token(send_token_server_request):
    response = send_token_server_request(
        "GET", f"/api/things/1?t={TOKEN}", Authorization=f"Bearer {TOKEN}", Cookie="a=b"
    )
    assert response.body["header"]["cookie"] == "a=b"
    assert TOKEN not in json.dumps(response.body)


def test_run_continues_after_request_timeout(send_token_server_request):
    token = {"Authorization": f"Bearer {TOKEN}"}
    response = send_token_server_request("POST", "/v1/flows/checkout", {"total": -1500}, **token)
    assert response.status == 504
    wait_until(
        lambda: (
            not send_token_server_request(
                "GET", f"/v1/state/{response.headers['Streamflow-Key']}", **token
            ).body["runs"]
        )
    )


def test_port_in_use_error_names_address():
    with (
        open_listener("0", Http()) as first,
        pytest.raises(StreamflowError, match=r"127\.0\.0\.1:\d+: Address already"),
    ):
        open_listener(str(first.getsockname()[1]), Http())
