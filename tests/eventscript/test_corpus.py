"""Conformance tests: Mercury's flows and parser fixtures, with the assertions of Mercury's test suite."""

import base64
import json
import os
import re
import shutil
import uuid

import pytest
import yaml

from streamflow import App
from streamflow._core.values.values import unpack_value
from streamflow.program.ops import Step
from tests.eventscript import functions
from tests.eventscript.apps import send_request

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACED = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
PERSON = {"user": "test", "sequence": 100}


@pytest.fixture(scope="module")
def app(corpora, tmp_path_factory, echo_server):
    directory = tmp_path_factory.mktemp("corpus") / "app"
    shutil.copytree(corpora / "eventscript", directory, copy_function=shutil.copyfile)
    directory.chmod(0o755)
    options = {
        "properties": {"server.port": str(echo_server.server_port)},
        "hosts": [f"127.0.0.1:{echo_server.server_port}"],
        "files": {"/tmp": "scratch"},
        "timezone": "UTC",
    }
    (directory / "streamflow.yaml").write_text(yaml.safe_dump({"eventscript": options}))
    return App.load(directory, functions.ALL)


@pytest.fixture
def driver(app):
    def call_activity(request):
        body = unpack_value(request.body)
        hangs = isinstance(body, dict) and body.get("exception") == "timeout"
        return None if hangs else app.activities.call_activity(request)

    return app.driver(call=call_activity)


@pytest.fixture
def send_http(app, driver):
    return lambda line, body=None, headers=None: send_request(app, driver, line, body, headers)


def make_error_body(status, message):
    return {"type": "error", "status": status, "message": message}


def has_expected_fields(body, expected):
    return json.dumps({key: body.get(key, "<absent>") for key in expected}) == json.dumps(expected)


EXPECTED_BODIES = {
    "/api/decision?decision=false": {"decision": False, "from": "two"},
    "/api/decision?decision=true": {"decision": True, "from": "one"},
    "/api/noop/decision?decision=something-else": {"decision": False, "from": "two"},
    "/api/noop/decision?decision=hello": {"decision": True, "from": "one"},
    "/api/numeric-decision?decision=3": {"decision": 3, "from": "three"},
    "/api/numeric-decision?decision=1": {"decision": 1, "from": "one"},
    "/api/sequential/test?seq=100": {
        "pojo": PERSON,
        **{"integer": 12345, "long": 12345, "float": 12.345, "double": 12.345},
    },
    "/api/response/test?seq=100": PERSON,
    "/api/delayed-response/test?seq=100": PERSON,
    "/api/fork-n-join/test?seq=100": PERSON | {"key1": "hello-world-one", "key2": "hello-world-two"},
    "/api/fork-n-join-flows/test?seq=100": PERSON | {"key1": "hello-world-one", "key2": "hello-world-two"},
    "/api/pipeline/test?seq=100": {"data": PERSON},
    "/api/for-loop/test?seq=100": {"data": PERSON, "n": 3, "content": "one,two,three," * 3},
    "/api/for-loop-break/test?seq=100&break=2": {"data": PERSON, "n": 2},
    "/api/for-loop-break/test?seq=100&jump=2": {"data": PERSON, "n": 2},
    "/api/for-loop-break-single/test?seq=100&none=2": {"data": PERSON, "n": 0},
    "/api/for-loop-continue/test?seq=100": {"data": PERSON, "n": 4},
    "/api/while-loop/test?seq=100": {"data": PERSON, "n": 3},
    "/api/while-loop-break/test?seq=100": {"data": PERSON, "n": 2},
    "/api/while-loop-continue/test?seq=100": {"data": PERSON, "n": 3},
    "/api/parallel": {"key1": "hello-world-one", "key2": "hello-world-two"},
    "/api/circuit/breaker/2": {"attempt": 2},
    "/api/subflow/retry/test": {"attempts": 3, "last_status": 408, "outcome": "gave-up-after-retries"},
    "/api/pluggableFunctions/arithmetic": {
        **{"sum": 11, "difference": 1, "product": 12, "quotient": 3, "incremented": 7, "decremented": 5}
    },
    "/api/pluggableFunctions/set-config": {
        **{"updated": True, "numeric_value": True, "one_argument": False, "empty_key": False},
        **{"value_from_config": "from-config-plugin", "numeric_from_config": "8088"},
    },
}


