"""The timing tables. Each section yields a header row, followed by one row per measurement."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.report import format_number
from benchmarks.timings.cases import (
    COUNTER,
    ECHO,
    LANGUAGES,
    SLEEPER,
    SPENDER,
    Case,
    create_activity_case,
    create_chain_case,
    create_example_case,
    generate_input,
)
from benchmarks.timings.runner import AppWorkspace, Cost, TimingRunner
from benchmarks.verification import OutputMismatchError

Rows = Iterator[list[str]]
COLUMNS = ["Events", "Time, s", "CPU, s", "CPU each, µs", "Peak, MB"]
EXAMPLES = {"orders": 5000, "quotes": 1000, "trip": 500, "invoices": 500, "returns": 500}
"""The number of copies of each example app's input."""
ALL_KEYS = 1 << 40


def _format_row(name: str, cost: Cost) -> list[str]:
    times = [f"{cost.wall_s:.2f}", f"{cost.cpu_s:.2f}", format_number(cost.cpu_us_per_event)]
    return [name, f"{cost.events:,}", *times, f"{cost.peak_mb:.0f}"]


def _replace_input(case: Case, **input: Any) -> Case:
    return replace(case, lines=partial(generate_input, **input))


def time_bare_loop(runner: TimingRunner) -> Rows:
    yield ["A stateful handler on a file", *COLUMNS]
    with runner.create_workspace(COUNTER) as workspace:
        events = workspace.write_input(COUNTER, runner.scale_count(1_000_000))
        bare = workspace.time_command(workspace.input, module="benchmarks.timings.bare_loop", events=events)
    engine = runner.time_file_run(COUNTER, 1_000_000)
    yield _format_row("Bare Python loop", bare)
    yield _format_row(
        f"`run --input`: {engine.cpu_s / bare.cpu_s:.2f} times the loop's CPU, start-up included", engine
    )


