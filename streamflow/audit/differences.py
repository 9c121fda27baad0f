"""Accumulates the observations of the recorded and the candidate versions. Equal observations cancel out."""

from __future__ import annotations

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

import msgspec

from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow.audit.journal_reader import format_shard_time
from streamflow.audit.json_values import to_json_compatible
from streamflow.audit.results import KeyDifferences

MAX_DIFFERENCES_PER_SECTION = 20
"""The length limit of each list in ``KeyDifferences``."""
_UUID = re.compile(r"([0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3})-([89ab][0-9a-f]{3}-[0-9a-f]{12})")
_RUN_ID = re.compile(r'(?<=^")[0-9]+-[0-9]+(?="$)')
_RUN_MEMBER = re.compile(r'(?<="run":")[0-9]+-[0-9]+(?=")')
_SECTION_BY_KIND: dict[str, Literal["outputs", "state", "unanswered"]] = {
    "state": "state",
    "run": "state",
    "unanswered": "unanswered",
}
_encode = msgspec.json.Encoder(order="sorted").encode


class Side(IntEnum):
    """A side of the comparison. The values are weights, so an observation on both sides sums to zero."""

    RECORDED = -1
    CANDIDATE = 1


class Observation(NamedTuple):
    """An output, a call or a state member, in a form that can be compared across versions."""

    key: str
    kind: str
    name: str
    time_ms: int | None
    data: str
    """JSON text with sorted keys."""


class ObservationFactory:
    """Creates observations in which generated ids are masked.

    Generated ids derive from the shard's step counter, so one real difference would change all later ids.
    """

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._generated_id_pattern = re.compile(rf"{views.get_id_sequence(shard)[0]:x}-[0-9]+-[0-9]+")

    def __call__(self, key: str, kind: str, name: str, time_ms: int | None, data: object) -> Observation:
        text = _encode(to_json_compatible(data)).decode()
        text = _RUN_ID.sub("<id>", text) if name.endswith("fields.run") else _RUN_MEMBER.sub("<id>", text)
        return Observation(
            self._mask_generated_ids(key),
            kind,
            self._mask_generated_ids(name),
            time_ms,
            self._mask_generated_ids(text),
        )

    def _mask_generated_ids(self, text: str) -> str:
        return (
            _UUID.sub(self._mask_uuid, self._generated_id_pattern.sub("<id>", text))
            if text.count("-") > 1
            else text
        )

    def _mask_uuid(self, match: re.Match[str]) -> str:
        high, low = (int(half.replace("-", ""), 16) for half in match.groups())
        return "<id>" if views.is_generated_uuid(self._shard, high, low) else match[0]


class DifferenceStore:
    """Stores the observations that did not cancel out within one journal entry."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE observations (key, kind, name, time, data, side)")
        database.execute("CREATE INDEX dead_letters ON observations (key, time) WHERE kind = 'dead_letter'")

    def add_observations(self, side: Side, observations: Iterable[Observation]) -> None:
        self._database.executemany(f"INSERT INTO observations VALUES (?, ?, ?, ?, ?, {side})", observations)

    def compare_observations(self, recorded: list[Observation], candidate: list[Observation]) -> None:
        old = Counter(recorded)
        new = Counter(candidate)
        self.add_observations(Side.RECORDED, (old - new).elements())
        self.add_observations(Side.CANDIDATE, (new - old).elements())

    def compare_order(self, recorded: list[Observation], candidate: list[Observation]) -> None:
        """For each key whose observations differ only in order, store the first pair that differs."""
        by_key: dict[str, tuple[list[Observation], list[Observation]]] = defaultdict(lambda: ([], []))
        for side_index, observations in enumerate((recorded, candidate)):
            for observation in observations:
                by_key[observation.key][side_index].append(observation)
        for old, new in by_key.values():
            if old != new and Counter(old) == Counter(new):
                first_mismatch = next(pair for pair in zip(old, new, strict=True) if pair[0] != pair[1])
                for side, observation in zip(Side, first_mismatch, strict=True):
                    self.add_observations(side, [observation._replace(kind="first_of_its_time")])

    def is_dead_letter_avoided(self, key: str, type: str, time_ms: int) -> bool:
        """Return whether the candidate accepted an event that the recorded version rejected at ``time_ms``."""
        query = "SELECT total(side) FROM observations WHERE kind = 'dead_letter' AND key = ? AND time = ? AND name = ?"
        return bool(self._database.execute(query, (key, time_ms, type)).fetchone()[0] < 0)

    def iter_key_differences(self) -> Iterator[KeyDifferences]:
        rows = self._database.execute(
            "SELECT key, kind, name, time, data, sum(side) AS net FROM observations "
            "GROUP BY key, kind, name, time, data "
            "HAVING net > 0 OR (net < 0 AND kind != 'unanswered') ORDER BY key, time, kind, name, net"
        )
        for key, observations in groupby(rows, itemgetter(0)):
            row: KeyDifferences = {"key": key, "outputs": [], "state": [], "unanswered": [], "omitted": 0}
            for _, kind, name, time_ms, data, net_count in observations:
                section = row[_SECTION_BY_KIND.get(kind, "outputs")]
                if len(section) == MAX_DIFFERENCES_PER_SECTION:
                    row["omitted"] += 1
                    continue
                time = None if time_ms is None else format_shard_time(time_ms)
                section.append(
                    {
                        "side": "was" if net_count < 0 else "would_be",
                        "kind": kind,
                        "name": name,
                        "time": time,
                        "data": msgspec.json.decode(data),
                        "count": abs(net_count),
                    }
                )
            yield row
