"""A reference model of the chaos app's expected outputs. It is independent of streamflow's implementation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

from devkit.chaos.load import RUNS, Input

DEADLINE_MS = 4000
LATENESS_MS = 50
"""The maximum delay from a timer's deadline until its output is visible, on an idle worker."""
OUTPUTS = (
    *("tally.counted", "relay.counted", "order.due", "order.confirmed", "order.cancelled"),
    *(f"{flow}.{outcome}" for flow in RUNS for outcome in ("completed", "failed")),
)


class Model:
    def __init__(self) -> None:
        self.problems: list[str] = []
        """Violations. Each starts with the number of the violated guarantee in docs/guarantees.md."""
        self.input_count = self.output_count = 0
        self._tallies: Counter[str] = Counter()
        self._counted: Counter[str] = Counter()
        self._pending: dict[tuple[str, str], int] = {}
        """Maps the kind and key of each output that is still expected, exactly once, to its input's number."""
        self._deadlines: dict[str, int] = {}
        self._paid_in_time: set[str] = set()
        self._cancelled: set[str] = set()
        self._due: set[str] = set()
        self._declined: set[str] = set()
        self._effects: dict[tuple[str, str], str] = {}

    # Input

    def record_input(self, input: Input, time_ms: int) -> None:
        self.input_count += 1
        kind = input.key.partition("-")[0]
        if kind == "tally":
            self._tallies[input.key] = input.n
        elif input.type != "order.paid":
            self._pending[kind, input.key] = input.n
            if kind == "order":
                self._deadlines[input.key] = time_ms + DEADLINE_MS
            elif kind == "booking":
                self._pending["relay", f"{kind}-{input.n}"] = input.n

    def record_payment(self, key: str, arrived_ms: int) -> None:
        """Record that the payment for ``key``, and the order before it, were in the log by ``arrived_ms``."""
        if arrived_ms <= self._deadlines[key]:
            self._paid_in_time.add(key)

    # Outputs and side effects

    def record_output(self, type: str, key: str, data: Any, time_ms: int) -> None:
        self.output_count += 1
        kind, _, outcome = type.partition(".")
        if outcome == "counted":
            self._check_count(key, data, data["n"] if kind == "tally" else data["count"])
            if kind == "relay":
                self._remove_pending("relay", f"booking-{data['n']}")
        elif outcome == "due":
            self._check_condition(key not in self._due, f"1: the timer of {key} fired twice")
            self._check_condition(time_ms >= self._deadlines[key], f"3: the timer of {key} fired early")
            self._due.add(key)
        elif kind == "order":
            self._remove_pending(kind, key)
            if outcome == "cancelled":
                self._cancelled.add(key)
        elif (n := self._remove_pending(kind, key)) is not None:
            self._check_outcome(kind, key, n, outcome, data)

    def record_dead_letter(self, key: str, value: bytes) -> None:
        if not key.startswith("broken"):
            self.problems.append(f"5: a good record of {key} became a dead letter: {value!r}")
        elif (n := self._remove_pending("broken", key)) is not None:
            self._check_condition(
                value == Input("", key, n).value, f"5: the dead letter of {key} has other bytes"
            )

    def record_effect(self, activity: str, key: str, idempotency_key: str) -> None:
        if (earlier := self._effects.get((activity, key))) is not None:
            self._check_condition(activity != "charge", f"6: {key} was charged twice")
            self._check_condition(
                earlier == idempotency_key, f"6: {activity} of {key} was repeated with another key"
            )
        self._effects[activity, key] = idempotency_key

    # Final checks

    def list_missing_outputs(self, in_doubt_keys: Collection[str] = ()) -> list[str]:
        """Describe the expected outputs not yet seen, except for the sales of ``in_doubt_keys``."""
        return [
            *(
                f"{key} after {self._counted[key]}"
                for key, n in self._tallies.items()
                if self._counted[key] < n
            ),
            *(
                f"{kind} of {key}"
                for kind, key in self._pending
                if not (kind == "sale" and key in in_doubt_keys)
            ),
            *(f"the timer of {key}" for key in sorted(self._cancelled - self._due)),
        ]

    def collect_problems(self, in_doubt_keys: Collection[str] = ()) -> list[str]:
        """Run the final checks and return all violations."""
        self.problems += [
            f"5: no output for {description}" for description in self.list_missing_outputs(in_doubt_keys)
        ]
        for key in sorted(self._cancelled & self._paid_in_time):
            self.problems.append(f"3: {key} was paid in time, and cancelled")
        for key in sorted(self._due - self._cancelled):
            self.problems.append(f"1: the timer of {key} fired, though it had been cancelled")
        undone = {key for activity, key in self._effects if activity == "release"}
        for key in sorted(undone ^ self._declined):
            self.problems.append(f"6: {key} was {'' if key in undone else 'not '}undone")
        return self.problems

    def _check_count(self, key: str, data: Any, sequence_number: int) -> None:
        expected = self._counted[key] + 1
        if not sequence_number == data["count"] == expected:
            guarantee = 2 if sequence_number > expected == data["count"] else 1
            self.problems.append(
                f"{guarantee}: {key} has sequence number {sequence_number} and data {data}, expected {expected}"
            )
        self._counted[key] = expected

    def _check_outcome(self, kind: str, key: str, n: int, outcome: str, data: Any) -> None:
        if kind == "sale" and n % 7 == 0:
            self._declined.add(key)
            is_correct = outcome == "failed" and data["code"] == "402"
        elif kind == "review":
            is_correct = data == {"done": {"read": n, "stamped": n}}
        else:
            is_correct = outcome == "completed" and data["n"] == n
        self._check_condition(is_correct, f"1: {key} {outcome} with {data}")

    def _remove_pending(self, kind: str, key: str) -> int | None:
        n = self._pending.pop((kind, key), None)
        self._check_condition(n is not None, f"1: the {kind} of {key} came twice")
        return n

    def _check_condition(self, condition: bool, problem: str) -> None:
        if not condition:
            self.problems.append(problem)
