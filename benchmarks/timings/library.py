"""Times the Python API on the counter app, in a separate process. Prints one JSON line per measured call."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from benchmarks.processes import read_peak_rss_mb
from benchmarks.timings.cases import generate_input
from streamflow import App
from streamflow.records import InputEvent

T = TypeVar("T")


def time_call(name: str, count: int, call: Callable[[], T]) -> T:
    wall_s = time.monotonic()
    cpu_s = time.process_time()
    result = call()
    peak_mb = read_peak_rss_mb(os.getpid())
    print(json.dumps([name, count, time.monotonic() - wall_s, time.process_time() - cpu_s, peak_mb]))
    return result


def main() -> None:
    app_directory, data_dir, kafka, scale = sys.argv[1:]
    call_count, event_count = (max(round(count * float(scale)), 1) for count in (20, 100_000))
    app = time_call("`App.load`", 1, lambda: App.load(app_directory, data_dir=data_dir, kafka=kafka))
    data: Any = {"n": 1}
    if not kafka:
        driver = app.driver()
        count = max(event_count // 20, 1)
        time_call("`driver.send`", count, lambda: [driver.send("job", f"k{n}", data) for n in range(count)])
    events = (InputEvent(line.type, line.key, line.data.encode()) for line in generate_input(event_count))
    time_call("`send_all`", event_count, lambda: app.send_all(events))
    time_call(
        "`send`", call_count, lambda: list(map(lambda n: app.send("job", f"k{n}", data), range(call_count)))
    )
    time_call("`worker().run`", event_count + call_count, lambda: app.worker().run(until_idle=True))
    tail_count = time_call("`tail`", event_count + call_count, lambda: sum(1 for _ in app.tail()))
    if tail_count != event_count + call_count:
        sys.exit(f"tail() returned {tail_count} events, expected {event_count + call_count}")
    time_call("`state`", 5, lambda: [app.state(f"k{n}") for n in range(5)])


if __name__ == "__main__":
    main()
