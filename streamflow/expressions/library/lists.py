"""The functions of CEL's lists extension."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from streamflow._core.expressions.comparisons import are_equal
from streamflow._core.expressions.evaluator import Frame
from streamflow._core.values.values import (
    MAX_DEPTH,
    Duration,
    Optional,
    Timestamp,
    UInt,
    get_type_name,
    raise_depth_limit_error,
)
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.functions import register_function

_NUMBERS = {int, UInt, float}
_TIME_ORDER = {Timestamp: attrgetter("seconds", "nanos"), Duration: attrgetter("nanos")}


def _slice_list(items: list[Any], start: int, end: int) -> list[Any]:
    if not 0 <= start <= end <= len(items):
        raise IndexError(f"{start} to {end} is not a range within a list of size {len(items)}")
    return items[start:end]


def _flatten_list(frame: Frame, items: list[Any], depth: int = 1) -> list[Any]:
    if depth < 0:
        raise ValueError(ErrorMessage("depth must be at least 0, not {depth}", depth=depth))
    for _ in range(depth):
        if not any(type(item) is list for item in items):
            break
        frame.consume_fuel(len(items) + sum(len(item) for item in items if type(item) is list))
        items = [inner for item in items for inner in (item if type(item) is list else (item,))]
    return items


def _build_range(frame: Frame, size: int) -> list[int]:
    if size < 0:
        raise ValueError(ErrorMessage("size must be at least 0, not {size}", size=size))
    frame.consume_fuel(size)
    return list(range(size))


def _hash_value(frame: Frame, value: Any, depth: int = 0) -> int:
    """Return a hash of ``value`` that is equal for values that CEL considers equal."""
    if depth > MAX_DEPTH:
        raise_depth_limit_error()
    frame.consume_fuel(1)
    if type(value) is list:
        return hash(tuple([_hash_value(frame, item, depth + 1) for item in value]))
    if type(value) is dict:
        return sum([hash((key, _hash_value(frame, item, depth + 1))) for key, item in value.items()])
    if type(value) is Optional:
        return _hash_value(frame, value.value, depth + 1)
    return hash(value)


def _remove_duplicates(frame: Frame, items: list[Any]) -> list[Any]:
    unique_items = []
    buckets: dict[int, list[Any]] = {}
    for item in items:
        bucket = buckets.setdefault(_hash_value(frame, item), [])
        frame.consume_fuel(len(bucket))
        if not bucket or not any(are_equal(frame, item, other) for other in bucket):
            bucket.append(item)
            unique_items.append(item)
    return unique_items


def _sort_by_keys(frame: Frame, items: list[Any], keys: list[Any]) -> list[Any]:
    kinds = set(map(type, keys))
    if len(kinds) == 1 and (order := _TIME_ORDER.get(type(keys[0]))):
        keys = list(map(order, keys))
    elif kinds in ({str}, {bytes}):
        frame.consume_text_fuel(sum(map(len, keys)))
    elif not (kinds <= _NUMBERS or kinds == {bool}):
        raise TypeError(f"cannot order {' and '.join(sorted(set(map(get_type_name, keys))))}")
    frame.consume_fuel(len(items) * len(items).bit_length() // 4)
    return [items[index] for index in sorted(range(len(items)), key=keys.__getitem__)]


register_function("slice", _slice_list, ["list(T), int, int -> list(T)"])
register_function("flatten", _flatten_list, ["list -> list", "list, int -> list"], metered=True)
register_function("lists.range", _build_range, ["int -> list(int)"], metered=True)
register_function("distinct", _remove_duplicates, ["list(T) -> list(T)"], metered=True)
register_function("reverse", lambda items: items[::-1], ["list(T) -> list(T)", "string -> string"])
register_function(
    "sort", lambda frame, items: _sort_by_keys(frame, items, items), ["list(T) -> list(T)"], metered=True
)
register_function("@sort_by", _sort_by_keys, ["list(T), list -> list(T)"], metered=True)
register_function("first", lambda items: Optional(*items[:1]), ["list(T) -> optional(T)"])
register_function("last", lambda items: Optional(*items[-1:]), ["list(T) -> optional(T)"])
