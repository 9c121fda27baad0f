"""The workloads: each one's measurement procedure, systems and input sizes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from benchmarks.dataset import CRC32
from benchmarks.jobs.ledger import create_ledger_job
from benchmarks.jobs.mapping import MAPPING
from benchmarks.jobs.orders import ORDERS
from benchmarks.jobs.saga import SAGA
from benchmarks.measures.latency import measure_latency
from benchmarks.measures.replay import measure_replay
from benchmarks.measures.restore import measure_restore
from benchmarks.measures.throughput import measure_throughput, measure_wide_state
from benchmarks.session import Session

K = 1000
M = 1_000_000


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Session], None]
    systems: Mapping[str, int]
    """The event count of each default system. Results are rates, so slower systems get fewer events."""
    on_request: Mapping[str, int] = field(default_factory=dict)
    """The event count of each system that runs only if `--systems` names it."""


WORKLOADS = {
    "ledger": Workload(
        partial(measure_throughput, job=create_ledger_job()),
        {
            "streamflow": 8 * M,
            "kafka-streams": 2 * M,
            "kafka-streams-memory": 2 * M,
            "quix": 200 * K,
            "faust": 30 * K,
            "copy": 2 * M,
        },
        {"kafka-streams-cached": 2 * M},
    ),
    "ledger-crc32": Workload(
        partial(measure_throughput, job=create_ledger_job(), partitioner=CRC32),
        {"streamflow": M},
        {"kafka-streams": 2 * M},
    ),
    "orders": Workload(
        partial(measure_throughput, job=ORDERS),
        {"streamflow": 2 * M, "kafka-streams": 2 * M},
        {"kafka-streams-memory": 2 * M, "kafka-streams-cached": 2 * M},
    ),
    "mapping": Workload(partial(measure_throughput, job=MAPPING), {"streamflow": 2 * M, "quix": 400 * K}),
    "saga": Workload(
        partial(measure_throughput, job=SAGA, sagas=True),
        {"streamflow": 500 * K, "temporal": 1000, "temporal-local": 1500, "dbos": 4000},
    ),
    "wide": Workload(measure_wide_state, {"streamflow": 10 * M, "kafka-streams": 10 * M}),
    "wide-1m": Workload(measure_wide_state, {"streamflow": M}, {"kafka-streams": M}),
    "latency": Workload(
        measure_latency, dict.fromkeys(["streamflow", "kafka-streams", "kafka-streams-10ms"], 300 * K)
    ),
    "restore": Workload(measure_restore, {"streamflow": 10 * M, "kafka-streams": 10 * M}),
    "replay": Workload(measure_replay, {"streamflow": 8 * M}),
}
