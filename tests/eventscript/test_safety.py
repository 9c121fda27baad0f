"""Tests that run-time data cannot inject rule syntax, paths or hosts, and that secrets are not persisted."""

import pytest

from streamflow import activity
from streamflow.languages.eventscript.http_client import is_host_allowed
from tests.eventscript.apps import (
    get_findings,
    make_flow,
    make_mapping_flow,
    make_task,
    run_to_failure,
    run_to_result,
)

COPY_X_RULE = "input.body.x -> model.x"


def test_substituted_data_adds_no_argument_or_segment(load_app):
    text = "a), classpath(text:/note.txt), text(b"
    app = load_app(
        make_mapping_flow(COPY_X_RULE, "f:concat(text({model.x}), text(!)) -> v", "int(1) -> w.{model.x}"),
        files={"note.txt": "n"},
    )
    assert run_to_result(app, {"x": text}) == {"v": f"{text}!", "w": {text: 1}}


def test_substituted_data_stays_one_value_in_a_json_path(load_app):
    app = load_app(
        make_mapping_flow(
            COPY_X_RULE,
            "$.input.body.l[?(@.k == '{model.x}')] -> a",
            "$.input.body.l[?(@.k == {model.x})] -> b",
        )
    )
    for text in ("z' || @.k != '", "0 || @.k", 'z\\" || "'):
        assert run_to_result(app, {"x": text, "l": [{"k": "a"}, {"k": text}]}) == {
            n: [{"k": text}] for n in "ab"
        }


@pytest.mark.parametrize("key", ["cid", "none", "parent"])
def test_data_cannot_name_a_reserved_key(load_app, key):
    assert (
        f"'model.{key}'"
        in run_to_failure(load_app(make_mapping_flow(COPY_X_RULE, "int(1) -> model.{model.x}")), {"x": key})[
            "message"
        ]
    )


@pytest.mark.parametrize("index", ["model.x", "{model.x}"])
def test_indices_are_capped(load_app, index):
    app = load_app(
        make_mapping_flow(COPY_X_RULE, f"int(1) -> l[{index}]"), properties={"max.model.array.size": 3}
    )
    assert run_to_result(app, {"x": 3}) == {"l": [None, None, None, 1]}
    assert "index 4 that exceeds max.model.array.size (3)" in run_to_failure(app, {"x": 4})["message"]
    assert "negative index -1" in run_to_failure(app, {"x": -1})["message"]


def test_a_literal_index_is_capped(load_app):
    assert (
        "must be from 0 to max.model.array.size (1000)"
        in get_findings(load_app(make_mapping_flow("int(1) -> l[1001]")), "error")[0][1]
    )


def test_exponentially_growing_value_fails_its_run(load_app):
    loop = {"statement": "for (model.n = 0; model.n < 90; model.n++)"}
    start = make_task(
        "start", "pipeline", output=["text(x) -> model.l[]"], pipeline=["grow"], loop=loop, next=["done"]
    )
    grow = make_task(
        "grow", "sink", input=["model.l -> l[]", "model.l -> l[]"], output=["result.l -> model.l"]
    )
    assert (
        "limit"
        in run_to_failure(
            load_app(make_flow(start, grow, make_task("done", input=["f:text(model.l) -> t"])))
        )["message"]
    )


def test_file_paths_are_confined_to_configured_directories(load_app, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "out/link").symlink_to(tmp_path / "private.txt")
    reader = make_mapping_flow(COPY_X_RULE, "file(text:/srv/out/{model.x}) -> v", id="read")
    writer = make_mapping_flow(COPY_X_RULE, output=["text(new) -> file(/srv/out/{model.x})"], id="write")
    app = load_app(reader, writer, files=None)
    assert run_to_result(app, {"x": "a"}, event="write") is None
    assert (tmp_path / ".streamflow/files/srv/out/a").read_text() == "new"

    (tmp_path / "streamflow.yaml").write_text("eventscript: {files: {/srv/out: out}}")
    app = load_app(reader, writer, make_mapping_flow("file(/elsewhere/a) -> v"))
    run_to_result(app, {"x": "sub/b"}, event="write")
    assert run_to_result(app, {"x": "sub/b"}, event="read") == {"v": "new"}
    for name in ("../private.txt", "link", "sub/../../private.txt"):
        for event in ("read", "write"):
            assert run_to_failure(app, {"x": name}, event=event)["code"] == "403"
    assert (tmp_path / "private.txt").read_text() == "private"
    assert run_to_failure(app)["code"] == "403" and get_findings(app, "error")[0][0] == "confined_file"


