"""Tests of input and output mapping rules."""

import copy
import random

import pytest

from streamflow import activity
from streamflow.program import ops
from tests.eventscript.apps import (
    get_findings,
    make_flow,
    make_mapping_flow,
    make_task,
    run_to_failure,
    run_to_result,
)

ORDER = {
    "id": 7,
    "none": None,
    "lines": [{"sku": "a", "n": 1}, {"sku": "it's", "n": 5}],
    "to": {"city": "Oslo"},
}


@pytest.mark.parametrize(
    ("rules", "body"),
    [
        (["text( a, b ) -> v"], {"v": " a, b "}),
        (["text(a -> b) -> v", "text() -> w"], {"v": "a -> b", "w": ""}),
        (["int(12.9) -> a", "int(x) -> b", "int(3000000000) -> c"], {"a": 12, "b": -1, "c": -1}),
        (["long(3000000000) -> a", "double(x) -> b"], {"a": 3_000_000_000, "b": -1.0}),
        (["float(0.123456789) -> a", "boolean(TRUE) -> b"], {"a": 0.12345679, "b": True}),
        (["map(a=1, b = two, c) -> v"], {"v": {"a": "1", "b": "two", "c": ""}}),
        (["input.body.lines[1].n -> a.b[2].c"], {"a": {"b": [None, None, {"c": 5}]}}),
        (["input.body.id -> v[]", "text(x) -> v[]"], {"v": [7, "x"]}),
        (["input.body.none -> a", "input.body.missing -> b.c"], {"a": None}),
        (["int(1) -> a", "input.body.missing -> a"], {"a": 1}),
        (["int(1) -> model.a", "model.a -> old", "model.none -> model.a", "model.a -> new"], {"old": 1}),
        (["input.body.lines -> model.l", "model.none -> model.l[0]", "model.l[1].n -> n"], {"n": 5}),
        (["input.body.id -> model.id -> id", "model.id -> again"], {"id": 7, "again": 7}),
        (["int(1) -> model.i", "input.body.lines[model.i].n -> v[model.i]"], {"v": [None, 5]}),
        (["int(-1) -> model.i", "input.body.lines[{model.i}] -> v"], {}),
        (["text(city) -> model.k", "input.body.to.{model.k} -> my_{model.k}"], {"my_city": "Oslo"}),
        (["input.body.to -> model.m", "text({model.m} {other}) -> v"], {"v": "null {other}"}),
        (["double(1e10) -> model.d", "text({model.d}) -> v"], {"v": "1.0E10"}),
        (["text(4) -> model.n", "int({model.n}2) -> v", "map(k={model.n}) -> m"], {"v": 42, "m": {"k": "4"}}),
        (["int(1) -> a", "input.body.to -> *", "int(2) -> b"], {"city": "Oslo", "b": 2}),
        (["int(1) -> a", "input.body.id -> *", "int(2) -> b"], 7),
        (["input.body.id -> *", "input.body.to -> *"], {"city": "Oslo"}),
        (["map(a=1) -> *", "int(2) -> b"], {"a": "1"}),
        (["int(1) -> a", "input.body.missing -> *"], {"a": 1}),
        (["$.input.body.lines[*].n -> v", "$.input.body.to.city -> w"], {"v": [1, 5], "w": "Oslo"}),
        (["$.input.body.lines[?(@.n > 9)] -> v", "$.input.body.missing[*] -> w"], {"v": []}),
        (["$.input.body.lines.length() -> v", "$.input.body.lines[-1].n -> w"], {"v": 2, "w": 5}),
        (
            ["int(2) -> model.n", "$.input.body.lines[?(@.n > $.model.n)].n -> v", "$..city -> w"],
            {"v": [5], "w": ["Oslo"]},
        ),
        (["text(it's) -> model.s", "$.input.body.lines[?(@.sku == '{model.s}')].n -> v"], {"v": [5]}),
        (["text(to) -> model.k", "$.input.body.{model.k}.city -> v"], {"v": "Oslo"}),
        (
            ["model.flow -> flow", "model.ttl -> ttl", "input.ttl -> t"],
            {"flow": "main", "ttl": 30000, "t": 30000},
        ),
        (["text(flow) -> model.k", "model.{model.k} -> v"], {"v": "main"}),
        (["input.metadata.key -> v"], {"v": "k"}),
        (["input -> model.all", "model.all.body.id -> v"], {"v": 7}),
        (["f:isNull(f:uuid()) -> v"], {"v": True}),
        (["boolean(true) -> model.a", "!model.a -> v", "model.a:and(model.a) -> w"], {"v": False, "w": True}),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_input_rules_build_function_body(load_app, rules, body):
    assert run_to_result(load_app(make_mapping_flow(*rules)), ORDER) == body


@pytest.mark.parametrize(
    ("rules", "body"),
    [
        (["int(1) -> output.body.a.b", "result.missing -> output.body.a.b"], {"a": {}}),
        (["result.missing -> output.body.a"], None),
        (
            ["result -> output.body", "result.missing -> output.body.id", "result.id -> output.body.was"],
            {"was": 7},
        ),
        (["int(1) -> output.body.a", "map(no.such.property) -> output.body.a"], {"a": 1}),
        (["int(1) -> output.body.a", "f:add(output.body.a, int(1)) -> output.body.b"], {"a": 1, "b": 2}),
        (
            ["status -> output.body.status", "header -> output.body.header"],
            {"status": 200, "header": {"x.y": "7"}},
        ),
        (["text(20000) -> output.status", "result.id -> output.body"], 7),
    ],
)
def test_output_rules_build_response_body(load_app, rules, body):
    app = load_app(make_mapping_flow("input.body.id -> id", "input.body.id -> header.x.y", output=rules))
    assert run_to_result(app, ORDER) == body


def test_output_is_scoped_to_one_task(load_app):
    first = make_task(
        "first", "sequential", output=["int(1) -> output.body.a", "int(500) -> output.status"], next=["last"]
    )
    assert run_to_result(
        load_app(make_flow(first, make_task("last", output=["int(2) -> output.body.b"])))
    ) == {"b": 2}


def test_input_rules_lowercase_a_header_name(load_app):
    app = load_app(make_mapping_flow("input.header.X-Kind -> kind", "input.header -> all"))
    assert run_to_result(app, headers={"x-kind": "a"}) == {"kind": "a", "all": {"x-kind": "a"}}


def test_mapping_error_bypasses_exception_handlers(load_app):
    handler = make_task("handler", output=["text(handled) -> output.body"])
    app = load_app(
        make_flow(
            make_task("map", input=["f:div(int(1), input.body.n) -> unused"]), handler, exception="handler"
        )
    )
    message = "Dividing the input would cause Division By Zero"
    assert run_to_failure(app, {"n": 0}) == {"code": "400", "message": message, "step": "map"}


def test_properties_are_merged_and_expanded(load_app):
    files = {
        "application.properties": "\ufeff# limits\r\nlimit.low = 1\r\nregion: ${zone}-1\r\nzone=us\r\n",
        "application.yml": {"limit": {"high": 9}, "zone": "eu"},
    }
    rules = ["map(limit) -> limit", "text(${region} ${unset:x}) -> region", "input.body.k -> model.k"]
    app = load_app(make_mapping_flow(*rules, "map(limit.{model.k}) -> picked"), files=files)
    assert run_to_result(app, {"k": "high"}) == {
        "limit": {"low": "1", "high": 9},
        "region": "eu-1 x",
        "picked": 9,
    }


def test_set_config_is_visible_to_all_keys_after_restart(load_app):
    setter = make_mapping_flow("f:setConfig(text(rate), input.body.rate) -> done", id="set")
    driver = load_app(setter, make_mapping_flow("map(rate) -> rate"), properties={"rate": 1}).driver(shards=3)
    assert driver.send("main", "a", {})[0].data == {"rate": 1}
    driver.send("set", "b", {"rate": 2})
    driver.restart()
    assert [driver.send("main", key, {})[0].data for key in "cdef"] == [{"rate": "2"}] * 4


def test_builtin_tasks_compile_without_calls_or_path_assignments(load_app):
    first = make_task(
        "a", "sequential", input=["input.body.x -> p.x"], output=["result.p.x -> model.x"], next=["b"]
    )
    last = make_task(
        "b", input=["model.x -> y.z"], output=["result -> output.body", "int(1) -> output.body.w"]
    )
    app = load_app(make_flow(first, last))
    (compiled,) = app.version.program.flows
    assert not [
        op for op in compiled.ops if isinstance(op, ops.Call) or (isinstance(op, ops.Assign) and op.path)
    ]
    assert run_to_result(app, {"x": 3}) == {"y": {"z": 3}, "w": 1}


def test_delayed_function_receives_model_snapshot(load_app):
    start = make_task("start", "fork", output=["int(1) -> model.n"], next=["slow", "quick"], join="done")
    slow = make_task("slow", "sink", input=["model.n -> n"], output=["result.n -> model.saw"], delay=50)
    quick = make_task("quick", "sink", output=["int(2) -> model.n"])
    assert (
        run_to_result(
            load_app(make_flow(start, slow, quick, make_task("done", output=["model.saw -> output.body"])))
        )
        == 1
    )


ABSENT = object()


def get_path(value, path):
    for step in path:
        if (isinstance(value, dict) and step in value) or (
            isinstance(value, list) and step in range(len(value))
        ):
            value = value[step]
        else:
            return ABSENT
    return value


def set_path(container, path, value):
    if value is ABSENT:
        parent = get_path(container, path[:-1])
        if get_path(parent, path[-1:]) is not ABSENT:
            parent.pop(path[-1]) if isinstance(parent, dict) else parent.__setitem__(path[-1], None)
        return
    value = copy.deepcopy(value)
    for step, following in zip(path, [*path[1:], None], strict=True):
        if isinstance(container, list):
            container += [None] * (step + 1 - len(container))
        kind = dict if isinstance(following, str) else list
        if following is None:
            container[step] = value
        elif not isinstance(get_path(container, [step]), kind):
            container[step] = kind()
        container = container[step]


def interpret_rules(inputs, outputs, data):
    """Apply the rules of one no.op task sequentially to `data`, and return the output body."""
    state = {"input": {"body": data}, "result": {}}
    for source, target in inputs:
        value = get_path(state, source)
        if target[0] == "model":
            set_path(state, target, value)
        elif value is not ABSENT:
            set_path(state, ["result", *target], value)
    for source, target in outputs:
        set_path(state, target, get_path(state, source))
    return None if (body := get_path(state, ["output", "body"])) is ABSENT else body


def test_compiled_rules_match_reference_interpreter(load_app):
    rng = random.Random(3)

    def generate_path(*root, min_depth=0):
        steps = [rng.choice("ab") for _ in range(min_depth)]
        return [*root, *steps, *rng.choices(["a", "b", "a", "b", 0, 1], k=rng.randrange(3))]

    def generate_value(depth=0):
        if depth > 2 or rng.random() < 0.25 * depth:
            return rng.choice([1, 2, "x", None, [3, 4]])
        return {key: generate_value(depth + 1) for key in "ab" if rng.random() < 0.8}

    def generate_rules(sources, target):
        pairs = [
            (rng.choice(sources)(), rng.choice([target, target, generate_model_path])()) for _ in range(6)
        ]
        return [pair for pair in pairs if pair[0] != pair[1]]

    def format_rules(pairs):
        formatted = (
            ["".join(f"[{s}]" if s in (0, 1) else f".{s}" for s in item)[1:] for item in pair]
            for pair in pairs
        )
        return [" -> ".join(pair) for pair in formatted]

    def generate_model_path():
        return generate_path("model", min_depth=1)

    def generate_body_path():
        return generate_path("input", "body")

    cases = [
        (
            generate_rules([generate_body_path, generate_model_path], lambda: generate_path(min_depth=1)),
            generate_rules(
                [generate_body_path, generate_model_path, lambda: generate_path("result")],
                lambda: generate_path("output", "body"),
            ),
        )
        for _ in range(150)
    ]
    app = load_app(
        *(
            make_mapping_flow(*format_rules(i), output=format_rules(o), id=f"f{n}")
            for n, (i, o) in enumerate(cases)
        )
    )
    assert not get_findings(app, "error")
    driver = app.driver()
    for number, (inputs, outputs) in enumerate(cases):
        for data in (generate_value() for _ in range(6)):
            (event,) = driver.send(f"f{number}", "k", data)
            assert event.data == interpret_rules(inputs, outputs, data), (
                format_rules(inputs),
                format_rules(outputs),
                data,
            )


def test_function_headers_are_text_and_origin_cannot_be_overridden(load_app):
    @activity("look")
    def return_headers(body, ctx):
        return ctx.headers

    rules = ["input.body -> header", "boolean(true) -> header.flag"]
    app = load_app(
        make_flow(make_task("a", process="look", input=rules, output=["result -> output.body"])),
        activities=[return_headers],
    )
    headers = run_to_result(app, {"n": 1.5, "my_route": "other"}, headers={"cid": "c-1"})
    assert len(headers.pop("my_trace_id")) == 32
    assert headers == {
        **{"n": "1.5", "flag": "true", "my_route": "look"},
        **{"my_correlation_id": "c-1", "my_trace_path": "EVENT main"},
    }


def test_model_key_set_by_one_predecessor_may_be_absent(load_app):
    choose = make_task("choose", "decision", output=["input.body.set -> decision"], next=["set", "last"])
    setter = make_task("set", "sequential", output=["int(1) -> model.n"], next=["last"])
    app = load_app(make_flow(choose, setter, make_task("last", output=["model.n -> output.body.a.n"])))
    assert [run_to_result(app, {"set": item}) for item in (True, False)] == [{"a": {"n": 1}}, None]


def test_the_result_is_the_same_without_history(load_app):
    app = load_app(make_mapping_flow("input.body.to -> a.to", "input.body.missing -> b.c", "f:uuid() -> id"))
    driver_without_history = app.driver()
    driver_without_history.shards[0].history = None
    assert driver_without_history.send("main", "k", ORDER) == app.driver().send("main", "k", ORDER)


def test_path_without_body_segment_is_reported(load_app):
    app = load_app(
        make_mapping_flow("input.name -> name", "input.query.q -> q", output=["result -> output.name"])
    )
    assert [item.message for item in app.findings] == [
        "input.name is always missing",
        "nothing reads output.name",
    ]