@pytest.mark.parametrize("url", EXPECTED_BODIES)
def test_get_returns_expected_body(send_http, url):
    reply = send_http(f"GET {url}")
    assert reply.status == 200 and has_expected_fields(reply.body, EXPECTED_BODIES[url]), reply


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("/api/no-such-flow", 500, "Flow no-such-flow not found"),
        ("/api/missing-flow/test", 500, "flow://flow-not-found not defined"),
        ("/api/circuit/breaker/3", 400, "Demo Exception"),
        ("/api/greetings/test?ex=403", 403, "just a test"),
        ("/api/greetings/test?ex=409", 400, "Demonstrate throwing exception at top level"),
        ("/api/greetings/test?ex=custom", 400, {"error": "non-standard-format"}),
        ("/api/timeout/test?ex=timeout", 408, "Flow timeout for 1000 ms"),
        ("/api/subflow/timeout/test", 408, "Flow timeout for 1000 ms"),
        ("/api/numeric-decision?decision=100", 500, "Task numeric.decision returned invalid decision (100)"),
        ("/api/fork-n-join/test?seq=100&exception=401", 401, "Simulated Exception"),
        ("/api/fork-n-join-flows/test?seq=100&exception=401", 401, "Simulated Exception"),
        ("/api/pipeline-exception/test?seq=100", 400, "just a test"),
    ],
)
def test_failed_flow_returns_status_and_message(send_http, url, status, message):
    reply = send_http(f"GET {url}")
    assert (reply.status, reply.body) == (status, make_error_body(status, message))


@pytest.mark.parametrize(
    ("url", "name", "value"),
    [
        ("/api/subflow/timeout/test", "x-catch", "caught-by-parent"),
        ("/api/subflow/retry/test", "x-retry", "exhausted"),
        ("/api/response/test?seq=100", "content-type", "application/json"),
    ],
)
def test_response_has_mapped_header(send_http, url, name, value):
    assert send_http(f"GET {url}").headers[name] == value


@pytest.mark.parametrize(
    ("number", "user", "error_message"),
    [
        *[(1, "12345", None), (1, None, "user is required.")],
        *[(2, "ABC", "user (ABC) < CCC"), (2, "Dfg", "user (Dfg) > DDD")],
        *[(3, None, None), (3, 123, "user (123) > 20"), (3, 5, "user (5) < 10"), (3, 10, None)],
        *[(4, 10.1, None), (4, 10.0, "user (10.0) < 10.01"), (4, 21.0, "user (21.0) > 20.02")],
        *[(5, True, None), (5, False, None), (5, None, None)],
    ],
)
def test_validate_plugin_accepts_or_rejects_input(send_http, number, user, error_message):
    request_body = {} if user is None else {"user": user}
    reply = send_http(f"POST /api/validation-{number}", request_body or None)
    expected = (
        (400, make_error_body(400, error_message))
        if error_message
        else (200, request_body | {"greeting": "hello world"})
    )
    assert (reply.status, reply.body) == expected


@pytest.mark.parametrize(
    ("url", "body", "expected"),
    [
        ("/api/validation-6", {"user": 12345}, {"user": True}),
        ("/api/validation-6", {"user": "12345"}, {"user": False}),
        ("/api/parse-date", {"date": "03/17/2026"}, {"ms": 1773705600000}),
        ("/api/parse-date-time", {"datetime": "03/17/2026 12:17:02"}, {"ms": 1773749822000}),
        ("/api/wildcard-conversion/test", {}, [{"user": "foo"}, {"user": "bar"}]),
        (
            "/api/string-util",
            {"text": "hello (test) world"},
            dict.fromkeys(("starts_with", "ends_with", "includes", "list_includes"), True)
            | dict.fromkeys(("not_starts_with", "not_ends_with", "not_includes", "list_not_includes"), False),
        ),
        (
            "/api/null-transport",
            {"number": None, "hello": "world"},
            dict.fromkeys(("number", "number2", "number3"))
            | {"hello": "world", "null_is_true": True, "null_is_false": False},
        ),
    ],
)
def test_post_returns_expected_body(send_http, url, body, expected):
    reply = send_http(f"POST {url}", body)
    assert (reply.status, reply.body) == (200, expected)


