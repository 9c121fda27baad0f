"""Tests of rest.yaml endpoints and Kafka flow adapter bindings, without a broker."""

import pytest

from streamflow import ActivityError, activity
from streamflow.errors import DefinitionError
from tests.eventscript.apps import get_findings, make_flow, make_mapping_flow, make_task, send_request


def make_endpoint(url="/api/{id}", **fields):
    return {"service": "http.flow.adapter", "flow": "main", "url": url, "methods": ["POST"], **fields}


@activity("guard")
def authenticate_request(body, ctx):
    ctx.reply(headers={"user": "ada"})
    return body["headers"].get("authorization") == "yes"


@activity("work")
def echo_or_fail(body, ctx):
    if ctx.headers.get("kind") == "bad":
        raise ActivityError("simulated failure: header kind is bad", 503)
    return body


def test_http_request_is_mapped_to_flow_input(load_app):
    app = load_app(
        make_mapping_flow("input -> *"),
        files={"rest.yaml": {"rest": [make_endpoint("/api/{id}?q=_", timeout="5s")]}},
    )
    assert send_request(app, app.driver(), "POST /api/7?q=1", [1], {"Cookie": "a=b"}).body == {
        **{
            "body": [1],
            "header": {"cookie": "a=b", "x-flow-id": "main"},
            "cookie": {"a": "b"},
            "session": {},
        },
        **{"path_parameter": {"id": "7"}, "query": {"q": "1"}, "method": "POST", "uri": "/api/7"},
        **{"ip": "127.0.0.1", "ttl": 5000},
    }


def test_endpoint_timeout_sets_ttl_and_x_ttl_header_overrides_it(load_app):
    endpoints = [make_endpoint("/a", timeout="5s"), make_endpoint("/b/*", timeout="2m")]
    app = load_app(
        make_mapping_flow(output=["model.ttl -> output.body"]), files={"rest.yaml": {"rest": endpoints}}
    )
    driver = app.driver()
    assert [send_request(app, driver, f"POST {url}").body for url in ("/a", "/b/c")] == [5000, 120_000]
    assert send_request(app, driver, "POST /a", headers={"X-TTL": "1500"}).body == 2000
    assert driver.call("main", "k", {}).body == 30_000
    assert [event.type for event in driver.events] == ["main.completed"] * 4


def test_authentication_rejects_with_401_or_sets_session(load_app):
    files = {"rest.yaml": {"rest": [make_endpoint(authentication="guard")]}}
    app = load_app(
        make_mapping_flow("input.session.user -> user", "input.path_parameter.id -> id"),
        files=files,
        activities=[authenticate_request],
    )
    driver = app.driver()
    rejected_reply = send_request(app, driver, "POST /api/1", headers={"authorization": "no"})
    assert (rejected_reply.status, rejected_reply.body["message"]) == (401, "Unauthorized")
    assert "map" not in [entry["step"] for entry in driver.history]
    assert send_request(app, driver, "POST /api/1", headers={"authorization": "yes"}).body == {
        "user": "ada",
        "id": "1",
    }


def test_endpoint_service_can_be_an_activity(load_app):
    files = {"rest.yaml": {"rest": [{"service": "work", "url": "/w/{id}", "methods": ["GET"]}]}}
    app = load_app(make_mapping_flow(), files=files, activities=[echo_or_fail])
    body = send_request(app, app.driver(), "GET /w/1?q=2").body
    assert (body["method"], body["parameters"]) == ("GET", {"path": {"id": "1"}, "query": {"q": "2"}})


def test_cors_and_header_transforms_are_applied(load_app):
    rest = {
        "rest": [make_endpoint(cors="c", headers="h")],
        "cors": [
            {
                "id": "c",
                "options": ["Access-Control-Max-Age: 60"],
                "headers": ["Access-Control-Allow-Origin: *"],
            }
        ],
        "headers": [
            {"id": "h", "request": {"keep": ["A"], "add": ["B: 2"]}, "response": {"drop": ["X-Flow-Id"]}}
        ],
    }
    app = load_app(make_mapping_flow(output=["input.header -> output.header"]), files={"rest.yaml": rest})
    reply = send_request(app, app.driver(), "POST /api/1", headers={"a": "1", "c": "3"})
    assert reply.headers == {"a": "1", "b": "2", "access-control-allow-origin": "*"}
    assert send_request(app, app.driver(), "OPTIONS /api/1").headers == {"access-control-max-age": "60"}


