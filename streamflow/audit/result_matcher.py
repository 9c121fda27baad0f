"""Matches the results in the journal to the calls of a candidate version, which assigns different call ids.

Two calls match if they have the same key, activity, input and attempt. Identical calls are matched in order.
"""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from streamflow._core.values.values import pack_value, unpack_value
from streamflow.audit.differences import Observation, Side


class CallAddress(NamedTuple):
    """The values that route a result to its caller."""

    call_id: int
    return_address: list[int] | None = None
    """For a request to another shard: the ``return_address`` of its ``MessagePayload``."""
    target_shard: int | None = None

    @classmethod
    def from_return_address(cls, return_address: list[int], target_shard: int) -> CallAddress:
        _caller_shard, _run_number, _strand_number, call_id = return_address
        return cls(call_id, return_address, target_shard)


class RecordedResultMatcher:
    """Tracks the open calls of one shard on both sides of a comparison, in tables of ``database``."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.unclaimed_result_count = 0
        """The number of recorded results for which the candidate has not yet made a call."""
        self._execute = database.execute
        for table in ("calls", "unclaimed_results"):
            self._execute(f"DROP TABLE IF EXISTS {table}")
        self._execute("CREATE TABLE calls (side, digest, address, observation)")
        self._execute(f"CREATE INDEX calls_by_address ON calls (address) WHERE side = {Side.RECORDED}")
        self._execute("CREATE INDEX calls_by_digest ON calls (side, digest)")
        self._execute("CREATE TABLE unclaimed_results (digest, result)")
        self._execute("CREATE INDEX unclaimed_results_by_digest ON unclaimed_results (digest)")

    def register_call(self, side: Side, call: Observation, address: CallAddress) -> bytes | None:
        """Store ``call`` as open. For a candidate call whose result has already arrived, return that instead."""
        packed = pack_value(tuple(call))
        digest = hashlib.blake2b(packed, digest_size=16).digest()
        if side == Side.CANDIDATE and self.unclaimed_result_count:
            query = "SELECT rowid, result FROM unclaimed_results WHERE digest = ? ORDER BY rowid"
            if row := self._execute(query, [digest]).fetchone():
                row_id, result = row
                self._execute("DELETE FROM unclaimed_results WHERE rowid = ?", [row_id])
                self.unclaimed_result_count -= 1
                return bytes(result)
        self._execute(
            "INSERT INTO calls VALUES (?, ?, ?, ?)", (side.value, digest, pack_value(tuple(address)), packed)
        )
        return None

    def match_result(self, address: CallAddress, result: bytes, *, is_final: bool) -> CallAddress | None:
        """Return the address of the candidate call that matches the recorded call at ``address``.

        A final result closes both calls. If the candidate has not made the call yet, the result is stored for it.
        """
        query = f"SELECT rowid, digest FROM calls WHERE side = {Side.RECORDED} AND address = ?"
        if (recorded_call := self._execute(query, [pack_value(tuple(address))]).fetchone()) is None:
            return None
        recorded_row_id, digest = recorded_call
        candidate_row_id, candidate_address = self._execute(
            f"SELECT rowid, address FROM calls WHERE side = {Side.CANDIDATE} AND digest = ?2 ORDER BY rowid LIMIT 1 "
            f"OFFSET (SELECT count(*) FROM calls WHERE side = {Side.RECORDED} AND digest = ?2 AND rowid < ?1)",
            recorded_call,
        ).fetchone() or (None, None)
        if is_final:
            self._execute("DELETE FROM calls WHERE rowid IN (?, ?)", (recorded_row_id, candidate_row_id))
        if candidate_address is not None:
            return CallAddress(*unpack_value(candidate_address))
        if is_final:
            self._execute("INSERT INTO unclaimed_results VALUES (?, ?)", (digest, result))
            self.unclaimed_result_count += 1
        return None

    def iter_unanswered_calls(self, side: Side) -> Iterator[Observation]:
        for (packed,) in self._execute("SELECT observation FROM calls WHERE side = ?", [side.value]):
            yield Observation(*unpack_value(packed))._replace(kind="unanswered")