@pytest.mark.parametrize("url", ["/api/subflow/delay/test", "/api/subflow/delay-var/test?delay=1200"])
def test_delay_defers_sub_flow(app, driver, url):
    assert send_request(app, driver, f"GET {url}", timeout_ms=1100) is None
    driver.advance(101)
    assert driver.replies[-1].body == {"user": "test"}


def test_greetings_flow_maps_constants_properties_and_headers(send_http, echo_server):
    reply = send_http("GET /api/greetings/12345", headers={"X-Trace-Id": "1001"})
    body, original = reply.body, reply.body["original"]
    assert (reply.status, reply.headers["demo"], reply.headers["x-demo"]) == (
        201,
        "test-header",
        "test-header",
    )
    assert has_expected_fields(
        body,
        {
            **{"user": "12345", "name": "event-script-tests", "greeting": "hello world", "positive": True},
            **{"demo1": "ok", "demo2": "12345", "demo3": "greetings"},
        },
    )
    assert body["map1"] == {"hello": "world", "good": "day", "port": str(echo_server.server_port)}
    assert body["map2"] == {"test": "message", "direction": "right"}
    assert body["map3"] == {"hello": "world", "ping": "pong", "good": "day"}
    assert re.fullmatch("[0-9a-f]{32}", body["cid"])
    assert has_expected_fields(
        original,
        {
            **{"user_number": 12345, "long_number": 12345, "float_number": 12.345, "double_number": 12.345},
            **{"runtime_value1": "wonderful day", "runtime_value2": "new world"},
            **{"runtime_value3": "keep {this}/{ one } unchanged", "concat_string": "a b,c"},
            **{"boolean_value": True, "negate_value": False, "double_negate_value": True},
            **{"none_is_true": True, "none_is_false": False},
            **{"path": os.environ["PATH"], "trace_id": "1001", "flow_id": "greetings"},
        },
    ), original
    assert original["unique_id1"] != original["unique_id2"] == original["unique_id3"]


def test_correlation_id_comes_from_request_header(send_http):
    body = send_http(
        "GET /api/greetings/1", headers={"X-Correlation-Id": "c-1", "my_correlation_id": "other"}
    ).body
    assert body["cid"] == body["my_cid"] == "c-1"


def test_parent_flow_returns_sub_flow_response(send_http):
    reply = send_http("GET /api/parent-greeting/test")
    assert (reply.status, reply.headers["demo"], reply.headers["x-demo"]) == (
        201,
        "test-header",
        "test-header",
    )
    expected = {"user": "test", "name": "event-script-tests", "hello": "hello", "greeting": "hello world"}
    assert has_expected_fields(
        reply.body, expected | {"demo1": "ok", "demo2": "test", "demo3": "parent-greetings"}
    )
    assert has_expected_fields(
        reply.body["original"], {"long_number": 12345, "float_number": 12.345, "boolean_value": True}
    )


def test_body_field_replaces_function_body(send_http):
    pojo = {"user": "hello world", "sequence": 1, "key1": "A", "key2": "B"}
    reply = send_http("POST /api/body/test", {"pojoHolder": pojo}, {"User-Agent": "a-client"})
    assert reply.body == pojo
    assert has_expected_fields(reply.headers, {"x-sequence": "1", "x-tag": "AAA", "x-agent": "a-client"})


def test_headers_and_json_paths_are_mapped(send_http):
    rows = [{"world": "1", "test": "a"}, {"world": "2", "test": "b"}, {"world": "3", "test": "c"}]
    sent = {"hello": "world", "list": rows, "more": {"more": ["X", "Y", "Z"]}}
    assert send_http("POST /api/header/test", sent, {"accept": "application/json"}).body == {
        "x-flow-id": "header-and-json-path-test",
        "accept": "application/json",
        "body": "world",
        "list": {"world": ["1", "2", "3"], "test": ["a", "b", "c"]},
        "normalized1": rows,
        "normalized2": rows,
        "more": [row | {"more": more} for row, more in zip(rows, "XYZ", strict=True)],
        "map": {"hello": "world"},
        "updated_list_map": [{"test": 1}, {"test": 1}],
        "unique": ["AAA"],
        "default": 101,
        "something": "something",
    }


