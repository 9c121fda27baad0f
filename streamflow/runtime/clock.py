"""The two time sources of the runtime.

Wall-clock time is used wherever a value is compared with record timestamps: timers, retries and watermarks.
Monotonic time is used for intervals, so that a change of the system time does not distort them.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from streamflow.records import read_wall_clock_ms

DISTANT_PAST_MS = -(1 << 60)
"""The monotonic time of something that has not happened yet. Every interval since this time has elapsed."""


def read_monotonic_clock_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class Instant(Struct, frozen=True, gc=False):
    """One moment, as shown by both clocks."""

    wall_ms: int
    monotonic_ms: int


@dataclass(frozen=True, slots=True)
class Clock:
    """The system clocks by default. The simulation replaces both with virtual time."""

    read_wall_ms: Callable[[], int] = read_wall_clock_ms
    read_monotonic_ms: Callable[[], int] = read_monotonic_clock_ms

    def read_instant(self) -> Instant:
        return Instant(self.read_wall_ms(), self.read_monotonic_ms())


SYSTEM_CLOCK = Clock()
