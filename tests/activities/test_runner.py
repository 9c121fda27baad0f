import asyncio
import queue
import random
import threading
import time

import pytest

from devkit.polling import TIMEOUT_S, wait_until
from streamflow import activity
from streamflow._core.values.values import unpack_value
from tests.activities.requests import build_registry, make_request


class RunnerHarness:
    """A runner with two activities: `echo` returns its body, and `slow` blocks until `release_event` is set."""

    def __init__(self, kind, concurrency, *extra_activities):
        self.release_event = threading.Event()
        self.results = queue.SimpleQueue()
        self.running = []
        self.max_running_count = 0
        self.timed_out = []

        def record_start():
            self.running.append(None)
            self.max_running_count = max(self.max_running_count, len(self.running))

        def record_end(body, ctx):
            self.running.pop()
            self.timed_out.append(ctx.timed_out)
            return body

        def wait_sync(body, ctx):
            record_start()
            while not self.release_event.wait(0.01):
                if body == "beat":
                    ctx.heartbeat()
            return record_end(body, ctx)

        async def wait_async(body, ctx):
            record_start()
            try:
                while not self.release_event.is_set():
                    await asyncio.sleep(0.01)
                    if body == "beat":
                        ctx.heartbeat()
            finally:
                record_end(body, ctx)
            return body

        async def echo_body(body):
            return body

        chosen = (wait_sync, lambda body: body) if kind == "sync" else (wait_async, echo_body)
        functions = [
            activity(name)(function) for name, function in zip(("slow", "echo"), chosen, strict=True)
        ]
        self.runner = build_registry(*functions, *extra_activities).create_runner(
            lambda *pair: self.results.put(pair), concurrency
        )

    def take_results(self, count=1):
        return [self.results.get(timeout=TIMEOUT_S)[1] for _ in range(count)]


@pytest.fixture(params=["sync", "async"])
def make_harness(request):
    harnesses = []

    def create_harness(concurrency=1000, *extra_activities):
        harnesses.append(RunnerHarness(request.param, concurrency, *extra_activities))
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        harness.release_event.set()
        harness.runner.close(TIMEOUT_S)


def test_slow_calls_run_concurrently_without_delaying_fast_calls(make_harness):
    harness = make_harness()
    harness.runner.start_requests([*(make_request("slow") for _ in range(100)), make_request("echo", 7)])
    assert unpack_value(harness.take_results()[0].value) == 7
    wait_until(lambda: len(harness.running) == 100 == harness.runner.in_flight_count)
    harness.release_event.set()
    harness.take_results(100)
    wait_until(lambda: harness.runner.in_flight_count == 0)


def test_concurrency_is_bounded(make_harness):
    harness = make_harness(5)
    harness.runner.start_requests([make_request("slow") for _ in range(40)])
    wait_until(lambda: len(harness.running) == 5)
    time.sleep(0.05)
    assert harness.runner.in_flight_count == 40
    harness.release_event.set()
    harness.take_results(40)
    assert harness.max_running_count == 5


def test_timeout_frees_capacity_and_later_success_is_marked_late(make_harness):
    harness = make_harness(1)
    slow = make_request("slow", 1, timeout_ms=30)
    harness.runner.start_requests([slow, make_request("echo", 2)])
    timeout, echoed = harness.take_results(2)
    assert (timeout.id, timeout.failure.status, timeout.failure.error_class) == (slow.id, 408, "timeout")
    assert unpack_value(echoed.value) == 2
    wait_until(lambda: harness.runner.in_flight_count == 0)
    harness.release_event.set()
    [late] = harness.take_results()
    assert (late.late, unpack_value(late.value), harness.timed_out) == (slow, 1, [True])


def test_heartbeats_prevent_heartbeat_timeout(make_harness):
    harness = make_harness()
    beating, silent = make_request("slow", "beat", heartbeat_ms=500), make_request("slow", heartbeat_ms=700)
    harness.runner.start_requests([beating, silent])
    [first] = harness.take_results()
    assert (first.id, first.failure.message) == (silent.id, "slow sent no heartbeat within 700 ms")
    harness.release_event.set()
    assert {result.id: result.late for result in harness.take_results(2)} == {
        beating.id: None,
        silent.id: silent,
    }


def test_close_waits_and_then_delivers_nothing(make_harness):
    graceful, immediate = make_harness(), make_harness()
    for harness in (graceful, immediate):
        harness.runner.start_requests([make_request("slow")])
        wait_until(lambda harness=harness: harness.running)
    threading.Timer(0.05, graceful.release_event.set).start()
    graceful.runner.close(TIMEOUT_S)
    assert graceful.results.qsize() == 1
    immediate.runner.close(0)
    immediate.release_event.set()
    wait_until(lambda: not immediate.running)
    assert immediate.results.empty()


def test_every_request_gets_exactly_one_result(make_harness):
    @activity
    def sleep_sync(body):
        time.sleep(body)

    @activity
    async def sleep_async(body):
        async with asyncio.timeout(TIMEOUT_S):  # Like HTTP clients, asyncio.timeout requires a current task.
            await asyncio.sleep(body)

    @activity
    async def raise_cancelled(body):
        raise asyncio.CancelledError

    @activity
    def raise_interrupt(body):
        raise KeyboardInterrupt

    harness, rng, sent = (
        make_harness(16, sleep_sync, sleep_async, raise_cancelled, raise_interrupt),
        random.Random(3),
        [],
    )
    names = ["echo"] * 20 + ["sleep_sync", "sleep_async", "raise_cancelled", "raise_interrupt", "missing"]
    for _ in range(150):
        batch = [
            make_request(
                rng.choice(names), rng.choice([0, 0.001, 0.025]), timeout_ms=rng.choice([None, 1, 60_000])
            )
            for _ in range(rng.randrange(30))
        ]
        sent += batch
        harness.runner.start_requests(batch)
        time.sleep(rng.choice([0, 0, 0.002]))
    wait_until(lambda: harness.runner.in_flight_count == 0)
    ended = {}
    for result in harness.take_results(harness.results.qsize()):
        assert ended[result.id].failure.status == 408 if result.late else result.id not in ended
        ended[result.id] = result
    assert ended.keys() == {request.id for request in sent}


def test_excess_timed_out_async_calls_are_cancelled_oldest_first():
    harness = RunnerHarness("async", 3)
    harness.runner.start_requests([make_request("slow", timeout_ms=1) for _ in range(12)])
    assert {result.failure.status for result in harness.take_results(12)} == {408}
    wait_until(lambda: len(harness.running) == 3)
    harness.runner.close(0)
    wait_until(lambda: not harness.running)
