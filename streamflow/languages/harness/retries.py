"""Lowers a node's `<retry>` and `<timeout>`, and translates the engine's error codes to HarnessXML's."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from streamflow.activity_protocol import Retry
from streamflow.error_messages import ErrorMessage, render_message
from streamflow.expressions.functions import register_function
from streamflow.expressions.tree import Expr, Literal, Name, make_call, make_record, make_select
from streamflow.languages.graph.expressions import ERROR, build_conjunction, build_raise
from streamflow.languages.harness.document import Node
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder
from streamflow.program.retries import build_retry

MAX_DELAY_MS = 365 * 86_400_000
"""The maximum retry delay of a policy without `maxDelay`."""


class _UuidSource(Protocol):
    def new_uuid(self) -> str: ...


def _apply_jitter(host: _UuidSource, delay_ms: int) -> int:
    """Shorten `delay_ms` by up to half. The host's UUIDs are deterministic, so replay computes the same delay."""
    return delay_ms - delay_ms * zlib.crc32(host.new_uuid().encode()) // (1 << 33)


register_function("harness.jitter", _apply_jitter, host=True)


def build_retry_policy(node: Node) -> Retry:
    retry = node.element.find_child("retry")
    if not retry:
        return Retry(attempts=1)
    timeout = node.element.find_child("timeout")
    on_timeout = timeout["onTimeout"] if timeout else "fail"
    delay_ms = retry["initialDelay"]
    factor = retry["multiplier"]
    initial_ms, multiplier, step_ms = {
        "none": (0, 1.0, 0),
        "fixed": (delay_ms, 1.0, 0),
        "linear": (round(delay_ms * factor), 1.0, round(delay_ms * factor)),
        "exponential": (delay_ms, factor, 0),
    }[retry["backoff"]]
    retried_classes = frozenset(retry["retryOn"]) if retry["retryOn"] else None
    if retried_classes and on_timeout == "retry":
        retried_classes |= {"timeout"}
    return Retry(
        attempts=retry["maxAttempts"],
        initial_ms=min(initial_ms, MAX_DELAY_MS),
        multiplier=multiplier,
        step_ms=min(step_ms, MAX_DELAY_MS),
        max_ms=MAX_DELAY_MS if retry["maxDelay"] is None else retry["maxDelay"],
        jitter=retry["jitter"],
        only=retried_classes,
        on_timeout=on_timeout != "skip",
    )


def build_timeout_error(node: Node, version_format: int) -> ops.Raise:
    """Build the timeout error of a node that calls no activity. It has the code of an activity's timeout."""
    message = ErrorMessage('the node "{node}" timed out', node=node.id)
    return build_raise("408", render_message(message, version_format), 408, "timeout")


@contextmanager
def lower_attempts(
    builder: OperationBuilder,
    node: Node,
    *,
    on_error: str | None,
    skipped_label: str,
    engine_retries: bool,
    has_credentials: bool,
    version_format: int,
) -> Iterator[None]:
    """Wrap the `with` block, which adds one attempt, in the node's retry and timeout handling.

    `engine_retries` means that the attempt is a `Call` with its own retry policy, and needs no retry loop.
    """
    timeout = node.element.find_child("timeout")
    policy = build_retry_policy(node)
    needs_retry_loop = policy.attempts > 1 and not engine_retries
    if not (timeout or needs_retry_loop or has_credentials):
        yield
        return
    attempt_label = builder.create_label()
    error_label = builder.create_label()
    attempt = Name(f"{node.id}#attempts")
    if needs_retry_loop:
        builder.add(ops.Assign(builder.declare_local(attempt.name), Literal(1)))
    builder.add(ops.Label(attempt_label), ops.Catch(error_label))
    yield
    builder.add(ops.Catch(on_error))
    with builder.add_handler(error_label):
        timed_out = make_call("_&&_", _has_error_field("code", "408"), _has_error_field("step", node.id))
        if timeout and timeout["onTimeout"] == "skip":
            builder.jump_if(timed_out, skipped_label)
        if needs_retry_loop:
            _add_retry(builder, policy, attempt, attempt_label, version_format)
        if timeout:
            with builder.branch_if(timed_out):
                message = f'"{node.id}" did not finish within {timeout.raw_attributes["duration"]}'
                builder.add(build_raise("HX-4108", message, 408, "timeout"))
        if has_credentials:
            with builder.branch_if(_has_error_field("code", "MISSING_SECRET")):
                builder.add(build_raise("HX-4102", make_select(ERROR, "message"), 500, "unauthorized"))
        builder.add(ops.Raise(ERROR))


def _has_error_field(field: str, value: str) -> Expr:
    return make_call("_==_", make_select(ERROR, field), Literal(value))


def _compute_delays_ms(policy: Retry) -> list[int]:
    """Return a list whose item `n` is the delay after attempt `n`. Attempts count from 1, so item 0 is unused."""
    delays_ms = [0]
    exponential_ms = float(policy.initial_ms)
    for retry_index in range(policy.attempts - 1):
        delays_ms.append(min(int(exponential_ms) + policy.step_ms * retry_index, policy.max_ms))
        exponential_ms = min(exponential_ms * policy.multiplier, MAX_DELAY_MS)
    return delays_ms


def _add_retry(
    builder: OperationBuilder, policy: Retry, attempt: Name, attempt_label: str, version_format: int
) -> None:
    error_class = make_select(ERROR, "class")
    condition = build_conjunction(
        make_call("_<_", attempt, Literal(policy.attempts)),
        make_select(ERROR, "retryable"),
        make_call("@in", error_class, Literal(sorted(policy.only))) if policy.only else None,
    )
    assert condition
    delay_ms = make_call("_[_]", Literal(_compute_delays_ms(policy)), attempt)
    operations = build_retry(
        condition=condition,
        version_format=version_format,
        delay_ms=make_call("harness.jitter", delay_ms) if policy.jitter else delay_ms,
        attempt_label=attempt_label,
        exhausted_label=builder.create_label(),
        before_delay=[ops.Note("retrying", make_record({"attempt": attempt, "class": error_class}))],
        after_delay=[ops.Assign(attempt.name, make_call("_+_", attempt, Literal(1)))],
    )
    builder.add(*operations)
