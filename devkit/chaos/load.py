"""Generates seeded random input events for the chaos app."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from random import Random
from typing import NamedTuple

RUNS = ("sale", "booking", "quote", "review")
KINDS = ("tally", "order", "broken", *RUNS)


class Input(NamedTuple):
    type: str
    key: str
    n: int
    """For a tally, its sequence number within its key. For other inputs, a unique number."""

    @property
    def value(self) -> bytes:
        return b'{"n":%d' % self.n if self.key.startswith("broken") else b'{"n":%d}' % self.n


class LoadGenerator:
    def __init__(self, random: Random, weights: Mapping[str, float], keys: int, both_topics: bool) -> None:
        """With ``both_topics``, a key's tallies use two topics, so the caller must write them sequentially."""
        self._random = random
        self._weights = weights
        self._keys = keys
        self._both_topics = both_topics
        self._tallies: Counter[int] = Counter()
        self._number = 0

    def generate_inputs(self, count: int) -> list[Input]:
        kinds = self._random.choices(list(self._weights), list(self._weights.values()), k=count)
        return [self._generate_tally() if kind == "tally" else self._generate_input(kind) for kind in kinds]

    def generate_malformed_input(self) -> Input:
        return self._generate_input("broken")

    def _generate_tally(self) -> Input:
        key = int(self._random.random() * self._keys)
        self._tallies[key] += 1
        left = self._random.random() < 0.5 if self._both_topics else key % 2
        return Input("tally.left" if left else "tally.right", f"tally-{key}", self._tallies[key])

    def _generate_input(self, kind: str) -> Input:
        self._number += 1
        type = {"order": "order.placed", "broken": "tally.left"}.get(kind, kind)
        return Input(type, f"{kind}-{self._number}", self._number)


def build_payment(order: Input) -> Input:
    return order._replace(type="order.paid")
