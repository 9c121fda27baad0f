"""Fuzz targets that mutate an example app or its events and run it, with randomly generated activity results."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from random import Random

from devkit.fuzz import mutation
from devkit.fuzz.parsers import InputReporter
from streamflow import App
from streamflow._core.values.values import pack_value
from streamflow.activity_protocol import ActivityFailure, ActivityRequest, ActivityResult
from streamflow.compiler.version import build_version
from streamflow.definitions import documents
from streamflow.definitions.sources import Sources
from streamflow.findings import Findings
from streamflow.program.version import Version
from streamflow.records import InputEvent
from streamflow.runtime.driver import Driver
from streamflow.runtime.event_lines import read_events

FLOWS = Path(__file__).parents[2] / "flows"
MAPPINGS = (
    "input.body.a[0].b -> model.a[] -> b.c",
    "input.body -> *",
    "model.a -> model.{model.b}.c[model.n]",
    "text(a {model.b} -> c) -> header.d",
    "map(a=1, b=two) -> model.m",
    "int(7) -> model.n",
    "!model.a -> model.b:boolean(null=true)",
    "model.a:substring(1, 3) -> model.b:concat(model.a, text(,))",
    "model.a:and(model.b) -> model.c:length",
    "f:add(input.body.a, long(-1), double(2.5)) -> model.sum",
    "f:ternary(model.a, text(a), model.b) -> x",
    "f:parseDate(input.body.a, text(yyyy-MM-dd; iso)) -> x",
    "f:validate(input.body.a, text(a; Integer; 1; 9)) -> x",
    "f:listOfMap(input.body) -> x",
    "$.input.body.a[?(@.b > 1)].c[*] -> model.found",
    "result.a -> output.body.a",
    "model.n -> output.status",
)


@cache
def _load_examples() -> list[tuple[App, list[InputEvent]]]:
    examples = []
    for events in sorted(FLOWS.glob("*/events.jsonl")):
        with events.open("rb") as lines:
            examples.append((App.load(events.parent), list(read_events(lines, events.name))))
    return examples


def _run_events(random: Random, version: Version, events: list[InputEvent]) -> None:
    """Send ``events`` with random restarts. Each restart replays the journal and verifies the output digest."""
    calls = iter(range(200))

    def answer_request(request: ActivityRequest) -> ActivityResult | None:
        choice = random.random() if next(calls, None) is not None else 0
        if choice < 0.1:
            return (
                None
                if choice > 0.05 and not version.bundle.activities[request.activity].pure
                else ActivityResult(
                    request.id,
                    failure=ActivityFailure(
                        f"injected failure of activity {request.activity}", retryable=choice > 0
                    ),
                )
            )
        return ActivityResult(
            request.id, request.body if choice < 0.5 else pack_value(mutation.generate_value(random))
        )

    driver = Driver(
        version, answer_request, shards=random.choice((1, 3)), cache_bytes=random.choice((0, 1 << 20))
    )
    for event in events:
        driver.send(event.type, event.key, event.value, event.id)
        if random.random() < 0.3:
            driver.advance(random.choice((1, 500)))
            driver.restart(checkpoint=random.random() < 0.5)
    driver.restart()
    for event in events:
        driver.state(event.key)


def _build_and_run(random: Random, app: App, files: dict[str, bytes], events: list[InputEvent]) -> None:
    findings = Findings()
    bundle = app.version.bundle
    config = documents.load_document("streamflow.yaml", files.pop("streamflow.yaml", bundle.config), findings)
    if isinstance(config, documents.Map):
        version = build_version(Sources(None, files), dict(bundle.activities), config, app.settings, findings)
        if not any(finding.severity == "error" and finding.blocks_start for finding in findings):
            _run_events(random, version, events)


def fuzz_definitions(random: Random, report_input: InputReporter) -> None:
    app, events = random.choice(_load_examples())
    files = {**app.version.bundle.files, "streamflow.yaml": app.version.bundle.config}
    name = random.choices(list(files), [len(content) for content in files.values()])[0]
    choice = random.random()
    if choice < 0.05:
        files[name] = mutation.mutate_bytes(random, files[name])
    elif choice < 0.2 or not name.endswith((".yaml", ".yml", ".json")):
        files[name] = mutation.mutate_text(random, [files[name].decode()]).encode()
    else:
        document = documents.strip_locations(documents.load_document(name, files[name], Findings()))
        files[name] = json.dumps(mutation.mutate_tree(random, document)).encode()
    report_input((app.directory.name, name, files[name]))
    _build_and_run(random, app, files, events)


def fuzz_mappings(random: Random, report_input: InputReporter) -> None:
    rules = [*random.sample(MAPPINGS[:-2], 2), mutation.mutate_text(random, MAPPINGS)]
    task = {"process": "no.op", "description": "d", "execution": "end", "input": [], "output": []}
    task[random.choice(("input", "output"))] = ["input.body.a -> model.a", "input.body.b -> model.b", *rules]
    flow = {"flow": {"id": "f", "description": "d", "ttl": "9s"}, "first.task": "no.op", "tasks": [task]}
    events = [{"a": mutation.generate_value(random), "b": mutation.generate_value(random)} for _ in range(3)]
    report_input((task, events))
    files = {
        "flows.yaml": b"flows: [f.yml]",
        "flows/f.yml": json.dumps(flow).encode(),
        "streamflow.yaml": b"{}",
    }
    _build_and_run(
        random,
        _load_examples()[0][0],
        files,
        [InputEvent("f", "k", json.dumps(data).encode()) for data in events],
    )


def fuzz_events(random: Random, report_input: InputReporter) -> None:
    app, sample = random.choice(_load_examples())
    changed = []
    for event in sample:
        choice = random.random()
        value = event.value
        if choice < 0.1:
            value = mutation.mutate_bytes(random, value)
        elif choice < 0.2:
            value = mutation.mutate_text(random, [value.decode()]).encode()
        elif choice < 0.6:
            value = json.dumps(mutation.mutate_tree(random, json.loads(value))).encode()
        changed.append(InputEvent(event.type, random.choice((event.key, sample[0].key)), value))
    report_input((app.directory.name, changed))
    _run_events(random, app.version, changed)
