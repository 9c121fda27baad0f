"""Archives a journal full of run-time errors: ``python -m devkit.error_samples OUTPUT.tar.xz``.

The message of a run-time error is part of the outputs, so it is covered by the output digest of a journal
entry. tests/audit/test_recorded_errors.py replays each archive in tests/audit/error_samples to detect a changed
message. An archive contains the app, its input and output as JSON lines, and the embedded data directory.

This module uses only the public API, so it also runs with an earlier release on the import path.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import quoteattr

from devkit.archives import write_archive
from streamflow import App

Document = Mapping[str, object]

ADVANCE = "1h"
"""How far the clock advances after the last event, which expires every timeout in the app."""

DATA: Document = {
    "n": 1,
    "zero": 0,
    "max": 2**63 - 1,
    "half": 0.5,
    "huge": 1e308,
    "text": "abc",
    "none": None,
    "items": [1, 2],
    "empty": [],
    "map": {"a": 1},
}
"""The data of each event that starts a flow. Operands come from it so that the compiler cannot fold them."""

SETTINGS: Document = {
    "name": "errors",
    "limits": {
        "cost": 200_000,
        "event_bytes": 20_000,
        "entity_bytes": 10_000,
        "run_bytes": 50_000,
        "chain_depth": 20,
        "call_depth": 5,
        "list_padding": 10,
    },
    "eventscript": {"timezone": "UTC"},
    "catalog": {
        "models": {
            "card": {
                "key": "code",
                "fields": {
                    "code": {"type": "string", "required": True},
                    "status": {"type": "string", "values": ["active", "blocked"]},
                    "balance": {"type": "number", "default": 0, "min": 0, "max": 10},
                    "expires": "timestamp",
                },
            }
        },
        "commands": {"open": {"input": {"force": "boolean"}}},
        "integrations": {"crm": {"activity": "fail"}},
    },
    "remote_activities": {
        "remote": {"requests": "remote.requests", "replies": "remote.replies", "timeout": "5s"}
    },
}

ACTIVITIES = """\
from streamflow import ActivityError, activity


@activity
def fail(body, ctx):
    mode = body.get("mode")
    if mode == "exception":
        raise KeyError("missing")
    if mode == "result":
        return object()
    if mode == "status":
        ctx.reply(status=422)
        return {"reason": "invalid"}
    raise ActivityError("declined", status=402, retryable=False)


@activity
def echo(body):
    return body


@activity(pure=True)
def fail_pure(body):
    return body["missing"]


@activity
def typed(body: dict[str, int]):
    return body