@pytest.mark.parametrize(
    "invalid_fields",
    [{"url": "api"}, {"url": "/a/{other}"}, {"methods": ["SEND"]}, {"timeout": "soon"}, {"cors": "none"}],
)
def test_invalid_endpoint_is_reported_and_not_served(load_app, invalid_fields):
    app = load_app(
        make_mapping_flow(),
        files={"rest.yaml": {"rest": [make_endpoint("/a/{id}"), make_endpoint() | invalid_fields]}},
    )
    assert [code for code, _ in get_findings(app, "error")] == ["invalid_endpoint"]
    assert [served.path for served in app.version.program.endpoints] == ["/a/{id}"]


@pytest.fixture
def load_bound_app(load_app):
    def load_with_bindings(*bindings, flows=()):
        properties = {"yaml.kafka.flow.adapter": "classpath:/adapter.yaml"}
        return load_app(
            *flows,
            files={"adapter.yaml": {"consumer": list(bindings)}},
            properties=properties,
            activities=[echo_or_fail],
        )

    return load_with_bindings


def make_publishing_flow(name, *rules):
    rules = [f"text({name}) -> header.topic", *(rules or ["input.body -> *"])]
    return make_flow(make_task("publish", process="simple.kafka.notification", input=rules), id=name)


@pytest.mark.parametrize(
    ("headers", "value", "target"),
    [
        ({"Kind": "return-1"}, b'{"tier": "gold"}', "returns"),
        ({"kind": "a.return-1"}, b'{"tier": "gold"}', "gold"),
        ({}, b'[{"id": "x-12"}]', "lists"),
        ({}, b'[{"id": "x-12b"}]', "rest"),
        ({}, b'{"tier": 1}', "rest"),
        ({}, b'{"tier": "gold"', "rest"),
    ],
)
def test_first_matching_route_is_selected(load_bound_app, headers, value, target):
    routes = [
        "default -> flow://rest",
        "input.header.kind(return-*) -> flow://returns",
        "input.body.tier(gold) -> flow://gold",
        r"input.body[0].id(regex: x-\d+) -> flow://lists",
    ]
    flows = map(make_publishing_flow, ("returns", "gold", "lists", "rest"))
    driver = load_bound_app({"topic": "in", "serializer": "json", "flows": routes}, flows=flows).driver()
    assert driver.send("in", "k", value, headers=headers) == []
    assert [record.topic for record in driver.records] == [target]


def test_record_exposes_bytes_and_metadata_and_propagates_correlation_id(load_bound_app):
    rules = ["f:text(input.body) -> text", "input.metadata.key -> key", "input.metadata.timestamp -> at"]
    relay = make_publishing_flow("out", *rules, "int(2) -> header.partition", "input.header.h -> header.h")
    driver = load_bound_app(
        {"topic": "in", "flow": "out", "correlation.id.header": "X-Id"}, flows=[relay]
    ).driver()
    driver.send("in", "k", b"not json", headers={"X-Id": "c-1", "h": "1"})
    (record,) = driver.records
    assert record.value == b'{"text":"not json","key":"k","at":%d}' % driver.now
    assert (record.key, record.partition, record.headers) == (b"k", 2, {"cid": b"c-1", "h": b"1"})


def test_topic_with_same_name_as_flow_triggers_it_once(load_bound_app):
    app = load_bound_app({"topic": "orders", "flow": "orders"}, flows=[make_publishing_flow("orders")])
    events = app.version.program.events
    assert events["orders"].internal and events["orders#record"].topic == "orders"
    driver = app.driver()
    driver.send("orders#record", "k", b"1")
    assert [record.value for record in driver.records] == [b"1"]


