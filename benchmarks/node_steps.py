"""`python -m benchmarks.node_steps` measures each step of the nodes language in the engine alone.

The command prints the CPU time per item at two sizes, and its ratio to a basic handler's time per event.
The time covers decoding, the handler, its outputs and the journal. There is no log, and the store is in memory.
"""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamflow import App
from streamflow.records import InputEvent
from streamflow.runtime.tuning import tune_interpreter, tune_process

ITEM_COUNT = 20_000
SIZES = (10, 1000)
RUNS = 3

Events = Callable[[int], list[tuple[str, dict[str, Any]]]]


def _create_item(index: int) -> dict[str, Any]:
    return {"id": f"i{index}", "kind": f"k{index % 7}", "value": index % 100}


def _create_list_event(size: int) -> list[tuple[str, dict[str, Any]]]:
    return [("go", {"items": [_create_item(index) for index in range(size)]})]


def _create_item_events(size: int) -> list[tuple[str, dict[str, Any]]]:
    return [("go", _create_item(index)) for index in range(size)]


def _create_request_and_item_events(size: int) -> list[tuple[str, dict[str, Any]]]:
    return [("ask", {"ids": [f"i{index}" for index in range(size)]}), *_create_item_events(size)]


@dataclass(frozen=True)
class Case:
    handler: str
    events: Events
    """Returns the events that one key receives for a given item count."""


def _create_list_case(step: str, options: str) -> Case:
    source = "entities" if step == "query" else "items_from"
    count = "computed.it" if step in ("reduce", "count") else "size(computed.it)"
    emit = f"emit: {{event: out, fields: {{n: {count}}}}}"
    return Case(
        f"{step}: {{{source}: payload.items, store_as: computed.it, {options}}}, {emit}", _create_list_event
    )


CASES = {
    "plain handler": Case(
        "guard: {check: payload.value >= 0}, emit: {event: out, fields: {n: entity.n}}, "
        "data_accumulation: {writes: [{target_field: n, expression: entity.n + payload.value}]}",
        _create_item_events,
    ),
    "query": _create_list_case("query", "filter: item.value > 50, select: [id]"),
    "filter": _create_list_case("filter", "condition: item.value > 50"),
    "group_by": _create_list_case("group_by", "key: kind"),
    "reduce": _create_list_case("reduce", "operation: sum"),
    "count": _create_list_case("count", "condition: item.value > 50"),
    "fan_out": Case(
        "fan_out: {items_from: payload.items, emit: {event: out, fields: {id: item.id}}}", _create_list_event
    ),
    "append": Case(
        "data_accumulation: {writes: [{op: append, target: ids, expression: payload.id}]}",
        _create_item_events,
    ),
    "record_evidence": Case("action: record_evidence, evidence_target: evidence", _create_item_events),
    "accumulate, compute": Case(
        "accumulate: {dedup_by: payload.id}, compute: {operation: sum}, "
        "emit: {event: out, fields: {n: computed.compute}}",
        _create_item_events,
    ),
    "materialize_from": Case("accumulate: {into: kept}", _create_item_events),
    "waiting accumulate": Case(
        "accumulate: {dedup_by: payload.id, expected_from: entity.ids}, compute: {operation: max}, "
        "advances_to: done, emit: {event: out, fields: {n: computed.compute}}",
        _create_request_and_item_events,
    ),
    "join": Case(
        "join: {stage: open, members: {from: entity.ids, by: payload.id}, output: payload.value, "
        "on_complete: {advances_to: done, emit: {event: out, fields: {all: join.results}}}, "
        "timeout: {after: 1h, advances_to: done}}",
        _create_request_and_item_events,
    ),
    "select_entity": Case(
        "select_entity: {by: {name: payload.name}}, emit: out",
        lambda size: [("ask", {"name": "a"}), *[("go", {"name": "a"})] * size],
    ),
    "create_flow_instance": Case(
        "action: create_flow_instance, template: child, instance_id_from: payload.id", _create_item_events
    ),
    "connect": Case("emit: {event: job, fields: {id: payload.id}}", _create_item_events),
}


def _write_app(directory: Path, name: str, case: Case) -> None:
    materialized_field = ", kept: {type: array, materialize_from: n.kept}" * (name == "materialize_from")
    files = {
        "package.yaml": "{flows: [{id: child, mode: template}], connect: [{from: .job, to: child.job}]}",
        "schema.yaml": "{stages: {new: {initial: true}, open: , done: {terminal: true}}, "
        "pins: {outputs: {events: [job]}}}",
        "entities.yaml": f"e: {{n: {{type: integer, initial: 0}}, ids: [text], name: text{materialized_field}}}",
        "nodes.yaml": f"n: {{event_handlers: {{go: {{{case.handler}}}, "
        "ask: {advances_to: open, data_accumulation: {writes: [ids, name]}}}}",
        "flows/child/schema.yaml": "{instance: id, "
        "pins: {inputs: {events: [{name: job, resolution: {mode: select-or-create}}]}}}",
        "flows/child/nodes.yaml": "c: {event_handlers: {job: {emit: finished}}}",
    }
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)


def _measure_cpu_us(app: App, case: Case, size: int) -> float:
    driver = app.driver()
    (shard,) = driver.shards
    shard.history = None
    events = [(kind, json.dumps(data).encode()) for kind, data in case.events(size)]
    packed = b"".join(
        InputEvent(kind, f"key-{key}", value, None, None, None).to_packed_record(driver.now)
        for key in range(ITEM_COUNT // size)
        for kind, value in events
    )
    with tune_interpreter():  # A worker applies the same tuning.
        started_s = time.process_time()
        shard.apply_records(packed, driver.now)
        batch = shard.drain_batch()
        cpu_s = time.process_time() - started_s
    driver.summary.counts.update(batch.counts)
    if driver.outcomes["failed"] or not driver.outcomes["success"]:
        raise RuntimeError(f"expected only successful handler outcomes, but got {driver.outcomes}")
    return cpu_s / ITEM_COUNT * 1e6


def main() -> None:
    tune_process()
    baseline_us = None
    print(f"{'step':22}" + "".join(f"{f'µs at {size}':>12}" for size in SIZES) + f"{'ratio':>10}")
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            _write_app(Path(directory), name, case)
            app = App.load(directory)
        costs = [min(_measure_cpu_us(app, case, size) for _ in range(RUNS)) for size in SIZES]
        baseline_us = baseline_us or min(costs)
        print(f"{name:22}" + "".join(f"{cost:12.2f}" for cost in costs) + f"{max(costs) / baseline_us:10.1f}")


if __name__ == "__main__":
    main()
