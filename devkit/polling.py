"""Polls for a condition with a timeout. Tests, benchmarks and development tools share this implementation."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT_S = 60
"""The default timeout. It only bounds a failing test, so it is long enough for a heavily loaded machine."""


def wait_until(
    condition: Callable[[], T | None],
    timeout_s: float = TIMEOUT_S,
    *,
    description: str = "the condition",
    interval_s: float = 0.02,
    check_alive: Callable[[], object] | None = None,
    get_details: Callable[[], str] | None = None,
) -> T:
    """Call ``condition`` every ``interval_s`` until it returns a true value, and return that value.

    ``check_alive`` is called after each unsuccessful attempt, and can raise to stop waiting, for example
    because a process has exited. After ``timeout_s``, raises a ``TimeoutError`` whose message contains
    ``description`` and the result of ``get_details``, such as the end of a log.
    """
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if check_alive:
            check_alive()
        if time.monotonic() > deadline:
            details = f"\n{get_details()}" if get_details else ""
            raise TimeoutError(f"timed out after {timeout_s} s waiting for {description}{details}")
        time.sleep(interval_s)
    return result