def test_flow_reads_event_headers_without_http(driver):
    headers = {"user-agent": "internal-flow", "accept": "application/json"}
    reply = driver.call("header-and-json-path-test", "k", {"hello": "world"}, headers)
    assert has_expected_fields(reply.body, headers | {"body": "world"})


def test_type_suffixes_convert_values(send_http):
    body, hello = send_http("GET /api/type/matching").body, b"hello world"
    encoded = base64.b64encode(hello).decode()
    source = body["source"]
    assert {decode_bytes(item) for item in (body["binary"], source["binary"], source["bytes"])} == {hello}
    assert (
        json.loads(body["json"])
        == json.loads(decode_bytes(body["bson"]))
        == {"b64": encoded, "text": "hello world"}
    )
    assert has_expected_fields(
        body,
        {
            **{"b64": encoded, "substring": "hello", "integer": 100, "long": 101},
            **{"float": 100.01, "double": 101.01},
            **dict.fromkeys(("positive", "boolean-text-true", "is-null", "null", "or"), True),
            **dict.fromkeys(("negative", "boolean-text", "has-file", "and"), False),
        },
    ), body
    expected = {
        "substring": "hello",
        "substring-2": "world",
        "no-change": "hello world",
        "text": "hello world",
    }
    assert has_expected_fields(source, expected | {"list_size": 3, "number_length": 4})


def decode_bytes(value):
    return value if isinstance(value, bytes) else base64.b64decode(value)


def test_type_plugins_convert_values(send_http):
    body = send_http("GET /api/pluggableFunctions/types").body
    assert has_expected_fields(
        body,
        {
            **{"string": "Hello", "integer": 256, "integer_convert": 256},
            **{"long": 2**63 - 1, "long_convert": 2**63 - 1, "float": 128.5, "float_convert": 128.5},
            **{"double": 256.75, "double_convert": 256.75, "arr_length": 5, "str_length": 5},
            **dict.fromkeys(("bool_true", "bool_convert", "or", "not", "positive_eq", "isNull"), True),
            **dict.fromkeys(("isNotNull", "greater_than_positive", "less_than_positive"), True),
            **dict.fromkeys(("bool_false", "and", "negative_eq"), False),
            **dict.fromkeys(("greater_than_negative", "less_than_negative"), False),
            **{"positive_ternary": "Hello", "negative_ternary": " World!", "concat": "Hello World!"},
            **{"substring_one": "World!", "substring_two": "World", "to_bytestring": "SGVsbG8="},
            **{"currentTime": "2026-01-01T00:00:00Z[UTC]", "ms": 1767225600000, "local": "2026-01-01 00:00"},
            **dict.fromkeys(("iso", "default_datetime"), "2026-01-01T00:00:00Z"),
        },
    ), body
    assert decode_bytes(body["to_b64_bytes"]) == b"Hello"
    assert str(uuid.UUID(body["uuid"])) == body["uuid"]


def test_file_rules_read_and_write_files(app, send_http):
    scratch, text = app.directory / "scratch", '{ "hello": "world" }\n'
    scratch.mkdir(exist_ok=True)
    (scratch / "temp-test-input.txt").write_text(text)
    reply = send_http("GET /api/file/vault")
    assert reply.body == {"json": {"hello": "world"}, "text": (app.directory / "files/hello.txt").read_text()}
    assert {file.name.removeprefix("temp-test-"): file.read_text() for file in scratch.glob("temp-*")} == {
        "output.txt": text,
        "match.txt": "true",
        "binary.txt": "binary",
        "list.json": '["hello","world"]',
    }


def test_resilience_backs_off_and_reroutes(send_http, driver):
    assert send_http("GET /api/resilience?exception=400").status == 400
    message = "Service temporarily not available - please try again in 2 seconds"
    assert send_http("GET /api/resilience?exception=400").body == make_error_body(503, message)
    assert send_http("GET /api/resilience?exception=400").body["message"].startswith(message[:30])
    driver.advance("2s")
    for status in (401, 403):
        reply = send_http(f"GET /api/resilience?exception={status}")
        assert (reply.status, reply.body) == (200, {"path": "alternative"})


