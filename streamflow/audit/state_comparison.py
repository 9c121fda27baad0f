"""Compares the entities and open runs of two shards at the end of ``replay --with``."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow.audit.differences import DifferenceStore, Observation, ObservationFactory, Side
from streamflow.audit.journal_reader import JournalReader
from streamflow.audit.states import is_user_entity, track_progress
from streamflow.program.library.listings import LISTINGS
from streamflow.program.library.records import RECORDS

_RUN_MEMBERS = ("started", "status", "waits")
_ENTITY_MEMBERS: Final = ("state", "fields", "gates", "timers")
_SHARED_ENTITY_PREFIXES = sorted([RECORDS, *(listing.prefix for listing in LISTINGS.values())])


def compare_state(
    reader: JournalReader, old: Shard, new: Shard, observe: ObservationFactory, differences: DifferenceStore
) -> None:
    """Add the state differences between the shards ``old`` and ``new`` to ``differences``."""
    _compare_keyed_entities(reader, old, new, observe, differences)
    _compare_shared_entities(old, new, observe, differences)
    for side, shard in ((Side.RECORDED, old), (Side.CANDIDATE, new)):
        differences.add_observations(side, (_observe_run(run, observe) for run in views.list_runs(shard)))


def _compare_keyed_entities(
    reader: JournalReader, old: Shard, new: Shard, observe: ObservationFactory, differences: DifferenceStore
) -> None:
    """Merge-join the entities of both shards, which ``views.list_entities`` yields in row key order."""
    renamed_states: Mapping[Any, str] = new.program.version.get_renamed_states(old.program.version)
    old_rows = (
        (
            _get_sort_key(entity),
            Side.RECORDED,
            entity | {"state": renamed_states.get(entity["state"], entity["state"])},
        )
        for entity in views.list_entities(old)
    )
    new_rows = (
        (_get_sort_key(entity), Side.CANDIDATE, entity)
        for entity in track_progress(reader, views.list_entities(new), new, "entities")
    )
    for _, rows in groupby(heapq.merge(old_rows, new_rows), itemgetter(0)):
        entities = {side: entity for _, side, entity in rows if is_user_entity(entity)}
        old_entity = entities.get(Side.RECORDED)
        new_entity = entities.get(Side.CANDIDATE)
        if (
            old_entity
            and new_entity
            and all(old_entity[name] == new_entity[name] for name in _ENTITY_MEMBERS)
        ):
            continue
        if entities:
            differences.compare_observations(
                _observe_entity(old_entity, observe), _observe_entity(new_entity, observe)
            )


def _compare_shared_entities(
    old: Shard, new: Shard, observe: ObservationFactory, differences: DifferenceStore
) -> None:
    merged_rows = heapq.merge(
        _iter_shared_entities(old, Side.RECORDED), _iter_shared_entities(new, Side.CANDIDATE)
    )
    for part, rows in groupby(merged_rows, itemgetter(0)):
        fields_by_side = {side: fields for _, side, fields in rows}
        old_fields = fields_by_side.get(Side.RECORDED, {})
        new_fields = fields_by_side.get(Side.CANDIDATE, {})
        if old_fields != new_fields:
            differences.compare_observations(
                _observe_shared_entity(part.decode(), old_fields, observe),
                _observe_shared_entity(part.decode(), new_fields, observe),
            )


def _observe_run(run: Mapping[str, Any], observe: ObservationFactory) -> Observation:
    return observe(run["key"], "run", run["flow"], None, {name: run[name] for name in _RUN_MEMBERS})


def _iter_shared_entities(shard: Shard, side: Side) -> Iterator[tuple[bytes, Side, dict[str, Any]]]:
    """Yield the records, accounts and other entities without a key. Index rows are derived data and are skipped."""
    for prefix in _SHARED_ENTITY_PREFIXES:
        for entity in views.list_entities(shard, "", prefix):
            fields = entity["fields"]
            if prefix == RECORDS:
                fields = fields["fields"] | {name: fields[name] for name in ("created_at", "updated_at")}
            yield entity["part"].encode(), side, fields


def _observe_shared_entity(
    part: str, fields: dict[str, Any], observe: ObservationFactory
) -> list[Observation]:
    return [observe(part, "state", f"fields.{name}", None, value) for name, value in fields.items()]


def _get_sort_key(entity: Mapping[str, Any]) -> bytes:
    return b"%s\xff%s" % (entity["key"].encode(), entity["part"].encode())


def _observe_entity(entity: Mapping[str, Any] | None, observe: ObservationFactory) -> list[Observation]:
    if entity is None:
        return []
    members = {"state": entity["state"]} | {
        f"timers.{timer['name']}": timer["due"] for timer in entity["timers"]
    }
    members |= {
        f"{group}.{name}": value for group in ("fields", "gates") for name, value in entity[group].items()
    }
    part = entity["part"] and f"{entity['part']}: "
    return [observe(entity["key"], "state", part + name, None, value) for name, value in members.items()]
