"""Checks the text of run-time errors in each version format.

The format 1 texts are those of release 0.1.0. test_recorded_errors.py checks further ones against a journal.
"""

import ast
import dataclasses
import json
import re
from pathlib import Path
from string import Formatter

import msgspec
import pytest

from streamflow import App
from streamflow.activity_protocol import ActivityDescriptor, RemoteTopics
from streamflow.compiler.version import convert_version
from streamflow.error_messages import ErrorMessage, get_message, render_message
from streamflow.format_1_messages import FORMAT_1_TEMPLATES
from streamflow.program import ops
from streamflow.runtime.driver import Driver
from streamflow.settings import Limits
from tests.engine.programs import make_atomic_flow, make_durable_flow, make_version, parse_expr

ROOT = Path(__file__).parents[2]
MESSAGE_CALL = re.compile(r"(?<!class )(?<!def )\b(?:ErrorMessage|build_message)\(")
# These templates only combine other messages, and are the same in every format.
WRAPPER_TEMPLATES = {
    "{name}: {cause}",
    "the data of {event} is not valid: {cause}",
    "must be {expected}, not {value}",
    '"{name}" of {subject} {problem}',
}
LIMITS = Limits(
    event_bytes=1000,
    key_bytes=10,
    entity_bytes=2000,
    run_bytes=3000,
    cost=5000,
    chain_depth=4,
    deliveries=5,
    strands=6,
    call_depth=2,
    runs_per_key=1,
    list_padding=7,
)
LARGE = parse_expr(repr("x" * 4000))
MEDIUM = parse_expr(repr("x" * 1600))
ZERO = parse_expr("0")
TOPIC = parse_expr("'out'")


def parse_call(source):
    """Returns the call at the start of `source`. Python cannot parse a whole Cython file."""
    for closing in re.finditer(r"\)", source):
        try:
            return ast.parse(source[: closing.end()], mode="eval").body
        except SyntaxError:
            continue
    raise AssertionError(f"unterminated call: {source[:80]}")


def test_table_matches_the_messages_in_the_source():
    templates = set()
    for path in [*(ROOT / "streamflow").rglob("*.py"), *(ROOT / "ext").rglob("*.pyx")]:
        source = path.read_text()
        for match in MESSAGE_CALL.finditer(source):
            call = parse_call(source[match.start() :])
            template = call.args[0].value
            templates.add(template)
            for text in (template, FORMAT_1_TEMPLATES.get(template, template)):
                fields = {name for _, name, _, _ in Formatter().parse(text) if name}
                assert fields <= {keyword.arg for keyword in call.keywords}, f"{path}: {text}"
    assert templates == FORMAT_1_TEMPLATES.keys() | WRAPPER_TEMPLATES


@pytest.mark.parametrize(
    "text", ["{value}", "{0} }{ {{", "a\nb", "x" * 5000, "an integer", "\ud800"], ids=len
)
def test_arguments_are_copied_unchanged(text):
    inner = ErrorMessage("status must be an integer, not {value}", value=text)
    message = ErrorMessage("{name}: {cause}", name=text, cause=get_message(ValueError(inner)))
    assert render_message(message, 1) == f"{text}: a status must be a whole number, not {text}"
    assert render_message(message, 2) == f"{text}: status must be an integer, not {text}"
    assert type(render_message(message, 2)) is str


def make_formatted_version(version_format, *flows, limits=LIMITS):
    remote = ActivityDescriptor("remote", remote=RemoteTopics("requests", "replies"))
    version = make_version(*flows, limits=limits, manifests=[remote, ActivityDescriptor("local")])
    return dataclasses.replace(version, bundle=msgspec.structs.replace(version.bundle, format=version_format))


def start_driver(version_format, *flows, **options):
    return Driver(make_formatted_version(version_format, *flows, **options), lambda request: None)


def get_first_error(driver):
    """Returns the message of the first failure event or dead letter, without the location of an atomic flow."""
    messages = [event.data["message"] for event in driver.events if event.type.endswith(".failed")]
    return (messages or [driver.dead_letters[0].message])[0].removesuffix(" (in go)")


def make_run(*operations):
    return make_durable_flow("go", *operations)


def make_handler(*operations):
    return make_atomic_flow("go", *operations)


def make_loop(*operations):
    return ops.Label("again"), *operations, ops.Jump("again")