@pytest.mark.parametrize("url", ["/api/ext/state/test", "/api/ext/state/flow/test"])
def test_external_state_is_stored_and_read_back(send_http, url):
    functions.STORES.clear()
    assert send_http(f"PUT {url}", {"hello": "world"}, TRACED).body == {"hello": "world"}
    assert send_http("GET /api/ext/state/test", None, TRACED).body == {
        "user": "test",
        "payload": {"hello": "world"},
    }
    assert functions.STORES[TRACE].keys() == {"/A12/user", "/A12/body"}


def test_dynamic_fork_runs_one_branch_per_item(send_http):
    body = send_http("GET /api/fork-n-join-with-dynamic-model/test?seq=100", None, TRACED).body
    items = ["one", "two", "three", "four", "five"]
    assert has_expected_fields(body, PERSON | {"key1": "hello-world-one", "key2": "hello-world-two"})
    assert body["serialized"] == body["parent_items"] == functions.STORES[TRACE]["append"] == items
    assert body["indexes"] == body["parent_indexes"] == [0, 1, 2, 3, 4]


def test_for_loop_iterates_single_step(send_http):
    # The upstream test replaces this step's no.op with a function that converts the item to upper case.
    body = send_http("GET /api/for-loop-single/test?seq=100").body
    last = {"n": 2, "data": PERSON, "item": "item3"}
    assert has_expected_fields(body, {"data": PERSON, "n": 3, "formula": "x -> y"})
    assert (body["latest"], body["items"]) == (["x", "y", "z", last], ["a", "b -> x(b)", "c", last])


def test_http_client_sends_body_query_and_trace_headers(send_http):
    received = send_http("POST /api/http/client/by/config/test", {"hello": "world"}, TRACED).body
    assert has_expected_fields(
        received, {"path": "/api/echo/test", "query": {"hello": "world"}, "body": {"hello": "world"}}
    )
    expected = {"authorization": "Bearer demo123", "user-agent": "async-http-client", "x-trace-id": TRACE}
    assert has_expected_fields(
        received["headers"], expected | dict.fromkeys(("accept", "content-type"), "application/json")
    )
    assert TRACE in received["headers"]["traceparent"]


def test_sink_sends_http_request_after_response(send_http, echo_server, driver):
    assert send_http("POST /api/http/sink/trace", {"hello": "sink"}, TRACED).body == "accepted"
    received = echo_server.requests[-1]
    assert (received["path"], received["body"]) == ("/api/trace/recorder", {"hello": "sink"})
    assert received["headers"]["x-trace-id"] == TRACE and TRACE in received["headers"]["traceparent"]
    assert not driver.dead_letters


def test_autostart_calls_configured_task(driver):
    driver.advance(1)
    assert "my.first.task" in [entry["step"] for entry in driver.history if entry["kind"] == "call"]


def test_dynamic_target_cannot_be_reserved_key(driver):
    message = driver.call("dynamic-reserved-key", "k", {"hello": "world"}).body["message"]
    assert "reserved state-machine key" in message and "model.none" in message


FULLY_LOADED = {"parser-test-7", "parser-test-19", "parser-test-ttl-0", "dynamic-reserved-key"}
PARTIALLY_LOADED = {f"parser-test-{number}" for number in (23, *range(25, 33))}


def test_each_file_is_loaded_or_rejected_like_upstream(app):
    flows = {flow.location.file: flow for flow in app.version.program.flows if "#" not in flow.id}
    invalid_files = {
        item.location.file for item in app.findings if item.code in ("invalid_flow", "invalid_task")
    }
    verdicts = {}
    for file in [*app.directory.glob("parser-flows/*"), *app.directory.glob("flows/**/*.yml")]:
        name = file.relative_to(app.directory).as_posix()
        declared_tasks = (yaml.safe_load(file.read_text()) or {}).get("tasks")
        steps = [op for op in flows[name].ops if isinstance(op, Step)] if name in flows else None
        verdict = (
            "refused" if steps is None else "whole" if len(steps) == len(declared_tasks) else "loses a task"
        )
        verdicts.setdefault(verdict, set()).add(file.stem)
        assert (name in invalid_files) == (verdict != "whole" and file.stem != "sample"), name
    runtime = {file.stem for file in app.directory.glob("flows/**/*.yml")} - {"sample"}
    assert (len(runtime), verdicts["whole"], verdicts["loses a task"]) == (
        61,
        runtime | FULLY_LOADED,
        PARTIALLY_LOADED,
    )
    assert len(verdicts["refused"] - {"sample"}) == 27
