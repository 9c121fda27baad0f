"""The timed apps and their input. The input repeats one unit, so that unit determines the expected output counts."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.jobs.base import generate_words
from benchmarks.processes import REPOSITORY_ROOT
from streamflow.durations import parse_time

EVENT = "job"
START_MS = parse_time("2026-03-01T09:00:00Z")
_STRIDE = 2_654_435_761  # Multiples of this prime visit every key once, in a scattered order.


class InputLine(NamedTuple):
    type: str
    key: str
    data: str
    time_ms: int | None = None
    id: str | None = None

    def to_json_line(self) -> str:
        time = "" if self.time_ms is None else f',"time":{self.time_ms}'
        id = "" if self.id is None else f',"id":"{self.id}"'
        return f'{{"type":"{self.type}","key":"{self.key}","data":{self.data}{time}{id}}}\n'


@dataclass(frozen=True)
class Case:
    name: str
    """Cases with the same name use the same app."""
    write_app: Callable[[Path], object]
    lines: Callable[[int], Iterator[InputLine]]
    """Generates the given number of input units."""


def _write_files(files: dict[str, object], directory: Path) -> None:
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))


def _build_payload_template(random: Random, size: int) -> str:
    """Return a JSON template of about `size` bytes, mostly small objects, with one `%d` placeholder."""
    items: list[object] = []
    remaining_bytes = size - 60
    while remaining_bytes > 0:
        items.append(
            {"sku": f"s{random.randrange(10**5)}", "n": len(items), "note": generate_words(random, 0, 3)}
        )
        remaining_bytes -= len(json.dumps(items[-1], ensure_ascii=False, separators=(",", ":")).encode()) + 1
    fields = [("n", "<>"), ("source", random.choice(["web", "till"])), ("items", items)]
    text = json.dumps(dict(random.sample(fields, 3)), ensure_ascii=False, separators=(",", ":"))
    return text.replace('"<>"', "%d")


def generate_input(
    count: int, size: int = 200, keys: int = 10_000, timed: bool = False, ids: bool = False, type: str = EVENT
) -> Iterator[InputLine]:
    random = Random(size)
    templates = [_build_payload_template(random, size) for _ in range(31)]
    for number in range(count):
        yield InputLine(
            type,
            f"k{number * _STRIDE % keys}",
            templates[number % len(templates)] % (number % 997),
            START_MS + 7 * number if timed else None,
            f"id-{number}" if ids else None,
        )


def _build_nodes_app(steps: int) -> dict[str, object]:
    fields = ["total", *(f"f{index}" for index in range(1, steps))]
    writes = [{"target_field": name, "expression": f"entity.{name} + payload.n"} for name in fields]
    handler = {
        "guard": {"check": "payload.n >= 0"},
        "data_accumulation": {"writes": writes},
        "emit": {"event": "counted", "fields": {"total": f"entity.{fields[-1]}"}},
    }
    return {
        "schema.yaml": {"initial_state": "open", "states": ["open"]},
        "entities.yaml": {"counter": dict.fromkeys(fields, "integer")},
        "nodes.yaml": {"counter": {"event_handlers": {EVENT: handler}}},
    }


def _build_eventscript_app(steps: int) -> dict[str, object]:
    tasks = [
        {
            "name": f"s{index}",
            "description": "Add one",
            "process": "no.op",
            "input": [f"f:increment({'model.n' if index else 'input.body.n'}) -> n"],
            **(
                {"output": ["result.n -> model.n"], "execution": "sequential", "next": [f"s{index + 1}"]}
                if index + 1 < steps
                else {"output": ["result -> output.body"], "execution": "end"}
            ),
        }
        for index in range(steps)
    ]
    flow = {"flow": {"id": EVENT, "description": "Count", "ttl": "30s"}, "first.task": "s0", "tasks": tasks}
    return {"flows.yaml": {"flows": ["job.yml"], "location": "classpath:/"}, "job.yml": flow}


def _build_process_file(*nodes: object) -> dict[str, object]:
    return {"job.process.json": {"key": EVENT, "nodes": [*nodes, {"id": "done", "type": "complete"}]}}


def _build_process_app(steps: int) -> dict[str, object]:
    sums = [f"{'variables' if index else 'input'}.n + 1" for index in range(steps)]
    nodes = [
        {"id": f"s{index}", "type": "set_variable", "name": "n", "expression": x}
        for index, x in enumerate(sums)
    ]
    return _build_process_file(*nodes)


def _build_harness_app(steps: int) -> dict[str, object]:
    port = '<{0}s><{0} name="n" type="number" {1}/></{0}s>'.format
    nodes = [f'<node id="s0" type="source">{port("output", "")}</node>']
    for index in range(steps):
        ports = port("input", f'value="${{s{index}.n}}"') + port("output", 'value="${n + 1}"')
        nodes.append(f'<node id="s{index + 1}" type="transform">{ports}</node>')
    last = port("input", f'value="${{s{steps}.n}}"')
    nodes.append(f'<node id="s{steps + 1}" type="sink">{last}</node>')
    edges = "\n".join(f'<edge from="s{index}" to="s{index + 1}"/>' for index in range(steps + 1))
    root = f'<harness xmlns="https://harnessxml.com/spec/1.0" id="{EVENT}" specVersion="1.0">'
    return {"job.hxml": "\n".join([root, "<nodes>", *nodes, "</nodes><edges>", edges, "</edges></harness>"])}


def _build_wiring_app(steps: int, pure: bool = True, keyword: str = "def") -> dict[str, object]:
    chain = {
        f"s{index}": {"activity": "count.Add", "input": {"n": f"s{index - 1}.n" if index else "req.n"}}
        for index in range(steps)
    }
    return {
        "job.wiring.json": {"hook": EVENT, "steps": chain, "result": {"n": f"s{steps - 1}.n"}},
        "activities.py": f"from streamflow import activity\n\n@activity('count.Add', pure={pure})\n"
        f"{keyword} add(body: dict) -> dict:\n    return {{'n': body['n'] + 1}}\n",
    }


LANGUAGES: dict[str, Callable[[int], dict[str, object]]] = {
    "System nodes": _build_nodes_app,
    "Event Script": _build_eventscript_app,
    "Process": _build_process_app,
    "HarnessXML": _build_harness_app,
    "Wiring": _build_wiring_app,
}


def create_chain_case(language: str, steps: int) -> Case:
    """Return a chain of `steps` additions. A System nodes step writes a field; a Wiring step is a pure activity."""
    return Case(f"{language} {steps}", partial(_write_files, LANGUAGES[language](steps)), generate_input)


def create_activity_case(keyword: str) -> Case:
    """Return a chain of three activities, defined with `keyword`. Each activity starts after a commit."""
    return Case(keyword, partial(_write_files, _build_wiring_app(3, False, keyword)), generate_input)


COUNTER = create_chain_case("System nodes", 1)
_ECHO = {"id": "echo", "type": "set_variable", "name": "items", "expression": "input.items"}
ECHO = Case("echo", partial(_write_files, _build_process_file(_ECHO)), generate_input)
_SLEEP = {"id": "sleep", "type": "wait_duration", "duration_seconds": 3600}
SLEEPER = Case("sleeper", partial(_write_files, _build_process_file(_SLEEP)), generate_input)
_RECORDS = REPOSITORY_ROOT / "benchmarks" / "apps" / "records"
SPENDER = Case("spender", partial(shutil.copytree, _RECORDS), partial(generate_input, type="spend"))


def create_example_case(name: str) -> Case:
    """Return the app flows/`name` with copies of its events.jsonl. Each copy has distinct keys and is 1 ms later."""
    directory = REPOSITORY_ROOT / "flows" / name
    sample = [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]

    def generate_lines(copies: int) -> Iterator[InputLine]:
        for event in sample:
            data = json.dumps(event["data"])
            time_ms = parse_time(event["time"])
            for key in {sample_event["key"] for sample_event in sample}:
                data = data.replace(f'"{key}"', f'"<>{key}"')
            for index in range(copies):
                yield InputLine(
                    event["type"], f"{index}-{event['key']}", data.replace("<>", f"{index}-"), time_ms + index
                )

    return Case(
        name, partial(shutil.copytree, directory, ignore=shutil.ignore_patterns(".*")), generate_lines
    )
