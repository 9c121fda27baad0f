"""The configuration that a seed selects. Each seed disables many fault types, so that the others occur often."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

from devkit.chaos.load import KINDS

FAULT_POINTS = {
    **dict.fromkeys(("before commit", "during commit", "in doubt", "after commit"), 0.03),
    **dict.fromkeys(("fencing", "restore", "replay", "after store write"), 0.08),
    "end offsets": 0.01,
}
"""The points at which a log call may fail or its process may crash, with the probability per call."""
CLUSTER_FAULTS = {
    "kill": 0.02,
    "pause": 0.03,
    "move": 0.04,
    "leave": 0.02,
    "outage": 0.015,
    "compact": 0.05,
    "add partitions": 0.03,
    "misroute": 0.03,
}
"""The faults that the simulator may inject, with the probability per tick."""


@dataclass(frozen=True)
class Plan:
    shard_count: int
    worker_count: int
    partition_count: int
    weights: dict[str, float]
    foreign_partitioner_fraction: float
    """The fraction of records that are produced with a different partitioner."""
    wrong_timestamp_probability: float
    fault_points: dict[str, float]
    cluster_faults: dict[str, float]
    stall_probability: float
    delay_probability: float
    completion_probability: float
    """The probability that a pending job, inbox write or activity completes in one iteration."""
    max_fetch_records: int
    read_ahead_bytes: int
    checkpoint_ms: int
    cache_mb: int
    concurrency: int
    trims_journal: bool

    @classmethod
    def generate_random(cls, random: Random) -> Plan:
        def select_subset(probabilities: dict[str, float]) -> dict[str, float]:
            return {name: probability for name, probability in probabilities.items() if random.random() < 0.5}

        shard_count = random.choice((1, 2, 2, 3, 4))
        return cls(
            shard_count=shard_count,
            worker_count=random.randint(1, 3),
            partition_count=random.choice((shard_count, shard_count, shard_count, shard_count + 1, 1)),
            weights={kind: random.uniform(0.3, 1) for kind in KINDS if random.random() < 0.35}
            or {"order": 1},
            foreign_partitioner_fraction=random.choice((0, 0, 0.02, 0.1, 1)),
            wrong_timestamp_probability=random.choice((0, 0, 0.4)),
            fault_points=select_subset(FAULT_POINTS),
            cluster_faults=select_subset(CLUSTER_FAULTS),
            stall_probability=random.choice((0, 0.02, 0.1)),
            delay_probability=random.choice((0, 0, 0.01)),
            completion_probability=random.choice((0.4, 0.8, 1)),
            max_fetch_records=random.choice((1, 3, 100)),
            read_ahead_bytes=random.choice((1, 400, 100_000)),
            checkpoint_ms=random.choice((300, 2000, 60_000)),
            cache_mb=random.choice((0, 16, 16, 16)),
            concurrency=random.choice((2, 1000)),
            trims_journal=random.random() < 0.3,
        )
