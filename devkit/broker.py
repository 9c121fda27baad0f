"""Provides one Kafka broker for tests, benchmarks and experiments.

`start_broker` uses the first available source: the address in STREAMFLOW_TEST_KAFKA, a Docker container, or a
local JVM process. `python -m devkit.broker` runs a broker until it is interrupted.
"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from devkit.commands import ToolUnavailableError
from devkit.kafka.cluster import Cluster
from devkit.kafka.container import is_docker_available, start_container
from devkit.ports import find_free_port


@contextmanager
def start_broker(port: int | None = None) -> Iterator[str]:
    """Yield the bootstrap address of a broker. Raises `ToolUnavailableError` if none can be started."""
    if configured_address := os.environ.get("STREAMFLOW_TEST_KAFKA"):
        yield configured_address
    elif is_docker_available():
        with start_container(port or find_free_port()) as address:
            yield address
    else:
        try:
            cluster = Cluster(port=port)
        except ToolUnavailableError as missing:
            raise ToolUnavailableError(
                "no Kafka broker is available: STREAMFLOW_TEST_KAFKA is not set, no Docker engine responds, "
                f"and {missing}"
            ) from None
        with cluster:
            yield cluster.bootstrap


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m devkit.broker", description="Run Kafka on loopback with temporary data."
    )
    parser.add_argument("--port", type=int, default=9092, help="0 selects a free port (default: 9092)")
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Kafka. The first start downloads it.", file=sys.stderr)
    try:
        with suppress(KeyboardInterrupt), start_broker(port or None) as address:
            print(address, flush=True)
            print("Kafka is ready. Ctrl-C stops it and deletes its data.", file=sys.stderr)
            while True:
                signal.pause()
    except (ToolUnavailableError, RuntimeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