FLOW_CASES = [
    (
        make_run(
            ops.Spawn("wait"), ops.Label("again"), ops.Spawn("wait"), ops.Jump("again"), ops.Label("wait")
        ),
        "a run may do at most 6 things at once",
        "the number of parallel branches in the run exceeds limits.strands (6): it would be 7",
    ),
    (
        make_run(ops.CallFlow("go", ZERO)),
        "sub-flows are nested more than 2 deep",
        "the depth of nested sub-flow calls exceeds limits.call_depth (2): the call of go has depth 3",
    ),
    (
        make_run(*make_loop()),
        "the flow took 5,000 steps without waiting",
        "the flow exceeds limits.cost (5,000) in one turn",
    ),
    (
        make_run(ops.End(parse_expr("lists.range($input.n * 9000)"))),
        "the expression passed its cost limit",
        "the expression exceeds limits.cost (5,000)",
    ),
    (
        make_handler(*make_loop(ops.Send("go", ZERO))),
        "one input caused more than 5 events and messages",
        "the events and messages that one input caused exceed limits.deliveries (5): their count is 6",
    ),
    (
        make_handler(ops.Send("go", ZERO)),
        "a chain of events is more than 4 long",
        "the length of an event chain exceeds limits.chain_depth (4): it would be 5",
    ),
    (
        make_handler(ops.Send("go", LARGE)),
        "a message is larger than 3,000 bytes",
        "the message's size exceeds limits.run_bytes (3,000): the estimate is at least 4,010 bytes",
    ),
    (
        make_run(ops.Respond(LARGE)),
        "the response is larger than 3,000 bytes",
        "the response's size exceeds limits.run_bytes (3,000): the estimate is at least 4,018 bytes",
    ),
    (
        make_run(ops.Respond(ZERO, headers=parse_expr(f"{{'a': '{'x' * 1500}'}}"))),
        "headers must be under 1,000 bytes",
        "the size of headers exceeds limits.event_bytes (1,000): the estimate is at least 1,512 bytes",
    ),
    (
        make_run(ops.Respond(ZERO, status=parse_expr("'ok'"))),
        'a status must be a whole number, not "ok"',
        'status must be an integer, not "ok"',
    ),
    (
        make_run(ops.PushUndo("go", LARGE)),
        "the run is larger than 3,000 bytes",
        "the run's size exceeds limits.run_bytes (3,000): the estimate is at least 4,151 bytes",
    ),
    (
        make_run(ops.Assign("a", MEDIUM), ops.Assign("b", MEDIUM), ops.Wait(("never",))),
        "the run is larger than 3,000 bytes",
        "the run's size exceeds limits.run_bytes (3,000): the estimate is at least 3,312 bytes",
    ),
    (
        make_handler(ops.Assign("$fields", LARGE, (parse_expr("'a'"),))),
        "the entity would be larger than 2,000 bytes",
        "the entity's size would exceed limits.entity_bytes (2,000): the estimate is at least 4,005 bytes",
    ),
    (
        make_handler(*(ops.Assign("$fields", MEDIUM, (parse_expr(name),)) for name in ("'a'", "'b'"))),
        "the entity would be larger than 2,000 bytes",
        "the entity's size would exceed limits.entity_bytes (2,000): the estimate is at least 3,248 bytes",
    ),
    (
        make_handler(ops.Assign("$fields", ZERO, (parse_expr("'items'"), parse_expr("9")))),
        "index 9 is more than 7 past the end of its list",
        "index 9 is past the end of its list by more than limits.list_padding (7)",
    ),
    (
        make_handler(ops.Use("thing", parse_expr(repr("x" * 100)))),
        f'the name "{"x" * 60}..." is longer than 80 bytes',
        f'the entity name "{"x" * 60}..." exceeds 80 bytes, 8 times limits.key_bytes (10)',
    ),
    (
        make_handler(ops.Scan(TOPIC, "rows", parse_expr("-1"))),
        "a limit must be a whole number, not -1",
        "limit must be a non-negative integer, not -1",
    ),
    (
        make_handler(ops.End(LARGE)),
        "the result is larger than 3,000 bytes",
        "the result's size exceeds limits.run_bytes (3,000): "
        "the estimate is at least 4,105 bytes, including 100 bytes reserved for the reply",
    ),
    (
        make_run(ops.Raise(parse_expr(f"{{'message': '{'x' * 4000}'}}"))),
        "an error is larger than 3,000 bytes",
        "the error's size exceeds limits.run_bytes (3,000): the estimate is at least 4,018 bytes",
    ),
    (
        make_run(ops.Emit("out", MEDIUM)),
        "the data of out is larger than 1,000 bytes",
        "the data of out exceeds limits.event_bytes (1,000)",
    ),
    (
        make_run(ops.Emit("out", ZERO, parse_expr("'{key}\\n{limit}'"))),
        'the key "{key}\n{limit}" is longer than 10 bytes',
        'the key "{key}\n{limit}" exceeds limits.key_bytes (10): it has 13 bytes',
    ),
    (
        make_run(ops.Publish(TOPIC, MEDIUM)),
        "a record for out is larger than 1,000 bytes",
        "a record for the topic out exceeds limits.event_bytes (1,000): it has 1,600 bytes",
    ),
    (
        make_run(ops.Publish(TOPIC, parse_expr(repr(["x" * 1600])))),
        "the JSON text is larger than the limit of 1,000 bytes",
        "the JSON text exceeds limits.event_bytes (1,000)",
    ),
    (
        make_run(ops.Call("remote", MEDIUM)),
        "the JSON text is larger than the limit of 1,000 bytes",
        "the JSON text exceeds limits.event_bytes (1,000)",
    ),
    (
        make_run(ops.Publish(TOPIC, ZERO, partition=parse_expr("-2"))),
        "a partition must be a whole number, not -2",
        "partition must be an integer from 0 to 2,147,483,647, not -2",
    ),
    (
        make_run(ops.Call("remote", ZERO, timeout_ms=5)),
        "remote gave no answer within 5 ms",
        "remote exceeded its timeout of 5 ms",
    ),
    (
        make_run(ops.Call("local", LARGE)),
        "the input of local is larger than 3,000 bytes",
        "the input of local exceeds limits.run_bytes (3,000): its estimated size is at least 4,005 bytes",
    ),
    (
        make_run(ops.Wait(("paid", "cancelled"), timeout_ms=parse_expr("5"))),
        "nothing came in time",
        "timed out waiting for cancelled or paid",
    ),
    (
        make_run(ops.End(parse_expr("lists.range(-$input.n)"))),
        "lists.range: the size must not be negative",
        "lists.range: size must be at least 0, not -1",
    ),
    (make_run(ops.End(parse_expr("$input.n / 0"))), "division by zero", "division by zero: 1 / 0"),
    (
        make_run(ops.End(parse_expr("9223372036854775807 + $input.n"))),
        "integer overflow",
        "integer overflow: 9223372036854775807 + 1 does not fit in 64 bits",
    ),
    (
        make_run(ops.End(parse_expr("uint($input.n) - 2u"))),
        "unsigned integer overflow",
        "unsigned integer overflow: -1 is outside the range 0 to 2^64 - 1",
    ),
    (
        make_run(ops.End(parse_expr("timestamp($input.n * 300000000000)"))),
        "timestamp is outside the years 1 to 9999",
        "timestamp is outside the years 1 to 9999: its Unix time in seconds is 300000000000",
    ),
    # A flow's own message is never translated, even if it equals a template.
    (make_run(ops.Raise(parse_expr("{'message': 'an integer'}"))), "an integer", "an integer"),
]