def time_languages(runner: TimingRunner) -> Rows:
    yield ["Language and steps", *COLUMNS]
    for language in LANGUAGES:
        events = 30_000 if language == "Wiring" else 150_000
        yield _format_row(
            f"{language}, 5, file", runner.time_file_run(create_chain_case(language, 5), events)
        )
        yield _format_row(
            f"{language}, 500, file", runner.time_file_run(create_chain_case(language, 500), events // 75)
        )
        yield _format_row(
            f"{language}, 5, Kafka", runner.time_kafka_run(create_chain_case(language, 5), events)
        )


def time_features(runner: TimingRunner) -> Rows:
    yield ["Feature", *COLUMNS]
    yield _format_row(
        "Lines with times, file", runner.time_file_run(_replace_input(COUNTER, timed=True), 200_000)
    )
    yield _format_row(
        "Lines with ids, file", runner.time_file_run(_replace_input(COUNTER, ids=True), 100_000)
    )
    yield _format_row(
        "Dead letters, file",
        runner.time_file_run(replace(_replace_input(COUNTER, type="unknown"), name="dead"), 50_000),
    )
    yield _format_row(
        "A run that sleeps an hour, file", runner.time_file_run(SLEEPER, 50_000, "--advance", "2h")
    )
    synchronous = create_activity_case("def")
    asynchronous = create_activity_case("async def")
    yield _format_row("Three plain activities, file", runner.time_file_run(synchronous, 15_000))
    yield _format_row("Three async activities, file", runner.time_file_run(asynchronous, 15_000))
    yield _format_row(
        "Three plain activities, file with times",
        runner.time_file_run(_replace_input(synchronous, timed=True), 1000),
    )
    yield _format_row(
        "Three plain activities, file with one key",
        runner.time_file_run(_replace_input(synchronous, keys=1), 1000),
    )
    yield _format_row("Three plain activities, Kafka", runner.time_kafka_run(synchronous, 15_000))
    yield _format_row(
        "Three plain activities, Kafka with one key",
        runner.time_kafka_run(_replace_input(synchronous, keys=1), 15_000),
    )
    yield _format_row("Reserve and commit on one account, file", runner.time_file_run(SPENDER, 30_000))
    for name, copies in EXAMPLES.items():
        yield _format_row(
            f"`flows/{name}`, file with times",
            runner.time_file_run(create_example_case(name), copies, "--advance", "60d"),
        )


def time_event_sizes(runner: TimingRunner) -> Rows:
    yield ["Event size", *COLUMNS]
    for size, events in {100: 200_000, 10_000: 8000, 100_000: 800}.items():
        for name, interface in (("file", runner.time_file_run), ("Kafka", runner.time_kafka_run)):
            yield _format_row(
                f"{size:,} bytes, one field read, {name}",
                interface(_replace_input(COUNTER, size=size), events),
            )
            yield _format_row(
                f"{size:,} bytes, all passed on, {name}",
                interface(_replace_input(ECHO, size=size), events // 2),
            )


def time_key_counts(runner: TimingRunner) -> Rows:
    yield ["Keys", *COLUMNS]
    for name, interface in (("file", runner.time_file_run), ("Kafka", runner.time_kafka_run)):
        yield _format_row(f"One, {name}", interface(_replace_input(COUNTER, keys=1), 200_000))
        for events in (100_000, 1_000_000):
            yield _format_row(
                f"A new one for each event, {name}", interface(_replace_input(COUNTER, keys=ALL_KEYS), events)
            )
    for events in (50_000, 500_000):
        sleeping = runner.time_file_run(_replace_input(SLEEPER, keys=ALL_KEYS), events, "--advance", "2h")
        yield _format_row("A sleeping run on each, file", sleeping)


def time_shard_counts(runner: TimingRunner) -> Rows:
    yield ["Shards and workers, on Kafka", *COLUMNS]
    for count, workers in ((1, 1), (4, 1), (64, 1), (4, 2)):
        name = f"{count} shard{'s' * (count > 1)}, {workers} worker{'s' * (workers > 1)}"
        yield _format_row(name, runner.time_kafka_run(COUNTER, 400_000, count, workers))


def time_http_api(runner: TimingRunner) -> Rows:
    yield ["HTTP, 32 connections", "Requests", *COLUMNS[1:]]

    def build_calls(count: int, size: int = 200) -> list[tuple[str, str | None]]:
        return [
            (f"/v1/flows/job?key={line.key}", line.data)
            for line in generate_input(runner.scale_count(count), size)
        ]

    for kafka, log in ((False, "embedded"), (True, "Kafka")):
        with runner.start_server(COUNTER, kafka) as server:
            yield _format_row(f"Call a handler, {log}", server.time_requests(build_calls(2000), 32))
            yield _format_row(f"Call on one connection, {log}", server.time_requests(build_calls(100), 1))
            yield _format_row(
                f"Call with 100,000 bytes, {log}", server.time_requests(build_calls(100, 100_000), 32)
            )
            reads = [(f"/v1/state/{line.key}", None) for line in generate_input(runner.scale_count(1500))]
            yield _format_row(f"Read a key, {log}", server.time_requests(reads, 32))
            events = [
                ("/v1/events", line.to_json_line()) for line in generate_input(runner.scale_count(2000))
            ]
            yield _format_row(f"Send an event, {log}", server.time_requests(events, 32))
            batch = ("/v1/events", "".join(line.to_json_line() for line in generate_input(1000)))
            yield _format_row(
                f"Send 1,000 events, {log}", server.time_requests([batch] * runner.scale_count(40), 32)
            )
    flows = {f"{language}, 5 steps": create_chain_case(language, 5) for language in list(LANGUAGES)[1:]}
    for name, case in {**flows, "three plain activities": create_activity_case("def")}.items():
        with runner.start_server(case) as server:
            yield _format_row(f"Call {name}, embedded", server.time_requests(build_calls(1500), 32))


def time_python_api(runner: TimingRunner) -> Rows:
    yield ["Python API", "Calls or events", *COLUMNS[1:]]
    for kafka, log in ((False, "embedded"), (True, "Kafka")):
        with runner.create_workspace(COUNTER, kafka) as workspace:
            workspace.time_command(
                workspace.app,
                workspace.data,
                workspace.kafka,
                runner.scale,
                module="benchmarks.timings.library",
            )
            for name, *cost in map(json.loads, workspace.log.read_text().splitlines()):
                yield _format_row(f"{name}, {log}", Cost(*cost))


def _format_cost(cost: Cost) -> str:
    return f"{cost.cpu_s:.2f} s, {cost.peak_mb:.0f} MB"


def _time_log_commands(workspace: AppWorkspace, events: int) -> dict[str, str]:
    workspace.write_input(COUNTER, events)
    costs = {"send FILE": workspace.time_command("send", workspace.app, workspace.input, *workspace.options)}
    for command, *arguments in (
        ["run", "--until-idle"],
        ["tail", "--no-follow"],
        ["state", "k0"],
        ["state", "--limit", "100"],
        ["history", "k0"],
        ["replay"],
        ["runs list"],
        ["dlq list"],
        ["versions"],
    ):
        cost = workspace.time_command(*command.split(), workspace.app, *arguments, *workspace.options)
        costs[" ".join([command, *arguments])] = cost
        if command == "tail":
            with workspace.log.open("rb") as lines:
                if (printed := sum(1 for _ in lines)) != events:
                    raise OutputMismatchError(f"tail printed {printed:,} events, not {events:,}")
    return {name: _format_cost(cost) for name, cost in costs.items()}


def time_log_commands(runner: TimingRunner) -> Rows:
    logs = [
        (False, 10),
        (False, runner.scale_count(200_000)),
        (True, 10),
        (True, runner.scale_count(200_000)),
    ]
    yield [
        "Command: CPU and peak memory",
        *(f"{'Kafka' if kafka else 'Embedded'}, {events:,} events" for kafka, events in logs),
    ]
    columns = []
    for kafka, events in logs:
        with runner.create_workspace(COUNTER, kafka) as workspace:
            columns.append(_time_log_commands(workspace, events))
    for name in columns[0]:
        yield [f"`{name}`", *(column[name] for column in columns)]


def time_definition_commands(runner: TimingRunner) -> Rows:
    yield ["Command on definitions", "CPU and peak memory"]
    with runner.create_workspace(create_example_case("returns")) as workspace:
        yield ["`--help`", _format_cost(workspace.time_command("--help"))]
        yield [
            "`init`",
            _format_cost(workspace.time_command("init", workspace.directory / "new", "--language", "nodes")),
        ]
        for command in ("verify", "test", "graph"):
            yield [f"`{command} flows/returns`", _format_cost(workspace.time_command(command, workspace.app))]
    for language in LANGUAGES:
        with runner.create_workspace(create_chain_case(language, 500)) as workspace:
            yield [
                f"`verify`, {language}, 500 steps",
                _format_cost(workspace.time_command("verify", workspace.app)),
            ]


SECTIONS: dict[str, Callable[[TimingRunner], Rows]] = {
    "loop": time_bare_loop,
    "languages": time_languages,
    "features": time_features,
    "sizes": time_event_sizes,
    "keys": time_key_counts,
    "shards": time_shard_counts,
    "http": time_http_api,
    "python": time_python_api,
    "commands": time_log_commands,
    "definitions": time_definition_commands,
}