def test_classpath_is_confined_to_directory_in_rule(load_app):
    files = {"texts/a.json": "[1]", "texts/b.json": "[1", "texts/.hidden": "h", "note.txt": "n"}
    anywhere = make_mapping_flow(COPY_X_RULE, "classpath(text:/{model.x}) -> v", id="anywhere")
    app = load_app(
        make_mapping_flow(COPY_X_RULE, "classpath(json:/texts/{model.x}) -> v"), anywhere, files=files
    )
    assert [run_to_result(app, {"x": name}) for name in ("a.json", "b.json", "c.json")] == [
        {"v": [1]},
        {"v": "[1"},
        {},
    ]
    assert {run_to_failure(app, {"x": name})["code"] for name in ("../note.txt", ".hidden")} == {"403"}
    assert run_to_failure(app, {"x": "note.txt"}, event="anywhere")["code"] == "403"


def test_replay_neither_reads_nor_writes_files(load_app, tmp_path):
    rules = ["file(text:/in) -> model.v", "f:uuid() -> model.id", "f:now() -> model.at"]
    first = make_task("a", "sequential", input=rules, output=["model.v -> file(append:/log)"], next=["b"])
    last = make_task("b", output=["model.v -> output.body"], delay=100)
    driver = load_app(make_flow(first, last), files={".streamflow/files/in": "one"}).driver()
    driver.send("main", "k", {})
    (tmp_path / ".streamflow/files/in").write_text("two")
    driver.restart()
    assert driver.advance("1s")[0].data == "one" == (tmp_path / ".streamflow/files/log").read_text()


def make_http_flow(*rules):
    rules = ["input.body.host -> host", "input.body.url -> url", *rules]
    return make_flow(
        make_task("get", process="async.http.request", input=rules, output=["result -> output.body"])
    )


def test_http_reaches_only_declared_hosts(load_app, echo_server):
    host = f"http://127.0.0.1:{echo_server.server_port}"
    error = run_to_failure(load_app(make_http_flow(), hosts=["127.0.0.1"]), {"host": host})
    assert error["code"] == "403" and not echo_server.requests
    app = load_app(
        make_http_flow("input.body.id -> parameters.path.id"), hosts=[f"127.0.0.1:{echo_server.server_port}"]
    )
    assert (
        run_to_result(app, {"host": host, "url": "/items/{id}", "id": "a/b?c"})["path"] == "/items/a%2Fb%3Fc"
    )
    assert run_to_failure(app, {"host": host, "url": "/items/{id}", "id": ".."})["code"] == "400"
    assert run_to_failure(app, {"host": host, "url": "/?status=404"})["code"] == "404"
    echo_server.requests.clear()
    run_to_result(app, {"host": host, "url": "/moved?status=302&location=/next"})
    assert [received["path"] for received in echo_server.requests] == ["/moved"]


@pytest.mark.parametrize(
    ("origin", "is_allowed"),
    [
        *[
            ("https://API.example.test", True),
            ("http://a.shop.test:80/", True),
            ("https://secure.test", True),
        ],
        *[
            ("https://api.example.test:8443", False),
            ("http://secure.test", False),
            ("https://shop.test", False),
        ],
        *[("https://api.example.test@other.test", False), ("https://api.example.test/x", False)],
        *[("ftp://api.example.test:80", False), ("api.example.test", False)],
    ],
)
def test_origin_is_matched_against_host_patterns(origin, is_allowed):
    assert is_host_allowed(origin, ["api.example.test", "*.shop.test", "https://secure.test"]) == is_allowed


def test_in_flight_post_is_not_repeated(load_app):
    for method, repeated in (("GET", True), ("POST", False)):
        driver = load_app(make_http_flow(f"text({method}) -> method")).driver(call=lambda _: None)
        driver.send("main", "k", {})
        driver.restart()
        assert bool(driver.pending) == repeated


def get_persisted_bytes(app, driver):
    return (
        app.version.packed
        + repr([driver.history, driver.events, driver.dead_letters, driver.log.journals[0].entries]).encode()
    )