@pytest.mark.parametrize(("flow", "old", "new"), FLOW_CASES, ids=[case[2][:60] for case in FLOW_CASES])
def test_flow_error_has_the_text_of_its_format(flow, old, new):
    for version_format, expected in ((1, old), (2, new)):
        driver = start_driver(version_format, flow)
        driver.call("go", "k", {"n": 1})
        driver.advance(10)
        assert get_first_error(driver) == expected


REJECTION_CASES = [
    (
        {"key": "k" * 11},
        "the key is longer than 10 bytes",
        "the key has 11 bytes, which exceeds limits.key_bytes (10)",
    ),
    (
        {"data": "x" * 1000},
        "the data is larger than 1,000 bytes",
        "the data has 1,002 bytes, which exceeds limits.event_bytes (1,000)",
    ),
    (
        {"headers": {"id": "i" * 11}},
        "the id is longer than 10 bytes",
        "the event id has 11 bytes, which exceeds limits.key_bytes (10)",
    ),
    ({}, "the key has 1 runs already", "the key has 1 open runs, and limits.runs_per_key is 1"),
    (
        {"headers": {"id": "first"}},
        "an event with this id has been applied",
        'duplicate event id "first": the key has already processed an event with this id',
    ),
    (
        {"type": "unknown"},
        "no flow of this app takes unknown",
        "no flow of this app handles the event type unknown",
    ),
    (
        {"type": "paid", "key": "other"},
        "no run on this key waits for paid with such data, or has room to keep it",
        "no run of this key accepts paid with this data, or can buffer it within limits.early_events (100) "
        "and limits.run_bytes (3,000)",
    ),
]


@pytest.mark.parametrize(("event", "old", "new"), REJECTION_CASES, ids=[case[1] for case in REJECTION_CASES])
def test_rejection_reply_has_the_text_of_its_format(event, old, new):
    for version_format, expected in ((1, old), (2, new)):
        driver = start_driver(version_format, make_run(ops.Wait(("paid",))))
        driver.send("go", "k", {}, id="first")
        reply = driver.call(**{"type": "go", "key": "k", "data": {}} | event)
        assert reply.body["message"] == expected


