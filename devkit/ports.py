"""Allocates loopback TCP ports for the servers that tests and benchmarks start."""

import random
import socket
from contextlib import suppress

HOST = "127.0.0.1"

# This range is below the kernel's ephemeral ports, so a stopped node can bind its port again.
PORTS = range(12_000, 32_000)


def find_free_port() -> int:
    for port in random.SystemRandom().sample(PORTS, 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise OSError(f"no free TCP port on {HOST} among 100 sampled from {PORTS.start} to {PORTS.stop}")
