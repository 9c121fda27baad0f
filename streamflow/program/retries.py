"""Builds the retry loop for work other than an activity call. The engine retries `ops.Call` itself."""

from __future__ import annotations

from collections.abc import Sequence

from streamflow.expressions.tree import Expr, make_call
from streamflow.program import ops
from streamflow.program.library.builders import NOW, get_wall_ms
from streamflow.program.version import FIRST_FORMAT


def build_retry_time(version_format: int) -> Expr:
    """Return the time from which a backoff counts: the wall clock, or in the first format the shard's clock."""
    return get_wall_ms() if version_format > FIRST_FORMAT else NOW


def build_backoff(delay_ms: Expr, version_format: int) -> ops.Sleep:
    """Return the operation that waits for `delay_ms` on the clock of `build_retry_time`."""
    until_ms = make_call("_+_", build_retry_time(version_format), delay_ms)
    return ops.Sleep(until_ms, wall_clock=version_format > FIRST_FORMAT)


def build_retry(
    *,
    condition: Expr,
    version_format: int,
    delay_ms: Expr,
    attempt_label: str,
    exhausted_label: str,
    before_delay: Sequence[ops.Op] = (),
    after_delay: Sequence[ops.Op] = (),
) -> list[ops.Op]:
    """Return the operations of an error handler that starts another attempt.

    If `condition` is true, the strand sleeps for `delay_ms` and jumps to `attempt_label`. Otherwise it
    continues at `exhausted_label`, which is the last returned operation. The caller increments its attempt counter
    in `before_delay` or `after_delay`. A run stores the counter while it sleeps, so that choice must not change.
    """
    return [
        ops.Branch(condition, exhausted_label, when=False),
        *before_delay,
        build_backoff(delay_ms, version_format),
        *after_delay,
        ops.Jump(attempt_label),
        ops.Label(exhausted_label),
    ]
