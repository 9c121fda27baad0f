"""Encodes secondary index entries as names whose lexicographic order is the order of query results.

An index name lists its fields: ``customer,status|-balance`` matches two fields and sorts by a third in
descending order. An entry is named ``index/<hash of model, index and matched values><sort key>/<record id>``.
Ties are ordered by creation time. These names are part of the stored format and must not change.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from streamflow._core.values.values import Timestamp

BUILT_IN_FIELDS = {
    "id": {"type": "string"},
    "created_at": {"type": "timestamp"},
    "updated_at": {"type": "timestamp"},
}
"""The fields that every record has, in addition to those of its model."""
ORDERED_BYTES = 48
"""Strings are sorted by a prefix of this many UTF-8 bytes."""

_INVERTED = bytes(range(255, -1, -1))
_INCREMENTED = bytes(range(1, 256)) + b"\xff"
_DOUBLE = struct.Struct(">d")
_TIME = struct.Struct(">QI")
_AGE = struct.Struct(">QQ")


def build_index_name(match: Iterable[str], order: Iterable[str]) -> str:
    return f"{','.join(sorted(match))}|{','.join(order)}"


def build_entry_prefix(model: str, index: str, values: Iterable[object]) -> str:
    """Return the entry name prefix of the records that match ``values``, given in the index's field order."""
    digest = blake2b(f"{model}:{index}".encode(), digest_size=16)
    for value in values:
        digest.update(_encode_sortable(value, None))
    return "index/" + digest.hexdigest()


def build_entry_name(index: str, record: dict[str, Any]) -> str:
    match, order = _parse_index_name(index)
    sort_key = b""
    for name, descending in order:
        term = _encode_sortable(get_field_value(record, name), ORDERED_BYTES)
        sort_key += term.translate(_INVERTED) if descending else term
    sort_key += _AGE.pack(record["created_at"].millis + 2**63, record["sequence"])
    values = [get_field_value(record, name) for name in match]
    return f"{build_entry_prefix(record['model'], index, values)}{sort_key.hex()}/{record['id']}"


def extract_record_id(entry: str) -> str:
    return entry.split("/", 2)[2]


def get_field_value(record: dict[str, Any], name: str) -> object:
    fields = record["fields"]
    return fields[name] if name in fields else record.get(name) if name in BUILT_IN_FIELDS else None


def matches_record(record: dict[str, Any], match: dict[str, Any]) -> bool:
    return all(
        _encode_sortable(get_field_value(record, name), None) == _encode_sortable(match[name], None)
        for name in match
    )


@lru_cache(maxsize=1024)
def _parse_index_name(index: str) -> tuple[list[str], list[tuple[str, bool]]]:
    match, order = ([name for name in part.split(",") if name] for part in index.split("|"))
    return match, [(term.removeprefix("-"), term.startswith("-")) for term in order]


def _encode_sortable(value: object, text_bytes: int | None) -> bytes:
    """Return a prefix-free, order-preserving encoding: null < booleans < numbers < times < strings < others."""
    if type(value) is str:
        # UTF-8 never contains 0xff, so incrementing each byte frees 0x00 for use as the terminator.
        return b"\x05" + value.encode(errors="surrogatepass")[:text_bytes].translate(_INCREMENTED) + b"\x00"
    if value is None:
        return b"\x01"
    if type(value) is bool:
        return b"\x02\x01" if value else b"\x02\x00"
    if isinstance(value, int | float):
        nearest = float(value) + 0.0
        bits = _DOUBLE.pack(nearest)
        bits = bits.translate(_INVERTED) if nearest < 0 else bytes([bits[0] | 0x80]) + bits[1:]
        rounding_error = value - int(nearest) if isinstance(value, int) else 0
        return b"\x03" + bits + (rounding_error + 0x8000).to_bytes(2)
    if type(value) is Timestamp:
        return b"\x04" + _TIME.pack(value.seconds + 2**63, value.nanos)
    return b"\x06"