@pytest.mark.parametrize("dead_topic", [{"dlq-topic": "dead"}, {}])
def test_failed_record_is_dead_lettered_after_four_attempts(load_bound_app, dead_topic):
    driver = load_bound_app(
        {"topic": "in", "flows": ["default -> task://work"], **dead_topic}, flows=[make_mapping_flow()]
    ).driver()
    start_ms = driver.now
    driver.send("in", "k", b"\xff", headers={"kind": "bad"})
    driver.advance("1m")
    assert [entry["time"] - start_ms for entry in driver.history if entry["kind"] == "call"] == [
        0,
        500,
        1000,
        1500,
    ]
    if dead_topic:
        (record,) = driver.records
        assert (record.topic, record.value, driver.dead_letters) == ("dead", b"\xff", [])
        assert record.headers == {
            "kind": b"bad",
            "dlq.origin.topic": b"in",
            "dlq.error": b"simulated failure: header kind is bad",
        }
    else:
        (dead_letter,) = driver.dead_letters
        assert (dead_letter.type, dead_letter.value, dead_letter.message) == (
            "in",
            b"\xff",
            "simulated failure: header kind is bad",
        )
        assert dict(dead_letter.headers) == {"kind": b"bad"}


def test_record_for_skipped_flow_is_dead_lettered(load_bound_app):
    driver = load_bound_app(
        {"topic": "in", "flow": "main"}, flows=[make_flow(make_task("a", "sink"))]
    ).driver()
    driver.send("in", "k", b"x")
    assert [(dead_letter.reason, dead_letter.value) for dead_letter in driver.dead_letters] == [
        ("flow_not_loaded", b"x")
    ]


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ({"flow": "main"}, "either topic or topic-pattern"),
        ({"topic": "in", "flow": "other"}, 'undefined flow "other"'),
        ({"topic": "in", "flows": ["input.header.a(b) -> flow://main"]}, "default"),
        ({"topic": "in", "flows": ["input.header.a(regex: [) -> flow://main"]}, "regular expression"),
        ({"topic-pattern": "in.*", "flow": "main"}, "has no group"),
        (
            {"topic-pattern": "in.*", "group": "g", "flow": "main", "dlq-topic": "in.dead"},
            "its own dlq-topic",
        ),
        ({"topic": "in", "flow": "main", "schema.enabled": True}, "not supported"),
    ],
)
def test_invalid_binding_blocks_startup(load_bound_app, binding, message):
    with pytest.raises(DefinitionError, match=message):
        load_bound_app(binding, flows=[make_mapping_flow()])


def test_publish_without_topic_invokes_exception_handler(load_app):
    handler = make_task("handler", input=["error.message -> *"], output=["result -> output.body"])
    app = load_app(
        make_flow(make_task("a", process="simple.kafka.notification"), handler, exception="handler")
    )
    assert app.driver().send("main", "k", {})[0].data == "Missing 'topic' header"


@pytest.mark.parametrize("first", [{}, {"delay": 1000}])
def test_bound_flow_times_out_after_early_response(load_bound_app, first):
    respond = make_task("respond", "response", next=["poll"], **first)
    poll = make_task("poll", "sequential", next=["poll"], delay=1000)
    driver = load_bound_app(
        {"topic": "in", "flow": "main"}, flows=[make_flow(respond, poll, make_task("never"))]
    ).driver()
    driver.send("in", "k", b"x")
    driver.advance("29s")
    driver.restart()
    assert len(driver.state("k")["runs"]) == 1 and not driver.dead_letters
    driver.advance("3s")
    assert driver.state("k")["runs"] == []
    assert [(dead_letter.reason, dead_letter.message) for dead_letter in driver.dead_letters] == [
        ("failed_after_response", "main failed after it had responded: Flow timeout for 30000 ms")
    ]


def test_call_to_skipped_flow_returns_500(load_app):
    app = load_app(make_flow(make_task("a", "sink")), files={"rest.yaml": {"rest": [make_endpoint()]}})
    driver = app.driver()
    for reply in (driver.call("main", "k", {}), send_request(app, driver, "POST /api/7")):
        assert (reply.status, reply.body["message"]) == (500, "Flow main not found")