"""

CEL_EXPRESSIONS = """\
x.missing
x.n.field
x.items[5]
x.items[x.text]
x.n[0]
x.map[x.items]
x.n / x.zero
x.max + x.n
x.n + x.text
-x.text
x.n < x.text
x.n in x.n
x.n ? 1 : 2
x.n.trim()
x.n.all(item, true)
x.n.orValue(1)
[?x.n]
{x.text: 1, 'abc': 2}
x.items.transformMapEntry(i, item, item)
x.?n.optFlatMap(item, item)
x.?missing.value()
int(x.text)
uint(x.n) - 2u
bool(x.text)
timestamp(x.text)
timestamp(x.max)
timestamp(x.n).getHours(x.text)
duration(x.text)
duration(string(x.max) + 's')
string(base64.decode('/' + x.text))
base64.decode(x.text + '!')
x.text.charAt(9)
x.text.substring(2, 1)
x.text.matches(x.text + '(')
x.items.join()
x.items.slice(2, 1)
x.items.flatten(-1)
[x.n, x.text].sort()
lists.range(-x.n)
optional.unwrap(x.items)
'%d'.format([x.text])
'%s %s'.format([x.n])
'%q'.format([x.n])
math.greatest(x.empty)
math.bitShiftLeft(x.n, -1)
x.huge * x.huge
lists.range(x.max)
lists.range(x.n * 5000)""".splitlines()

MAPPING_RULES = """\
f:div(input.body.n, input.body.zero) -> a
f:add(input.body.n, input.body.text) -> a
f:round(input.body.half, int(-1)) -> a
f:mod(input.body.n) -> a
f:not(input.body.n) -> a
f:substring(input.body.text, int(2), int(9)) -> a
f:b64(input.body.text, text(!)) -> a
f:isEmpty(input.body.none) -> a
f:isEmpty(input.body.n) -> a
f:getFirst(input.body.none) -> a
f:getFirst(input.body.n) -> a
f:getLast(input.body.empty) -> a
f:validate(input.body.none, text(qty; Integer; required)) -> a
f:validate(input.body.text, text(qty; Integer)) -> a
f:validate(input.body.n, text(qty; Integer; 2; 9)) -> a
f:validate(input.body.max, text(qty; Long; 2; 9)) -> a
f:validate(input.body.n, input.body.text) -> a
f:validate(input.body.n, input.body.n) -> a
f:validate(input.body.n, text(qty; Decimal)) -> a
f:parseDate(input.body.text, text(yyyy-MM-dd)) -> a
f:parseDate(text(2026-02-31), text(yyyy-MM-dd; week)) -> a
f:dateTime(text(yyyy), input.body.text) -> a
f:dateTime(text(jj)) -> a
f:dateTime(text('yyyy)) -> a
f:now(input.body.text) -> a
input.body.n -> model.list[model.max]
input.body.n -> model.list[model.negative]
input.body.n -> model.{model.reserved}""".splitlines()

HARNESS_EXPRESSIONS = """\
${x.n / x.zero}
${x.n + x.text}
${x.huge * x.huge}
${x.n < x.text}
${abs(x.text)}
${len(x.n)}
${lower(x.n)}
${has(x.n, 'a')}
${1 in x.n}
${not x.n}
${x.none}
text ${x.none}""".splitlines()

RESERVE: Document = {"type": "reserve", "account_key": "a", "amount": 1, "limit": 5, "unit": "kWh"}
CREATE: Document = {"type": "create_record", "model_key": "card"}
FIND: Document = {"type": "find_record", "model_key": "card", "match": {"status": "blocked"}}
INVOKE: Document = {"type": "invoke_command", "command_key": "open", "device": "gate"}
TEXT = "{{ input.text }}"

PROCESS_STEPS: list[list[Document]] = [
    [{**RESERVE, "amount": TEXT}],
    [{**RESERVE, "amount": "{{ input.zero }}"}],
    [{**RESERVE, "amount": "{{ input.huge }}"}],
    [{**RESERVE, "amount": 6}],
    [{**RESERVE, "unit": "EUR"}],
    [{**RESERVE, "account_key": "{{ input.none }}"}],
    [{**RESERVE, "account_key": "b"}, {"type": "commit", "amount": 2}],
    [{"type": "release", "reservation_id": TEXT}],
    [{"type": "release", "reservation_id": "a:{{ input.text }}"}],
    [{**CREATE, "fields": "{{ input.map }}"}],
    [{**CREATE, "fields": "{{ input.n }}"}],
    [{**CREATE, "model_key": TEXT, "fields": {}}],
    [{**CREATE, "fields": {"code": "c", "status": TEXT}}],
    [{**CREATE, "fields": {"code": "c", "balance": TEXT}}],
    [{**CREATE, "fields": {"code": "c", "balance": "{{ input.max }}"}}],
    [{**CREATE, "fields": {"code": "c", "expires": TEXT}}],
    [{**CREATE, "fields": {"code": "d"}}, {**CREATE, "fields": {"code": "d"}}],
    [{**CREATE, "fields": {"code": "e"}}, {"type": "update_record", "fields": {"code": "f"}}],
    [{"type": "update_record", "record_id": "card:{{ input.text }}", "fields": {}}],
    [{"type": "consume_record_balance", "record_id": "card:d", "amount": 1}],
    [{"type": "restore_record_balance", "record_id": "card:d", "amount": 11}],
    [{**FIND, "required": True}],
    [{**FIND, "match": {}, "expect_one": True}],
    [{**FIND, "limit": TEXT}],
    [{**FIND, "order_by": "{{ input.items }}"}],
    [{**INVOKE, "input": {"force": TEXT}}],
    [{**INVOKE, "wait": True, "wait_timeout_seconds": 5}],
    [{"type": "wait_command", "invocation_id": TEXT}],
    [{"type": "invoke_integration", "binding_key": "crm", "payload": {}}],
    [{"type": "invoke_integration", "binding_key": "crm", "payload": {"mode": "status"}}],
    [{"type": "open_alert", "alert_key": "{{ input.half }}", "message": "m"}],
    [{"type": "set_variable", "name": "a", "expression": "lists.range(input.n * 30000)"}],
    [{"type": "write_setting", "device": "d", "setting_key": "s", "value": 1, "reported": TEXT}],
    [{"type": "wait_duration", "duration_seconds": TEXT}],
    [{"type": "wait_until", "until": TEXT}],
    [{"type": "wait_until", "until": "{{ input.n }}"}],
    [{"type": "wait_event", "event_type": "never", "timeout_seconds": 5}],
    [{"type": "emit_event", "event_type": "{{ input.n }}"}],
    [{"type": "emit_event", "event_type": "note", "payload": "{{ input.n }}"}],
    [{"type": "emit_event", "event_type": "note", "key": "{{ input.none }}"}],
    # The compiler reports the following steps as findings, and lowers each to an error with the same message.
    [{"type": "set_variable", "name": "a", "expression": "input.n +"}],
    [{"type": "set_variable", "name": "a", "expression": "unknown + 1"}],
    [{"type": "set_variable", "name": "a", "expression": "'a' + 1"}],
    [{"type": "set_variable", "name": "a", "value": "{{ input.n"}],
    [{"type": "set_variable", "name": TEXT, "value": 1}],
    [{"type": "set_variable", "name": "a"}],
    [{"type": "wait_duration"}],
    [{"type": "wait_event", "event_type": "not a name"}],
    [{**INVOKE, "wait": "later"}],
    [{**CREATE, "fields": [1]}],
]

WIRING_STEPS: list[Document] = [
    {"activity": "fail"},
    {"activity": "fail", "input": {"mode": "'exception'"}, "retry": {"attempts": 2}},
    {"activity": "fail", "input": {"mode": "'result'"}},
    {"activity": "fail_pure"},
    {"activity": "typed", "input": {"a": "req.text"}},
    {"activity": "remote"},
    {"activity": "echo", "input": {"a": "lists.range(req.n * 30000)"}},
    {"activity": "echo", "when": "req.n"},
    {"activity": "echo", "forEach": "req.n"},
    {"activity": "echo", "forEach": "req.items", "maxItems": 1},
    {"activity": "fail", "forEach": "req.items", "onError": "continue", "concurrency": 1},
]

EVENT_SCRIPT_TASKS: list[Document] = [
    {"process": "fail"},
    {"process": "fail", "input": ["text(status) -> mode"]},
    {"process": "remote"},
    {"process": "unknown.activity"},
    {"process": "flow://unknown"},
    {"process": "flow://script.5"},  # The id of this task's own flow, so it exceeds limits.call_depth.
    {"process": "simple.kafka.notification"},
    {"process": "simple.kafka.notification", "input": ["text(a b) -> header.topic"]},
    {
        "process": "simple.kafka.notification",
        "input": ["text(a) -> header.topic", "text(x) -> header.partition"],
    },
    {"output": ["int(404) -> output.status", "text(absent) -> output.body"]},
    {"execution": "decision", "next": ["last", "last"], "output": ["int(3) -> decision"]},
    {"execution": "decision", "next": ["last", "last"], "output": ["model.none -> decision"]},
    {"execution": "fork", "next": ["last"], "join": "last", "source": "model.max"},
    {"execution": "sink"},
]

HARNESS_NODES = [
    '<node id="work" type="task" impl="fail"/>',
    '<node id="work" type="task" impl="remote"><timeout duration="PT1S"/></node>',
    '<node id="work" type="task" impl="echo"><inputs><input name="a" type="string" value="abc"/></inputs>'
    '<outputs><output name="a" type="number"/></outputs></node>',
    '<node id="work" type="human"><timeout duration="PT5S"/></node>',
    '<node id="work" type="decision"><cases><case when="${start.x.n == 2}" to="end"/></cases></node>',
    '<node id="work" type="decision"><cases><case when="${start.x.n}" to="end"/></cases></node>',
    '<node id="work" type="subworkflow"><subworkflow href="https://localhost/absent.hxml"/></node>',
    '<node id="work" type="task" impl="echo"><security isolation="container"/></node>',
    *(
        f'<node id="work" type="loop"><loop {attributes} maxIterations="1"><body ref="body"/></loop></node>'
        '<node id="body" type="transform"/>'
        for attributes in (
            'kind="forEach" over="${start.x.n}"',
            'kind="forEach" over="${start.x.items}"',
            'kind="while" while="${start.x.n == 1}"',
        )
    ),
]

NODE_HANDLERS: list[Document] = [
    {"guard": {"check": "payload.n / payload.zero > 0"}},
    {"count": {"items_from": "payload.n"}},
    {"reduce": {"items_from": "payload.text", "operation": "sum"}},
    {"fan_out": {"items_from": "payload.items", "as": "item", "max_items": 1, "emit": "note"}},
    {"select_entity": {"by": {"error": "payload.text"}}},
    {"data_accumulation": {"writes": [{"op": "update", "target": "entity.items", "index": 3, "value": 1}]}},
    {
        "data_accumulation": {
            "writes": [{"target_field": "items", "expression": "lists.range(payload.n * 9000)"}]
        }
    },
]


def _build_process(key: str, steps: list[Document]) -> Document:
    """Return a process that stores its first error in a variable, waits, and then fails with that error."""
    return {
        "key": key,
        "nodes": [
            *({"id": f"step{index}", "on_failure": "store", **step} for index, step in enumerate(steps)),
            {"id": "done", "type": "complete"},
            {"id": "store", "type": "set_variable", "name": "error", "expression": "error"},
            {"id": "pause", "type": "wait_duration", "duration_seconds": 1},
            {
                "id": "failed",
                "type": "fail",
                "code": "{{ variables.error.code }}",
                "reason": "{{ variables.error.message }}",
            },
        ],
    }


def _build_event_script(flow_id: str, task: Document) -> Document:
    defaults = {"process": "no.op", "description": "Fails", "input": [], "output": [], "execution": "end"}
    return {
        "flow": {"id": flow_id, "description": "Fails", "ttl": "30s"},
        "first.task": "setup",
        "tasks": [
            {
                **defaults,
                "name": "setup",
                "input": [
                    "int(5000) -> model.max",
                    "int(-1) -> model.negative",
                    "text(ttl) -> model.reserved",
                ],
                "execution": "sequential",
                "next": ["work"],
            },
            {**defaults, "name": "work", **task},
            {**defaults, "name": "last"},
        ],
    }


def _build_harness(harness_id: str, node: str) -> str:
    return (
        f'<harness xmlns="https://harnessxml.com/spec/1.0" id="{harness_id}" specVersion="1.0" name="Fails"><nodes>'
        '<node id="start" type="source"><outputs><output name="x" type="json"/></outputs></node>'
        f'{node}<node id="end" type="sink"/></nodes>'
        '<edges><edge from="start" to="work"/><edge from="work" to="end"/></edges></harness>'
    )


def _build_harness_expression_node(expression: str) -> str:
    value = quoteattr(expression.replace("x.", "start.x."))
    return f'<node id="work" type="transform"><inputs><input name="a" type="json" value={value}/></inputs></node>'


def build_app() -> tuple[dict[str, Document | str], list[Document]]:
    """Return the app's files by name, and one event for each of its failing flows and handlers."""
    files: dict[str, Document | str] = {"streamflow.yaml": SETTINGS, "activities.py": ACTIVITIES}
    events: list[Document] = []

    def add_flow(flow_id: str, file_name: str, definition: Document | str, data: Document = DATA) -> None:
        files[file_name] = definition
        events.append({"type": flow_id, "key": flow_id, "data": data})

    for index, expression in enumerate(CEL_EXPRESSIONS):
        hook = f"cel.{index}"
        wiring = {"hook": hook, "steps": {}, "result": {"value": expression.replace("x.", "req.")}}
        add_flow(hook, f"cel{index}.wiring.json", wiring)
    for index, step in enumerate(WIRING_STEPS):
        hook = f"wiring.{index}"
        result = "steps.work.errors" if "onError" in step else "work"
        wiring = {"hook": hook, "steps": {"work": step}, "result": {"value": result}}
        add_flow(hook, f"wiring{index}.wiring.json", wiring)
    for index, steps in enumerate(PROCESS_STEPS):
        key = f"process.{index}"
        add_flow(key, f"process{index}.process.json", _build_process(key, steps))

    tasks = [*EVENT_SCRIPT_TASKS, *({"input": [rule]} for rule in MAPPING_RULES)]
    files["flows.yaml"] = {"flows": [f"script{index}.yml" for index in range(len(tasks))]}
    for index, task in enumerate(tasks):
        flow_id = f"script.{index}"
        add_flow(flow_id, f"flows/script{index}.yml", _build_event_script(flow_id, task))

    for index, node in enumerate([*HARNESS_NODES, *map(_build_harness_expression_node, HARNESS_EXPRESSIONS)]):
        harness_id = f"harness{index}"
        add_flow(harness_id, f"{harness_id}.hxml", _build_harness(harness_id, node), {"x": DATA})

    handlers = {f"node.{index}": handler for index, handler in enumerate(NODE_HANDLERS)}
    events += [{"type": name, "key": name, "data": DATA} for name in handlers]
    # These handlers copy the error of a failed run into entity state and into another output.
    for flow_id in ("cel.0", "wiring.0", "process.0", "script.0", "harness0"):
        handlers[f"{flow_id}.failed"] = {
            "data_accumulation": {"writes": [{"source_field": "message", "target_field": "error"}]},
            "emit": {"event": "note", "fields": {"error": "entity.error"}},
        }
    files["schema.yaml"] = {"initial_state": "open", "states": ["open"]}
    files["entities.yaml"] = {"item": {"error": "text", "items": "[integer]"}}
    files["nodes.yaml"] = {"errors": {"event_handlers": handlers}}

    events += [
        {"type": "cel.0", "key": "oversized", "data": {"text": "x" * 30_000}},
        {"type": "cel.0", "key": "k" * 2000, "data": {}},
        {"type": "unknown", "key": "unknown", "data": {}},
        {"type": "command.state", "key": "report", "data": {}},
        {"type": "command.state", "key": "report", "data": {"invocation_id": "a", "state": "failed"}},
    ]
    return files, [{**event, "time": "2026-03-01T09:00:00Z"} for event in events]


def create_sample(archive_path: Path) -> None:
    """Run the app of ``build_app`` on the embedded log, and archive the result at ``archive_path``."""
    files, events = build_app()
    with TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        (root / "app" / "flows").mkdir(parents=True)
        for name, content in files.items():
            (root / "app" / name).write_text(content if isinstance(content, str) else json.dumps(content))
        (root / "input.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        app = App.load(root / "app", data_dir=str(root / "data"))
        with (root / "input.jsonl").open("rb") as source, (root / "output.jsonl").open("wb") as output:
            app.run_file(source, output, ADVANCE)
        write_archive(root, archive_path)


if __name__ == "__main__":
    create_sample(Path(sys.argv[1]))