def test_open_run_keeps_the_texts_of_its_version_after_a_deploy():
    wait = ops.Wait(("paid",), timeout_ms=parse_expr("5"))
    driver = start_driver(1, make_run(wait))
    driver.send("go", "old", {})
    driver.deploy(make_formatted_version(2, make_run(wait, ops.End())))
    driver.send("go", "new", {})
    driver.restart()
    assert {event.key: event.data["message"] for event in driver.advance(10)} == {
        "old": "nothing came in time",
        "new": "timed out waiting for paid",
    }


FIND = {"type": "find_record", "model_key": "card", "match": {}}
CREATE = {"type": "create_record", "model_key": "card", "fields": {"code": "a", "balance": 0}}
CONSUME = {"type": "consume_record_balance", "record_id": "card:a", "amount": 1}
CATALOG = {
    "models": {"card": {"key": "code", "fields": {"code": "string", "balance": "number", "tags": "list"}}},
    "commands": {"open": {}},
}
PROCESS_CASES = [
    (
        [{**FIND, "order_by": "{{ input.n }}"}],
        "order_by must name up to 4 fields",
        "order_by must be a list or a string of at most 4 fields, not 1",
    ),
    (
        [{**FIND, "match": {"tags": "{{ [input.n] }}"}}],
        'match compares single values, and "tags" is a list',
        '"tags" in match must be a scalar, not a list',
    ),
    (
        [{**FIND, "required": "{{ input.n }}"}],
        "required and expect_one must be true or false",
        "required and expect_one must be booleans, not 1 and false",
    ),
    (
        [{**CREATE, "fields": {"code": "{{ input.n }}"}}],
        '"code" of a card must be text, not 1',
        '"code" of a card must be a string, not 1',
    ),
    (
        [CREATE, {"type": "redeem_voucher", "model_key": "card", "code": "a"}],
        '"balance" of "card:a" is used up',
        '"balance" of "card:a" is 0, which is not above its min (0)',
    ),
    (
        [{**CREATE, "fields": {"code": "a"}}, CONSUME],
        '"balance" of "card:a" is null, not a balance',
        'the balance "balance" of "card:a" must be a number, not null',
    ),
    (
        [
            {
                "type": "invoke_command",
                "command_key": "open",
                "device": "d",
                "wait": True,
                "wait_timeout_seconds": 1,
            }
        ],
        "the command open to d did not finish in time",
        "the command open to d timed out",
    ),
    (
        [{"type": "set_variable", "name": "a", "value": 1, "expression": "1"}],
        "give value or expression, not both",
        "value and expression are mutually exclusive",
    ),
    (
        [{"type": "set_variable", "name": "a", "expression": "{{ 1 }} + 1"}],
        "this is CEL already: write it without {{ and }}",
        "the field is a CEL expression: remove the {{ and }} delimiters",
    ),
]


@pytest.mark.parametrize(("steps", "old", "new"), PROCESS_CASES, ids=[case[1] for case in PROCESS_CASES])
def test_process_error_has_the_text_of_its_format(tmp_path, steps, old, new):
    nodes = [
        *({"id": f"step{index}", "on_failure": "failed", **step} for index, step in enumerate(steps)),
        {"id": "done", "type": "complete"},
        {"id": "failed", "type": "fail", "reason": "{{ error.message }}"},
    ]
    (tmp_path / "go.process.json").write_text(json.dumps({"key": "go", "nodes": nodes}))
    (tmp_path / "streamflow.yaml").write_text(json.dumps({"name": "errors", "catalog": CATALOG}))
    app = App.load(tmp_path)
    for version_format, expected in ((1, old), (2, new)):
        driver = dataclasses.replace(app, version=convert_version(app.version, version_format)).driver()
        driver.send("go", "k", {"n": 1})
        driver.advance("1m")
        assert get_first_error(driver) == expected


NODES_FILES = {
    "schema.yaml": {"initial_state": "open", "states": ["open"]},
    "nodes.yaml": {
        "node": {
            "event_handlers": {
                "go": {
                    "fan_out": {"items_from": "payload.items", "as": "item", "max_items": 1, "emit": "note"}
                }
            }
        }
    },
}


def test_nodes_error_includes_values_of_the_event_in_each_format(tmp_path):
    for name, content in NODES_FILES.items():
        (tmp_path / name).write_text(json.dumps(content))
    app = App.load(tmp_path)
    for version_format, expected in (
        (1, "2 items are more than max_items, 1"),
        (2, "fan_out has 2 items, which exceeds max_items (1)"),
    ):
        driver = dataclasses.replace(app, version=convert_version(app.version, version_format)).driver()
        driver.send("go", "k", {"items": [1, 2]})
        assert get_first_error(driver).startswith(f"{expected} (in ")
