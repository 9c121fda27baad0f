"""Helpers that run the streamflow command in a subprocess."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

from devkit.polling import TIMEOUT_S, wait_until

COMMAND = [sys.executable, "-m", "streamflow"]


def run_streamflow(*arguments, input="", **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, input=input, capture_output=True, text=True, timeout=TIMEOUT_S, **options)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def to_json_lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


@contextmanager
def start_server(log_path, *arguments):
    """Start `run --http 0` and yield its process, with the attributes `url` and `read_log()`."""
    with log_path.open("w") as messages:
        process = subprocess.Popen([*COMMAND, "run", *map(str, arguments), "--http", "0"], stderr=messages)
    process.read_log = log_path.read_text
    try:
        wait_until(lambda: "listening on" in process.read_log() or process.poll() is not None)
        assert process.poll() is None, process.read_log()
        process.url = re.search(r"http://\S+", process.read_log())[0]
        yield process
    finally:
        process.kill()
        process.wait()


def run_curl(url, *options):
    """Request ``url`` with curl, and return the status code and the decoded JSON body."""
    command = ["curl", "-sS", "--noproxy", "*", "-m", str(TIMEOUT_S), "-w", "%{http_code}", *options, url]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(out[-3:]), json.loads(out[:-3])