@pytest.mark.parametrize("name", ["SHOP_TOKEN", "ANYTHING"])
def test_secret_is_passed_to_activity_and_never_persisted(load_app, monkeypatch, name):
    monkeypatch.setenv(name, "s3cr3t, (really) -> yes")
    received = []

    @activity("use")
    def record_arguments(body, ctx):
        received.append((body, ctx.headers["authorization"]))
        return body

    keep = make_task("keep", "sequential", output=[f"text(${{{name}:none}}) -> model.t"], next=["use"])
    rules = [
        "text(Bearer {model.t}) -> header.authorization",
        "map(shop) -> shop",
        "f:concat(model.t, int(1)) -> c",
    ]
    last = make_task("use", process="use", input=rules, output=["result -> output.body"])
    app = load_app(
        make_flow(keep, last), activities=[record_arguments], properties={"shop.login": f"${{{name}}}"}
    )
    driver = app.driver()
    driver.send("main", "k", {})
    value = "s3cr3t, (really) -> yes"
    assert received == [({"shop": {"login": value}, "c": f"{value}1"}, f"Bearer {value}")]
    assert b"s3cr3t" not in get_persisted_bytes(app, driver) and not app.findings


@pytest.mark.parametrize(
    ("flow_document", "expected"),
    [
        (make_mapping_flow("int(${PIN}) -> v"), {"v": 918273}),
        (make_mapping_flow("text(${PIN}) -> model.p", "f:eq(model.p, text(918273)) -> v"), {"v": True}),
        (make_mapping_flow("map(partner.pin) -> v"), {"v": "918273"}),
        (make_mapping_flow("model.ttl -> v", ttl="${PIN}"), {"v": 918_273_000}),
    ],
)
def test_inspected_variable_is_persisted_only_if_public(load_app, monkeypatch, flow_document, expected):
    monkeypatch.setenv("PIN", "918273")
    app = load_app(flow_document, properties={"partner.pin": "${PIN}"})
    driver = app.driver()
    assert not driver.send("main", "k", {})
    assert [dead_letter.reason for dead_letter in driver.dead_letters] == ["flow_not_loaded"]
    assert [(finding.code, "public: [PIN]" in finding.hint) for finding in app.findings] == [
        ("invalid_flow", True)
    ]
    assert b"918273" not in app.version.packed.replace(b"text(918273)", b"")

    app = load_app(flow_document, properties={"partner.pin": "${PIN}"}, public=["PIN"])
    assert run_to_result(app) == expected and not app.findings


@pytest.mark.parametrize(
    ("flow_document", "code"),
    [
        (make_mapping_flow("int(${DB_PASSWORD}) -> n"), "invalid_task"),
        (make_mapping_flow(ttl="${DB_PASSWORD}"), "invalid_flow"),
        (make_mapping_flow(output=["text(${DB_PASSWORD}) -> output.body"]), "exposed_secret"),
        (make_mapping_flow(output=["text(${DB_URL}) -> output.body"]), "exposed_secret"),
        (make_mapping_flow("f:length(text(${DB_PASSWORD})) -> n"), None),
        (make_mapping_flow(COPY_X_RULE, "map({model.x}) -> v"), None),
    ],
)
def test_a_flow_cannot_read_a_secret(load_app, monkeypatch, flow_document, code):
    monkeypatch.setenv("DB_PASSWORD", "918273")
    monkeypatch.setenv("DB_URL", "postgres://me:918273@db/shop")
    app = load_app(flow_document, properties={"db": "${DB_PASSWORD}"})
    driver = app.driver()
    events = driver.send("main", "k", {"x": "db"})
    assert (
        [finding for finding, _ in get_findings(app, "error")] == [code]
        if code
        else "secret" in events[0].data["message"]
    )
    assert b"918273" not in get_persisted_bytes(app, driver) + repr(app.findings).encode()


def test_a_secret_in_a_property_file_is_not_stored(load_app):
    received = []
    use = activity("use")(lambda body: received.append(body))
    rules = ["text(${db.password}) -> password", "map(db) -> db"]
    files = {"application.properties": "db.user=shop\ndb.password=hunter22\n"}
    app = load_app(make_flow(make_task("use", process="use", input=rules)), activities=[use], files=files)
    driver = app.driver()
    driver.send("main", "k", {})
    assert received == [{"password": "hunter22", "db": {"user": "shop", "password": "hunter22"}}]
    assert b"hunter22" not in get_persisted_bytes(app, driver)
